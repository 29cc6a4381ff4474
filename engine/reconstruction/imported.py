"""Somebody's reconstructed volume, laid in our frame and on the grid that a model learns on."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.volumes import OUR_WORLD, Image, World, turned
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.reconstruction.filters import alias_window
from deepvct.engine.volume import Grid, Volume, along, overlaps, resampled

_OUTLINE_MM, _OUTLINE_SMOOTHING_MM, _OUTLINE_SHARE = 1.0, 1.5, 0.3
_OUTERMOST_SHARE = 0.92
_SIDES_MM = (35.0, 1000.0)
_TOWARD_THE_TUBE = (-0.5, 0.1, 1)
"""In a left breast, for every view from CC to ML."""
_MUCH_SMOOTHER = 0.6
_TIGHT = 0.04
_SAME_SPACING = 0.02


@dataclass(frozen=True, eq=False)
class Seated:
    """An image whose breast rests on z = 0 and meets the chest wall at x = 0."""

    image: Volume
    outline: Volume
    """True and false, on the image's grid."""
    box: Grid
    """The part of that grid which holds the breast."""
    world: World


def seat(image: Image, outline: Image | None = None, thickness_mm: float | None = None) -> Seated:
    """The chest wall is the side that the breast touches most.

    Without ``outline``, that is estimated. ``thickness_mm`` is the breast's, if the image is only a slab of it.
    """
    if image.data.ndim != 3:
        raise InputError(f"{image.source} is one plane, but the models label volumes. Give a reconstructed volume.")
    image.require_finite()
    stored, world = image.volume(), image.world or OUR_WORLD
    check_scale(image.source, stored.grid)
    given = outline and Volume(resampled(placed(outline, image), stored.grid) > 0.5, stored.grid)
    axes = _upright(np.roll(world.axes, -_planes_axis(stored), axis=1))
    volume, own = turned(stored, world, axes)
    inside = (
        turned(given, world, axes)[0]
        if given
        else Volume(estimate_outline(volume, image.metadata.get("thickness_mm", thickness_mm)), volume.grid)
    )
    if not inside.data.any():
        raise InputError(f"No breast was found in {(outline or image).source}. Give a mask of its outline.")
    shadow = inside.data.any(axis=0)
    shadow = shadow[ndimage.find_objects(shadow.view(np.uint8))[0]]
    reach = [max(1, size // 20) for size in shadow.shape]
    sides = [shadow[:, : reach[1]], shadow[:, -reach[1] :], shadow[: reach[0]], shadow[-reach[0] :]]
    up, down, across = own.axes.T
    choices = [(up, down, across), (up, -down, -across), (up, -across, down), (up, across, -down)]
    axes = np.column_stack(choices[np.argmax([side.mean() + 0.05 * (k == 0) for k, side in enumerate(sides)])])
    (volume, world), (inside, _) = turned(volume, own, axes), turned(inside, own, axes)
    held = ndimage.find_objects(inside.data.astype(np.uint8))[0]
    ends = np.array([(part.start, part.stop) for part in held])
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
    """That with the odd spacing; or else that along which the image is much the smoothest; or else the first."""
    spacing = np.log(volume.grid.spacing_mm)
    if len(odd := [k for k in range(3) if np.ptp(np.delete(spacing, k)) < 0.05 < np.ptp(spacing)]) == 1:
        return odd[0]
    middle = volume.data[tuple(slice(size // 4, size - size // 4) for size in volume.grid.shape)].astype(np.float32)
    if min(middle.shape) < 3:
        return 0
    roughness = [np.median(np.abs(np.diff(middle, 2, axis=k))) for k in range(3)]
    return int(np.argmin(roughness)) if min(roughness) < _MUCH_SMOOTHER * roughness[0] else 0


def _upright(axes: np.ndarray) -> np.ndarray:
    """The same lines, pointing as ours do however a file stores them: the tube is toward the head, or else medial."""
    up = axes[:, 0] * (1 if axes[:, 0] @ _TOWARD_THE_TUBE > 0 else -1)
    along = np.cross(axes[:, 2], up) * np.linalg.det(OUR_WORLD.axes)
    return np.column_stack([up, along, axes[:, 2]])


def check_scale(source: str, grid: Grid) -> None:
    """Refuse an image that is too small or too large to show a breast, as when its spacing is in other units."""
    if not _SIDES_MM[0] <= (side_mm := grid.size_mm.max()) <= _SIDES_MM[1]:
        spacing = " x ".join(f"{step:.3g}" for step in grid.spacing_mm[len(grid.shape) - 2 - (grid.shape[0] > 1) :])
        raise InputError(
            f"With its spacing of {spacing} mm, {source} is {side_mm:.3g} mm across, which is no breast. "
            "Is the spacing in other units? Give it in mm, with --spacing-mm Z,Y,X or spacing_mm."
        )


def estimate_outline(volume: Volume, thickness_mm: float | None = None) -> np.ndarray:
    """In each smoothed plane, what rises over a share of the way from the air to the breast, with its holes filled.

    Tomosynthesis hardly shows the rounded edge in depth, but its values fall as the breast thins. So the share grows
    with a plane's distance from the middle one.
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
    shares = np.maximum(_OUTLINE_SHARE, _OUTERMOST_SHARE * heights)[:, None, None]
    regions, _ = ndimage.label([ndimage.binary_fill_holes(each) for each in data > air + shares * (tissue - air)])
    largest = regions == 1 + np.bincount(regions.ravel(), minlength=2)[1:].argmax()
    return resampled(Volume(largest, small), grid) > 0.5


def near_grid(wanted: Grid, own: Grid) -> Grid:
    """The grid that is wanted, but with the image's own voxels along an axis where they are as good as the same.

    Resampling by a fraction of a voxel would only blur it.
    """
    spacing, low, shape = np.array(wanted.spacing_mm), wanted.low_mm, np.array(wanted.shape)
    same = np.abs(spacing / own.spacing_mm - 1) < _SAME_SPACING
    first = np.clip(np.rint((low - own.low_mm) / own.spacing_mm), 0, np.array(own.shape) - 1)
    count = np.clip(np.rint(wanted.size_mm / own.spacing_mm), 1, own.shape - first)
    kept = (count, own.spacing_mm, own.low_mm + first * own.spacing_mm)
    return Grid.from_corner(*(np.where(same, *pair) for pair in zip(kept, (shape, spacing, low), strict=True)))


def as_reconstructed(volume: Volume, grid: Grid) -> np.ndarray:
    """On another grid, without the detail that a reconstruction on that grid leaves out."""
    for axis in (2, 1):
        if (ratio := grid.spacing_mm[axis] / volume.grid.spacing_mm[axis]) > 2:
            count = volume.grid.shape[axis]
            shares = fft.dct(overlaps(grid.edges_mm(axis), volume.grid.edges_mm(axis)))
            matrix = fft.idct(shares * alias_window(np.arange(count) / (2 * count), ratio)).astype(np.float32)
            parts = (
                [getattr(grid if k == axis else volume.grid, name)[k] for k in range(3)]
                for name in ("shape", "spacing_mm", "low_mm")
            )
            volume = Volume(along(matrix, volume.data, axis), Grid.from_corner(*parts))
    return resampled(volume, grid) / np.maximum(_covered(volume.grid, grid), 1e-6)


def _covered(source: Grid, target: Grid) -> np.ndarray:
    z, y, x = (overlaps(target.edges_mm(k), source.edges_mm(k)).sum(axis=1) for k in range(3))
    return z[:, None, None] * y[:, None] * x
