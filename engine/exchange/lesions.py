"""Segmenting a lesion in somebody's image, and describing it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from deepvct.engine.analysis.features import lesion_features
from deepvct.engine.analysis.rgi import Seeded, Weight
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.files import require_new
from deepvct.engine.formats.images import Spacing, read_grey
from deepvct.engine.formats.masks import Label, read_mask
from deepvct.engine.formats.placement import mask_on
from deepvct.engine.formats.volumes import OUR_WORLD, Image, check_ending, write_volume
from deepvct.engine.volume import Grid, Volume

_NO_SCALE = "The image states no spacing, so lengths are in pixels. --spacing-mm gives one."


def features(image: str | Path, mask: str | Path, spacing_mm: Spacing = None, label: Label = None) -> dict[str, Any]:
    """Compute the 23 features of the lesion that a mask marks.

    Parameters
    ----------
    image, mask
        The files of a 2D or 3D image and of its mask.
    spacing_mm
        As for `read_image`.
    label
        Which label or segment of the mask is the lesion, by number or by name.

    Returns
    -------
    dict
        ``features`` by name, with lengths in mm; the lesion's number of ``voxels``; and ``remarks``.
    """
    given, marks = read_grey(image, spacing_mm), read_mask(mask, label)
    volume, remarks = _volume(given)
    if not marks.data.any():
        raise InputError(f"The mask {mask} is empty. Give one that is above 0 in the lesion.")
    return _described(volume, mask_on(given, marks)) | {"remarks": [*given.remarks, *remarks]}


def segment(
    image: str | Path,
    seed: Sequence[float],
    out: str | Path | None = None,
    weight: str = "gaussian",
    width_mm: float = 7.0,
    spacing_mm: Spacing = None,
) -> dict[str, Any]:
    """Segment the lesion at a seed point by its radial gradient index.

    Parameters
    ----------
    image
        The file of a 2D or 3D image.
    seed
        The indices of a voxel in the lesion, in the array's order.
    out
        A new file for the mask.
    weight, width_mm
        The shape (``"gaussian"``, ``"cube"`` or ``"cone"``) and width of the weight around the seed.
    spacing_mm
        As for `read_image`.

    Returns
    -------
    dict
        ``rgi``, the index of the chosen outline, from -1 to 1, and what `features` returns for it.

    Examples
    --------
    >>> y, x = np.mgrid[-32:32, -32:32]
    >>> np.save("disc.npy", np.exp(-((np.hypot(y, x) / 10) ** 8)))
    >>> segment("disc.npy", (32, 32), spacing_mm=0.5)["rgi"] > 0.95
    True
    """
    if out:
        check_ending(Path(out))
        require_new(Path(out))
    given = read_grey(image, spacing_mm)
    mask, measurements = segment_image(given, seed, weight, width_mm)
    if out:
        write_volume(Path(out), mask, given.world or OUR_WORLD)
    return measurements


def segment_image(image: Image, seed: Sequence[float], weight: str, width_mm: float) -> tuple[Volume, dict[str, Any]]:
    if weight not in get_args(Weight):
        raise InputError(f"There is no weight '{weight}'. {suggest(weight, get_args(Weight))}")
    if len(seed) != image.data.ndim or not np.isfinite(seed).all() or not width_mm > 0:
        raise InputError(
            f"The seed needs {image.data.ndim} indices in the array's order, and the width must be above 0."
        )
    if None in image.spacing_mm and image.data.ndim == 2:
        volume = Volume(image.planes, Grid(image.planes.shape, (35 / image.data.shape[1],) * 3, (0, 0, 0)))
        remarks = ["The image states no spacing, so it was taken as 35 mm wide. --spacing-mm gives one."]
    else:
        volume, remarks = image.volume(), []
    mask, index = Seeded(volume, np.multiply([0, *seed][-3:], volume.grid.spacing_mm)).segment(weight, width_mm)  # type: ignore[arg-type]
    if not mask.any():
        raise InputError("Nothing at the seed is brighter than its surroundings. Choose a point within a lesion.")
    return Volume(mask.view(np.uint8), volume.grid), {"rgi": index, **_described(volume, mask), "remarks": remarks}


def _volume(image: Image) -> tuple[Volume, list[str]]:
    if any(image.spacing_mm):
        return image.volume(), []
    return Volume(image.planes, image.frame()), [_NO_SCALE]


def _described(volume: Volume, mask: np.ndarray) -> dict[str, Any]:
    return {"features": lesion_features(volume.data, mask, volume.grid.spacing_mm), "voxels": int(mask.sum())}
