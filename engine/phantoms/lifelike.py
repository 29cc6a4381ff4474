"""Lesions as a radiologist names them, and their benign look-alikes. Their constants were set by eye."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import linalg, ndimage
from scipy.spatial import ConvexHull

from deepvct.engine.phantoms.masses import Mass, directions_at_random, draw_mass, sphere, tube_shares, turned, unit
from deepvct.engine.volume import Grid

BENIGN_SHAPES, MALIGNANT_SHAPES = ("circumscribed", "lobulated"), ("ill-defined", "spiculated", "distortion")
_SEGMENTS = 8
_LONGEST_SPICULE_MM = 20.0
_PULL, _PULL_REACH = 0.9, 2.2
"""A distortion draws tissue in from up to 1.9 times as far, within this many of its radii."""
_CLUSTER_MARGIN_MM = 0.6
_NO_TUBES = np.zeros((0, 7))


@dataclass(frozen=True, eq=False)
class LifelikeMass:
    """A core with spicules. Lengths are in mm from its centre."""

    core: Mass
    tubes: np.ndarray
    """(n, 7): the two ends and the radius of each segment of a spicule."""
    margin_mm: float = 0.0
    """The width over which the core fades into the tissue round it."""
    hilum_mm: np.ndarray | None = None
    """The centre of a lymph node's fatty notch."""
    is_distortion: bool = False
    """Whether the core only marks the region. Tissue is then drawn toward its centre, and there is no mass."""

    @property
    def room_mm(self) -> float:
        """The radius that must lie under the skin. Spicules end where they meet it."""
        return float(np.quantile(self.core.radii_mm, 0.9))

    @property
    def reach_mm(self) -> float:
        pulled = _PULL_REACH * self.room_mm * self.is_distortion
        return max(Mass(self.core.radii_mm + self.margin_mm, self.tubes).reach_mm, pulled)

    def carried(self, jacobian: np.ndarray) -> "LifelikeMass":
        """Return it in tissue that has been deformed. The stiff core only turns, and the spicules follow the tissue."""
        rotation = linalg.polar(jacobian)[0]
        core = Mass(self.core.radius_toward(*np.moveaxis(sphere()[0] @ rotation, -1, 0)), _NO_TUBES)
        points = self.tubes[:, :6].reshape(-1, 3)
        distances, moved = np.linalg.norm(points, axis=1), points @ jacobian.T
        beyond = (distances - self.core.radius_toward(*points.T)) * np.linalg.norm(moved, axis=1) / distances
        points = unit(moved) * np.maximum(core.radius_toward(*moved.T) + beyond, 0.2 * distances)[:, None]
        hilum = None if self.hilum_mm is None else rotation @ self.hilum_mm
        return replace(
            self, core=core, tubes=np.column_stack([points.reshape(-1, 6), self.tubes[:, 6]]), hilum_mm=hilum
        )

    def region(self, grid: Grid) -> np.ndarray:
        """Return the (z, y, x) fraction of each voxel within the outline that a reader would draw: the core's."""
        fractions, reach = np.zeros(grid.shape, np.float32), self.core.reach_mm + max(grid.spacing_mm)
        first = np.maximum((-reach - grid.low_mm) // grid.spacing_mm, 0).astype(int)
        last = np.minimum((reach - grid.low_mm) // grid.spacing_mm + 1, grid.shape).astype(int)
        part = Grid.from_corner(last - first, grid.spacing_mm, grid.low_mm + first * grid.spacing_mm)
        fractions[tuple(map(slice, first, last))] = self.core.shares(part)
        return fractions

    def shares(self, grid: Grid, region: np.ndarray) -> np.ndarray:
        """Return the (z, y, x) fraction of each voxel that it fills, given its `region` on that grid."""
        fractions = np.minimum(tube_shares(self.tubes, grid), 1)
        if self.is_distortion:
            return fractions
        if self.margin_mm:
            for _ in range(2):
                region = ndimage.uniform_filter(
                    region, np.rint(self.margin_mm / np.array(grid.spacing_mm)).astype(int) | 1
                )
            region[region < 1e-3] = 0
        if self.hilum_mm is not None:
            z, y, x = np.ix_(*(grid.centres_mm(axis) - self.hilum_mm[axis] for axis in range(3)))
            region = region * np.clip(np.sqrt(z * z + y * y + x * x) - 0.5 * self.room_mm + 0.5, 0, 1).astype(
                np.float32
            )
        return region + (1 - region) * fractions

    def pulled(self, labels: np.ndarray, grid: Grid, is_soft: np.ndarray) -> np.ndarray:
        """Return the labels of a box with a distortion's tissue drawn in. ``is_soft`` says which labels may move."""
        offsets = np.ix_(*(grid.centres_mm(axis).astype(np.float32) for axis in range(3)))
        closeness = np.maximum(1 - sum(offset**2 for offset in offsets) / (_PULL_REACH * self.room_mm) ** 2, 0)
        factor = 1 + _PULL * closeness**3
        indices = ((offsets[k] * factor - grid.low_mm[k]) // grid.spacing_mm[k] for k in range(3))
        sources = labels[
            tuple(index.clip(0, n - 1).astype(np.int32) for index, n in zip(indices, grid.shape, strict=True))
        ]
        return np.where(is_soft[labels] & is_soft[sources], sources, labels)


@dataclass(frozen=True, eq=False)
class VariedSpecks:
    """Calcifications as short rods of unequal sizes."""

    tubes: np.ndarray
    """(n, 7): the two ends and the radius of each, in mm from the cluster's centre."""

    @property
    def room_mm(self) -> float:
        return float(np.linalg.norm(self.tubes[:, :6].reshape(-1, 3), axis=1).max() + self.tubes[:, 6].max())

    @property
    def reach_mm(self) -> float:
        return self.room_mm + 2 * _CLUSTER_MARGIN_MM

    def carried(self, jacobian: np.ndarray) -> "VariedSpecks":
        """Return it in tissue that has been deformed. Each speck moves with the tissue, and only turns."""
        centres = (self.tubes[:, :3] + self.tubes[:, 3:6]) / 2
        halves, centres = (self.tubes[:, 3:6] - centres) @ linalg.polar(jacobian)[0].T, centres @ jacobian.T
        return VariedSpecks(np.column_stack([centres - halves, centres + halves, self.tubes[:, 6]]))

    def region(self, grid: Grid) -> np.ndarray:
        """Return 1 in the (z, y, x) voxels of the specks' convex hull, with a margin."""
        margins = (_CLUSTER_MARGIN_MM + self.tubes[:, 6].max()) * unit(np.array([*product((-1.0, 1.0), repeat=3)]))
        points = (self.tubes[:, :6].reshape(-1, 1, 3) + np.maximum(grid.spacing_mm, 0.6) / 0.6 * margins).reshape(-1, 3)
        z, y, x = (grid.centres_mm(axis) for axis in range(3))
        # The hull is convex, so each row holds one run, whose ends follow from the faces that it crosses.
        faces = ConvexHull(points).equations
        limits = -(faces[:, 0] * z[:, None, None] + faces[:, 1] * y[:, None] + faces[:, 3]) / (faces[:, 2] + 1e-12)
        is_end = faces[:, 2] + 1e-12 > 0
        first, last = limits[..., ~is_end].max(axis=-1), limits[..., is_end].min(axis=-1)
        return ((x >= first[..., None]) & (x <= last[..., None])).astype(np.float32)

    def shares(self, grid: Grid, region: np.ndarray) -> np.ndarray:
        """Return the (z, y, x) fraction of each voxel that the specks fill."""
        return np.minimum(tube_shares(self.tubes, grid), 1)


def draw_lifelike_mass(shape: str, radius_mm: float, rng: np.random.Generator) -> LifelikeMass:
    """Return a mass of one of `BENIGN_SHAPES` or `MALIGNANT_SHAPES`, whose core has the volume of a sphere."""
    if shape == "circumscribed":
        return LifelikeMass(draw_mass(radius_mm, 0.04, 0, 0, rng), _NO_TUBES)
    if shape == "lobulated":
        return LifelikeMass(
            _with_lobes(draw_mass(radius_mm, 0.1, 0, 0, rng), int(rng.integers(7, 14)), 0.4, rng), _NO_TUBES
        )
    if shape == "distortion":
        core = draw_mass(radius_mm, 0.05, 0, 0, rng)
        return LifelikeMass(
            core, _spicules(core, 70, 0.15, 1.6 * radius_mm + 5, 0.55 + 0.04 * radius_mm, rng), is_distortion=True
        )
    core = _with_lobes(draw_mass(radius_mm, 0.2, 0.6, 0, rng), 40, 0.22, rng)
    if shape == "ill-defined":
        fingers = _spicules(core, 110, 0.85, 0.45 * radius_mm + 1, 0.3 + 0.04 * radius_mm, rng)
        return LifelikeMass(core, fingers, margin_mm=rng.uniform(0.15, 0.3) * radius_mm)
    spicules = _spicules(
        core, int(rng.integers(35, 70)), 0.8, rng.uniform(0.9, 1.5) * radius_mm + 3, 0.5 + 0.06 * radius_mm, rng
    )
    return LifelikeMass(core, spicules, margin_mm=0.08 * radius_mm)


def draw_lymph_node(radius_mm: float, rng: np.random.Generator) -> LifelikeMass:
    """Return a kidney-shaped node, with its fatty hilum on one of its flatter sides."""
    core = draw_mass(radius_mm, 0.07, 0, 0, rng)
    flattest = np.unravel_index(core.radii_mm.argmin(), core.radii_mm.shape)
    return LifelikeMass(core, _NO_TUBES, hilum_mm=0.7 * core.radii_mm.min() * sphere()[0][flattest])


def draw_varied_specks(
    count: int, diameter_mm: float, radius_mm: float, variety: float, rng: np.random.Generator
) -> VariedSpecks:
    """Return specks whose median volume is a sphere's. With ``variety`` they grow unequal, longer and more in line."""
    axis, places = directions_at_random(1, rng), directions_at_random(count, rng) * np.cbrt(rng.random((count, 1)))
    narrowing = 1 - 0.7 * variety * rng.random()
    centres = radius_mm * (narrowing * places + (1 - narrowing) * (places @ axis.T) * axis)
    volumes = np.pi / 6 * (diameter_mm * np.exp(0.35 * variety * rng.normal(size=count))) ** 3
    elongations = 1 + 3 * variety * rng.random(count) ** 3
    radii = np.cbrt(volumes / (2 * np.pi * elongations))
    halves = unit(directions_at_random(count, rng) + axis) * (radii * elongations)[:, None]
    return VariedSpecks(np.column_stack([centres - halves, centres + halves, radii]))


def _with_lobes(core: Mass, count: int, size: float, rng: np.random.Generator) -> Mass:
    """Return a core with round lobes that meet in creases, at the volume that it had."""
    directions, sizes = sphere()[0], size * rng.uniform(0.7, 1.3, count)
    cosines, centres = directions @ directions_at_random(count, rng).T, 1 - 0.5 * sizes
    squared = sizes**2 - centres**2 * (1 - cosines**2)
    radii = core.radii_mm * np.where(squared > 0, centres * cosines + np.sqrt(np.abs(squared)), 0).max(axis=-1).clip(
        0.95
    )
    weights = np.linalg.norm(directions[..., 1:], axis=-1)
    return Mass(radii * np.cbrt((weights * core.radii_mm**3).sum() / (weights * radii**3).sum()), _NO_TUBES)


def _spicules(
    core: Mass, count: int, start: float, length_mm: float, radius_mm: float, rng: np.random.Generator
) -> np.ndarray:
    """Return nearly straight strands with a wide foot, which begin a fraction ``start`` of the way to the surface."""
    headings = directions_at_random(count, rng)
    points = start * headings * core.radius_toward(*headings.T)[:, None]
    sizes = np.exp(0.35 * rng.normal(size=count))
    steps_mm = np.minimum(length_mm * sizes * rng.uniform(0.7, 1.2, count), _LONGEST_SPICULE_MM)[:, None] / _SEGMENTS
    tubes = []
    for step in range(_SEGMENTS):
        headings = turned(headings, 5, rng)
        left = 1 - step / _SEGMENTS
        tapered = 0.55 * np.sqrt(left) + 0.6 * left**5 * (start > 0.5)
        tubes.append(np.column_stack([points, points + steps_mm * headings, radius_mm * np.sqrt(sizes) * tapered]))
        points = points + steps_mm * headings
    return np.concatenate(tubes)
