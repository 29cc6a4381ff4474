"""A trained model of any kind: fitting it, applying it, and its folder of weights and JSON."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.errors import DeepVctError, InputError
from deepvct.engine.formats.files import read_json, replacing, write_json
from deepvct.engine.learning.background import misfit
from deepvct.engine.learning.domain import Domain
from deepvct.engine.learning.examples import Predictor, Tensors, TrainingData
from deepvct.engine.learning.spec import Learner, ModelSpec
from deepvct.engine.reconstruction.spec import Reconstruction
from deepvct.engine.spec import Spec, parse
from deepvct.engine.volume import Triple, triple

FORMAT = 2
_MISFIT_CASES = 16
_TYPICAL_SPREAD = 1.04
"""How far the level of one technique's images moves with the density."""


class Card(Spec):
    """What ``model.json`` says."""

    format: int = FORMAT
    model: ModelSpec
    threshold: float
    """The probability with the best mean Dice on the validation cases."""
    validation_dice: float | None
    reconstruction: Reconstruction
    """The grid that it learnt on."""
    source_mm: Triple
    """The middle of the source's path, from the middle of the first training case's chest-wall side."""
    training: Domain | None = None
    """What it learnt on."""
    density_error_pp: float | None = None
    """The mean absolute error of its density on the validation cases."""
    training_cases: int
    device: str


@dataclass(frozen=True, eq=False)
class Model:
    card: Card
    tensors: Tensors

    def predictor(self, device: str = "cpu") -> Predictor:
        return _predictor(self.card.model, self.tensors, device)

    def save(self, folder: Path) -> None:
        with replacing(folder) as partial:
            write_json(partial / "model.json", self.card.model_dump(mode="json"))
            write_tensors(partial / "weights.safetensors", self.tensors)

    @classmethod
    def load(cls, folder: Path) -> "Model":
        return cls(read_card(folder), read_tensors(folder / "weights.safetensors"))


def fit_model(
    spec: ModelSpec,
    training_data: TrainingData,
    outcomes: Callable[[Predictor], np.ndarray] | None = None,
    training: Domain | None = None,
) -> Model:
    """Learn from the training cases, and then fix the threshold on the validation cases.

    ``outcomes`` gives their histograms, where they are not scored on their own grid.
    """
    tensors = _module(spec).fit(spec, training_data)
    predict, first = _predictor(spec, tensors, training_data.device), training_data.train[0][0]
    own = (
        count_outcomes(predict(example), example.inside, truth > 0.5)[0] for example, truth in training_data.validation
    )
    counts = outcomes(predict) if outcomes else np.array(list(own))
    threshold, dice = best_threshold(counts)
    cases = training_data.train[:: max(1, len(training_data.train) // _MISFIT_CASES)]
    training = training and training.with_range("misfit", [misfit(tensors, example) for example, _ in cases])
    errors = (counts.sum(axis=1) @ metrics.PROBABILITIES - counts[:, 1].sum(axis=1)) / counts.sum(axis=(1, 2))
    side = (np.multiply(first.image.shape, (1, 1, 0)) - 1) / 2
    card = Card(
        model=spec,
        threshold=threshold,
        validation_dice=dice,
        reconstruction=training_data.reconstruction,
        source_mm=triple((first.source - side) * first.spacing_mm),
        training=training,
        density_error_pp=100 * float(np.abs(errors).mean()),
        training_cases=len(training_data.train),
        device=training_data.device,
    )
    return Model(card, tensors)


def best_threshold(counts: np.ndarray, must_separate: bool = False) -> tuple[float, float | None]:
    """The probability with the best mean Dice over (cases, 2, levels) histograms, and that Dice."""
    level = metrics.best_level(counts, must_separate)
    dice = metrics.overlap_metrics(*metrics.confusion(counts[counts[:, 1].any(axis=1)]))["dice"][:, level]
    return float(metrics.PROBABILITIES[level]), float(dice.mean()) if len(dice) else None


def count_outcomes(log_odds: np.ndarray, inside: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Two histograms: of the voxels inside the breast, and of the air around it."""
    return np.array([metrics.histogram(log_odds[part], truth[part]) for part in (inside, ~inside)])


def read_card_data(folder: Path) -> dict[str, Any]:
    path = folder / "model.json"
    if not path.is_file():
        raise InputError(f"{folder} is no model: it has no model.json. Choose a folder under a run's models/.")
    data: Any = read_json(path)
    if isinstance(data, dict) and type(data.get("format")) is int and data["format"] > FORMAT:
        raise InputError(f"{path} has format {data['format']}, but this version reads up to {FORMAT}. Update DeepVCT.")
    return data if isinstance(data, dict) else {}


def read_card(folder: Path) -> Card:
    path = folder / "model.json"
    if "task" in (data := read_card_data(folder)):
        raise InputError(f"{folder} holds a model of another task than density. Choose one of a density trial.")
    if data.get("format") == 1:
        data = _from_format_1(data)
    if not isinstance((card := parse(Card, data, str(path))).model, Learner):
        raise InputError(f"{path} describes no model that DeepVCT trained. Choose a folder under a run's models/.")
    return card


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """Such a model reads absolute values. Of what it learnt on, its card has only one case's median value."""
    typical, model = data.get("typical_value"), data.get("model")
    data = {key: value for key, value in data.items() if key != "typical_value"}
    if isinstance(model, dict) and model.get("kind") in ("unet", "threshold"):
        data["model"] = model | {"normalise": False}
    if isinstance(typical, float):
        ranges = {"values": (typical / _TYPICAL_SPREAD, typical * _TYPICAL_SPREAD)}
        data["training"] = {"modality": "tomosynthesis", "ranges": ranges}
    return data


def write_tensors(path: Path, tensors: Tensors) -> None:
    with replacing(path) as partial:
        partial.write_bytes(save({name: np.asarray(value, order="C") for name, value in tensors.items()}))


def read_tensors(path: Path) -> Tensors:
    try:
        return load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Run its trial again, which makes it anew.") from None


def _predictor(spec: ModelSpec, tensors: Tensors, device: str) -> Predictor:
    predict = _module(spec).predictor(spec, tensors, device)
    return lambda example: in_breast(predict(example), example.inside)


def in_breast(log_odds: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Every model is given the outline, so none calls air positive."""
    log_odds = np.where(inside, log_odds, metrics.CERTAINLY_NOT)
    if np.isnan(log_odds).any():
        raise DeepVctError("The model's output holds NaN, so it cannot be scored. Train it with a lower learning_rate.")
    return metrics.quantise(log_odds)


def _module(spec: ModelSpec) -> ModuleType:
    """Each kind has a module with ``fit`` and ``predictor``. Only those that need torch load it."""
    return importlib.import_module(f"deepvct.engine.learning.{spec.kind.replace('-', '_')}")
