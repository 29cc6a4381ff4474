"""What becomes of an x-ray in the detector's converter: whether it is stopped, what it leaves there, and where."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import expn, j0

from deepvct.engine.imaging.blur import FREQUENCIES, aliased_power, shortest_taps
from deepvct.engine.imaging.components import Detector
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.materials import CONVERTERS, Material, atomic_number

_DEPTHS, _SLOPES = 64, 12
_FREQUENCIES_PER_MM = np.append(0, np.geomspace(0.02, 3000, 96))
"""Where the transfer function of the fluorescence is tabulated."""


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


@dataclass(frozen=True, eq=False)
class Fluorescence:
    """One element's K x-rays, taken to have one energy and to leave in any direction."""

    kev: float
    per_mm: float
    """The converter's attenuation at that energy."""
    emitted: np.ndarray
    """(energies,): the probability that a stopped photon gives one."""
    escaped: np.ndarray
    """(energies,): the probability that it gives one which leaves the converter."""


def stopping_per_mm(detector: Detector, kev: np.ndarray) -> np.ndarray:
    """Return the converter's attenuation by the events that deposit energy, photoelectric and Compton."""
    converter = CONVERTERS[detector.converter]
    return converter.attenuation(kev) - converter.attenuation(kev, "Rayl")


def fluorescence(detector: Detector, physics: Physics, kev: np.ndarray) -> list[Fluorescence]:
    """Return the K x-rays of each of the converter's elements, for photons of these energies at normal incidence."""
    return _fluorescence(detector, np.asarray(kev, float).tobytes()) if physics.fluorescence else []


@functools.lru_cache(maxsize=128)
def _fluorescence(detector: Detector, energies: bytes) -> list[Fluorescence]:
    import xraylib

    kev, converter, thickness_mm = np.frombuffer(energies), CONVERTERS[detector.converter], detector.converter_mm
    stopping = stopping_per_mm(detector, kev)[:, None]
    depths_mm = -np.log1p(_midpoints(_DEPTHS) * np.expm1(-stopping * thickness_mm)) / stopping
    lines = []
    for symbol, mass_fraction in converter.elements:
        number = atomic_number(symbol)
        k_kev = sum(
            xraylib.RadRate(number, line) * xraylib.LineEnergy(number, line)
            for line in (xraylib.KA_LINE, xraylib.KB_LINE)
        )
        per_mm = float(stopping_per_mm(detector, np.array([k_kev]))[0])
        photo = Material(converter.density_g_cm3 * mass_fraction, ((symbol, 1.0),)).attenuation(kev, "Photo")
        in_k_shell = (1 - 1 / xraylib.JumpFactor(number, xraylib.K_SHELL)) * (
            kev > xraylib.EdgeEnergy(number, xraylib.K_SHELL)
        )
        emitted = photo / stopping[:, 0] * in_k_shell * xraylib.FluorYield(number, xraylib.K_SHELL)
        # Of isotropic rays, a share of E₂(d) / 2 reaches a face that is d mean free paths away.
        leaving = (expn(2, per_mm * depths_mm) + expn(2, per_mm * (thickness_mm - depths_mm))).mean(axis=1) / 2
        lines.append(Fluorescence(k_kev, per_mm, emitted, emitted * leaving))
    return lines


def deposit_moments(kev: np.ndarray, detector: Detector, physics: Physics) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the mean square of the keV that a stopped photon of each energy leaves in the converter."""
    mean, square = kev, kev**2
    for line in fluorescence(detector, physics, kev):
        mean, square = mean - line.escaped * line.kev, square - line.escaped * line.kev * (2 * kev - line.kev)
    return mean, square


def absorbed_kev(kev: np.ndarray, system: System, physics: Physics, cosine: np.ndarray | float = 1.0) -> np.ndarray:
    """Return the mean keV that a photon of each energy deposits in the converter, net of the anti-scatter grid."""
    detector = system.detector
    counted = -detector.efficiency * np.expm1(-stopping_per_mm(detector, kev) * detector.converter_mm / cosine)
    grid_transmission = system.grid.primary_transmission if system.grid else 1.0
    deposit = deposit_moments(kev, detector, physics)[0]
    return deposit * grid_transmission * (counted if physics.partial_absorption else np.ones_like(counted))


def spread_mtf(per_mm: np.ndarray, detector: Detector) -> np.ndarray:
    """Return the MTF of the spread of charge or light, a Lorentzian, at frequencies in cycles per mm."""
    return 1 / (1 + (per_mm / detector.mtf50_per_mm) ** 2)


class ConverterBlur:
    """The converter's transfer of signal and of noise, for one spectrum.

    A K x-ray that is absorbed again blurs the signal, and correlates the noise of two places. A slanted ray is stopped
    at a random depth, and so at a random place along the detector. That blurs the signal and leaves the noise white.
    """

    def __init__(self, kev: np.ndarray, signal: np.ndarray, detector: Detector, physics: Physics) -> None:
        """``signal`` is the (energies,) energy that the converter absorbs from the photons of each energy."""
        self._detector, self._is_oblique = detector, physics.oblique_incidence
        self._signal, self._stopping = signal / signal.sum(), stopping_per_mm(detector, kev)
        self._depths_mm = _midpoints(_DEPTHS) * detector.converter_mm
        mean, square = deposit_moments(kev, detector, physics)
        photons = self._signal / mean
        self._signal_loss, self._noise_loss = np.zeros((2, len(_FREQUENCIES_PER_MM)))
        for line in fluorescence(detector, physics, kev):
            moved, loss = photons * (line.emitted - line.escaped) * line.kev, 1 - self._transfer(line)
            self._signal_loss += moved.sum() * loss
            self._noise_loss += 2 * moved @ (kev - line.kev) / (photons @ square) * loss

    def mtf(self, per_mm: np.ndarray, slope: float = 0.0) -> np.ndarray:
        """Return the MTF without the pixel's aperture, along an axis in which the rays have this tangent."""
        mtf = spread_mtf(per_mm, self._detector) * (1 - np.interp(per_mm, _FREQUENCIES_PER_MM, self._signal_loss))
        if not (self._is_oblique and slope):
            return mtf
        waves = np.exp(2j * np.pi * slope * np.outer(per_mm, self._depths_mm))
        return mtf * np.abs(waves @ self._by_depth(np.hypot(1, slope)))

    def signal_taps(self, slopes: np.ndarray) -> np.ndarray:
        """Return the (views, taps, pixels) filters of `convolve_varying`, for rays with (views, pixels) tangents."""
        samples = np.linspace(0, np.abs(slopes).max(), _SLOPES)
        taps = shortest_taps(np.array([self.mtf(FREQUENCIES / self._detector.pixel_mm, slope) for slope in samples]))
        return np.stack([np.interp(np.abs(slopes), samples, tap) for tap in taps.T[taps.shape[1] // 2 :]], axis=1)

    def noise_taps(self) -> np.ndarray:
        """Return the filter for the quantum noise, which sampling whitens by aliasing its spectrum."""

        def amplitude(per_pixel: np.ndarray) -> np.ndarray:
            per_mm = np.abs(per_pixel) / self._detector.pixel_mm
            power = 1 - np.interp(per_mm, _FREQUENCIES_PER_MM, self._noise_loss)
            return spread_mtf(per_mm, self._detector) * np.sqrt(power)

        return shortest_taps(np.sqrt(aliased_power(amplitude)))

    def _by_depth(self, secant: float) -> np.ndarray:
        """Return the share of the signal that arises at each depth."""
        stopped = np.exp(-np.outer(self._stopping * secant, self._depths_mm - self._depths_mm[0]))
        return self._signal @ (stopped / stopped.sum(axis=1, keepdims=True))

    def _transfer(self, line: Fluorescence) -> np.ndarray:
        """Return the MTF of the K x-rays that are absorbed again, summed over their depths, directions and paths."""
        cosines, paths_mm = 2 * _midpoints(32)[:, None] - 1, -np.log(_midpoints(32)) / line.per_mm
        ends_mm = self._depths_mm[:, None] + (cosines * paths_mm).ravel()
        weights = self._by_depth(1) @ ((ends_mm > 0) & (ends_mm < self._detector.converter_mm))
        radii_mm = (np.sqrt(1 - cosines**2) * paths_mm).ravel()
        return j0(2 * np.pi * np.outer(_FREQUENCIES_PER_MM, radii_mm)) @ weights / weights.sum()
