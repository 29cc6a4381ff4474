"""Finding a breast in a patient's segmented scan, whose header says where her front and her left are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.formats.volumes import World, patient_world, turned
from deepvct.engine.volume import Grid, Volume, triple

Breast = Literal["left", "right", "whole"]
_STEP_MM = 1.0
_LEAST_HEIGHT_MM, _LEAST_APART_MM, _LEAST_AREA_MM2 = 12.0, 60.0, 1500.0
_LARGEST_TIP = 0.5
"""The largest area of a breast's foremost tenth, as a fraction of the area of its base. A block has 1."""
_DEEPEST_MM = 40.0
_FLARE_MM = 4.0
"""Where its outline moves out by more than this for each mm of depth, a breast has become the chest."""


@dataclass(frozen=True, eq=False)
class _Mound:
    """Something that stands out from the chest, seen from the front."""

    footprint: np.ndarray
    base_mm: float


def find_breast(
    labels: Volume, world: World, muscles: Sequence[int], breast: Breast | None, source: str
) -> tuple[Volume, World, str] | None:
    """Return one breast's labels, with the nipple toward +x and the head toward +z, their frame, and a remark.

    Air is 0 in ``labels``, and ``muscles`` are the labels of the chest wall. The result is None where the file is
    taken as it stands: a phantom whose own x leads to the nipple, or a ``whole`` one.
    """
    if breast == "whole":
        return None
    volume, patient_frame = turned(labels, world, patient_world("CC").axes)
    steps = np.maximum(_STEP_MM // np.array(volume.grid.spacing_mm), 1).astype(int)
    coarse, spacing = volume.data[:: steps[0], :: steps[1], :: steps[2]], steps * volume.grid.spacing_mm
    heights = _front(solid := coarse > 0) * spacing[2]
    if (pair := _two_breasts(heights, spacing)) is None:
        areas = solid.sum(axis=(0, 1)), solid.sum(axis=(0, 2))
        is_frontal = narrows(areas[0]) and not (narrows(areas[1]) or narrows(areas[1][::-1]))
        if is_frontal or (breast and narrows(areas[0])):
            return volume, patient_frame, "The one breast in the file points to the patient's front, by its header."
        if breast:
            raise InputError(
                f"No {breast} breast was found in {source}: by its header nothing points to the patient's front. "
                "Check its orientation, or leave the choice of breast out."
            )
        return None
    if breast is None:
        raise InputError(
            f"{source} holds both of a patient's breasts. Choose left or right, or whole to scan all as it lies: "
            "with --breast, with cohort.files.breast, or under Labels in the window."
        )
    mound = pair[breast == "left"]
    # Gland often lies deeper than the skin around it, so the breast is followed down to the muscle.
    backs = np.maximum(_front(np.isin(coarse, muscles)), solid.argmax(axis=2))[mound.footprint] * spacing[2]
    base_mm = max(min(mound.base_mm, np.percentile(backs, 90)), mound.base_mm - _DEEPEST_MM)
    # One coarse column more all round takes in the skin that the sampling missed.
    footprint = ndimage.binary_dilation(mound.footprint) if (steps[:2] > 1).any() else mound.footprint
    footprint = footprint[
        np.ix_(*(np.arange(size) // step for size, step in zip(volume.grid.shape[:2], steps, strict=False)))
    ]
    first = int(np.ceil(base_mm / volume.grid.spacing_mm[2] - 1e-6))
    data = volume.data[..., first:] * footprint[..., None]
    grid = Grid(data.shape, volume.grid.spacing_mm, triple((0, 0, first * volume.grid.spacing_mm[2])))
    depth_mm = heights[mound.footprint].max() - base_mm
    return (
        Volume(data, grid),
        patient_frame,
        f"The {breast} breast was cut from the chest {depth_mm:.0f} mm behind its tip.",
    )


def _front(inside: np.ndarray) -> np.ndarray:
    """Return, for each (z, y), the number of voxels up to and including the foremost one that is inside."""
    return (inside.shape[2] - inside[..., ::-1].argmax(axis=2)) * inside.any(axis=2)


def narrows(areas: np.ndarray) -> bool:
    """Return whether the last tenth of an object's cross-sections is under half the first tenth, as toward a nipple."""
    occupied = areas[np.flatnonzero(areas)[0] : np.flatnonzero(areas)[-1] + 1]
    tenth = max(1, len(occupied) // 10)
    return bool(occupied[:tenth].sum() > 2 * occupied[-tenth:].sum())


def _two_breasts(heights: np.ndarray, spacing: np.ndarray) -> tuple[_Mound, _Mound] | None:
    """Return the right and left breasts, or None. A coronal plane moves back from the nipples until it cuts both."""
    levels = np.arange(heights.max() - _LEAST_HEIGHT_MM, -spacing[2] / 2, -spacing[2]).clip(0)
    for level in levels:
        regions, count = ndimage.label(heights > level)
        areas = np.bincount(regions.ravel())[1:] * spacing[0] * spacing[1]
        if count < 2 or np.sort(areas)[-2] < _LEAST_AREA_MM2:
            continue
        tips = sorted(ndimage.maximum_position(heights, regions, np.argsort(areas)[-2:] + 1), key=lambda tip: tip[1])
        apart = np.abs(np.subtract(*tips)) * spacing[:2]
        if (
            apart[1] > max(_LEAST_APART_MM, 2 * apart[0])
            and min(heights[tip] for tip in tips) > level + _LEAST_HEIGHT_MM
        ):
            break
    else:
        return None
    right, left = (_mound(heights, spacing, tip, other) for tip, other in (tips, tips[::-1]))
    for mound in (right, left):
        inside = heights[mound.footprint]
        if np.mean(inside > inside.max() - 0.1 * (inside.max() - mound.base_mm)) > _LARGEST_TIP:
            return None
    return right, left


def _mound(heights: np.ndarray, spacing: np.ndarray, tip: tuple[int, int], other: tuple[int, int]) -> _Mound:
    """Follow a breast back from its tip to the plane at which it joins the other breast or spreads over the chest."""
    mound, radius_mm = _Mound(heights < 0, heights[tip]), np.inf
    for level in np.arange(heights[tip] - spacing[2], -spacing[2] / 2, -spacing[2]).clip(0):
        regions, _ = ndimage.label(heights > level + 1e-6)
        footprint = regions == regions[tip]
        wider_mm = np.sqrt(footprint.sum() * spacing[0] * spacing[1] / np.pi)
        is_flared = wider_mm - radius_mm > _FLARE_MM * spacing[2] and heights[tip] - level > 2 * _LEAST_HEIGHT_MM
        if footprint[other] or is_flared:
            break
        mound, radius_mm = _Mound(ndimage.binary_fill_holes(footprint), level), wider_mm
    return mound
