from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from deepvct.engine.analysis import acr_scoring as rules
from deepvct.engine.analysis.acr_contrast import signal_to_noise
from deepvct.engine.analysis.acr_finding import binned, cut_objects, find_phantom, identify_phantom, square_mm
from deepvct.engine.analysis.significance import clopper_pearson
from deepvct.engine.phantoms.acr import Pose, acr_phantom, draw_pose, load_layout, turn
from studies import acr_image

SMALL, DIGITAL = load_layout("acr-1999"), load_layout("acr-digital")


def test_objects_are_counted_from_the_largest_to_the_first_that_is_not_whole():
    scores = np.array([1, 1, 1, 1, 0.5, 1, *[1, 1, 1, 0, 1], *[1, 1, 0.5, 1, 1]])
    assert (rules.totals(scores, SMALL).tolist(), rules.margin(scores, SMALL)) == ([4.5, 3, 2.5], -0.5)
    assert SMALL.needed == {"fibre": 4, "specks": 3, "mass": 3}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(float, (16, 4), elements=st.sampled_from([0.1, 0.4, 0.6, 0.9, 0.99])))
def test_the_filter_decides_only_where_the_middle_rule_agrees(chances):
    middle = "pass" if rules.margin(rules.scored(chances, (0.5, 0.4)), SMALL) >= 0 else "fail"
    assert rules.verdicts(chances, rules.Rules(), SMALL) in (middle, "needs-reader")


def test_the_search_moves_past_thresholds_that_pass_a_failing_image():
    scores, chances = np.zeros((1, 16)), np.full((1, 16, 4), 0.985)
    assert rules.verdicts(chances, rules.Rules(), SMALL).tolist() == ["pass"]
    assert rules.verdicts(chances, rules.search_rules(chances, scores, SMALL), SMALL).tolist() == ["needs-reader"]


def test_validation_images_that_are_all_clear_do_not_make_the_rules_bold():
    found = rules.search_rules(np.ones((30, 16, 4)), np.ones((30, 16)), SMALL)
    doubtful = np.array([0.05, 0.95]).reshape(2, 1, 1) * np.ones((16, 4))
    assert rules.verdicts(doubtful, found, SMALL).tolist() == ["needs-reader"] * 2


def test_no_error_in_100_bounds_the_rate_as_the_closed_form_does():
    assert clopper_pearson(100, 100).ci_low == pytest.approx(0.025 ** (1 / 100))


def test_each_speck_and_fibre_has_its_whole_volume():
    sheets = acr_phantom(SMALL, draw_pose(SMALL, 4, np.random.default_rng(1)), False).sheets
    volumes = [each.thickness_mm.data.sum() * np.prod(each.thickness_mm.grid.spacing_mm[1:]) for each in sheets]
    fibres = np.pi / 4 * np.array([1.56, 1.12, 0.89, 0.75, 0.54, 0.40]) ** 2 * 10
    assert volumes[:36] == pytest.approx(
        [*fibres, *np.pi / 6 * np.repeat([0.54, 0.40, 0.32, 0.24, 0.16], 6) ** 3], rel=0.03
    )


def crops_of(image, pixel_mm):
    found = find_phantom(image, SMALL, pixel_mm)
    assert found.is_sure
    return cut_objects(image, found).crops


def test_a_normal_exposure_passes_and_a_tenth_of_it_fails():
    normal, low = (rules.observe(crops_of(acr_image(mas), 0.07), SMALL) for mas in (140, 14))
    assert rules.margin(low, SMALL) < 0 < rules.margin(normal, SMALL)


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


@pytest.mark.parametrize(("layout", "name"), [(SMALL, "small"), (DIGITAL, "DM")], ids=["1999", "digital"])
def test_the_sizes_and_pass_marks_are_the_acrs(layout, name, shared_data):
    table = pd.read_csv(shared_data / "physics" / "acr_object_sizes.csv").query("phantom == @name")
    assert [(target.rank, target.size_mm) for target in layout.targets] == list(
        zip(table["rank"], table["size_mm"], strict=True)
    )
    assert list(layout.needed.values()) == table.groupby("object", sort=False)["needed_to_pass"].sum().tolist()


def test_the_digital_phantoms_parts_have_their_whole_volumes_and_it_takes_no_disc():
    phantom = acr_phantom(DIGITAL, draw_pose(DIGITAL, 2, np.random.default_rng(1)), True)
    sheets = [sheet.thickness_mm for sheet in phantom.sheets]
    volumes = [sheet.data.sum() * np.prod(sheet.grid.spacing_mm[1:]) for sheet in sheets]
    fibres = np.pi / 4 * np.array([0.89, 0.75, 0.61, 0.54, 0.40, 0.30]) ** 2 * 10
    specks = np.pi / 6 * np.repeat([0.33, 0.28, 0.23, 0.20, 0.17, 0.14], 6) ** 3
    heights = np.array([1, 0.75, 0.5, 0.38, 0.25, 0.2])
    assert volumes == pytest.approx([*fibres, *specks, *np.pi * heights**2 * (12.7 - heights / 3)], rel=0.02)
    area_mm2 = np.prod(phantom.grid.spacing_mm[1:])
    bottom, top = (np.count_nonzero(phantom.labels[plane]) * area_mm2 for plane in (0, -1))
    assert (phantom.thickness_mm, bottom, bottom - top) == pytest.approx((41, 310 * 190, np.pi * 10**2), rel=0.01)
    assert np.count_nonzero(phantom.labels == 2) * area_mm2 == pytest.approx(130 * 70 * 7, rel=0.01)


def seen_over(length_mm):
    """The 21 overlapping thirds of a digital phantom's fibre, 1/3 mm apart, of which the first stands for 2 mm."""
    return 2 + np.arange(21) / 3 < length_mm + 1e-6


@pytest.mark.parametrize(
    ("layout", "kind", "seen", "score"),
    [
        *((DIGITAL, "fibre", seen_over(mm), score) for mm, score in {4.9: 0, 5: 0.5, 7.9: 0.5, 8: 1}.items()),
        (SMALL, "fibre", [0, 1, 0], 0),
        (SMALL, "fibre", [1, 0, 1], 0.5),
        (SMALL, "fibre", [1, 1, 1], 1),
        *((DIGITAL, "specks", np.arange(6) < count, score) for count, score in enumerate([0, 0, 0.5, 0.5, 1, 1, 1])),
        *((DIGITAL, "mass", np.arange(5) <= rim, score) for rim, score in enumerate([0, 0, 0.5, 1, 1])),
        *((SMALL, "mass", np.arange(5) <= rim, score) for rim, score in enumerate([0.5, 0.5, 0.5, 0.5, 1])),
        (DIGITAL, "mass", [0, 1, 1, 1, 1], 0),
    ],
)
def test_an_object_is_scored_by_its_own_phantoms_rule(layout, kind, seen, score):
    assert rules.score_of(kind, np.array(seen, bool), layout) == score


def test_the_digital_phantom_passes_with_two_fibres_three_speck_groups_and_two_masses():
    just = np.array([1, 1, 0, 0, 0, 0, *[1, 1, 1, 0, 0, 0], *[1, 1, 0, 0, 0, 0]], float)
    one_halved = just - 0.5 * np.eye(18)[np.flatnonzero(just)]
    assert (rules.margin(just, DIGITAL), (rules.margin(one_halved, DIGITAL) < 0).all()) == (0, True)


@pytest.mark.parametrize(("length_mm", "score"), [(1, 0), (4.5, 0.5), (10, 1)])
def test_the_observer_scores_a_faint_fibre_by_the_length_that_is_there(length_mm, score):
    crops = np.random.default_rng(0).normal(0, 10, (18, 224, 224))
    places, fibre = square_mm(224, 0.08), DIGITAL.targets[0]
    crops[0] += 6 * fibre.thickness(places) * (np.linalg.norm(places, axis=-1) < length_mm / 2)
    assert rules.observe(crops, DIGITAL).tolist() == [score, *[0] * 17]


def digital_image():
    return acr_image(140, "acr-digital")


def test_a_normal_exposure_of_the_digital_phantom_passes_and_a_twentieth_of_it_fails():
    images = (digital_image(), acr_image(7, "acr-digital"))
    normal, low = (cut_objects(image, find_phantom(image, DIGITAL, 0.07)).crops for image in images)
    assert (
        rules.margin(rules.observe(low, DIGITAL), DIGITAL) < 0 < rules.margin(rules.observe(normal, DIGITAL), DIGITAL)
    )


def drawn_digital(pose, shape, cavity_mm=(-60, 0), noise=10):
    """A plain raw image with a slope across it: acrylic of 1000 at the cavity, which adds 60, and wax that adds 200."""
    places = pose.back(np.moveaxis(np.indices(shape, np.float32), 0, -1)).astype(np.float32)
    image = 1000 + (places - cavity_mm) @ (0.5, 0.2) + 200 * (np.abs(places) < (35, 65)).all(axis=-1)
    image += 60 * (np.linalg.norm(places - cavity_mm, axis=-1) < 10)
    for target in (target for target in DIGITAL.targets if target.kind != "specks"):
        first = np.floor(pose.of(target.centre_mm) - 6 * np.linalg.norm(pose.axes[0])).astype(int)
        box = tuple(slice(start, start + round(12 * np.linalg.norm(pose.axes[0]))) for start in first)
        image[box] -= 20 * target.thickness(places[box] - target.centre_mm)
    return image + np.random.default_rng(0).normal(0, noise, shape)


@pytest.mark.parametrize(("quarter", "flip"), list(product(range(4), (1, -1))))
def test_the_digital_phantom_is_found_where_it_was_drawn_at_every_turn_and_flip(quarter, flip):
    """The pixels are coarse, to be quick. The phantom is magnified by a tenth, and every other image is inverted."""
    true = Pose(np.array([420.0, 365.0]), 1.1 / 0.25 * turn(90 * quarter + 3 * flip) @ np.diag([1, flip]))
    found = find_phantom(drawn_digital(true, (800, 760)) * (-1) ** quarter, DIGITAL, 0.25)
    centres = np.array([target.centre_mm for target in DIGITAL.targets])
    assert (found.is_sure, np.sign(found.step)) == (True, -((-1) ** quarter))
    assert np.abs(true.back(found.pose.of(centres)) - centres).max() < 0.1


@pytest.mark.parametrize("cavity_mm", [(-60, 0), (56, 20), (0, 90)])
def test_the_snr_and_cnr_are_the_cavitys_wherever_it_lies_beside_the_wax(cavity_mm):
    pose = Pose(np.array([450.0, 400.0]), turn(2) / 0.2)
    image = drawn_digital(pose, (900, 1000), cavity_mm)
    assert signal_to_noise(image, DIGITAL, pose) == pytest.approx((100, 6), rel=0.03)
    assert signal_to_noise(4000 - image, DIGITAL, pose) == pytest.approx((np.nan, 6), rel=0.03, nan_ok=True)


def test_there_is_no_snr_or_cnr_if_the_cavity_is_out_of_the_image():
    pose = Pose(np.array([450.0, 400.0]), turn(2) / 0.2)
    assert np.isnan(signal_to_noise(drawn_digital(pose, (900, 1000), (-200, 0)), DIGITAL, pose)).all()


def test_the_cavitys_contrast_in_a_scan_is_that_of_a_millimetre_of_acrylic():
    """NIST gives acrylic 0.068 /mm at 20 keV and 0.047 at 25, between which this beam leaves the phantom."""
    snr, cnr = signal_to_noise(digital_image(), DIGITAL, find_phantom(digital_image(), DIGITAL, 0.07).pose)
    assert 0.047 < cnr / snr < 0.07


@pytest.mark.parametrize(
    ("change", "pixel_mm"),
    [
        (lambda image: np.rint(4000 - 900 * np.log(image.T / image.min())), None),
        (lambda image: ndimage.zoom(image, 0.7, order=1), 0.1),
        pytest.param(lambda image: ndimage.zoom(image, 1.4, order=1), 0.05, marks=pytest.mark.full),
        pytest.param(lambda image: ndimage.zoom(image, 1.4, order=1), None, marks=pytest.mark.full),
    ],
    ids=["processed", "coarse", "fine", "fine and unstated"],
)
def test_the_same_crops_are_cut_from_a_changed_scan_of_the_digital_phantom(change, pixel_mm):
    plain, changed = (
        ndimage.gaussian_filter(cut_objects(image, find_phantom(image, DIGITAL, size)).crops.astype(float), (0, 2, 2))
        for image, size in ((digital_image(), 0.07), (change(digital_image()), pixel_mm))
    )
    assert min(np.corrcoef(plain[k].ravel(), changed[k].ravel())[0, 1] for k in range(18)) > 0.8


@pytest.mark.parametrize(("shown", "expected"), [(SMALL, DIGITAL), (DIGITAL, SMALL)], ids=["1999", "digital"])
def test_neither_phantom_is_taken_for_the_other(shown, expected):
    image = binned(acr_image(140, shown.name), 2)
    assert find_phantom(image, expected, 0.14) is None
    assert identify_phantom(image, expected, 0.14).layout is shown
