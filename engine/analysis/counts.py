"""Metrics from histograms of a model's log-odds, which take the same memory for any number of voxels.

Log-odds are kept in steps of 1/64, from -16 to 16. A histogram is (..., 2, `LEVELS`): the negatives and the positives
at each step. A metric that is undefined, such as an AUC with one class only, is NaN.
"""

import numpy as np

_STEPS, _MAX_LOG_ODDS = 64, 16
LEVELS = 2 * _MAX_LOG_ODDS * _STEPS + 1
LOG_ODDS = np.linspace(-_MAX_LOG_ODDS, _MAX_LOG_ODDS, LEVELS)
PROBABILITIES = 1 / (1 + np.exp(-LOG_ODDS))
CERTAINLY_NOT = -float(_MAX_LOG_ODDS)


def quantise(log_odds: np.ndarray) -> np.ndarray:
    """Return log-odds clipped and rounded to the nearest step, as float16, which holds every step exactly."""
    return (np.rint(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS) * _STEPS) / _STEPS).astype(np.float16)


def levels_of(log_odds: np.ndarray) -> np.ndarray:
    """Return the index in `LOG_ODDS` nearest to each value, as int16 of the same shape."""
    return np.rint(
        (np.clip(log_odds.astype(np.float32), -_MAX_LOG_ODDS, _MAX_LOG_ODDS) + _MAX_LOG_ODDS) * _STEPS
    ).astype(np.int16)


def level_at(probability: float) -> int:
    """Return the lowest level that counts as positive at this probability threshold."""
    return min(int(np.searchsorted(PROBABILITIES, probability * (1 - 1e-9))), LEVELS - 1)


def histogram(log_odds: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the (2, `LEVELS`) counts of negatives and positives, from log-odds and binary truth of one shape."""
    cells = levels_of(log_odds) + np.int16(LEVELS) * truth.astype(np.int16)
    return np.bincount(cells.ravel(), minlength=2 * LEVELS).reshape(2, LEVELS)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Return ``top / bottom`` elementwise, with NaN where ``bottom`` is 0."""
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom != 0)


def confusion(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return TP, FP, FN and TN, each (..., `LEVELS`), when a level and all above it are predicted positive."""
    predicted = np.cumsum(counts[..., ::-1], axis=-1, dtype=float)[..., ::-1]
    fp, tp = predicted[..., 0, :], predicted[..., 1, :]
    return tp, fp, tp[..., :1] - tp, fp[..., :1] - fp


def roc(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rate at each level, each (..., `LEVELS`)."""
    tp, fp, fn, tn = confusion(counts)
    return ratio(fp, fp + tn), ratio(tp, tp + fn)


def auc(counts: np.ndarray) -> np.ndarray:
    """Return each histogram's AUC: the probability that a positive scores above a negative, with a tie as a half."""
    negatives, positives = counts[..., 0, :].astype(float), counts[..., 1, :].astype(float)
    below = np.cumsum(negatives, axis=-1) - negatives / 2
    return ratio((positives * below).sum(axis=-1), positives.sum(axis=-1) * negatives.sum(axis=-1))


def tversky(
    tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, fn_weight: np.ndarray | float, fp_weight: np.ndarray | float
) -> np.ndarray:
    """Return the Tversky index elementwise. Weights of 0.5 each give Dice, and weights of 1 each give Jaccard."""
    return ratio(tp, tp + fn_weight * fn + fp_weight * fp)


def overlap_metrics(tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, tn: np.ndarray) -> dict[str, np.ndarray]:
    """Return Dice, Jaccard and the other metrics of a confusion matrix by name, each with the shape of the counts."""
    tpr, tnr, total = ratio(tp, tp + fn), ratio(tn, tn + fp), tp + fp + fn + tn
    return {
        "dice": tversky(tp, fp, fn, 0.5, 0.5),
        "jaccard": tversky(tp, fp, fn, 1, 1),
        "tpr": tpr,
        "tnr": tnr,
        "ppv": ratio(tp, tp + fp),
        "npv": ratio(tn, tn + fn),
        "accuracy": ratio(tp + tn, total),
        "balanced_accuracy": (tpr + tnr) / 2,
        "prevalence": ratio(tp + fn, total),
    }


def brier(counts: np.ndarray) -> np.ndarray:
    """Return each histogram's Brier score: the mean squared difference between the probability and the truth."""
    squares = counts[..., 0, :] @ PROBABILITIES**2 + counts[..., 1, :] @ (1 - PROBABILITIES) ** 2
    return ratio(squares, counts.sum(axis=(-2, -1)))


def reliability(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the number of voxels, the sum of their probabilities and the number of positives, each (..., 10).

    The last axis holds ten equal bins of probability.
    """
    starts, voxels = np.searchsorted(PROBABILITIES, np.arange(10) / 10), counts.sum(axis=-2)
    totals, expected, positives = (
        np.add.reduceat(per_level, starts, axis=-1) for per_level in (voxels, voxels * PROBABILITIES, counts[..., 1, :])
    )
    return totals, expected, positives


def calibration_error(counts: np.ndarray) -> np.ndarray:
    """Return each histogram's expected calibration error over the ten bins of `reliability`."""
    totals, expected, positives = reliability(counts)
    return ratio(np.abs(expected - positives).sum(axis=-1), totals.sum(axis=-1))


def best_level(counts: np.ndarray, must_separate: bool = False) -> int:
    """Return the level with the highest mean Dice over (cases, 2, `LEVELS`), or even odds if no case has a positive.

    With ``must_separate``, the lowest occupied level stays negative, even if predicting every voxel positive would
    score better.
    """
    counts = counts[counts[:, 1].any(axis=1)]
    if not len(counts):
        return level_at(0.5)
    dice = tversky(*confusion(counts)[:3], 0.5, 0.5).mean(axis=0)
    if must_separate:
        occupied = np.flatnonzero(counts.any(axis=(0, 1)))
        if len(occupied) == 1:
            return level_at(0.5)
        dice[: occupied[0] + 1] = dice[occupied[-1] + 1 :] = -1
    best = np.flatnonzero(dice == dice.max())
    return int(best[len(best) // 2])
