"""The ACR's scoring rules, a model observer that applies them, and triage that spares readers the clear cases."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis.acr_finding import CROP, CROP_MM, quiet_crops, square_mm
from deepvct.engine.phantoms.acr import Layout, Target

VISIBLE = 3.5
"""The signal-to-noise ratio above which a part of an object is visible. docs/acr.md explains how it was set."""
_FIBRE_GLANCES, _GLANCE_MM = 3, 0.564
"""The eye averages over a third of a fibre at once, and over the 1 mm² of a mass within this radius."""
_SHARPEST_MM = 0.15
"""The standard deviation of the eye's blur, on the phantom."""
_CAUTION = (0.05, 0.02, 0.01, 0.003, 0.001)
"""Candidate thresholds. Bolder ones err on about one image in a hundred, too rarely for a validation set to show."""


class Rules(NamedTuple):
    """For each rule, the probability thresholds at which an object counts as seen and as fully visible."""

    lenient: tuple[float, float] = (0.3, 0.3)
    strict: tuple[float, float] = (0.7, 0.5)


def observe(crops: np.ndarray, layout: Layout, visible: float = VISIBLE) -> np.ndarray:
    """Return the (objects,) scores, each 0, 0.5 or 1, of (objects, `CROP`, `CROP`) crops.

    The observer knows where each part of an object lies, and estimates the noise from the image.
    """
    quiet, scores = quiet_crops(crops, layout), []
    power = (np.abs(np.fft.fft2(quiet)) ** 2).mean(axis=0) / quiet[0].size ** 2
    for target, crop in zip(layout.targets, crops, strict=True):
        parts, glance = _parts(target, layout.data["fibre_pieces"])
        seen = parts @ crop.ravel() > visible * np.sqrt((power * glance).sum())
        scores.append(score_of(target.kind, seen, layout))
    return np.array(scores)


def score_of(kind: str, seen: np.ndarray, layout: Layout) -> float:
    """Return an object's score of 0, 0.5 or 1 by its phantom's rule, from a (parts,) mask of the parts that are seen.

    The parts are the thirds of a fibre that begin at each of its pieces, the specks of a group, or the middle of a
    mass and the four quarters of its rim.
    """
    if kind == "fibre":
        pieces = layout.data["fibre_pieces"]
        # Each piece goes by the third that is centred on it, and those near an end by the outermost third.
        span = pieces // _FIBRE_GLANCES
        pieces_seen = np.pad(seen, (span // 2, (span - 1) // 2), "edge")
        amount = layout.data["fibre_length_mm"] * np.count_nonzero(pieces_seen) / pieces
    elif kind == "mass":
        if not seen[0]:
            return 0.0
        amount = np.count_nonzero(seen[1:])
    else:
        amount = np.count_nonzero(seen)
    rule = layout.data["kinds"][kind]
    return 0.5 * (amount >= rule["half_at"]) + 0.5 * (amount >= rule["whole_at"])


@functools.cache
def _parts(target: Target, fibre_pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights that average each part of an object, and the power spectrum of its noise aperture.

    Each part is judged against the noise in that aperture. `score_of` lists the parts.
    """
    places = square_mm(CROP, CROP_MM)
    radius, shape = (
        np.linalg.norm(places, axis=-1),
        ndimage.gaussian_filter(target.thickness(places), _SHARPEST_MM / CROP_MM),
    )
    if target.kind == "mass":
        rim, quarter = np.abs(radius / target.reach_mm - 0.65) < 0.15, (places > 0) @ np.array([1, 2])
        parts = [radius < 0.6 * target.reach_mm, *(rim & (quarter == k) for k in range(4))]
    elif target.kind == "fibre":
        along = places @ target.parts_mm[0] / (target.parts_mm[0] ** 2).sum()
        piece, span = np.clip((along + 1) * fibre_pieces // 2, 0, fibre_pieces - 1), fibre_pieces // _FIBRE_GLANCES
        parts = [shape * ((piece >= first) & (piece < first + span)) for first in range(fibre_pieces - span + 1)]
    else:
        parts = [shape * (np.linalg.norm(places - speck, axis=-1) < 1) for speck in target.parts_mm]
    glance = radius < _GLANCE_MM if target.kind == "mass" else parts[len(parts) // 2 if target.kind == "fibre" else -1]
    middle = glance[CROP // 7 : -CROP // 7, CROP // 7 : -CROP // 7] / glance.sum()
    return np.array([part.ravel() / part.sum() for part in parts], np.float32), np.abs(np.fft.fft2(middle)) ** 2


def totals(scores: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the (..., kinds) totals of (..., objects) scores.

    Each kind is counted from its largest object up to and including the first that scores less than 1.
    """
    counted = []
    for kind in layout.needed:
        kind_scores = scores[..., layout.of_kind(kind)]
        counted.append((kind_scores * (np.cumsum(kind_scores < 1, axis=-1) - (kind_scores < 1) == 0)).sum(axis=-1))
    return np.stack(counted, axis=-1)


def margin(scores: np.ndarray, layout: Layout) -> np.ndarray:
    """Return how far the weakest kind is above its pass mark, for (..., objects) scores.

    An image passes at 0 or more.
    """
    return (totals(scores, layout) - list(layout.needed.values())).min(axis=-1)


def is_borderline(scores: np.ndarray, layout: Layout) -> np.ndarray:
    """Return whether one object more or fewer could change the verdict, for (..., objects) scores."""
    return (margin(scores, layout) >= -1) & (margin(scores, layout) < 1)


def scored(probabilities: np.ndarray, rule: tuple[float, float]) -> np.ndarray:
    """Return (..., objects) scores of 0, 0.5 or 1 by applying a rule's two thresholds.

    ``probabilities`` is (..., objects, 4): that an object is seen at all, and that it scores 0, 0.5 and 1.
    """
    return (probabilities[..., 0] >= rule[0]) * np.where(probabilities[..., 3] >= rule[1], 1, 0.5)


def verdicts(probabilities: np.ndarray, rules: Rules, layout: Layout) -> np.ndarray:
    """Return "fail", "pass" or "needs-reader" for each image, from the probabilities that `scored` takes.

    An image fails if it fails even under the lenient rule, and passes if it passes even under the strict one.
    """
    lenient, strict = (margin(scored(probabilities, rule), layout) >= 0 for rule in rules)
    return np.where(~lenient, "fail", np.where(strict, "pass", "needs-reader"))


def search_rules(probabilities: np.ndarray, scores: np.ndarray, layout: Layout) -> Rules:
    """Return rules tuned on (images, objects, 4) probabilities and the true (images, objects) scores.

    Each rule is one step more cautious than the first candidate that errs on no image, or else the most cautious.
    """
    passes, rules = margin(scores, layout) >= 0, []
    ladders = (
        [(threshold, threshold) for threshold in _CAUTION],
        [(1 - threshold, 1 - threshold) for threshold in _CAUTION],
    )
    for ladder, verdict in zip(ladders, (False, True), strict=True):
        errs = [
            (((margin(scored(probabilities, rule), layout) >= 0) == verdict) & (passes != verdict)).any()
            for rule in ladder
        ]
        rules.append(ladder[min(errs.index(False) + 1 if False in errs else len(ladder), len(ladder) - 1)])
    return Rules(*rules)
