"""The loop that trains every network. It can be stopped at any step, and goes on to the same weights."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from deepvct.engine.errors import DeepVctError
from deepvct.engine.models.data import Tensors, TrainingData, prefixed, under
from deepvct.engine.models.network import Network
from deepvct.engine.models.optimisers import build_optimisers, learning_rate_at
from deepvct.engine.progress import Progress

CHECKPOINT_SECONDS = 20.0


def built(build: Callable[[], nn.Module], device: str, seed: int = 0) -> nn.Module:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeepVctError("This build of torch cannot use the GPU. Install its CUDA build, or choose --device cpu.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build().to(device)


def train(
    spec: Network,
    network: nn.Module,
    data: TrainingData[Any],
    loss_at: Callable[[int], torch.Tensor],
    validation_loss: Callable[[], float],
    extras: Tensors | None = None,
) -> Tensors:
    """The weights under ``network``, with the ``extras``. ``history`` has each step's loss and validation loss or NaN.

    With patience the weights are those of the best validation loss, and with averaging their mean over the last steps.
    """
    optimisers, checkpoint = build_optimisers(spec, network), data.checkpoint or {}
    history, kept = checkpoint["history"].tolist() if checkpoint else [], under("kept", checkpoint)
    if start := checkpoint or data.start:
        load_weights(network, start)
    _load_optimisers(optimisers, checkpoint)
    first_averaged = round(spec.steps * (1 - spec.averaged))

    def with_extras(weights: Tensors) -> Tensors:
        return prefixed("network", weights) | (extras or {}) | {"history": np.array(history)}

    progress, saved = Progress(data.listener, data.stage, spec.steps, len(history)), time.monotonic()
    while (step := len(history)) < spec.steps and not (spec.patience and _since_best(history) >= spec.patience):
        network.train().zero_grad()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(data.seed + step)  # For dropout.
            loss = loss_at(step)
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate_at(spec, step)
            optimiser.step()
        losses = {"loss": loss.item()}
        if is_checked := (spec.steps - 1 - step) % math.ceil(spec.steps / spec.validations) == 0:
            with torch.no_grad():
                network.eval()
                losses["validation loss"] = validation_loss()
        if not np.isfinite(list(losses.values())).all():
            raise DeepVctError(
                f"{data.stage} stopped: the loss became NaN or infinite at step {step + 1}. "
                "Lower the model's learning_rate."
            )
        history.append([losses["loss"], losses.get("validation loss", math.nan)])
        if step >= first_averaged:
            kept = _running_mean(kept, _weights(network), step - first_averaged + 1)
        elif spec.patience and is_checked and not _since_best(history):
            kept = _weights(network)
        if time.monotonic() - saved > CHECKPOINT_SECONDS:
            data.save_checkpoint(with_extras(_weights(network)) | prefixed("kept", kept) | _optimiser_state(optimisers))
            saved = time.monotonic()
        progress.advance(**losses)
    return with_extras(kept or _weights(network))


def forward(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """In mixed precision on a GPU that has bfloat16, which needs no scaling of the loss."""
    mixed = inputs.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=mixed):
        return network(inputs).float()


def plain(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy().copy()


def load_weights(network: nn.Module, tensors: Tensors) -> None:
    network.load_state_dict({name: torch.tensor(value) for name, value in under("network", tensors).items()})


def _weights(network: nn.Module) -> Tensors:
    return {name: plain(value) for name, value in network.state_dict().items()}


def _running_mean(mean: Tensors, weights: Tensors, count: int) -> Tensors:
    """The statistics of batch normalisation are averaged too; its counters are not."""
    return {
        name: mean[name] + (value - mean[name]) / count if count > 1 and value.dtype.kind == "f" else value
        for name, value in weights.items()
    }


def _since_best(history: list[list[float]]) -> int:
    checks = [loss for _, loss in history if not math.isnan(loss)]
    return len(checks) - 1 - int(np.argmin(checks)) if checks else 0


def _optimiser_state(optimisers: list[torch.optim.Optimizer]) -> Tensors:
    return {
        f"optimiser.{number}.{index}.{name}": plain(value)
        for number, optimiser in enumerate(optimisers)
        for index, weight in enumerate(optimiser.param_groups[0]["params"])
        for name, value in optimiser.state[weight].items()
    }


def _load_optimisers(optimisers: list[torch.optim.Optimizer], tensors: Tensors) -> None:
    for number, optimiser in enumerate(optimisers):
        for index, weight in enumerate(optimiser.param_groups[0]["params"]):
            for name, value in under(f"optimiser.{number}.{index}", tensors).items():
                # The fused step takes the moments to lie in memory as the weight does.
                place = torch.empty_like(weight) if value.ndim else torch.empty((), device=weight.device)
                optimiser.state[weight][name] = place.copy_(torch.tensor(value))
