"""Cross-validated linear discriminant analysis, with the features chosen inside each fold."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedGroupKFold

_INNER_FOLDS = 5
_LEAST_GAIN = 1e-3


class Validated(NamedTuple):
    scores: np.ndarray
    """Each lesion's log-odds, from the fold that left it out, less those of that fold's training share."""
    chosen: np.ndarray
    """(folds, features): whether each was selected."""


def draw_folds(truth: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each lesion's fold. A group stays whole, and the classes are spread evenly."""
    folds, count = np.zeros(len(truth), int), min(count, len(set(groups)), int(np.bincount(truth).max()))
    with warnings.catch_warnings(action="ignore"):  # That a class has fewer members than there are folds.
        for fold, (_, held) in enumerate(
            StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(truth, truth, groups)
        ):
            folds[held] = fold
    return folds


def cross_validate(
    features: np.ndarray, truth: np.ndarray, groups: np.ndarray, folds: np.ndarray, most: int
) -> Validated:
    """An undefined feature takes the median of the training lesions. A fold whose training has one class scores 0."""
    scores, chosen = np.zeros(len(truth)), np.zeros((folds.max() + 1, features.shape[1]), bool)
    for fold in np.unique(folds):
        learn = folds != fold
        if np.bincount(truth[learn], minlength=2).min() < 2:
            continue
        with warnings.catch_warnings(action="ignore"):  # That a feature is undefined in every lesion.
            middle = np.nan_to_num(np.nanmedian(features[learn], axis=0))
        values = np.where(np.isfinite(features), features, middle) - middle
        values /= np.where((spread := values[learn].std(axis=0)) > 1e-12, spread, np.inf)
        chosen[fold, select(values[learn], truth[learn], groups[learn], most)] = True
        if chosen[fold].any():
            with config_context(assume_finite=True, skip_parameter_validation=True):
                rule = LinearDiscriminantAnalysis(solver="lsqr", priors=[0.5, 0.5]).fit(
                    values[learn][:, chosen[fold]], truth[learn]
                )
                scores[~learn] = rule.decision_function(values[~learn][:, chosen[fold]])
    return Validated(scores, chosen)


def select(values: np.ndarray, truth: np.ndarray, groups: np.ndarray, most: int) -> list[int]:
    """Forward selection by the mean AUC of inner folds, as scikit-learn's SequentialFeatureSelector does it.

    A trial needs some million of those fits, so all the candidates of a step are solved at once here.
    """
    inner = inner_folds(truth, groups)
    parts = [_moments(values, truth, inner != fold) for fold in np.unique(inner)]
    parts = [part for part in parts if part]
    chosen: list[int] = []
    best, varied = -np.inf, np.flatnonzero(values.any(axis=0)).tolist()
    while parts and len(chosen) < min(most, len(varied)):
        sets = np.array([[*chosen, each] for each in varied if each not in chosen])
        aucs = np.mean([_aucs(sets, *part) for part in parts], axis=0)
        if aucs.max() - best < _LEAST_GAIN:
            break
        best, chosen = aucs.max(), sets[aucs.argmax()].tolist()
    return chosen


def inner_folds(truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The groups are dealt in turn, in the order of their share of positives."""
    index = np.unique(groups, return_inverse=True)[1]
    order = np.argsort(np.bincount(index, truth) / np.bincount(index), kind="stable")
    return (np.argsort(order) % _INNER_FOLDS)[index]


def _moments(values: np.ndarray, truth: np.ndarray, learn: np.ndarray) -> tuple[Any, ...]:
    """The classes' mean covariance and their difference, and the lesions that are left out, by class."""
    parts = [values[side & (truth == kind)] for side in (learn, ~learn) for kind in (0, 1)]
    if not all(map(len, parts)):
        return ()
    covariance = sum(np.atleast_2d(np.cov(part.T, bias=True)) for part in parts[:2]) / 2 + 1e-9 * np.eye(
        values.shape[1]
    )
    return covariance, parts[1].mean(axis=0) - parts[0].mean(axis=0), parts[2], parts[3]


def _aucs(
    sets: np.ndarray, covariance: np.ndarray, apart: np.ndarray, negatives: np.ndarray, positives: np.ndarray
) -> np.ndarray:
    weights = np.linalg.solve(covariance[sets[:, :, None], sets[:, None]], apart[sets][..., None])[..., 0]
    low, high = ((each[:, sets] * weights).sum(axis=2).T for each in (negatives, positives))
    if low.size * len(positives) < 50_000:
        return (1 + np.sign(high[:, :, None] - low[:, None]).mean(axis=(1, 2))) / 2
    pairs = zip(np.sort(low), high, strict=True)
    ranks = [a.searchsorted(b, "left").mean() + a.searchsorted(b, "right").mean() for a, b in pairs]
    return np.array(ranks) / (2 * len(negatives))
