"""A plain ray tracer (Siddon 1985), slow and simple: the reference that the fast projectors are checked against."""

import numpy as np
from numba import prange

from deepvct.engine.kernels.jit import helper, threaded
from deepvct.engine.volume import Array, Grid


def trace(labels: np.ndarray, weights: np.ndarray, grid: Grid, source: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the (...) integrals of the labels' weights along rays from a source to (..., 3) targets, all in mm."""
    start = (source - grid.low_mm) / grid.spacing_mm
    steps = ((targets - source) / grid.spacing_mm).reshape(-1, 3)
    out = np.empty(len(steps))
    _trace_all(labels, np.asarray(weights, np.float64), start, steps, out)
    return out.reshape(targets.shape[:-1]) * np.linalg.norm(targets - source, axis=-1)


@helper
def _trace(labels: Array, weights: Array, start: Array, step: Array) -> float:
    """Return the integral over t from 0 to 1 along ``start + t * step``, in voxel coordinates."""
    t, end = 0.0, 1.0
    for axis in range(3):
        if step[axis] != 0:
            first, second = -start[axis] / step[axis], (labels.shape[axis] - start[axis]) / step[axis]
            t, end = max(t, min(first, second)), min(end, max(first, second))
        elif not 0 <= start[axis] < labels.shape[axis]:
            return 0.0
    voxel, crossing = np.empty(3, np.int64), np.full(3, np.inf)
    for axis in range(3):
        voxel[axis] = min(max(int(start[axis] + t * step[axis]), 0), labels.shape[axis] - 1)
        if step[axis] != 0:
            crossing[axis] = (voxel[axis] + (step[axis] > 0) - start[axis]) / step[axis]
    total = 0.0
    while t < end:
        axis = int(np.argmin(crossing))
        reached = min(crossing[axis], end)
        total += (reached - t) * weights[labels[voxel[0], voxel[1], voxel[2]]]
        t = reached
        voxel[axis] += 1 if step[axis] > 0 else -1
        crossing[axis] += 1 / abs(step[axis])
        if not 0 <= voxel[axis] < labels.shape[axis]:
            break
    return total


@threaded
def _trace_all(labels: Array, weights: Array, start: Array, steps: Array, out: Array) -> None:
    for ray in prange(len(steps)):
        out[ray] = _trace(labels, weights, start, steps[ray])
