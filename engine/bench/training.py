"""The speed of training."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepvct.engine.bench.case import Workload
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.data import Runtime, TrainingData
from deepvct.engine.models.unet.model import UNet
from deepvct.engine.runner.simulate import store_case
from deepvct.engine.tasks.density.task import Density


def training_voxels_a_second(work: Workload, device_kind: str) -> float:
    """For the default U-Net, from its median step, with the cutting of patches."""
    phantom = work.phantom.model_copy(update={"voxel_mm": 4 * work.phantom.voxel_mm})
    with tempfile.TemporaryDirectory() as folder:
        store_case(*replace(work, phantom=phantom, planes=work.planes[-1:]).task(Path(folder), 0, device_kind))
        task, samples = Density(), map(Layers.open, Path(folder).iterdir())
        cases = [(task.inputs(sample), task.truth(sample)) for sample in samples]
    patch = tuple(min(sides) for sides in zip(UNet().patch, cases[0][0].grid.shape, strict=True))
    spec, ticks = UNet(steps=10 * work.rounds + 1, patch=patch), []
    with tempfile.TemporaryDirectory() as folder:
        spec.fit(
            TrainingData(
                cases,
                cases,
                0,
                Path(folder),
                Runtime(task.output, device_kind),
                listener=lambda _: ticks.append(time.perf_counter()),
            ),
        )
    return spec.batch * math.prod(patch) / float(np.median(np.diff(ticks)))
