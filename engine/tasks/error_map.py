"""One class of one prediction beside its truth: what the review shows at any threshold."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.tasks.findings import OUTCOME_COLOURS, OUTCOMES, TRUTH_COLOUR, View, as_scale
from deepvct.engine.volume import Grid, Volume

_SCALE_STEPS = as_scale(metrics.PROBABILITIES)


def outcomes(predicted: np.ndarray, truth: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return each voxel's index in `OUTCOMES`. What is not scored counts as a true negative, and is drawn clear."""
    return np.array([0, 2, 3, 1], np.uint8)[predicted.view(np.uint8) + 2 * truth.view(np.uint8)] * inside


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """All its arrays are (z, y, x), on the grid that was scored."""

    name: str
    """Of the class."""
    image: Volume
    window: tuple[float, float]
    truth: np.ndarray
    inside: np.ndarray
    levels: np.ndarray
    """Of the model's log-odds; see `analysis.counts`."""
    threshold: float
    """The probability that was fixed on the validation cases."""
    flattened: tuple[Volume, tuple[float, float]] | None = None
    """The image less its slow background, with its window, if that shows more."""
    projections: Volume | None = None
    has_scale: bool = True

    @property
    def grid(self) -> Grid:
        return self.image.grid

    @functools.cached_property
    def overlays(self) -> tuple[Volume, Volume]:
        """The truth and the confidence, which no threshold changes."""
        truth, confidence = (self.truth & self.inside).view(np.uint8), _SCALE_STEPS[self.levels] * self.inside
        return Volume(truth, self.grid), Volume(confidence, self.grid)

    def outcomes(self, threshold: float) -> np.ndarray:
        return outcomes(self.levels >= metrics.level_at(threshold), self.truth, self.inside)

    def views(self, threshold: float | None = None, flatten: bool = True, **more: Any) -> list[View]:
        """Return the image, the truth, the errors and the confidence. ``more`` sets fields of each `View`."""
        grey, window = self.flattened if flatten and self.flattened else (self.image, self.window)
        errors = Volume(self.outcomes(threshold or self.threshold), self.grid)
        common: dict[str, Any] = {"planes": (self.grid.shape[0] // 2,), "has_scale": self.has_scale} | more
        return [
            View("Image", grey, window, **common),
            View("Truth", grey, window, self.overlays[0], {self.name: TRUTH_COLOUR}, **common),
            View("Errors", grey, window, errors, OUTCOME_COLOURS, **common),
            View("Confidence", grey, window, self.overlays[1], **common),
        ]

    def largest_error(self, threshold: float) -> tuple[int, ...] | None:
        """Return the deepest voxel of the largest connected false positive or false negative."""
        errors, best, place = self.outcomes(threshold), 0, None
        for kind in ("FP", "FN"):
            regions, count = ndimage.label(errors == OUTCOMES.index(kind))
            sizes = np.bincount(regions.ravel())[1:]
            if count and sizes.max() > best:
                best, box = int(sizes.max()), ndimage.find_objects(regions, sizes.argmax() + 1)[-1]
                depth = ndimage.distance_transform_edt(
                    np.pad(regions[box] == sizes.argmax() + 1, 1), self.grid.spacing_mm
                )
                deepest = np.unravel_index(depth.argmax(), depth.shape)
                place = tuple(int(at - 1 + part.start) for at, part in zip(deepest, box, strict=True))
        return place
