"""A reader for TIFF files, including their ImageJ and OME metadata."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.channels import from_channels, from_colours
from deepvct.engine.formats.inflation import check_claim
from deepvct.engine.formats.notes import read_note
from deepvct.engine.formats.pictures import from_palette
from deepvct.engine.formats.volumes import Image, World, check_size, unit_mm

_CENTIMETRE = 3
_SCREEN_DOTS_AN_INCH = (72, 96)
_HIGHEST_POLYNOMIAL = 3
"""ImageJ numbers its calibration functions from 0, a straight line, to this, a polynomial of the fourth degree."""
_MOST_CHANNELS = 4


def read_tiff(path: Path) -> Image:
    """Read a TIFF plane or stack as an `Image`, with the spacing in its ImageJ, OME or resolution tags."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            return _decoded(path, file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # tifffile raises many kinds of error on a damaged file.
        raise InputError(f"{path} cannot be read as TIFF: {error!s:.120}. Check that it is whole.") from None


def _decoded(path: Path, file: Any) -> Image:
    series = [part for part in file.series if not part.keyframe.is_reduced] or file.series
    page, notes, axes = series[0].keyframe, file.imagej_metadata or {}, _axes(file, series[0])
    if len({part.shape for part in series}) > 1:
        raise InputError(f"{path} holds images of different sizes. Save those of one size alone.")
    shape, axes = (series[0].shape, axes) if len(series) == 1 else ((len(series), *series[0].shape), f"Z{axes}")
    check_size(
        path,
        [size for size, axis in zip(shape, axes, strict=True) if axis not in "SC" and (size > 1 or len(shape) < 4)],
    )
    check_claim(path, sum(part.nbytes for part in series), path.stat().st_size)
    data = np.stack([part.asarray() for part in series]) if len(series) > 1 else series[0].asarray()
    if notes.get("images", 0) > data.size // (page.imagelength * page.imagewidth):
        raise InputError(f"{path} lacks some of its {notes['images']} planes. Copy it again.")
    spacing = _ome_spacing(file.ome_metadata) if file.ome_metadata else _spacing(page, notes, axes)
    world = World.from_plain(json.loads(notes["world"])) if "world" in notes else None
    image = Image(data, spacing, world, "TIFF", read_note(notes.get("note")))
    if "S" in axes:
        last = replace(image, data=np.moveaxis(data, axes.index("S"), -1))
        is_colour = (
            last.data.shape[-1] <= _MOST_CHANNELS and data.dtype.kind == "u" and (data.max() > 1 or not file.is_shaped)
        )
        image = (
            from_colours(path, last, page.compression.name == "JPEG") if is_colour else from_channels(path, last, -1)
        )
    elif file.is_imagej:
        image = _calibrated(path, image, notes)  # ImageJ's lookup tables change only the display.
    else:
        image = _as_shown(path, image, page, is_array=file.is_shaped)
    if "C" in axes:
        image = from_channels(path, image, axes.replace("S", "").index("C"))
    data = image.data.reshape(image.data.shape[-3:])
    return replace(image, data=data, spacing_mm=spacing[-data.ndim :])


def _axes(file: Any, series: Any) -> str:
    """Return the series' axis letters, corrected for how tifffile labels the planes of a stack.

    It stores an array of three or four planes as colours, and for ImageJ and OME any number of planes as channels.
    """
    axes, notes = series.axes, file.imagej_metadata or {}
    if file.is_shaped and axes == "SYX":
        return "ZYX"
    is_stack = "spacing" in notes or series.shape[0] > _MOST_CHANNELS or "tifffile" in series.keyframe.software
    if axes == "CYX" and (is_stack if file.is_imagej else series.shape[0] > _MOST_CHANNELS):
        return "ZYX"
    if file.is_shaped and axes in ("QQYX", "QSYX"):
        return "CZYX" if series.shape[0] <= series.shape[1] else "ZCYX"
    return axes


def _calibrated(path: Path, image: Image, notes: dict[str, Any]) -> Image:
    """Apply ImageJ's calibration function, which is also how ImageJ stores signed values as unsigned ones."""
    if "cf" not in notes or image.data.dtype.kind == "f":
        return image
    if notes["cf"] > _HIGHEST_POLYNOMIAL:
        raise InputError(f"{path} has a curved calibration of ImageJ's. There, convert it to 32-bit and save it again.")
    terms = [float(notes.get(f"c{k}", 0)) for k in range(notes["cf"] + 2)]
    if terms == [-32768, 1]:
        return replace(image, data=(image.data.astype(np.int32) - 32768).astype(np.int16))
    table = np.polynomial.polynomial.polyval(np.arange(int(image.data.max()) + 1), terms).astype(np.float32)
    return replace(image, data=table[image.data])


def _as_shown(path: Path, image: Image, page: Any, is_array: bool) -> Image:
    """Apply a page's palette or white-is-zero flag.

    The flag is ignored on boolean arrays, as tifffile always sets it.
    """
    data = image.data
    if page.photometric.name == "PALETTE":
        colours = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        table = np.vstack([colours, np.full(colours.shape[1], 255)]).T.astype(np.uint8)
        is_ramp = page.bitspersample > 8 or np.array_equal(table[:, 0], np.arange(len(table))[::-1])
        return image if is_ramp else from_palette(path, image, table[data.astype(np.intp)])
    if page.photometric.name != "MINISWHITE" or data.dtype.kind not in "bu" or (data.dtype == bool and is_array):
        return image
    white, stored = 2**page.bitspersample - 1, data.view(np.uint8) if data.dtype == bool else data
    return replace(image, data=stored.dtype.type(white) - stored, white=white)


def _spacing(page: Any, notes: dict[str, Any], axes: str) -> tuple[float | None, ...]:
    """Return the (z, y, x) spacing in mm, with None where it is unknown.

    Dots per inch describe a print rather than the object, and are ignored. ImageJ omits a plane spacing of 1.
    """
    unit = notes.get("unit", "cm" if page.resolutionunit == _CENTIMETRE else "")
    across, down = page.resolution
    is_screen = not notes and round(across * 2.54) in _SCREEN_DOTS_AN_INCH
    if unit_mm(unit) is None or "XResolution" not in page.tags or is_screen or not across * down:
        return None, None, None
    is_by_imagej = notes and "Z" in axes and "tifffile" not in page.software
    sizes = (notes.get("spacing", 1 if is_by_imagej else None), 1 / down, 1 / across)
    units = (unit_mm(notes.get(f"{axis}unit", unit)) for axis in "zyx")
    return tuple(abs(size) * mm if size and mm else None for size, mm in zip(sizes, units, strict=True))


def _ome_spacing(text: str) -> tuple[float | None, ...]:
    import tifffile

    images = tifffile.xml2dict(text)["OME"]["Image"]
    pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
    sizes = [(pixels.get(f"PhysicalSize{a}"), unit_mm(pixels.get(f"PhysicalSize{a}Unit", "µm"))) for a in "ZYX"]
    return tuple(size * unit if size and unit else None for size, unit in sizes)
