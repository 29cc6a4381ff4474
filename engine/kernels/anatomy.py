"""The labels of an anatomical breast, as a function of position.

All that varies slowly is interpolated from coarse fields: the distances to skin and muscle, the tissue's own
coordinates, and how glandular a place is. Gland is what is left between fat lobules of three sizes, which are Worley
cells in those coordinates. Ligaments are the cells' walls, and ducts, vessels and strands are chains of capsules.

Every edge is a ramp one voxel wide. A voxel's fraction is rounded at random to a rung of its structure's ladder of
labels, which keeps the volumes of structures that are far thinner than a voxel.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from deepvct.engine.kernels import lobules
from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import borrowing, helper, threaded, weightless
from deepvct.engine.kernels.lobules import (
    BETWEEN,
    HALF_WALL,
    IN_WALL,
    REACH,
    RUN,
    from_seed,
    measure_lobules,
    read_grain,
    unit_range,
)
from deepvct.engine.kernels.random import random_bits
from deepvct.engine.kernels.tiles import GRAIN_SIDE, GRAIN_UNITS, blend, cell_tile, grain_tile, read_tile
from deepvct.engine.volume import Array

# The channels of the fields. Distances are in mm, and positive inside. FLOW and RISE have three each: the tissue's
# coordinates in mm, and their change for each mm along z.
OUTER, INNER, NIPPLE, MUSCLE, STREAK, GLANDULARITY, FIBROSITY, FLOW, RISE, CHANNELS = 0, 1, 2, 3, 4, 5, 6, 7, 10, 13
# The columns of the law. WALLS has three: how far gland reaches from the walls of each size of lobule, in cells.
# The next three are factors on the fibrosity: half the thickness of the two larger sizes' walls, and the fat's wisps.
WALLS, COOPER, SEPTUM, WISPS, GRAIN_BIAS, GRAIN_FLOOR, NODULE_BIAS, NODULE_GAIN, LAW_COLUMNS = 0, *range(3, 11)
LAW_ROWS = 2048
# The ladders. Each runs from the tissue that it blends into, exclusive, up to its own structure.
SKIN_IN_AIR, NIPPLE_IN_AIR, SKIN_IN_FAT, MUSCLE_IN_FAT, GLAND, LIGAMENT, DUCT, VESSEL = range(8)
RUNGS = (16, 8, 8, 16, 32, 16, 12, 12)
AIR_LABEL, FAT_LABEL = 0, 1
FIRST_LABELS = tuple(2 + sum(RUNGS[:ladder]) for ladder in range(len(RUNGS)))
BLOCK = 8
"""Capsules are listed for cubes of this many voxels a side."""
THINNEST_CAPSULE = 0.7
"""In voxels. A thinner one is drawn with this radius, and more faintly."""

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_GRAIN_SLOPE = np.float32(1.2)
# The rest of the scratch array: each voxel's row of the law, its fibrosity, and the fractions that are found.
_ROW, _FIBROSITY, _GLAND, _COARSE, _LIGAMENT, _GAIN, _SCRATCH = (lobules.SCRATCH + RUN * row for row in range(7))
_UNDECIDED = 255
_ROWS_IN_TURN = 32
_FAINTEST = np.float32(0.04)
"""Fainter wisps are left out, which spares most of the fat a reading of the grain."""
_EPIDERMIS_MM = np.float32(0.3)
"""The outer part of the skin, which no pit reaches."""
_FIBRES, _LEAN, _LEAN_SPREAD = (np.float32(3), np.float32(0.2)), np.float32(1), 0.3
"""Muscle is streaked with fat: the grain's voxels per mm along z and y, and the mean and SD of its lean fraction."""


class Anatomy(NamedTuple):
    """All that the kernel reads. Positions are in mm from the corner of the phantom's grid."""

    fields: Array
    """(z, y, x, `CHANNELS`) float32, at nodes of which the first is that corner."""
    steps: Array
    """(7,) float32: a voxel's sides in nodes, its sides in mm, and the width of a ramp in mm."""
    tiling: Array
    """(5, 6) float32, for the three sizes of lobule and the grain: cells or tile voxels per mm, and offsets.

    The last row is for the pits of fat in the skin: cells per mm, and their radius in cells.
    """
    capsules: Array
    """(n, 8) float32: one end, the vector to the other, the radius and the ladder."""
    block_ends: Array
    """(blocks + 1,) int32: where each block's part of ``members`` begins."""
    members: Array
    """int32 indices of capsules."""


def label_rows(anatomy: Anatomy, law: Array, rows: Array, shape: tuple[int, ...], device: Device = CPU) -> Array:
    """Return the (rows, x) uint8 labels of some rows of a (z, y, x) volume, each of which is ``z * shape[1] + y``.

    ``law`` is (`LAW_ROWS`, `LAW_COLUMNS`), and the channel `GLANDULARITY` counts its rows.
    """
    law, rows = device.put(law, np.float32), device.put(rows, np.int64)
    out, tiles = device.xp.empty((len(rows), shape[2]), np.uint8), (cell_tile().view(np.int32).ravel(), grain_tile())
    if isinstance(device, CudaDevice):
        arguments = (*anatomy, *anatomy.fields.shape[1:3], tiles[0], tiles[1].view(np.uint8), law)
        device.launch("anatomy", "label_rows", out.size, *arguments, rows, shape[1], shape[2], out)
    else:
        _label_rows(*anatomy, *tiles, law, rows, shape[1], out)
    return out


def label_volume(anatomy: Anatomy, law: Array, shape: tuple[int, ...], device: Device = CPU) -> Array:
    """Return all the (z, y, x) labels. A volume that is too large for a GPU ends in main memory."""
    planes, height, width = shape
    slabs = list(device.slabs(planes, height * width)) if isinstance(device, CudaDevice) else [slice(0, planes)]
    parts = (label_rows(anatomy, law, np.arange(s.start * height, s.stop * height), shape, device) for s in slabs)
    return (next(parts) if len(slabs) == 1 else np.concatenate([device.get(part) for part in parts])).reshape(shape)


@weightless
def _rung(ladder: int, fraction: Array, below: int, index: int) -> int:
    """Return the label for a fraction of a structure, or ``below`` if it is rounded to none."""
    chance = np.float32(np.int32(random_bits(0, index) >> np.uint64(48))) * np.float32(2.0**-16)
    rung = min(int(fraction * np.float32(RUNGS[ladder]) + chance), RUNGS[ladder])
    return FIRST_LABELS[ladder] + rung - 1 if rung > 0 else below


@weightless
def _at(line: Array, node: Array, toward: Array, channel: int) -> Array:
    return blend(line[node, channel], line[node + np.uint64(1), channel], toward)


@weightless
def _between_nodes(x: int, steps: Array) -> tuple[Array, Array]:
    """Return the node before a voxel's centre, and the fraction of the way to the next."""
    position = (np.float32(x) + _HALF) * steps[2]
    return np.uint64(np.int32(position)), position - np.float32(np.int32(position))


@weightless
def _surface(
    line: Array, steps: Array, tiling: Array, cells: Array, grain: Array, x: int, z_mm: Array, y_mm: Array, index: int
) -> int:
    """Return the label of a voxel of air, skin or muscle, and `_UNDECIDED` for any other."""
    (node, toward), per_mm = _between_nodes(x, steps), _ONE / steps[6]
    solid = _at(line, node, toward, OUTER) * per_mm + _HALF
    if solid <= 0:
        return AIR_LABEL
    skin = _HALF - _at(line, node, toward, INNER) * per_mm
    if solid < 1:
        ladder = NIPPLE_IN_AIR if _at(line, node, toward, NIPPLE) > -steps[6] else SKIN_IN_AIR
        return _rung(ladder, solid, AIR_LABEL, index)
    if skin >= 1 and _at(line, node, toward, NIPPLE) > 0:
        return _rung(NIPPLE_IN_AIR, _ONE, AIR_LABEL, index)
    if skin > 0:
        u, v = _at(line, node, toward, FLOW) * tiling[4, 0], _at(line, node, toward, FLOW + 1) * tiling[4, 1]
        distance = from_seed(cells, u, v, _at(line, node, toward, FLOW + 2) * tiling[4, 2])
        pit = unit_range((tiling[4, 3] - distance) * per_mm / tiling[4, 1] + _HALF)
        pit *= unit_range(solid - _HALF - _EPIDERMIS_MM * per_mm)
        return _rung(SKIN_IN_FAT, unit_range(skin) * (_ONE - pit), FAT_LABEL, index)
    muscle = _at(line, node, toward, MUSCLE) * per_mm + _HALF
    if muscle <= 0:
        return _UNDECIDED
    fibres = read_tile(grain, GRAIN_SIDE, _FIBRES[0] * z_mm, _FIBRES[1] * y_mm, _at(line, node, toward, STREAK))
    lean = unit_range(_LEAN + fibres * np.float32(_LEAN_SPREAD / GRAIN_UNITS))
    return _rung(MUSCLE_IN_FAT, unit_range(muscle) * lean, FAT_LABEL, index)


@weightless
def _extremes(line: Array, steps: Array, first: int, end: int) -> tuple[bool, bool]:
    """Return whether a run of voxels is all air, and whether it is all clear of skin and muscle."""
    outermost, clearance = np.float32(-np.inf), np.float32(np.inf)
    for node in range(_between_nodes(first, steps)[0], _between_nodes(end - 1, steps)[0] + np.uint64(2)):
        outermost = max(outermost, line[node, OUTER])
        clearance = min(clearance, min(line[node, INNER], -line[node, MUSCLE]))
    return outermost < -steps[6], clearance > steps[6]


@borrowing
def _parenchyma(
    line: Array, steps: Array, tiling: Array, cells: Array, law: Array, first: int, end: int, work: Array, seeds: Array
) -> None:
    """Fill in the fractions of a run's voxels that lie between lobules of all sizes, and that are ligament."""
    middle, mm = _between_nodes((first + end) // 2, steps)[0], steps[6]
    rise = (line[middle, RISE], line[middle, RISE + 1], line[middle, RISE + 2])
    for i in range(RUN):
        node, toward = _between_nodes(min(first + i, end - 1), steps)
        work[lobules.U + i], work[lobules.V + i] = _at(line, node, toward, FLOW), _at(line, node, toward, FLOW + 1)
        work[lobules.W + i] = _at(line, node, toward, FLOW + 2)
        work[_ROW + i] = min(max(_at(line, node, toward, GLANDULARITY), _ZERO), np.float32(LAW_ROWS - 1))
        row, work[_FIBROSITY + i] = np.uint32(work[_ROW + i]), _at(line, node, toward, FIBROSITY)
        work[REACH + i], work[HALF_WALL + i] = law[row, WALLS], law[row, COOPER] * work[_FIBROSITY + i]
    measure_lobules(cells, tiling, 0, rise, mm, work, seeds)
    is_wanted = False
    for i in range(RUN):
        row = np.uint32(work[_ROW + i])
        work[_GLAND + i], work[_LIGAMENT + i] = work[BETWEEN + i], work[IN_WALL + i]
        work[REACH + i], work[HALF_WALL + i] = law[row, WALLS + 1], law[row, SEPTUM] * work[_FIBROSITY + i]
        is_wanted |= (work[BETWEEN + i] > 0) | (work[HALF_WALL + i] > 0)
    if not is_wanted:
        return
    measure_lobules(cells, tiling, 1, rise, mm, work, seeds)
    is_wanted = False
    for i in range(RUN):
        work[_COARSE + i], work[_LIGAMENT + i] = work[BETWEEN + i], max(work[_LIGAMENT + i], work[IN_WALL + i])
        work[REACH + i] = law[np.uint32(work[_ROW + i]), WALLS + 2]
        is_wanted |= (work[_GLAND + i] > 0) & (work[BETWEEN + i] < 1)
    if is_wanted:
        measure_lobules(cells, tiling, 2, rise, mm, work, seeds)
    for i in range(RUN):
        work[_GLAND + i] *= max(work[_COARSE + i], work[BETWEEN + i])


@borrowing
def _add_grain(tiling: Array, grain: Array, law: Array, work: Array, places: Array) -> None:
    """Let grain thin a run's gland between the lobules, and add nodules and wisps."""
    is_wanted = False
    for i in range(RUN):
        row = np.uint32(work[_ROW + i])
        gain = min(max(law[row, NODULE_GAIN], law[row, WISPS] * work[_FIBROSITY + i]), _ONE)
        work[_GAIN + i] = gain if (work[_GLAND + i] > 0) | (gain >= _FAINTEST) else _ZERO
        is_wanted |= (work[_GLAND + i] > 0) | (gain >= _FAINTEST)
    if not is_wanted:
        return
    read_grain(grain, tiling, work, places)
    for i in range(RUN):
        row, noise = np.uint32(work[_ROW + i]), work[BETWEEN + i]
        kept = max(unit_range(_HALF + _GRAIN_SLOPE * (noise + law[row, GRAIN_BIAS])), law[row, GRAIN_FLOOR])
        work[_GLAND + i] = max(work[_GLAND + i] * kept, work[_GAIN + i] * unit_range(noise + law[row, NODULE_BIAS]))


@borrowing
def _tubes(capsules: Array, members: Array, first: int, end: int, place: tuple[Array, ...], mm: Array) -> Array:
    """Return the greatest fraction of a voxel that any of a block's capsules fills, and that capsule's ladder."""
    most, ladder = _ZERO, LIGAMENT
    for member in range(first, end):
        k = np.uint64(members[member])
        z, y, x = place[0] - capsules[k, 0], place[1] - capsules[k, 1], place[2] - capsules[k, 2]
        dz, dy, dx, radius = capsules[k, 3], capsules[k, 4], capsules[k, 5], capsules[k, 6]
        along = unit_range((z * dz + y * dy + x * dx) / (dz * dz + dy * dy + dx * dx))
        z, y, x = z - along * dz, y - along * dy, x - along * dx
        drawn = max(radius, np.float32(THINNEST_CAPSULE) * mm)
        squared, outermost = z * z + y * y + x * x, drawn + _HALF * mm
        if squared < outermost * outermost:
            faintness = radius * radius / (drawn * drawn + mm * mm * np.float32(1 / 12))
            fraction = unit_range((drawn - np.sqrt(squared)) / mm + _HALF) * faintness
            if fraction > most:
                most, ladder = fraction, int(capsules[k, 7])
    return most, ladder


@borrowing
def _label_row(
    line: Array,
    steps: Array,
    tiling: Array,
    capsules: Array,
    block_ends: Array,
    members: Array,
    cells: Array,
    grain: Array,
    law: Array,
    z_mm: Array,
    y_mm: Array,
    first_voxel: int,
    work: Array,
    seeds: Array,
    out: Array,
) -> None:
    """``line`` holds the fields along the row, and ``block_ends`` begins at the row's first block."""
    for first in range(0, len(out), RUN):
        end = min(first + RUN, len(out))
        is_air, is_needed = _extremes(line, steps, first, end)
        if is_air or is_needed:
            out[first:end] = AIR_LABEL if is_air else _UNDECIDED
        else:
            for x in range(first, end):
                out[x] = _surface(line, steps, tiling, cells, grain, x, z_mm, y_mm, first_voxel + x)
                is_needed |= out[x] == _UNDECIDED
        if not is_needed:
            continue
        _parenchyma(line, steps, tiling, cells, law, first, end, work, seeds)
        _add_grain(tiling, grain, law, work, seeds)
        for x in range(np.uint64(first), np.uint64(end)):
            if out[x] != _UNDECIDED:
                continue
            i, block = np.int64(x) & (RUN - 1), x // np.uint64(BLOCK)
            gland, ligament = work[_GLAND + i], work[_LIGAMENT + i]
            total, ladder = max(gland, ligament), LIGAMENT if ligament > gland else GLAND
            begins, ends = block_ends[block], block_ends[block + np.uint64(1)]
            if ends > begins:
                place = (z_mm, y_mm, (np.float32(x) + _HALF) * steps[5])
                tube, kind = _tubes(capsules, members, begins, ends, place, steps[6])
                if tube > total or (tube > _HALF and kind >= DUCT):
                    ladder = kind
                total += tube * (_ONE - total)
            out[x] = _rung(ladder, total, FAT_LABEL, first_voxel + np.int64(x)) if total > 0 else FAT_LABEL


@threaded
def _label_rows(
    fields: Array,
    steps: Array,
    tiling: Array,
    capsules: Array,
    block_ends: Array,
    members: Array,
    cells: Array,
    grain: Array,
    law: Array,
    rows: Array,
    height: int,
    out: Array,
) -> None:
    width, lanes = out.shape[1], 64
    blocks_down, blocks_across = (height + BLOCK - 1) // BLOCK, (width + BLOCK - 1) // BLOCK
    # Threads take turns at runs of rows, since the middle planes hold most of the work.
    for lane in prange(lanes):
        line, work = np.empty(fields.shape[2:], np.float32), np.zeros(_SCRATCH, np.float32)
        seeds = np.empty(lobules.SEED_SCRATCH, np.int32)
        for run in range(np.int64(lane) * _ROWS_IN_TURN, len(rows), lanes * _ROWS_IN_TURN):
            for index in range(run, min(run + _ROWS_IN_TURN, len(rows))):
                z, y = rows[index] // height, rows[index] % height
                at_z, at_y = (np.float32(z) + _HALF) * steps[0], (np.float32(y) + _HALF) * steps[1]
                _interpolate(fields, at_z, at_y, line.reshape(-1))
                ends = block_ends[(z // BLOCK * blocks_down + y // BLOCK) * blocks_across :]
                z_mm, y_mm = (np.float32(z) + _HALF) * steps[3], (np.float32(y) + _HALF) * steps[4]
                row = (z_mm, y_mm, rows[index] * width, work, seeds, out[index])
                _label_row(line, steps, tiling, capsules, ends, members, cells, grain, law, *row)


@helper
def _interpolate(fields: Array, z: Array, y: Array, line: Array) -> None:
    """Fill in the fields along the row at a position in nodes."""
    i, j = int(z), int(y)
    up, over = z - np.float32(i), y - np.float32(j)
    a, b = fields[i, j].reshape(-1), fields[i, j + 1].reshape(-1)
    c, d = fields[i + 1, j].reshape(-1), fields[i + 1, j + 1].reshape(-1)
    for k in range(len(line)):
        line[k] = blend(blend(a[k], b[k], over), blend(c[k], d[k], over), up)
