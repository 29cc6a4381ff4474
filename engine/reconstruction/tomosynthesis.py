"""Our own reconstructions of tomosynthesis: back-projection, filtered or plain, and SART."""

from collections.abc import Sequence

import numpy as np

from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.kernels.device import CudaDevice, Device
from deepvct.engine.reconstruction.filters import band_limited, ramp_filtered
from deepvct.engine.reconstruction.iterative import sart
from deepvct.engine.reconstruction.operators import back_project, skin_line, within_skin
from deepvct.engine.reconstruction.preparation import Integrals, line_integrals
from deepvct.engine.reconstruction.projector import ScanData
from deepvct.engine.reconstruction.spec import ReconstructionSettings
from deepvct.engine.volume import Array, Grid, Volume, overlaps, resampled

_PIXELS_A_VOXEL = 2.5


def reconstruct_tomosynthesis(scan: ScanData, spec: ReconstructionSettings, grids: Sequence[Grid]) -> list[np.ndarray]:
    """Return attenuation per mm on each grid."""
    projections, box, device, stages = scan.projections, scan.box, scan.device, scan.stages
    lift = (scan.support_height_mm, 0, 0)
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
        return [resampled(Volume(planes, whole), grid) for grid in grids]
    if spec.method == "fbp":
        images = stages.timed(
            "filter", lambda: ramp_filtered(integrals, placed, spec, projections.views.pixel_mm, device)
        )
    else:
        images = integrals.values / np.float32(box.size_mm[0])
    return stages.timed(
        "back-projection",
        lambda: [_back_project(images, integrals.views, line, grid.moved(lift), device) for grid in grids],
    )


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
    integrals: Integrals, line: np.ndarray, box: Grid, grid: Grid, spec: ReconstructionSettings, device: Device
) -> np.ndarray:
    """Solve over the object's whole thickness, which the data constrain, and then take the planes asked for."""
    planes = max(1, round(box.size_mm[0] / grid.spacing_mm[0]))
    spacing = (box.size_mm[0] / planes, *grid.spacing_mm[1:])
    whole = Grid.from_corner((planes, *grid.shape[1:]), spacing, (box.low_mm[0], *grid.low_mm[1:]))
    volume = device.get(sart(integrals, whole, within_skin(line, integrals.views, whole, device), spec, device))
    weights = overlaps(grid.edges_mm(0), whole.edges_mm(0))
    return np.tensordot(weights / weights.sum(axis=1, keepdims=True), volume, axes=1)
