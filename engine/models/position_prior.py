"""The baseline that sees only the outline. What it scores can be had without any image."""

from typing import Literal

import numpy as np
from scipy import ndimage, special

from deepvct.engine.analysis.resizing import resized
from deepvct.engine.models.base import Learner
from deepvct.engine.models.data import (
    Example,
    ModelInput,
    ModelOutput,
    OutputSpec,
    Predictor,
    Runtime,
    Tensors,
    TrainingData,
)
from deepvct.engine.progress import Progress

_VOLUME_CELLS, _PLANE_CELLS = (20, 64, 24), (1, 64, 32)
_SMOOTHING_CELLS = 1.0


class PositionPrior(Learner):
    """A baseline that never sees the image: how often each place within the outline was positive in training."""

    READS_IMAGES = False

    kind: Literal["position-prior"] = "position-prior"

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "voxel" and "outline" in output.provides

    def fit(self, data: TrainingData[Example]) -> Tensors:
        """Count the classes in the cells of a table that is stretched over each breast, and smooth the counts."""
        output, progress = data.runtime.output, Progress(data.listener, data.stage, len(data.train))
        cells, classes = _VOLUME_CELLS if output.dimensions == 3 else _PLANE_CELLS, len(output.classes)
        counts = np.zeros((classes, *cells))
        for inputs, truths in data.train:
            for outline, truth in zip(_outlines(inputs), truths, strict=True):
                if output.is_binary:
                    counts += resized(np.array([outline, truth * outline], np.float32), cells)
                else:
                    one_hot = truth[bounding_box(outline)] == np.arange(classes).reshape(-1, 1, 1, 1)
                    counts += resized(one_hot.astype(np.float32), cells)
            progress.advance()
        smoothed = ndimage.gaussian_filter(counts, _SMOOTHING_CELLS, axes=range(-output.dimensions, 0))
        if not output.is_binary:
            smoothed[0] = 0
            return {"prior": smoothed + 0.01}
        overall = (counts[1].sum() + 0.5) / (counts[0].sum() + 1)
        return {"log_odds": special.logit((smoothed[1] + 0.01 * overall) / (smoothed[0] + 0.01)).astype(np.float32)}

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        def log_odds(outline: np.ndarray) -> np.ndarray:
            if runtime.output.is_binary:
                return resized(weights["log_odds"], outline.shape)[None]
            counts, box = np.ones((len(weights["prior"]), *outline.shape)), bounding_box(outline)
            counts[(slice(None), *box)] = resized(weights["prior"], outline[box].shape)
            counts[0][~outline] = 1e9
            return np.log(counts / counts.sum(axis=0))

        return lambda inputs: ModelOutput(np.array([log_odds(outline) for outline in _outlines(inputs)]), "log-odds")


def _outlines(inputs: ModelInput) -> np.ndarray:
    assert inputs.outline is not None
    return inputs.outline


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """Return the slices that hold all of a mask, or the whole array if it is empty."""
    return next(iter(ndimage.find_objects(mask.view(np.uint8))), (slice(None),) * mask.ndim)
