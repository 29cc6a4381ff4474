"""Tallies of scatter and of glandular dose, by Monte Carlo on a coarse copy of the phantom."""

import functools
import math

import numpy as np
from scipy.integrate import cumulative_trapezoid

from deepvct.engine.imaging.converter import absorbed_kev
from deepvct.engine.imaging.geometry import ProjectionGeometry, on_support, source_positions, system_views
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import MGY_PER_KEV_A_GRAM, Spectrum
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.photons import KEV_STEP
from deepvct.engine.kernels.transport import Beam, Receptor, Scene, transport
from deepvct.engine.materials import MATERIALS, SCATTER_ANGLES, Material
from deepvct.engine.phantoms.phantom import Phantom

_QUANTILES = 129
_COSINES = (np.arange(32) + 0.5) / 32
_ENERGY_BANDS = 4
_HEEL_BANDS, _HEEL_SINES = 32, (np.arange(512) + 0.5) / 256 - 1
_AROUND_DENSITY, _AROUND_PATH = 0.5, 0.3
_DOSE_PHOTONS = 150_000
_NO_RECEPTOR = np.array([0, 0, 1, 0, 0])


def scatter_tally(
    phantom: Phantom,
    system: System,
    beam: Spectrum,
    cells: ProjectionGeometry,
    physics: Physics,
    seed: int,
    device: Device = CPU,
) -> np.ndarray:
    """Return the scatter absorbed in a level detector's ``cells``: (views, rows, columns) keV per mm² and view mAs.

    The beam is stratified by position and by energy, and each stratum is weighted by its true fraction of the beam.
    More photons go to the strata that send most scatter through the breast: those aimed at it, and those of high
    energy.
    """
    response = absorbed_kev(_energies(beam), system, physics, _COSINES[:, None]).T
    receptor = Receptor(response, np.array([*cells.corner[0, 1:], cells.pixel_mm, *grid_ratios(system)])).on(device)
    scene = _scene(phantom, system, beam, MATERIALS["gland"]).on(device)
    fields = _split_field(phantom, system)
    by_place = np.prod(fields[..., 2:] - fields[..., :2], axis=2).mean(axis=1)
    by_place[1:] *= _AROUND_DENSITY
    energies = beam.quantiles(4096)
    passing = np.exp(-MATERIALS["adipose"].attenuation(energies) * phantom.thickness_mm)
    # What scatters beside the breast need not pass through it, so there the low energies count too.
    passing = np.array([passing, *[passing**_AROUND_PATH] * (len(fields) - 1)])
    by_energy = np.sqrt((energies**2 * passing).reshape(len(fields), _ENERGY_BANDS, -1).mean(axis=2))
    photon_fractions = by_place[:, None] / by_place.sum() * by_energy / by_energy.sum(axis=1, keepdims=True)
    bands, tally = energies.reshape(_ENERGY_BANDS, -1), np.zeros((len(cells), *cells.shape))
    heels = [device.put(_heel_weights(beam, band), np.float32) for band in bands]
    for offset, (place, band) in enumerate(np.argwhere(photon_fractions > 0)):
        rays = Beam(cells.source, fields[place], bands[band], heels[band])
        count = photon_fractions[place, band] * physics.photons / len(cells)
        tally += transport(scene, rays, receptor, cells.shape, math.ceil(count), seed + offset, device)[1]
    return tally * beam.photons.sum() / (_ENERGY_BANDS * cells.pixel_mm**2)


def grid_ratios(system: System) -> tuple[float, float]:
    """Return the anti-scatter grid's ratios across y and x. Its strips follow the tube's travel, to avoid cut-off."""
    if system.grid is None:
        return 0.0, 0.0
    return (0.0, system.grid.ratio) if np.ptp(source_positions(system)[:, 1]) > 0 else (system.grid.ratio, 0.0)


def glandular_dose(
    phantom: Phantom,
    system: System,
    beam: Spectrum,
    seed: int,
    device: Device = CPU,
    gland: Material = MATERIALS["gland"],
) -> float | None:
    """Return the mean glandular dose in mGy per mAs of the whole scan, or None if the phantom has no gland."""
    grams = phantom.volumes_ml(device) @ [tissue.material.gland for tissue in phantom.tissues] * gland.density_g_cm3
    if grams == 0:
        return None
    kev = energy_imparted(phantom, system, beam, gland, _DOSE_PHOTONS, seed, device)
    return float(kev * MGY_PER_KEV_A_GRAM / grams)


def energy_imparted(
    phantom: Phantom, system: System, beam: Spectrum, target: Material, photons: int, seed: int, device: Device = CPU
) -> float:
    """Return the keV per mAs of the whole scan deposited in each tissue's glandular fraction, taken to be ``target``.

    Most photons are aimed at the part of the field that holds the breast. The rest of the field adds only the paddle's
    scatter.
    """
    source, parts = source_positions(system), _split_field(phantom, system)
    scene, energies = _scene(phantom, system, beam, target).on(device), beam.quantiles(4096)
    receptor = Receptor(np.zeros((scene.sections.shape[1], 1)), _NO_RECEPTOR)
    total, heel = 0.0, _heel_weights(beam, energies)
    for offset, (fields, count) in enumerate([(parts[:1], photons), (parts[1:], photons // 4)]):
        rays = Beam(np.tile(source, (len(fields), 1)), np.concatenate(fields), energies, heel)
        total += transport(scene, rays, receptor, (1, 1), -(-count // len(rays.fields)), seed + offset, device)[0]
    return float(total * beam.photons.sum() / len(source))


def _heel_weights(beam: Spectrum, energies: np.ndarray) -> np.ndarray:
    """Return `Beam.heel` for photons whose equally likely ``energies`` are among the beam's, in ascending order."""
    if beam.heel is None:
        return np.ones((1, 1))
    factors = beam.heel.factors(_HEEL_SINES).T
    members = np.searchsorted(beam.kev, energies).reshape(_HEEL_BANDS, -1)
    return np.array([np.bincount(band, minlength=len(beam.kev)) for band in members]) @ factors / members.shape[1]


def _split_field(phantom: Phantom, system: System) -> np.ndarray:
    """Split each view's field into (5, views, 4) rectangles: the shadow of the phantom's box, and four around it."""
    views, placed = system_views(system), on_support(phantom.grid, system)
    field, height, foot = views.fields(), views.source[:, :1, None], views.source[:, 1:, None]
    zoom = height / (height - np.array([placed.low_mm[0], placed.high_mm[0]]))
    low, high = (foot + (corner[1:, None] - foot) * zoom for corner in (placed.low_mm, placed.high_mm))
    y0, x0 = np.clip(low.min(axis=2), field[:, :2], field[:, 2:]).T
    y1, x1 = np.clip(high.max(axis=2), field[:, :2], field[:, 2:]).T
    top, left, bottom, right = field.T
    around = [(top, left, y0, right), (y1, left, bottom, right), (y0, left, y1, x0), (y0, x1, y1, right)]
    return np.array([(y0, x0, y1, x1), *around]).mT


def _energies(beam: Spectrum) -> np.ndarray:
    """Return the keV of the tables' rows. The lowest are never read, and repeat an energy at which xraylib has data."""
    top = 10 * np.ceil(beam.kev.max() / 10) + 1
    return np.maximum(np.arange(0, top, KEV_STEP), 2.0)


def _scene(phantom: Phantom, system: System, beam: Spectrum, target: Material) -> Scene:
    """Return a scene of the breast, two plates as large as the detector, and a chest of water (AAPM TG-195)."""
    placed, detector = on_support(phantom.grid, system), system.detector
    bottom, top = placed.low_mm[0], placed.high_mm[0]
    side, depth = detector.rows * detector.pitch_mm / 2, detector.columns * detector.pitch_mm
    first = len(phantom.tissues)
    boxes = np.array([
        (*placed.low_mm, *placed.high_mm, 0),
        (top, -side, 0, top + system.paddle.thickness_mm, side, depth, first),
        (bottom - system.support.thickness_mm, -side, 0, bottom, side, depth, first + 1),
        (0, -150, -170, (bottom + top) / 2 + 150, 150, 0, first + 2),
    ])  # fmt: skip
    # With a source behind the chest wall, there can be no chest in its way.
    if source_positions(system)[:, 2].min() < 0:
        boxes = boxes[:-1]
    materials = [tissue.material for tissue in phantom.tissues]
    materials += [MATERIALS[name] for name in (system.paddle.material, system.support.material, "water")]
    kev = _energies(beam)
    tables = [_tables(material, tuple(kev)) for material in materials]
    attenuation = np.array([table[0] for table in tables])
    kerma = np.outer([material.gland for material in materials], _kerma(target, tuple(kev)))
    totals = attenuation.sum(axis=2)
    majorants = np.array([totals[:first].max(axis=0), *totals[first:]]) * (1 + 1e-5)
    sections = np.concatenate([attenuation, kerma[..., None]], axis=2)
    return Scene(phantom.labels, boxes, sections, majorants, np.array([table[1] for table in tables]))


@functools.lru_cache(maxsize=8)
def _kerma(material: Material, kev: tuple[float, ...]) -> np.ndarray:
    return np.array(kev) * material.energy_transfer(np.array(kev))


@functools.lru_cache(maxsize=1024)
def _tables(material: Material, energies: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (energies, 3) interaction coefficients and the (energies, 2, quantiles) scattering cosines."""
    kev = np.array(energies)
    sections = np.column_stack([material.attenuation(kev, process) for process in ("Photo", "Compt", "Rayl")])
    spreads = np.stack([material.angular_spread(kev, process) for process in ("Compt", "Rayl")], axis=1)
    totals = cumulative_trapezoid(spreads + 1e-30, SCATTER_ANGLES, initial=0).reshape(-1, len(SCATTER_ANGLES))
    probabilities, cosines = np.linspace(0, 1, _QUANTILES), np.cos(SCATTER_ANGLES)
    quantiles = np.array([np.interp(probabilities * total[-1], total, cosines) for total in totals], np.float32)
    return sections, quantiles.reshape(len(kev), 2, _QUANTILES)
