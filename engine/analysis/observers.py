"""Linear model observers. Each gives a template for (planes, rows, columns) regions centred on the lesion."""

import numpy as np
from scipy import signal, special

_LAGUERRE_ORDERS, _GABOR_BANDS, _GABOR_TURNS = 6, 4, 4
_RIDGE = 1e-3
_EYE_POWER = 1.3


def _places(side: int) -> tuple[np.ndarray, np.ndarray]:
    line = np.arange(side) - (side - 1) / 2
    return line[:, None], line[None]


def laguerre_gauss(side: int, width: float) -> np.ndarray:
    """Return (channels, side, side) Laguerre-Gauss channels (Gallas and Barrett 2003).

    Channel j is exp(-π r² / a²) L_j(2π r² / a²), where a is the ``width`` in pixels.
    """
    squares = 2 * np.pi * sum(coordinate**2 for coordinate in _places(side)) / width**2
    return np.array([np.exp(-squares / 2) * special.eval_laguerre(order, squares) for order in range(_LAGUERRE_ORDERS)])


def gabor(side: int, width: float) -> np.ndarray:
    """Return (16, side, side) even Gabor channels, each an octave wide, at four orientations in four bands.

    The bands' periods start at four times the ``width``, in pixels, and halve from one band to the next.
    """
    (y, x), channels = _places(side), []
    for period in 4 * width / 2.0 ** np.arange(_GABOR_BANDS):
        envelope = np.exp(-(y**2 + x**2) / (2 * (0.56 * period) ** 2))
        for angle in np.pi * np.arange(_GABOR_TURNS) / _GABOR_TURNS:
            channels.append(envelope * np.cos(2 * np.pi * (y * np.sin(angle) + x * np.cos(angle)) / period))
    return np.array(channels)


def on_pattern(channels: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Return (channels, side, side) channels repeated at every speck of a known (side, side) pattern.

    With an even side the convolution shifts them by half a pixel, which is undone by averaging.
    """
    convolved = signal.fftconvolve(channels, pattern[None], axes=(1, 2))
    side = len(pattern)
    return np.mean(
        [
            convolved[:, a : a + side, b : b + side]
            for a in {(side - 1) // 2, side // 2}
            for b in {(side - 1) // 2, side // 2}
        ],
        axis=0,
    )


def through_planes(channels: np.ndarray, planes: int) -> np.ndarray:
    """Extend (channels, side, side) channels in depth, and return (profiles * channels, planes, side, side).

    Each is combined with up to three symmetric depth profiles, whose widths range from one plane to all.
    """
    offsets = np.arange(planes) - (planes - 1) / 2
    profiles = np.array([np.exp(-0.5 * (offsets / width) ** 2) for width in (0.6, 1.6, 100)][: (planes + 1) // 2])
    return (profiles[:, None, :, None, None] * channels[:, None]).reshape(-1, planes, *channels.shape[1:])


def hotelling(channels: np.ndarray, present: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Return the channelised Hotelling template, with the shape of one channel.

    ``present`` and ``absent`` stack the regions with and without a lesion. The channels' weights are the inverse
    covariance of their outputs, with a slight ridge, times the mean difference of those outputs.
    """
    basis = np.linalg.qr(channels.reshape(len(channels), -1).T)[0]
    outputs = [regions.reshape(len(regions), -1) @ basis for regions in (present, absent)]
    covariance = sum(np.atleast_2d(np.cov(output.T, bias=True)) for output in outputs) / 2
    # Few regions estimate many channels badly, so the covariance is shrunk toward its diagonal according to their
    # ratio.
    shrink = min(_RIDGE + basis.shape[1] / (4 * len(present)), 1)
    covariance = (1 - shrink) * covariance + shrink * np.diag(np.diag(covariance))
    weights = np.linalg.lstsq(covariance, outputs[0].mean(axis=0) - outputs[1].mean(axis=0))[0]
    return (basis @ weights).reshape(channels.shape[1:])


def eye_filter(side: int, period: float) -> np.ndarray:
    """Return the eye filter f^1.3 exp(-c f²) on the (side, side) FFT frequencies (Burgess 1994).

    It has a peak of 1 at ``period``, in pixels.
    """
    frequency = period * np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))
    return frequency**_EYE_POWER * np.exp(_EYE_POWER / 2 * (1 - frequency**2))


def non_prewhitening(expected: np.ndarray, period: float) -> np.ndarray:
    """Return the non-prewhitening template for an expected signal of shape (..., side, side).

    The eye filter is applied twice: once for the signal and once for the image.
    """
    return np.fft.ifft2(np.fft.fft2(expected) * eye_filter(expected.shape[-1], period) ** 2).real


def detectability(moments: np.ndarray) -> np.ndarray:
    """Return d′ from the (2, 3) result of `moments_of`, or NaN if it is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        means = moments[:, 1] / moments[:, 0]
        variances = (moments[:, 2] - moments[:, 0] * means**2) / (moments[:, 0] - 1)
        d_prime = (means[1] - means[0]) / np.sqrt(variances.mean())
    return np.where(np.isfinite(d_prime), d_prime, np.nan)


def moments_of(absent: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return the count, sum and sum of squares of the lesion-absent and the lesion-present scores, as (2, 3)."""
    return np.array([(len(scores), scores.sum(), (scores**2).sum()) for scores in (absent, present)])
