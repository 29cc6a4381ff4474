"""Attenuation against NIST, and the beam against real exposures."""

import numpy as np

from deepvct.engine.imaging.components import Tube
from deepvct.engine.imaging.spec import load_system
from deepvct.engine.imaging.spectrum import Spectrum, tube_spectrum
from deepvct.engine.imaging.technique import incident_beam
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import CONVERTERS, MATERIALS
from deepvct.engine.validation import references
from deepvct.engine.validation.checks import Check, Curve, Group, Plot

_KEV = np.array(references.NIST_KEV)


def attenuation(device: Device) -> list[Check]:
    """Check each material's mass attenuation against NIST, at the energy where it differs most."""
    group, materials = Group("Attenuation", references.NIST), {**MATERIALS, **CONVERTERS}
    fine = np.linspace(_KEV[0], _KEV[-1], 51)
    rows, curves = {}, []
    for name, published in references.NIST_ATTENUATION_CM2_G.items():
        to_cm2_g = 10 / materials[name].density_g_cm3
        rows[name] = materials[name].attenuation(_KEV) * to_cm2_g, published
        curves.append(Curve.of(name, fine, materials[name].attenuation(fine) * to_cm2_g))
    air = MATERIALS["air"]
    published_points = np.ravel(list(references.NIST_ATTENUATION_CM2_G.values()))
    curves.append(Curve.of("NIST", np.tile(_KEV, len(rows)), published_points, marks=True))
    rows["energy absorbed by air"] = (
        air.energy_transfer(_KEV) * 10 / air.density_g_cm3,
        references.NIST_AIR_ABSORPTION_CM2_G,
    )
    plot = Plot("Energy (keV)", "Mass attenuation (cm²/g)", tuple(curves), log_y=True)
    checks: list[Check] = []
    for name, (ours, published) in rows.items():
        worst = int(np.abs(ours / published - 1).argmax())
        title = f"{name}, worst of 15 to 40 keV ({_KEV[worst]:g})"
        checks.append(group.near(title, ours[worst], published[worst], 0.02, "cm²/g", None if checks else plot))
    return checks


def real_exposures(device: Device) -> list[Check]:
    """Check the HVL and the air kerma against the reports of real scanners."""
    hvl, kerma = (Group(name, references.HOLOGIC) for name in ("Half-value layer", "Air kerma"))
    ours = {
        real: incident_beam(load_system(real.system), real.kvp, real.thickness_mm)
        for real in references.HOLOGIC_EXPOSURES
    }
    return [
        *(hvl.near(real.title, mm, real.hvl_mm_al, 0.07, "mm Al") for real, (mm, _) in ours.items()),
        *(kerma.near(real.title, mgy * real.mas, real.air_kerma_mgy, 0.2, "mGy") for real, (_, mgy) in ours.items()),
    ]


def heel_effect(device: Device) -> list[Check]:
    """Check the air kerma across the field against spekpy's own geometry, of which the simulation takes two spectra."""
    group, beam = Group("Heel effect", references.HEEL), tube_spectrum(Tube(filter="Rh", tilt_deg=4), 28, has_heel=True)
    assert beam.heel
    checks = []
    for x_mm, published in references.HEEL_KERMA.items():
        distance_mm = float(np.hypot(x_mm, 700))
        aside = Spectrum(beam.kev, beam.photons * beam.heel.factors(np.array([x_mm / distance_mm]))[0])
        share = aside.air_kerma_mgy(distance_mm) / beam.air_kerma_mgy(700)
        checks.append(group.near(f"Kerma at {x_mm} mm over that at the chest wall", share, published, 0.03))
    return checks
