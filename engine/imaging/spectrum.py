"""The x-ray beam: spekpy's spectrum at the anode, filtered with xraylib's attenuation."""

import functools
from dataclasses import dataclass

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.components import Plate, Tube
from deepvct.engine.imaging.spec import System
from deepvct.engine.materials import MATERIALS, Material, element

MGY_PER_KEV_A_GRAM = 1.602177e-10


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The number of photons per steradian and mAs at each energy. Both arrays are (energies,)."""

    kev: np.ndarray
    photons: np.ndarray

    def through(self, material: Material, thickness_mm: float) -> "Spectrum":
        """Return the spectrum transmitted through a layer of material."""
        return Spectrum(self.kev, self.photons * np.exp(-material.attenuation(self.kev) * thickness_mm))

    def through_plate(self, plate: Plate) -> "Spectrum":
        return self.through(MATERIALS[plate.material], plate.thickness_mm)

    def air_kerma_mgy(self, distance_mm: float) -> float:
        """Return the air kerma in mGy per mAs at a distance from the source, free in air."""
        return float(self._kerma().sum() / distance_mm**2)

    def hvl_mm_al(self) -> float:
        """Return the half-value layer: the mm of aluminium that halve the air kerma."""
        from scipy.optimize import brentq

        kerma, aluminium = self._kerma(), MATERIALS["aluminium"].attenuation(self.kev)
        return float(brentq(lambda mm: kerma @ np.exp(-aluminium * mm) / kerma.sum() - 0.5, 0, 100))

    def quantiles(self, count: int) -> np.ndarray:
        """Return ``count`` equally likely photon energies in keV, in ascending order."""
        cumulative = np.cumsum(self.photons) / self.photons.sum()
        return self.kev[np.searchsorted(cumulative, (np.arange(count) + 0.5) / count)]

    def _kerma(self) -> np.ndarray:
        air = MATERIALS["air"]
        return self.photons * self.kev * air.energy_transfer(self.kev) / (air.density_g_cm3 / 1000) * MGY_PER_KEV_A_GRAM


def tube_spectrum(tube: Tube, kvp: float) -> Spectrum:
    """Return the spectrum that leaves the tube's window and filter."""
    if tube.anode != "W" and kvp > 50:
        raise InputError(f"A {tube.anode} anode is modelled up to 50 kV, not {kvp:g}. Lower exposure.kvp.")
    beam = _at_anode(tube.anode, tube.anode_angle_deg, kvp).through(element("Be"), tube.window_mm)
    beam = beam.through(element(tube.filter), tube.filter_mm)
    if beam.photons.sum() < 1e6:
        raise InputError(
            f"{tube.filter_mm:g} mm of {tube.filter} stops a {kvp:g} kV beam. Lower system.tube.filter_mm."
        )
    return beam


def beam_at_paddle(system: System, kvp: float, thickness_mm: float, source_height_mm: float) -> Spectrum:
    """Return the spectrum after the air between the tube and the top of the breast."""
    air_mm = source_height_mm - system.support_height_mm - thickness_mm
    return tube_spectrum(system.tube, kvp).through(MATERIALS["air"], air_mm)


@functools.lru_cache(maxsize=64)
def _at_anode(anode: str, angle_deg: float, kvp: float) -> Spectrum:
    import spekpy

    kev, per_cm2_at_1_m = spekpy.Spek(kvp=kvp, th=angle_deg, targ=anode, dk=0.5, mas=1).get_spectrum(diff=False)
    kept = kev > 3.5
    return Spectrum(kev[kept], per_cm2_at_1_m[kept] * 100**2)
