"""A posed breast on the support: its nipple, its side, and its place in the phantom's frame."""

import functools
from dataclasses import dataclass

import numpy as np

from deepvct.engine.phantoms.anatomical.population import Breast, Stream, thickness_in_view
from deepvct.engine.phantoms.anatomical.pose import Pose, pose_of, semi_axes_mm
from deepvct.engine.phantoms.anatomical.settings import AnatomicalSettings
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.volume import Array, Grid

_NIPPLE_RADIUS_MM = 13.9 / 2
"""The mean of 226 specimens (doi 10.1159/000096775)."""


@dataclass(frozen=True, eq=False)
class Nipple:
    """An ellipsoid, whose centre lies under the skin."""

    centre_mm: np.ndarray
    radius_mm: float
    length_mm: float

    def inside(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return about the depth in mm under its surface, at offsets from its centre."""
        squared = (z * z + y * y) / self.radius_mm**2 + x * x / self.length_mm**2
        return (1 - np.sqrt(squared)) * min(self.radius_mm, self.length_mm)


@dataclass(frozen=True, eq=False)
class Placed:
    """Points are (3, ...) arrays in the phantom's frame, in which a right breast is a left one mirrored along y."""

    breast: Breast
    pose: Pose
    is_right: bool

    @classmethod
    def of(cls, breast: Breast, spec: AnatomicalSettings) -> "Placed":
        thickness_mm = None if spec.hanging else thickness_in_view(spec, breast)
        return cls(breast, pose_of(breast, spec.view, thickness_mm), spec.side == "right")

    @functools.cached_property
    def nipple(self) -> Nipple:
        """In the frame of the outline."""
        width, height = self.breast.rng(Stream.NIPPLE, is_shared=True).random(2).tolist()
        z, y, tip = self.pose.from_rest(semi_axes_mm(self.breast) * (0, 0, 1))
        x = np.arange(0, tip + 30, 0.05)
        skin_mm = x[self.pose.outline.surface(z + 0 * x, y + 0 * x, x) > 0].max()
        standing_mm, length_mm = 0.5 + 6 * height**2, 4 + 4 * height**2
        centre = np.array([z, y, skin_mm + standing_mm - length_mm])
        return Nipple(centre, _NIPPLE_RADIUS_MM * (0.75 + 0.4 * width), length_mm)

    @functools.cached_property
    def bounds_mm(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the phantom's box, in the frame of the outline."""
        low, high = self.pose.outline.bounds_mm()
        high[2] = max(high[2], self.nipple.centre_mm[2] + self.nipple.length_mm + 1)
        return low, high

    def grid(self, voxel_mm: float) -> Grid:
        """Return the phantom's grid. Its planes are a little closer or further apart, so as to fill the thickness."""
        size_mm = np.subtract(*self.bounds_mm[::-1])
        planes, (rows, columns) = max(round(size_mm[0] / voxel_mm), 1), np.ceil(size_mm[1:] / voxel_mm).astype(int)
        return seated_grid((planes, rows, columns), (size_mm[0] / planes, voxel_mm, voxel_mm))

    def to_outline(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return points in the frame of the outline."""
        low, high = (corner.tolist() for corner in self.bounds_mm)
        return z + low[0], (-y if self.is_right else y) + (low[1] + high[1]) / 2, x

    def from_rest(self, points: np.ndarray) -> np.ndarray:
        """Return where points of the breast at rest lie."""
        (z, y, x), (low, high) = self.pose.from_rest(points), self.bounds_mm
        y = y - (low[1] + high[1]) / 2
        return np.stack([z - low[0], -y if self.is_right else y, x])

    def jacobian(self, rest_point: np.ndarray) -> np.ndarray:
        """Return the (3, 3) matrix that carries small offsets from a point at rest."""
        ahead, behind = (self.from_rest(rest_point[:, None] + step * np.eye(3)) for step in (0.5, -0.5))
        return ahead - behind

    def depth_mm(self, points: Array) -> np.ndarray:
        """Return about how far points lie from the nearest of the skin's inside, the muscle and the chest wall."""
        (z, y, x), outline = self.to_outline(*points), self.pose.outline
        depth = 0.85 * outline.surface(z, y, x)
        if outline.thickness_mm:
            depth = np.minimum(depth, np.minimum(z, outline.thickness_mm - z))
        return np.minimum(depth - self.breast.skin_mm, x - outline.muscle_edge_mm(y))
