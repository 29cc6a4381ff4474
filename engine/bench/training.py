"""The pace of training."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepvct.engine.bench.case import Workload
from deepvct.engine.learning.examples import TrainingData
from deepvct.engine.learning.spec import UNet
from deepvct.engine.trial.case import store_case
from deepvct.engine.trial.samples import Sample


def training_voxels_a_second(work: Workload, device_kind: str) -> float:
    """For the default U-Net, from its median step, with the cutting of patches."""
    from deepvct.engine.learning.unet import fit

    phantom = work.phantom.model_copy(update={"voxel_mm": 4 * work.phantom.voxel_mm})
    with tempfile.TemporaryDirectory() as folder:
        store_case(*replace(work, phantom=phantom, planes=work.planes[-1:]).task(Path(folder), 0, device_kind))
        cases = [Sample(path).labelled for path in Path(folder).iterdir()]
    patch = tuple(min(sides) for sides in zip(UNet().patch, cases[0][1].shape, strict=True))
    spec, ticks = UNet(steps=10 * work.rounds + 1, patch=patch), []
    with tempfile.TemporaryDirectory() as folder:
        fit(
            spec,
            TrainingData(
                cases, cases, 0, Path(folder), device_kind, listener=lambda _: ticks.append(time.perf_counter())
            ),
        )
    return spec.batch * math.prod(patch) / float(np.median(np.diff(ticks)))
