"""The outline of a breast in each view, with its pectoral muscle.

Points are (3, ...) arrays of z, y and x in mm, for a left breast: z from the support, or from the axis of a hanging
breast; y from the middle of the chest wall, toward the outer side or the armpit; and x from the chest wall.
"""

from dataclasses import dataclass, replace

import numpy as np

_TAIL_BLEND, _FOLD_BLEND_MM = 0.55, 14.0
"""The first is a fraction of the half width or the depth, whichever is greater."""
_FOLD_LENGTH_MM = 24.0
"""How far below an oblique breast the belly is imaged."""
_MOST_RECESS = 0.45
"""As a fraction of the depth. Only a small breast that is hardly compressed reaches it."""


@dataclass(frozen=True)
class Shape:
    """A compressed outline: a half ellipse seen from the tube, bent by two harmonics, with a parabolic free edge."""

    depth_mm: float
    half_width_mm: float
    skew: float
    """How much fuller the side toward +y is."""
    fullness: float
    """Above 0 it is squarer than an ellipse, and below 0 more pointed."""
    bulge: float
    """How far the free edge stands out beyond where it touches the plates, as a fraction of the thickness."""
    crest: float
    """The height at which it stands out most, as a fraction of the thickness."""

    def radius_mm(self, sine: np.ndarray, cosine: np.ndarray) -> np.ndarray:
        """Return the greatest distance of the skin from the middle of the chest wall, at angles from the x axis."""
        double = 2 * sine * cosine
        ellipse = 1 / np.hypot(sine / self.half_width_mm, cosine / self.depth_mm)
        return ellipse * (1 + self.skew * double + self.fullness * double**2)

    def recess_mm(self, z: np.ndarray, thickness_mm: float) -> np.ndarray:
        """Return how far the skin at each height lies behind that."""
        return min(self.bulge * thickness_mm, _MOST_RECESS * self.depth_mm) * (2 * (z / thickness_mm - self.crest)) ** 2

    def volume_ml(self, thickness_mm: float) -> float:
        fractions = (np.arange(32) + 0.5) / 32
        angles = np.pi * (fractions[:, None] - 0.5)
        radii = self.radius_mm(np.sin(angles), np.cos(angles)) - self.recess_mm(thickness_mm * fractions, thickness_mm)
        return float(np.mean(radii**2) * np.pi / 2 * thickness_mm / 1000)

    def scaled(self, factor: float, narrowing: float = 1.0) -> "Shape":
        return replace(self, depth_mm=self.depth_mm * factor, half_width_mm=self.half_width_mm * factor * narrowing)


@dataclass(frozen=True)
class Chest:
    """What an oblique or lateral view shows besides the breast. Lengths are fractions of the breast's half width."""

    length: float
    """From the middle of the breast to the top of the image."""
    muscle_width: float
    """At the top of the image."""
    muscle_end: float
    """The y at which the muscle meets the chest wall's edge."""
    muscle_convexity: float
    tail_depth: float
    """Of the fat in front of the muscle, at the top of the image."""
    fold_depth_mm: float
    """Of the belly, under the breast. Below 0 none is imaged."""


@dataclass(frozen=True)
class Outline:
    """A breast's surface, as functions that are positive inside it and about as large as the distance to it."""

    shape: Shape
    thickness_mm: float | None
    """None for a hanging breast, whose shape is turned about the x axis."""
    chest: Chest | None = None

    def body(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The breast alone, without the plates. Here x counts from the muscle."""
        across = np.hypot(y, z) if self.thickness_mm is None else y
        distance = np.hypot(across, x := np.maximum(x, 1e-3))
        radius = self.shape.radius_mm(across / distance, x / distance)
        return radius - distance - (self.shape.recess_mm(z, self.thickness_mm) if self.thickness_mm else 0)

    def surface(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """All that is imaged, without the plates."""
        x = x - self.muscle_edge_mm(y)
        body = self.body(z, y, x)
        if self.chest is None or self.thickness_mm is None:
            return body
        recess, half_width = self.shape.recess_mm(z, self.thickness_mm), self.shape.half_width_mm
        tail = half_width * (self.chest.tail_depth + 0.3 * (self.chest.length - y / half_width)) - x - 0.8 * recess
        fold = self.chest.fold_depth_mm - x - 0.4 * recess
        with_tail = smooth_maximum(body, tail + np.minimum(y, 0), _TAIL_BLEND * max(half_width, self.shape.depth_mm))
        return smooth_maximum(with_tail, fold - np.maximum(y, 0), _FOLD_BLEND_MM)

    def muscle_edge_mm(self, y: np.ndarray) -> np.ndarray:
        """Return the x of the muscle's front, on which the breast rests."""
        if self.chest is None:
            return 0 * y
        chest, half_width = self.chest, self.shape.half_width_mm
        along = smooth_maximum((y / half_width - chest.muscle_end) / (chest.length - chest.muscle_end), 0, 0.15)
        return half_width * chest.muscle_width * along * (1 + chest.muscle_convexity * (1 - along))

    def muscle(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The muscle is a fold that is thickest at mid-height, and thins toward its front and its lower end."""
        if self.chest is None or self.thickness_mm is None:
            return np.full(np.broadcast(z, y, x).shape, -100, np.float32)
        edge = self.muscle_edge_mm(y)
        half_thickness = 0.21 * self.thickness_mm * np.sqrt(edge / (self.chest.muscle_width * self.shape.half_width_mm))
        height = np.abs(z - self.thickness_mm / 2) / (half_thickness + 1)
        return edge - 1 - x - (0.3 * edge + 4) * np.minimum(height, 3) ** 3

    def bounds_mm(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high corners of a box around the surface. The chest is cut off by it."""
        angles = np.linspace(-np.pi / 2, np.pi / 2, 91)
        radii = self.shape.radius_mm(np.sin(angles), np.cos(angles))
        y, x = radii * np.sin(angles), radii * np.cos(angles)
        low, high, depth = y.min() - 1, y.max() + 1, (x + self.muscle_edge_mm(y)).max() + 1
        if self.chest:
            low, high = low - _FOLD_LENGTH_MM, self.chest.length * self.shape.half_width_mm
            y, x = np.linspace(low, high, 40)[:, None], np.linspace(0, 2 * (depth + self.shape.half_width_mm), 300)
            crest = np.array(self.shape.crest * (self.thickness_mm or 0))
            depth = x[(self.surface(crest, y, x) > -2).any(axis=0)].max() + 1
        if self.thickness_mm is None:
            return np.array([-high, -high, 0]), np.array([high, high, depth])
        return np.array([0, low, 0]), np.array([self.thickness_mm, high, depth])

    def volume_ml(self) -> float:
        """Return the volume without the muscle, from a coarse grid."""
        low, high = self.bounds_mm()
        steps = (high - low) / (counts := (14, 56, 36))
        z, y, x = np.ix_(*(low[k] + steps[k] * (np.arange(counts[k]) + 0.5) for k in range(3)))
        solid, muscle = (np.clip(part(z, y, x) / steps.max() + 0.5, 0, 1) for part in (self.surface, self.muscle))
        return float((solid * (1 - muscle)).sum() * steps.prod() / 1000)

    def with_volume(self, volume_ml: float) -> "Outline":
        """Return it scaled between the plates, or for a hanging breast in all directions, to have a volume."""
        outline, power = self, 1 / 3 if self.thickness_mm is None else 0.46
        for _ in range(4):
            outline = replace(outline, shape=outline.shape.scaled((volume_ml / outline.volume_ml()) ** power))
        return outline


def smooth_maximum(first: np.ndarray, second: np.ndarray | float, width: float) -> np.ndarray:
    """Return the greater of two values, rounded off where they are within ``width`` of each other."""
    return np.maximum(first, second) + np.maximum(width - np.abs(first - second), 0) ** 2 / (4 * width)
