"""The one reader of images, which every command shares, and folders of them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.arrays import read_hdf5, read_numpy
from deepvct.engine.formats.dicom import is_one_image, read_dicom
from deepvct.engine.formats.dicom_frames import is_dicom
from deepvct.engine.formats.files import contents
from deepvct.engine.formats.itk import DATA_FILE, read_itk
from deepvct.engine.formats.layers import read_layer
from deepvct.engine.formats.names import PICTURE_ENDINGS, PLANE_ENDINGS, stem_of
from deepvct.engine.formats.nifti import read_nifti
from deepvct.engine.formats.numbering import in_plane_order
from deepvct.engine.formats.pictures import read_picture
from deepvct.engine.formats.tiff import read_tiff
from deepvct.engine.formats.volumes import OUR_WORLD, Image, World, check_size, shape_text, toward, turned
from deepvct.engine.volume import Volume

Spacing = float | Sequence[float] | None
_READERS = {
    (".nii", ".nii.gz"): read_nifti,
    (".tif", ".tiff"): read_tiff,
    (".h5", ".hdf5"): read_hdf5,
    (".npy", ".npz"): read_numpy,
    PICTURE_ENDINGS: read_picture,
}
_POSSIBLE_SPACING_MM = (1e-4, 100.0)


def read_image(path: str | Path, spacing_mm: Spacing = None) -> Image:
    """A file, or a folder of planes or of one DICOM series, or a run's stored sample.

    ``spacing_mm`` is one number, which stands in for what the file does not state, or one for each axis in the array's
    order, which replace the file's.
    """
    path, given = Path(path), np.atleast_1d([] if spacing_mm is None else spacing_mm).astype(float)
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    image = _read_folder(path, len(given) > 1) if path.is_dir() else _read_file(path, len(given) > 1)
    image = _plausible(replace(image, source=str(path)))
    if image.data.dtype == bool:
        image = replace(image, data=image.data.astype(np.uint8))
    if spacing_mm is None:
        return image
    if len(given) not in (1, image.data.ndim) or not (np.isfinite(given) & (given > 0)).all():
        raise InputError(f"The spacing of {path} needs 1 or {image.data.ndim} numbers above 0. Change it.")
    filled = given if len(given) > 1 else [held or given[0] for held in image.spacing_mm]
    return replace(image, spacing_mm=tuple(map(float, filled)), stated_spacing_mm=image.spacing_mm)


def read_grey(path: str | Path, spacing_mm: Spacing = None) -> Image:
    """As `read_image`, for an image whose values are to be measured."""
    if (image := read_image(path, spacing_mm)).layers or image.segments:
        raise InputError(f"{path} is a segmentation, or has several values a voxel. Give an image of grey values.")
    return image


def _plausible(image: Image) -> Image:
    """Without a spacing that no image has, as when a header names the wrong unit. The user is then asked for it."""
    low, high = _POSSIBLE_SPACING_MM
    if not (odd := [step for step in image.spacing_mm[-2:] if step is not None and not low <= step <= high]):
        between = tuple(step if step and low <= step < np.inf else None for step in image.spacing_mm[:-2])
        return replace(image, spacing_mm=between + image.spacing_mm[-2:])
    said = f"Its header gives pixels of {odd[0]:.3g} mm, which cannot be meant, so its spacing was not used."
    return replace(image, spacing_mm=(None,) * image.data.ndim, world=None, remarks=(*image.remarks, said))


def read_volume(path: Path, spacing_mm: Spacing = None) -> tuple[Volume, World]:
    """The voxels, with their axes turned to lie nearest to the world's. The grid's first voxel is at zero."""
    image = read_image(path, spacing_mm)
    if image.data.ndim != 3:
        raise InputError(f"{path} has 2 dimensions. Give a volume of three dimensions.")
    return turned(image.volume(), image.world or OUR_WORLD, OUR_WORLD.axes)


def describe(path: str | Path, spacing_mm: Spacing = None) -> dict[str, Any]:
    """What ``deepvct info`` prints. ``shape`` and ``spacing_mm`` are in the array's order."""
    return facts_of(read_image(path, spacing_mm))


def facts_of(image: Image) -> dict[str, Any]:
    data, world = image.data, image.world
    finite = data[np.isfinite(data)] if data.dtype.kind == "f" else data
    return {
        "format": image.format,
        "shape": list(data.shape),
        "spacing_mm": list(image.spacing_mm) if image.spacing_mm[-1] else None,
        "axes_toward": world and [toward(axis) for axis in world.axes.T[-data.ndim :]],
        "origin_lps_mm": world and world.origin.tolist(),
        "type": str(data.dtype),
        "least": float(finite.min()) if finite.size else None,
        "mean": float(finite.mean(dtype=float)) if finite.size else None,
        "greatest": float(finite.max()) if finite.size else None,
        **image.metadata,
        **({"segments": _segments_of(image)} if image.segments else {}),
        "remarks": [
            *image.remarks,
            *[f"{data.size - finite.size:,} values are not finite."] * (finite.size < data.size),
        ],
    }


def _segments_of(image: Image) -> list[dict[str, Any]]:
    return [
        {"label": each.number, "name": each.name, "voxels": int(np.count_nonzero(image.segment(each) >= 0.5))}
        for each in image.segments
    ]


def holds_cases(path: Path) -> bool:
    """Whether a path is a folder of separate images, and not one image's DICOM series."""
    if not path.is_dir():
        return False
    files = list(named_images(path).values())
    return len(files) < 2 or not all(each.is_file() and is_dicom(each) for each in files) or not is_one_image(files)


def named_images(folder: Path) -> dict[str, Path]:
    """The images in a folder, each a file or a folder, by their names without endings."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Check the path.")
    found: dict[str, Path] = {}
    for path in in_order(folder):
        if path.is_dir() or is_image(path):
            if (name := stem_of(path.name)) in found:
                raise InputError(f"{folder} holds both {found[name].name} and {path.name}. Remove one.")
            found[name] = path
    return found


def is_image(path: Path) -> bool:
    return stem_of(path.name) != path.name or is_dicom(path)


def in_order(folder: Path) -> list[Path]:
    """What is not hidden, with 2 before 10."""

    def key(path: Path) -> list[Any]:
        return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path.name.lower()))]

    return sorted((path for path in contents(folder) if not path.name.startswith(".")), key=key)


def files_of(path: Path) -> list[Path]:
    """The files that hold an image or a model: a folder's, or a file and the data beside its header."""
    if path.is_dir():
        return [each for each in in_order(path) if each.is_file()]
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() == ".hdr":
        return [each for each in (path, path.with_suffix(".img")) if each.is_file()]
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return [path]
    with path.open("rb") as stream:
        named = re.search(DATA_FILE, stream.read(10**6))
    name = named[1].decode(errors="replace") if named else ""
    return [each for each in (path, path.parent / name, path.parent / f"{name}.gz") if each.is_file()]


def content_hash(path: Path) -> str:
    total = hashlib.sha256()
    for file in files_of(path):
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def _read_file(path: Path, has_spacing: bool = False) -> Image:
    if is_dicom(path):
        return read_dicom([path], path, has_spacing)
    return next((read for endings, read in _READERS.items() if path.name.lower().endswith(endings)), read_itk)(path)


def _read_folder(folder: Path, has_spacing: bool) -> Image:
    if (folder / "image" / "zarr.json").is_file():
        held = read_layer(folder, "image")
        return Image(held.data, held.grid.spacing_mm, OUR_WORLD.from_point(np.array(held.grid.origin_mm)), "sample")
    files = files_of(folder)
    if series := [path for path in files if is_dicom(path)]:
        return read_dicom(series, folder, has_spacing)
    if not (chosen := [path for path in files if path.suffix.lower() in PLANE_ENDINGS]):
        raise InputError(f"{folder} holds no DICOM series and no TIFF, PNG or NumPy planes. Choose a file in it.")
    chosen, remarks = in_plane_order(folder, chosen)
    first = _read_file(chosen[0])
    check_size(folder, (len(chosen), *first.data.shape[-2:]))
    planes = [first, *map(_read_file, chosen[1:])]
    for path, plane in zip(chosen, planes, strict=True):
        if plane.data.shape != first.data.shape[-2:] or plane.layers:
            raise InputError(
                f"{path} has {shape_text(plane.data.shape)} values, so it is not a plane like the first in its folder. "
                "Keep planes of one size alone in a folder, or choose one file."
            )
    remarks += [
        f"Skipped {path.name}, which is not an image." for path in files if path.suffix.lower() not in PLANE_ENDINGS
    ]
    segments = {each.number: each for plane in planes for each in plane.segments}
    return replace(
        first,
        data=np.stack([plane.data for plane in planes]),
        spacing_mm=(None, *first.spacing_mm),
        world=None,
        format=f"{first.format} folder",
        remarks=tuple(remarks),
        segments=tuple(segments.values()),
    )
