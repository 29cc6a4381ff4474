"""What every model on trial is: its settings, what it can answer, how it learns and predicts, and what that costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import SerializeAsAny

from deepvct.engine.errors import InputError
from deepvct.engine.models.data import Example, OutputSpec, Predictor, Runtime, Tensors, TrainingData
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.registry import Plugin, any_kind
from deepvct.engine.spec import Unused, setting


@dataclass(frozen=True)
class SampleSize:
    """What one case takes in one arm, for the plan."""

    scans: float = 1.0
    """How many whole scans its simulation is worth."""
    seconds: float = 0.2
    """CPU seconds per case, excluding the phantom and its scans."""
    items: float = 1.0
    """The images or regions in a sample."""
    shape: tuple[int, ...] = (1, 128, 128)
    """Of each of those, as (z, y, x)."""

    @property
    def voxels(self) -> int:
        """In one item."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Setup:
    """What one training will meet, as far as that is known before the run."""

    name: str
    output: OutputSpec
    size: SampleSize
    train: int
    validation: int
    tested: int
    """The test cases, times the arms that it is tested on."""
    phantoms: Sequence[PhantomGenerator] = ()
    """The extreme draws of the arms that it learns on and is tested on. A cohort of images has none."""
    scanners: Sequence[str] = ()
    """The kind of system in each of those arms."""
    target: str | None = None
    """Which of the task's targets it answers for, where it says."""
    has_truth: bool = True
    """False for images from files that came without masks."""

    def require_lesions(self, group: str, why: str) -> None:
        """Refuse phantoms that have no ``group``, which is "masses" or "calcifications"."""
        if any(not getattr(phantom, group) or not getattr(phantom, group).number for phantom in self.phantoms):
            raise InputError(f"{why}, but a phantom has none. Give phantom.{group} a count of at least 1.")


class Cost(NamedTuple):
    """Of one training with its tests. The figures were fitted to runs on two cores, and hold to a factor of 2."""

    cpu_seconds: float
    memory_bytes: float = 0
    disk_bytes: float = 0
    scratch_bytes: float = 0
    """Disk that is freed before the next training."""


class Model(Plugin):
    """A model on trial. A subclass gives its ``kind``, its settings, `supports` and `predictor`."""

    GROUP: ClassVar = "models"
    PLACING: ClassVar = frozenset({"within", "train_on", "init_from", "retrain_on", "seeds", "sweep", "learns_from"})
    """The settings that say where a model is trained and tested, and not what it learns there."""
    USES_TRUTH: ClassVar[bool] = False
    """True for an oracle, whose answer is the truth itself. No other model is ever given it."""
    READS_IMAGES: ClassVar[bool] = True
    """Whether its answer comes from the images that the task has prepared."""
    IS_EXTERNAL: ClassVar[bool] = False
    """Whether it was made elsewhere, so that the scale of its answers has to be recognised."""

    kind: str
    within: dict[str, Any] = setting({}, "Keep to the arms with these levels: {factor: level}, or a list of levels")

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        """Return whether it can give what a task asks for."""
        return True

    def fit(self, data: TrainingData[Example]) -> Tensors:
        """Learn from the training cases, and return all that `predictor` needs. Only a `Learner` is fitted."""
        return {}

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        """Return a function from the input of one case to the model's output."""
        raise NotImplementedError(f"{type(self).__name__} has no predictor")

    def fingerprint(self) -> Any:
        """Return what changes when anything outside its settings would change its answers, as plain data."""
        from deepvct.engine.formats.images import content_hash

        return [content_hash(Path(path)) for path in self.named_files()]

    def cost(self, setup: Setup) -> Cost:
        """Estimate one training with its tests, for the plan."""
        cases = setup.train + setup.validation + setup.tested
        return Cost(1e-7 * cases * setup.size.items * setup.size.voxels)

    def check(self, setup: Setup) -> None:
        """Refuse, by an `InputError`, what it could not be fitted or tested on."""

    def unused_for(self, output: OutputSpec) -> Iterator[Unused]:
        """Yield those of its settings that have no effect on a task."""
        return iter(())

    def describe(self, row: Mapping[str, Any]) -> str:
        """Return the words that follow "NAME is" in a report's methods. ``row`` is its first in models.csv."""
        changed = self.model_dump(
            mode="json", exclude={"kind", "weights", "path", *self.PLACING}, exclude_defaults=True
        )
        summary = " ".join(str(type(self).__doc__ or self.kind).split("\n\n")[0].split()).rstrip(".")
        settings = ", ".join(f"{name} {value}" for name, value in changed.items())
        return summary[0].lower() + summary[1:] + (f" (the kind {self.kind}, with {settings})" if changed else "")

    def departures(self, weights: Tensors, cases: Sequence[Example]) -> list[float | None]:
        """Return how far each case lies from the mean image that it has learnt, if it has one."""
        return []

    @property
    def seed_count(self) -> int:
        return getattr(self, "seeds", 1)

    @property
    def looks_for(self) -> str | None:
        """Which of a task's targets it answers for, where it says."""
        return None

    @property
    def code_file(self) -> str | None:
        """The Python file that running it executes, which needs the user's consent."""
        return getattr(self, "path", None) if self.needs_code else None

    @property
    def needs_code(self) -> bool:
        """Whether it runs a user's function, from `code_file` or from the script that started the run."""
        return False

    @property
    def candidates(self) -> Sequence[str]:
        """The names of the models that it chooses among, in place of learning."""
        return ()

    def after_sweeps(self, expansions: Mapping[str, Sequence[str]]) -> Self:
        """Return it with each swept model that it names replaced by that sweep's models."""
        return self

    @property
    def saved_folder(self) -> Path | None:
        """The folder of the earlier run's model that stands in for it."""
        return None

    def without_placing(self) -> Self:
        """Return it with the defaults of the settings in `PLACING`."""
        defaults = {name: field.default for name, field in type(self).model_fields.items() if name in self.PLACING}
        return self.model_copy(update=defaults)


class Learner(Model):
    """A model that is fitted to the training cases."""

    train_on: str | None = setting(None, "The one arm to train on, for a test on all; by default each arm has its own")

    def training_cases(self, cases: Sequence[str], seed: int) -> Sequence[str]:
        """Return those of the training cases that its training number ``seed`` learns from."""
        return cases


AnyModel = Annotated[SerializeAsAny[Model], any_kind(Model)]


def implied_kind(settings: Any, usual_network: str | None) -> Any:
    """Return the kind that a model's plain data gives, or that its ``best_of`` or ``init_from`` implies."""
    if not isinstance(settings, Mapping):
        return None
    implied = "best-of" if "best_of" in settings else usual_network if "init_from" in settings else None
    kind = settings.get("kind", implied)
    return kind.lower() if isinstance(kind, str) else kind
