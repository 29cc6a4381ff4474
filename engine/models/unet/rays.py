"""Resampling planes so that the rays from the middle of the source's path run straight down through them.

A tomosynthesis image is smeared along those rays, which fan out. Once they are parallel the smear is the same
everywhere, which is what a convolution assumes, and a mirrored patch is as likely as the patch itself.
"""

import functools
import math

import numpy as np
from scipy import sparse

from deepvct.engine.volume import Triple

_SHARP_REACH = 6


def straighten(volume: np.ndarray, source: Triple, sharp: bool = False) -> np.ndarray:
    """``source`` is in voxels of the (z, y, x) volume. The result is a little larger, so that it holds every voxel."""
    return _resample(volume, volume.shape, source, _SHARP_REACH if sharp else 1, True)


def unstraighten(volume: np.ndarray, source: Triple, shape: tuple[int, ...]) -> np.ndarray:
    return _resample(volume, shape, source, 2, False)


def _resample(volume: np.ndarray, shape: tuple[int, ...], source: Triple, reach: int, forward: bool) -> np.ndarray:
    volume = volume.astype(np.float32)
    for axis in (1, 2):
        matrix = _matrix(shape[0], shape[axis], source[0], source[axis], reach, forward)
        volume = (matrix @ volume.reshape(-1, volume.shape[2])).reshape(shape[0], -1, volume.shape[2]).swapaxes(1, 2)
    return volume


@functools.lru_cache(maxsize=12)
def _matrix(planes: int, count: int, height: float, foot: float, reach: int, forward: bool) -> sparse.csr_array:
    """Interpolates one axis of all planes at once: linearly for a reach of 1, and else by Lanczos's kernel.

    The straight grid is that of the lowest plane, onto which the others are magnified.
    """
    zoom = (height / (height - np.arange(planes)))[:, None]
    first = math.floor(min(0, foot - foot * zoom.max()) + 1e-6)
    last = math.ceil(max(count - 1, foot + (count - 1 - foot) * zoom.max()) - 1e-6)
    if forward:
        places, source_count = foot + (np.arange(first, last + 1) - foot) / zoom, count
    else:
        places, source_count = foot + (np.arange(count) - foot) * zoom - first, last + 1 - first
    places = np.clip(places, 0, source_count - 1)[..., None]
    taps = np.floor(places) + np.arange(1 - reach, reach + 1)
    weights = 1 - np.abs(taps - places) if reach == 1 else np.sinc(taps - places) * np.sinc((taps - places) / reach)
    weights /= weights.sum(axis=2, keepdims=True)
    columns = np.clip(taps, 0, source_count - 1).astype(np.int64) + source_count * np.arange(planes)[:, None, None]
    starts = np.arange(0, weights.size + 1, 2 * reach)
    return sparse.csr_array(
        (weights.ravel().astype(np.float32), columns.ravel(), starts), (places.size, planes * source_count)
    )
