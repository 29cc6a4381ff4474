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
"""The least and the greatest value that a figure can have."""
_LEAST_P = 1e-100
_MOST_PHANTOMS = 100_000


class Estimate(NamedTuple):
    """NaN stands for undefined: a value with no phantom, or an interval with fewer than two."""

    value: float
    ci_low: float
    ci_high: float
    n: int


class Spread(NamedTuple):
    """The variance of a mean, in two parts."""

    by_seed: float
    by_phantom: float
    seeds: int
    phantoms: int

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        """From (seeds, phantoms) values. What varies with both together is in the seeds' part."""
        seeds, phantoms = values.shape
        if phantoms < 2:
            return cls(np.nan, np.nan, seeds, phantoms)
        by_phantom = float(values.mean(axis=0).var(ddof=1) / phantoms)
        if seeds == 1:
            return cls(0.0, by_phantom, seeds, phantoms)
        rest = float((values - values.mean(axis=0)).var(axis=1, ddof=1).sum() / (seeds - 1) / values.size)
        return cls(float(values.mean(axis=1).var(ddof=1) / seeds), max(by_phantom - rest, 0), seeds, phantoms)

    def reach(self, level: float = 0.05) -> float:
        """Half the width of the interval that leaves out this share."""
        if not (total := self.by_seed + self.by_phantom) > 0:
            return total
        counts = np.maximum(np.subtract([self.seeds, self.phantoms], 1), 1)
        return float(-special.stdtrit(counts, level / 2) @ [self.by_seed, self.by_phantom] / np.sqrt(total))

    def p_value(self, difference: float) -> float:
        """The level at which the interval would just reach zero."""
        if np.isnan(difference + self.by_phantom):
            return np.nan
        if abs(difference) <= self.reach(1 - 1e-9):
            return 1.0
        if abs(difference) >= self.reach(_LEAST_P):
            return _LEAST_P
        return float(np.exp(optimize.brentq(lambda x: self.reach(np.exp(x)) - abs(difference), np.log(_LEAST_P), 0)))


def defined(values: np.ndarray) -> np.ndarray:
    """The phantoms, along the last axis, on which every value is defined."""
    return values[..., ~np.isnan(values.reshape(-1, values.shape[-1])).any(axis=0)]


def mean_estimate(values: np.ndarray, bounds: Bounds = (-np.inf, np.inf)) -> Estimate:
    """The mean of (seeds, phantoms) values, over the phantoms on which it is defined."""
    if not (values := defined(values)).size:
        return Estimate(np.nan, np.nan, np.nan, 0)
    return _around(float(values.mean()), values, bounds)


def pooled_auc_estimate(counts: np.ndarray) -> Estimate:
    """The AUC of all phantoms' voxels together, from (seeds, phantoms, 2, levels) histograms."""
    if np.isnan(value := float(metrics.auc(counts.sum(axis=1)).mean())):
        return Estimate(value, value, value, 0)
    return _around(value, pseudovalues(metrics.auc, counts), (0, 1))


def roc_band(counts: np.ndarray, fpr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interval of the pooled curve's true positive rate at each ``fpr``, from the same histograms."""

    def rates(pooled: np.ndarray) -> np.ndarray:
        x, y = (np.append(0, each[::-1]) for each in metrics.roc(pooled))
        return np.interp(fpr, x, y)

    values = pseudovalues(rates, counts)
    reach = np.array([Spread.of(values[..., k]).reach() for k in range(len(fpr))])
    return np.clip(values.mean(axis=(0, 1)) - reach, 0, 1), np.clip(values.mean(axis=(0, 1)) + reach, 0, 1)


def pseudovalues(statistic: Callable[[np.ndarray], np.ndarray], counts: np.ndarray) -> np.ndarray:
    """(seeds, phantoms, ...) values whose mean is the pooled statistic, and which vary as the jackknife says."""
    found = []
    for seed, total in zip(counts, counts.sum(axis=1), strict=True):
        without = np.array([statistic(total - each) for each in seed])
        found.append(statistic(total) + (len(seed) - 1) * (without.mean(axis=0) - without))
    return np.array(found)


def phantoms_needed(differences: np.ndarray, wanted: float, power: float = 0.8) -> float:
    """How many test phantoms would show a true difference of ``wanted`` at the 5% level, with the same seeds.

    ``differences`` are paired, (seeds, phantoms). It is infinite where training noise alone is too large.
    """
    seeds, phantoms = differences.shape
    if phantoms < 2:
        return np.nan
    spread = Spread.of(differences)
    each = float(differences.mean(axis=0).var(ddof=1))
    lasting = max(spread.by_seed + spread.by_phantom - each / phantoms, 0)

    def smallest(count: int) -> float:
        then = Spread(lasting, each / count, seeds, count)
        return then.reach() + then.reach(2 * (1 - power))

    low, high = 1, _MOST_PHANTOMS
    if smallest(high) > abs(wanted):
        return np.inf
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if smallest(middle) > abs(wanted) else (low, middle)
    return high


def _around(value: float, values: np.ndarray, bounds: Bounds) -> Estimate:
    reach = Spread.of(values).reach()
    low, high = np.clip([value - reach, value + reach], *bounds).tolist()
    return Estimate(value, low, high, values.shape[1])


def auc_pseudovalues(scores: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each of the sorted ``groups``, a value that varies as the jackknife says. Their mean is the scores' AUC."""
    names, index = np.unique(groups, return_inverse=True)
    counts = np.array([np.bincount(index[truth == kind], minlength=len(names)) for kind in (0, 1)], float)
    wins, own = np.zeros(len(scores)), np.zeros(len(names))
    for kind in (0, 1):
        others, held = np.sort(scores[truth != kind]), scores[truth == kind]
        below = (np.searchsorted(others, held, "left") + np.searchsorted(others, held, "right")) / 2
        wins[truth == kind] = below if kind else len(others) - below
    for group in np.flatnonzero(counts.all(axis=0)):
        high, low = (scores[(index == group) & (truth == kind)] for kind in (1, 0))
        own[group] = (1 + np.sign(high[:, None] - low)).sum() / 2
    total, sizes = wins.sum() / 2, counts.sum(axis=1)
    without = metrics.ratio(total - np.bincount(index, wins) + own, (sizes[:, None] - counts).prod(axis=0))
    whole = metrics.ratio(total, sizes.prod())
    # A group that holds all of one class cannot be left out, and then says nothing of the spread.
    without = np.where(np.isnan(without), whole, without)
    return whole + (len(names) - 1) * (without.mean() - without)
