"""Images as they are stored in files, their world coordinates, and the volume writer."""

import json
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
from deepvct.engine.volume import MAX_VOXELS, MAX_VOXELS_A_SIDE, Grid, Triple, Volume, triple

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
    """A map from our (z, y, x) point p to a file's world point ``origin + axes @ p``, as (x, y, z) mm in ITK's LPS."""

    origin: np.ndarray
    axes: np.ndarray

    def from_point(self, point_mm: np.ndarray) -> "World":
        """Return the same map for a frame whose zero is at ``point_mm``, a (z, y, x) point in this frame."""
        return World(self.origin + self.axes @ point_mm, self.axes)

    def plain(self) -> dict[str, Any]:
        """Return the origin and the axes as lists that can be written as JSON."""
        return {"origin": self.origin.tolist(), "axes": self.axes.tolist()}

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> "World":
        """Rebuild a world from the dictionary that `plain` returns."""
        return cls(np.array(data["origin"], float).reshape(3), np.array(data["axes"], float).reshape(3, 3))


OUR_WORLD = World(np.zeros(3), np.eye(3)[::-1])


def gantry_world(tube_deg: float) -> World:
    """Return our frame's world on a patient, with the nipple anterior and the tube ``tube_deg`` toward her right.

    The angle is measured from the vertical.
    """
    sine, cosine = np.round([np.sin(np.radians(tube_deg)), np.cos(np.radians(tube_deg))], 12)
    return World(np.zeros(3), np.column_stack([(-sine, 0, cosine), (cosine, 0, sine), (0, -1, 0)]) + 0.0)


def tube_angle_deg(view: str, side: str = "left") -> float:
    """Return the tube's angle from the vertical. It is cranial in CC, and is otherwise taken to be medial."""
    return 0.0 if view in ("CC", "hanging") else 90.0 if side == "left" else -90.0


def patient_world(view: str, side: str = "left") -> World:
    """Return our frame's world on a patient for a view such as "CC"."""
    return gantry_world(tube_angle_deg(view, side))


@dataclass(frozen=True)
class Segment:
    """One structure that a segmentation marks."""

    number: int
    name: str = ""
    layer: int = 0
    value: int | None = None
    """The value of its voxels in that layer, or None if the whole layer is its mask or probability map."""


@dataclass(frozen=True, eq=False)
class Image:
    """A plane or a volume, with its axes in the order in which its file stores them. Brighter is more attenuating."""

    data: np.ndarray
    spacing_mm: tuple[float | None, ...]
    """The voxel size along each axis of ``data``, or None for an axis where the file does not state it."""
    world: World | None
    """The world of a frame whose zero is the first voxel's centre, or None if the file does not state it."""
    format: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """The acquisition technique, limited to a fixed list of fields that identify nobody."""
    remarks: tuple[str, ...] = ()
    source: str = ""
    segments: tuple[Segment, ...] = ()
    """The segments that the file declares."""
    layers: tuple[np.ndarray, ...] = ()
    """The layers of a segmentation with several values per voxel. ``data`` then holds each voxel's segment number."""
    white: float | None = None
    """If the values were inverted, the value from which the stored ones were subtracted."""
    is_cropped: bool = False
    """Whether the format stores only the marked region, and always states its position."""
    stated_spacing_mm: tuple[float | None, ...] | None = None
    """The spacing that the file states, kept when the user gives one."""

    @property
    def planes(self) -> np.ndarray:
        """The data as (planes, rows, columns), also for a 2D image."""
        return self.data.reshape(-1, *self.data.shape[-2:])

    def volume(self) -> Volume:
        """Return the image as a `Volume` whose first voxel is at zero, or raise `InputError` if a spacing is unknown.

        A single plane is 1 mm thick.
        """
        spacing = [step for step in self.spacing_mm if step is not None]
        if len(spacing) < self.data.ndim:
            what = "the distance between its planes" if spacing else "the size of its voxels"
            raise InputError(
                f"{self.source} does not state {what}. Give it with --spacing-mm, or spacing_mm: one number, or one "
                "for each axis in the array's order."
            )
        return Volume(self.planes, self.frame())

    def require_finite(self) -> None:
        """Raise `InputError` if any value is NaN or infinite."""
        if not np.isfinite(self.data).all():
            raise InputError(f"{self.source} holds NaN or infinite values. Replace them, for example by 0.")

    def segment(self, segment: Segment) -> np.ndarray:
        """Return a segment's mask or probability map, with the shape of ``data``."""
        layer = self.layers[segment.layer] if self.layers else self.data
        return layer if segment.value is None else (layer == segment.value).view(np.uint8)

    def frame(self) -> Grid:
        """Return the grid of `volume`, with 1 mm for each spacing that is unknown."""
        return Grid(self.planes.shape, triple([1, *(step or 1 for step in self.spacing_mm)][-3:]), (0, 0, 0))


def unit_mm(name: object) -> float | None:
    """Return the length in mm of a unit that a header names, or None if it is not a known metric unit."""
    return next((mm for pattern, mm in _UNITS_MM.items() if re.fullmatch(pattern, str(name).strip().casefold())), None)


def toward(axis: np.ndarray) -> str:
    """Return the letter (R, L, A, P, I or S) of the patient direction nearest to a (3,) vector in LPS."""
    nearest = int(np.abs(axis).argmax())
    return "RLAPIS"[2 * nearest + int(axis[nearest] > 0)]


def turned(volume: Volume, world: World, axes: np.ndarray) -> tuple[Volume, World]:
    """Return the volume transposed and flipped to lie nearest to the (3, 3) ``axes``, and its new world.

    No voxel is resampled. The first voxel of the result is at zero.
    """
    cosines = axes.T @ world.axes
    order = list(max(permutations(range(3)), key=lambda permutation: np.abs(cosines[range(3), permutation]).sum()))
    signs = np.where(cosines[range(3), order] < 0, -1, 1)
    data, spacing = volume.data.transpose(order), np.array(volume.grid.spacing_mm)[order]
    first = world.from_point(np.array(volume.grid.origin_mm)).origin
    first = first + world.axes[:, order] @ ((signs < 0) * np.subtract(data.shape, 1) * spacing)
    data = np.flip(data, tuple(np.flatnonzero(signs < 0)))
    return Volume(data, Grid(data.shape, triple(spacing), (0, 0, 0))), World(first, world.axes[:, order] * signs)


def write_volume(path: Path, volume: Volume, world: World = OUR_WORLD, note: str = "") -> None:
    """Write a volume as NIfTI, MetaImage, NRRD, TIFF or NumPy, according to the file's extension.

    Every format but NumPy also stores the spacing, the world and the ``note``.
    """
    import SimpleITK as sitk

    check_ending(path)
    first, data = world.from_point(np.array(volume.grid.origin_mm)), np.ascontiguousarray(volume.data)
    with replacing(path) as partial:
        if path.suffix.lower() in (".tif", ".tiff"):
            _write_tiff(partial, data, volume.grid.spacing_mm, first, note)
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


def _write_tiff(path: Path, data: np.ndarray, spacing_mm: Triple, world: World, note: str = "") -> None:
    """Write a (z, y, x) array as an ImageJ stack, with extra metadata lines for the world and the note."""
    import tifffile

    notes = {"axes": "ZYX", "unit": "mm", "spacing": spacing_mm[0], "world": json.dumps(world.plain())}
    if note:
        notes["note"] = note
    tifffile.imwrite(path, data, imagej=True, resolution=(1 / spacing_mm[2], 1 / spacing_mm[1]), metadata=notes)


def check_ending(path: Path) -> None:
    """Raise `InputError` unless `write_volume` supports the path's extension."""
    endings = (".nii.gz", ".nii", ".mha", ".nrrd", ".tif", ".tiff", ".npy")
    if not path.name.endswith(endings):
        raise InputError(f"{path} names no format that can be written. End it with one of {', '.join(endings)}.")


def check_size(source: object, shape: Sequence[int]) -> None:
    """Raise `InputError` unless a shape is 2D or 3D, not empty, and within the limits on the number of voxels."""
    if len(shape) not in (2, 3) or 0 in shape:
        raise InputError(f"{source} has the shape {tuple(shape)}. Give a plane, or a volume of three dimensions.")
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_VOXELS_A_SIDE:
        raise InputError(
            f"{source} claims {shape_text(shape)} voxels, past the limit of {MAX_VOXELS:,} in all and "
            f"{MAX_VOXELS_A_SIDE:,} a side. Crop it, or check its header."
        )


def shape_text(shape: Sequence[int]) -> str:
    """Return a shape as text for messages, such as "40 x 512 x 512"."""
    return " x ".join(map(str, shape))
