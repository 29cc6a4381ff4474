"""Training and calibrating a trial's models, each after those that it depends on."""

import functools
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from deepvct.engine.errors import DamagedItem, DeepVctError
from deepvct.engine.formats.files import remove
from deepvct.engine.formats.layers import read_metadata
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.models.card import (
    WEIGHTS,
    ModelCard,
    lowest_validation_loss,
    read_tensors,
    write_model,
    write_tensors,
)
from deepvct.engine.models.data import Example, Mapped, Tensors, TrainingData
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.results.domains import training_domain
from deepvct.engine.results.store import Store
from deepvct.engine.runner.executors.local import Workers, run_all
from deepvct.engine.runner.inputs import Inputs, SampleKeys
from deepvct.engine.runner.jobs import Job, JobMaker
from deepvct.engine.runner.outputs import OutputSource
from deepvct.engine.tasks.base import Evaluation, OperatingPoint, Task
from deepvct.engine.trial.lineage import Training, trainings

_MOST_VALIDATION_CASES, _DEPARTURE_CASES = 120, 16


def train_models(
    inputs: Inputs, keys: SampleKeys, store: Store, executor: Workers, device: str, listener: Listener, jobs: list[Job]
) -> None:
    """Put every model in the store, and its job in ``jobs``.

    Trainings wait until one of them is needed, so that on a cluster they go to the workers together.
    """
    trial, maker, waiting = inputs.trial, JobMaker(inputs, keys, store), list[Job]()
    by_training: dict[Training, Job] = {}

    def catch_up() -> None:
        missing = list({job.key: job for job in waiting if job.can_run and not job.folder.is_dir()}.values())
        waiting.clear()
        away = [] if isinstance(executor, int) else [job for job in missing if job.train and not job.stays_here]
        if away:
            work = [(job.title, (trial.task, [job], store, device)) for job in away]
            run_all(fit_jobs, work, executor, Progress(listener, "Training on the cluster", len(away)))
        for _, on_same_cases in groupby(
            (job for job in missing if job not in away), lambda job: (job.train, job.validation)
        ):
            fit_jobs(trial.task, list(on_same_cases), store, device, listener, inputs)

    def merit(seeds: Sequence[Training]) -> float:
        scores = [by_training[seed].card().validation_score if by_training[seed].can_run else None for seed in seeds]
        sign = -1 if trial.task.metric(trial.task.RANK_BY).higher_is_better is False else 1
        return float(np.mean([-np.inf if score is None else sign * score for score in scores]))

    def choose(candidates: Sequence[Sequence[Training]]) -> Sequence[Training]:
        catch_up()
        return max(candidates, key=merit)

    # Each split chooses for itself, since its validation cases are test cases of the others.
    for split in range(len(maker.splits)):
        for training in trainings(inputs.entries, trial.arm_levels(), choose):
            parent = by_training[training.parent] if training.parent else None
            if parent in waiting:
                catch_up()
            by_training[training] = job = maker.job(training, split, parent)
            jobs.append(job)
            waiting.append(job)
    if not any(job.can_run for job in jobs):
        raise DeepVctError(
            f"No model can be run: {jobs[0].pretrained and jobs[0].pretrained.origin}. Name other weights."
        )
    catch_up()
    places: dict[tuple[str, str | None, int], int] = {}
    jobs.sort(key=lambda job: places.setdefault((job.training.model, job.training.arm, job.training.seed), len(places)))


def fit_jobs(
    task: Task,
    jobs: Sequence[Job],
    store: Store,
    device: str,
    listener: Listener = ignore,
    inputs: Inputs | None = None,
) -> None:
    """Train and calibrate models that learn from the same cases, which may share what they prepare from those."""
    device, domain = choose_device(device).kind, None
    with store.scratch() as scratch:
        for job in jobs:
            source = OutputSource(task, job, store, device, inputs)
            examples = Mapped(functools.partial(_example, task, source), job.train)
            if job.train:
                source.weights = _train(task, job, source, store.checkpoint(job.key), scratch, listener)
                domain = domain or training_domain(
                    task, job.arm, [store.sample(key) for key in (*job.train, *job.validation)]
                )
            point = source.calibrate()
            score = (
                point.pop("validation_score")
                if "validation_score" in point
                else _validation_score(task, job, source, point)
            )
            departures = job.spec.departures(source.weights, examples[:: max(1, len(examples) // _DEPARTURE_CASES)])
            from_files = sum("file" in read_metadata(store.sample(key)) for key in job.train)
            card = ModelCard(
                task=task.model_dump(mode="json"),
                model=job.spec,
                operating_point=point,
                validation_score=score,
                validation_loss=lowest_validation_loss(source.weights),
                reconstruction=job.arm.reconstruction.model_dump(mode="json"),
                training=domain and domain.with_range("misfit", departures),
                pretrained=job.pretrained.origin if job.pretrained else None,
                simulated_cases=len(job.train) - from_files,
                own_cases=from_files,
                device=device,
            )
            write_model(job.folder, card, source.weights)
            remove(store.checkpoint(job.key))


def _example(task: Task, source: OutputSource, key: str) -> Example:
    sample = source.sample(key)
    return task.inputs(sample), task.truth(sample)


def _train(task: Task, job: Job, source: OutputSource, checkpoint: Path, scratch: Path, listener: Listener) -> Tensors:
    try:
        resumed = read_tensors(checkpoint)
    except DamagedItem:  # There is none, or it was cut short.
        resumed = None
    data = TrainingData(
        job.train,
        job.validation,
        job.seed,
        scratch,
        source.runtime,
        f"Training {job.title}",
        listener,
        checkpoint=resumed,
        save_checkpoint=functools.partial(write_tensors, checkpoint),
        start=read_tensors(job.start / WEIGHTS) if job.start else None,
        is_slab=bool(job.arm.reconstruction.slab_mm or job.arm.reconstruction.planes),
        pretrained=job.pretrained.path if job.pretrained else None,
    )
    with source.running():
        return job.spec.fit(data.mapped(functools.partial(_example, task, source)))


def _validation_score(task: Task, job: Job, source: OutputSource, point: OperatingPoint) -> float | None:
    """Losses of different kinds cannot be compared, so models are ranked as their tests would rank them."""
    if not job.train:
        return None
    scored = (source.scored(source.sample(key), point) for key in job.validation[:_MOST_VALIDATION_CASES])
    # A sample keeps the images that were read from it, so each is opened anew to free those.
    cases = [(source.sample(key), prediction) for key, prediction in zip(job.validation, scored, strict=False)]
    findings = task.summarise([Evaluation("", job.name, job.spec, 0, 0, point, cases)], 0)
    for name in (task.RANK_BY, *(metric.name for metric in task.METRICS)):
        for rows in (findings.units, findings.cases):
            if values := [row[name] for row in rows if np.isfinite(row.get(name, np.nan))]:
                return float(np.mean(values))
    return None
