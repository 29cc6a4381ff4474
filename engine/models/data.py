"""What passes between a task and a model: the question, the input, the output and the training data."""

import contextlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from deepvct.engine.progress import Listener, ignore
from deepvct.engine.volume import Grid, Triple, Volume

Tensors = dict[str, np.ndarray]
"""All that a model has learnt, by name."""
Level = Literal["voxel", "item", "case"]
Scale = Literal["mask", "labels", "probability", "log-odds", "score", "value"]


@dataclass(frozen=True, kw_only=True)
class OutputSpec:
    """What a task asks of a model, and what it gives the model to work from."""

    levels: tuple[Level, ...] = ("voxel",)
    """What an answer may be about. Models are trained on the first."""
    classes: tuple[str, ...] = ("background", "lesion")
    """The first is the negative one."""
    class_values: tuple[float, ...] = ()
    """The numbers that stand for the classes in masks and tables, unless they are 0, 1 and so on."""
    dimensions: Literal[2, 3] = 2
    """With 2, every item has one plane."""
    unit: str = ""
    """Of the images' values, such as "line integrals" or "HU"."""
    provides: frozenset[str] = frozenset()
    """What else an input has: "outline", "source position", "seed point", "exposure" or "paired regions"."""
    item_names: tuple[str, ...] = ()
    """If every case has the same items."""
    targets: tuple[str, ...] = ()
    """The things that it can look for, if there are several. Each model answers for one."""
    side: int | None = None
    """Of an item, in pixels, if that is fixed."""

    @property
    def values(self) -> np.ndarray:
        """The number that stands for each class."""
        return np.array(self.class_values or range(len(self.classes)), np.float32)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2


@dataclass(frozen=True, eq=False)
class ModelInput:
    """All that a model sees of one case. It never holds the truth."""

    images: np.ndarray
    """(items, z, y, x). An item is a volume, a slice or a region that is judged alone."""
    grid: Grid
    """Of one item."""
    outline: np.ndarray | None = None
    """(items, z, y, x): true inside the breast."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What a header would state, such as ``view``, ``kvp`` and ``mas``."""
    item_metadata: Sequence[Mapping[str, Any]] = ()
    """The same for each item, if they differ."""

    @classmethod
    def from_stack(cls, stack: Volume, items: int = 1, **more: Any) -> "ModelInput":
        """Cut a volume whose items lie one above another. ``more`` gives the other fields."""
        images = stack.data.reshape(items, -1, *stack.data.shape[1:])
        return cls(images, Grid(images.shape[1:], stack.grid.spacing_mm, stack.grid.origin_mm), **more)

    @property
    def spacing_mm(self) -> Triple:
        return self.grid.spacing_mm

    def stacked(self, values: np.ndarray) -> Volume:
        """Undo `from_stack` for (items, z, y, x) values."""
        data = values.reshape(-1, *values.shape[-2:])
        return Volume(data, Grid(data.shape, self.grid.spacing_mm, self.grid.origin_mm))

    def reordered(self, order: np.ndarray) -> "ModelInput":
        outline = None if self.outline is None else self.outline[order]
        item_metadata = [self.item_metadata[index] for index in order] if self.item_metadata else ()
        return replace(self, images=self.images[order], outline=outline, item_metadata=item_metadata)


@dataclass(frozen=True, eq=False)
class ModelOutput:
    """A model's answer for one case."""

    values: np.ndarray
    """(items, channels, z, y, x) for voxels, (items, channels) for items, or () for the case.

    One channel is about the last class. Otherwise there is a channel for each class.
    """
    scale: Scale
    """A mask holds 0 to 1, labels hold the classes' values, and a score only ranks. A value is a measurement."""
    presence: np.ndarray | None = None
    """(items,): the probability of any class but the first, from a model that has a head for that."""

    @property
    def level(self) -> Level:
        return "voxel" if self.values.ndim == 5 else "item" if self.values.ndim else "case"

    def reordered(self, order: np.ndarray) -> "ModelOutput":
        if self.level == "case":
            return self
        return replace(
            self, values=self.values[order], presence=None if self.presence is None else self.presence[order]
        )


Predictor = Callable[[ModelInput], ModelOutput]
Example = tuple[ModelInput, np.ndarray]
"""An input and its truth: the class of each voxel, (items, z, y, x), or of each item, (items,).

With two classes a voxel's truth may be the fraction of it that is positive.
"""


def in_shuffled_order(predict: Predictor) -> Predictor:
    """Return a predictor that is shown the items in an order from which their truth cannot be guessed."""

    def shuffled(inputs: ModelInput) -> ModelOutput:
        if len(inputs.images) == 1:
            return predict(inputs)
        seed = zlib.crc32(np.ascontiguousarray(inputs.images).data)
        order = np.random.default_rng(seed).permutation(len(inputs.images))
        return predict(inputs.reordered(order)).reordered(np.argsort(order))

    return shuffled


@dataclass(frozen=True, eq=False)
class UserCode:
    """A function or a torch module of the user's."""

    callable: Any
    active: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
    """The context in which it finds the modules that lie beside its file."""


@dataclass(frozen=True, eq=False)
class Runtime:
    """Where a model runs, and for what."""

    output: OutputSpec
    device: str = "cpu"
    """Either "cpu" or "cuda"."""
    name: str = "model"
    """Its name in the trial, for messages."""
    code: UserCode | None = None


@dataclass(frozen=True, eq=False)
class TrainingData[T]:
    """All that a model is fitted with. The cases are read from disk each time that they are indexed."""

    train: Sequence[T]
    validation: Sequence[T]
    seed: int
    scratch: Path
    """A folder for what would not fit in memory. Trainings on the same cases share it."""
    runtime: Runtime = Runtime(OutputSpec())
    stage: str = "Training"
    listener: Listener = ignore
    checkpoint: Tensors | None = None
    """Where an earlier attempt had got to."""
    save_checkpoint: Callable[[Tensors], None] = lambda tensors: None
    start: Tensors | None = None
    """The weights of another model, to fine-tune from."""
    is_slab: bool = False
    """Whether the volumes are central slabs of a fixed thickness, and not whole breasts."""
    pretrained: Path | None = None
    """The file of a backbone's pretrained weights."""

    @property
    def device(self) -> str:
        return self.runtime.device

    def mapped[S](self, convert: Callable[[T], S]) -> "TrainingData[S]":
        """Return the same data, with each case converted as it is read."""
        converted: Any = {"train": Mapped(convert, self.train), "validation": Mapped(convert, self.validation)}
        return replace(self, **converted)  # type: ignore[return-value]


class Mapped[T](Sequence[T]):
    """A sequence whose elements are computed each time that they are indexed, so that none stays in memory."""

    def __init__(self, function: Callable[[Any], T], arguments: Sequence[Any]) -> None:
        self._function, self._arguments = function, arguments

    def __len__(self) -> int:
        return len(self._arguments)

    def __iter__(self) -> Any:
        return map(self._function, self._arguments)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Mapped[T]": ...
    def __getitem__(self, index: int | slice) -> "T | Mapped[T]":
        if isinstance(index, slice):
            return Mapped(self._function, self._arguments[index])
        return self._function(self._arguments[index])


def under(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors whose names begin with a prefix and a dot, without those."""
    return {name[len(prefix) + 1 :]: value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    """Undo `under`."""
    return {f"{prefix}.{name}": value for name, value in tensors.items()}
