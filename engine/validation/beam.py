"""Attenuation against NIST, and the beam and its dose against real exposures."""

import numpy as np

from deepvct.engine.imaging.exposure import Record
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, load_system
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import CONVERTERS, MATERIALS, breast_tissue
from deepvct.engine.phantoms.blocks import uniform_breast
from deepvct.engine.stages import Stages
from deepvct.engine.validation import references
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import coarsened

_DOSE_SEEDS = 8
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
    """Check the HVL, air kerma and glandular dose against the reports of real scanners.

    Manufacturers report the dose to a uniform breast, so this scans one that is half gland, under 1.5 mm of skin.
    """
    hvl, kerma, dose = (Group(name, references.HOLOGIC) for name in ("Half-value layer", "Air kerma", "Glandular dose"))
    checks = []
    for real in references.HOLOGIC_EXPOSURES:
        exposure = Exposure(kvp=real.kvp, mas=real.mas)
        ours, mgd_mgy = _expose(real.system, real.thickness_mm, 0.5, exposure, device)
        name = f"{real.system}, {real.thickness_mm:g} mm, {real.kvp:g} kV, {real.mas:g} mAs"
        checks.append(hvl.near(name, ours.hvl_mm_al, real.hvl_mm_al, 0.07, "mm Al"))
        checks.append(kerma.near(name, ours.air_kerma_mgy, real.air_kerma_mgy, 0.2, "mGy"))
        if real.mgd_mgy is not None:
            checks.append(dose.near(name, mgd_mgy, real.mgd_mgy, 0.25, "mGy"))
    return [check for group in (hvl, kerma, dose) for check in checks if check.group == group.name]


def automatic_exposure(device: Device) -> list[Check]:
    """Report the automatic dose to a thicker, fattier breast than the 50 mm reference, beside a real scanner's."""
    group, checks = Group("Automatic exposure", references.FENG), []
    for name, published in references.FENG_MGD_MGY.items():
        mgd_mgy = _expose(name, 60, 0.143, Exposure(), device)[1]
        checks.append(group.reported(f"{name}, dose to 60 mm at 14.3% gland", mgd_mgy, published, "mGy"))
    return checks


def _expose(
    system: str, thickness_mm: float, gland_by_mass: float, exposure: Exposure, device: Device
) -> tuple[Record, float]:
    """Return a uniform breast's exposure record, and its dose in mGy averaged over several seeds.

    Dose tables count gland by mass, not by volume.
    """
    gland_ml = gland_by_mass / MATERIALS["gland"].density_g_cm3
    adipose_ml = (1 - gland_by_mass) / MATERIALS["adipose"].density_g_cm3
    breast = uniform_breast(thickness_mm, breast_tissue(gland_ml / (gland_ml + adipose_ml)))
    scanner, stages, doses = coarsened(load_system(system)), Stages(), []
    for seed in range(_DOSE_SEEDS):
        for stage in ("coarse copy", "dose", "detector"):
            stages.forget(stage)
        rng = np.random.default_rng(seed)
        record = scan(breast, scanner, rng, exposure, Physics(scatter=False), device, stages).exposure
        doses.append(record.uniform_mgd_mgy or 0.0)
    return record, float(np.mean(doses))
