"""A reader for MetaImage and NRRD files, including 3D Slicer's segmentations, using SimpleITK."""

import codecs
import gzip
import math
import re
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.channels import check_shape, class_axis, from_channels, from_colours, from_layers
from deepvct.engine.formats.inflation import check_claim, check_stream
from deepvct.engine.formats.notes import read_note
from deepvct.engine.formats.volumes import ITK_NOTE, Image, Segment, World, unit_mm

_HEADER_BYTES = 10**6
_STATES_SPACING = {
    "Meta": rb"(?m)^\s*Element(Spacing|Size)\s*=",
    "Nrrd": rb"(?m)^(space directions:.*\(|spacings:.*\d)",
}
DATA_FILE = rb"(?m)^\s*(?:ElementDataFile\s*=|data ?file:)\s*(.*?)\s*$"
_HEADER_ENDS = {"Meta": rb"ElementDataFile.*\n?", "Nrrd": rb"\r?\n\r?\n|\Z"}
_IS_PACKED = rb"(?im)^\s*(CompressedData\s*=\s*true|encoding:\s*gz)"
_UNITS = rb"(?m)^\s*(?:(?:space )?units:|DistanceUnits\s*=)(.*)$"
_KINDS = {".mha": "Meta", ".mhd": "Meta", ".nrrd": "Nrrd", ".nhdr": "Nrrd"}
_NAMES = {"Nifti": "Analyze", "Nrrd": "NRRD", "Meta": "MetaImage"}


def read_itk(path: Path) -> Image:
    """Read a MetaImage or NRRD file, or another format that SimpleITK recognises, as an `Image`."""
    import SimpleITK as sitk

    reader, ending = sitk.ImageFileReader(), path.suffix.lower()
    try:
        kind = _KINDS.get(ending) or reader.GetImageIOFromFileName(str(path)).removesuffix("ImageIO")
        if kind in ("", "GDCM"):
            raise InputError(
                f"{path} is no image of a known format, or its header is damaged. Save it as NIfTI or TIFF."
            )
        header = _header(path, kind)
        data_path = _data_file(path, header)
        with tempfile.TemporaryDirectory() as folder:
            reader.SetImageIO(f"{kind}ImageIO")
            reader.SetFileName(
                str(path if data_path == path else _tidied(header, data_path, Path(folder) / f"header{ending}"))
            )
            reader.ReadImageInformation()
            check_shape(path, reader.GetSize()[::-1])
            _check_data(path, header, data_path, _stated_bytes(reader), reader.GetSize())
            itk_image = reader.Execute()
    except RuntimeError as error:
        cause = re.sub(r"^.*?ERROR: (\w+\(\w+\): )?", "", str(error), flags=re.DOTALL).splitlines()[0]
        raise InputError(
            f"{path} cannot be read as an image: {cause}. Check that it is whole, and its format."
        ) from None
    notes = {key: itk_image.GetMetaData(key) for key in itk_image.GetMetaDataKeys()}
    image = Image(
        sitk.GetArrayFromImage(itk_image), (None,) * min(itk_image.GetDimension(), 3), None, _NAMES.get(kind, kind)
    )
    # SimpleITK reports a spacing of 1 mm for a file that states none.
    if kind not in ("PNG", "JPEG", "BMP", "TIFF") and re.search(_STATES_SPACING.get(kind, b""), header):
        image = _located(path, replace(image, metadata=read_note(notes.get(ITK_NOTE))), itk_image, header)
    return _with_segments(path, image, itk_image.GetNumberOfComponentsPerPixel(), notes)


def _header(path: Path, kind: str) -> bytes:
    with path.open("rb") as stream:
        start = stream.read(_HEADER_BYTES)
    if path.suffix.lower() in (".mhd", ".nhdr") and not re.search(rb"=\s*LOCAL", start):
        return b"".join(
            line.rstrip() + b"\n" for line in start.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()
        )
    end = re.search(_HEADER_ENDS[kind], start) if kind in _HEADER_ENDS else None
    return start[: end.end()] if end else b""


def _located(path: Path, image: Image, itk_image: Any, header: bytes) -> Image:
    """Return the image with its spacing and world in mm. SimpleITK itself ignores the unit that the header names."""
    count, line = len(image.spacing_mm), re.search(_UNITS, header)
    names = re.findall(r'[^\s"]+', line[1].decode(errors="replace")) if line else []
    units = [unit_mm(name) for name in names if name != "?"] or [1.0]
    if None in units:
        return replace(image, remarks=(f"Its spacing is in '{names[units.index(None)]}', and was not used.",))
    scales, origin, axes = np.resize(np.array(units, float), count), np.zeros(3), np.eye(3)
    steps = (
        np.reshape(itk_image.GetDirection(), (itk_image.GetDimension(),) * 2)[:count, :count]
        * itk_image.GetSpacing()[:count]
    )
    spacing = np.linalg.norm(steps := scales[:, None] * steps, axis=0)
    origin[:count], axes[:count, :count] = scales * itk_image.GetOrigin()[:count], steps / spacing
    if np.abs(axes.T @ axes - np.eye(3)).max() > np.radians(1):
        raise InputError(f"The axes of {path} are sheared, as by a tilted gantry. Resample it onto a plain grid.")
    spacing = scales * itk_image.GetSpacing()[:count] if np.ptp(scales) == 0 else spacing
    return replace(image, spacing_mm=tuple(spacing[::-1].tolist()), world=World(origin, axes[:, ::-1]))


def _with_segments(path: Path, image: Image, components: int, notes: dict[str, str]) -> Image:
    data = image.data
    if segments := _slicer_segments(notes):
        layers = list(np.moveaxis(data, -1, 0)) if components > 1 else list(data) if data.ndim == 4 else [data]
        if max(segment.layer for segment in segments) >= len(layers):
            raise InputError(f"{path} lacks a layer that its header names. Save the segmentation again.")
        return from_layers(replace(image, is_cropped=True), layers, segments)
    if components > 1 and data.ndim > 4:
        raise InputError(f"{path} has {data.ndim} axes. Give a plane, or a volume of three dimensions.")
    if components in (3, 4) and data.dtype.kind == "u" and data.max() > 1 and (data[..., :3] == data[..., :1]).all():
        return from_colours(path, image)
    if components > 1:
        return from_channels(path, image, -1)
    return from_channels(path, image, class_axis(data, 0)) if data.ndim == 4 else image


def _slicer_segments(notes: dict[str, str]) -> list[Segment]:
    """Return the segments in a 3D Slicer header, numbered by their label values.

    If label values are missing or repeat across layers, as before Slicer 4.11, the segments are numbered in order.
    """
    count = sum(bool(re.fullmatch(r"Segment\d+_Name", key)) for key in notes)
    try:
        values = [int(notes[key]) if (key := f"Segment{k}_LabelValue") in notes else None for k in range(count)]
        layers = [int(notes.get(f"Segment{k}_Layer", 0 if values[k] else k)) for k in range(count)]
    except ValueError:
        return []
    numbers = values if all(values) and len(set(values)) == count else range(1, count + 1)
    return [Segment(numbers[k] or 0, notes.get(f"Segment{k}_Name", ""), layers[k], values[k]) for k in range(count)]


def _stated_bytes(reader: Any) -> int:
    import SimpleITK as sitk

    component_bytes = sitk.Image([1, 1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    return math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * component_bytes


def _data_file(path: Path, header: bytes) -> Path:
    """Return the data file that a header names, or ``path`` itself if the data is inline or in a list of files."""
    name = match[1].decode(errors="replace") if (match := re.search(DATA_FILE, header)) else "LOCAL"
    if name.upper().startswith(("LOCAL", "LIST")) or "%" in name:
        return path
    if (
        data := next((file for file in (path.parent / name, path.parent / f"{name}.gz") if file.is_file()), None)
    ) is None:
        raise InputError(
            f"{path} names the data file '{name}', which is missing. Put it, or its .gz, beside the header."
        )
    return data


def _is_packed_unsaid(header: bytes, data: Path) -> bool:
    """Return whether the data is gzipped although the header does not say so, which is how VICTRE writes it."""
    return data.suffix.lower() == ".gz" and not re.search(_IS_PACKED, header) and not header.startswith(b"NRRD")


def _tidied(header: bytes, data: Path, target: Path) -> Path:
    """Write a copy of a detached header that SimpleITK accepts, however an editor saved it, and return its path."""
    lines = [line for line in header.splitlines() if not re.match(DATA_FILE, line)]
    if _is_packed_unsaid(header, data):
        lines = [*(line for line in lines if b"CompressedData" not in line), b"CompressedData = True"]
    lines.append((b"data file: " if header.startswith(b"NRRD") else b"ElementDataFile = ") + bytes(data.absolute()))
    target.write_bytes(b"\n".join([*lines, b""]))
    return target


def _check_data(path: Path, header: bytes, data: Path, expected: int, sizes: tuple[int, ...]) -> None:
    """Check the data's size in bytes. The MetaImage reader silently scrambles a volume whose data file is too long."""
    data = path.with_suffix(".img") if path.suffix == ".hdr" and path.with_suffix(".img").is_file() else data
    check_claim(path, expected, data.stat().st_size)
    if re.search(_IS_PACKED, header):
        check_stream(data, len(header) if data == path else 0, expected)
    elif data != path and not re.search(rb"(?m)^NRRD|^\s*HeaderSize\s*=\s*-?[1-9]", header):
        actual = _expanded_bytes(data, expected) if _is_packed_unsaid(header, data) else data.stat().st_size
        if actual < expected or (actual > expected and header):
            raise InputError(
                f"{data} holds {'more' if actual > expected else f'{actual:,}'} bytes, but {path.name} describes "
                f"{expected:,} ({' x '.join(map(str, sizes))} voxels). Check DimSize, ElementType and the file."
            )


def _expanded_bytes(path: Path, limit: int) -> int:
    """Return the decompressed size of a gzip file in bytes. Counting stops soon after ``limit``."""
    total = 0
    try:
        with gzip.open(path) as stream:
            while total <= limit and (block := stream.read(2**24)):
                total += len(block)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
    return total
