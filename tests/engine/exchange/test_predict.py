import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from deepvct import engine
from deepvct.engine.exchange.model_choice import best_model
from deepvct.engine.formats.volumes import patient_world
from deepvct.engine.reconstruction.imported import seat
from studies import small
from trials import BASELINE, deepvct, tiny


@pytest.fixture(scope="module")
def exported(plain_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    for resolution in ("training", "full"):
        engine.export(plain_run, "nifti", folder / resolution, ["test-0000"], resolution=resolution, device="cpu")
    return folder


def files(folder):
    return [folder / name / "test-0000.nii.gz" for name in ("images", "masks", "outlines")]


def test_on_an_exported_case_it_repeats_the_runs_prediction(plain_run, exported, tmp_path):
    image, truth, outline = files(exported / "training")
    done = deepvct("predict", plain_run.folder, image, "--out", tmp_path / "mask.nii", "--outline", outline, "--json")
    wanted = plain_run.cases.iloc[0]
    assert json.loads(done.stdout)["density"] == pytest.approx(wanted["vbd_estimate"], abs=1e-4)
    assert engine.score(truth, tmp_path / "mask.nii")["dice"] == pytest.approx(wanted["dice"], abs=1e-3)


def test_a_whole_breast_on_fine_pixels_is_resampled_and_its_outline_estimated(plain_run, exported, tmp_path):
    image, truth, outline = files(exported / "full")
    found = engine.predict(
        plain_run.folder / "models/threshold", image, tmp_path / "mask.nii", tmp_path / "p.nii", device="cpu"
    )
    assert found["breast_ml"] == pytest.approx(250, rel=0.15)
    assert engine.score(truth, tmp_path / "p.nii", outline=outline)["auc"] > plain_run.cases["auc"][0] - 0.1
    assert found["remarks"] == ["The breast's outline was estimated from the image."]


@pytest.mark.parametrize(
    ("order", "flips"),
    [((0, 1, 2), (True, True, False)), ((2, 0, 1), (False, False, False)), ((1, 0, 2), (True, False, False))],
)
def test_the_order_in_which_a_file_stores_its_voxels_changes_nothing(plain_run, exported, tmp_path, order, flips):
    image = files(exported / "full")[0]
    sitk.WriteImage(sitk.Flip(sitk.PermuteAxes(sitk.ReadImage(image), order), flips), tmp_path / "turned.mha")
    for name, source in (("plain", image), ("other", tmp_path / "turned.mha")):
        engine.predict(plain_run.folder, source, tmp_path / f"{name}.nii", device="cpu")
    assert sitk.ReadImage(tmp_path / "other.nii").GetSize() == sitk.ReadImage(tmp_path / "turned.mha").GetSize()
    assert engine.score(tmp_path / "plain.nii", tmp_path / "other.nii")["dice"] > 0.99


def test_missing_spacing_is_asked_for_and_nothing_is_overwritten(plain_run, exported, tmp_path):
    np.save(image := tmp_path / "image.npy", engine.read_image(files(exported / "training")[0]).data)
    with pytest.raises(engine.InputError, match="--spacing-mm"):
        engine.predict(plain_run.folder, image, tmp_path / "mask.npy")
    with pytest.raises(engine.InputError, match="already exists"):
        engine.predict(plain_run.folder, image, image, spacing_mm=2)


def changed(image, path, gain=1.0, spacing=1.0):
    """A copy without the header's notes."""
    held = sitk.ReadImage(image)
    copy = sitk.GetImageFromArray(np.float32(gain) * sitk.GetArrayFromImage(held))
    copy.CopyInformation(held)
    copy.SetSpacing(np.multiply(held.GetSpacing(), spacing))
    sitk.WriteImage(copy, path)
    return path


@pytest.mark.parametrize("model", ["unet", "threshold"])
def test_an_images_gain_does_not_change_its_density(finished_run, tmp_path, model):
    arm = finished_run.models.query("model == @model").iloc[-1]
    engine.export(finished_run, "nifti", tmp_path / "out", ["test-0000"], arm["arm"], device="cpu")
    image, folder = next((tmp_path / "out").rglob("images/*.nii.gz")), finished_run.folder / arm["folder"]
    densities = [
        engine.predict(folder, changed(image, tmp_path / f"{gain}.nii", gain), tmp_path / f"m{gain}.nii")["density"]
        for gain in (1, 1.1, 4e4)
    ]
    assert densities == pytest.approx([densities[0]] * 3, abs=1e-3)


@pytest.mark.parametrize("factor", [0.1, 0.001, 1000])
def test_a_spacing_in_other_units_is_refused(plain_run, exported, tmp_path, factor):
    image = changed(files(exported / "full")[0], tmp_path / "image.nii", spacing=factor)
    with pytest.raises(engine.InputError, match="spacing"):
        engine.predict(plain_run.folder, image, tmp_path / "mask.nii")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"exposure.kvp": 38}, "38 kVp"),
        ({"system.preset": "ge-pristina"}, "ge-pristina"),
        ({"phantom.volume_ml": 120}, "thickness"),
    ],
)
def test_another_technique_scanner_or_size_is_refused_by_name_or_marked(plain_run, tmp_path, changes, named):
    cohort = {"cohort": {"train": 1, "validation": 1, "test": 1}, "models": BASELINE}
    other = engine.run(tiny(changes | cohort), tmp_path / "run", 1, "cpu")
    engine.export(other, "nifti", tmp_path / "out", ["test"], device="cpu")
    image = next((tmp_path / "out").rglob("images/*.nii.gz"))
    with pytest.raises(engine.InputError, match=named):
        engine.predict(plain_run.folder, image, tmp_path / "mask.nii")
    assert not (tmp_path / "mask.nii").exists()
    found = engine.predict(plain_run.folder, image, tmp_path / "mask.nii", extrapolate=True)
    assert named in " ".join(found["outside_training"])
    assert "extrapolated" in sitk.ReadImage(tmp_path / "mask.nii").GetMetaData("descrip")


def test_a_card_records_what_its_model_learnt_on(plain_run):
    training = json.loads((plain_run.folder / "models/threshold/model.json").read_text())["training"]
    learnt = plain_run.cohort.query("split != 'test'")
    assert (training["modality"], training["cases"]) == ("tomosynthesis", 10)
    assert training["ranges"]["kvp"] == [learnt["kvp"].min(), learnt["kvp"].max()]
    assert training["ranges"]["pixel_mm"] == pytest.approx([2, 2], rel=0.05)
    assert training["systems"][0].startswith("hologic-dimensions")


def test_a_risk_map_refuses_counts_and_an_outline(study_run, tmp_path):
    run = study_run("risk-map")
    image = run.sample("test-0000")["image"]
    for name, data in (("logged", image.data), ("counts", 4000 * np.exp(-image.data.astype(np.float32)))):
        np.save(tmp_path / f"{name}.npy", data[0].astype(np.float32))
    options = {"spacing_mm": image.grid.spacing_mm[1], "device": "cpu"}
    assert engine.predict(run.folder, tmp_path / "logged.npy", tmp_path / "a.npy", **options)["pixels"][1] > 0
    with pytest.raises(engine.InputError, match="counts"):
        engine.predict(run.folder, tmp_path / "counts.npy", tmp_path / "b.npy", **options)
    with pytest.raises(engine.InputError, match="outline"):
        engine.predict(run.folder, tmp_path / "logged.npy", tmp_path / "c.npy", outline="nowhere.nii", **options)


def test_of_two_losses_the_better_validation_score_wins(study_run, tmp_path):
    """The untrained network's loss is scaled down by its class weights."""
    shutil.copytree(study_run("risk-map").folder, tmp_path / "run")
    idle = {"kind": "segmenter", "steps": 1, "width": 2, "patch": 48, "class_weights": [1e-4] * 4}
    run = engine.run(small("risk-map", {"models.idle": idle}), tmp_path / "run", 1, "cpu")
    assert best_model(run.folder).name == "unet"


@pytest.mark.parametrize("order", ["LPS", "RAS", "SPL", "IAR"])
def test_a_file_in_any_standard_orientation_is_seated_alike(exported, tmp_path, order):
    image = files(exported / "training")[0]
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(image), order), tmp_path / "turned.nii")
    assert seat(engine.read_image(tmp_path / "turned.nii")).world.axes == pytest.approx(patient_world("ML").axes)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_breast_of_the_other_side_or_upside_down_has_the_same_density(plain_run, exported, tmp_path, axes):
    image = engine.read_image(files(exported / "training")[0])
    found = {}
    for name, data in (("own", image.data), ("other", np.flip(image.data, axes))):
        np.save(tmp_path / f"{name}.npy", data)
        paths = (tmp_path / f"{name}.npy", tmp_path / f"{name}-mask.npy")
        found[name] = engine.predict(plain_run.folder, *paths, spacing_mm=image.spacing_mm)["density"]
    assert found["other"] == pytest.approx(found["own"], abs=0.002)
    assert (np.flip(np.load(tmp_path / "other-mask.npy"), axes) == np.load(tmp_path / "own-mask.npy")).mean() > 0.995


@pytest.mark.parametrize(
    ("change", "named"), [(lambda v: v + 0.005, "air"), (lambda v: abs(v) ** 1.5, "mean training")]
)
def test_an_offset_or_a_gamma_is_refused(plain_run, exported, tmp_path, change, named):
    image = engine.read_image(files(exported / "training")[0])
    np.save(tmp_path / "image.npy", change(image.data))
    with pytest.raises(engine.InputError, match=named):
        engine.predict(plain_run.folder, tmp_path / "image.npy", tmp_path / "mask.npy", spacing_mm=image.spacing_mm)
