"""Calling somebody's function, torch module or ONNX file, once for each item."""

import inspect
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.models.data import ModelInput, Runtime, UserCode
from deepvct.engine.models.external.imports import ImportScope

ItemCall = Callable[[ModelInput, int], Any]
"""From an input and the index of one of its items to whatever the model returns for that item."""


def load_code(path: Path, function: str) -> UserCode:
    """Run a Python file, and take one function or torch module from it."""
    scope = ImportScope(path.parent)
    try:
        with scope.active():
            names = runpy.run_path(str(path), run_name="deepvct_user_model")
    except Exception as error:
        raise InputError(f"{path} failed as it was loaded: {error!r}. Mend it.") from error
    if not callable(names.get(function)):
        known = [key for key, value in names.items() if callable(value)]
        remedy = suggest(function, known) if known else "Add one."
        raise InputError(f"{path} has no function or module '{function}'. {remedy}")
    return UserCode(names[function], scope.active)


def object_call(model: Any) -> ItemCall:
    """A function gets a (z, y, x) float32 image, and ``inside``, ``spacing_mm`` and ``metadata`` if it names them."""
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        return lambda inputs, index: _call_module(model, inputs.images[index])
    try:
        wanted = {"inside", "spacing_mm", "metadata"} & set(inspect.signature(model).parameters)
    except ValueError:  # Some built-in functions have no signature.
        wanted = set()

    def call(inputs: ModelInput, index: int) -> Any:
        image = inputs.images[index].astype(np.float32)
        offered = {
            "inside": np.ones(image.shape, bool) if inputs.outline is None else inputs.outline[index].copy(),
            "spacing_mm": inputs.spacing_mm,
            "metadata": {**inputs.metadata, **(inputs.item_metadata[index] if inputs.item_metadata else {})},
        }
        return model(image, **{name: offered[name] for name in wanted})

    return call


def onnx_call(name: str, path: Path) -> ItemCall:
    """A file that takes four axes gets the planes as its channels if it has that many, and otherwise one by one."""
    try:
        import onnxruntime
    except ImportError:
        raise InputError(f"'{name}' is an ONNX model, which needs: pip install 'deepvct[onnx]'") from None
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"{path} cannot be loaded as ONNX: {error!s:.300}. Export it again.") from None
    first, *others = session.get_inputs()
    if others or len(first.shape) not in (3, 4, 5):
        raise InputError(f"{path} must take one input, (1, 1, z, y, x) or (n, 1, y, x). Export it again.")
    dtype = {"tensor(float16)": np.float16, "tensor(double)": np.float64}.get(first.type, np.float32)

    def run(values: np.ndarray) -> np.ndarray:
        if any(
            isinstance(size, int) and size != actual for size, actual in zip(first.shape, values.shape, strict=True)
        ):
            raise InputError(
                f"{path} takes {tuple(first.shape)}, but the image is {values.shape}. Export it with dynamic axes."
            )
        return session.run(None, {first.name: values.astype(dtype)})[0]

    def call(inputs: ModelInput, index: int) -> np.ndarray:
        image = inputs.images[index]
        if len(first.shape) == 4 and first.shape[1] != len(image):
            answers = [run(plane[None, None]) for plane in image]
            return np.stack(answers, axis=-3 if answers[0].shape[-2:] == image.shape[1:] else 0)
        return run(image[(None,) * (len(first.shape) - 3)])

    return call


def onnx_files(path: Path) -> list[Path]:
    """An ONNX file, and those beside it that hold its weights."""
    try:
        import onnx
    except ImportError:
        raise InputError(f"{path} is an ONNX model, which needs: pip install 'deepvct[onnx]'") from None

    def locations(message: Any) -> Iterator[str]:
        if isinstance(message, onnx.TensorProto):
            yield from (entry.value for entry in message.external_data if entry.key == "location")
            return
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    yield from locations(inner)

    return [path, *(path.parent / name for name in sorted(set(locations(onnx.load(path, "protobuf", False)))))]


def _call_module(module: Any, image: np.ndarray) -> Any:
    """An image of one plane is (1, 1, y, x), unless the module has 3D convolutions. Others are (1, 1, z, y, x)."""
    import torch

    is_plane = len(image) == 1 and not any(isinstance(layer, torch.nn.Conv3d) for layer in module.modules())
    was_training, like = module.training, next(module.parameters(), torch.zeros(0))
    try:
        with torch.no_grad():
            return module.eval()(torch.tensor(image[None] if is_plane else image[None, None]).to(like))
    finally:
        module.train(was_training)


def item_by_item(call: ItemCall, inputs: ModelInput, runtime: Runtime) -> np.ndarray:
    """Return the answers for all the items of a case, shaped as `ModelOutput` has them."""
    answers = []
    for index in range(len(inputs.images)):
        try:
            answer = call(inputs, index)
            values = np.array(
                answer.detach().float().cpu().numpy() if hasattr(answer, "detach") else answer, np.float32
            )
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"The model '{runtime.name}' failed: {error!r:.400}. Mend it, and run again.") from error
        answers.append(_shaped(values, inputs.grid.shape, runtime))
        if answer is None or answers[-1].shape != answers[0].shape:
            raise InputError(f"The model '{runtime.name}' returned nothing, or shapes that vary. Mend its output.")
    return np.array(answers) if answers[0].ndim else answers[0]


def _shaped(values: np.ndarray, shape: tuple[int, ...], runtime: Runtime) -> np.ndarray:
    """Return one item's answer as (channels, z, y, x), (channels,) or ()."""
    levels, classes = runtime.output.levels, runtime.output.classes
    has_voxels = values.shape[-3:] == shape or (shape[0] == 1 and values.shape[-2:] == shape[1:])
    if "voxel" in levels and has_voxels and values.size // np.prod(shape) in (1, len(classes)):
        return values.reshape(-1, *shape)
    if "item" in levels and values.size in (1, len(classes)) and values.size == (values.shape or (1,))[-1]:
        return values.ravel()
    if "case" in levels and values.size == 1:
        return values.reshape(())
    channels = f"{len(classes)} channels, for {', '.join(classes)}"
    wanted = {"voxel": f"one value for each voxel, or {channels}", "item": f"one number, or {channels}"}
    raise InputError(
        f"The model '{runtime.name}' returned the shape {values.shape} for an image of {shape}. "
        f"Return {'; or '.join(wanted.get(level, 'one number for the case') for level in levels)}."
    )
