"""Parenchyma: fractal noise over the compartments, as 61 mixtures of adipose tissue and gland.

Each compartment has a bias toward gland (its "leaning"), from its rank in the order in which compartments turn dense.
The bias is blurred, lowered under the skin, and added to the noise. The gland fraction is a logistic function of the
sum, whose midpoint is moved until the breast has the requested density.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy import ndimage, optimize, special

from deepvct.engine.errors import InputError
from deepvct.engine.kernels import texture as kernel
from deepvct.engine.kernels.compartments import ADIPOSE, LIGAMENT, LIGAMENT_KINDS, SKIN
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.random import draw_seed
from deepvct.engine.phantoms.phantom import Phantom, Tissue, mixed_tissue
from deepvct.engine.phantoms.spec import DENSITY_CLASSES, CompartmentSettings, Texture
from deepvct.engine.volume import Grid, Volume

GLANDS = np.linspace(0.01, 0.99, 61)
FIELD_MM = 1.25
_BLUR_MM, _FAT_LAYER_MM, _FAT_LAYER_DEPTH = 1.2, 4.0, 2.5
_LEVELS_A_SPREAD = 41.0
_TOLERANCE = 0.005
_GRADE_MARGIN = 0.002
"""A density is drawn at least this far inside its class, because it is achieved only that closely."""
_LIGAMENTS_FRACTION, _MOST_THINNINGS = 0.7, 3
"""Thinned ligaments hold this fraction of the gland that the breast has in excess of the fattiest mixture."""


@functools.cache
def mixtures() -> tuple[Tissue, ...]:
    """Return the 61 tissues from 1% to 99% gland. Those over 50% are dense, and the rest are adipose."""
    return tuple(mixed_tissue(f"{g:.0%} gland", g, "dense" if g > 0.5 + 1e-9 else "adipose") for g in GLANDS.tolist())


def with_texture(
    grow: Callable[[float], Phantom],
    leanings: Volume,
    spec: CompartmentSettings,
    rng: np.random.Generator,
    device: Device = CPU,
) -> Phantom:
    """Return the phantom with its compartments filled by texture of the density that ``spec`` asks for.

    Parameters
    ----------
    grow
        Returns the compartments, with the ligaments' thickness multiplied by its argument. Where the ligaments alone
        would hold too much gland, it is called again for thinner ones.
    leanings
        A standard normal value for each compartment, on coarse voxels, and NaN outside the breast.
    """
    assert spec.texture is not None
    phantom, texture, seed = grow(1.0), spec.texture, draw_seed(rng) >> 6
    scale = _LEVELS_A_SPREAD / np.hypot(1, texture.amplitude)
    field, starts = kernel.LEVELS / 2 + scale * _field(leanings), rng.random((texture.octaves, 3))
    density = texture.density or float(np.clip(spec.dense_fraction, GLANDS[0], GLANDS[-1]))
    if texture.density_class is not None:
        low, high = DENSITY_CLASSES[texture.density_class]
        density = rng.uniform(low + _GRADE_MARGIN, high - _GRADE_MARGIN)
    octaves, tissues = _octaves(texture, phantom.grid, starts, scale), (*phantom.tissues, *mixtures())
    ligament_scale = 1.0
    for _ in range(_MOST_THINNINGS):
        counts = _count_levels(phantom, field, octaves, seed, device)
        min_density = _density(counts, _fit_table(counts, tissues, texture, 0), tissues)
        if min_density <= max(density, GLANDS[0] + _GRADE_MARGIN):
            break
        ligament_scale *= _LIGAMENTS_FRACTION * max(density - GLANDS[0], 0) / (min_density - GLANDS[0])
        phantom = grow(ligament_scale)
    else:
        counts = _count_levels(phantom, field, octaves, seed, device)
    table = _fit_table(counts, tissues, texture, density)
    if abs((achieved := _density(counts, table, tissues)) - density) > _TOLERANCE:
        raise InputError(f"A density of {density:.1%} cannot be had: the nearest is {achieved:.1%}. Ask for another.")
    return Phantom(kernel.relabel(phantom.labels, field, octaves, seed, table, device), phantom.grid, tissues)


def _count_levels(phantom: Phantom, field: np.ndarray, octaves: np.ndarray, seed: int, device: Device) -> np.ndarray:
    """Return a (labels, levels) histogram of the texture. Every few voxels are sampled, from the same noise field."""
    strides = [_stride(count, round(0.6 / phantom.grid.spacing_mm[0])) for count in phantom.grid.shape]
    sampled_labels = device.get(phantom.labels[tuple(slice(stride // 2, None, stride) for stride in strides)])
    sparse = octaves.copy()
    sparse[:, kernel.START : kernel.START + 3] += octaves[:, :3] * (np.array(strides) // 2)
    sparse[:, :3] *= strides
    identity = np.tile(np.arange(kernel.LEVELS, dtype=np.uint8), (len(phantom.tissues), 1))
    levels = device.get(kernel.relabel(device.put(sampled_labels), field, sparse, seed, identity, device))
    counts = np.bincount((sampled_labels.astype(np.uint16) * kernel.LEVELS + levels).ravel(), minlength=identity.size)
    return counts.reshape(identity.shape)


def _stride(count: int, wanted: int) -> int:
    return max(1, min(wanted, count // 32))


def _field(leanings: Volume) -> np.ndarray:
    inside, spacing = ~np.isnan(leanings.data), np.array(leanings.grid.spacing_mm)
    total, weights = (
        ndimage.gaussian_filter(values, _BLUR_MM / spacing, truncate=3)
        for values in (np.nan_to_num(leanings.data), inside.astype(np.float32))
    )
    depth = ndimage.distance_transform_edt(np.pad(inside, ((1, 1), (1, 1), (0, 1))), spacing)[1:-1, 1:-1, :-1]
    return total / np.maximum(weights, 1e-3) - _FAT_LAYER_DEPTH * np.exp(-depth / _FAT_LAYER_MM)


def _octaves(texture: Texture, grid: Grid, starts: np.ndarray, scale: float) -> np.ndarray:
    """Return the kernel's (octaves, 7) table. Octaves with cells under a voxel average to zero, and are left out."""
    order = np.arange(texture.octaves)
    cells_mm, amplitudes = texture.largest_mm / texture.lacunarity**order, texture.persistence**order
    frequencies = np.array(grid.spacing_mm) / (cells_mm[:, None] * (1, 1, texture.stretch))
    amplitudes = amplitudes * scale * texture.amplitude / (kernel.SPREAD * np.linalg.norm(amplitudes))
    return np.column_stack([frequencies, starts + frequencies / 2, amplitudes])[cells_mm >= grid.spacing_mm[0]]


def _density(counts: np.ndarray, table: np.ndarray, tissues: tuple[Tissue, ...]) -> float:
    glands = np.array([tissue.material.gland for tissue in tissues])
    under_skin = counts.reshape(table.shape)[ADIPOSE:]
    return float((under_skin * glands[table[ADIPOSE:]]).sum() / max(under_skin.sum(), 1))


def _fit_table(counts: np.ndarray, tissues: tuple[Tissue, ...], texture: Texture, density: float) -> np.ndarray:
    """Return the new label for each (label, level). A ligament shows only where it is denser than the texture."""
    first, ligaments = len(tissues) - len(GLANDS), np.arange(LIGAMENT, LIGAMENT + LIGAMENT_KINDS)
    ligament_glands = np.array([min(tissues[label].material.gland, 0.5) for label in ligaments])

    def table_at(midpoint: float) -> np.ndarray:
        gland_fraction = special.expit((np.arange(kernel.LEVELS) - midpoint) / (texture.softness * _LEVELS_A_SPREAD))
        table = np.tile(first + np.rint(gland_fraction * (len(GLANDS) - 1)).astype(np.uint8), (first, 1))
        table[ligaments] = np.where(gland_fraction < ligament_glands[:, None], ligaments[:, None], table[ligaments])
        table[0], table[SKIN] = 0, SKIN
        return table

    def excess(midpoint: float) -> float:
        return _density(counts, table_at(midpoint), tissues) - density

    low, high = -2.0 * kernel.LEVELS, 3.0 * kernel.LEVELS
    return table_at(
        low if excess(low) <= 0 else high if excess(high) >= 0 else optimize.bisect(excess, low, high, xtol=0.01)
    )
