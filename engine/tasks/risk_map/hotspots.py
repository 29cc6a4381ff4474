"""The peaks of a map of the lesions' probability, and which lesions they find."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis.counts import ratio
from deepvct.engine.tasks.base import Prediction, Sample
from deepvct.engine.volume import Grid

BLUR_MM, HIT_MM, FALSE_PEAKS = 1.0, 1.0, 2
_APART_MM, _MOST_PEAKS = 7.0, 30
Cases = Sequence[tuple[Sample, Prediction]]


def find_peaks(hotspots: np.ndarray, allowed: np.ndarray, grid: Grid) -> list[list[float]]:
    """Return the y and x in mm and the height of the highest peaks of a (y, x) map. A plateau is one peak."""
    is_peak = hotspots == ndimage.maximum_filter(hotspots, round(_APART_MM / grid.spacing_mm[1]) | 1)
    plateaus, _ = ndimage.label(is_peak & allowed, np.ones((3, 3)))
    places = [
        pixels[len(pixels) // 2]
        for pixels in map(np.transpose, ndimage.value_indices(plateaus, ignore_value=0).values())
    ]
    highest = sorted(places, key=lambda place: -hotspots[tuple(place)])[:_MOST_PEAKS]
    return [
        [*(grid.origin_mm[1:] + place * grid.spacing_mm[1:]).tolist(), float(hotspots[tuple(place)])]
        for place in highest
    ]


def sensitivities(cases: Cases) -> list[float]:
    """Return the fraction of each case's lesions that is found, at `FALSE_PEAKS` false peaks an image."""
    heights = [_heights(*case) for case in cases]
    false = sorted((height for _, false_heights in heights for height in false_heights), reverse=True)
    lowest = false[allowed] if (allowed := FALSE_PEAKS * len(cases)) < len(false) else -1
    return [float(np.mean(np.greater(hits, lowest))) if hits else np.nan for hits, _ in heights]


def froc(cases: Cases) -> tuple[np.ndarray, np.ndarray]:
    """Return the false peaks an image, and the fraction of the lesions that is found with that many."""
    heights = [_heights(*case) for case in cases]
    hits, false = (np.array([height for pair in heights for height in pair[side]]) for side in (0, 1))
    cuts = np.sort(false)[::-1][: 8 * len(cases) + 1]
    return np.arange(len(cuts)) / len(cases), ratio((hits > cuts[:, None]).sum(axis=1), np.array(len(hits)))


def _heights(sample: Sample, prediction: Prediction) -> tuple[list[float], list[float]]:
    """Return the height of each lesion's best peak, or -1; and the heights of the peaks that lie in no lesion."""
    peaks, lesions = np.reshape(prediction.metadata["peaks"], (-1, 3)), sample.metadata["lesions"]
    hits = [np.hypot(*(peaks[:, :2] - lesion["shadow_mm"]).T) <= lesion["radius_mm"] + HIT_MM for lesion in lesions]
    false = ~np.any(hits, axis=0) if hits else np.ones(len(peaks), bool)
    return [peaks[hit, 2].max(initial=-1) for hit in hits], peaks[false, 2].tolist()
