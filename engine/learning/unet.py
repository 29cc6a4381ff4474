"""Training a U-Net, and applying it to volumes of any size."""

import functools
import math
from itertools import product

import numpy as np
import torch

from deepvct.engine.learning.examples import Example, Predictor, Tensors, TrainingData, under
from deepvct.engine.learning.inputs import count_inputs, fit_inputs, network_inputs, on_own_grid, training_stack
from deepvct.engine.learning.losses import loss_of
from deepvct.engine.learning.networks import build_network
from deepvct.engine.learning.patches import Patches
from deepvct.engine.learning.spec import UNet
from deepvct.engine.learning.training import built, forward, load_weights, plain, train

_VALIDATION_BATCHES = 12
_TILE = (288, 128)


def fit(spec: UNet, training_data: TrainingData) -> Tensors:
    network = built(lambda: build_network(spec, count_inputs(spec)), training_data.device, training_data.seed)
    inputs = under("inputs", training_data.checkpoint) if training_data.checkpoint else fit_inputs(spec, training_data)
    prepare = functools.partial(training_stack, spec, inputs)
    validation = Patches(spec, training_data.validation[:4], prepare, 0, training_data.scratch / "validation")
    held_out = [validation.batch(step) for step in range(_VALIDATION_BATCHES)]
    patches = Patches(spec, training_data.train, prepare, training_data.seed, training_data.scratch / "train")

    def loss_on(batch: np.ndarray) -> torch.Tensor:
        data = torch.from_numpy(batch).to(training_data.device).float()
        return loss_of(spec, forward(network, data[:, :-2]), data[:, -2], data[:, -1])

    return train(
        spec,
        network,
        training_data,
        lambda step: loss_on(patches.batch(step)),
        lambda: float(np.mean([loss_on(batch).item() for batch in held_out])),
        {f"inputs.{name}": value for name, value in inputs.items()},
    )


def predictor(spec: UNet, tensors: Tensors, device: str) -> Predictor:
    network = built(lambda: build_network(spec, count_inputs(spec)), device).eval()
    load_weights(network, tensors)

    def averaged(inputs: torch.Tensor) -> torch.Tensor:
        """A network that learnt on mirrored patches is asked about mirrored ones too."""
        mirrors = [(), (-3,), (-2, -1), (-3, -2, -1)] if spec.flips else [()]
        return torch.stack([forward(network, inputs.flip(axes)).flip(axes) for axes in mirrors]).mean(dim=0)

    @torch.inference_mode()
    def predict(example: Example) -> np.ndarray:
        """Tiles are as deep as the training patches, and overlap by a quarter, with more weight to their middles."""
        inputs = torch.from_numpy(network_inputs(spec, under("inputs", tensors), example)).to(device)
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
        return on_own_grid(spec, plain(total / weights), example)

    return predict
