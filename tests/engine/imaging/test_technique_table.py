"""A unit's own table of kVp, filter and mAs or dose by thickness."""

import numpy as np
import pytest

from deepvct import engine
from deepvct.engine.imaging.exposure import estimated_mas
from deepvct.engine.imaging.geometry import central_view
from deepvct.engine.imaging.technique_table import read_technique_table
from deepvct.engine.phantoms.standard import standard_breast
from deepvct.engine.validation.setups import SHARP, changed, coarsened
from trials import TINY

CLEAN = "thickness_mm,kvp,filter,mas\n30,26,Rh,60.5\n60,31,Rh,150\n80,32,Ag,210\n"
ROWS = [
    {"thickness_mm": 30, "kvp": 26, "filter": "Rh", "mas": 60.5},
    {"thickness_mm": 60, "kvp": 31, "filter": "Rh", "mas": 150},
    {"thickness_mm": 80, "kvp": 32, "filter": "Ag", "mas": 210},
]
HOLOGIC = coarsened(engine.load_system("hologic-2d"))


def record(system, thickness_mm, **exposure):
    rng = np.random.default_rng(0)
    return engine.scan(standard_breast(thickness_mm), system, rng, engine.Exposure(**exposure), SHARP).exposure


def test_a_row_is_followed_exactly_and_between_rows_the_dose_is_interpolated():
    system = changed(HOLOGIC, aec={"table": ROWS[::-1]})
    thin, middle, between, thick, beyond = (record(system, mm) for mm in (30, 60, 75, 80, 95))
    assert [(each.kvp, round(each.mas, 6)) for each in (thin, middle, thick)] == [(26, 60.5), (31, 150), (32, 210)]
    assert thick.hvl_mm_al == pytest.approx(record(changed(HOLOGIC, tube={"filter": "Ag"}), 80, kvp=32).hvl_mm_al)
    assert between.kvp == 32
    assert between.standard_mgd_mgy == pytest.approx(middle.standard_mgd_mgy**0.25 * thick.standard_mgd_mgy**0.75)
    assert beyond.standard_mgd_mgy == pytest.approx(thick.standard_mgd_mgy)
    assert estimated_mas(system, engine.Exposure(), 60) == pytest.approx(150)
    assert system.fingerprint != HOLOGIC.fingerprint


def test_a_table_may_give_doses_or_leave_the_exposure_to_the_control_and_a_trials_exposure_comes_first():
    doses = changed(HOLOGIC, aec={"table": [{"thickness_mm": 50, "kvp": 27, "mgd_mgy": 2.0}]})
    assert record(doses, 50).standard_mgd_mgy == pytest.approx(2)
    assert record(doses, 50, mas=7).mas == 7
    bare = changed(HOLOGIC, aec={"table": [{"thickness_mm": 50, "kvp": 27}]})
    assert record(bare, 50).standard_mgd_mgy == pytest.approx(1.2, rel=0.02)


def test_one_view_of_a_scan_gets_its_share_of_the_tables_exposure():
    system = changed(coarsened(engine.load_system("hologic-dimensions")), aec={"table": ROWS})
    assert record(central_view(system, engine.Exposure())[0], 60).mas == pytest.approx(10)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Room 2, survey\n\nThickness (mm);kV;Filter;mAs;AGD (mGy)\n"
        "30;26;rhodium;60,5;0,9\n\n60;31;RH;150;1,9\n80;32;Silver;210;3",
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "unit.csv").write_text(text)
    assert read_technique_table(tmp_path / "unit.csv") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Thickness (cm),kV,mAs\n4,28,90\n", "thickness_cm' is not in mm"),
        ("thickness,kV,mAs\n4,28,90\n", "line 2: thickness_mm"),
        ("thickness,kV,mean mAs\n40,28,90\n", "mean_mas' would be passed over"),
        ("thickness,kV,target/filter\n40,28,W/Xx\n", "no filter material"),
        ("thickness,kV,mAs\n40,28,90\n40,28,95\n", "two rows for 40 mm differ"),
        ("thickness,kV,mAs\n40,28,90\n50,29,\n", "row for 50 mm has no mas"),
        ("thickness,kV,beam\n40,28,W/Ag\n", "beam' would be passed over"),
        ("thickness,kV,filter\n40,28,Ag\n50,30,\n", "line 3 has no filter"),
        ("Thickness (mm PMMA),kV\n40,28\n", "are of PMMA"),
        ("thickness,kV\n", "0 rows"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "unit.csv").write_text(text)
    (tmp_path / "unit.yaml").write_text("preset: hologic-2d\naec: {table: unit.csv}\n")
    with pytest.raises(engine.InputError, match=message):
        engine.load_system(tmp_path / "unit.yaml")


def test_a_trial_finds_its_table_beside_it_and_refuses_what_the_table_replaces(tmp_path):
    (tmp_path / "unit.csv").write_text(CLEAN)
    (path := tmp_path / "trial.yaml").write_text(TINY.replace("  path:", "  aec: {table: unit.csv}\n  path:"))
    trial = engine.load_trial(path)
    assert [row.mas for row in trial.system.aec.table] == [60.5, 150, 210]
    assert engine.plan(trial, device="cpu").cases == 6
    with pytest.raises(engine.InputError, match=r"reference_mgy: has no effect, since system\.aec\.table"):
        engine.plan(engine.load_trial(path, changes={"system.aec.reference_mgy": 2}), device="cpu")
