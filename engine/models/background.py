"""What the outline, the beam and the scatter put in every case alike, and the image once that is taken away."""

from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from deepvct.engine.analysis.resizing import resized
from deepvct.engine.models.breast_volume import BreastVolume, LabelledVolume
from deepvct.engine.models.data import Tensors, TrainingData, under
from deepvct.engine.models.gain import breast_level, central_planes, expected_level, fit_levels

_FEWEST_FOR_A_MEAN, _MOST_FOR_A_MEAN = 8, 256
_CLEARLY_BETTER = 0.8
_SMEAR_MM = 18.0
"""The angle of a 15° sweep times the thickness of a 63 mm breast."""


def fit_background(data: TrainingData[LabelledVolume], normalise: bool) -> Tensors:
    """The mean training image, on the first case's grid, and its thickness if it is a slab of a fixed one.

    With ``normalise`` the images count relative to their levels, as `gain` describes. The mean of a few cases is mostly
    their own anatomy, so one number then stands in for it.
    """
    cases, first = data.train[:_MOST_FOR_A_MEAN], data.train[0][0]
    tensors = {"normalised": np.ones(1)} if normalise else {}
    if len(cases) < _FEWEST_FOR_A_MEAN:
        return tensors | {"mean": _scaled(tensors, first)[first.inside].mean().reshape(1, 1, 1), "slab_mm": np.zeros(1)}
    total = np.zeros(first.image.shape)
    for volume, _ in cases:
        total += resized(_scaled(tensors, volume), total.shape)
    slab_mm = len(total) * first.spacing_mm[0] if data.is_slab else 0.0
    tensors |= {"mean": (total / len(cases)).astype(np.float32), "slab_mm": np.array([slab_mm])}
    if normalise:
        tensors |= fit_levels((less_background(tensors, volume), volume, truth) for volume, truth in cases)
    return tensors


def background_of(weights: Tensors) -> Tensors:
    """Return what `fit_background` gave, from a model's weights. A network keeps it under ``inputs``."""
    return under("inputs", weights) or weights


def less_background(tensors: Tensors, volume: BreastVolume) -> np.ndarray:
    """The image, normalised if the training images were, less their mean."""
    image, mean = _scaled(tensors, volume), _mean_under(tensors, volume)
    if "texture_weights" in tensors:
        image = image * np.float32(expected_level(tensors, image - mean, volume))
    return image - mean


def misfit(tensors: Tensors, volume: BreastVolume) -> float | None:
    """Return the mean absolute difference between the breast and the mean training image.

    Each is first divided by its own level. The result is None if the stored mean is missing or a single number.
    """
    if "mean" not in tensors or tensors["mean"].size == 1:
        return None
    mean = replace(volume, image=_mean_under(tensors, volume))
    residue = volume.image / breast_level(volume) - mean.image / breast_level(mean)
    planes, inside = (central_planes(array, volume.spacing_mm[0]) for array in (residue, volume.inside))
    return float(np.abs(planes[inside]).mean())


def mirrored(volume: BreastVolume, axes: tuple[int, ...]) -> BreastVolume:
    """The source stays where it is, above the middle of the chest wall."""
    return replace(volume, image=np.flip(volume.image, axes).copy(), inside=np.flip(volume.inside, axes).copy())


def best_mirroring(tensors: Tensors, volume: BreastVolume) -> tuple[int, ...]:
    """Return the axes to flip so that a contralateral or upside-down breast is oriented like the training images."""
    if (unmirrored_misfit := misfit(tensors, volume)) is None:
        return ()
    others = {axes: misfit(tensors, mirrored(volume, axes)) or 0.0 for axes in ((0,), (1,), (0, 1))}
    best = min(others, key=others.__getitem__)
    return best if others[best] < _CLEARLY_BETTER * unmirrored_misfit else ()


def _scaled(tensors: Tensors, volume: BreastVolume) -> np.ndarray:
    return volume.image / np.float32(breast_level(volume)) if "normalised" in tensors else volume.image


def _mean_under(tensors: Tensors, volume: BreastVolume) -> np.ndarray:
    """The mean of whole breasts is stretched over this one. That of a slab keeps its place, in the middle."""
    (planes, rows, columns), slab_mm = volume.image.shape, tensors["slab_mm"].item()
    if not slab_mm or np.isclose(slab_mm, planes * volume.spacing_mm[0]):
        return resized(tensors["mean"], volume.image.shape)
    mean = resized(tensors["mean"], (len(tensors["mean"]), rows, columns))
    steps = volume.spacing_mm[0] * len(mean) / slab_mm
    out, foot = np.empty_like(volume.image), np.array(volume.source[1:])
    for plane in range(planes):
        place = (plane - (planes - 1) / 2) * steps + (len(mean) - 1) / 2
        nearest = int(np.clip(round(place), 0, len(mean) - 1))
        # Beyond the slab it goes on along the rays, as all in a tomosynthesis image does.
        zoom = 1 + (place - nearest) / steps / (volume.source[0] - plane)
        out[plane] = ndimage.affine_transform(
            mean[nearest], np.eye(2) * zoom, foot * (1 - zoom), order=1, mode="nearest"
        )
    return out


def unramped(image: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Blurred along the sweep by the inverse of a typical ramp filter, which gives about the plain back-projection."""
    frequencies = np.arange(image.shape[1], dtype=np.float32) / (2 * image.shape[1] * pixel_mm)
    return fft.idct(fft.dct(image, axis=1) / np.hypot(_SMEAR_MM * frequencies, 1)[:, None], axis=1, overwrite_x=True)
