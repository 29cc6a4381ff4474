"""The ACR's rules, a model observer that applies them, and the filter that spares readers the clear cases."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis.acr_finding import CROP, CROP_MM, quiet_crops, square_mm
from deepvct.engine.phantoms.acr import Target, layout

VISIBLE = 3.5
"""The signal-to-noise ratio from which a part of an object is seen. docs/acr.md says how it was set."""
_SEGMENTS, _GLANCE_MM = 3, 0.564
"""A fibre's parts; and the radius of the 1 mm² over which the eye averages a mass."""
_SHARPEST_MM = 0.15
"""The standard deviation of the eye's blur, on the phantom."""
_CAUTION = (0.05, 0.02, 0.01, 0.003, 0.001)
"""Bolder thresholds err on about one image in a hundred, which is too seldom for a validation set to show."""


class Rules(NamedTuple):
    """For each rule, the probabilities from which an object is seen, and from which it is whole."""

    lenient: tuple[float, float] = (0.3, 0.3)
    strict: tuple[float, float] = (0.7, 0.5)


def observe(crops: np.ndarray, visible: float = VISIBLE) -> np.ndarray:
    """Each object's score. The observer knows where the parts lie, and takes the noise from the image."""
    quiet, scores = quiet_crops(crops), []
    power = (np.abs(np.fft.fft2(quiet)) ** 2).mean(axis=0) / quiet[0].size ** 2
    for target, crop in zip(layout().targets, crops, strict=True):
        parts, glance = _parts(target)
        seen = parts @ crop.ravel() > visible * np.sqrt((power * glance).sum())
        if target.kind == "mass":
            scores.append(0.5 * seen[0] + 0.5 * seen.all())
        else:
            half, whole = (_SEGMENTS // 2 + 1, _SEGMENTS) if target.kind == "fibre" else (2, 4)
            scores.append(0.5 * (seen.sum() >= half) + 0.5 * (seen.sum() >= whole))
    return np.array(scores)


@functools.cache
def _parts(target: Target) -> tuple[np.ndarray, np.ndarray]:
    """The weights that average each part, and the power spectrum of the weights whose noise it is judged against.

    The parts are a fibre's thirds, the specks, or a mass's middle and the four quarters of its rim.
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
        third = np.clip(
            (places @ target.parts_mm[0] / (target.parts_mm[0] ** 2).sum() + 1) * _SEGMENTS // 2, 0, _SEGMENTS - 1
        )
        parts = [shape * (third == k) for k in range(_SEGMENTS)]
    else:
        parts = [shape * (np.linalg.norm(places - speck, axis=-1) < 1) for speck in target.parts_mm]
    glance = radius < _GLANCE_MM if target.kind == "mass" else parts[_SEGMENTS // 2 if target.kind == "fibre" else -1]
    middle = glance[CROP // 7 : -CROP // 7, CROP // 7 : -CROP // 7] / glance.sum()
    return np.array([part.ravel() / part.sum() for part in parts], np.float32), np.abs(np.fft.fft2(middle)) ** 2


def totals(scores: np.ndarray) -> np.ndarray:
    """(..., kinds): each is counted from its largest object, up to and with the first that is not whole."""
    counted = []
    for kind in layout().needed:
        own = scores[..., layout().of_kind(kind)]
        counted.append((own * (np.cumsum(own < 1, axis=-1) - (own < 1) == 0)).sum(axis=-1))
    return np.stack(counted, axis=-1)


def margin(scores: np.ndarray) -> np.ndarray:
    """How far the weakest kind is above its pass mark. From 0 up the image passes."""
    return (totals(scores) - list(layout().needed.values())).min(axis=-1)


def is_borderline(scores: np.ndarray) -> np.ndarray:
    """Whether one object more or less could change the verdict."""
    return (margin(scores) >= -1) & (margin(scores) < 1)


def scored(chances: np.ndarray, rule: tuple[float, float]) -> np.ndarray:
    """``chances`` is (..., objects, 4): that an object is seen at all, and that it scores 0, 0.5 and 1."""
    return (chances[..., 0] >= rule[0]) * np.where(chances[..., 3] >= rule[1], 1, 0.5)


def verdicts(chances: np.ndarray, rules: Rules) -> np.ndarray:
    """What fails even leniently fails, and what passes even strictly passes."""
    lenient, strict = (margin(scored(chances, rule)) >= 0 for rule in rules)
    return np.where(~lenient, "fail", np.where(strict, "pass", "needs-reader"))


def search_rules(chances: np.ndarray, scores: np.ndarray) -> Rules:
    """Toward caution: for each rule, one step past the first that errs on no image."""
    passes, found = margin(scores) >= 0, []
    ladders = ([(each, each) for each in _CAUTION], [(1 - each, 1 - each) for each in _CAUTION])
    for ladder, verdict in zip(ladders, (False, True), strict=True):
        errs = [(((margin(scored(chances, rule)) >= 0) == verdict) & (passes != verdict)).any() for rule in ladder]
        found.append(ladder[min(errs.index(False) + 1 if False in errs else len(ladder), len(ladder) - 1)])
    return Rules(*found)
