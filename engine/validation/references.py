"""Figures from outside the project. No constant of the simulation was fitted to one that it is judged by."""

from typing import NamedTuple

NIST = "NIST SRD 126 (Hubbell and Seltzer)"
NIST_KEV = (15.0, 20.0, 30.0, 40.0)
NIST_ATTENUATION_CM2_G = {
    "adipose": (1.083, 0.5677, 0.3063, 0.2396),
    "gland": (1.378, 0.6889, 0.3403, 0.2530),
    "pmma": (1.101, 0.5714, 0.3032, 0.2350),
    "a-Se": (103.3, 48.18, 15.96, 7.184),
}
NIST_AIR_ABSORPTION_CM2_G = (1.334, 0.5389, 0.1537, 0.06833)


class RealExposure(NamedTuple):
    system: str
    thickness_mm: float
    kvp: float
    mas: float
    hvl_mm_al: float
    air_kerma_mgy: float
    mgd_mgy: float | None


HOLOGIC = "Selenia Dimensions units' own reports, in OpenREM's test files"
HOLOGIC_EXPOSURES = (
    RealExposure("hologic-dimensions", 18, 28, 6.0, 0.479, 0.42, None),  # A flat field, so it has no dose.
    RealExposure("hologic-dimensions", 39, 29, 48.5, 0.514, 3.75, 1.33),  # Its report has no kVp: 29 is assumed.
    RealExposure("hologic-2d", 43, 28, 90.2, 0.535, 3.65, 1.30),
)

FENG = "Feng and Sechopoulos 2012, Radiology 263:35"
FENG_MGD_MGY = {"hologic-dimensions": 2.12, "hologic-2d": 1.16}
"""The mean glandular dose under automatic exposure control, for a 60 mm breast of 14.3% gland."""

TG195 = "AAPM TG-195 case 3, as DXMClib quotes it"
TG195_EV_A_PHOTON = {
    ("Mo/Mo 30 kV", 0): 4293.433,
    ("Mo/Mo 30 kV", 15): 4188.833,
    ("16.8 keV", 0): 4697.333,
    ("16.8 keV", 15): 4577.743,
}
TG195_TISSUE_ATOMS = {
    "H": 61.987,
    "C": 25.212,
    "N": 0.813,
    "O": 11.959,
    "P": 0.008,
    "S": 0.008,
    "K": 0.007,
    "Ca": 0.006,
}
TG195_SKIN_ATOMS = {"H": 61.682, "C": 9.422, "N": 2.269, "O": 26.501, "P": 0.036, "S": 0.035, "K": 0.028, "Ca": 0.028}
TG195_HVL_MM_AL = 0.3431
TG195_SPECTRUM = (
    0.0001551, 0.0004691, 0.001199, 0.002405, 0.004263, 0.006797, 0.009761, 0.01314, 0.01666, 0.02013, 0.02349,
    0.02666, 0.02933, 0.03167, 0.03365, 0.03534, 0.03644, 0.03741, 0.03796, 0.03823, 0.3445, 0.0377, 0.03704,
    0.03639, 0.092, 0.002178, 0.002048, 0.002043, 0.002098, 0.002193, 0.002327, 0.002471, 0.002625, 0.00277,
    0.002907, 0.003, 0.003062, 0.003058, 0.002988, 0.002823, 0.002575, 0.002233, 0.001815, 0.00129, 0.0006696,
    0.00004086,
)  # fmt: skip
"""The fraction of photons at 7.25 keV, and at every 0.5 keV above it."""

SCATTER = "Measured 0.40 to 0.85: 'The intensity of scattered radiation in mammography', abstract"

DEPTH_SPREAD = "Rodriguez-Ruiz et al. 2016, Phys Med, doi 10.1016/j.ejmp.2016.05.001"
DEPTH_SPREAD_MM = {"hologic-dimensions": 10.0, "siemens-inspiration": 4.5}
"""The FWHM in depth of a 1 mm tungsten bead, for a narrow and a wide sweep, in the manufacturers' reconstructions."""
