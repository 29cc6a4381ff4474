"""Short filters with a wanted frequency response, and the blur of the source."""

from collections.abc import Callable

import numpy as np

from deepvct.engine.imaging.geometry import ProjectionGeometry, travel_directions
from deepvct.engine.imaging.spec import Physics, Tube

FREQUENCIES = np.linspace(0, 0.5, 129)
"""In cycles a pixel, up to the Nyquist frequency."""


def fit_taps(response: np.ndarray, reach: int) -> np.ndarray:
    """The ``2 * reach + 1`` symmetric taps nearest to a (..., `FREQUENCIES`) response, and exact at frequency 0."""
    waves = 2 * (np.cos(2 * np.pi * FREQUENCIES[:, None] * np.arange(1, reach + 1)) - 1)
    side = (response - response[..., :1]) @ np.linalg.pinv(waves).T
    return np.concatenate([side[..., ::-1], response[..., :1] - 2 * side.sum(axis=-1, keepdims=True), side], axis=-1)


def shortest_taps(response: np.ndarray, tolerance: float = 0.01) -> np.ndarray:
    """The fewest taps that follow a response to within a tolerance, up to 129 of them."""
    for reach in range(65):
        taps = fit_taps(response, reach)
        achieved = taps @ np.cos(2 * np.pi * np.arange(-reach, reach + 1)[:, None] * FREQUENCIES)
        if np.abs(achieved - response).max() <= tolerance:
            break
    return taps


def aliased_power(response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The power at `FREQUENCIES` of white noise that was blurred, averaged over each pixel and then sampled."""
    folded = FREQUENCIES + np.arange(-50, 51)[:, None]
    return ((response(folded) * np.sinc(folded)) ** 2).sum(axis=0)


def source_blur(views: ProjectionGeometry, heights_mm: np.ndarray, tube: Tube, physics: Physics) -> np.ndarray:
    """Taps for objects at each height, (heights, views, 2, taps), along y and along x.

    The focal spot and the tube's travel are both boxes, whose shadows grow with the object's height.
    """
    shrink = heights_mm[:, None] / (views.source[:, 0] - heights_mm[:, None]) / views.pixel_mm
    frequencies = shrink[:, :, None, None] * FREQUENCIES
    spot_mm = tube.focal_spot_mm * physics.focal_spot_blur
    travel_mm = tube.motion_mm * physics.motion_blur * np.abs(travel_directions(views.source))[:, :, None]
    return shortest_taps(np.sinc(spot_mm * frequencies) * np.sinc(travel_mm * frequencies), tolerance=0.04)
