"""Patient motion and the paddle's tilt."""

import numpy as np
import pytest

from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, load_system
from deepvct.engine.materials import MATERIALS, VACUUM, breast_tissue
from deepvct.engine.phantoms.blocks import slab, uniform_breast, with_beads
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.spec import at_neutral
from deepvct.engine.validation.setups import SHARP, changed, coarsened, overhead

SYSTEM = overhead(load_system("hologic-dimensions"))
PHYSICS = at_neutral(SHARP).model_copy(update={"patient_motion": True, "paddle_tilt": True})
BEAD = with_beads(slab((2, 10, 10), VACUUM, 0.1), np.array([[1, 0, 5]]), 0.5, MATERIALS["aluminium"])
ZOOM = 700 / (700 - 26)


def moments(views, motion_mm, seed=0, physics=PHYSICS):
    """The centre and the variance of the bead's shadow in each view, in mm at the bead."""
    system, exposure = (
        changed(SYSTEM, path={"views": views, "sweep_deg": 0}),
        Exposure(mas=9, patient_motion_mm=motion_mm),
    )
    images = scan(BEAD, system, np.random.default_rng(seed), exposure, physics).projections
    shadows, places = (
        1 - (images.counts / images.flat).reshape(views, -1),
        np.indices(images.views.shape).reshape(2, -1).T,
    )
    weights, places = shadows.astype(float) / shadows.sum(axis=1, keepdims=True), places * 0.14 / ZOOM
    centres = weights @ places
    return centres, weights @ (places**2).sum(axis=1) - (centres**2).sum(axis=1)


def test_motion_in_one_view_blurs_by_a_box_of_its_length_and_moves_nothing():
    (still, sharp), (moved, blurred) = moments(1, 0), moments(1, 2)
    assert moved == pytest.approx(still, abs=0.01)
    assert blurred - sharp == pytest.approx(2**2 / 12, rel=0.05)
    assert moments(1, 2, physics=at_neutral(SHARP))[1] == sharp


def test_motion_is_shared_among_the_views_in_a_direction_of_each_cases_own():
    first, second = (np.diff(moments(4, 2, seed)[0], axis=0) for seed in (0, 1))
    assert np.linalg.norm([first, second], axis=2) == pytest.approx(0.5, abs=0.02)
    assert np.abs(first - second).max() > 0.1


def test_a_tilted_paddle_makes_a_wedge_of_a_breast_and_leaves_a_test_object_alone():
    breast, block = uniform_breast(50, breast_tissue(0.3)), slab((50, 100, 100), MATERIALS["pmma"], 2)
    level = coarsened(SYSTEM)

    def imaged(phantom, tilt_deg):
        system = level.model_copy(update={"paddle_tilt_deg": tilt_deg})
        made = scan(phantom, system, np.random.default_rng(0), Exposure(kvp=30, mas=50), PHYSICS)
        profile = line_integrals(made.projections).values[0]
        return profile[len(profile) // 2], made

    (tilted, wedge), (flat, plain) = imaged(breast, 4), imaged(breast, 0)
    for column in (5, 70):
        x_mm = (column + 0.5) * 1.12 * 650 / 700
        thickness_mm = 50 - np.tan(np.radians(4)) * (x_mm - 400 / (3 * np.pi))
        alike = uniform_breast(thickness_mm, breast_tissue(0.3), skin_mm=1.5 * thickness_mm / 50)
        assert tilted[column] == pytest.approx(imaged(alike, 0)[0][column], rel=0.005)
        assert tilted[column] != pytest.approx(flat[column], rel=0.03)
    assert wedge.measures == plain.measures
    assert 0 < abs(wedge.exposure.mgd_mgy / plain.exposure.mgd_mgy - 1) < 0.04
    np.testing.assert_array_equal(imaged(block, 4)[0], imaged(block, 0)[0])
