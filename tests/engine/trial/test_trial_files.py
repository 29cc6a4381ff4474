import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepvct import engine, resources
from deepvct.engine.errors import InputError
from deepvct.engine.results.store import sample_key
from deepvct.engine.trial.cohort import Case, draw_phantom
from deepvct.engine.trial.files import SCALES, parse_changes, trial_text
from trials import TINY, tiny


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", resources.catalogue("templates"))
def test_a_new_file_is_its_template_with_the_comments(tmp_path, name, scale):
    engine.new_trial(name, tmp_path / "trial.yaml", scale)
    assert engine.load_trial(tmp_path / "trial.yaml") == engine.load_trial(name, scale)
    assert (tmp_path / "trial.yaml").read_text().count("\n# ") >= 3


def test_the_paper_scale_has_the_studys_sizes():
    trial = engine.load_trial("density", "paper")
    unet = trial.models["unet"]
    assert (trial.cohort.train, trial.cohort.test, trial.phantom["voxel_mm"]) == (1000, 260, 0.1)
    assert unet.steps * unet.batch == 60 * trial.cohort.train
    assert (unet.network, unet.loss, unet.optimiser, unet.learning_rate) == ("paper", "focal-tversky", "adam", 3e-4)


def test_a_new_file_never_replaces_one(tmp_path):
    (path := tmp_path / "trial.yaml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        engine.new_trial("density", path)
    assert path.read_text() == "mine"


def test_every_optional_field_can_be_left_out(tmp_path):
    (path := tmp_path / "trial.yaml").write_text("seed: 3\nexposure:\nfactors:\n")
    assert engine.load_trial(path) == engine.Trial(seed=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("cohort.tets=3", "cohort: unknown key 'tets'. Did you mean 'test'?"),
        ("phantom.volume_ml=-5", "phantom.volume_ml: should be greater than or equal to 50, but is -5"),
        ("phantom.voxel_mm=.nan", "phantom.voxel_mm: should be a finite number"),
        ("phantom.dense_fraction=[0.1, 0.2]", "write {one_of: [...]}"),
        ("phantom.dense_fraction={one_of: [0.1, 2]}", "phantom.dense_fraction: should be less than or equal to 1"),
        ("phantom.skin_mm={between: [2, 1]}", "the lower first"),
        ("phantom.skin_mm={between: [1, 2], one_of: [1]}", "a draw is"),
        ("phantom.shape.min_speed=0.5", "the cohort draws phantom.shape whole"),
        ("system=hologic", "Did you mean 'hologic-2d'?"),
        ("system.detector.pich_mm=0.1", "Did you mean 'pitch_mm'?"),
        ("models.unet.kind=unit", "Did you mean 'unet'?"),
        ("models.unet.train_on=other", "there is no arm 'other'"),
        ("models={../up: {kind: threshold}}", "models.../up"),
        ("factors.cohort.test=[1, 2]", "does not shape the data"),
        ("factors.exposure.mas=[1, -1]", "in the arm 'mas=-1', exposure.mas: should be greater than 0"),
        ("factors.exposure.mas=[1, 1.0]", "a level stands twice"),
        ("factors.exposure.mass=[1, 2]", "Did you mean 'mas'?"),
        ("factors.exposure.mas=5", "needs a list of levels"),
        (f"factors.exposure.mas={list(range(1, 300))}", "over the limit of 256"),
        ("format=2", "Update DeepVCT"),
        ("seed.x=1", "one value, not a group"),
        ("seed", "Write KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        engine.load_trial("density", changes=parse_changes([change]))


def test_a_setting_replaces_the_draw():
    trial = engine.load_trial("density", changes={"phantom.dense_fraction": 0.3})
    assert {draw_phantom(trial.phantom, 0, case).dense_fraction for case in trial.cohort.cases()} == {0.3}


def test_arms_are_all_combinations_and_share_their_phantoms():
    trial = tiny({"factors": {"system.path.sweep_deg": [15, 50], "exposure.mgd_mgy": [0.5, 1, 2]}})
    arms = trial.arms()
    assert len(arms) == 6
    arm = arms["sweep_deg=50, mgd_mgy=0.5"]
    assert (arm.system.path.sweep_deg, arm.system.path.views, arm.exposure.mgd_mgy) == (50, 5, 0.5)
    assert len({draw_phantom(each.phantom, 0, Case("test", 1)) for each in arms.values()}) == 1


def test_named_levels_change_several_settings_together():
    levels = {"thin": {"plane_spacing_mm": 0.5, "slab_mm": 5}, "thick": {"plane_spacing_mm": 4}}
    thin, thick = (arm.reconstruction for arm in tiny({"factors.reconstruction": levels}).arms().values())
    assert (thin.plane_spacing_mm, thin.slab_mm, thin.pixel_mm) == (0.5, 5, 2)
    assert (thick.plane_spacing_mm, thick.slab_mm) == (4, None)


def test_a_system_level_takes_nothing_from_the_trials_own_system():
    arms = tiny({"factors": {"system.tube.filter_mm": [0.1], "system": ["ngt-t", "siemens-inspiration"]}}).arms()
    systems = [arm.system for arm in arms.values()]
    assert [(each.path.kind, each.detector.binning, each.tube.filter_mm) for each in systems] == [
        ("t", 1, 0.1),
        ("arc", 1, 0.1),
    ]


def test_a_stored_trial_holds_its_system_files(tmp_path):
    (system := tmp_path / "mine.yaml").write_text("preset: ngt\npath: {views: 7}\n")
    (path := tmp_path / "trial.yaml").write_text("system: mine.yaml\nfactors: {system: [mine.yaml, ngt]}\n")
    trial = engine.load_trial(path)
    system.unlink()
    path.write_text(trial_text(trial))
    assert engine.load_trial(path) == trial
    assert [arm.system.path.views for arm in engine.load_trial(path).arms().values()] == [7, 15]


@settings(deadline=None, derandomize=True, max_examples=25)
@given(seed=st.integers(0, 2**63 - 1), deals=st.integers(1, 4))
def test_a_list_is_dealt_evenly_and_a_range_is_kept(seed, deals):
    phantom = {
        "dense_fraction": {"one_of": [0.1, 0.2, 0.5]},
        "compartments": {"between": [5, 7]},
        "skin_mm": {"between": [1, 2]},
    }
    drawn = [draw_phantom(phantom, seed, Case("train", index)) for index in range(3 * deals)]
    assert Counter(each.dense_fraction for each in drawn) == dict.fromkeys((0.1, 0.2, 0.5), deals)
    assert all(each.compartments in (5, 6, 7) and 1 < each.skin_mm < 2 for each in drawn)


def test_no_two_cases_stages_or_seeds_share_a_random_stream():
    cases = tiny({"cohort": {"train": 20, "validation": 20, "test": 20}}).cohort.cases()
    firsts = [
        case.rng(seed, stage).random() for seed in (0, 1, 2**40) for stage in ("phantom", "scan") for case in cases
    ]
    assert len(set(firsts)) == len(firsts)


def test_a_samples_key_follows_what_shapes_it_and_nothing_else():
    def key(changes):
        trial = tiny(changes)
        return sample_key(trial, trial.arms()["default"], Case("test", 0))

    same = [{}, {"name": "other"}, {"cohort.train": 9}, {"models.unet.steps": 3}, {"phantom.skin_mm": 1.5}]
    other = [{"seed": 1}, {"phantom.skin_mm": 1}, {"system.tube.motion_mm": 0}, {"exposure.kvp": 30}]
    other += [{"physics.scatter": False}, {"reconstruction.method": "iterative"}]
    assert len(set(map(key, same))) == 1
    assert len(set(map(key, [{}, *other]))) == 1 + len(other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("seed: 1\nseed: 2", "line 2"),
        ("- 1\n- 2", "holds no 'key: value' lines"),
        ("a: " + "[" * 50 + "]" * 50, "levels of nesting"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(30)), "past the limit"),
        (TINY + "#" * 300_000, "larger than the limit"),
    ],
    ids=["code", "twice", "list", "deep", "aliases", "large"],
)
def test_a_file_that_is_no_trial_is_refused(tmp_path, text, message):
    (path := tmp_path / "trial.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        engine.load_trial(path)


def test_paths_in_draws_factors_and_weights_lie_beside_the_trial_file(tmp_path):
    (tmp_path / "weights" / "resnet50").mkdir(parents=True)
    (tmp_path / "trial.yaml").write_text(
        "name: 2024\ntask: Lesion-ROI\n"
        "phantom: {view: cc, masses: {path: {one_of: [a.nii, b.nii]}}}\n"
        "factors: {phantom.calcifications.path: [c.nii, d.nii]}\n"
        "models: {m: {kind: segmenter, network: fcn, weights: weights/resnet50}}\n"
    )
    trial = engine.load_trial(tmp_path / "trial.yaml")
    drawn = [draw_phantom(arm.phantom, 0, Case("test", k)) for arm in trial.arms().values() for k in range(9)]
    assert {path for each in drawn for path in each.named_files()} == {str(tmp_path / f"{name}.nii") for name in "abcd"}
    assert (trial.name, drawn[0].view) == ("2024", "CC")
    assert trial.models["m"].weights == str(tmp_path / "weights" / "resnet50")
