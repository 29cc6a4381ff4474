"""Locating an ACR phantom's wax insert in an image, and cropping its test objects.

The wax is a flat rectangle bounded by an edge, whatever the polarity and the processing. Its sides give its position,
size and tilt. Its frame, which attenuates more, gives the polarity, and its largest objects give its orientation.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from deepvct.engine.phantoms.acr import Layout, Pose, other_layouts, turn

CROP, CROP_MM = 224, 0.08
_COARSE_MM, _USUAL_PIXEL_MM = 0.5, 0.07
_TILTS = np.arange(-10, 10.1, 0.5)
_FRAME_MM, _RING_MM = 6.0, (7.4, 8.9)
_LEAST_EVIDENCE, _LEAST_LEAD = 8.0, 1.25
_NOISE_MM = (0.2, 0.5)
_TURNS = [turn(90 * quarter) @ np.diag([1, flip]) for quarter in range(4) for flip in (1, -1)]


@dataclass(frozen=True, eq=False)
class Found:
    layout: Layout
    pose: Pose
    step: float
    """The frame's value minus the wax's, in the image's units.

    It is positive if higher values mean more attenuation.
    """
    is_sure: bool
    """Whether enough of the objects are visible to determine the orientation."""


@dataclass(frozen=True, eq=False)
class Cut:
    crops: np.ndarray
    """The (objects, `CROP`, `CROP`) int8 attenuation above the background, in units of the noise at 0.2 mm."""
    traits: list[float]
    """Statistics that are invariant to gain, offset and rotation, used to detect images unlike the training set."""


def find_phantom(image: np.ndarray, layout: Layout, pixel_mm: float | None = None) -> Found | None:
    """Locate the insert in a (rows, columns) image. Return None unless the whole insert and its frame are visible."""
    factor = max(1, round(_COARSE_MM / (pixel_mm or _USUAL_PIXEL_MM)))
    if min(image.shape) // factor < 60:
        return None
    small, best, best_evidence = binned(image, factor), None, -np.inf
    scales = np.array([0.85, 1.25]) / (factor * np.array([pixel_mm or 0.1, pixel_mm or 0.05]))
    for rough in _rectangles(small, layout.wax_mm, *scales):
        pose = _refined(small, layout, _refined(small, layout, rough))
        corners = pose.of((layout.wax_mm / 2 + _FRAME_MM) * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]))
        if not ((corners >= 0) & (corners <= small.shape)).all() or (step := frame_step(small, layout, pose)) is None:
            continue
        evidence = _evidence(small * np.sign(step), layout, pose)
        second, first = np.sort(evidence)[-2:]
        if best is None or first > best_evidence:
            axes = factor * pose.axes @ _orientations(layout)[int(evidence.argmax())]
            is_sure = bool(first > max(_LEAST_EVIDENCE, _LEAST_LEAD * second))
            best, best_evidence = Found(layout, Pose((pose.centre + 0.5) * factor - 0.5, axes), step, is_sure), first
    return best


def identify_phantom(image: np.ndarray, expected: Layout, pixel_mm: float | None = None) -> Found | None:
    """Locate the expected phantom's insert, or else another phantom's. The result's ``layout`` says which it is."""
    inserts = []
    for layout in (expected, *other_layouts(expected)):
        if insert := find_phantom(image, layout, pixel_mm):
            if insert.is_sure:
                return insert
            inserts.append(insert)
    return inserts[0] if inserts else None


def binned(image: np.ndarray, factor: int) -> np.ndarray:
    """Return the means of a (rows, columns) image over squares of ``factor`` pixels, with 0 where not finite."""
    rows, columns = np.array(image.shape) // factor
    blocks = image[: rows * factor, : columns * factor].reshape(rows, factor, columns, factor)
    return np.nan_to_num(blocks.mean(axis=(1, 3), dtype=np.float32), posinf=0, neginf=0)


def sample_at(image: np.ndarray, pose: Pose, places_mm: np.ndarray, order: int = 1) -> np.ndarray:
    """Return the image's (...) values at (..., 2) phantom coordinates in mm, by spline interpolation of ``order``."""
    return ndimage.map_coordinates(image, np.moveaxis(pose.of(places_mm), -1, 0), np.float32, order, "nearest")


def rectangle_mm(counts: Iterable[int], step_mm: float) -> np.ndarray:
    """Return the (rows, columns, 2) coordinates, as (y, x) in mm, of a grid of ``counts`` points centred on zero."""
    lines = [(np.arange(count) - (count - 1) / 2) * step_mm for count in counts]
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)


@functools.cache
def square_mm(count: int, step_mm: float) -> np.ndarray:
    """Return the (count, count, 2) coordinates of a square `rectangle_mm`."""
    return rectangle_mm((count, count), step_mm)


def quiet_crops(crops: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the high-pass filtered centre of the faintest object's crop for each kind, as (kinds, side, side)."""
    faintest = [np.flatnonzero(layout.of_kind(kind))[-1] for kind in layout.needed]
    middle = crops[faintest][:, CROP // 7 : -CROP // 7, CROP // 7 : -CROP // 7].astype(np.float32)
    return middle - ndimage.gaussian_filter(middle, (0, 1.5 / CROP_MM, 1.5 / CROP_MM), truncate=2.5)


def cut_objects(image: np.ndarray, insert: Found) -> Cut:
    """Return a background-subtracted crop around each test object of a (rows, columns) image.

    The background is a plane fitted to a ring around the object. The corners, where the disc may lie, are set to 0.
    """
    places, layout = square_mm(CROP, CROP_MM), insert.layout
    crops = np.array([sample_at(image, insert.pose, places + target.centre_mm) for target in layout.targets]) * np.sign(
        insert.step
    )
    radius, terms = np.linalg.norm(places, axis=-1), np.dstack([places, np.ones((CROP, CROP))])
    ring, crops = (radius > _RING_MM[0]) & (radius < _RING_MM[1]), np.nan_to_num(crops, posinf=0, neginf=0)
    crops = crops - np.moveaxis(terms @ (np.linalg.pinv(terms[ring]) @ crops[:, ring].T), -1, 0)
    crops *= radius < _RING_MM[1]
    quiet, noise_floor = quiet_crops(crops, layout), 1e-4 * abs(insert.step)
    fine, coarse = (
        max(_spread(ndimage.gaussian_filter(quiet, (0, mm / CROP_MM, mm / CROP_MM))), noise_floor) for mm in _NOISE_MM
    )
    mass = crops[np.flatnonzero(layout.of_kind("mass"))[0]][radius < 4].mean()
    traits = [np.log(abs(insert.step) / fine), np.log(fine / coarse), mass / abs(insert.step)]
    return Cut(np.rint(crops / fine).clip(-127, 127).astype(np.int8), [float(trait) for trait in traits])


def frame_step(image: np.ndarray, layout: Layout, pose: Pose) -> float | None:
    """Return the frame's value minus the wax's, or None unless that step is about the same on all sides."""
    profiles = _across_sides(image, layout, pose, np.array([-3, -2.5, -2, 2, 2.5, 3]))
    steps = profiles[..., 3:].mean(axis=-1) - profiles[..., :3].mean(axis=-1)
    return step if (step := float(np.median(steps))) and (np.abs(steps / step - 1) < 0.6).all() else None


def _spread(values: np.ndarray) -> float:
    return float(1.4826 * np.median(np.abs(values - np.median(values))))


def _rectangles(image: np.ndarray, sides_mm: np.ndarray, min_scale: float, max_scale: float) -> Iterator[Pose]:
    """Yield the pose of each flat region of the right shape that appears at any threshold on the gradient magnitude.

    The scales are in pixels per mm.
    """
    slope, seen = ndimage.gaussian_gradient_magnitude(image, 1.2), list[np.ndarray]()
    for threshold in slope.max() * 0.7 ** np.arange(1, 24):
        regions, _ = ndimage.label(slope < threshold)
        sizes, boxes = np.bincount(regions.ravel()), ndimage.find_objects(regions)
        for label in np.flatnonzero(sizes[1:] > 0.6 * min_scale**2 * sides_mm.prod()):
            solid = ndimage.binary_fill_holes(regions[boxes[label]] == label + 1)
            rim = np.argwhere(solid & ~ndimage.binary_erosion(solid)) + [part.start for part in boxes[label]]
            axes = turn(min(_TILTS, key=lambda tilt: np.ptp(turn(-tilt) @ rim[::2].T, axis=1).prod()))
            low, high = (rim @ axes).min(axis=0), (rim @ axes).max(axis=0)
            # The edge's own width lies outside the region.
            size, centre = high - low + 4, axes @ (low + high) / 2
            if np.ptp(size[::-1] / sides_mm) < np.ptp(size / sides_mm):
                size, axes = size[::-1], axes @ turn(90)
            scale, key = size.sum() / sides_mm.sum(), np.append(centre, size.mean())
            has_shape = solid.sum() > 0.9 * (high - low + 1).prod() and np.ptp(size / sides_mm) < 0.045 * scale
            is_new = all(np.abs(key - earlier).max() > 6 for earlier in seen)
            if has_shape and is_new and min_scale < scale < max_scale:
                seen.append(key)
                yield Pose(centre, axes * scale)


def _across_sides(image: np.ndarray, layout: Layout, pose: Pose, out_mm: np.ndarray) -> np.ndarray:
    """Return the mean profile outward through each half of each side of the insert, as (sides, halves, offsets)."""
    profiles = []
    for side in range(4):
        depth_mm, length_mm = np.roll(layout.wax_mm, side)
        along = length_mm * np.linspace([-0.38, 0.02], [-0.02, 0.38], 40).T
        places = np.stack(np.broadcast_arrays(depth_mm / 2 + out_mm[:, None], along[:, None]), axis=-1)
        profiles.append(sample_at(image, pose, places @ turn(90 * side).T).mean(axis=-1))
    return np.array(profiles)


def _refined(image: np.ndarray, layout: Layout, pose: Pose) -> Pose:
    out = np.linspace(-3, 3, 31)
    slopes = np.diff(_across_sides(image, layout, pose, out), axis=-1)
    slopes = slopes * np.sign(slopes.sum())
    slopes = np.maximum(slopes - 0.3 * slopes.max(axis=-1, keepdims=True), 0) + 1e-30
    edges = (slopes * (out[1:] + out[:-1]) / 2).sum(axis=-1) / slopes.sum(axis=-1)
    sides, half = edges.mean(axis=1), layout.wax_mm.mean() / 2
    tilt = np.degrees((edges[:, 0] - edges[:, 1]).mean() / (0.8 * half))
    return Pose(pose.of((sides[:2] - sides[2:]) / 2), pose.axes @ turn(tilt) * (1 + sides.mean() / half))


def _orientations(layout: Layout) -> list[np.ndarray]:
    """Return the turns and flips that leave the insert's outline as it is: eight for a square, and otherwise four."""
    return [axes for axes in _TURNS if np.allclose(np.abs(axes) @ layout.wax_mm, layout.wax_mm)]


def _detail(image: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(image, 0.8) - ndimage.gaussian_filter(image, 8)


@functools.cache
def _pattern(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return the band-passed fibres and masses on a coarse grid, and a mask of where no disc or edge can lie."""
    places = rectangle_mm(np.rint((layout.wax_mm - 5) / _COARSE_MM).astype(int), _COARSE_MM)
    drawn = sum(target.thickness(places - target.centre_mm) for target in layout.targets if target.kind != "specks")
    clear = (np.linalg.norm(places[:, :, None] - layout.disc_places_mm, axis=-1) > 7).all(axis=-1)
    return _detail(np.asarray(drawn)) * clear, clear


def _evidence(image: np.ndarray, layout: Layout, pose: Pose) -> np.ndarray:
    """Return the match with the layout, divided by its noise, for each of its `_orientations`."""
    pattern, clear = _pattern(layout)
    flat = sample_at(image, pose, rectangle_mm(pattern.shape, _COARSE_MM))
    around = ndimage.gaussian_filter(flat * clear, 8) / ndimage.gaussian_filter(clear * 1.0, 8)
    detail = _detail(np.where(clear, flat, around))
    # The blur makes about eight neighbouring pixels count as one.
    scale = np.sqrt(8) * np.linalg.norm(pattern) * max(_spread(detail[clear]), 1e-30)
    middle, places = Pose((np.array(pattern.shape) - 1) / 2, np.eye(2)), rectangle_mm(pattern.shape, 1.0)
    turned = (sample_at(detail, middle, places @ axes.T, 0) for axes in _orientations(layout))
    return np.array([(values * pattern).sum() / scale for values in turned])
