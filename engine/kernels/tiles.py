"""Periodic tiles of noise and of cells, which are made once and read at any position."""

import functools

import numpy as np
from scipy import fft

from deepvct.engine.kernels.jit import serial, weightless
from deepvct.engine.volume import Array

CELL_SIDE, CELLS, NEIGHBOURS = 64, 8, 4
CELL_UNITS = 64
"""The tile of cells counts lengths in this many parts of a cell."""
GRAIN_SIDE, GRAIN_UNITS = 128, 30.0
"""The tile of grain holds bytes, of which this many make one standard deviation."""
_SMOOTH_SIDE, _SMOOTH_BLUR = 64, 2.0
SMOOTH_PERIOD = _SMOOTH_SIDE / _SMOOTH_BLUR
"""`smooth_noise` repeats after this many blurs."""
_MOST_HEAD_START = 0.3
_GRAIN = ((6.5, 0.8), (2.5, 0.7), (1.1, 0.55))
"""The blur in voxels and the amplitude of each layer."""


def smooth_noise(points: np.ndarray) -> np.ndarray:
    """Return (4, ...) independent Gaussian fields of unit variance and unit blur at (3, ...) points."""
    flat = np.ascontiguousarray(points.reshape(3, -1) * _SMOOTH_BLUR, np.float32)
    out = np.empty((4, flat.shape[1]), np.float32)
    _read_smooth(_smooth_tile(), flat, out)
    return out.reshape(4, *points.shape[1:])


@functools.cache
def grain_tile() -> np.ndarray:
    """Return a cube of Gaussian noise on three scales, as int8."""
    noise = _filtered_noise(GRAIN_SIDE, _GRAIN, np.random.default_rng(0))
    return np.rint(np.clip(noise * GRAIN_UNITS, -127, 127)).astype(np.int8)


@functools.cache
def cell_tile() -> np.ndarray:
    """Return a tile of Worley cells: for each voxel, its nearest seeds, as (z, y, x, `NEIGHBOURS`, 4) int8.

    A seed is its offset from the voxel's corner and its head start, which curves the walls and varies the cells' sizes.
    Distances are then computed exactly, so a wall can be far thinner than a voxel of the tile.
    """
    seeds = np.random.default_rng(0).random((CELLS, CELLS, CELLS, 4)) * (1, 1, 1, _MOST_HEAD_START)
    tile = np.empty((CELL_SIDE, CELL_SIDE, CELL_SIDE, NEIGHBOURS, 4), np.int8)
    _list_nearest((seeds * CELL_UNITS).astype(np.int64), tile)
    return tile


def from_wall(points: np.ndarray) -> np.ndarray:
    """Return the distance of (n, 3) points from the nearest wall of the tile of cells. Both are in cells."""
    voxels, within = np.divmod(points * (CELL_SIDE / CELLS), 1)
    seeds = cell_tile()[tuple(voxels.astype(int).T % CELL_SIDE)].astype(float)
    offsets = seeds[..., :3] - within[:, None] * (CELLS * CELL_UNITS / CELL_SIDE)
    distances = np.sort(np.linalg.norm(offsets, axis=2) - seeds[..., 3])
    return (distances[:, 1] - distances[:, 0]) / (2 * CELL_UNITS)


@functools.cache
def _smooth_tile() -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.stack([_filtered_noise(_SMOOTH_SIDE, [(_SMOOTH_BLUR, 1)], rng) for _ in range(4)], axis=-1)


def _filtered_noise(side: int, layers: Array, rng: np.random.Generator) -> np.ndarray:
    """Return a periodic cube of unit variance, with the spectrum of a sum of blurred white noises."""
    full, half = fft.fftfreq(side).astype(np.float32) ** 2, fft.rfftfreq(side).astype(np.float32) ** 2
    squared = full[:, None, None] + full[:, None] + half
    power = sum(amplitude**2 * blur**3 * np.exp(-((2 * np.pi * blur) ** 2) * squared) for blur, amplitude in layers)
    noise = fft.irfftn(fft.rfftn(rng.standard_normal((side,) * 3, np.float32)) * np.sqrt(power))
    return (noise - noise.mean()) / noise.std()


@weightless
def wrapped(position: Array, side: int) -> tuple[Array, Array, Array]:
    """Return the two voxels of a tile around a position, and the fraction of the way to the second."""
    floor = np.floor(position)
    return np.uint64(np.int32(floor) & (side - 1)), np.uint64((np.int32(floor) + 1) & (side - 1)), position - floor


@weightless
def blend(first: Array, second: Array, fraction: Array) -> Array:
    return np.float32(first) + fraction * (np.float32(second) - np.float32(first))


@weightless
def read_tile(tile: Array, side: int, z: Array, y: Array, x: Array) -> Array:
    """Interpolate a periodic cube trilinearly. Its side is a power of 2."""
    (z0, z1, dz), (y0, y1, dy), (x0, x1, dx) = wrapped(z, side), wrapped(y, side), wrapped(x, side)
    low = blend(blend(tile[z0, y0, x0], tile[z0, y0, x1], dx), blend(tile[z0, y1, x0], tile[z0, y1, x1], dx), dy)
    high = blend(blend(tile[z1, y0, x0], tile[z1, y0, x1], dx), blend(tile[z1, y1, x0], tile[z1, y1, x1], dx), dy)
    return blend(low, high, dz)


@serial
def _read_smooth(tile: Array, points: Array, out: Array) -> None:
    channels = (tile[..., 0], tile[..., 1], tile[..., 2], tile[..., 3])
    for index in range(points.shape[1]):
        z, y, x = points[0, index], points[1, index], points[2, index]
        for channel in range(4):
            out[channel, index] = read_tile(channels[channel], _SMOOTH_SIDE, z, y, x)


@serial
def _list_nearest(seeds: Array, tile: Array) -> None:
    voxel, per_cell = CELLS * CELL_UNITS // CELL_SIDE, CELL_SIDE // CELLS
    distances = np.empty(NEIGHBOURS)
    for z, y, x in np.ndindex(CELL_SIDE, CELL_SIDE, CELL_SIDE):
        distances[:] = np.inf
        # A seed's cell is among the 4 x 4 x 4 around the voxel, so its offset is under 160 units along each axis.
        for up, over, out in np.ndindex(4, 4, 4):
            i = (z + per_cell // 2) // per_cell + up - 2
            j = (y + per_cell // 2) // per_cell + over - 2
            k = (x + per_cell // 2) // per_cell + out - 2
            dz = i * CELL_UNITS + seeds[i % CELLS, j % CELLS, k % CELLS, 0] - z * voxel
            dy = j * CELL_UNITS + seeds[i % CELLS, j % CELLS, k % CELLS, 1] - y * voxel
            dx = k * CELL_UNITS + seeds[i % CELLS, j % CELLS, k % CELLS, 2] - x * voxel
            head_start = seeds[i % CELLS, j % CELLS, k % CELLS, 3]
            distance = np.sqrt((dz - voxel / 2) ** 2 + (dy - voxel / 2) ** 2 + (dx - voxel / 2) ** 2) - head_start
            if distance >= distances[-1] or max(abs(dz), abs(dy), abs(dx)) > 127:
                continue
            rank = NEIGHBOURS - 1
            while rank and distances[rank - 1] > distance:
                distances[rank] = distances[rank - 1]
                for part in range(4):
                    tile[z, y, x, rank, part] = tile[z, y, x, rank - 1, part]
                rank -= 1
            distances[rank] = distance
            tile[z, y, x, rank, 0], tile[z, y, x, rank, 1] = dz, dy
            tile[z, y, x, rank, 2], tile[z, y, x, rank, 3] = dx, head_start
