"""The U-Net for volumes, as a model on trial."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from deepvct.engine.models.base import Cost, Setup
from deepvct.engine.models.breast_volume import as_predictor, is_breast_volume, labelled_volume
from deepvct.engine.models.data import Example, OutputSpec, Predictor, Runtime, Tensors, TrainingData
from deepvct.engine.models.unet.patches import SCRATCH_BYTES
from deepvct.engine.models.unet.settings import UNetSettings

# CPU seconds and bytes for each voxel of a training patch, at a width of 16.
_PER_VOXEL = {"fast": (6e-7, 300), "paper": (2.0e-5, 2500), "slice": (8e-6, 2500), "custom": (8e-6, 2500)}


class UNet(UNetSettings):
    """A U-Net for volumes, trained on random patches."""

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return is_breast_volume(output)

    def fit(self, data: TrainingData[Example]) -> Tensors:
        from deepvct.engine.models.unet import fitting

        return fitting.fit(self, data.mapped(labelled_volume))

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        from deepvct.engine.models.unet import fitting

        return as_predictor(fitting.predictor(self, weights, runtime))

    def cost(self, setup: Setup) -> Cost:
        seconds_per_voxel, bytes_per_voxel = _PER_VOXEL[self.network]
        voxels, learns = setup.size.voxels, setup.train > 0
        batch_voxels = self.batch * math.prod(np.minimum(self.patch, setup.size.shape).tolist()) if learns else 0
        # The validation loss is found ten times, on twelve batches, at a third of a step's cost.
        steps, predicted = self.steps + 4 * min(self.steps, 10), (setup.tested + setup.validation) * voxels
        effort = steps * batch_voxels + predicted * (1 if self.flips else 0.4)
        prepared = (16 if self.reads_features else 6) * (setup.train + min(setup.validation, 4)) * voxels
        return Cost(
            cpu_seconds=super().cost(setup).cpu_seconds + effort * seconds_per_voxel * (self.width / 16) ** 1.4,
            memory_bytes=120 * voxels + batch_voxels * bytes_per_voxel * self.width / 16,
            scratch_bytes=min(SCRATCH_BYTES, prepared) if learns else 0,
        )

    def departures(self, weights: Tensors, cases: Sequence[Example]) -> list[float | None]:
        from deepvct.engine.models.background import background_of, misfit

        return [misfit(background_of(weights), labelled_volume(case)[0]) for case in cases]

    def describe(self, row: Mapping[str, Any]) -> str:
        network = "your own network" if self.needs_code else f"the '{self.network}' U-Net of width {self.width}"
        return (
            f"{network}, trained for {self.steps:,} steps of {self.batch} patches by {self.optimiser.capitalize()} "
            f"on the {self.loss} loss"
        )
