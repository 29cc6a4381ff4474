"""The anatomical breast against published figures of patients: its population, its texture and its dose."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, stats

from deepvct.engine.analysis.spectra import power_law_exponent, power_spectrum
from deepvct.engine.imaging.scan import Scan, scan
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.anatomical.generator import AnatomicalSpec
from deepvct.engine.phantoms.anatomical.population import Breast, draw_breast, thickness_in_view
from deepvct.engine.phantoms.generation import make_phantom
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.phantoms.spec import density_class
from deepvct.engine.presentation.images import clinical_images
from deepvct.engine.presentation.spec import Presentation
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.validation.checks import Check, Curve, Group, Plot

_PATIENTS, _IMAGED, _WITH_PLANES = 3000, 12, 4
_VOXEL_MM, _PIXEL_MM = 0.3, 0.28
_PHYSICS = Physics(photons=200_000)
_RIM_OF_THICKNESS = 0.4
"""The spectrum is measured further than this from the skin line, where the breast has its whole thickness."""
_VOLPARA_PERCENT = {"fatty": 21.6, "scattered": 41.5, "heterogeneous": 28.9, "dense": 8.0}
_AREAS_CM2 = {40: (103.6, 33.4), 60: (136.3, 37.8), 80: (182.9, 45.4)}
"""The mean and the standard deviation of 300 draws from Pinto's model of measured outlines, by thickness in mm."""


def distributions(device: Device) -> list[Check]:
    """Check the patients that are drawn. None is grown."""
    cc, mlo = AnatomicalSpec(), AnatomicalSpec(view="MLO")
    breasts = _drawn(cc, _PATIENTS)
    thicknesses = np.array([[thickness_in_view(spec, breast) for breast in breasts] for spec in (cc, mlo)])
    with_skin = 100 * np.array([1 - (1 - breast.density) * _under_skin(breast) for breast in breasts])
    yaffe = Group("Population", "2,831 women (Yaffe et al. 2009, Med Phys 36:5437)")
    ranks = np.linspace(0, 100, 51)
    ours, theirs = (
        Curve.of("Drawn", np.percentile(with_skin, ranks), ranks),
        Curve.of("Yaffe", (27, 45), (80, 95), True),
    )
    plot = Plot("Density with skin, %", "Women under it, %", (ours, theirs))
    correlation = stats.spearmanr(thicknesses[0], [breast.density for breast in breasts])[0]
    checks = [
        yaffe.near("Thickness in CC and MLO: mean", thicknesses.mean(), 59, 0.05, "mm"),
        yaffe.near("Thickness in CC and MLO: SD", thicknesses.std(), 16, 0.1, "mm"),
        yaffe.near("Density with skin: mean", with_skin.mean(), 19.3, 0.15, "%", plot),
        yaffe.near("Density with skin: 80th percentile", np.percentile(with_skin, 80), 27, 0.1, "%"),
        yaffe.near("Density with skin: 95th percentile", np.percentile(with_skin, 95), 45, 0.1, "%"),
        Group("Population", "Moshina et al. 2018").near(
            "Density against thickness in CC: Spearman", correlation, -0.56, 0.1
        ),
    ]
    grades = [density_class(breast.density) for breast in _drawn(AnatomicalSpec(densities="volpara"), _PATIENTS)]
    worst = max(abs(100 * grades.count(grade) / len(grades) - share) for grade, share in _VOLPARA_PERCENT.items())
    volpara = Group("Population", "Shares of Volpara's grades (doi 10.1007/s10549-016-4090-7)")
    checks.append(
        volpara.between("With densities: volpara, largest error of a grade's share", worst, None, 3, "points")
    )
    pinto = Group("Population", "Draws from the measured outlines of Pinto et al. (doi 10.1002/mp.16133)")
    for thickness_mm, (mean, spread) in _AREAS_CM2.items():
        areas = [_area_cm2(breast) for breast in _drawn(AnatomicalSpec(usual_thickness_mm=thickness_mm), 300)]
        checks.append(pinto.near(f"Area in CC at {thickness_mm} mm: mean", float(np.mean(areas)), mean, 0.1, "cm²"))
        checks.append(pinto.near(f"Area in CC at {thickness_mm} mm: SD", float(np.std(areas)), spread, 0.2, "cm²"))
    return checks


def images(device: Device) -> list[Check]:
    """Check the first patients' unprocessed CC mammograms and planes, their doses, and the densities that they got."""
    spec = AnatomicalSpec(voxel_mm=_VOXEL_MM)
    flat, deep, savings, errors, curves = [], [], [], [], []
    for seed, breast in enumerate(_drawn(spec, _IMAGED)):
        phantom = make_phantom(spec, rng := np.random.default_rng(seed), device)
        mammogram = scan(phantom, _binned("hologic-2d", 0.07), rng, physics=_PHYSICS, device=device)
        image = device.get(line_integrals(mammogram.projections, 1, device).values[0])
        per_mm, power = power_spectrum(image, _inner(image > 0.1 * image.max(), phantom), _PIXEL_MM)
        flat.append(power_law_exponent(per_mm, power))
        curves.append(Curve.of(f"{breast.density:.0%} dense", per_mm[per_mm < 1.5], power[per_mm < 1.5]))
        savings.append(_dose_saving(mammogram))
        errors.append(100 * abs(mammogram.measures["volumetric_density"] - breast.density))
        if seed < _WITH_PLANES:
            deep.append(_exponents_of_planes(phantom, rng, device))
    chen = Group("Anatomical breast", "Patients: 3.17 ± 0.23 in CC and 3.06 ± 0.36 in planes (Chen et al. 2012)")
    plot = Plot("Frequency, 1/mm", "Power", tuple(curves[:6]), log_y=True)
    hernandez = Group("Anatomical breast", "About a quarter, in patients' CT scans (Hernandez et al. 2015)")
    asked = Group("Anatomical breast", "The density that was drawn")
    return [
        chen.between(
            f"Power-law exponent of {_IMAGED} unprocessed mammograms", float(np.mean(flat)), 2.9, 3.4, plot=plot
        ),
        chen.between(
            f"The same of {_WITH_PLANES} breasts' planes, for presentation", np.mean(deep, axis=0)[1], 2.7, 3.42
        ),
        chen.reported("The same of their unprocessed FBP planes", np.mean(deep, axis=0)[0]),
        hernandez.between("Dose under that of the uniform breast", float(np.mean(savings)), 15, 35, "%"),
        asked.between("Largest error of the density", max(errors), None, 1, "points"),
    ]


def _drawn(spec: AnatomicalSpec, count: int) -> list[Breast]:
    return [draw_breast(spec, np.random.default_rng(seed)) for seed in range(count)]


def _under_skin(breast: Breast) -> float:
    """Return the fraction of a breast in CC that lies under its skin."""
    shape, skin_mm, thickness_mm = breast.shape, breast.skin_mm, breast.usual_thickness_mm
    inner = replace(shape, depth_mm=shape.depth_mm - skin_mm, half_width_mm=shape.half_width_mm - skin_mm)
    return inner.volume_ml(thickness_mm - 2 * skin_mm) / shape.volume_ml(thickness_mm)


def _area_cm2(breast: Breast) -> float:
    angles = np.pi * ((np.arange(64) + 0.5) / 64 - 0.5)
    unscaled = np.mean(breast.shape.radius_mm(np.sin(angles), np.cos(angles)) ** 2) * np.pi / 200
    return float(unscaled * breast.volume_ml / breast.shape.volume_ml(breast.usual_thickness_mm))


def _binned(preset: str, pitch_mm: float) -> System:
    detector = {"rows": round(286 / pitch_mm), "binning": round(_PIXEL_MM / pitch_mm)}
    return System.model_validate({"preset": preset, "detector": detector})


def _inner(breast: np.ndarray, phantom: Phantom) -> np.ndarray:
    depths_mm = ndimage.distance_transform_edt(breast) * _PIXEL_MM
    return depths_mm > min(_RIM_OF_THICKNESS * phantom.thickness_mm, 0.4 * depths_mm.max())


def _dose_saving(scanned: Scan) -> float:
    assert scanned.exposure.mgd_mgy and scanned.exposure.uniform_mgd_mgy
    return 100 * (1 - scanned.exposure.mgd_mgy / scanned.exposure.uniform_mgd_mgy)


def _exponents_of_planes(phantom: Phantom, rng: np.random.Generator, device: Device) -> list[float]:
    """Return the exponent of the mean spectrum of the middle planes, as reconstructed and as presented."""
    system, method = _binned("hologic-dimensions", 0.14), Reconstruction(pixel_mm=_PIXEL_MM)
    scanned = scan(phantom, system, rng, physics=_PHYSICS, device=device)
    plain = reconstruct(scanned.projections, phantom.grid, system.support_height_mm, method, device)
    presented = clinical_images(phantom, scanned, system, method, Presentation(), device)[0].volume
    middle, exponents = len(plain.data) // 2, []
    inside = _inner(presented.data[middle] > 0, phantom)
    for planes in (plain.data, presented.data):
        spectra = [power_spectrum(plane, inside, _PIXEL_MM) for plane in planes[middle - 8 : middle + 8].astype(float)]
        exponents.append(power_law_exponent(spectra[0][0], np.mean([power for _, power in spectra], axis=0)))
    return exponents
