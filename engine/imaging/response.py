"""The primary signal behind any thickness of two basis materials, and how it changes over the field."""

import numpy as np

from deepvct.engine.imaging.converter import ConverterBlur, absorbed_kev, deposit_moments
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.projection import Basis
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import look_up
from deepvct.engine.materials import MATERIALS, breast_tissue
from deepvct.engine.volume import Array

_TABLE = 130
_HEEL_SAMPLES = 128
_LEAST_TYPICAL_MM = 5.0


class Response:
    """One table holds the signal along the central ray. Any other ray's spectrum is weighted otherwise.

    The heel effect and oblique paths change the open field's signal, and also the share of it that passes an object.
    The log of that share is taken to change in proportion to the mean energy that passes. This is exact in the open
    field and behind a typical breast of the phantom's thickness.

    Attributes
    ----------
    open_kev : float
        The keV absorbed per steradian and mAs along the central ray, with no breast.
    """

    def __init__(
        self, beam: Spectrum, system: System, physics: Physics, basis: Basis, most_mm: np.ndarray, typical_mm: float
    ) -> None:
        """Tabulate the response to ``beam``, the spectrum at the paddle, for (2,) thicknesses up to ``most_mm``."""
        self._beam, self._system, self._physics = beam, system, physics
        photons = beam.through_plate(system.paddle).through_plate(system.support).photons
        signal = photons * absorbed_kev(beam.kev, system, physics)
        mean, square = deposit_moments(beam.kev, system.detector, physics)
        self.open_kev, self._steps = float(signal.sum()), np.maximum(most_mm, 1e-3) / (_TABLE - 1)
        first, second = np.exp(-(self._steps[:, None] * np.arange(_TABLE))[:, :, None] * basis.attenuation[:, None])
        passed, energy = ((first * weights) @ second.T + 1e-300 for weights in (signal, signal * square / mean))
        self._table = np.stack([np.log(passed / signal.sum()), energy / passed], axis=-1).astype(np.float32)
        typical = np.exp(-breast_tissue(0.3).attenuation(beam.kev) * max(typical_mm, _LEAST_TYPICAL_MM))
        self._spectra = np.array([signal / signal.sum(), signal * typical / (signal @ typical)])
        self._mean_kev = self._spectra @ (square / mean)

    def converter_blur(self) -> ConverterBlur:
        """Return the converter's blur for the spectrum behind the typical breast."""
        return ConverterBlur(self._beam.kev, self._spectra[1], self._system.detector, self._physics)

    def along_central_ray(self, thickness: Array, device: Device = CPU) -> Array:
        """Return the log of the share of the signal that passes (2, rows, columns) mm, and its mean deposit in keV.

        That mean is weighted by the signal, so that it is the signal's variance over the signal.
        """
        return look_up(thickness, self._table, self._steps, device)

    def in_view(
        self, thickness: Array, views: ProjectionGeometry, view: int, device: Device = CPU
    ) -> tuple[Array, Array, Array]:
        """Return three (rows, columns) images: the open field, the share of it that passes, and the mean deposit.

        The open field is the keV absorbed per mm² and per mAs of the view.
        """
        xp, secants = device.xp, views.secants(view, device)
        (log_share, kev), overhead = (
            self.along_central_ray(thickness, device),
            self.open_kev / views.source_distance(view) ** 2,
        )
        by_column, by_secant = self._by_column(views, view), self._by_secant(views, view)
        gain, hardening = device.put(by_column + by_secant[0, :, None], np.float32)
        open_field = secants * np.float32(by_secant[1, 0])
        open_field += gain + np.float32(np.log(overhead))
        xp.exp(open_field, out=open_field)
        cubes = secants * secants
        cubes *= secants
        open_field /= cubes
        if by_column.any() or by_secant.any():
            secants *= np.float32(by_secant[1, 1])
            secants += hardening
            secants *= xp.subtract(kev, np.float32(self._mean_kev[0]), out=cubes)
            log_share += secants
        return open_field, xp.exp(log_share, out=log_share), kev

    def _terms(self, weights: np.ndarray) -> np.ndarray:
        """Return (2, n) effects of (n, energies) weights: the log of the open field's gain, and the slope per keV."""
        in_open, behind = np.log(self._spectra @ weights.T + 1e-30)
        return np.array([in_open, (behind - in_open) / max(self._mean_kev[1] - self._mean_kev[0], 1e-3)])

    def _by_column(self, views: ProjectionGeometry, view: int) -> np.ndarray:
        """Return the (2, columns) `_terms` of the heel effect, which is taken to be the same in every row."""
        if self._beam.heel is None:
            return np.zeros((2, views.shape[1]))
        # A tube that swings or slides along y is further from the middle of the chest wall than from the detector.
        slopes, source = views.slopes[1][view], views.source[view]
        aside = 0.0 if views.is_orbit else source[1] / source[0]
        sines = slopes / np.sqrt(1 + slopes**2 + aside**2)
        samples = np.linspace(sines[0], sines[-1], min(_HEEL_SAMPLES, len(sines)))
        return np.array([np.interp(sines, samples, term) for term in self._terms(self._beam.heel.factors(samples))])

    def _by_secant(self, views: ProjectionGeometry, view: int) -> np.ndarray:
        """Return the intercepts and slopes, (2, 2), of the `_terms` of oblique paths as lines in the ray's secant."""
        if not self._physics.oblique_incidence:
            return np.zeros((2, 2))
        system, physics, kev = self._system, self._physics, self._beam.kev
        squares = [slopes[view] ** 2 for slopes in views.slopes]
        least, most = (np.sqrt(1 + pick(squares[0]) + pick(squares[1])) for pick in (np.min, np.max))
        secants = np.linspace(least, most + 1e-3, 5)[:, None]
        plates = sum(MATERIALS[p.material].attenuation(kev) * p.thickness_mm for p in (system.paddle, system.support))
        more_air_mm = views.source_distance(view) * secants - views.source_distance(views.central)
        weights = np.exp(-plates * (secants - 1) - MATERIALS["air"].attenuation(kev) * more_air_mm)
        weights *= absorbed_kev(kev, system, physics, 1 / secants) / absorbed_kev(kev, system, physics)
        return np.polynomial.polynomial.polyfit(secants[:, 0], self._terms(weights).T, 1)
