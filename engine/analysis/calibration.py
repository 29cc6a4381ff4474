"""Calibrating scores by Platt scaling."""

import numpy as np
from scipy import special


def platt_scaling(scores: np.ndarray, truth: np.ndarray, least_slope: float = -np.inf) -> np.ndarray:
    """Return the slope and the intercept that turn scores into log-odds, by a ridge logistic regression.

    ``truth`` is true and false, in the shape of ``scores``. ``least_slope`` is in log-odds per standard deviation.
    """
    mean, spread = float(scores.mean()), float(scores.std()) or 1.0
    design = np.stack([(scores.ravel() - mean) / spread, np.ones(scores.size)])
    line = np.zeros(2)
    for _ in range(10):
        probability = special.expit(line @ design)
        curvature = (design * (probability * (1 - probability))) @ design.T + np.eye(2)
        line += np.linalg.solve(curvature, design @ (truth.ravel() - probability) - line)
    slope = max(line[0], least_slope)
    return np.array([slope / spread, line[1] - slope * mean / spread])
