"""What a model is shown, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from deepvct.engine.progress import Listener, ignore
from deepvct.engine.reconstruction.spec import Reconstruction
from deepvct.engine.volume import Triple

T = TypeVar("T")
Tensors = dict[str, np.ndarray]
"""All that a model has learnt."""


@dataclass(frozen=True, eq=False)
class Example:
    """What a model may see of one case."""

    image: np.ndarray
    """(z, y, x): the reconstruction."""
    inside: np.ndarray
    """(z, y, x): the breast's outline, as true and false."""
    spacing_mm: Triple
    source: Triple
    """The middle of the source's path, in voxels from the first one."""


Labelled = tuple[Example, np.ndarray]
"""An example, and the share of each voxel that is positive."""

Predictor = Callable[[Example], np.ndarray]
"""Gives the log-odds of each voxel."""


@dataclass(frozen=True, eq=False)
class TrainingData(Generic[T]):
    """All that a model is fitted with. The cases are read from disk each time that they are indexed."""

    train: Sequence[T]
    validation: Sequence[T]
    seed: int
    scratch: Path
    """A folder for what would not fit in memory. Lessons with the same cases and network may share it."""
    device: str = "cpu"
    stage: str = "Training"
    listener: Listener = ignore
    checkpoint: Tensors | None = None
    """Where an earlier attempt had got to."""
    save_checkpoint: Callable[[Tensors], None] = lambda tensors: None
    start: Tensors | None = None
    """What another model has learnt, to fine-tune from."""
    reconstruction: Reconstruction = Reconstruction()
    """How the cases' grid was laid."""
    weights: Path | None = None
    """The file of a backbone's pretrained weights."""


def under(prefix: str, tensors: Tensors) -> Tensors:
    """The tensors whose names begin with a prefix and a dot, without those."""
    return {name[len(prefix) + 1 :]: value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def resized(volume: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Stretch the last three axes to a shape, by linear interpolation."""
    for axis, count in zip((-3, -2, -1), shape, strict=True):
        if (held := volume.shape[axis]) != count:
            places = np.clip((np.arange(count) + 0.5) * held / count - 0.5, 0, held - 1)
            low = places.astype(int)
            share = (places - low).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
            volume = volume.take(low, axis) * (1 - share) + volume.take(np.minimum(low + 1, held - 1), axis) * share
    return volume
