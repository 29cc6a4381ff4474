"""The scatter in each view: a Monte Carlo tally, with its noise smoothed away."""

import math

import numpy as np
from scipy.fft import next_fast_len
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.optimize import nnls

from deepvct.engine.imaging.detector import Scatter
from deepvct.engine.imaging.geometry import ProjectionGeometry, at_rest, on_support, scanner_kind, system_views
from deepvct.engine.imaging.projection import fit_basis, project, thickest_mm
from deepvct.engine.imaging.response import Response
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.imaging.transport import grid_ratios, scatter_tally
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.phantoms.phantom import Phantom

CELL_MM = 4.0
_SMOOTHING_MM, _SMOOTHING_PHOTONS = 70.0, 2.2e6
_EFFORT_MGY, _MOST_EFFORT = 1.5, 8.0
_LEVEL_MM, _SKIN_LINE_MM = 20.0, 6.0
_OPEN_FIELD_WEIGHT = 0.3
_NARROW, _NARROW_WEIGHT = 0.2, 0.15
_UNBLURRED = Physics(focal_spot_blur=False, motion_blur=False)


def estimate_scatter(
    phantom: Phantom,
    system: System,
    beam: Spectrum,
    physics: Physics,
    seed: int,
    device: Device = CPU,
    effort: float = 1.0,
) -> Scatter:
    """Return the scatter in each view, from a beam that fills the whole detector.

    Smoothing the tally itself would flatten the ridge at the skin line and the fall at the field's edges. A rough shape
    is therefore fitted to it first, and only their ratio is smoothed, over the detector and across the views. With more
    photons the smoothing is narrower, so that the estimate tends to the tally whatever the shape. ``effort``
    multiplies the photons and leaves the smoothing as it is.
    """
    cells = system_views(system).levelled(CELL_MM)
    tally = scatter_tally(
        phantom,
        system,
        beam,
        cells,
        physics.model_copy(update={"photons": round(physics.photons * effort)}),
        seed,
        device,
    )
    if not tally.any():
        return Scatter(tally, cells)
    losses = _primary_losses(phantom, system, beam, cells, device)
    shapes = _shapes(losses, system, phantom.thickness_mm, cells, device)
    # A tally's variance follows its mean, and an error matters less beside the open field's strong primary.
    level = _smooth(tally.mean(axis=0, keepdims=True), _LEVEL_MM) / _smooth(np.ones_like(tally[:1]), _LEVEL_MM)
    weights = (_OPEN_FIELD_WEIGHT + (1 - _OPEN_FIELD_WEIGHT) * np.expm1(-losses) ** 2) / np.maximum(
        level / level.max(), 1e-3
    )
    roots = np.sqrt(weights)
    amounts = nnls((shapes * roots).reshape(len(shapes), -1).T, (tally * roots).ravel())[0]
    shape = np.tensordot(amounts, shapes, axes=1) + 1e-6 * tally.mean()
    sigma_mm = _SMOOTHING_MM * (physics.photons / _SMOOTHING_PHOTONS) ** (-1 / 4)
    ratio = _smooth(tally * weights, sigma_mm) / _smooth(shape * weights, sigma_mm)
    return Scatter(shape * np.maximum(_fit_across_views(ratio, cells.source), 0), cells)


def scatter_effort(system: System, mgd_mgy: float | None) -> float:
    """Return how many times `Physics.photons` are followed, so that the estimate's noise falls as quantum noise does.

    Only tomosynthesis needs more. It has no grid, and its planes keep the mean of the projections.
    """
    if mgd_mgy is None or scanner_kind(system) != "tomosynthesis":
        return 1.0
    return float(np.clip(round(mgd_mgy / _EFFORT_MGY, 2), 1, _MOST_EFFORT))


def scatter_cells(system: System) -> int:
    """Return the number of tally cells over all views. The beam fills the detector, so the phantom does not matter."""
    cells = system_views(at_rest(system, 0) if system.is_ct else system).levelled(CELL_MM)
    return len(cells) * math.prod(cells.shape)


def _primary_losses(
    phantom: Phantom, system: System, beam: Spectrum, cells: ProjectionGeometry, device: Device
) -> np.ndarray:
    """Return the negative log of the fraction of the primary signal that reaches each cell, (views, rows, columns)."""
    basis = fit_basis([tissue.material for tissue in phantom.tissues], beam)
    placed = on_support(phantom.grid, system)
    thickness = project(phantom.labels, placed, basis.weights, cells, system.tube, _UNBLURRED, device)
    response = Response(beam, system, _UNBLURRED, basis, thickest_mm(thickness, device), phantom.thickness_mm)
    points = thickness.swapaxes(0, 1).reshape(2, -1, cells.shape[1])
    return -device.get(response.along_central_ray(points, device)[0]).reshape(len(cells), *cells.shape)


def _shapes(
    losses: np.ndarray, system: System, thickness_mm: float, cells: ProjectionGeometry, device: Device
) -> np.ndarray:
    """Return (5, views, rows, columns) patterns of scatter, each of which is taken to arise evenly at one height.

    Three are single scatter from the support, the breast and the paddle. The fourth is multiple scatter, which needs
    the breast's thick part. The last leaves the breast's side or top, and so is seen mostly beside it.
    """
    open_field = np.array([cells.secants(view) for view in range(len(cells))]) ** -3
    passing, thick = np.exp(-losses), np.median(losses[losses >= losses.max() / 2]) + 1e-6
    sources = (
        (open_field * passing, 0),
        (open_field * passing * losses, 1 / 2),
        (open_field * passing, 1),
        (open_field * np.minimum(losses / thick, 1.5) ** 3, 1 / 3),
        (open_field * (1 - passing), 0.7),
    )
    padded = tuple(next_fast_len(2 * count, real=True) for count in cells.shape)
    y, x = np.meshgrid(*(np.abs(np.fft.fftfreq(count)) * count * CELL_MM for count in padded), indexing="ij")
    across_y, across_x = grid_ratios(system)
    shapes = []
    for source, share in sources:
        height = max(system.support_height_mm + share * thickness_mm, CELL_MM)
        # Compton scatter spreads about as wide as its height, and Rayleigh scatter much less.
        broad, narrow = ((1 + (y**2 + x**2) / width**2) ** -1.5 / width**2 for width in (height, _NARROW * height))
        spread = (broad + _NARROW_WEIGHT * narrow) * np.maximum(1 - (across_y * y + across_x * x) / height, 0)
        spectrum = device.fft.rfft2(device.put(source, np.float32), padded)
        spectrum *= device.fft.rfft2(device.put(spread / spread.sum(), np.float32))
        blurred = device.fft.irfft2(spectrum, padded)[:, : cells.shape[0], : cells.shape[1]]
        shapes.append(np.maximum(device.get(blurred), 0))
    shapes[-1] *= gaussian_filter(passing, (0, *[_SKIN_LINE_MM / CELL_MM] * 2), mode="nearest")
    return np.array(shapes, float)


def _smooth(images: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Return images under a zero-padded Gaussian filter. Divide by the smoothed weights to normalise the edges."""
    down, across = (gaussian_filter1d(np.eye(count), sigma_mm / CELL_MM, mode="constant") for count in images.shape[1:])
    return down @ images @ across


def _fit_across_views(images: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Fit each cell by a polynomial in the source's angle: a line, and one more power for each 20° of sweep."""
    terms = [np.ones(len(source))]
    for angles in np.arctan2(source[:, 1:], source[:, :1]).T:
        terms += [angles**power for power in range(1, 2 + int(np.ptp(angles) / np.radians(20)))]
    design = np.column_stack(terms)
    return np.tensordot(design @ np.linalg.pinv(design), images, axes=1)
