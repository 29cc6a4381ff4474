"""Aligning a mask or a prediction with its image, by world coordinates unless a header is evidently a default."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.dicom_segments import SEGMENTATION
from deepvct.engine.formats.volumes import OUR_WORLD, Image, shape_text, turned
from deepvct.engine.volume import Grid, Volume, resampled, triple

_MOST_DRIFT_VOXELS = 0.25
_DEFAULT_AXES = (OUR_WORLD.axes, np.diag([-1, -1, 1]) @ OUR_WORLD.axes)
"""The axes that ITK and nibabel write for an array that was given no position."""
_LEAST_OVERLAP, _LEAST_INSIDE = 0.5, 0.9


def placed(mask: Image, image: Image) -> Volume:
    """Return the mask's voxels, without resampling, on a grid that locates them in its image's `Image.frame`."""
    frame = image.frame()
    if mask.world is None or image.world is None or None in mask.spacing_mm[-2:] or None in image.spacing_mm[-2:]:
        return _by_voxel(mask, image, "the files do not say how they overlay")
    if None in mask.spacing_mm or None in image.spacing_mm:
        return _by_voxel(mask, image, "one of the files does not say how far apart its planes are")
    # A spacing that the user gave moves the mask along with its image, unless the mask has that spacing already.
    stated = replace(
        image, spacing_mm=tuple(map(_first, image.stated_spacing_mm or image.spacing_mm, image.spacing_mm))
    )
    mask_grid = turned(mask.volume(), mask.world, image.world.axes)[0].grid
    if np.allclose(mask_grid.spacing_mm[-image.data.ndim :], image.spacing_mm, rtol=1e-3):  # type: ignore[arg-type]
        stated = image
    volume, scale = _by_world(mask, stated), np.divide(frame.spacing_mm, stated.frame().spacing_mm)
    grid = Grid(volume.grid.shape, triple(scale * volume.grid.spacing_mm), triple(scale * volume.grid.origin_mm))
    return Volume(volume.data, grid)


def mask_on(image: Image, mask: Image) -> np.ndarray:
    """Return the mask resampled to booleans with the shape of ``image.planes``.

    A mask that extends far outside the image is rejected.
    """
    volume, frame = placed(mask, image), image.frame()
    inside = resampled(volume, frame) > 0.5
    kept = [
        (frame.low_mm[k] <= (centres := volume.grid.centres_mm(k))) & (centres <= frame.high_mm[k]) for k in range(3)
    ]
    if total := np.count_nonzero(volume.data):
        fraction_inside = np.count_nonzero(volume.data[np.ix_(*kept)]) / total
        if not inside.any() or (fraction_inside < _LEAST_INSIDE and len(inside) > 1):
            raise InputError(
                f"Only {fraction_inside if inside.any() else 0:.0%} of the mask {mask.source} lies within "
                f"{image.source}. Save it with that image's origin and spacing, or give an image that holds all of it."
            )
    return inside


def _first(stated: float | None, fallback: float | None) -> float | None:
    return stated or fallback


def _by_voxel(mask: Image, image: Image, cause: str) -> Volume:
    if mask.planes.shape != image.planes.shape:
        is_transposed = sorted(mask.planes.shape) == sorted(image.planes.shape)
        remedy = (
            "Its axes seem to be in another order. Transpose it, or save"
            if is_transposed
            else "Save it on the same grid, or save"
        )
        raise InputError(
            f"{mask.source} has {shape_text(mask.data.shape)} voxels, where {shape_text(image.data.shape)} are needed, "
            f"and {cause}. {remedy} it with its image's header."
        )
    return Volume(mask.planes, image.frame())


def _by_world(mask: Image, image: Image) -> Volume:
    assert mask.world is not None and image.world is not None
    frame, axes = image.frame(), image.world.axes
    volume, mask_world = turned(mask.volume(), mask.world, axes)
    grid = volume.grid.moved(axes.T @ (mask_world.origin - image.world.origin))
    drift = np.abs(axes.T @ mask_world.axes - np.eye(3)) @ (grid.size_mm - grid.spacing_mm)
    is_parallel = (drift <= _MOST_DRIFT_VOXELS * np.array(frame.spacing_mm)).all()
    volume = _on_planes(Volume(volume.data, grid), mask, image)
    if not (mask.is_cropped or image.is_cropped) and _is_unplaced(volume.grid, is_parallel, mask, image):
        return _by_voxel(mask, image, "one of the files has only the header that a writer gives by default")
    if not is_parallel:
        raise InputError(f"{mask.source} lies obliquely to {image.source}. Resample it onto that image.")
    overlap = _overlap(volume.grid, frame)
    # Two segmentations may mark different planes of one image.
    if not overlap and not (mask.is_cropped and image.is_cropped):
        raise InputError(f"{mask.source} lies wholly outside {image.source}. Save it with that image's origin.")
    if volume.grid.shape == frame.shape and not (mask.is_cropped or image.is_cropped):
        is_stretched = (np.abs(volume.grid.size_mm - frame.size_mm) > frame.spacing_mm).any()
        if is_stretched or overlap < _LEAST_OVERLAP:
            raise InputError(
                f"{mask.source} has as many voxels as {image.source}, but they are not those of that image: by its "
                f"header the two overlap by {overlap:.0%}. Copy the image's header to it, or resample it."
            )
    return volume


def _on_planes(volume: Volume, mask: Image, image: Image) -> Volume:
    """Return the mask with its plane thickness taken from the image where it has none of its own.

    That applies to a single plane, and to a DICOM Segmentation, each frame of which is one plane of its image.
    """
    grid, frame = volume.grid, image.frame()
    spacing, data = np.array(grid.spacing_mm), volume.data
    for axis, size in enumerate(grid.shape):
        ratio = spacing[axis] / frame.spacing_mm[axis]
        start = grid.origin_mm[axis] / frame.spacing_mm[axis]
        is_on_planes = (
            mask.format == SEGMENTATION
            and axis == 0
            and np.allclose([ratio, start], np.rint([ratio, start]), atol=0.02)
        )
        if size == 1 and (mask.data.ndim == 2 or mask.format == SEGMENTATION or frame.shape[axis] == 1):
            spacing[axis] = frame.spacing_mm[axis]
        elif is_on_planes and ratio > 1.5:
            data = np.zeros(((size - 1) * round(ratio) + 1, *data.shape[1:]), data.dtype)
            data[:: round(ratio)], spacing[axis] = volume.data, frame.spacing_mm[axis]
    return Volume(data, Grid(data.shape, triple(spacing), grid.origin_mm))


def _is_unplaced(grid: Grid, is_parallel: bool, mask: Image, image: Image) -> bool:
    """Return whether either header is a writer's default and the resulting alignment is implausible."""
    frame = image.frame()
    overlap = _overlap(grid, frame) if is_parallel else 0
    if overlap > 0.98 and (grid.shape == frame.shape or mask.planes.shape != frame.shape):
        return False
    if mask.planes.shape == frame.shape:
        assert mask.world is not None and image.world is not None
        is_shifted = np.allclose(grid.spacing_mm, frame.spacing_mm, rtol=1e-3) and np.allclose(
            mask.world.axes, image.world.axes
        )
        return _is_default(mask) or (_is_default(image) and not is_shifted)
    is_unit = set(mask.spacing_mm) == {1} and set(image.spacing_mm) != {1}
    is_within = is_parallel and _overlap(grid, frame, min) >= _LEAST_INSIDE
    is_transposed = sorted(mask.planes.shape) == sorted(frame.shape)
    return _is_default(mask) and (is_transposed or not is_within or (is_unit and overlap < _LEAST_INSIDE))


def _is_default(image: Image) -> bool:
    world = image.world
    return world is not None and not world.origin.any() and any((world.axes == axes).all() for axes in _DEFAULT_AXES)


def _overlap(first: Grid, second: Grid, choose: Callable[[float, float], float] = max) -> float:
    """Return the volume of two grids' intersection as a fraction of the larger one, or of the smaller with ``min``."""
    intersection_mm = np.minimum(first.high_mm, second.high_mm) - np.maximum(first.low_mm, second.low_mm)
    return float(np.maximum(intersection_mm, 0).prod() / choose(first.size_mm.prod(), second.size_mm.prod()))
