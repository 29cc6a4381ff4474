"""Relabel voxels by a smooth field plus fractal Perlin noise (Perlin 2002).

Each octave has a gradient at every node of its lattice, hashed from the node's position. Along a row of voxels, the
four nodes around the row collapse into one line, a + b dx, so a voxel costs one blend per octave instead of seven.
"""

import numpy as np
from numba import prange

from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import borrowing, inline, threaded
from deepvct.engine.kernels.random import scramble
from deepvct.engine.volume import Array

LEVELS = 256
# The columns of the table of octaves: nodes per voxel along z, y and x; the first voxel's position; the amplitude.
FREQUENCY, START, AMPLITUDE = 0, 3, 6
SPREAD = 0.192
"""The standard deviation of one octave of amplitude 1."""

_ONE = np.float32(1)


def relabel(
    labels: Array, field: np.ndarray, octaves: np.ndarray, seed: int, table: np.ndarray, device: Device = CPU
) -> Array:
    """Return ``table[label, level]`` for each voxel, where the level is the field plus the noise, clipped to `LEVELS`.

    Parameters
    ----------
    labels
        (z, y, x) uint8. Label 0 stays 0.
    field
        (z, y, x) levels on a coarser grid over the same box, which are interpolated linearly.
    octaves
        (octaves, 7), in the columns named above.
    """
    field, octaves = device.put(field, np.float32), device.put(octaves, np.float64)
    table = device.put(table, np.uint8)
    if not isinstance(device, CudaDevice):
        out = np.zeros(labels.shape, np.uint8)
        _relabel(CPU.put(labels), field, octaves, seed, table, out)
        return out
    parts = []
    for slab in (slabs := list(device.slabs(len(labels), 2 * labels[0].size))):
        part = device.xp.empty(labels[slab].shape, np.uint8)
        arguments = (labels[slab], slab.start, *labels.shape, field, *field.shape, octaves, len(octaves), seed, table)
        device.launch("texture", "relabel", part.size, *arguments, part)
        parts.append(part if len(slabs) == 1 else device.get(part))
    return parts[0] if len(slabs) == 1 else np.concatenate(parts)


@inline
def _fade(t: Array) -> Array:
    return t * t * t * (t * (t * np.float32(6) - np.float32(15)) + np.float32(10))


@inline
def _between(index: int, voxels: int, cells: int) -> tuple[int, int, Array]:
    """Return the two coarse cells around a voxel, and the fraction of the way to the second."""
    place = min(max((index + 0.5) * cells / voxels - 0.5, 0.0), cells - 1.0)
    return int(place), min(int(place) + 1, cells - 1), np.float32(place - int(place))


@inline
def _part(bits: np.uint64, shift: int) -> Array:
    """Return one component of a gradient, from -1 to 1."""
    return np.float32(np.int32((bits >> np.uint64(shift)) & np.uint64(0xFFFF))) * np.float32(2 / 65535) - _ONE


@borrowing
def _collapse(octave: Array, key: int, z: int, y: int, nodes: int, values: Array, slopes: Array) -> None:
    """Fill in, for each node along x, the value and slope of the line that its four neighbours give on this row."""
    at_z, at_y = octave[START] + z * octave[FREQUENCY], octave[START + 1] + y * octave[FREQUENCY + 1]
    node_z, node_y = int(at_z), int(at_y)
    dz, dy = np.float32(at_z - node_z), np.float32(at_y - node_y)
    for node in range(nodes):
        values[node] = slopes[node] = 0
    for up in range(2):
        for over in range(2):
            weight = (_fade(dz) if up else _ONE - _fade(dz)) * (_fade(dy) if over else _ONE - _fade(dy))
            weight *= np.float32(octave[AMPLITUDE])
            from_z, from_y = weight * (dz - np.float32(up)), weight * (dy - np.float32(over))
            row = np.uint64(key) + np.uint64(((node_z + up) << 40) + ((node_y + over) << 20))
            for node in range(nodes):
                bits = scramble(row + np.uint64(node))
                values[node] += _part(bits, 0) * from_z + _part(bits, 16) * from_y
                slopes[node] += _part(bits, 32) * weight


@threaded
def _relabel(labels: Array, field: Array, octaves: Array, seed: int, table: Array, out: Array) -> None:
    planes, rows, columns = labels.shape
    nodes, fractions = np.empty((len(octaves), columns), np.uint32), np.empty((len(octaves), columns), np.float32)
    cells, toward = np.empty((2, columns), np.uint32), np.empty(columns, np.float32)
    for x in range(columns):
        cells[0, x], cells[1, x], toward[x] = _between(x, columns, field.shape[2])
        for k in range(len(octaves)):
            at = octaves[k, START + 2] + x * octaves[k, FREQUENCY + 2]
            nodes[k, x], fractions[k, x] = int(at), at - int(at)
    max_nodes = int(nodes.max()) + 2 if len(octaves) else 0
    for z in prange(planes):
        values, slopes = np.empty(max_nodes, np.float32), np.empty(max_nodes, np.float32)
        total, line = np.empty(columns, np.float32), np.empty(field.shape[2], np.float32)
        below, above, rise = _between(np.int64(z), planes, field.shape[0])
        for y in range(rows):
            count = columns
            while count and not labels[z, y, count - 1]:
                count -= 1
            if not count:
                continue
            near, far, across = _between(y, rows, field.shape[1])
            for cell in range(len(line)):
                low = field[below, near, cell] + across * (field[below, far, cell] - field[below, near, cell])
                high = field[above, near, cell] + across * (field[above, far, cell] - field[above, near, cell])
                line[cell] = low + rise * (high - low)
            for x in range(count):
                total[x] = line[cells[0, x]] + toward[x] * (line[cells[1, x]] - line[cells[0, x]])
            for k in range(len(octaves)):
                _collapse(octaves[k], seed + (k << 58), np.int64(z), y, nodes[k, count - 1] + 2, values, slopes)
                for x in range(count):
                    node, dx = np.uint64(nodes[k, x]), fractions[k, x]
                    left = values[node] + slopes[node] * dx
                    right = values[node + np.uint64(1)] + slopes[node + np.uint64(1)] * (dx - _ONE)
                    total[x] += left + _fade(dx) * (right - left)
            for x in range(count):
                level = np.uint32(min(max(total[x], np.float32(0)), np.float32(LEVELS - 1)))
                out[z, y, x] = table[labels[z, y, x], level] if labels[z, y, x] else 0
