"""The ground truth: a phantom's labels on a reconstruction's grid, and along a scan's rays."""

from collections.abc import Collection, Sequence
from itertools import groupby

import numpy as np

from deepvct.engine.imaging.geometry import ProjectionGeometry, on_support
from deepvct.engine.imaging.projection import project
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.labels import blend_planes, label_share
from deepvct.engine.phantoms.phantom import Lesion, Phantom
from deepvct.engine.reconstruction.operators import forward_project
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Array, Grid, Volume, resampled


def tissue_share(
    phantom: Phantom, roles: Collection[str], grid: Grid, device: Device = CPU, stages: Stages | None = None
) -> Volume:
    """Return the fraction of each voxel of a grid that some kinds of tissue fill.

    Parameters
    ----------
    phantom : Phantom
        The phantom whose labels are measured.
    roles : collection of str
        The tissues to count: any of ``"air"``, ``"skin"``, ``"adipose"``, ``"dense"``, ``"ligament"``, ``"lesion"``,
        ``"muscle"`` and ``"other"``. An anatomical breast also has the structures ``"duct"``, ``"vessel"`` and
        ``"nipple"``. A voxel of the phantom counts if the tissue fills over half of it.
    grid : Grid
        The voxels to measure, in mm in the phantom's frame. This is usually a reconstruction's ``grid``.
    device : Device, optional
        Where to compute, as from `choose_device`. The default is the CPU.
    stages : Stages, optional
        A cache for one phantom, through which grids that differ only along z share the resampling within planes.

    Returns
    -------
    Volume
        On ``grid`` and in main memory. Its ``data`` is (z, y, x) uint8, from 0 for none of the voxel to 255 for all.
        What lies outside the phantom's grid counts as none.

    Examples
    --------
    >>> from deepvct import engine
    >>> phantom = engine.make_phantom(engine.PhantomSpec(voxel_mm=1), np.random.default_rng(0))
    >>> dense = tissue_share(phantom, ["dense"], phantom.grid.divided((8, 32, 16)))
    >>> dense.data.shape, dense.data.dtype
    ((8, 32, 16), dtype('uint8'))
    """
    stages = stages or Stages()
    plane = (grid.shape[1:], grid.spacing_mm[1:], grid.origin_mm[1:])
    fractions = stages.once("truth", plane, lambda: _in_planes(phantom, roles, grid, device), slot=frozenset(roles))
    return Volume(stages.timed("truth", lambda: _across_planes(fractions, phantom.grid, grid, device)), grid)


def lesion_share(lesions: Sequence[Lesion], grid: Grid) -> np.ndarray:
    """Return the (z, y, x) fraction of each voxel of a grid that these lesions fill, from 0 to 1."""
    total = np.zeros(grid.shape, np.float32)
    for fractions in (lesion.shares for lesion in lesions):
        if (fractions.grid.low_mm < grid.high_mm).all() and (fractions.grid.high_mm > grid.low_mm).all():
            total += resampled(fractions, grid)
    return total


def lesion_paths(phantom: Phantom, system: System, views: ProjectionGeometry) -> np.ndarray:
    """Return the (views, rows, columns) path lengths in mm through the lesions, for a level detector."""
    total = np.zeros((len(views), *views.shape), np.float32)
    for fractions in (lesion.shares for lesion in phantom.lesions):
        total += forward_project(fractions.data, views, on_support(fractions.grid, system))
    return total * [views.secants(view) for view in range(len(views))]


def tissue_paths(phantom: Phantom, system: System, views: ProjectionGeometry, device: Device = CPU) -> np.ndarray:
    """Return the (views, 2, rows, columns) path lengths in mm through all tissue under the skin, and dense tissue."""
    weights = np.array([(tissue.is_under_skin, tissue.role == "dense") for tissue in phantom.tissues], float)
    sharp = Physics(focal_spot_blur=False, motion_blur=False)
    return device.get(
        project(phantom.labels, on_support(phantom.grid, system), weights, views, system.tube, sharp, device)
    )


def _in_planes(phantom: Phantom, roles: Collection[str], grid: Grid, device: Device) -> Array:
    """Return the fraction of these roles in each of the phantom's planes, resampled along y and x to the grid."""
    start = (grid.low_mm - phantom.grid.low_mm) / phantom.grid.spacing_mm
    step = np.divide(grid.spacing_mm, phantom.grid.spacing_mm)
    cells = (start[1], step[1], start[2], step[2])
    counted = [tissue.role in roles or tissue.structure in roles for tissue in phantom.tissues]
    runs = [list(run) for is_counted, run in groupby(range(len(counted)), counted.__getitem__) if is_counted]
    fractions = (label_share(phantom.labels, range(run[0], run[-1] + 1), cells, grid.shape[1:], device) for run in runs)
    total = next(fractions) if runs else device.xp.zeros((len(phantom.labels), *grid.shape[1:]), np.float32)
    for fraction in fractions:
        total += fraction
    return total


def _across_planes(fractions: Array, source: Grid, target: Grid, device: Device) -> np.ndarray:
    start, step = np.divide((target.low_mm[0] - source.low_mm[0], target.spacing_mm[0]), source.spacing_mm[0])
    return device.get(blend_planes(fractions, start, step, target.shape[0], device))
