"""What the models that DeepVCT did not train have in common."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from deepvct.engine.formats.volumes import World
from deepvct.engine.models.base import Cost, Model, Setup
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.spec import Unused, setting

Truth = Literal["prevalence", "dense_share", "gland_share"]
AGAINST = "The truth of a density: dense voxels in the scored slab, or dense tissue or gland in the whole phantom"


class ExternalModel(Model):
    """Somebody's own model, whose output is read as what it looks like unless ``output`` says."""

    IS_EXTERNAL = True

    output: Literal["auto", "mask", "probability", "log-odds", "score"] = setting(
        "auto", "What it gives. auto takes 0 and one other value as a mask, 0 to 1 as a probability, and else a score"
    )
    threshold: float | None = setting(
        None, "Probability to call positive; by default the task's rule fixes it on the validation cases", gt=0, lt=1
    )
    target: str | None = setting(
        None, "In a task with several targets, such as mass and calcifications: its own; by default the first"
    )

    @property
    def looks_for(self) -> str | None:
        return self.target

    def unused(self) -> Iterator[Unused]:
        if self.output == "mask":
            yield Unused("threshold", "a mask is scored as it is")

    def unused_for(self, output: OutputSpec) -> Iterator[Unused]:
        if not output.is_binary:
            yield Unused("threshold", "this task has several classes")
        if not output.targets:
            yield Unused("target", "this task has one target")

    def cost(self, setup: Setup) -> Cost:
        """It is taken to cost what a small network of ours does."""
        voxels = setup.size.items * setup.size.voxels
        return Cost(7e-7 * (setup.validation + setup.tested) * voxels, 120 * voxels)

    def describe(self, row: Mapping[str, Any]) -> str:
        model = f"an outside model ({self.kind})"
        if row["output"] in ("mask", "labels", "value"):
            return f"{model}, whose {'masks' if row['output'] == 'mask' else 'answers'} were scored as they are"
        cut = f", with a threshold of {self.threshold:g}" if self.threshold else ""
        scale = {
            "log-odds": "log-odds",
            "score": "a score, and calibrated by Platt scaling where a probability is needed",
        }
        return f"{model}, whose output was read as {scale.get(row['output'], 'a probability')}{cut}"


@dataclass(frozen=True)
class CaseAddress:
    """The names under which an export has written one case, and the frame of its files."""

    case: str
    items: Sequence[str]
    blind_items: Sequence[str]
    """The same items' names in a blind export."""
    world: World
    full_resolution: tuple[float, float] | None = None
    """The detector's pixel and the breast's thickness, in mm, if the case can be exported at full resolution."""


@dataclass(frozen=True)
class ExportedCohort:
    """What a submission has to answer for."""

    output: OutputSpec
    arms: Sequence[str]
    arm_folders: Mapping[str, str]
    """For each arm of the trial, its folder in an export."""
    cases: Mapping[str, str]
    """The split of each case."""

    def named(self, split: str) -> list[str]:
        return [case for case, its_split in self.cases.items() if its_split == split]


class Answers(Protocol):
    """A submission's answers for one arm."""

    def has(self, address: CaseAddress) -> bool: ...

    def read(self, address: CaseAddress, inputs: ModelInput) -> ModelOutput: ...


@dataclass(frozen=True)
class OpenSubmission:
    answers: Mapping[str, Answers]
    """By arm."""
    fingerprint: Any
    remarks: Sequence[str] = ()


class Submission(Model):
    """Answers that were made elsewhere for a run's exported cases. They are looked up, so it has no predictor."""

    READS_IMAGES = False
    IS_EXTERNAL = True

    def open(self, name: str, cohort: ExportedCohort) -> OpenSubmission:
        """Check its files as far as is possible without the samples."""
        raise NotImplementedError
