"""Images as files hold them, and their places in the world."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import replacing
from deepvct.engine.volume import MAX_VOXELS, MAX_VOXELS_A_SIDE, Grid, Volume, triple

ITK_NOTE = "ITK_FileNotes"
_UNITS_MM = {
    r"mm|millimet(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"m|met(er|re)s?": 1e3,
    r"(u|μ|\\u00b5)m|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
}


@dataclass(frozen=True, eq=False)
class World:
    """A file's world coordinates of our (z, y, x) point p are ``origin + axes @ p``, as (x, y, z) in ITK's LPS."""

    origin: np.ndarray
    axes: np.ndarray

    def from_point(self, point_mm: np.ndarray) -> "World":
        """The same world, for a frame whose zero is at this point of ours."""
        return World(self.origin + self.axes @ point_mm, self.axes)

    def plain(self) -> dict[str, Any]:
        return {"origin": self.origin.tolist(), "axes": self.axes.tolist()}

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> "World":
        return cls(np.array(data["origin"], float).reshape(3), np.array(data["axes"], float).reshape(3, 3))


OUR_WORLD = World(np.zeros(3), np.eye(3)[::-1])


def gantry_world(tube_deg: float) -> World:
    """Our frame on a patient: the nipple is anterior, and the tube this far from the vertical toward her right."""
    sine, cosine = np.round([np.sin(np.radians(tube_deg)), np.cos(np.radians(tube_deg))], 12)
    return World(np.zeros(3), np.column_stack([(-sine, 0, cosine), (cosine, 0, sine), (0, -1, 0)]) + 0.0)


def tube_angle_deg(view: str) -> float:
    """Our breasts are left ones, with the tube toward the head in CC, and otherwise medial."""
    return 0.0 if view == "CC" else 90.0


def patient_world(view: str) -> World:
    return gantry_world(tube_angle_deg(view))


@dataclass(frozen=True)
class Segment:
    """One thing that a segmentation marks."""

    number: int
    name: str = ""
    layer: int = 0
    value: int | None = None
    """Its voxels' value in that layer; None where the whole layer is its mask, or its probability."""


@dataclass(frozen=True, eq=False)
class Image:
    """A plane or a volume, in the order in which its file stores it. Brighter is more attenuating."""

    data: np.ndarray
    spacing_mm: tuple[float | None, ...]
    """For each axis of ``data``; None where the file does not say."""
    world: World | None
    """For a frame whose zero is the first voxel's centre; None where the file does not say."""
    format: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Technique, from a fixed list that names nobody."""
    remarks: tuple[str, ...] = ()
    source: str = ""
    segments: tuple[Segment, ...] = ()
    """Those that the file declares."""
    layers: tuple[np.ndarray, ...] = ()
    """Of a segmentation with several values a voxel. ``data`` then holds each voxel's segment number."""
    white: float | None = None
    """Where the values were inverted, what the stored ones were taken from."""
    is_cropped: bool = False
    """Whether its format keeps only the part that is marked, and always says where that lies."""
    stated_spacing_mm: tuple[float | None, ...] | None = None
    """The file's own, where the user's has replaced it."""

    @property
    def planes(self) -> np.ndarray:
        return self.data.reshape(-1, *self.data.shape[-2:])

    def volume(self) -> Volume:
        """Its first voxel is at zero. A single plane is 1 mm thick."""
        spacing = [step for step in self.spacing_mm if step is not None]
        if len(spacing) < self.data.ndim:
            what = "the distance between its planes" if spacing else "the size of its voxels"
            raise InputError(
                f"{self.source} does not state {what}. Give it with --spacing-mm, or spacing_mm: one number, or one "
                "for each axis in the array's order."
            )
        return Volume(self.planes, self.frame())

    def require_finite(self) -> None:
        if not np.isfinite(self.data).all():
            raise InputError(f"{self.source} holds NaN or infinite values. Replace them, for example by 0.")

    def segment(self, segment: Segment) -> np.ndarray:
        """Its mask, or its probability."""
        layer = self.layers[segment.layer] if self.layers else self.data
        return layer if segment.value is None else (layer == segment.value).view(np.uint8)

    def frame(self) -> Grid:
        """The grid of `volume`, with 1 mm for each spacing that is not known."""
        return Grid(self.planes.shape, triple([1, *(step or 1 for step in self.spacing_mm)][-3:]), (0, 0, 0))


def unit_mm(name: object) -> float | None:
    """The length of a unit that a header names, if it is a metric one."""
    return next((mm for pattern, mm in _UNITS_MM.items() if re.fullmatch(pattern, str(name).strip().casefold())), None)


def toward(axis: np.ndarray) -> str:
    """The side of the patient that an axis points to most."""
    nearest = int(np.abs(axis).argmax())
    return "RLAPIS"[2 * nearest + int(axis[nearest] > 0)]


def turned(volume: Volume, world: World, axes: np.ndarray) -> tuple[Volume, World]:
    """The same voxels, transposed and flipped to lie nearest to other axes. The first is then at zero."""
    cosines = axes.T @ world.axes
    order = list(max(permutations(range(3)), key=lambda each: np.abs(cosines[range(3), each]).sum()))
    signs = np.where(cosines[range(3), order] < 0, -1, 1)
    data, spacing = volume.data.transpose(order), np.array(volume.grid.spacing_mm)[order]
    first = world.from_point(np.array(volume.grid.origin_mm)).origin
    first = first + world.axes[:, order] @ ((signs < 0) * np.subtract(data.shape, 1) * spacing)
    data = np.flip(data, tuple(np.flatnonzero(signs < 0)))
    return Volume(data, Grid(data.shape, triple(spacing), (0, 0, 0))), World(first, world.axes[:, order] * signs)


def write_volume(path: Path, volume: Volume, world: World = OUR_WORLD, note: str = "") -> None:
    """The format follows the file's ending: NIfTI, MetaImage, NRRD, TIFF or NumPy, which alone drops the ``note``."""
    import SimpleITK as sitk

    from deepvct.engine.formats.tiff import write_tiff

    check_ending(path)
    first, data = world.from_point(np.array(volume.grid.origin_mm)), np.ascontiguousarray(volume.data)
    with replacing(path) as partial:
        if path.suffix.lower() in (".tif", ".tiff"):
            write_tiff(partial, data, volume.grid.spacing_mm, first, note)
        elif path.suffix == ".npy":
            np.save(partial, data)
        else:
            image = sitk.GetImageFromArray(data)
            image.SetSpacing(volume.grid.spacing_mm[::-1])
            image.SetOrigin(first.origin.tolist())
            image.SetDirection(world.axes[:, ::-1].ravel().tolist())
            if note:
                image.SetMetaData(ITK_NOTE, note)
            sitk.WriteImage(image, str(partial), compressionLevel=1)


def check_ending(path: Path) -> None:
    endings = (".nii.gz", ".nii", ".mha", ".nrrd", ".tif", ".tiff", ".npy")
    if not path.name.endswith(endings):
        raise InputError(f"{path} names no format that can be written. End it with one of {', '.join(endings)}.")


def check_size(source: object, shape: Sequence[int]) -> None:
    if len(shape) not in (2, 3) or 0 in shape:
        raise InputError(f"{source} has the shape {tuple(shape)}. Give a plane, or a volume of three dimensions.")
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_VOXELS_A_SIDE:
        raise InputError(
            f"{source} claims {shape_text(shape)} voxels, past the limit of {MAX_VOXELS:,} in all and "
            f"{MAX_VOXELS_A_SIDE:,} a side. Crop it, or check its header."
        )


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
