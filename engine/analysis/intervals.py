"""95% intervals over phantoms, and over training seeds where there are several. Voxels are never taken as independent.

Phantoms and seeds are resampled by leaving one out at a time, which for a mean is the two-way analysis of variance of
multi-reader studies (Dorfman, Berbaum and Metz), with seeds for readers. The two variances have very different degrees
of freedom, so each brings its own Student's t, weighted as Cochran and Cox did.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from deepvct.engine.analysis import counts as metrics

Bounds = tuple[float, float]
"""The lowest and the highest value that a metric can take."""
_LEAST_P = 1e-100
_MOST_PHANTOMS = 100_000


class Estimate(NamedTuple):
    """A value and its 95% interval from ``n`` phantoms. The value is NaN with none, and the interval with under two."""

    value: float
    ci_low: float
    ci_high: float
    n: int


class Spread(NamedTuple):
    """The variance of a mean, split into a part due to training seeds and a part due to phantoms."""

    by_seed: float
    by_phantom: float
    seeds: int
    phantoms: int

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        """Estimate both parts from (seeds, phantoms) values. Their interaction is included in the seeds' part."""
        seeds, phantoms = values.shape
        if phantoms < 2:
            return cls(np.nan, np.nan, seeds, phantoms)
        by_phantom = float(values.mean(axis=0).var(ddof=1) / phantoms)
        if seeds == 1:
            return cls(0.0, by_phantom, seeds, phantoms)
        interaction = float((values - values.mean(axis=0)).var(axis=1, ddof=1).sum() / (seeds - 1) / values.size)
        return cls(float(values.mean(axis=1).var(ddof=1) / seeds), max(by_phantom - interaction, 0), seeds, phantoms)

    def reach(self, level: float = 0.05) -> float:
        """Return the half-width of the two-sided confidence interval at the significance ``level``."""
        if not (total := self.by_seed + self.by_phantom) > 0:
            return total
        counts = np.maximum(np.subtract([self.seeds, self.phantoms], 1), 1)
        return float(-special.stdtrit(counts, level / 2) @ [self.by_seed, self.by_phantom] / np.sqrt(total))

    def p_value(self, difference: float) -> float:
        """Return the two-sided p-value: the level at which the interval around ``difference`` just touches zero."""
        if np.isnan(difference + self.by_phantom):
            return np.nan
        if abs(difference) <= self.reach(1 - 1e-9):
            return 1.0
        if abs(difference) >= self.reach(_LEAST_P):
            return _LEAST_P
        return float(np.exp(optimize.brentq(lambda x: self.reach(np.exp(x)) - abs(difference), np.log(_LEAST_P), 0)))


def defined(values: np.ndarray) -> np.ndarray:
    """Return (..., phantoms) values without the phantoms for which any value is NaN."""
    return values[..., ~np.isnan(values.reshape(-1, values.shape[-1])).any(axis=0)]


def mean_estimate(values: np.ndarray, bounds: Bounds = (-np.inf, np.inf)) -> Estimate:
    """Return the mean of (seeds, phantoms) values and its interval, over the phantoms for which it is defined."""
    if not (values := defined(values)).size:
        return Estimate(np.nan, np.nan, np.nan, 0)
    return _around(float(values.mean()), values, bounds)


def pooled_auc_estimate(counts: np.ndarray) -> Estimate:
    """Return the AUC of all voxels pooled, with its interval, from (seeds, phantoms, 2, levels) histograms."""
    if np.isnan(value := float(metrics.auc(counts.sum(axis=1)).mean())):
        return Estimate(value, value, value, 0)
    return _around(value, pseudovalues(metrics.auc, counts), (0, 1))


def roc_band(counts: np.ndarray, fpr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limits of the pooled ROC curve's true positive rate at each ``fpr``.

    ``counts`` holds (seeds, phantoms, 2, levels) histograms.
    """

    def rates(pooled: np.ndarray) -> np.ndarray:
        x, y = (np.append(0, rate[::-1]) for rate in metrics.roc(pooled))
        return np.interp(fpr, x, y)

    values = pseudovalues(rates, counts)
    half_width = np.array([Spread.of(values[..., k]).reach() for k in range(len(fpr))])
    return np.clip(values.mean(axis=(0, 1)) - half_width, 0, 1), np.clip(values.mean(axis=(0, 1)) + half_width, 0, 1)


def pseudovalues(statistic: Callable[[np.ndarray], np.ndarray], counts: np.ndarray) -> np.ndarray:
    """Return (seeds, phantoms, ...) jackknife pseudovalues of a statistic, centred on its pooled value for each seed.

    ``counts`` is (seeds, phantoms, ...), and ``statistic`` is applied to its sums over phantoms.
    """
    values = []
    for seed, total in zip(counts, counts.sum(axis=1), strict=True):
        without = np.array([statistic(total - phantom) for phantom in seed])
        values.append(statistic(total) + (len(seed) - 1) * (without.mean(axis=0) - without))
    return np.array(values)


def phantoms_needed(differences: np.ndarray, wanted: float, power: float = 0.8) -> float:
    """Return the number of test phantoms needed to detect a true difference of ``wanted`` at the 5% level.

    ``differences`` are paired, as (seeds, phantoms), and the number of seeds stays the same. The result is infinite if
    training noise alone is too large, and NaN with fewer than two phantoms.
    """
    seeds, phantoms = differences.shape
    if phantoms < 2:
        return np.nan
    spread = Spread.of(differences)
    phantom_variance = float(differences.mean(axis=0).var(ddof=1))
    seed_variance = max(spread.by_seed + spread.by_phantom - phantom_variance / phantoms, 0)

    def smallest(count: int) -> float:
        projected = Spread(seed_variance, phantom_variance / count, seeds, count)
        return projected.reach() + projected.reach(2 * (1 - power))

    low, high = 1, _MOST_PHANTOMS
    if smallest(high) > abs(wanted):
        return np.inf
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if smallest(middle) > abs(wanted) else (low, middle)
    return high


def _around(value: float, values: np.ndarray, bounds: Bounds) -> Estimate:
    half_width = Spread.of(values).reach()
    low, high = np.clip([value - half_width, value + half_width], *bounds).tolist()
    return Estimate(value, low, high, values.shape[1])


def auc_pseudovalues(scores: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a jackknife pseudovalue of the AUC for each distinct group, in sorted order. Their mean is the AUC.

    ``scores``, ``truth`` and ``groups`` have one entry per case.
    """
    names, index = np.unique(groups, return_inverse=True)
    counts = np.array([np.bincount(index[truth == kind], minlength=len(names)) for kind in (0, 1)], float)
    wins, within_group = np.zeros(len(scores)), np.zeros(len(names))
    for kind in (0, 1):
        others, class_scores = np.sort(scores[truth != kind]), scores[truth == kind]
        below = (np.searchsorted(others, class_scores, "left") + np.searchsorted(others, class_scores, "right")) / 2
        wins[truth == kind] = below if kind else len(others) - below
    for group in np.flatnonzero(counts.all(axis=0)):
        high, low = (scores[(index == group) & (truth == kind)] for kind in (1, 0))
        within_group[group] = (1 + np.sign(high[:, None] - low)).sum() / 2
    total, sizes = wins.sum() / 2, counts.sum(axis=1)
    without = metrics.ratio(total - np.bincount(index, wins) + within_group, (sizes[:, None] - counts).prod(axis=0))
    auc = metrics.ratio(np.asarray(total), sizes.prod())
    # A group that holds all of one class cannot be left out, so the full AUC stands in for that estimate.
    without = np.where(np.isnan(without), auc, without)
    return auc + (len(names) - 1) * (without.mean() - without)
