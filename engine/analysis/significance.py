"""Tests of differences: paired, by rank, and of AUCs on independent cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from deepvct.engine.analysis.intervals import Estimate, Spread, defined

_STARS = ((0.001, "****"), (0.005, "***"), (0.01, "**"), (0.05, "*"), (np.inf, "ns"))
_Z = float(special.ndtri(0.975))


def stars(p_value: float) -> str:
    """The density study's codes."""
    return next((code for limit, code in _STARS if p_value < limit), "undefined")


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjusted so that the chance of any false finding among them is the level. NaN is no test."""
    given = np.array(p_values, float)
    order = np.argsort(given)[: np.count_nonzero(~np.isnan(given))]
    given[order] = np.minimum(np.maximum.accumulate(given[order] * np.arange(len(order), 0, -1)), 1)
    return given


class Paired(NamedTuple):
    """The first less the second, and the first over the second, on the phantoms where both are defined."""

    first: float = np.nan
    second: float = np.nan
    difference: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan
    ratio: float = np.nan
    ratio_low: float = np.nan
    ratio_high: float = np.nan
    p_value: float = np.nan
    n: int = 0


def in_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(2, seeds, phantoms). A model with one seed meets each of the other's; otherwise spare seeds are left out."""
    seeds = min(len(first), len(second)) if min(len(first), len(second)) > 1 else max(len(first), len(second))
    return defined(np.stack(np.broadcast_arrays(first[:seeds], second[:seeds])))


def paired(first: np.ndarray, second: np.ndarray) -> Paired:
    """Two (seeds, phantoms) tables of the same phantoms. The ratio's interval is by the delta method."""
    first, second = in_pairs(first, second)
    if not first.size:
        return Paired()
    top, bottom, spread = float(first.mean()), float(second.mean()), Spread.of(first - second)
    ratio = top / bottom if bottom else np.nan
    ratio_reach = Spread.of((first - ratio * second) / (bottom or 1)).reach()
    difference, reach = top - bottom, spread.reach()
    limits = (difference - reach, difference + reach, ratio, ratio - ratio_reach, ratio + ratio_reach)
    return Paired(top, bottom, difference, *limits, spread.p_value(difference), first.shape[1])


def kruskal_wallis(groups: Sequence[np.ndarray]) -> float:
    """The p-value; undefined for fewer than two groups."""
    if len(groups := [each for each in groups if len(each)]) < 2:
        return np.nan
    return float(stats.kruskal(*groups).pvalue) if np.ptp(np.concatenate(groups)) else 1.0


def mann_whitney(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p-value."""
    if not (len(first) and len(second)):
        return np.nan
    return float(stats.mannwhitneyu(first, second).pvalue) if np.ptp(np.concatenate([first, second])) else 1.0


def delong(scores: np.ndarray, truth: np.ndarray, patients: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The AUCs of (scores, cases), and their covariance (DeLong, DeLong and Clarke-Pearson 1988).

    With ``patients``, a number from 0 for each case, one patient's cases may be correlated (Obuchowski 1997).
    """
    positives, negatives = int(truth.sum()), int((~truth).sum())
    blank = np.full((len(scores), len(scores)), np.nan)
    if not (positives and negatives):
        return blank[0], blank
    ranks = stats.rankdata(scores, axis=1)
    beats = (ranks[:, truth] - stats.rankdata(scores[:, truth], axis=1)) / negatives
    beaten = (ranks[:, ~truth] - stats.rankdata(scores[:, ~truth], axis=1)) / positives
    patients = np.arange(len(truth)) if patients is None else patients
    count, having = patients.max() + 1, [len(np.unique(patients[chosen])) for chosen in (truth, ~truth)]
    if min(having) < 2:
        return beats.mean(axis=1), blank
    # Each patient's share of the error in each AUC, through its positive cases and through its negative ones.
    first, second = (
        np.array([np.bincount(patients[chosen], row - row.mean(), count) for row in placements]) / chosen.sum()
        for chosen, placements in ((truth, beats), (~truth, 1 - beaten))
    )
    terms = ((first @ first.T, having[0]), (second @ second.T, having[1]), (first @ second.T + second @ first.T, count))
    return beats.mean(axis=1), np.sum([term * size / (size - 1) for term, size in terms], axis=0)


def normal_interval(value: float, variance: float, low: float, high: float) -> dict[str, float]:
    reach = _Z * np.sqrt(np.maximum(variance, 0))
    return {"ci_low": float(np.maximum(value - reach, low)), "ci_high": float(np.minimum(value + reach, high))}


def normal_p_value(difference: float, variance: float) -> float:
    """Undefined where scores that differ have no variance to judge by."""
    if not variance > 1e-18:
        return 1.0 if difference == 0 and not np.isnan(variance) else np.nan
    return float(2 * special.ndtr(-abs(difference) / np.sqrt(variance)))


def wilcoxon(differences: np.ndarray) -> float:
    """The two-sided p-value of the signed-rank test."""
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0


def clopper_pearson(count: int, total: int) -> Estimate:
    """A proportion, with its exact 95% interval."""
    if not total:
        return Estimate(np.nan, np.nan, np.nan, 0)
    low, high = stats.binomtest(int(count), int(total)).proportion_ci()
    return Estimate(count / total, float(low), float(high), int(total))
