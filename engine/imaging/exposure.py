"""Choosing the kVp and mAs of a scan, and recording the exposure that results."""

import functools
from dataclasses import dataclass

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.detector import Response, absorbed_kev
from deepvct.engine.imaging.geometry import ProjectionGeometry, at_rest, lift_mm, source_positions, system_views
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.imaging.spectrum import MGY_PER_KEV_A_GRAM, Spectrum, beam_at_paddle
from deepvct.engine.imaging.transport import glandular_dose
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import look_up
from deepvct.engine.materials import MATERIALS, Material, breast_tissue
from deepvct.engine.phantoms.blocks import uniform_breast
from deepvct.engine.volume import Array

_REFERENCE_MM, _REFERENCE_SKIN_MM, _REFERENCE_GLAND = 50.0, 1.5, 0.5
MAX_MAS_A_VIEW, MAX_MAS_A_SCAN = 2_000, 10_000
"""These limits are several times what the tubes of breast scanners deliver."""


@dataclass(frozen=True)
class Record:
    """One scan's exposure. A dose is None where the phantom has no gland."""

    control: str
    kvp: float
    mas: float
    hvl_mm_al: float
    air_kerma_mgy: float
    """The incident air kerma under the paddle, at the middle of the chest wall, without backscatter."""
    mgd_mgy: float | None
    uniform_mgd_mgy: float | None
    """The mean glandular dose to the same breast with the tissue under its skin evenly blended."""


def choose_kvp(system: System, exposure: Exposure, thickness_mm: float) -> float:
    """Return the exposure's kVp if it sets one, or else the system's kVp for this thickness, rounded to an integer."""
    if exposure.kvp is not None:
        return exposure.kvp
    thicknesses, voltages = np.transpose(sorted(system.aec.kvp_by_thickness))
    return float(np.rint(np.interp(thickness_mm, thicknesses, voltages)))


def scan_beam(system: System, kvp: float, thickness_mm: float) -> Spectrum:
    """Return the spectrum that reaches the paddle in the central view."""
    system = at_rest(system, thickness_mm) if system.is_ct else system
    views = system_views(system)
    return beam_at_paddle(system, kvp, thickness_mm, views.source[views.central, 0])


def mas_for_dose(exposure: Exposure, phantom_per_mas: float | None, uniform_per_mas: float | None) -> float:
    """Return the mAs that gives ``exposure.mgd_mgy``, from the mGy per mAs of the phantom and of its uniform copy."""
    per_mas = phantom_per_mas if exposure.dose_to == "own" else uniform_per_mas
    if exposure.mgd_mgy is None or not per_mas:
        raise InputError("A phantom with no gland has no glandular dose to aim at. Give exposure.mas instead.")
    return exposure.mgd_mgy / per_mas


def check_load(mas: float, system: System, kvp: float) -> None:
    """Raise `InputError` if the mAs is more than any tube delivers in such a scan."""
    if mas > (limit := min(MAX_MAS_A_SCAN, MAX_MAS_A_VIEW * len(source_positions(system)))):
        raise InputError(
            f"The exposure needs about {mas:,.0f} mAs at {kvp:g} kVp through {system.tube.filter_mm:g} mm of "
            f"{system.tube.filter}, but no tube gives over {limit:,} mAs in such a scan. Lower the dose or "
            "system.tube.filter_mm, or raise exposure.kvp."
        )


def estimated_mas(system: System, exposure: Exposure, thickness_mm: float) -> float:
    """Estimate the mAs for a breast of 20% gland from the primary beam alone, so that planning needs no Monte Carlo."""
    if exposure.mas is not None:
        return exposure.mas
    tissue, kvp = breast_tissue(0.2), choose_kvp(system, exposure, thickness_mm)
    if exposure.mgd_mgy is not None or system.is_ct:
        return (exposure.mgd_mgy or system.aec.reference_mgy) / _primary_dose(system, kvp, tissue, thickness_mm)
    reference, usual_kvp = breast_tissue(_REFERENCE_GLAND), choose_kvp(system, Exposure(), _REFERENCE_MM)
    mas = system.aec.reference_mgy / _primary_dose(system, usual_kvp, reference, _REFERENCE_MM)
    target_signal = mas * _signal_behind(system, usual_kvp, reference, _REFERENCE_MM)
    return target_signal / _signal_behind(system, kvp, tissue, thickness_mm)


def _primary_dose(system: System, kvp: float, tissue: Material, thickness_mm: float) -> float:
    """Return the mean kerma in gland under the skin, in mGy per mAs, with a third added for scatter."""
    beam, gland = scan_beam(system, kvp, thickness_mm).through_plate(system.paddle), MATERIALS["gland"]
    depths_mm = np.linspace(_REFERENCE_SKIN_MM, thickness_mm - _REFERENCE_SKIN_MM, 32)
    photons = beam.photons * np.exp(-np.outer(depths_mm, tissue.attenuation(beam.kev))).mean(axis=0)
    kev_a_gram = photons @ (beam.kev * gland.energy_transfer(beam.kev)) / (gland.density_g_cm3 / 1000)
    distance_mm = system.source_height_mm - lift_mm(system, thickness_mm) - thickness_mm / 2
    return float(4 / 3 * kev_a_gram * MGY_PER_KEV_A_GRAM / distance_mm**2)


def _signal_behind(system: System, kvp: float, tissue: Material, thickness_mm: float) -> float:
    """Return the keV per steradian and mAs that the detector absorbs behind a uniform breast with its skin."""
    beam = scan_beam(system, kvp, thickness_mm).through_plate(system.paddle).through_plate(system.support)
    beam = beam.through(MATERIALS["skin"], 2 * _REFERENCE_SKIN_MM)
    beam = beam.through(tissue, thickness_mm - 2 * _REFERENCE_SKIN_MM)
    return float(beam.photons @ absorbed_kev(beam.kev, system, Physics()))


def automatic_mas(
    thickness: Array, response: Response, views: ProjectionGeometry, system: System, device: Device = CPU
) -> float:
    """Return the mAs at which the primary signal behind the thick part of this breast equals the reference breast's."""
    stride = max(1, round(1 / views.pixel_mm))
    points = thickness[views.central, :, ::stride, ::stride]
    losses = -device.get(look_up(points, response.table, response.steps, device)[0])
    thick = losses >= 0.8 * np.quantile(losses, 0.99)
    return _reference_signal(system) / (response.open_kev * float(np.exp(-losses[thick]).mean()))


@functools.lru_cache(maxsize=16)
def _reference_signal(system: System) -> float:
    """Return the keV per steradian absorbed behind the reference breast at the system's reference dose."""
    tissue, kvp = breast_tissue(_REFERENCE_GLAND), choose_kvp(system, Exposure(), _REFERENCE_MM)
    beam = scan_beam(system, kvp, _REFERENCE_MM)
    breast = uniform_breast(_REFERENCE_MM, tissue, skin_mm=_REFERENCE_SKIN_MM)
    mas = mas_for_dose(Exposure(mgd_mgy=system.aec.reference_mgy), None, glandular_dose(breast, system, beam, seed=0))
    return mas * _signal_behind(system, kvp, tissue, _REFERENCE_MM)


def incident_beam(system: System, kvp: float, thickness_mm: float) -> tuple[float, float]:
    """Return the HVL in mm of aluminium and the air kerma in mGy per mAs, at the top of the breast.

    In CT both are measured at the axis, free in air.
    """
    system, thickness_mm = (at_rest(system, 0), 0.0) if system.is_ct else (system, thickness_mm)
    beam = scan_beam(system, kvp, thickness_mm).through_plate(system.paddle)
    top = np.array([system.support_height_mm + thickness_mm, 0, 0])
    distances = np.linalg.norm(system_views(system).source - top, axis=1)
    return beam.hvl_mm_al(), beam.air_kerma_mgy(1) * float(np.mean(distances**-2))
