"""The stages of a run, each of which skips what the store already holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from deepvct.engine.errors import DeepVctError
from deepvct.engine.formats.files import write_text
from deepvct.engine.formats.layers import read_metadata
from deepvct.engine.formats.ledger import publishing
from deepvct.engine.kernels.device import Device, choose_device
from deepvct.engine.kernels.warmup import compile_kernels, is_compiled
from deepvct.engine.progress import Listener, Progress
from deepvct.engine.trial.case import store_case
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.concluding import write_findings
from deepvct.engine.trial.files import trial_text
from deepvct.engine.trial.fitting import SampleKeys, fit_models, publish
from deepvct.engine.trial.folder import SUMMARY, TRIAL_AS_RUN
from deepvct.engine.trial.inputs import Inputs
from deepvct.engine.trial.pool import Workers, run_tasks
from deepvct.engine.trial.results import cohort_table, write_results
from deepvct.engine.trial.spec import Arm, Trial
from deepvct.engine.trial.store import Store
from deepvct.engine.trial.studying import make_jobs, run_jobs
from deepvct.engine.trial.subjects import Subject
from deepvct.engine.trial.testing import predict_tests

_FAILURES_THAT_STOP = 8


@dataclass(frozen=True)
class Failure:
    case: str
    error: str


def run_stages(
    trial: Trial, inputs: Inputs, folder: Path, workers: Workers, device: str, listener: Listener
) -> list[Failure]:
    """Simulate, fit, predict and score. A case that fails is left out of the later stages, and is returned."""
    store, cases, keys = Store(folder.absolute() / "store"), list(inputs.subjects), inputs.sample_keys(trial)
    errors = _simulate(trial, keys, inputs.subjects, store, workers, device, listener)
    for split in {case.split: None for case in cases}:
        if all(case in errors for case in cases if case.split == split):
            raise DeepVctError(f"Every {split} case failed. {Case(split, 0).name}: {errors[Case(split, 0)]}")
    # A case that failed in one arm is left out of all, so that the arms stay paired.
    usable = {name: {case: key for case, key in held.items() if case not in errors} for name, held in keys.items()}
    metadata = (
        (name, case, key, read_metadata(store.sample(key))) for name in usable for case, key in usable[name].items()
    )
    cohort = cohort_table(trial, metadata, errors)
    with publishing(folder, last=SUMMARY) as staging:
        if trial.task.IS_STUDY:
            jobs = make_jobs(trial, usable, inputs, store)
            run_jobs(trial.task, jobs, store, workers, device, listener)
            progress = Progress(listener, "Scoring", 1)
            write_findings(trial, staging, cohort, errors, jobs, store)
        else:
            fits = fit_models(trial, usable, inputs.outsiders, store, workers, device, listener)
            scored = predict_tests(fits, usable, inputs.outsiders, store, listener)
            progress = Progress(listener, "Scoring", 1)
            write_results(trial, staging / "results", cohort, errors, fits, publish(trial, fits, staging), scored)
        write_text(staging / TRIAL_AS_RUN, trial_text(trial))
    progress.advance()
    return [Failure(case.name, error) for case, error in errors.items()]


def compile_once(device: Device, listener: Listener) -> None:
    """Fill the cache of compiled kernels, and say so, where workers would otherwise each do it in silence."""
    if device.kind == "cpu" and not is_compiled():
        progress = Progress(listener, "Compiling the kernels, once", 1)
        compile_kernels()
        progress.advance()


def _simulate(
    trial: Trial,
    keys: SampleKeys,
    subjects: Mapping[Case, Subject | None],
    store: Store,
    workers: Workers,
    device: str,
    listener: Listener,
) -> dict[Case, str]:
    """The errors are in the cohort's order, whichever worker was first."""
    arms = trial.arms()

    def missing(case: Case) -> dict[Path, Arm]:
        paths = {store.sample(keys[name][case]): arm for name, arm in arms.items() if case in keys[name]}
        return {path: arm for path, arm in paths.items() if not path.is_dir()}

    cases = list(subjects)
    wanted = [case for case in cases if missing(case)]
    errors: dict[Case, str] = {}
    if not wanted:
        return errors
    if isinstance(workers, int):
        workers = min(workers, len(wanted))
        if not trial.cohort.is_images:
            compile_once(choose_device(device), listener)
    progress = Progress(listener, "Simulating", len(cases), len(cases) - len(wanted))
    tasks = ((case, (trial.seed, trial.task, case, missing(case), device, subjects[case])) for case in wanted)
    for done, (case, error) in enumerate(run_tasks(store_case, tasks, workers), 1):
        if error is not None:
            errors[case] = error
        if len(errors) == done == _FAILURES_THAT_STOP and len(wanted) == len(cases):
            raise DeepVctError(f"The first {done} cases all failed, so the run stopped. {case.name}: {error}")
        progress.advance()
    return {case: errors[case] for case in cases if case in errors}
