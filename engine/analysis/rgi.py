"""Segmentation by the radial gradient index (Kupinski and Giger 1998), in 2D and 3D.

The image is multiplied by a weight around a seed, and each threshold then gives a region connected to the seed. The
best region is the one whose margin gradients point most directly at the seed. The gradients come from the unweighted
image, so the weight alone cannot make a region look like a sphere.
"""

from typing import Literal

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.kernels.flood import join_levels
from deepvct.engine.volume import Volume

Weight = Literal["gaussian", "cube", "cone"]
_BLUR_MM, _SEED_MM, _LEAST_RADIUS_MM = 0.5, 1.5, 1.5
_LOWEST = 0.03
"""The lowest threshold, as a fraction of the weighted value at the seed."""


class Seeded:
    """An image around one seed, which can be segmented with many weights. A volume of one plane is 2D."""

    def __init__(self, image: Volume, seed_mm: np.ndarray, side_mm: float = 35.0) -> None:
        grid = image.grid
        index = np.floor((np.asarray(seed_mm) - grid.low_mm) / grid.spacing_mm).astype(int)
        if ((index < 0) | (index >= grid.shape)).any():
            raise InputError("The seed lies outside the image. Choose a point within it.")
        half_widths = np.ceil(side_mm / 2 / np.array(grid.spacing_mm)).astype(int)
        self._shape, self._side_mm = grid.shape, side_mm
        self._box = tuple(
            slice(max(centre - half_width, 0), centre + half_width + 1)
            for centre, half_width in zip(index, half_widths, strict=True)
        )
        values = image.data[self._box].astype(np.float32)
        if not np.isfinite(values).all():
            raise InputError("The image holds NaN or infinity around the seed. Replace those values.")
        self._axes = axes = [axis for axis in range(3) if values.shape[axis] > 1]
        self._offsets = np.ix_(
            *((grid.centres_mm(k)[self._box[k]] - seed_mm[k]).astype(np.float32) * (k in axes) for k in range(3))
        )
        self._distance = np.sqrt(sum(offset**2 for offset in self._offsets))
        self._seed, spacing = tuple(index - [part.start for part in self._box]), np.array(grid.spacing_mm)
        self._least = (
            {2: np.pi, 3: 4 * np.pi / 3}.get(len(axes), 1) * _LEAST_RADIUS_MM ** len(axes) / spacing[axes].prod()
        )
        smooth = ndimage.gaussian_filter(values, _BLUR_MM / spacing)
        slopes = [np.gradient(smooth, np.float32(spacing[axis]), axis=axis) for axis in axes]
        self._size = np.sqrt(sum((slope**2 for slope in slopes), np.zeros_like(smooth)))
        inward = -sum((slope * self._offsets[k] for slope, k in zip(slopes, axes, strict=True)), np.zeros_like(smooth))
        self._inward = inward / np.maximum(self._distance, 1e-6)
        # Scale from the darker surrounding tissue (0) to the seed's brightness (1). Air is far darker, and is clipped.
        top = float(smooth[self._distance <= max(_SEED_MM, self._distance[self._seed])].mean())
        self._scaled = np.clip((smooth - (floor := _floor(smooth, top))) / max(top - floor, 1e-30), 0, 1) * (
            top > floor
        )

    def segment(self, weight: Weight = "gaussian", width_mm: float = 7.0) -> tuple[np.ndarray, float]:
        """Return the lesion's boolean (z, y, x) mask on the whole image, and its radial gradient index.

        If nothing is brighter than its surroundings, the mask is empty and the index is NaN.
        """
        weighted, mask = self._scaled * self.weight(weight, width_mm, self._side_mm), np.zeros(self._shape, bool)
        levels = np.rint(255 * weighted).astype(np.uint8) * (weighted > _LOWEST)
        levels[self._seed] = max(levels[self._seed], levels[self._distance <= _SEED_MM].max(initial=0))
        padded = np.pad(levels, 1)
        joined = join_levels(padded, int(np.ravel_multi_index(tuple(np.add(self._seed, 1)), padded.shape)))[
            1:-1, 1:-1, 1:-1
        ]
        # A voxel is in the margin at each threshold that holds it but not its lowest neighbour.
        lowest = joined.copy()
        for axis in self._axes:
            joined_view, low = joined.swapaxes(0, axis), lowest.swapaxes(0, axis)
            low[1:], low[[0, -1]] = np.minimum(low[1:], joined_view[:-1]), 0
            low[:-1] = np.minimum(low[:-1], joined_view[1:])
        rim = joined > lowest

        def on_margin(values: np.ndarray) -> np.ndarray:
            return np.cumsum(np.bincount(lowest[rim], values[rim], 256) - np.bincount(joined[rim], values[rim], 256))

        inward, size = on_margin(self._inward), on_margin(self._size)
        voxels = joined.size - np.cumsum(np.bincount(joined.ravel(), minlength=256))
        usable = (voxels >= min(self._least, voxels[0])) & (size > 1e-6 * max(size.max(), 1e-30))
        if not (usable.any() and voxels[0]):
            return mask, np.nan
        best = int(np.argmax(np.where(usable, inward / np.maximum(size, 1e-30), -np.inf)))
        region = joined > best
        box = ndimage.find_objects(region.view(np.uint8))[0]
        tight = region[box].squeeze(tuple(set(range(3)) - set(self._axes)))
        mask[self._box][box] = ndimage.binary_fill_holes(tight).reshape(region[box].shape)
        return mask, float(inward[best] / size[best])

    def weight(self, kind: Weight, width_mm: float, side_mm: float) -> np.ndarray:
        """Return the (z, y, x) weight, from 0 to 1, of each voxel in the box around the seed.

        The "gaussian" has a standard deviation of ``width_mm``, and the "cube" is the same function of the greatest
        distance along any axis. The "cone" falls linearly to 0 at the faces of a box of side ``side_mm``.
        """
        if kind == "cone":
            return np.maximum(1 - 2 * self._distance / side_mm, 0)
        z, y, x = map(np.abs, self._offsets)
        return np.exp(
            -0.5 * ((self._distance if kind == "gaussian" else np.maximum(np.maximum(z, y), x)) / width_mm) ** 2
        )


def _floor(values: np.ndarray, top: float) -> float:
    """Return the tenth percentile, leaving out air, which lies many times further below the seed than the median."""
    sample = values.ravel()[:: 1 + values.size // 20_000]
    upper = float(np.quantile(sample, 0.75))
    tissue = sample[sample > upper - 4 * (np.quantile(sample, 0.98) - np.quantile(sample, 0.5)) - 2 * abs(top - upper)]
    return float(np.quantile(tissue if tissue.size else sample, 0.1))
