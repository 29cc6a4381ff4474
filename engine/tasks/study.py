"""What a study is: a task that cuts its own samples, fits its own models, and states its findings as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.examples import Tensors, TrainingData
from deepvct.engine.tasks.findings import Findings, View
from deepvct.engine.tasks.task import Task

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Row
    from deepvct.engine.formats.volumes import Image
    from deepvct.engine.phantoms.phantom import Phantom
    from deepvct.engine.phantoms.spec import PhantomSpec
    from deepvct.engine.tasks.acquisition import Acquisition

Predict = Callable[[Layers], Layers]
"""From a sample to a prediction."""


@dataclass(frozen=True, eq=False)
class CaseFiles:
    """The user's own files of one case, and its row of their table."""

    image: "Image"
    mask: "Image | None" = None
    row: "Row | None" = None

    def __post_init__(self) -> None:
        self.image.require_finite()


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One model from one seed, on the test cases of one arm in one split."""

    arm: str
    model: str
    spec: Any
    seed: int
    split: int
    learnt: Tensors
    """All but a network's weights."""
    cases: Sequence[tuple[Layers, Layers]]
    """Each sample, with its prediction."""

    @property
    def identity(self) -> dict[str, Any]:
        return {"arm": self.arm, "model": self.model, "seed": self.seed, "split": self.split}

    def row(self, sample: Layers, **values: Any) -> dict[str, Any]:
        """A row of a table about one case."""
        return {"case": sample.metadata["case"], "group": sample.metadata["group"], **self.identity, **values}


@dataclass(frozen=True)
class SampleSize:
    """What one case takes in one arm, for the plan."""

    scans: float = 1.0
    one_view: bool = False
    reconstructs: bool = True
    seconds: float = 0.2
    """Of a processor, beside the phantom and its scans."""
    items: float = 1.0
    """The images or regions in a sample."""
    pixels: float = 128**2
    """In each of those."""


@dataclass(frozen=True)
class Setup:
    """What one model will meet, as far as that is known before the run."""

    name: str
    model: Any
    phantoms: Sequence["PhantomSpec"]
    """The extreme draws of the arms that it learns on and is tested on. A cohort of images has none."""
    scanners: Sequence[str]
    """The kind of system in each of those arms."""
    training_cases: int
    rows: Sequence["Row | None"]
    """For each image from a file, its row of the cohort's table."""
    has_masks: bool

    def require_lesions(self, group: str, why: str) -> None:
        if any(not getattr(phantom, group) or not getattr(phantom, group).number for phantom in self.phantoms):
            raise InputError(f"{why}, but a phantom has none. Give phantom.{group} a count of at least 1.")

    def require_class_weights(self, classes: int) -> None:
        if (weights := getattr(self.model, "class_weights", None)) is not None and len(weights) != classes:
            raise InputError(
                f"models.{self.name}.class_weights needs {classes} numbers, not {len(weights)}. Change it."
            )


def describe_pixels(sample: Layers) -> dict[str, float]:
    """The spacing and the spread of values of a sample's first layer."""
    image = next(iter(sample.values()))
    return {"pixel_mm": image.grid.spacing_mm[2], "values": float(np.abs(image.data.astype(np.float32)).mean())}


@dataclass(frozen=True, kw_only=True)
class Study(Task):
    """Each function takes the task's settings first."""

    make_sample: Callable[[Any, "Acquisition"], Layers]
    predictor: Callable[[Any, Any, Tensors, str], Predict]
    """From a model's settings, what it has learnt, and the device."""
    conclude: Callable[[Any, Sequence[Evaluation], int], Findings]
    """From every test, and a seed."""
    views: Callable[[Any, Layers, Layers], list[View]]
    """From a sample and its prediction."""
    work: Callable[[Any, Mapping[str, Any]], SampleSize]
    """From the settings of the arm's largest phantom."""
    check: Callable[[Any, Setup], None] = lambda spec, setup: None
    """Refuses, for the plan, what a model could not be fitted or tested on."""
    describe: Callable[[Layers], dict[str, float]] = describe_pixels
    """Some of `learning.domain.QUANTITIES`, from a sample's image alone."""
    fit: Callable[[Any, Any, TrainingData[Layers]], Tensors] | None = None
    import_sample: Callable[[Any, CaseFiles], Layers] | None = None
    make_phantom: Callable[[Any, np.random.Generator], "Phantom"] | None = None
    """For a study that images no breast."""
    remake: Callable[[Any, "Acquisition"], Layers] | None = None
    """For a study whose export is not its sample, and is simulated again."""
    needs_masks: bool = False
    has_classes: bool = False
    """Whether a user's mask holds a class for each pixel, and not one thing."""
    export: Mapping[str, str] = field(default_factory=lambda: {"image": "images", "truth": "masks"})
    """The layers that an export writes, each with its folder."""
    is_sliced: bool = False
    """Whether each plane of a layer is an image of its own."""


def by_series(tests: Sequence[Evaluation]) -> dict[str, list[Evaluation]]:
    """The seeds and splits of each model in each arm, under a name for a legend."""
    several, series = len({test.arm for test in tests}) > 1, dict[str, list[Evaluation]]()
    for test in tests:
        series.setdefault(f"{test.model} at {test.arm}" if several else test.model, []).append(test)
    return series
