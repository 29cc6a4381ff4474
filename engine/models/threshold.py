"""The baseline that thresholds a smoothed image, less the training cohort's mean."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.calibration import platt_scaling
from deepvct.engine.models.background import fit_background, less_background, misfit, unramped
from deepvct.engine.models.base import Learner
from deepvct.engine.models.breast_volume import BreastVolume, as_predictor, is_breast_volume, labelled_volume
from deepvct.engine.models.data import Example, OutputSpec, Predictor, Runtime, Tensors, TrainingData
from deepvct.engine.models.unet.settings import NORMALISE
from deepvct.engine.progress import Progress
from deepvct.engine.spec import setting

SMOOTHINGS_MM = (0.0, 1.0, 2.0, 4.0)
_MOST_CASES = 12
_VOXELS_PER_CASE = 20_000


class Threshold(Learner):
    """A baseline: the best threshold on the smoothed image, with or without its ramp, less the cohort's mean."""

    kind: Literal["threshold"] = "threshold"
    normalise: bool = setting(True, NORMALISE, neutral=False)

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return is_breast_volume(output)

    def fit(self, data: TrainingData[Example]) -> Tensors:
        """Choose the blur with the best Dice on training cases, and calibrate its values."""
        volumes = data.mapped(labelled_volume)
        cases, choices = volumes.train[:_MOST_CASES], list(product(range(2), SMOOTHINGS_MM))
        rng, progress = np.random.default_rng(data.seed), Progress(data.listener, data.stage, len(cases))
        values, truths, weights = [], [], fit_background(volumes, self.normalise)
        for volume, truth in cases:
            voxels = rng.choice(np.flatnonzero(volume.inside), _VOXELS_PER_CASE)
            residue = less_background(weights, volume)
            values.append([_smoothed(volume, residue, *choice).take(voxels) for choice in choices])
            truths.append(truth.take(voxels) > 0.5)
            progress.advance()
        fits = [_calibrated(scores, np.array(truths)) for scores in np.swapaxes(values, 0, 1)]
        best = int(np.argmax([dice for dice, _ in fits]))
        without_ramp, smoothing_mm = map(np.array, choices[best])
        return weights | {"unramped": without_ramp, "smoothing_mm": smoothing_mm, "line": fits[best][1]}

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        (slope, intercept), choice = weights["line"], (weights["unramped"].item(), weights["smoothing_mm"].item())
        return as_predictor(
            lambda volume: slope * _smoothed(volume, less_background(weights, volume), *choice) + intercept
        )

    def departures(self, weights: Tensors, cases: Sequence[Example]) -> list[float | None]:
        return [misfit(weights, labelled_volume(case)[0]) for case in cases]


def _smoothed(volume: BreastVolume, residue: np.ndarray, without_ramp: int, sigma_mm: float) -> np.ndarray:
    """The mean image has been taken away, or the breast's thinning edge would decide the result."""
    residue = unramped(residue, volume.spacing_mm[1]) if without_ramp else residue
    return ndimage.gaussian_filter(residue, sigma_mm / np.array(volume.spacing_mm), truncate=3)


def _calibrated(scores: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the best summed Dice of (cases, voxels) scores, and their line to log-odds."""
    line = platt_scaling(scores, truth)
    counts = np.array([metrics.histogram(*case) for case in zip(line[0] * scores + line[1], truth, strict=True)])
    dice = metrics.overlap_metrics(*metrics.confusion(counts))["dice"][:, metrics.best_level(counts)]
    return float(np.nansum(dice)), line
