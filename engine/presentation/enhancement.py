"""Raising an image's detail on a Laplacian pyramid, and mapping it to grey."""

import numpy as np
from scipy import special

from deepvct.engine.kernels.images import bin_pixels, convolve, warp
from deepvct.engine.presentation.spec import SCALES_MM, Look

WHITE = 4095
"""Mammography's images have 12 bits."""
_TAPS = np.array([1, 4, 6, 4, 1]) / 16
_HALVING = np.diag([0.5, 0.5, 1])
_FAINT_MM = 0.15
"""Detail under this thickness of fat is not compressed."""
_LEAST_RANGE_MM = 5.0
"""A breast with less above its fat than this is shown as flat as it is."""
_TABLE_LOG_ODDS, _TABLE_STEPS = 8.0, 2**14
_DARKEST, _TOE = 0.04, 0.03
"""The breast's darkest grey, and the width over which the window bends toward it."""


def enhance(image: np.ndarray, pixel_mm: float, gains: tuple[float, ...], power: float) -> np.ndarray:
    """Return a (rows, columns) image in mm of fat, with each size of detail amplified as a `Look` says."""
    gain = np.float32(np.interp(np.log(pixel_mm), np.log(SCALES_MM), gains))
    if min(image.shape) < 8 or pixel_mm > SCALES_MM[-1]:
        return image * gain
    rows, columns = image.shape
    coarse = bin_pixels(np.pad(convolve(image, _TAPS), ((0, rows % 2), (0, columns % 2)), "edge"), 2) / 4
    detail = image - warp(coarse, _HALVING, image.shape)
    if power != 1:
        detail *= (1 + np.abs(detail) / np.float32(_FAINT_MM)) ** np.float32(power - 1)
    detail *= gain
    return detail + warp(enhance(coarse, 2 * pixel_mm, gains, power), _HALVING, image.shape)


def grey_scale(values: np.ndarray, look: Look, quantiles: tuple[float, float]) -> tuple[float, float]:
    """Return the level of fat, and the log-odds of grey for each mm above it, from a sample of a breast's values.

    The ``quantiles`` are those that stand for fat and for the densest tissue.
    """
    fat, dense = np.quantile(values, quantiles)
    return float(fat), look.contrast / float(np.hypot(dense - fat, _LEAST_RANGE_MM))


def to_grey(
    image: np.ndarray, scale: tuple[float, float], solid: np.ndarray, rim: np.ndarray, look: Look
) -> np.ndarray:
    """Return uint16 values up to `WHITE` by a sigmoid window. Air is 0, and the breast is never black."""
    log_odds = np.linspace(-_TABLE_LOG_ODDS, _TABLE_LOG_ODDS, _TABLE_STEPS)
    sigmoid = special.expit(log_odds + special.logit(look.pivot))
    greys = look.fat_grey + (1 - look.fat_grey) * (sigmoid - look.pivot) / (1 - look.pivot)
    table = (WHITE * (_DARKEST + _TOE * np.logaddexp(0, (greys - _DARKEST) / _TOE))).clip(0, WHITE).astype(np.float32)
    places = (image - np.float32(scale[0])) * np.float32(scale[1]) - np.float32(look.rim) * rim
    places = (places + np.float32(_TABLE_LOG_ODDS)) * np.float32((_TABLE_STEPS - 1) / (2 * _TABLE_LOG_ODDS))
    return (table.take(places.astype(np.int32), mode="clip") * solid + np.float32(0.5)).astype(np.uint16)
