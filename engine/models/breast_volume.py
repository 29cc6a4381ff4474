"""The input of the models that label a whole tomosynthesis volume."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepvct.engine.models.data import Example, ModelInput, ModelOutput, OutputSpec, Predictor
from deepvct.engine.volume import Triple, triple


@dataclass(frozen=True, eq=False)
class BreastVolume:
    image: np.ndarray
    """(z, y, x): the reconstruction, in attenuation per mm."""
    inside: np.ndarray
    """(z, y, x): true inside the breast's outline."""
    spacing_mm: Triple
    source: Triple
    """The middle of the source's path, in voxels from the first one."""

    @classmethod
    def of(cls, inputs: ModelInput) -> "BreastVolume":
        assert inputs.outline is not None
        source = triple(np.subtract(inputs.metadata["source_mm"], inputs.grid.origin_mm) / inputs.spacing_mm)
        return cls(inputs.images[0], inputs.outline[0], inputs.spacing_mm, source)


LabelledVolume = tuple[BreastVolume, np.ndarray]
"""A volume, and the fraction of each voxel that is positive."""
VolumePredictor = Callable[[BreastVolume], np.ndarray]
"""Gives the log-odds of each voxel."""


def is_breast_volume(output: OutputSpec) -> bool:
    """Return whether a task's inputs are such volumes, whose voxels are to be put in one of two classes."""
    return output.levels[0] == "voxel" and output.is_binary and {"outline", "source position"} <= output.provides


def labelled_volume(example: Example) -> LabelledVolume:
    return BreastVolume.of(example[0]), example[1][0]


def as_predictor(predict: VolumePredictor) -> Predictor:
    return lambda inputs: ModelOutput(predict(BreastVolume.of(inputs))[None, None], "log-odds")
