"""Projection and back-projection between line integrals and a grid in the scanner's frame."""

import numpy as np

from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.shadows import least_reach, sum_shadows
from deepvct.engine.reconstruction.preparation import Integrals
from deepvct.engine.volume import Array, Grid

_AIR_FRACTION = 0.02
_SKIN_MARGIN_MM = 1.0


def back_project(images: Array, views: ProjectionGeometry, grid: Grid, device: Device = CPU) -> Array:
    """Return the (z, y, x) mean of the images under each voxel's shadows, over the views that see the voxel.

    Dividing by the views that see a voxel, instead of by all views, keeps a slab uniform where the beam ends.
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
    """Return a volume's sum over its planes times their spacing: (views, rows, columns), like `Integrals.values`."""
    maps = views.plane_maps(grid)
    start, step = maps[..., 0::2], maps[..., 1::2]
    inverse = np.stack([-start / step, 1 / step], axis=-1).reshape(maps.shape)
    return sum_shadows(volume, inverse, views.shape, device, scale=grid.spacing_mm[0])


def skin_line(integrals: Integrals, device: Device = CPU) -> np.ndarray:
    """Return the (views, rows) number of pixels from the chest wall to the end of the shadow in each detector row.

    Noise and uncertainty only ever move the line outward, so it cuts nothing off. It is infinite where the shadow
    reaches the detector's edge.
    """
    from scipy.ndimage import maximum_filter1d

    values, columns = integrals.values, integrals.views.shape[1]
    shaded = values > _AIR_FRACTION * values.max(axis=(1, 2), keepdims=True)
    extent = device.get((columns - shaded[..., ::-1].argmax(axis=2)) * shaded.any(axis=2)).astype(float)
    margin = int(np.ceil(_SKIN_MARGIN_MM / integrals.views.pixel_mm))
    extent[extent == columns] = np.inf
    return maximum_filter1d(np.where(extent > 0, extent + margin, 0), 2 * margin + 1, axis=1)


def within_skin(line: np.ndarray, views: ProjectionGeometry, grid: Grid, device: Device = CPU) -> Array:
    """Return a (z, y, x) mask of the voxels that lie inside the skin line of every view that sees them."""
    limit = least_reach(line, views.plane_maps(grid).swapaxes(0, 1), grid.shape[1], device)
    return device.xp.arange(grid.shape[2], dtype=np.float32) < limit[..., None]


def _seen(maps: np.ndarray, voxels: int, pixels: int) -> np.ndarray:
    """Return the fraction of each voxel's shadow that falls on the detector, along one axis."""
    edges = maps[..., :1] + maps[..., 1:] * np.arange(voxels + 1)
    return np.diff(np.clip(edges, 0, pixels)) / maps[..., 1:]
