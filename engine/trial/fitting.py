"""Training a trial's models, each after those that it depends on."""

import functools
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.formats.files import PARTIAL, read_json, remove, write_json
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.learning.domain import Domain
from deepvct.engine.learning.examples import Predictor, TrainingData
from deepvct.engine.learning.models import Model, fit_model, read_card, read_tensors, write_tensors
from deepvct.engine.learning.spec import BestOf, Densities, Entry, Learner, Outsider, Trained, UNet
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.domains import training_domain
from deepvct.engine.trial.lineage import Training, trainings
from deepvct.engine.trial.outsiders import Labeller, Outsiders
from deepvct.engine.trial.pool import Workers, run_all
from deepvct.engine.trial.samples import Sample, Samples
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.store import DENSITY_TRAINING_VERSION, LEARNING_VERSION, Store, digest

SampleKeys = Mapping[str, Mapping[Case, str]]
"""For each arm, the key of each case's sample."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A model that is ready to be tested."""

    key: str
    load: Callable[[], Labeller] | None
    """Gives log-odds. None for a product that returns one number."""
    threshold: float | None = None
    validation_dice: float | None = None
    folder: Path | None = None
    """Of its weights, if it is one of ours."""
    is_network: bool = False
    """Whether another training seed would have given another model."""
    output: str = "log-odds"


def fit_models(
    trial: Trial,
    keys: SampleKeys,
    outsiders: Outsiders,
    store: Store,
    workers: Workers,
    device: str,
    listener: Listener,
) -> dict[Training, Fit]:
    """On a cluster, trainings wait until one of them is needed, and then go to the workers together."""
    fits: dict[Training, Fit] = {}
    waiting: dict[Training, Fit | None] = {}
    trainer, order = _Trainer(trial, keys, store, device, listener), []

    def catch_up() -> None:
        missing = {trainer.key(*pair): pair for pair in waiting.items()}
        tasks = [
            (each.model, (trial, keys, store, device, each, parent and replace(parent, load=None)))
            for key, (each, parent) in missing.items()
            if not store.model(key).is_dir()
        ]
        if tasks and not isinstance(workers, int):
            run_all(_fit_alone, tasks, workers, Progress(listener, "Training on the cluster", len(tasks)))
        fits.update({training: trainer.fit(training, parent) for training, parent in waiting.items()})
        waiting.clear()

    def choose(candidates: Sequence[Sequence[Training]]) -> Sequence[Training]:
        catch_up()
        return max(candidates, key=lambda seeds: float(np.mean([fits[each].validation_dice or 0 for each in seeds])))

    try:
        for training in trainings(trial.models, trial.arm_levels(), choose):
            spec, name, arm = training.spec, training.model, str(training.arm)
            order.append(training)
            if training.parent in waiting:
                catch_up()
            parent = fits[training.parent] if training.parent else None
            if isinstance(spec, BestOf) and parent:
                fits[training] = parent
            elif isinstance(spec, Trained):
                fits[training] = _saved(digest(LEARNING_VERSION, outsiders.hashes[name]), Path(spec.path), device)
            elif isinstance(spec, Densities):
                fits[training] = Fit("", None, output="density")
            elif isinstance(spec, Outsider):
                validation = {case: key for case, key in keys[arm].items() if case.split == "validation"}
                settings = spec.model_dump(exclude={"path", *Entry.PLACING})
                key = digest(LEARNING_VERSION, settings, outsiders.hashes[name], arm, list(validation.values()))
                if not (path := store.model(key) / "calibration.json").is_file():
                    paths = {case: store.sample(each) for case, each in validation.items()}
                    write_json(path, outsiders.calibration(name, arm, paths))
                held = read_json(path)
                load = functools.partial(outsiders.labeller, name, arm, held)
                fits[training] = Fit(key, load, held["threshold"], held["validation_dice"], output=held["output"])
            else:
                waiting[training] = parent
        catch_up()
    finally:
        trainer.clear()
    return {training: fits[training] for training in order}


def _fit_alone(
    trial: Trial, keys: SampleKeys, store: Store, device: str, training: Training, parent: Fit | None
) -> None:
    trainer = _Trainer(trial, keys, store, device, ignore)
    try:
        trainer.fit(training, parent)
    finally:
        trainer.clear()


def publish(trial: Trial, fits: Mapping[Training, Fit], run: Path) -> dict[Training, str]:
    """Copy the models that were trained here to a run's models/. Returns the folder of each, within the run."""
    places = {}
    for training, fit in fits.items():
        if fit.folder and isinstance(training.spec, Learner | BestOf):
            place = Path("models", training.model)
            if sum(each.model == training.model for each in fits) > 1:
                place /= f"{trial.arm_folders()[str(training.arm)]}-seed-{training.seed}".lstrip("-")
            shutil.copytree(fit.folder, run / place)
            places[training] = place.as_posix()
    return places


def _saved(key: str, folder: Path, device: str) -> Fit:
    def load() -> Labeller:
        predict = Model.load(folder).predictor(choose_device(device).kind)
        return lambda sample: predict(sample.example)

    card = read_card(folder)
    return Fit(key, load, card.threshold, card.validation_dice, folder, isinstance(card.model, UNet))


def _learnt(spec: Any) -> Any:
    return type(spec)(**spec.model_dump(exclude=Entry.PLACING))


class _Trainer:
    """Trainings of one network on one arm, one after another, share their prepared cases."""

    def __init__(self, trial: Trial, keys: SampleKeys, store: Store, device: str, listener: Listener) -> None:
        self._trial, self._keys, self._store, self._device, self._listener = trial, keys, store, device, listener
        self._scratch = store.checkpoint("").with_name(f"{PARTIAL}scratch-{uuid.uuid4().hex[:8]}")
        self._prepared: object = None
        self._domains: dict[str, Domain] = {}

    def clear(self) -> None:
        remove(self._scratch)

    def _samples(self, training: Training) -> list[list[str]]:
        held = self._keys[str(training.arm)]
        return [[key for case, key in held.items() if case.split == split] for split in ("train", "validation")]

    def key(self, training: Training, parent: Fit | None) -> str:
        seeds, settings = (self._trial.seed, training.seed), _learnt(training.spec).model_dump(mode="json")
        if settings.get("normalise") is False:
            del settings["normalise"]  # Models from before that setting keep their names.
        return digest(DENSITY_TRAINING_VERSION, settings, *seeds, *self._samples(training), parent and parent.key)

    def fit(self, training: Training, parent: Fit | None) -> Fit:
        trial, store, arm = self._trial, self._store, str(training.arm)
        (train, validation), spec, key = self._samples(training), _learnt(training.spec), self.key(training, parent)
        if store.model(key).is_dir():
            return _saved(key, store.model(key), self._device)
        if (prepared := (arm, getattr(spec, "network", None))) != self._prepared:
            self.clear()
            self._scratch.mkdir(parents=True)
            self._prepared = prepared
        checkpoint, paths = store.checkpoint(key), [store.sample(each) for each in validation]
        which = [arm] * (len(self._keys) > 1) + [f"seed {training.seed}"] * (getattr(training.spec, "seeds", 1) > 1)
        training_data = TrainingData(
            train=Samples([store.sample(each) for each in train]),
            validation=Samples(paths),
            seed=int(Case("train", training.seed).rng(trial.seed, "training").integers(2**32)),
            scratch=self._scratch,
            device=choose_device(self._device).kind,
            stage=f"Training {training.model}" + f" ({', '.join(which)})" * bool(which),
            listener=self._listener,
            checkpoint=read_tensors(checkpoint) if checkpoint.exists() else None,
            save_checkpoint=functools.partial(write_tensors, checkpoint),
            start=Model.load(parent.folder).tensors if parent and parent.folder else None,
            reconstruction=trial.arm(arm).reconstruction,
        )

        if arm not in self._domains:
            self._domains[arm] = training_domain(trial.task, trial.arm(arm), [*map(store.sample, train), *paths])

        def outcomes(predict: Predictor) -> np.ndarray:
            return np.array([sample.score(predict(sample.example))[1][0] for sample in map(Sample, paths)])

        fit_model(spec, training_data, outcomes, self._domains[arm]).save(store.model(key))
        remove(checkpoint)
        return _saved(key, store.model(key), self._device)
