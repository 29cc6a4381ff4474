"""Fitting and testing the models of a study, in each arm, from each seed and on each split."""

import functools
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepvct.engine.errors import DeepVctError
from deepvct.engine.formats.bundles import read_bundle, write_bundle
from deepvct.engine.formats.files import remove
from deepvct.engine.formats.layers import Layers
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.learning.examples import Tensors, TrainingData
from deepvct.engine.learning.models import read_tensors, write_tensors
from deepvct.engine.learning.pretrained import Weights
from deepvct.engine.learning.spec import Entry, Learner, Observer, StudyNetwork
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.spec import TaskSpec
from deepvct.engine.tasks.study import Evaluation
from deepvct.engine.tasks.trained import StudyCard, StudyModel
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.domains import training_domain
from deepvct.engine.trial.fitting import SampleKeys
from deepvct.engine.trial.inputs import Inputs
from deepvct.engine.trial.lineage import Training, trainings
from deepvct.engine.trial.pool import Workers, run_all
from deepvct.engine.trial.spec import Arm, Trial
from deepvct.engine.trial.splits import deal
from deepvct.engine.trial.store import LEARNING_VERSION, Store, digest

_MOST_VALIDATION_CASES = 120


@dataclass(frozen=True, eq=False)
class Job:
    """One training in one split, with its tests. It holds all that a worker needs."""

    training: Training
    arm: Arm
    """The settings of the arm that it learns on."""
    split: int
    title: str
    key: str
    seed: int
    weights: Weights | None
    train: Sequence[str]
    validation: Sequence[str]
    tests: Mapping[str, Mapping[str, str]]
    """For each arm, the key of each case's sample."""

    @property
    def can_run(self) -> bool:
        return self.weights is None or self.weights.path is not None

    def prediction(self, arm: str) -> str:
        return digest(self.key, self.tests[arm])


def make_jobs(trial: Trial, keys: SampleKeys, inputs: Inputs, store: Store) -> list[Job]:
    samples = {case: Layers.open(store.sample(key)).metadata for held in keys.values() for case, key in held.items()}
    dealt, arms, jobs = deal(trial, samples), trial.arms(), []
    for training, split in (
        (each, k) for each in trainings(trial.entries(), trial.arm_levels()) for k in range(len(dealt))
    ):
        spec, own, arm = training.spec, dealt[split], str(training.arm)
        source = getattr(spec, "learns_from", "all")
        learnt = [c for c in keys[arm] if source == "all" or (source == "files") == ("file" in samples[c])]
        train, validation = (
            [keys[arm][case] for case in cases if own[case] == name and isinstance(spec, Learner)]
            for name, cases in (("train", learnt), ("validation", keys[arm]))
        )
        if isinstance(spec, Learner) and len(train) < (spec.seeds if isinstance(spec, Observer) else 1):
            raise DeepVctError(f"Too many of the training cases of '{training.model}' failed. Run again to retry them.")
        if isinstance(spec, Observer):
            train = train[training.seed * len(train) // spec.seeds : (training.seed + 1) * len(train) // spec.seeds]
        weights, settings = inputs.weights.get(training.model), spec.model_dump(exclude={*Entry.PLACING, "weights"})
        task = (trial.task.model_dump(exclude={"scores"}), inputs.scores) if train else trial.task.shaping()
        key = digest(
            LEARNING_VERSION, task, settings, weights and weights.key, trial.seed, training.seed, train, validation
        )
        which = [arm] * (len(keys) > 1) + [f"seed {training.seed}"] * (getattr(spec, "seeds", 1) > 1)
        which += [f"split {split}"] * (len(dealt) > 1)
        tests = {a: {c.name: each for c, each in keys[a].items() if own[c] == "test"} for a in training.tested_on}
        seed = int(Case("train", training.seed).rng(trial.seed, "training").integers(2**32))
        title = training.model + f" ({', '.join(which)})" * bool(which)
        jobs.append(Job(training, arms[arm], split, title, key, seed, weights, train, validation, tests))
    if not any(job.can_run for job in jobs):
        raise DeepVctError(f"No model can be run: {jobs[0].weights and jobs[0].weights.origin}. Name other weights.")
    return jobs


def run_jobs(
    task: TaskSpec, jobs: Sequence[Job], store: Store, workers: Workers, device: str, listener: Listener
) -> None:
    """On one machine a network trains here, with every core and in full view. All else goes to the workers."""
    waiting = {
        job.key + digest(job.tests): job
        for job in jobs
        if job.can_run
        and not (_is_fitted(job, store) and all(store.bundle(job.prediction(a)).exists() for a in job.tests))
    }.values()
    here = [job for job in waiting if isinstance(workers, int) and (job.train or len(waiting) == 1)]
    for job in here:
        do_job(task, job, store, device, listener)
    if away := [(job.title, (task, job, store, device)) for job in waiting if job not in here]:
        run_all(do_job, away, workers, Progress(listener, "Fitting and testing models", len(away)))


def _is_fitted(job: Job, store: Store) -> bool:
    return not job.train or store.model(job.key).is_dir()


def do_job(task: TaskSpec, job: Job, store: Store, device: str, listener: Listener = ignore) -> None:
    spec, study, kind = job.training.spec, study_of(task), choose_device(device).kind
    if not _is_fitted(job, store):
        checkpoint = store.checkpoint(job.key)
        train, validation = ([Layers.open(store.sample(key)) for key in keys] for keys in (job.train, job.validation))
        training_data = TrainingData(
            train,
            validation,
            job.seed,
            checkpoint.parent,
            kind,
            f"Training {job.title}",
            listener,
            checkpoint=read_tensors(checkpoint) if checkpoint.exists() else None,
            save_checkpoint=functools.partial(write_tensors, checkpoint),
            weights=job.weights.path if job.weights else None,
        )
        own, origin = sum("file" in each.metadata for each in train), job.weights.origin if job.weights else None
        assert study.fit is not None
        tensors = study.fit(task, spec, training_data)
        card = StudyCard(
            task=task,
            model=spec,
            pretrained=origin,
            simulated_cases=len(train) - own,
            own_cases=own,
            device=kind,
            training=training_domain(task, job.arm, [store.sample(key) for key in (*job.train, *job.validation)]),
            validation_score=_validation_score(task, spec, tensors, validation, kind),
        )
        StudyModel(card, tensors).save(store.model(job.key))
        remove(checkpoint)
    predict = study.predictor(task, spec, StudyModel.load(store.model(job.key)).tensors if job.train else {}, kind)
    missing = {
        path: cases for arm, cases in job.tests.items() if not (path := store.bundle(job.prediction(arm))).exists()
    }
    progress = Progress(listener, f"Testing {job.title}", sum(map(len, missing.values())))

    def predictions(cases: Mapping[str, str]) -> Iterator[tuple[str, Layers]]:
        for case, key in cases.items():
            yield case, predict(Layers.open(store.sample(key)))
            progress.advance()

    for path, cases in missing.items():
        write_bundle(path, predictions(cases))


def _validation_score(
    task: TaskSpec, spec: Entry, tensors: Tensors, validation: Sequence[Layers], device: str
) -> float | None:
    """Losses of different kinds cannot be compared, so networks are ranked as their tests would rank them."""
    if not isinstance(spec, StudyNetwork):
        return None
    predict = (study := study_of(task)).predictor(task, spec, tensors, device)
    pairs = [(sample, predict(sample)) for sample in validation[:_MOST_VALIDATION_CASES]]
    found = study.conclude(task, [Evaluation("", "", spec, 0, 0, tensors, pairs)], 0)
    for name in (study.rank_by, *(metric.name for metric in study.metrics)):
        if values := [row[name] for row in found.units or found.cases if np.isfinite(row.get(name, np.nan))]:
            return float(np.mean(values))
    return None


def tests_of(jobs: Sequence[Job], store: Store) -> list[Evaluation]:
    sample, tests = functools.cache(lambda key: Layers.open(store.sample(key))), []
    for job in (job for job in jobs if job.can_run):
        training, tensors = job.training, StudyModel.load(store.model(job.key)).tensors if job.train else {}
        learnt = {name: value for name, value in tensors.items() if "network." not in name}
        for arm, cases in job.tests.items():
            found = read_bundle(store.bundle(job.prediction(arm)))
            pairs = [(sample(key), found[case]) for case, key in cases.items()]
            tests.append(Evaluation(arm, training.model, training.spec, training.seed, job.split, learnt, pairs))
    return tests


def publish_models(trial: Trial, jobs: Sequence[Job], store: Store, folder: Path) -> Iterator[dict[str, object]]:
    """Copy each trained model to the run's models/, and give its row of models.csv."""
    for job in jobs:
        training, place, loss, score = job.training, None, np.nan, None
        if job.train and job.can_run:
            place = Path("models", training.model)
            if sum(each.training.model == training.model for each in jobs) > 1:
                name = f"{trial.arm_folders()[str(training.arm)]}-seed-{training.seed}".lstrip("-")
                place /= name + f"-split-{job.split}" * (trial.cohort.splits > 1)
            shutil.copytree(store.model(job.key), folder / place)
            trained = StudyModel.load(folder / place)
            score = trained.card.validation_score
            histories = [values for name, values in trained.tensors.items() if name.endswith("history")]
            loss = float(np.mean([np.nanmin(each[:, 1]) for each in histories])) if histories else np.nan
        yield {
            "model": training.model,
            "kind": training.spec.kind,
            "target": getattr(training.spec, "lesion", None),
            "arm": training.arm,
            "seed": training.seed,
            "split": job.split,
            "source": None,
            "source_arm": None,
            "is_network": hasattr(training.spec, "seeds"),
            "state": "tested" if job.can_run else "not run",
            "pretrained": job.weights and job.weights.origin,
            "validation_loss": loss,
            "validation_score": score,
            "folder": place and place.as_posix(),
        }
