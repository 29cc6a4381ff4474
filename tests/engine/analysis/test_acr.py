import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from deepvct.engine.analysis import acr_scoring as rules
from deepvct.engine.analysis.acr_finding import cut_objects, find_phantom
from deepvct.engine.analysis.significance import clopper_pearson
from deepvct.engine.phantoms.acr import acr_phantom, draw_pose, layout
from studies import acr_image


def test_objects_are_counted_from_the_largest_to_the_first_that_is_not_whole():
    scores = np.array([1, 1, 1, 1, 0.5, 1, *[1, 1, 1, 0, 1], *[1, 1, 0.5, 1, 1]])
    assert (rules.totals(scores).tolist(), rules.margin(scores)) == ([4.5, 3, 2.5], -0.5)
    assert layout().needed == {"fibre": 4, "specks": 3, "mass": 3}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(float, (16, 4), elements=st.sampled_from([0.1, 0.4, 0.6, 0.9, 0.99])))
def test_the_filter_decides_only_where_the_middle_rule_agrees(chances):
    middle = "pass" if rules.margin(rules.scored(chances, (0.5, 0.4))) >= 0 else "fail"
    assert rules.verdicts(chances, rules.Rules()) in (middle, "needs-reader")


def test_the_search_moves_past_thresholds_that_pass_a_failing_image():
    scores, chances = np.zeros((1, 16)), np.full((1, 16, 4), 0.985)
    assert rules.verdicts(chances, rules.Rules()).tolist() == ["pass"]
    assert rules.verdicts(chances, rules.search_rules(chances, scores)).tolist() == ["needs-reader"]


def test_validation_images_that_are_all_clear_do_not_make_the_rules_bold():
    found = rules.search_rules(np.ones((30, 16, 4)), np.ones((30, 16)))
    doubtful = np.array([0.05, 0.95]).reshape(2, 1, 1) * np.ones((16, 4))
    assert rules.verdicts(doubtful, found).tolist() == ["needs-reader"] * 2


def test_no_error_in_100_bounds_the_rate_as_the_closed_form_does():
    assert clopper_pearson(100, 100).ci_low == pytest.approx(0.025 ** (1 / 100))


def test_each_speck_and_fibre_has_its_whole_volume():
    sheets = acr_phantom(draw_pose(4, np.random.default_rng(1)), False).sheets
    volumes = [each.thickness_mm.data.sum() * np.prod(each.thickness_mm.grid.spacing_mm[1:]) for each in sheets]
    fibres = np.pi / 4 * np.array([1.56, 1.12, 0.89, 0.75, 0.54, 0.40]) ** 2 * 10
    assert volumes[:36] == pytest.approx(
        [*fibres, *np.pi / 6 * np.repeat([0.54, 0.40, 0.32, 0.24, 0.16], 6) ** 3], rel=0.03
    )


def crops_of(image, pixel_mm):
    found = find_phantom(image, pixel_mm)
    assert found.is_sure
    return cut_objects(image, found).crops


def test_a_normal_exposure_passes_and_a_tenth_of_it_fails():
    normal, low = (rules.observe(crops_of(acr_image(mas), 0.07)) for mas in (140, 14))
    assert rules.margin(low) < 0 < rules.margin(normal)


@pytest.mark.parametrize(
    ("change", "pixel_mm"),
    [
        (np.rot90, 0.07),
        (lambda image: image[::-1], None),
        (lambda image: np.rint(4000 - 900 * np.log(image.T / image.min())), 0.07),
        (lambda image: ndimage.rotate(image, 1.5, order=3, mode="nearest"), 0.07),
        (lambda image: ndimage.zoom(image, 0.7), 0.1),
        (lambda image: ndimage.zoom(image, 1.4), 0.05),
    ],
    ids=["turned", "flipped", "processed", "tilted", "coarse", "fine"],
)
def test_the_same_crops_are_cut_however_the_image_lies(change, pixel_mm):
    plain, changed = (
        ndimage.gaussian_filter(each.astype(float), (0, 2, 2))
        for each in (crops_of(acr_image(140), 0.07), crops_of(change(acr_image(140)), pixel_mm))
    )
    assert min(np.corrcoef(plain[k].ravel(), changed[k].ravel())[0, 1] for k in range(16)) > 0.8
