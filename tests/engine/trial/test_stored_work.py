"""tests/stored holds runs as each format wrote them. Add to it when a format changes; never remake what is there."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from deepvct import engine
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.models import Model
from deepvct.engine.tasks.trained import StudyModel
from deepvct.engine.trial.samples import Sample


@pytest.fixture(params=sorted((Path(__file__).parents[2] / "stored").glob("*.zip")), ids=lambda path: path.stem)
def run(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return engine.open_run(tmp_path)


def test_a_stored_trial_and_run_open_whole_and_their_model_repeats_its_prediction(run):
    assert engine.load_trial(run.folder / "trial.yaml") == run.trial
    assert (run.state, run.notes["test-0000"]["note"], run.store.damaged()) == ("finished", "kept", [])
    dice = run.summary.query("model == 'unet' and metric in ('dice', 'f1')").iloc[0]
    assert dice["value"] == pytest.approx(run.cases.query("model == 'unet'")[dice["metric"]].mean())
    folder, sample = run.folder / "models" / "unet", run.sample_path("test-0000")
    if run.trial.task.IS_STUDY:
        again = StudyModel.load(folder).predictor()(Layers.open(sample))["probability"].data
        stored = run.predicted("test-0000", "unet")["probability"].data
    else:
        again, stored = Model.load(folder).predictor()(Sample(sample).example), run.prediction("test-0000", "unet").data
    assert np.abs(again - stored).max() <= 1 / 60 < np.ptp(stored)
