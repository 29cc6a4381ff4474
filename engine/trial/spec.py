"""A whole trial, and the arms that its factors make."""

import copy
import math
import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from deepvct.engine import registry
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.imaging.components import MATERIAL_DEFAULTS
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.imaging.system_files import expand_system
from deepvct.engine.models.base import AnyModel, Learner, Model
from deepvct.engine.presentation.spec import Presentation
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.spec import AnyReconstructor
from deepvct.engine.spec import NestedProblems, Spec, SpecError, parse, setting
from deepvct.engine.tasks.base import AnyTask, Task
from deepvct.engine.trial.cohort import Cohort, distinct_phantoms, with_defaults
from deepvct.engine.trial.keys import assign, is_draw, level_name, look_up
from deepvct.engine.trial.lineage import check_lineage

FORMAT = 1
MAX_ARMS = 256
MAX_MODELS = 64
ONLY_ARM = "default"
_SET_FIRST = ("kind", "method", *MATERIAL_DEFAULTS)
"""Setting one of these resets others of its group."""
ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]([A-Za-z0-9_-]{0,58}[A-Za-z0-9])?$")]


class Arm(Spec):
    """All that shapes the data. Any of it can be a factor."""

    phantom: dict[str, Any] = setting(
        {}, "The phantom's settings, any of which the cohort may draw", validate_default=True
    )
    system: System = setting(
        "hologic-dimensions", "The scanner: a preset's name, a file, or settings", validate_default=True
    )
    exposure: Exposure = setting(Exposure(), "The exposure")
    physics: Physics = setting(Physics(), "The effects that are simulated")
    reconstruction: AnyReconstructor = setting(Reconstruction(), "The reconstruction")
    presentation: Presentation = setting(Presentation(), "The processing for presentation")

    @field_validator("phantom")
    @classmethod
    def _drawable(cls, phantom: dict[str, Any]) -> dict[str, Any]:
        try:
            return with_defaults(phantom)
        except SpecError as error:
            raise NestedProblems(error.problems) from None


class Trial(Arm):
    """A cohort, a scanner, a task and its models, and the factors to vary."""

    format: int = setting(FORMAT, "Version of the file's format", ge=1, le=FORMAT)
    name: str = setting("trial", "Name in the window and the report", min_length=1, max_length=120)
    question: str = setting("", "What the trial asks", max_length=2000)
    seed: int = setting(0, "Every random choice derives from it", ge=0, lt=2**63)
    task: AnyTask = setting({}, "What the models must do", validate_default=True)
    cohort: Cohort = setting(Cohort(), "The number of phantoms")
    factors: dict[str, Any] = setting({}, "For each dotted key, a list of levels, or levels by name")
    models: dict[ModelName, AnyModel] = setting({}, "The models, by name; by default the task's", max_length=MAX_MODELS)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        """Refuse a newer format before its new keys; take a heading with nothing under it as left out."""
        if not isinstance(data, Mapping):
            return data
        if type(data.get("format")) is int and data["format"] > FORMAT:
            raise ValueError(f"it has format {data['format']}, but this version reads up to {FORMAT}. Update DeepVCT.")
        data = {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        if (task := task_class(data.get("task"))) is None:
            return data
        if (task.IS_CROSS_VALIDATED or not task.HAS_MODELS) and isinstance(cohort := data.get("cohort", {}), Mapping):
            data["cohort"] = {"train": 0, "validation": 0, **cohort}
        if isinstance(models := data.get("models", task.DEFAULT_MODELS), Mapping):
            kinds = {name: task.kind_of_model(model) for name, model in models.items()}
            data["models"] = {
                name: {**model, "kind": kinds[name]} if kinds[name] else model for name, model in models.items()
            }
        return data

    @model_validator(mode="after")
    def _has_arms(self) -> Self:
        self.arms()
        if not self.models and self.task.DEFAULT_MODELS:
            raise NestedProblems({"models": "should have at least 1 model. Add one."})
        if self.models and not self.task.HAS_MODELS:
            raise NestedProblems({"models": f"the {self.task.kind} task puts no model on trial. Remove them."})
        for name, model in self.models.items():
            if not model.supports(self.task.output):
                choices = ", ".join(self.task.model_kinds())
                raise NestedProblems(
                    {f"models.{name}": f"the {self.task.kind} task takes no '{model.kind}'. Choose from: {choices}."}
                )
            if (targets := self.task.output.targets) and model.looks_for not in (None, *targets):
                problem = f"there is no target '{model.looks_for}'. {suggest(model.looks_for, targets)}"
                raise NestedProblems({f"models.{name}": problem})
        if self.cohort.splits > 1 and not self.task.TAKES_SPLITS:
            raise NestedProblems({"cohort.splits": f"the {self.task.kind} task has one split. Leave it out."})
        check_lineage(self.entries(), self.arm_levels())
        learners = [name for name, model in self.models.items() if isinstance(model, Learner)]
        for split in ("train", "validation"):
            if learners and not getattr(self.cohort, split):
                raise NestedProblems(
                    {f"cohort.{split}": f"'{learners[0]}' needs such cases to learn. Give at least 1."}
                )
        if len({name.lower() for name in self.models}) < len(self.models):
            raise NestedProblems({"models": "two names differ only by letter case, which folders ignore. Rename one."})
        return self

    def arms(self) -> dict[str, Arm]:
        """Every combination of the factors' levels, by name."""
        return {name: self._arm(name, levels) for name, levels in self.arm_levels().items()}

    def entries(self, names: Iterable[str] | None = None) -> dict[str, Model]:
        """The models, or those named, with each sweep replaced by its combinations."""
        entries: dict[str, Model] = {}
        expansions = {}
        for name in self.models if names is None else names:
            expansions[name] = list(swept := self._swept(name, MAX_MODELS - len(entries)))
            entries |= swept
        return {name: model.after_sweeps(expansions) for name, model in entries.items()}

    def _swept(self, name: str, most: int) -> dict[str, Model]:
        model, key = self.models[name], f"models.{name}.sweep"
        sweep = getattr(model, "sweep", {})
        if not all(isinstance(values, list | tuple) and values for values in sweep.values()):
            raise NestedProblems({key: "each setting needs a list. Write it as [a, b]."})
        if math.prod(map(len, sweep.values())) > most:
            raise NestedProblems({"models": f"their sweeps make over {MAX_MODELS} models. Remove values."})
        if not sweep:
            return {name: model}
        swept = {}
        for number, values in enumerate(product(*sweep.values()), 1):
            if f"{name}-{number}" in self.models:
                raise NestedProblems({key: f"it makes a second '{name}-{number}'. Rename one."})
            try:
                settings: dict[str, Any] = model.model_dump() | dict(zip(sweep, values, strict=True)) | {"sweep": {}}
                swept[f"{name}-{number}"] = parse(type(model), settings)
            except SpecError as error:
                raise NestedProblems({key: str(error)}) from None
        return swept

    def code_files(self) -> list[str]:
        """The Python files that running it would execute."""
        return list(dict.fromkeys(model.code_file for model in self.entries().values() if model.code_file))

    def plugins(self) -> list[registry.Plugin]:
        """Its task and models, and the phantom generators and reconstructions of its arms."""
        arms = self.arms().values()
        phantoms = [distinct_phantoms(arm.phantom)[0] for arm in arms]
        return [self.task, *self.models.values(), *phantoms, *(arm.reconstruction for arm in arms)]

    def arm(self, name: str) -> Arm:
        return self._arm(name, self.arm_levels()[name])

    def arm_folders(self) -> dict[str, str]:
        """For each arm, a name that is safe for a folder. An only arm needs none."""
        arms = self.arm_levels()
        safe = (f"arm-{k}-{re.sub(r'[^A-Za-z0-9.]+', '-', arm)[:60].rstrip('.-')}" for k, arm in enumerate(arms, 1))
        return dict(zip(arms, safe if len(arms) > 1 else [""], strict=True))

    def arm_levels(self) -> dict[str, dict[str, str]]:
        """For each arm, the name of its level of each factor."""
        levels = {key: self._levels(key) for key in self.factors}
        if (count := math.prod(map(len, levels.values()))) > MAX_ARMS:
            raise NestedProblems({"factors": f"they make {count:,} arms, over the limit of {MAX_ARMS}. Remove levels."})
        endings = [key.rpartition(".")[2] for key in levels]
        labels = [end if endings.count(end) == 1 else key for key, end in zip(levels, endings, strict=True)]
        return {
            ", ".join(f"{label}={name}" for label, name in zip(labels, names, strict=True)) or ONLY_ARM: dict(
                zip(levels, names, strict=True)
            )
            for names in product(*levels.values())
        }

    def _levels(self, key: str) -> dict[str, Any]:
        written = self.factors[key]
        if (section := key.partition(".")[0]) not in Arm.model_fields:
            problem = f"'{section}' does not shape the data, so it is no factor. {suggest(section, Arm.model_fields)}"
        elif not isinstance(written, list | tuple | Mapping) or not written:
            problem = "a factor needs a list of levels. Write them as [a, b]."
        elif len(levels := named_levels(written)) < len(written):
            problem = "a level stands twice. Remove one."
        else:
            return levels
        raise NestedProblems({f"factors.{key}": problem})

    def _arm(self, name: str, levels: Mapping[str, str]) -> Arm:
        data = self.model_dump(mode="json", include=set(Arm.model_fields))
        try:
            for key in sorted(levels, key=lambda key: (key.count("."), key.rpartition(".")[2] not in _SET_FIRST)):
                _apply(data, key, self._levels(key)[levels[key]])
            return parse(Arm, data)
        except InputError as error:
            raise NestedProblems({"factors": f"in the arm '{name}', {error}"}) from None


def task_class(written: Any) -> type[Task] | None:
    """Return the class of the task that plain data names, or None if there is no such task."""
    default = registry.DEFAULT_KINDS["tasks"]
    kind = written.get("kind", default) if isinstance(written, Mapping) else getattr(written, "kind", written)
    try:
        return registry.load("tasks", kind or default)
    except InputError:
        return None


def named_levels(written: Any) -> dict[str, Any]:
    if isinstance(written, Mapping):
        return {level_name(name): value for name, value in written.items()}
    return {level_name(value): value for value in written}


def _apply(data: dict[str, Any], key: str, level: Any) -> None:
    """A level that is a group changes only the settings that it names, unless it is another kind of thing."""
    current = look_up(data, key)
    if key == "system" and (isinstance(level, str) or (isinstance(level, Mapping) and "preset" in level)):
        data[key] = parse(System, expand_system(level), under=key).model_dump(mode="json")
    elif isinstance(level, Mapping) and not (
        is_draw(level) or is_draw(current) or (key != "phantom" and _changes_kind(current, level))
    ):
        for name, value in sorted(level.items(), key=lambda pair: pair[0] not in _SET_FIRST):
            _apply(data, f"{key}.{name}", value)
    else:
        assign(data, key, copy.deepcopy(level))


def _changes_kind(current: Any, level: Mapping[str, Any]) -> bool:
    return not isinstance(current, Mapping) or level.get("kind", current.get("kind")) != current.get("kind")
