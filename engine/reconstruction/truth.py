"""The phantom's own labels on a reconstruction's grid, and along a scan's rays."""

from collections.abc import Collection, Sequence
from itertools import groupby

import numpy as np

from deepvct.engine.imaging.geometry import ProjectionGeometry, on_support
from deepvct.engine.imaging.projection import project
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.labels import blend_planes, label_share
from deepvct.engine.phantoms.phantom import Lesion, Phantom, Role
from deepvct.engine.reconstruction.operators import forward_project
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Array, Grid, Volume, resampled


def tissue_share(
    phantom: Phantom, roles: Collection[Role], grid: Grid, device: Device = CPU, stages: Stages | None = None
) -> Volume:
    """The share of each voxel's volume that holds tissue of these roles, as 0 to 255, in main memory."""
    stages = stages or Stages()
    plane = (grid.shape[1:], grid.spacing_mm[1:], grid.origin_mm[1:])
    shares = stages.once("truth", plane, lambda: _in_planes(phantom, roles, grid, device), slot=frozenset(roles))
    return Volume(stages.timed("truth", lambda: _across_planes(shares, phantom.grid, grid, device)), grid)


def lesion_share(lesions: Sequence[Lesion], grid: Grid) -> np.ndarray:
    """The share of each voxel that these lesions fill, as 0 to 1."""
    total = np.zeros(grid.shape, np.float32)
    for own in (each.shares for each in lesions):
        if (own.grid.low_mm < grid.high_mm).all() and (own.grid.high_mm > grid.low_mm).all():
            total += resampled(own, grid)
    return total


def lesion_paths(phantom: Phantom, system: System, views: ProjectionGeometry) -> np.ndarray:
    """The mm of lesion on each ray of a level detector: (views, rows, columns)."""
    total = np.zeros((len(views), *views.shape), np.float32)
    for own in (each.shares for each in phantom.lesions):
        total += forward_project(own.data, views, on_support(own.grid, system))
    return total * [views.secants(view) for view in range(len(views))]


def tissue_paths(phantom: Phantom, system: System, views: ProjectionGeometry, device: Device = CPU) -> np.ndarray:
    """The mm of all that lies under the skin, and of dense tissue, on each ray: (views, 2, rows, columns)."""
    weights = np.array([(each.is_under_skin, each.role == "dense") for each in phantom.tissues], float)
    sharp = Physics(focal_spot_blur=False, motion_blur=False)
    return device.get(
        project(phantom.labels, on_support(phantom.grid, system), weights, views, system.tube, sharp, device)
    )


def _in_planes(phantom: Phantom, roles: Collection[Role], grid: Grid, device: Device) -> Array:
    """Resample each of the phantom's planes."""
    start = (grid.low_mm - phantom.grid.low_mm) / phantom.grid.spacing_mm
    step = np.divide(grid.spacing_mm, phantom.grid.spacing_mm)
    cells = (start[1], step[1], start[2], step[2])
    runs = [
        list(run)
        for wanted, run in groupby(range(len(phantom.tissues)), lambda i: phantom.tissues[i].role in roles)
        if wanted
    ]
    shares = (label_share(phantom.labels, range(run[0], run[-1] + 1), cells, grid.shape[1:], device) for run in runs)
    total = next(shares) if runs else device.xp.zeros((len(phantom.labels), *grid.shape[1:]), np.float32)
    for share in shares:
        total += share
    return total


def _across_planes(shares: Array, source: Grid, target: Grid, device: Device) -> np.ndarray:
    start, step = np.divide((target.low_mm[0] - source.low_mm[0], target.spacing_mm[0]), source.spacing_mm[0])
    return device.get(blend_planes(shares, start, step, target.shape[0], device))
