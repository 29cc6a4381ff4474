"""The user's model stands trial on every task."""

import json
import shutil
from collections import Counter

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from deepvct import engine
from deepvct.engine.formats.layers import Layers
from deepvct.engine.tasks.base import for_target
from studies import CHANCE, CONSTANT, PERFECT, truth_in, values
from trials import deepvct, snapshot, tiny


@pytest.fixture
def run(request, plain_run, study_run, tmp_path):
    finished = plain_run if request.param == "density" else study_run(request.param)
    return engine.open_run(shutil.copytree(finished.folder, tmp_path / "run"))


@pytest.fixture(autouse=True)
def no_report(request, monkeypatch):
    """Drawing takes most of the time of these runs. The first test draws each task's."""
    if "perfectly" not in request.node.name:
        monkeypatch.setattr("deepvct.engine.report.page.write_report", lambda run, path, remarks: path.write_text(""))


def with_only(run, models, **options):
    trial = engine.make_trial(run.trial.model_dump(mode="json") | {"models": {next(iter(models)): {"kind": "python"}}})
    return engine.run(trial, run.folder, 1, "cpu", models=models, **options)


def each_item(run, splits=("validation", "test")):
    """The image and the truth of every item that a model is asked about."""
    task = run.trial.task
    for key in run.cohort.loc[run.cohort["split"].isin(splits), "sample"]:
        sample = Layers.open(run.store.sample(key))
        sample = for_target(sample, next(iter(task.targets(sample)), None))
        yield from zip(task.inputs(sample).images, task.truth(sample), strict=True)


@pytest.mark.parametrize("run", PERFECT, indirect=True)
def test_the_exported_truth_scores_perfectly_and_a_constant_at_chance_with_one_call_an_item(run, tmp_path):
    task, calls = run.trial.task.kind, Counter()
    engine.export(run, "nifti", tmp_path / "out", ["validation", "test"][task == "lesion-ct" :], device="cpu")

    def constant(image):
        calls[image.tobytes()] += 1
        return np.full(image.shape, 0.3) if run.trial.task.output.levels[0] == "voxel" else 0.3

    truth = {"kind": "predictions", "path": str(truth_in(tmp_path / "out", task))}
    done = engine.run(run.trial, run.folder, 1, "cpu", models={"truth": truth, "constant": constant})
    assert values(done.summary, "truth", PERFECT[task]) == {metric: {1} for metric in PERFECT[task]}
    assert values(done.summary, "constant", CHANCE[task]) == {metric: {value} for metric, value in CHANCE[task].items()}
    items = Counter(image.astype(np.float32).tobytes() for image, _ in each_item(run))
    assert set(calls) <= set(items) >= {image.astype(np.float32).tobytes() for image, _ in each_item(run, ["test"])}
    assert [count for image, count in calls.items() if count != items[image]] == []


@pytest.mark.full
@pytest.mark.parametrize("run", PERFECT, indirect=True)
def test_the_same_holds_from_the_command_line(run, tmp_path):
    task = run.trial.task.kind
    assert (
        deepvct("export", run.folder, "--format", "nifti", "--out", tmp_path / "out", "--case", "test").returncode == 0
    )
    (tmp_path / "constant.py").write_text(CONSTANT[task])
    deepvct("score", run.folder, truth_in(tmp_path / "out", task), "--name", "truth")
    done = deepvct("score", run.folder, tmp_path / "constant.py", "--allow-code", "--json")
    summary = pd.DataFrame(json.loads(done.stdout)["summary"])
    assert values(summary, "truth", PERFECT[task]) == {metric: {1} for metric in PERFECT[task]}
    assert values(summary, "constant", CHANCE[task]) == {metric: {value} for metric, value in CHANCE[task].items()}


@pytest.mark.parametrize(
    "run",
    [
        "detection",
        "lesion-roi",
        *(pytest.param(task, marks=pytest.mark.full) for task in ("density", "risk-map", "lesion-ct", "acr")),
    ],
    indirect=True,
)
def test_a_blind_export_gives_nothing_away_and_its_answers_are_matched_again(run, tmp_path):
    engine.export(run, "tiff", tmp_path / "blind", blind=True)
    written = sorted((tmp_path / "blind").rglob("*.*"), key=lambda path: path.stat().st_mtime_ns)
    assert not [
        path
        for path in written
        if any(word in str(path.relative_to(tmp_path)) for word in ("test", "valid", "mask", "sent"))
    ]
    assert not [path for path in written if b"test-" in path.read_bytes()]
    truths = {image.astype(np.float32).tobytes(): truth for image, truth in each_item(run)}
    images = [path for path in written if path.parent.name == "images"]
    answers = {path: truths[engine.read_image(path).planes.astype(np.float32).tobytes()] for path in images}
    is_positive = [truth.any() for truth in answers.values()]
    if 0.2 < np.mean(is_positive) < 0.8:
        for order in (range(len(images)), np.argsort(np.argsort([path.name for path in images]))):
            assert roc_auc_score(is_positive, order) == pytest.approx(0.5, abs=0.2)
    if "voxel" in run.trial.task.output.levels:
        (submission := tmp_path / "answers").mkdir()
        for path, truth in answers.items():
            np.save(submission / f"{path.stem}.npy", np.rint(truth).astype(np.uint8))
    else:
        rows = {"File": [path.name for path in images], "Score": run.trial.task.output.values[list(answers.values())]}
        pd.DataFrame(rows).to_csv(submission := tmp_path / "answers.csv", sep=";", index=False)
    done, perfect = engine.add_model(run.folder, submission, device="cpu"), PERFECT[run.trial.task.kind]
    assert values(done.summary, "answers", perfect) == {metric: {1} for metric in perfect}


@pytest.mark.parametrize("run", ["detection"], indirect=True)
def test_a_function_a_module_and_an_onnx_file_score_regions_alike_and_their_order_tells_nothing(run, tmp_path):
    class Middle(torch.nn.Module):
        def forward(self, images):
            return images[..., 9:15, 9:15].mean().reshape(1, 1)

    make, kind, order = onnx.helper, onnx.TensorProto.FLOAT, iter(range(10**6))
    bounds = [
        onnx.numpy_helper.from_array(np.array(at), name) for name, at in (("a", [9, 9]), ("b", [15, 15]), ("c", [3, 4]))
    ]
    nodes = [make.make_node("Slice", ["x", "a", "b", "c"], ["cut"]), make.make_node("ReduceMean", ["cut"], ["y"])]
    ends = [make.make_tensor_value_info("x", kind, [1, 1, "z", 24, 24])], [make.make_tensor_value_info("y", kind, None)]
    graph = make.make_graph(nodes, "middle", *ends, bounds)
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9), tmp_path / "m.onnx")
    models = {
        "function": lambda image: image[:, 9:15, 9:15].mean(),
        "module": Middle(),
        "counter": lambda image: next(order) % 12,
    }
    done = with_only(run, models | {"onnx": {"kind": "onnx", "path": str(tmp_path / "m.onnx")}})
    wanted = set()
    for arm, cases in run.cohort.query("split == 'test'").groupby("arm"):
        stacks = [
            [run.sample(case, arm)[f"mass_{state}"].data for case in cases["case"]] for state in ("absent", "present")
        ]
        scores = np.array(stacks)[..., 9:15, 9:15].reshape(2, 24, -1).mean(axis=2)
        wanted.add(round(roc_auc_score(np.repeat([0, 1], 24), scores.ravel()), 9))
    assert [values(done.summary, name, ["auc"])["auc"] for name in ("function", "module", "onnx")] == [wanted] * 3
    assert max(values(done.summary, "counter", ["auc"])["auc"]) < 0.75 < min(wanted)


@pytest.mark.parametrize("run", ["risk-map"], indirect=True)
def test_several_classes_may_be_labels_channels_or_a_map_of_the_lesions(run):
    truths = {image.tobytes(): truth for image, truth in each_item(run)}
    models = {
        "labels": lambda image: truths[image.tobytes()],
        "logits": lambda image: 9.0 * (truths[image.tobytes()] == np.arange(4).reshape(4, 1, 1)) - 3,
        "lesions": lambda image: truths[image.tobytes()] == 3,
        "heat": lambda image: 0.1 + 0.7 * (truths[image.tobytes()][0] == 3),
        "module": torch.nn.Conv2d(1, 4, 1),
    }
    summary = with_only(run, models).summary
    for name in ("labels", "logits", "lesions", "heat"):
        assert values(summary, name, ["auc_lesion", "dice_lesion"]) == {"auc_lesion": {1}, "dice_lesion": {1}}, name
        assert (values(summary, name, ["dice_dense"]) == {"dice_dense": {1}}) == (name in ("labels", "logits"))


@pytest.mark.parametrize("run", ["lesion-ct"], indirect=True)
def test_a_model_may_classify_the_lesions_itself(run, tmp_path):
    engine.export(run, "nifti", tmp_path / "out")
    table = {"kind": "predictions", "path": str(tmp_path / "out" / "truth.csv")}
    done = with_only(
        run, {"mean": lambda image: image.mean() + 2000, "full": lambda image: 0 * image + 1, "truth": table}
    )
    lesions = done.cases.query("model == 'mean'")
    means = [image.mean() for image, _ in each_item(run)]
    assert values(done.summary, "mean", ["auc"]) == {"auc": {round(roc_auc_score(lesions["is_malignant"], means), 9)}}
    assert [values(done.summary, name, ["auc"])["auc"] for name in ("truth", "full")] == [{1}, {0.5}]
    assert len(done.views("test-0000", "mean")) == 6


@pytest.mark.parametrize("run", ["density"], indirect=True)
def test_a_function_may_give_one_density_for_a_case(run):
    truths = run.cases["prevalence"].to_numpy()
    done = with_only(run, {"vendor": lambda image: 0.25})
    assert done.cases["vbd_bias_pp"].to_numpy() == pytest.approx(25 - 100 * truths)
    with pytest.raises(engine.InputError, match=r"'vendor'.*fraction"):
        with_only(run, {"vendor": lambda image: 25})


@pytest.mark.parametrize(
    ("run", "model", "message"),
    [
        ("lesion-roi", lambda image: 0.5, "one value for each voxel"),
        ("detection", lambda image: image, "one number"),
        ("detection", lambda image: None, "returned nothing"),
        ("detection", lambda image: np.inf, "infinite"),
        ("acr", lambda image: np.nan, "NaN"),
        ("lesion-ct", lambda image: image, "no validation cases"),
    ],
    indirect=["run"],
)
def test_a_wrong_answer_is_named_and_the_run_stays_as_it_was(run, model, message):
    before = snapshot(run.folder)
    with pytest.raises(engine.InputError, match=f"(?=.*'mine').*{message}"):
        engine.run(run.trial, run.folder, models={"mine": model})
    assert snapshot(run.folder) == before


NETWORK = """
from torch import nn

def build(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, outputs, 5, padding=2))
"""


@pytest.mark.parametrize("run", ["lesion-roi"], indirect=True)
def test_a_users_network_is_trained_chosen_and_fine_tuned_beside_ours(run, tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    mine = {"kind": "segmenter", "network": "custom", "path": str(tmp_path / "net.py"), "loss": "cross-entropy+dice"}
    saved = shutil.copytree(run.folder / "models" / "unet", tmp_path / "saved")
    models = {
        "mine": mine | {"sweep": {"steps": [1, 80]}, "steps": 80},
        "best": {"best_of": "mine"},
        "earlier": {"kind": "trained", "path": str(saved)},
        "tuned": {"init_from": "earlier", "width": 8, "steps": 2, "learning_rate": 1e-6},
    }
    with pytest.raises(engine.InputError, match="allow-code"):
        engine.run(run.trial, run.folder, 1, "cpu", models=models)
    done = engine.run(run.trial, run.folder, 1, "cpu", models=models, allow_code=True)
    f1 = done.summary.query("metric == 'f1'").set_index("model")["value"]
    assert f1["best"] == f1["mine-2"] > max(f1["mine-1"], 0.4)
    assert f1["earlier"] == f1["unet"] == pytest.approx(f1["tuned"], abs=0.05)
    np.save(tmp_path / "slice.npy", run.sample("test-0000")["image"].data)
    with pytest.raises(engine.InputError, match="never runs"):
        engine.predict(
            done.folder / "models" / "mine-2", tmp_path / "slice.npy", tmp_path / "mask.npy", extrapolate=True
        )


def volume_network(inputs, outputs):
    return torch.nn.Conv3d(inputs, outputs, 3, padding=1)


def region_network(inputs, outputs):
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(6), torch.nn.Flatten(), torch.nn.Linear(36 * inputs, outputs))


@pytest.mark.parametrize(
    ("run", "settings", "least_auc"),
    [
        ("density", {"kind": "unet", "function": volume_network, "features": True, "patch": [16, 16, 16]}, 0.6),
        ("detection", {"kind": "classifier", "function": region_network, "learning_rate": 0.01}, 0.8),
    ],
    indirect=["run"],
)
def test_a_network_from_a_script_learns_volumes_and_regions(run, settings, least_auc):
    done = engine.run(run.trial, run.folder, 1, "cpu", models={"mine": settings | {"network": "custom", "steps": 60}})
    assert min(values(done.summary, "mine", ["auc"])["auc"]) > least_auc


def test_density_takes_several_splits_and_each_chooses_its_own_best(tmp_path):
    models = {
        "threshold": {"kind": "threshold"},
        "prior": {"kind": "position-prior"},
        "best": {"best_of": ["threshold", "prior"]},
    }
    trial = tiny({"cohort": {"train": 2, "validation": 2, "test": 2, "splits": 3}, "models": models})
    run = engine.run(trial, tmp_path, 1, "cpu")
    assert run.cases.groupby("model")["case"].nunique().tolist() == [6, 6, 6]
    scores = run.models.pivot(index="split", columns="model", values="validation_dice")
    assert scores["best"].equals(scores[["threshold", "prior"]].max(axis=1))


@pytest.mark.parametrize("run", ["risk-map", "lesion-roi"], indirect=True)
def test_an_nnunet_data_set_is_written_and_its_labels_come_back(run, tmp_path):
    engine.export(run, "nnunet", tmp_path / "set")
    about, perfect = json.loads((tmp_path / "set" / "dataset.json").read_text()), PERFECT[run.trial.task.kind]
    assert about["numTraining"] == len(list((tmp_path / "set" / "imagesTr").iterdir())) > 3
    assert list(about["labels"].values()) == list(range(len(run.trial.task.output.classes)))
    done = engine.add_model(run.folder, tmp_path / "set" / "labelsTs", device="cpu")
    assert values(done.summary, "labelsTs", perfect) == {metric: {1} for metric in perfect}


@pytest.mark.parametrize("run", ["acr"], indirect=True)
def test_an_acr_image_is_exported_as_dicom_and_read_by_the_runs_model(run, tmp_path):
    engine.export(run, "dicom", tmp_path / "out", ["test-0000"], device="cpu")
    (image,) = engine.acr(tmp_path / "out", run.folder, device="cpu")["images"]
    stated = run.cohort.set_index("case").loc["test-0000"]
    assert [image["kvp"], image["mas"]] == pytest.approx([stated["kvp"], stated["mas"]], rel=1e-3)
    assert len(image["model_scores"]) == 16


@pytest.mark.parametrize("run", ["detection"], indirect=True)
def test_a_network_that_returns_probabilities_is_refused(run):
    mine = {
        "kind": "classifier",
        "network": "custom",
        "function": lambda *sizes: region_network(*sizes).append(torch.nn.Sigmoid()),
    }
    with pytest.raises(engine.InputError, match="return logits"):
        engine.run(run.trial, run.folder, 1, "cpu", models={"mine": mine})


@pytest.mark.parametrize("run", ["density"], indirect=True)
def test_an_earlier_model_that_cannot_be_scored_again_is_named_when_another_is_added(run, tmp_path):
    rows = "case,density\n" + "".join(f"{case},0.2\n" for case in run.cases["case"])
    for name in ("first", "second"):
        (tmp_path / f"{name}.csv").write_text(rows)
    engine.add_model(run.folder, tmp_path / "first.csv", device="cpu")
    (tmp_path / "first.csv").unlink()
    with pytest.raises(engine.InputError, match=r"earlier model 'first'.*is gone"):
        engine.add_model(run.folder, tmp_path / "second.csv")
    with_only(run, {"vendor": lambda image: 0.25})
    with pytest.raises(engine.InputError, match=r"earlier model 'vendor'.*engine\.run"):
        engine.add_model(run.folder, tmp_path / "second.csv")
