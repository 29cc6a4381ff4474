"""How much scatter there is, and how much noise its estimate adds."""

import functools

import numpy as np

from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.scatter import estimate_scatter
from deepvct.engine.imaging.spec import Exposure, Physics, System, load_system
from deepvct.engine.imaging.technique import choose_kvp, scan_beam
from deepvct.engine.imaging.transport import scatter_tally
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import breast_tissue
from deepvct.engine.phantoms.blocks import uniform_breast
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.phantom import PARENCHYMA, Phantom
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct
from deepvct.engine.reconstruction.truth import tissue_share
from deepvct.engine.stages import Stages
from deepvct.engine.validation import references
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import NOISELESS, coarsened
from deepvct.engine.volume import Grid

_RADIUS_MM = 100.0
_TALLY_PHOTONS = 16_000_000
_METHODS = (Reconstruction(), Reconstruction(method="backprojection"), Reconstruction(method="iterative"))


def scatter_to_primary(device: Device) -> list[Check]:
    """Check that the scatter-to-primary ratio of 40 to 70 mm breasts is near measured values, and rises throughout."""
    group, system = Group("Scatter to primary", references.SCATTER), coarsened(load_system("hologic-dimensions"))
    thicknesses = (40, 50, 60, 70)
    ratios = [central_ratio(system, thickness, device) for thickness in thicknesses]
    checks = [
        group.between(f"{thickness} mm, no grid", ratio, 0.4, 0.95)
        for thickness, ratio in zip(thicknesses, ratios, strict=True)
    ]
    plot = Plot("Thickness (mm)", "Scatter over primary", (Curve.of("hologic-dimensions", thicknesses, ratios, True),))
    return [*checks, group.between("Least rise for 10 mm more", np.diff(ratios).min(), 0, None, plot=plot)]


def scatter_bias(device: Device) -> list[Check]:
    """Check the estimate behind the middle of breasts of 40 to 80 mm against a tally that is not smoothed."""
    group = Group("Bias of the scatter estimate", f"An unsmoothed tally of {_TALLY_PHOTONS:,} photons")
    system = load_system("hologic-dimensions")
    return [
        group.near(f"{thickness} mm, over the tally", smoothed_share(system, thickness, device), 1, 0.03)
        for thickness in (40, 50, 60, 70, 80)
    ]


def smoothed_share(system: System, thickness_mm: float, device: Device) -> float:
    """Return the mean of four estimates over a raw tally, summed over the views in 36 mm squares at the centroid."""
    breast, centre = _breast_and_centre(system, thickness_mm)
    breast, kvp = breast.coarse(0, device), choose_kvp(system, Exposure(), thickness_mm)
    beam = scan_beam(system, kvp, thickness_mm, has_heel=True)
    estimates = [estimate_scatter(breast, system, beam, Physics(), 100 * seed, device) for seed in range(1, 5)]
    cells, mean = estimates[0].views, np.mean([estimate.kev_per_mm2 for estimate in estimates], axis=0)
    tally = scatter_tally(breast, system, beam, cells, Physics(photons=_TALLY_PHOTONS), 0, device)
    is_central = np.zeros(tally.shape, bool)
    for view, (row, column) in enumerate(cells.pixels_of(centre)[:, 0].astype(int)):
        is_central[view, row - 4 : row + 5, column - 4 : column + 5] = True
    return float(mean[is_central].sum() / tally[is_central].sum())


def _breast_and_centre(system: System, thickness_mm: float) -> tuple[Phantom, np.ndarray]:
    centre = np.array([[system.support_height_mm + thickness_mm / 2, 0, 4 * _RADIUS_MM / (3 * np.pi)]])
    return uniform_breast(thickness_mm, breast_tissue(0.5), radius_mm=_RADIUS_MM), centre


def central_ratio(system: System, thickness_mm: float, device: Device) -> float:
    """Return the central view's scatter-to-primary ratio behind the centre of mass of a half cylinder of 50% gland."""
    breast, centre = _breast_and_centre(system, thickness_mm)
    stages, signals = Stages(), []
    for physics in (NOISELESS, NOISELESS.model_copy(update={"scatter": False})):
        images = scan(breast, system, np.random.default_rng(0), Exposure(mas=50), physics, device, stages).projections
        row, column = images.views.pixels_of(centre)[images.views.central, 0].astype(int)
        signals.append(float(images.counts[images.views.central, row, column]))
    return signals[0] / signals[1] - 1


def scatter_noise(device: Device) -> list[Check]:
    """Check that the scatter estimate adds less noise to FBP than quantum noise does, and report the other methods."""
    group = Group("Noise of the scatter estimate", "Quantum noise of the same scan, on hologic-dimensions")
    system = load_system("hologic-dimensions")
    low, high = (noise_ratios(system, device, seeds, mgd_mgy) for seeds, mgd_mgy in ((32, 2), (16, 8)))
    return [
        group.between("fbp at 2 mGy, over quantum noise", low.pop("fbp"), None, 1),
        group.between("fbp at 8 mGy, over quantum noise", high["fbp"], None, 1),
        *(group.reported(f"{method} at 2 mGy, over quantum noise", ratio) for method, ratio in low.items()),
    ]


def noise_ratios(system: System, device: Device, seeds: int = 32, mgd_mgy: float = 2.0) -> dict[str, float]:
    """Return, for each method, the RMS that the Monte Carlo seed adds under the skin over that of quantum noise.

    The default breast is scanned with the default number of photons, and reconstructed on 0.8 mm pixels.
    A seed shifts the whole image almost as one. That shift counts, and is why so many seeds are needed.
    """
    phantom, stages = make_phantom(PhantomSpec(voxel_mm=0.5), np.random.default_rng(0), device), Stages()

    @functools.cache
    def inside(grid: Grid) -> np.ndarray:
        return tissue_share(phantom, PARENCHYMA, grid, device).data == 255

    def values(system: System, physics: Physics, seed: int, **grid: float) -> np.ndarray:
        for stage in ("coarse copy", "scatter", "detector"):
            stages.forget(stage)
        rng, height = np.random.default_rng(seed), system.support_height_mm
        images = scan(phantom, system, rng, Exposure(mgd_mgy=mgd_mgy), physics, device, stages).projections
        specs = (spec.model_copy(update=grid) for spec in _METHODS)
        volumes = (reconstruct(images, phantom.grid, height, spec, device, stages) for spec in specs)
        return np.array([volume.data[inside(volume.grid)] for volume in volumes])

    quantum = values(system, Physics(electronic_noise=False, fixed_pattern_noise=False), 0) - values(
        system, NOISELESS, 0
    )
    # Scatter has no fine detail, so larger pixels and voxels give the same spread sooner.
    coarse = coarsened(system)
    repeats = [values(coarse, NOISELESS, seed, pixel_mm=2, plane_spacing_mm=3) for seed in range(seeds)]
    between = np.var(repeats, axis=0, ddof=1)
    ratios = np.sqrt(between.mean(axis=1) / (quantum**2).mean(axis=1))
    return {spec.method: float(ratio) for spec, ratio in zip(_METHODS, ratios, strict=True)}
