import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.errors import DeepVctError, InputError
from deepvct.engine.models import training
from deepvct.engine.models.background import less_background
from deepvct.engine.models.breast_volume import BreastVolume
from deepvct.engine.models.card import ModelCard, read_tensors, write_model, write_tensors
from deepvct.engine.models.data import ModelInput, Runtime, TrainingData
from deepvct.engine.models.position_prior import PositionPrior
from deepvct.engine.models.threshold import Threshold
from deepvct.engine.models.unet import patches
from deepvct.engine.models.unet.losses import loss_of
from deepvct.engine.models.unet.model import UNet
from deepvct.engine.models.unet.rays import straighten, unstraighten
from deepvct.engine.progress import ignore
from deepvct.engine.results.trained import TrainedModel
from deepvct.engine.tasks.density.task import Density
from deepvct.engine.volume import Grid

SMALL = {"width": 4, "patch": (16, 24, 16), "steps": 12}


@pytest.fixture(autouse=True)
def own_scratch(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("scratch")))


def case(seed, shape=(16, 32, 24), noise=0.6, slope=0.0):
    """Blobs in noise. ``slope`` makes blobs likelier toward the nipple."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 2.5, mode="wrap")
    truth = field / field.std() + slope * np.linspace(-1, 1, shape[2]) > 0.6
    image = np.float32(truth + rng.normal(0, noise, shape))
    inside = np.ones(shape, bool)
    inside[:, :3] = False
    inputs = ModelInput(
        image[None], Grid(shape, (1, 1, 1), (0, 0, 0)), inside[None], {"source_mm": (300, shape[1] / 2, 0)}
    )
    return inputs, truth.astype(np.float32)[None]


def training_data(listener=ignore, count=4, checkpoint=None, save=lambda _: None, seed=0, **options):
    cases = [case(each, **options) for each in range(count + 1)]
    return TrainingData(
        cases[1:],
        cases[:1],
        seed,
        Path(tempfile.mkdtemp()),
        Runtime(Density.OUTPUT),
        listener=listener,
        checkpoint=checkpoint,
        save_checkpoint=save,
    )


def fit_model(spec, data):
    return TrainedModel(ModelCard(task={}, model=spec, operating_point={}), spec.fit(data))


def log_odds(model, example):
    return model.predictor()(example).values[:, 0]


def counts_of(model, example, truth):
    return metrics.histogram(log_odds(model, example)[example.outline], truth[example.outline] > 0.5)


@pytest.mark.parametrize(
    "spec",
    [
        UNet(**SMALL | {"steps": 60}),
        Threshold(),
        pytest.param(
            UNet(**SMALL | {"steps": 120}, network="paper", optimiser="adam", learning_rate=3e-3, loss="focal-tversky"),
            marks=pytest.mark.full,
        ),
        pytest.param(
            UNet(**SMALL | {"steps": 120}, loss="cross-entropy+dice", schedule="constant", flips=False),
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_model_finds_blobs_in_a_new_volume_of_another_size(spec):
    example, truth = case(99, shape=(27, 45, 19))
    plain = metrics.auc(metrics.histogram(example.images, truth > 0.5))
    assert metrics.auc(counts_of(fit_model(spec, training_data()), example, truth)) > max(plain + 0.04, 0.93)


def test_the_threshold_baseline_chooses_the_blur_that_tells_and_is_calibrated():
    model = fit_model(Threshold(), training_data())
    example, truth = case(99)
    chance = 1 / (1 + np.exp(-log_odds(model, example).astype(float)))
    assert (model.weights["unramped"], model.weights["smoothing_mm"]) == (0, 1)
    assert chance[example.outline].mean() == pytest.approx(truth[example.outline].mean(), abs=0.02)


def test_the_position_prior_learns_places_and_never_looks_at_the_image():
    model = fit_model(PositionPrior(), training_data(slope=2, count=8))
    (example, truth), (other, _) = case(98, slope=2), case(99)
    assert np.array_equal(log_odds(model, example), log_odds(model, other))
    assert metrics.auc(counts_of(model, example, truth)) > 0.8


@pytest.mark.parametrize("options", [{}, {"network": "paper", "optimiser": "adam", "steps": 4}])
def test_training_resumes_from_a_checkpoint_to_the_same_weights(tmp_path, monkeypatch, options):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    spec, path, steps = UNet(**SMALL | options), tmp_path / "checkpoint", []
    whole = fit_model(
        spec, training_data(save=lambda tensors: len(tensors["history"]) == 2 and write_tensors(path, tensors))
    )
    resumed = fit_model(spec, training_data(lambda update: steps.append(update.done), checkpoint=read_tensors(path)))
    assert steps == list(range(2, spec.steps + 1))
    for name, value in whole.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], value, name)
    assert fit_model(spec, training_data(seed=1)).weights["history"][0, 0] != whole.weights["history"][0, 0]


def test_a_loss_that_turns_nan_stops_the_training():
    broken = training_data()
    for _, truth in broken.train:
        truth[0, 8] = np.nan
    with pytest.raises(DeepVctError, match=r"NaN.*step 1\..*learning_rate"):
        fit_model(UNet(**SMALL), broken)


@pytest.mark.full
def test_weighting_false_negatives_raises_recall():
    def recall(fn_weight):
        spec = UNet(**SMALL | {"steps": 200}, loss="focal-tversky", fn_weight=fn_weight, fp_weight=1 - fn_weight)
        counts = counts_of(fit_model(spec, training_data(noise=1)), *case(99, noise=1))
        return metrics.roc(counts)[1][metrics.level_at(0.5)]

    assert recall(0.88) > recall(0.5) + 0.05


def test_the_focal_tversky_loss_follows_its_formula_inside_the_breast():
    called, truth, inside = (
        torch.tensor(each).repeat(1000) for each in ([30.0, 30, -30, -30, 30], [1.0, 0, 1, 1, 0], [1.0, 1, 1, 1, 0])
    )
    wanted = (1 - 1 / (1 + 0.88 * 2 + 0.12 * 1)) ** 0.75
    assert loss_of(UNet(loss="focal-tversky"), called, truth, inside).item() == pytest.approx(wanted, rel=1e-3)


def test_a_model_is_weights_and_json_that_open_again(tmp_path):
    model, (example, _) = fit_model(UNet(**SMALL), training_data()), case(99)
    write_model(folder := tmp_path / "unet", model.card, model.weights)
    assert sorted(path.name for path in folder.iterdir()) == ["model.json", "weights.safetensors"]
    assert np.array_equal(log_odds(TrainedModel.load(folder), example), log_odds(model, example))
    (folder / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Update DeepVCT"):
        TrainedModel.load(folder)


def test_a_cohort_larger_than_the_scratch_space_is_all_seen_through_a_bounded_window(monkeypatch, tmp_path):
    monkeypatch.setattr(patches, "SCRATCH_BYTES", 0)
    cases = [(None, np.full((2, 4, 4, 4), number + 1)) for number in range(30)]
    source = patches.Patches(UNet(steps=240, batch=4), cases, lambda _, truth: truth, 0, tmp_path / "held")
    seen = [set(source.batch(step)[:, 0, 0, 0, 0].tolist()) for step in range(240)]
    assert set().union(*seen) == set(range(1, 31))
    assert len(list((tmp_path / "held").iterdir())) <= 4


def test_straightening_stands_the_rays_upright_and_can_be_undone():
    source, (z, y, x) = (200.0, 20.0, -0.5), np.indices((30, 50, 24))
    zoom = source[0] / (source[0] - z)
    along_rays = np.sin((y - source[1]) * zoom / 2) * np.cos((x - source[2]) * zoom / 3)
    straight = straighten(along_rays, source, sharp=True)
    assert np.ptp(along_rays, axis=0).max() > 1
    assert np.ptp(straight[:, 10:45, 5:19], axis=0).max() < 0.02
    assert unstraighten(straight, source, z.shape)[:, 3:-3, 3:-3] == pytest.approx(along_rays[:, 3:-3, 3:-3], abs=0.05)


@pytest.mark.full
def test_the_slice_wise_network_learns_and_sees_each_plane_alone():
    model = fit_model(
        UNet(**SMALL | {"steps": 100, "patch": (4, 32, 24), "learning_rate": 0.02}, network="slice", flips=False),
        training_data(),
    )
    example, truth = case(99)
    assert metrics.auc(counts_of(model, example, truth)) > 0.9
    order = np.random.default_rng(0).permutation(truth.shape[1])
    shuffled = log_odds(model, replace(example, images=example.images[:, order]))
    assert shuffled == pytest.approx(log_odds(model, example)[:, order], abs=0.04)


def test_fine_tuning_starts_from_the_other_models_weights():
    first = fit_model(UNet(**SMALL | {"steps": 60}), training_data())
    tuned, fresh = (fit_model(UNet(**SMALL), replace(training_data(), start=start)) for start in (first.weights, None))
    assert tuned.weights["history"][0, 0] < 0.6 * fresh.weights["history"][0, 0]


@pytest.mark.parametrize("planes", [6, 50])
def test_the_mean_of_a_slab_keeps_its_height_and_goes_on_along_the_rays(planes):
    def fan(count):
        z, y, x = np.indices((count, 60, 40))
        zoom = 200 / (200 - (z - (count - 1) / 2))
        image = np.float32(np.sin((y - 30) * zoom / 5) + np.cos(x * zoom / 6))
        return BreastVolume(image, np.ones(image.shape, bool), (1, 1, 1), (200 + (count - 1) / 2, 30, 0))

    left = less_background({"mean": fan(20).image, "slab_mm": np.array([20.0])}, fan(planes))
    stretched = less_background({"mean": fan(20).image, "slab_mm": np.zeros(1)}, fan(planes))
    assert np.abs(left[:, 4:-4, :-4]).max() < 0.02 < 0.2 < np.abs(stretched).max()


def test_networks_that_share_a_scratch_folder_each_learn_from_their_own_inputs():
    shared, absolute = training_data(count=8), UNet(**SMALL, normalise=False)
    UNet(**SMALL).fit(shared)
    np.testing.assert_array_equal(absolute.fit(shared)["history"], absolute.fit(training_data(count=8))["history"])
