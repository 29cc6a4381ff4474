"""What a trial takes from outside its own file: its cohort's files, its models' files and code, and its plug-ins."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepvct.engine.errors import InputError
from deepvct.engine.models.base import Model
from deepvct.engine.models.data import UserCode
from deepvct.engine.models.external.base import ExportedCohort, OpenSubmission, Submission
from deepvct.engine.models.external.calling import load_code
from deepvct.engine.models.network import BackboneNetwork, Network
from deepvct.engine.models.pretrained import Weights, find_weights
from deepvct.engine.registry import code_digests, parse_plugin
from deepvct.engine.results.migration import FIRST_SIMULATION, as_first_simulated
from deepvct.engine.results.run import Run
from deepvct.engine.results.store import SIMULATION_VERSION, digest, file_hash, is_intact, sample_key
from deepvct.engine.results.trained import read_trained_card
from deepvct.engine.runner.output_cache import OutputCache
from deepvct.engine.spec import NestedProblems
from deepvct.engine.tasks.base import Task
from deepvct.engine.trial.cohort import Case, distinct_phantoms
from deepvct.engine.trial.lineage import arms_within, check_start, trainings
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.subjects import Subject

SampleKeys = Mapping[str, Mapping[Case, str]]
"""For each arm, the key of each case's sample."""
_FIRST_PHYSICS = (
    "These images were simulated by DeepVCT 0.1.0, with its exposure control and scatter, and without the heel effect, "
    "fluorescence and the other physics that the settings now list. Run the trial in a new folder to have those."
)


class Inputs:
    """Making one refuses any file that is missing or unfit. It executes nothing and fetches nothing."""

    def __init__(
        self, trial: Trial, subjects: Mapping[Case, Subject | None], objects: Mapping[str, Any] | None = None
    ) -> None:
        self.trial, self.subjects, self.entries = trial, subjects, trial.entries()
        self._code = {
            entry: UserCode(code) for name, code in (objects or {}).items() for entry in trial.entries([name])
        }
        self.outputs, self.simulation = OutputCache(), SIMULATION_VERSION
        self.submissions: dict[str, OpenSubmission] = {}
        self.fingerprints: dict[str, Any] = {}
        """For each model, what changes when its files or its code do."""
        for name, model in self.entries.items():
            if model.saved_folder:
                self._check_saved(name, model.saved_folder)
            if isinstance(model, Submission):
                self.submissions[name] = model.open(name, self._cohort_for(name, model))
            files = self.submissions[name].fingerprint if name in self.submissions else model.fingerprint()
            self.fingerprints[name] = [*([files] if files else []), *code_digests(model)]
        named = {
            path
            for arm in trial.arms().values()
            for part in (*distinct_phantoms(arm.phantom), arm.reconstruction)
            for path in part.named_files()
        }
        self.task_files = [file_hash(path) for path in trial.task.named_files()]
        self._arm_files = sorted(map(file_hash, named))

    @property
    def remarks(self) -> list[str]:
        remarks = [remark for submission in self.submissions.values() for remark in submission.remarks]
        return remarks + [_FIRST_PHYSICS] * (self.simulation == FIRST_SIMULATION)

    def keep_samples_of(self, run: Run) -> None:
        """Go on with a run's samples if they are all that the first simulation made for this trial.

        A model that is added later may have been applied to exactly those images.
        """
        first = self._keys_of(FIRST_SIMULATION)
        keys = {key for in_arm in first.values() for key in in_arm.values()}
        if (
            run.has_results
            and keys <= set(run.cohort["sample"])
            and all(is_intact(run.store.sample(key)) for key in keys)
        ):
            self.simulation, self.sample_keys = FIRST_SIMULATION, first

    @functools.cached_property
    def case_files(self) -> dict[Case, str]:
        """The digest of each case's own files."""
        return {case: digest(subject.hashes()) for case, subject in self.subjects.items() if subject}

    @functools.cached_property
    def pretrained(self) -> dict[str, Weights]:
        """For each model that names pretrained weights. They are fetched when this is first read."""
        named = {
            name: model.weights
            for name, model in self.entries.items()
            if isinstance(model, BackboneNetwork) and model.weights
        }
        fetched = {source: find_weights(source) for source in set(named.values())}
        return {name: fetched[source] for name, source in named.items()}

    @property
    def key(self) -> str:
        """It changes when any of these inputs does."""
        files = [(case.name, key) for case, key in self.case_files.items()]
        weights = {name: weights.key for name, weights in self.pretrained.items()}
        return digest(
            files, self.fingerprints, weights, self.task_files, self._arm_files, code_digests(*self.trial.plugins())
        )

    @functools.cached_property
    def sample_keys(self) -> SampleKeys:
        """In an arm on which no model learns, only the test cases are made, unless the task keeps whole cohorts."""
        return self._keys_of(SIMULATION_VERSION)

    def _keys_of(self, simulation: int) -> SampleKeys:
        trial, arms = self.trial, self.trial.arms()
        if simulation == FIRST_SIMULATION:
            arms = {name: as_first_simulated(arm) for name, arm in arms.items()}
        learning = {training.arm for training in trainings(self.entries, trial.arm_levels())}
        is_whole = trial.task.WHOLE_VOLUME or trial.cohort.splits > 1
        return {
            name: {
                case: sample_key(trial, arm, case, self.case_files.get(case), simulation)
                for case in self.subjects
                if is_whole or name in learning or case.split == "test"
            }
            for name, arm in arms.items()
        }

    def require_code(self) -> None:
        """Refuse a model whose code is neither in a file nor among the objects that were passed."""
        for name, model in self.entries.items():
            if model.needs_code and not model.code_file and name not in self._code:
                raise InputError(f"The model '{name}' has no path. Give one, or pass the object to engine.run.")

    def code(self, name: str) -> UserCode | None:
        """Return a model's function or module. Its file is executed the first time, so consent must have been given."""
        model = self.entries[name]
        if model.code_file and name not in self._code:
            self._code[name] = load_code(Path(model.code_file), getattr(model, "function", "predict"))
        return self._code.get(name) if model.needs_code else None

    def _cohort_for(self, name: str, model: Model) -> ExportedCohort:
        arms, splits = (
            arms_within(name, model, self.trial.arm_levels()),
            {case.name: case.split for case in self.subjects},
        )
        return ExportedCohort(self.trial.task.output, arms, self.trial.arm_folders(), splits)

    def _check_saved(self, name: str, folder: Path) -> None:
        card, kind = read_trained_card(folder), self.trial.task.kind
        if card.task.get("kind") != kind:
            raise InputError(
                f"{folder} holds a model of the {card.task.get('kind')} task. Choose one of a {kind} trial."
            )
        items = self.trial.task.output.item_names
        if items and (learnt := parse_plugin(Task, card.task).output.item_names) != items:
            raise InputError(
                f"{folder} holds a model of a phantom with {len(learnt)} objects, but this trial's has {len(items)}. "
                "Choose a model that was trained on the same phantom."
            )
        children = {
            child: model
            for child, model in self.entries.items()
            if isinstance(model, Network) and model.init_from == name
        }
        if card.model.needs_code:
            raise InputError(
                f"{folder} holds your own architecture, whose code is not kept with it. Train it in this trial."
            )
        try:
            for child, model in children.items():
                check_start(child, model, card.model)
        except NestedProblems as error:
            raise InputError(str(error)) from None
