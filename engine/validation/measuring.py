"""The code that measures MTF, NNPS and DQE, against images whose answers are known exactly."""

import numpy as np
from scipy import fft, special

from deepvct.engine.kernels.device import Device
from deepvct.engine.quality.edge import edge_mtfs
from deepvct.engine.quality.noise import detective_quantum_efficiency, noise_power
from deepvct.engine.validation.checks import Check, Curve, Group, Plot

_PIXEL_MM, _BLUR_MM, _PHOTONS_PER_MM2, _STOPPED = 0.1, 0.03, 3e5, 0.7


def analytic_images(device: Device) -> list[Check]:
    """Check each measure on a detector that stops 70% of the photons and blurs, by its worst error up to Nyquist."""
    group, rng = Group("Measuring code", "Images made from formulas, without the simulation"), np.random.default_rng(0)
    y, x = (np.indices((400, 400)) - 200) * _PIXEL_MM
    # Sixty-four points stand for the pixel's aperture.
    offsets, (sine, cosine) = (np.arange(8) - 3.5) / 8 * _PIXEL_MM, (np.sin(np.radians(2)), np.cos(np.radians(2)))
    distances = [(x + dx) * cosine + (y + dy) * sine for dy in offsets for dx in offsets]
    per_mm, mtf, *_ = edge_mtfs(np.mean(special.ndtr(np.array(distances) / _BLUR_MM), axis=0), _PIXEL_MM)[1]
    kept = per_mm <= 0.5 / _PIXEL_MM

    def blur(per_mm: np.ndarray) -> np.ndarray:
        return np.exp(-2 * (np.pi * _BLUR_MM * per_mm) ** 2)

    radii = np.hypot(fft.fftfreq(1024, _PIXEL_MM)[:, None], fft.rfftfreq(1024, _PIXEL_MM))
    photons = (rng.poisson(_STOPPED * _PHOTONS_PER_MM2 * _PIXEL_MM**2, (1024, 1024)) for _ in range(8))
    bands, (_, nnps) = noise_power((fft.irfft2(fft.rfft2(image) * blur(radii)) for image in photons), _PIXEL_MM)
    dqe = detective_quantum_efficiency(bands, nnps, (per_mm, mtf), _PHOTONS_PER_MM2)
    measures = {
        "MTF": (per_mm[kept], mtf[kept], (blur(per_mm) * np.sinc(per_mm * _PIXEL_MM))[kept]),
        "NNPS": (bands, nnps, blur(bands) ** 2 / (_STOPPED * _PHOTONS_PER_MM2)),
        "DQE": (bands, dqe, _STOPPED * np.sinc(bands * _PIXEL_MM) ** 2),
    }
    checks = []
    for name, (frequencies, measured, exact) in measures.items():
        curves = (Curve.of("exact", frequencies, exact), Curve.of("measured", frequencies, measured, marks=True))
        worst, plot = 100 * np.abs(measured / exact - 1).max(), Plot("Frequency (1/mm)", name, curves)
        checks.append(group.between(f"{name}, worst error up to Nyquist", worst, None, 3, "%", plot))
    return checks
