"""One prediction beside its truth, and the curves of many: what the report draws and the window shows."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.intervals import roc_band
from deepvct.engine.formats.layers import layer_names, read_layer
from deepvct.engine.tasks.findings import View, as_scale
from deepvct.engine.tasks.task import OUTCOME_COLOURS, OUTCOMES, TRUTH_COLOUR, Labelling, outcomes
from deepvct.engine.trial.comparisons import pooled_by_group
from deepvct.engine.trial.folder import Run
from deepvct.engine.trial.samples import Sample
from deepvct.engine.volume import Grid, Volume

_SECTORS, _BACKGROUND_MM = 32, 12.0
_BAND_FPR = np.linspace(0, 1, 101) ** 2


@dataclass(frozen=True, eq=False)
class Review:
    image: np.ndarray
    truth: np.ndarray
    inside: np.ndarray
    levels: np.ndarray
    """Of the model's log-odds; see `analysis.counts`."""
    grid: Grid
    projections: Volume | None
    """An imported image has none."""

    @classmethod
    def of(cls, run: Run, case: str, model: str, arm: str | None = None, seed: int = 0) -> "Review":
        """On the grid that was scored."""
        sample, levels = (
            Sample(run.sample_path(case, arm)),
            metrics.levels_of(run.prediction(case, model, arm, seed).data),
        )
        (truth, inside, grid), image = sample.scored, sample.image.data
        if grid != sample.image.grid:
            image = sample.on_scored_grid(image, np.ones_like(image))
        views = read_layer(sample.path, "projections") if "projections" in layer_names(sample.path) else None
        return cls(image, truth, inside, levels, grid, views)

    @functools.cached_property
    def probability(self) -> np.ndarray:
        return metrics.PROBABILITIES.astype(np.float32)[self.levels]

    @functools.cached_property
    def flattened(self) -> np.ndarray:
        return flatten(self.image, self.inside, self.grid)

    def outcomes(self, threshold: float) -> np.ndarray:
        return outcomes(self.levels >= metrics.level_at(threshold), self.truth, self.inside)

    def views(self, task: Labelling, threshold: float) -> list[View]:
        """One for each of the task's panels."""
        overlays: dict[str, tuple[np.ndarray, dict[str, str]]] = {
            "truth": (self.truth & self.inside, {task.positive: TRUTH_COLOUR}),
            "outcomes": (self.outcomes(threshold), OUTCOME_COLOURS),
            "confidence": (as_scale(self.probability, self.inside), {}),
        }
        grey, limits = Volume(self.flattened, self.grid), window(self.flattened, self.inside)
        views = []
        for panel in task.panels:
            marks, legend = overlays.get(panel.overlay, (None, {}))
            overlay = None if marks is None else Volume(marks.astype(np.uint8), self.grid)
            views.append(View(panel.title, grey, limits, overlay, legend, planes=(self.grid.shape[0] // 2,)))
        return views

    def largest_error(self, threshold: float) -> tuple[int, ...] | None:
        """The deepest voxel of the largest connected false positive or false negative."""
        found, best, place = self.outcomes(threshold), 0, None
        for kind in ("FP", "FN"):
            regions, count = ndimage.label(found == OUTCOMES.index(kind))
            sizes = np.bincount(regions.ravel())[1:]
            if count and sizes.max() > best:
                best, box = sizes.max(), ndimage.find_objects(regions, sizes.argmax() + 1)[-1]
                depth = ndimage.distance_transform_edt(
                    np.pad(regions[box] == sizes.argmax() + 1, 1), self.grid.spacing_mm
                )
                deepest = np.unravel_index(depth.argmax(), depth.shape)
                place = tuple(int(at - 1 + part.start) for at, part in zip(deepest, box, strict=True))
        return place


def flatten(image: np.ndarray, inside: np.ndarray, grid: Grid) -> np.ndarray:
    """The image less what changes slowly, for the eye. The breast's thinning edge would otherwise hide its tissue.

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
        sums = (np.bincount(cells[mask], each, math.prod(shape)).reshape(shape) for each in (plane[mask], None))
        total, seen = (ndimage.gaussian_filter1d(np.einsum("rab,rb->ra", blurs, each), 0.4, axis=0) for each in sums)
        flat[mask] = plane[mask] - ndimage.map_coordinates(
            total / (seen + 1e-30), places[:, mask], order=1, mode="nearest"
        )
    sigma = _BACKGROUND_MM / np.array(grid.spacing_mm[1:])
    slow, seen = (ndimage.gaussian_filter(each.sum(axis=0, dtype=np.float32), sigma) for each in (out, inside))
    out -= slow / np.maximum(seen, 1e-6)
    return np.where(inside, out, 2 * window(out, inside)[0])


def window(image: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
    """Grey limits that fit the breast."""
    values = image[inside] if inside.any() else image.ravel()
    low, high = map(float, np.percentile(values[:: max(1, len(values) // 50_000)], [2, 98]))
    return low, max(high, low + 1e-6)


@dataclass(frozen=True, eq=False)
class Curve:
    """A pooled ROC curve, with a point for each level, and its 95% band."""

    fpr: np.ndarray
    tpr: np.ndarray
    band_fpr: np.ndarray
    band_low: np.ndarray
    band_high: np.ndarray
    threshold: float
    """That of the first training seed."""

    @classmethod
    def of(cls, run: Run, arm: str, model: str, seed: int | None = None) -> "Curve":
        """Without ``seed``, of all training seeds together."""
        cases = run.cases if seed is None else run.cases[run.cases["seed"] == seed]
        rows = cases[(cases["arm"] == arm) & (cases["model"] == model) & cases["error"].isna()]
        counts = pooled_by_group(rows, run.counts)
        fpr, tpr = metrics.roc(counts.sum(axis=(0, 1)))
        return cls(fpr, tpr, _BAND_FPR, *roc_band(counts, _BAND_FPR), float(rows["threshold"].iloc[0]))
