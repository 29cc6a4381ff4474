"""Making a reconstruction fit to look at."""

import math

import numpy as np
from scipy import ndimage

from deepvct.engine.volume import Grid

_SECTORS, _BACKGROUND_MM = 32, 12.0


def flatten(image: np.ndarray, inside: np.ndarray, grid: Grid) -> np.ndarray:
    """Return a (z, y, x) image less its slow background, since the thinning edge would otherwise hide the tissue.

    What is taken away is the mean at each distance from the skin, over a part of the way round the breast,
    and then a broad blur of the rest.
    """
    outline = inside.any(axis=0)
    depth = ndimage.distance_transform_edt(np.pad(outline, ((1, 1), (0, 1))), grid.spacing_mm[1:])[1:-1, :-1]
    rows, columns = np.indices(outline.shape)
    turn = np.arctan2(rows / outline.shape[0] - 0.5, (columns + 0.5) / outline.shape[1] / 2) / np.pi + 0.5
    places = np.stack([depth / min(grid.spacing_mm[1:]), turn * (_SECTORS - 1)])
    shape = (int(places[0].max()) + 2, _SECTORS)
    cells = np.ravel_multi_index(tuple(np.rint(places).astype(int)), shape)
    # Toward the middle the rings are short, and hold too little to average the tissue out.
    widths = 1 + np.arange(shape[0]) * min(grid.spacing_mm[1:]) / 3
    blurs = np.exp(-0.5 * ((np.arange(_SECTORS)[:, None] - np.arange(_SECTORS)) / widths[:, None, None]) ** 2)
    out = np.zeros(image.shape, np.float32)
    for plane, mask, flat in zip(image, inside, out, strict=True):
        sums = (np.bincount(cells[mask], part, math.prod(shape)).reshape(shape) for part in (plane[mask], None))
        total, seen = (ndimage.gaussian_filter1d(np.einsum("rab,rb->ra", blurs, part), 0.4, axis=0) for part in sums)
        flat[mask] = plane[mask] - ndimage.map_coordinates(
            total / (seen + 1e-30), places[:, mask], order=1, mode="nearest"
        )
    sigma = _BACKGROUND_MM / np.array(grid.spacing_mm[1:])
    slow, seen = (ndimage.gaussian_filter(part.sum(axis=0, dtype=np.float32), sigma) for part in (out, inside))
    out -= slow / np.maximum(seen, 1e-6)
    return np.where(inside, out, 2 * window(out, inside)[0])


def window(image: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
    """Return the grey limits that fit the breast."""
    values = image[inside] if inside.any() else image.ravel()
    low, high = map(float, np.percentile(values[:: max(1, len(values) // 50_000)], [2, 98]))
    return low, max(high, low + 1e-6)
