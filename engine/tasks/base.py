"""What every task is. The runner, the report and the window know nothing else of one.

simulate -> Sample -> inputs -> ModelInput -> predictor -> ModelOutput
validation: calibrate -> OperatingPoint
test:       postprocess -> Prediction, and score -> CaseScore, which are stored together
all tests:  summarise -> Findings
"""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import SerializeAsAny

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import Model, SampleSize, Setup, implied_kind
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.registry import Plugin, any_kind, kinds, load
from deepvct.engine.spec import Unused, stored_form
from deepvct.engine.tasks.findings import Chart, Findings, Metric, View
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Row
    from deepvct.engine.formats.volumes import Image, World
    from deepvct.engine.imaging.scan import Scan
    from deepvct.engine.imaging.spec import Exposure
    from deepvct.engine.models.external.base import CaseAddress
    from deepvct.engine.phantoms.phantom import Phantom
    from deepvct.engine.phantoms.spec import PhantomGenerator
    from deepvct.engine.reconstruction.spec import Reconstructor
    from deepvct.engine.tasks.acquisition import Acquisition

Sample = Layers
"""One case in one arm, as it is stored: its images and its truth. No predictor is ever given one."""
Prediction = Layers
CaseScore = Layers
OperatingPoint = dict[str, Any]
"""What is fixed on the validation cases, as plain data."""
WHOLE_GRID = "reconstruction.slab_mm reconstruction.planes reconstruction.scored_spacing_mm reconstruction.pixels"


@dataclass(frozen=True, eq=False)
class CaseFiles:
    """The user's own files of one case, and its row of their table."""

    image: "Image"
    mask: "Image | None" = None
    row: "Row | None" = None
    outline: "Image | None" = None

    def __post_init__(self) -> None:
        self.image.require_finite()


@dataclass(frozen=True, eq=False)
class Validation:
    """A model's outputs on the validation cases. Each is read or computed when it is indexed."""

    name: str
    model: Model
    scale: str
    """Of the outputs."""
    cases: Sequence[tuple[Sample, ModelOutput]]
    training: Sequence[Sample] = ()


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One model from one seed, on the test cases of one arm in one split."""

    arm: str
    model: str
    spec: Model
    seed: int
    split: int
    point: OperatingPoint
    cases: Sequence[tuple[Sample, Prediction]]
    """Each sample, with its prediction and its score."""

    @property
    def identity(self) -> dict[str, Any]:
        return {"arm": self.arm, "model": self.model, "seed": self.seed, "split": self.split}

    def row(self, sample: Sample, **values: Any) -> dict[str, Any]:
        """Return a row of a table about one case."""
        return {"case": sample.metadata["case"], "group": sample.metadata["group"], **self.identity, **values}


class Task(Plugin):
    """What the models of a trial must do. Its fields are its settings."""

    GROUP: ClassVar = "tasks"
    OUTPUT: ClassVar[OutputSpec]
    METRICS: ClassVar[tuple[Metric, ...]]
    RANK_BY: ClassVar[str]
    """The metric that answers the trial's question, and puts the worst case first."""
    DEFAULT_MODELS: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Those of a trial that names none."""
    SCANNERS: ClassVar[tuple[str, ...]] = ("tomosynthesis",)

    SCORING: ClassVar[tuple[str, ...]] = ()
    """Its settings that shape no sample, but bear on training, calibration or scores."""
    SUMMARISING: ClassVar[tuple[str, ...]] = ()
    """Its settings that only `summarise` reads."""
    IGNORES: ClassVar[str] = ""
    """The keys of an arm that it never reads, parted by spaces."""
    SIMULATING: ClassVar[str] = ""
    IMPORTING: ClassVar[str] = ""
    """The keys of its own settings that bear only on simulated cases, and only on images from files."""
    IMAGES_USE: ClassVar[str] = ""
    """The keys of an arm that it still reads for a folder of images."""

    HAS_MODELS: ClassVar[bool] = True
    """False for a task that only makes images, which `generate` writes and `run` refuses."""
    PRESENTS: ClassVar[bool] = False
    """Whether its images are processed for presentation."""
    ONE_VIEW: ClassVar[bool] = False
    """Whether only the central view is simulated, so that nothing is reconstructed."""
    WHOLE_VOLUME: ClassVar[bool] = False
    """Whether its sample is the breast on the reconstruction's own grid, in every arm and for every case."""
    IS_CROSS_VALIDATED: ClassVar[bool] = False
    """Whether every case is a test case, so that training and validation cases would go unused."""
    TAKES_SPLITS: ClassVar[bool] = False
    """Whether `summarise` can join several splits of one cohort."""
    LESION_METRICS: ClassVar[tuple[Metric, ...]] = ()
    """If there are any, the review lists lesions by these, in place of cases."""
    CHARTS: ClassVar[tuple[str, ...]] = ()
    """The names of those that `chart` draws on request."""
    EXPORT_FORMATS: ClassVar[tuple[str, ...]] = ("nifti", "tiff")
    EXPORTS_ITEMS: ClassVar[bool] = False
    """Whether an export has a file for each item, and not one for each case."""

    kind: str

    # From a phantom or from files to a sample.

    def simulate(self, acquisition: "Acquisition") -> Sample:
        """Image one phantom. The metadata's ``measures`` go into cohort.csv."""
        raise NotImplementedError(f"{type(self).__name__} has no simulate")

    def import_case(self, files: CaseFiles, reconstruction: "Reconstructor") -> Sample:
        """Make the same kind of sample from a user's image."""
        raise InputError(f"The {self.kind} task simulates its own images. Give phantoms, not images.")

    def own_phantom(self, rng: np.random.Generator) -> "Phantom | None":
        """Return the test object of a task that images no breast."""
        return None

    @property
    def has_own_phantom(self) -> bool:
        return type(self).own_phantom is not Task.own_phantom

    # From a sample to a model, and back.

    @property
    def output(self) -> OutputSpec:
        return self.OUTPUT

    def targets(self, sample: Sample) -> Sequence[str]:
        """Return those of the output's targets that a sample holds."""
        return ()

    def items(self, sample: Sample) -> int:
        """Return how many images or regions a model is asked about in one case."""
        return len(self.inputs(sample).images)

    def inputs(self, sample: Sample) -> ModelInput:
        """Return what a model may see. With several targets, the metadata's ``target`` says which is meant."""
        raise NotImplementedError(f"{type(self).__name__} has no inputs")

    def truth(self, sample: Sample) -> np.ndarray:
        """Return what a model learns to give for those inputs, as `models.data.Example` describes."""
        raise NotImplementedError(f"{type(self).__name__} has no truth")

    def calibrate(self, validation: Validation) -> OperatingPoint:
        """Fix thresholds and the like. The point may also give the ``validation_score``."""
        return {}

    def postprocess(self, inputs: ModelInput, output: ModelOutput, point: OperatingPoint) -> Prediction:
        """Turn an output into the prediction that is stored, without the truth."""
        raise NotImplementedError(f"{type(self).__name__} has no postprocess")

    def score(self, sample: Sample, prediction: Prediction, point: OperatingPoint) -> CaseScore:
        """Set a prediction against the truth, and return all that `summarise` needs of that."""
        return Layers()

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        """Conclude from every test of a trial."""
        raise NotImplementedError(f"{type(self).__name__} has no summarise")

    # For the review and the report.

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        """Return the pictures of one case."""
        return []

    def lesion_views(self, sample: Sample, prediction: Prediction, lesion: int) -> list[View]:
        """Return the pictures of one lesion, counted from 0, for a task with `LESION_METRICS`."""
        return self.views(sample, prediction)

    def lesion_values(self, prediction: Prediction) -> Mapping[str, np.ndarray]:
        """Return each of `LESION_METRICS` for each lesion of a case."""
        return {}

    def chart(self, name: str, series: Mapping[str, Any], chosen: Any, run: Any) -> Chart:
        """Draw one of `CHARTS` from a run's rows of cases: those of each series, and those of the chosen model."""
        raise NotImplementedError

    def describe(self, sample: Sample) -> dict[str, float]:
        """Return some of `models.domain.QUANTITIES`, from a sample's image alone, for a model's card."""
        image = next(iter(sample.values()))
        return {"pixel_mm": image.grid.spacing_mm[2], "values": float(np.abs(image.data.astype(np.float32)).mean())}

    def describe_cohort(self) -> tuple[str, str] | None:
        """Return the words for its cases and for their exposure, if it has `own_phantom`."""
        return None

    @classmethod
    def kind_of_model(cls, settings: Any) -> Any:
        """Return the kind that a model's plain data means. A fine-tuned one is of the first default model's kind."""
        return implied_kind(settings, next((model["kind"] for model in cls.DEFAULT_MODELS.values()), None))

    @classmethod
    def model_kinds(cls) -> list[str]:
        """Return the kinds of model that can answer it. A plug-in that cannot be loaded is passed over."""
        supported = []
        for kind in kinds("models"):
            with contextlib.suppress(InputError):
                supported += [kind] if load("models", kind).supports(cls.OUTPUT) else []
        return supported

    def metric(self, name: str) -> Metric:
        return next(metric for metric in self.METRICS if metric.name == name)

    # For the plan.

    def size(self, phantom: "PhantomGenerator") -> SampleSize:
        """Estimate the sample of an arm's largest phantom."""
        return SampleSize()

    def check(self, setup: Setup, rows: Sequence["Row | None"]) -> None:
        """Refuse what it could not do. ``rows`` are those of the cohort's table, for each image from a file."""

    def unused_in(self, exposure: "Exposure", phantom: "PhantomGenerator", scanner: str) -> Iterator[Unused]:
        """Yield what has no effect on this task in one simulated arm, by its key in the trial."""
        yield Unused(self.IGNORES, f"the {self.kind} task does not read it")

    @property
    def needs_masks(self) -> bool:
        """Whether a cohort of images must bring masks."""
        return False

    def shaping(self) -> dict[str, Any]:
        """Return the settings that shape its samples, as the store knows them."""
        return stored_form(self, (*self.SCORING, *self.SUMMARISING))

    # For exports.

    def export(self, sample: Sample) -> dict[str, Volume]:
        """Return the volumes that an export writes, each by its folder."""
        return {folder: sample[name] for name, folder in (("image", "images"), ("truth", "masks")) if name in sample}

    def export_scan(self, acquisition: "Acquisition") -> "Scan":
        """Repeat the scan that a sample came from."""
        return acquisition.scan()

    def item_truth(self, sample: Sample) -> np.ndarray:
        """Return the right answer for each item, for a task that takes scores of items."""
        return self.output.values[self.truth(sample)]

    def world(self, sample: Sample) -> "World":
        """Return the frame of its exported files."""
        from deepvct.engine.formats.volumes import OUR_WORLD

        return OUR_WORLD

    def address(self, sample: Sample, detector_pixel_mm: float) -> "CaseAddress":
        """Return the names that a case's items have in exports. The blind ones say nothing of case, order or truth."""
        from deepvct.engine.models.external.base import CaseAddress

        case, target = sample.metadata["case"], sample.metadata.get("target")
        names = [f"{case}{f'-{target}' if target else ''}-{index:03}" for index in range(self.items(sample))]
        blind = [f"item-{hashlib.sha256(f'{sample.key} {name}'.encode()).hexdigest()[:12]}" for name in names]
        full = (detector_pixel_mm, sample.metadata["measures"].get("thickness_mm", 0)) if self.WHOLE_VOLUME else None
        return CaseAddress(case, names, blind, self.world(sample), full)


AnyTask = Annotated[SerializeAsAny[Task], any_kind(Task)]


def for_target(sample: Sample, target: str | None) -> Sample:
    """Return a sample with the target that one model answers for."""
    return sample.updated(Layers({}, {"target": target})) if target else sample


def header(sample: Sample) -> dict[str, Any]:
    """Return what a real image's header would state, which a model may know."""
    stated = {
        **sample.metadata.get("phantom", {}),
        **sample.metadata.get("technique", {}),
        **sample.metadata.get("measures", {}),
    }
    return {name: stated[name] for name in ("view", "kvp", "mas", "thickness_mm") if stated.get(name) is not None}


def each_case(evaluations: Sequence[Evaluation]) -> Iterator[tuple[Evaluation, tuple[Sample, Prediction]]]:
    """Yield every test case of several evaluations, each with the one that it belongs to."""
    return ((test, case) for test in evaluations for case in test.cases)


def by_series(evaluations: Sequence[Evaluation]) -> dict[str, list[Evaluation]]:
    """Return the seeds and splits of each model in each arm, under a name for a legend."""
    has_several_arms, series = len({test.arm for test in evaluations}) > 1, dict[str, list[Evaluation]]()
    for test in evaluations:
        series.setdefault(f"{test.model} at {test.arm}" if has_several_arms else test.model, []).append(test)
    return series
