"""What a trial takes from outside its own file: its cohort's files and its outside models."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepvct.engine.errors import InputError
from deepvct.engine.learning.pretrained import Weights, find_weights
from deepvct.engine.learning.spec import Outsider, Trained
from deepvct.engine.trial.cohort import Case, extreme_phantoms
from deepvct.engine.trial.lineage import arms_within, trainings
from deepvct.engine.trial.outsiders import Outsiders
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.store import Store, digest, file_hash, sample_key
from deepvct.engine.trial.subjects import Subject, find_subjects


@dataclass(frozen=True, eq=False)
class Inputs:
    subjects: Mapping[Case, Subject | None]
    files: Mapping[Case, str]
    """The digest of each case's own files."""
    outsiders: Outsiders
    weights: Mapping[str, Weights]
    """For each model that names pretrained ones."""
    scores: str | None
    """The digest of a table of readers' scores."""
    phantom_files: list[str]

    @classmethod
    def of(cls, trial: Trial, objects: Mapping[str, Any]) -> "Inputs":
        """Refuses what is missing, before any work is done."""
        subjects = find_subjects(trial)
        files = {case: digest(subject.hashes()) for case, subject in subjects.items() if subject}
        named = {name: path for name, spec in trial.entries().items() if (path := getattr(spec, "weights", None))}
        found = {path: find_weights(path) for path in set(named.values())}
        weights, scores = {name: found[path] for name, path in named.items()}, getattr(trial.task, "scores", None)
        outsiders = Outsiders(trial, list(subjects), objects)
        return cls(subjects, files, outsiders, weights, scores and file_hash(scores), _phantom_files(trial))

    @staticmethod
    def check(trial: Trial, cases: Collection[Case]) -> list[str]:
        """Refuse a file that is missing or unfit, without fetching anything, and return remarks on the others.

        A Python model's object may come later.
        """
        _phantom_files(trial)
        outsiders = Outsiders(trial, list(cases), dict.fromkeys(trial.models))
        if scores := getattr(trial.task, "scores", None):
            file_hash(scores)
        return outsiders.remarks

    def sample_keys(self, trial: Trial) -> dict[str, dict[Case, str]]:
        """In an arm on which none of a study's models learns, only the test cases are made."""
        learning = {each.arm for each in trainings(trial.entries(), trial.arm_levels())}
        is_whole = not trial.task.IS_STUDY or trial.cohort.splits > 1
        return {
            name: {
                case: sample_key(trial, arm, case, self.files.get(case))
                for case in self.subjects
                if is_whole or name in learning or case.split == "test"
            }
            for name, arm in trial.arms().items()
        }

    def rehearse(self, trial: Trial, folder: Path, damaged: Collection[Path] = ()) -> None:
        """Find what is wrong with an outside model before the run's earlier results are put away for it."""
        for name, spec in trial.models.items():
            if isinstance(spec, Trained) and Path(spec.path).resolve().is_relative_to((folder / "models").resolve()):
                raise InputError(
                    f"The model '{name}' lies in this run's models/, which is rewritten. Copy it elsewhere."
                )
        names = [name for name, spec in trial.models.items() if isinstance(spec, Outsider)]
        for arm, keys in self.sample_keys(trial).items() if names else ():
            paths = {case: Store(folder / "store").sample(key) for case, key in keys.items() if case.split != "train"}
            for name in names if all(path.is_dir() and path not in damaged for path in paths.values()) else ():
                if arm in arms_within(name, trial.models[name], trial.arm_levels()):
                    self.outsiders.rehearse(name, arm, paths)

    @property
    def key(self) -> str:
        weights = {name: each.key for name, each in self.weights.items()}
        files = [(case.name, key) for case, key in self.files.items()]
        return digest(files, self.outsiders.hashes, weights, self.scores, self.phantom_files)


def _phantom_files(trial: Trial) -> list[str]:
    """The digests of the lesions' and textures' files."""
    phantoms = (each for arm in trial.arms().values() for each in extreme_phantoms(arm.phantom))
    return sorted(map(file_hash, {path for each in phantoms for path in each.files()}))
