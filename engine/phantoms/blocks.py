"""Uniform test objects, for calibration and for checks against published physics."""

import numpy as np

from deepvct.engine.materials import MATERIALS, Material
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, seated_grid


def uniform_breast(
    thickness_mm: float,
    inside: Material,
    skin: Material = MATERIALS["skin"],
    skin_mm: float = 1.5,
    radius_mm: float = 100.0,
) -> Phantom:
    """Return the dosimetry model: a half cylinder with skin everywhere but at the chest wall, on 0.5 mm voxels."""
    planes, columns = round(thickness_mm / 0.5), round(radius_mm / 0.5)
    grid = seated_grid((planes, 2 * columns, columns), (thickness_mm / planes, 0.5, 0.5))
    radius = np.hypot(grid.centres_mm(1)[:, None], grid.centres_mm(2))
    under_skin = np.abs(grid.centres_mm(0) - thickness_mm / 2) < thickness_mm / 2 - skin_mm
    labels = (radius < radius_mm).astype(np.uint8) + (under_skin[:, None, None] & (radius < radius_mm - skin_mm))
    return Phantom(labels, grid, (AIR, Tissue("skin", skin, "skin"), Tissue("tissue", inside, "adipose")))


def slab(size_mm: tuple[float, float, float], material: Material, voxel_mm: float = 1.0) -> Phantom:
    """Return a box of one material, whose size is given as (z, y, x)."""
    grid = seated_grid(tuple(round(size / voxel_mm) for size in size_mm), (voxel_mm,) * 3)
    return Phantom(np.ones(grid.shape, np.uint8), grid, (AIR, Tissue("slab", material, "other")))


def with_beads(phantom: Phantom, centres_mm: np.ndarray, radius_mm: float, material: Material) -> Phantom:
    """Return a copy of a phantom with spheres inserted at (n, 3) centres."""
    labels = phantom.labels.copy()
    for centre in centres_mm:
        offsets = [phantom.grid.centres_mm(axis) - centre[axis] for axis in range(3)]
        near = [np.flatnonzero(np.abs(offset) <= radius_mm) for offset in offsets]
        dz, dy, dx = np.ix_(*(offset[indices] for offset, indices in zip(offsets, near, strict=True)))
        box = np.ix_(*near)
        labels[box] = np.where(dz**2 + dy**2 + dx**2 <= radius_mm**2, len(phantom.tissues), labels[box])
    return Phantom(labels, phantom.grid, (*phantom.tissues, Tissue("bead", material, "other")))
