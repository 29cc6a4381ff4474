"""The baseline that thresholds a smoothed image, less the training cohort's mean."""

from itertools import product

import numpy as np
from scipy import ndimage, special

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.learning.background import fit_background, less_background, unramped
from deepvct.engine.learning.examples import Example, Predictor, Tensors, TrainingData
from deepvct.engine.learning.spec import Threshold
from deepvct.engine.progress import Progress

SMOOTHINGS_MM = (0.0, 1.0, 2.0, 4.0)
_MOST_CASES = 12
_VOXELS_A_CASE = 20_000


def fit(spec: Threshold, training_data: TrainingData) -> Tensors:
    """Choose the blurs with the best Dice on training cases, and turn its values into log-odds."""
    cases, choices = training_data.train[:_MOST_CASES], list(product(range(2), SMOOTHINGS_MM))
    rng, progress = (
        np.random.default_rng(training_data.seed),
        Progress(training_data.listener, training_data.stage, len(cases)),
    )
    values, truths, tensors = [], [], fit_background(training_data, spec.normalise)
    for example, truth in cases:
        voxels = rng.choice(np.flatnonzero(example.inside), _VOXELS_A_CASE)
        residue = less_background(tensors, example)
        values.append([_smoothed(example, residue, *choice).take(voxels) for choice in choices])
        truths.append(truth.take(voxels) > 0.5)
        progress.advance()
    fits = [calibrate(each, np.array(truths)) for each in np.swapaxes(values, 0, 1)]
    best = int(np.argmax([dice for dice, _ in fits]))
    return tensors | {
        "unramped": np.array(choices[best][0]),
        "smoothing_mm": np.array(choices[best][1]),
        "line": fits[best][1],
    }


def predictor(spec: Threshold, tensors: Tensors, device: str) -> Predictor:
    (slope, intercept), choice = tensors["line"], (tensors["unramped"].item(), tensors["smoothing_mm"].item())
    return lambda example: slope * _smoothed(example, less_background(tensors, example), *choice) + intercept


def _smoothed(example: Example, residue: np.ndarray, without_ramp: int, sigma_mm: float) -> np.ndarray:
    """The mean image has been taken away, or the breast's thinning edge would decide the result."""
    residue = unramped(residue, example.spacing_mm[1]) if without_ramp else residue
    return ndimage.gaussian_filter(residue, sigma_mm / np.array(example.spacing_mm), truncate=3)


def calibrate(values: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """A logistic regression on (cases, voxels), by Newton's method: its best mean Dice, and its slope and intercept."""
    mean, spread = float(values.mean()), float(values.std()) or 1.0
    design = np.stack([(values.ravel() - mean) / spread, np.ones(values.size)])
    line = np.zeros(2)
    for _ in range(10):
        chance = special.expit(line @ design)
        curvature = (design * (chance * (1 - chance))) @ design.T + np.eye(2)
        line += np.linalg.solve(curvature, design @ (truth.ravel() - chance) - line)
    log_odds = (line @ design).reshape(values.shape)
    counts = np.array([metrics.histogram(*case) for case in zip(log_odds, truth, strict=True)])
    dice = metrics.overlap_metrics(*metrics.confusion(counts))["dice"][:, metrics.best_level(counts)]
    return float(np.nansum(dice)), np.array([line[0] / spread, line[1] - line[0] * mean / spread])
