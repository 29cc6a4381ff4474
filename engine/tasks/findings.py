"""Results as plain data, which the report and the window both draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from deepvct.engine.formats.layers import Layers
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    import pandas as pd

Rows = Sequence[Mapping[str, Any]]
DIAGONAL = ((0, 0, 1, 1),)
OUTCOMES = ("TN", "TP", "FP", "FN")
OUTCOME_COLOURS = {"TP": "#0072B2", "FP": "#D55E00", "FN": "#F0E442"}
"""These stay apart, over grey, for readers who are colour-blind."""
TRUTH_COLOUR = "#56B4E9"
SERIES_COLOURS = ("#0072B2", "#E69F00", "#CC79A7", "#009E73", "#56B4E9", "#D55E00", "#999999")


@dataclass(frozen=True)
class Metric:
    """A figure that a task reports. A headline one is in the first table, and is compared between models and arms."""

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


POOLED_AUC = Metric("auc_pooled", "Pooled AUC", "AUC of the scored voxels, from all test cases together")


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    x_title: str
    y_title: str
    series: Mapping[str, tuple[np.ndarray, np.ndarray]]
    guides: tuple[tuple[float, float, float, float], ...] = ()
    """Dotted lines, each from one (x, y) to another."""
    is_joined: bool = True
    about: str = ""
    is_log: bool = False
    """Whether both axes are logarithmic."""
    from_zero: bool = False
    """Whether the y axis starts at 0, whatever the values."""
    limits: Mapping[str, tuple[Sequence[float], Sequence[float]]] = field(default_factory=dict)
    """Up to two named lines that the series are judged by, which are drawn in grey."""

    def plain(self) -> dict[str, Any]:
        """Points that are undefined are left out."""
        series = {name: np.array(points, float).reshape(2, -1) for name, points in self.series.items()}
        return vars(self) | {
            "series": {name: xy[:, np.isfinite(xy).all(axis=0)].tolist() for name, xy in series.items()}
        }

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> "Chart":
        return cls(**{**data, "series": {name: tuple(np.array(points)) for name, points in data["series"].items()}})


@dataclass(frozen=True, eq=False)
class Listing:
    """A table. It is also results/``name``.csv."""

    name: str
    title: str
    about: str
    rows: "pd.DataFrame"
    is_shown: bool = True
    """False for one that is too long to read."""


@dataclass(frozen=True, eq=False)
class View:
    """A grey image of one case, and small numbers over it: the places in ``legend``, counted from 1, or a scale."""

    title: str
    grey: Volume
    window: tuple[float, float]
    overlay: Volume | None = None
    legend: Mapping[str, str] = field(default_factory=dict)
    """Names and colours. With none, the overlay is a probability as 1 to 255, and 0 is clear."""
    outlines: bool = False
    planes: Sequence[int] = (0,)
    """Those that the report draws. The window opens on the first."""
    notes: Sequence[str] = ()
    """A few words on each plane."""
    has_scale: bool = True

    def as_layers(self) -> Layers:
        volumes = {name: value for name, value in vars(self).items() if isinstance(value, Volume)}
        metadata = {name: value for name, value in vars(self).items() if name not in volumes}
        return Layers(volumes, metadata | {"planes": list(self.planes)})

    @classmethod
    def from_layers(cls, layers: Layers) -> "View":
        return cls(**{**layers.metadata, **layers})


@dataclass(frozen=True, eq=False)
class Sheet:
    """Views that belong to no one model, and are drawn together."""

    title: str
    about: str
    views: Sequence[View]


@dataclass(frozen=True, eq=False)
class Findings:
    """All that a task concludes from its tests."""

    cases: Rows
    """`Evaluation.row`s. Unless there are ``units``, their metrics are averaged over groups and compared."""
    units: Rows = ()
    """A row for each arm, model, seed and group: of its cases pooled, or of a whole cohort's jackknife pseudovalues."""
    summary: Rows = ()
    """More rows for the summary, which bring their own intervals."""
    listings: Sequence[Listing] = ()
    charts: Sequence[Chart] = ()
    sheets: Sequence[Sheet] = ()
    answer: Sequence[str] = ()
    methods: Sequence[str] = ()
    warnings: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """More text files for results/, by name."""
    counts: np.ndarray | None = None
    """(rows of ``cases``, 2, levels): the histograms that the pooled AUC and its curve come from."""


def as_scale(probability: np.ndarray, shown: np.ndarray | bool = True) -> np.ndarray:
    return (np.rint(1 + 254 * probability) * shown).astype(np.uint8)


def roc_points(fpr: np.ndarray, tpr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many points of a curve as the eye can tell apart, from (0, 0) on."""
    x, y = np.append(0, np.sort(fpr)), np.append(0, np.sort(tpr))
    kept = np.unique(np.rint(np.nan_to_num(x + y) * 150), return_index=True)[1]
    return x[kept], y[kept]
