"""What a run says of its scanner, its phantoms and its results is what was used and found."""

import json
import re

import numpy as np
import pytest
import SimpleITK as sitk
from sklearn.metrics import roc_auc_score

from deepvct import engine
from deepvct.engine.report.answer import answer
from deepvct.engine.trial.subjects import find_subjects
from studies import small
from trials import BASELINE, of_files, tiny


def test_a_material_brings_its_own_figures_unless_they_are_given():
    assert tiny({"system.tube.filter": "Rh"}).system.tube.filter_mm == 0.05
    assert tiny({"system.tube.filter_mm": 0.06, "system.tube.filter": "Rh"}).system.tube.filter_mm == 0.06
    varied = tiny({"factors.system.tube.filter": ["Al", "Ag"]}).arms().values()
    assert [arm.system.tube.filter_mm for arm in varied] == [0.7, 0.05]
    selenium, iodide = tiny().system.detector, tiny({"system.detector.converter": "CsI"}).system.detector
    assert (iodide.swank < selenium.swank, iodide.ev_per_electron > selenium.ev_per_electron) == (True, True)


def test_an_exposure_says_how_its_preset_was_changed(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((20, 30, 20), np.uint8)), tmp_path / "fat.mha")
    engine.simulate(tmp_path / "fat.mha", "victre", tiny().system, tmp_path / "scan", physics=tiny().physics)
    record = json.loads((tmp_path / "scan" / "exposure.json").read_text())
    assert record["system_changes"] == {"path.views": 5, "detector.binning": 8}
    assert "path.views=5" in record["system"]


def test_muscle_is_no_part_of_the_breast_and_ducts_are_gland(tmp_path):
    labels = np.ones((20, 40, 40), np.uint8)
    labels[:, :, :10], labels[:, :10, 10:], labels[:, 10:14, 10:] = 40, 29, 125
    for number in range(3):
        sitk.WriteImage(sitk.GetImageFromArray(labels), tmp_path / f"{number}.mha")
    trial = of_files({"folder": str(tmp_path)}, {"models": BASELINE, "reconstruction.pixel_mm": 1})
    run = engine.run(trial, tmp_path / "run", 1, "cpu")
    assert run.cases["prevalence"].tolist() == pytest.approx([14 / 40], abs=0.005)


@pytest.mark.parametrize(
    ("grade", "low", "high"),
    [("fatty", 0, 0.045), ("scattered", 0.045, 0.075), ("heterogeneous", 0.075, 0.155), ("dense", 0.155, 0.4)],
)
def test_a_density_class_is_volparas_grade(grade, low, high):
    spec = engine.PhantomSpec(volume_ml=250, voxel_mm=0.6, texture={"density_class": grade})
    for seed in range(3):
        phantom = engine.make_phantom(spec, np.random.default_rng(seed))
        within = [
            (ml, each)
            for ml, each in zip(phantom.volumes_ml(), phantom.tissues, strict=True)
            if each.role not in ("air", "skin")
        ]
        assert low < sum(ml * each.material.gland for ml, each in within) / sum(ml for ml, _ in within) < high


def test_a_sentence_and_its_table_give_a_difference_one_sign(finished_run):
    said = set(re.findall(r"was ([-+]\d\.\d{3})", " ".join(answer(finished_run))))
    tabled = {f"{each:+.3f}" for each in finished_run.compare()["difference"]}
    assert len(said) > 2
    assert said <= tabled


def test_detection_ranks_the_observers_of_each_lesion_alone(tmp_path):
    models = {
        lesion: {"kind": "observer", "method": "npwe", "seeds": 1, "lesion": lesion}
        for lesion in ("mass", "calcifications")
    }
    changes = {"phantom.calcifications": {"count": 2}, "phantom.masses.count": 2, "models": models}
    changes |= {"factors.system": {"flat": {"preset": "hologic-2d", "detector": {"binning": 6}}}}
    run = engine.run(
        small("detection", changes | {"cohort": {"train": 2, "validation": 1, "test": 2}}), tmp_path, 1, "cpu"
    )
    for sentence, lesion in zip(sorted(answer(run)[:2]), sorted(models), strict=True):
        assert re.search(f"for the {lesion} was .* by '{lesion}'", sentence)


def test_a_density_run_gives_its_predictions_and_views(finished_run):
    row = finished_run.cases.query("model == 'threshold'").iloc[-1]
    predicted, sample = (
        finished_run.predicted(row["case"], "threshold", row["arm"]),
        finished_run.sample(row["case"], row["arm"]),
    )
    called, truth = (
        each & (sample["breast"].data > 127) for each in (predicted["labels"].data, sample["truth"].data > 127)
    )
    assert 2 * (called & truth).sum() / (called.sum() + truth.sum()) == pytest.approx(row["dice"])
    errors = finished_run.views(row["case"], "threshold", row["arm"])[2]
    assert np.array_equal(errors.overlay.data == 1 + list(errors.legend).index("FP"), called & ~truth)


def test_the_views_and_slices_of_one_patient_stay_in_one_split(tmp_path):
    for patient in range(6):
        for part in ("L_CC", "RMLO", "left-slice_12"):
            np.save(tmp_path / f"p{patient}_{part}.npy", np.ones((2, 2, 2)))
    subjects = find_subjects(of_files({"folder": str(tmp_path)}))
    assert len({(subject.name[:2], case.split, subject.group) for case, subject in subjects.items()}) == 6
    assert len({subject.group for subject in subjects.values()}) == 6


def test_a_risk_maps_pooled_auc_is_of_every_split(tmp_path):
    changes = {"cohort": {"train": 1, "validation": 1, "test": 1, "splits": 3}}
    run = engine.run(small("risk-map", changes | {"models": {"p": {"kind": "position-prior"}}}), tmp_path, 1, "cpu")
    truths, scores = [], []
    for case in run.cases["case"]:
        truth = run.sample(case)["truth"].data[0]
        truths.append(truth[truth > 0] == 1)
        scores.append(run.predicted(case, "p")["log_odds"].data[0][truth > 0])
    pooled = run.summary.set_index("metric")["value"]["auc_pooled_adipose"]
    assert len(truths) == 3
    assert pooled == pytest.approx(roc_auc_score(np.concatenate(truths), np.concatenate(scores)), abs=5e-4)
    assert abs(pooled - roc_auc_score(truths[0], scores[0])) > 1e-3
