"""An example of a DeepVCT phantom generator."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from deepvct.engine.plugins import AIR, Device, Phantom, PhantomGenerator, Unused, mixed_tissue, seated_grid, setting


class Beads(PhantomGenerator):
    """A half cylinder of fat, with balls of gland at random places."""

    kind: Literal["beads"] = "beads"
    radius_mm: float = setting(60.0, "Of the half cylinder", "mm", ge=20, le=120)
    thickness_mm: float = setting(40.0, "Its height", "mm", ge=10, le=100)
    beads: int = setting(40, "Number of balls", ge=0, le=1000)
    bead_mm: float = setting(12.0, "Their diameter", "mm", ge=1, le=40)

    def generate(self, rng: np.random.Generator, device: Device) -> Phantom:
        size_mm = np.array([self.thickness_mm, 2 * self.radius_mm, self.radius_mm])
        grid = seated_grid(tuple(np.rint(size_mm / self.voxel_mm).astype(int)), (self.voxel_mm,) * 3)
        z, y, x = np.ix_(*(grid.centres_mm(axis) for axis in range(3)))
        labels = np.ones(grid.shape, np.uint8)
        for centre in rng.uniform(grid.low_mm, grid.high_mm, (self.beads, 3)):
            labels[(z - centre[0]) ** 2 + (y - centre[1]) ** 2 + (x - centre[2]) ** 2 < (self.bead_mm / 2) ** 2] = 2
        labels *= np.hypot(y, x) < self.radius_mm
        return Phantom(labels, grid, (AIR, mixed_tissue("fat", 0, "adipose"), mixed_tissue("gland", 1, "dense")))

    def unused(self) -> Iterator[Unused]:
        yield Unused("view", "a half cylinder is the same in every view", may_be_set=True)
