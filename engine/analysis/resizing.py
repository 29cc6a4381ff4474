"""Stretching arrays to another shape."""

import numpy as np


def resized(volume: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Stretch the last three axes to a (z, y, x) shape, by linear interpolation."""
    for axis, count in zip((-3, -2, -1), shape, strict=True):
        if (length := volume.shape[axis]) != count:
            places = np.clip((np.arange(count) + 0.5) * length / count - 0.5, 0, length - 1)
            low = places.astype(int)
            weight = (places - low).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
            volume = volume.take(low, axis) * (1 - weight) + volume.take(np.minimum(low + 1, length - 1), axis) * weight
    return volume
