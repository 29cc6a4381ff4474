"""Linear model observers. Each gives a template for (planes, rows, columns) regions, whose middle is the lesion's."""

import numpy as np
from scipy import signal, special

_LAGUERRE_ORDERS, _GABOR_BANDS, _GABOR_TURNS = 6, 4, 4
_RIDGE = 1e-3
_EYE_POWER = 1.3


def _places(side: int) -> tuple[np.ndarray, np.ndarray]:
    line = np.arange(side) - (side - 1) / 2
    return line[:, None], line[None]


def laguerre_gauss(side: int, width: float) -> np.ndarray:
    """(channels, side, side): exp(-π r² / a²) L_j(2π r² / a²), with the width a in pixels (Gallas and Barrett 2003)."""
    squares = 2 * np.pi * sum(each**2 for each in _places(side)) / width**2
    return np.array([np.exp(-squares / 2) * special.eval_laguerre(order, squares) for order in range(_LAGUERRE_ORDERS)])


def gabor(side: int, width: float) -> np.ndarray:
    """Even channels an octave wide, at four turns, in four bands whose periods halve from four times the width."""
    (y, x), channels = _places(side), []
    for period in 4 * width / 2.0 ** np.arange(_GABOR_BANDS):
        envelope = np.exp(-(y**2 + x**2) / (2 * (0.56 * period) ** 2))
        for angle in np.pi * np.arange(_GABOR_TURNS) / _GABOR_TURNS:
            channels.append(envelope * np.cos(2 * np.pi * (y * np.sin(angle) + x * np.cos(angle)) / period))
    return np.array(channels)


def on_pattern(channels: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Each channel repeated at every speck of a known pattern. An even side shifts it half a pixel, which is undone."""
    whole = signal.fftconvolve(channels, pattern[None], axes=(1, 2))
    side = len(pattern)
    return np.mean(
        [
            whole[:, a : a + side, b : b + side]
            for a in {(side - 1) // 2, side // 2}
            for b in {(side - 1) // 2, side // 2}
        ],
        axis=0,
    )


def through_planes(channels: np.ndarray, planes: int) -> np.ndarray:
    """(channels, planes, side, side): each with three even profiles in depth, from one plane to all."""
    away = np.arange(planes) - (planes - 1) / 2
    profiles = np.array([np.exp(-0.5 * (away / width) ** 2) for width in (0.6, 1.6, 100)][: (planes + 1) // 2])
    return (profiles[:, None, :, None, None] * channels[:, None]).reshape(-1, planes, *channels.shape[1:])


def hotelling(channels: np.ndarray, present: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """The best mixture of the channels: their mean difference over their covariance, with a slight ridge."""
    basis = np.linalg.qr(channels.reshape(len(channels), -1).T)[0]
    outputs = [each.reshape(len(each), -1) @ basis for each in (present, absent)]
    covariance = sum(np.atleast_2d(np.cov(each.T, bias=True)) for each in outputs) / 2
    # Few regions estimate many channels badly, so the covariance is drawn toward its diagonal by their ratio.
    shrink = min(_RIDGE + basis.shape[1] / (4 * len(present)), 1)
    covariance = (1 - shrink) * covariance + shrink * np.diag(np.diag(covariance))
    weights = np.linalg.lstsq(covariance, outputs[0].mean(axis=0) - outputs[1].mean(axis=0))[0]
    return (basis @ weights).reshape(channels.shape[1:])


def eye_filter(side: int, period: float) -> np.ndarray:
    """f^1.3 exp(-c f²) on a plane's frequencies, with its peak of 1 at a period in pixels (Burgess 1994)."""
    share = period * np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))
    return share**_EYE_POWER * np.exp(_EYE_POWER / 2 * (1 - share**2))


def non_prewhitening(expected: np.ndarray, period: float) -> np.ndarray:
    """The expected signal, seen twice through the eye filter: once for itself and once for the image."""
    return np.fft.ifft2(np.fft.fft2(expected) * eye_filter(expected.shape[-1], period) ** 2).real


def detectability(moments: np.ndarray) -> np.ndarray:
    """d′ from the count, sum and sum of squares of the absent and the present scores, (2, 3)."""
    with np.errstate(invalid="ignore", divide="ignore"):
        means = moments[:, 1] / moments[:, 0]
        variances = (moments[:, 2] - moments[:, 0] * means**2) / (moments[:, 0] - 1)
        found = (means[1] - means[0]) / np.sqrt(variances.mean())
    return np.where(np.isfinite(found), found, np.nan)


def moments_of(absent: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.array([(len(each), each.sum(), (each**2).sum()) for each in (absent, present)])
