"""The anatomical breast as a generator that a trial can name. Its code is imported only when it runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.anatomical.settings import AnatomicalSettings
from deepvct.engine.phantoms.phantom import AIR, Phantom, mixed_tissue
from deepvct.engine.volume import Grid

if TYPE_CHECKING:
    from deepvct.engine.phantoms.anatomical.placing import Placed

_LARGE_SD = 1.3
"""The plan is made for a breast whose thickness and outline are both this far above the mean."""


class AnatomicalSpec(AnatomicalSettings):
    """A lifelike breast of a screening population, with fat lobules, gland, ligaments, ducts, vessels and muscle."""

    PLACES_LESIONS = True

    def generate(self, rng: np.random.Generator, device: Device) -> Phantom:
        from deepvct.engine.phantoms.anatomical.findings import with_findings
        from deepvct.engine.phantoms.anatomical.growing import grow
        from deepvct.engine.phantoms.anatomical.placing import Placed
        from deepvct.engine.phantoms.anatomical.population import draw_breast

        placed = Placed.of(draw_breast(self, rng), self)
        return with_findings(grow(placed, self.voxel_mm, device), placed, self, device)

    def extent(self, points: int) -> tuple[Grid, np.ndarray]:
        placed = self._typical(_LARGE_SD)
        grid = placed.grid(self.voxel_mm)
        drawn = grid.low_mm + grid.size_mm * np.random.default_rng(0).random((2 * points, 3))
        return grid, drawn[placed.depth_mm(drawn.T) > 0]

    def room(self) -> Phantom:
        grid = (placed := self._typical(0)).grid(1.0)
        inside = placed.depth_mm(np.ix_(*(grid.centres_mm(axis).astype(np.float32) for axis in range(3)))) > 0
        return Phantom(inside.view(np.uint8), grid, (AIR, mixed_tissue("adipose", 0, "adipose")))

    @classmethod
    def describe(cls, settings: Mapping[str, str]) -> str:
        given = (f"{key} {value}" for key, value in settings.items() if key != "kind" and value not in ("None", "null"))
        return f"anatomical breasts, with {', '.join(given)}. All else was drawn from a screening population."

    def _typical(self, size_sd: float) -> "Placed":
        from deepvct.engine.phantoms.anatomical.placing import Placed
        from deepvct.engine.phantoms.anatomical.population import typical_breast

        return Placed.of(typical_breast(self, size_sd), self)
