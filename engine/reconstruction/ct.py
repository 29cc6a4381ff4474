"""Cone-beam CT in HU: FDK (Feldkamp, Davis and Kress 1984), and an iterative method with a smooth and an edge image.

Until the final conversion to HU, projections are in mm of water and volumes are densities relative to water.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.fft import next_fast_len

from deepvct.engine.imaging.converter import absorbed_kev
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry, axis_height_mm, on_support
from deepvct.engine.imaging.orbit import fans_of, orbit_scatter
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.imaging.technique import scan_beam
from deepvct.engine.kernels.cone import back_project_cone, project_cone
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.images import bin_pixels, warp
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.phantom import AIR, Phantom, mixed_tissue, seated_grid
from deepvct.engine.reconstruction.iterative import smooth_total_variation
from deepvct.engine.reconstruction.preparation import Integrals, mended
from deepvct.engine.reconstruction.spec import ReconstructionSettings
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Array, Grid, Volume

_WATER_MM = np.linspace(0, 400, 201)
_WATER_PER_MM = 0.022
_OUTLINE_MM, _SMOOTH_MM = 2.5, 1.0
_RELAXATION = 0.5
_CORRECTION = Physics(photons=1_200_000)


def reconstruct_ct(
    projections: Projections,
    box: Grid,
    system: System,
    kvp: float,
    spec: ReconstructionSettings,
    grids: Sequence[Grid],
    device: Device,
    stages: Stages,
) -> list[Volume]:
    """Return a volume in HU on each of ``grids``, for a breast that fills ``box``.

    FDK computes only the requested voxels. The iterative method's smooth image needs the whole breast, so it is
    coarser.
    """
    lift = (axis_height_mm(system) - box.size_mm[0] / 2 - box.low_mm[0], 0, 0)
    placed, voxel_mm = [grid.moved(lift) for grid in grids], min(min(grid.spacing_mm) for grid in grids)
    key = (projections, spec.corrected)
    water = stages.once("line integrals", key, lambda: _as_water(projections, box, system, kvp, spec.corrected, device))
    fine = _binned(water, voxel_mm, system, device)
    if spec.method == "fbp":
        densities = stages.timed(
            "FDK", lambda: [device.get(x) for x in fdk(fine, placed, system, spec.apodisation, device)]
        )
    else:
        whole = _cut(box, max(_SMOOTH_MM, voxel_mm)).moved(lift)
        key += (spec.iterations, spec.subsets, spec.total_variation, placed)  # type: ignore[assignment]

        def smooth_and_edges() -> list[tuple[np.ndarray, np.ndarray]]:
            smooth = _iterate(_binned(water, min(whole.spacing_mm), system, device), whole, system, spec, device)
            residual = fine.values - project_cone(smooth, whole, fans_of(fine.views), fine.views.shape, device)
            edges = fdk(replace(fine, values=residual), placed, system, None, device)
            return [(_onto(device.get(smooth), whole, g), device.get(e)) for g, e in zip(placed, edges, strict=True)]

        # The study's sharp image is the smooth one plus the edges. Their weighted mean keeps the HU.
        edge_fraction = np.float32(spec.edge_weight / (1 + spec.edge_weight))
        densities = [smooth + edge_fraction * edge for smooth, edge in stages.once("iteration", key, smooth_and_edges)]
    return [Volume(1000 * (density - 1), grid) for density, grid in zip(densities, grids, strict=True)]


def fdk(
    data: Integrals, grids: Sequence[Grid], system: System, window: float | None, device: Device = CPU
) -> list[Array]:
    """Return the FDK reconstruction on each of ``grids``, which are in the scanner's frame, as (z, y, x) arrays.

    Unless ``window`` is None, the ramp is apodised by a Hann window that ends at ``window`` times the Nyquist
    frequency.
    """
    views, zoom = data.views, _zoom(system)
    length = next_fast_len(2 * views.shape[0], real=True)
    apart = np.abs(np.fft.fftfreq(length, 1 / length)).round()
    ramp = np.fft.rfft(np.where(apart == 0, 0.25, -(apart % 2) / (np.pi * np.maximum(apart, 1)) ** 2)).real
    if window is not None:
        ramp *= np.cos(np.pi / 2 * np.minimum(2 * np.fft.rfftfreq(length) / window, 1)) ** 2
    ramp = device.put(ramp * np.pi / (len(views) * zoom * views.pixel_mm), np.float32)[:, None]
    cosines, filtered = 1 / views.secants(0, device), device.xp.empty_like(data.values)
    for view, image in enumerate(data.values):
        spectrum = device.fft.rfft(image * cosines, length, axis=0) * ramp
        filtered[view] = device.fft.irfft(spectrum, length, axis=0)[: views.shape[0]]
    return [back_project_cone(filtered, grid, fans_of(views), True, device) for grid in grids]


def _zoom(system: System) -> float:
    return system.source_height_mm / (system.source_height_mm - axis_height_mm(system))


def _cut(box: Grid, voxel_mm: float) -> Grid:
    return box.divided(np.ceil(box.size_mm / voxel_mm).astype(int))


def _binned(data: Integrals, voxel_mm: float, system: System, device: Device) -> Integrals:
    """Bin the pixels to about the size of a voxel's shadow. Partial bins at the far edges are padded with air."""
    if (factor := int(voxel_mm * _zoom(system) / data.views.pixel_mm + 0.2)) <= 1:
        return data
    images = [bin_pixels(image, factor, device) / np.float32(factor**2) for image in data.values]
    return Integrals(device.xp.stack(images), data.views.binned(factor))


def _as_water(
    projections: Projections, box: Grid, system: System, kvp: float, corrected: bool, device: Device
) -> Integrals:
    """Convert projections to mm of water, optionally correcting scatter and beam hardening.

    Scatter is estimated from the data alone, by Monte Carlo on a uniform breast with the outline of a first
    reconstruction.
    """
    views, beam = projections.views, scan_beam(system, kvp, box.size_mm[0])
    signal = beam.photons * absorbed_kev(beam.kev, system, Physics())
    losses = -np.log(np.exp(-np.outer(_WATER_MM, MATERIALS["water"].attenuation(beam.kev))) @ signal / signal.sum())
    # Fit a polynomial through zero. One of the first degree leaves beam hardening uncorrected.
    powers = losses[:, None] ** np.arange(1, 5 if corrected else 2)
    terms = np.linalg.lstsq(powers[: None if corrected else 60], _WATER_MM[: None if corrected else 60])[0]

    def in_water(transmission: Array) -> Integrals:
        out = device.xp.zeros_like(transmission)
        for image, view in zip(out, transmission, strict=True):
            loss = -device.xp.log(device.xp.maximum(view, np.float32(1e-5)))
            for term in terms[::-1].astype(np.float32):
                image[...] = (image + term) * loss
        return Integrals(out, views)

    pairs = (
        mended(projections.unsaturated(view, device), projections.flat[view], view, device)
        for view in range(len(views))
    )
    transmission = device.xp.stack([counts / flat for counts, flat in pairs])
    if corrected and projections.has_scatter:
        grid = on_support(_cut(box, _OUTLINE_MM), system)
        rough = device.get(
            fdk(_binned(in_water(transmission), _OUTLINE_MM, system, device), [grid], system, 1.0, device)[0]
        )
        _remove_scatter(transmission, views, rough > 0.45, grid, system, beam, float(signal.sum()), device)
    return in_water(transmission)


def _remove_scatter(
    transmission: Array,
    views: ProjectionGeometry,
    inside: np.ndarray,
    grid: Grid,
    system: System,
    beam: Spectrum,
    open_kev: float,
    device: Device,
) -> None:
    breast = Phantom(
        inside.view(np.uint8), seated_grid(grid.shape, grid.spacing_mm), (AIR, mixed_tissue("", 0.5, "adipose"))
    )
    scatter = orbit_scatter(breast, system, beam, _CORRECTION, 0, device)
    per_flat = views.secants(0, device) ** 3 * np.float32(views.source_distance(0) ** 2 / open_kev)
    homography = views[[0]].homographies(scatter.views[[0]])[0]
    for image, cells in zip(transmission, scatter.kev_per_mm2, strict=True):
        image[...] = device.xp.maximum(image - warp(cells, homography, views.shape, device) * per_flat, 0.2 * image)


def _iterate(data: Integrals, grid: Grid, system: System, spec: ReconstructionSettings, device: Device) -> Array:
    """Run ordered-subset SART from an FDK image, with optional total-variation smoothing after each pass."""
    xp, fans, shape = device.xp, fans_of(data.views), data.views.shape
    volume = xp.maximum(fdk(data, [grid], system, 1.0, device)[0], 0)
    support = device.put(ndimage.maximum_filter(device.get(volume) > 0.3, 5), np.float32)
    lengths, count = project_cone(support, grid, fans, shape, device), min(spec.subsets, len(fans))
    per_length, volume = lengths / (lengths * lengths + np.float32(100)), volume * support
    for _ in range(spec.iterations):
        for subset in (slice(first, None, count) for first in range(count)):
            error = (data.values[subset] - project_cone(volume, grid, fans[subset], shape, device)) * per_length[subset]
            volume += np.float32(_RELAXATION / len(error)) * back_project_cone(error, grid, fans[subset], False, device)
            volume = xp.maximum(volume, 0) * support
        if spec.total_variation:
            volume = smooth_total_variation(volume, spec.total_variation / _WATER_PER_MM, grid, device) * support
    return volume


def _onto(volume: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    steps, first = (
        np.divide(target.spacing_mm, source.spacing_mm),
        np.subtract(target.origin_mm, source.origin_mm) / source.spacing_mm,
    )
    return ndimage.affine_transform(volume, np.diag(steps), first, target.shape, order=1, mode="nearest")
