"""Metrics from histograms of a model's log-odds, which take the same memory for any number of voxels.

Log-odds are kept in steps of 1/64, from -16 to 16. A histogram is (..., 2, `LEVELS`): the negatives and the positives
at each step. A metric that is undefined, such as an AUC with one class only, is NaN.
"""

import numpy as np

_STEPS, _REACH = 64, 16
LEVELS = 2 * _REACH * _STEPS + 1
LOG_ODDS = np.linspace(-_REACH, _REACH, LEVELS)
PROBABILITIES = 1 / (1 + np.exp(-LOG_ODDS))
CERTAINLY_NOT = -float(_REACH)


def quantise(log_odds: np.ndarray) -> np.ndarray:
    """The nearest step, which 16 bits hold exactly."""
    return (np.rint(np.clip(log_odds, -_REACH, _REACH) * _STEPS) / _STEPS).astype(np.float16)


def levels_of(log_odds: np.ndarray) -> np.ndarray:
    return np.rint((np.clip(log_odds.astype(np.float32), -_REACH, _REACH) + _REACH) * _STEPS).astype(np.int16)


def level_at(probability: float) -> int:
    """The lowest level that counts as positive at this threshold."""
    return min(int(np.searchsorted(PROBABILITIES, probability * (1 - 1e-9))), LEVELS - 1)


def histogram(log_odds: np.ndarray, truth: np.ndarray) -> np.ndarray:
    cells = levels_of(log_odds) + np.int16(LEVELS) * truth.astype(np.int16)
    return np.bincount(cells.ravel(), minlength=2 * LEVELS).reshape(2, LEVELS)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom != 0)


def confusion(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """TP, FP, FN and TN, each (..., `LEVELS`), where a level and all above it are called positive."""
    called = np.cumsum(counts[..., ::-1], axis=-1, dtype=float)[..., ::-1]
    fp, tp = called[..., 0, :], called[..., 1, :]
    return tp, fp, tp[..., :1] - tp, fp[..., :1] - fp


def roc(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rate at each level."""
    tp, fp, fn, tn = confusion(counts)
    return ratio(fp, fp + tn), ratio(tp, tp + fn)


def auc(counts: np.ndarray) -> np.ndarray:
    """The chance that a positive scores above a negative, where a tie counts a half."""
    negatives, positives = counts[..., 0, :].astype(float), counts[..., 1, :].astype(float)
    below = np.cumsum(negatives, axis=-1) - negatives / 2
    return ratio((positives * below).sum(axis=-1), positives.sum(axis=-1) * negatives.sum(axis=-1))


def tversky(
    tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, fn_weight: np.ndarray | float, fp_weight: np.ndarray | float
) -> np.ndarray:
    """Weights of a half each give Dice, and of one each, Jaccard."""
    return ratio(tp, tp + fn_weight * fn + fp_weight * fp)


def overlap_metrics(tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, tn: np.ndarray) -> dict[str, np.ndarray]:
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
    squares = counts[..., 0, :] @ PROBABILITIES**2 + counts[..., 1, :] @ (1 - PROBABILITIES) ** 2
    return ratio(squares, counts.sum(axis=(-2, -1)))


def reliability(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In each tenth of the probability: the voxels, the sum of their probabilities, and the positives among them."""
    starts, voxels = np.searchsorted(PROBABILITIES, np.arange(10) / 10), counts.sum(axis=-2)
    seen, expected, found = (
        np.add.reduceat(each, starts, axis=-1) for each in (voxels, voxels * PROBABILITIES, counts[..., 1, :])
    )
    return seen, expected, found


def calibration_error(counts: np.ndarray) -> np.ndarray:
    seen, expected, found = reliability(counts)
    return ratio(np.abs(expected - found).sum(axis=-1), seen.sum(axis=-1))


def best_level(counts: np.ndarray, must_separate: bool = False) -> int:
    """The threshold with the highest mean Dice over (cases, 2, `LEVELS`); even odds if no case has a positive.

    With ``must_separate`` the lowest value that was given stays negative, though calling everything might score better.
    """
    counts = counts[counts[:, 1].any(axis=1)]
    if not len(counts):
        return level_at(0.5)
    dice = tversky(*confusion(counts)[:3], 0.5, 0.5).mean(axis=0)
    if must_separate:
        given = np.flatnonzero(counts.any(axis=(0, 1)))
        if len(given) == 1:
            return level_at(0.5)
        dice[: given[0] + 1] = dice[given[-1] + 1 :] = -1
    best = np.flatnonzero(dice == dice.max())
    return int(best[len(best) // 2])
