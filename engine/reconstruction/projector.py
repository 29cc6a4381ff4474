"""What a reconstruction is given: a scan, and the operators between its projections and a grid."""

from dataclasses import dataclass, field

import numpy as np

from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.spec import System
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.shadows import sum_shadows
from deepvct.engine.reconstruction.operators import forward_project
from deepvct.engine.reconstruction.preparation import Integrals, line_integrals
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Grid


@dataclass(frozen=True, eq=False)
class ScanData:
    """All that is known of a scan. Of the object, that is only the box that holds it."""

    projections: Projections
    box: Grid
    """In the phantom's frame."""
    support_height_mm: float
    """How far that frame's z = 0 lies above the detector."""
    device: Device = CPU
    stages: Stages = field(default_factory=Stages)
    system: System | None = None
    kvp: float | None = None
    """With ``system``, what CT needs to give HU."""


class Projector:
    """The projection of a tomosynthesis scan as a linear operator, on NumPy arrays and grids in the phantom's frame."""

    def __init__(self, scan: ScanData) -> None:
        self._scan, self._lift = scan, (scan.support_height_mm, 0, 0)

    @property
    def measured(self) -> np.ndarray:
        """(views, rows, columns): the line integrals, each times its ray's cosine, to which `forward` is fitted."""
        return self._scan.device.get(self._integrals().values)

    @property
    def geometry(self) -> ProjectionGeometry:
        return self._integrals().views

    def forward(self, volume: np.ndarray, grid: Grid) -> np.ndarray:
        """Project a (z, y, x) volume of attenuation per mm onto (views, rows, columns)."""
        device = self._scan.device
        return device.get(
            forward_project(device.put(volume, np.float32), self.geometry, grid.moved(self._lift), device)
        )

    def adjoint(self, images: np.ndarray, grid: Grid) -> np.ndarray:
        """Apply the transpose of `forward` to (views, rows, columns), which gives (z, y, x)."""
        device, volume = self._scan.device, np.zeros(grid.shape, np.float32)
        for image, maps in zip(
            device.put(images, np.float32), self.geometry.plane_maps(grid.moved(self._lift)), strict=True
        ):
            # A voxel gathers the mean of its shadow, times the shadow's area in pixels and the planes' spacing.
            weights = (maps[:, 1] * maps[:, 3] * grid.spacing_mm[0]).astype(np.float32)
            volume += weights[:, None, None] * device.get(
                sum_shadows(image[None], maps[:, None], grid.shape[1:], device)
            )
        return volume

    def _integrals(self) -> Integrals:
        scan = self._scan
        return scan.stages.once(
            "measured", (scan.projections,), lambda: line_integrals(scan.projections, 1, scan.device)
        )
