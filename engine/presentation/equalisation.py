"""Taking the breast's thickness out of a projection, so that its thin rim shows like its middle.

Toward the skin a breast thins in nearly the same way all round. So the level of fat is estimated at each distance from
the skin line, over an arc that lengthens with that distance, and is subtracted.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.kernels.images import bin_pixels, warp

_COARSE_MM = 0.35
_AIR_FRACTION = 0.035
"""Of the line integral through the breast's thick part."""
_SLACK = 0.08
_RINGS, _SECTORS = 36, 72
_RIM_OF_THICKNESS, _RIM_MM = 0.5, 5.0
_NIPPLE_MM = 30.0
"""What a disc of this radius cannot reach, such as the nipple, is no part of the skin line."""
_FAT_QUANTILE, _ABOVE_FAT_WEIGHT = 0.1, 0.12
_SKIN_MM, _EDGE_MM, _GLOW_MM = 4.5, 0.7, 45.0


class Equalised(NamedTuple):
    """Three (rows, columns) float32 images."""

    tissue_mm: np.ndarray
    """What lies above the level of fat, as the thickness of fat that would attenuate as much. It is 0 in air."""
    solid: np.ndarray
    """1 in the breast and 0 in air, with a soft edge."""
    rim: np.ndarray
    """From 1 at the skin to 0 where the breast has its whole thickness."""


def equalise(integrals: np.ndarray, pixel_mm: float, thickness_mm: float, skin: float) -> Equalised:
    """Equalise (rows, columns) line integrals, with the chest wall at column 0. ``skin`` is as in a `Look`."""
    factor = max(1, round(_COARSE_MM / pixel_mm))
    coarse = bin_pixels(integrals, factor) / bin_pixels(np.ones_like(integrals), factor)
    air_level = _AIR_FRACTION * float(np.quantile(coarse[::4, ::4], 0.9))
    if not air_level > 0:
        raise InputError("The image shows no breast, so it cannot be processed. Check the phantom and the system.")
    depth, sectors = _from_skin(coarse > air_level, factor * pixel_mm)
    depth = _with_unseen_skin(depth, coarse, factor * pixel_mm, _RIM_OF_THICKNESS * thickness_mm + _RIM_MM)
    rim_mm = min(_RIM_OF_THICKNESS * thickness_mm + _RIM_MM, 0.8 * float(depth.max()))
    places = np.stack([(_RINGS - 1) * np.sqrt(np.clip(depth / rim_mm, 0, 1)), sectors])
    fat_level = float(np.quantile(coarse[depth >= rim_mm], _FAT_QUANTILE))
    in_rim = (depth > 0) & (depth < 1.1 * rim_mm)
    profile = _fat_profile(coarse[in_rim], places[:, in_rim], fat_level, rim_mm)
    # Without skin, the level would rise as the root of the depth.
    depths = rim_mm * np.linspace(0, 1, _RINGS)[:, None] ** 2
    under_skin = min(int(np.searchsorted(depths[:, 0], _SKIN_MM)), _RINGS - 1)
    shadow = np.maximum(profile - profile[under_skin] * np.sqrt(depths / depths[under_skin]), 0) * (depths < _SKIN_MM)
    background = np.where(depth > 0, np.float32(fat_level), coarse)
    background[in_rim] = ndimage.map_coordinates(profile - skin * shadow, places[:, in_rim], order=1, mode="nearest")
    background += _glow(np.where(depth > _SKIN_MM, coarse - background, np.nan), factor * pixel_mm) * (depth > 0)
    # At the very edge the level changes too fast to follow, and there is no detail to keep.
    kept = np.clip(depth / _EDGE_MM - 0.5, 0, 1) * (thickness_mm / fat_level)
    rim = np.clip(1 - depth / rim_mm, 0, 1) ** 2
    near = ndimage.maximum_filter(coarse > air_level, 3)
    background, kept, rim, near = (
        warp(image, np.diag([1 / factor, 1 / factor, 1]), integrals.shape) for image in (background, kept, rim, near)
    )
    return Equalised((integrals - background) * kept, np.clip(integrals / air_level - 0.5, 0, 1) * near, rim)


def _with_unseen_skin(depth: np.ndarray, integrals: np.ndarray, pixel_mm: float, rim_mm: float) -> np.ndarray:
    """Return the depths, lessened where the breast thins toward skin that lies beyond the first or the last row.

    A pixel of such a row is taken to lie as deep as those that attenuate as much behind the skin that is seen.
    """
    to_rows = [pixel_mm * np.arange(len(depth), dtype=np.float32)[::step, None] for step in (1, -1)]
    is_sure = (depth > 0) & (depth < np.minimum(np.minimum(*to_rows), rim_mm))
    if not ((depth[[0, -1]] > 0).any() and is_sure.any()):
        return depth
    rings = depth[is_sure].astype(int)
    counts = np.bincount(rings)
    levels = np.maximum.accumulate(np.bincount(rings, integrals[is_sure])[counts > 0] / counts[counts > 0])
    for row, to_row in zip((0, -1), to_rows, strict=True):
        level = ndimage.gaussian_filter1d(integrals[row], 1 / pixel_mm, mode="nearest")
        at_row = np.interp(level, levels, np.flatnonzero(counts) + 0.5, right=rim_mm).astype(np.float32)
        # A row that crosses the skin, as at the armpit, is as deep as it seems. The slack keeps it so.
        estimate = np.where(depth[row] > 0, at_row, rim_mm) + _SLACK * (at_row + to_row) + to_row
        depth = np.where(estimate < rim_mm, np.minimum(depth, estimate), depth)
    return depth


def _glow(excess: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Return by how much the fat of each column is raised, since less scatter reaches the edge of the field.

    ``excess`` is NaN outside the breast. The result only falls from the chest wall, and is 0 beyond `_GLOW_MM`.
    """
    columns = min(round(_GLOW_MM / pixel_mm), int(np.isfinite(excess).any(axis=0).argmin()))
    glow = np.zeros(excess.shape[1], np.float32)
    if columns > 1:
        levels = np.minimum.accumulate(np.nanquantile(excess[:, :columns], 2 * _FAT_QUANTILE, axis=0))
        glow[:columns] = levels - levels[-1]
    return ndimage.gaussian_filter1d(glow, 1.5 / pixel_mm, mode="nearest")


def _from_skin(breast: np.ndarray, pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's depth under the skin line in mm, and its place along that line, in sectors."""
    if breast.all():  # The breast covers the detector, and is taken to end just beyond it.
        breast = breast.copy()
        breast[:, -1] = False
    inward = ndimage.distance_transform_edt(breast)
    radius = min(_NIPPLE_MM / pixel_mm, 0.6 * inward.max())
    is_at_chest = np.arange(breast.shape[1]) < radius / 2
    breast = breast & (is_at_chest | (ndimage.distance_transform_edt(inward < radius) < radius + 1))
    inward, nearest = ndimage.distance_transform_edt(breast, return_indices=True)
    depth = ndimage.gaussian_filter(np.where(breast, inward - 0.5, -1).astype(np.float32), 1)
    rows = np.flatnonzero(breast.any(axis=1))
    angles = np.arctan2(nearest[0] - rows.mean(), nearest[1] + 0.15 * len(rows), dtype=np.float32)
    return depth * pixel_mm, (angles / np.pi + 0.5) * (_SECTORS - 1)


def _fat_profile(values: np.ndarray, places: np.ndarray, fat_level: float, rim_mm: float) -> np.ndarray:
    """Return the (rings, sectors) level of fat. What lies above it counts for little, so that gland stays bright."""
    cells = np.ravel_multi_index(tuple(np.rint(places).astype(int)), (_RINGS, _SECTORS), mode="clip")
    fractions = np.linspace(0, 1, _RINGS)
    widths = 0.8 + 0.3 * rim_mm * fractions**2
    blurs = np.exp(-0.5 * ((np.arange(_SECTORS)[:, None] - np.arange(_SECTORS)) / widths[:, None, None]) ** 2)
    weights, lower = (
        np.ones(len(values)),
        np.interp(places[0] ** 2 * rim_mm / (_RINGS - 1) ** 2, (2, 5), (1, _ABOVE_FAT_WEIGHT)),
    )
    for _ in range(3):
        sums = (np.bincount(cells, part, _RINGS * _SECTORS).reshape(_RINGS, -1) for part in (values * weights, weights))
        total, seen = (ndimage.gaussian_filter1d(np.einsum("rab,rb->ra", blurs, part), 0.5, axis=0) for part in sums)
        profile = total / (seen + 1e-30)
        weights = np.where(values > profile.ravel()[cells], lower, 1)
    inner = np.clip(4 * fractions[:, None] - 3, 0, 1) ** 2
    return (1 - inner) * ndimage.gaussian_filter1d(
        np.minimum(profile, fat_level), 0.6, axis=0, mode="nearest"
    ) + inner * fat_level
