"""Images as files hold them, and their places in the world."""

import math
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
_MOST_DRIFT_VOXELS = 0.25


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


def patient_world(view: str) -> World:
    """Our frame on a left breast: the nipple is anterior, and the tube toward the head in CC, and medial in ML."""
    up, along = ((0, 0, 1), (1, 0, 0)) if view == "CC" else ((-1, 0, 0), (0, 0, 1))
    return World(np.zeros(3), np.column_stack([up, along, (0, -1, 0)]).astype(float))


@dataclass(frozen=True, eq=False)
class Image:
    """A plane or a volume, in the order in which its file stores it. Brighter is more attenuating."""

    data: np.ndarray
    spacing_mm: tuple[float | None, ...]
    """For each axis of ``data``; None where the file does not say."""
    world: World | None
    """For a frame whose zero is the first voxel's centre; None where the file does not say."""
    format: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Technique, from a fixed list that names nobody."""
    remarks: tuple[str, ...] = ()
    source: str = ""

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
        return Volume(self.planes, Grid(self.planes.shape, triple([1, *spacing][-3:]), (0, 0, 0)))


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


def placed(image: Image, grid: Grid, world: World | None) -> Volume:
    """An image in the frame of another, whose grid and world are given.

    One that does not say where it lies, or says what a writer does by default, is matched voxel for voxel.
    """
    is_default = image.world is not None and not image.world.origin.any() and (image.world.axes == OUR_WORLD.axes).all()
    fits = image.planes.shape == grid.shape
    if image.world is None or world is None or None in image.spacing_mm or (is_default and fits):
        if not fits:
            raise InputError(
                f"{image.source} has {shape_text(image.data.shape)} voxels, where {shape_text(grid.shape)} are needed, "
                "and the files do not say how they overlay. Save it on the same grid, or with its world coordinates."
            )
        return Volume(image.planes, grid)
    volume, own = turned(image.volume(), image.world, world.axes)
    drift = np.abs(world.axes.T @ own.axes - np.eye(3)) @ volume.grid.size_mm
    if (drift > _MOST_DRIFT_VOXELS * np.array(grid.spacing_mm)).any():
        raise InputError(f"{image.source} lies obliquely to the image that it belongs to. Resample it onto that image.")
    moved = volume.grid.moved(world.axes.T @ (own.origin - world.origin))
    if (moved.low_mm >= grid.high_mm).any() or (moved.high_mm <= grid.low_mm).any():
        raise InputError(
            f"{image.source} lies wholly outside the image that it belongs to. Save it with that image's origin."
        )
    return Volume(volume.data, moved)


def write_volume(path: Path, volume: Volume, world: World = OUR_WORLD, note: str = "") -> None:
    """The format follows the file's ending: NIfTI, MetaImage, NRRD, TIFF or NumPy, which alone drops the ``note``."""
    import SimpleITK as sitk

    from deepvct.engine.formats.arrays import write_tiff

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


def as_grey(source: object, data: np.ndarray) -> np.ndarray:
    """Programs save grey pictures as colour ones, whose last axis then holds equal values and perhaps an opacity."""
    colours = data[..., : 3 if data.shape[-1] > 2 else 1]
    if data.shape[-1] > 4 or data.dtype.kind == "f" or (colours != colours[..., :1]).any():
        raise InputError(f"{source} is in colour, or has several values a voxel. Save it with one grey value.")
    return np.ascontiguousarray(data[..., 0])


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
