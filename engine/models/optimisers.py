"""How the weights move."""

import math

import torch
from torch import Tensor, nn

from deepvct.engine.models.network import Network

_MOMENTUM = 0.9
_DECAY = 0.2
_WARM_UP = 0.05


def learning_rate_at(spec: Network, step: int) -> float:
    peak = spec.peak_rate
    fraction = (step + 0.5) / spec.steps
    return peak if spec.schedule == "constant" else peak * min(fraction / _WARM_UP, (1 - fraction) / (1 - _WARM_UP))


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made orthogonal, so that a layer learns along all its directions (Jordan 2024).

    The update is scaled to the size of Adam's, so that the two share one step size (Liu et al. 2025).
    """

    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__(weights, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:  # A user's network may hold layers that it does not use.
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = _orthogonal(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * _DECAY)
            weight.sub_(update.view(weight.shape), alpha=group["lr"] * 0.2 * math.sqrt(max(update.shape)))


def _orthogonal(matrix: Tensor) -> Tensor:
    """Bring every singular value near to 1, by five Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def build_optimisers(spec: Network, network: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon takes only the filters; biases, scales and layers of one tap are always Adam's."""
    filters: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for weight in (weight for weight in network.parameters() if weight.requires_grad):
        is_filter = spec.optimiser == "muon" and weight.ndim > 3 and math.prod(weight.shape[2:]) > 1
        (filters if is_filter else others).append(weight)
    return [*([torch.optim.Adam(others, fused=True)] if others else []), *([Muon(filters)] if filters else [])]
