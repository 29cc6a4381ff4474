"""An example of a DeepVCT model."""

from typing import Literal

import numpy as np
from scipy import ndimage

from deepvct.engine.plugins import (
    Example,
    Learner,
    ModelInput,
    ModelOutput,
    OutputSpec,
    Predictor,
    Runtime,
    Tensors,
    TrainingData,
    setting,
)


class Blur(Learner):
    """A threshold on the blurred image, which learns only whether the positives are the brighter voxels."""

    kind: Literal["blur"] = "blur"
    sigma_mm: float = setting(2.0, "Standard deviation of the blur", "mm", ge=0, le=20)

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "voxel" and output.is_binary

    def fit(self, data: TrainingData[Example]) -> Tensors:
        covariances = [np.cov(self._blurred(inputs).ravel(), truth.ravel())[0, 1] for inputs, truth in data.train]
        return {"sign": np.sign(np.mean(covariances, keepdims=True))}

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        # The task calibrates a score, and fixes its threshold, on the validation cases.
        return lambda inputs: ModelOutput(weights["sign"] * self._blurred(inputs)[:, None], "score")

    def _blurred(self, inputs: ModelInput) -> np.ndarray:
        sigmas = self.sigma_mm / np.array(inputs.spacing_mm)
        return ndimage.gaussian_filter(inputs.images.astype(np.float32), (0, *sigmas))
