"""Forward projection of labels by their corners.

A plane of voxels that is parallel to the detector lands on it scaled and shifted. The plane is the double running sum
of its mixed difference d²f/dxdy, which is zero except where a boundary turns a corner. So each corner is added
bilinearly at its place on the detector, and two running sums there give every pixel's exact area-weighted total.

The sums are integers, so no thread order changes them. Two channels are packed in one 64-bit word, with 32 bits each:
7 for the sheets of a slab, 6 + 6 for the position within a pixel and 13 for the weight. Intermediate words may
overflow, since only the totals need to fit.
"""

from collections.abc import Sequence

import numpy as np
from numba import get_num_threads, prange
from numba.cpython.unsafe.numbers import trailing_zeros

from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import helper, inline, threaded
from deepvct.engine.kernels.lanes import unequal_bytes
from deepvct.engine.kernels.running import RunningSums
from deepvct.engine.volume import Array

MAX_SLAB_PLANES = 128
_PLACE_BITS = 6
_PLACES = 1 << _PLACE_BITS
_LEVELS = 8000
_MAP_BITS = 24
_BAND = 16


def project_labels(
    labels: Array,
    weights: np.ndarray,
    maps: np.ndarray,
    shape: tuple[int, int],
    slabs: Sequence[slice],
    blur: np.ndarray,
    aperture: bool = True,
    device: Device = CPU,
) -> Array:
    """Sum the labels' weights over the planes, on each pixel of each view.

    Parameters
    ----------
    labels
        (z, y, x) uint8.
    weights
        (labels, 2), none negative. The weights of label 0 are ignored.
    maps
        (views, sheets, 4): voxel edge j lands at ``start + j * step`` pixels, as (y start, y step, x start, x step).
        Steps are positive. Every plane is projected as the same number of sheets, each with the full weights.
    shape
        The numbers of rows and columns of pixels.
    slabs
        Runs of at most `MAX_SLAB_PLANES` sheets, which together cover the labels.
    blur
        (slabs, views, 2, taps): an odd number of taps along y and along x, to filter each slab's shadow by.
    aperture
        Whether a pixel takes the mean over its area, or the value at its centre.

    Returns
    -------
    (views, 2, rows, columns) float32.
    """
    if any(slab.stop - slab.start > MAX_SLAB_PLANES for slab in slabs):
        raise ValueError(f"The sums of a slab of more than {MAX_SLAB_PLANES} sheets could overflow.")
    unit = weight_units(weights)
    levels = np.zeros((256, 2), np.int64)
    levels[1 : len(weights)] = np.rint(weights[1:] / unit)
    words = device.put(levels[:, 0] + (levels[:, 1] << 32))
    scales = device.put(unit / _PLACES**2, np.float32)
    snap = 1 if aperture else _PLACES
    fixed = np.rint(maps * (_PLACES << _MAP_BITS)).astype(np.int64)
    fixed[..., 0::2] += snap << (_MAP_BITS - 1)  # The kernels round down, so this makes them round to nearest.
    plane_of = np.arange(maps.shape[1]) // (maps.shape[1] // len(labels))
    out = device.xp.zeros((len(maps), 2, *shape), np.float32)
    for slab, slab_blur in zip(slabs, blur, strict=True):
        owners, taps = plane_of[slab], device.put(slab_blur, np.float32)
        sheets = (labels[owners[0] : owners[-1] + 1], owners - owners[0], CPU.put(fixed[:, slab]))
        if isinstance(device, CudaDevice):
            _add_slab_on_gpu(*sheets, words, -snap, scales, taps, out, device)
        else:
            _add_slab(*sheets, words, -snap, scales, taps, out)
    return out


def weight_units(weights: np.ndarray) -> np.ndarray:
    """Return the (2,) steps to which `project_labels` rounds the two channels of (labels, 2) weights."""
    return np.maximum(weights.max(axis=0), 1e-12) / _LEVELS


def _add_slab_on_gpu(
    labels: Array,
    plane_of: Array,
    maps: Array,
    words: Array,
    mask: int,
    scales: Array,
    taps: Array,
    out: Array,
    gpu: CudaDevice,
) -> None:
    views, _, rows, columns = out.shape
    _, ny, nx = labels.shape
    sums = gpu.xp.zeros((views, rows + 2, columns + 2), np.int64)
    for part in gpu.slabs(len(labels), ny * nx):
        inside = (plane_of >= part.start) & (plane_of < part.stop)
        count = np.count_nonzero(inside)
        arguments = (labels[part], plane_of[inside] - part.start, count, ny, nx, words, maps[:, inside], mask)
        gpu.launch("splat", "splat_corners", count * (ny + 1) * (nx // 8 + 1), *arguments, *sums.shape, sums)
    gpu.launch("splat", "sum_down", views * columns, sums, rows, columns)
    gpu.launch("splat", "sum_across", views * rows, sums, rows, columns)
    images, size = gpu.xp.empty_like(out), taps.shape[-1]
    gpu.launch("splat", "blur_across", out.size // 2, sums, rows, columns, scales, taps, size, images)
    gpu.launch("splat", "add_blurred_down", out.size, images, rows, columns, taps, size, out)


def _add_slab(
    labels: Array, plane_of: Array, maps: Array, words: Array, mask: int, scales: Array, taps: Array, out: Array
) -> None:
    """Work through all planes in bands of rows, so that the corners and the pixels that they touch stay in cache."""
    labels, (planes, height, width), rows = CPU.put(labels), labels.shape, out.shape[2]
    at = np.empty((planes, _BAND * (width + 1)), np.uint16)
    corners = at, np.empty(at.shape, np.int64), np.zeros((planes, _BAND + 1), np.uint64)
    bands = np.zeros((get_num_threads(), _BAND + 1, (width // 64 + 2) * 64), np.uint8)
    edges = np.arange(0, height + 1 + _BAND, _BAND)
    # Find the pixel row on which each band's first edge lands, and its minimum and maximum over the sheets.
    landings = np.clip((maps[..., :1] + maps[..., 1:2] * edges) >> (_MAP_BITS + _PLACE_BITS), 0, rows)
    nearest, furthest = landings.min(axis=1), landings.max(axis=1)
    sums = RunningSums(int((furthest[:, 1:] - nearest[:, :-1]).max()) + 2, scales, taps, out)
    for band, first in enumerate(edges[:-1]):
        sums.finish_before(nearest[:, band])
        _find_in_planes(labels, first, words, bands, *corners)
        _splat_in_views(first, *corners, plane_of, maps, mask, rows, sums.rings)
    sums.finish()


@helper
def _find_corners(plane: Array, first: int, words: Array, band: Array, at: Array, values: Array, ends: Array) -> None:
    """List the corners on `_BAND` row edges of one plane. ``ends[k]`` counts those before edge ``first + k``.

    The rows are copied into ``band``, which pads them with air.
    """
    height, width = plane.shape
    for k in range(_BAND + 1):
        y, row = first + k - 1, band[k, 1:]
        if 0 <= y < height:
            for x in range(width):
                row[x] = plane[y, x]
        else:
            row[:] = 0
    stride, count, one = band.shape[1], np.uint64(0), np.uint64(1)
    for k in range(_BAND):
        for x in range(0, width + 1, 64):
            a, c = k * stride + x, (k + 1) * stride + x
            across = unequal_bytes(band, a, a + 1) | unequal_bytes(band, c, c + 1)
            bits = across & (unequal_bytes(band, a, c) | unequal_bytes(band, a + 1, c + 1))
            while bits:
                at[count] = x + np.int64(trailing_zeros(bits))
                bits &= bits - one
                count += one
        ends[k + 1] = count
        for corner in range(ends[k], count):
            left, right = at[corner], at[corner] + one
            rise = words[band[k + 1, right]] - words[band[k, right]]
            values[corner] = rise - words[band[k + 1, left]] + words[band[k, left]]


@inline
def _place(start: int, step: int, edge: int, mask: int, pixels: int) -> Array:
    """Return an edge's fixed-point position, clipped: a step before the detector covers it all, and one beyond none.

    Doubles hold these integers exactly, and unlike 64-bit integers they can be multiplied in vector registers.
    """
    place = (np.float64(start) + np.float64(step) * np.int32(edge)) * 2.0**-_MAP_BITS
    return np.int32(min(max(place, 0.0), np.float64(pixels << _PLACE_BITS))) & np.int32(mask)


@helper
def _splat_band(
    first: int, at: Array, values: Array, ends: Array, plane_of: Array, maps: Array, mask: int, rows: int, ring: Array
) -> None:
    columns, wrap, one = ring.shape[1] - 2, len(ring) - 1, np.uint64(1)
    places = np.empty(at.shape[1], np.uint32)
    for sheet in range(len(maps)):
        z, x_start, x_step = np.uint64(plane_of[sheet]), maps[sheet, 2], maps[sheet, 3]
        for corner in range(ends[z, _BAND]):
            places[corner] = _place(x_start, x_step, at[z, corner], mask, columns)
        for k in range(_BAND):
            v = _place(maps[sheet, 0], maps[sheet, 1], first + k, mask, rows)
            down = v & (_PLACES - 1)
            upper, lower = np.uint64(v >> _PLACE_BITS & wrap), np.uint64(((v >> _PLACE_BITS) + 1) & wrap)
            for corner in range(ends[z, k], ends[z, k + 1]):
                pixel = np.uint64(places[corner] >> _PLACE_BITS)
                right = values[z, corner] * (np.int64(places[corner]) & (_PLACES - 1))
                left = (values[z, corner] << _PLACE_BITS) - right
                lower_left, lower_right = left * down, right * down
                ring[upper, pixel] += (left << _PLACE_BITS) - lower_left
                ring[lower, pixel] += lower_left
                ring[upper, pixel + one] += (right << _PLACE_BITS) - lower_right
                ring[lower, pixel + one] += lower_right


@threaded
def _find_in_planes(
    labels: Array, first: int, words: Array, bands: Array, at: Array, values: Array, ends: Array
) -> None:
    for thread in prange(len(bands)):
        for z in range(np.int64(thread), len(labels), len(bands)):
            _find_corners(labels[z], first, words, bands[thread], at[z], values[z], ends[z])


@threaded
def _splat_in_views(
    first: int, at: Array, values: Array, ends: Array, plane_of: Array, maps: Array, mask: int, rows: int, rings: Array
) -> None:
    for view in prange(len(maps)):
        _splat_band(first, at, values, ends, plane_of, maps[view], mask, rows, rings[view])
