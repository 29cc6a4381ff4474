"""TIFF, NumPy and HDF5 files, which often do not say how large their voxels are."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats import inflation
from deepvct.engine.formats.notes import read_note
from deepvct.engine.formats.volumes import Image, World, as_grey, check_size
from deepvct.engine.volume import Triple

_TIFF_CODECS = {8: inflation.ZLIB_OR_GZIP, 32946: inflation.ZLIB_OR_GZIP, 34925: inflation.LZMA}
_MM = {"mm": 1.0, "cm": 10.0, "um": 1e-3, "µm": 1e-3, "\\u00B5m": 1e-3, "micron": 1e-3}


def read_numpy(path: Path) -> Image:
    try:
        held = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(held, np.ndarray):
            with held:
                if len(held.files) != 1:
                    raise InputError(f"{path} holds {len(held.files)} arrays. Save the one that is meant, alone.")
                _check_packed(path, held.zip)
                held = held[held.files[0]]
    except InputError:
        raise
    except Exception as error:  # Its readers fail in many ways on a damaged file.
        raise InputError(f"{path} is no whole NumPy array of numbers ({error!s:.80}). Save it again.") from None
    check_size(path, held.shape)
    if held.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {held.dtype}, and not real numbers. Save it as integers or floats.")
    return Image(np.array(held, held.dtype.newbyteorder("="), order="C"), (None,) * held.ndim, None, "NumPy")


def _check_packed(path: Path, archive: Any) -> None:
    with archive.open(member := archive.infolist()[0]) as stream:
        is_first = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, kind = (np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0)(
            stream
        )
    check_size(path, shape)
    inflation.check_claim(path, stated := math.prod(shape) * kind.itemsize, path.stat().st_size)
    if member.file_size > stated + 2**20:
        raise InputError(f"{path} expands past the {stated:,} bytes that it may hold. Save it again.")


def read_hdf5(path: Path) -> Image:
    """The data set ``volume``, or the only one. Links to other files are not followed."""
    import h5py

    try:
        with h5py.File(path) as file:
            own = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
            names = [name for name in own if getattr(file[name], "ndim", 0) > 1]
            if "volume" not in names and len(names) != 1:
                raise InputError(
                    f"{path} has no data set 'volume', and not one image alone. Name the one that is meant so."
                )
            held = file["volume" if "volume" in names else names[0]]
            check_size(path, held.shape)
            if held.dtype.kind not in "biuf" or held.external or held.is_virtual:
                raise InputError(f"{path} does not itself hold real numbers. Save it as integers or floats.")
            inflation.check_claim(path, held.nbytes, path.stat().st_size)
            return Image(held[...].astype(held.dtype.newbyteorder("=")), (None,) * held.ndim, None, "HDF5")
    except OSError as error:
        raise InputError(f"{path} is no whole HDF5 file ({error!s:.80}). Save it again.") from None


def read_tiff(path: Path) -> Image:
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            series, page = file.series, file.pages.first
            if len({each.shape for each in series}) > 1:
                raise InputError(f"{path} holds images of different sizes. Save those of one size alone.")
            shape = [size for size, axis in zip(series[0].shape, series[0].axes, strict=True) if axis != "S"]
            check_size(path, [len(series)] * (len(series) > 1) + shape)
            if "C" in series[0].axes:
                raise InputError(f"{path} has several channels. Save the one that is meant, alone.")
            _check_segments(path, file)
            parts = [each.asarray() for each in series]
            if "S" in series[0].axes:
                parts = [as_grey(path, np.moveaxis(each, series[0].axes.index("S"), -1)) for each in parts]
            data, notes = np.stack(parts) if len(parts) > 1 else parts[0], file.imagej_metadata or {}
            if notes.get("images", 0) > data.size // (data.shape[-1] * data.shape[-2]):
                raise InputError(f"{path} lacks some of its {notes['images']} planes. Copy it again.")
            spacing = _ome_spacing(file.ome_metadata) if file.ome_metadata else _spacing(page, notes)
            world = World.from_plain(json.loads(notes["world"])) if "world" in notes else None
            if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and data.dtype.kind == "u":
                data = data.dtype.type(2**page.bitspersample - 1) - data
    except InputError:
        raise
    except Exception as error:  # Its readers fail in many ways on a damaged file.
        raise InputError(f"{path} cannot be read as TIFF: {error!s:.120}. Check that it is whole.") from None
    return Image(data, spacing[-data.ndim :], world, "TIFF", read_note(notes.get("note")))


def _check_segments(path: Path, file: Any) -> None:
    inflation.check_claim(path, sum(each.nbytes for each in file.series), path.stat().st_size)
    first = file.pages.first
    if (kind := _TIFF_CODECS.get(first.compression)) is not None:
        for page in file.pages:
            for start, count in zip(page.dataoffsets, page.databytecounts, strict=True):
                inflation.check_stream(path, start, math.prod(first.chunks) * first.dtype.itemsize, kind, count)


def write_tiff(path: Path, data: np.ndarray, spacing_mm: Triple, world: World, note: str = "") -> None:
    """As ImageJ writes a stack, with more lines for the world and a note."""
    import tifffile

    notes = {"axes": "ZYX", "unit": "mm", "spacing": spacing_mm[0], "world": json.dumps(world.plain())}
    if note:
        notes["note"] = note
    tifffile.imwrite(path, data, imagej=True, resolution=(1 / spacing_mm[2], 1 / spacing_mm[1]), metadata=notes)


def _spacing(page: Any, notes: dict[str, Any]) -> tuple[float | None, ...]:
    """Dots an inch are a printer's, and say nothing of the object."""
    unit = _MM.get(notes.get("unit", "cm" if page.resolutionunit == 3 else ""))
    if unit is None or "XResolution" not in page.tags:
        return None, None, None
    across, down = page.resolution
    return notes.get("spacing") and unit * notes["spacing"], unit / down, unit / across


def _ome_spacing(text: str) -> tuple[float | None, ...]:
    import tifffile

    pixels = tifffile.xml2dict(text)["OME"]["Image"]["Pixels"]
    sizes = [(pixels.get(f"PhysicalSize{a}"), _MM.get(pixels.get(f"PhysicalSize{a}Unit", "µm"))) for a in "ZYX"]
    return tuple(size * unit if size and unit else None for size, unit in sizes)
