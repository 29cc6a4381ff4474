"""The projector against a sphere's exact chords, and how far a bead spreads in depth."""

import numpy as np

from deepvct.engine.imaging.geometry import on_support, views_of
from deepvct.engine.imaging.projection import project
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, System, load_system
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import MATERIALS, VACUUM, element
from deepvct.engine.phantoms.blocks import slab, with_beads
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct
from deepvct.engine.validation import references
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import NOISELESS, SHARP, changed
from deepvct.engine.volume import Grid

_SPHERE_MM, _VOXEL_MM = 10.0, 0.1


def sphere_chords(device: Device) -> list[Check]:
    """Check the projector's RMS error on a sphere. The limit is half a voxel, the accuracy of the voxelised surface."""
    group, hologic = Group("Projector", "Exact chords of a 20 mm sphere, drawn on 0.1 mm voxels"), "hologic-dimensions"
    systems = {name: load_system(name) for name in (hologic, "siemens-inspiration", "ngt-t")}
    systems["a detector that tilts 4.2°"] = changed(systems[hologic], detector={"tilt_deg": 4.2})
    return [
        group.between(
            f"RMS error of chords, {name}", np.sqrt(np.mean(chord_errors(system, device) ** 2)), None, 0.05, "mm"
        )
        for name, system in systems.items()
    ]


def chord_errors(system: System, device: Device) -> np.ndarray:
    """Return projected minus exact chords in mm, for all rays within 0.95 radii of an off-centre sphere's centre."""
    centre = np.array([_SPHERE_MM + 1, 1.5, _SPHERE_MM + 3])
    sphere = with_beads(slab((22, 24, 24), VACUUM, _VOXEL_MM), centre[None], _SPHERE_MM, MATERIALS["water"])
    views, weights = views_of(sphere.grid, system), np.array([(0, 0), (0, 0), (1, 0)], float)
    lengths = project(sphere.labels, on_support(sphere.grid, system), weights, views, system.tube, SHARP, device)
    centre[0] += system.support_height_mm
    pixels = np.dstack([*(np.indices(views.shape) + 0.5), np.ones(views.shape)])
    errors = []
    for view, source in enumerate(views.source):
        rays, to_centre = pixels @ views.rays[view].T, centre - source
        miss_squared = to_centre @ to_centre - (rays @ to_centre) ** 2 / (rays**2).sum(axis=2)
        used = miss_squared < (0.95 * _SPHERE_MM) ** 2
        errors.append(device.get(lengths[view, 0])[used] - 2 * np.sqrt(_SPHERE_MM**2 - miss_squared[used]))
    return np.concatenate(errors)


def depth_spread(device: Device) -> list[Check]:
    """Report the FWHM in depth of a bead for a narrow and a wide sweep, and check that the wide sweep's is smaller."""
    group, checks, curves = Group("Depth spread of a bead", references.DEPTH_SPREAD), [], []
    for name, published in references.DEPTH_SPREAD_MM.items():
        system = load_system(name)
        heights, spread = bead_profile(system, device)
        curves.append(Curve.of(name, heights, spread))
        checks.append(group.reported(f"FWHM in FBP, {name}", full_width(heights, spread), published, "mm"))
    plot = Plot("Height above the bead (mm)", "Share of the signal in focus", tuple(curves))
    ratio = checks[1].measured / checks[0].measured
    return [*checks, group.between("FWHM for 50° over that for 15°", ratio, None, 1, plot=plot)]


def bead_profile(system: System, device: Device) -> tuple[np.ndarray, np.ndarray]:
    """Return heights above a 1 mm tungsten bead in 40 mm of PMMA, in mm, and its artefact spread function at each.

    That function is each plane's peak minus its background, normalised to a maximum of 1.
    """
    centre = np.array([20.0, 0, 12])
    block = slab((40, 48, 24), MATERIALS["pmma"], _VOXEL_MM)
    phantom = with_beads(block, centre[None], 0.5, element("W"))
    images = scan(phantom, system, np.random.default_rng(0), Exposure(mas=50), NOISELESS, device).projections
    spec = Reconstruction(plane_spacing_mm=0.25, slice_filter_mm=1, pixel_mm=0.1, slab_mm=24)
    middle = Grid.from_corner((40, 16, 16), (1, 1, 1), (0, -8, 0))
    volume = reconstruct(images, middle, system.support_height_mm, spec, device)
    planes = volume.data[:, :, np.abs(volume.grid.centres_mm(2) - centre[2]) < 4]
    peaks = planes.max(axis=(1, 2)) - np.median(planes, axis=(1, 2))
    return volume.grid.centres_mm(0) - centre[0], peaks / peaks.max()


def full_width(places: np.ndarray, values: np.ndarray) -> float:
    """Return the FWHM: the distance between the outermost crossings of half the peak."""
    half = values.max() / 2
    first, last = np.flatnonzero(values >= half)[[0, -1]]
    rising, falling = [max(first - 1, 0), first], [min(last + 1, len(values) - 1), last]
    return float(np.interp(half, values[falling], places[falling]) - np.interp(half, values[rising], places[rising]))
