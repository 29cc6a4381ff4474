import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

from deepvct import engine
from deepvct.engine.trial.files import trial_text
from studies import small
from trials import BASELINE, COMMAND, deepvct, snapshot, tiny

# Runs a trial, and kills itself a moment after a stage, or else a later one, has got under way.
KILLER = """
import os, signal, sys, threading, psutil
from deepvct import engine
from deepvct.engine.models import training

trial, folder, stage, delay = sys.argv[1:]
order, seen = ["Simulating", "Training", "Predicting", "Testing", "Scoring", "Writing"], []
training.CHECKPOINT_SECONDS = 0.1

def die():
    print(seen[-1], *(each.pid for each in psutil.Process().children(recursive=True)), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

def listen(update):
    seen.append(now := update.stage.split()[0])
    is_under_way = seen.count(now) > (now in order[:2])
    if now in order[order.index(stage):] and is_under_way and not timer.ident:
        timer.start()

timer = threading.Timer(float(delay), die)
engine.run(engine.load_trial(trial), folder, 2, "cpu", listen)
"""


def stored(folder):
    return {
        name: held[0]
        for name, held in snapshot(folder / "store").items()
        if not name.startswith(("checkpoints", ".users"))
    }


LONG = tiny({"cohort.train": 26, "models.unet.steps": 400})
MOMENTS = {"Simulating": 7, "Training": 7, "Predicting": 2, "Scoring": 2, "Writing": 2}


@pytest.mark.parametrize(
    ("trial", "moments"),
    [
        pytest.param(
            tiny({"models": {"unet": {"kind": "unet", "steps": 100, "width": 4, "patch": [16, 16, 16]}}}),
            {"Training": 1},
            id="once",
        ),
        pytest.param(LONG, MOMENTS, id="density", marks=pytest.mark.full),
        pytest.param(
            small("lesion-roi"),
            {"Simulating": 1, "Training": 2, "Predicting": 1, "Writing": 1},
            id="lesion-roi",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_run_killed_at_seeded_moments_ends_as_an_undisturbed_one(trial, moments, tmp_path):
    (path := tmp_path / "t.yaml").write_text(trial_text(trial), encoding="utf-8")
    rng, folder, hit = np.random.default_rng(0), tmp_path / "killed", set()
    for stage in (stage for stage, count in moments.items() for _ in range(count)):
        command = [sys.executable, "-P", "-c", KILLER, path, folder, stage, str(rng.uniform(0, 0.4))]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == -signal.SIGKILL, done.stderr
        where, *children = done.stdout.split()
        alive = psutil.wait_procs([psutil.Process(int(k)) for k in children if psutil.pid_exists(int(k))], 10)[1]
        assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
        hit.add(where)
    assert hit >= moments.keys() & {"Simulating", "Training", "Writing"}
    assert engine.open_run(folder).state == "interrupted"
    for out in (folder, tmp_path / "calm"):
        assert deepvct("run", path, "--out", out, "--device", "cpu").returncode == 0
    assert stored(folder) == stored(tmp_path / "calm")
    pd.testing.assert_frame_equal(engine.open_run(folder).cases, engine.open_run(tmp_path / "calm").cases)
    assert not list(folder.rglob(".partial*"))


@pytest.mark.full
def test_a_disk_that_takes_no_more_stops_the_run_and_it_goes_on_later(plain_run, tmp_path):
    """A limit on the size of files fails a write as a full disk does: in the trial, in a sample and in the report."""
    arguments = ("run", plain_run.folder / "trial.yaml", "--out", tmp_path / "run", "--device", "cpu")
    for most in (500, 10_000, (plain_run.folder / "report.html").stat().st_size // 2):
        done = deepvct(*arguments, preexec_fn=lambda most=most: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)))
        assert (done.returncode, "space left" in done.stderr, "Traceback" in done.stderr) == (1, True, False), (
            done.stderr
        )
        assert engine.open_run(tmp_path / "run").state == "failed"
    assert deepvct(*arguments).returncode == 0
    pd.testing.assert_frame_equal(engine.open_run(tmp_path / "run").summary, plain_run.summary)


def test_truncated_samples_models_predictions_and_checkpoints_are_made_again(study_run, tmp_path):
    whole = study_run("lesion-roi")
    store = shutil.copytree(whole.folder, tmp_path / "run") / "store"
    (model,) = store.glob("models/*")
    (store / "checkpoints").mkdir(exist_ok=True)
    shutil.copy(model / "weights.safetensors", store / "checkpoints" / f"{model.name}.safetensors")
    for pattern in (
        "samples/*/image/0/c/0/0/0",
        "models/*/weights.safetensors",
        "checkpoints/*",
        "predictions/*/zarr.json",
    ):
        os.truncate(path := min(store.glob(pattern)), path.stat().st_size // 2)
    assert deepvct("run", store.with_name("trial.yaml"), "--out", store.parent, "--device", "cpu").returncode == 0
    assert stored(store.parent) == stored(whole.folder)


@pytest.mark.full
def test_of_two_processes_on_one_folder_the_second_is_refused(tmp_path):
    (path := tmp_path / "t.yaml").write_text(trial_text(tiny({"models": BASELINE})), encoding="utf-8")
    second = []

    def start_another(update):
        second.extend([] if second else [deepvct("run", path, "--out", tmp_path / "run", "--device", "cpu")])

    assert engine.run(engine.load_trial(path), tmp_path / "run", 1, "cpu", start_another).state == "finished"
    assert (second[0].returncode, "Another process" in second[0].stderr) == (2, True)


def test_a_read_only_run_is_read_and_refuses_new_work(plain_run, tmp_path):
    def call(*arguments):
        # The superuser may write anywhere, unless it gives that up.
        modest = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)
        return subprocess.run([*modest, *COMMAND, *arguments], capture_output=True, text=True)

    before = snapshot(folder := shutil.copytree(plain_run.folder, tmp_path / "là bas"))
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    assert call("run", folder / "trial.yaml", "--out", folder).returncode == 0
    refused = call("run", folder / "trial.yaml", "--out", folder, "--set", "seed=1")
    assert (refused.returncode, "cannot be written to" in refused.stderr, snapshot(folder)) == (2, True, before)
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def test_names_and_notes_stay_text(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "../../up"]
    levels = {name: {"mgd_mgy": k + 1} for k, name in enumerate(names)}
    changes = {
        "name": names[0],
        "question": names[0],
        "factors": {"exposure": levels},
        "cohort": {"train": 1, "validation": 1, "test": 1},
    }
    run = engine.run(tiny(changes | {"models": BASELINE}), tmp_path / "a" / "b" / "run", 1, "cpu")
    run.set_note("test-0000", names[1])
    engine.export(run, "nifti", run.folder.with_name("out"))
    assert "<script>" not in (run.folder / "report.html").read_text(encoding="utf-8")
    for table in tmp_path.rglob("*.csv"):
        assert not pd.read_csv(table, dtype=str).stack().str.startswith("=").any(), table
    assert {path.relative_to(tmp_path).parts[:3] for path in tmp_path.rglob("*.*")} == {
        ("a", "b", "run"),
        ("a", "b", "out"),
    }
    assert len(list(run.folder.with_name("out").iterdir())) == 3
    with pytest.raises(engine.InputError, match="models"):
        tiny({"models": {"../up": {"kind": "threshold"}}})
