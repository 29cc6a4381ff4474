"""The baseline that sees only the outline. What it scores can be had without any image."""

import numpy as np
from scipy import ndimage, special

from deepvct.engine.learning.examples import Predictor, Tensors, TrainingData, resized
from deepvct.engine.learning.spec import PositionPrior
from deepvct.engine.progress import Progress

_CELLS = (20, 64, 24)
_SMOOTHING_CELLS = 1.0


def fit(spec: PositionPrior, training_data: TrainingData) -> Tensors:
    """Count the positives in the cells of a table that is stretched over each breast, and smooth the counts."""
    progress = Progress(training_data.listener, training_data.stage, len(training_data.train))
    positives, voxels = np.zeros((2, *_CELLS))
    for example, truth in training_data.train:
        positives += resized(truth * example.inside, _CELLS)
        voxels += resized(example.inside.astype(np.float32), _CELLS)
        progress.advance()
    overall = (positives.sum() + 0.5) / (voxels.sum() + 1)
    positives, voxels = (ndimage.gaussian_filter(each, _SMOOTHING_CELLS) for each in (positives, voxels))
    return {"log_odds": special.logit((positives + 0.01 * overall) / (voxels + 0.01)).astype(np.float32)}


def predictor(spec: PositionPrior, tensors: Tensors, device: str) -> Predictor:
    return lambda example: resized(tensors["log_odds"], example.inside.shape)
