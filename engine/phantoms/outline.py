"""The outline of a compressed breast.

Uncompressed, it is two quarter ellipsoids that meet at the nipple line (Pokrajac, Maidment and Bakic 2012).
Compression flattens it against paddle and support and spreads it between them, keeping its volume.
"""

import math
from dataclasses import dataclass

import numpy as np

from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.phantoms.spec import CompartmentSettings
from deepvct.engine.volume import Array, Grid

_HEIGHT_MM = 170.0


def _radius_mm(volume_ml: float) -> float:
    return math.sqrt(3000 * volume_ml / (math.pi * _HEIGHT_MM))


# Each axis stretches by a power of the remaining fraction of the thickness. The powers make the 700 mL breast,
# compressed by half, fill the published 63.3 x 205.3 x 78.4 mm.
_POWERS = np.log([63.3 / (2 * _radius_mm(700)), 205.3 / _HEIGHT_MM, 78.4 / _radius_mm(700)]) / math.log(0.5)


def from_mid_height(grid: Grid) -> np.ndarray:
    """Return the height of each plane's centre above the middle of a seated grid, in mm."""
    return grid.centres_mm(0) - grid.size_mm[0] / 2


@dataclass(frozen=True, eq=False)
class Outline:
    """Each plane is two quarter ellipses, which shrink toward paddle and support to round the free edge."""

    thickness_mm: float
    depth_mm: float
    """The distance from the chest wall to the nipple."""
    sides_mm: np.ndarray
    """(2,): the distances from the nipple line to the low and to the high end of y."""
    rounding: float
    """The fraction of each semi-axis that the free edge takes: 1 for an ellipsoid, 0 for a square edge."""
    stretch: np.ndarray
    """(3,): the factors by which compression has scaled tissue along z, y and x, at constant volume."""

    @classmethod
    def of(cls, spec: CompartmentSettings) -> "Outline":
        """Return the outline for a spec's volume, compression and view."""
        radius = _radius_mm(spec.volume_ml)
        stretch = (1 - spec.compression) ** _POWERS
        if spec.view != "CC":
            thickness, sides = 2 * radius, np.array([radius, _HEIGHT_MM - radius])
        else:
            thickness, sides = _HEIGHT_MM, np.array([radius, radius])
        # The mean of (1 - e + e sqrt(1 - w²))² over the height w must be the fraction that keeps the volume.
        fill_fraction = 2 / 3 / stretch.prod()
        a, b = 5 / 3 - math.pi / 2, 1 - math.pi / 4
        rounding = (b - math.sqrt(b * b - a * (1 - fill_fraction))) / a
        return cls(
            thickness * stretch[0], radius * stretch[2], sides * stretch[1], rounding, stretch / np.cbrt(stretch.prod())
        )

    @property
    def size_mm(self) -> np.ndarray:
        """The (z, y, x) size of the bounding box."""
        return np.array([self.thickness_mm, self.sides_mm.sum(), self.depth_mm])

    @property
    def nipple_y_mm(self) -> float:
        """The y of the nipple, from the middle of the bounding box."""
        return float(self.sides_mm[0] - self.sides_mm[1]) / 2

    def grid(self, voxel_mm: float) -> Grid:
        """Return a seated grid of cubic voxels over the bounding box."""
        return seated_grid(tuple(round(size / voxel_mm) for size in self.size_mm), (voxel_mm,) * 3)

    def depth_at(self, z: np.ndarray, y: np.ndarray, inset_mm: float = 0.0) -> np.ndarray:
        """Return the breast's extent in mm from the chest wall, ``inset_mm`` under its surface.

        ``z`` counts from mid-height, and broadcasts against ``y``.
        """
        height = z / (self.thickness_mm / 2 - inset_mm)
        bulge = np.sqrt(np.maximum(1 - height**2, 0))

        def semi_axis(full: np.ndarray | float) -> np.ndarray:
            return full * (1 - self.rounding) + (full * self.rounding - inset_mm) * bulge

        y = y - self.nipple_y_mm
        side = (y <= 0) * self.sides_mm[0] + (y > 0) * self.sides_mm[1]  # Plain arithmetic also runs on a GPU.
        across = y / np.maximum(semi_axis(side), 1e-9)
        return semi_axis(self.depth_mm) * np.sqrt(np.maximum(1 - across**2, 0)) * (np.abs(height) < 1)

    def depths(self, grid: Grid, inset_mm: float, device: Device = CPU) -> Array:
        """Return `depth_at` for each row of a grid, as a (z, y) array in mm on the device."""
        return self.depth_at(device.put(from_mid_height(grid))[:, None], device.put(grid.centres_mm(1))[None], inset_mm)

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, 3) points distributed uniformly through the breast, as (z from mid-height, y, x) in mm."""
        points = np.empty((0, 3))
        while len(points) < count:
            candidates = (rng.random((2 * count, 3)) - (0.5, 0.5, 0)) * self.size_mm
            points = np.concatenate(
                [points, candidates[candidates[:, 2] < self.depth_at(candidates[:, 0], candidates[:, 1])]]
            )
        return points[:count]

    def uncompressed(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where (n, 3) points lay before compression, in a unit half ball, and its (n, 3) semi-axes in mm."""
        y = points[:, 1] - self.nipple_y_mm
        side = self.sides_mm[(y > 0).astype(int)]
        height = points[:, 0] / (self.thickness_mm / 2)
        bulge = np.sqrt(1 - height**2)
        shrink = bulge / (1 - self.rounding + self.rounding * bulge)
        ball = np.column_stack([height, shrink * y / side, shrink * points[:, 2] / self.depth_mm])
        axes = np.column_stack(np.broadcast_arrays(self.thickness_mm / 2, side, self.depth_mm))
        return ball, axes / self.stretch
