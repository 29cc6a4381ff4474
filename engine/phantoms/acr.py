"""The ACR's phantoms, each built from its layout file. Positions are (down, across) mm from the wax's centre."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from deepvct import resources
from deepvct.engine.formats.documents import read_document
from deepvct.engine.materials import MATERIALS, VACUUM, Material
from deepvct.engine.phantoms.phantom import AIR, Phantom, Sheet, Tissue, seated_grid
from deepvct.engine.volume import Grid, Volume

PhantomName = Literal["acr-1999", "acr-digital"]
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

    name: str
    data: dict[str, Any]
    targets: tuple[Target, ...]

    @property
    def title(self) -> str:
        """The phantom's name in a sentence, after "the"."""
        return self.data["title"]

    @property
    def wax_mm(self) -> np.ndarray:
        """The (2,) sides of the wax insert, down and across."""
        return np.array(self.data["wax_mm"], float)

    @property
    def needed(self) -> dict[str, int]:
        """The number of objects of each kind that must be seen to pass."""
        return {kind: entry["needed"] for kind, entry in self.data["kinds"].items()}

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(target.name for target in self.targets)

    @property
    def contrast_object(self) -> str:
        """What the CNR is measured on: a loose "disc" over the wax, or a "cavity" in the acrylic beside it."""
        return "disc" if "disc" in self.data else "cavity"

    @property
    def disc_places_mm(self) -> np.ndarray:
        """The (n, 2) points between the objects at which a loose disc may lie. There are none without a disc."""
        return np.array(self.data.get("disc_places_mm", []), float).reshape(-1, 2)

    def of_kind(self, kind: str) -> np.ndarray:
        """Return a (targets,) mask of the targets of one kind."""
        return np.array([target.kind == kind for target in self.targets])


@functools.cache
def load_layout(name: str) -> Layout:
    """Read the built-in layout of a `PhantomName`."""
    data, targets = read_document(resources.catalogue("phantoms")[name]), list[Target]()
    for kind, entry in data["kinds"].items():
        material = Material.by_atoms(entry["material"]["density_g_cm3"], **entry["material"]["atoms"])
        for rank, (size, centre) in enumerate(zip(entry["sizes_mm"], entry["centres_mm"], strict=True), 1):
            if kind == "fibre":
                parts = data["fibre_length_mm"] / 8**0.5 * np.array([((-1) ** rank, 1)])
            else:
                corners = data["speck_circle_mm"] * np.exp(2j * np.pi * np.arange(5) / 5)
                parts = np.column_stack([np.append(-corners.real, 0), np.append(corners.imag, 0)])
            cap = np.sqrt(size * (2 * data["mass_sphere_mm"] - size))
            extent = cap if kind == "mass" else np.linalg.norm(parts[0]) + size
            targets.append(Target(kind, rank, size, np.array(centre, float), material, float(extent), parts))
    return Layout(name, data, tuple(targets))


def other_layouts(layout: Layout) -> list[Layout]:
    """Return the layouts of the phantoms that this one could be mistaken for."""
    return [load_layout(name) for name in get_args(PhantomName) if name != layout.name]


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


def draw_pose(layout: Layout, tilt_deg: float, rng: np.random.Generator) -> Pose:
    """Return a random pose: one of the layout's turns plus a tilt, off-centre, up to 5 mm from the chest-wall edge."""
    turns = layout.data["turns_deg"]
    axes = turn(turns[rng.integers(len(turns))] + rng.uniform(-tilt_deg, tilt_deg))
    half = np.abs(axes) @ layout.data["size_mm"] / 2
    body_centre = np.array([rng.uniform(-4, 4), half[1] + rng.uniform(0, 5)])
    return Pose(body_centre - axes @ layout.data["body_centre_mm"], axes)


def acr_phantom(layout: Layout, pose: Pose, has_disc: bool) -> Phantom:
    """Return a phantom in a pose. ``has_disc`` lays the acrylic disc on a phantom that comes with one.

    The block is made of voxels. The objects are sheets of their exact thickness, sampled much more finely than any
    pixel.
    """
    data, (base, wax, cover) = layout.data, layout.data["layers_mm"]
    half = np.abs(pose.axes) @ data["size_mm"] / 2 + np.abs(pose.of(np.array(data["body_centre_mm"])))
    grid = seated_grid((base + wax + cover, *np.ceil(half * (2, 1) / _VOXEL_MM).astype(int)), (1, _VOXEL_MM, _VOXEL_MM))
    places = pose.back(places_of(grid))
    in_block = (np.abs(places - data["body_centre_mm"]) < np.divide(data["size_mm"], 2)).all(axis=-1)
    labels = np.repeat(in_block[None].view(np.uint8), grid.shape[0], axis=0)
    labels[base : base + wax] += (np.abs(places) < layout.wax_mm / 2).all(axis=-1)
    if cavity := data.get("cavity"):
        in_cavity = np.linalg.norm(places - cavity["at_mm"], axis=-1) < cavity["diameter_mm"] / 2
        labels[-cavity["thickness_mm"] :, in_cavity] = 0

    def around(centre_mm: Any, radius_mm: float, step_mm: float, height_mm: float) -> Grid:
        count, low = int(2 * radius_mm / step_mm) + 2, pose.of(np.array(centre_mm)) - radius_mm - step_mm
        return Grid.from_corner((1, count, count), (1, step_mm, step_mm), (height_mm - 0.5, *low))

    sheets = []
    for target in layout.targets:
        pieces = [(target.centre_mm + speck, target.size_mm) for speck in target.parts_mm]
        for centre, radius in pieces if target.kind == "specks" else [(target.centre_mm, target.reach_mm)]:
            part = around(centre, radius, _SHEET_MM[target.kind], base + wax / 2)
            thickness = target.thickness(pose.back(places_of(part)) - target.centre_mm)
            sheets.append(Sheet(Volume(thickness[None].astype(np.float32), part), target.material, _WAX))
    if has_disc and (disc := data.get("disc")):
        part = around(disc["at_mm"], disc["diameter_mm"] / 2, 0.05, grid.high_mm[0] + disc["thickness_mm"] / 2)
        inside = np.linalg.norm(pose.back(places_of(part)) - disc["at_mm"], axis=-1) < disc["diameter_mm"] / 2
        sheets.append(Sheet(Volume(inside[None] * np.float32(disc["thickness_mm"]), part), MATERIALS["pmma"], VACUUM))
    tissues = (AIR, Tissue("acrylic", MATERIALS["pmma"], "other"), Tissue("wax", _WAX, "other"))
    return Phantom(labels, grid, tissues, sheets=tuple(sheets))
