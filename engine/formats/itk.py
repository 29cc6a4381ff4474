"""MetaImage and NRRD files, 3D Slicer's segmentations among them, through SimpleITK."""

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
    import SimpleITK as sitk

    reader, ending = sitk.ImageFileReader(), path.suffix.lower()
    try:
        kind = _KINDS.get(ending) or reader.GetImageIOFromFileName(str(path)).removesuffix("ImageIO")
        if kind in ("", "GDCM"):
            raise InputError(
                f"{path} is no image of a known format, or its header is damaged. Save it as NIfTI or TIFF."
            )
        header = _header(path, kind)
        data = _data_file(path, header)
        with tempfile.TemporaryDirectory() as folder:
            reader.SetImageIO(f"{kind}ImageIO")
            reader.SetFileName(str(path if data == path else _tidied(header, data, Path(folder) / f"header{ending}")))
            reader.ReadImageInformation()
            check_shape(path, reader.GetSize()[::-1])
            _check_data(path, header, data, _stated_bytes(reader), reader.GetSize())
            held = reader.Execute()
    except RuntimeError as error:
        cause = re.sub(r"^.*?ERROR: (\w+\(\w+\): )?", "", str(error), flags=re.DOTALL).splitlines()[0]
        raise InputError(
            f"{path} cannot be read as an image: {cause}. Check that it is whole, and its format."
        ) from None
    notes = {key: held.GetMetaData(key) for key in held.GetMetaDataKeys()}
    image = Image(sitk.GetArrayFromImage(held), (None,) * min(held.GetDimension(), 3), None, _NAMES.get(kind, kind))
    # SimpleITK answers 1 mm for a file that says nothing.
    if kind not in ("PNG", "JPEG", "BMP", "TIFF") and re.search(_STATES_SPACING.get(kind, b""), header):
        image = _located(path, replace(image, metadata=read_note(notes.get(ITK_NOTE))), held, header)
    return _with_segments(path, image, held.GetNumberOfComponentsPerPixel(), notes)


def _header(path: Path, kind: str) -> bytes:
    with path.open("rb") as stream:
        start = stream.read(_HEADER_BYTES)
    if path.suffix.lower() in (".mhd", ".nhdr") and not re.search(rb"=\s*LOCAL", start):
        return b"".join(
            line.rstrip() + b"\n" for line in start.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()
        )
    end = re.search(_HEADER_ENDS[kind], start) if kind in _HEADER_ENDS else None
    return start[: end.end()] if end else b""


def _located(path: Path, image: Image, held: Any, header: bytes) -> Image:
    """SimpleITK takes every length as mm, whatever unit the header names."""
    count, line = len(image.spacing_mm), re.search(_UNITS, header)
    names = re.findall(r'[^\s"]+', line[1].decode(errors="replace")) if line else []
    units = [unit_mm(name) for name in names if name != "?"] or [1.0]
    if None in units:
        return replace(image, remarks=(f"Its spacing is in '{names[units.index(None)]}', and was not used.",))
    scales, origin, axes = np.resize(np.array(units, float), count), np.zeros(3), np.eye(3)
    steps = np.reshape(held.GetDirection(), (held.GetDimension(),) * 2)[:count, :count] * held.GetSpacing()[:count]
    spacing = np.linalg.norm(steps := scales[:, None] * steps, axis=0)
    origin[:count], axes[:count, :count] = scales * held.GetOrigin()[:count], steps / spacing
    if np.abs(axes.T @ axes - np.eye(3)).max() > np.radians(1):
        raise InputError(f"The axes of {path} are sheared, as by a tilted gantry. Resample it onto a plain grid.")
    spacing = scales * held.GetSpacing()[:count] if np.ptp(scales) == 0 else spacing
    return replace(image, spacing_mm=tuple(spacing[::-1].tolist()), world=World(origin, axes[:, ::-1]))


def _with_segments(path: Path, image: Image, components: int, notes: dict[str, str]) -> Image:
    data = image.data
    if segments := _slicer_segments(notes):
        layers = list(np.moveaxis(data, -1, 0)) if components > 1 else list(data) if data.ndim == 4 else [data]
        if max(each.layer for each in segments) >= len(layers):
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
    """Numbered by their label values; or in their order, where layers use the same ones, as before Slicer 4.11."""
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

    each = sitk.Image([1, 1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    return math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * each


def _data_file(path: Path, header: bytes) -> Path:
    """The one file that a header names; or else the header's own, as also for a list of files."""
    name = named[1].decode(errors="replace") if (named := re.search(DATA_FILE, header)) else "LOCAL"
    if name.upper().startswith(("LOCAL", "LIST")) or "%" in name:
        return path
    if (
        data := next((each for each in (path.parent / name, path.parent / f"{name}.gz") if each.is_file()), None)
    ) is None:
        raise InputError(
            f"{path} names the data file '{name}', which is missing. Put it, or its .gz, beside the header."
        )
    return data


def _is_packed_unsaid(header: bytes, data: Path) -> bool:
    """VICTRE compresses its data files, and leaves their headers saying that they are plain."""
    return data.suffix.lower() == ".gz" and not re.search(_IS_PACKED, header) and not header.startswith(b"NRRD")


def _tidied(header: bytes, data: Path, target: Path) -> Path:
    """A copy of a detached header that its reader takes, however an editor saved it."""
    lines = [line for line in header.splitlines() if not re.match(DATA_FILE, line)]
    if _is_packed_unsaid(header, data):
        lines = [*(line for line in lines if b"CompressedData" not in line), b"CompressedData = True"]
    lines.append((b"data file: " if header.startswith(b"NRRD") else b"ElementDataFile = ") + bytes(data.absolute()))
    target.write_bytes(b"\n".join([*lines, b""]))
    return target


def _check_data(path: Path, header: bytes, data: Path, wanted: int, sizes: tuple[int, ...]) -> None:
    """MetaImage's own reader takes a data file that is too long without a word, and scrambles the volume."""
    data = path.with_suffix(".img") if path.suffix == ".hdr" and path.with_suffix(".img").is_file() else data
    check_claim(path, wanted, data.stat().st_size)
    if re.search(_IS_PACKED, header):
        check_stream(data, len(header) if data == path else 0, wanted)
    elif data != path and not re.search(rb"(?m)^NRRD|^\s*HeaderSize\s*=\s*-?[1-9]", header):
        held = _expanded_bytes(data, wanted) if _is_packed_unsaid(header, data) else data.stat().st_size
        if held < wanted or (held > wanted and header):
            raise InputError(
                f"{data} holds {'more' if held > wanted else f'{held:,}'} bytes, but {path.name} describes {wanted:,} "
                f"({' x '.join(map(str, sizes))} voxels). Check DimSize, ElementType and the file."
            )


def _expanded_bytes(path: Path, most: int) -> int:
    """Stops soon after ``most``."""
    total = 0
    try:
        with gzip.open(path) as stream:
            while total <= most and (block := stream.read(2**24)):
                total += len(block)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
    return total
