"""Ordered-subset SART (Andersen and Kak 1984), with optional total-variation smoothing."""

import numpy as np

from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.reconstruction.operators import back_project, forward_project
from deepvct.engine.reconstruction.preparation import Integrals
from deepvct.engine.reconstruction.spec import ReconstructionSettings
from deepvct.engine.volume import Array, Grid

_RELAXATION = 0.7
_SMOOTHING_STEPS = 10


def sart(integrals: Integrals, grid: Grid, support: Array, spec: ReconstructionSettings, device: Device = CPU) -> Array:
    """Return a non-negative (z, y, x) volume of attenuation per mm that is zero outside ``support``.

    The grid must hold the whole object.
    """
    xp, views = device.xp, integrals.views
    support = support.astype(np.float32)
    lengths = forward_project(support, views, grid, device)
    # A ray that only grazes the support carries little information, and would be amplified without bound.
    per_length = lengths / (lengths * lengths + np.float32(grid.spacing_mm[0] ** 2))
    # Starting from the best uniform volume leaves a sensible value in the voxels that few or no views see.
    volume = support * np.float32(
        float((integrals.values * lengths).sum()) / max(float((lengths * lengths).sum()), 1e-9)
    )
    count = min(spec.subsets, len(views))
    for _ in range(spec.iterations):
        for first in range(count):
            subset = slice(first, None, count)
            error = integrals.values[subset] - forward_project(volume, views[subset], grid, device)
            volume += np.float32(_RELAXATION) * back_project(error * per_length[subset], views[subset], grid, device)
            volume = xp.maximum(volume, 0) * support
        if spec.total_variation:
            volume = smooth_total_variation(volume, spec.total_variation, grid, device) * support
    return volume


def smooth_total_variation(volume: Array, weight: float, grid: Grid, device: Device = CPU) -> Array:
    """Return an approximation to the u that minimises |u - volume|² / 2 + weight TV(u) (Chambolle 2004).

    Gradients are taken per step of the grid's finest axis.
    """
    xp = device.xp
    scales = [np.float32(min(grid.spacing_mm) / step) for step in grid.spacing_mm]
    step = np.float32(1 / (4 * sum(scale**2 for scale in scales)))
    dual = xp.zeros((3, *volume.shape), np.float32)
    slope = xp.zeros_like(dual)
    smooth = volume
    for _ in range(_SMOOTHING_STEPS):
        for axis, scale in enumerate(scales):
            slope[axis].swapaxes(0, axis)[:-1] = xp.diff(smooth.swapaxes(0, axis), axis=0) * scale
        dual += step * slope
        dual /= xp.maximum(xp.sqrt((dual * dual).sum(axis=0)) / np.float32(weight), 1)
        smooth = volume.copy()
        for axis, scale in enumerate(scales):
            flow = dual[axis].swapaxes(0, axis)[:-1] * scale
            smooth.swapaxes(0, axis)[:-1] += flow
            smooth.swapaxes(0, axis)[1:] -= flow
    return smooth
