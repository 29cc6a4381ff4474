"""Telling what somebody's output is: a mask, class labels, a probability or a score."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.masks import is_mask
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec, Scale

_ROUNDING = 1e-4
_BY_GENERALITY: tuple[Scale, ...] = ("mask", "labels", "probability", "log-odds", "score", "value")


def recognised(values: np.ndarray, inputs: ModelInput, output: OutputSpec, declared: str, name: str) -> ModelOutput:
    """Return one case's values with the narrowest scale that they fit. What lies outside the outline is ignored.

    ``values`` are shaped as `ModelOutput` has them, and ``declared`` is the model's setting ``output``.
    """
    if values.ndim == 5 and inputs.outline is not None:
        inside = np.broadcast_to(inputs.outline[:, None], values.shape)
        values, seen = np.where(inside, values, np.float32(0)), values[inside]
    else:
        seen = values.ravel()
    if np.isnan(seen).any():
        raise InputError(
            f"'{name}' gives NaN{' inside the breast' if seen.size < values.size else ''}. Mend its output."
        )
    if values.ndim < 5 and values.shape[1:] in ((), (1,)) and np.isinf(values).any():
        raise InputError(f"'{name}' gives an infinite number, which has no mean or spread. Give finite ones.")
    values = np.nan_to_num(values, posinf=1e4, neginf=-1e4)
    if not values.ndim:
        return ModelOutput(values, "value")
    if values.shape[1] == 2 and output.is_binary:
        totals = values.sum(axis=1)
        are_probabilities = np.allclose(totals if seen.size == values.size else totals[inputs.outline], 1, atol=1e-2)
        second = values[:, 1:] if are_probabilities else values[:, 1:] - values[:, :1]
        return recognised(second, inputs, output, declared, name)
    is_fraction = bool(((seen >= -_ROUNDING) & (seen <= 1 + _ROUNDING)).all())
    if values.shape[1] > 1:
        return ModelOutput(
            values, "probability" if is_fraction and declared in ("auto", "mask", "probability") else "log-odds"
        )
    if declared in ("log-odds", "score"):
        return ModelOutput(values, "score")
    if not output.is_binary and np.isin(seen, output.values).all() and not np.isin(seen, (0, 1)).all():
        return ModelOutput(values, "labels")
    # A case may have a single item, whose score of 50 would pass for a mask of 0 and 50.
    if not seen.size or (is_mask(seen) and (values.ndim == 5 or is_fraction)):
        return ModelOutput((values > 0).astype(np.float32), "mask")
    return ModelOutput(values, "probability" if is_fraction else "score")


def common_scale(outputs: Iterable[ModelOutput], declared: str) -> Scale:
    """Return the scale that all of a model's outputs are read on, from a few of them and its setting ``output``."""
    scale = max((output.scale for output in outputs), key=_BY_GENERALITY.index)
    return scale if declared in ("auto", "mask") or scale == "value" else declared  # type: ignore[return-value]


def on_scale(output: ModelOutput, scale: Scale, declared: str, name: str) -> ModelOutput:
    """Return an output on its model's scale, or refuse one that does not fit it."""
    if declared == "mask" and output.scale not in ("mask", "labels", "value") and output.values.shape[1] == 1:
        raise InputError(f"'{name}' gives more values than 0 and one other. Set its output to auto.")
    if (output.scale == "value") != (scale == "value"):
        raise InputError(f"'{name}' gives one number for some cases and an image for others. Return the same for all.")
    if scale in ("mask", "labels", "probability") and output.scale in ("log-odds", "score"):
        raise InputError(
            f"'{name}' gives values outside 0 to 1, so they are no probabilities. Set its output to log-odds, or to "
            "score."
        )
    if scale in ("mask", "probability") and output.scale == "labels" and output.values.max() > 1:
        raise InputError(f"'{name}' gives class labels for some cases only. Return a channel for each class.")
    if output.level != "case" and output.values.shape[1] > 1:
        return output
    return replace(
        output, scale=max(scale, output.scale, key=_BY_GENERALITY.index) if scale in ("mask", "labels") else scale
    )
