"""Case 3 of AAPM Task Group 195: the energy that a mammography beam leaves in a breast."""

from dataclasses import replace

import numpy as np

from deepvct.engine.imaging.components import Detector, Plate
from deepvct.engine.imaging.geometry import system_views
from deepvct.engine.imaging.spec import Positions, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.imaging.transport import energy_imparted
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import MATERIALS, Material
from deepvct.engine.phantoms.blocks import uniform_breast
from deepvct.engine.validation import references
from deepvct.engine.validation.checks import Check, Group

_SOURCE_MM, _SUPPORT_MM, _THICKNESS_MM, _PLATE_MM = 660.0, 15.0, 50.0, 2.0
_PHOTONS = 1_000_000


def energy_deposited(device: Device) -> list[Check]:
    """Check the HVL and the deposited energy, using the coarse copy, scene and kernel that give every scan its dose."""
    tissue = replace(Material.by_atoms(0.952, **references.TG195_TISSUE_ATOMS), gland=1.0)
    skin = Material.by_atoms(1.09, **references.TG195_SKIN_ATOMS)
    breast = uniform_breast(_THICKNESS_MM, tissue, skin, skin_mm=2.0).coarse(0, device)
    fractions = np.array(references.TG195_SPECTRUM)
    beams = {
        "Mo/Mo 30 kV": Spectrum(7.25 + 0.5 * np.arange(len(fractions)), fractions / fractions.sum()),
        "16.8 keV": Spectrum(np.array([16.8]), np.ones(1)),
    }
    group = Group("Monte Carlo", references.TG195)
    hvl = beams["Mo/Mo 30 kV"].through(MATERIALS["air"], 1000).hvl_mm_al()
    checks = [group.near("HVL of Mo/Mo 30 kV after 1 m of air", hvl, references.TG195_HVL_MM_AL, 0.02, "mm Al")]
    for (beam, degrees), published in references.TG195_EV_A_PHOTON.items():
        system, angle = _system(degrees), np.radians(degrees)
        air_mm = _SOURCE_MM - (_SUPPORT_MM + _THICKNESS_MM + _PLATE_MM) / np.cos(angle)
        kev = energy_imparted(
            breast, system, beams[beam].through(MATERIALS["air"], air_mm), tissue, _PHOTONS, 0, device
        )
        name = f"Energy in the breast, {beam}, {degrees}°"
        checks.append(group.near(name, 1000 * kev / _steradians(system), published, 0.02, "eV a photon"))
    return checks


def _system(degrees: float) -> System:
    angle, plate = np.radians(degrees), Plate(material="pmma", thickness_mm=_PLATE_MM)
    return System(
        support_height_mm=_SUPPORT_MM,
        path=Positions(xyz_mm=((0, _SOURCE_MM * np.sin(angle), _SOURCE_MM * np.cos(angle)),)),
        detector=Detector(rows=260, columns=140, pitch_mm=1),
        paddle=plate,
        support=plate,
    )


def _steradians(system: System) -> float:
    """Return the solid angle of the detector, into which the photons are emitted."""
    views = system_views(system)
    return float((views.secants(0).astype(float) ** -3).sum()) * (views.pixel_mm / views.source_distance(0)) ** 2
