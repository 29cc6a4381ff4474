"""Tests of differences: paired, by rank, and of AUCs on independent cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from deepvct.engine.analysis.intervals import Estimate, Spread, defined

_STARS = ((0.001, "****"), (0.005, "***"), (0.01, "**"), (0.05, "*"), (np.inf, "ns"))
_Z = float(special.ndtri(0.975))


def stars(p_value: float) -> str:
    """Return the density study's significance code for a p-value, from "ns" to "****", or "undefined" for NaN."""
    return next((code for limit, code in _STARS if p_value < limit), "undefined")


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Return p-values adjusted by Holm's method, which controls the family-wise error rate. NaN is not counted."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


class Paired(NamedTuple):
    """Two means, with their difference (first - second) and ratio (first / second), on phantoms where both exist."""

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
    """Stack two (seeds, phantoms) tables as (2, seeds, phantoms), keeping the phantoms for which both are defined.

    A model with one seed is paired with each of the other's seeds. Otherwise surplus seeds are dropped.
    """
    seeds = min(len(first), len(second)) if min(len(first), len(second)) > 1 else max(len(first), len(second))
    return defined(np.stack(np.broadcast_arrays(first[:seeds], second[:seeds])))


def paired(first: np.ndarray, second: np.ndarray) -> Paired:
    """Return the paired comparison of two (seeds, phantoms) tables of the same phantoms.

    The ratio's interval is computed by the delta method.
    """
    first, second = in_pairs(first, second)
    if not first.size:
        return Paired()
    top, bottom, spread = float(first.mean()), float(second.mean()), Spread.of(first - second)
    ratio = top / bottom if bottom else np.nan
    ratio_half_width = Spread.of((first - ratio * second) / (bottom or 1)).reach()
    difference, half_width = top - bottom, spread.reach()
    limits = (
        difference - half_width,
        difference + half_width,
        ratio,
        ratio - ratio_half_width,
        ratio + ratio_half_width,
    )
    return Paired(top, bottom, difference, *limits, spread.p_value(difference), first.shape[1])


def kruskal_wallis(groups: Sequence[np.ndarray]) -> float:
    """Return the p-value of the Kruskal-Wallis test, or NaN with fewer than two non-empty groups."""
    if len(groups := [group for group in groups if len(group)]) < 2:
        return np.nan
    return float(stats.kruskal(*groups).pvalue) if np.ptp(np.concatenate(groups)) else 1.0


def mann_whitney(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p-value of the Mann-Whitney U test, or NaN if either sample is empty."""
    if not (len(first) and len(second)):
        return np.nan
    return float(stats.mannwhitneyu(first, second).pvalue) if np.ptp(np.concatenate([first, second])) else 1.0


def delong(scores: np.ndarray, truth: np.ndarray, patients: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the (scores,) AUCs and their (scores, scores) covariance (DeLong, DeLong and Clarke-Pearson 1988).

    ``scores`` is (scores, cases), and ``truth`` holds a boolean for each case. With ``patients``, a number from 0 for
    each case, one patient's cases may be correlated (Obuchowski 1997).
    """
    positives, negatives = int(truth.sum()), int((~truth).sum())
    blank = np.full((len(scores), len(scores)), np.nan)
    if not (positives and negatives):
        return blank[0], blank
    ranks = stats.rankdata(scores, axis=1)
    beats = (ranks[:, truth] - stats.rankdata(scores[:, truth], axis=1)) / negatives
    beaten = (ranks[:, ~truth] - stats.rankdata(scores[:, ~truth], axis=1)) / positives
    patients = np.arange(len(truth)) if patients is None else patients
    count, class_patients = patients.max() + 1, [len(np.unique(patients[in_class])) for in_class in (truth, ~truth)]
    if min(class_patients) < 2:
        return beats.mean(axis=1), blank
    # Each patient's contribution to the error in each AUC, through the positive cases and through the negative ones.
    first, second = (
        np.array([np.bincount(patients[in_class], row - row.mean(), count) for row in placements]) / in_class.sum()
        for in_class, placements in ((truth, beats), (~truth, 1 - beaten))
    )
    terms = (
        (first @ first.T, class_patients[0]),
        (second @ second.T, class_patients[1]),
        (first @ second.T + second @ first.T, count),
    )
    return beats.mean(axis=1), np.sum([term * size / (size - 1) for term, size in terms], axis=0)


def normal_interval(value: float, variance: float, low: float, high: float) -> dict[str, float]:
    """Return the 95% normal interval as ``ci_low`` and ``ci_high``, clipped to ``low`` and ``high``."""
    half_width = _Z * np.sqrt(np.maximum(variance, 0))
    return {
        "ci_low": float(np.maximum(value - half_width, low)),
        "ci_high": float(np.minimum(value + half_width, high)),
    }


def normal_p_value(difference: float, variance: float) -> float:
    """Return the two-sided p-value of a z-test. With zero variance it is 1 if the difference is 0, and else NaN."""
    if not variance > 1e-18:
        return 1.0 if difference == 0 and not np.isnan(variance) else np.nan
    return float(2 * special.ndtr(-abs(difference) / np.sqrt(variance)))


def wilcoxon(differences: np.ndarray) -> float:
    """Return the two-sided p-value of the Wilcoxon signed-rank test on paired differences."""
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0


def clopper_pearson(count: int, total: int) -> Estimate:
    """Return the proportion ``count / total`` with its exact 95% interval."""
    if not total:
        return Estimate(np.nan, np.nan, np.nan, 0)
    low, high = stats.binomtest(int(count), int(total)).proportion_ci()
    return Estimate(count / total, float(low), float(high), int(total))
