"""The detector's noise and sharpness, measured from its images as a physicist would measure a real one's."""

import numpy as np

from deepvct.engine.imaging.converter import spread_mtf
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, load_system
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.blocks import slab
from deepvct.engine.quality.detector import simulated_mtf
from deepvct.engine.quality.measurements import Setup
from deepvct.engine.stages import Stages
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import SHARP, changed, overhead


def flat_field(device: Device) -> list[Check]:
    """Check that the variance behind 40 mm of PMMA is linear in mAs, and equals the electronic noise at 0 mAs.

    The variance is half that of the difference between two exposures.
    """
    system = changed(overhead(load_system("hologic-dimensions")), detector={"rows": 800, "columns": 800})
    block, physics = slab((40, 120, 120), MATERIALS["pmma"], voxel_mm=2), Physics(scatter=False, quantisation=False)
    charges, variances = np.array([0.5, 1, 2, 4, 8, 16]), []
    for index, mas in enumerate(charges):
        first, second = (
            scan(block, system, np.random.default_rng((index, repeat)), Exposure(mas=mas), physics, device, Stages())
            for repeat in range(2)
        )
        variances.append(float((first.projections.counts - second.projections.counts).var()) / 2)
    slope, intercept = np.polyfit(charges, variances, 1, w=1 / np.array(variances))
    line = intercept + slope * charges
    curves = (Curve.of("straight line", charges, line), Curve.of("measured", charges, variances, marks=True))
    plot = Plot("Charge of one view (mAs)", "Variance (electrons²)", curves)
    group, deviation = (
        Group("Flat field", "Counting statistics, and the preset"),
        100 * np.abs(variances / line - 1).max(),
    )
    return [
        group.between("Variance against mAs, furthest from a straight line", deviation, None, 1, "%", plot),
        group.near("Noise at 0 mAs, from that line", np.sqrt(intercept), system.detector.noise_electrons, 0.02, "e"),
    ]


def slanted_edges(device: Device) -> list[Check]:
    """Check the slanted-edge MTF of each different detector among the presets against its specified MTF."""
    group, checks = Group("MTF", "The preset's spread of charge or light, times its pixel's aperture"), []
    physics = SHARP.model_copy(update={"detector_blur": True, "fluorescence": False, "oblique_incidence": False})
    for name in ("hologic-dimensions", "siemens-inspiration", "ge-pristina", "hologic-2d"):
        system = overhead(load_system(name))
        curve = np.array(simulated_mtf(Setup(system, physics=physics), 0, device))
        per_mm, measured = curve[:, curve[0] <= 0.5 / system.detector.pixel_mm][:, ::4]
        expected = spread_mtf(per_mm, system.detector) * np.sinc(per_mm * system.detector.pixel_mm)
        curves = (Curve.of("preset", per_mm, expected), Curve.of(f"edge, {name}", per_mm, measured, marks=True))
        title, deviation = f"{name}, furthest from the preset up to Nyquist", np.abs(measured - expected).max()
        checks.append(group.between(title, deviation, None, 0.05, plot=Plot("Frequency (1/mm)", "MTF", curves)))
    return checks
