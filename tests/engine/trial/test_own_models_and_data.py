import json
import shutil

import numpy as np
import onnx
import pytest
import SimpleITK as sitk
import torch
from scipy import stats

from deepvct import engine
from deepvct.engine.trial.files import trial_text
from deepvct.engine.trial.subjects import find_subjects
from dicoms import PLANTED, write_series
from trials import BASELINE, deepvct, of_files, snapshot, tiny


@pytest.fixture
def run(plain_run, tmp_path):
    return engine.open_run(shutil.copytree(plain_run.folder, tmp_path / "run"))


@pytest.fixture(scope="module")
def exported(plain_run, tmp_path_factory):
    engine.export(plain_run, "nifti", folder := tmp_path_factory.mktemp("exported"))
    return folder


def scores(run, model, metric):
    return run.cases.loc[run.cases["model"] == model, metric].to_numpy()


def write_onnx(path, shape):
    """100 times the image, less 7."""
    make, kind = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [make.make_node("Mul", ["x", "a"], ["ax"]), make.make_node("Sub", ["ax", "b"], ["y"])]
    numbers = [make.make_tensor(name, kind, [], [value]) for name, value in (("a", 100), ("b", 7))]
    graph = make.make_graph(
        nodes, "line", *([make.make_tensor_value_info(name, kind, shape)] for name in "xy"), numbers
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9), path)
    return {"kind": "onnx", "path": str(path)}


def test_a_function_a_module_and_onnx_files_of_the_same_formula_score_alike(run, tmp_path):
    module = torch.nn.Sequential(torch.nn.Dropout(0.9), torch.nn.Conv3d(1, 2, 1))
    module.load_state_dict(
        {"1.weight": torch.tensor([0, 100.0]).reshape(2, 1, 1, 1, 1), "1.bias": torch.tensor([0, -7.0])}
    )
    models = {
        "function": lambda image, inside: np.asfortranarray(image[::-1] * 1e-3 - 5e-3)[::-1] * inside * 1e3,
        "module": module,
        "volume": write_onnx(tmp_path / "volume.onnx", [1, 1, "z", "y", "x"]),
        "planes": write_onnx(tmp_path / "planes.onnx", ["n", 1, "y", "x"]),
        "saved": {"kind": "trained", "path": str(shutil.copytree(run.folder / "models/threshold", tmp_path / "saved"))},
    }
    done = engine.run(run.trial, run.folder, device="cpu", models=models)
    sample = run.sample("test-0000")
    inside, truth = (sample[name].data >= 128 for name in ("breast", "truth"))
    dense, other = (sample["image"].data[inside & each] for each in (truth, ~truth))
    exact = stats.mannwhitneyu(dense, other).statistic / dense.size / other.size
    for name in ("function", "module", "volume", "planes"):
        assert scores(done, name, "auc")[0] == pytest.approx(exact, abs=2e-3)
    assert scores(done, "planes", "dice") == pytest.approx(scores(done, "module", "dice"), abs=1e-3)
    assert scores(done, "saved", "dice").tolist() == scores(done, "threshold", "dice").tolist()
    assert module.training
    with pytest.raises(engine.InputError, match="Copy it elsewhere"):
        engine.run(
            run.trial, run.folder, models={"again": models["saved"] | {"path": str(run.folder / "models/threshold")}}
        )


def test_another_function_under_the_same_name_is_never_given_the_old_results(run):
    found = [
        engine.run(run.trial, run.folder, models={"mine": each}).cases for each in (lambda x: x > 9, lambda x: x > -9)
    ]
    assert [set(each.loc[each["model"] == "mine", "vbd_estimate"].round(4)) for each in found] == [{0}, {1}]
    assert "mine" in engine.open_run(run.folder / "history/2").trial.models


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x[1:], "returned the shape"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: 1 / 0, "ZeroDivision"),
        (lambda x: -x - 1, "fall with"),
    ],
)
def test_a_model_that_goes_wrong_is_named_and_the_run_stays_as_it_was(run, model, message):
    before = snapshot(run.folder)
    with pytest.raises(engine.InputError, match=f"(?=.*'mine').*{message}"):
        engine.run(run.trial, run.folder, models={"mine": model})
    assert snapshot(run.folder) == before


def test_code_in_a_trial_file_runs_only_with_consent(run, tmp_path):
    mark = tmp_path / "ran"
    (tmp_path / "mine.py").write_text(
        f"open({str(mark)!r}, 'w').close()\ndef predict(image):\n    return image > 0.06\n"
    )
    (trial := tmp_path / "trial.yaml").write_text(trial_text(run.trial))
    arguments, before = (trial, "--set", "models.mine={kind: python, path: mine.py}"), snapshot(run.folder)
    assert deepvct("plan", *arguments).returncode == 0
    refused = deepvct("run", *arguments, "--out", run.folder)
    assert (refused.returncode, "--allow-code" in refused.stderr, mark.exists()) == (2, True, False)
    assert snapshot(run.folder) == before
    assert deepvct("run", *arguments, "--out", run.folder, "--allow-code").returncode == 0
    mark.unlink()
    assert len(scores(engine.open_run(run.folder), "mine", "dice")) == 4
    assert not mark.exists()


def test_predictions_made_elsewhere_are_scored_and_a_changed_or_missing_one_is_noticed(run, exported, tmp_path):
    folder = shutil.copytree(exported / "masks", tmp_path / "theirs")
    done = json.loads(deepvct("score", run.folder, folder, "--json").stdout)
    assert [row["value"] for row in done["summary"] if (row["model"], row["metric"]) == ("theirs", "dice")] == [1]
    shutil.copy(folder / "test-0001.nii.gz", folder / "test-0000.nii.gz")
    again = engine.run(engine.open_run(run.folder).trial, run.folder)
    assert (scores(again, "theirs", "dice") == 1).tolist() == [False, True, True, True]
    (folder / "test-0002.nii.gz").unlink()
    before = snapshot(run.folder)
    with pytest.raises(engine.InputError, match="no prediction for 1 of 6 cases: test-0002"):
        engine.run(again.trial, run.folder)
    assert snapshot(run.folder) == before


@pytest.mark.parametrize("form", ["{name},{share}", "images/{name}.dcm;{percent}", "{NAME};{percent} %"])
def test_a_table_of_densities_is_scored_as_shares_or_percentages(run, tmp_path, form):
    truth = scores(run, "threshold", "prevalence")
    rows = [
        form.format(name=f"test-{k:04}", NAME=f"TEST-{k:04}", share=each, percent=str(100 * each).replace(".", ","))
        for k, each in enumerate((truth + np.array([0.01, -0.03, 0, 0.02])).tolist())
    ]
    (table := tmp_path / "vendor.csv").write_text("\n".join(["Case;Density" if ";" in form else "case,density", *rows]))
    done = engine.add_model(run.folder, table)
    assert scores(done, "vendor", "vbd_bias_pp") == pytest.approx([1, -3, 0, 2])
    assert np.isnan(scores(done, "vendor", "dice")).all()
    assert done.comparisons[["metric", "other_model"]].to_numpy().tolist() == [["vbd_error_pp", "vendor"]]
    table.write_text("\n".join(table.read_text().splitlines()[:-1]))
    with pytest.raises(engine.InputError, match="no density for 1 test cases: test-0003"):
        engine.add_model(run.folder, table)


def test_a_trial_may_hold_only_a_table_of_densities(run, tmp_path):
    (table := tmp_path / "vendor.csv").write_text("case,density\n" + "".join(f"test-000{k},30\n" for k in range(4)))
    models = {"vendor": {"kind": "densities", "path": str(table), "against": "gland_share"}}
    data = run.trial.model_dump(mode="json") | {"models": models, "cohort": {"train": 0, "validation": 0, "test": 4}}
    done = engine.run(engine.make_trial(data), run.folder)
    assert scores(done, "vendor", "vbd_bias_pp") == pytest.approx(30 - 100 * scores(done, "vendor", "gland_share"))
    assert "limits of agreement" in (run.folder / "report.html").read_text()


def test_an_export_is_a_cohort_that_gives_the_runs_own_results(plain_run, exported, tmp_path):
    trial = of_files({"of": "images", "folder": str(exported)}, {"models": BASELINE, "reconstruction.slab_mm": 24})
    done = engine.run(trial, tmp_path, workers=1, device="cpu")
    assert done.cases["file"].tolist() == plain_run.cases["case"].tolist()
    assert scores(done, "threshold", "prevalence") == pytest.approx(scores(plain_run, "threshold", "prevalence"))
    assert scores(done, "threshold", "auc") == pytest.approx(scores(plain_run, "threshold", "auc"), abs=1e-3)


def test_patients_stay_together_count_once_and_their_names_are_stored_nowhere(exported, tmp_path):
    cohort = tmp_path / "cohort"
    (cohort / "masks").mkdir(parents=True)
    for k in range(8):
        image, mask = (engine.read_image(exported / name / f"train-000{k}.nii.gz").data for name in ("images", "masks"))
        values = {"PatientID": f"{PLANTED[1]}-{k // 2}", "RescaleSlope": 1e-4, "RescaleIntercept": -0.1}
        write_series(cohort / "images" / f"scan {k}", np.uint16((image + 0.1) * 1e4), (2, 2, 2), **values)
        np.save(cohort / "masks" / f"scan {k}.npy", 255 * mask)
    files = {"of": "images", "folder": "cohort"}
    data = {"cohort": {"train": 1, "validation": 1, "test": 2, "files": files}, "models": BASELINE}
    (trial := tmp_path / "trial.yaml").write_text(
        json.dumps(data | {"reconstruction": {"pixel_mm": 2, "plane_spacing_mm": 2}})
    )
    logs = [deepvct("run", trial, "--out", tmp_path / "out/run", "--workers", 1)]
    logs += [
        deepvct("export", tmp_path / "out/run", "--format", each, "--out", tmp_path / "out" / each)
        for each in ("dicom", "nifti")
    ]
    assert [each.returncode for each in logs] == [0, 0, 0], [each.stderr for each in logs]
    run = engine.open_run(tmp_path / "out/run")
    assert (run.cohort.groupby("group")["split"].agg(["nunique", "size"]) == [1, 2]).all(axis=None)
    assert (len(run.cases), run.summary["n"].max()) == (4, 2)
    written = [content for content, _ in snapshot(tmp_path / "out").values()] + [
        (e.stdout + e.stderr).encode() for e in logs
    ]
    assert not any(word.encode() in content for content in written for word in PLANTED)


def test_a_folder_of_phantoms_is_scanned_and_a_changed_file_is_noticed(tmp_path):
    (folder := tmp_path / "phantoms").mkdir()
    (tmp_path / "labels.csv").write_text("label,material\n1,adipose\n2,gland\n")

    def write(number, planes):
        labels = np.ones((20, 50, 30), np.uint8)
        labels[4 : 4 + planes, 10:30, 4:14] = 2
        sitk.WriteImage(sitk.GetImageFromArray(labels), folder / f"{number}.mhd")

    for number in range(3):
        write(number, 6)
    files = {"folder": str(folder), "labels": str(tmp_path / "labels.csv")}
    trial = of_files(files, {"models": BASELINE})
    assert engine.plan(trial).cases == 3
    first = engine.run(trial, tmp_path / "run", workers=1, device="cpu").cases.iloc[0]
    write(first["file"], 12)
    second = engine.run(trial, tmp_path / "run", workers=1, device="cpu").cases.iloc[0]
    assert (first["prevalence"], second["prevalence"]) == pytest.approx((0.04, 0.08))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,patient,split\na,1,train\nb,1,test\nc,2,val\n", "one split"),
        ("case,patient\na,1\nb,2\n", "no row for 'c'"),
        ("case,patient\na,1\nb,2\nd,3\n", "no row for 'c'. Line 4 has 'd'"),
        ("case,patient\na,1\nb,\nc,3\n", "has no patient"),
        ("case,patient\na,1\nb,1\nc,3\n", "too few"),
        ("case,site\na,1\nb,1\nc,3\n", "group, patient or split"),
    ],
)
def test_a_table_of_cases_that_could_leak_or_lose_one_is_refused(tmp_path, text, message):
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", np.ones((2, 2, 2)))
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(engine.InputError, match=message):
        find_subjects(tiny({"cohort.files": {"folder": str(tmp_path)}}))
