"""One case at the scanner of one arm."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from deepvct.engine.imaging.scan import Scan, scan
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.reconstruction.methods import reconstruct_regions
from deepvct.engine.reconstruction.spec import Reconstruction
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Grid, Volume


@dataclass(frozen=True, eq=False)
class Acquisition:
    phantom: Phantom
    drawn: dict[str, Any]
    """The phantom's settings."""
    system: System
    exposure: Exposure
    physics: Physics
    reconstruction: Reconstruction
    rng: Callable[[str], np.random.Generator]
    """The random stream of a stage, which every arm shares."""
    device: Device
    stages: Stages
    """What this phantom's other arms have computed."""

    @property
    def stratum(self) -> str | float | None:
        """The phantom's density class, or else the density that its texture was given."""
        texture = self.drawn.get("texture") or {}
        return texture.get("density_class") or texture.get("density")

    def scan(self, stage: str = "scan") -> Scan:
        return scan(self.phantom, self.system, self.rng(stage), self.exposure, self.physics, self.device, self.stages)

    def reconstruct(self, made: Scan, grids: Sequence[Grid]) -> list[Volume]:
        settings = (self.system, made.exposure.kvp, self.reconstruction, grids, self.device, self.stages)
        return reconstruct_regions(made.projections, self.phantom.grid, *settings)


def measures_of(made: Scan) -> dict[str, Any]:
    return made.measures | asdict(made.exposure)
