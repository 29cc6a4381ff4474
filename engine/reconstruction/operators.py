"""Projection and back-projection between line integrals and a grid in the scanner's frame."""

import numpy as np

from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.shadows import least_reach, sum_shadows
from deepvct.engine.reconstruction.preparation import Integrals
from deepvct.engine.volume import Array, Grid

_AIR_SHARE = 0.02
_SKIN_MARGIN_MM = 1.0


def back_project(images: Array, views: ProjectionGeometry, grid: Grid, device: Device = CPU) -> Array:
    """The mean of the images under each voxel's shadows, over those views that see it.

    Dividing by the views that see a voxel, and not by all, is what keeps a slab uniform where the beam ends.
    """
    maps = views.plane_maps(grid).swapaxes(0, 1)
    ends = maps[..., 0::2] + maps[..., 1::2] * grid.shape[1:]
    if (maps[..., 0::2] >= -1e-6).all() and (ends <= np.add(views.shape, 1e-6)).all():
        return sum_shadows(images, maps, grid.shape[1:], device, scale=1 / len(views))
    out = sum_shadows(images, maps, grid.shape[1:], device)
    down, across = (
        device.put(_seen(maps[..., 2 * axis : 2 * axis + 2], grid.shape[1 + axis], views.shape[axis]), np.float32)
        for axis in range(2)
    )
    for plane in range(len(out)):
        out[plane] /= device.xp.maximum(down[plane].T @ across[plane], np.float32(1e-2))
    return out


def forward_project(volume: Array, views: ProjectionGeometry, grid: Grid, device: Device = CPU) -> Array:
    """Sum a volume over its planes, in mm, onto each view: the counterpart of `Integrals.values`."""
    maps = views.plane_maps(grid)
    start, step = maps[..., 0::2], maps[..., 1::2]
    inverse = np.stack([-start / step, 1 / step], axis=-1).reshape(maps.shape)
    return sum_shadows(volume, inverse, views.shape, device, scale=grid.spacing_mm[0])


def skin_line(integrals: Integrals, device: Device = CPU) -> np.ndarray:
    """For each row of each view, (views, rows), the number of pixels from the chest wall to the end of the shadow.

    Noise and doubt only ever move the line outward, so it cuts nothing off.
    """
    from scipy.ndimage import maximum_filter1d

    values, columns = integrals.values, integrals.views.shape[1]
    shaded = values > _AIR_SHARE * values.max(axis=(1, 2), keepdims=True)
    reach = device.get((columns - shaded[..., ::-1].argmax(axis=2)) * shaded.any(axis=2)).astype(float)
    margin = int(np.ceil(_SKIN_MARGIN_MM / integrals.views.pixel_mm))
    reach[reach == columns] = np.inf
    return maximum_filter1d(np.where(reach > 0, reach + margin, 0), 2 * margin + 1, axis=1)


def within_skin(line: np.ndarray, views: ProjectionGeometry, grid: Grid, device: Device = CPU) -> Array:
    """Whether each voxel lies inside the skin line of every view that sees it."""
    limit = least_reach(line, views.plane_maps(grid).swapaxes(0, 1), grid.shape[1], device)
    return device.xp.arange(grid.shape[2], dtype=np.float32) < limit[..., None]


def _seen(maps: np.ndarray, voxels: int, pixels: int) -> np.ndarray:
    """The share of each voxel's shadow that falls on the detector, along one axis."""
    edges = maps[..., :1] + maps[..., 1:] * np.arange(voxels + 1)
    return np.diff(np.clip(edges, 0, pixels)) / maps[..., 1:]
