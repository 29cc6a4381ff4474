"""The shapes of lesions, each of which gives the fraction of every voxel that it fills.

A mass is a core whose radius is a sum of spherical harmonics, with bumps and spikes, and branching spicules
(de Sisternes et al. 2015, with the settings of FDA's breastMass).
"""

import functools
import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import read_image
from deepvct.engine.volume import Grid, Volume, resampled

_POLAR, _AZIMUTH = np.linspace(0, np.pi, 49), np.linspace(-np.pi, np.pi, 97)
_PATCHES, _PATCH_RADIUS, _PATCH_HEIGHT = 600, 0.23, 0.11
_IN_A_GROUP, _TUBE_RADIUS, _TUBE_LENGTH, _TUBE_STEPS = 9, 0.024, 0.17, 7
_TAPER, _BEND_DEG, _FORKS, _SPREAD_DEG = 0.9, 6.5, 0.28, 15.0


@dataclass(frozen=True, eq=False)
class Mass:
    radii_mm: np.ndarray
    """(polar, azimuth): the radius of the core in each direction."""
    tubes: np.ndarray
    """(n, 7): the two ends and the radius of each segment of a spicule, in mm from the centre."""

    @property
    def reach_mm(self) -> float:
        """The greatest distance from the centre to the core's surface or a spicule's tip."""
        tips = np.linalg.norm(self.tubes[:, 3:6], axis=1) + self.tubes[:, 6]
        return float(max(self.radii_mm.max(), tips.max(initial=0)))

    def shares(self, grid: Grid) -> np.ndarray:
        """Return the (z, y, x) fraction of each voxel that the mass fills. The mass is centred at the grid's zero."""
        split = max(1, math.ceil(6 * max(grid.spacing_mm) / self.radii_mm.mean()))
        fine = grid.divided(np.multiply(grid.shape, split))
        z, y, x = np.meshgrid(*(fine.centres_mm(axis).astype(np.float32) for axis in range(3)), indexing="ij")
        distance, step = np.sqrt(z * z + y * y + x * x), float(np.mean(fine.spacing_mm))
        core = (distance < self.radii_mm.min()).astype(np.float32)
        rim = (distance > self.radii_mm.min() - step) & (distance < self.radii_mm.max() + step)
        core[rim] = np.clip((self.radius_toward(z[rim], y[rim], x[rim]) - distance[rim]) / step + 0.5, 0, 1)
        core = resampled(Volume(core, fine), grid)
        return core + (1 - core) * np.minimum(tube_shares(self.tubes, grid), 1)

    def radius_toward(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the core's radius in mm in the directions (z, y, x), which need not be unit vectors."""
        places = np.arctan2(np.hypot(y, x), z) / _POLAR[1], (np.arctan2(y, x) + np.pi) / _POLAR[1]
        return ndimage.map_coordinates(self.radii_mm, places, order=1, mode="nearest")


@dataclass(frozen=True, eq=False)
class Specks:
    """A cluster of spherical calcifications of one diameter, at (n, 3) centres."""

    centres_mm: np.ndarray
    diameter_mm: float

    @property
    def reach_mm(self) -> float:
        """The greatest distance from the cluster's centre to a speck's surface."""
        return float(np.linalg.norm(self.centres_mm, axis=1).max() + self.diameter_mm / 2)

    def shares(self, grid: Grid) -> np.ndarray:
        """Return the (z, y, x) fraction of each voxel that the specks fill. The cluster is at the grid's zero."""
        count = 2 * max(5, math.ceil(2 * self.diameter_mm / min(grid.spacing_mm)))
        ball = (np.indices((count,) * 3).reshape(3, -1).T + 0.5) / count - 0.5
        ball = self.diameter_mm * ball[np.linalg.norm(ball, axis=1) < 0.5]
        points = (self.centres_mm[:, None] + ball).reshape(-1, 3)
        return np.minimum(_gathered(points, np.pi / 6 * self.diameter_mm**3 / len(ball), grid), 1)


@dataclass(frozen=True, eq=False)
class Drawn:
    """A lesion from a user's file, with its centre of mass at zero."""

    volume: Volume

    @property
    def reach_mm(self) -> float:
        """The radius of a sphere about the centre that encloses all the lesion's voxels."""
        grid = self.volume.grid
        places = np.argwhere(self.volume.data) * grid.spacing_mm + grid.origin_mm
        return float(np.linalg.norm(places, axis=1).max() + np.linalg.norm(grid.spacing_mm) / 2)

    @property
    def radius_mm(self) -> float:
        """The radius of a sphere of the same volume."""
        return float(np.cbrt(750 / np.pi * self.volume.data.sum() * self.volume.grid.voxel_ml))

    def shares(self, grid: Grid) -> np.ndarray:
        """Return the (z, y, x) fraction of each voxel that the lesion fills. It is centred at the grid's zero."""
        return resampled(self.volume, grid)


def draw_mass(radius_mm: float, lobes: float, roughness: float, spicule_groups: int, rng: np.random.Generator) -> Mass:
    """Return a random mass whose core has the volume of a sphere of ``radius_mm``.

    ``lobes`` is the standard deviation of the log of its radius, and ``roughness`` scales its bumps and spikes.
    """
    directions, harmonics = sphere()
    semi_axes = np.exp(rng.uniform(-0.25, 0.25, 3))
    radii = 1 / np.linalg.norm(directions @ Rotation.random(rng=rng).as_matrix() / semi_axes, axis=-1)
    radii = radii * np.exp(lobes * harmonics @ rng.normal(size=harmonics.shape[-1]))
    if roughness:
        apart = np.sqrt(np.maximum(2 - 2 * directions @ directions_at_random(_PATCHES, rng).T.astype(np.float32), 0))
        within = np.maximum(1 - apart / _PATCH_RADIUS, 0)
        patches = np.where(np.arange(_PATCHES) % 3 == 0, np.sqrt(within * (2 - within)), within**2)
        radii = radii + roughness * _PATCH_HEIGHT * (patches * rng.uniform(0.5, 1.5, _PATCHES)).max(axis=-1)
    weights = np.sin(_POLAR)[:, None] * np.ones(len(_AZIMUTH) - 1)
    core = Mass(radii * radius_mm / np.cbrt(np.average(radii[:, :-1] ** 3, weights=weights)), np.zeros((0, 7)))
    return Mass(core.radii_mm, _spicules(core, radius_mm, spicule_groups, rng))


def draw_specks(count: int, diameter_mm: float, radius_mm: float, rng: np.random.Generator) -> Specks:
    """Return ``count`` specks, distributed uniformly through a ball of ``radius_mm``."""
    return Specks(directions_at_random(count, rng) * radius_mm * np.cbrt(rng.random((count, 1))), diameter_mm)


def read_lesion(path: str, voxel_mm: float | None) -> Drawn:
    """Read a volume, and return its voxels above zero as a lesion."""
    image = read_image(path, voxel_mm)
    if None in image.spacing_mm:
        raise InputError(f"{path} does not state the size of its voxels. Give the lesion's voxel_mm.")
    if image.data.ndim != 3 or not (mask := image.data > 0).any():
        raise InputError(f"{path} is no lesion: it is flat or empty. Give a volume that is above 0 in the lesion.")
    grid = image.volume().grid
    return Drawn(
        Volume(mask.astype(np.float32), grid.moved(-np.multiply(ndimage.center_of_mass(mask), grid.spacing_mm)))
    )


@functools.cache
def sphere() -> tuple[np.ndarray, np.ndarray]:
    """Return the radius table's unit vectors, and the harmonics of degree 2 to 4 on them, of total variance 1."""
    polar, azimuth = np.meshgrid(_POLAR, _AZIMUTH, indexing="ij")
    terms = []
    for degree, order in product(range(2, 5), range(5)):
        if order <= degree:
            wave = special.sph_harm_y(degree, order, polar, azimuth) / degree**2
            terms += [wave.real * np.sqrt(2), wave.imag * np.sqrt(2)] if order else [wave.real]
    harmonics = np.stack(terms, axis=-1)
    directions = np.stack([np.cos(polar), np.sin(polar) * np.sin(azimuth), np.sin(polar) * np.cos(azimuth)], axis=-1)
    return directions.astype(np.float32), harmonics / np.linalg.norm(harmonics[0, 0])


def directions_at_random(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 3) unit vectors."""
    return unit(rng.normal(size=(count, 3)))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Return (n, 3) vectors at length 1."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def turned(directions: np.ndarray, degrees: float, rng: np.random.Generator) -> np.ndarray:
    """Return (n, 3) unit vectors, each turned by an angle toward a random side."""
    sideways = unit(np.cross(directions, rng.normal(size=directions.shape)))
    return unit(directions + np.tan(np.radians(degrees)) * sideways)


def _spicules(core: Mass, radius_mm: float, groups: int, rng: np.random.Generator) -> np.ndarray:
    roots = turned(np.repeat(directions_at_random(groups, rng), _IN_A_GROUP, axis=0), _SPREAD_DEG / 2, rng)
    starts, heading = roots * core.radius_toward(*roots.T)[:, None], turned(roots, _SPREAD_DEG / 2, rng)
    tubes = []
    for step in range(_TUBE_STEPS):
        size = radius_mm * _TAPER**step
        ends = starts + heading * _TUBE_LENGTH * size
        tubes.append(np.column_stack([starts, ends, np.full(len(ends), _TUBE_RADIUS * size)]))
        children = 1 + (rng.random(len(ends)) < _FORKS)
        starts, heading = (
            np.repeat(ends, children, axis=0),
            turned(np.repeat(heading, children, axis=0), _BEND_DEG, rng),
        )
    return np.concatenate(tubes)


def tube_shares(tubes: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the fraction of each voxel that the tubes fill.

    Each tube's volume is divided between points on a spiral through it, so that a thin tube loses none.
    """
    starts, spans, radii = tubes[:, None, :3], tubes[:, None, 3:6] - tubes[:, None, :3], tubes[:, 6]
    volumes = np.pi * radii**2 * np.linalg.norm(spans[:, 0], axis=1)
    count = 8 + math.ceil(16 * volumes.max(initial=0) / (1000 * grid.voxel_ml))
    order = np.arange(count)[:, None] + 0.5
    first = unit(np.cross(spans[:, 0], (0.48, 0.6, 0.64)))[:, None]
    second = unit(np.cross(spans[:, 0], first[:, 0]))[:, None]
    turn, out = 2 * np.pi * 0.618034 * order, np.sqrt(0.754878 * order % 1) * radii[:, None, None]
    points = starts + spans * order / count + out * (first * np.cos(turn) + second * np.sin(turn))
    return _gathered(points.reshape(-1, 3), np.repeat(volumes / count, count), grid)


def _gathered(points_mm: np.ndarray, volumes_mm3: np.ndarray | float, grid: Grid) -> np.ndarray:
    cells = np.ravel_multi_index(
        tuple(((points_mm - grid.low_mm) // grid.spacing_mm).astype(int).T), grid.shape, "clip"
    )
    total = np.bincount(cells, np.broadcast_to(volumes_mm3, len(cells)), math.prod(grid.shape))
    return (total.reshape(grid.shape) / (1000 * grid.voxel_ml)).astype(np.float32)
