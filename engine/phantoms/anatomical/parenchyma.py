"""Where a breast at rest is glandular, and what its gland looks like."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepvct.engine.kernels import anatomy as kernel
from deepvct.engine.kernels.tiles import CELLS, GRAIN_SIDE, SMOOTH_PERIOD, from_wall, smooth_noise
from deepvct.engine.phantoms.anatomical.population import Breast, Stream
from deepvct.engine.phantoms.anatomical.pose import semi_axes_mm
from deepvct.engine.phantoms.anatomical.style import Style, draw_style

LAW_RANGE = (-14.0, 6.0)
"""The glandularities of the first and the last row of the kernel's law."""
_USUAL_RADIUS_MM, _USUAL_LENGTH_MM = 63.0, 80.0
_CURVING, _FANNING = 0.24, 0.34
"""How much the tissue's lines bend toward the nipple, and the power by which its cells narrow there."""
_LEANING = 0.2
"""The tissue's lines follow only a part of the outline's skew, so at rest they lean against it."""
_ELONGATIONS = np.array([1.4, 1.4, 1.4, 1.7])
"""Of the three sizes of lobule and of the grain."""
_PIT_ELONGATION = 1.2
_PATCH_MM = np.array([8 * 1.7, 8, 8])
"""The blur of the broadest patches of gland, along the tissue's lines and across them."""
_REACH_SLOPES = (1.1, 0.73, 0.62)
"""How fast the logarithm of the gland's reach rises with glandularity, for each size of lobule."""
_HALF_LIGAMENT_MM, _WISPS = 0.046, 0.69
_FULLY_FIBROUS = 0.15
"""A breast of less than this density has less connective tissue too."""
_BROAD_WARP, _FINE_WARP, _BROAD, _MEDIUM, _FINE, _FIBRES, _TILES = range(7)


@dataclass(frozen=True, eq=False)
class Parenchyma:
    """Points are (3, ...) arrays of z, y and x at rest, in mm."""

    semi_axes_mm: np.ndarray
    density: float
    style: Style
    shared_offset: np.ndarray
    """Into the tile of noise, for the broad pattern that her two breasts have in common."""
    offsets: np.ndarray
    """This breast's own, as fractions of a tile."""

    @classmethod
    def of(cls, breast: Breast) -> "Parenchyma":
        shared, offsets = breast.rng(Stream.STYLE, is_shared=True), breast.rng(Stream.OFFSETS).random((_TILES + 4, 3))
        return cls(semi_axes_mm(breast), breast.density, draw_style(shared), shared.random(3), offsets)

    def flow(self, points: np.ndarray) -> np.ndarray:
        """Return the tissue's own coordinates in mm. The lines of the first meet at the nipple."""
        (z, y, x), length = points, float(self.semi_axes_mm[2])
        y = y + _LEANING * (length - x)
        along = np.sqrt((length + 3 - x) ** 2 + _CURVING * (y * y + z * z))
        fan = (along / length + 0.04) ** _FANNING
        broad, fine = _noise(points, 6.0, self.offsets[_BROAD_WARP]), _noise(points, 1.8, self.offsets[_FINE_WARP])
        warp = self.style.broad_warp_mm * broad[:3] + self.style.fine_warp_mm * fine[:3]
        return np.stack([along, y / fan, z / fan]) + warp

    def glandularity(self, points: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """Return a score that is near 0 in the gland's core, and falls in the fat under the skin and at the chest."""
        style, (radius, _, length) = self.style, self.semi_axes_mm.tolist()
        depth_mm = radius * (1 - np.sqrt((points[0] ** 2 + points[1] ** 2) / radius**2 + (points[2] / length) ** 2))
        near_nipple, at_nipple = np.exp(-flow[0] / 22), np.exp(-((flow[0] / 13) ** 2))
        layer_mm = style.under_skin_mm * (1 - 0.8 * near_nipple) * radius / _USUAL_RADIUS_MM
        score = -2.6 * np.exp(np.minimum(-depth_mm / layer_mm, 1.2)) * (1 - at_nipple)
        score -= 2.6 * np.exp(np.minimum(-points[2] / (style.behind_mm * length / _USUAL_LENGTH_MM), 1))
        z, y = self._off_axis(points)
        score -= np.minimum(style.vertical_fall * z * z + style.sideways_fall * y * y, 5)
        score += style.behind_nipple * near_nipple + 2.4 * at_nipple
        shared, own = (_noise(flow, _PATCH_MM, offset)[0] for offset in (self.shared_offset, self.offsets[_BROAD]))
        score += style.broad_patches * (0.8 * shared + 0.6 * own)
        score += style.medium_patches * _noise(flow, 0.4 * _PATCH_MM, self.offsets[_MEDIUM])[0]
        return score + style.fine_patches * _noise(flow, 0.19 * _PATCH_MM, self.offsets[_FINE])[0]

    def earliness(self, points: np.ndarray) -> np.ndarray:
        """Return a score for (3, n) points that is highest where gland appears first as the density rises."""
        flow, tiling = self.flow(points), self.tiling()[0]
        walls = from_wall(flow.T * tiling[:3] + tiling[3:])
        return self.glandularity(points, flow) - np.log(walls + 0.02) / _REACH_SLOPES[0]

    def fibrosity(self, points: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """Return how much connective tissue the fat holds, which is about 1 near the axis. Below 0 there is none."""
        z, y = self._off_axis(points)
        central = np.exp(-6.0 * z * z - 0.8 * y * y) + 0.03
        return central * (1 + 0.53 * _noise(flow, (6, 3, 3), self.offsets[_FIBRES])[0])

    def tiling(self) -> np.ndarray:
        """Return the kernel's (5, 6) scales and offsets."""
        style = self.style
        sizes_mm = np.array([style.large_lobule_mm, style.medium_lobule_mm, style.small_lobule_mm, style.grain_mm])
        scales = 1 / (sizes_mm[:, None] * np.column_stack([_ELONGATIONS * style.elongation, np.ones((4, 2))]))
        offsets = self.offsets[_TILES:] * np.array([[CELLS], [CELLS], [CELLS], [GRAIN_SIDE]])
        pits = [*(1 / (style.pit_spacing_mm * np.array([_PIT_ELONGATION, 1, 1]))), style.pit_radius, 0, 0]
        return np.vstack([np.hstack([scales, offsets]), pits])

    def law(self, level: float) -> np.ndarray:
        """Return the kernel's table of how tissue follows from glandularity, to which ``level`` is added."""
        score, style = np.linspace(*LAW_RANGE, kernel.LAW_ROWS) + level, self.style
        law = np.empty((kernel.LAW_ROWS, kernel.LAW_COLUMNS))
        for size, reach in enumerate((style.large_reach, style.medium_reach, style.small_reach)):
            law[:, kernel.WALLS + size] = reach * np.exp(_REACH_SLOPES[size] * np.minimum(score, 8))
        # Far from the gland not even the lobules' corners hold any.
        law[:, kernel.WALLS] -= 0.02 * np.maximum(-2.5 - score, 0)
        # At the lowest levels the connective tissue fades too, so that any density can be met.
        fibres = np.interp(level, (-5, -1.5), (0, 1)) * min(1, self.density / _FULLY_FIBROUS) ** 0.7
        half_wall = fibres * style.fibres * _HALF_LIGAMENT_MM / style.large_lobule_mm
        law[:, kernel.COOPER] = half_wall * np.interp(score, (-3, 0), (1, 1.4))
        law[:, kernel.SEPTUM] = half_wall * style.septa * np.clip(score + 2, 0.87, 2)
        law[:, kernel.WISPS] = fibres * np.sqrt(style.fibres) * _WISPS
        law[:, kernel.GRAIN_BIAS] = 0.9 * score + 0.095
        law[:, kernel.GRAIN_FLOOR] = style.grain_floor
        law[:, kernel.NODULE_BIAS] = np.interp(score, (-1.5, 1.1), (-0.75, -0.6))
        law[:, kernel.NODULE_GAIN] = np.interp(score, (-2, -0.5), (0, style.nodules))
        return law

    def _off_axis(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return z and y from the gland's axis, as fractions of about the breast's radius there."""
        radius, _, length = self.semi_axes_mm.tolist()
        behind = np.clip(1 - points[2] / length, 0, 1)
        radius = radius * np.sqrt(1.15 - (1 - behind) ** 2)
        return points[0] / radius - self.style.upward * behind, points[1] / radius - self.style.outward * behind


def _noise(points: np.ndarray, blur_mm: Any, offset: np.ndarray) -> np.ndarray:
    """Return four Gaussian fields of unit variance, with one blur or one for each axis, from a place in the tile."""
    scale, shift = (np.asarray(part, np.float32).reshape(-1, *[1] * (points.ndim - 1)) for part in (blur_mm, offset))
    return smooth_noise(points / scale + SMOOTH_PERIOD * shift)
