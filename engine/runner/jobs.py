"""From each training of a trial to a job: its cases, and the name of its model in the store."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deepvct.engine.errors import DamagedItem, DeepVctError, InputError
from deepvct.engine.formats.layers import Layers, read_metadata
from deepvct.engine.models.base import Learner, Model
from deepvct.engine.models.card import ModelCard
from deepvct.engine.models.data import OutputSpec
from deepvct.engine.models.pretrained import Weights
from deepvct.engine.registry import is_registered
from deepvct.engine.results.store import SCORING_VERSION, TRAINING_VERSION, Store, digest
from deepvct.engine.results.trained import read_card
from deepvct.engine.runner.inputs import Inputs, SampleKeys
from deepvct.engine.spec import stored_form
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.lineage import Training
from deepvct.engine.trial.spec import Arm
from deepvct.engine.trial.splits import assign_splits

_SURVEYED_CASES = 12


@dataclass(frozen=True, eq=False)
class Job:
    """One training in one split, with its tests. It holds all that a worker needs."""

    training: Training
    split: int
    title: str
    key: str
    folder: Path
    """Of its card and weights."""
    name: str
    spec: Model
    """The model that answers, and its name. For a choice among models, these are the chosen one's."""
    tests: Mapping[str, Mapping[str, str]]
    """For each arm, the key of each case's sample."""
    target: str | None
    arm: Arm
    """The settings of the arm that it learns on."""
    train: Sequence[str] = ()
    validation: Sequence[str] = ()
    seed: int = 0
    pretrained: Weights | None = None
    start: Path | None = None
    """The folder of the model that it is fine-tuned from."""

    @property
    def can_run(self) -> bool:
        return self.pretrained is None or self.pretrained.path is not None

    @property
    def stays_here(self) -> bool:
        """Whether it needs the user's code or files, which only the process that drives the run has."""
        return self.spec.IS_EXTERNAL or self.spec.needs_code or is_registered(self.spec)

    def card(self) -> ModelCard:
        try:
            return read_card(self.folder)
        except InputError as error:
            raise DamagedItem(str(error)) from None

    def prediction_key(self, sample_key: str) -> str:
        return digest(SCORING_VERSION, self.key, sample_key)


def surveyed_cases(output: OutputSpec, validation: Sequence[str], tests: Iterable[str]) -> list[str]:
    """Return the cases whose outputs tell an external model's scale. Their truth plays no part in it.

    A few maps hold enough values to tell it. A few scores may all lie within 0 to 1 by chance, so all are read.
    """
    return [*validation, *tests] if "item" in output.levels else list(validation or tests)[:_SURVEYED_CASES]


class JobMaker:
    def __init__(self, inputs: Inputs, keys: SampleKeys, store: Store) -> None:
        self._inputs, self._trial, self._keys, self._store = inputs, inputs.trial, keys, store
        self._arms = self._trial.arms()
        paths = {case: store.sample(key) for in_arm in keys.values() for case, key in in_arm.items()}
        self._metadata = {case: read_metadata(path) for case, path in paths.items()}
        self.splits = assign_splits(self._trial, self._metadata)

    def job(self, training: Training, split: int, parent: Job | None) -> Job:
        """``parent`` is the job of the training's own parent, in the same split."""
        trial, name, spec, parts = self._trial, training.model, training.spec, self.splits[split]
        tests = {
            arm: {case.name: key for case, key in self._keys[arm].items() if parts[case] == "test"}
            for arm in training.tested_on
        }
        if spec.candidates and parent:
            return replace(parent, training=training, tests=tests)
        arm, task = training.arm or training.tested_on[0], trial.task
        # Later parts enter the key only where there are any, so that models keep their names.
        more = [*self._inputs.fingerprints[name], *self._inputs.task_files]
        more += [task.model_dump(mode="json", include=set(task.SCORING) - {"scores"})] if task.SCORING else []
        if spec.saved_folder:
            saved = read_card(spec.saved_folder).model
            return Job(
                training,
                split,
                name,
                digest(more),
                spec.saved_folder,
                name,
                saved,
                tests,
                self._target(saved, tests),
                self._arms[arm],
            )
        train, validation = self._cases(training, parts)
        pretrained = self._inputs.pretrained.get(name)
        more += [pretrained.key] if pretrained else []
        if spec.IS_EXTERNAL:
            more += [arm, surveyed_cases(task.output, [], tests[arm].values())]
        settings = stored_form(spec.without_placing(), ["weights"] if pretrained else [])
        key = digest(
            TRAINING_VERSION, settings, trial.seed, training.seed, train, validation, parent and parent.key, *more
        )
        return Job(
            training,
            split,
            self._title(training, split),
            key,
            self._store.model(key),
            name,
            spec.without_placing(),
            tests,
            self._target(spec, tests),
            self._arms[arm],
            train,
            validation,
            seed=int(Case("train", training.seed).rng(trial.seed, "training").integers(2**32)),
            pretrained=parent.pretrained if parent and not parent.can_run else pretrained,
            start=parent.folder if parent else None,
        )

    def _cases(self, training: Training, parts: Mapping[Case, str]) -> tuple[Sequence[str], Sequence[str]]:
        """Return the keys of its training cases and of its validation cases."""
        spec, keys = training.spec, self._keys[str(training.arm)]
        validation = [key for case, key in keys.items() if parts[case] == "validation"]
        if not isinstance(spec, Learner):
            return [], validation
        source = getattr(spec, "learns_from", "all")
        usable = [case for case in keys if source == "all" or (source == "files") == ("file" in self._metadata[case])]
        train = spec.training_cases([keys[case] for case in usable if parts[case] == "train"], training.seed)
        if not train:
            raise DeepVctError(f"Too many of the training cases of '{training.model}' failed. Run again to retry them.")
        return train, validation

    def _target(self, spec: Model, tests: Mapping[str, Mapping[str, str]]) -> str | None:
        if not self._trial.task.output.targets:
            return None
        first = Layers.open(self._store.sample(next(key for keys in tests.values() for key in keys.values())))
        targets = self._trial.task.targets(first)
        if spec.looks_for and spec.looks_for not in targets:
            raise InputError(f"A model looks for {spec.looks_for}, but the phantoms have none. Give them some.")
        return spec.looks_for or targets[0]

    def _title(self, training: Training, split: int) -> str:
        details = {
            str(training.arm): len(self._keys) > 1,
            f"seed {training.seed}": training.spec.seed_count > 1,
            f"split {split}": len(self.splits) > 1,
        }
        which = ", ".join(text for text, varies in details.items() if varies)
        return f"{training.model} ({which})" if which else training.model
