"""The presampled MTF, from an image of a straight edge that is slightly slanted (IEC 62220-1-2)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal
from skimage.transform import hough_line, hough_line_peaks

from deepvct.engine.errors import InputError

_HALF_WIDTH_MM = 15.0
_LEAST_PIXELS = 12
"""The least distance that must be imaged on each side of the edge."""
_SLANTS = np.radians(np.arange(-40, 40.01, 0.1))
_BIN_PIXELS, _EVEN_PIXELS = 1 / 8, 3.0
"""The width of the bins near the edge. Further out than the second figure they widen, which keeps the noise down."""
_WIDEST_GAP_PIXELS = 0.22
_MOST_LOPSIDED = 0.025
_LEAST_STEP_TO_NOISE = 3.0
_SAMPLES = 100
"""Frequencies up to the Nyquist frequency."""


@dataclass(frozen=True, eq=False)
class _Line:
    """An edge that runs down an image, through a column in each of some consecutive rows."""

    rows: np.ndarray
    columns: np.ndarray
    slope: float


class EdgeMtf(NamedTuple):
    per_mm: np.ndarray
    """Frequencies in cycles per mm, up to twice the Nyquist frequency."""
    mtf: np.ndarray
    slant_deg: float
    length_mm: float


def edge_mtfs(image: np.ndarray, pixel_mm: float) -> dict[int, EdgeMtf]:
    """Measure the MTF along each axis of an image that an edge crosses.

    Parameters
    ----------
    image
        (rows, columns) values that are linear in the dose, of either polarity. It may hold one edge, or a whole plate.
    pixel_mm
        The side of a pixel.

    Returns
    -------
    dict
        For axis 0, axis 1 or both: the MTF, and the edge that gave it.

    Raises
    ------
    InputError
        If there is no straight edge, if its values are clipped, or if at its slant it does not sample between pixels.
    """
    image, found, is_unslanted = np.asarray(image, np.float32), {}, False
    for axis, across in enumerate((image.T, image)):
        for line in _lines(across):
            if (profile := _edge_spread(across, line, _HALF_WIDTH_MM / pixel_mm)) is None:
                continue
            if np.diff(profile[0][np.abs(profile[0]) < 2]).max() > _WIDEST_GAP_PIXELS:
                is_unslanted = True
                continue
            per_pixel = np.arange(2 * _SAMPLES + 1) / (2 * _SAMPLES)
            place = float(np.degrees(np.arctan(abs(line.slope)))), len(line.rows) * pixel_mm
            found[axis] = EdgeMtf(per_pixel / pixel_mm, _transform(*profile, per_pixel), *place)
            break
    if not found and is_unslanted:
        raise InputError(
            "Its edge runs along the pixels or in step with them, so it samples too few places. Turn it to 1.5 to 3°."
        )
    if not found:
        raise InputError(
            f"No straight edge stands out in it, with {_LEAST_PIXELS} pixels on each side. Give an image of one, "
            "or crop this one to it."
        )
    return found


def frequency_at(per_mm: np.ndarray, mtf: np.ndarray, level: float = 0.5) -> float:
    """Return the frequency at which an MTF first falls to a level after its peak, or NaN if it does not."""
    peak = int(np.argmax(mtf))
    if not (below := np.flatnonzero(mtf[peak:] < level)).size:
        return np.nan
    pair = [peak + below[0], peak + below[0] - 1]
    return float(np.interp(level, mtf[pair], per_mm[pair]))


def _lines(image: np.ndarray) -> Iterator[_Line]:
    """Yield the straight edges that run down an image, the longest first."""
    if min(image.shape) < 2 * _LEAST_PIXELS:
        return
    smooth = ndimage.gaussian_filter(image, 2)
    across, down = (np.abs(np.gradient(smooth, axis=axis)) for axis in (1, 0))
    # Dead pixels and labels can be steeper than the edge, but they are in few rows.
    strong = np.sort(across.max(axis=1))[-max(2 * _LEAST_PIXELS, len(image) // 20)]
    ridges = (across > 0.3 * strong) & (across > down) & (across == ndimage.maximum_filter1d(across, 9, axis=1))
    if not ridges.any() or ridges.mean() > 0.05:
        return
    rows, columns = np.nonzero(ridges)
    for _, angle, distance in zip(*hough_line_peaks(*hough_line(ridges, _SLANTS), num_peaks=6), strict=True):
        is_near = np.abs(columns * np.cos(angle) + rows * np.sin(angle) - distance) < 2
        runs = np.split(np.flatnonzero(is_near), np.flatnonzero(np.diff(rows[is_near]) > 10) + 1)
        if len(run := max(runs, key=len)) >= 2 * _LEAST_PIXELS:
            slope, offset = np.polyfit(rows[run], columns[run], 1)
            # A plate's corners, and its other edges' blur, are left out.
            spare = len(run) // 10
            used = np.arange(rows[run[0]] + spare, rows[run[-1]] + 1 - spare)
            if line := _refined(image, _Line(used, offset + slope * used, slope)):
                yield line


def _refined(image: np.ndarray, line: _Line) -> _Line | None:
    """Fit the line to the centroid of each row's derivative. Rows in which it nears the image's side are left out.

    A long edge may bow a little, which would blur it, so there the line follows a running quadratic.
    """
    is_clear = (line.columns > _LEAST_PIXELS) & (line.columns < image.shape[1] - 1 - _LEAST_PIXELS)
    if is_clear.sum() < _LEAST_PIXELS:
        return None
    rows, centres, slope = line.rows[is_clear], line.columns[is_clear], line.slope
    for _ in range(4):
        columns = np.clip(np.rint(centres).astype(int)[:, None] + np.arange(-10, 11), 0, image.shape[1] - 1)
        from_line = columns[:, 1:] - 0.5 - centres[:, None]
        steps = np.diff(image[rows[:, None], columns]) * np.cos(np.pi / 2 * np.clip(from_line / 9, -1, 1)) ** 2
        if not (height := np.median(steps.sum(axis=1))):
            return None
        shifts = (steps * from_line).sum(axis=1) / height
        spread = 6 * np.median(np.abs(shifts - np.median(shifts))) + 0.05
        found = centres + np.clip(shifts, np.median(shifts) - spread, np.median(shifts) + spread)
        slope, offset = np.polyfit(rows, found, 1)
        # The centroid wavers once for each column that the edge crosses, so the window spans several.
        window = max(151, int(5 / max(abs(slope), 1e-6)))
        centres = signal.savgol_filter(found, window | 1, 2) if len(rows) > 1.5 * window else offset + slope * rows
    return _Line(rows, centres, slope)


def _edge_spread(image: np.ndarray, line: _Line, half_width: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Return distances from the edge in pixels and the mean value at each, or None if it is no clear step."""
    cosine, to_side = 1 / np.hypot(1, line.slope), min(line.columns.min(), image.shape[1] - 1 - line.columns.max())
    half_width = min(max(half_width, 2 * _LEAST_PIXELS), cosine * to_side)
    distances = (np.arange(image.shape[1]) - line.columns[:, None]) * cosine
    is_near = np.abs(distances) <= half_width
    distances, values = distances[is_near], image[line.rows][is_near].astype(float)
    sides = [values[(side * distances > 6) & (side * distances < _LEAST_PIXELS)] for side in (-1, 1)]
    if not all(map(len, sides)):
        return None
    step, noise = np.median(sides[1]) - np.median(sides[0]), min(np.median(np.abs(np.diff(side))) for side in sides)
    if abs(step) <= _LEAST_STEP_TO_NOISE * noise:
        return None
    for sign, side in zip((-1, 1), sides, strict=True):
        _refuse_clipped(sign * distances, values, side, abs(step))
    half_width = _before_next_edge(distances, values, abs(step), half_width)
    distances, values = (array[np.abs(distances) <= half_width] for array in (distances, values))
    # The heel effect slopes each side. That slope is measured far from the edge, and taken away.
    for sign in (-1, 1) if half_width > 4 * _LEAST_PIXELS else ():
        is_far = sign * distances > half_width / 2
        values -= np.polyfit(distances[is_far], values[is_far], 1)[0] * distances * (sign * distances > 0)
    beyond = np.maximum(np.abs(distances) / _EVEN_PIXELS, 1)
    warped = np.clip(distances, -_EVEN_PIXELS, _EVEN_PIXELS) + np.sign(distances) * _EVEN_PIXELS * np.log(beyond)
    _, bins, counts = np.unique(np.rint(warped / _BIN_PIXELS), return_inverse=True, return_counts=True)
    return np.bincount(bins, distances) / counts, np.bincount(bins, values) / counts


def _refuse_clipped(distances: np.ndarray, values: np.ndarray, side: np.ndarray, step: float) -> None:
    """Refuse an edge whose ``side``, at positive distances, turns constant while the other is still changing.

    A constant side alone is no fault, since nothing may pass an opaque edge.
    """
    level = np.median(side)
    if np.mean(side == level) < 0.5:
        return
    away = np.abs(values - level)
    begins = distances[(away > 1e-3 * step) & (distances < 6)].max(initial=0)
    opposite, far = (away[(-distances > at) & (-distances < at + 0.3)] for at in (begins, _LEAST_PIXELS - 1))
    if opposite.size and far.size and far.mean() - opposite.mean() > _MOST_LOPSIDED * step:
        raise InputError(
            "It is saturated or clipped on one side of the edge, which would sharpen the MTF. Lower its exposure, "
            "or export it with no offset taken away."
        )


def _before_next_edge(distances: np.ndarray, values: np.ndarray, step: float, half_width: float) -> float:
    """Return the half width within which the profile has no second step, such as a narrow plate's other side."""
    places, bins, counts = np.unique(np.rint(distances / 4) * 4, return_inverse=True, return_counts=True)
    is_step = np.abs(np.diff(np.bincount(bins, values) / counts)) > step / 30
    # The edge's own flanks are the run of steep bins in the middle.
    runs = ndimage.label(is_step)[0]
    others = np.abs(places[1:] - 2)[is_step & ~np.isin(runs, runs[np.abs(places[1:] - 2) < 7])]
    return min(half_width, max(0.75 * others.min(), _LEAST_PIXELS)) if others.size else half_width


def _transform(distances: np.ndarray, values: np.ndarray, per_pixel: np.ndarray) -> np.ndarray:
    """Return the MTF of an edge spread function that is linear between its samples, whose derivative is thus boxes.

    Binning and interpolating blur by three boxes of the bins' width, which is divided out.
    """
    widths, middles, frequencies = np.diff(distances), (distances[1:] + distances[:-1]) / 2, per_pixel[:, None]
    spectrum = np.abs((np.sinc(frequencies * widths) * np.exp(-2j * np.pi * frequencies * middles)) @ np.diff(values))
    return spectrum / spectrum[0] / np.sinc(per_pixel * _BIN_PIXELS) ** 3
