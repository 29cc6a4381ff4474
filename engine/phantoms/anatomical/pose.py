"""One breast in one view, and the map between that and the breast at rest.

At rest the breast is half an ellipsoid, with z toward the head and y toward the outer side. All anatomy is defined
there. The map carries each section parallel to the chest wall to a section at rest: it is centred, stretched to be
round, has its corners turned in, and is rotated by the view's angle. Every step keeps volumes exactly, and has an
inverse. No mechanics are solved.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from deepvct.engine.phantoms.anatomical.outline import Chest, Outline
from deepvct.engine.phantoms.anatomical.population import Breast, Stream

VIEW_ANGLES_DEG = {"CC": 0.0, "MLO": 45.0, "ML": 90.0}
_OBLIQUE_NARROWING = 0.84
_CORNERS = 0.24
"""By how much a compressed section's squared radius varies round it, once it has been stretched to be round."""
_SECTIONS = 24


@dataclass(frozen=True, eq=False)
class Pose:
    """Points are (3, ...) arrays in the frame of `Outline`."""

    outline: Outline
    angle: float
    depths_mm: np.ndarray
    """The x of some sections, counted from the muscle. The other arrays have a value for each."""
    rest_depths_mm: np.ndarray
    centres_mm: np.ndarray
    """(2, sections): their z and y."""
    stretches: np.ndarray
    """(2, sections): the factors along z and y."""
    corners: np.ndarray

    def to_rest(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return where points of the posed breast lie at rest."""
        rest_x, centres, stretches, corners = self._section(x - self.outline.muscle_edge_mm(y))
        z, y = (z - centres[0]) * stretches[0], (y - centres[1]) * stretches[1]
        angle = np.arctan2(z, y)
        radius = np.hypot(z, y) / np.sqrt(1 - corners * np.cos(4 * angle))
        angle = angle - corners / 4 * np.sin(4 * angle) + self.angle
        return np.stack(np.broadcast_arrays(radius * np.sin(angle), radius * np.cos(angle), rest_x))

    def from_rest(self, points: np.ndarray) -> np.ndarray:
        """Undo `to_rest`."""
        x = np.interp(points[2], self.rest_depths_mm, self.depths_mm)
        _, centres, stretches, corners = self._section(x)
        angle = turned = np.arctan2(points[0], points[1]) - self.angle
        for _ in range(8):
            angle = turned + corners / 4 * np.sin(4 * angle)
        radius = np.hypot(points[0], points[1]) * np.sqrt(1 - corners * np.cos(4 * angle))
        z, y = radius * np.sin(angle) / stretches[0] + centres[0], radius * np.cos(angle) / stretches[1] + centres[1]
        return np.stack([z, y, x + self.outline.muscle_edge_mm(y)])

    def _section(self, x: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray], np.ndarray]:
        tables = (self.rest_depths_mm, *self.centres_mm, *self.stretches, self.corners)
        values = [np.interp(x, self.depths_mm, table).astype(x.dtype) for table in tables]
        return values[0], values[1:3], values[3:5], values[5]


def semi_axes_mm(breast: Breast) -> np.ndarray:
    """Return the z, y and x semi-axes of the breast at rest. One that is deep in CC is long at rest."""
    elongation = 1.25 * (breast.shape.depth_mm / breast.shape.half_width_mm) ** 0.8
    radius = np.cbrt(1500 * breast.volume_ml / (np.pi * elongation))
    return radius * np.array([1, 1, elongation])


def pose_of(breast: Breast, view: str, thickness_mm: float | None) -> Pose:
    """Return a breast compressed in a view, or with no thickness hanging."""
    radius, _, length = semi_axes_mm(breast)
    shape, chest = breast.shape, None
    if thickness_mm is None:
        shape = replace(shape, depth_mm=length, half_width_mm=radius, skew=0.0)
    elif view != "CC":
        draws = breast.rng(Stream.CHEST, is_shared=True).uniform(-1, 1, 8) * 0.8 + breast.rng(Stream.CHEST).uniform(
            -0.2, 0.2, 8
        )
        # The breast sags, so its lower side is the fuller.
        shape = replace(
            shape.scaled(1, _OBLIQUE_NARROWING), skew=-0.13 + 0.06 * draws[0], fullness=0.03 * draws[1] - 0.03
        )
        muscle_width = (0.55 + 0.17 * draws[3]) * (1 if view == "MLO" else 0.5)
        lengths = (1.5 + 0.12 * draws[2], muscle_width, -0.1 + 0.25 * draws[4], 0.15 + 0.3 * draws[5])
        chest = Chest(*lengths, tail_depth=0.16 + 0.07 * draws[6], fold_depth_mm=4 + 7 * draws[7])
    outline = Outline(shape, thickness_mm, chest).with_volume(breast.volume_ml)
    return _fitted(outline, float(np.radians(VIEW_ANGLES_DEG[view])) if thickness_mm else 0.0, length)


def _fitted(outline: Outline, angle: float, rest_length_mm: float) -> Pose:
    """Return the pose whose map carries each section of an outline's body near to that of the breast at rest."""
    low, high = outline.bounds_mm()
    z, y = (np.linspace(low[k], high[k], 2 * count + 1)[1::2] for k, count in enumerate((32, 80)))
    z, y = z[:, None, None], y[:, None]
    probes = np.linspace(0, high[2], 200)
    tip_mm = probes[(outline.body(z[::2], y[::2], probes) > 0).any(axis=(0, 1))].max()
    x = (np.arange(_SECTIONS) + 0.5) / _SECTIONS * tip_mm
    inside = np.clip(outline.body(z, y, x) / 2 + 0.5, 0, 1)
    areas = inside.sum(axis=(0, 1))
    means = [(inside * axis).sum(axis=(0, 1)) / areas for axis in (z, y)]
    variances = [
        (inside * (axis - mean) ** 2).sum(axis=(0, 1)) / areas for axis, mean in zip((z, y), means, strict=True)
    ]
    # A fraction t of the way to its tip, a half ellipsoid holds (3 t - t³) / 2 of its volume.
    held = (np.cumsum(areas) - areas / 2) / areas.sum()
    rest_x = Polynomial.fit([0, *x, tip_mm], rest_length_mm * 2 * np.sin(np.arcsin([0, *held, 1]) / 3), 3)
    depths = np.linspace(-150, tip_mm + 50, 801)
    within = depths.clip(0, tip_mm)
    slopes = rest_x.deriv()(within)
    aspects = np.exp(Polynomial.fit(x, np.log(variances[1] / variances[0]) / 4, 3)(within))
    return Pose(
        outline,
        angle,
        depths,
        rest_depths_mm=rest_x(within) + slopes * (depths - within),
        centres_mm=np.array([Polynomial.fit(x, mean, 3)(within) for mean in means]),
        stretches=np.array([aspects, 1 / aspects]) / np.sqrt(slopes),
        corners=_CORNERS * (1 - (within / tip_mm) ** 6) * (outline.thickness_mm is not None),
    )
