"""Reconstruct projections by the method that a spec names."""

from collections.abc import Sequence

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.spec import System
from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.reconstruction.ct import reconstruct_ct
from deepvct.engine.reconstruction.filters import band_limited, filter_axes, ramp_filtered
from deepvct.engine.reconstruction.iterative import sart
from deepvct.engine.reconstruction.operators import back_project, skin_line, within_skin
from deepvct.engine.reconstruction.preparation import Integrals, line_integrals
from deepvct.engine.reconstruction.spec import Reconstruction
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Array, Grid, Volume, overlaps, resampled

_PIXELS_A_VOXEL = 2.5


def reconstruct(
    projections: Projections,
    box: Grid,
    support_height_mm: float,
    spec: Reconstruction = Reconstruction(),
    device: Device = CPU,
    stages: Stages | None = None,
) -> Volume:
    """Attenuation per mm, on ``spec.grid(box)``, in main memory.

    ``box`` holds the object, in the phantom's frame, whose z = 0 is ``support_height_mm`` above the detector. Nothing
    else about the object is used. The values are not corrected for scatter or beam hardening.
    """
    return _tomosynthesis(projections, box, support_height_mm, spec, [spec.grid(box)], device, stages or Stages())[0]


def reconstruct_regions(
    projections: Projections,
    box: Grid,
    system: System,
    kvp: float,
    spec: Reconstruction,
    grids: Sequence[Grid],
    device: Device = CPU,
    stages: Stages | None = None,
) -> list[Volume]:
    """Any parts of the object, on grids in the phantom's frame: in HU from CT, and otherwise as `reconstruct`.

    A mammogram gives the line integrals in each part's shadow.
    """
    if system.is_ct:
        return reconstruct_ct(projections, box, system, kvp, spec, grids, device, stages or Stages())
    if not resolves_depth(projections.views):
        found, lift = line_integrals(projections, 1, device), (system.support_height_mm, 0, 0)
        return [Volume(device.get(back_project(found.values, found.views, g.moved(lift), device)), g) for g in grids]
    return _tomosynthesis(projections, box, system.support_height_mm, spec, grids, device, stages or Stages())


def _tomosynthesis(
    projections: Projections,
    box: Grid,
    support_height_mm: float,
    spec: Reconstruction,
    grids: Sequence[Grid],
    device: Device,
    stages: Stages,
) -> list[Volume]:
    check_path(projections.views, spec)
    lift = (support_height_mm, 0, 0)
    placed, voxel_mm = box.moved(lift), min(min(grid.spacing_mm[1:]) for grid in grids)
    factor = max(1, int(voxel_mm / _PIXELS_A_VOXEL / projections.views.pixel_mm))

    def prepare() -> tuple[Integrals, np.ndarray]:
        integrals = band_limited(line_integrals(projections, factor, device), voxel_mm, device)
        return integrals, skin_line(integrals, device)

    integrals, line = stages.once("line integrals", (projections, voxel_mm), prepare)
    if not spec.mask_air:
        line = np.full_like(line, np.inf)
    if spec.method == "iterative":
        # Every voxel on a ray bears on it, so a part is cut from the whole.
        whole = spec.grid(box)
        if list(grids) != [whole]:
            whole = spec.model_copy(
                update={"slab_mm": None, "planes": None, "pixels": None, "pixel_mm": voxel_mm}
            ).grid(box)
        planes = stages.timed("iteration", lambda: _iterate(integrals, line, placed, whole.moved(lift), spec, device))
        return [Volume(resampled(Volume(planes, whole), grid), grid) for grid in grids]
    if spec.method == "fbp":
        images = stages.timed(
            "filter", lambda: ramp_filtered(integrals, placed, spec, projections.views.pixel_mm, device)
        )
    else:
        images = integrals.values / np.float32(box.size_mm[0])
    return stages.timed(
        "back-projection",
        lambda: [Volume(_back_project(images, integrals.views, line, g.moved(lift), device), g) for g in grids],
    )


def check_path(views: ProjectionGeometry, spec: Reconstruction) -> None:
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
    if spec.method == "fbp":
        filter_axes(views)


def resolves_depth(views: ProjectionGeometry) -> bool:
    return bool(np.ptp(views.source[:, 1:], axis=0).any())


def _back_project(images: Array, views: ProjectionGeometry, line: np.ndarray, grid: Grid, device: Device) -> np.ndarray:
    planes, plane_bytes = grid.shape[0], 8 * grid.shape[1] * grid.shape[2]
    parts = []
    for slab in device.slabs(planes, plane_bytes) if isinstance(device, CudaDevice) else [slice(0, planes)]:
        part = Grid((slab.stop - slab.start, *grid.shape[1:]), grid.spacing_mm, grid.origin_mm)
        part = part.moved((slab.start * grid.spacing_mm[0], 0, 0))
        values = back_project(images, views, part, device)
        values *= within_skin(line, views, part, device)
        parts.append(device.get(values))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _iterate(
    integrals: Integrals, line: np.ndarray, box: Grid, grid: Grid, spec: Reconstruction, device: Device
) -> np.ndarray:
    """Solve over the object's whole thickness, which the data constrain, and then take the planes asked for."""
    planes = max(1, round(box.size_mm[0] / grid.spacing_mm[0]))
    spacing = (box.size_mm[0] / planes, *grid.spacing_mm[1:])
    whole = Grid.from_corner((planes, *grid.shape[1:]), spacing, (box.low_mm[0], *grid.low_mm[1:]))
    volume = device.get(sart(integrals, whole, within_skin(line, integrals.views, whole, device), spec, device))
    shares = overlaps(grid.edges_mm(0), whole.edges_mm(0))
    return np.tensordot(shares / shares.sum(axis=1, keepdims=True), volume, axes=1)
