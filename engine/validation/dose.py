"""The dose to the standard breast against Dance's factors, and automatic exposure against real units' doses."""

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from deepvct.engine.imaging.exposure import standard_dose
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Physics, load_system
from deepvct.engine.imaging.technique import incident_beam
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.standard import standard_breast
from deepvct.engine.validation import references
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import changed, coarsened


def dance_factors(device: Device) -> list[Check]:
    """Check the dose per air kerma against g × s, at the thickness from 20 to 80 mm where it differs most."""
    group, thicknesses, checks = Group("Dose per kerma", references.DANCE), references.DANCE_THICKNESSES_MM, []
    g = RegularGridInterpolator((list(references.DANCE_G), thicknesses), list(references.DANCE_G.values()))
    for (anode, filter_name, filter_mm), s in references.DANCE_S.items():
        system = changed(
            load_system("hologic-2d"), tube={"anode": anode, "filter": filter_name, "filter_mm": filter_mm}
        )
        hvls, kermas = np.transpose([incident_beam(system, 28, mm) for mm in thicknesses])
        ours = np.array([standard_dose(system, True, 28, mm, device=device) for mm in thicknesses]) / kermas
        published, name = s * g(np.column_stack([hvls, thicknesses])), f"{anode}/{filter_name} at 28 kV"
        curves = (Curve.of(name, thicknesses, ours), Curve.of("Dance", thicknesses, published, marks=True))
        worst, plot = np.abs(ours / published - 1).argmax(), Plot("Thickness (mm)", "Dose per air kerma", curves)
        title = f"{name}, worst of 20 to 80 mm ({thicknesses[worst]})"
        checks.append(group.near(title, ours[worst], published[worst], 0.06, plot=plot))
    return checks


def reported_doses(device: Device) -> list[Check]:
    """Check the standard breast's dose for each mGy of air kerma against real units' own reports."""
    group, checks = Group("Dose per kerma", references.HOLOGIC), []
    for real in references.HOLOGIC_EXPOSURES:
        if real.mgd_mgy is not None:
            system, technique = load_system(real.system), (real.kvp, real.thickness_mm)
            ours = standard_dose(system, True, *technique, device=device) / incident_beam(system, *technique)[1]
            checks.append(group.near(real.title, ours, real.mgd_mgy / real.air_kerma_mgy, 0.12))
    return checks


def automatic_exposure(device: Device) -> list[Check]:
    """Check the dose that each preset's exposure control gives a standard breast against the published one."""
    checks = []
    for row in references.AUTOMATIC_DOSES:
        system, breast = coarsened(load_system(row.system)), standard_breast(row.thickness_mm, row.glandularity)
        record = scan(breast, system, np.random.default_rng(0), physics=Physics(scatter=False), device=device).exposure
        mgd_mgy = record.mas * standard_dose(system, True, record.kvp, row.thickness_mm, row.glandularity, device)
        group = Group("Automatic exposure", row.source)
        if row.source in (references.UK_SURVEY, references.OLGAR_PATIENTS):
            factor = references.PATIENTS_OVER_PHANTOMS[scanner_kind(system)]
            mgd_mgy, group = (
                mgd_mgy * factor,
                Group(group.name, f"{row.source}; ours times Bouwman's {factor:g} for patients"),
            )
        name = f"{row.system}, {row.thickness_mm:g} mm at {row.glandularity:.0%} gland{f' ({row.use})' * bool(row.use)}"
        if row.use in ("", "calibrated"):
            checks.append(group.near(name, mgd_mgy, row.mgd_mgy, 0.2, "mGy"))
        else:
            checks.append(group.reported(name, mgd_mgy, row.mgd_mgy, "mGy"))
    return checks
