"""What a study's cases and models take, in seconds of one core. They were fitted as those in plan.py were."""

import math
from collections import Counter
from typing import Any

from deepvct.engine.learning.spec import Classifier, Observer, Rgi, Segmenter, TrueMask
from deepvct.engine.tasks.study import SampleSize
from deepvct.engine.trial.lineage import trainings
from deepvct.engine.trial.spec import Trial

# For each pixel that is learnt from. A pass forward alone takes a third of it.
_SEGMENTERS = {"unet": 3.2e-6, "fcn": 6e-5, "deeplabv3": 7e-5, "deeplabv3+": 2.2e-5}
_CLASSIFIERS = {"small": 5e-8, "vgg16": 3e-5, "resnet50": 1e-5, "mobilenet": 3e-6}
_FROZEN, _DEEPER = 0.7, 1.6
_MOST_PIXEL_BYTES = 4500


def model_costs(trial: Trial, work: SampleSize, count: Counter[str]) -> tuple[float, float, float]:
    """The seconds, the most memory and the disk of all a study's trainings and tests."""
    seconds, memory, disk = 0.0, 0.0, 0.0
    for training in trainings(trial.entries(), trial.arm_levels()):
        tested = count["test"] * len(training.tested_on) * work.items
        pace, batch_pixels, steps, weights = _paces(training.spec, work)
        seconds += 0.3 + pace * (steps * batch_pixels + 0.6 * tested * work.pixels)
        held = 8 * (count["train"] + count["validation"]) * work.items * work.pixels * (steps > 0)
        memory = max(
            memory,
            held / (4 if isinstance(training.spec, Classifier) else 1)
            + 8 * weights
            + min(5e8 * pace, _MOST_PIXEL_BYTES) * batch_pixels * (steps > 0),
        )
        disk += 2 * weights + tested * work.pixels * (2 if isinstance(training.spec, Segmenter) else 0.01)
    return seconds * trial.cohort.splits, memory, disk * trial.cohort.splits


def _paces(spec: Any, work: SampleSize) -> tuple[float, float, float, float]:
    """Seconds a pixel, pixels a step, steps, and the bytes of its weights."""
    if isinstance(spec, Segmenter):
        pace, weights = _SEGMENTERS[spec.network], 2e8
        if spec.network == "unet":
            pace, weights = (
                pace * (spec.width / 16) ** 1.5 * (1.5 if spec.fold == 1 else 1 / spec.fold**1.7),
                3e4 * spec.width**2,
            )
        else:
            pace *= (_FROZEN if spec.weights else 1) * (_DEEPER if spec.backbone == "resnet101" else 1)
        return pace, spec.batch * min(spec.patch**2, work.pixels), spec.steps + 2 * spec.validations, weights
    if isinstance(spec, Classifier):
        is_small = spec.network == "small"
        pace = _CLASSIFIERS[spec.network] * (2 - spec.shared) * (math.pow(spec.width / 16, 1.5) if is_small else 1)
        return pace, spec.batch * work.pixels, 3 * spec.steps, 3e6 if is_small else 4e8
    if isinstance(spec, Observer) and spec.method == "network":
        return 4e-8, 32 * work.pixels, spec.steps, 1e6
    return (6e-7 if isinstance(spec, Rgi | TrueMask) else 2e-8), 0, 0, 0
