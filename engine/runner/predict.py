"""Applying a trial's models to its test cases, and trying an external model before a run is changed for it."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from deepvct.engine.errors import DamagedItem
from deepvct.engine.formats.layers import write_layers
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.models.card import WEIGHTS, read_tensors
from deepvct.engine.models.external.base import Submission
from deepvct.engine.progress import Listener, Progress
from deepvct.engine.results.store import Store
from deepvct.engine.runner.executors.local import Workers, run_all
from deepvct.engine.runner.inputs import Inputs
from deepvct.engine.runner.jobs import Job, JobMaker
from deepvct.engine.runner.outputs import OutputSource
from deepvct.engine.tasks.base import Task
from deepvct.engine.trial.lineage import trainings


def predict_tests(
    inputs: Inputs, jobs: Sequence[Job], store: Store, executor: Workers, device: str, listener: Listener
) -> None:
    """Store each missing prediction with its score.

    On one machine a trained model predicts here, with every core. Models that learn nothing go to the workers.
    """
    missing: dict[Job, dict[Path, str]] = {}
    seen: set[Path] = set()
    for job in (job for job in jobs if job.can_run):
        for key in (key for keys in job.tests.values() for key in keys.values()):
            if (path := store.prediction(job.prediction_key(key))) not in seen and not path.is_dir():
                missing.setdefault(job, {})[path] = key
            seen.add(path)
    task, is_local = inputs.trial.task, isinstance(executor, int)
    away = [job for job in missing if not job.stays_here and not (is_local and (job.train or len(missing) == 1))]
    if here := [job for job in missing if job not in away]:
        progress = Progress(listener, "Predicting", sum(len(missing[job]) for job in here))
        for job in here:
            predict_job(task, job, missing[job], store, device, progress, inputs)
    if away:
        work = [(job.title, (task, job, missing[job], store, device)) for job in away]
        run_all(predict_job, work, executor, Progress(listener, "Testing models", len(away)))


def predict_job(
    task: Task,
    job: Job,
    samples: Mapping[Path, str],
    store: Store,
    device: str,
    progress: Progress | None = None,
    inputs: Inputs | None = None,
) -> None:
    """``samples`` gives the key of the sample for each prediction's path."""
    source, point = OutputSource(task, job, store, choose_device(device).kind, inputs), job.card().operating_point
    source.weights = read_tensors(job.folder / WEIGHTS)
    for path, key in samples.items():
        prediction = source.scored(source.sample(key), point, keep=bool(inputs and inputs.trial.cohort.splits > 1))
        write_layers(path, prediction, prediction.metadata)
        if progress:
            progress.advance()


def try_external_models(inputs: Inputs, store: Store) -> None:
    """Refuse a model that fails on samples which are already stored: on each file, or on one test case for code."""
    for name in inputs.entries:
        inputs.code(name)
    trial, keys = inputs.trial, inputs.sample_keys
    external = {name: model for name, model in inputs.entries.items() if model.IS_EXTERNAL}
    if not external or not all(store.sample(key).is_dir() for in_arm in keys.values() for key in in_arm.values()):
        return
    with contextlib.suppress(DamagedItem):  # The run will make that sample again.
        maker = JobMaker(inputs, keys, store)
        for job in (maker.job(training, 0, None) for training in trainings(external, trial.arm_levels())):
            source, tests = (
                OutputSource(trial.task, job, store, "cpu", inputs),
                list(job.tests[str(job.training.arm)].values()),
            )
            if untried := [key for key in tests if not store.prediction(job.prediction_key(key)).is_dir()]:
                point = source.calibrate()
                for key in untried if isinstance(job.spec, Submission) else untried[:1]:
                    source.predict(source.sample(key), point, keep=True)
