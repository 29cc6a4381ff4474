"""The second half of the CPU's corner splat, which turns corners on the detector into blurred shadows, row by row."""

import numpy as np
from numba import prange

from deepvct.engine.kernels.jit import helper, inline, threaded
from deepvct.engine.kernels.lanes import combine_runs
from deepvct.engine.volume import Array


class RunningSums:
    """Adds the double running sums of one slab's corners, blurred by its (views, 2, taps), to the views in ``out``.

    Only unfinished rows are stored, in ring buffers: row y of a view is ``rings[view, y % rings.shape[1]]``.
    """

    def __init__(self, open_rows: int, scales: np.ndarray, taps: np.ndarray, out: np.ndarray) -> None:
        views, _, rows, columns = out.shape
        self.rings = np.zeros((views, 1 << (open_rows - 1).bit_length(), columns + 2), np.int64)
        self._totals = np.zeros((views, columns), np.int64)
        self._recent = np.zeros((views, 2, taps.shape[2], columns), np.float32)
        self._widths = np.zeros((views, taps.shape[2] + 1), np.int64)
        self._done = np.zeros(views, np.int64)
        self._end = rows + taps.shape[2] // 2
        self._rest = scales, taps, out

    def finish_before(self, rows: np.ndarray) -> None:
        """Finish each view's rows before ``rows[view]``, the first row on which corners may still land."""
        rows = np.ascontiguousarray(rows, np.int64)
        _finish_views(self.rings, self._totals, self._recent, self._widths, self._done, rows, *self._rest)
        self._done = rows

    def finish(self) -> None:
        """Finish all remaining rows, after which ``out`` includes the whole slab."""
        self.finish_before(np.full_like(self._done, self._end))


@inline
def _accumulate(line: Array, totals: Array) -> int:
    """Add a row's running sum to the totals, and clear it. Returns the column from which the totals are all zero."""
    running, width = 0, len(totals)
    for x in range(width):
        running += line[x]
        totals[x] += running
        line[x] = 0
    while width and totals[np.uint64(width - 1)] == 0:
        width -= 1
    return width


@inline
def _unpack(totals: Array, width: int, scales: Array, half_width: int, padded: Array) -> None:
    """Unpack the two channels of the first ``width`` totals into ``padded``, repeating the values at their ends."""
    halves, low, high = totals.view(np.uint32), padded[0, half_width:], padded[1, half_width:]
    low_scale, high_scale = scales[0], scales[1]
    for x in range(width):
        low[x], high[x] = np.float32(halves[2 * x]) * low_scale, np.float32(halves[2 * x + 1]) * high_scale
    for k in range(half_width):
        padded[0, k], padded[1, k] = low[0], high[0]
        low[width + k], high[width + k] = low[width - 1], high[width - 1]


@helper
def _finish_rows(
    ring: Array,
    totals: Array,
    recent: Array,
    widths: Array,
    first: int,
    last: int,
    scales: Array,
    taps: Array,
    out: Array,
) -> None:
    """Sum and blur rows ``first`` to ``last`` of one view, and add them to ``out``.

    ``recent`` holds the last few rows, blurred along x, and ``out`` lags behind them by the blur's half-width. The air
    beyond the shadow is skipped: ``widths`` holds the extent of each recent row, and of the row before them.
    """
    _, rows, columns = out.shape
    size, half_width = taps.shape[1], taps.shape[1] // 2
    padded, blurred = np.empty((2, columns + 2 * half_width), np.float32), np.empty(columns, np.float32)
    along_y, along_x, starts = taps[0], taps[1], np.empty(size, np.int64)
    for y in range(first, last):
        if y < rows:
            widths[y % len(widths)] = _accumulate(ring[y & (len(ring) - 1)], totals)
        width = 0
        for row_width in widths:
            width = max(width, row_width)
        if width == 0:
            continue
        width = min(width + half_width + 1, columns)
        _unpack(totals, width, scales, half_width, padded)
        for channel in range(2):
            if y < rows:
                for k in range(size):
                    starts[k] = channel * padded.shape[1] + k
                combine_runs(padded, starts, along_x, size, width, recent, (channel * size + y % size) * columns)
            if y >= half_width:
                for k in range(size):
                    starts[k] = (channel * size + min(max(y - 2 * half_width + k, 0), rows - 1) % size) * columns
                combine_runs(recent, starts, along_y, size, width, blurred, 0)
                for x in range(width):
                    out[channel, y - half_width, x] += blurred[x]


@threaded
def _finish_views(
    rings: Array,
    totals: Array,
    recent: Array,
    widths: Array,
    first: Array,
    last: Array,
    scales: Array,
    taps: Array,
    out: Array,
) -> None:
    for v in prange(len(out)):
        _finish_rows(rings[v], totals[v], recent[v], widths[v], first[v], last[v], scales, taps[v], out[v])
