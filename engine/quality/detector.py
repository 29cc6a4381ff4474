"""A simulated detector's MTF, NNPS and DQE, from images of an edge and of flat fields."""

import math
from collections.abc import Mapping

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.geometry import at_rest, central_view, system_views
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.imaging.technique import choose_kvp, choose_tube, scan_beam
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue
from deepvct.engine.quality.edge import edge_mtfs, frequency_at
from deepvct.engine.quality.measurements import AXES, Measurement, Setup
from deepvct.engine.quality.noise import detective_quantum_efficiency, noise_power, region_side
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Grid

IEC_KVP, IEC_AL_MM = 28.0, 2.0
_EDGE_SLOPE, _EDGE_AL_MM = 0.04, 0.02
_EDGE_PIXELS = 160
_FLAT_MM, _NOISE_PIXELS, _MOST_FLATS = 56.0, 6e6, 64

Curve = tuple[np.ndarray, np.ndarray]


def measure_detector(setup: Setup, device: Device = CPU) -> Measurement:
    """Return the MTF at the conditions' height, and the NNPS and the DQE, for which the edge lies on the support."""
    mtfs, pixel_mm = {axis: simulated_mtf(setup, axis, device) for axis in (0, 1)}, setup.system.detector.pixel_mm
    measured = sharpness(mtfs, pixel_mm, highest=1)
    if not setup.physics.quantum_noise:
        return measured | Measurement(remarks=["Without quantum noise there is no NNPS, DQE, CNR or CDMAM to measure."])
    if setup.conditions.height_mm:
        lowered = setup._replace(conditions=setup.conditions.model_copy(update={"height_mm": 0.0}))
        mtfs = {axis: simulated_mtf(lowered, axis, device) for axis in (0, 1)}
    flats, photons_per_mm2 = _flat_fields(setup, device)
    return measured | noisiness(*noise_power(flats, pixel_mm), mtfs, photons_per_mm2)


def sharpness(mtfs: Mapping[int, Curve], pixel_mm: float, highest: float) -> Measurement:
    """Return the figures of the MTFs along some axes. The curves end at ``highest`` times the Nyquist frequency."""
    nyquist = 0.5 / pixel_mm
    halves = {f"mtf50_{AXES[axis]}_per_mm": frequency_at(*curve) for axis, curve in mtfs.items()}
    means = {
        "mtf50_per_mm": float(np.mean(list(halves.values()))),
        "mtf_nyquist": float(np.mean([np.interp(nyquist, *curve) for curve in mtfs.values()])),
    }
    curves = {
        f"mtf_{AXES[axis]}": tuple(np.array(curve)[:, curve[0] <= 1.001 * highest * nyquist])
        for axis, curve in mtfs.items()
    }
    return Measurement({**halves, **means}, {name: (x, y) for name, (x, y) in curves.items()})


def noisiness(
    per_mm: np.ndarray, nnps: np.ndarray, mtfs: Mapping[int, Curve], photons_per_mm2: float | None
) -> Measurement:
    """Return the mean NNPS of both axes, and the mean DQE of those with an MTF, if the fluence is known."""
    measured = Measurement(curves={"nnps": (per_mm, nnps.mean(axis=0))})
    if not (mtfs and photons_per_mm2):
        return measured
    along_axes = [detective_quantum_efficiency(per_mm, nnps[axis], mtf, photons_per_mm2) for axis, mtf in mtfs.items()]
    dqe = np.mean(along_axes, axis=0)
    return measured | Measurement({"dqe_peak": dqe.max()}, {"dqe": (per_mm, dqe)})


def bare_system(setup: Setup) -> tuple[System, float]:
    """Return the system as the IEC has it measured, with aluminium at the tube and no grid or paddle, and the kVp.

    A CT scanner stands still, with its own beam and the edge on its detector.
    """
    system, kvp = setup.system, setup.exposure.kvp or IEC_KVP
    if system.is_ct:
        return at_rest(system, 0).model_copy(update={"support_height_mm": 0.0}), choose_kvp(system, setup.exposure, 100)
    tube = choose_tube(system, 50)
    parts = {
        "tube": tube.model_copy(update={"added_al_mm": tube.added_al_mm + IEC_AL_MM}),
        "paddle": system.paddle.model_copy(update={"thickness_mm": 0.0}),
        "aec": system.aec.model_copy(update={"table": None}),
    }
    return system.model_copy(update=parts | {"grid": None}), kvp


def simulated_mtf(setup: Setup, axis: int, device: Device = CPU, view: int | None = None) -> Curve:
    """Return the MTF along y or x, in one view or the central one. Frequencies are those at the detector.

    The edge is a noiseless foil, since the pixel's aperture is simulated only to first order in contrast.
    """
    system, kvp = bare_system(setup)
    system = system.model_copy(update={"support_height_mm": system.support_height_mm + setup.conditions.height_mm})
    pixel_mm = system.detector.pixel_mm
    side_mm = min(_EDGE_PIXELS * pixel_mm, 1.2 * setup.reference_x_mm)
    counts = (round(40 * side_mm / pixel_mm), round(2 * side_mm / pixel_mm))[:: 1 - 2 * axis]
    low_mm = (0, -side_mm / 2, setup.reference_x_mm - side_mm / 2)
    grid = Grid.from_corner((1, *counts), (_EDGE_AL_MM, side_mm / counts[0], side_mm / counts[1]), low_mm)
    y, x = grid.centres_mm(1)[:, None], grid.centres_mm(2) - setup.reference_x_mm
    labels = (x > _EDGE_SLOPE * y) if axis else (y > _EDGE_SLOPE * x)
    edge = Phantom(labels[None].astype(np.uint8), grid, (AIR, Tissue("edge", MATERIALS["aluminium"], "other")))
    # Lag would lay the last view's edge beside this one's, which no analysis of one edge allows for.
    off = dict.fromkeys(("scatter", "quantum_noise", "electronic_noise", "saturation", "lag"), False)
    physics = setup.physics.model_copy(update=off)
    images = scan(edge, system, np.random.default_rng(0), Exposure(kvp=kvp, mas=50), physics, device).projections
    view = images.views.central if view is None else view
    corners = np.array([grid.low_mm, grid.high_mm]) + np.array([system.support_height_mm, 0, 0])
    first, last = images.views.pixels_of(corners)[view]
    (top, left), (bottom, right) = np.maximum(
        np.rint([first + (last - first) / 10, last - (last - first) / 10]), 0
    ).astype(int)
    try:
        return edge_mtfs(device.get(images.counts[view] / images.flat[view])[top:bottom, left:right], pixel_mm)[axis][
            :2
        ]
    except (InputError, KeyError):
        raise InputError(
            f"The edge cannot be measured on '{system.name}', whose image of it is too blurred or has too few pixels. "
            "Lower the edge, or give the detector more and smaller pixels."
        ) from None


def _flat_fields(setup: Setup, device: Device) -> tuple[list[np.ndarray], float]:
    """Return gain-corrected flat fields of the central view at the conditions' kerma, and their photons per mm²."""
    system, kvp = bare_system(setup)
    system, x_mm = central_view(system, Exposure())[0], setup.reference_x_mm
    beam, ray = scan_beam(system, kvp, 0, setup.physics.heel_effect), (0, 0, x_mm) - system_views(system).source[0]
    distance_mm = float(np.linalg.norm(ray))
    beam = Spectrum(beam.kev, beam.photons * (beam.heel.factors(ray[2:] / distance_mm)[0] if beam.heel else 1))
    mas = setup.conditions.kerma_ugy / 1000 / beam.air_kerma_mgy(distance_mm)
    side_mm = min(max(_FLAT_MM, 64 * system.detector.pixel_mm), 2 * x_mm)
    grid = Grid.from_corner((1, 1, 1), (0.01, side_mm, side_mm), (0, -side_mm / 2, x_mm - side_mm / 2))
    nothing = Phantom(np.ones((1, 1, 1), np.uint8), grid, (AIR, Tissue("air", MATERIALS["air"], "other")))
    exposure, physics = Exposure(kvp=kvp, mas=mas), setup.physics.model_copy(update={"scatter": False})
    stages, flats = Stages(), list[np.ndarray]()
    while len(flats) < _MOST_FLATS and (not flats or len(flats) * _used_pixels(flats[0].shape) < _NOISE_PIXELS):
        stages.forget("detector")
        images = scan(nothing, system, np.random.default_rng(len(flats)), exposure, physics, device, stages).projections
        flats.append(device.get(images.counts[0] / images.flat[0]))
    return flats, float(beam.photons.sum() * mas / distance_mm**2 * -ray[0] / distance_mm)


def _used_pixels(shape: tuple[int, ...]) -> int:
    half = region_side(shape) // 2
    return math.prod(count // half * half for count in shape)
