import functools

import numpy as np
import pytest

from deepvct.engine.imaging.geometry import source_positions
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, Positions, load_system
from deepvct.engine.materials import MATERIALS, breast_tissue
from deepvct.engine.phantoms.blocks import with_beads
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, seated_grid
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct
from deepvct.engine.validation.setups import SHARP, changed

PRESETS = ("hologic-dimensions", "siemens-inspiration", "ge-pristina", "ngt", "ngt-t")
HOLOGIC = load_system("hologic-dimensions")
SYSTEMS = {name: load_system(name) for name in PRESETS} | {
    "tilting": changed(HOLOGIC, detector={"tilt_deg": 4.2}),
    "uneven list": HOLOGIC.model_copy(
        update={
            "path": Positions(xyz_mm=tuple((0, y, 690 + y / 20) for y in (-130, -95, -70, -30, 0, 20, 55, 80, 120)))
        }
    ),
}
BEADS = np.array([(8.0, -11.0, 17.0), (17.3, 4.3, 25.1), (28.0, 10.0, 13.0)])
GRID = seated_grid((144, 240, 200), (0.25, 0.2, 0.16))


@functools.lru_cache(maxsize=1)
def bead_images(name):
    """With every effect on, noise and scatter included."""
    block = Phantom(np.ones(GRID.shape, np.uint8), GRID, (AIR, Tissue("tissue", breast_tissue(0.3), "adipose")))
    phantom = with_beads(block, BEADS, 0.6, MATERIALS["aluminium"])
    return scan(
        phantom, SYSTEMS[name], np.random.default_rng(0), Exposure(mgd_mgy=2), Physics(photons=200_000)
    ).projections


def centre_of_peak(volume, near, reach_mm):
    """The centroid of what stands above 60% of the peak, in a box."""
    axes = [volume.grid.centres_mm(axis) for axis in range(3)]
    box = np.ix_(*(np.flatnonzero(np.abs(axes[axis] - near[axis]) <= reach_mm[axis]) for axis in range(3)))
    values = volume.data[box] - np.median(volume.data[box], axis=(1, 2), keepdims=True)
    weights = np.maximum(values - 0.6 * values.max(), 0)
    return np.array([(weights * axes[axis][box[axis]]).sum() / weights.sum() for axis in range(3)])


@pytest.mark.parametrize("method", ["fbp", "backprojection", "iterative"])
@pytest.mark.parametrize("name", SYSTEMS, scope="module")
def test_beads_come_into_focus_at_their_places(name, method):
    spec = Reconstruction(method=method, pixel_mm=0.4, iterations=2)
    volume = reconstruct(bead_images(name), GRID, SYSTEMS[name].support_height_mm, spec)
    for bead in BEADS:
        errors = centre_of_peak(volume, bead, (np.inf, 3, 3)) - bead
        assert abs(errors[0]) < 1
        assert np.hypot(*errors[1:]) < 0.3


def with_centred_source(system):
    positions = tuple((x + 20, y, z) for z, y, x in source_positions(system))
    return system.model_copy(update={"path": Positions(xyz_mm=positions)})


@pytest.mark.parametrize("layout", ["as built", "no air gap", "centred source", "odd detector"])
@pytest.mark.parametrize("name", PRESETS)
def test_a_vertical_rod_does_not_drift_with_depth(name, layout):
    system = changed(SYSTEMS[name], detector={"binning": 2})
    if layout == "no air gap":
        system = system.model_copy(update={"support_height_mm": 0})
    elif layout == "centred source":
        system = with_centred_source(changed(system, detector={"columns": round(40 / system.detector.pitch_mm)}))
    elif layout == "odd detector":
        system = changed(system, detector={"rows": 1001, "columns": 333, "pitch_mm": 0.19, "binning": 1})
    grid, (y, x) = seated_grid((80, 120, 120), (0.5, 0.25, 0.25)), (8.0, 24.0)
    rod = np.hypot(grid.centres_mm(1)[:, None] - y, grid.centres_mm(2) - x) < 0.8
    phantom = Phantom(np.tile(rod.astype(np.uint8), (80, 1, 1)), grid, (AIR, Tissue("rod", MATERIALS["pmma"], "other")))
    images = scan(phantom, system, np.random.default_rng(0), Exposure(kvp=30, mas=50), SHARP).projections
    volume = reconstruct(images, grid, system.support_height_mm, Reconstruction(pixel_mm=0.25, plane_spacing_mm=2))
    for z in (9, 15, 21, 25, 31):
        assert centre_of_peak(volume, (z, y, x), (0.1, 4, 4))[1:] == pytest.approx([y, x], abs=0.2)
