"""The compartment phantom (Pokrajac, Maidment and Bakic 2012)."""

import numpy as np
from scipy import special

from deepvct.engine.kernels import compartments as kernel
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.outline import Outline, from_mid_height
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, mixed_tissue
from deepvct.engine.phantoms.shaped import outline_of
from deepvct.engine.phantoms.spec import CompartmentSettings, Shape
from deepvct.engine.phantoms.texture import FIELD_MM, with_texture
from deepvct.engine.volume import Array, Grid, Volume

_MM_A_CM = 10.0
_FIRST_RANK, _RANKS = 16, 64


def grow_compartments(spec: CompartmentSettings, rng: np.random.Generator, device: Device = CPU) -> Phantom:
    """Grow one breast without lesions. The same ``rng`` gives the same anatomy at every voxel size."""
    outline = outline_of(spec)
    grid = outline.grid(spec.voxel_mm)
    seeds, order = _draw(spec, rng)
    half = np.array([spec.ligaments.thinnest_mm, spec.ligaments.thickest_mm]) / 2 / spec.voxel_mm
    inner, outer = (_rows(outline, grid, inset, device) for inset in (spec.skin_mm, 0))
    (for_texture,) = rng.spawn(1)

    def grow(ligament_scale: float) -> Phantom:
        thinnest, thickest = (ligament_scale * half).tolist()
        labels = kernel.label_compartments(seeds, (thinnest, thickest), inner, outer, grid.shape[2], device)
        return Phantom(labels, grid, _tissues(spec))

    if spec.texture is None:
        return grow(1.0)
    return with_texture(grow, _leanings(outline, grid, seeds, order), spec, for_texture, device)


def _rows(outline: Outline, grid: Grid, inset_mm: float, device: Device) -> Array:
    return np.minimum(np.rint(outline.depths(grid, inset_mm, device) / grid.spacing_mm[2]), grid.shape[2])


def _leanings(outline: Outline, grid: Grid, seeds: np.ndarray, order: np.ndarray) -> Volume:
    """On coarse voxels, each compartment's place in the order of turning dense, as a standard normal value."""
    coarse = grid.divided(np.maximum(np.rint(grid.size_mm / FIELD_MM), 1).astype(int))
    zoom, seeds = np.divide(coarse.spacing_mm, grid.spacing_mm), seeds.copy()
    seeds[:, : kernel.PZZ] = (seeds[:, : kernel.PZZ] + 0.5) / zoom - 0.5
    seeds[:, kernel.PZZ : kernel.PEAK] *= zoom[[0, 1, 2, 0, 0, 1]] * zoom[[0, 1, 2, 1, 2, 2]]
    seeds[order, kernel.LABEL] = _FIRST_RANK + np.arange(len(order)) * _RANKS // len(order)
    rows = _rows(outline, coarse, 0, CPU)
    values = np.full(_FIRST_RANK + _RANKS, np.nan, np.float32)
    values[kernel.LIGAMENT :] = 0
    values[_FIRST_RANK:] = -special.ndtri((np.arange(_RANKS) + 0.5) / _RANKS)
    return Volume(values[kernel.label_compartments(seeds, (0, 0), rows, rows, coarse.shape[2])], coarse)


def _draw(spec: CompartmentSettings, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's table of seeds, in voxels, and the order in which its compartments turn dense."""
    outline = outline_of(spec)
    grid = outline.grid(spec.voxel_mm)
    points = outline.draw_points(spec.compartments, rng)
    ball, semi_axes = outline.uncompressed(points)
    # Each seed lies on an ellipsoid through the nipple, whose girth is this share of the breast's.
    girth = np.sqrt((ball[:, 0] ** 2 + ball[:, 1] ** 2) / (1 - ball[:, 2] ** 2))
    normals = ball / semi_axes * np.column_stack([np.ones_like(girth), np.ones_like(girth), girth**2])
    sizes_cm = _draw_sizes_cm(spec.shape, len(points), rng)
    stretch = outline.stretch if spec.flattened else 1
    to_unit = _draw_axes(normals, rng) / (sizes_cm * _MM_A_CM)[:, :, None] / stretch * spec.voxel_mm
    labels = np.full(len(points), kernel.ADIPOSE)
    order = _draw_order(spec, ball[:, 2], girth, rng)
    labels[order[: round(spec.dense_fraction * len(order))]] = kernel.DENSE
    centres = (points - (from_mid_height(grid)[0], *grid.origin_mm[1:])) / spec.voxel_mm
    return kernel.seed_table(centres, to_unit.mT @ to_unit, -np.log(sizes_cm.prod(axis=1)), labels), order


def _draw_sizes_cm(shape: Shape, count: int, rng: np.random.Generator) -> np.ndarray:
    speeds = rng.uniform(shape.min_speed, shape.max_speed, count)
    ratios = rng.uniform(shape.min_ratio, shape.max_ratio, (count, 2))
    return (speeds / speeds.max())[:, None] * np.column_stack([np.ones(count), ratios])


def _draw_axes(normals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Three orthonormal rows for each seed: its normal, and two at a random turn about it."""
    second = np.cross(normals, rng.normal(size=normals.shape))
    axes = np.stack([normals, second, np.cross(normals, second)], axis=1)
    return axes / np.linalg.norm(axes, axis=2, keepdims=True)


def _draw_order(
    spec: CompartmentSettings, depth: np.ndarray, girth: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A race of exponential clocks, so that a larger fraction adds to the same compartments."""
    rates = np.ones_like(depth)
    if spec.placement == "central":
        rates = depth / np.sqrt(1 - depth) * girth * np.maximum(1 - girth, 0) ** 2.5 + 1e-300
    return np.argsort(rng.exponential(size=len(rates)) / rates)


def _tissues(spec: CompartmentSettings) -> tuple[Tissue, ...]:
    """In the order of the kernel's labels."""
    return (
        AIR,
        Tissue("skin", MATERIALS["skin"], "skin"),
        mixed_tissue("adipose", spec.adipose_gland, "adipose"),
        mixed_tissue("dense", spec.dense_gland, "dense"),
        *(mixed_tissue(f"ligament {kind}", gland, "ligament") for kind, gland in enumerate(spec.ligaments.gland, 1)),
    )
