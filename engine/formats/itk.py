"""NIfTI, MetaImage, NRRD and PNG files, through SimpleITK."""

import gzip
import math
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import read_text
from deepvct.engine.formats.inflation import check_claim, check_stream
from deepvct.engine.formats.notes import read_note
from deepvct.engine.formats.volumes import ITK_NOTE, Image, World, as_grey, check_size

_HEADER_BYTES = 10**6
_STATES_SPACING = {
    "MetaImage": rb"(?m)^\s*Element(Spacing|Size)\s*=",
    "NRRD": rb"(?m)^(space directions:.*\(|spacings: *\d)",
}
DATA_FILE = rb"(?m)^\s*(?:ElementDataFile\s*=|data ?file:)\s*(.*?)\s*$"
_HEADER_ENDS = {"Meta": rb"ElementDataFile.*\n?", "Nrrd": rb"\r?\n\r?\n|\Z"}
_IS_PACKED = rb"(?im)^\s*(CompressedData\s*=\s*true|encoding:\s*gz)"
_NAMES = {"Nifti": "NIfTI", "Nrrd": "NRRD", "Meta": "MetaImage"}


def read_itk(path: Path) -> Image:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        check_size(path, reader.GetSize()[::-1])
        if path.suffix.lower() == ".mhd":
            _check_data_file(path, reader)
        kind = reader.GetImageIOFromFileName(str(path)).removesuffix("ImageIO")
        if kind == "GDCM":
            raise InputError(f"{path} is DICOM without its file header. Export it again, as a DICOM file.")
        if kind == "Nifti":
            _check_whole_nifti(path, reader)
        else:
            _check_packed(path, kind, reader)
        image = reader.Execute()
    except RuntimeError as error:
        cause = re.sub(r"^.*?ERROR: (\w+\(\w+\): )?", "", str(error), flags=re.DOTALL).splitlines()[0]
        raise InputError(
            f"{path} cannot be read as an image: {cause}. Check that it is whole, and its format."
        ) from None
    data, count, name = sitk.GetArrayFromImage(image), image.GetDimension(), _NAMES.get(kind, kind)
    if image.GetNumberOfComponentsPerPixel() > 1:
        data = as_grey(path, data)
    if not _states_spacing(path, name, reader):
        return Image(data, (None,) * count, None, name)
    facts = read_note(image.GetMetaData(ITK_NOTE)) if image.HasMetaDataKey(ITK_NOTE) else {}
    origin, axes = np.zeros(3), np.eye(3)
    origin[:count], axes[:count, :count] = image.GetOrigin(), np.reshape(image.GetDirection(), (count, count))
    return Image(data, image.GetSpacing()[::-1], World(origin, axes[:, ::-1]), name, facts)


def _states_spacing(path: Path, name: str, reader: Any) -> bool:
    """SimpleITK answers 1 mm for a file that says nothing."""
    if name == "NIfTI":
        is_blank = all(reader.GetMetaData(key) == "0" for key in ("qform_code", "sform_code"))
        return not (is_blank and set(reader.GetSpacing()) == {1} and reader.GetMetaData("xyzt_units") in "0\0")
    if name in _STATES_SPACING:
        with path.open("rb") as stream:
            return bool(re.search(_STATES_SPACING[name], stream.read(_HEADER_BYTES)))
    return name not in ("PNG", "JPEG", "BMP", "TIFF")


def _check_whole_nifti(path: Path, reader: Any) -> None:
    """NIfTI's own reader fills a file that was cut short with zeros."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        return
    voxel_bytes = int(reader.GetMetaData("bitpix")) // 8
    wanted = int(float(reader.GetMetaData("vox_offset"))) + math.prod(reader.GetSize()) * voxel_bytes
    check_claim(path, wanted, path.stat().st_size)
    held = _expanded_bytes(path, wanted + _HEADER_BYTES) if path.suffix.lower() == ".gz" else path.stat().st_size
    if held < wanted:
        raise InputError(f"{path} holds {held:,} bytes, but its header describes {wanted:,}. Copy it again.")
    if held > wanted + _HEADER_BYTES:
        raise InputError(f"{path} expands past the {wanted:,} bytes that it may hold. Save it again.")


def _stated_bytes(reader: Any) -> int:
    import SimpleITK as sitk

    each = sitk.Image([1, 1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    return math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * each


def _check_packed(path: Path, kind: str, reader: Any) -> None:
    """The data follow the header, or lie in the one file that it names. A list of files is left to the reader."""
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    end = re.search(_HEADER_ENDS[kind], header) if kind in _HEADER_ENDS else None
    data, start = path, end.end() if end else 0
    if end and (named := re.search(DATA_FILE, header[:start])) and named[1].upper() != b"LOCAL":
        data, start = path.parent / named[1].decode(errors="replace"), 0
    if data.is_file():
        check_claim(path, _stated_bytes(reader), data.stat().st_size)
        if end and re.search(_IS_PACKED, header[: end.end()]):
            check_stream(data, start, _stated_bytes(reader))


def _check_data_file(path: Path, reader: Any) -> None:
    """MetaImage's own reader takes a data file that is too long without a word, and scrambles the volume."""
    header = dict(re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", read_text(path, _HEADER_BYTES), re.MULTILINE))
    name = header.get("ElementDataFile", "")
    if name.upper().startswith(("LOCAL", "LIST")) or "%" in name:
        return
    found = [each for each in (path.parent / name, path.parent / f"{name}.gz") if each.is_file()]
    if not found:
        raise InputError(
            f"{path} names the data file '{name}', which is missing. Put it, or its .gz, beside the header."
        )
    if header.get("CompressedData", "").lower() == "true" or header.get("HeaderSize", "0") != "0":
        return
    wanted = _stated_bytes(reader)
    held = _expanded_bytes(found[0], wanted) if found[0].name != name else found[0].stat().st_size
    if held != wanted:
        raise InputError(
            f"{found[0]} holds {'more' if held > wanted else f'{held:,}'} bytes, but {path.name} describes {wanted:,} "
            f"({' x '.join(map(str, reader.GetSize()))} voxels). Check DimSize, ElementType and the file."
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
