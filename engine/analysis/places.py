"""Where in the breast a model errs: by depth, and by distance from a boundary between tissues."""

import numpy as np
from scipy import ndimage

from deepvct.engine.volume import Grid, Volume

BOUNDARY_EDGES_MM = (0.0, 1.25, 2.5, 5.0, 10.0)
DEPTH_STEP_MM = 4.0
TITLES = {"depth": "Height above the middle plane, mm", "boundary": "Distance from the other class, mm"}


def boundary_bands(truth: np.ndarray, grid: Grid) -> Volume:
    """Return each voxel's band in `BOUNDARY_EDGES_MM`, by its distance to the nearest voxel of the other class.

    ``truth`` is a boolean (z, y, x) array on ``grid``.
    """
    bands = np.full(truth.shape, len(BOUNDARY_EDGES_MM) - 1, np.uint8)
    if truth.any() and not truth.all():
        for part in (truth, ~truth):
            bands[part] = np.digitize(
                ndimage.distance_transform_edt(part, grid.spacing_mm)[part], BOUNDARY_EDGES_MM[1:]
            )
    return Volume(bands, grid)


def count_errors(outcomes: np.ndarray, inside: np.ndarray, bands: Volume) -> list[tuple[object, ...]]:
    """Return a row for each occupied band: (variable, lower edge in mm, voxels, false positives, false negatives).

    The variable is "depth" or "boundary". ``outcomes`` is (z, y, x) and holds 0 to 3 for TN, TP, FP and FN. Only the
    voxels in the mask ``inside`` are counted.
    """
    heights = bands.grid.centres_mm(0) - bands.grid.centres_mm(0).mean()
    steps = np.floor(heights / DEPTH_STEP_MM + 0.5 + 1e-9).astype(np.int16)
    depths = (np.arange(steps[0], steps[-1] + 1) - 0.5) * DEPTH_STEP_MM
    by_depth = np.broadcast_to((steps - steps[0])[:, None, None], inside.shape)
    rows = []
    for name, band_indices, edges in (("depth", by_depth, depths), ("boundary", bands.data, BOUNDARY_EDGES_MM)):
        counts = (
            np.bincount(4 * band_indices[inside] + outcomes[inside], minlength=4 * len(edges)).reshape(-1, 4).tolist()
        )
        rows += [
            (name, float(edge_mm), sum(band_counts), *band_counts[2:])
            for edge_mm, band_counts in zip(edges, counts, strict=True)
            if any(band_counts)
        ]
    return rows
