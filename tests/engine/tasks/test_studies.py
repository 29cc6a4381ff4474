import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, jaccard_score, precision_score, recall_score, roc_auc_score

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.trial.cohort import Case, draw_phantom
from deepvct.engine.trial.splits import assign_splits
from studies import STUDIES, small
from trials import snapshot

SUMMARIES = {
    "risk-map": {"auc_adipose", "auc_dense", "auc_lesion", "dice_lesion"},
    "lesion-roi": {"f1", "iou", "precision", "recall"},
    "lesion-ct": {"dice", "dice_3d", "auc", "median_pearson_r"},
    "acr": {"binary_auc", "binary_f1", "multiclass_f1", "filtered_fraction", "filter_agreement"},
    "detection": {"auc", "d_prime"},
}


def value(run, model, metric):
    return run.summary.query("model == @model and metric == @metric")["value"].iloc[0]


@pytest.mark.parametrize("template", STUDIES)
def test_a_study_gives_its_metrics_and_report_and_is_not_done_twice(template, study_run, tmp_path):
    run = study_run(template)
    assert set(run.summary["metric"]) >= SUMMARIES[template]
    assert (run.folder / "report.html").read_text(encoding="utf-8").count("data:image/png") >= 3
    before = snapshot(moved := shutil.copytree(run.folder, tmp_path / "moved"))
    engine.run(run.trial, moved, device="cpu")
    assert snapshot(moved) == before


def test_a_risk_maps_scores_are_those_of_its_pixels_inside_the_breast(study_run):
    run = study_run("risk-map")
    for row in run.cases.query("model == 'unet'").itertuples():
        truth, found = run.sample(row.case)["truth"].data[0], run.predicted(row.case, "unet")
        inside = truth > 0
        for k, name in enumerate(("adipose", "dense", "lesion"), 1):
            is_class, log_odds = truth[inside] == k, found["log_odds"].data[k - 1][inside]
            assert getattr(row, f"auc_{name}") == pytest.approx(roc_auc_score(is_class, log_odds.astype(float)))
            assert getattr(row, f"dice_{name}") == pytest.approx(
                f1_score(is_class, found["labels"].data[0][inside] == k)
            )
        assert row.prevalence_lesion == pytest.approx((truth[inside] == 3).mean())
    assert value(run, "unet", "auc_lesion") > max(0.9, value(run, "position-prior", "auc_lesion"))


@pytest.mark.parametrize("template", ["risk-map", "lesion-roi", "lesion-ct"])
def test_an_exported_lesions_indices_lie_in_its_truth(template, study_run, tmp_path):
    engine.export(run := study_run(template), "nifti", tmp_path, ["test-0000"])
    indices = pd.read_csv(tmp_path / "lesions.csv")[["plane", "row", "column"]].round().astype(int).to_numpy()
    truth = run.sample("test-0000")["truth"].data
    assert set(truth[tuple(indices.T)]) == {truth.max()} != {0}


def test_twenty_seeds_give_twenty_outlines():
    trials = [engine.load_trial("risk-map", changes={"seed": seed}) for seed in (*range(19), 2**40)]
    assert len({draw_phantom(each.phantom, each.seed, Case("test", 0)).outline for each in trials}) == 20


def test_with_no_lesions_their_metrics_are_undefined(tmp_path):
    changes = {"phantom.masses": None, "cohort": {"train": 1, "validation": 1, "test": 2}}
    run = engine.run(small("risk-map", changes | {"models": {"prior": {"kind": "position-prior"}}}), tmp_path, 1, "cpu")
    assert (np.isnan(value(run, "prior", "auc_lesion")), value(run, "prior", "auc_dense") > 0.5) == (True, True)


def test_f1_is_that_of_the_slices_that_hold_tumour(study_run):
    run = study_run("lesion-roi")
    for row in run.cases.itertuples():
        truth, called = run.sample(row.case)["truth"].data, run.predicted(row.case, "unet")["labels"].data
        holds = truth.any(axis=(1, 2))
        scores = (f1_score, jaccard_score, precision_score, recall_score)
        wanted = [score(truth[holds].ravel(), called[holds].ravel()) for score in scores]
        assert [row.f1, row.iou, row.precision, row.recall] == pytest.approx(wanted)
        assert row.false_slices == pytest.approx(called[~holds].any(axis=(1, 2)).mean())
    assert value(run, "unet", "f1") > 0.5


def test_exported_slices_are_a_cohort_that_phantoms_may_join_and_missing_weights_are_not_run(study_run, tmp_path):
    engine.export(study_run("lesion-roi").folder, "tiff", tmp_path / "own")
    assert engine.read_image(next((tmp_path / "own" / "images").iterdir())).data.dtype == np.uint8
    table = pd.read_csv(tmp_path / "own" / "cases.csv")[["case", "group", "split"]].groupby("group").nth(slice(3, 8))
    for path in (tmp_path / "own").glob("*/*.tif"):
        if path.stem not in set(table["case"]):
            path.unlink()
    table.to_csv(tmp_path / "own" / "cases.csv", index=False)
    quick = {"kind": "segmenter", "steps": 2, "width": 2}
    models = {"both": quick, "own": quick | {"learns_from": "files", "class_weights": [1, 50], "steps": 20}}
    models["tuned"] = {"kind": "segmenter", "network": "fcn", "weights": str(tmp_path / "nowhere")}
    files = {"of": "images", "folder": str(tmp_path / "own"), "grown": 1}
    run = engine.run(small("lesion-roi", {"cohort.files": files, "models": models}), tmp_path / "run", 1, "cpu")
    assert run.models["state"].tolist() == ["tested", "tested", "not run"]
    assert "was not run" in (run.folder / "report.html").read_text(encoding="utf-8")
    assert (run.cases["file"].notna().all(), run.summary["n"].max()) == (True, 2)
    pooled = []
    for _, held in run.cases.query("model == 'own'").groupby("group"):
        truth = np.concatenate([run.sample(case)["truth"].data for case in held["case"]])
        called = np.concatenate([run.predicted(case, "own")["labels"].data for case in held["case"]])
        pooled.append(f1_score(truth[holds := truth.any(axis=(1, 2))].ravel(), called[holds].ravel()))
    assert 0 < value(run, "own", "f1") == pytest.approx(np.mean(pooled))
    cards = [(run.folder / "models" / name / "model.json").read_text() for name in ("both", "own")]
    assert ['"simulated_cases": 1' in card for card in cards] == [True, False]


def test_five_splits_test_each_phantom_once_and_each_class_evenly():
    trial = small("lesion-roi", {"cohort": {"train": 28, "validation": 4, "test": 8, "splits": 5}})
    metadata = {case: {"group": case.name, "stratum": k % 4} for k, case in enumerate(trial.cohort.cases())}
    tested = [[case for case, part in each.items() if part == "test"] for each in assign_splits(trial, metadata)]
    assert Counter(case for each in tested for case in each) == dict.fromkeys(metadata, 1)
    assert {tuple(np.bincount([metadata[case]["stratum"] for case in each])) for each in tested} == {(2, 2, 2, 2)}


def test_a_sweep_makes_a_model_of_each_combination():
    sweep = {"learning_rate": [0.001, 0.01], "class_weights": [[1, 1, 2, 2], [1, 1, 1, 8]]}
    models = small("risk-map", {"models.unet.sweep": sweep}).entries()
    assert len({(each.learning_rate, each.class_weights) for name, each in models.items() if "unet-" in name}) == 4


def test_lesions_of_one_scan_share_a_fold_and_dice_is_that_of_the_masks(study_run):
    run = study_run("lesion-ct")
    assert (run.cases.groupby("case")["fold"].nunique().max(), run.cases["fold"].nunique()) == (1, 4)
    truth, found = (
        np.split(each.data > 0, 4)[0]
        for each in (run.sample("test-0000")["truth"], run.predicted("test-0000", "wide")["labels"])
    )
    assert run.cases.query("model == 'wide'")["dice_3d"].iloc[0] == pytest.approx(
        f1_score(truth.ravel(), found.ravel())
    )
    sections = [f1_score(*(mask.take(mask.shape[k] // 2, k).ravel() for mask in (truth, found))) for k in range(3)]
    assert run.cases.query("model == 'wide'")["dice"].iloc[0] == pytest.approx(np.mean(sections))
    assert value(run, "true", "dice") == 1 > value(run, "wide", "dice") > 0.6


def test_a_folder_of_real_masses_is_classified_by_patient(shared_data, tmp_path):
    shutil.unpack_archive(shared_data / "masses" / "crops.zip", tmp_path / "all")
    (table := pd.read_csv(shared_data / "masses" / "labels.csv")[:30]).to_csv(tmp_path / "labels.csv", index=False)
    (tmp_path / "images").mkdir()
    for name in table["file"]:
        (tmp_path / "all" / name).rename(tmp_path / "images" / name)
    files = {"of": "images", "folder": str(tmp_path), "table": "labels.csv"}
    trial = engine.load_trial(
        "lesion-ct", changes={"cohort.files": files, "models": {"rgi": {"kind": "rgi"}}, "task.folds": 4}
    )
    cases = engine.run(trial, tmp_path / "run", 1, "cpu").cases
    assert cases["is_malignant"].tolist() == table["malignant"].astype(bool).tolist()
    assert cases.groupby(table["patient"])["fold"].nunique().max() == 1


def test_an_observers_auc_and_d_prime_are_those_of_its_scores_and_of_the_imrmc_file(study_run):
    run = study_run("detection")
    scores = run.listing("scores").query("model == 'hotelling' and arm == 'system=deep'")
    readers = [held for _, held in scores.groupby("seed")]
    found = run.summary.query("model == 'hotelling' and arm == 'system=deep'").set_index("metric")["value"]
    assert found["auc"] == pytest.approx(np.mean([roc_auc_score(each["truth"], each["score"]) for each in readers]))
    parts = [each.groupby("truth")["score"] for each in readers]
    assert found["d_prime"] == pytest.approx(np.mean([np.ptp(p.mean()) / np.sqrt(p.var().mean()) for p in parts]))
    assert run.summary.query("metric == 'auc'")["value"].min() > 0.7
    rows = pd.read_csv(run.folder / "results" / "hotelling.imrmc", skiprows=6, names=["reader", "case", "arm", "score"])
    truth, own = rows.query("reader == -1").set_index("case")["score"], rows.query("reader == 1 and arm == 2")
    assert roc_auc_score(truth[own["case"]], own["score"]) == pytest.approx(
        roc_auc_score(readers[0]["truth"], readers[0]["score"])
    )


def test_the_acrs_figures_are_those_of_its_objects_and_of_the_accreditation_rules(study_run, tmp_path):
    """A table with planted errors is scored, since the small run's own models leave every image to a reader."""
    run = engine.open_run(shutil.copytree(study_run("acr").folder, tmp_path / "run"))
    cases = sorted(set(run.cases["case"]))
    truth = np.array([Layers.open(run.sample_path(case)).metadata["scores"] for case in cases])

    def passes(scores):
        def counted(objects):
            first_gap = next((k for k, score in enumerate(objects) if score < 1), len(objects))
            return sum(objects[: first_gap + 1])

        return counted(scores[:6]) >= 4 and counted(scores[6:11]) >= 3 and counted(scores[11:]) >= 3

    planted = np.where(np.random.default_rng(1).random(truth.shape) < 0.2, np.roll(truth, 1, axis=1), truth)
    planted[0] = 0 if passes(truth[0]) else 1
    pd.DataFrame(planted, pd.Index(cases, name="case"), run.trial.task.output.item_names).to_csv(
        tmp_path / "reader.csv"
    )
    run = engine.add_model(run.folder, tmp_path / "reader.csv", device="cpu")
    for model in ("network", "reader"):
        probabilities = np.concatenate([run.predicted(case, model).metadata["probabilities"] for case in cases])
        seen, likeliest, grades = (
            probabilities[:, 0],
            probabilities[:, 1:].argmax(axis=1),
            (2 * truth.ravel()).astype(int),
        )
        assert value(run, model, "binary_auc") == pytest.approx(roc_auc_score(grades > 0, seen))
        assert value(run, model, "binary_f1") == pytest.approx(f1_score(grades > 0, seen >= 0.5, average="macro"))
        assert value(run, model, "multiclass_f1") == pytest.approx(f1_score(grades, likeliest, average="macro"))
    assert np.array_equal(likeliest / 2, planted.ravel())
    agreement = np.mean([passes(ours) == passes(theirs) for ours, theirs in zip(truth, planted, strict=True)])
    assert (value(run, "reader", "filtered_fraction"), agreement < 1) == (1, True)
    assert value(run, "reader", "filter_agreement") == pytest.approx(agreement)
    verdicts = run.cases.query("model == 'network'")["verdict"]
    assert value(run, "network", "filtered_fraction") == pytest.approx((verdicts != "needs-reader").mean())


def test_observers_of_masses_and_of_clusters_are_not_compared(tmp_path):
    lesions = {"a": "mass", "b": "calcifications", "c": "mass"}
    changes = {"models": {name: {"kind": "observer", "lesion": each, "seeds": 1} for name, each in lesions.items()}}
    changes |= {"phantom.calcifications": {"count": 2}, "cohort": {"train": 1, "validation": 1, "test": 2}}
    changes |= {"factors": {}, "system": {"preset": "hologic-2d", "detector": {"binning": 6}}}
    compared = engine.run(small("detection", changes), tmp_path, 1, "cpu").compare()
    assert compared[["model", "other_model"]].to_numpy().tolist() == [["a", "c"]]


def detection_aucs(folder, changes):
    flat = {"preset": "hologic-2d", "detector": {"binning": 2}}
    shared = {
        "cohort": {"train": 9, "validation": 1, "test": 12},
        "system": flat,
        "models": {"m": {"kind": "observer", "seeds": 3}},
    }
    return engine.run(small("detection", shared | changes), folder, device="cpu").summary.query("metric == 'auc'")


@pytest.mark.full
def test_detection_is_chance_with_no_lesion_and_rises_with_size_and_with_dose(tmp_path):
    null = detection_aucs(tmp_path / "null", {"task.inserted": False, "factors": {}}).iloc[0]
    assert null["ci_low"] < 0.5 < null["ci_high"]
    sizes = {
        "phantom.masses.density_ratio": 1.05,
        "phantom.masses.radius_mm": 1.4,
        "phantom.voxel_mm": 0.5,
        "factors": {"phantom.masses.radius_mm": [0.7, 1.4, 2.8]},
    }
    assert (np.diff(detection_aucs(tmp_path / "size", sizes)["value"]) > 0).all()
    doses = {
        "phantom.masses": None,
        "phantom.calcifications": {"count": 8, "same_shape": True, "apart_mm": 8},
        "phantom.voxel_mm": 0.35,
        "task.side": 48,
        "task.mass_mm": 14,
        "models.m.lesion": "calcifications",
        "factors": {"exposure.mgd_mgy": [0.05, 0.3, 2]},
    }
    assert (np.diff(detection_aucs(tmp_path / "dose", doses)["value"]) > 0).all()


@pytest.mark.parametrize(
    ("template", "changes", "cause"),
    [
        ("lesion-ct", {"system": "ngt"}, "needs a CT system"),
        ("acr", {"models": {"m": {"kind": "unet"}}}, "classifier"),
        ("risk-map", {"models.unet.weights": "a/b"}, "no backbone"),
    ],
)
def test_a_study_that_cannot_be_done_is_refused(template, changes, cause):
    with pytest.raises(InputError, match=cause):
        engine.plan(small(template, changes))
