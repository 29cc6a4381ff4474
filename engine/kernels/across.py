"""Area-weighted resampling along x, eight rows at a time.

Along x, each cell reads different pixels, which no vector load can gather. Eight rows are therefore transposed, so that
one vector holds the same pixel of all eight. Their totals have shape (cells + 8, 8), and stay transposed until they are
written.
"""

import numpy as np

from deepvct.engine.kernels.jit import helper, inline
from deepvct.engine.kernels.lanes import LANES, load, spread, store, transposed
from deepvct.engine.volume import Array


@inline
def overlap(low: float, high: float, pixel: int) -> float:
    """Return the length, in pixels, of the part of the interval from ``low`` to ``high`` that lies in a pixel."""
    return max(min(high, pixel + 1.0) - max(low, np.float64(pixel)), 0.0)


@inline
def _transpose(source: Array, start: int, stride: int, target: Array, at: int, target_stride: int) -> None:
    """Copy an 8 × 8 block with its rows and columns exchanged."""
    s, i, n = source, start, stride
    top = load(s, i), load(s, i + n), load(s, i + 2 * n), load(s, i + 3 * n)
    bottom = load(s, i + 4 * n), load(s, i + 5 * n), load(s, i + 6 * n), load(s, i + 7 * n)
    columns = transposed(top + bottom)
    for k in range(LANES):
        store(target, at + k * target_stride, columns[k])


@inline
def count_taps(step: float, width: int) -> int:
    """Return an even upper bound on the number of pixels that a cell ``step`` pixels wide can cover."""
    return (min(int(step), width) + 3) // 2 * 2


@helper
def make_room(width: int, cells: int, taps: int) -> tuple[Array, Array, Array, Array]:
    """Allocate and return the working arrays ``firsts``, ``weights``, ``lines`` and ``columns``."""
    lines = np.zeros((LANES, (max(width, cells) // LANES + 1) * LANES), np.float32)
    columns = np.zeros((width + taps + LANES, LANES), np.float32)
    return np.empty(cells, np.int32), np.empty((taps, cells), np.float32), lines, columns


@helper
def weigh_columns(start: float, step: float, width: int, firsts: Array, weights: Array) -> None:
    """Fill ``firsts`` with each cell's first pixel, and ``weights`` (taps, cells) with its fraction in each pixel."""
    for j in range(len(firsts)):
        firsts[j] = np.int32(min(max(start + np.int32(j) * step, 0.0), np.float64(width)))
    for k in range(len(weights)):
        for j in range(len(firsts)):
            left = start + np.int32(j) * step
            weights[k, j] = overlap(left, left + step, np.int32(firsts[j] + k)) / step


@helper
def add_across(lines: Array, width: int, firsts: Array, weights: Array, columns: Array, totals: Array) -> None:
    """Resample the first ``width`` pixels of eight lines, and add them to the totals."""
    for x in range(0, width, LANES):
        _transpose(lines, x, lines.shape[1], columns, x * LANES, LANES)
    for x in range(width, width + LANES):  # Clear what was copied from beyond the last pixel.
        store(columns, x * LANES, spread(0))
    for k in range(0, len(weights), 2):
        near, far = weights[k], weights[k + 1]
        for j in range(len(firsts)):
            at = (firsts[j] + k) * LANES
            total = load(totals, j * LANES) + near[j] * load(columns, at) + far[j] * load(columns, at + LANES)
            store(totals, j * LANES, total)


@helper
def write_rows(totals: Array, lines: Array, out: Array) -> None:
    """Transpose the totals back into the rows of ``out`` (at most eight), using ``lines`` as scratch space."""
    for j in range(0, out.shape[1], LANES):
        _transpose(totals, j * LANES, LANES, lines, j, lines.shape[1])
    for row in range(len(out)):
        for j in range(out.shape[1]):
            out[row, j] = lines[row, j]
