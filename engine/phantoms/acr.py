"""The ACR accreditation phantom, built from its layout file. Positions are (down, across) mm from the wax's centre."""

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
    """(n, 2): the position of a fibre's end, or of each speck, relative to the centre."""

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.rank}"

    def thickness(self, places_mm: np.ndarray) -> np.ndarray:
        """Return the object's (...) thickness in mm at (..., 2) positions relative to its centre."""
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
    """The contents of a layout file, and the targets that it describes."""

    data: dict[str, Any]
    targets: tuple[Target, ...]

    @property
    def wax_mm(self) -> float:
        """The side of the square wax insert."""
        return self.data["wax_mm"]

    @property
    def needed(self) -> dict[str, int]:
        """The number of objects of each kind that must be seen to pass."""
        return {kind: entry["needed"] for kind, entry in self.data["kinds"].items()}

    @property
    def crossings_mm(self) -> np.ndarray:
        """The (n, 2) points at which four cells of the grid meet. No object lies there."""
        lines = [self.wax_mm * (np.arange(1, count) / count - 0.5) for count in self.data["grid"]]
        return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)

    def of_kind(self, kind: str) -> np.ndarray:
        """Return a (targets,) mask of the targets of one kind."""
        return np.array([target.kind == kind for target in self.targets])


@functools.cache
def layout(name: str = "acr-1999") -> Layout:
    """Read a built-in layout, and return it with one target in each cell of its grid."""
    data, targets = read_document(resources.catalogue("phantoms")[name]), list[Target]()
    for kind, entry in data["kinds"].items():
        material = Material.by_atoms(entry["material"]["density_g_cm3"], **entry["material"]["atoms"])
        for rank, size in enumerate(entry["sizes_mm"], 1):
            centre = data["wax_mm"] * ((np.array(divmod(len(targets), data["grid"][1])) + 0.5) / data["grid"] - 0.5)
            if kind == "fibre":
                parts = data["fibre_length_mm"] / 8**0.5 * np.array([((-1) ** rank, 1)])
            else:
                corners = data["speck_circle_mm"] * np.exp(2j * np.pi * np.arange(5) / 5)
                parts = np.column_stack([np.append(-corners.real, 0), np.append(corners.imag, 0)])
            cap = np.sqrt(size * (2 * data["mass_sphere_mm"] - size))
            extent = cap if kind == "mass" else np.linalg.norm(parts[0]) + size
            targets.append(Target(kind, rank, size, centre, material, float(extent), parts))
    return Layout(data, tuple(targets))


@dataclass(frozen=True, eq=False)
class Pose:
    """A placement that maps the phantom's point p to ``centre + axes @ p``, as (y, x) mm or (row, column) pixels."""

    centre: np.ndarray
    axes: np.ndarray

    def of(self, places_mm: np.ndarray) -> np.ndarray:
        """Map (..., 2) points of the phantom to the scanner or the image."""
        return self.centre + places_mm @ self.axes.T

    def back(self, places: np.ndarray) -> np.ndarray:
        """Map (..., 2) points of the scanner or the image back to the phantom, in mm."""
        return (places - self.centre) @ np.linalg.inv(self.axes).T


def turn(degrees: float) -> np.ndarray:
    """Return the (2, 2) matrix of a rotation."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([(cosine, -sine), (sine, cosine)])


def places_of(grid: Grid) -> np.ndarray:
    """Return the (y, x) of a grid's voxel centres in mm, as (rows, columns, 2)."""
    return np.stack(np.meshgrid(grid.centres_mm(1), grid.centres_mm(2), indexing="ij"), axis=-1).astype(np.float32)


def draw_pose(tilt_deg: float, rng: np.random.Generator) -> Pose:
    """Return a random pose: any quarter turn plus a tilt, slightly off-centre, up to 5 mm from the chest-wall edge."""
    axes = turn(90 * rng.integers(4) + rng.uniform(-tilt_deg, tilt_deg))
    half = np.abs(axes) @ layout().data["size_mm"] / 2
    return Pose(np.array([rng.uniform(-4, 4), half[1] + rng.uniform(0, 5)]), axes)


def acr_phantom(pose: Pose, has_disc: bool) -> Phantom:
    """Return the phantom in a pose, with or without its acrylic disc.

    The block is made of voxels. The objects are sheets of their exact thickness, sampled much more finely than any
    pixel.
    """
    data, (base, wax, cover) = layout().data, layout().data["layers_mm"]
    half = np.abs(pose.axes) @ data["size_mm"] / 2 + np.abs(pose.centre)
    grid = seated_grid((base + wax + cover, *np.ceil(half * (2, 1) / _VOXEL_MM).astype(int)), (1, _VOXEL_MM, _VOXEL_MM))
    offsets = np.abs(pose.back(places_of(grid)))
    in_block = (offsets < np.divide(data["size_mm"], 2)).all(axis=-1)
    labels = np.repeat(in_block[None].view(np.uint8), grid.shape[0], axis=0)
    labels[base : base + wax] += (offsets < data["wax_mm"] / 2).all(axis=-1)

    def around(centre_mm: Any, radius_mm: float, step_mm: float, height_mm: float) -> Grid:
        count, low = int(2 * radius_mm / step_mm) + 2, pose.of(np.array(centre_mm)) - radius_mm - step_mm
        return Grid.from_corner((1, count, count), (1, step_mm, step_mm), (height_mm - 0.5, *low))

    sheets = []
    for target in layout().targets:
        pieces = [(target.centre_mm + speck, target.size_mm) for speck in target.parts_mm]
        for centre, radius in pieces if target.kind == "specks" else [(target.centre_mm, target.reach_mm)]:
            part = around(centre, radius, _SHEET_MM[target.kind], base + wax / 2)
            thickness = target.thickness(pose.back(places_of(part)) - target.centre_mm)
            sheets.append(Sheet(Volume(thickness[None].astype(np.float32), part), target.material, _WAX))
    if has_disc:
        disc = data["disc"]
        part = around(disc["at_mm"], disc["diameter_mm"] / 2, 0.05, grid.high_mm[0] + disc["thickness_mm"] / 2)
        inside = np.linalg.norm(pose.back(places_of(part)) - disc["at_mm"], axis=-1) < disc["diameter_mm"] / 2
        sheets.append(Sheet(Volume(inside[None] * np.float32(disc["thickness_mm"]), part), MATERIALS["pmma"], VACUUM))
    tissues = (AIR, Tissue("acrylic", MATERIALS["pmma"], "other"), Tissue("wax", _WAX, "other"))
    return Phantom(labels, grid, tissues, sheets=tuple(sheets))
