"""The texture of simulated mammograms."""

import numpy as np
from scipy import ndimage

from deepvct.engine.analysis.spectra import power_law_exponent, power_spectrum
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Physics, load_system
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.spec import Compressed, Texture
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.validation.checks import Check, Curve, Group, Plot

_DENSITIES = (0.15, 0.3, 0.5)
_EDGE_MM = 16


def power_law(device: Device) -> list[Check]:
    """Check the power-law exponent, away from the thinning edges, and the density of three default-textured breasts."""
    exponents, curves, errors = [], [], []
    for seed, density in enumerate(_DENSITIES):
        spec = PhantomSpec(
            view="CC", voxel_mm=0.25, placement="central", outline=Compressed(), texture=Texture(density=density)
        )
        rng = np.random.default_rng(seed)
        result = scan(
            make_phantom(spec, rng, device),
            load_system("hologic-2d"),
            rng,
            physics=Physics(photons=200_000),
            device=device,
        )
        integrals = line_integrals(result.projections, 2, device)
        image, pixel_mm = device.get(integrals.values[0]), integrals.views.pixel_mm
        inside = ndimage.distance_transform_edt(image > 0.1 * image.max()) * pixel_mm > _EDGE_MM
        per_mm, power = power_spectrum(image, inside, pixel_mm)
        exponents.append(power_law_exponent(per_mm, power))
        errors.append(100 * abs(result.measures["volumetric_density"] - density))
        curves.append(Curve.of(f"{density:.0%} dense", per_mm[per_mm < 1.5], power[per_mm < 1.5]))
    patients = Group("Anatomy", "Patients: 3.17 ± 0.23 (Chen et al. 2012, Med Phys 39:1435)")
    plot = Plot("Frequency, 1/mm", "Power", tuple(curves), log_y=True)
    return [
        patients.between(
            "Power-law exponent of mammograms, 0.15 to 0.7 /mm", float(np.mean(exponents)), 2.8, 3.4, plot=plot
        ),
        Group("Anatomy", "The density that was asked for").between(
            "Largest error of density", max(errors), None, 1, "points"
        ),
    ]
