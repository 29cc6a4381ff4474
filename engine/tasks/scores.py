"""From a model's output, on any scale, to the log-odds of one class."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from deepvct.engine.analysis.calibration import platt_scaling
from deepvct.engine.errors import DeepVctError, InputError
from deepvct.engine.models.data import ModelOutput
from deepvct.engine.tasks.base import OperatingPoint, Sample, Task, Validation

_VOXELS_PER_CASE, _MOST_VOLUMES = 20_000, 12
_LEAST_SLOPE = 0.1
"""In log-odds per standard deviation. A flatter line would lose a useless model's ranking to rounding."""
_CLEARLY_FALLING = -0.2


def last_class(output: ModelOutput) -> np.ndarray:
    """Return the one value of each voxel or item that speaks for the last of two classes, on the output's scale."""
    if np.isnan(output.values).any():
        raise DeepVctError("The model's output holds NaN, so it cannot be scored. Train it with a lower learning_rate.")
    if output.values.shape[1] == 2 and output.scale in ("log-odds", "score"):
        return output.values[:, 1] - output.values[:, 0]
    return output.values[:, -1]


def log_odds_of(output: ModelOutput, point: OperatingPoint) -> np.ndarray:
    """Return the log-odds of each voxel or item. A mask's are infinite."""
    values = last_class(output)
    if output.scale in ("log-odds", "score"):
        slope, intercept = point.get("line", (1, 0))
        return slope * values + intercept
    return special.logit(values.astype(np.float32).clip(0, 1))


def calibration_line(task: Task, validation: Validation, is_positive: Callable[[Sample], np.ndarray]) -> dict[str, Any]:
    """Return the part of an operating point that calibrates scores by Platt scaling. Other scales need none."""
    if validation.scale != "score":
        return {}
    if not validation.cases:
        raise InputError(
            f"'{validation.name}' gives scores, which are calibrated on validation cases. "
            "Give it some, or set its output to log-odds."
        )
    rng, scores, truths, per_voxel = np.random.default_rng(0), [], [], validation.cases[0][1].level == "voxel"
    for sample, output in validation.cases[:_MOST_VOLUMES] if per_voxel else validation.cases:
        values, outline = last_class(output), task.inputs(sample).outline
        scored = np.arange(values.size) if outline is None else np.flatnonzero(outline)
        chosen = rng.choice(scored, _VOXELS_PER_CASE) if per_voxel else scored
        scores.append(values.take(chosen))
        truths.append(is_positive(sample).take(chosen))
    pooled, truth = np.concatenate(scores), np.concatenate(truths)
    if per_voxel and platt_scaling(pooled, truth)[0] * pooled.std() < _CLEARLY_FALLING:
        raise InputError(
            f"The scores of '{validation.name}' fall with {task.output.classes[-1]}. Return ones that rise with it."
        )
    return {"line": platt_scaling(pooled, truth, _LEAST_SLOPE).tolist()}
