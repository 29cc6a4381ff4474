import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from filelock import FileLock
from scipy.stats import mannwhitneyu

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.results.trained import TrainedModel
from deepvct.engine.runner import stages as runner
from trials import BASELINE, COMMAND, TINY, deepvct, snapshot, tiny

LOW, HIGH = "mgd_mgy=0.01", "mgd_mgy=2"


@pytest.fixture
def copy(finished_run, tmp_path):
    return shutil.copytree(finished_run.folder, tmp_path / "moved")


def stages_of(trial, folder):
    updates = []
    engine.run(trial, folder, device="cpu", listener=updates.append)
    return {update.stage.split(" (")[0] for update in updates}


def test_a_run_folder_holds_what_the_manual_says(finished_run):
    held = {path.name for path in finished_run.folder.iterdir()}
    assert held >= {"run.json", "trial.yaml", "store", "models", "notes.json", "report.html", "results"}
    record = json.loads((finished_run.folder / "run.json").read_text())
    assert (record["format"], record["state"], record["device"]) == (2, "finished", "CPU")
    summary = finished_run.summary
    assert list(summary.columns) == ["arm", "model", "metric", "value", "ci_low", "ci_high", "n"]
    wanted = {"auc", "dice", "jaccard", "tversky", "prevalence", "vbd_error_pp", "auc_pooled", "auc_with_air"}
    assert set(summary["metric"]) >= wanted
    assert set(summary["model"]) == {"unet", "threshold", "position-prior"}
    assert ((summary["ci_low"] <= summary["value"]) & (summary["value"] <= summary["ci_high"])).sum() > 0.9 * len(
        summary
    )
    assert len(finished_run.cases) == 3 * 2 * 3


def test_the_scores_are_those_of_the_stored_voxels(finished_run):
    rows = finished_run.cases.query("model == 'threshold' and arm == @HIGH")
    scores, truths, insides = [], [], []
    for row in rows.itertuples():
        sample = finished_run.sample(row.case, HIGH)
        truth, inside = (sample[name].data >= 128 for name in ("truth", "breast"))
        log_odds = finished_run.prediction(row.case, "threshold", HIGH).data.astype(float)
        chance, real = 1 / (1 + np.exp(-log_odds[inside])), truth[inside]
        called = chance >= row.threshold - 1e-12
        tp, fp, fn = (called & real).sum(), (called & ~real).sum(), (~called & real).sum()
        assert (row.dice, row.jaccard) == pytest.approx((2 * tp / (2 * tp + fp + fn), tp / (tp + fp + fn)))
        assert row.tversky == pytest.approx(tp / (tp + 0.88 * fn + 0.12 * fp))
        assert row.vbd_error_pp == pytest.approx(100 * abs(chance.mean() - real.mean()))
        assert row.auc == pytest.approx(auc(chance, real))
        scores.append(log_odds), truths.append(truth), insides.append(inside)
    scores, truths, insides = map(np.array, (scores, truths, insides))
    summary = finished_run.summary.query("model == 'threshold' and arm == @HIGH").set_index("metric")["value"]
    assert summary["dice"] == pytest.approx(rows["dice"].mean())
    assert summary["auc_pooled"] == pytest.approx(auc(scores[insides], truths[insides]))
    assert summary["auc_with_air"] == pytest.approx(auc(scores.ravel(), truths.ravel()))


def auc(scores, truth):
    return mannwhitneyu(scores[truth], scores[~truth]).statistic / truth.sum() / (~truth).sum()


def test_arms_image_the_same_phantom_at_their_own_dose(finished_run):
    low, high = (finished_run.sample("test-0001", arm) for arm in (LOW, HIGH))
    assert np.array_equal(low["truth"].data, high["truth"].data)
    rough, smooth = (np.median(np.abs(np.diff(each["image"].data[:, 30:60, 2:10], 3))) for each in (low, high))
    assert rough > 1.2 * smooth
    assert finished_run.cohort.groupby("arm")["uniform_mgd_mgy"].mean().tolist() == pytest.approx([0.01, 2])
    assert (
        len({finished_run.sample(case)["truth"].data.tobytes() for case in finished_run.cohort["case"].unique()}) == 6
    )


def test_a_published_model_gives_the_stored_prediction(finished_run):
    model = TrainedModel.load(sorted((finished_run.folder / "models" / "unet").iterdir())[1])
    key = finished_run.cohort.query("case == 'test-0000' and arm == @HIGH")["sample"].item()
    again = model.sample_predictor()(Layers.open(finished_run.store.sample(key)))["log_odds"].data
    assert again == pytest.approx(finished_run.prediction("test-0000", "unet", HIGH).data, abs=1 / 64)


def test_running_again_does_no_work_even_after_a_move(finished_run, copy):
    before = snapshot(copy)
    assert stages_of(finished_run.trial, copy) == set()
    assert snapshot(copy) == before


def test_one_worker_and_one_arm_give_the_same_samples_from_a_script_with_no_main_guard(finished_run, tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    (tmp_path / "script.py").write_text(
        "import sys\nfrom deepvct import engine\n"
        f"trial = engine.load_trial('tiny.yaml', changes={{'exposure.mgd_mgy': 2, 'models': {BASELINE}}})\n"
        "assert not {'torch', 'PySide6', 'numba'} & set(sys.modules)\n"
        "print(len(engine.run(trial, out='run', workers=1, device='cpu').cases))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("3\n", "")
    alone, together = (snapshot(folder / "store" / "samples") for folder in (tmp_path / "run", finished_run.folder))
    assert len(alone) > 6 * 8
    assert all(together[name][0] == content for name, (content, _) in alone.items())


def test_a_changed_trial_keeps_the_old_results_and_reuses_the_store(finished_run, copy):
    engine.open_run(copy).set_note("test-0001", "=odd <b>", flagged=True)
    models = {"threshold": {"kind": "threshold", "train_on": HIGH}}
    changed = tiny({"factors.exposure.mgd_mgy": [0.01, 2], "models": models, "name": "<script>alert(1)</script>"})
    assert stages_of(changed, copy) == {"Predicting", "Scoring", "Writing the report"}
    new, old = engine.open_run(copy), engine.open_run(copy / "history" / "1")
    pd.testing.assert_frame_equal(old.summary, finished_run.summary)
    assert old.prediction("test-0000", "unet").data.shape == new.sample("test-0000")["truth"].data.shape
    assert new.notes == old.notes == {"test-0001": {"flagged": True, "note": "=odd <b>"}}
    assert (new.cases["threshold"].nunique(), new.cases["arm"].nunique()) == (1, 2)
    assert [path.name for path in (copy / "models").iterdir()] == ["threshold"]
    report = (copy / "report.html").read_text()
    assert "<script>" not in report
    assert "&lt;script&gt;" in report
    assert report.count("data:image/png") >= 4


def test_a_failed_case_is_named_and_loses_no_other(finished_run, copy, monkeypatch):
    failing = tiny({"factors.exposure.mgd_mgy": [0.01, 2], "models": BASELINE, "cohort.test": 4})
    monkeypatch.setattr(runner, "run_tasks", lambda work, tasks, workers: ((case, "It broke.") for case, _ in tasks))
    with pytest.raises(engine.FailedCases, match=r"1 of 7 cases failed.*test-0003: It broke"):
        engine.run(failing, copy, device="cpu")
    run = engine.open_run(copy)
    assert run.state == "failed"
    assert run.cases.dropna(subset="error")["case"].tolist() == ["test-0003"] * 2
    assert set(run.summary.query("metric == 'auc'")["n"]) == {3}
    assert "test-0003 failed" in (copy / "report.html").read_text()


@pytest.mark.full
def test_no_dense_tissue_runs_and_is_shown_as_undefined(tmp_path):
    (tmp_path / "t.yaml").write_text(TINY)
    changes = ["phantom.dense_fraction=0", "cohort={train: 1, validation: 1, test: 1}"]
    done = deepvct(
        "run", tmp_path / "t.yaml", "--out", tmp_path / "run", "--json", *(f"--set={each}" for each in changes)
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    rows = [row for row in json.loads(done.stdout)["summary"] if row["metric"] in ("auc", "auc_pooled")]
    assert {(row["value"], row["n"]) for row in rows} == {(None, 0)}
    assert "undefined" in (tmp_path / "run" / "report.html").read_text()


def test_a_folder_in_use_or_from_a_newer_version_is_left_alone(copy):
    with FileLock(copy / ".lock"), pytest.raises(InputError, match="Another process"):
        engine.run(tiny(), copy, device="cpu")
    record = json.loads((copy / "run.json").read_text())
    assert record["state"] == "finished"
    (copy / "run.json").write_text(json.dumps(record | {"format": record["format"] + 1}))
    with pytest.raises(InputError, match="Update DeepVCT"):
        engine.run(tiny(), copy, device="cpu")
    assert not (copy / "history").exists()


def test_a_damaged_sample_is_never_read_as_zeros(copy):
    run = engine.open_run(copy)
    shutil.rmtree(run.store.sample(run.cohort["sample"][0]) / "truth" / "0" / "c")
    with pytest.raises(InputError, match="damaged"):
        run.sample("train-0000")


def run_and_kill(folder, is_time):
    arguments = ["run", folder.with_name("t.yaml"), "--out", folder, "--workers", 2, "--device", "cpu"]
    folder.with_name("t.yaml").write_text(TINY + "factors: {exposure.mgd_mgy: [0.01, 2]}\n")
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as process:
        while not is_time() and process.poll() is None:
            time.sleep(0.01)
        children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.kill()
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    return arguments


@pytest.mark.full
def test_a_killed_run_leaves_no_workers_and_resumes_to_the_same_results(finished_run, tmp_path):
    folder = tmp_path / "run"
    arguments = run_and_kill(folder, lambda: len(list(folder.glob("store/samples/[0-9a-f]*.zarr"))) >= 3)
    assert engine.open_run(folder).state == "interrupted"
    kept = {
        name: held
        for name, held in snapshot(folder / "store").items()
        if ".partial" not in name and ".users" not in name
    }
    assert deepvct(*arguments).returncode == 0
    assert kept.items() <= snapshot(folder / "store").items()
    pd.testing.assert_frame_equal(engine.open_run(folder).cases, finished_run.cases)
    assert not list(folder.rglob(".partial*"))
