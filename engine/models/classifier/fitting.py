"""Networks that give a small image, or a stack of planes, one of a few classes."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepvct.engine.models.classifier.settings import ClassifierSettings
from deepvct.engine.models.custom import CustomNetwork
from deepvct.engine.models.data import Runtime, Tensors, TrainingData
from deepvct.engine.models.pretrained import load_backbone
from deepvct.engine.models.training import built, forward, load_weights, plain, train

Crops = tuple[np.ndarray, np.ndarray]
"""(crops, planes, rows, columns) in units of about their noise, and the class of each."""
_TIMM = {"vgg16": "vgg16", "resnet50": "resnet50", "mobilenet": "mobilenetv2_100"}
_LARGEST_SIDE, _AT_ONCE, _MOST_CHECKED = 128, 64, 256


class Small(nn.Module):
    """Strided convolutions, and then the mean and the greatest of each feature. A large crop is binned first."""

    def __init__(self, planes: int, width: int) -> None:
        super().__init__()
        widths, layers = [planes, width, 2 * width, 3 * width, 4 * width, 4 * width], []
        for level, (fine, coarse) in enumerate(pairwise(widths)):
            side, stride = 3 if level else 5, 2 if level < 4 else 1
            layers += [nn.Conv2d(fine, coarse, side, stride, side // 2, bias=False), nn.BatchNorm2d(coarse), nn.ReLU()]
        self.layers, self.num_features = nn.Sequential(*layers), 2 * widths[-1]

    def forward(self, crops: Tensor) -> Tensor:
        features = self.layers(functional.avg_pool2d(crops, -(-crops.shape[-1] // _LARGEST_SIDE)))
        return torch.cat([features.mean(dim=(2, 3)), features.amax(dim=(2, 3))], dim=1)


class Graded(nn.Module):
    """Gives the log-odds that the class is above 0, and then a score for each class."""

    def __init__(self, spec: ClassifierSettings, planes: int, classes: int) -> None:
        super().__init__()
        self.is_small, self.classes = spec.network == "small", classes
        # The study trains one network for each answer. Two that share nothing are those, side by side.
        self.bodies = nn.ModuleList(self._body(spec, planes) for _ in range(1 if spec.shared else 2))
        count: Any = self.bodies[0].num_features
        self.dropout, self.binary, self.graded = (
            nn.Dropout(spec.dropout),
            nn.Linear(count, 1),
            nn.Linear(count, classes),
        )

    def _body(self, spec: ClassifierSettings, planes: int) -> nn.Module:
        if self.is_small:
            return Small(planes, spec.width)
        import timm

        body = timm.create_model(_TIMM[spec.network], num_classes=0)
        body.pre_logits = nn.Identity()  # VGG's dense layers are no part of its feature extractor.
        return body

    def forward(self, crops: Tensor) -> Tensor:
        if self.is_small:
            features = [body(crops) for body in self.bodies]
        else:
            colours = (
                crops.repeat(1, 3, 1, 1)[:, :3] if crops.shape[1] < 3 else crops[:, crops.shape[1] // 2 - 1 :][:, :3]
            )
            features = [body.forward_features(colours).mean(dim=(2, 3)) for body in self.bodies]  # type: ignore[operator]
        return torch.cat([self.binary(self.dropout(features[0])), self.graded(self.dropout(features[-1]))], dim=1)


class CustomGraded(nn.Module):
    """Gives the same as `Graded`, from a user's network that has a logit for each class."""

    def __init__(self, runtime: Runtime, planes: int, classes: int) -> None:
        super().__init__()
        self.body = CustomNetwork(runtime, planes, classes, per_voxel=False)

    def forward(self, crops: Tensor) -> Tensor:
        logits = self.body(crops)
        return torch.cat([logits[:, 1:].logsumexp(dim=1, keepdim=True) - logits[:, :1], logits], dim=1)


def fit(
    spec: ClassifierSettings, data: TrainingData[Any], learn: Crops, check: Crops, classes: int, unit: float = 1.0
) -> Tensors:
    """The crops are divided by ``unit`` as they are used, so that they can wait as bytes."""
    network = _network(spec, shape := np.array([learn[0].shape[1], classes]), data.runtime, data.seed)
    for body in network.bodies if data.pretrained else ():
        load_backbone(body, data.pretrained)  # type: ignore[arg-type]

    def loss_on(crops: np.ndarray, truth: np.ndarray) -> Tensor:
        scores = forward(network, _tensor(crops, unit, data.device))
        known = torch.from_numpy(truth).to(data.device).long()
        binary = functional.binary_cross_entropy_with_logits(scores[:, 0], (known > 0).float())
        return binary + functional.cross_entropy(scores[:, 1:], known) * (classes > 2)

    def loss_at(step: int) -> Tensor:
        rng = np.random.default_rng([step, data.seed])
        chosen = rng.integers(len(learn[1]), size=spec.batch)
        flips = (tuple((np.flatnonzero(axes) + 1).tolist()) for axes in rng.random((spec.batch, 2)) < 0.5 * spec.flips)
        return loss_on(
            np.stack([np.flip(learn[0][k], axes) for k, axes in zip(chosen, flips, strict=True)]), learn[1][chosen]
        )

    def validation_loss() -> float:
        count = min(len(check[1]), _MOST_CHECKED)
        parts = np.array_split(np.linspace(0, len(check[1]) - 1, count).astype(int), -(-count // _AT_ONCE))
        return float(np.mean([loss_on(check[0][part], check[1][part]).item() for part in parts]))

    return train(spec, network, data, loss_at, validation_loss, {"shape": shape, "unit": np.array(unit)})


def predictor(spec: ClassifierSettings, tensors: Tensors, runtime: Runtime) -> Callable[[np.ndarray], np.ndarray]:
    """From crops to (crops, 1 + classes): the log-odds of a class above 0, and then each class's probability."""
    network, device = _network(spec, tensors["shape"], runtime).eval(), runtime.device
    load_weights(network, tensors)
    mirrors = [(), (-1,), (-2,), (-1, -2)] if spec.flips and spec.network in ("small", "custom") else [()]

    @torch.inference_mode()
    def predict(crops: np.ndarray) -> np.ndarray:
        parts = _tensor(crops, tensors["unit"].item(), device).split(_AT_ONCE)
        scores = torch.cat(
            [torch.stack([forward(network, x.flip(axes)) for axes in mirrors]).mean(dim=0) for x in parts]
        )
        return plain(torch.cat([scores[:, :1], scores[:, 1:].softmax(dim=1)], dim=1))

    return predict


def _network(spec: ClassifierSettings, shape: np.ndarray, runtime: Runtime, seed: int = 0) -> Any:
    if spec.needs_code:
        return built(lambda: CustomGraded(runtime, *shape.tolist()), runtime.device, seed)
    return built(lambda: Graded(spec, *shape.tolist()).to(memory_format=torch.channels_last), runtime.device, seed)


def _tensor(crops: np.ndarray, unit: float, device: str) -> Tensor:
    return (torch.from_numpy(crops).to(device).float() / unit).contiguous(memory_format=torch.channels_last)
