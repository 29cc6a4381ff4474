"""An example of a DeepVCT reconstruction."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from deepvct.engine.plugins import Grid, Projector, Reconstructor, ScanData, Volume, resampled, setting


class Sirt(Reconstructor):
    """The simultaneous iterative reconstruction technique."""

    method: Literal["sirt"] = "sirt"
    rounds: int = setting(5, "Iterations", ge=1, le=500)

    @property
    def solves_whole_breast(self) -> bool:
        return True

    def reconstruct(self, scan: ScanData, grids: Sequence[Grid], projector: Projector) -> list[np.ndarray]:
        # Every voxel on a ray bears on it, so the whole box is solved, and the grids are cut from that.
        whole = scan.box.divided(np.ceil(scan.box.size_mm / grids[0].spacing_mm).astype(int))
        measured, volume = projector.measured, np.zeros(whole.shape, np.float32)
        ray_lengths = np.maximum(projector.forward(volume + 1, whole), whole.spacing_mm[0])
        voxel_weights = np.maximum(projector.adjoint(np.ones_like(measured), whole), 1e-6)
        for _ in range(self.rounds):
            residue = measured - projector.forward(volume, whole)
            volume += projector.adjoint(residue / ray_lengths, whole) / voxel_weights
        return [resampled(Volume(volume, whole), grid) for grid in grids]
