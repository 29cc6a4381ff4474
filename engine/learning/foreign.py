"""Calling somebody's own model: a function, a torch module or an ONNX file."""

import inspect
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.learning.examples import Example
from deepvct.engine.learning.imports import ImportScope

Foreign = Callable[[Example], np.ndarray]
"""Gives one value for each voxel, in the model's own terms."""


def from_file(name: str, path: Path, function: str) -> Foreign:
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
    predict = from_object(name, names[function])

    def predict_in_scope(example: Example) -> np.ndarray:
        with scope.active():
            return predict(example)

    return predict_in_scope


def from_object(name: str, model: Any) -> Foreign:
    """A function gets the image, and ``inside`` and ``spacing_mm`` if it names them. A module gets (1, 1, z, y, x)."""
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        return _checked(name, lambda example: _call_module(model, example.image))
    wanted = {"inside", "spacing_mm"} & set(inspect.signature(model).parameters)

    def call(example: Example) -> Any:
        more = {"inside": example.inside.copy(), "spacing_mm": example.spacing_mm}
        return model(example.image.copy(), **{key: more[key] for key in wanted})

    return _checked(name, call)


def from_onnx(name: str, path: Path) -> Foreign:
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
    kind = {"tensor(float16)": np.float16, "tensor(double)": np.float64}.get(first.type, np.float32)

    def run(values: np.ndarray) -> np.ndarray:
        if any(isinstance(size, int) and size != held for size, held in zip(first.shape, values.shape, strict=True)):
            raise InputError(
                f"{path} takes {tuple(first.shape)}, but the image is {values.shape}. Export it with dynamic axes."
            )
        return session.run(None, {first.name: values.astype(kind)})[0]

    if len(first.shape) == 4:
        return _checked(name, lambda example: np.stack([run(each[None, None]) for each in example.image], axis=-3))
    return _checked(name, lambda example: run(example.image[(None,) * (len(first.shape) - 3)]))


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
    import torch

    was_training, like = module.training, next(module.parameters(), torch.zeros(0))
    try:
        with torch.no_grad():
            return module.eval()(torch.tensor(image[None, None]).to(like))
    finally:
        module.train(was_training)


def _checked(name: str, call: Callable[[Example], Any]) -> Foreign:
    def predict(example: Example) -> np.ndarray:
        try:
            given = call(example)
            values = np.asarray(given.detach().float().cpu() if hasattr(given, "detach") else given, np.float32)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"The model '{name}' failed: {error!r:.400}. Mend it, and run again.") from error
        shape = example.image.shape
        if values.shape[-3:] != shape or values.size > 2 * example.image.size:
            raise InputError(
                f"The model '{name}' returned the shape {values.shape} for an image of {shape}. "
                "Return one value for each voxel, or two channels, of which the second is dense tissue."
            )
        *other, values = values.reshape(-1, *shape)
        return values if not other or np.allclose(other[0] + values, 1, atol=1e-2) else values - other[0]

    return predict
