"""Arrays on voxel grids with a position in space, and resampling between grids.

Everything is ordered (z, y, x), in millimetres: x runs from the chest wall to the nipple, y along the chest wall and z
up from the detector.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

type Array = Any
"""A NumPy array, or a CuPy array while it is on the GPU."""

Triple = tuple[float, float, float]

MAX_VOXELS = 8 * 10**9
MAX_VOXELS_A_SIDE = 16384


def triple(values: Iterable[float]) -> Triple:
    """Return exactly three values as a tuple of Python floats."""
    z, y, x = values
    return float(z), float(y), float(x)


@dataclass(frozen=True)
class Grid:
    """An axis-aligned box of voxels. ``origin_mm`` is the centre of the first voxel."""

    shape: tuple[int, ...]
    spacing_mm: Triple
    origin_mm: Triple

    @classmethod
    def from_corner(cls, shape: Iterable[int], spacing_mm: Iterable[float], low_mm: Iterable[float]) -> "Grid":
        """Return the grid whose first voxel has its outer corner at ``low_mm``."""
        spacing = triple(spacing_mm)
        origin = (low + step / 2 for low, step in zip(low_mm, spacing, strict=True))
        return cls(tuple(int(count) for count in shape), spacing, triple(origin))

    @property
    def size_mm(self) -> np.ndarray:
        """The (z, y, x) extent of the whole box."""
        return np.multiply(self.shape, self.spacing_mm)

    @property
    def low_mm(self) -> np.ndarray:
        """The outer corner of the first voxel."""
        return np.subtract(self.origin_mm, np.divide(self.spacing_mm, 2))

    @property
    def high_mm(self) -> np.ndarray:
        """The outer corner of the last voxel."""
        return self.low_mm + self.size_mm

    @property
    def voxel_ml(self) -> float:
        return math.prod(self.spacing_mm) / 1000

    def centres_mm(self, axis: int) -> np.ndarray:
        """Return the (n,) coordinates of the centres of the n voxels along an axis."""
        return self.origin_mm[axis] + self.spacing_mm[axis] * np.arange(self.shape[axis])

    def edges_mm(self, axis: int) -> np.ndarray:
        """Return the (n + 1,) coordinates of the boundaries of the n voxels along an axis."""
        return self.low_mm[axis] + self.spacing_mm[axis] * np.arange(self.shape[axis] + 1)

    def moved(self, shift_mm: Iterable[float]) -> "Grid":
        """Return the grid translated by a (z, y, x) shift."""
        return Grid(self.shape, self.spacing_mm, triple(np.add(self.origin_mm, triple(shift_mm))))

    def divided(self, shape: Iterable[int]) -> "Grid":
        """Return a grid that covers the same box with a different number of voxels."""
        counts = tuple(shape)
        return Grid.from_corner(counts, self.size_mm / counts, self.low_mm)


@dataclass(frozen=True, eq=False)
class Volume:
    """An array and the grid that it lies on."""

    data: Array
    grid: Grid


def overlaps(target_edges: np.ndarray, source_edges: np.ndarray) -> np.ndarray:
    """Return the (targets, sources) resampling matrix: the fraction of each target cell within each source cell."""
    low = np.maximum(target_edges[:-1, None], source_edges[None, :-1])
    high = np.minimum(target_edges[1:, None], source_edges[None, 1:])
    return (np.maximum(high - low, 0) / np.diff(target_edges)[:, None]).astype(np.float32)


def resampled(volume: Volume, grid: Grid, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the volume's mean over each voxel of ``grid``, as (z, y, x) float32. Outside the volume counts as 0.

    With ``weights`` on the volume's grid, the mean is weighted and anything outside the volume is ignored.
    """
    if weights is not None:
        total, total_weight = (
            resampled(Volume(array, volume.grid), grid) for array in (volume.data * weights, weights)
        )
        return np.divide(total, total_weight, out=np.zeros_like(total), where=total_weight > 0)
    data = volume.data
    for axis in np.argsort(np.divide(grid.shape, data.shape)):
        source, target = volume.grid.edges_mm(axis), grid.edges_mm(axis)
        if (first := lattice_offset(source, target)) is None:
            data = along(overlaps(target, source), data, axis)
        elif first or len(source) != len(target):
            indices = np.arange(grid.shape[axis]) + first
            inside = ((indices >= 0) & (indices < data.shape[axis])).reshape(-1, *[1] * (2 - axis))
            data = data.take(indices, axis, mode="clip") * inside
    return data.astype(np.float32, copy=False)


def lattice_offset(source_edges: np.ndarray, target_edges: np.ndarray) -> int | None:
    """Return the index of the source cell at which the target's cells begin, or None if the cells do not coincide.

    Differences as small as the rounding in a header are tolerated.
    """
    positions = (target_edges - source_edges[0]) / (source_edges[1] - source_edges[0])
    first = round(positions[0])
    return first if np.abs(positions - first - np.arange(len(positions))).max() < 0.05 else None


def along(matrix: np.ndarray, data: np.ndarray, axis: int) -> np.ndarray:
    """Apply an (m, n) matrix to an axis of length n of a 3D array, and return the array with length m on that axis."""
    data = data.astype(np.float32, copy=False)
    if axis == 0:
        return np.tensordot(matrix, data, axes=1)
    return matrix @ data if axis == 1 else data @ matrix.T
