"""The networks that label pixels, as a model on trial, and how they normalise their images."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.models.base import Cost, Setup
from deepvct.engine.models.data import (
    Example,
    ModelInput,
    ModelOutput,
    OutputSpec,
    Predictor,
    Runtime,
    Tensors,
    TrainingData,
)
from deepvct.engine.models.segmenter.settings import SegmenterSettings
from deepvct.engine.spec import Unused

# CPU seconds for each pixel that is learnt from. A pass forward alone takes a third of it.
_SECONDS_PER_PIXEL = {"unet": 3.2e-6, "fcn": 6e-5, "deeplabv3": 7e-5, "deeplabv3+": 2.2e-5, "custom": 3.2e-6}
_FROZEN, _DEEPER = 0.7, 1.6
_MOST_BYTES_PER_PIXEL = 4500
_BACKGROUND_MM = 8.0


class Segmenter(SegmenterSettings):
    """A network that labels the pixels of 2D images."""

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "voxel" and output.dimensions == 2

    def fit(self, data: TrainingData[Example]) -> Tensors:
        from deepvct.engine.models.segmenter import fitting

        output = data.runtime.output
        planes = data.mapped(lambda case: (_channels(case[0], output), np.rint(case[1][:, 0]).astype(np.uint8)))
        return fitting.fit(self, planes, len(output.classes))

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        from deepvct.engine.models.segmenter import fitting

        predict = fitting.predictor(self, weights, runtime)
        return lambda inputs: ModelOutput(predict(_channels(inputs, runtime.output))[:, :, None], "log-odds")

    def check(self, setup: Setup) -> None:
        if self.class_weights is not None and len(self.class_weights) != (classes := len(setup.output.classes)):
            raise InputError(
                f"models.{setup.name}.class_weights needs {classes} numbers, not {len(self.class_weights)}. Change it."
            )

    def unused_for(self, output: OutputSpec) -> Iterator[Unused]:
        if output.side and self.patch >= output.side:
            yield Unused("on_lesions", "a patch holds the whole slice")

    def cost(self, setup: Setup) -> Cost:
        seconds_per_pixel, weight_bytes, size = _SECONDS_PER_PIXEL[self.network], 2e8, setup.size
        if self.network in ("unet", "custom"):
            seconds_per_pixel *= (self.width / 16) ** 1.5 * (1.5 if self.fold == 1 else 1 / self.fold**1.7)
            weight_bytes = 3e4 * self.width**2
        else:
            seconds_per_pixel *= (_FROZEN if self.weights else 1) * (_DEEPER if self.backbone == "resnet101" else 1)
        batch_pixels = self.batch * min(self.patch**2, size.voxels) if setup.train else 0
        pixels = (self.steps + 2 * self.validations) * batch_pixels + 0.6 * setup.tested * size.items * size.voxels
        activations = min(5e8 * seconds_per_pixel, _MOST_BYTES_PER_PIXEL) * batch_pixels
        images = 8 * (setup.train + setup.validation) * size.items * size.voxels
        return Cost(seconds_per_pixel * pixels, images + 8 * weight_bytes + activations, 2 * weight_bytes)


def _channels(inputs: ModelInput, output: OutputSpec) -> np.ndarray:
    """Return (items, channels, y, x) network inputs of about unit size."""
    images = inputs.images
    if output.unit == "line integrals":
        return np.array([_projection_channels(image[0], inputs.spacing_mm[1]) for image in images], np.float32)
    if images.dtype == np.uint8:
        return (images - np.float32(128)) / 64
    images = images - images.mean(axis=(2, 3), keepdims=True, dtype=np.float32)
    return images / np.maximum(images.std(axis=(2, 3), keepdims=True), 1e-10)


def _projection_channels(values: np.ndarray, pixel_mm: float) -> list[np.ndarray]:
    """Return the image over its breast's median, at two gains, and its detail. None depends on the image's units."""
    shaded = values > 0.2 * np.quantile(values, 0.99)
    values = values / (np.median(values[shaded]) if shaded.any() else 1)
    thick = (values > 0.6).astype(np.float32)
    total, weight = (ndimage.gaussian_filter(image, _BACKGROUND_MM / pixel_mm) for image in (values * thick, thick))
    detail = np.clip(40 * (values - total / np.maximum(weight, 1e-3)), -6, 6) * thick
    return [2 * values - 1, np.clip(15 * (values - 1), -4, 4), detail]
