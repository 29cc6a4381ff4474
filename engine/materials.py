"""Materials, and how x-rays interact with them, from xraylib's cross sections for free atoms."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

ELECTRON_KEV = 510.999
Process = Literal["Total", "Photo", "Compt", "Rayl"]
# Fine steps at small angles, where Rayleigh scattering peaks.
SCATTER_ANGLES = np.pi * np.linspace(1e-2, 1, 256) ** 2


@dataclass(frozen=True)
class Material:
    """A density and a list of element symbols with their mass fractions. ``gland`` is the glandular volume fraction."""

    density_g_cm3: float
    elements: tuple[tuple[str, float], ...]
    gland: float = 0.0

    @classmethod
    def by_mass(cls, density_g_cm3: float, **parts: float) -> "Material":
        """Return a material from each element's relative mass. The masses are normalised to sum to 1."""
        total = sum(parts.values())
        return cls(density_g_cm3, tuple((symbol, part / total) for symbol, part in sorted(parts.items())))

    @classmethod
    def by_atoms(cls, density_g_cm3: float, **atoms: float) -> "Material":
        """Return a material from the number of atoms of each element, such as ``H=2, O=1``."""
        import xraylib

        grams = {symbol: count * xraylib.AtomicWeight(atomic_number(symbol)) for symbol, count in atoms.items()}
        return cls.by_mass(density_g_cm3, **grams)

    def at_density(self, density_g_cm3: float) -> "Material":
        """Return the same composition at another density."""
        return replace(self, density_g_cm3=density_g_cm3)

    def attenuation(self, kev: np.ndarray, process: Process = "Total") -> np.ndarray:
        """Return the linear attenuation coefficient of a process, per mm, at each of the (energies,) in keV."""
        energies = np.asarray(kev, float).tobytes()
        return self._per_mm(np.array([_element_section(symbol, energies, process) for symbol, _ in self.elements]))

    def energy_transfer(self, kev: np.ndarray) -> np.ndarray:
        """Return the linear energy-transfer coefficient, per mm, at each of the (energies,) in keV.

        This is the fraction of a photon's energy that goes to electrons in each mm. It is summed here from the
        photoelectric and Compton parts, since xraylib's own ``CS_Energy`` gives air a third too little at 20 keV.
        Fluorescence is taken to be absorbed locally, which holds for tissue and air.
        """
        lost = 1 - 1 / (1 + kev[:, None] / ELECTRON_KEV * (1 - np.cos(SCATTER_ANGLES)))
        spread = self.angular_spread(kev, "Compt")
        compton_fraction = np.trapezoid(spread * lost, SCATTER_ANGLES) / np.maximum(
            np.trapezoid(spread, SCATTER_ANGLES), 1e-30
        )
        return self.attenuation(kev, "Photo") + compton_fraction * self.attenuation(kev, "Compt")

    def angular_spread(self, kev: np.ndarray, process: Process) -> np.ndarray:
        """Return scattering per mm per radian, as (energies, `SCATTER_ANGLES`), with form factors and binding."""
        spreads = [_element_spread(symbol, tuple(kev), process) for symbol, _ in self.elements]
        return self._per_mm(np.reshape(spreads, (-1, len(kev), len(SCATTER_ANGLES))))

    def _per_mm(self, per_element_cm2_g: np.ndarray) -> np.ndarray:
        fractions = np.array([fraction for _, fraction in self.elements])
        return np.tensordot(fractions, per_element_cm2_g, axes=1) * self.density_g_cm3 / 10


@functools.lru_cache(maxsize=1024)
def _element_section(symbol: str, kev: bytes, process: Process) -> np.ndarray:
    """Return an element's cross sections in cm²/g. They are cached, since each call wakes all of xraylib's threads."""
    import xraylib_np

    number = np.array([atomic_number(symbol)], np.int64)
    return getattr(xraylib_np, f"CS_{process}")(number, np.frombuffer(kev).copy())[0]


@functools.lru_cache(maxsize=256)
def _element_spread(symbol: str, kev: tuple[float, ...], process: Process) -> np.ndarray:
    import xraylib_np

    number = np.array([atomic_number(symbol)], np.int64)
    per_steradian = getattr(xraylib_np, f"DCS_{process}")(number, np.array(kev), SCATTER_ANGLES)[0]
    return per_steradian * 2 * np.pi * np.sin(SCATTER_ANGLES)


def atomic_number(symbol: str) -> int:
    """Return the atomic number for a chemical symbol, such as 74 for "W"."""
    import xraylib

    return int(xraylib.SymbolToAtomicNumber(symbol))


def element(symbol: str) -> Material:
    """Return a pure element at its usual density."""
    import xraylib

    return Material.by_mass(xraylib.ElementDensity(atomic_number(symbol)), **{symbol: 1})


def mix(parts: Iterable[tuple[Material, float]]) -> Material:
    """Return the mixture of (material, volume fraction) pairs, whose fractions should sum to 1."""
    grams: dict[str, float] = defaultdict(float)
    gland = 0.0
    for material, volume_fraction in parts:
        gland += volume_fraction * material.gland
        for symbol, mass_fraction in material.elements:
            grams[symbol] += volume_fraction * material.density_g_cm3 * mass_fraction
    return replace(Material.by_mass(sum(grams.values()), **grams), gland=gland)


def breast_tissue(gland: float) -> Material:
    """Return a mixture of adipose and glandular tissue, where ``gland`` is the glandular volume fraction."""
    return mix([(MATERIALS["adipose"], 1 - gland), (MATERIALS["gland"], gland)])


VACUUM = Material.by_mass(0, N=1)

# Tissues follow ICRU Report 44, but for connective tissue (Woodard and White 1986).
MATERIALS: Mapping[str, Material] = {
    "air": Material.by_mass(0.001205, C=0.0124, N=75.5268, O=23.1781, Ar=1.2827),
    "adipose": Material.by_mass(0.95, H=11.4, C=59.8, N=0.7, O=27.8, Na=0.1, S=0.1, Cl=0.1),
    "gland": replace(Material.by_mass(1.02, H=10.6, C=33.2, N=3, O=52.7, Na=0.1, P=0.1, S=0.2, Cl=0.1), gland=1.0),
    "skin": Material.by_mass(1.09, H=10, C=20.4, N=4.2, O=64.5, Na=0.2, P=0.1, S=0.2, Cl=0.3, K=0.1),
    "connective": Material.by_mass(1.12, H=9.4, C=20.7, N=6.2, O=62.2, Na=0.6, S=0.6, Cl=0.3),
    "muscle": Material.by_mass(1.05, H=10.2, C=14.3, N=3.4, O=71, Na=0.1, P=0.2, S=0.3, Cl=0.1, K=0.4),
    "blood": Material.by_mass(1.06, H=10.2, C=11, N=3.3, O=74.5, Na=0.1, P=0.1, S=0.2, Cl=0.3, K=0.2, Fe=0.1),
    "calcium-oxalate": Material.by_mass(2.12, Ca=40.078, C=24.022, O=63.996),
    "hydroxyapatite": Material.by_mass(3.16, Ca=400.78, P=185.84, O=415.97, H=2.016),
    "water": Material.by_mass(1.0, H=2.016, O=15.999),
    "pmma": Material.by_mass(1.19, H=8.064, C=60.055, O=31.998),
    "polycarbonate": Material.by_mass(1.2, H=14.112, C=192.18, O=47.997),
    "polyethylene": Material.by_mass(0.93, H=4.032, C=24.022),
    "carbon-fibre": Material.by_mass(1.7, C=1),
    "aluminium": Material.by_mass(2.699, Al=1),
}

CONVERTERS: Mapping[str, Material] = {
    "a-Se": Material.by_mass(4.3, Se=1),
    "CsI": Material.by_mass(4.51, Cs=132.905, I=126.904),
}
