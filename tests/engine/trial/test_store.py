"""The store keeps its names when settings are added, is shared by runs, and checks what it reads."""

import os
import shutil
import subprocess

import pandas as pd
import pytest

from deepvct import engine
from deepvct.engine.formats import layers
from deepvct.engine.results.store import Store, digest
from deepvct.engine.spec import setting
from deepvct.engine.trial.files import trial_text
from trials import BASELINE, COMMAND, snapshot, tiny


def stages_of(trial, folder, **options):
    stages = set()
    run = engine.run(trial, folder, 1, "cpu", lambda update: stages.add(update.stage.split()[0]), **options)
    return run, stages


def test_a_later_setting_enters_a_key_only_when_it_leaves_its_neutral_value():
    class Later(engine.Exposure):
        pulses: int = setting(4, "Its default is not what was simulated before", neutral=1)

    assert digest(Later(pulses=1, kvp=30)) == digest(engine.Exposure(kvp=30)) != digest(Later(kvp=30))


def test_a_second_run_takes_all_from_a_shared_store_and_finds_it_again_when_both_move(plain_run, tmp_path):
    store = shutil.copytree(plain_run.store.folder, tmp_path / "project" / "store")
    run, stages = stages_of(plain_run.trial, tmp_path / "project" / "second", store=store)
    assert (stages, (run.folder / "store").exists()) == ({"Scoring", "Writing"}, False)
    pd.testing.assert_frame_equal(run.summary, plain_run.summary)
    more = engine.make_trial(run.trial.model_dump(mode="json") | {"models": {"prior": {"kind": "position-prior"}}})
    assert "Simulating" not in stages_of(more, run.folder)[1]
    moved = (tmp_path / "project").rename(tmp_path / "elsewhere")
    for folder, model in (("second", "prior"), ("second/history/1", "threshold")):
        assert engine.open_run(moved / folder).predicted("test-0000", model)["labels"].data.any()


def test_two_runs_fill_one_store_at_once(tmp_path):
    (tmp_path / "trial.yaml").write_text(trial_text(tiny({"models": BASELINE})), encoding="utf-8")
    arguments = [*COMMAND, "run", tmp_path / "trial.yaml", "--store", tmp_path / "store", "--workers", "1", "--out"]
    processes = [subprocess.Popen([*arguments, tmp_path / name]) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    pd.testing.assert_frame_equal(*(engine.open_run(tmp_path / name).cases for name in "ab"))
    assert len(list((tmp_path / "store" / "samples").iterdir())) == 6


def test_what_another_run_is_writing_is_cleared_only_once_that_run_has_gone(tmp_path):
    store = Store(tmp_path)
    with store.in_use():
        (unfinished := tmp_path / "samples" / ".partial-0123abcd-sample.zarr").mkdir(parents=True)
        with store.in_use():
            assert unfinished.exists()
    with store.in_use():
        assert not unfinished.exists()


def test_only_what_is_read_is_checked_and_a_damaged_item_is_made_again(plain_run, tmp_path, monkeypatch):
    run = engine.open_run(shutil.copytree(plain_run.folder, tmp_path / "run"))
    stranger = shutil.copytree(run.sample_path("test-0001"), run.store.sample("f" * 24))
    for sample in (stranger, run.sample_path("test-0000")):
        os.truncate(sample / "image" / "0" / "c" / "0" / "0" / "0", 10)
    read, read_layer = set(), layers.read_layer
    monkeypatch.setattr(layers, "read_layer", lambda path, name: read.add(path) or read_layer(path, name))
    done, stages = stages_of(run.trial, run.folder, models={"prior": {"kind": "position-prior"}})
    assert ("Simulating" in stages, stranger in read, stranger.exists()) == (True, False, True)
    assert (done.sample("test-0000")["image"].data == plain_run.sample("test-0000")["image"].data).all()


def test_a_folder_of_other_things_is_not_taken_for_a_store(tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(engine.InputError, match=r"no store: it holds 'draft\.txt'"):
        engine.run(tiny(), tmp_path / "run", store=tmp_path / "thesis")
    assert snapshot(tmp_path) == before
