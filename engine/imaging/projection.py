"""The thickness of two basis materials along every ray. From those, one table gives the polychromatic signal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.ndimage import correlate1d
from scipy.optimize import nnls

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.blur import source_blur
from deepvct.engine.imaging.components import Tube
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.spec import Physics
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import bin_pixels, convolve, warp
from deepvct.engine.kernels.shadows import sum_shadows
from deepvct.engine.kernels.splat import MAX_SLAB_PLANES, project_labels, weight_units
from deepvct.engine.materials import MATERIALS, Material
from deepvct.engine.volume import Array, Grid, Volume

_BLUR_SLAB_MM = 13.0
_SHEET_MARGIN = 6
_SHIFT_BY_THICKNESS_MM = 0.25
_LEVEL_SPLIT, _LEVEL_VIEWS = 3, 4
# Bilinear interpolation blurs with a variance of 1/6 pixel² on average, which these taps take back.
_SHARPEN = np.array([-1, 14, -1]) / 12


@dataclass(frozen=True, eq=False)
class Basis:
    """Two materials whose combinations stand for all the materials of a phantom."""

    attenuation: np.ndarray
    """(2, energies): their linear attenuation coefficients, per mm."""
    weights: np.ndarray
    """(labels, 2): the mm of each basis material that together attenuate like 1 mm of the label's material."""


def fit_basis(materials: list[Material], beam: Spectrum) -> Basis:
    """Return the basis of the two materials whose attenuation falls least and most with energy.

    Mixtures of those two are represented exactly. Other materials are fitted over the energies that pass through a
    breast.
    """
    curves = np.array([material.attenuation(beam.kev) for material in materials])
    passing = np.sqrt(beam.through(MATERIALS["gland"], 20).photons)
    solid = np.flatnonzero(curves.any(axis=1))
    falls = (curves[solid] @ (passing**2 / beam.kev**3)) / (curves[solid] @ passing**2)
    basis = curves[solid[[falls.argmin(), falls.argmax()]]]
    terms, targets = basis * passing, curves * passing
    weights = np.array([nnls(terms.T, target)[0] for target in targets])
    # Beside a calcification, tissue holds little of the strong material, and the projector rounds that coarsely.
    # So it is rounded here, where the weak material can make up the difference.
    weak, strong = np.argsort(terms.sum(axis=1))
    unit = weight_units(weights)[strong]
    weights[:, strong] = np.rint(weights[:, strong] / unit) * unit
    rest = targets - np.outer(weights[:, strong], terms[strong])
    weights[:, weak] = np.maximum(rest @ terms[weak] / (terms[weak] @ terms[weak]), 0)
    return Basis(basis, weights)


def project(
    labels: Array,
    grid: Grid,
    weights: np.ndarray,
    views: ProjectionGeometry,
    tube: Tube,
    physics: Physics,
    device: Device = CPU,
) -> Array:
    """Integrate the (labels, 2) weights along every ray, and return (views, 2, rows, columns) thicknesses in mm.

    The grid is in the scanner's frame. The source's blur is applied to each slab of the object at its own height.
    """
    if views.is_level:
        return _project_level(labels, grid, weights, views, slice(None), tube, physics, device)
    # A tilted detector gathers its rays from a level plane of smaller pixels, a few views at a time to save memory.
    level = views.levelled(views.pixel_mm / _LEVEL_SPLIT)
    split = _LEVEL_SPLIT if physics.pixel_aperture else 1
    rows, columns = views.shape
    homographies = views.homographies(level) @ np.diag([1 / split, 1 / split, 1])
    out = device.xp.empty((len(views), 2, rows, columns), np.float32)
    for first in range(0, len(views), _LEVEL_VIEWS):
        chosen = slice(first, first + _LEVEL_VIEWS)
        images = _project_level(labels, grid, weights, level, chosen, tube, physics, device)
        for k, channel in np.ndindex(images.shape[:2]):
            image = convolve(images[k, channel], _SHARPEN, device) if physics.pixel_aperture else images[k, channel]
            rays = warp(image, homographies[first + k], (rows * split, columns * split), device)
            out[first + k, channel] = bin_pixels(rays, split, device) / split**2
        del images
    return out


def add_sheets(
    thickness: Array,
    sheets: Sequence[Volume],
    weights: np.ndarray,
    views: ProjectionGeometry,
    tube: Tube,
    physics: Physics,
    device: Device,
) -> None:
    """Add thin horizontal objects to the (views, 2, rows, columns) ``thickness``, in place.

    Each sheet is a map of its thickness in mm, in the scanner's frame, and has a row of (sheets, 2) basis ``weights``.
    """
    if sheets and not views.is_level:
        raise InputError("This phantom's small objects need a level detector. Set system.detector.tilt_deg to 0.")
    for (sheet, weight), view in product(zip(sheets, weights, strict=True), range(len(views))):
        start, step = views[[view]].plane_maps(sheet.grid)[0, 0].reshape(2, 2).T
        first = np.clip(np.floor(start) - _SHEET_MARGIN, 0, views.shape).astype(int)
        last = np.clip(np.ceil(start + step * sheet.grid.shape[1:]) + _SHEET_MARGIN, 0, views.shape).astype(int)
        if (last > first).all():
            maps = np.column_stack([(first - start) / step, 1 / step]).reshape(1, 1, 4)
            shadow = sum_shadows(sheet.data, maps, tuple(last - first))[0]
            for axis, taps in enumerate(source_blur(views, sheet.grid.centres_mm(0), tube, physics)[0, view]):
                shadow = correlate1d(shadow, taps, axis)
            box = (slice(first[0], last[0]), slice(first[1], last[1]))
            shadow *= views.cropped(first, last - first).secants(view)
            thickness[(view, slice(None), *box)] += device.put(weight[:, None, None] * shadow, np.float32)


def thickest_mm(thickness: Array, device: Device = CPU) -> np.ndarray:
    """Return the (2,) greatest thickness of each basis material along any ray."""
    # The last axis is reduced first, because a GPU reduces a strided array very slowly.
    return device.get(thickness.max(axis=3)).max(axis=(0, 2)).astype(float)


def _project_level(
    labels: Array,
    grid: Grid,
    weights: np.ndarray,
    views: ProjectionGeometry,
    chosen: slice,
    tube: Tube,
    physics: Physics,
    device: Device,
) -> Array:
    sheets = _sheets(grid, views)
    blurred = (physics.focal_spot_blur and tube.focal_spot_mm) or (physics.motion_blur and tube.motion_mm)
    count = max(sheets.shape[0] / MAX_SLAB_PLANES, sheets.size_mm[0] / _BLUR_SLAB_MM if blurred else 1)
    cuts = np.unique(np.linspace(0, sheets.shape[0], math.ceil(count) + 1).round().astype(int))
    heights = sheets.edges_mm(0)[cuts]
    blur = source_blur(views, (heights[:-1] + heights[1:]) / 2, tube, physics)[:, chosen]
    slabs = [slice(first, last) for first, last in pairwise(cuts)]
    views, sheet_mm = views[chosen], weights * sheets.spacing_mm[0]
    maps = views.plane_maps(sheets)
    out = project_labels(labels, sheet_mm, maps, views.shape, slabs, blur, physics.pixel_aperture, device)
    for view in range(len(views)):
        out[view] *= views.secants(view, device)
    return out


def _sheets(grid: Grid, views: ProjectionGeometry) -> Grid:
    """Return the grid with its planes split into sheets, each thin enough to be projected as if it had no thickness.

    Neighbouring sheets land within a pixel of each other. The error at an edge grows as that shift times a sheet's
    thickness.
    """
    thickness = grid.spacing_mm[0]
    slopes = (views.fields().reshape(-1, 2, 2) - views.source[:, None, 1:]) / views.source[:, :1, None]
    low, high = (slopes * thickness / views.pixel_mm).swapaxes(0, 1)
    rms_shift = np.sqrt((low**2 + low * high + high**2).sum(axis=1).max() / 3)
    split = math.ceil(max(np.abs([low, high]).max(), np.sqrt(rms_shift * thickness / _SHIFT_BY_THICKNESS_MM)))
    return grid.divided((grid.shape[0] * split, *grid.shape[1:]))
