"""What the detector records: the blurred signal, its noise, and the faults of the read-out."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from deepvct.engine.imaging.converter import absorbed_kev
from deepvct.engine.imaging.geometry import ProjectionGeometry, system_views
from deepvct.engine.imaging.movement import Drift
from deepvct.engine.imaging.response import Response
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import convolve, convolve_varying, warp, white_noise
from deepvct.engine.volume import Array

_PATTERN_SEED = 1
"""A detector keeps its errors of gain from one patient to the next."""
_RANGE_KEV = np.array([20.0])
_HEADROOM = 1.25
"""A range that is set for each scan holds this many times the open field, which leaves room for scatter."""


@dataclass(frozen=True, eq=False)
class Projections:
    """The detected ``counts`` and the noiseless ``flat`` field with no breast: (views, rows, columns) electrons."""

    counts: Array
    flat: Array
    views: ProjectionGeometry
    has_scatter: bool = True
    saturation: float | None = None
    """The counts at which the detector saturates, if any pixel did. The flat field is not limited to them."""

    def unsaturated(self, view: int, device: Device = CPU) -> Array:
        """Return one view's counts on a device, with saturated pixels taken for air."""
        counts = device.put(self.counts[view], np.float32)
        if self.saturation is None:
            return counts
        air = device.xp.maximum(device.put(self.flat[view], np.float32), counts)
        return device.xp.where(counts >= np.float32(self.saturation), air, counts)


@dataclass(frozen=True, eq=False)
class Scatter:
    """The absorbed scatter on a coarse level detector, (views, rows, columns), in keV per mm² and per mAs of a view."""

    kev_per_mm2: np.ndarray
    views: ProjectionGeometry


def saturation_kev_per_mm2(system: System, physics: Physics) -> float:
    """Return the absorbed energy in one view at the top of the detector's range, or infinity if it is set by scan."""
    if system.detector.saturation_mgy is None or not physics.saturation:
        return math.inf
    photons = system.detector.saturation_mgy / Spectrum(_RANGE_KEV, np.ones(1)).air_kerma_mgy(1)
    return photons * float(absorbed_kev(_RANGE_KEV, system.model_copy(update={"grid": None}), physics)[0])


def detect(
    thickness: Array,
    response: Response,
    scatter: Scatter | None,
    views: ProjectionGeometry,
    mas: float,
    system: System,
    physics: Physics,
    seed: int,
    device: Device = CPU,
    drift: Drift | None = None,
) -> Projections:
    """Return the projections behind (views, 2, rows, columns) mm of basis materials. ``mas`` is for all the views.

    A pixel's signal is a sum of deposited energies. Its variance is the signal times their signal-weighted mean,
    divided by the Swank factor. The noise is drawn as Gaussian, which needs some tens of photons in a pixel.
    """
    xp, detector = device.xp, system.detector
    gain = 1000 / detector.ev_per_electron
    electrons = views.pixel_mm**2 * gain * mas / len(views)
    noise_scale = np.float32(np.sqrt(gain / (detector.swank if physics.swank_noise else 1)))
    if physics.detector_blur:
        blur = response.converter_blur()
        (down, across), colour = map(blur.signal_taps, views.slopes), blur.noise_taps()
    gains = _gains(system, views, device) if physics.fixed_pattern_noise and physics.quantum_noise else None
    lag = np.float32(detector.lag * physics.lag)
    top = saturation_kev_per_mm2(system, physics) * views.pixel_mm**2 * gain
    full_scale = (
        top if top < math.inf else _HEADROOM * response.open_kev * electrons / views.source_distances.min() ** 2
    )
    # The elements of a binned pixel are rounded one by one, so their errors add in quadrature.
    step = np.float32(full_scale / 2**detector.bits / detector.binning)
    counts, flat = (xp.empty((len(views), *views.shape), np.float32) for _ in range(2))
    trapped = None
    for view in range(len(views)):
        open_field, signal, kev = response.in_view(thickness[view], views, view, device)
        xp.multiply(open_field, np.float32(electrons), out=flat[view])
        signal = drift.blurred(signal, views, device) if drift else signal
        signal *= flat[view]
        if scatter is not None:
            homography = views[[view]].homographies(scatter.views[[view]])[0]
            signal += warp(scatter.kev_per_mm2[view] * electrons, homography, views.shape, device)
        image = convolve_varying(signal, down[view], across[view], device) if physics.detector_blur else signal
        quantum, electronic = white_noise(views.shape, seed + view, device)
        if physics.quantum_noise:
            kev *= signal
            quantum *= xp.sqrt(kev, out=kev)
            quantum *= noise_scale
            image += convolve(quantum, colour, device) if physics.detector_blur else quantum
        if gains is not None:
            image *= gains
        if trapped is not None:
            image += trapped
            flat[view] += xp.multiply(flat[view - 1], lag, out=open_field)
        trapped = xp.multiply(image, lag, out=kev) if lag else None
        electronic *= np.float32(detector.noise_electrons * detector.binning * physics.electronic_noise)
        xp.add(image, electronic, out=counts[view])
        if physics.electronic_noise and physics.quantisation:
            _quantise(counts[view], step, device)
    is_saturated = top < math.inf and float(counts.max()) >= top
    if is_saturated:
        xp.minimum(counts, np.float32(top), out=counts)
    return Projections(counts, flat, views, scatter is not None, float(np.float32(top)) if is_saturated else None)


def _quantise(image: Array, step: np.float32, device: Device) -> None:
    """Round an image in place to the middles of its steps. No value is then 0, which would mark a dead pixel."""
    image *= 1 / step
    device.xp.floor(image, out=image)
    image += np.float32(0.5)
    image *= step


def _gains(system: System, views: ProjectionGeometry, device: Device) -> Array:
    """Return the (rows, columns) gains of the part of the detector that the views hold."""
    whole, detector = system_views(system), system.detector
    offset = views.corner[0] - whole.corner[0]
    top, left = (round(offset @ step[0] / views.pixel_mm**2) for step in (views.row_step, views.column_step))
    errors = _pattern(whole.shape, device)[top : top + views.shape[0], left : left + views.shape[1]]
    return 1 + np.float32(detector.gain_error / detector.binning) * errors


@functools.lru_cache(maxsize=2)
def _pattern(shape: tuple[int, int], device: Device) -> Array:
    return white_noise(shape, _PATTERN_SEED, device)[0].copy()
