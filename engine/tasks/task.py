"""What a task declares. The runner, the report and the window work from this alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from deepvct.engine.volume import Volume

SCORED = "scored_"
"""Begins the names of the layers that predictions are scored against, where those lie on a grid of their own."""
OUTCOMES = ("TN", "TP", "FP", "FN")
OUTCOME_COLOURS = {"TP": "#0072B2", "FP": "#D55E00", "FN": "#F0E442"}
"""These stay apart, over grey, for readers who are colour-blind."""
TRUTH_COLOUR = "#56B4E9"
SERIES_COLOURS = ("#0072B2", "#E69F00", "#CC79A7", "#009E73", "#56B4E9", "#D55E00", "#999999")


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    about: str
    higher_is_better: bool | None = True
    """None for a figure that describes the case, and not the model."""
    headline: bool = False
    bounds: tuple[float, float] = (0, 1)

    @property
    def detectable(self) -> float:
        """The difference that a test cohort is sized for, unless another is named."""
        return 0.02 * self.bounds[1]


POOLED = (
    Metric("auc_pooled", "Pooled AUC", "AUC of the breast's voxels, from all test phantoms together"),
    Metric(
        "auc_with_air", "Pooled AUC with air", "The same with the air around the breast, which every model gets right"
    ),
)


@dataclass(frozen=True)
class Panel:
    """One view of a case: a grey image, and what is drawn over it."""

    title: str
    overlay: Literal["none", "truth", "outcomes", "confidence"]


@dataclass(frozen=True, kw_only=True)
class Task:
    metrics: tuple[Metric, ...]
    rank_by: str
    """The metric that answers the trial's question, and puts the worst case first."""

    def metric(self, name: str) -> Metric:
        return next(metric for metric in self.metrics if metric.name == name)


@dataclass(frozen=True, kw_only=True)
class Labelling(Task):
    """A task that gives every voxel of a volume a probability. Every other is a `study.Study`."""

    positive: str
    """What the models look for, in a reader's words."""
    negative: str
    panels: tuple[Panel, ...]
    measure: Callable[[Any, np.ndarray, Any], Mapping[str, np.ndarray]]
    """From the task's settings, (..., 2, levels) histograms and a threshold's level, to each metric."""


def is_mostly(share: Volume) -> np.ndarray:
    """Where a share, stored as 0 to 255, is over a half."""
    return share.data >= 128


def outcomes(called: np.ndarray, truth: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Each voxel's index in `OUTCOMES`. Air counts as a true negative, and is drawn clear like one."""
    return np.array([0, 2, 3, 1], np.uint8)[called.view(np.uint8) + 2 * truth.view(np.uint8)] * inside
