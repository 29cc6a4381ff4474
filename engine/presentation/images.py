"""The images that a clinic would show of one scan, each with the outlines of its lesions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry, on_support, scanner_kind
from deepvct.engine.imaging.scan import Scan
from deepvct.engine.imaging.spec import System
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import convolve, warp
from deepvct.engine.phantoms.phantom import Lesion, Phantom
from deepvct.engine.presentation.enhancement import enhance, grey_scale, to_grey
from deepvct.engine.presentation.equalisation import equalise
from deepvct.engine.presentation.spec import LOOKS, Look, Presentation
from deepvct.engine.reconstruction.methods import reconstruct_regions, resolves_depth
from deepvct.engine.reconstruction.operators import back_project, forward_project
from deepvct.engine.reconstruction.preparation import Integrals, line_integrals
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.volume import Grid, Volume, resampled

_PLANE_SKIN = 0.35
"""The filter of a reconstruction raises the skin line, so planes keep only this part of a look's."""
_QUANTILES, _PLANE_QUANTILES = (0.25, 0.995), (0.35, 0.985)
_SPOT_MM, _SURROUND_MM, _SPOT_GAIN = 0.15, 1.0, 0.5
_OFFSET_PER_MM = 0.005
"""The attenuation that 1 mm of fat is given for the reconstruction. It keeps every transmission in range."""


class Mark(NamedTuple):
    """Where one finding shows in an image."""

    first: np.ndarray
    """The (plane, row, column) at which ``mask`` begins."""
    mask: np.ndarray
    """Boolean, and empty if the finding lies outside the image."""


@dataclass(frozen=True, eq=False)
class ClinicalImage:
    kind: Literal["mammogram", "planes", "synthetic", "ct"]
    volume: Volume
    """uint16 grey values, or int16 HU. It is in the phantom's frame, but a 2D image lies on the detector."""
    marks: list[Mark]
    """For each of the phantom's lesions, and then for each of its look-alikes."""

    def mask(self, count: int) -> np.ndarray:
        """Return (z, y, x) uint8 that is 1 in the first ``count`` marks."""
        mask = np.zeros(self.volume.grid.shape, np.uint8)
        for first, marked in self.marks[:count]:
            mask[tuple(map(slice, first, first + marked.shape))] |= marked
        return mask


def clinical_images(
    phantom: Phantom, scan: Scan, system: System, method: Reconstructor, spec: Presentation, device: Device = CPU
) -> list[ClinicalImage]:
    """Return a mammogram; or the planes of tomosynthesis, and perhaps their synthetic mammogram; or a CT volume."""
    findings, look = (*phantom.lesions, *phantom.lookalikes), LOOKS[spec.look]
    grid = presented_grid(phantom.grid, system, method, spec)
    if system.is_ct:
        (volume,) = reconstruct_regions(
            scan.projections, phantom.grid, system, scan.exposure.kvp, method, [grid], device
        )
        hounsfield = Volume(volume.data.clip(-2000, 30_000).round().astype(np.int16), grid)
        return [ClinicalImage("ct", hounsfield, [_in_volume(finding, grid) for finding in findings])]
    integrals = line_integrals(scan.projections, spec.binning, device)
    integrals = _without_cut_ends(Integrals(device.get(integrals.values), integrals.views), phantom, system)
    views, central = integrals.views, integrals.views[[integrals.views.central]]
    flat = Grid.from_corner((1, *views.shape), (1, views.pixel_mm, views.pixel_mm), (-0.5, *views.corner[0, 1:]))
    shadows = [_in_shadow(finding, central, system.support_height_mm) for finding in findings]
    if not resolves_depth(views):
        pixels = _mammogram(integrals.values.mean(axis=0), views.pixel_mm, phantom.thickness_mm, look)
        return [ClinicalImage("mammogram", Volume(pixels[None], flat), shadows)]
    planes, solid = _reconstruct(integrals, phantom, system, scan.exposure.kvp, method, grid, look, device)
    marks = [_in_volume(finding, grid) for finding in findings]
    images = [ClinicalImage("planes", Volume(_planes(planes, solid, grid.spacing_mm[1], look), grid), marks)]
    if spec.synthetic_2d:
        pixels = _synthetic(planes, solid, grid.moved((system.support_height_mm, 0, 0)), central, look)
        images.append(ClinicalImage("synthetic", Volume(pixels[None], flat), shadows))
    return images


def presented_grid(box: Grid, system: System, method: Reconstructor, spec: Presentation) -> Grid:
    """Return the grid of the planes of a whole breast. For a mammogram it is one plane of about the image's size."""
    pixel_mm = method.pixel_mm if system.is_ct else system.detector.pixel_mm * spec.binning
    planes = 1 if scanner_kind(system) == "mammography" else None
    return method.model_copy(update={"pixel_mm": pixel_mm, "pixels": None, "slab_mm": None, "planes": planes}).grid(box)


def _without_cut_ends(integrals: Integrals, phantom: Phantom, system: System) -> Integrals:
    """Leave out the rows whose rays pass through a face at which the phantom's grid cuts the body."""
    if not phantom.is_cut:
        return integrals
    box, views = on_support(phantom.grid, system), integrals.views
    corners = np.array([(z, y, 0) for y, z in product(*np.transpose([box.low_mm, box.high_mm])[[1, 0]])])
    rows = views.pixels_of(corners)[..., 0]
    first, end = max(int(rows[:, :2].max()) + 4, 0), min(int(rows[:, 2:].min()) - 3, views.shape[0])
    return Integrals(integrals.values[:, first:end], views.cropped((first, 0), (end - first, views.shape[1])))


def _mammogram(integrals: np.ndarray, pixel_mm: float, thickness_mm: float, look: Look) -> np.ndarray:
    tissue_mm, solid, rim = equalise(integrals, pixel_mm, thickness_mm, look.skin)
    enhanced = enhance(tissue_mm, pixel_mm, look.gains, look.power)
    return to_grey(enhanced, grey_scale(_sample(enhanced, solid), look, _QUANTILES), solid, rim, look)


def _reconstruct(
    integrals: Integrals,
    phantom: Phantom,
    system: System,
    kvp: float,
    method: Reconstructor,
    grid: Grid,
    look: Look,
    device: Device,
) -> tuple[np.ndarray, np.ndarray]:
    """Return planes in mm of fat, and how solid each voxel is, from 0 to 255.

    The projections are equalised first. Otherwise the filter would turn the breast's thinning edge into a bright ring,
    and the nipple into streaks.
    """
    views, thickness_mm = integrals.views, phantom.thickness_mm
    transmissions, solids = np.empty_like(integrals.values), np.empty_like(integrals.values)
    for view, values in enumerate(integrals.values):
        tissue_mm, solids[view], _ = equalise(values, views.pixel_mm, thickness_mm, _PLANE_SKIN * look.skin)
        transmissions[view] = np.exp(-_OFFSET_PER_MM * (thickness_mm + tissue_mm) * views.secants(view))
    projections = Projections(device.put(transmissions), device.xp.ones(transmissions.shape, np.float32), views)
    (planes,) = reconstruct_regions(projections, phantom.grid, system, kvp, method, [grid], device)
    planes.data[:] = (planes.data / _OFFSET_PER_MM - 1) * thickness_mm
    seen = device.get(back_project(device.put(solids), views, grid.moved((system.support_height_mm, 0, 0)), device))
    seen -= 0.6
    seen *= 255 / 0.35
    return planes.data, seen.clip(0, 255, out=seen).astype(np.uint8)


def _planes(planes: np.ndarray, solid: np.ndarray, pixel_mm: float, look: Look) -> np.ndarray:
    """All planes share one window, which is fitted to a few."""

    def enhanced(index: int) -> np.ndarray:
        return enhance(planes[index] * (solid[index] > 0), pixel_mm, look.plane_gains, 1)

    few = np.linspace(0, len(planes) - 1, 7).astype(int)[1:-1]
    scale = grey_scale(
        np.concatenate([_sample(enhanced(index), solid[index]) for index in few]), look, _PLANE_QUANTILES
    )
    out, look = np.empty(planes.shape, np.uint16), replace(look, fat_grey=max(look.fat_grey, 0.26))
    for index in range(len(planes)):
        out[index] = to_grey(enhanced(index), scale, solid[index] / np.float32(255), np.zeros(1, np.float32), look)
    return out


def _synthetic(planes: np.ndarray, solid: np.ndarray, grid: Grid, view: ProjectionGeometry, look: Look) -> np.ndarray:
    """Along each ray of one view: the mean, plus the strongest spot or line, which the mean alone would dilute."""
    total, strongest, outline = np.zeros((3, *view.shape), np.float32)
    spot, surround = (_gaussian_taps(width_mm / view.pixel_mm) for width_mm in (_SPOT_MM, _SURROUND_MM))
    for plane, is_solid, (top, down, left, across) in zip(planes, solid, view.plane_maps(grid)[0], strict=True):
        # The border of one pixel keeps a plane's edge from being repeated beyond it.
        to_plane = np.array([[1 / down, 0, 1 - top / down], [0, 1 / across, -left / across], [0, 0, 1]])
        tissue, inside = (
            warp(np.pad(image, ((1, 1), (0, 1))), to_plane, view.shape) for image in (plane * (is_solid > 0), is_solid)
        )
        total += tissue
        np.maximum(outline, inside / 255, out=outline)
        np.maximum(strongest, convolve(tissue, spot) - convolve(tissue, surround), out=strongest)
    strongest -= np.median(_sample(strongest, outline))
    image = total / len(planes) + _SPOT_GAIN * strongest * outline
    enhanced = enhance(image, view.pixel_mm, tuple(np.sqrt(np.multiply(look.gains, look.plane_gains))), look.power)
    scale = grey_scale(_sample(enhanced, outline), look, _QUANTILES)
    return to_grey(enhanced, scale, outline, np.zeros(1, np.float32), look)


def _gaussian_taps(sigma: float) -> np.ndarray:
    taps = np.exp(-0.5 * (np.arange(-(half := int(3 * sigma) + 1), half + 1) / sigma) ** 2)
    return taps / taps.sum()


def _sample(image: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """Return evenly spread values of the breast."""
    step = max(1, len(image) // 300)
    return np.append(image[::step, ::step][solid[::step, ::step] > 0], 0)


def _outline_of(finding: Lesion) -> Volume:
    return finding.region or finding.shares


def _in_volume(finding: Lesion, grid: Grid) -> Mark:
    outline = _outline_of(finding)
    first = np.clip((outline.grid.low_mm - grid.low_mm) // grid.spacing_mm, 0, np.subtract(grid.shape, 1)).astype(int)
    last = np.clip((outline.grid.high_mm - grid.low_mm) // grid.spacing_mm + 1, first + 1, grid.shape).astype(int)
    part = Grid.from_corner(last - first, grid.spacing_mm, grid.low_mm + first * grid.spacing_mm)
    fractions = resampled(outline, part)
    return _trimmed(first, fractions > 0.5 * fractions.max())


def _in_shadow(finding: Lesion, view: ProjectionGeometry, support_height_mm: float) -> Mark:
    outline = _outline_of(finding)
    box = outline.grid.moved((support_height_mm, 0, 0))
    corners = view.pixels_of(np.array([*product(*np.transpose([box.low_mm, box.high_mm]))]))[0]
    first = np.clip(corners.min(axis=0), 0, np.subtract(view.shape, 1)).astype(int)
    last = np.clip(corners.max(axis=0) + 1, first + 1, view.shape).astype(int)
    paths_mm = forward_project(outline.data, view.cropped(first, last - first), box)
    return _trimmed(np.array([0, *first]), paths_mm > 0.08 * paths_mm.max())


def _trimmed(first: np.ndarray, mask: np.ndarray) -> Mark:
    spans: Sequence[np.ndarray] = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(spans[0]):
        return Mark(first, np.zeros((0, 0, 0), bool))
    return Mark(first + [span[0] for span in spans], mask[tuple(slice(span[0], span[-1] + 1) for span in spans)])
