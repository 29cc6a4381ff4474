"""The measures of simulated systems, where theory gives the answer."""

import json

import numpy as np
import pytest

from deepvct import engine
from deepvct.engine.imaging.converter import stopping_per_mm
from deepvct.engine.imaging.technique import scan_beam
from deepvct.engine.materials import MATERIALS, element
from deepvct.engine.quality import cdmam
from deepvct.engine.quality.detector import bare_system
from deepvct.engine.quality.measurements import Conditions, Setup
from deepvct.engine.quality.suite import measure_step
from deepvct.engine.spec import at_neutral
from deepvct.engine.validation.setups import SHARP, changed
from trials import deepvct

IDEAL = at_neutral(SHARP).model_copy(update={"quantum_noise": True, "swank_noise": False})
SYSTEM = changed(engine.load_system("hologic-2d"), detector={"pitch_mm": 0.1, "efficiency": 0.5})


def stopped(system, kvp, thickness_mm, *layers):
    """Energies, and the photons per steradian and mAs that are counted."""
    beam = scan_beam(system, kvp, thickness_mm).through_plate(system.paddle).through_plate(system.support)
    for material, mm in layers:
        beam = beam.through(material, mm)
    return beam.kev, 0.5 * beam.photons * -np.expm1(-0.2 * stopping_per_mm(system.detector, beam.kev))


def test_an_integrating_detector_without_blur_has_the_mtf_of_its_pixel_and_the_dqe_of_its_spectrum():
    setup = Setup(SYSTEM, physics=IDEAL, conditions=Conditions(kerma_ugy=37))
    measured, (system, kvp) = measure_step("detector", setup).plain(), bare_system(setup)
    assert (measured["mtf50_per_mm"], measured["mtf_nyquist"]) == pytest.approx((6.03, 2 / np.pi), rel=0.01)
    kev, photons = stopped(system, kvp, 0)
    at_zero = (photons @ kev) ** 2 / (photons @ kev**2) / scan_beam(system, kvp, 0).photons.sum()
    per_mm, dqe = np.array(measured["curves"]["dqe"])
    assert dqe == pytest.approx(at_zero * np.sinc(0.1 * per_mm) ** 2, rel=0.03)


def test_cnr_and_cdmam_thresholds_are_those_of_counting_photons():
    setup = Setup(SYSTEM, engine.Exposure(kvp=29, mas=80), IDEAL)

    def signal_and_variance(pmma_mm, thickness_mm, area_mm2, *insert):
        kev, photons = stopped(SYSTEM, 29, thickness_mm, (MATERIALS["pmma"], pmma_mm * 1.004), *insert)
        return np.array([photons @ kev, photons @ kev**2]) * 0.72 * 80 * area_mm2 / 700**2 / 1.004**3

    plain = signal_and_variance(45, 53, 0.01)
    behind = signal_and_variance(44.8, 53, 0.01, (MATERIALS["aluminium"], 0.2))
    sigma = np.sqrt((plain[1] / plain[0] ** 2 + behind[1] / behind[0] ** 2) / 2)
    assert measure_step(45, setup).figures["cnr"] == pytest.approx(np.log(plain[0] / behind[0]) / sigma, rel=0.03)
    gold_um = measure_step("cdmam", setup).figures["threshold_um_at_1_mm"] / 2.11
    area_mm2 = np.pi * (0.5 * 700 / 655) ** 2
    plain, behind = (signal_and_variance(50, 60, area_mm2, (element("Au"), um / 1000)) for um in (0, gold_um))
    # Pixels on the disc's rim cost a little. In tables of four-way choices, 62.5% right is a d′ of 1.24.
    assert 1.24 < (plain[0] - behind[0]) / np.sqrt(plain[1]) < 1.36


def test_the_threshold_is_where_simulated_four_way_choices_are_right_five_times_in_eight():
    responses = np.random.default_rng(0).normal(size=(4, 200_000))
    responses[0] += cdmam.detectability_at_threshold()
    assert np.mean(responses.argmax(axis=0) == 0) == pytest.approx(0.625, abs=0.004)


def test_a_beads_depth_spread_falls_as_the_tangent_of_the_sweep_rises():
    system = engine.load_system("hologic-dimensions")
    narrow, wide = (measure_step("bead", Setup(changed(system, path={"sweep_deg": deg}))).figures for deg in (12, 24))
    assert narrow["depth_fwhm_mm"] / wide["depth_fwhm_mm"] == pytest.approx(2, rel=0.15)
    assert narrow["plane_mtf50_y_per_mm"] < narrow["plane_mtf50_x_per_mm"] < 3.6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"systems": ["ngt", "NGT"]}, "Two systems are named 'ngt'"),
        ({"systems": ["ngt"] * 5}, "4 fit side by side"),
        ({"systems": "hologic"}, "hologic-2d"),
        ({"systems": "hologic-2d", "settings": {"system.detector.lag": 0.1}}, "one view"),
        ({"systems": "ngt", "settings": {"reconstruction.pixel_mm": 1}}, "no effect"),
        ({"systems": "ngt", "height_mm": -1}, "height_mm"),
        ({"systems": "ngt", "out": "quality.pdf"}, "web page"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_anything_is_measured(arguments, message):
    with pytest.raises(engine.InputError, match=message):
        engine.measure_quality(**arguments, listener=pytest.fail)


@pytest.mark.full
def test_the_command_sets_systems_of_every_kind_side_by_side(tmp_path):
    (tmp_path / "<mine>.yaml").write_text("preset: ge-pristina\ndetector: {binning: 2, tilt_deg: 3}\n")
    done = deepvct("quality", "siemens-2d", tmp_path / "<mine>.yaml", "breast-ct", "--out", tmp_path / "out", "--json")
    flat, mine, ct = (systems := json.loads(done.stdout)["systems"]).values()
    assert list(systems) == ["siemens-2d", "<mine>", "breast-ct"]
    assert (flat["depth_fwhm_mm"], ct["cnr"]) == (None, None)
    assert ct["depth_fwhm_mm"] < mine["depth_fwhm_mm"]
    assert ct["mtf50_per_mm"] < mine["mtf50_per_mm"] < flat["mtf50_per_mm"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert (page.count("data:image/png"), "<mine>" in page) == (10, False)
