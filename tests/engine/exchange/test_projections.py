import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from beads import PIXEL_MM, place, toward_the_right, views, write_views
from deepvct import engine

ANGLES = np.linspace(-12, 12, 9)
SPOTS = [(33, 9, 20), (57, -16, 35)]
"""Height above the detector, and place along the chest wall and from it."""


def errors(path, beads, support):
    """How far the brightest spot near each bead is from it, in the world that another program reads."""
    image = sitk.ReadImage(path)
    data, matrix = sitk.GetArrayFromImage(image), np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    points = np.moveaxis(np.indices(data.shape)[::-1], 0, -1) @ matrix.T + image.GetOrigin() + support
    for bead in beads:
        near = np.linalg.norm(points - bead, axis=-1) < 9
        assert data[near].max() > 0.7 * data.max(), "The bead is out of focus"
        weights = np.maximum(data[near] - 0.8 * data[near].max(), 0)
        yield np.linalg.norm(weights @ points[near] / weights.sum() - bead)


def check(
    folder, orientation="AR", tube_deg=0, written=None, support=25, spots=SPOTS, options=None, scanner=None, **header
):
    beads = [place(tube_deg, *spot) for spot in spots]
    images = views(beads, orientation, tube_deg, ANGLES, **(scanner or {}))
    sense = -1 if header.get("direction") == "CC" else 1
    source = write_views(
        folder / "in", images, orientation, sense * (tube_deg + ANGLES) if written is None else written, **header
    )
    found = engine.reconstruct_files(source, folder / "out.nii", device="cpu", **(options or {}))
    assert max(errors(folder / "out.nii", beads, support * toward_the_right(tube_deg))) < 0.8
    return " ".join(found["remarks"])


@pytest.mark.parametrize("direction", ["CW", "CC"])
@pytest.mark.parametrize(
    ("orientation", "tube_deg"),
    [
        *((each, 0) for each in ("AR", "AL", "PL", "PR", "RP", "LP", "RA", "LA")),
        (("A", "FR"), 45),
        (("P", "FL"), -50),
        (("HL", "P"), 55),
        ("AF", 90),
        ("PF", -90),
        ("PF", -45),
        ("AL", 180),
    ],
)
def test_beads_are_in_focus_at_their_places_in_every_orientation_side_and_direction(
    tmp_path, orientation, tube_deg, direction
):
    check(tmp_path, orientation, tube_deg, direction=direction, options={"focus": "ignore"})
    (tmp_path / "out.nii").unlink()
    assert "reversed" not in check(tmp_path, orientation, tube_deg, direction=direction)


def test_a_breast_projection_object_of_many_frames(tmp_path):
    check(tmp_path, "PL", is_multiframe=True, scanner={"pivot": 45}, DistanceSourceToIsocenter=655.0)


@pytest.mark.parametrize(
    "case",
    [
        {"written": ANGLES % 360},
        {"orientation": "AL", "tube_deg": 180, "written": (ANGLES + 360) % 360 - 180},
        {"orientation": "AF", "tube_deg": 90, "written": ANGLES, "ViewPosition": "ML", "ImageLaterality": "L"},
        {
            "orientation": "PF",
            "tube_deg": -45,
            "written": 45 - ANGLES,
            "direction": None,
            "ViewPosition": "MLO",
            "Laterality": "R",
        },
        {"direction": None},
        {"direction": None, "written": -ANGLES},
    ],
)
def test_angles_past_180_or_from_the_middle_or_with_no_direction(tmp_path, case):
    check(tmp_path, **case)


@pytest.mark.parametrize("system", [None, "hologic-dimensions"])
@pytest.mark.parametrize("maker", [None, "HOLOGIC, Inc."])
def test_hologics_distance_to_the_top_of_the_breast(tmp_path, maker, system):
    header = {"Manufacturer": maker, "DistanceSourceToPatient": 657, "BodyPartThickness": 18}
    assert "to its top" in check(tmp_path, "PL", spots=[(34, 9, 20)], options={"system": system}, **header)


def test_the_images_decide_between_the_meanings_of_a_distance(tmp_path):
    check(tmp_path, support=43, spots=[(53, 9, 20)], DistanceSourceToPatient=657, BodyPartThickness=18)


@pytest.mark.parametrize(
    ("maker", "system", "support"), [("GE MEDICAL SYSTEMS", None, 22), (None, "ge-pristina", 22), (None, None, 15)]
)
def test_ges_distance_that_repeats_the_detectors(tmp_path, maker, system, support):
    scanner = {"distance": 660, "pivot": 40 if maker or system else 0}
    header = {"Manufacturer": maker, "DistanceSourceToDetector": 660, "DistanceSourceToPatient": 660}
    check(tmp_path, "RP", support=support, scanner=scanner, options={"system": system}, **header)


def test_headers_that_the_images_contradict_are_refused_unless_the_focus_may_choose(tmp_path):
    with pytest.raises(engine.InputError, match="swept the other way"):
        check(tmp_path, written=-ANGLES)
    assert "reversed" in check(tmp_path, written=-ANGLES, options={"focus": "choose"})
    (tmp_path / "out.nii").unlink()
    with pytest.raises(engine.InputError, match=r"come into focus 1\d\d mm above"):
        check(tmp_path, written=ANGLES / 2, spots=SPOTS[1:])
    turned = views([place(0, *spot) for spot in SPOTS], "RP", 0, ANGLES)
    with pytest.raises(engine.InputError, match="along their other axis"):
        engine.reconstruct_files(write_views(tmp_path / "in", turned, "AR", ANGLES), tmp_path / "out.nii")
    assert not (tmp_path / "out.nii").exists()


def test_line_integrals_in_eight_bits_are_asked_about_and_keep_their_scale(tmp_path):
    integrals = np.maximum(-np.log(views([place(0, *SPOTS[0])], "AR", 0, ANGLES, radius=4) / 1e4) - 0.05, 0)
    system = engine.System(preset="hologic-dimensions", path={"views": 9, "sweep_deg": 24})
    options = {"system": system, "thickness_mm": 30, "spacing_mm": PIXEL_MM, "device": "cpu"}
    (tmp_path / "png").mkdir()
    for k, view in enumerate(integrals):
        Image.fromarray(np.rint(100 * view).astype(np.uint8)).save(tmp_path / "png" / f"{k}.png")
    with pytest.raises(engine.InputError, match="--values line-integrals"):
        engine.reconstruct_files(tmp_path / "png", tmp_path / "png.nii", **options)
    np.save(tmp_path / "floats.npy", integrals)
    for name in ("png", "floats.npy"):
        engine.reconstruct_files(tmp_path / name, tmp_path / f"{name}.nii", values="line-integrals", **options)
    scaled, plain = (engine.read_image(tmp_path / f"{name}.nii").data for name in ("png", "floats.npy"))
    assert scaled.max() == pytest.approx(100 * plain.max(), rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_noise_a_collimator_and_dead_pixels_are_no_focus_and_do_not_hide_a_faint_bead(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pattern = 1 + 0.01 * rng.normal(size=(200, 120))
    pattern[:8] = pattern[-8:] = 0.02
    pattern[rng.integers(200, size=5), rng.integers(120, size=5)] = 0.5
    blank = rng.poisson(np.full((9, 200, 120), 3000) * pattern).astype(np.uint16)
    found = engine.reconstruct_files(write_views(tmp_path / "in", blank, "AR", ANGLES), tmp_path / "blank.nii")
    assert "could not be checked" in " ".join(found["remarks"])
    faint = blank * (views([place(0, 45, 0, 30)], "AR", 0, ANGLES) / 1e4) ** 0.3
    with pytest.raises(engine.InputError, match="swept the other way"):
        engine.reconstruct_files(write_views(tmp_path / "in", faint.astype("u2"), "AR", -ANGLES), tmp_path / "out.nii")


def test_a_magnified_scan_whose_distances_are_equal_goes_by_its_factor(tmp_path):
    header = {"DistanceSourceToPatient": 700, "EstimatedRadiographicMagnificationFactor": 700 / 580}
    check(tmp_path, support=100, spots=[(110, 2, 20), (130, -2, 35)], **header)
    (tmp_path / "out.nii").unlink()
    with pytest.raises(engine.InputError, match=r"come into focus 1[56]\d mm above"):
        check(tmp_path, spots=[(160, 0, 20)], DistanceSourceToPatient=700)


def test_saturated_air_is_no_flat_field_and_a_collimator_is_no_chest_wall(tmp_path):
    shade = np.ones((200, 120))
    shade[40:160, :80], shade[:, -5:] = 0.2, 0.02
    images = np.rint(views([place(0, *spot) for spot in SPOTS], "AR", 0, ANGLES) * shade).astype(np.uint16)
    found = engine.reconstruct_files(
        write_views(tmp_path / "in", images, None, ANGLES), tmp_path / "a.nii", focus="ignore"
    )
    assert "mirrored" not in " ".join(found["remarks"])
    with pytest.raises(engine.InputError, match="saturated, at 8191"):
        engine.reconstruct_files(write_views(tmp_path / "in", images.clip(0, 8191), "AR", ANGLES), tmp_path / "b.nii")
