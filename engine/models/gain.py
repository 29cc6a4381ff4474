"""Making an image's values independent of its gain, which is seldom known outside a simulation.

In tomosynthesis ten points of density raise the breast's level by only 1%, so a model that reads that level takes a
slightly brighter image for a much denser breast. Dividing by the level removes the gain, and the density with it. The
density is then estimated from the texture, which has it too: sparse dense tissue shows as bright spots, and plentiful
dense tissue as dark ones. The image is given the level that a breast of that density would have.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy import ndimage, special

from deepvct.engine.models.breast_volume import BreastVolume
from deepvct.engine.models.data import Tensors

_CENTRAL_MM, _PLANE_STEP_MM, _FINEST_PIXEL_MM, _MARGIN_MM = 40.0, 3.0, 0.8, 10.0
_BLURS_MM = (0.8, 1.6, 3.2, 6.4, 12.8)
_STEEPEST = 0.5
"""About the contrast of gland against fat, which no rise of the level with density can exceed."""
_THICK = 0.8
"""The evenly thick part of a breast is brighter than this share of its upper quartile."""


def central_planes(volume: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Those of the central 40 mm, so that a slab and the whole thickness give the same figures."""
    spare = max(len(volume) - round(_CENTRAL_MM / spacing_mm), 0)
    return volume[spare // 2 : len(volume) - (spare - spare // 2)]


def breast_level(volume: BreastVolume) -> float:
    """The median value where the breast is evenly thick. It hardly depends on how the outline was drawn."""
    projection = central_planes(volume.image, volume.spacing_mm[0]).mean(axis=0)
    values = np.abs(projection[volume.inside.any(axis=0)])
    return float(np.median(values[values >= _THICK * np.quantile(values, 0.75)])) or 1.0


def interior(volume: BreastVolume) -> np.ndarray:
    """(y, x): the part of the breast that lies well within its skin line, or all of a breast that is too small."""
    shadow = volume.inside.any(axis=0)
    depth_mm = ndimage.distance_transform_edt(np.pad(shadow, ((1, 1), (0, 1))), volume.spacing_mm[1:])[1:-1, :-1]
    return depth_mm >= min(_MARGIN_MM, depth_mm.max() / 2)


def texture_statistics(residue: np.ndarray, volume: BreastVolume) -> np.ndarray:
    """Four figures for each of four bands of frequency, from an image over its level and less the cohort's mean.

    They are the band's log standard deviation; its skewness and its kurtosis, in forms that outliers hardly move; and
    the correlation of its amplitude with the slower background.
    """
    spacing_mm = np.array(volume.spacing_mm)
    steps = np.maximum(np.rint((_PLANE_STEP_MM, _FINEST_PIXEL_MM, _FINEST_PIXEL_MM) / spacing_mm), 1).astype(int)
    planes = central_planes(residue, spacing_mm[0])[:: steps[0]]
    planes = ndimage.uniform_filter(planes, (1, *steps[1:]))[:, :: steps[1], :: steps[2]]
    inner, blurred = interior(volume)[:: steps[1], :: steps[2]], []
    for blur_mm in _BLURS_MM:
        sigma = blur_mm / (spacing_mm * steps)[1:]
        seen = ndimage.gaussian_filter(inner.astype(np.float32), sigma, truncate=3)
        blurred.append(ndimage.gaussian_filter(planes * inner, (0, *sigma), truncate=3)[:, inner] / seen[inner])
    figures = []
    for band, (fine, coarse) in enumerate(pairwise(blurred)):
        values, background = fine - coarse, blurred[min(band + 1, len(blurred) - 2)] - blurred[-1]
        amplitude = np.abs(scaled := _standardised(values))
        covariation = np.mean(_standardised(amplitude) * _standardised(background))
        figures += [np.log(values.std() + 1e-9), np.tanh(scaled).mean(), amplitude.mean(), covariation]
    return np.array(figures, float)


def fit_levels(cases: Iterable[tuple[np.ndarray, BreastVolume, np.ndarray]]) -> Tensors:
    """Regress density on texture, and level on density, from each training case's residue, volume and truth."""
    from sklearn.linear_model import RidgeCV

    statistics, densities, sums = [], [], np.zeros(2)
    for residue, volume, truth in cases:
        statistics.append(texture_statistics(residue, volume))
        densities.append(np.clip(truth[volume.inside].mean(), 0.01, 0.99))
        # Models read density from level, so that is the regression. It is within a breast, whose gain is one number.
        levels, shares = (array.mean(axis=0)[interior(volume)] for array in (residue, truth))
        sums += np.cov(levels, shares, bias=True)[0]
    mean, spread = np.mean(statistics, axis=0), np.std(statistics, axis=0) + 1e-9
    rule = RidgeCV(np.logspace(-1, 4, 16)).fit((statistics - mean) / spread, special.logit(densities))
    return {
        "texture_weights": np.append(rule.coef_ / spread, rule.intercept_ - rule.coef_ @ (mean / spread)),
        "level_line": np.array([min(sums[0] / sums[1], _STEEPEST) if sums[1] > 0 else 0.0, np.mean(densities)]),
    }


def expected_level(tensors: Tensors, residue: np.ndarray, volume: BreastVolume) -> float:
    """The level of a breast with this texture, over that of the mean training breast."""
    density = special.expit(tensors["texture_weights"] @ np.append(texture_statistics(residue, volume), 1))
    slope, mean_density = tensors["level_line"]
    return float(1 + slope * (density - mean_density))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-12)
