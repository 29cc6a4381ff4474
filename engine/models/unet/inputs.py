"""From a case's images to a network's input channels, and from its output back to the case's grid."""

import numpy as np
from scipy import ndimage

from deepvct.engine.models.background import fit_background, less_background, unramped
from deepvct.engine.models.breast_volume import BreastVolume, LabelledVolume
from deepvct.engine.models.data import Tensors, TrainingData
from deepvct.engine.models.unet.rays import straighten, unstraighten
from deepvct.engine.models.unet.settings import UNetSettings

_FEATURES = 5
_DEEP_MM, _SHALLOW_MM = 9.0, 3.0
_CASES_FOR_THE_SPREAD = 4
_MOST_SPREADS = 5.0


def count_inputs(spec: UNetSettings) -> int:
    return 1 if not spec.reads_features else _FEATURES + 1


def fit_inputs(spec: UNetSettings, data: TrainingData[LabelledVolume]) -> Tensors:
    """The training cohort's mean image, and how far each feature spreads inside the breast."""
    if not spec.reads_features:
        return {}
    tensors, sizes = fit_background(data, spec.normalise), []
    for volume, _ in data.train[:_CASES_FOR_THE_SPREAD]:
        sizes.append(np.quantile(np.abs(_features(volume, tensors)[:, _inside(volume)][:, ::7]), 0.68, axis=1))
    return tensors | {"spread": np.maximum(np.mean(sizes, axis=0), 1e-10).astype(np.float32).reshape(-1, 1, 1, 1)}


def network_inputs(spec: UNetSettings, tensors: Tensors, volume: BreastVolume) -> np.ndarray:
    """(channels, z, y, x) float32. The fast network's are on the grid of `rays.straighten`, with the outline last."""
    if not spec.reads_features:
        image = volume.image[None]
        return (image - image.mean()) / max(float(image.std()), 1e-10)
    features, inside = _features(volume, tensors), _inside(volume)
    features /= tensors["spread"]
    features *= inside
    return np.concatenate([features.clip(-_MOST_SPREADS, _MOST_SPREADS, out=features), inside[None]])


def training_stack(spec: UNetSettings, tensors: Tensors, volume: BreastVolume, truth: np.ndarray) -> np.ndarray:
    """The inputs, and then the truth and the outline on their grid."""
    inputs = network_inputs(spec, tensors, volume)
    targets = [truth, volume.inside] if not spec.reads_features else [straighten(truth, volume.source), inputs[-1]]
    return np.concatenate([inputs, targets])


def on_own_grid(spec: UNetSettings, log_odds: np.ndarray, volume: BreastVolume) -> np.ndarray:
    return log_odds if not spec.reads_features else unstraighten(log_odds, volume.source, volume.inside.shape)


def _inside(volume: BreastVolume) -> np.ndarray:
    return straighten(volume.inside, volume.source) > 0.5


def _features(volume: BreastVolume, tensors: Tensors) -> np.ndarray:
    """Depth shows only in what comes into focus, which is a hundredth of the image. These bring that part out.

    They are the image without its ramp filter; the detail that the filter adds; and that detail's curvature
    along the sweep and, at two scales, along the rays. All are even, so that a patch can be mirrored.
    """
    image = less_background(tensors, volume)
    plain = unramped(image, volume.spacing_mm[1])
    plain, detail = (straighten(component, volume.source, sharp=True) for component in (plain, image - plain))
    deep, shallow = (max(1, round(reach / volume.spacing_mm[0])) for reach in (_DEEP_MM, _SHALLOW_MM))
    above, below = (detail.take(np.arange(len(detail)) + step, axis=0, mode="clip") for step in (shallow, -shallow))
    return np.stack([
        plain,
        detail,
        ndimage.correlate1d(detail, [-1, 2, -1], axis=1),
        detail - ndimage.uniform_filter1d(detail, 2 * deep + 1, axis=0, mode="nearest"),
        above + below - 2 * detail,
    ])  # fmt: skip
