"""Models that stand for something else: the truth, the best of several models, or a model of an earlier run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import field_validator

from deepvct.engine.errors import InputError
from deepvct.engine.models.base import Model, Setup
from deepvct.engine.models.data import OutputSpec
from deepvct.engine.spec import setting


class TrueMask(Model):
    """The lesion's true outline, which only a simulation can give."""

    USES_TRUTH = True
    READS_IMAGES = False

    kind: Literal["true-mask"] = "true-mask"

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "voxel"

    def check(self, setup: Setup) -> None:
        if not setup.has_truth:
            raise InputError(f"'{setup.name}' is the true mask. Add a folder masks/, or remove that model.")


class BestOf(Model):
    """Of other models and the arms that they learnt on, the one with the best validation score, tested as it is."""

    kind: Literal["best-of"] = "best-of"
    best_of: tuple[str, ...] = setting(..., "The names of the models to choose from", min_length=1)

    @field_validator("best_of", mode="before")
    @classmethod
    def _one_or_many(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @property
    def candidates(self) -> Sequence[str]:
        return self.best_of

    def after_sweeps(self, expansions: Mapping[str, Sequence[str]]) -> Self:
        names = tuple(swept for name in self.best_of for swept in expansions.get(name, [name]))
        return self.model_copy(update={"best_of": names})

    def describe(self, row: Mapping[str, Any]) -> str:
        measure = "Dice" if row.get("validation_dice") == row["validation_score"] else "score"
        return f"'{row['source']}' as it learnt on the arm {row['source_arm']}, which had the best validation {measure}"


class Trained(Model):
    """A model from an earlier run, with the operating point that it had there."""

    kind: Literal["trained"] = "trained"
    path: str = setting(..., "A folder under a run's models/", min_length=1)

    @property
    def saved_folder(self) -> Path | None:
        return Path(self.path)

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"the model {Path(self.path).name} from an earlier run, with the operating point that it had there"
