"""Outlines that are given by their dimensions, or by a mask.

The families here are our own. They were shaped by eye, and not fitted to patients.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import read_volume
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.phantoms.imported import import_phantom
from deepvct.engine.phantoms.label_tables import Label
from deepvct.engine.phantoms.outline import Outline, from_mid_height
from deepvct.engine.phantoms.phantom import AIR, Phantom, mixed_tissue
from deepvct.engine.phantoms.spec import CompartmentSettings, Compressed, OutlineFile, Pendant
from deepvct.engine.volume import Array, Grid, Volume

_NIPPLE_MM, _NIPPLE_RADIUS_MM = 2.5, 5.0
_FLATTENING = np.array([0.63, 1.26, 1.26])
"""How tissue is scaled along z, y and x by a compression to about half."""


@dataclass(frozen=True, eq=False)
class Shaped(Outline):
    """Any outline in which each row along x is solid from the chest wall on."""

    profile: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Maps z, counted from mid-height, and y to the breast's extent from the chest wall, all in mm."""

    def depth_at(self, z: np.ndarray, y: np.ndarray, inset_mm: float = 0.0) -> np.ndarray:
        """Return the breast's extent in mm from the chest wall. ``inset_mm`` is ignored here; `depths` applies it."""
        return self.profile(*np.broadcast_arrays(z, y))

    def depths(self, grid: Grid, inset_mm: float, device: Device = CPU) -> Array:
        """Return the (z, y) extents in mm after erosion by a ball of radius ``inset_mm``, except at the chest wall."""
        outer, voxel = self.depth_at(from_mid_height(grid)[:, None], grid.centres_mm(1)), grid.spacing_mm[0]
        steps = voxel * np.arange(-(half_width := round(inset_mm / voxel)), half_width + 1)
        distance = np.hypot(steps[:, None], steps)
        ball = np.sqrt(np.maximum(inset_mm**2 - distance**2, 0))
        within = distance <= max(inset_mm, half_width * voxel) + 1e-9
        return device.put(ndimage.grey_erosion(outer, None, within, ball, mode="constant").clip(0))

    def uncompressed(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = points[:, 1] - self.nipple_y_mm
        axes = np.column_stack(np.broadcast_arrays(self.thickness_mm / 2, self.sides_mm[(y > 0) * 1], self.depth_mm))
        ball = np.column_stack([points[:, 0], y, points[:, 2]]) / axes
        ball[:, 0] *= np.sqrt(np.maximum(1 - self.rounding * (ball[:, 1:] ** 2).sum(axis=1), 0))
        return ball / np.maximum(np.linalg.norm(ball, axis=1, keepdims=True) / 0.999, 1), axes / self.stretch


def outline_of(spec: CompartmentSettings) -> Outline:
    """Return the outline that a spec asks for: compressed, pendant, from a file, or by default from its volume."""
    if isinstance(spec.outline, Compressed):
        return _compressed(spec.outline, spec.view)
    if isinstance(spec.outline, Pendant):
        return _pendant(spec.outline)
    if spec.outline is None:
        return Outline.of(spec)
    if not (path := Path(spec.outline.path)).exists():
        raise InputError(f"There is no outline file {path}. Check phantom.outline.path.")
    return _from_file(spec.outline, path.stat().st_mtime_ns)


def plain_breast(spec: CompartmentSettings) -> Phantom:
    """Return the inside of the skin as fat on 1 mm voxels. This shows where lesions fit, without running a kernel."""
    outline = outline_of(spec)
    grid = outline.grid(1.0)
    inside = grid.centres_mm(2) < outline.depths(grid, spec.skin_mm)[..., None]
    return Phantom(inside.view(np.uint8), grid, (AIR, mixed_tissue("adipose", 0, "adipose")))


def _nipple(z: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _NIPPLE_MM * np.exp(-(((z**2 + y**2) / _NIPPLE_RADIUS_MM**2) ** 2))


def _compressed(spec: Compressed, view: str) -> Shaped:
    """Return an outline with x = depth sqrt(1 - |y / side| ^ bluntness) from above, and a half-elliptical free edge.

    An oblique or lateral view has its nipple lower, and a tail that runs up toward the armpit.
    """
    is_oblique, half = view != "CC", spec.thickness_mm / 2
    skew = spec.skew + 0.2 * is_oblique
    sides = spec.depth_mm * spec.width_ratio / 2 * np.array([1 - skew, 1 + skew])

    def profile(z: np.ndarray, y: np.ndarray) -> np.ndarray:
        y = y - (sides[0] - sides[1]) / 2
        recess = spec.rounding * half * (1 - np.sqrt(np.maximum(1 - (z / half) ** 2, 0)))
        across = np.abs(y) / np.maximum(sides[(y > 0) * 1] - recess, 1e-9)
        body = np.sqrt(np.maximum(1 - across**spec.bluntness, 0))
        if is_oblique:
            tail = (0.25 + 0.75 * np.cos(np.pi / 2 * np.minimum(across, 1)) ** 1.5) * np.sqrt((1 - across**24).clip(0))
            body = np.where(y > 0, tail, body)
        depth = np.maximum(spec.depth_mm - _NIPPLE_MM - recess, 0) * body
        return (depth + _nipple(z, y)) * (np.abs(z) < half)

    return Shaped(spec.thickness_mm, spec.depth_mm, sides, 1.0, _FLATTENING, profile)


def _pendant(spec: Pendant) -> Shaped:
    height, width = spec.diameter_mm / np.sqrt(spec.ovality), spec.diameter_mm * np.sqrt(spec.ovality)

    def profile(z: np.ndarray, y: np.ndarray) -> np.ndarray:
        body = np.maximum(1 - np.hypot(2 * z / height, 2 * y / width) ** spec.bluntness, 0) ** 0.6
        return (spec.length_mm - _NIPPLE_MM) * body + _nipple(z, y)

    return Shaped(height, spec.length_mm, np.full(2, width / 2), 0.0, np.ones(3), profile)


@functools.lru_cache(maxsize=8)
def _from_file(spec: OutlineFile, modified: int) -> Shaped:
    volume, world = read_volume(Path(spec.path), spec.voxel_mm)
    mask = Volume((volume.data > 0).view(np.uint8), volume.grid)
    seated = import_phantom(mask, world, {1: Label(material="adipose")}, spec.path).phantom
    grid, solid = seated.grid, seated.labels > 0
    depths = (grid.shape[2] - solid[..., ::-1].argmax(axis=2)) * solid.any(axis=2) * grid.spacing_mm[2]

    def profile(z: np.ndarray, y: np.ndarray) -> np.ndarray:
        places = [(coordinate + grid.size_mm[k] / 2) / grid.spacing_mm[k] - 0.5 for k, coordinate in enumerate((z, y))]
        return ndimage.map_coordinates(depths, places, order=1, mode="nearest")

    thickness, width, depth = grid.size_mm
    return Shaped(thickness, depth, np.full(2, width / 2), 1.0, _FLATTENING, profile)
