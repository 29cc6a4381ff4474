"""Fat lobules as Worley cells: how much of each voxel in a run lies between them, and in their walls; and its grain.

A run's quantities lie in one scratch array at fixed offsets, so that the compiler can use vector instructions.
"""

import numpy as np

from deepvct.engine.kernels.jit import borrowing, weightless
from deepvct.engine.kernels.tiles import CELL_SIDE, CELL_UNITS, CELLS, GRAIN_SIDE, GRAIN_UNITS, NEIGHBOURS, blend
from deepvct.engine.volume import Array

RUN = 32
# The scratch array. The caller gives the tissue's three coordinates in mm, how far from a lobule's surface the tissue
# between lobules reaches, and half the wall's thickness, both in cells. The next two are the results.
U, V, W, REACH, HALF_WALL, BETWEEN, IN_WALL, _PLACE = (RUN * row for row in range(8))
SCRATCH = _PLACE + 3 * RUN
SEED_SCRATCH = 8 * RUN

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_ROUNDING = np.float32(0.3 * CELL_UNITS)
"""Of a lobule's corners."""
_IN_PLANE = np.float32(0.8)
"""About how far the tissue's coordinates move for each mm along x or y."""
_VOXELS_A_CELL, _UNITS_A_VOXEL = np.float32(CELL_SIDE / CELLS), np.float32(CELLS * CELL_UNITS / CELL_SIDE)


@weightless
def unit_range(value: Array) -> Array:
    return min(max(value, _ZERO), _ONE)


@weightless
def _voxel(z: Array, y: Array, x: Array) -> Array:
    """Return where the seeds of a voxel of the periodic tile begin."""
    row = (np.int32(z) & (CELL_SIDE - 1)) * CELL_SIDE + (np.int32(y) & (CELL_SIDE - 1))
    return (row * CELL_SIDE + (np.int32(x) & (CELL_SIDE - 1))) * NEIGHBOURS


@weightless
def _seed(packed: Array, u: Array, v: Array, w: Array) -> tuple[Array, ...]:
    """Return the distance to a seed less its head start, and the unit vector toward it."""
    a = np.float32(np.int8(packed)) - u
    b = np.float32(np.int8(packed >> 8)) - v
    c = np.float32(np.int8(packed >> 16)) - w
    length = np.sqrt(a * a + b * b + c * c)
    inverse = _ONE / max(length, _ONE)
    return length - np.float32(np.int8(packed >> 24)), a * inverse, b * inverse, c * inverse


@weightless
def _in_order(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    return (first, second) if first[0] <= second[0] else (second, first)


@weightless
def from_seed(cells: Array, u: Array, v: Array, w: Array) -> Array:
    """Return the distance to the nearest seed, less its head start, from one place. Both are in cells."""
    u, v, w = u * _VOXELS_A_CELL, v * _VOXELS_A_CELL, w * _VOXELS_A_CELL
    z, y, x = np.floor(u), np.floor(v), np.floor(w)
    packed = cells[np.uint64(_voxel(z, y, x))]
    distance = _seed(packed, (u - z) * _UNITS_A_VOXEL, (v - y) * _UNITS_A_VOXEL, (w - x) * _UNITS_A_VOXEL)[0]
    return distance * np.float32(1 / CELL_UNITS)


@borrowing
def measure_lobules(cells: Array, tiling: Array, size: int, rise: Array, mm: Array, work: Array, seeds: Array) -> None:
    """Fill in `BETWEEN` and `IN_WALL` for the lobules of one size.

    ``cells`` is the tile of cells with each seed as one int32. ``rise`` is how the coordinates change for each mm along
    z, where compression makes a voxel reach further than it does across. ``mm`` is a voxel's side.
    """
    scales = (tiling[size, 0], tiling[size, 1], tiling[size, 2])
    offsets = (tiling[size, 3], tiling[size, 4], tiling[size, 5])
    for i in range(RUN):
        u = (work[U + i] * scales[0] + offsets[0]) * _VOXELS_A_CELL
        v = (work[V + i] * scales[1] + offsets[1]) * _VOXELS_A_CELL
        w = (work[W + i] * scales[2] + offsets[2]) * _VOXELS_A_CELL
        z, y, x = np.floor(u), np.floor(v), np.floor(w)
        seeds[i] = _voxel(z, y, x)
        work[_PLACE + i], work[_PLACE + RUN + i] = (u - z) * _UNITS_A_VOXEL, (v - y) * _UNITS_A_VOXEL
        work[_PLACE + 2 * RUN + i] = (w - x) * _UNITS_A_VOXEL
    for i in range(RUN):
        voxel = np.uint64(seeds[i])
        for k in range(NEIGHBOURS):
            seeds[(k + 1) * RUN + i] = cells[voxel + np.uint64(k)]
    for i in range(RUN):
        u, v, w = work[_PLACE + i], work[_PLACE + RUN + i], work[_PLACE + 2 * RUN + i]
        a, b = _in_order(_seed(seeds[RUN + i], u, v, w), _seed(seeds[2 * RUN + i], u, v, w))
        c, d = _in_order(_seed(seeds[3 * RUN + i], u, v, w), _seed(seeds[4 * RUN + i], u, v, w))
        first, c = _in_order(a, c)
        second, third = _in_order(c, _in_order(b, d)[0])
        wall = (second[0] - first[0]) * np.float32(0.5 / CELL_UNITS)
        overlap = max(_ROUNDING - (third[0] - second[0]), _ZERO)
        rounded = wall - overlap * overlap * np.float32(0.125 / (_ROUNDING * CELL_UNITS))
        # The ramp is how much the distance to the wall changes across a voxel.
        du, dv = (first[1] - second[1]) * scales[0], (first[2] - second[2]) * scales[1]
        dw = (first[3] - second[3]) * scales[2]
        along_z = du * rise[0] + dv * rise[1] + dw * rise[2]
        across = _IN_PLANE * _IN_PLANE * (du * du + dv * dv + dw * dw)
        ramp = _HALF * mm * np.sqrt(max(along_z * along_z, across)) + np.float32(1e-4)
        half_wall, inverse = work[HALF_WALL + i], _ONE / ramp
        work[BETWEEN + i] = unit_range((work[REACH + i] - rounded) * inverse + _HALF)
        inside = min(wall + _HALF * ramp, half_wall) - max(wall - _HALF * ramp, -half_wall)
        work[IN_WALL + i] = max(inside, _ZERO) * inverse


@borrowing
def read_grain(grain: Array, tiling: Array, work: Array, corners: Array) -> None:
    """Fill `BETWEEN` with the tile of grain at a run's places, interpolated trilinearly, in standard deviations."""
    scales, offsets = (tiling[3, 0], tiling[3, 1], tiling[3, 2]), (tiling[3, 3], tiling[3, 4], tiling[3, 5])
    wrap, one = np.uint32(GRAIN_SIDE - 1), np.uint32(1)
    for axis in range(3):
        for i in range(RUN):
            position = work[U + axis * RUN + i] * scales[axis] + offsets[axis]
            corners[axis * RUN + i], work[_PLACE + axis * RUN + i] = np.floor(position), position - np.floor(position)
    for i in range(RUN):
        z, y, x = np.uint32(corners[i]), np.uint32(corners[RUN + i]), np.uint32(corners[2 * RUN + i])
        for corner in range(8):
            up, over, out = np.uint32(corner) >> np.uint32(2), np.uint32(corner) >> one & one, np.uint32(corner) & one
            corners[corner * RUN + i] = grain[z + up & wrap, y + over & wrap, x + out & wrap]
    for i in range(RUN):
        dz, dy, dx = work[_PLACE + i], work[_PLACE + RUN + i], work[_PLACE + 2 * RUN + i]
        a, b = blend(corners[i], corners[RUN + i], dx), blend(corners[2 * RUN + i], corners[3 * RUN + i], dx)
        c, d = (
            blend(corners[4 * RUN + i], corners[5 * RUN + i], dx),
            blend(corners[6 * RUN + i], corners[7 * RUN + i], dx),
        )
        work[BETWEEN + i] = blend(blend(a, b, dy), blend(c, d, dy), dz) * np.float32(1 / GRAIN_UNITS)
