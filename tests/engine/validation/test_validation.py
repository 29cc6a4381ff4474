import csv
import json
from dataclasses import asdict

import numpy as np
import pytest

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.spec import load_system
from deepvct.engine.kernels.device import CPU
from deepvct.engine.materials import Material
from deepvct.engine.quality.bead import full_width
from deepvct.engine.validation import beam, image_quality, population, references, scatter, suite
from deepvct.engine.validation.checks import GROUP_NAMES, Curve, Group, Plot
from deepvct.engine.validation.page import write_page

GROUP = Group("A group", "A source")
SLOW = (scatter.scatter_bias, scatter.scatter_noise, image_quality.contrast_detail, population.images)
STEPS = [step for steps in suite.GROUPS.values() for step in steps]


def rows(shared_data, name):
    with (shared_data / "physics" / name).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "step",
    [pytest.param(step, marks=[pytest.mark.full] * (step in SLOW), id=step.__name__) for step in STEPS],
)
def test_every_check_passes_and_is_plain_json(step):
    checks = step(CPU)
    assert checks
    assert [check.cells() for check in checks if not check.passed] == []
    json.dumps([asdict(check) for check in checks], allow_nan=False)


@pytest.mark.full
def test_scatter_noise_stays_under_quantum_noise_in_fbp_on_a_wide_sweep():
    assert scatter.noise_ratios(load_system("siemens-inspiration"), CPU, seeds=16)["fbp"] < 1


def test_wrong_physics_fails_its_checks_and_progress_is_reported(monkeypatch):
    right, updates = Material.attenuation, []
    monkeypatch.setattr(Material, "attenuation", lambda *arguments: 1.03 * right(*arguments))
    monkeypatch.setitem(suite.GROUPS, "beam", (beam.attenuation,))
    assert {check.verdict for check in suite.validate(updates.append, groups="Beam")} == {"FAIL"}
    assert [(update.done, update.total) for update in updates] == [(0, 1), (1, 1)]


def test_the_groups_that_are_offered_exist_and_another_is_refused():
    assert tuple(suite.GROUPS) == GROUP_NAMES
    with pytest.raises(InputError, match=r"no group 'mtf'\. Choose from: beam, dose"):
        suite.validate(groups=["mtf"])


@pytest.mark.parametrize(
    ("value", "passed"), [(0.97, False), (0.99, True), (1.01, True), (1.03, False), (np.nan, False)]
)
def test_a_check_passes_only_inside_its_limits(value, passed):
    assert GROUP.near("name", value, 1, 0.02).passed is passed
    assert GROUP.between("name", value, 0.98, 1.02).passed is passed
    assert GROUP.within("name", value, 1, 0.02).passed is passed


def test_the_width_of_a_gaussian_is_measured_between_its_samples():
    places = np.arange(-10, 10.1, 0.25)
    assert full_width(places, np.exp(-((places - 0.2) ** 2) / 8)) == pytest.approx(2 * 2.3548, rel=0.005)


def test_the_shipped_figures_are_those_of_their_sources(shared_data):
    nist = {(row["material"], float(row["keV"])): row for row in rows(shared_data, "nist_attenuation_5_100keV.csv")}
    for ours, theirs in {"adipose": "adipose", "gland": "breast", "pmma": "pmma", "a-Se": "Se"}.items():
        published = tuple(float(nist[theirs, kev]["mu_over_rho_cm2_g"]) for kev in references.NIST_KEV)
        assert references.NIST_ATTENUATION_CM2_G[ours] == published
    spectrum = rows(shared_data, "spectra/tg195_MoMo30kVp.csv")
    assert tuple(float(row["probability"]) for row in spectrum) == references.TG195_SPECTRUM
    energies = [
        float(row["breast_total_eV_per_photon"]) for row in rows(shared_data, "tg195_case3_energy_deposited.csv")
    ]
    assert list(references.TG195_EV_A_PHOTON.values()) == energies
    g = {
        (float(row["hvl_mm_al"]), int(row["thickness_mm"])): float(row["g"]) for row in rows(shared_data, "dance_g.csv")
    }
    for hvl, factors in references.DANCE_G.items():
        assert factors == tuple(g[hvl, mm] for mm in references.DANCE_THICKNESSES_MM)
    real = [row for row in rows(shared_data, "real_exposures.csv") if row["system"] == "Selenia Dimensions"]
    columns = ("thickness_mm", "mAs", "hvl_mmAl", "entrance_mGy")
    assert {tuple(float(row[column]) for column in columns) for row in real} == {
        (each.thickness_mm, each.mas, each.hvl_mm_al, each.air_kerma_mgy) for each in references.HOLOGIC_EXPOSURES
    }


def test_the_page_stands_alone_shows_failures_and_escapes_text(tmp_path):
    plot = Plot("x", "y", (Curve.of("line", [0, 1], [1, 2]), Curve.of("marks", [0], [1], marks=True)))
    checks = [
        GROUP.near("<b>bold</b>", 2, 1, 0.1, "mm", plot),
        GROUP.between("fine", 1, 0, 2),
        GROUP.reported("seen", 3),
    ]
    write_page(checks, tmp_path / "new" / "page.html")
    page = (tmp_path / "new" / "page.html").read_text(encoding="utf-8")
    assert "1 of 2 checks pass" in page
    assert "<td>2 mm (+100.0%)</td><td>1 mm</td><td>10%</td><td>FAIL</td>" in page
    assert "&lt;b&gt;bold" in page
    assert page.count("src=") == page.count('src="data:image/png;base64,iVBOR') == 1


@pytest.mark.parametrize(("place", "cause"), [(".", "is a folder"), ("file/page.html", "cannot be written")])
def test_a_place_that_cannot_hold_the_page_is_refused(tmp_path, place, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        write_page([], tmp_path / place)
