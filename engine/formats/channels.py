"""Files with several values a voxel: colours and opacity, or the layers of a segmentation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.volumes import Image, Segment, check_size
from deepvct.engine.volume import MAX_VOXELS

MOST_LAYERS = 256
_MOST_COLOURS = 16
_WHITE = 0xFFFFFF
_JPEG_TINT = 4
_ROUNDING = 0.02


def check_shape(source: object, shape: Sequence[int]) -> None:
    """As `check_size`, for an array that may also have an axis of classes, and before that axes of one place."""
    if len(shape) < 4 or math.prod(shape[:-4]) != 1:
        check_size(source, shape)
    elif math.prod(shape) > MAX_VOXELS:
        check_size(source, (shape[-4] * shape[-3], *shape[-2:]))
    else:
        check_size(source, sorted(shape[-4:])[1:] if all(shape) else shape)


def from_colours(source: object, image: Image, is_lossy: bool = False) -> Image:
    """An image whose last axis holds grey or red, green and blue, and perhaps an opacity.

    A grey picture gives its greys. A drawing in one colour on a clear ground gives its opacity. One in a few colours
    gives labels, each named as its colour, such as #ff0000.
    """
    count = image.data.shape[-1]
    colours, opacity = image.data[..., : 3 if count > 2 else 1], image.data[..., -1] if count in (2, 4) else None
    if opacity is not None and opacity.min() < opacity.max():
        shown = colours[opacity > opacity.min()]
        is_label = np.ptp(shown[0]) == 0 and 0 < shown[0, 0] < 255 and np.isin(opacity, (0, 255)).all()
        if (shown == shown[0]).all() and (opacity.min() == 0 or (colours == shown[0]).all()) and not is_label:
            return replace(image, data=opacity - opacity.min())
        colours = colours * (opacity > 0)[..., None]
    elif opacity is not None and not opacity.any() and (colours == colours[(0,) * (colours.ndim - 1)]).all():
        return replace(image, data=np.ascontiguousarray(opacity))
    if np.ptp(colours, axis=-1).max() <= (_JPEG_TINT if is_lossy else 0):
        return replace(image, data=np.ascontiguousarray(colours[..., colours.shape[-1] // 2]))
    if colours.dtype == np.uint8:
        codes = packed_colours(colours)
        used, border = np.unique(codes), np.append(codes[..., [0, -1], :], codes[..., [0, -1]])
        ground = 0 if used[0] == 0 else _WHITE if used[-1] == _WHITE else int(np.median(border))
        if len(used) <= _MOST_COLOURS and (ground in (0, _WHITE) or np.mean(border == ground) > 0.5):
            segments = tuple(Segment(code, f"#{code:06x}", 0, code) for code in used.tolist() if code != ground)
            return replace(image, data=np.where(codes == ground, 0, codes), segments=segments)
    raise InputError(f"{source} is in colour, and is no drawing of a few labels. Save it with one grey value.")


def packed_colours(colours: np.ndarray) -> np.ndarray:
    """Bytes of red, green and blue along the last axis, as the number 0xRRGGBB."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def from_channels(source: object, image: Image, axis: int) -> Image:
    """An image with a mask or a probability for each class along one ``axis``.

    Where they cover every voxel between them, the first is the background and the others count from 1. Otherwise all
    count from 1.
    """
    layers = np.moveaxis(image.data, axis, 0)
    if len(layers) == 1:
        return replace(image, data=np.ascontiguousarray(layers[0]))
    top = layers.max()
    if top > 1 + _ROUNDING and all(((each == 0) | (each == top)).all() for each in layers):
        layers = (layers > 0).view(np.uint8)
    if len(layers) > MOST_LAYERS or not (layers.min() >= -_ROUNDING and layers.max() <= 1 + _ROUNDING):
        raise InputError(
            f"{source} has {len(layers)} values a voxel, such as channels or time points, which are neither masks nor "
            "probabilities. Save the one that is meant, alone."
        )
    first = int(layers.sum(axis=0, dtype=np.float32).min() >= 1 - _ROUNDING)
    segments = [Segment(k + 1 - first, layer=k) for k in range(first, len(layers))]
    if first:
        said = f"The first of its {len(layers)} layers is the background, and the others are labels from 1."
    else:
        said = f"Its {len(layers)} layers hold no background, so they are labels from 1."
    return from_layers(replace(image, remarks=(*image.remarks, said)), list(layers), segments)


def class_axis(data: np.ndarray, stated: int) -> int:
    """Which end of four axes holds the classes. A network's output is often saved with them at the wrong one."""
    other = -1 - stated

    def is_one_hot(axis: int) -> bool:
        return bool(np.allclose(data.sum(axis=axis, dtype=np.float32), 1, atol=_ROUNDING))

    if data.shape[other] >= data.shape[stated] or data.shape[stated] == 1 or is_one_hot(stated):
        return stated
    return (
        other if data.shape[other] == 1 or is_one_hot(other) or 4 * data.shape[other] < data.shape[stated] else stated
    )


def from_layers(image: Image, layers: Sequence[np.ndarray], segments: Sequence[Segment]) -> Image:
    """Where segments overlap, ``data`` shows the later one."""
    numbers = np.zeros(layers[0].shape, np.min_scalar_type(max((each.number for each in segments), default=0)))
    for each in segments:
        numbers[layers[each.layer] >= 0.5 if each.value is None else layers[each.layer] == each.value] = each.number
    return replace(image, data=numbers, segments=tuple(segments), layers=tuple(layers))
