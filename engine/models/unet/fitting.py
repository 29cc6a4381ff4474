"""Training a U-Net, and applying it to volumes of any size."""

import functools
import math
from itertools import product

import numpy as np
import torch

from deepvct.engine.formats.files import remove
from deepvct.engine.models.breast_volume import BreastVolume, LabelledVolume, VolumePredictor
from deepvct.engine.models.data import Runtime, Tensors, TrainingData, under
from deepvct.engine.models.training import built, forward, load_weights, plain, train
from deepvct.engine.models.unet.inputs import count_inputs, fit_inputs, network_inputs, on_own_grid, training_stack
from deepvct.engine.models.unet.losses import loss_of
from deepvct.engine.models.unet.networks import build_network
from deepvct.engine.models.unet.patches import Patches
from deepvct.engine.models.unet.settings import UNetSettings

_VALIDATION_BATCHES = 12
_TILE = (288, 128)


def fit(spec: UNetSettings, data: TrainingData[LabelledVolume]) -> Tensors:
    network = built(lambda: build_network(spec, count_inputs(spec), data.runtime), data.device, data.seed)
    inputs = under("inputs", data.checkpoint) if data.checkpoint else fit_inputs(spec, data)
    prepare = functools.partial(training_stack, spec, inputs)
    # Trainings whose inputs are prepared alike share them.
    scratch = data.scratch / (f"features-{spec.normalise}" if spec.reads_features else "standardised")
    for folder in set(data.scratch.iterdir()) - {scratch}:
        remove(folder)
    scratch.mkdir(exist_ok=True)
    validation = Patches(spec, data.validation[:4], prepare, 0, scratch / "validation")
    held_out = [validation.batch(step) for step in range(_VALIDATION_BATCHES)]
    patches = Patches(spec, data.train, prepare, data.seed, scratch / "train")

    def loss_on(batch: np.ndarray) -> torch.Tensor:
        stack = torch.from_numpy(batch).to(data.device).float()
        return loss_of(spec, forward(network, stack[:, :-2]), stack[:, -2], stack[:, -1])

    return train(
        spec,
        network,
        data,
        lambda step: loss_on(patches.batch(step)),
        lambda: float(np.mean([loss_on(batch).item() for batch in held_out])),
        {f"inputs.{name}": value for name, value in inputs.items()},
    )


def predictor(spec: UNetSettings, tensors: Tensors, runtime: Runtime) -> VolumePredictor:
    device = runtime.device
    network = built(lambda: build_network(spec, count_inputs(spec), runtime), device).eval()
    load_weights(network, tensors)

    def averaged(inputs: torch.Tensor) -> torch.Tensor:
        """A network that learnt on mirrored patches is asked about mirrored ones too."""
        mirrors = [(), (-3,), (-2, -1), (-3, -2, -1)] if spec.flips else [()]
        return torch.stack([forward(network, inputs.flip(axes)).flip(axes) for axes in mirrors]).mean(dim=0)

    @torch.inference_mode()
    def predict(volume: BreastVolume) -> np.ndarray:
        """Tiles are as deep as the training patches, and overlap by a quarter, with more weight to their middles."""
        inputs = torch.from_numpy(network_inputs(spec, under("inputs", tensors), volume)).to(device)
        shape = tuple(inputs.shape[1:])
        tile = np.minimum((spec.patch[0], *(_TILE if spec.network == "fast" else spec.patch[1:])), shape)
        ramps = np.ix_(*(np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1)) for size in tile))
        weight = torch.from_numpy(math.prod(ramps)).to(device).float()
        total, weights = torch.zeros((2, *shape), device=device)
        counts = np.ceil((shape - tile) / (0.75 * tile)).astype(int) + 1
        starts = (np.linspace(0, room, count).astype(int) for room, count in zip(shape - tile, counts, strict=True))
        for corner in product(*starts):
            box = tuple(slice(first, first + size) for first, size in zip(corner, tile, strict=True))
            total[box] += weight * averaged(inputs[(None, slice(None), *box)])[0]
            weights[box] += weight
        return on_own_grid(spec, plain(total / weights), volume)

    return predict
