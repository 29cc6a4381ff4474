"""The image reader that every command shares, and helpers for folders of images."""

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
    """Read a 2D or 3D image with its spacing, world coordinates and acquisition metadata.

    Parameters
    ----------
    path : str or Path
        A DICOM, NIfTI, MetaImage, NRRD, TIFF, HDF5, NumPy or picture file (such as PNG or JPEG), a folder of numbered
        planes or of one DICOM series, or a run's stored sample.
    spacing_mm : float or sequence of float, optional
        The voxel size in mm. One number fills in each axis for which the file states none. One number for each axis,
        in the array's order, replaces the file's spacing.

    Returns
    -------
    Image
        Its ``data`` is (rows, columns) or (planes, rows, columns), in the file's units. Its ``spacing_mm`` has an
        entry for each axis, which is None if unknown. Its ``world`` maps positions to LPS coordinates in mm, or is
        None. Its ``metadata`` holds the technique, and its ``remarks`` say what was assumed or skipped.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or not an image, or if the spacing is invalid.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/scan.npy", np.zeros((4, 6, 8), np.float32))
    ...     image = read_image(f"{folder}/scan.npy", spacing_mm=(1.0, 0.1, 0.1))
    >>> image.data.shape, image.spacing_mm
    ((4, 6, 8), (1.0, 0.1, 0.1))
    """
    path, user_spacing = Path(path), np.atleast_1d([] if spacing_mm is None else spacing_mm).astype(float)
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    image = _read_folder(path, len(user_spacing) > 1) if path.is_dir() else _read_file(path, len(user_spacing) > 1)
    image = _plausible(replace(image, source=str(path)))
    if image.data.dtype == bool:
        image = replace(image, data=image.data.astype(np.uint8))
    if spacing_mm is None:
        return image
    if len(user_spacing) not in (1, image.data.ndim) or not (np.isfinite(user_spacing) & (user_spacing > 0)).all():
        raise InputError(f"The spacing of {path} needs 1 or {image.data.ndim} numbers above 0. Change it.")
    filled = user_spacing if len(user_spacing) > 1 else [stated or user_spacing[0] for stated in image.spacing_mm]
    return replace(image, spacing_mm=tuple(map(float, filled)), stated_spacing_mm=image.spacing_mm)


def read_grey(path: str | Path, spacing_mm: Spacing = None) -> Image:
    """Return the result of `read_image` for an image whose values will be measured, rejecting segmentations."""
    if (image := read_image(path, spacing_mm)).layers or image.segments:
        raise InputError(f"{path} is a segmentation, or has several values a voxel. Give an image of grey values.")
    return image


def _plausible(image: Image) -> Image:
    """Return the image without an impossible spacing, as from a header with the wrong unit. The user must give it."""
    low, high = _POSSIBLE_SPACING_MM
    if not (implausible := [step for step in image.spacing_mm[-2:] if step is not None and not low <= step <= high]):
        between = tuple(step if step and low <= step < np.inf else None for step in image.spacing_mm[:-2])
        return replace(image, spacing_mm=between + image.spacing_mm[-2:])
    remark = f"Its header gives pixels of {implausible[0]:.3g} mm, which cannot be meant, so its spacing was not used."
    return replace(image, spacing_mm=(None,) * image.data.ndim, world=None, remarks=(*image.remarks, remark))


def read_volume(path: Path, spacing_mm: Spacing = None) -> tuple[Volume, World]:
    """Return a 3D image as a `Volume` and its `World`, transposed and flipped to lie nearest to the world's axes.

    The centre of the grid's first voxel is at zero.
    """
    image = read_image(path, spacing_mm)
    if image.data.ndim != 3:
        raise InputError(f"{path} has 2 dimensions. Give a volume of three dimensions.")
    return turned(image.volume(), image.world or OUR_WORLD, OUR_WORLD.axes)


def describe(path: str | Path, spacing_mm: Spacing = None) -> dict[str, Any]:
    """Read an image and return the summary that ``deepvct info`` prints.

    Parameters
    ----------
    path : str or Path
        Any file or folder that `read_image` accepts.
    spacing_mm : float or sequence of float, optional
        The voxel size in mm: one number for any axis that the file does not state, or one for each axis in the
        array's order, which replace the file's.

    Returns
    -------
    dict
        Plain values under these keys, together with the technique that the file states, such as ``kvp`` and ``mas``:

        - ``format`` and ``type``: the file format and the NumPy data type.
        - ``shape`` and ``spacing_mm``: lists in the array's order. The spacing is None if the pixel size is unknown.
        - ``axes_toward``: the patient direction (R, L, A, P, I or S) of each axis, or None if unknown.
        - ``origin_lps_mm``: the (x, y, z) centre of the first voxel in LPS coordinates, or None if unknown.
        - ``least``, ``mean`` and ``greatest``: statistics of the finite values, in the file's units, or None.
        - ``segments``, only if the file declares any: the ``label``, ``name`` and number of ``voxels`` of each.
        - ``remarks``: sentences on what was assumed or skipped, and on any values that are not finite.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/plane.npy", np.arange(6).reshape(2, 3))
    ...     summary = describe(f"{folder}/plane.npy", spacing_mm=0.1)
    >>> summary["shape"], summary["spacing_mm"], summary["mean"]
    ([2, 3], [0.1, 0.1], 2.5)
    """
    return facts_of(read_image(path, spacing_mm))


def facts_of(image: Image) -> dict[str, Any]:
    """Return the dictionary that `describe` documents, for an image that has already been read."""
    data, world = image.data, image.world
    finite = data[np.isfinite(data)] if data.dtype.kind == "f" else data
    remarks = list(image.remarks)
    if finite.size < data.size:
        remarks.append(f"{data.size - finite.size:,} values are not finite.")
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
        "remarks": remarks,
    }


def _segments_of(image: Image) -> list[dict[str, Any]]:
    return [
        {"label": segment.number, "name": segment.name, "voxels": int(np.count_nonzero(image.segment(segment) >= 0.5))}
        for segment in image.segments
    ]


def holds_cases(path: Path) -> bool:
    """Return whether a path is a folder of separate images, rather than a file or the DICOM series of one image."""
    if not path.is_dir():
        return False
    files = list(named_images(path).values())
    return len(files) < 2 or not all(file.is_file() and is_dicom(file) for file in files) or not is_one_image(files)


def named_images(folder: Path) -> dict[str, Path]:
    """Return the path of each image file or subfolder in a folder, keyed by its name without the extension."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Check the path.")
    images: dict[str, Path] = {}
    for path in in_order(folder):
        if path.is_dir() or is_image(path):
            if (name := stem_of(path.name)) in images:
                raise InputError(f"{folder} holds both {images[name].name} and {path.name}. Remove one.")
            images[name] = path
    return images


def is_image(path: Path) -> bool:
    """Return whether a file has a known image extension or is DICOM."""
    return stem_of(path.name) != path.name or is_dicom(path)


def in_order(folder: Path) -> list[Path]:
    """Return a folder's entries, except hidden ones, in natural order, so that 2 comes before 10."""

    def key(path: Path) -> list[Any]:
        return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path.name.lower()))]

    return sorted((path for path in contents(folder) if not path.name.startswith(".")), key=key)


def files_of(path: Path) -> list[Path]:
    """Return the files that make up an image or a model: those in a folder, or a file and any detached data file."""
    if path.is_dir():
        return [file for file in in_order(path) if file.is_file()]
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() == ".hdr":
        return [file for file in (path, path.with_suffix(".img")) if file.is_file()]
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return [path]
    with path.open("rb") as stream:
        match = re.search(DATA_FILE, stream.read(10**6))
    name = match[1].decode(errors="replace") if match else ""
    return [file for file in (path, path.parent / name, path.parent / f"{name}.gz") if file.is_file()]


def content_hash(path: Path) -> str:
    """Return a hexadecimal SHA-256 hash of the contents of `files_of` the path. File names are not hashed."""
    digest = hashlib.sha256()
    for file in files_of(path):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _read_file(path: Path, has_spacing: bool = False) -> Image:
    if is_dicom(path):
        return read_dicom([path], path, has_spacing)
    return next((read for endings, read in _READERS.items() if path.name.lower().endswith(endings)), read_itk)(path)


def _read_folder(folder: Path, has_spacing: bool) -> Image:
    if (folder / "image" / "zarr.json").is_file():
        volume = read_layer(folder, "image")
        return Image(
            volume.data, volume.grid.spacing_mm, OUR_WORLD.from_point(np.array(volume.grid.origin_mm)), "sample"
        )
    files = files_of(folder)
    if series := [path for path in files if is_dicom(path)]:
        return read_dicom(series, folder, has_spacing)
    if not (plane_paths := [path for path in files if path.suffix.lower() in PLANE_ENDINGS]):
        raise InputError(f"{folder} holds no DICOM series and no TIFF, PNG or NumPy planes. Choose a file in it.")
    plane_paths, remarks = in_plane_order(folder, plane_paths)
    first = _read_file(plane_paths[0])
    check_size(folder, (len(plane_paths), *first.data.shape[-2:]))
    planes = [first, *map(_read_file, plane_paths[1:])]
    for path, plane in zip(plane_paths, planes, strict=True):
        if plane.data.shape != first.data.shape[-2:] or plane.layers:
            raise InputError(
                f"{path} has {shape_text(plane.data.shape)} values, so it is not a plane like the first in its folder. "
                "Keep planes of one size alone in a folder, or choose one file."
            )
    remarks += [
        f"Skipped {path.name}, which is not an image." for path in files if path.suffix.lower() not in PLANE_ENDINGS
    ]
    segments = {segment.number: segment for plane in planes for segment in plane.segments}
    return replace(
        first,
        data=np.stack([plane.data for plane in planes]),
        spacing_mm=(None, *first.spacing_mm),
        world=None,
        format=f"{first.format} folder",
        remarks=tuple(remarks),
        segments=tuple(segments.values()),
    )
