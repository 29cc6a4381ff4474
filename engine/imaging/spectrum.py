"""The x-ray beam: spekpy's spectrum at the anode, filtered with xraylib's attenuation."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.components import Plate, Tube
from deepvct.engine.materials import MATERIALS, Material, element

MGY_PER_KEV_A_GRAM = 1.602177e-10
_LEAST_TAKE_OFF = np.radians(1)
"""A rough anode and off-focal radiation keep a real beam from ending at the plane of the anode's face."""
_HEEL_FITTED_AT = 0.3
"""The second take-off angle at which spekpy is asked, over the first."""


@dataclass(frozen=True, eq=False)
class Heel:
    """How a beam changes away from the chest wall, where it leaves the anode at a flatter angle.

    Photons are taken to arise at exponentially distributed depths. A share of 1 / (1 + k / sin a) then leaves at a
    take-off angle a, where k is the mean depth in mean free paths.
    """

    take_off: float
    """The angle between the anode's face and the central ray, in radians."""
    depth: np.ndarray
    """(energies,): k."""
    filtration: np.ndarray
    """(energies,): the thickness of the window and the filters, in mean free paths."""

    def factors(self, sines: np.ndarray) -> np.ndarray:
        """Return the (n, energies) spectra over the central ray's, for rays whose directions have these x parts."""
        sines = np.clip(sines, -0.9, 0.9)[:, None]
        take_off = np.clip(self.take_off - np.arcsin(sines), _LEAST_TAKE_OFF, np.pi / 2)
        leaving = (1 + self.depth / np.sin(self.take_off)) / (1 + self.depth / np.sin(take_off))
        return leaving * np.exp(-self.filtration * (1 / np.sqrt(1 - sines**2) - 1))


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The number of photons per steradian and mAs at each energy. Both arrays are (energies,)."""

    kev: np.ndarray
    photons: np.ndarray
    heel: Heel | None = None
    """Without one, the beam is the same in every direction."""

    def through(self, material: Material, thickness_mm: float) -> "Spectrum":
        """Return the spectrum transmitted through a layer of material."""
        return replace(self, photons=self.photons * np.exp(-material.attenuation(self.kev) * thickness_mm))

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


def tube_spectrum(tube: Tube, kvp: float, has_heel: bool = False) -> Spectrum:
    """Return the spectrum that leaves the tube's window and filters along the central ray."""
    if tube.anode != "W" and kvp > 50:
        raise InputError(f"A {tube.anode} anode is modelled up to 50 kV, not {kvp:g}. Lower exposure.kvp.")
    angle_deg = tube.anode_angle_deg + tube.tilt_deg
    bare = _at_anode(tube.anode, angle_deg, kvp)
    layers = (("Be", tube.window_mm), (tube.filter, tube.filter_mm), ("Al", tube.added_al_mm))
    filtration = np.sum([element(symbol).attenuation(bare.kev) * mm for symbol, mm in layers], axis=0)
    heel = Heel(np.radians(angle_deg), _depth_in_anode(tube.anode, angle_deg, kvp), filtration) if has_heel else None
    beam = Spectrum(bare.kev, bare.photons * np.exp(-filtration), heel)
    if beam.photons.sum() < 1e6:
        raise InputError(
            f"{tube.filter_mm:g} mm of {tube.filter} stops a {kvp:g} kV beam. Lower system.tube.filter_mm."
        )
    return beam


def _depth_in_anode(anode: str, angle_deg: float, kvp: float) -> np.ndarray:
    """Return the `Heel.depth` that gives spekpy's spectra at the central ray's take-off angle and at a flat one."""
    angles_deg = np.array([1, _HEEL_FITTED_AT]) * angle_deg
    steep, flat = (_at_anode(anode, float(angle), kvp).photons + 1e-30 for angle in angles_deg)
    short, long = 1 / np.sin(np.radians(angles_deg))
    ratio = np.clip(flat / steep, 1.01 * short / long, 1)
    return (1 - ratio) / (ratio * long - short)


@functools.lru_cache(maxsize=128)
def _at_anode(anode: str, angle_deg: float, kvp: float) -> Spectrum:
    import spekpy

    kev, per_cm2_at_1_m = spekpy.Spek(kvp=kvp, th=angle_deg, targ=anode, dk=0.5, mas=1).get_spectrum(diff=False)
    kept = kev > 3.5
    return Spectrum(kev[kept], per_cm2_at_1_m[kept] * 100**2)
