"""Edges and flat fields made from formulas, as a physicist's own detector would give them."""

import json

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import DigitalMammographyXRayImageStorageForProcessing, ExplicitVRLittleEndian, generate_uid
from scipy import special

from deepvct import engine
from deepvct.engine.quality.edge import edge_mtfs, frequency_at
from trials import deepvct

PIXEL_MM, BLUR_MM = 0.1, 0.08
MTF50 = np.sqrt(np.log(2) / 2) / (np.pi * BLUR_MM)


def places(shape, degrees):
    y, x = (np.indices(shape) - np.array(shape)[:, None, None] / 2) * PIXEL_MM
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    return y * cosine - x * sine, x * cosine + y * sine


def edge(degrees=2.0, shape=(300, 300), blur_mm=BLUR_MM):
    return 100 + 3000 * special.ndtr(places(shape, degrees)[1] / blur_mm)


def write_dicom(path, pixels, intent="FOR PROCESSING"):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SOPInstanceUID = DigitalMammographyXRayImageStorageForProcessing, generate_uid()
    file.set_pixel_data(np.rint(pixels).astype(np.uint16), "MONOCHROME1", 14)
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.PresentationIntentType, file.ImagerPixelSpacing = intent, [PIXEL_MM] * 2
    file.EstimatedRadiographicMagnificationFactor = 1.07
    file.save_as(path, enforce_file_format=True)
    return path


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(1, 10), st.integers(0, 3), st.booleans(), st.booleans(), st.floats(0.05, 0.25))
def test_an_edge_of_any_slant_side_and_polarity_gives_its_mtf(degrees, turns, is_mirrored, is_negative, blur_mm):
    image = np.rot90(edge(degrees * (-1) ** is_mirrored, (160, 200), blur_mm), turns) * (-1) ** is_negative
    ((axis, (per_mm, mtf, *_)),) = edge_mtfs(image, PIXEL_MM).items()
    assert axis == 1 - turns % 2
    assert mtf == pytest.approx(np.exp(-2 * (np.pi * blur_mm * per_mm) ** 2), abs=0.015)


def test_a_noisy_plate_under_the_heel_with_dead_pixels_gives_both_directions():
    rng, (down, across) = np.random.default_rng(0), places((900, 700), 2.5)
    plate = special.ndtr((25 - np.abs(down)) / 0.12) * special.ndtr((8 - np.abs(across)) / BLUR_MM)
    image = rng.poisson(8000 * (1 - 0.97 * plate) * np.linspace(1, 0.85, 700)).astype(float)
    image[rng.integers(900, size=30), rng.integers(700, size=30)] = 0
    found = {axis: frequency_at(*curve[:2]) for axis, curve in edge_mtfs(image, PIXEL_MM).items()}
    assert found == pytest.approx({0: MTF50 * BLUR_MM / 0.12, 1: MTF50}, rel=0.02)


def test_a_long_tail_lowers_the_mtf_at_low_frequencies():
    per_mm, mtf, *_ = edge_mtfs(0.9 * edge() + 0.1 * edge(blur_mm=1.5), PIXEL_MM)[1]
    exact = sum(share * np.exp(-2 * (np.pi * mm * per_mm) ** 2) for share, mm in ((0.9, BLUR_MM), (0.1, 1.5)))
    assert mtf == pytest.approx(exact, abs=0.01)


def test_a_bowed_edge_that_nothing_passes_is_measured_as_a_straight_one():
    down, across = places((900, 200), 2)
    image = np.random.default_rng(0).poisson(5000 * special.ndtr((across + 0.15 * (down / 45) ** 2) / BLUR_MM))
    assert frequency_at(*edge_mtfs(image, PIXEL_MM)[1][:2]) == pytest.approx(MTF50, rel=0.01)


def test_bad_pixels_and_lines_are_repaired_and_a_folders_edges_give_both_directions(tmp_path):
    rng = np.random.default_rng(0)
    images = {
        "edges/x": rng.poisson(edge()),
        "edges/y": rng.poisson(edge(blur_mm=0.12).T),
        "flat": rng.poisson(2500, (700, 700)),
    }
    (tmp_path / "edges").mkdir()
    (tmp_path / "edges" / "notes.txt").write_text("Room 2")
    for name, image in images.items():
        image[:, 170], image[40:140:10, 60] = 0, 16383
        np.save(tmp_path / name, image)
    result = engine.measure_quality(edge=tmp_path / "edges", flats=tmp_path / "flat.npy", spacing_mm=PIXEL_MM)
    assert (result["mtf50_x_per_mm"], result["mtf50_y_per_mm"]) == pytest.approx((MTF50, MTF50 / 1.5), rel=0.02)
    assert max(result["curves"]["mtf_x"][1]) < 1.01
    assert np.mean(result["curves"]["nnps"][1]) == pytest.approx(PIXEL_MM**2 / 2500, rel=0.03)
    assert all(part in " ".join(result["remarks"]) for part in ("710 outlying pixels", "notes.txt", "at 2.0°"))


def test_the_command_measures_raw_dicom_files_at_the_detectors_pixels_and_writes_a_report(tmp_path):
    """The detector counts 60% of 6,000 photons per mm² and µGy, each in one pixel, above an offset of 50."""
    rng = np.random.default_rng(0)
    flats = [
        write_dicom(tmp_path / f"{k}.dcm", 50 + rng.poisson(0.6 * 6000 * 50 * PIXEL_MM**2, (640, 640)))
        for k in range(3)
    ]
    options = ("--kerma-ugy", 50, "--photons-per-ugy", 6000, "--offset", 50, "--out", tmp_path / "<b>.html", "--json")
    done = deepvct("quality", "--edge", write_dicom(tmp_path / "edge.dcm", edge()), "--flat", *flats, *options)
    result = json.loads(done.stdout)
    assert result["mtf50_per_mm"] == pytest.approx(MTF50, rel=0.01)
    assert np.mean(result["curves"]["nnps"][1]) == pytest.approx(1 / (0.6 * 6000 * 50), rel=0.02)
    per_mm, dqe = np.array(result["curves"]["dqe"])[:, :8]
    assert dqe == pytest.approx(0.6 * np.exp(-4 * (np.pi * BLUR_MM * per_mm) ** 2), rel=0.06)
    assert (tmp_path / "<b>.html").read_text().count("data:image/png") == 3


NOISE = np.random.default_rng(0).normal(1000, 10, (300, 300))


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ({"edge": edge(0)}, {}, "runs along the pixels"),
        ({"edge": edge(26.565)}, {}, "in step with them"),
        ({"edge": np.maximum(edge() + NOISE, 1500)}, {}, "clipped"),
        ({"edge": NOISE}, {}, "No straight edge"),
        ({"edge": np.zeros((99, 99))}, {}, "No straight edge"),
        ({"edge": np.minimum(edge() + NOISE, 3000)}, {}, "saturated"),
        ({"edge": edge()}, {"spacing_mm": None}, "--spacing-mm"),
        ({"edge": edge()}, {"spacing_mm": [0.1, 0.2]}, "square"),
        ({"edge": edge()}, {"height_mm": 40}, "no effect"),
        ({"flats": edge() + NOISE}, {}, "not uniform"),
        ({"flats": NOISE}, {"offset": 2000}, "no signal"),
        ({"flats": NOISE[:20]}, {}, "at least 32"),
        ({}, {"spacing_mm": None}, "nothing to measure"),
    ],
)
def test_what_cannot_be_measured_is_refused_with_its_cause(tmp_path, images, options, message):
    for name, image in images.items():
        np.save(tmp_path / name, image)
    files = {name: tmp_path / f"{name}.npy" for name in images}
    with pytest.raises(engine.InputError, match=message):
        engine.measure_quality(out=tmp_path / "out", **files, **{"spacing_mm": PIXEL_MM} | options)
    assert not (tmp_path / "out").exists()


def test_a_processed_image_is_refused(tmp_path):
    with pytest.raises(engine.InputError, match="For Processing"):
        engine.measure_quality(edge=write_dicom(tmp_path / "edge.dcm", edge(), "FOR PRESENTATION"))
