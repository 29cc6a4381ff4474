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
    """The (lesions,) log-odds, each from the fold that held it out, minus the prior log-odds of its training set."""
    chosen: np.ndarray
    """Whether each feature was selected in each fold, as (folds, features)."""


def draw_folds(truth: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the (lesions,) fold numbers of at most ``count`` stratified folds, in which no group is split."""
    folds, count = np.zeros(len(truth), int), min(count, len(set(groups)), int(np.bincount(truth).max()))
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns if a class has fewer members than folds.
        for fold, (_, held_out) in enumerate(
            StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(truth, truth, groups)
        ):
            folds[held_out] = fold
    return folds


def cross_validate(
    features: np.ndarray, truth: np.ndarray, groups: np.ndarray, folds: np.ndarray, max_features: int
) -> Validated:
    """Return held-out scores for (lesions, features) values, and the features that each fold selected.

    ``truth``, ``groups`` and ``folds`` are (lesions,). An undefined feature takes the median of the training lesions. A
    fold with fewer than two training lesions of either class scores 0.
    """
    scores, chosen = np.zeros(len(truth)), np.zeros((folds.max() + 1, features.shape[1]), bool)
    for fold in np.unique(folds):
        train = folds != fold
        if np.bincount(truth[train], minlength=2).min() < 2:
            continue
        with warnings.catch_warnings(action="ignore"):  # NumPy warns if a feature is undefined in every lesion.
            medians = np.nan_to_num(np.nanmedian(features[train], axis=0))
        values = np.where(np.isfinite(features), features, medians) - medians
        values /= np.where((spread := values[train].std(axis=0)) > 1e-12, spread, np.inf)
        chosen[fold, select(values[train], truth[train], groups[train], max_features)] = True
        if chosen[fold].any():
            with config_context(assume_finite=True, skip_parameter_validation=True):
                classifier = LinearDiscriminantAnalysis(solver="lsqr", priors=[0.5, 0.5]).fit(
                    values[train][:, chosen[fold]], truth[train]
                )
                scores[~train] = classifier.decision_function(values[~train][:, chosen[fold]])
    return Validated(scores, chosen)


def select(values: np.ndarray, truth: np.ndarray, groups: np.ndarray, max_features: int) -> list[int]:
    """Return the indices of up to ``max_features`` columns of the (lesions, features) values, by forward selection.

    The criterion is the mean AUC over inner folds, as in scikit-learn's SequentialFeatureSelector. A trial needs
    millions of those fits, so all the candidates of a step are solved at once here.
    """
    inner = inner_folds(truth, groups)
    parts = [_moments(values, truth, inner != fold) for fold in np.unique(inner)]
    parts = [part for part in parts if part]
    chosen: list[int] = []
    best, varied = -np.inf, np.flatnonzero(values.any(axis=0)).tolist()
    while parts and len(chosen) < min(max_features, len(varied)):
        sets = np.array([[*chosen, feature] for feature in varied if feature not in chosen])
        aucs = np.mean([_aucs(sets, *part) for part in parts], axis=0)
        if aucs.max() - best < _LEAST_GAIN:
            break
        best, chosen = aucs.max(), sets[aucs.argmax()].tolist()
    return chosen


def inner_folds(truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the (lesions,) inner fold numbers. Groups are assigned in turn, sorted by their fraction of positives."""
    index = np.unique(groups, return_inverse=True)[1]
    order = np.argsort(np.bincount(index, truth) / np.bincount(index), kind="stable")
    return (np.argsort(order) % _INNER_FOLDS)[index]


def _moments(values: np.ndarray, truth: np.ndarray, train: np.ndarray) -> tuple[Any, ...]:
    """Return the training classes' mean covariance and mean difference, and the held-out negatives and positives."""
    parts = [values[side & (truth == kind)] for side in (train, ~train) for kind in (0, 1)]
    if not all(map(len, parts)):
        return ()
    covariance = sum(np.atleast_2d(np.cov(part.T, bias=True)) for part in parts[:2]) / 2 + 1e-9 * np.eye(
        values.shape[1]
    )
    return covariance, parts[1].mean(axis=0) - parts[0].mean(axis=0), parts[2], parts[3]


def _aucs(
    sets: np.ndarray, covariance: np.ndarray, mean_difference: np.ndarray, negatives: np.ndarray, positives: np.ndarray
) -> np.ndarray:
    weights = np.linalg.solve(covariance[sets[:, :, None], sets[:, None]], mean_difference[sets][..., None])[..., 0]
    low, high = ((lesions[:, sets] * weights).sum(axis=2).T for lesions in (negatives, positives))
    if low.size * len(positives) < 50_000:
        return (1 + np.sign(high[:, :, None] - low[:, None]).mean(axis=(1, 2))) / 2
    pairs = zip(np.sort(low), high, strict=True)
    ranks = [a.searchsorted(b, "left").mean() + a.searchsorted(b, "right").mean() for a, b in pairs]
    return np.array(ranks) / (2 * len(negatives))
