"""What the outline, the beam and the scatter put in every case alike, and the image once that is taken away."""

from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from deepvct.engine.learning.examples import Example, Tensors, TrainingData, resized
from deepvct.engine.learning.gain import breast_level, central_planes, expected_level, fit_levels

_FEWEST_FOR_A_MEAN, _MOST_FOR_A_MEAN = 8, 256
_CLEARLY_BETTER = 0.8
_SMEAR_MM = 18.0
"""The angle of a 15° sweep times the thickness of a 63 mm breast."""


def fit_background(training_data: TrainingData, normalise: bool) -> Tensors:
    """The mean training image, on the first case's grid, and its thickness if it is a slab of a fixed one.

    With ``normalise`` the images count relative to their levels, as `gain` describes. The mean of a few cases is mostly
    their own anatomy, so one number then stands in for it.
    """
    cases, first, spec = training_data.train[:_MOST_FOR_A_MEAN], training_data.train[0][0], training_data.reconstruction
    tensors = {"normalised": np.ones(1)} if normalise else {}
    if len(cases) < _FEWEST_FOR_A_MEAN:
        return tensors | {"mean": _scaled(tensors, first)[first.inside].mean().reshape(1, 1, 1), "slab_mm": np.zeros(1)}
    total = np.zeros(first.image.shape)
    for example, _ in cases:
        total += resized(_scaled(tensors, example), total.shape)
    slab_mm = len(total) * first.spacing_mm[0] if spec.slab_mm or spec.planes else 0.0
    tensors |= {"mean": (total / len(cases)).astype(np.float32), "slab_mm": np.array([slab_mm])}
    if normalise:
        tensors |= fit_levels((less_background(tensors, example), example, truth) for example, truth in cases)
    return tensors


def less_background(tensors: Tensors, example: Example) -> np.ndarray:
    """The image, normalised if the training images were, less their mean."""
    image, mean = _scaled(tensors, example), _mean_under(tensors, example)
    if "texture_weights" in tensors:
        image = image * np.float32(expected_level(tensors, image - mean, example))
    return image - mean


def misfit(tensors: Tensors, example: Example) -> float | None:
    """How far the breast lies from the mean training image, each over its level. One number for a mean gives None."""
    if "mean" not in tensors or tensors["mean"].size == 1:
        return None
    mean = replace(example, image=_mean_under(tensors, example))
    residue = example.image / breast_level(example) - mean.image / breast_level(mean)
    planes, inside = (central_planes(each, example.spacing_mm[0]) for each in (residue, example.inside))
    return float(np.abs(planes[inside]).mean())


def mirrored(example: Example, axes: tuple[int, ...]) -> Example:
    """The source stays where it is, above the middle of the chest wall."""
    return replace(example, image=np.flip(example.image, axes).copy(), inside=np.flip(example.inside, axes).copy())


def best_mirroring(tensors: Tensors, example: Example) -> tuple[int, ...]:
    """The axes to reverse so that a breast of the other side, or one stored upside down, lies as the training ones."""
    if (own := misfit(tensors, example)) is None:
        return ()
    others = {axes: misfit(tensors, mirrored(example, axes)) or 0.0 for axes in ((0,), (1,), (0, 1))}
    best = min(others, key=others.__getitem__)
    return best if others[best] < _CLEARLY_BETTER * own else ()


def _scaled(tensors: Tensors, example: Example) -> np.ndarray:
    return example.image / np.float32(breast_level(example)) if "normalised" in tensors else example.image


def _mean_under(tensors: Tensors, example: Example) -> np.ndarray:
    """The mean of whole breasts is stretched over this one. That of a slab keeps its place, in the middle."""
    (planes, rows, columns), slab_mm = example.image.shape, tensors["slab_mm"].item()
    if not slab_mm or np.isclose(slab_mm, planes * example.spacing_mm[0]):
        return resized(tensors["mean"], example.image.shape)
    mean = resized(tensors["mean"], (len(tensors["mean"]), rows, columns))
    steps = example.spacing_mm[0] * len(mean) / slab_mm
    out, foot = np.empty_like(example.image), np.array(example.source[1:])
    for plane in range(planes):
        place = (plane - (planes - 1) / 2) * steps + (len(mean) - 1) / 2
        nearest = int(np.clip(round(place), 0, len(mean) - 1))
        # Beyond the slab it goes on along the rays, as all in a tomosynthesis image does.
        zoom = 1 + (place - nearest) / steps / (example.source[0] - plane)
        out[plane] = ndimage.affine_transform(
            mean[nearest], np.eye(2) * zoom, foot * (1 - zoom), order=1, mode="nearest"
        )
    return out


def unramped(image: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Blurred along the sweep by the inverse of a typical ramp filter, which gives about the plain back-projection."""
    frequencies = np.arange(image.shape[1], dtype=np.float32) / (2 * image.shape[1] * pixel_mm)
    return fft.idct(fft.dct(image, axis=1) / np.hypot(_SMEAR_MM * frequencies, 1)[:, None], axis=1, overwrite_x=True)
