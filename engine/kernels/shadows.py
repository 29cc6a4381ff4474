"""Sum images after scaling and shifting each, weighted by area.

Between a plane and a detector parallel to it, this serves both directions of projection. In back-projection the images
are views and the sums are planes; in forward projection the images are planes and the sums are views. A cell takes the
mean of everything under its shadow, so a coarse grid is computed directly and no pixel is skipped.
"""

import numpy as np
from numba import prange

from deepvct.engine.kernels.across import add_across, count_taps, make_room, overlap, weigh_columns, write_rows
from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import helper, serial, threaded
from deepvct.engine.kernels.lanes import LANES, combine_runs
from deepvct.engine.volume import Array

_BAND = 4 * LANES
_BATCH = 8


def sum_shadows(
    images: Array, maps: np.ndarray, shape: tuple[int, ...], device: Device = CPU, scale: float = 1.0
) -> Array:
    """Return ``out[a, i, j]``, the sum over b of the mean of ``images[b]`` under the shadow of cell (i, j).

    Parameters
    ----------
    images
        (b, rows, columns), taken as zero beyond their edges.
    maps
        (a, b, 4): cell edge k lies at ``start + k * step`` pixels, as (y start, y step, x start, x step).
    shape
        The numbers of rows and columns of cells.
    scale
        A factor that multiplies the sums.
    """
    images = device.put(images, np.float32)
    out = device.xp.empty((len(maps), *shape), np.float32)
    if isinstance(device, CudaDevice):
        rows, columns = shape
        threads = len(maps) * -(-rows // 4) * columns
        device.launch(
            "shadows", "sum_shadows", threads, images, *images.shape, maps.astype(np.float32), scale, *shape, out
        )
        return out
    # Views at opposite angles have the same scale along x, so they are grouped to share the costly resampling along x.
    order = np.lexsort(maps[-1, :, 2:].round(9).T)
    maps = np.ascontiguousarray(maps[:, order], np.float64)
    differs = np.abs(np.diff(maps[..., 2:], axis=1)).max(axis=(0, 2), initial=0) > 1e-9
    groups = np.concatenate([[0], np.flatnonzero(differs) + 1, [len(order)]])
    _sum_bands(images, order, maps, groups, float(scale), out)
    return out


def least_reach(lines: np.ndarray, maps: np.ndarray, rows: int, device: Device = CPU) -> Array:
    """Return, for each (a, row) of cells, how many cells along x lie within the outline in every image that it hits.

    ``lines`` is (b, rows of pixels), the outline's extent along x in pixels. ``maps`` is as for `sum_shadows`.
    """
    lines, maps = CPU.put(lines, np.float64), CPU.put(maps, np.float64)
    out = device.xp.empty((len(maps), rows), np.float32)
    if isinstance(device, CudaDevice):
        device.launch("shadows", "least_reach", out.size, lines, *lines.shape, maps, rows, out)
    else:
        _least_reach(lines, maps, out)
    return out


@serial
def _least_reach(lines: Array, maps: Array, out: Array) -> None:
    for a, row in np.ndindex(out.shape):
        least = np.inf
        for b in range(len(lines)):
            y = maps[a, b, 0] + maps[a, b, 1] * (row + 0.5)
            if 0 <= y < lines.shape[1]:
                least = min(least, (lines[b, int(y)] - maps[a, b, 2]) / maps[a, b, 3])
        out[a, row] = least


@helper
def _sum_down(
    images: Array, members: Array, maps: Array, first: int, scale: float, starts: Array, weights: Array, lines: Array
) -> None:
    """Resample a group of images along y onto eight rows of cells, and add them up."""
    _, height, width = images.shape
    for row in range(LANES):
        count = 0
        for b in range(len(members)):
            step = maps[b, 1]
            top, per_step = maps[b, 0] + (first + row) * step, scale / step
            for y in range(max(int(top), 0), min(int(np.ceil(top + step)), height)):
                starts[count], weights[count] = (
                    (members[b] * height + y) * width,
                    overlap(top, top + step, y) * per_step,
                )
                count += 1
        combine_runs(images, starts, weights, count, width, lines, row * lines.shape[1])


@helper
def _sum_band(images: Array, order: Array, maps: Array, groups: Array, first: int, scale: float, out: Array) -> None:
    """Compute a band of rows in a few neighbouring sums, which read nearly the same pixels while those are cached."""
    (_, height, width), (sums, rows, cells) = images.shape, out.shape
    tiles = -(-min(_BAND, rows - first) // LANES)
    most_down = len(order) * min(int(maps[:, :, 1].max()) + 2, height)
    starts, down = np.empty(most_down, np.int64), np.empty(most_down, np.float32)
    firsts, across, lines, columns = make_room(width, cells, count_taps(maps[:, :, 3].max(), width))
    totals = np.zeros((sums, tiles, cells + LANES, LANES), np.float32)
    for group in range(len(groups) - 1):
        low, high = groups[group], groups[group + 1]
        for a in range(sums):
            x_start, x_step = maps[a, low, 2], maps[a, low, 3]
            weights = across[: count_taps(x_step, width)]
            weigh_columns(x_start, x_step, width, firsts, weights)
            for tile in range(tiles):
                _sum_down(images, order[low:high], maps[a, low:high], first + tile * LANES, scale, starts, down, lines)
                add_across(lines, width, firsts, weights, columns, totals[a, tile])
    for a, tile in np.ndindex(sums, tiles):
        write_rows(totals[a, tile], lines, out[a, first + tile * LANES : first + (tile + 1) * LANES])


@threaded
def _sum_bands(images: Array, order: Array, maps: Array, groups: Array, scale: float, out: Array) -> None:
    batches = -(-len(out) // _BATCH)
    for task in prange(-(-out.shape[1] // _BAND) * batches):
        first, a = np.int64(task) // batches * _BAND, np.int64(task) % batches * _BATCH
        _sum_band(images, order, maps[a : a + _BATCH], groups, first, scale, out[a : a + _BATCH])
