"""Reconstructing projections by any method."""

from collections.abc import Sequence

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.spec import System
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.operators import back_project
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.reconstruction.projector import Projector, ScanData
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Grid, Volume


def reconstruct(
    projections: Projections,
    box: Grid,
    support_height_mm: float,
    spec: Reconstructor = Reconstruction(),
    device: Device = CPU,
    stages: Stages | None = None,
) -> Volume:
    """Reconstruct a tomosynthesis scan. The values are not corrected for scatter or beam hardening.

    Parameters
    ----------
    projections
        The detector's counts, (views, rows, columns), with their flat field and geometry.
    box
        The grid that holds the object, in the phantom's frame. Nothing else about the object is used.
    support_height_mm
        How far that frame's z = 0 lies above the detector.
    spec
        The method and the grid: a `Reconstruction`, or a plug-in's reconstructor.
    device, stages
        Where it runs; and a cache through which several reconstructions of one scan share their first steps.

    Returns
    -------
    Volume
        (z, y, x) attenuation per mm on ``spec.grid(box)``, in main memory.

    Examples
    --------
    >>> from deepvct import engine
    >>> rng, system = np.random.default_rng(0), engine.System(detector={"binning": 8})
    >>> phantom = engine.make_phantom(engine.PhantomSpec(voxel_mm=1), rng)
    >>> scan = engine.scan(phantom, system, rng, physics=engine.Physics(photons=20_000))
    >>> reconstruct(scan.projections, phantom.grid, system.support_height_mm, Reconstruction(pixel_mm=2)).grid.shape
    (63, 102, 39)
    """
    check_path(projections.views, spec)
    return _volumes(spec, ScanData(projections, box, support_height_mm, device, stages or Stages()), [spec.grid(box)])[
        0
    ]


def reconstruct_regions(
    projections: Projections,
    box: Grid,
    system: System,
    kvp: float,
    spec: Reconstructor,
    grids: Sequence[Grid],
    device: Device = CPU,
    stages: Stages | None = None,
) -> list[Volume]:
    """Reconstruct any parts of an object, from tomosynthesis, CT or a mammogram.

    Parameters
    ----------
    projections, box, spec, device, stages
        As for `reconstruct`.
    system, kvp
        The scanner, and its tube voltage in kV, from which CT finds its HU.
    grids
        The parts, in the phantom's frame.

    Returns
    -------
    list of Volume
        One (z, y, x) volume a grid: HU from CT, attenuation per mm from tomosynthesis, and from a mammogram the line
        integrals in each part's shadow.
    """
    if not (system.is_ct or resolves_depth(projections.views)):
        integrals, lift = line_integrals(projections, 1, device), (system.support_height_mm, 0, 0)
        shadows = (back_project(integrals.values, integrals.views, grid.moved(lift), device) for grid in grids)
        return [Volume(device.get(shadow), grid) for shadow, grid in zip(shadows, grids, strict=True)]
    spec.check(projections.views)
    scan = ScanData(projections, box, system.support_height_mm, device, stages or Stages(), system, kvp)
    return _volumes(spec, scan, grids)


def _volumes(spec: Reconstructor, scan: ScanData, grids: Sequence[Grid]) -> list[Volume]:
    arrays = [np.asarray(array, np.float32) for array in spec.reconstruct(scan, grids, Projector(scan))]
    if [array.shape for array in arrays] != [grid.shape for grid in grids]:
        raise InputError(f"The method {spec.method} did not return an array of each grid's shape. Mend it.")
    return [Volume(array, grid) for array, grid in zip(arrays, grids, strict=True)]


def check_path(views: ProjectionGeometry, spec: Reconstructor) -> None:
    """Refuse a source path that the method cannot reconstruct."""
    if views.is_orbit:
        raise InputError(
            "These views circle the object. Reconstruct them with their CT system, by reconstruct_regions."
        )
    if not resolves_depth(views):
        raise InputError(
            "Views from one source position hold no depth, so they cannot be reconstructed. "
            "Choose a tomosynthesis system, or give its path a sweep."
        )
    spec.check(views)


def resolves_depth(views: ProjectionGeometry) -> bool:
    return bool(np.ptp(views.source[:, 1:], axis=0).any())
