"""The normalised noise power spectrum of flat fields, and the DQE (IEC 62220-1-2)."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from deepvct.engine.errors import InputError

_REGIONS = (256, 128, 64, 32)
_ROWS_OF_256 = 7
"""The rows of the spectrum that are averaged on each side of an axis, which is itself left out."""
_BANDS = 16


def region_side(shape: tuple[int, ...]) -> int:
    """Return the side in pixels of the regions that an image is cut into: 256, unless the image is smaller."""
    if not (fitting := [side for side in _REGIONS if side <= min(shape)]):
        raise InputError(f"A flat field needs at least {_REGIONS[-1]} pixels a side. Give a larger one.")
    return fitting[0]


def noise_power(images: Iterable[np.ndarray], pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Measure the NNPS of uniform images, in half-overlapping regions, after a quadratic trend is divided out.

    Parameters
    ----------
    images
        (rows, columns) values in proportion to the dose, all of one size and exposure.
    pixel_mm
        The side of a pixel.

    Returns
    -------
    per_mm : ndarray
        (bands,) frequencies in cycles per mm, up to the Nyquist frequency.
    nnps : ndarray
        (2, bands): the NNPS in mm², along axis 0 and along axis 1.
    """
    total, regions = np.zeros(()), 0
    for image in images:
        side = region_side(image.shape)
        for row in sliding_window_view(relative_noise(image), (side, side))[:: side // 2, :: side // 2]:
            total = total + (np.abs(fft.fft2(row)) ** 2).sum(axis=0)
            regions += len(row)
    power = total * (pixel_mm / len(total)) ** 2 / regions
    steps, beside = np.abs(fft.fftfreq(len(power))), max(1, _ROWS_OF_256 * len(power) // 256)
    rows = np.r_[1 : beside + 1, -beside:0]
    bands = np.rint(np.hypot(steps[rows, None], steps) * 2 * _BANDS).astype(int).ravel()
    counts = np.bincount(bands)[1 : _BANDS + 1]
    nnps = [np.bincount(bands, strip.ravel())[1 : _BANDS + 1] / counts for strip in (power.T[rows], power[rows])]
    return np.arange(1, _BANDS + 1) / (2 * _BANDS * pixel_mm), np.array(nnps)


def relative_noise(image: np.ndarray) -> np.ndarray:
    """Return an image over its fitted quadratic surface, less 1."""
    y, x = (np.linspace(-1, 1, count) for count in image.shape)
    # Products of polynomials that are orthonormal along each axis are orthonormal over the image.
    down, across = (np.linalg.qr(np.vander(places, 3, increasing=True))[0] for places in (y, x))
    terms = (down.T @ image @ across) * (np.add.outer(np.arange(3), np.arange(3)) <= 2)
    return (image / (down @ terms @ across.T) - 1).astype(np.float32)


def detective_quantum_efficiency(
    per_mm: np.ndarray, nnps: np.ndarray, mtf: tuple[np.ndarray, np.ndarray], photons_per_mm2: float
) -> np.ndarray:
    """Return MTF² / (NNPS × fluence) at the frequencies of the NNPS. ``mtf`` is its own frequencies and its values."""
    return np.interp(per_mm, *mtf) ** 2 / (nnps * photons_per_mm2)
