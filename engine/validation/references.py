"""Figures from outside the project. A check of one that a preset was fitted to is labelled as calibrated."""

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

    @property
    def title(self) -> str:
        return f"{self.system}, {self.thickness_mm:g} mm, {self.kvp:g} kV, {self.mas:g} mAs"


HOLOGIC = "Selenia Dimensions units' own reports, in OpenREM's test files"
HOLOGIC_EXPOSURES = (
    RealExposure("hologic-dimensions", 18, 28, 6.0, 0.479, 0.42, None),  # A flat field, so it has no dose.
    RealExposure("hologic-dimensions", 39, 29, 48.5, 0.514, 3.75, 1.33),  # Its report has no kVp: 29 is assumed.
    RealExposure("hologic-2d", 43, 28, 90.2, 0.535, 3.65, 1.30),
)

HEEL = "spekpy, off the axis: W/Rh at 28 kV, 700 mm from an anode of 20°"
HEEL_KERMA = {60: 0.96, 120: 0.87, 180: 0.70}

DANCE = "Dance 1990, Phys Med Biol 35:1211, and Dance et al. 2000, 45:3225; at second hand"
DANCE_THICKNESSES_MM = (20, 30, 40, 50, 60, 70, 80)
DANCE_G = {
    0.30: (0.390, 0.274, 0.207, 0.164, 0.135, 0.114, 0.098),
    0.35: (0.433, 0.309, 0.235, 0.187, 0.154, 0.130, 0.112),
    0.40: (0.473, 0.342, 0.261, 0.209, 0.172, 0.145, 0.126),
    0.45: (0.509, 0.374, 0.289, 0.232, 0.192, 0.163, 0.140),
    0.50: (0.543, 0.406, 0.318, 0.258, 0.214, 0.177, 0.154),
    0.55: (0.573, 0.437, 0.346, 0.287, 0.236, 0.202, 0.175),
}
"""By the HVL in mm of aluminium."""
DANCE_S = {("Mo", "Mo", 0.03): 1.0, ("W", "Rh", 0.05): 1.042}


class AutomaticDose(NamedTuple):
    system: str
    thickness_mm: float
    glandularity: float
    mgd_mgy: float
    source: str
    use: str = ""
    """Empty for an independent figure. Otherwise it is "calibrated", or says why the figure is only reported."""


FENG = "Feng and Sechopoulos 2012, Radiology 263:35"
UK_SURVEY = "A UK survey of CC views of 50 to 60 mm, doi 10.1259/bjr.20150831"
OLGAR_PATIENTS = "Patients' CC views in Olgar et al. 2012"
PATIENTS_OVER_PHANTOMS = {"mammography": 1.14, "tomosynthesis": 1.0}
"""Exposure control gives uneven breasts this much more dose than uniform ones (Bouwman et al., Phys Med Biol 7893)."""
# Patients have the glandularity that Dance gives women of their thickness.
AUTOMATIC_DOSES = (
    AutomaticDose("hologic-2d", 50, 0.5, 1.2, FENG, "calibrated"),
    AutomaticDose("hologic-2d", 60, 0.143, 1.16, FENG),
    AutomaticDose("hologic-2d", 55.4, 0.26, 1.55, UK_SURVEY),
    AutomaticDose("hologic-dimensions", 50, 0.5, 1.3, FENG, "calibrated"),
    AutomaticDose("hologic-dimensions", 60, 0.143, 2.12, FENG),
    AutomaticDose("siemens-2d", 55, 0.26, 1.18, UK_SURVEY),
    AutomaticDose("ge-2d", 55.2, 0.26, 1.23, UK_SURVEY, "calibrated"),
    AutomaticDose("hologic-2d", 59, 0.21, 1.57, OLGAR_PATIENTS, "thickness assumed"),
    AutomaticDose("hologic-dimensions", 59, 0.21, 2.19, OLGAR_PATIENTS, "thickness assumed"),
    AutomaticDose("hologic-2d", 43, 0.5, 1.30, HOLOGIC, "one exposure, of unknown density"),
    AutomaticDose("hologic-dimensions", 39, 0.5, 1.33, HOLOGIC, "one exposure, of unknown density"),
)

OLGAR = "Selenia Dimensions: Olgar et al. 2013, Rofo 185:1188"
OLGAR_MTF_AT_NYQUIST = {"2D": 0.32, "DBT": 0.39}
OLGAR_PEAK_DQE = 0.54
GHETTI = "Senographe Essential, an earlier model: Ghetti et al. 2008"
GHETTI_MTF_AT_2, GHETTI_PEAK_DQE = 0.59, 0.60
MACKENZIE = "Four tomosynthesis systems: Mackenzie et al. 2017, Phys Med Biol"
MACKENZIE_FIRST_VIEW_LOSS, MACKENZIE_MOVING_LOSS, MACKENZIE_STILL_LOSS = 28.0, (6.0, 47.0), 1.0
"""In percent of the frequency at which the MTF is a half."""
EUREF = "The acceptable limits of the European guidelines (EUREF)"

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
