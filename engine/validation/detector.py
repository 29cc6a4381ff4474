"""The detector's noise and sharpness, measured from its images as a physicist would measure a real one's."""

import numpy as np

from deepvct.engine.imaging.detector import converter_mtf
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, System, load_system
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.blocks import slab
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, seated_grid
from deepvct.engine.stages import Stages
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import SHARP, changed, overhead

_EDGE_SLOPE = 0.05
_EDGE_MM, _EDGE_VOXEL_MM = 16.0, 0.005
_BINS_A_PIXEL = 8


def flat_field(device: Device) -> list[Check]:
    """Check that the variance behind 40 mm of PMMA is linear in mAs, and equals the electronic noise at 0 mAs.

    The variance is half that of the difference between two exposures.
    """
    system = changed(overhead(load_system("hologic-dimensions")), detector={"rows": 800, "columns": 800})
    block, physics = slab((40, 120, 120), MATERIALS["pmma"], voxel_mm=2), Physics(scatter=False)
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
    group, checks = Group("MTF", "The preset's converter MTF, times its pixel's aperture"), []
    physics = SHARP.model_copy(update={"detector_blur": True})
    for name in ("hologic-dimensions", "siemens-inspiration", "ge-pristina", "hologic-2d"):
        system = overhead(load_system(name))
        per_mm, measured = edge_mtf(system, physics, device)
        expected = converter_mtf(per_mm, system.detector) * np.sinc(per_mm * system.detector.pixel_mm)
        curves = (Curve.of("preset", per_mm, expected), Curve.of(f"edge, {name}", per_mm, measured, marks=True))
        title, deviation = f"{name}, furthest from the preset up to Nyquist", np.abs(measured - expected).max()
        checks.append(group.between(title, deviation, None, 0.05, plot=Plot("Frequency (1/mm)", "MTF", curves)))
    return checks


def edge_mtf(system: System, physics: Physics, device: Device) -> tuple[np.ndarray, np.ndarray]:
    """Return frequencies in cycles per mm at the detector, up to Nyquist, and the presampled MTF at each.

    The MTF is measured along the chest wall in the central view. The edge is 0.1 mm of aluminium on the support. Pixels
    are binned by their distance from its shadow into a finely sampled edge spread function, whose derivative's Fourier
    transform is the MTF.
    """
    count = round(_EDGE_MM / _EDGE_VOXEL_MM)
    grid = seated_grid((1, count, count), (0.1, _EDGE_VOXEL_MM, _EDGE_VOXEL_MM))
    labels = (grid.centres_mm(1)[:, None] > _EDGE_SLOPE * grid.centres_mm(2))[None].astype(np.uint8)
    edge = Phantom(labels, grid, (AIR, Tissue("edge", MATERIALS["aluminium"], "other")))
    images = scan(edge, system, np.random.default_rng(0), Exposure(kvp=28, mas=50), physics, device).projections
    views, view = images.views, images.views.central
    transmission = device.get(images.counts[view] / images.flat[view])
    y, x = (
        views.corner[view, 1 + axis] + (index + 0.5) * views.pixel_mm
        for axis, index in enumerate(np.indices(views.shape))
    )
    step_mm, half_width = views.pixel_mm / _BINS_A_PIXEL, 20 * _BINS_A_PIXEL
    bins = np.rint((y - _EDGE_SLOPE * x) / np.hypot(1, _EDGE_SLOPE) / step_mm).astype(int) + half_width
    used = (bins >= 0) & (bins <= 2 * half_width) & (x > 2) & (x < _EDGE_MM - 2)
    line_spread = np.diff(np.bincount(bins[used], transmission[used]) / np.bincount(bins[used]))
    per_mm = np.fft.rfftfreq(len(line_spread), step_mm)
    # Binning and differencing each blur by one bin.
    mtf = np.abs(np.fft.rfft(line_spread) / line_spread.sum()) / np.sinc(per_mm * step_mm) ** 2
    kept = per_mm * views.pixel_mm <= 0.5 + 1e-9
    return per_mm[kept], mtf[kept]
