"""What the helper process reads from an image for the viewer."""

import contextlib
import functools
import io
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.console import show_figures
from deepvct.engine.formats.images import facts_of, read_grey, read_image
from deepvct.engine.formats.masks import MOST_LABELS, MaskFile
from deepvct.engine.formats.placement import mask_on
from deepvct.engine.formats.volumes import Image
from deepvct.engine.volume import Grid, Volume, triple

_MOST_VOXELS, _MOST_A_SIDE = 10**8, 4096
_MOST_LABELS = 64


@dataclass(frozen=True, eq=False)
class Opened:
    volume: Volume
    """Its rows are reversed, since a view draws the first at the bottom and a file means it for the top."""
    step: int
    """Every so many rows and columns are shown."""
    has_scale: bool
    window: tuple[float, float]
    metadata: dict[str, Any]
    text: str
    is_phantom: bool
    """Whether it is a volume of a few labels, and no mask."""


def open_image(path: Path) -> Opened:
    image = read_image(path)
    metadata, planes, has_scale = facts_of(image), image.planes, None not in image.spacing_mm
    step = max(math.ceil(math.sqrt(planes.size / _MOST_VOXELS)), math.ceil(max(planes.shape[1:]) / _MOST_A_SIDE))
    data, spacing = planes[:, ::step, ::step][:, ::-1], image.volume().grid.spacing_mm if has_scale else (1, 1, 1)
    data = np.nan_to_num(data, posinf=0, neginf=0) if data.dtype.kind == "f" else np.ascontiguousarray(data)
    some = data.ravel()[:: 1 + data.size // 10**6]
    kinds = np.unique(some)
    low, high = (kinds[0], kinds[-1]) if len(kinds) <= _MOST_LABELS else np.percentile(some, [0.5, 99.5])
    metadata["remarks"] += [f"One in {step} rows and columns is shown."] * (step > 1)
    metadata["remarks"] += ["It lacks a spacing, so its voxels are drawn as cubes."] * (not has_scale)
    volume = Volume(data, Grid(data.shape, triple(np.multiply(spacing, (1, step, step))), (0, 0, 0)))
    is_labelled = 1 < int(np.count_nonzero(kinds)) <= _MOST_LABELS and not (kinds % 1).any()
    is_phantom = has_scale and image.data.ndim == 3 and is_labelled and not image.format.startswith("DICOM")
    window = (float(low), float(high) if high > low else float(low) + 1)
    return Opened(volume, step, has_scale, window, metadata, _as_text(metadata), is_phantom)


@functools.lru_cache(maxsize=1)
def _image(path: Path, modified: int) -> Image:
    return read_grey(path)


def segment(path: Path, seed: list[int], weight: str, width_mm: float, step: int) -> tuple[np.ndarray, str]:
    """Return the lesion's mask, oriented as the viewer shows its image, and its features as text."""
    from deepvct.engine.exchange.lesions import segment_image

    mask, measurements = segment_image(_image(path, path.stat().st_mtime_ns), seed, weight, width_mm)
    return np.ascontiguousarray(mask.data[:, ::step, ::step][:, ::-1]), _as_text(measurements)


def labels_of(mask: Path) -> dict[str, int | None]:
    """Return the label numbers that can be chosen in a mask, keyed by their display text."""
    segments = MaskFile(mask).segments
    if not 1 < len(segments) <= MOST_LABELS:
        return {mask.name: None}
    return {
        f"{segment_info.number}: {segment_info.name}"
        if segment_info.name
        else f"Label {segment_info.number}": segment_info.number
        for segment_info in segments
    }


def lay_mask(path: Path, mask: Path, label: int | None, step: int) -> tuple[np.ndarray, str]:
    """The mask as the viewer shows its image, and its size as text. A probability is shown from a half up."""
    file = MaskFile(mask)
    chosen = file.whole() if label is None else file.chosen(label)
    inside = mask_on(_image(path, path.stat().st_mtime_ns), replace(chosen, data=chosen.data >= 0.5))
    shown = np.ascontiguousarray(inside[:, ::step, ::step][:, ::-1]).view(np.uint8)
    return shown, f"It marks {np.count_nonzero(inside):,} voxels."


def _as_text(metadata: dict[str, Any]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        show_figures({name.replace("_", " "): value for name, value in metadata.items()})
    return text.getvalue()
