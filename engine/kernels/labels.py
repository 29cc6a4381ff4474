"""Coarse descriptions of a fine label volume: the fraction of some labels in each cell, and a subsampled copy."""

import numpy as np
from numba import prange

from deepvct.engine.kernels.across import add_across, count_taps, make_room, overlap, weigh_columns, write_rows
from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import helper, inline, threaded
from deepvct.engine.kernels.lanes import LANES, combine_runs
from deepvct.engine.kernels.random import random_bits
from deepvct.engine.volume import Array


def label_share(
    labels: Array, wanted: range, cells: tuple[float, ...], shape: tuple[int, ...], device: Device = CPU
) -> Array:
    """Lay ``shape`` cells over every plane, and return the fraction of each cell whose labels are in ``wanted``.

    The result is (planes, *shape) float32. Cell edge k lies at ``start + k * step`` voxels, and ``cells`` is
    (y start, y step, x start, x step).
    """
    cells = tuple(float(value) for value in cells)
    out = device.xp.empty((len(labels), *shape), np.float32)
    if isinstance(device, CudaDevice):
        for slab in device.slabs(len(labels), labels[0].size):
            arguments = (labels[slab], *labels.shape[1:], wanted.start, len(wanted), *cells, *shape, out[slab])
            device.launch("labels", "label_share", out[slab].size, *arguments)
    else:
        _share(device.put(labels), np.uint8(wanted.start), np.uint8(len(wanted) - 1), cells, out)
    return out


def blend_planes(planes: Array, start: float, step: float, count: int, device: Device = CPU) -> Array:
    """Resample (z, y, x) fractions along z, weighted by overlap, and return (count, y, x) uint8 from 0 to 255.

    Edge k of the new planes lies at ``start + k * step`` of the old planes.
    """
    lows = start + step * np.arange(count)
    band = min(int(step) + 2, len(planes))
    firsts = np.clip(np.floor(lows).astype(np.int64), 0, len(planes) - band)
    behind = lows[:, None] - (firsts[:, None] + np.arange(band))
    banded = (np.maximum(np.minimum(behind + step, 1) - np.maximum(behind, 0), 0) * (255 / step)).astype(np.float32)
    planes, out = device.put(planes, np.float32), device.xp.empty((count, *planes.shape[1:]), np.uint8)
    if isinstance(device, CudaDevice):
        device.launch("labels", "blend_planes", out.size, planes, planes[0].size, firsts, banded, band, out)
    else:
        _blend(planes.reshape(len(planes), -1), firsts, banded, out.reshape(len(out), -1))
    return out


def thin_labels(labels: Array, shape: tuple[int, ...], seed: int, device: Device = CPU) -> Array:
    """Cut the volume into ``shape`` equal cells, and return the label at a random point in each, as uint8.

    Every label keeps its volume on average, however thin its parts are and however they line up with the cells.
    """
    out = device.xp.empty(shape, np.uint8)
    if isinstance(device, CudaDevice):
        for slab in device.slabs(len(labels), labels[0].size):
            arguments = (labels[slab], slab.start, slab.stop, *labels.shape, seed, *shape, out)
            device.launch("labels", "thin_labels", out.size, *arguments)
    else:
        _thin(device.put(labels), seed, out)
    return out


@inline
def _is_wanted(label: Array, low: Array, span: Array) -> bool:
    return np.uint8(label - low) <= span


@helper
def _share_down(plane: Array, low: Array, span: Array, top: float, step: float, counts: Array, line: Array) -> None:
    """Resample one row of cells along y into ``line``. Only its first and last rows of voxels need a weight."""
    first, last = max(int(top), 0), min(int(np.ceil(top + step)), len(plane)) - 1
    if last < first:
        line[:] = 0
        return
    counts[:] = 0
    for y in range(first + 1, last):
        for x in range(len(counts)):
            counts[x] += _is_wanted(plane[np.uint64(y), x], low, span)
    whole, none = np.float32(1 / step), np.float32(0)
    above = np.float32(overlap(top, top + step, first) / step)
    below = np.float32(overlap(top, top + step, last) / step) if last > first else none
    for x in range(len(counts)):
        total = whole * np.float32(counts[x]) + (above if _is_wanted(plane[np.uint64(first), x], low, span) else none)
        line[x] = total + (below if _is_wanted(plane[np.uint64(last), x], low, span) else none)


@helper
def _share_plane(plane: Array, low: Array, span: Array, cells: tuple[float, ...], out: Array) -> None:
    (y_start, y_step, x_start, x_step), width = cells, plane.shape[1]
    firsts, weights, lines, columns = make_room(width, out.shape[1], count_taps(x_step, width))
    weigh_columns(x_start, x_step, width, firsts, weights)
    counts, totals = np.empty(width, np.uint16), np.empty((out.shape[1] + LANES, LANES), np.float32)
    for first in range(0, len(out), LANES):
        for row in range(LANES):
            _share_down(plane, low, span, y_start + (first + row) * y_step, y_step, counts, lines[row])
        totals[:] = 0
        add_across(lines, width, firsts, weights, columns, totals)
        write_rows(totals, lines, out[first : first + LANES])


@threaded
def _blend(planes: Array, firsts: Array, weights: Array, out: Array) -> None:
    size = planes.shape[1]
    for z in prange(len(out)):
        starts, total = np.empty(weights.shape[1], np.int64), np.empty(size, np.float32)
        for k in range(len(starts)):
            starts[k] = (firsts[z] + k) * size
        combine_runs(planes, starts, weights[z], len(starts), size, total, 0)
        for voxel in range(size):
            out[z, voxel] = np.int32(total[voxel] + np.float32(0.5))


@threaded
def _share(labels: Array, low: Array, span: Array, cells: tuple[float, ...], out: Array) -> None:
    for z in prange(len(labels)):
        _share_plane(labels[z], low, span, cells, out[z])


@helper
def _voxel_in(cell: int, bits: np.uint64, cells: int, voxels: int) -> Array:
    """Return the voxel that lies a 16-bit fraction of the way through a cell."""
    return (((cell << 16) + np.int64(bits & np.uint64(0xFFFF))) * voxels // cells) >> 16


@threaded
def _thin(labels: Array, seed: int, out: Array) -> None:
    """Sample the labels. Eight neighbours along x use the same random offsets, so that they read one row of memory."""
    nz, ny, nx = out.shape
    for line in prange(nz * ny):
        i, j = np.int64(line) // ny, np.int64(line) % ny
        for first in range(0, nx, 8):
            bits = random_bits(seed, np.int64(line) * nx + first)
            z = _voxel_in(i, bits, nz, labels.shape[0])
            y = _voxel_in(j, bits >> np.uint64(16), ny, labels.shape[1])
            for k in range(first, min(first + 8, nx)):
                out[i, j, k] = labels[z, y, _voxel_in(k, bits >> np.uint64(32), nx, labels.shape[2])]
