"""The projections, scatter and dose of a CT scan.

A hanging breast is nearly round, so photons are followed at quarter turns only, and the views between are interpolated.
"""

import numpy as np

from deepvct.engine.imaging.blur import source_blur
from deepvct.engine.imaging.detector import Scatter
from deepvct.engine.imaging.geometry import ProjectionGeometry, at_rest, axis_height_mm, orbiting, system_views
from deepvct.engine.imaging.scatter import estimate_scatter
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.imaging.transport import glandular_dose
from deepvct.engine.kernels.cone import fan_table, project_cone
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import convolve
from deepvct.engine.phantoms.phantom import Phantom, seated_grid
from deepvct.engine.volume import Array, Grid, Volume, resampled

_SLAB = 32


def fans_of(views: ProjectionGeometry) -> np.ndarray:
    """Return the (views, 6) table of a geometry that the cone-beam kernels take; see `fan_table`."""
    return fan_table(views.source, views.corner, views.row_step)


def project_orbit(
    labels: Array,
    grid: Grid,
    weights: np.ndarray,
    views: ProjectionGeometry,
    system: System,
    physics: Physics,
    device: Device = CPU,
) -> Array:
    """Return a CT scan's (views, 2, rows, columns) line integrals in mm, as `projection.project` does.

    Each pixel has one ray, so voxels much finer than a pixel are averaged first. The focal spot blurs everything as if
    it lay on the axis, and the source stands still during a view.
    """
    at_axis = views.pixel_mm * (1 - axis_height_mm(system) / system.source_height_mm)
    coarse = grid.divided(np.minimum(grid.shape, np.ceil(grid.size_mm / (0.8 * at_axis)).astype(int)))
    labels, out = device.get(labels), device.xp.empty((len(views), 2, *views.shape), np.float32)
    still = system_views(at_rest(system, 0))
    taps = source_blur(still, np.array([axis_height_mm(system)]), system.tube, physics)[0, 0, 0]
    for channel, table in enumerate(weights.T.astype(np.float32)):
        images = project_cone(_averaged(labels, table, grid, coarse), coarse, fans_of(views), views.shape, device)
        for view, image in enumerate(images):
            out[view, channel] = device.xp.maximum(convolve(image, taps, device), 0) if len(taps) > 1 else image
    return out


def _averaged(labels: np.ndarray, table: np.ndarray, grid: Grid, coarse: Grid) -> np.ndarray:
    """Average the labels' weights onto a coarse grid by slabs, so that a fine phantom is never stored as floats."""
    if coarse.shape == grid.shape:
        return table[labels]
    planes = []
    for first in range(0, len(labels), _SLAB):
        part = table[labels[first : first + _SLAB]]
        slab_grid = Grid(part.shape, grid.spacing_mm, grid.origin_mm)
        planes.append(resampled(Volume(part, slab_grid), slab_grid.divided((len(part), *coarse.shape[1:]))))
    return resampled(Volume(np.concatenate(planes), grid.divided((len(labels), *coarse.shape[1:]))), coarse)


def _facing(phantom: Phantom, turns: int, system: System, device: Device) -> tuple[Phantom, System]:
    """Return the phantom as the source sees it after some quarter turns, and the stationary system that images it."""
    labels = np.ascontiguousarray(np.rot90(device.get(phantom.labels), -turns))
    spacing = tuple(phantom.grid.spacing_mm[axis] for axis in (turns % 2, 1 - turns % 2, 2))
    turned = Phantom(labels, seated_grid(labels.shape, spacing), phantom.tissues)
    return turned, at_rest(system, turned.thickness_mm)


def orbit_dose(phantom: Phantom, system: System, beam: Spectrum, seed: int, device: Device = CPU) -> float | None:
    """Return the mean glandular dose in mGy per mAs, averaged over four quarter turns, or None if there is no gland."""
    doses = [
        glandular_dose(*_facing(phantom, turns, system, device), beam, seed + 2 * turns, device) for turns in range(4)
    ]
    return None if doses[0] is None else float(np.mean(np.array(doses)))


def orbit_scatter(
    phantom: Phantom,
    system: System,
    beam: Spectrum,
    physics: Physics,
    seed: int,
    device: Device = CPU,
    effort: float = 1.0,
) -> Scatter:
    """Return the scatter in every view, interpolated between Monte Carlo estimates at four quarter turns."""
    physics = physics.model_copy(update={"photons": physics.photons // 4})
    quarters = [
        estimate_scatter(*_facing(phantom, k, system, device), beam, physics, seed + 100 * k, device, effort)
        for k in range(4)
    ]
    views = orbiting(quarters[0].views, system)
    apart = np.abs((4 * np.arange(len(views))[:, None] / len(views) - np.arange(4) + 2) % 4 - 2)
    weights = np.cos(np.pi / 2 * np.minimum(apart, 1)) ** 2
    return Scatter(np.tensordot(weights, [quarter.kev_per_mm2[0] for quarter in quarters], axes=1), views)
