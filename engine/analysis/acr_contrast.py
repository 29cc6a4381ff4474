"""The SNR and the CNR of an ACR phantom's image, from its acrylic disc or its cavity."""

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis.acr_finding import binned, frame_step, sample_at, square_mm
from deepvct.engine.phantoms.acr import Layout, Pose, turn

_PATCH_MM, _SEARCH_PIXEL_MM = 4.0, 0.5
_AROUND = np.array([turn(45 * eighth)[0] for eighth in range(8)])
"""The directions of the background patches around a cavity. Opposite ones cancel a gradient, such as the heel's."""
_RING_DIAMETERS = 0.75
"""The distance of those patches from the cavity's centre, in its diameters."""
_LEAST_DISC, _LEAST_CAVITY = 0.5, 0.1
"""The least contrast that is taken for a disc or a cavity, as a fraction of the step between the wax and its frame."""

Levels = tuple[float, float, float]
"""The mean in the contrast object, the mean of its background, and the background's standard deviation."""


def signal_to_noise(stored: np.ndarray, layout: Layout, pose: Pose) -> tuple[float, float]:
    """Return the SNR and the CNR of a (rows, columns) image, measured on its own pixels without interpolation.

    The SNR is the background's mean over its standard deviation, and the CNR is the contrast object's difference from
    that mean over the same deviation. The background is the wax for a disc, and the acrylic around it for a cavity.
    The SNR is NaN unless the values rise with the dose, as raw values do. The CNR is NaN if there is no disc, and both
    are if a cavity is not in the image.
    """
    if (step := frame_step(stored, layout, pose)) is None:
        return np.nan, np.nan
    measure = {"disc": _disc_levels, "cavity": _cavity_levels}[layout.contrast_object]
    inside, background, noise = measure(stored, layout, pose, step)
    if not noise:
        return np.nan, np.nan
    return background / noise if step < 0 < background else np.nan, abs(inside - background) / noise


def _patches(stored: np.ndarray, pose: Pose, centres_mm: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the means of small squares at (n, 2) places of the phantom, and their median standard deviation."""
    pixel_mm = 1 / np.linalg.norm(pose.axes[:, 0])
    square = square_mm(int(_PATCH_MM / pixel_mm), pixel_mm)
    patches = np.array([sample_at(stored, pose, square + centre_mm, 0) for centre_mm in centres_mm])
    return patches.mean(axis=(1, 2), dtype=float), float(np.median(patches.std(axis=(1, 2), dtype=float)))


def _disc_levels(stored: np.ndarray, layout: Layout, pose: Pose, step: float) -> Levels:
    """The disc is at the one of its possible places that attenuates most, and the others show the bare wax."""
    means, noise = _patches(stored, pose, layout.disc_places_mm)
    wax = float(np.median(means))
    disc = float(means[np.argmax((means - wax) / step)])
    return disc if (disc - wax) / step > _LEAST_DISC else np.nan, wax, noise


def _cavity_levels(stored: np.ndarray, layout: Layout, pose: Pose, step: float) -> Levels:
    ring_mm = _RING_DIAMETERS * layout.data["cavity"]["diameter_mm"]
    if (centre_mm := _find_cavity(stored, layout, pose, step, ring_mm)) is None:
        return np.nan, np.nan, np.nan
    inside, _ = _patches(stored, pose, centre_mm + _PATCH_MM * _AROUND)
    around, noise = _patches(stored, pose, centre_mm + ring_mm * _AROUND)
    return float(inside.mean()), float(around.mean()), noise


def _find_cavity(stored: np.ndarray, layout: Layout, pose: Pose, step: float, ring_mm: float) -> np.ndarray | None:
    """Return the centre, in the phantom's mm, of the spot beside the wax that attenuates less than an even ring.

    The ring must be even, because the edges of the wax and of the body have far more contrast than the cavity.
    """
    pixels_per_mm = float(np.linalg.norm(pose.axes[:, 0]))
    factor = max(1, round(_SEARCH_PIXEL_MM * pixels_per_mm))
    means = ndimage.uniform_filter(binned(stored, factor) / -step, round(_PATCH_MM * pixels_per_mm / factor) | 1)
    shifts = np.rint(ring_mm * pixels_per_mm / factor * _AROUND[:4]).astype(int)
    opposites = np.array([np.roll(means, shift, (0, 1)) + np.roll(means, -shift, (0, 1)) for shift in shifts]) / 2
    contrast = means - opposites.mean(axis=0)
    margin = round((ring_mm + _PATCH_MM) * pixels_per_mm / factor)
    is_whole = np.zeros(means.shape, bool)
    is_whole[margin:-margin, margin:-margin] = True
    places_mm = pose.back((np.moveaxis(np.indices(means.shape), 0, -1) + 0.5) * factor - 0.5)
    is_beside = (np.abs(places_mm) > layout.wax_mm / 2).any(axis=-1)
    is_even = contrast > 4 * np.ptp(opposites, axis=0)
    spots, count = ndimage.label(is_whole & is_beside & is_even & (contrast > _LEAST_CAVITY))
    if not count:
        return None
    return places_mm[spots == 1 + np.bincount(spots.ravel())[1:].argmax()].mean(axis=0)
