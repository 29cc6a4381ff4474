"""Segmentation from a seed point, as a model on trial."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from deepvct.engine.models.base import Cost, Model, Setup
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec, Predictor, Runtime, Tensors
from deepvct.engine.spec import Unused, setting
from deepvct.engine.volume import Volume


class Rgi(Model):
    """Segmentation by the radial gradient index, from a seed point (Kupinski and Giger 1998)."""

    kind: Literal["rgi"] = "rgi"
    weight: Literal["gaussian", "cube", "cone"] = setting("gaussian", "What the image is multiplied by")
    width_mm: float = setting(7.0, "The standard deviation of the Gaussian or the cube", "mm", ge=0.5, le=100)

    def unused(self) -> Iterator[Unused]:
        if self.weight == "cone":
            yield Unused("width_mm", "the cone's width follows task.side_mm")

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "voxel" and output.is_binary and "seed point" in output.provides

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        from deepvct.engine.analysis.rgi import Seeded

        def predict(inputs: ModelInput) -> ModelOutput:
            grid, side_mm = inputs.grid, inputs.metadata["side_mm"]
            seeded = (Seeded(Volume(image, grid), grid.low_mm + grid.size_mm / 2, side_mm) for image in inputs.images)
            masks = [region.segment(self.weight, self.width_mm)[0] for region in seeded]
            return ModelOutput(np.array(masks)[:, None], "mask")

        return predict

    def cost(self, setup: Setup) -> Cost:
        return Cost(4e-7 * setup.tested * setup.size.items * setup.size.voxels)
