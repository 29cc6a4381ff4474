"""From detector counts to line integrals, on pixels that suit the grid."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import bin_pixels, convolve, warp
from deepvct.engine.volume import Array

_LEAST_TRANSMISSION = 1e-5
_NEIGHBOURS = np.full(5, 0.2)
_SATURATED = 3.0
"""A pixel this many times brighter than the flat field has not measured anything."""


@dataclass(frozen=True, eq=False)
class Integrals:
    """Attenuation summed over the planes, (views, rows, columns): each line integral times its ray's cosine.

    The detector is level, and a uniform slab gives the same value on every ray.
    """

    values: Array
    views: ProjectionGeometry


def line_integrals(projections: Projections, factor: int = 1, device: Device = CPU) -> Integrals:
    """Return the `Integrals` after repairing bad pixels, binning by ``factor``, taking the log and undoing any tilt."""
    xp = device.xp
    binned = projections.views.binned(factor)
    views = binned if binned.is_level else binned.levelled(binned.pixel_mm)
    homographies = views.homographies(binned)
    values = xp.empty((len(views), *views.shape), np.float32)
    for view in range(len(views)):
        counts, flat = mended(projections.unsaturated(view, device), projections.flat[view], view, device)
        transmission = bin_pixels(counts, factor, device) / bin_pixels(flat, factor, device)
        if transmission.min() <= 0:
            # Read-out noise has outweighed a starved pixel's signal. Its log would be a spike.
            transmission = xp.where(transmission > 0, transmission, convolve(transmission, _NEIGHBOURS, device))
        losses = -xp.log(xp.maximum(transmission, np.float32(_LEAST_TRANSMISSION)))
        if not binned.is_level:
            losses = warp(losses, homographies[view], views.shape, device)
        xp.divide(losses, views.secants(view, device), out=values[view])
    return Integrals(values, views)


def mended(counts: Array, flat: Array, view: int, device: Device) -> tuple[Array, Array]:
    """Return the counts and flat field, with dead, blank and saturated pixels replaced by the nearest good one."""
    counts, flat = device.put(counts, np.float32), device.put(flat, np.float32)
    good = (counts != 0) & (flat > 0) & (abs(counts) < _SATURATED * flat)
    if good.all():
        return counts, flat
    if not good.any():
        raise InputError(
            f"View {view + 1} has no usable pixel. Check that the flat field belongs to these projections."
        )
    nearest = distance_transform_edt(~device.get(good), return_distances=False, return_indices=True)
    rows, columns = device.put(nearest)
    return counts[rows, columns], flat[rows, columns]
