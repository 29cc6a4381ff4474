"""Label each voxel by the seed that scores highest there.

Seed j, centred at m, scores F(x) = c - (x - m)' P (x - m) / 2. To first order, its border with the best seed lies at a
distance of |F_best - F_j| / |grad(F_best - F_j)|, and a voxel within half a ligament's thickness of the nearest border
is ligament. Each block of voxels culls the seeds whose border provably stays further away, so that a leaf of 8³ voxels
compares two or three seeds instead of a thousand. All lengths here are in voxels.
"""

import numpy as np
from numba import prange

from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import helper, inline, threaded
from deepvct.engine.kernels.lanes import LANES, choose, load, spread, store
from deepvct.engine.volume import Array

AIR, SKIN, ADIPOSE, DENSE, LIGAMENT = range(5)
LIGAMENT_KINDS = 4

# The columns of the table of seeds: m, the upper triangle of P, c and the label.
Z, Y, X, PZZ, PYY, PXX, PZY, PZX, PYX, PEAK, LABEL = range(11)

_BLOCK, _BRANCH, _LEAF = 64, 16, LANES
_ALONG_ROW = np.arange(LANES, dtype=np.float32)
_GPU_BLOCK, _GPU_LIST = 32, 16


def seed_table(centres: np.ndarray, precisions: np.ndarray, peaks: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pack m (n, 3), P (n, 3, 3), c (n,) and the labels (n,) into the (n, 11) seed table of `label_compartments`."""
    triangle = precisions[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    return np.column_stack([centres, triangle, peaks, labels]).astype(np.float32)


def label_compartments(
    seeds: np.ndarray,
    half_thickness: tuple[float, float],
    inner: Array,
    outer: Array,
    columns: int,
    device: Device = CPU,
) -> Array:
    """Return the (z, y, x) uint8 labels of a compartment phantom.

    Parameters
    ----------
    seeds
        The (n, 11) table from `seed_table`.
    half_thickness
        Half the thickness of the first and of the last kind of ligament. Kind (i + j) mod 4 separates seeds i and j.
    inner, outer
        For each (z, y) row, the number of voxels from the chest wall to the skin, and to the air.
    columns
        The number of voxels along x.
    """
    thin, thick = half_thickness
    step = (thick - thin) / (LIGAMENT_KINDS - 1)
    inner, outer = device.put(inner, np.int32), device.put(outer, np.int32)
    if not isinstance(device, CudaDevice):
        labels = np.zeros((*inner.shape, columns), np.uint8)
        _fill(seeds, np.float32(thin), np.float32(step), inner, outer, labels)
        return labels
    slabs = list(device.slabs(len(inner), inner.shape[1] * columns))
    parts = (_fill_on_gpu(seeds, thin, step, inner[slab], outer[slab], slab.start, columns, device) for slab in slabs)
    return next(parts) if len(slabs) == 1 else np.concatenate([device.get(part) for part in parts])


def _fill_on_gpu(
    seeds: Array, thin: float, step: float, inner: Array, outer: Array, first: int, columns: int, gpu: CudaDevice
) -> Array:
    xp = gpu.xp
    shape = (*inner.shape, columns)
    margin = max(thin, thin + step * (LIGAMENT_KINDS - 1))
    blocks, leaves = (int(np.prod(-(-np.array(shape) // side))) for side in (_GPU_BLOCK, _LEAF))
    block_lists = xp.empty((blocks, len(seeds) + 1), np.uint16)
    leaf_lists = xp.empty((leaves, _GPU_LIST), np.uint16)
    labels = xp.empty(shape, np.uint8)
    shared = (gpu.put(seeds), len(seeds), first, *shape, block_lists)
    gpu.launch("compartments", "cull_blocks", blocks, *shared, margin)
    gpu.launch("compartments", "cull_leaves", leaves, *shared, margin, leaf_lists)
    rows = leaves * _LEAF**2
    gpu.launch("compartments", "fill_leaves", rows, *shared, leaf_lists, thin, step, inner, outer, labels)
    return labels


@inline
def _row(seeds: Array, j: int) -> tuple[Array, ...]:
    """Return a seed as scalars, which stay in registers throughout a loop."""
    s = seeds
    return s[j, Z], s[j, Y], s[j, X], s[j, PZZ], s[j, PYY], s[j, PXX], s[j, PZY], s[j, PZX], s[j, PYX], s[j, PEAK]


@inline
def _score(seed: Array, z: Array, y: Array, x: Array) -> tuple[Array, Array, Array, Array]:
    """Return the score F and the three components of its negative gradient, P (x - m)."""
    dz, dy, dx = z - seed[Z], y - seed[Y], x - seed[X]
    gz = seed[PZX] * dx + seed[PZZ] * dz + seed[PZY] * dy
    gy = seed[PYX] * dx + seed[PZY] * dz + seed[PYY] * dy
    gx = seed[PXX] * dx + seed[PZX] * dz + seed[PYX] * dy
    return seed[PEAK] - np.float32(0.5) * (dz * gz + dy * gy + dx * gx), gz, gy, gx


@inline
def _length_squared(z: Array, y: Array, x: Array) -> Array:
    return z * z + y * y + x * x


@inline
def _margin(thin: Array, step: Array) -> Array:
    """Return half the thickness of the thickest kind of ligament."""
    return max(thin, thin + step * (LIGAMENT_KINDS - 1))


@helper
def _cull(
    seeds: Array, candidates: Array, count: int, z0: int, y0: int, x0: int, side: int, margin: float, kept: Array
) -> int:
    """List in ``kept`` the seeds that can win in a cube or within ``margin`` of it, and return their number.

    The lead of the centre's best seed over another seed is a quadratic, so both its minimum and its steepest slope in
    the cube can be bounded.
    """
    r = (side - 1) / 2
    z, y, x = z0 + r, y0 + r, x0 + r
    top, winner = -np.inf, 0
    for k in range(count):
        score = _score(_row(seeds, candidates[k]), z, y, x)[0]
        if score > top:
            top, winner = score, candidates[k]
    best = _row(seeds, winner)
    _, bz, by, bx = _score(best, z, y, x)
    total = 0
    for k in range(count):
        seed = _row(seeds, candidates[k])
        score, gz, gy, gx = _score(seed, z, y, x)
        gz, gy, gx = abs(gz - bz), abs(gy - by), abs(gx - bx)
        zz, yy, xx = best[PZZ] - seed[PZZ], best[PYY] - seed[PYY], best[PXX] - seed[PXX]
        zy, zx, yx = abs(best[PZY] - seed[PZY]), abs(best[PZX] - seed[PZX]), abs(best[PYX] - seed[PYX])
        bend = (max(zz, 0) + max(yy, 0) + max(xx, 0)) / 2 + zy + zx + yx
        least = top - score - r * (gz + gy + gx) - r * r * bend
        steepest = (gz + r * (abs(zz) + zy + zx)) ** 2 + (gy + r * (abs(yy) + zy + yx)) ** 2
        steepest += (gx + r * (abs(xx) + zx + yx)) ** 2
        kept[total] = candidates[k]
        total += (least <= 0) | (least * least <= margin * margin * steepest)
    return total


@inline
def _fill_evenly(label: Array, z0: int, y0: int, x0: int, side: int, beam: Array) -> None:
    for i in range(side):
        for j in range(side):
            for x in range(x0, x0 + side, LANES):
                store(beam, _row_start(beam, z0 + i, y0 + j) + x, spread(label))


@inline
def _row_start(beam: Array, z: int, y: int) -> int:
    return ((z & (_BRANCH - 1)) * _BRANCH + (y & (_BRANCH - 1))) * beam.shape[2]


@helper
def _fill_pair(seeds: Array, pair: Array, z0: int, y0: int, x0: int, thin: Array, step: Array, beam: Array) -> None:
    """Label a leaf that has exactly two candidate seeds, which is the commonest case."""
    first, second = _row(seeds, pair[0]), _row(seeds, pair[1])
    first_label, second_label = seeds[pair[0], LABEL], seeds[pair[1], LABEL]
    kind = np.float32((pair[0] + pair[1]) % LIGAMENT_KINDS)
    half = thin + step * kind
    x = load(_ALONG_ROW, 0) + x0
    for z in range(z0, z0 + _LEAF):
        for y in range(y0, y0 + _LEAF):
            f, fz, fy, fx = _score(first, np.float32(z), np.float32(y), x)
            g, gz, gy, gx = _score(second, np.float32(z), np.float32(y), x)
            is_ligament = (f - g) * (f - g) < half * half * _length_squared(fz - gz, fy - gy, fx - gx)
            label = choose(is_ligament, LIGAMENT + kind, choose(f < g, second_label, first_label))
            store(beam, _row_start(beam, z, y) + x0, label)


@helper
def _fill_crowd(
    seeds: Array, kept: Array, count: int, z0: int, y0: int, x0: int, thin: Array, step: Array, work: Array, beam: Array
) -> None:
    """Label a leaf with any number of seeds, by finding each voxel's best seed and then its nearest border."""
    x = load(_ALONG_ROW, 0) + x0
    for z in range(z0, z0 + _LEAF):
        for y in range(y0, y0 + _LEAF):
            top = spread(-np.inf)
            top_z = top_y = top_x = label = best = rival = spread(0)
            for k in range(count):
                scores = _score(_row(seeds, kept[k]), np.float32(z), np.float32(y), x)
                for part in range(4):
                    store(work, (4 * k + part) * LANES, scores[part])
                wins = scores[0] > top
                top, top_z = choose(wins, scores[0], top), choose(wins, scores[1], top_z)
                top_y, top_x = choose(wins, scores[2], top_y), choose(wins, scores[3], top_x)
                best, label = choose(wins, kept[k] % LIGAMENT_KINDS, best), choose(wins, seeds[kept[k], LABEL], label)
            nearest = spread(np.inf)
            for k in range(count):
                lead, gz = load(work, 4 * k * LANES) - top, load(work, (4 * k + 1) * LANES) - top_z
                gy, gx = load(work, (4 * k + 2) * LANES) - top_y, load(work, (4 * k + 3) * LANES) - top_x
                gap = lead * lead / _length_squared(gz, gy, gx)
                nearer = gap < nearest  # Never for the best seed itself, whose gap is 0 / 0.
                nearest, rival = choose(nearer, gap, nearest), choose(nearer, kept[k] % LIGAMENT_KINDS, rival)
            kind = best + rival
            kind = choose(kind < LIGAMENT_KINDS, kind, kind - LIGAMENT_KINDS)
            half = thin + step * kind
            store(beam, _row_start(beam, z, y) + x0, choose(nearest < half * half, LIGAMENT + kind, label))


@helper
def _fill_beam(
    seeds: Array, lists: Array, counts: Array, z0: int, y0: int, depth: int, thin: Array, step: Array, beam: Array
) -> None:
    """Label a row of branches from the chest wall to ``depth``. ``lists`` holds the seeds of each block along it."""
    margin = _margin(thin, step)
    branch_seeds, leaf_seeds = np.empty_like(lists[0]), np.empty_like(lists[0])
    work = np.empty(4 * LANES * counts.max(), np.float32)
    for x0 in range(0, depth, _BRANCH):
        in_branch = _cull(seeds, lists[x0 // _BLOCK], counts[x0 // _BLOCK], z0, y0, x0, _BRANCH, margin, branch_seeds)
        if in_branch == 1:
            _fill_evenly(seeds[branch_seeds[0], LABEL], z0, y0, x0, _BRANCH, beam)
            continue
        for octant in range(8):
            z, y, x = z0 + octant // 4 * _LEAF, y0 + octant // 2 % 2 * _LEAF, x0 + octant % 2 * _LEAF
            count = _cull(seeds, branch_seeds, in_branch, z, y, x, _LEAF, margin, leaf_seeds)
            if count == 1:
                _fill_evenly(seeds[leaf_seeds[0], LABEL], z, y, x, _LEAF, beam)
            elif count == 2:
                _fill_pair(seeds, leaf_seeds, z, y, x, thin, step, beam)
            else:
                _fill_crowd(seeds, leaf_seeds, count, z, y, x, thin, step, work, beam)


@helper
def _wrap_in_skin(beam: Array, inner: Array, outer: Array, z0: int, y0: int, labels: Array) -> None:
    for z in range(z0, min(z0 + _BRANCH, labels.shape[0])):
        for y in range(y0, min(y0 + _BRANCH, labels.shape[1])):
            source, row = beam[z - z0, y - y0], labels[z, y]
            for x in range(inner[z, y]):
                row[np.uint64(x)] = source[np.uint64(x)]
            row[inner[z, y] : outer[z, y]] = SKIN


@helper
def _fill_blocks(
    seeds: Array, thin: Array, step: Array, inner: Array, outer: Array, z0: int, y0: int, labels: Array
) -> None:
    """Label a row of blocks, in beams that are thin enough to stay in cache."""
    blocks = inner[z0 : z0 + _BLOCK, y0 : y0 + _BLOCK].max() // _BLOCK + 1
    all_seeds = np.arange(len(seeds), dtype=np.uint32)
    lists, counts = np.empty((blocks, len(seeds) + 1), np.uint32), np.empty(blocks, np.int64)
    for k in range(blocks):
        counts[k] = _cull(seeds, all_seeds, len(seeds), z0, y0, k * _BLOCK, _BLOCK, _margin(thin, step), lists[k])
    beam = np.empty((_BRANCH, _BRANCH, blocks * _BLOCK), np.uint8)
    for z in range(z0, min(z0 + _BLOCK, labels.shape[0]), _BRANCH):
        for y in range(y0, min(y0 + _BLOCK, labels.shape[1]), _BRANCH):
            _fill_beam(seeds, lists, counts, z, y, inner[z : z + _BRANCH, y : y + _BRANCH].max(), thin, step, beam)
            _wrap_in_skin(beam, inner, outer, z, y, labels)


@threaded
def _fill(seeds: Array, thin: Array, step: Array, inner: Array, outer: Array, labels: Array) -> None:
    across = -(-labels.shape[1] // _BLOCK)
    for row in prange(-(-labels.shape[0] // _BLOCK) * across):
        z0, y0 = np.int64(row) // across * _BLOCK, np.int64(row) % across * _BLOCK
        _fill_blocks(seeds, thin, step, inner, outer, z0, y0, labels)
