import tracemalloc

import pytest

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.kernels.device import CPU
from deepvct.engine.runner.simulate import simulate_case
from deepvct.engine.trial.cohort import Case
from trials import BASELINE, tiny


def test_estimates_grow_with_the_work():
    demo, desk, paper = (
        engine.plan(engine.load_trial("density", scale), 2, "cpu") for scale in ("demo", "desk", "paper")
    )
    assert demo.seconds < desk.seconds < paper.seconds
    assert demo.disk_gb < desk.disk_gb < paper.disk_gb
    assert (paper.arms, paper.cases) == (1, 1300)


def test_the_plan_says_how_much_of_a_large_breast_is_cut_off():
    assert engine.plan(engine.load_trial("density", changes={"models": BASELINE}), device="cpu").remarks == []
    large = tiny({"phantom.volume_ml": 2000, "system.detector.rows": 1024, "models": BASELINE})
    (remark,) = engine.plan(large, device="cpu").remarks
    assert "of the breast is outside the beam" in remark


def test_the_planned_memory_holds_for_a_detector_of_huge_pixels():
    trial = tiny({"system.detector.pitch_mm": 1.5, "models": BASELINE})
    tracemalloc.start()
    next(simulate_case(0, trial.task, Case("train", 0), trial.arms().values(), CPU))
    peak_gb = tracemalloc.get_traced_memory()[1] / 1e9
    tracemalloc.stop()
    usual = engine.plan(tiny({"models": BASELINE}), 1, "cpu").memory_gb
    assert 0.5 < (engine.plan(trial, 1, "cpu").memory_gb - usual) / peak_gb < 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"system": "hologic-2d"}, "holds no depth"),
        (
            {"factors.system.support_height_mm": [25, 500], "system.source_height_mm": 520},
            "support_height_mm=500.*inside",
        ),
        ({"system.tube.anode": "Mo", "exposure.kvp": 80}, "up to 50 kV"),
        ({"reconstruction.pixel_mm": 0.02, "reconstruction.plane_spacing_mm": 0.05}, "over the limit"),
        (
            {"cohort.train": 100_000, "reconstruction.pixel_mm": 0.1, "reconstruction.plane_spacing_mm": 1},
            "GB of (disk|memory)",
        ),
    ],
)
def test_a_trial_that_cannot_run_is_refused_before_its_folder_is_made(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        engine.run(tiny(changes), tmp_path / "run", device="cpu")
    assert not (tmp_path / "run").exists()
