"""The stages of a run, each of which skips what the store already holds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from deepvct.engine.errors import DamagedItem, DeepVctError
from deepvct.engine.formats.files import discard, write_text
from deepvct.engine.formats.layers import read_metadata
from deepvct.engine.formats.ledger import publishing
from deepvct.engine.kernels.device import Device, choose_device
from deepvct.engine.kernels.warmup import compile_kernels, is_compiled
from deepvct.engine.progress import Listener, Progress
from deepvct.engine.results.run import SUMMARY, TRIAL_AS_RUN
from deepvct.engine.results.store import Store, is_intact
from deepvct.engine.runner.evaluate import cohort_table, write_results
from deepvct.engine.runner.executors.local import Workers, run_tasks
from deepvct.engine.runner.inputs import Inputs
from deepvct.engine.runner.jobs import Job
from deepvct.engine.runner.predict import predict_tests
from deepvct.engine.runner.simulate import store_case
from deepvct.engine.runner.train import train_models
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.files import trial_text
from deepvct.engine.trial.spec import Arm

FAILURES_THAT_STOP = 8


@dataclass(frozen=True)
class Failure:
    case: str
    error: str


def run_stages(
    inputs: Inputs,
    folder: Path,
    store: Store,
    executor: Workers,
    device: str,
    listener: Listener,
    report: Callable[[], None],
) -> list[Failure]:
    """Simulate, train, predict, score and report. A case that fails is left out of the later stages, and is returned.

    A stored item is checked when it is read. If one is damaged, this run's others are checked and the bad ones remade.
    """
    while True:
        jobs: list[Job] = []
        try:
            errors = _stages(inputs, folder, store, executor, device, listener, jobs)
            report()
            return [Failure(case.name, error) for case, error in errors.items()]
        except DamagedItem:
            items = {store.sample(key) for keys in inputs.sample_keys.values() for key in keys.values()}
            items |= {store.model(job.key) for job in jobs}
            items |= {
                store.prediction(job.prediction_key(key))
                for job in jobs
                for keys in job.tests.values()
                for key in keys.values()
            }
            if not (damaged := [path for path in items if path.exists() and not is_intact(path)]):
                raise
            for path in damaged:
                discard(path)


def _stages(
    inputs: Inputs, folder: Path, store: Store, executor: Workers, device: str, listener: Listener, jobs: list[Job]
) -> dict[Case, str]:
    trial, errors = inputs.trial, _simulate(inputs, store, executor, device, listener)
    for split in dict.fromkeys(case.split for case in inputs.subjects):
        if all(case in errors for case in inputs.subjects if case.split == split):
            raise DeepVctError(f"Every {split} case failed. {Case(split, 0).name}: {errors[Case(split, 0)]}")
    # A case that failed in one arm is left out of all, so that the arms stay paired.
    usable = {
        arm: {case: key for case, key in keys.items() if case not in errors} for arm, keys in inputs.sample_keys.items()
    }
    metadata = (
        (arm, case, key, read_metadata(store.sample(key))) for arm in usable for case, key in usable[arm].items()
    )
    cohort = cohort_table(trial, metadata, errors)
    train_models(inputs, usable, store, executor, device, listener, jobs)
    predict_tests(inputs, jobs, store, executor, device, listener)
    progress = Progress(listener, "Scoring", 1)
    with publishing(folder, last=SUMMARY) as staging:
        write_results(trial, staging, cohort, errors, jobs, store)
        write_text(staging / TRIAL_AS_RUN, trial_text(trial))
    progress.advance()
    return errors


def compile_once(device: Device, listener: Listener) -> None:
    """Fill the cache of compiled kernels, and say so, where workers would otherwise each do it in silence."""
    if device.kind == "cpu" and not is_compiled():
        progress = Progress(listener, "Compiling the kernels, once", 1)
        compile_kernels()
        progress.advance()


def _simulate(inputs: Inputs, store: Store, workers: Workers, device: str, listener: Listener) -> dict[Case, str]:
    """Return the errors in the cohort's order, whichever worker was first."""
    trial, keys, subjects = inputs.trial, inputs.sample_keys, inputs.subjects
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
        if len(errors) == done == FAILURES_THAT_STOP and len(wanted) == len(cases):
            raise DeepVctError(f"The first {done} cases all failed, so the run stopped. {case.name}: {error}")
        progress.advance()
    return {case: errors[case] for case in cases if case in errors}
