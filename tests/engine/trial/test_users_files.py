"""A run's folder is also where people keep their own files, and edit the trial."""

import json
import shutil

import pandas as pd
import pytest

from deepvct import engine
from deepvct.engine.formats.files import write_text
from deepvct.engine.formats.ledger import LEDGER, publishing
from trials import deepvct

MINE = (
    "results/a.png",
    "results/mine/a.csv",
    "models/threshold/notes.txt",
    "store/samples/list.txt",
    ".partial-x",
)


@pytest.fixture
def folder(plain_run, tmp_path):
    return shutil.copytree(plain_run.folder, tmp_path / "run")


def run_again(folder, changes=None):
    return engine.run(engine.load_trial(folder / "trial.yaml", changes=changes), folder, device="cpu")


@pytest.mark.parametrize("changes", [{}, {"task.fn_weight": 0.5}], ids=["same", "changed"])
def test_running_again_leaves_the_users_files_where_they_are(folder, changes):
    for name in MINE:
        write_text(folder / name, name)
    (folder / "report.html").rename(folder / "moved.html")
    run_again(folder, changes)
    assert [(folder / name).read_text() for name in MINE] == list(MINE)
    assert (folder / "report.html").is_file()
    assert (folder / "history").exists() == bool(changes)


def test_a_table_that_the_user_has_written_in_is_kept_beside_the_new_one(folder, plain_run):
    write_text(folder / "results" / "summary.csv", "my remarks")
    (folder / "results" / "errors.csv").unlink()
    pd.testing.assert_frame_equal(run_again(folder).summary, plain_run.summary)
    assert (folder / "results" / "summary.kept-1.csv").read_text() == "my remarks"


def test_a_trial_that_is_edited_in_its_run_gives_new_results_and_the_old_go_to_the_history(folder, plain_run):
    edited = "# Mine\n" + (folder / "trial.yaml").read_text().replace("fn_weight: 0.88", "fn_weight: 0.12")
    write_text(folder / "trial.yaml", edited)
    assert engine.open_run(folder).trial == plain_run.trial
    assert "has been edited" in deepvct("results", folder).stderr
    new, old = run_again(folder), engine.open_run(folder / "history" / "1")
    assert (new.trial.task.fn_weight, engine.load_trial(old.folder / "trial.yaml").task.fn_weight) == (0.12, 0.88)
    pd.testing.assert_frame_equal(old.summary, plain_run.summary)
    assert (new.cases["tversky"] > old.cases["tversky"]).all()
    assert (folder / "trial.kept-1.yaml").read_text() == edited


def test_a_ledger_cannot_name_a_file_outside_its_folder(tmp_path):
    write_text(tmp_path / "mine", "same")
    with publishing(tmp_path / "run") as staging:
        write_text(staging / "results" / "a", "same")
    ledger = json.loads((tmp_path / "run" / LEDGER).read_text())
    write_text(tmp_path / "run" / LEDGER, json.dumps({"results/../../mine": ledger["results/a"]}))
    with publishing(tmp_path / "run") as staging:
        write_text(staging / "results" / "b", "new")
    assert (tmp_path / "mine").read_text() == "same"


def test_no_command_writes_over_a_file(tmp_path):
    (path := tmp_path / "mine").write_text("mine")
    refused = deepvct("validate", "--out", path)
    assert (refused.returncode, "already exists" in refused.stderr) == (2, True)
    with pytest.raises(engine.InputError, match="already exists"):
        engine.save_system(engine.load_system("ngt"), path)
    assert path.read_text() == "mine"
