"""Bringing an externally reconstructed volume into our frame, and onto the grid that a model is trained on."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.volumes import OUR_WORLD, Image, World, turned
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.reconstruction.filters import alias_window
from deepvct.engine.volume import Grid, Volume, along, overlaps, resampled

_OUTLINE_MM, _OUTLINE_SMOOTHING_MM, _OUTLINE_FRACTION = 1.0, 1.5, 0.3
_OUTERMOST_FRACTION = 0.92
_SIDES_MM = (35.0, 1000.0)
_TOWARD_THE_TUBE = (-0.5, 0.1, 1)
"""A direction that points roughly toward the tube in a left breast, for every view from CC to ML."""
_MUCH_SMOOTHER = 0.6
_TIGHT = 0.04
_SAME_SPACING = 0.02


@dataclass(frozen=True, eq=False)
class Seated:
    """An image whose breast rests on z = 0 and meets the chest wall at x = 0."""

    image: Volume
    outline: Volume
    """A boolean mask of the breast, on the image's grid."""
    box: Grid
    """The part of that grid which holds the breast."""
    world: World


def seat(image: Image, outline: Image | None = None, thickness_mm: float | None = None) -> Seated:
    """Return the image turned and shifted into our frame. The chest wall is the side that the breast touches most.

    If no ``outline`` mask is given, one is estimated. ``thickness_mm`` is the breast's thickness, for an image that is
    only a slab of it.
    """
    if image.data.ndim != 3:
        raise InputError(f"{image.source} is one plane, but the models label volumes. Give a reconstructed volume.")
    image.require_finite()
    stored, world = image.volume(), image.world or OUR_WORLD
    check_scale(image.source, stored.grid)
    outline_mask = outline and Volume(resampled(placed(outline, image), stored.grid) > 0.5, stored.grid)
    axes = _upright(np.roll(world.axes, -_planes_axis(stored), axis=1))
    volume, upright_world = turned(stored, world, axes)
    inside = (
        turned(outline_mask, world, axes)[0]
        if outline_mask
        else Volume(estimate_outline(volume, image.metadata.get("thickness_mm", thickness_mm)), volume.grid)
    )
    if not inside.data.any():
        raise InputError(f"No breast was found in {(outline or image).source}. Give a mask of its outline.")
    shadow = inside.data.any(axis=0)
    shadow = shadow[ndimage.find_objects(shadow.view(np.uint8))[0]]
    margins = [max(1, size // 20) for size in shadow.shape]
    sides = [shadow[:, : margins[1]], shadow[:, -margins[1] :], shadow[: margins[0]], shadow[-margins[0] :]]
    up, down, across = upright_world.axes.T
    choices = [(up, down, across), (up, -down, -across), (up, -across, down), (up, across, -down)]
    axes = np.column_stack(choices[np.argmax([side.mean() + 0.05 * (k == 0) for k, side in enumerate(sides)])])
    (volume, world), (inside, _) = turned(volume, upright_world, axes), turned(inside, upright_world, axes)
    bounds = ndimage.find_objects(inside.data.astype(np.uint8))[0]
    ends = np.array([(part.start, part.stop) for part in bounds])
    # An image that is already cut to the breast keeps its edges, which an outline may miss by a voxel.
    for axis, size in enumerate(volume.grid.shape):
        if np.ptp(ends[axis]) > (1 - _TIGHT) * size:
            ends[axis] = 0, size
    box = seated_grid(tuple(np.diff(ends)[:, 0]), volume.grid.spacing_mm)
    grid = volume.grid.moved(box.origin_mm - ends[:, 0] * volume.grid.spacing_mm)
    return Seated(
        Volume(volume.data, grid), Volume(inside.data, grid), box, world.from_point(-np.array(grid.origin_mm))
    )


def _planes_axis(volume: Volume) -> int:
    """Return the axis across the planes: the one with the odd spacing, else a much smoother one, else the first."""
    spacing = np.log(volume.grid.spacing_mm)
    if len(odd := [k for k in range(3) if np.ptp(np.delete(spacing, k)) < 0.05 < np.ptp(spacing)]) == 1:
        return odd[0]
    middle = volume.data[tuple(slice(size // 4, size - size // 4) for size in volume.grid.shape)].astype(np.float32)
    if min(middle.shape) < 3:
        return 0
    roughness = [np.median(np.abs(np.diff(middle, 2, axis=k))) for k in range(3)]
    return int(np.argmin(roughness)) if min(roughness) < _MUCH_SMOOTHER * roughness[0] else 0


def _upright(axes: np.ndarray) -> np.ndarray:
    """Flip the axes to point as ours do, however a file stores them. The tube is toward the head, or else medial."""
    up = axes[:, 0] * (1 if axes[:, 0] @ _TOWARD_THE_TUBE > 0 else -1)
    along = np.cross(axes[:, 2], up) * np.linalg.det(OUR_WORLD.axes)
    return np.column_stack([up, along, axes[:, 2]])


def check_scale(source: str, grid: Grid) -> None:
    """Raise `InputError` if an image is too small or large to show a breast, as when its spacing is in other units."""
    if not _SIDES_MM[0] <= (side_mm := grid.size_mm.max()) <= _SIDES_MM[1]:
        spacing = " x ".join(f"{step:.3g}" for step in grid.spacing_mm[len(grid.shape) - 2 - (grid.shape[0] > 1) :])
        raise InputError(
            f"With its spacing of {spacing} mm, {source} is {side_mm:.3g} mm across, which is no breast. "
            "Is the spacing in other units? Give it in mm, with --spacing-mm Z,Y,X or spacing_mm."
        )


def estimate_outline(volume: Volume, thickness_mm: float | None = None) -> np.ndarray:
    """Return a (z, y, x) mask of the breast: the largest region above a threshold, with each plane's holes filled.

    The volume is smoothed, and the threshold lies a fraction of the way from air to breast. Tomosynthesis hardly shows
    the rounded edge in depth, but its values fall as the breast thins, so the fraction grows with a plane's distance
    from the middle one.
    """
    grid = volume.grid
    small = grid.divided(np.minimum(grid.shape, np.ceil(grid.size_mm / _OUTLINE_MM)).astype(int))
    data = ndimage.gaussian_filter(resampled(volume, small), _OUTLINE_SMOOTHING_MM / np.array(small.spacing_mm))
    middle = data > (data.min() + np.percentile(data, 95)) / 2
    if middle.all() or not middle.any():
        return np.zeros(grid.shape, bool)
    corners = data[:, [0, 0, -1, -1], [0, -1, 0, -1]].mean(axis=0)
    air, tissue = np.sort(corners)[:2].mean(), np.median(data[middle])
    heights = np.abs(small.centres_mm(0) - small.centres_mm(0).mean()) / (max(thickness_mm or 0, grid.size_mm[0]) / 2)
    fractions = np.maximum(_OUTLINE_FRACTION, _OUTERMOST_FRACTION * heights)[:, None, None]
    regions, _ = ndimage.label([ndimage.binary_fill_holes(plane) for plane in data > air + fractions * (tissue - air)])
    largest = regions == 1 + np.bincount(regions.ravel(), minlength=2)[1:].argmax()
    return resampled(Volume(largest, small), grid) > 0.5


def near_grid(wanted: Grid, native: Grid) -> Grid:
    """Return the ``wanted`` grid, but with the image's ``native`` voxels along axes where the spacings nearly match.

    Resampling by a fraction of a voxel would only blur the image.
    """
    spacing, low, shape = np.array(wanted.spacing_mm), wanted.low_mm, np.array(wanted.shape)
    same = np.abs(spacing / native.spacing_mm - 1) < _SAME_SPACING
    first = np.clip(np.rint((low - native.low_mm) / native.spacing_mm), 0, np.array(native.shape) - 1)
    count = np.clip(np.rint(wanted.size_mm / native.spacing_mm), 1, native.shape - first)
    kept = (count, native.spacing_mm, native.low_mm + first * native.spacing_mm)
    return Grid.from_corner(*(np.where(same, *pair) for pair in zip(kept, (shape, spacing, low), strict=True)))


def as_reconstructed(volume: Volume, grid: Grid) -> np.ndarray:
    """Return the volume resampled to ``grid``, without the detail that a reconstruction on that grid leaves out."""
    for axis in (2, 1):
        if (ratio := grid.spacing_mm[axis] / volume.grid.spacing_mm[axis]) > 2:
            count = volume.grid.shape[axis]
            overlap_spectra = fft.dct(overlaps(grid.edges_mm(axis), volume.grid.edges_mm(axis)))
            matrix = fft.idct(overlap_spectra * alias_window(np.arange(count) / (2 * count), ratio)).astype(np.float32)
            parts = (
                [getattr(grid if k == axis else volume.grid, name)[k] for k in range(3)]
                for name in ("shape", "spacing_mm", "low_mm")
            )
            volume = Volume(along(matrix, volume.data, axis), Grid.from_corner(*parts))
    return resampled(volume, grid) / np.maximum(_covered(volume.grid, grid), 1e-6)


def _covered(source: Grid, target: Grid) -> np.ndarray:
    z, y, x = (overlaps(target.edges_mm(k), source.edges_mm(k)).sum(axis=1) for k in range(3))
    return z[:, None, None] * y[:, None] * x
