"""Choosing the mAs of a scan, and recording the exposure that results."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.converter import absorbed_kev
from deepvct.engine.imaging.geometry import ProjectionGeometry, lift_mm, source_positions
from deepvct.engine.imaging.response import Response
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.imaging.spectrum import MGY_PER_KEV_A_GRAM
from deepvct.engine.imaging.technique import choose_kvp, choose_tube, scan_beam
from deepvct.engine.imaging.transport import glandular_dose
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import MATERIALS, Material, breast_tissue
from deepvct.engine.phantoms import standard
from deepvct.engine.volume import Array

REFERENCE_MM = 50.0
_SKIN_MM = 1.5
_THICK = 0.9
"""The control reads the rays whose attenuation is within this share of the greatest."""
MAX_MAS_A_VIEW, MAX_MAS_A_SCAN = 2_000, 10_000
"""These limits are several times what the tubes of breast scanners deliver."""

DosePerMas = Callable[[float, float], float]
"""Gives the standard breast's mGy per mAs, for a kVp and a thickness in mm."""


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
    standard_mgd_mgy: float | None = None
    """That to Dance's standard breast of the same thickness, which is half gland. It is None in CT and under 15 mm."""


def has_standard_breast(system: System, thickness_mm: float) -> bool:
    return not system.is_ct and thickness_mm >= standard.THINNEST_MM


@functools.lru_cache(maxsize=256)
def standard_dose(
    system: System, has_heel: bool, kvp: float, thickness_mm: float, glandularity: float = 0.5, device: Device = CPU
) -> float:
    """Return the mean glandular dose to Dance's standard breast, in mGy per mAs of the whole scan, by Monte Carlo."""
    breast, beam = standard.standard_breast(thickness_mm, glandularity), scan_beam(system, kvp, thickness_mm, has_heel)
    dose = glandular_dose(breast, system, beam, 0, device, standard.GLAND)
    assert dose is not None
    return dose


def mas_for_dose(exposure: Exposure, per_mas: dict[str, float | None]) -> float:
    """Return the mAs that gives ``exposure.mgd_mgy``, from the mGy per mAs for each choice of ``dose_to``."""
    if exposure.mgd_mgy is not None and (dose := per_mas[exposure.dose_to]):
        return exposure.mgd_mgy / dose
    if exposure.dose_to == "standard":
        raise InputError(
            f"There is no standard breast in CT, or under {standard.THINNEST_MM:g} mm. Change exposure.dose_to."
        )
    raise InputError(
        "A phantom with no gland has no glandular dose to aim at. Give exposure.mas, or change exposure.dose_to."
    )


def check_load(mas: float, system: System, kvp: float, thickness_mm: float) -> None:
    """Raise `InputError` if the mAs is more than any tube delivers in such a scan."""
    if mas > (limit := min(MAX_MAS_A_SCAN, MAX_MAS_A_VIEW * len(source_positions(system)))):
        tube = choose_tube(system, thickness_mm)
        raise InputError(
            f"The exposure needs about {mas:,.0f} mAs at {kvp:g} kVp through {tube.filter_mm:g} mm of "
            f"{tube.filter}, but no tube gives over {limit:,} mAs in such a scan. Lower the dose or "
            "system.tube.filter_mm, or raise exposure.kvp."
        )


def mas_by_thickness(system: System, kvp: float, thickness_mm: float, per_mas: DosePerMas) -> float | None:
    """Return the mAs where the thickness alone sets it, or None where the detector's signal does.

    Between a table's rows the standard breast's dose is interpolated, since mAs through different filters cannot be.
    """
    aec, thickness_mm = system.aec, max(thickness_mm, standard.THINNEST_MM)
    if aec.table and aec.lists_exposures:
        after = int(np.searchsorted([row.thickness_mm for row in aec.table], thickness_mm))
        rows = aec.table[max(after - 1, 0) : after + 1]
        doses = [row.mgd_mgy or (row.mas or 0) * per_mas(row.kvp, row.thickness_mm) for row in rows]
        mgd_mgy = float(np.exp(np.interp(thickness_mm, [row.thickness_mm for row in rows], np.log(doses))))
    elif aec.doubling_mm:
        mgd_mgy = aec.reference_mgy * 2 ** ((thickness_mm - REFERENCE_MM) / aec.doubling_mm)
    else:
        return None
    return mgd_mgy / per_mas(kvp, thickness_mm)


def thick_part_signal(thickness: Array, response: Response, views: ProjectionGeometry, device: Device = CPU) -> float:
    """Return the primary keV per steradian and mAs that the detector absorbs behind the thick part of the breast."""
    stride = max(1, round(1 / views.pixel_mm))
    losses = -device.get(response.along_central_ray(thickness[views.central, :, ::stride, ::stride], device)[0])
    is_thick = (losses := np.maximum(losses, 0)) >= _THICK * np.quantile(losses, 0.99)
    return response.open_kev * float(np.exp(-losses[is_thick]).mean())


def reference_signal(system: System, physics: Physics, per_mas: DosePerMas) -> float:
    """Return the primary keV per steradian absorbed behind the standard breast of 50 mm at the reference dose."""
    kvp, shell_mm = choose_kvp(system, Exposure(), REFERENCE_MM), 2 * standard.SHELL_MM
    layers = {standard.ADIPOSE: shell_mm, standard.standard_tissue(0.5): REFERENCE_MM - shell_mm}
    return system.aec.reference_mgy / per_mas(kvp, REFERENCE_MM) * _signal_behind(system, physics, kvp, layers)


def estimated_mas(system: System, exposure: Exposure, thickness_mm: float) -> float:
    """Estimate the mAs for a breast of 20% gland from the primary beam alone, so that planning needs no Monte Carlo."""
    if exposure.mas is not None:
        return exposure.mas
    tissue, kvp = breast_tissue(0.2), choose_kvp(system, exposure, thickness_mm)
    per_mas = functools.partial(_primary_dose, system, tissue)
    if exposure.mgd_mgy is not None or system.is_ct:
        return (exposure.mgd_mgy or system.aec.reference_mgy) / per_mas(kvp, thickness_mm)
    signal = _signal_behind(system, Physics(), kvp, {tissue: thickness_mm})
    return mas_by_thickness(system, kvp, thickness_mm, per_mas) or reference_signal(system, Physics(), per_mas) / signal


def _primary_dose(system: System, tissue: Material, kvp: float, thickness_mm: float) -> float:
    """Return the mean kerma in gland under the skin, in mGy per mAs, with a third added for scatter."""
    beam, gland = scan_beam(system, kvp, thickness_mm).through_plate(system.paddle), MATERIALS["gland"]
    depths_mm = np.linspace(_SKIN_MM, thickness_mm - _SKIN_MM, 32)
    photons = beam.photons * np.exp(-np.outer(depths_mm, tissue.attenuation(beam.kev))).mean(axis=0)
    kev_a_gram = photons @ (beam.kev * gland.energy_transfer(beam.kev)) / (gland.density_g_cm3 / 1000)
    distance_mm = system.source_height_mm - lift_mm(system, thickness_mm) - thickness_mm / 2
    return float(4 / 3 * kev_a_gram * MGY_PER_KEV_A_GRAM / distance_mm**2)


def _signal_behind(system: System, physics: Physics, kvp: float, layers: dict[Material, float]) -> float:
    """Return the keV per steradian and mAs that the detector absorbs behind layers, each with its thickness in mm."""
    beam = scan_beam(system, kvp, sum(layers.values())).through_plate(system.paddle).through_plate(system.support)
    for material, thickness_mm in layers.items():
        beam = beam.through(material, thickness_mm)
    return float(beam.photons @ absorbed_kev(beam.kev, system, physics))
