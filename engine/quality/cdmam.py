"""The thinnest gold disc of each diameter that a model observer finds, as in the CDMAM 3.4 phantom.

The observer takes the mean over a disc's own area, as the automatic reader CDCOM does, at each of four places, and
chooses the greatest. Its signal is measured on images without noise, and its noise on an image without discs.
"""

import functools

import numpy as np
from scipy import optimize, signal, special

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import element
from deepvct.engine.quality.measurements import EUREF_DIAMETERS_MM, EUREF_LIMITS_UM, Measurement, Setup
from deepvct.engine.quality.pmma import INSERT_HEIGHT_MM, Block
from deepvct.engine.volume import Grid, Volume

DIAMETERS_MM = np.array([0.08, 0.1, 0.13, 0.16, 0.2, 0.25, 0.31, 0.4, 0.5, 0.63, 0.8, 1.0])
TO_A_PERSON = (1.50, 1.82, 1.98, 2.11)
"""A person's threshold over an automatic reader's, at `EUREF_DIAMETERS_MM`."""
_PMMA_MM = 50
"""The phantom between two plates of 20 mm attenuates as this much does."""
_CORRECT = 0.625
_GOLD_UM = (0.05, 1.5)
_THICKEST_UM = 5.0
_COPIES, _PITCH_MM, _STEP_MM = 5, (4.0, 3.0), 0.01
_SIZE_MM = (36.0, 40.0)


def measure_cdmam(setup: Setup, device: Device = CPU) -> Measurement:
    """Return the thresholds that a person is predicted to have, at the exposure of 50 mm of PMMA."""
    if setup.system.is_ct or not setup.physics.quantum_noise:
        return Measurement()
    try:
        block = Block.exposed(setup, _PMMA_MM, device)
    except InputError as error:
        return Measurement(remarks=[f"The CDMAM was left out. {error}"])
    blank, gold = block.image(_SIZE_MM, None, False), element("Au")
    centres = _centres(setup.reference_x_mm, blank.grid)
    noise = (block.image(_SIZE_MM, None, True).data - blank.data)[0]
    discs = _discs(centres)
    signals = [
        (
            block.image(_SIZE_MM, (Volume(discs.data * np.float32(um / 1000), discs.grid), gold), False).data
            - blank.data
        )[0]
        for um in _GOLD_UM
    ]
    thresholds = np.array(
        [
            _threshold(diameter, row, blank.grid, signals, noise)
            for diameter, row in zip(DIAMETERS_MM, centres, strict=True)
        ]
    )
    thresholds *= np.interp(np.log(DIAMETERS_MM), np.log(EUREF_DIAMETERS_MM), TO_A_PERSON)
    at_limits, is_found = thresholds[np.isin(DIAMETERS_MM, EUREF_DIAMETERS_MM)], np.isfinite(thresholds)
    figures = {f"threshold_um_at_{mm:g}_mm": um for mm, um in zip(EUREF_DIAMETERS_MM, at_limits, strict=True)}
    remarks = [_verdict(at_limits, block.mgd_mgy, scanner_kind(setup.system))]
    return Measurement(figures, {"cdmam": (DIAMETERS_MM[is_found], thresholds[is_found])}, remarks)


def _verdict(thresholds_um: np.ndarray, mgd_mgy: float, scanner: str) -> str:
    start = f"At {mgd_mgy:.2f} mGy to a 60 mm breast, the CDMAM"
    if scanner != "mammography":
        return f"{start} was read in its FBP plane. EUREF's limits and the conversion to a person are for mammograms."
    met = [name for name, limits in EUREF_LIMITS_UM.items() if (thresholds_um <= limits).all()]
    verdict = f"meets EUREF's {met[-1]}" if met else "fails EUREF's acceptable"
    return f"{start} {verdict} limits. Its observer knows the places exactly, which flatters the smallest discs."


@functools.cache
def detectability_at_threshold() -> float:
    """Return the d′ at which the right one of four places has the greatest response 62.5% of the time."""
    noise, weights = special.roots_hermitenorm(40)
    return optimize.brentq(lambda d: weights @ special.ndtr(noise + d) ** 3 / weights.sum() - _CORRECT, 0, 5)


def _centres(x_mm: float, grid: Grid) -> np.ndarray:
    """Return the (diameters, copies, 2) y and x of the discs in mm. The copies are spread evenly within a pixel."""
    rows, columns = np.arange(_COPIES) - (_COPIES - 1) / 2, np.arange(len(DIAMETERS_MM)) - (len(DIAMETERS_MM) - 1) / 2
    lattice = np.stack(np.meshgrid(rows * _PITCH_MM[0], x_mm + columns * _PITCH_MM[1]), axis=-1)
    within, pixel_mm = (np.outer(np.arange(_COPIES), (1, 2)) + 0.3) / _COPIES % 1, grid.spacing_mm[1]
    return grid.low_mm[1:] + ((lattice - grid.low_mm[1:]) // pixel_mm + within) * pixel_mm


def _covered(grid: Grid, centre: np.ndarray, diameter_mm: float) -> tuple[tuple[slice, ...], np.ndarray]:
    """Return the box of a plane's pixels that a disc touches, and the share of the disc that lies in each."""
    radii, angles = np.sqrt((np.arange(20_000) + 0.5) / 20_000), np.arange(20_000) * np.pi * (3 - np.sqrt(5))
    points = centre[:, None] + diameter_mm / 2 * radii * [np.sin(angles), np.cos(angles)]
    pixels = np.floor((points - grid.low_mm[1:, None]) / np.array(grid.spacing_mm)[1:, None]).astype(int)
    first, shares = pixels.min(axis=1), np.zeros(np.ptp(pixels, axis=1) + 1)
    np.add.at(shares, tuple(pixels - first[:, None]), 1 / len(radii))
    return tuple(slice(at, at + count) for at, count in zip(first, shares.shape, strict=True)), shares


def _discs(centres: np.ndarray) -> Volume:
    """Return the share of each fine pixel that is gold."""
    low, high = centres.min(axis=(0, 1)) - 1, centres.max(axis=(0, 1)) + 1
    counts = np.ceil((high - low) / _STEP_MM).astype(int)
    grid = Grid.from_corner((1, *counts), (1, _STEP_MM, _STEP_MM), (INSERT_HEIGHT_MM - 0.5, *low))
    gold = np.zeros(grid.shape, np.float32)
    for diameter, row in zip(DIAMETERS_MM, centres, strict=True):
        for centre in row:
            box, shares = _covered(grid, centre, diameter)
            gold[0][box] = shares * np.pi * diameter**2 / 4 / _STEP_MM**2
    return Volume(gold, grid)


def _threshold(
    diameter_mm: float, centres: np.ndarray, grid: Grid, signals: list[np.ndarray], noise: np.ndarray
) -> float:
    """Return the µm of gold at which the mean d′ of one diameter's copies is at threshold, or NaN if none is."""
    per_um = []
    for centre in centres:
        box, template = _covered(grid, centre, diameter_mm)
        if signals[0][box].shape != template.shape:
            return np.nan
        sigma = signal.oaconvolve(noise, template.astype(np.float32), "valid").std()
        per_um.append([(image[box] * template).sum() / sigma / um for image, um in zip(signals, _GOLD_UM, strict=True)])
    thin, thick = np.mean(per_um, axis=0)
    if not thick > 0 < thin:
        return np.nan
    # Each µm adds a little less contrast than the last, since it hardens the beam and scatter fills its shadow.
    gold_um = np.geomspace(1e-3, _THICKEST_UM, 200)
    detectability = gold_um * thin * (thick / thin) ** ((gold_um - _GOLD_UM[0]) / (_GOLD_UM[1] - _GOLD_UM[0]))
    return float(np.interp(detectability_at_threshold(), np.maximum.accumulate(detectability), gold_um, right=np.nan))
