"""Operations on one detector image: a table look-up, a separable filter, noise, binning and a homography."""

import functools

import numpy as np
from numba import prange
from scipy.special import ndtri

from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import helper, inline, serial, threaded
from deepvct.engine.kernels.lanes import LANES, load, store, transposed
from deepvct.engine.kernels.random import random_bits
from deepvct.engine.volume import Array

_BAND = 64


def look_up(points: Array, table: Array, steps: np.ndarray, device: Device = CPU) -> Array:
    """Interpolate an (n, n, 2) table at (2, rows, columns) points, and return (2, rows, columns) values.

    Entry (i, j) lies at ``(i * steps[0], j * steps[1])``. Points beyond the table are extrapolated from its nearest
    cell.
    """
    points, table = device.put(points, np.float32), device.put(table, np.float32)
    out = device.xp.empty_like(points)
    if isinstance(device, CudaDevice):
        device.launch("images", "look_up", out.size // 2, points, table, len(table), 1 / steps[0], 1 / steps[1], out)
    else:
        # Each cell's bilinear terms are its value, its slopes along the second and first axes, and the cross term.
        across = np.diff(table, axis=1)
        cells = np.concatenate(
            [table[:-1, :-1], across[:-1], np.diff(table, axis=0)[:, :-1], np.diff(across, axis=0)], 2
        )
        _look_up(points, cells, (1 / steps).astype(np.float32), out)
    return out


def convolve(image: Array, taps: np.ndarray, device: Device = CPU) -> Array:
    """Return an image filtered along both axes by an odd number of symmetric taps. Edge pixels are repeated."""
    one_side = np.asarray(taps)[len(taps) // 2 :, None]
    down, across = (np.repeat(one_side, count, axis=1) for count in image.shape)
    return convolve_varying(image, down, across, device)


def convolve_varying(image: Array, down: np.ndarray, across: np.ndarray, device: Device = CPU) -> Array:
    """Return an image under a separable, symmetric filter that changes from place to place. Edge pixels are repeated.

    ``down`` is (taps, rows) and filters along y, and ``across`` is (taps, columns) and filters along x. Each holds the
    central tap first, and then those on one side of it.
    """
    image, down, across = (device.put(array, np.float32) for array in (image, down, across))
    out = device.xp.empty_like(image)
    if isinstance(device, CudaDevice):
        half = device.xp.empty_like(image)
        device.launch("images", "convolve", out.size, image, *image.shape, down, len(down), 1, half)
        device.launch("images", "convolve", out.size, half, *image.shape, across, len(across), 0, out)
    else:
        _convolve(image, down, across, out)
    return out


def white_noise(shape: tuple[int, ...], seed: int, device: Device = CPU) -> Array:
    """Return two images of independent standard normal values, (2, rows, columns), the same on every device.

    Each value is the scaled sum of two of 65,536 equally likely quantiles, so the tails reach 6 standard deviations.
    """
    out = device.xp.empty((2, *shape), np.float32)
    if isinstance(device, CudaDevice):
        device.launch("images", "white_noise", out.size // 2, seed, _quantiles(device), out)
    else:
        _white_noise(seed, _quantiles(device), out.reshape(2, -1))
    return out


def bin_pixels(image: Array, factor: int, device: Device = CPU) -> Array:
    """Return the sums over squares of ``factor`` × ``factor`` pixels. Squares at the far edges may be partial."""
    image = device.put(image, np.float32)
    if factor == 1:
        return image
    out = device.xp.zeros([-(-count // factor) for count in image.shape], np.float32)
    if isinstance(device, CudaDevice):
        device.launch("images", "bin_pixels", out.size, image, *image.shape, factor, out.shape[1], out)
    else:
        _bin_pixels(image, factor, out)
    return out


def warp(image: Array, homography: np.ndarray, shape: tuple[int, ...], device: Device = CPU) -> Array:
    """Return an image of ``shape``, interpolated bilinearly at ``homography @ (row, column, 1)`` for each pixel.

    Edge pixels are repeated. Coordinates count from the image's corner, so the first pixel's centre is (0.5, 0.5).
    """
    image = device.put(image, np.float32)
    matrix = np.ascontiguousarray(homography / homography[2, 2], np.float32)
    out = device.xp.empty(shape, np.float32)
    if isinstance(device, CudaDevice):
        device.launch("images", "warp", out.size, image, *image.shape, matrix, shape[1], out)
    elif matrix[(0, 1, 2, 2), (1, 0, 0, 1)].any():
        _warp(image, matrix, out)
    else:  # A scale and a shift are separable, so one axis is resampled at a time.
        (left, right, fraction), rows = (_neighbours(matrix, axis, shape, image.shape) for axis in (1, 0))
        _mix_rows(CPU.put(image[:, left] + fraction * (image[:, right] - image[:, left])), *rows, out)
    return out


def _neighbours(
    matrix: np.ndarray, axis: int, shape: tuple[int, ...], source: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """Return the two source pixels that each new pixel lies between, and the weight of the second."""
    places = np.clip(matrix[axis, axis] * (np.arange(shape[axis]) + 0.5) + matrix[axis, 2] - 0.5, 0, source[axis] - 1)
    first = places.astype(np.int64)
    return first, np.minimum(first + 1, source[axis] - 1), (places - first).astype(np.float32)


@functools.cache
def _quantiles(device: Device) -> Array:
    values = ndtri((np.arange(2**16) + 0.5) / 2**16)
    return device.put(values / np.sqrt(2 * values.var()), np.float32)


@inline
def _between(low: Array, high: Array, fraction: Array) -> Array:
    return low + fraction * (high - low)


@inline
def _interpolate_eight(cells: Array, at: Array, fractions: Array, x: int, values: Array) -> None:
    """Interpolate eight pixels. Each one's cell is a vector, so transposing them gives a vector for each term."""
    c, length = cells, fractions.shape[1]
    first = load(c, at[x]), load(c, at[x + 1]), load(c, at[x + 2]), load(c, at[x + 3])
    second = load(c, at[x + 4]), load(c, at[x + 5]), load(c, at[x + 6]), load(c, at[x + 7])
    terms = transposed(first + second)
    a, b = load(fractions, x), load(fractions, length + x)
    store(values, x, terms[0] + b * terms[2] + a * (terms[4] + b * terms[6]))
    store(values, length + x, terms[1] + b * terms[3] + a * (terms[5] + b * terms[7]))


@helper
def _look_up_rows(points: Array, cells: Array, scales: Array, first: int, last: int, out: Array) -> None:
    columns, top = points.shape[2], np.float32(len(cells) - 1)
    length = -(-columns // LANES) * LANES
    at, fractions, values = (
        np.zeros(length, np.int32),
        np.zeros((2, length), np.float32),
        np.empty((2, length), np.float32),
    )
    first_scale, second_scale, zero = scales[0], scales[1], np.float32(0)
    for y in range(first, last):
        for x in range(columns):
            a, b = points[0, y, x] * first_scale, points[1, y, x] * second_scale
            i, j = np.int32(min(top, max(zero, a))), np.int32(min(top, max(zero, b)))
            at[x], fractions[0, x], fractions[1, x] = (i * len(cells) + j) * LANES, a - np.float32(i), b - np.float32(j)
        for x in range(0, columns, LANES):
            _interpolate_eight(cells, at, fractions, x, values)
        for channel in range(2):
            for x in range(columns):
                out[channel, y, x] = values[channel, x]


@threaded
def _look_up(points: Array, cells: Array, scales: Array, out: Array) -> None:
    rows = points.shape[1]
    for band in prange(-(-rows // _BAND)):
        first = np.int64(band) * _BAND
        _look_up_rows(points, cells, scales, first, min(first + _BAND, rows), out)


@helper
def _convolve_rows(image: Array, down: Array, across: Array, first: int, last: int, out: Array) -> None:
    rows, columns = image.shape
    half_width = len(across) - 1
    padded = np.empty(columns + 2 * half_width, np.float32)
    middle = padded[half_width:]
    for y in range(first, last):
        centre, weight = image[y], down[0, y]
        for x in range(columns):
            middle[x] = weight * centre[x]
        for k in range(1, len(down)):
            above, below, weight = image[max(y - k, 0)], image[min(y + k, rows - 1)], down[k, y]
            for x in range(columns):
                middle[x] += weight * (above[x] + below[x])
        padded[:half_width] = middle[0]
        middle[columns:] = middle[columns - 1]
        line, weights = out[y], across[0]
        for x in range(columns):
            line[x] = weights[x] * middle[x]
        for k in range(1, half_width + 1):
            left, right, weights = padded[half_width - k :], padded[half_width + k :], across[k]
            for x in range(columns):
                line[x] += weights[x] * (left[x] + right[x])


@threaded
def _convolve(image: Array, down: Array, across: Array, out: Array) -> None:
    for band in prange(-(-len(image) // _BAND)):
        first = np.int64(band) * _BAND
        _convolve_rows(image, down, across, first, min(first + _BAND, len(image)), out)


@threaded
def _white_noise(seed: int, quantiles: Array, out: Array) -> None:
    for pixel in prange(out.shape[1]):
        bits = random_bits(seed, np.int64(pixel))
        out[0, pixel] = quantiles[np.uint16(bits)] + quantiles[np.uint16(bits >> np.uint64(16))]
        out[1, pixel] = quantiles[np.uint16(bits >> np.uint64(32))] + quantiles[np.uint16(bits >> np.uint64(48))]


@threaded
def _bin_pixels(image: Array, factor: int, out: Array) -> None:
    rows, columns = image.shape
    for i in prange(len(out)):
        line = np.zeros(out.shape[1] * factor, np.float32)
        for y in range(np.int64(i) * factor, min((np.int64(i) + 1) * factor, rows)):
            row = image[y]
            for x in range(columns):
                line[x] += row[x]
        for k in range(factor):
            for j in range(out.shape[1]):
                out[i, j] += line[np.uint64(j * factor + k)]


@serial
def _mix_rows(image: Array, above: Array, below: Array, fractions: Array, out: Array) -> None:
    for y in range(len(out)):
        first, second, fraction = image[above[y]], image[below[y]], fractions[y]
        for x in range(out.shape[1]):
            out[y, x] = _between(first[x], second[x], fraction)


@threaded
def _warp(image: Array, m: Array, out: Array) -> None:
    half, zero = np.float32(0.5), np.float32(0)
    height, width = image.shape
    for y in prange(out.shape[0]):
        row = np.float32(y) + half
        v0, u0, w0 = m[0, 0] * row + m[0, 2], m[1, 0] * row + m[1, 2], m[2, 0] * row + m[2, 2]
        dv, du, dw = m[0, 1], m[1, 1], m[2, 1]
        places = np.empty((2, out.shape[1]), np.float32)
        for x in range(out.shape[1]):
            column = np.float32(np.int32(x)) + half
            scale = np.float32(1) / (w0 + dw * column)
            places[0, x] = min(max((v0 + dv * column) * scale - half, zero), np.float32(height - 1))
            places[1, x] = min(max((u0 + du * column) * scale - half, zero), np.float32(width - 1))
        for x in range(out.shape[1]):
            v, u = places[0, x], places[1, x]
            i, j = np.uint32(v), np.uint32(u)
            below, right = np.uint32(min(i + 1, height - 1)), np.uint32(min(j + 1, width - 1))
            low = _between(image[i, j], image[i, right], u - np.float32(j))
            high = _between(image[below, j], image[below, right], u - np.float32(j))
            out[y, x] = _between(low, high, v - np.float32(i))
