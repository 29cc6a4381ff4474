import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sklearn.metrics import f1_score
from torchvision.models import get_model

from deepvct.engine.errors import InputError
from deepvct.engine.models.classifier import fitting as classifier
from deepvct.engine.models.classifier.model import Classifier
from deepvct.engine.models.data import OutputSpec, Runtime, TrainingData
from deepvct.engine.models.pretrained import find_weights
from deepvct.engine.models.segmenter import fitting as segmenter
from deepvct.engine.models.segmenter.model import Segmenter

ON_RESNETS = [
    (n, b, t) for n in ("fcn", "deeplabv3", "deeplabv3+") for b in ("resnet50", "resnet101") for t in (False, True)
]


def discs(count, seed, side=32):
    rng, (y, x) = np.random.default_rng(seed), np.indices((side, side))
    truth = np.array([np.hypot(y - a, x - b) < side / 4 for a, b in rng.uniform(0.2 * side, 0.8 * side, (count, 2))])
    return (2 * truth[:, None] + rng.normal(0, 0.3, (count, 1, side, side))).astype(np.float32), truth.view(np.uint8)


def training_data(folder, weights=None):
    return TrainingData([discs(100, 0)], [discs(4, 1)], 0, folder, pretrained=weights)


def resnet_file(folder, backbone):
    """Stands in for a user's own weights: a new network, whose blocks begin as the identity."""
    torch.manual_seed(0)
    held = get_model(backbone, zero_init_residual=True).state_dict()
    save_file({f"model.backbone.{name}": value for name, value in held.items()}, folder / "own.safetensors")
    return held


@pytest.mark.parametrize(
    ("network", "backbone", "is_tuned"),
    [("unet", "resnet50", False), *(pytest.param(*each, marks=pytest.mark.full) for each in ON_RESNETS)],
)
def test_each_of_the_13_models_learns(network, backbone, is_tuned, tmp_path):
    held = resnet_file(tmp_path, backbone) if is_tuned else {}
    training = {
        "steps": 60,
        "batch": 6,
        "optimiser": "adam",
        "learning_rate": 0.003,
        "loss": "cross-entropy+dice",
        "validations": 1,
    }
    spec = Segmenter(
        network=network, backbone=backbone, weights=str(tmp_path) if is_tuned else None, fold=1, **training
    )
    tensors = segmenter.fit(spec, training_data(tmp_path, find_weights(str(tmp_path)).path), 2)
    images, truth = discs(16, 2)
    # Calling every pixel tumour scores 0.33.
    assert (
        f1_score(
            truth.ravel(), segmenter.predictor(spec, tensors, Runtime(OutputSpec()))(images).argmax(axis=1).ravel()
        )
        > 0.6
    )
    for name in ("layer3.0.conv1.weight", "layer3.0.bn1.running_mean", "layer4.0.bn3.weight") if is_tuned else ():
        (learnt,) = (value for key, value in tensors.items() if key.endswith(f".{name}"))
        assert np.array_equal(learnt, held[name]) == name.startswith("layer3")


def test_another_networks_weights_are_refused(tmp_path):
    resnet_file(tmp_path, "resnet18")
    with pytest.raises(InputError, match="another network"):
        segmenter.fit(
            Segmenter(network="fcn", weights=str(tmp_path)),
            training_data(tmp_path, tmp_path / "own.safetensors"),
            2,
        )


def test_patience_stops_a_training_that_gains_nothing(tmp_path):
    spec, wrong = Segmenter(steps=400, width=2, validations=40, patience=2), training_data(tmp_path)
    wrong.validation[0] = (wrong.validation[0][0], 1 - wrong.validation[0][1])
    assert len(segmenter.fit(spec, wrong, 2)["history"]) < 200


@pytest.mark.parametrize(
    ("network", "weights"),
    [
        ("small", None),
        pytest.param("vgg16", "timm/vgg16.tv_in1k", marks=pytest.mark.full),
        pytest.param("resnet50", "timm/resnet50.tv_in1k", marks=pytest.mark.full),
        pytest.param("mobilenet", "timm/mobilenetv2_100.ra_in1k", marks=pytest.mark.full),
    ],
)
def test_each_classifier_learns_three_grades(network, weights, tmp_path):
    def crops(count, seed):
        (images, truth), grades = discs(count, seed), np.arange(count) % 3
        return images + (grades[:, None, None, None] - 2) * truth[:, None].astype(np.float32), grades

    if (found := weights and find_weights(weights)) and not found.path:
        pytest.skip(found.origin)
    tuning = {"optimiser": "adam", "learning_rate": 1e-4 if network == "vgg16" else 1e-3} if weights else {}
    steps = 150 if network == "mobilenet" else 50
    spec = Classifier(
        network=network, weights=weights, steps=steps, batch=12, validations=1, shared=bool(weights), **tuning
    )
    tensors = classifier.fit(spec, training_data(tmp_path, found and found.path), crops(90, 0), crops(6, 1), 3)
    images, grades = crops(30, 2)
    assert (
        classifier.predictor(spec, tensors, Runtime(OutputSpec()))(images)[:, 1:].argmax(axis=1) == grades
    ).mean() > 0.8
