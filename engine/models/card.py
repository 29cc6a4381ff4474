"""A trained model's two files: its card, and its weights."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from deepvct.engine.errors import DamagedItem
from deepvct.engine.formats.files import replacing, write_json
from deepvct.engine.models.base import AnyModel
from deepvct.engine.models.data import Tensors
from deepvct.engine.models.domain import Domain
from deepvct.engine.spec import Spec

FORMAT = 3
CARD, WEIGHTS = "model.json", "weights.safetensors"


class ModelCard(Spec):
    """What ``model.json`` says."""

    format: int = FORMAT
    task: dict[str, Any]
    """The task's settings."""
    model: AnyModel
    operating_point: dict[str, Any]
    """All that was fixed on the validation cases, such as a threshold."""
    validation_score: float | None = None
    """The task's main metric on the validation cases."""
    validation_loss: float | None = None
    """Of a network: the lowest that its training reached."""
    reconstruction: dict[str, Any] | None = None
    """The settings of the grid that it learnt on."""
    training: Domain | None = None
    """What it learnt on, which a card of format 1 does not say."""
    pretrained: str | None = None
    """Where its first weights came from."""
    simulated_cases: int = 0
    own_cases: int = 0
    device: str = "cpu"


def lowest_validation_loss(weights: Tensors) -> float | None:
    """Return the mean over a model's networks of each one's lowest validation loss."""
    histories = [values for name, values in weights.items() if name.endswith("history")]
    return float(np.mean([np.nanmin(history[:, 1]) for history in histories])) if histories else None


def write_model(folder: Path, card: ModelCard, weights: Tensors) -> None:
    with replacing(folder) as partial:
        write_json(partial / CARD, card.model_dump(mode="json"))
        write_tensors(partial / WEIGHTS, weights)


def write_tensors(path: Path, tensors: Tensors) -> None:
    with replacing(path) as partial:
        partial.write_bytes(save({name: np.asarray(value, order="C") for name, value in tensors.items()}))


def read_tensors(path: Path) -> Tensors:
    try:
        return load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise DamagedItem(f"{path} is missing or damaged ({error}). {DamagedItem.REMEDY}") from None
