"""The ACR accreditation phantom, from its layout file. Places in it are (down, across) in mm from the wax's middle."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepvct import resources
from deepvct.engine.formats.documents import read_document
from deepvct.engine.materials import MATERIALS, VACUUM, Material
from deepvct.engine.phantoms.phantom import AIR, Phantom, Sheet, Tissue, seated_grid
from deepvct.engine.volume import Grid, Volume

_VOXEL_MM, _SHEET_MM = 0.25, {"fibre": 0.025, "specks": 0.0125, "mass": 0.07}
_WAX = MATERIALS["polyethylene"]


@dataclass(frozen=True, eq=False)
class Target:
    """One of the objects that are scored."""

    kind: str
    rank: int
    size_mm: float
    centre_mm: np.ndarray
    material: Material
    reach_mm: float
    parts_mm: np.ndarray
    """From its centre: a fibre's end, or the specks."""

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.rank}"

    def thickness(self, places_mm: np.ndarray) -> np.ndarray:
        """At (..., 2) places from its centre."""
        if self.kind == "mass":
            sphere = (self.reach_mm**2 + self.size_mm**2) / (2 * self.size_mm)
            return np.maximum(
                np.sqrt(np.maximum(sphere**2 - (places_mm**2).sum(axis=-1), 0)) - sphere + self.size_mm, 0
            )
        if self.kind == "fibre":
            along = places_mm @ self.parts_mm[0] / (half := np.linalg.norm(self.parts_mm[0]))
            squares = np.where(np.abs(along) <= half, (places_mm**2).sum(axis=-1) - along**2, np.inf)
        else:
            squares = np.min([((places_mm - speck) ** 2).sum(axis=-1) for speck in self.parts_mm], axis=0)
        return 2 * np.sqrt(np.maximum(self.size_mm**2 / 4 - squares, 0))


@dataclass(frozen=True, eq=False)
class Layout:
    data: dict[str, Any]
    targets: tuple[Target, ...]

    @property
    def wax_mm(self) -> float:
        return self.data["wax_mm"]

    @property
    def needed(self) -> dict[str, int]:
        """To pass, of each kind."""
        return {kind: held["needed"] for kind, held in self.data["kinds"].items()}

    @property
    def crossings_mm(self) -> np.ndarray:
        """Where four cells of the grid meet. No object lies there."""
        lines = [self.wax_mm * (np.arange(1, count) / count - 0.5) for count in self.data["grid"]]
        return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)

    def of_kind(self, kind: str) -> np.ndarray:
        return np.array([target.kind == kind for target in self.targets])


@functools.cache
def layout(name: str = "acr-1999") -> Layout:
    data, targets = read_document(resources.catalogue("phantoms")[name]), list[Target]()
    for kind, held in data["kinds"].items():
        material = Material.by_atoms(held["material"]["density_g_cm3"], **held["material"]["atoms"])
        for rank, size in enumerate(held["sizes_mm"], 1):
            centre = data["wax_mm"] * ((np.array(divmod(len(targets), data["grid"][1])) + 0.5) / data["grid"] - 0.5)
            if kind == "fibre":
                parts = data["fibre_length_mm"] / 8**0.5 * np.array([((-1) ** rank, 1)])
            else:
                corners = data["speck_circle_mm"] * np.exp(2j * np.pi * np.arange(5) / 5)
                parts = np.column_stack([np.append(-corners.real, 0), np.append(corners.imag, 0)])
            cap = np.sqrt(size * (2 * data["mass_sphere_mm"] - size))
            reach = cap if kind == "mass" else np.linalg.norm(parts[0]) + size
            targets.append(Target(kind, rank, size, centre, material, float(reach), parts))
    return Layout(data, tuple(targets))


@dataclass(frozen=True, eq=False)
class Pose:
    """Place p of the phantom lies at ``centre + axes @ p``: as (y, x) in mm, or as (row, column) in an image."""

    centre: np.ndarray
    axes: np.ndarray

    def of(self, places_mm: np.ndarray) -> np.ndarray:
        return self.centre + places_mm @ self.axes.T

    def back(self, places: np.ndarray) -> np.ndarray:
        return (places - self.centre) @ np.linalg.inv(self.axes).T


def turn(degrees: float) -> np.ndarray:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([(cosine, -sine), (sine, cosine)])


def places_of(grid: Grid) -> np.ndarray:
    return np.stack(np.meshgrid(grid.centres_mm(1), grid.centres_mm(2), indexing="ij"), axis=-1).astype(np.float32)


def draw_pose(tilt_deg: float, rng: np.random.Generator) -> Pose:
    """At any quarter turn, a little off the middle, and up to 5 mm from the chest-wall edge."""
    axes = turn(90 * rng.integers(4) + rng.uniform(-tilt_deg, tilt_deg))
    half = np.abs(axes) @ layout().data["size_mm"] / 2
    return Pose(np.array([rng.uniform(-4, 4), half[1] + rng.uniform(0, 5)]), axes)


def acr_phantom(pose: Pose, has_disc: bool) -> Phantom:
    """The block is voxels, and the objects are sheets of their exact thickness, sampled much finer than any pixel."""
    data, (base, wax, cover) = layout().data, layout().data["layers_mm"]
    half = np.abs(pose.axes) @ data["size_mm"] / 2 + np.abs(pose.centre)
    grid = seated_grid((base + wax + cover, *np.ceil(half * (2, 1) / _VOXEL_MM).astype(int)), (1, _VOXEL_MM, _VOXEL_MM))
    own = np.abs(pose.back(places_of(grid)))
    labels = np.repeat((own < np.divide(data["size_mm"], 2)).all(axis=-1)[None].view(np.uint8), grid.shape[0], axis=0)
    labels[base : base + wax] += (own < data["wax_mm"] / 2).all(axis=-1)

    def around(centre_mm: Any, reach_mm: float, step_mm: float, height_mm: float) -> Grid:
        count, low = int(2 * reach_mm / step_mm) + 2, pose.of(np.array(centre_mm)) - reach_mm - step_mm
        return Grid.from_corner((1, count, count), (1, step_mm, step_mm), (height_mm - 0.5, *low))

    sheets = []
    for each in layout().targets:
        pieces = [(each.centre_mm + speck, each.size_mm) for speck in each.parts_mm]
        for centre, reach in pieces if each.kind == "specks" else [(each.centre_mm, each.reach_mm)]:
            part = around(centre, reach, _SHEET_MM[each.kind], base + wax / 2)
            thickness = each.thickness(pose.back(places_of(part)) - each.centre_mm)
            sheets.append(Sheet(Volume(thickness[None].astype(np.float32), part), each.material, _WAX))
    if has_disc:
        disc = data["disc"]
        part = around(disc["at_mm"], disc["diameter_mm"] / 2, 0.05, grid.high_mm[0] + disc["thickness_mm"] / 2)
        inside = np.linalg.norm(pose.back(places_of(part)) - disc["at_mm"], axis=-1) < disc["diameter_mm"] / 2
        sheets.append(Sheet(Volume(inside[None] * np.float32(disc["thickness_mm"]), part), MATERIALS["pmma"], VACUUM))
    tissues = (AIR, Tissue("acrylic", MATERIALS["pmma"], "other"), Tissue("wax", _WAX, "other"))
    return Phantom(labels, grid, tissues, sheets=tuple(sheets))
