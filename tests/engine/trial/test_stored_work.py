"""tests/stored holds runs as each format wrote them. Add to it when a format changes; never remake what is there."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from deepvct import engine
from deepvct.engine.exchange.export import _as_it_was
from deepvct.engine.formats.layers import Layers
from deepvct.engine.kernels.device import CPU
from deepvct.engine.results.review import Series
from deepvct.engine.results.trained import TrainedModel
from deepvct.engine.runner.inputs import Inputs
from deepvct.engine.runner.simulate import simulate_case
from deepvct.engine.tasks.base import for_target
from deepvct.engine.tasks.segmentation import with_labels
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.subjects import find_subjects

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(params=sorted(set(STORED.rglob("*.zip")) - {STORED / "99be0fd/trials.zip"}), ids=lambda path: path.stem)
def run(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "run")
    return engine.open_run(tmp_path / "run")


def test_a_stored_trial_and_run_open_whole_and_their_model_repeats_its_prediction(run):
    assert engine.load_trial(run.folder / "trial.yaml").arms() == run.trial.arms()
    assert (run.state, run.notes["test-0000"]["note"]) == ("finished", "kept")
    assert not run.is_edited
    first = run.cases.iloc[0]
    assert run.views(first["case"], first["model"], first["arm"])[0].grey.data.any()
    assert len(run.compare()) == (run.comparisons["metric"] == run.metric().name).sum()
    series = Series.of(run, first["arm"], first["model"])
    assert set(series.rows["case"]) == set(run.cases["case"])
    for row in run.models.dropna(subset="folder").itertuples():
        stored, sample = (
            run.predicted("test-0000", row.model, row.arm, row.seed),
            Layers.open(run.sample_path("test-0000", row.arm)),
        )
        again = TrainedModel.load(run.folder / row.folder).sample_predictor()(
            for_target(sample, stored.metadata.get("lesion"))
        )
        if "probability" in stored:
            difference = with_labels(again)["probability"].data - stored["probability"].data
            assert np.abs(difference).max() <= 1 / 60
        elif "verdict" in stored.metadata:
            assert [again.metadata[name] for name in ("verdict", "scores")] == [
                stored.metadata[name] for name in ("verdict", "scores")
            ]
        else:
            assert again.metadata["scores"] == pytest.approx(
                stored.metadata["absent"] + stored.metadata["present"], abs=1e-3
            )
    if series.counts is not None and run.trial.task.kind in ("density", "lesion-ct"):
        name = "dice" if run.trial.task.kind == "density" else "dice_3d"
        of_model = run.cases[(run.cases["model"] == first["model"]) & (run.cases["arm"] == first["arm"])]
        assert series.values["dice"] == pytest.approx(of_model[name].to_numpy())


def test_a_stored_run_keeps_its_samples_for_another_model_and_simulates_anew_when_it_is_run(run):
    """The tissue of textured phantoms has changed since format 1, so those are never kept."""
    inputs = Inputs(run.trial, find_subjects(run.trial))

    def are_stored():
        return {run.store.sample(key).is_dir() for in_arm in inputs.sample_keys.values() for key in in_arm.values()}

    assert are_stored() == {False}
    inputs.keep_samples_of(run)
    assert are_stored() == {run.trial.phantom["texture"] is None} == {"0.1.0" in "".join(inputs.remarks)}


@pytest.mark.parametrize("run", [STORED / "99be0fd/density.zip"], indirect=True)
def test_a_released_runs_scan_is_repeated_but_for_its_scatter(run, tmp_path):
    assert "0.1.0" in engine.export(run, "dicom", tmp_path / "out", ["test-0000"], device="cpu")["remarks"][0]
    row = next(run.cohort.query("case == 'test-0000'").itertuples())
    arm = _as_it_was(run.trial.arm(row.arm), row)
    (again,) = simulate_case(run.trial.seed, run.trial.task, Case("test", 0), [arm], CPU)
    stored = Layers.open(run.store.sample(row.sample))
    before, after = (sample["image"].data.astype(float) for sample in (stored, again))
    assert np.linalg.norm(after - before) < 0.03 * np.linalg.norm(before)


@pytest.mark.full
def test_a_stored_run_runs_again_and_its_old_results_stay_in_its_history(run):
    before, stages = run.summary, set()
    again = engine.run(run.trial, run.folder, device="cpu", listener=lambda update: stages.add(update.stage))
    assert "Simulating" in stages
    earlier, first = engine.open_run(run.folder / "history" / "1"), again.cases.iloc[0]
    assert earlier.summary.equals(before)
    assert earlier.views(first["case"], first["model"], first["arm"])[0].grey.data.any()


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
