"""A reader for NIfTI files. It uses nibabel, which preserves NaN and can read a sheared header."""

import gzip
import logging
import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.channels import check_shape, class_axis, from_channels, from_colours
from deepvct.engine.formats.inflation import check_claim
from deepvct.engine.formats.notes import read_note
from deepvct.engine.formats.volumes import Image, World, unit_mm

_LONGEST_HEADER, _SLACK_BYTES = 540, 10**6
_SCANNER = 1
_TO_LPS = np.diag([-1.0, -1, 1])
_UNITS = {1: "m", 3: "micron"}
_MOST_SHEAR_DEG = 1.0


def read_nifti(path: Path) -> Image:
    """Read a NIfTI-1 or NIfTI-2 file, plain or gzipped, as an `Image` with its axes in (z, y, x) order."""
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # nibabel logs each field that it repairs.
    try:
        with path.open("rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            header, data = _read(path, stream)
    except (InputError, MemoryError):
        raise
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
    except Exception as error:  # nibabel raises many kinds of error on a damaged file.
        raise InputError(f"{path} cannot be read as NIfTI: {error!s:.120}. Check that it is whole.") from None
    spacing, world, remarks = _place(path, header)
    metadata = read_note(header["descrip"].item().decode("ascii", "replace"))
    image = Image(data, spacing[-data.ndim :], world, "NIfTI", metadata, remarks)
    if data.dtype.names:
        colours = np.stack([data[name] for name in data.dtype.names], axis=-1)
        return from_colours(path, replace(image, data=colours))
    return from_channels(path, image, class_axis(data, 0)) if data.ndim == 4 else image


def _read(path: Path, stream: BinaryIO) -> tuple[Any, np.ndarray]:
    """Return the header and the values, with x as their last axis. Decompression stops at the header's stated size."""
    from nibabel import nifti1, nifti2

    start = stream.read(_LONGEST_HEADER)
    header_class: Any = nifti2.Nifti2Header if nifti2.Nifti2Header.may_contain_header(start) else nifti1.Nifti1Header
    header = header_class(start[: header_class.sizeof_hdr])
    sizes, dtype = header.get_data_shape()[::-1], header.get_data_dtype()
    shape = (*(size for size in sizes[:-3] if size != 1), *sizes[-3:])
    check_shape(path, shape)
    if dtype.kind not in "biufV":
        raise InputError(f"{path} holds {dtype}, and not real numbers. Save it as integers or floats.")
    offset = max(header.get_data_offset(), header_class.single_vox_offset)
    check_claim(path, expected := offset + math.prod(shape) * dtype.itemsize, path.stat().st_size)
    stream.seek(offset)
    data = np.empty(shape, dtype)
    if (actual := offset + _fill(stream, data)) < expected:
        raise InputError(f"{path} holds {actual:,} bytes, but its header describes {expected:,}. Copy it again.")
    if len(stream.read(_SLACK_BYTES)) == _SLACK_BYTES:
        raise InputError(f"{path} expands past the {expected:,} bytes that it may hold. Save it again.")
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0) or dtype.names:
        return header, data.astype(dtype.newbyteorder("="), copy=False)
    return header, (data * slope + intercept).astype(np.float32)


def _fill(stream: Any, data: np.ndarray) -> int:
    """Read into an array in blocks, so that its bytes are never in memory twice. Return the number of bytes read."""
    target, count = data.reshape(-1).view(np.uint8), 0
    while count < len(target) and (block_bytes := stream.readinto(target[count : count + 2**24])):
        count += block_bytes
    return count


def _place(path: Path, header: Any) -> tuple[tuple[float | None, ...], World | None, tuple[str, ...]]:
    """Return the spacing in mm in array order, the world and any remarks. The sform or qform is chosen as ITK does."""
    unit = unit_mm(_UNITS.get(int(header["xyzt_units"]) % 8, "mm")) or 1
    stated = np.abs(header["pixdim"][1:4]).astype(float)
    has_sform = header["sform_code"] > 0 and abs(np.linalg.det(header.get_sform()[:3, :3])) > 0
    if not (has_sform or header["qform_code"] > 0):
        is_blank = set(stated.tolist()) <= {0, 1} and not header["xyzt_units"] % 8
        return (None,) * 3 if is_blank else tuple((unit * stated[::-1]).tolist()), None, ()
    uses_sform = has_sform and (header["sform_code"] == _SCANNER or not header["qform_code"])
    affine = unit * _TO_LPS @ (header.get_sform() if uses_sform else header.get_qform())[:3]
    if not np.isfinite(affine).all() or not np.linalg.det(affine[:, :3]):
        return (None,) * 3, None, ("Its header's transform is damaged, and was not used.",)
    spacing = np.linalg.norm(affine[:, :3], axis=0)
    axes, remarks = affine[:, :3] / spacing, []
    if (shear := np.degrees(np.arcsin(min(np.abs(axes.T @ axes - np.eye(3)).max(), 1)))) > _MOST_SHEAR_DEG:
        raise InputError(
            f"The axes of {path} are sheared by {shear:.2g}°, as by a tilted gantry or a registration. "
            "Resample it onto a plain grid, for example with nibabel's resample_to_output."
        )
    if shear > 1e-4:
        left, _, right = np.linalg.svd(axes)
        axes = left @ right
        if shear > 0.01:
            remarks.append(f"Its axes are sheared by {shear:.2g}°, and were taken as square.")
    spacing = np.where(np.isclose(spacing, unit * stated, rtol=1e-5), unit * stated, spacing)
    return tuple(spacing[::-1].tolist()), World(affine[:, 3] + 0.0, axes[:, ::-1] + 0.0), tuple(remarks)
