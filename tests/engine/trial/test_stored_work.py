"""tests/stored holds runs as each format wrote them. Add to it when a format changes; never remake what is there."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from deepvct import engine
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.models import Model
from deepvct.engine.tasks.trained import StudyModel
from deepvct.engine.trial.samples import Sample

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(params=sorted(set(STORED.rglob("*.zip")) - {STORED / "99be0fd/trials.zip"}), ids=lambda path: path.stem)
def run(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "run")
    return engine.open_run(tmp_path / "run")


def test_a_stored_trial_and_run_open_whole_and_their_model_repeats_its_prediction(run):
    assert engine.load_trial(run.folder / "trial.yaml").arms() == run.trial.arms()
    assert (run.state, run.notes["test-0000"]["note"], run.store.damaged()) == ("finished", "kept", [])
    assert not run.is_edited
    first = run.cases.iloc[0]
    assert run.views(first["case"], first["model"], first["arm"])[0].grey.data.any()
    assert len(run.compare()) == (run.comparisons["metric"] == run.metric().name).sum()
    if "unet" not in run.trial.models:
        return
    dice = run.summary.query("model == 'unet' and metric in ('dice', 'f1', 'dice_lesion')").iloc[0]
    assert dice["value"] == pytest.approx(run.cases.query("model == 'unet'")[dice["metric"]].mean())
    folder, sample = run.folder / "models" / "unet", run.sample_path("test-0000")
    if run.trial.task.IS_STUDY:
        again = StudyModel.load(folder).predictor()(Layers.open(sample))["probability"].data
        stored = run.predicted("test-0000", "unet")["probability"].data
    else:
        again, stored = Model.load(folder).predictor()(Sample(sample).example), run.prediction("test-0000", "unet").data
    assert np.abs(again - stored).max() <= 1 / 60 < np.ptp(stored)


@pytest.mark.parametrize("run", [STORED / "99be0fd/density.zip"], indirect=True)
def test_a_released_density_run_keeps_its_numbers_and_its_model_refuses_another_gain(run, tmp_path):
    before = run.cases
    engine.export(run, "nifti", tmp_path / "out", ["test-0000"], device="cpu")
    image = next((tmp_path / "out").rglob("images/*.nii.gz"))
    sitk.WriteImage(sitk.ReadImage(image) * 1.1, tmp_path / "brighter.nii")
    for model in (run.folder, shutil.copytree(run.folder / "models" / "unet", tmp_path / "alone")):
        assert engine.predict(model, image, tmp_path / f"{model.name}.nii")["outside_training"] == []
        with pytest.raises(engine.InputError, match="value in the breast"):
            engine.predict(model, tmp_path / "brighter.nii", tmp_path / "other.nii")
    (tmp_path / "mine.csv").write_text("case,density\n" + "".join(f"{case},0.2\n" for case in set(before["case"])))
    after = engine.add_model(run.folder, tmp_path / "mine.csv", device="cpu").cases
    assert after.query("model != 'mine'")["dice"].tolist() == pytest.approx(before["dice"].tolist())
