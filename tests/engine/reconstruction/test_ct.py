import numpy as np
import pytest
from scipy import ndimage

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.imaging.geometry import on_support, views_of
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.blocks import slab, with_beads
from deepvct.engine.stages import Stages
from deepvct.engine.validation.setups import changed
from deepvct.engine.volume import Grid
from devices import CARDS, device_named

CT = changed(engine.load_system("breast-ct"), path={"views": 60}, detector={"binning": 4})
BEADS = np.array([(12.0, -14.0, 17.0), (25.0, 6.0, 27.0), (38.0, 15.0, 9.0)])
BLOCK = with_beads(slab((50, 50, 40), MATERIALS["water"]), BEADS, 2.5, MATERIALS["aluminium"])
WHOLE = BLOCK.grid


def planes(grids, device=None, **settings):
    device = device or engine.choose_device("cpu")
    physics = engine.Physics(scatter=False)
    made = engine.scan(BLOCK, CT, np.random.default_rng(0), engine.Exposure(mas=400), physics, device)
    spec = engine.Reconstruction(corrected=False, **settings)
    return engine.reconstruct_regions(made.projections, WHOLE, CT, 80, spec, grids, device, Stages())


def test_the_source_circles_the_breast_at_the_published_distances():
    views, axis = views_of(WHOLE, CT), np.add(on_support(WHOLE, CT).low_mm, (25, 25, 0))
    assert np.linalg.norm(views.source - axis, axis=1) == pytest.approx(511)
    assert views.source_distances == pytest.approx(878)
    assert np.abs(np.diff(np.unwrap(np.arctan2(*(views.source - axis).T[:2])))) == pytest.approx(2 * np.pi / 60)


@pytest.mark.parametrize("settings", [{}, {"method": "iterative", "iterations": 2, "edge_weight": 3}])
def test_beads_lie_at_their_places(settings):
    (volume,) = planes([WHOLE], **settings)
    parts, count = ndimage.label(volume.data > volume.data.max() / 2)
    found = WHOLE.origin_mm + np.array(ndimage.center_of_mass(volume.data, parts, range(1, count + 1)))
    assert found == pytest.approx(BEADS, abs=0.3)


def test_a_region_is_that_part_of_the_whole():
    whole, part = planes([WHOLE, Grid.from_corner((12, 12, 12), (1, 1, 1), np.add(WHOLE.low_mm, (19, 25, 21)))])
    assert np.abs(part.data - whole.data[19:31, 25:37, 21:33]).max() < 0.04 * whole.data.max()


@pytest.mark.parametrize("name", CARDS)
def test_a_card_scans_and_reconstructs_as_the_processor_does(name):
    (theirs,), (ours,) = (
        planes([WHOLE], each, method="iterative", iterations=1, edge_weight=3) for each in (device_named(name), None)
    )
    assert np.abs(theirs.data - ours.data).mean() < 0.003 * ours.data.max()


def test_a_short_orbit_and_plain_back_projection_are_refused():
    with pytest.raises(InputError, match="no HU"):
        planes([WHOLE], method="backprojection")
    with pytest.raises(InputError, match="sweep_deg"):
        engine.load_trial("lesion-ct", changes={"system.path.sweep_deg": 200})
