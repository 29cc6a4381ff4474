"""Our own three methods, as one reconstructor. Their code is imported only when it runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.reconstruction.spec import ReconstructionSettings
from deepvct.engine.volume import Grid

if TYPE_CHECKING:
    from deepvct.engine.imaging.geometry import ProjectionGeometry
    from deepvct.engine.reconstruction.projector import Projector, ScanData


class Reconstruction(ReconstructionSettings):
    """How planes are made from the projections, and on which grid. Values are attenuation per mm, or in CT HU."""

    def check(self, geometry: "ProjectionGeometry") -> None:
        from deepvct.engine.reconstruction.filters import filter_axes

        if geometry.is_orbit and self.method == "backprojection":
            raise InputError("Plain back-projection gives no HU. For CT choose the method fbp or iterative.")
        if not geometry.is_orbit and self.method == "fbp":
            filter_axes(geometry)

    def reconstruct(self, scan: "ScanData", grids: Sequence[Grid], projector: "Projector") -> Sequence[np.ndarray]:
        from deepvct.engine.reconstruction.ct import reconstruct_ct
        from deepvct.engine.reconstruction.tomosynthesis import reconstruct_tomosynthesis

        if scan.system and scan.kvp and scan.system.is_ct:
            settings = (scan.system, scan.kvp, self, grids, scan.device, scan.stages)
            return [volume.data for volume in reconstruct_ct(scan.projections, scan.box, *settings)]
        return reconstruct_tomosynthesis(scan, self, grids)
