"""Finding the heights at which projections come into focus, which tests their geometry without any marker."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, signal

from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.kernels.device import CPU
from deepvct.engine.kernels.shadows import sum_shadows
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.volume import Grid

_MOST_VIEWS = 9
_STEP_MM = 2.0
_FINEST_MM = 0.5
_LEAST_AGREEING = 0.65
"""The fraction of the views that must show an edge at the same place, which noise does not reach by chance."""
_NOISE_MEDIANS = 4.0
"""Edges weaker than this multiple of the median edge are removed as noise, which would otherwise hide a lone bead."""
_LEAST_PROMINENCE = 0.3
"""As a fraction of a peak's energy. Simulated breasts give 0.5 to 0.8, and wrong orientations mostly under 0.25."""


@dataclass(frozen=True, eq=False)
class Focus:
    """The heights above the detector at which the views' edges coincide, and how well they do at each."""

    heights_mm: np.ndarray
    prominences: np.ndarray

    @property
    def strength(self) -> float:
        """The greatest prominence, or 0 if nothing comes into focus."""
        return float(self.prominences.max(initial=0))

    @property
    def sharpest_mm(self) -> float:
        """The height of the most prominent peak."""
        return float(self.heights_mm[self.prominences.argmax()])

    def within(self, low_mm: float, high_mm: float) -> float:
        """Return the total prominence of the peaks between two heights."""
        return float(self.prominences[(self.heights_mm >= low_mm) & (self.heights_mm <= high_mm)].sum())


def focus_of_readings(projections: Projections, top_mm: float) -> dict[tuple[bool, bool], Focus]:
    """Return the `Focus` up to ``top_mm`` for each orientation, keyed by (images transposed, sweep reversed).

    Edges across the sweep are back-projected into each plane, and their energy peaks where they coincide. With a
    reversed sweep they would coincide under the detector, and the detector's fixed pattern coincides at the detector
    itself, so neither gives a peak.
    """
    views = projections.views
    chosen = np.argsort(views.source[:, 1])[np.unique(np.linspace(0, len(views) - 1, _MOST_VIEWS).round().astype(int))]
    views = views[chosen]
    # Keep only the details that are coarse enough to stay in focus from one plane to the next.
    detail_mm = max(_FINEST_MM, 0.6 * _STEP_MM * np.ptp(views.source[:, 1] / views.source[:, 0]))
    subset = Projections([projections.counts[k] for k in chosen], [projections.flat[k] for k in chosen], views)
    integrals = line_integrals(subset, max(1, int(detail_mm / views.pixel_mm)))
    level, sigma = integrals.views, max(1, detail_mm / integrals.views.pixel_mm)
    # The square root of the transmission has the same quantum noise everywhere, even behind a collimator.
    roots, focus_by_reading = np.exp(-integrals.values / 2), {}
    for is_transposed in (False, True):
        images = roots.mT if is_transposed else roots
        edges = ndimage.gaussian_filter(images, (0, sigma, sigma), order=(0, 1, 0), mode="nearest")
        # A collimator's edge runs from side to side, and would outweigh the breast's.
        edges -= np.median(edges, axis=2, keepdims=True)
        noise = _NOISE_MEDIANS * np.median(np.abs(edges[:, ::2, ::2]))
        edges -= edges.clip(-noise, noise)
        if is_transposed:
            level = ProjectionGeometry.level(
                level.source, (-edges.shape[1] * level.pixel_mm / 2, 0), level.pixel_mm, edges.shape[1:]
            )
        for is_reversed in (False, True):
            reading = replace(level, source=level.source * (1, -1, 1)) if is_reversed else level
            focus_by_reading[is_transposed, is_reversed] = _focus(np.ascontiguousarray(edges), reading, top_mm)
    return focus_by_reading


def _focus(edges: np.ndarray, views: ProjectionGeometry, top_mm: float) -> Focus:
    planes = int(min(top_mm, 0.8 * views.source[:, 0].min()) / _STEP_MM)
    spacing = (_STEP_MM, views.pixel_mm, 2 * views.pixel_mm)
    grid = Grid.from_corner((planes, views.shape[0], max(1, views.shape[1] // 2)), spacing, views.corner[0])
    heights = grid.centres_mm(0)
    maps = views.plane_maps(grid).swapaxes(0, 1)
    volume = sum_shadows(edges, maps, grid.shape[1:], CPU)
    # A higher plane holds the same shadow on fewer voxels.
    energy = np.einsum("zyx,zyx->z", volume, volume) / (1 - heights / views.source[:, 0].mean()) ** 2
    peaks, measured = signal.find_peaks(energy, prominence=0)
    is_clear = measured["prominences"] > _LEAST_PROMINENCE * energy[peaks]
    if is_clear.any():
        agreeing = np.abs(sum_shadows(np.sign(edges), maps[peaks], grid.shape[1:], CPU)).max(axis=(1, 2))
        is_clear &= agreeing >= _LEAST_AGREEING * len(views)
    return Focus(heights[peaks[is_clear]], measured["prominences"][is_clear])
