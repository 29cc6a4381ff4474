"""Checks of the CT numbers in breast CT, and of the features of a lesion."""

import numpy as np
from scipy import integrate

from deepvct.engine.analysis.features import Surface, glcm_features, lesion_features
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, load_system
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, seated_grid
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct_regions
from deepvct.engine.stages import Stages
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import changed
from deepvct.engine.volume import Grid

_RADIUS_MM, _LENGTH_MM = 65, 90
# IBSI's digital phantom (Zwanenburg et al. 2020; CC BY 4.0), plane by plane. 0 lies outside its mask.
IBSI = ("14411 14611 41641 44641", "14411 11611 01311 44611", "14400 11111 11011 11611", "14400 11111 11111 11611")
_IBSI_MERGED = {"energy": 0.291, "contrast": 5.12, "correlation": 0.183, "homogeneity": 0.688}


def water_cylinder(device: Device) -> list[Check]:
    """Check that a water cylinder reconstructs to 0 HU, with scatter, noise, beam hardening and their corrections.

    The region measured is 15 to 35 mm from the chest wall.
    """
    grid = seated_grid((2 * _RADIUS_MM, 2 * _RADIUS_MM, _LENGTH_MM), (1, 1, 1))
    radius = np.hypot(grid.centres_mm(0)[:, None] - _RADIUS_MM, grid.centres_mm(1))
    labels = np.repeat((radius < _RADIUS_MM).view(np.uint8)[..., None], _LENGTH_MM, axis=2)
    cylinder = Phantom(labels, grid, (AIR, Tissue("water", MATERIALS["water"], "other")))
    system, stages = changed(load_system("breast-ct"), path={"views": 120}, detector={"binning": 3}), Stages()
    result = scan(cylinder, system, np.random.default_rng(0), Exposure(mas=100), device=device)
    slab_grid = Grid.from_corner((*grid.shape[:2], 20), grid.spacing_mm, grid.low_mm + np.array([0, 0, 15]))
    specs = {"FDK": Reconstruction(), "iterative": Reconstruction(method="iterative", iterations=2)}
    specs["FDK with no corrections"] = Reconstruction(corrected=False)
    images = {
        name: reconstruct_regions(
            result.projections, grid, system, result.exposure.kvp, spec, [slab_grid], device, stages
        )[0].data.mean(axis=2)
        for name, spec in specs.items()
    }
    curves = tuple(
        Curve.of(name, grid.centres_mm(1)[3:-3], image[_RADIUS_MM - 4 : _RADIUS_MM + 4, 3:-3].mean(axis=0))
        for name, image in images.items()
    )
    group, regions = (
        Group("Breast CT", "Water is 0 HU"),
        {"centre": radius < 15, "edge": np.abs(radius - _RADIUS_MM + 10) < 4},
    )
    checks = [
        group.between(
            f"130 mm water cylinder, {name}: {region}",
            images[name][mask].mean(),
            -15,
            15,
            "HU",
            Plot("mm", "HU", curves) if (name, region) == ("FDK", "centre") else None,
        )
        for name in ("FDK", "iterative")
        for region, mask in regions.items()
    ]
    return [
        *checks,
        group.reported(
            "The same with no corrections: centre",
            images["FDK with no corrections"][regions["centre"]].mean(),
            unit="HU",
        ),
    ]


def ibsi_levels() -> np.ndarray:
    """Return the grey levels of IBSI's digital phantom as a (4, 4, 5) array, with 0 outside its mask."""
    return np.array([[list(map(int, row)) for row in plane.split()] for plane in IBSI])


def texture_features(device: Device) -> list[Check]:
    """Check the grey-level co-occurrence features against IBSI's reference values."""
    group, levels = Group("Features", "IBSI's digital phantom, 3D merged (Zwanenburg et al. 2020)"), ibsi_levels()
    features = glcm_features(levels, levels > 0)
    return [group.near(f"GLCM {name}", features[name], value, 0.003) for name, value in _IBSI_MERGED.items()]


def shape_features(device: Device) -> list[Check]:
    """Check the shape features of a sphere, and of a spheroid half as wide along y and x, on anisotropic voxels."""
    group, spacing, checks = Group("Features", "Analytic"), np.array([0.45, 0.3, 0.25]), []
    coordinates = np.meshgrid(*((np.arange(-12, 12, step) + 0.1) for step in spacing), indexing="ij")
    for name, (long, short) in {"Sphere": (8.0, 8.0), "Spheroid": (10.0, 5.0)}.items():
        level = np.sqrt((coordinates[0] / long) ** 2 + (coordinates[1] ** 2 + coordinates[2] ** 2) / short**2)
        features, surface = (
            lesion_features(np.tanh(8 * (1 - level)), level < 1, tuple(spacing)),
            Surface(level < 1, spacing),
        )
        angles = np.linspace(0, np.pi, 2001)
        arc = np.hypot(long * np.sin(angles), short * np.cos(angles))
        ring, distance = (
            2 * np.pi * short * np.sin(angles) * arc,
            np.hypot(long * np.cos(angles), short * np.sin(angles)),
        )
        area, curvatures = integrate.trapezoid(ring, angles), surface.curvatures()
        mean_curvature = np.average(long * short / arc**3 + long / (short * arc), weights=ring) / 2
        comparisons = {
            "irregularity": (features["irregularity"], 2.2 * np.cbrt(4 / 3 * np.pi * long * short**2) / np.sqrt(area)),
            "compactness": (features["compactness"], (short / long) ** 2),
            "ratio of axes": (features["axes_ratio"], short / long),
            "margin volume": (features["margin_volume"], area),
            "mean curvature, per mm": (surface.moments(curvatures["mean"])[0], mean_curvature),
            "Gaussian curvature, per mm²": (surface.moments(curvatures["gaussian"])[0], 4 * np.pi / area),
        }
        if long == short:
            comparisons["radial gradient index"] = (features["radial_gradient_index"], 1)
        else:
            spread = np.sqrt(np.cov(distance, aweights=ring, bias=True))
            comparisons["margin distance variation"] = (features["margin_distance_variation"], spread)
        checks += [group.near(f"{name}: {feature}", *pair, 0.05) for feature, pair in comparisons.items()]
    return checks
