"""Short filters that approximate a frequency response, and the blur of the x-ray source."""

from collections.abc import Callable

import numpy as np

from deepvct.engine.imaging.components import Tube
from deepvct.engine.imaging.geometry import ProjectionGeometry, travel_directions
from deepvct.engine.imaging.spec import Physics

FREQUENCIES = np.linspace(0, 0.5, 129)
"""The frequencies at which responses are sampled, in cycles per pixel, up to the Nyquist frequency."""


def fit_taps(response: np.ndarray, half_width: int) -> np.ndarray:
    """Return the (..., 2 * half_width + 1) symmetric taps that best fit a (..., `FREQUENCIES`) response.

    The fit is by least squares, and is exact at frequency 0.
    """
    waves = 2 * (np.cos(2 * np.pi * FREQUENCIES[:, None] * np.arange(1, half_width + 1)) - 1)
    side = (response - response[..., :1]) @ np.linalg.pinv(waves).T
    return np.concatenate([side[..., ::-1], response[..., :1] - 2 * side.sum(axis=-1, keepdims=True), side], axis=-1)


def shortest_taps(response: np.ndarray, tolerance: float = 0.01) -> np.ndarray:
    """Return the fewest taps, at most 129, that match a (..., `FREQUENCIES`) response to within a tolerance."""
    for half_width in range(65):
        taps = fit_taps(response, half_width)
        achieved = taps @ np.cos(2 * np.pi * np.arange(-half_width, half_width + 1)[:, None] * FREQUENCIES)
        if np.abs(achieved - response).max() <= tolerance:
            break
    return taps


def aliased_power(response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the power at `FREQUENCIES` of white noise that was blurred, averaged over each pixel and then sampled."""
    folded = FREQUENCIES + np.arange(-50, 51)[:, None]
    return ((response(folded) * np.sinc(folded)) ** 2).sum(axis=0)


def source_blur(views: ProjectionGeometry, heights_mm: np.ndarray, tube: Tube, physics: Physics) -> np.ndarray:
    """Return the taps of the source's blur for objects at each height, (heights, views, 2, taps), along y and x.

    The focal spot and the tube's travel are both box functions, whose shadows grow with the object's height.
    """
    shrink = heights_mm[:, None] / (views.source[:, 0] - heights_mm[:, None]) / views.pixel_mm
    frequencies = shrink[:, :, None, None] * FREQUENCIES
    spot_mm = tube.focal_spot_mm * physics.focal_spot_blur
    travel_mm = tube.motion_mm * physics.motion_blur * np.abs(travel_directions(views.source))[:, :, None]
    return shortest_taps(np.sinc(spot_mm * frequencies) * np.sinc(travel_mm * frequencies), tolerance=0.04)
