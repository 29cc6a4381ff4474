"""Model observers on a Gaussian signal in Gaussian noise, whose detectability is known."""

import numpy as np

from deepvct.engine.analysis import observers
from deepvct.engine.kernels.device import Device
from deepvct.engine.validation.checks import Check, Group

_SIDE, _SIGMA, _PAIRS, _D_PRIME = 32, 2.5, 6000, 2.0


def known_signal(device: Device) -> list[Check]:
    """Check two model observers' d′ against its analytic value, in white and in correlated noise.

    The ideal d′² is the sum over frequencies of the signal's power divided by the noise's.
    """
    group, rng, checks = Group("Observers", "Analytic"), np.random.default_rng(0), []
    line, cycles = np.arange(_SIDE) - (_SIDE - 1) / 2, np.hypot(*np.meshgrid(*[np.fft.fftfreq(_SIDE)] * 2))
    blob = np.exp(-(line[:, None] ** 2 + line**2) / (2 * _SIGMA**2))
    for name, power in {"white": np.ones_like(cycles), "correlated": 1 + 30 / (1 + (cycles / 0.06) ** 3)}.items():
        signal = blob * _D_PRIME / np.sqrt((np.abs(np.fft.fft2(blob)) ** 2 / power).mean())
        noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(4, _PAIRS, 1, _SIDE, _SIDE))) * np.sqrt(power)).real
        channels = observers.through_planes(observers.laguerre_gauss(_SIDE, 3 * _SIGMA), 1)
        filtered_power = np.abs(np.fft.fft2(signal)) ** 2 * observers.eye_filter(_SIDE, 6 * _SIGMA) ** 2
        through_eye = filtered_power.mean() / np.sqrt(
            (filtered_power * observers.eye_filter(_SIDE, 6 * _SIGMA) ** 2 * power).mean()
        )
        readers = {
            "Channelised Hotelling": (observers.hotelling(channels, noise[0] + signal, noise[1]), _D_PRIME),
            "Non-prewhitening with an eye filter": (observers.non_prewhitening(signal[None], 6 * _SIGMA), through_eye),
        }
        for reader, (template, expected) in readers.items():
            scores = (np.tensordot(images, template, 3) for images in (noise[2], noise[3] + signal))
            measured = float(observers.detectability(observers.moments_of(*scores)))
            checks.append(group.near(f"{reader}, {name} noise: d′", measured, expected, 0.05))
    return checks
