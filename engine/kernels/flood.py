"""A flood fill at all thresholds at once. The algorithm is serial, so it has no CUDA version."""

import numpy as np

from deepvct.engine.kernels.jit import serial
from deepvct.engine.volume import Array


@serial
def join_levels(levels: Array, seed: int) -> Array:
    """Return, for each voxel, the highest threshold at which it is still connected to a seed, as (z, y, x) uint8.

    ``levels`` is (z, y, x) uint8 with a border of zeros, and ``seed`` is a flat index. Voxels connect by their faces.
    """
    flat, steps = levels.ravel(), (1, -1, levels.shape[2], -levels.shape[2], levels[0].size, -levels[0].size)
    out, nexts, heads = np.zeros(flat.size, np.uint8), np.empty(flat.size, np.int64), np.full(256, -1, np.int64)
    out[seed], nexts[seed], heads[flat[seed]] = flat[seed], -1, seed
    for level in range(255, 0, -1):
        while heads[level] >= 0:
            at = heads[level]
            heads[level] = nexts[at]
            for step in steps:
                joined = np.minimum(np.int64(flat[at + step]), level)
                if joined and not out[at + step]:
                    out[at + step], nexts[at + step] = joined, heads[joined]
                    heads[joined] = at + step
    return out.reshape(levels.shape)
