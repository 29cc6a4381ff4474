"""From a breast in a pose to its labels."""

import functools

import numpy as np
from scipy import optimize

from deepvct.engine.errors import InputError
from deepvct.engine.kernels import anatomy as kernel
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.anatomical.outline import smooth_maximum
from deepvct.engine.phantoms.anatomical.parenchyma import LAW_RANGE, Parenchyma
from deepvct.engine.phantoms.anatomical.placing import Placed
from deepvct.engine.phantoms.anatomical.tissues import anatomical_tissues, gland_labels
from deepvct.engine.phantoms.anatomical.tubes import grow_tubes
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.volume import Grid

_NODE_MM = 1.5
_SAMPLED_ROWS, _FEW_ROWS, _MOST_STEPS = 2048, 144, 8
_LEVELS = (-7.0, 9.0)
_CLOSE_ENOUGH, _TOLERANCE = 0.0005, 0.005
_PLATE_ROUNDING_MM, _NIPPLE_FILLET_MM = 5.0, 3.0
_AREOLA_MM, _AREOLA_THICKENING = 15.0, 0.9


def grow(placed: Placed, voxel_mm: float, device: Device) -> Phantom:
    """Return the breast without lesions, with the gland's level set so that it has its density."""
    grid, parenchyma = placed.grid(voxel_mm), Parenchyma.of(placed.breast)
    segments = grow_tubes(placed.breast, parenchyma)
    starts, ends = (placed.from_rest(segments[:, part].T).T - grid.low_mm for part in (slice(3), slice(3, 6)))
    capsules = np.column_stack([starts, ends - starts, segments[:, 6:]]).astype(np.float32)
    steps = [*np.divide(grid.spacing_mm, _NODE_MM), *grid.spacing_mm, voxel_mm]
    arrays = (_fields(placed, parenchyma, grid), steps, parenchyma.tiling(), capsules)
    anatomy = kernel.Anatomy(
        *(device.put(array, np.float32) for array in arrays),
        *(device.put(array, np.int32) for array in _by_block(capsules, grid, voxel_mm)),
    )
    law = parenchyma.law(_level_for(placed.breast.density, anatomy, parenchyma, grid, device))
    labels = kernel.label_volume(anatomy, law, grid.shape, device)
    return Phantom(
        labels, grid, anatomical_tissues(), gland_labels=gland_labels(), is_cut=bool(placed.pose.outline.chest)
    )


def _fields(placed: Placed, parenchyma: Parenchyma, grid: Grid) -> np.ndarray:
    """Return the kernel's coarse fields, on nodes that cover the grid."""
    counts = (grid.size_mm // _NODE_MM).astype(int) + 2
    nodes = np.ix_(*((grid.low_mm[k] + _NODE_MM * np.arange(counts[k])).astype(np.float32) for k in range(3)))
    (z, y, x), outline = placed.to_outline(*nodes), placed.pose.outline
    fields = np.empty((kernel.CHANNELS, *counts), np.float32)
    body = _as_distance(outline.surface(z, y, x))
    if outline.thickness_mm:
        body = -smooth_maximum(-body, -np.minimum(z, outline.thickness_mm - z), _PLATE_ROUNDING_MM)
    from_nipple = [axis - centre for axis, centre in zip((z, y, x), placed.nipple.centre_mm.tolist(), strict=True)]
    nipple = placed.nipple.inside(*from_nipple)
    areola = np.exp(-((sum(offset**2 for offset in from_nipple) / _AREOLA_MM**2) ** 2))
    fields[kernel.OUTER], fields[kernel.NIPPLE] = smooth_maximum(body, nipple, _NIPPLE_FILLET_MM), nipple
    fields[kernel.INNER] = inner = body - placed.breast.skin_mm * (1 + _AREOLA_THICKENING * areola)
    fields[kernel.MUSCLE] = muscle = _as_distance(outline.muscle(z, y, x))
    fields[kernel.STREAK] = 130 * x / (outline.muscle_edge_mm(y) + 25)
    points = placed.pose.to_rest(z, y, x)
    fields[kernel.FLOW : kernel.RISE] = flow = parenchyma.flow(points)
    fields[kernel.RISE :] = np.gradient(flow, _NODE_MM, axis=1)
    # The map does not carry skin exactly onto skin, so the gland also keeps clear of this pose's own.
    clearance = np.maximum(np.minimum(inner + 4 * areola, -muscle), 0)
    score = parenchyma.glandularity(points, flow) - 2 * np.exp(-clearance / 1.2)
    fields[kernel.GLANDULARITY] = (score - LAW_RANGE[0]) * ((kernel.LAW_ROWS - 1) / np.ptp(LAW_RANGE))
    fields[kernel.FIBROSITY] = parenchyma.fibrosity(points, flow)
    return np.moveaxis(fields, 0, -1)


def _as_distance(values: np.ndarray) -> np.ndarray:
    """Return a function on the nodes over its slope, which near its zeros is the distance to those."""
    return values / np.sqrt(sum(slope**2 for slope in np.gradient(values, _NODE_MM))).clip(0.7, 4)


def _by_block(capsules: np.ndarray, grid: Grid, voxel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return where each block's list begins, and the lists of the capsules whose boxes touch the blocks."""
    blocks, block_mm = -(-np.array(grid.shape) // kernel.BLOCK), kernel.BLOCK * np.array(grid.spacing_mm)
    starts, ends = capsules[:, :3], capsules[:, :3] + capsules[:, 3:6]
    margins = np.maximum(capsules[:, 6:7], kernel.THINNEST_CAPSULE * voxel_mm)
    first = np.maximum((np.minimum(starts, ends) - margins) // block_mm, 0).astype(int)
    sizes = np.maximum(np.minimum((np.maximum(starts, ends) + margins) // block_mm + 1, blocks) - first, 0).astype(int)
    counts = sizes.prod(axis=1)
    members = np.repeat(np.arange(len(capsules)), counts)
    within = np.arange(len(members)) - (np.cumsum(counts) - counts)[members]
    rest, across = np.divmod(within, sizes[members, 2])
    offsets = np.column_stack([*np.divmod(rest, sizes[members, 1]), across])
    touched = np.ravel_multi_index(tuple((first[members] + offsets).T), blocks)
    block_ends = np.concatenate([[0], np.cumsum(np.bincount(touched, minlength=blocks.prod()))])
    return block_ends, members[np.argsort(touched, kind="stable")]


def _level_for(density: float, anatomy: kernel.Anatomy, parenchyma: Parenchyma, grid: Grid, device: Device) -> float:
    """Return the level at which evenly spread rows of the volume have a density."""
    tissues, (planes, height, _) = anatomical_tissues(), grid.shape
    gland, under_skin = np.transpose([(tissue.material.gland, tissue.is_under_skin) for tissue in tissues])
    achieved: dict[float, float] = {}

    def excess(level: float, count: int) -> float:
        order = np.arange(count) + 0.5
        rows = (order / count * planes).astype(int) * height + (order * 0.618034 % 1 * height).astype(int)
        labels = device.get(kernel.label_rows(anatomy, parenchyma.law(level), rows, grid.shape, device))
        counts = np.bincount(labels.ravel(), minlength=len(tissues))
        measured = float(counts @ gland / max(counts @ under_skin, 1))
        achieved.update({level: measured} if count == _SAMPLED_ROWS else {})
        return float(np.log((measured + 1e-4) / density))

    # A few rows find the level roughly, and its slope. Newton's steps on all the sampled rows then finish.
    rough = functools.partial(excess, count=_FEW_ROWS)
    ends = [rough(end) for end in _LEVELS]
    level = optimize.brentq(rough, *_LEVELS, xtol=0.05) if ends[0] < 0 < ends[1] else _LEVELS[ends[0] < 0]
    slope = max(rough(level + 0.5) - rough(level - 0.5), 0.02)
    for _ in range(_MOST_STEPS):
        step = float(np.clip(excess(level, _SAMPLED_ROWS) / slope, -1, 1))
        if abs(achieved[level] - density) < _CLOSE_ENOUGH:
            break
        level -= step
    level = min(achieved, key=lambda tried: abs(achieved[tried] - density))
    if abs(achieved[level] - density) > _TOLERANCE:
        raise InputError(
            f"A density of {density:.1%} cannot be had in this breast: the nearest is {achieved[level]:.1%}. "
            "Ask for another, or for smaller voxels."
        )
    return level
