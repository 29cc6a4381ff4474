import json

import numpy as np
import pytest

from deepvct import engine, resources
from deepvct.engine.trial.files import SCALES
from deepvct.engine.trial.lineage import trainings
from trials import deepvct, tiny

SMALL = {"kind": "unet", "steps": 4, "width": 2, "patch": [16, 16, 16], "flips": False}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The plane-spacing template in small."""
    thin, thick = ({"within": {"reconstruction": name}} for name in ("thin", "thick"))
    models = {
        "own": SMALL | thin | {"seeds": 3},
        "best": {"best_of": "own"} | thin,
        "tuned": SMALL | thin | {"init_from": "best", "retrain_on": "other", "seeds": 3},
        "refined": SMALL | thick | {"init_from": "best", "retrain_on": "same"},
        "control": {"kind": "threshold"} | thick,
    }
    slabs = {"thin": {"planes": 5}, "thick": {"slab_mm": 24, "scored_spacing_mm": 2}}
    factors = {"reconstruction.plane_spacing_mm": [1, 4], "reconstruction": slabs}
    trial = tiny({"models": models, "factors": factors, "cohort.test": 4, "reconstruction.plane_spacing_mm": 1})
    return engine.run(trial, tmp_path_factory.mktemp("study"), workers=1, device="cpu")


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", resources.catalogue("templates"))
def test_every_template_is_valid_at_every_scale_as_a_file_too(name, scale, tmp_path):
    engine.new_trial(name, tmp_path / "trial.yaml", scale)
    assert engine.load_trial(tmp_path / "trial.yaml") == engine.load_trial(name, scale)
    assert resources.catalogue("templates")[name].with_suffix(".png").is_file()


def test_the_template_expresses_the_studys_four_approaches():
    trial = engine.load_trial("plane-spacing")
    levels = {arm: tuple(held.values()) for arm, held in trial.arm_levels().items()}
    made = list(trainings(trial.models, trial.arm_levels(), lambda candidates: candidates[1]))
    learnt = {name: [levels[each.arm] for each in made if each.model == name] for name in trial.models}
    assert learnt["best"] == [("0.2", "51 planes")]
    assert learnt["fine-tuned"] == [("0.1", "51 planes"), ("0.5", "51 planes")]
    assert learnt["refined"] == [("0.2", "40.1 mm")]
    assert [levels[arm] for each in made if each.model == "best" for arm in each.tested_on] == learnt["independent"]


def test_the_best_is_chosen_on_validation_cases_and_is_that_very_model(study):
    models, cases = study.models, study.cases.set_index(["model", "arm"]).sort_index()
    arm = models[models["model"] == "own"].groupby("arm")["validation_dice"].mean().idxmax()
    assert set(models.loc[models["model"] == "best", "arm"]) == {arm}
    assert cases.loc[("best", arm), "prediction"].tolist() == cases.loc[("own", arm), "prediction"].tolist()
    assert set(models.loc[models["model"] == "refined", "arm"]) == {arm.replace("thin", "thick")}
    assert arm not in set(models.loc[models["model"] == "tuned", "arm"])


def test_the_control_scores_every_spacing_on_one_truth(study):
    control = study.cases[study.cases["model"] == "control"]
    assert (control.groupby("case")["prevalence"].nunique() == 1).all()
    first, second = (study.prediction("test-0000", "control", arm) for arm in control["arm"].unique())
    assert first.grid == second.grid
    assert (first.grid.shape[0], len(study.sample("test-0000", control["arm"].iloc[0])["image"].data)) == (12, 24)
    fine, coarse = control["auc"].to_numpy().reshape(2, -1)
    assert fine == pytest.approx(coarse, abs=0.02)
    assert fine.min() > 0.5


def test_a_comparison_needs_three_seeds_of_each_network(study):
    table = study.compare("dice")
    involves_one_seed = (table["model"] == "refined") | (table["other_model"] == "refined")
    assert ((table["verdict"] == "inconclusive") == involves_one_seed).all()
    assert table["p_holm"].isna().tolist() == involves_one_seed.tolist()
    assert (table["p_holm"] >= table["p_value"])[~involves_one_seed].all()
    means = study.summary[study.summary["metric"] == "dice"].set_index(["arm", "model"])["value"]
    for row in table.itertuples():
        assert row.difference == pytest.approx(means[row.arm, row.model] - means[row.other_arm, row.other_model])
    pooled = study.summary[study.summary["metric"] == "auc_pooled"].set_index(["arm", "model"])["value"]
    row = study.compare("auc_pooled").iloc[0]
    assert row["first"] == pytest.approx(pooled[row["arm"], row["model"]])


def test_results_are_split_by_a_parameter_from_the_command_line(study):
    found = json.loads(
        deepvct("results", study.folder, "--by", "dense_fraction", "--metric", "prevalence", "--json").stdout
    )
    low, high = found["groups"][:2]
    assert (low["group"], high["group"], low["n"]) == ("0.2", "0.4", 2)
    assert low["value"] < high["value"]
    assert "inconclusive" in deepvct("results", study.folder).stdout
    with pytest.raises(engine.InputError, match="compared in pairs"):
        study.split("dice", "reconstruction")


def test_errors_by_place_add_up_to_each_cases_errors_and_the_report_has_every_part(study):
    sums = study.errors.groupby(["case", "arm", "model", "seed", "by"], as_index=False)[["voxels", "fp", "fn"]].sum()
    both = sums.merge(study.cases)
    assert len(both) == 2 * len(study.cases)
    assert np.allclose(1 - (both["fp"] + both["fn"]) / both["voxels"], both["accuracy"])
    arm = study.cases["arm"][0]
    x, y = engine.chart(study, "Bland-Altman", arm, "own").series["own"]
    own = study.cases[(study.cases["model"] == "own") & (study.cases["arm"] == arm)]
    assert (x - y / 2).mean() == pytest.approx(100 * own["prevalence"].mean())
    page = (study.folder / "report.html").read_text()
    for words in ("the best mean Dice", "Kruskal-Wallis", "limits of agreement", "best validation Dice", "torch 2"):
        assert words in page
    assert np.isfinite(study.summary["value"][study.summary["metric"] == "brier"]).all()


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"a": {"best_of": "b"}}, "no model 'b'"),
        ({"a": {"init_from": "b"}, "b": {"init_from": "a"}}, "circle"),
        ({"a": {"kind": "threshold"}, "b": {"init_from": "a"}}, "no weights"),
        ({"a": {"kind": "unet", "width": 8}, "b": {"init_from": "a"}}, "width 8"),
        ({"a": {"kind": "unet"}, "b": {"init_from": "a", "seeds": 3}}, "Raise those too"),
        ({"a": {"kind": "unet"}, "b": {"init_from": "a", "retrain_on": "other"}}, "not learn on one arm"),
        ({"a": {"kind": "unet", "within": {"exposure.mas": 30}}}, "no level '30'"),
        ({"a": {"kind": "unet", "within": {"mas": 20}}}, "no factor"),
    ],
)
def test_models_that_cannot_be_run_are_refused(models, message):
    with pytest.raises(engine.InputError, match=message):
        tiny({"models": models, "factors": {"exposure.mas": [20, 40]}})
