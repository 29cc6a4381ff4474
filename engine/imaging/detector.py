"""What the detector records: absorption, blur and noise."""

from dataclasses import dataclass

import numpy as np

from deepvct.engine.imaging.blur import FREQUENCIES, aliased_power, shortest_taps
from deepvct.engine.imaging.components import Detector
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.projection import Basis
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import convolve, look_up, warp, white_noise
from deepvct.engine.materials import CONVERTERS
from deepvct.engine.volume import Array

_TABLE = 130


@dataclass(frozen=True, eq=False)
class Projections:
    """The detected ``counts`` and the noiseless ``flat`` field with no breast: (views, rows, columns) electrons."""

    counts: Array
    flat: Array
    views: ProjectionGeometry
    has_scatter: bool = True


@dataclass(frozen=True, eq=False)
class Scatter:
    """The absorbed scatter on a coarse level detector, (views, rows, columns), in keV per mm² and per mAs of a view."""

    kev_per_mm2: np.ndarray
    views: ProjectionGeometry


def absorbed_kev(kev: np.ndarray, system: System, physics: Physics, cosine: np.ndarray | float = 1.0) -> np.ndarray:
    """Return the mean keV that a photon of each energy deposits in the converter, net of the anti-scatter grid."""
    converter = CONVERTERS[system.detector.converter]
    stopping = converter.attenuation(kev) - converter.attenuation(kev, "Rayl")
    efficiency = -np.expm1(-stopping * system.detector.converter_mm / cosine)
    grid_transmission = system.grid.primary_transmission if system.grid else 1.0
    return kev * grid_transmission * (efficiency if physics.partial_absorption else np.ones_like(efficiency))


def converter_mtf(per_mm: np.ndarray, detector: Detector) -> np.ndarray:
    """Return the converter's MTF, a Lorentzian, at frequencies in cycles per mm."""
    return 1 / (1 + (per_mm / detector.mtf50_per_mm) ** 2)


@dataclass(frozen=True, eq=False)
class Response:
    """The primary signal behind any thickness of the two basis materials."""

    open_kev: float
    """The keV absorbed per steradian and mAs, with no breast."""
    table: Array
    """(n, n, 2): the log of the transmitted fraction of that signal, and the signal-weighted mean photon keV."""
    steps: np.ndarray
    """(2,): the table's step along each basis material, in mm."""

    @classmethod
    def of(cls, beam: Spectrum, system: System, physics: Physics, basis: Basis, most_mm: np.ndarray) -> "Response":
        """Tabulate the response to ``beam``, the spectrum at the paddle, for (2,) thicknesses up to ``most_mm``."""
        beam = beam.through_plate(system.paddle).through_plate(system.support)
        signal = beam.photons * absorbed_kev(beam.kev, system, physics)
        steps = np.maximum(most_mm, 1e-3) / (_TABLE - 1)
        first, second = np.exp(-(steps[:, None] * np.arange(_TABLE))[:, :, None] * basis.attenuation[:, None])
        transmitted, energy = ((first * weights) @ second.T + 1e-300 for weights in (signal, signal * beam.kev))
        return cls(
            float(signal.sum()), np.stack([np.log(transmitted / signal.sum()), energy / transmitted], axis=-1), steps
        )


def detect(
    thickness: Array,
    response: Response,
    scatter: Scatter | None,
    views: ProjectionGeometry,
    mas: float,
    detector: Detector,
    physics: Physics,
    seed: int,
    device: Device = CPU,
) -> Projections:
    """Return the projections behind (views, 2, rows, columns) mm of basis materials. ``mas`` is for all the views.

    A pixel's signal is a sum of photon energies. Its variance is the signal times their signal-weighted mean energy,
    divided by the Swank factor. The noise is drawn as Gaussian, which needs some tens of photons in a pixel.
    """
    xp = device.xp
    gain = 1000 / detector.ev_per_electron
    area = views.pixel_mm**2 * gain * mas / len(views)
    table = device.put(response.table, np.float32)
    blur, colour = (device.put(taps, np.float32) for taps in _detector_taps(detector))
    variance_scale = gain / (detector.swank if physics.swank_noise else 1)
    counts, flat = (xp.empty((len(views), *views.shape), np.float32) for _ in range(2))
    for view in range(len(views)):
        secants = views.secants(view, device)
        overhead = response.open_kev * area / views.source_distance(view) ** 2
        xp.divide(np.float32(overhead), secants * secants * secants, out=flat[view])
        signal, kev = look_up(thickness[view], table, response.steps, device)
        xp.exp(signal, out=signal)
        signal *= flat[view]
        if scatter is not None:
            homography = views[[view]].homographies(scatter.views[[view]])[0]
            signal += warp(scatter.kev_per_mm2[view] * area, homography, views.shape, device)
        counts[view] = convolve(signal, blur, device) if physics.detector_blur else signal
        quantum, electronic = white_noise(views.shape, seed + view, device)
        if physics.quantum_noise:
            kev *= signal
            quantum *= xp.sqrt(kev, out=kev)
            quantum *= np.float32(np.sqrt(variance_scale))
            counts[view] += convolve(quantum, colour, device) if physics.detector_blur else quantum
        if physics.electronic_noise:
            electronic *= np.float32(detector.noise_electrons * detector.binning)
            counts[view] += electronic
    return Projections(counts, flat, views, scatter is not None)


def _detector_taps(detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """Return the filters for the signal and for the quantum noise, which sampling whitens by aliasing its spectrum."""

    def mtf(per_pixel: np.ndarray) -> np.ndarray:
        return converter_mtf(per_pixel / detector.pixel_mm, detector)

    return shortest_taps(mtf(FREQUENCIES)), shortest_taps(np.sqrt(aliased_power(mtf)))
