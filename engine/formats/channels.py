"""Conversion of images with several values per voxel: colours and opacity, or the layers of a segmentation."""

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
    """Apply `check_size` to a shape that may also have a class axis, and axes of length 1 before that."""
    if len(shape) < 4 or math.prod(shape[:-4]) != 1:
        check_size(source, shape)
    elif math.prod(shape) > MAX_VOXELS:
        check_size(source, (shape[-4] * shape[-3], *shape[-2:]))
    else:
        check_size(source, sorted(shape[-4:])[1:] if all(shape) else shape)


def from_colours(source: object, image: Image, is_lossy: bool = False) -> Image:
    """Return a single-channel version of an image whose last axis holds grey or RGB, and optionally opacity.

    A grey picture gives its grey values. A drawing in one colour on a transparent background gives its opacity. A
    drawing in a few colours gives labels, each named after its colour, such as #ff0000. Any other image is rejected.
    """
    count = image.data.shape[-1]
    colours, opacity = image.data[..., : 3 if count > 2 else 1], image.data[..., -1] if count in (2, 4) else None
    if opacity is not None and opacity.min() < opacity.max():
        visible = colours[opacity > opacity.min()]
        is_label = np.ptp(visible[0]) == 0 and 0 < visible[0, 0] < 255 and np.isin(opacity, (0, 255)).all()
        if (visible == visible[0]).all() and (opacity.min() == 0 or (colours == visible[0]).all()) and not is_label:
            return replace(image, data=opacity - opacity.min())
        colours = colours * (opacity > 0)[..., None]
    elif opacity is not None and not opacity.any() and (colours == colours[(0,) * (colours.ndim - 1)]).all():
        return replace(image, data=np.ascontiguousarray(opacity))
    if np.ptp(colours, axis=-1).max() <= (_JPEG_TINT if is_lossy else 0):
        return replace(image, data=np.ascontiguousarray(colours[..., colours.shape[-1] // 2]))
    if colours.dtype == np.uint8:
        codes = packed_colours(colours)
        used, border = np.unique(codes), np.append(codes[..., [0, -1], :], codes[..., [0, -1]])
        background = 0 if used[0] == 0 else _WHITE if used[-1] == _WHITE else int(np.median(border))
        if len(used) <= _MOST_COLOURS and (background in (0, _WHITE) or np.mean(border == background) > 0.5):
            segments = tuple(Segment(code, f"#{code:06x}", 0, code) for code in used.tolist() if code != background)
            return replace(image, data=np.where(codes == background, 0, codes), segments=segments)
    raise InputError(f"{source} is in colour, and is no drawing of a few labels. Save it with one grey value.")


def packed_colours(colours: np.ndarray) -> np.ndarray:
    """Pack (..., 3) bytes of red, green and blue into (...) integers of the form 0xRRGGBB."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def from_channels(source: object, image: Image, axis: int) -> Image:
    """Return the segmentation in an image that has a mask or a probability map for each class along ``axis``.

    If the channels together cover every voxel, the first is the background and the others are labelled from 1.
    Otherwise all are labelled from 1. A single channel is returned as a plain image.
    """
    layers = np.moveaxis(image.data, axis, 0)
    if len(layers) == 1:
        return replace(image, data=np.ascontiguousarray(layers[0]))
    maximum = layers.max()
    if maximum > 1 + _ROUNDING and all(((layer == 0) | (layer == maximum)).all() for layer in layers):
        layers = (layers > 0).view(np.uint8)
    if len(layers) > MOST_LAYERS or not (layers.min() >= -_ROUNDING and layers.max() <= 1 + _ROUNDING):
        raise InputError(
            f"{source} has {len(layers)} values a voxel, such as channels or time points, which are neither masks nor "
            "probabilities. Save the one that is meant, alone."
        )
    first = int(layers.sum(axis=0, dtype=np.float32).min() >= 1 - _ROUNDING)
    segments = [Segment(k + 1 - first, layer=k) for k in range(first, len(layers))]
    if first:
        remark = f"The first of its {len(layers)} layers is the background, and the others are labels from 1."
    else:
        remark = f"Its {len(layers)} layers hold no background, so they are labels from 1."
    return from_layers(replace(image, remarks=(*image.remarks, remark)), list(layers), segments)


def class_axis(data: np.ndarray, stated: int) -> int:
    """Return the class axis of a 4D array: ``stated``, which is 0 or -1, unless the data points to the other end.

    A network's output is often saved with its classes at the wrong end.
    """
    other = -1 - stated

    def is_one_hot(axis: int) -> bool:
        return bool(np.allclose(data.sum(axis=axis, dtype=np.float32), 1, atol=_ROUNDING))

    if data.shape[other] >= data.shape[stated] or data.shape[stated] == 1 or is_one_hot(stated):
        return stated
    return (
        other if data.shape[other] == 1 or is_one_hot(other) or 4 * data.shape[other] < data.shape[stated] else stated
    )


def from_layers(image: Image, layers: Sequence[np.ndarray], segments: Sequence[Segment]) -> Image:
    """Return the image with these layers and segments, and with each voxel's segment number as its ``data``.

    Where segments overlap, ``data`` holds the later one.
    """
    numbers = np.zeros(layers[0].shape, np.min_scalar_type(max((segment.number for segment in segments), default=0)))
    for segment in segments:
        numbers[layers[segment.layer] >= 0.5 if segment.value is None else layers[segment.layer] == segment.value] = (
            segment.number
        )
    return replace(image, data=numbers, segments=tuple(segments), layers=tuple(layers))
