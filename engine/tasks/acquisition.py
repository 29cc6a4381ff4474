"""One case at the scanner of one arm."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.scan import Scan, scan
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.reconstruction.methods import reconstruct_regions
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Grid, Volume

_PROJECTION_PIXEL_MM = 0.5


@dataclass(frozen=True, eq=False)
class Acquisition:
    """A phantom and the settings that it is to be imaged with, from which a task makes its sample."""

    phantom: Phantom
    drawn: dict[str, Any]
    """The phantom's settings."""
    system: System
    exposure: Exposure
    physics: Physics
    reconstruction: Reconstructor
    rng: Callable[[str], np.random.Generator]
    """Gives the random stream of a named stage, which every arm shares."""
    device: Device
    stages: Stages
    """What this phantom's other arms have computed."""
    is_test: bool = True

    @property
    def stratum(self) -> str | float | None:
        """The phantom's density class, or else the density that its texture was given."""
        texture = self.drawn.get("texture") or {}
        return texture.get("density_class") or texture.get("density")

    def scan(self, stage: str = "scan") -> Scan:
        """Scan the phantom. Another ``stage`` gives independent noise."""
        return scan(self.phantom, self.system, self.rng(stage), self.exposure, self.physics, self.device, self.stages)

    def reconstruct(self, scanned: Scan, grids: Sequence[Grid]) -> list[Volume]:
        """Reconstruct a scan on grids in the phantom's frame."""
        settings = (self.system, scanned.exposure.kvp, self.reconstruction, grids, self.device, self.stages)
        return reconstruct_regions(scanned.projections, self.phantom.grid, *settings)

    @staticmethod
    def measures(scanned: Scan) -> dict[str, Any]:
        """Return the phantom's size and density with the scan's exposure and dose, for cohort.csv."""
        return scanned.measures | asdict(scanned.exposure)


def binned_projections(projections: Projections, device: Device) -> Volume:
    """Return line integrals to look at, (views, y, x), placed where they lie on the detector."""
    if (views := projections.views).is_orbit:
        values = -np.log(np.maximum(device.get(projections.counts) / device.get(projections.flat), 1e-5))
        return Volume(
            values.astype(np.float16), Grid.from_corner(values.shape, (1, views.pixel_mm, views.pixel_mm), (-0.5, 0, 0))
        )
    integrals = line_integrals(projections, max(1, round(_PROJECTION_PIXEL_MM / projections.views.pixel_mm)), device)
    views = integrals.views
    grid = Grid.from_corner(integrals.values.shape, (1, views.pixel_mm, views.pixel_mm), (-0.5, *views.corner[0, 1:]))
    return Volume(device.get(integrals.values).astype(np.float16), grid)
