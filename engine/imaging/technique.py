"""The voltage, anode and filter that a scanner chooses for a thickness, and the beam that they give."""

import numpy as np

from deepvct.engine.imaging.components import Technique, Tube
from deepvct.engine.imaging.geometry import at_rest, system_views
from deepvct.engine.imaging.spec import Exposure, System
from deepvct.engine.imaging.spectrum import Spectrum, tube_spectrum
from deepvct.engine.materials import MATERIALS


def _nearest_row(system: System, thickness_mm: float) -> Technique | None:
    rows = () if system.is_ct else system.aec.table or ()
    return min(rows, key=lambda row: abs(row.thickness_mm - thickness_mm), default=None)


def choose_kvp(system: System, exposure: Exposure, thickness_mm: float) -> float:
    """Return the exposure's kVp if it sets one, or else the system's kVp for this thickness."""
    if exposure.kvp is not None:
        return exposure.kvp
    if row := _nearest_row(system, thickness_mm):
        return row.kvp
    thicknesses, voltages = np.transpose(sorted(system.aec.kvp_by_thickness))
    return float(np.rint(np.interp(thickness_mm, thicknesses, voltages)))


def choose_tube(system: System, thickness_mm: float) -> Tube:
    """Return the system's tube, with the anode and the filter that its exposure table gives this thickness."""
    row = _nearest_row(system, thickness_mm)
    return row.fitted_to(system.tube) if row else system.tube


def scan_beam(system: System, kvp: float, thickness_mm: float, has_heel: bool = False) -> Spectrum:
    """Return the spectrum that reaches the paddle in the central view, after the air above the breast."""
    beam = tube_spectrum(choose_tube(system, thickness_mm), kvp, has_heel)
    system = at_rest(system, thickness_mm) if system.is_ct else system
    views = system_views(system)
    return beam.through(MATERIALS["air"], views.source[views.central, 0] - system.support_height_mm - thickness_mm)


def incident_beam(system: System, kvp: float, thickness_mm: float) -> tuple[float, float]:
    """Return the HVL in mm of aluminium and the air kerma in mGy per mAs, at the top of the breast.

    In CT both are measured at the axis, free in air.
    """
    if system.is_ct:
        system, thickness_mm = at_rest(system, 0), 0.0
    beam = scan_beam(system, kvp, thickness_mm).through_plate(system.paddle)
    top = np.array([system.support_height_mm + thickness_mm, 0, 0])
    distances = np.linalg.norm(system_views(system).source - top, axis=1)
    return beam.hvl_mm_al(), beam.air_kerma_mgy(1) * float(np.mean(distances**-2))
