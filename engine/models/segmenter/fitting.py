"""Networks that label the pixels of 2D images: a U-Net, and FCN and DeepLab on ResNets."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepvct.engine.errors import InputError
from deepvct.engine.models.custom import CustomNetwork
from deepvct.engine.models.data import Runtime, Tensors, TrainingData
from deepvct.engine.models.pretrained import load_backbone
from deepvct.engine.models.segmenter.settings import SegmenterSettings
from deepvct.engine.models.training import built, forward, load_weights, plain, train

Planes = tuple[np.ndarray, np.ndarray]
"""(images, channels, rows, columns) of inputs, and (images, rows, columns) of classes."""
_STAGES = (("conv1", "bn1"), ("layer1",), ("layer2",), ("layer3",), ("layer4",))
_VALIDATION_BATCHES = 6
_AT_ONCE = 16


class PlaneUNet(nn.Module):
    """Four levels of two convolutions with batch normalisation and leaky ReLU, max pooling, and upsampling.

    It may work on squares of pixels that are folded into channels, which is much faster on a processor.
    """

    def __init__(self, inputs: int, classes: int, width: int, fold: int) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            for channels in (inputs, outputs):
                layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
                layers.append(nn.LeakyReLU(inplace=True))
            return nn.Sequential(*layers)

        widths, self.fold = [width * factor for factor in ((1, 2, 4, 8, 16) if fold == 1 else (1, 2, 3, 4, 4))], fold
        self.downs = nn.ModuleList(pair(fine, coarse) for fine, coarse in pairwise([inputs * fold**2, *widths]))
        self.narrows = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(pair(2 * channels, channels) for channels in widths[:-1])
        self.last = nn.Conv2d(width, classes * fold**2, 1)

    def forward(self, images: Tensor) -> Tensor:
        levels = [self.downs[0](functional.pixel_unshuffle(images, self.fold))]
        for down in self.downs[1:]:
            levels.append(down(functional.max_pool2d(levels[-1], 2, ceil_mode=True)))
        features = levels.pop()
        for narrow, up in zip(self.narrows[::-1], self.ups[::-1], strict=True):
            skip = levels.pop()
            features = up(torch.cat([skip, functional.interpolate(narrow(features), skip.shape[2:])], dim=1))
        return functional.pixel_shuffle(self.last(features), self.fold)


class OnResNet(nn.Module):
    """A library's network, whose first stages may be frozen. The inputs are repeated to fill its three colours."""

    def __init__(self, spec: SegmenterSettings, classes: int) -> None:
        super().__init__()
        if spec.network == "deeplabv3+":
            import segmentation_models_pytorch as smp

            self.whole = smp.DeepLabV3Plus(spec.backbone, encoder_weights=None, classes=classes)
        else:
            from torchvision.models import get_model

            self.whole = get_model(f"{spec.network}_{spec.backbone}", weights_backbone=None, num_classes=classes)
        names = [name for stage in _STAGES[: spec.frozen_stages * bool(spec.weights)] for name in stage]
        self.frozen = [getattr(self.backbone, name).requires_grad_(False) for name in names]

    @property
    def backbone(self) -> nn.Module:
        return self.whole.encoder if hasattr(self.whole, "encoder") else self.whole.backbone

    def train(self, mode: bool = True) -> "OnResNet":
        super().train(mode)
        for part in self.frozen:
            part.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        output = self.whole(images.repeat(1, 3, 1, 1)[:, :3])
        return output["out"] if isinstance(output, dict) else output


def fit(spec: SegmenterSettings, data: TrainingData[Planes], classes: int) -> Tensors:
    """Train on random patches, which may seek the last class, since that is the rare one."""
    weights = spec.class_weights or (1.0,) * classes
    learn, check = _images(data.train), _images(data.validation)
    network = _network(spec, shape := np.array([len(learn[0][0]), classes]), data.runtime, data.seed)
    if data.pretrained and isinstance(network, OnResNet):
        load_backbone(network.backbone, data.pretrained)
    by_class = torch.tensor(weights, device=data.device)

    def loss_on(images: Sequence[Planes], rng: np.random.Generator) -> Tensor:
        inputs, truth = (torch.from_numpy(array).to(data.device) for array in _batch(spec, images, classes - 1, rng))
        return _loss(spec, _scores(network, inputs.float()), truth.long(), by_class)

    return train(
        spec,
        network,
        data,
        lambda step: loss_on(learn, np.random.default_rng([step, data.seed])),
        lambda: float(np.mean([loss_on(check, np.random.default_rng(k)).item() for k in range(_VALIDATION_BATCHES)])),
        {"shape": shape},
    )


def predictor(spec: SegmenterSettings, tensors: Tensors, runtime: Runtime) -> Callable[[np.ndarray], np.ndarray]:
    """From (images, channels, rows, columns) to the log of each class's probability."""
    network, device = _network(spec, tensors["shape"], runtime).eval(), runtime.device
    load_weights(network, tensors)
    mirrors = [(), (-2,)] if spec.flips and spec.network in ("unet", "custom") else [()]

    @torch.inference_mode()
    def predict(inputs: np.ndarray) -> np.ndarray:
        parts = []
        for part in torch.from_numpy(inputs).to(device).float().split(_AT_ONCE):
            scores = torch.stack([_scores(network, part.flip(axes)).flip(axes) for axes in mirrors]).mean(dim=0)
            parts.append(plain(scores.log_softmax(dim=1)))
        return np.concatenate(parts)

    return predict


def _network(spec: SegmenterSettings, shape: np.ndarray, runtime: Runtime, seed: int = 0) -> nn.Module:
    inputs, classes = shape.tolist()

    def build() -> nn.Module:
        if spec.needs_code:
            return CustomNetwork(runtime, inputs, classes, per_voxel=True)
        network: Any = (
            PlaneUNet(inputs, classes, spec.width, spec.fold) if spec.network == "unet" else OnResNet(spec, classes)
        )
        return network.to(memory_format=torch.channels_last)

    return built(build, runtime.device, seed)


def _scores(network: nn.Module, inputs: Tensor) -> Tensor:
    rows, columns = inputs.shape[2:]
    padded = functional.pad(inputs, (0, -columns % 16, 0, -rows % 16))
    return forward(network, padded.contiguous(memory_format=torch.channels_last))[..., :rows, :columns]


def _images(cases: Sequence[Planes]) -> list[Planes]:
    images = [(image.astype(np.float16), truth) for case in cases for image, truth in zip(*case, strict=True)]
    if not images:
        raise InputError("The training or validation cases hold no image to learn from. Give the phantoms lesions.")
    return images


def _batch(spec: SegmenterSettings, images: Sequence[Planes], rare: int, rng: np.random.Generator) -> Planes:
    chosen = [images[index] for index in rng.integers(len(images), size=spec.batch)]
    size = np.min([truth.shape for _, truth in chosen], axis=0).clip(max=spec.patch)
    batch = []
    for inputs, truth in chosen:
        room = truth.shape - size
        corner = rng.integers(-(size // 4), room + size // 4, endpoint=True)
        if room.any() and rng.random() < spec.on_lesions and len(places := np.argwhere(truth == rare)):
            corner = rng.choice(places) - rng.integers(size)
        box = (..., *(slice(at, at + count) for at, count in zip(np.clip(corner, 0, room), size, strict=True)))
        axes = tuple(axis for axis in (-2, -1) if rng.random() < 0.5 * spec.flips)
        batch.append((np.flip(inputs[box], axes), np.flip(truth[box], axes)))
    return np.stack([inputs for inputs, _ in batch]), np.stack([truth for _, truth in batch])


def _loss(spec: SegmenterSettings, scores: Tensor, truth: Tensor, by_class: Tensor) -> Tensor:
    """With two classes the cross-entropy is the binary one. Dice is that of the last class, over the whole batch."""
    entropy = functional.cross_entropy(scores, truth, by_class)
    if spec.loss == "cross-entropy":
        return entropy
    predicted, real = scores.softmax(dim=1)[:, -1], truth == scores.shape[1] - 1
    return 1 - (2 * (predicted * real).sum() + 1) / (predicted.sum() + real.sum() + 1) + entropy * (spec.loss != "dice")
