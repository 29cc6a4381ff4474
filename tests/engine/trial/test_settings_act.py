"""A setting either acts or is refused."""

import copy
import zipfile
from itertools import count
from pathlib import Path

import pytest

from deepvct import engine, resources
from deepvct.engine.kernels.device import CPU
from deepvct.engine.models.card import read_tensors
from deepvct.engine.phantoms.generation import PhantomSpec
from deepvct.engine.runner.simulate import simulate_case
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.files import SCALES
from deepvct.engine.trial.idle import idle_settings
from deepvct.engine.trial.keys import assign, is_draw, look_up
from deepvct.engine.trial.settings import settings_of
from deepvct.engine.trial.usage import arm_settings
from studies import STUDIES, small
from trials import BASELINE, deepvct, of_files, tiny

RELEASED = zipfile.ZipFile(Path(__file__).parents[2] / "stored" / "99be0fd" / "trials.zip")
OUTLINE = {"phantom.outline": {"thickness_mm": 30, "depth_mm": 55}, "phantom.volume_ml": 700}
# Limits that need not bind, and blurs that are far narrower than these trials' pixels.
MAY_NOT_SHOW = "apart_mm margin_mm most_dense mask_air focal_spot_mm focal_spot_blur motion_mm motion_blur"
NEED_NOT_BIND = "patience most_features"


TASKS = ["density", *STUDIES]


def trial_of(task, changes):
    return tiny(changes) if task == "density" else small(task, changes)


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ("density", OUTLINE | {"factors.phantom.compression": [0, 0.6]}, "compression: .*phantom.outline"),
        ("density", OUTLINE | {"phantom.compression": {"between": [0.2, 0.6]}}, "compression: .*phantom.outline"),
        ("density", {"reconstruction.pixels": [64, 32]}, "pixel_mm: .*reconstruction.pixels"),
        ("density", {"phantom.texture.density": 0.2}, "dense_fraction: .*phantom.texture.density"),
        ("density", {"reconstruction.iterations": 3}, "iterations: .*method is fbp"),
        ("density", {"factors.phantom.view": ["ML", "MLO"]}, "ML and MLO give the same images"),
        ("density", {"factors.reconstruction.pixel_mm": [1, 3]}, "factors.reconstruction.pixel_mm replaces"),
        ("density", {"physics.scatter": False}, "photons: .*scatter is off"),
        (
            "density",
            {"models.unet.loss": "cross-entropy", "models.unet.fn_weight": 0.6},
            "fn_weight: .*loss is cross-entropy",
        ),
        ("risk-map", {"reconstruction.method": "iterative"}, "reconstruction.method: has no effect"),
        ("risk-map", {"models.unet.sweep": {"frozen_stages": [1, 2]}}, "frozen_stages has no effect"),
        ("acr", {"exposure.mgd_mgy": 2}, "mgd_mgy: has no effect"),
        ("detection", {"system": "siemens-inspiration"}, "system: .*factors.system replaces"),
    ],
)
def test_a_setting_without_effect_is_refused_with_its_cause(task, changes, message, tmp_path):
    with pytest.raises(engine.InputError, match=message):
        engine.plan(trial_of(task, changes), device="cpu")
    with pytest.raises(engine.InputError, match=message):
        engine.run(trial_of(task, changes), tmp_path / "run", device="cpu")
    assert not (tmp_path / "run").exists()


def test_the_command_line_refuses_it_in_a_trial_and_in_one_scan(tmp_path):
    planned = deepvct("plan", "detection", "--set", "system=siemens-inspiration")
    assert (planned.returncode, "factors.system replaces it" in planned.stderr) == (2, True)
    with pytest.raises(engine.InputError, match="iterations: has no effect"):
        engine.simulate("none.mha", "victre", "ngt", tmp_path, reconstruction=engine.Reconstruction(iterations=3))


def test_a_value_among_its_factors_levels_is_accepted_and_a_template_gives_way_to_a_change():
    assert engine.plan(tiny({"factors.reconstruction.pixel_mm": [2, 3]}), device="cpu").arms == 2
    varied = engine.load_trial("density", changes={"factors.phantom.volume_ml": [400, 500]})
    assert [arm.phantom["volume_ml"] for arm in varied.arms().values()] == [400, 500]
    assert engine.plan(varied, device="cpu").arms == 2


@pytest.mark.parametrize("template", ["density", "plane-spacing", "risk-map", "lesion-roi", "lesion-ct", "acr"])
@pytest.mark.parametrize("kind", ["images", "phantoms"])
def test_a_template_gives_up_what_a_cohort_of_files_replaces(template, kind):
    assert idle_settings(engine.load_trial(template, changes={"cohort.files": {"of": kind}})) == {}


def test_a_factor_on_the_phantom_is_refused_for_a_cohort_of_files(tmp_path):
    trial = of_files({"folder": str(tmp_path)}, {"factors.phantom.dense_fraction": [0.1, 0.3]})
    with pytest.raises(engine.InputError, match=r"dense_fraction: .*cohort.files"):
        engine.run(trial, tmp_path / "run", device="cpu")


@pytest.mark.parametrize("name", RELEASED.namelist())
def test_every_trial_file_that_the_release_wrote_still_plans(name, tmp_path):
    assert engine.plan(engine.load_trial(RELEASED.extract(name, tmp_path)), 1, "cpu").cases > 0


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ("lesion-ct", {"reconstruction.method": "backprojection"}, "gives no HU"),
        ("lesion-ct", {"phantom.masses": None}, "masses"),
        ("lesion-roi", {"phantom.masses": None}, "masses"),
        ("detection", {"phantom.masses": None, "task.mass_mm": 14}, "looks for masses"),
        ("detection", {"models.hotelling.seeds": 5}, "readers"),
        (
            "detection",
            {"cohort.train": 1, "phantom.masses.count": 1, "models": {"h": {"kind": "observer", "seeds": 1}}},
            "pair",
        ),
        ("risk-map", {"models.unet.class_weights": [1, 2]}, "class_weights"),
        ("density", {"phantom.masses": {"at_mm": [[200, 0, 10]]}}, "outside the breast"),
        ("density", {"phantom.masses": {"path": "nowhere.nii"}}, "nowhere.nii"),
        ("density", {"models.mine": {"kind": "onnx", "path": "nowhere.onnx"}}, "nowhere.onnx"),
        ("density", {"system.tube.filter": "Rh", "system.tube.filter_mm": 0.7}, "no tube gives"),
    ],
)
def test_what_would_fail_in_the_run_is_refused_by_the_plan(task, changes, message):
    with pytest.raises(engine.InputError, match=message):
        engine.plan(trial_of(task, changes), device="cpu")


def test_the_plan_says_when_a_comparison_cannot_conclude():
    assert "models.unet.seeds to 3" in engine.plan(tiny(), device="cpu").remarks[0]
    assert engine.plan(tiny({"models.unet.seeds": 3}), device="cpu").remarks == []
    one_case = tiny({"models": BASELINE, "cohort.test": 1, "factors.exposure.kvp": [28, 32]})
    assert "Raise cohort.test" in engine.plan(one_case, device="cpu").remarks[0]


def other_values(setting, value):
    if setting.choices:
        return [choice for choice in setting.choices if choice != value]
    if setting.types[0] is int:
        return [value + 2, value - 1, 2 * value] if value else [2]
    if isinstance(value, list) and value and isinstance(value[0], int | float):
        return [[type(value[0])(0.9 * value[0]), *value[1:]]]
    return ([0.6 * value, 1.4 * value] if value else [0.3, 2, 30]) if setting.types[0] is float else []


def samples_of(trial):
    """The bytes of two test cases in every arm, and their doses."""
    cases = (simulate_case(trial.seed, trial.task, Case("test", k), trial.arms().values(), CPU) for k in range(2))
    for sample in (sample for case in cases for sample in case):
        yield [layer.data.tobytes() for layer in sample.values()], sample.metadata.get("measures")


def effects(trial, before, key, value, others):
    """For each other value that the plan accepts as a second level, whether it changes the samples."""
    for other in others:
        data = trial.model_dump(mode="json")
        try:
            engine.plan(engine.make_trial(data | {"factors": {key: [value, other]}}), 1, "cpu")
            after = list(samples_of(engine.make_trial(data | {"factors": {key: [other]}})))
        except engine.InputError:
            continue
        yield after != before


@pytest.mark.full
@pytest.mark.parametrize("task", TASKS)
def test_every_setting_of_an_arm_that_the_plan_accepts_changes_the_images(task):
    one_arm = {"factors": {}, "system": tiny().system.model_dump(mode="json")}
    trial = trial_of(task, one_arm if task == "detection" else {})
    held = trial.model_dump(mode="json")
    held["phantom"] = PhantomSpec().model_dump(mode="json") | held["phantom"]
    settings = arm_settings(trial)
    before, found = list(samples_of(trial)), {}
    for key, setting in settings.items():
        group, name = look_up(held, key.rpartition(".")[0]), key.rpartition(".")[2]
        if not group or is_draw(group) or name in MAY_NOT_SHOW.split():
            continue
        if not is_draw(value := group.get(name, setting.field.default)):
            for has_effect in effects(trial, before, key, value, other_values(setting, value)):
                found[key] = has_effect
                if has_effect:
                    break
    assert len(found) > 15
    assert all(found.values()), [key for key in found if not found[key]]


def test_the_tasks_and_models_that_are_varied_here_are_those_of_every_template():
    templates = [engine.load_trial(name, scale) for name in resources.catalogue("templates") for scale in SCALES]
    wanted = {(trial.task.kind, model.kind) for trial in templates for model in trial.models.values()}
    varied = {(task, model.kind) for task in TASKS for model in trial_of(task, {}).models.values()}
    assert wanted - varied == {("density", "best-of")}  # It has only the names that it chooses among.


def outcome(data, folder, store):
    """The run's predictions and its numbers, or None if it is refused."""
    try:
        trial = engine.make_trial(data)
        engine.plan(trial, 1, "cpu")
    except engine.InputError:
        return None
    run = engine.run(trial, folder, 1, "cpu", store=store)
    tested = (run.tested(row)[1] for _, row in run.cases.iterrows())
    weights = [read_tensors(path) for path in sorted(folder.glob("models/**/*.safetensors"))]
    return (
        [(repr(prediction.metadata), [layer.data.tobytes() for layer in prediction.values()]) for prediction in tested],
        [tensor.tobytes() for tensors in weights for tensor in tensors.values()],
        run.summary.to_csv(),
        run.models.reindex(columns=["threshold"]).to_csv(),
    )


@pytest.mark.full
@pytest.mark.parametrize("task", TASKS)
def test_every_setting_of_a_task_and_of_its_models_acts_or_is_refused(task, tmp_path, monkeypatch):
    monkeypatch.setattr("deepvct.engine.report.page.write_report", lambda run, path, remarks: path.write_text(""))
    one_arm = {"factors": {}, "system": tiny().system.model_dump(mode="json")} if task == "detection" else {}
    # With a fold for each scan, every repeat would draw the same folds.
    room_to_act = {"density": {"cohort.train": 8}, "lesion-ct": {"cohort.test": 6, "task.folds": 3}}.get(task, {})
    trial, folders = trial_of(task, one_arm | room_to_act), count()
    by_kind = {model.kind: model for model in reversed(trial.models.values())}
    without_effect, acting = [], 0
    for group, spec in (("task", trial.task), *(("models.m", model) for model in by_kind.values())):
        model = (spec if group != "task" else next(iter(trial.models.values()))).model_dump(mode="json")
        base = trial.model_dump(mode="json") | {"models": {"m": model | ({"steps": 6} if "network" in model else {})}}
        before = outcome(base, tmp_path / str(next(folders)), tmp_path / "store")
        for setting in settings_of(type(spec), group):
            value, effects = look_up(base, setting.key), []
            for other in (
                other_values(setting, value) if setting.key.rpartition(".")[2] not in NEED_NOT_BIND.split() else ()
            ):
                assign(changed := copy.deepcopy(base), setting.key, other)
                if (after := outcome(changed, tmp_path / str(next(folders)), tmp_path / "store")) is not None:
                    effects.append(after != before)
                if any(effects):
                    break
            acting += any(effects)
            without_effect += [setting.key] if effects and not any(effects) else []
    assert (without_effect, acting > 3) == ([], True)
