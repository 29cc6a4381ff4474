"""How far a bead spreads through the planes of a reconstruction, and how sharp it is in its own."""

import numpy as np

from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure
from deepvct.engine.imaging.technique import choose_kvp
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import MATERIALS, VACUUM
from deepvct.engine.phantoms.blocks import with_beads
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue
from deepvct.engine.quality.edge import frequency_at
from deepvct.engine.quality.measurements import AXES, Measurement, Setup
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct_regions
from deepvct.engine.volume import Grid, Volume

_THICKNESS_MM, _VOXEL_MM, _BEAD_MM = 40.0, 0.1, 1.0
_PHASES = 3
"""The small bead is imaged at this many places within a pixel, since its MTF depends on where it lies. In CT
the views themselves see it at every place."""


def measure_bead(setup: Setup, device: Device = CPU) -> Measurement:
    """Return the depth spread of a 1 mm bead and the in-plane MTF of a 0.1 mm one, both of aluminium, in FBP."""
    if scanner_kind(setup.system) == "mammography":
        return Measurement()
    pixel_mm = setup.system.detector.pixel_mm
    side_mm, step_mm = max(6.0, 12 * pixel_mm), max(0.1, pixel_mm / 2)
    volume = _reconstructed(setup, _BEAD_MM, 0, (_THICKNESS_MM, side_mm, side_mm), (0.2, step_mm, step_mm), device)
    heights = volume.grid.centres_mm(0) - _THICKNESS_MM / 2
    peaks = volume.data.max(axis=(1, 2)) - np.median(volume.data, axis=(1, 2))
    spread = peaks / peaks.max()
    is_within = max(spread[0], spread[-1]) < 0.5
    measured = Measurement(
        {"depth_fwhm_mm": full_width(heights, spread) if is_within else None},
        {"depth_spread": (heights, spread)},
        [] if is_within else [f"The bead spreads through all {_THICKNESS_MM:g} mm, so it has no FWHM."],
    )
    step_mm, length_mm = pixel_mm / 3, max(24.0, 48 * pixel_mm)
    sizes, steps = (0.2, length_mm, length_mm), (0.2, step_mm, step_mm)
    shifts_mm = np.arange(1 if setup.system.is_ct else _PHASES) / _PHASES * pixel_mm
    planes = [_reconstructed(setup, 0, shift_mm, sizes, steps, device).data[0] for shift_mm in shifts_mm]
    for axis, name in enumerate(AXES):
        lines = [(plane - np.median(plane[[0, -1]][:, [0, -1]])).sum(axis=1 - axis, dtype=float) for plane in planes]
        per_mm = np.fft.rfftfreq(len(lines[0]), step_mm)
        kept = per_mm <= min(0.6 / pixel_mm, 0.8 / _VOXEL_MM)
        mtf = np.abs(np.fft.rfft(lines)).mean(axis=0)[kept] / np.sinc(per_mm[kept] * _VOXEL_MM)
        mtf /= np.sinc(per_mm[kept] * step_mm)
        curve = per_mm[kept], mtf / mtf.max()
        measured |= Measurement({f"plane_mtf50_{name}_per_mm": frequency_at(*curve)}, {f"plane_mtf_{name}": curve})
    return measured


def full_width(places: np.ndarray, values: np.ndarray) -> float:
    """Return the FWHM: the distance between the outermost crossings of half the peak."""
    half = values.max() / 2
    first, last = np.flatnonzero(values >= half)[[0, -1]]
    rising, falling = [max(first - 1, 0), first], [min(last + 1, len(values) - 1), last]
    return float(np.interp(half, values[falling], places[falling]) - np.interp(half, values[rising], places[rising]))


def _reconstructed(
    setup: Setup,
    bead_mm: float,
    shift_mm: float,
    size_mm: tuple[float, ...],
    spacing_mm: tuple[float, ...],
    device: Device,
) -> Volume:
    """Return a box around a noiseless bead that hangs half-way up an empty phantom. A diameter of 0 is one voxel."""
    system, centre = setup.system, np.array([_THICKNESS_MM / 2, shift_mm, setup.reference_x_mm + shift_mm])

    def around(size_mm: tuple[float, ...], spacing_mm: tuple[float, ...]) -> Grid:
        counts = np.rint(np.divide(size_mm, 2) / spacing_mm - 0.01).astype(int) * 2 + 1
        return Grid.from_corner(counts, spacing_mm, centre - counts * np.array(spacing_mm) / 2)

    grid, region = around((_THICKNESS_MM, 2, 2), (_VOXEL_MM,) * 3), around(size_mm, spacing_mm)
    empty = Phantom(np.ones(grid.shape, np.uint8), grid, (AIR, Tissue("void", VACUUM, "other")))
    phantom = with_beads(empty, centre[None], bead_mm / 2 + 1e-6, MATERIALS["aluminium"])
    window = around((_THICKNESS_MM, *np.add(size_mm[1:], 6)), (_VOXEL_MM,) * 3)
    physics = setup.physics.model_copy(update=dict.fromkeys(("scatter", "quantum_noise", "electronic_noise"), False))
    exposure = Exposure(kvp=choose_kvp(system, setup.exposure, 50), mas=10)
    images = scan(phantom, system, np.random.default_rng(0), exposure, physics, device, window=window).projections
    method = Reconstruction(slice_filter_mm=1, mask_air=False, corrected=False)
    return reconstruct_regions(images, window, system, exposure.kvp or 0, method, [region], device)[0]
