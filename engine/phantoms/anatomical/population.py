"""Drawing a patient from a screening population: her breasts' thickness, shape, size and density, together."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from scipy import special

from deepvct.engine.phantoms.anatomical.outline import Shape
from deepvct.engine.phantoms.anatomical.settings import LEAST_DENSITY, MOST_DENSITY, AnatomicalSettings
from deepvct.engine.phantoms.spec import DENSITY_CLASSES

OBLIQUE_RATIO = 56.0 / 52.7
"""The thickness in MLO over that in CC (Olgar et al. 2012)."""
_THICKNESS_MM, _THICKNESS_SD_MM = 2 * 59.0 / (1 + OBLIQUE_RATIO), 2 * 16.0 / (1 + OBLIQUE_RATIO)
"""In CC, such that both views together have the 59 ± 16 mm of Yaffe et al. 2009."""
_THICKNESS_RANGE_MM = (20.0, 100.0)
_DENSITY_WITH_THICKNESS = -0.6
"""The correlation of their normal scores, which gives a Spearman's of -0.58 (Moshina et al. 2018: -0.56 and -0.62)."""
_DENSITY_QUANTILES = {
    # Yaffe's 80th and 95th percentiles, 27 and 45%, less the skin. The rest continues their log-normal distribution.
    "yaffe": ((0.001, 0.006), (0.8, 0.195), (0.95, 0.405), (0.999, 0.75)),
    "volpara": ((0.001, 0.02), (0.216, 0.045), (0.631, 0.075), (0.92, 0.155), (0.999, 0.35)),
}
_SHAPE_FITS = np.array([
    # The mean at 60 mm, its change for each mm of thickness, and the standard deviation about that.
    (95.3, 0.713, 20.6),    # depth_mm
    (94.4, 0.539, 7.7),     # half_width_mm
    (-0.103, 0.0, 0.053),   # skew. The source names no side; in real images the nipple lies toward the inner one.
    (-0.022, 0.0006, 0.038),  # fullness
    (0.249, 0.0006, 0.031),  # bulge
    (0.468, -0.0045, 0.062),  # crest
])  # fmt: skip
"""Regressions of `Shape`'s fields, fitted to the measured CC outlines of Pinto et al. 2023 (doi 10.1002/mp.16133)."""
_WITH_DEPTH = np.array([1, 0.67, -0.55, 0.15, 0.11, -0.12])
"""The correlation of each field's residual with that of the depth."""
_MOST_SD = 2.3
_LEAST_DEPTH_MM = 40.0
_SKIN_MM, _SKIN_SD_MM, _SKIN_RANGE_MM = 1.44, 0.25, (0.87, 2.34)
"""From 137 breast CT scans (doi 10.1118/1.4793257)."""
_VOLUME_ASYMMETRY, _THICKNESS_ASYMMETRY, _DENSITY_ASYMMETRY = 0.04, 0.025, 0.15
"""Standard deviations between a breast and its patient's mean: two relative, and one of a normal score. Assumed."""


Stream = IntEnum("Stream", "CHEST NIPPLE STYLE OFFSETS DUCTS VESSELS STRANDS CORDS PLACES LESIONS NODES CALCIFICATIONS")
"""The parts of a breast that have random streams of their own, so that a change to one leaves the others."""


@dataclass(frozen=True)
class Breast:
    """One breast of one patient, whatever the view."""

    shape: Shape
    """In CC, at its usual thickness."""
    usual_thickness_mm: float
    volume_ml: float
    density: float
    skin_mm: float
    has_lesions: bool
    patient_seed: int
    """Of all that her two breasts share."""
    seed: int

    def rng(self, part: Stream, is_shared: bool = False) -> np.random.Generator:
        """Return the random stream of one part of the anatomy."""
        return np.random.default_rng([self.patient_seed if is_shared else self.seed, part])


def draw_breast(spec: AnatomicalSettings, rng: np.random.Generator) -> Breast:
    """Draw a patient, and return the breast on the spec's side. A setting that is fixed changes no other draw."""
    side = int(spec.side == "right")
    patient_seed, *seeds = rng.integers(2**63, size=3).tolist()
    thickness_quantile, density_score, skin_score = rng.random(), rng.normal(), rng.normal()
    residuals, asymmetry = rng.normal(size=len(_SHAPE_FITS)).clip(-_MOST_SD, _MOST_SD), rng.normal(size=(2, 3))[side]
    affected_side = rng.integers(2)

    low, high = special.ndtr((np.array(_THICKNESS_RANGE_MM) - _THICKNESS_MM) / _THICKNESS_SD_MM)
    thickness_mm = _THICKNESS_MM + _THICKNESS_SD_MM * special.ndtri(low + thickness_quantile * (high - low))
    thickness_mm = spec.usual_thickness_mm or thickness_mm * np.exp(_THICKNESS_ASYMMETRY * asymmetry[0])
    shape = _shape(thickness_mm, residuals)
    volume_ml = spec.volume_ml or shape.volume_ml(thickness_mm) * np.exp(_VOLUME_ASYMMETRY * asymmetry[1])
    if spec.volume_ml and not spec.usual_thickness_mm:
        thickness_mm = _thickness_for(spec.volume_ml, residuals)
        shape = _shape(thickness_mm, residuals)
    density_score = np.sqrt(1 - _DENSITY_ASYMMETRY**2) * density_score + _DENSITY_ASYMMETRY * asymmetry[2]
    density_score = (
        _DENSITY_WITH_THICKNESS * (thickness_mm - _THICKNESS_MM) / _THICKNESS_SD_MM
        + np.sqrt(1 - _DENSITY_WITH_THICKNESS**2) * density_score
    )
    return Breast(
        shape,
        usual_thickness_mm=float(thickness_mm),
        volume_ml=float(volume_ml),
        density=spec.density or _density(density_score, spec),
        skin_mm=spec.skin_mm or float(np.clip(_SKIN_MM + _SKIN_SD_MM * skin_score, *_SKIN_RANGE_MM)),
        has_lesions=spec.lesions_in == "each" or side == affected_side,
        patient_seed=patient_seed,
        seed=seeds[side],
    )


def typical_breast(spec: AnatomicalSettings, size_sd: float = 0.0) -> Breast:
    """Return a breast whose thickness and outline, where they are drawn, lie ``size_sd`` above the mean."""
    residuals = np.array([size_sd, 0, 0, 0, 0, 0])
    thickness_mm = spec.usual_thickness_mm or _THICKNESS_MM + size_sd * _THICKNESS_SD_MM
    if spec.volume_ml and not spec.usual_thickness_mm:
        thickness_mm = _thickness_for(spec.volume_ml, residuals)
    shape, drawn = _shape(thickness_mm, residuals), draw_breast(spec, np.random.default_rng(0))
    volume_ml = spec.volume_ml or shape.volume_ml(thickness_mm)
    return replace(drawn, shape=shape, usual_thickness_mm=thickness_mm, volume_ml=volume_ml)


def thickness_in_view(spec: AnatomicalSettings, breast: Breast) -> float:
    """Return the compressed thickness in mm. Unless it is given, it is a whole number, as a unit displays it."""
    usual_mm = breast.usual_thickness_mm * (1 if spec.view == "CC" else OBLIQUE_RATIO)
    return spec.thickness_mm or float(round(usual_mm * spec.thickness_ratio))


def _shape(thickness_mm: float, residuals: np.ndarray) -> Shape:
    mean, slope, spread = _SHAPE_FITS.T
    scores = _WITH_DEPTH * residuals[0] + np.sqrt(1 - _WITH_DEPTH**2) * residuals
    depth_mm, *others = (mean + slope * (thickness_mm - 60) + spread * scores).tolist()
    return Shape(max(depth_mm, _LEAST_DEPTH_MM), *others)


def _thickness_for(volume_ml: float, residuals: np.ndarray) -> float:
    """Return the usual thickness at which a patient's outline has this volume."""
    thicknesses = np.linspace(*_THICKNESS_RANGE_MM, 17)
    volumes = [_shape(thickness, residuals).volume_ml(thickness) for thickness in thicknesses]
    return float(np.interp(volume_ml, volumes, thicknesses))


def _density(score: float, spec: AnatomicalSettings) -> float:
    """Return the density with a normal score, in the whole population or within the spec's class."""
    quantiles, densities = np.transpose(_DENSITY_QUANTILES[spec.densities])
    scores, logs = special.ndtri(quantiles), np.log(densities)
    if spec.density_class:
        # The margin keeps the achieved density within its class too.
        low, high = np.add(DENSITY_CLASSES[spec.density_class], (0.002, -0.002))
        limits = [low, MOST_DENSITY if spec.density_class == "dense" else high]
        first, last = special.ndtr(np.interp(np.log(limits), logs, scores))
        score = special.ndtri(first + special.ndtr(score) * (last - first))
    return float(np.clip(np.exp(np.interp(score, scores, logs)), LEAST_DENSITY, MOST_DENSITY))
