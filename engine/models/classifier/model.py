"""The networks that grade small images, as a model on trial."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from deepvct.engine.models.base import Cost, Setup
from deepvct.engine.models.classifier.settings import ClassifierSettings
from deepvct.engine.models.data import (
    Example,
    ModelInput,
    ModelOutput,
    OutputSpec,
    Predictor,
    Runtime,
    Tensors,
    TrainingData,
    prefixed,
    under,
)

_SECONDS_PER_PIXEL = {"small": 5e-8, "vgg16": 3e-5, "resnet50": 1e-5, "mobilenet": 3e-6, "custom": 1e-6}
_MOST_BYTES_PER_PIXEL = 4500
_KINDS_OF_OBJECT = 3


class Classifier(ClassifierSettings):
    """A network that grades a crop, one for each kind of object."""

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "item"

    def fit(self, data: TrainingData[Example]) -> Tensors:
        """A checkpoint holds the networks that are finished, and the one in training."""
        from deepvct.engine.models.classifier import fitting

        checkpoint, weights, first = data.checkpoint or {}, Tensors(), data.train[0][0]
        for kind in dict.fromkeys(_kinds(first).tolist()):
            if f"{kind}.finished" in checkpoint:
                weights.update(prefixed(kind, under(kind, checkpoint)))
                continue
            part = replace(
                data,
                stage=f"{data.stage}: {kind}",
                checkpoint=under(kind, checkpoint),
                save_checkpoint=lambda state, kind=kind: data.save_checkpoint(weights | prefixed(kind, state)),  # type: ignore[misc]
                start=data.start and under(kind, data.start),
            )
            train, validation = _crops(data.train, kind), _crops(data.validation, kind)
            unit = first.metadata.get("noise_sd") or float(train[0].std()) or 1.0
            trained = fitting.fit(self, part, train, validation, len(data.runtime.output.classes), unit)
            weights.update(prefixed(kind, trained | {"finished": np.array(1)}))
        return weights

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        from deepvct.engine.models.classifier import fitting

        kinds = [name.removesuffix(".finished") for name in weights if name.endswith(".finished")]
        networks = {kind: fitting.predictor(self, under(kind, weights), runtime) for kind in kinds}

        def predict(inputs: ModelInput) -> ModelOutput:
            scores = np.empty((len(inputs.images), 1 + len(runtime.output.classes)), np.float32)
            for kind in set(_kinds(inputs)):
                scores[_kinds(inputs) == kind] = networks[kind](inputs.images[_kinds(inputs) == kind])
            if runtime.output.is_binary:
                return ModelOutput(scores[:, :1], "log-odds")
            return ModelOutput(scores[:, 1:], "probability", presence=special.expit(scores[:, 0]))

        return predict

    def cost(self, setup: Setup) -> Cost:
        is_small, size = self.network in ("small", "custom"), setup.size
        seconds_per_pixel = _SECONDS_PER_PIXEL[self.network] * (1 if self.shared else 2)
        seconds_per_pixel *= (self.width / 16) ** 1.5 if is_small else 1
        batch_pixels, weight_bytes = self.batch * size.voxels if setup.train else 0, 3e6 if is_small else 4e8
        steps = self.steps * (_KINDS_OF_OBJECT if setup.output.item_names else 1)
        activations = min(5e8 * seconds_per_pixel, _MOST_BYTES_PER_PIXEL) * batch_pixels
        return Cost(
            seconds_per_pixel * (steps * batch_pixels + 0.6 * setup.tested * size.items * size.voxels),
            2 * (setup.train + setup.validation) * size.items * size.voxels + 8 * weight_bytes + activations,
            2 * weight_bytes,
        )


def _kinds(inputs: ModelInput) -> np.ndarray:
    """Return the kind of object that each item shows."""
    return np.array([item.get("kind", "all") for item in inputs.item_metadata] or ["all"] * len(inputs.images))


def _crops(cases: Sequence[Example], kind: str) -> tuple[np.ndarray, np.ndarray]:
    chosen = [(inputs.images[_kinds(inputs) == kind], truth[_kinds(inputs) == kind]) for inputs, truth in cases]
    return np.concatenate([crops for crops, _ in chosen]), np.concatenate([truth for _, truth in chosen])
