"""The power spectrum of an image's anatomy."""

import numpy as np

BAND_PER_MM = (0.15, 0.7)
_SIDE_MM = 18.0


def power_spectrum(image: np.ndarray, inside: np.ndarray, pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return radial frequencies in cycles per mm, and the mean unnormalised power at each, for a 2D image.

    The power is averaged over half-overlapping, Hann-windowed squares that lie wholly in the mask ``inside``.
    """
    side = round(_SIDE_MM / pixel_mm)
    squares, masks = (np.lib.stride_tricks.sliding_window_view(array, (side, side)) for array in (image, inside))
    squares = squares[:: side // 2, :: side // 2][masks[:: side // 2, :: side // 2].all(axis=(2, 3))]
    squares = (squares - squares.mean(axis=(1, 2), keepdims=True)) * np.outer(np.hanning(side), np.hanning(side))
    power = (np.abs(np.fft.fft2(squares)) ** 2).mean(axis=0).ravel()
    cycles = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 2)).ravel()
    rings = np.rint(cycles).astype(int)
    means = [(np.bincount(rings, values) / np.bincount(rings))[1 : side // 2] for values in (cycles, power)]
    return means[0] / (side * pixel_mm), means[1]


def power_law_exponent(per_mm: np.ndarray, power: np.ndarray) -> float:
    """Return the exponent β of power ∝ 1 / frequency ^ β, fitted within `BAND_PER_MM`."""
    band = (per_mm >= BAND_PER_MM[0]) & (per_mm <= BAND_PER_MM[1])
    return float(-np.polyfit(np.log(per_mm[band]), np.log(power[band]), 1)[0])
