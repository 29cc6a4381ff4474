"""All that can be known to go wrong before a trial runs, and the comparisons that it could not decide."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.models.base import Learner, SampleSize, Setup
from deepvct.engine.phantoms.lesions import check_room
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.results.comparisons import FEWEST_SEEDS
from deepvct.engine.spec import SpecError
from deepvct.engine.trial.cohort import SPLITS, Case, distinct_phantoms, draw_phantom
from deepvct.engine.trial.lineage import Training, trainings
from deepvct.engine.trial.spec import Arm, Trial
from deepvct.engine.trial.subjects import Subject

Subjects = Mapping[Case, Subject | None]
_TRIED_CASES, _MOST_OUTLINES = 3, 12


def setups_of(trial: Trial, subjects: Subjects, sizes: Mapping[str, SampleSize]) -> dict[Training, Setup]:
    """Return what each training will meet. ``sizes`` has each arm's."""
    arms, count, setups = trial.arms(), Counter(case.split for case in subjects), {}
    has_truth = all(subject.mask for subject in subjects.values() if subject and subject.files.of == "images")
    for training in trainings(trial.entries(), trial.arm_levels()):
        names = list(dict.fromkeys((training.arm or training.tested_on[0], *training.tested_on)))
        simulated, learns = (
            [] if trial.cohort.is_images else [arms[name] for name in names],
            isinstance(training.spec, Learner),
        )
        setups[training] = Setup(
            training.model,
            trial.task.output,
            sizes[names[0]],
            train=count["train"] if learns else 0,
            validation=count["validation"],
            tested=count["test"] * len(training.tested_on),
            phantoms=[phantom for arm in simulated for phantom in distinct_phantoms(arm.phantom)],
            scanners=[scanner_kind(arm.system) for arm in simulated],
            target=training.spec.looks_for,
            has_truth=has_truth,
        )
    return setups


def preflight(trial: Trial, subjects: Subjects, setups: Mapping[Training, Setup], imported: Phantom | None) -> None:
    """Refuse what the task, its models or its lesions could not do. ``imported`` is one phantom of a cohort's files."""
    if trial.task.HAS_MODELS and not trial.models:
        raise InputError(f"The trial names no model, and the {trial.task.kind} task has no default one. Add one.")
    learns = any(isinstance(spec, Learner) for spec in trial.models.values())
    count = Counter(case.split for case in subjects)
    if empty := [split for split in (SPLITS if learns else ["test"]) if trial.models and not count[split]]:
        raise InputError(f"The cohort's table names no {empty[0]} case. Give some that split.")
    if trial.task.IS_CROSS_VALIDATED and (trial.cohort.train or trial.cohort.validation):
        problem = f"the {trial.task.kind} task cross-validates its test cases, and uses no others."
        raise SpecError("", {"cohort": f"{problem} Set train and validation to 0."})
    for name, spec in trial.entries().items():
        if getattr(spec, "learns_from", "all") == "files" and not any(
            subjects[c] for c in subjects if c.split == "train"
        ):
            raise InputError(f"'{name}' has no training cases that are files. Change its learns_from.")
    rows = [subject.row for subject in subjects.values() if subject and subject.files.of == "images"]
    for training, setup in setups.items():
        if not training.seed:
            trial.task.check(setup, rows)
            training.spec.check(setup)
    if not trial.cohort.is_images and not trial.task.has_own_phantom:
        for arm in {repr(arm.phantom): arm for arm in trial.arms().values()}.values():
            _check_lesions(trial, arm, imported)


def _check_lesions(trial: Trial, arm: Arm, imported: Phantom | None) -> None:
    """Given places must suit every outline. Lesions that are placed by chance must find room in one of a few cases."""
    extremes = [spec for spec in distinct_phantoms(arm.phantom) if spec.lesion_groups]
    placed = {(spec.outline_settings, *spec.lesion_groups): spec for spec in extremes if _is_placed(spec)}
    for spec in islice(placed.values(), _MOST_OUTLINES):
        check_room(imported or spec.room(), spec, np.random.default_rng(trial.seed))
    for index in range(_TRIED_CASES if extremes and not placed else 0):
        spec = draw_phantom(arm.phantom, trial.seed, Case("test", index))
        try:
            check_room(imported or spec.room(), spec, np.random.default_rng([trial.seed, index]))
            return
        except InputError:
            if index == _TRIED_CASES - 1:
                raise


def _is_placed(spec: PhantomGenerator) -> bool:
    return any(group.at_mm for group in spec.lesion_groups)


def inconclusive(trial: Trial, subjects: Subjects) -> Iterator[str]:
    """A sentence for each reason why the trial's comparisons could not conclude, with its remedy."""
    entries = trial.entries()
    if not entries or (len(entries) == 1 and len(trial.arm_levels()) == 1):
        return
    few = [name for name, spec in trial.models.items() if getattr(spec, "seeds", FEWEST_SEEDS) < FEWEST_SEEDS]
    if few:
        names, key = ", ".join(f"'{name}'" for name in few), f"models.{few[0]}.seeds"
        others = ", and likewise the others" if len(few) > 1 else ""
        yield (
            f"Comparisons with {names} will be inconclusive: under {FEWEST_SEEDS} training seeds cannot tell an effect "
            f"from the luck of training. Set {key} to {FEWEST_SEEDS} or more{others}."
        )
    tested = {subject.group if subject else case for case, subject in subjects.items() if case.split == "test"}
    if len(tested) * trial.cohort.splits < 2:
        yield "No comparison can conclude from one test phantom or patient. Raise cohort.test."
