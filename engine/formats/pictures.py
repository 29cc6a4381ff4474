"""A reader for PNG, JPEG, BMP, GIF, JPEG 2000 and Netpbm pictures, none of which gives a physical pixel size."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.channels import from_colours, packed_colours
from deepvct.engine.formats.inflation import check_claim
from deepvct.engine.formats.volumes import Image, Segment, check_size

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "JPEG2000", "PPM")
"""Pillow is restricted to these formats, because it starts an external program for some others."""
_EXIF_ORIENTATION = 0x0112
_MOST_LABELS = 64
_INVERTED_RAMP = np.repeat(np.arange(255, -1, -1), 3).reshape(256, 3)


def read_picture(path: Path) -> Image:
    """Read a picture as a (rows, columns) `Image` with unknown spacing. Animations are rejected."""
    import PIL.Image

    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path, formats=_FORMATS) as picture:
            check_size(path, picture.size[::-1])
            check_claim(path, 2 * picture.width * picture.height, path.stat().st_size)
            if getattr(picture, "n_frames", 1) > 1 and picture.format != "MPO":
                raise InputError(f"{path} is an animation. Save its frames as a TIFF stack, or each in a file.")
            return _decoded(path, picture)
    except (InputError, MemoryError):
        raise
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{path} is past the limit for a picture: {error!s:.70}. Save it as TIFF.") from None
    except Exception as error:  # Pillow raises many kinds of error on a damaged file.
        raise InputError(f"{path} cannot be read as a picture: {error!s:.120}. Check that it is whole.") from None


def _decoded(path: Path, picture: Any) -> Image:
    from PIL import ImageOps

    blank = Image(
        np.zeros((0, 0)), (None, None), None, {"PPM": "Netpbm", "MPO": "JPEG"}.get(picture.format, picture.format)
    )
    if picture.format == "PPM" and picture.mode != "1":
        import netpbmfile

        # Pillow would stretch the values to the whole range of their type.
        data = netpbmfile.imread(path)
    elif picture.format == "PNG" and str(picture.tile[0].args).endswith(";16B") and picture.mode != "I;16":
        import imagecodecs

        # Pillow would keep 8 of the 16 bits.
        data = imagecodecs.png_decode(path.read_bytes())
    else:
        if picture.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            picture = ImageOps.exif_transpose(picture)
            blank = replace(blank, remarks=("It was turned as its EXIF orientation says.",))
        if picture.mode == "P":
            return _from_palette(path, blank, picture)
        data = np.array(picture.convert("RGB") if picture.mode in ("CMYK", "YCbCr") else picture)
    image = replace(blank, data=data.astype(data.dtype.newbyteorder("="), copy=False))
    return from_colours(path, image, is_lossy=blank.format == "JPEG") if data.ndim == 3 else image


def _from_palette(path: Path, blank: Image, picture: Any) -> Image:
    indices, rgba = np.array(picture), np.array(picture.convert("RGBA"))
    if np.array_equal(np.reshape(picture.getpalette(), (-1, 3)), _INVERTED_RAMP):
        return replace(blank, data=indices)  # ImageJ's inverting table changes the display, and not the values.
    return from_palette(path, replace(blank, data=indices), rgba)


def from_palette(source: object, image: Image, rgba: np.ndarray) -> Image:
    """Return an image of palette indices as a label map, with each label named after its colour.

    If the palette only serves to compress a picture, the indices mean nothing and `from_colours` is used instead.
    ``rgba`` holds each pixel's bytes of red, green, blue and opacity, as (..., 4).
    """
    used, first = np.unique(image.data, return_index=True)
    table = rgba.reshape(-1, 4)[first]
    is_grey, is_background = not np.ptp(table[:, :3], axis=1).any(), (table[:, 3] == 0) | ~table[:, :3].any(axis=1)
    is_background = is_background if is_background.any() else (table == 255).all(axis=1)
    is_packed = is_background.any() and not is_background[used == 0].any()
    if is_grey or is_packed or len(used) > _MOST_LABELS:
        return from_colours(source, replace(image, data=rgba))
    names = (f"#{code:06x}" for code in packed_colours(table[:, :3]).tolist())
    segments = (Segment(index, name, 0, index) for index, name in zip(used.tolist(), names, strict=True) if index)
    return replace(image, segments=tuple(segments))
