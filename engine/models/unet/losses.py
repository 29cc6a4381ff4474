"""What training minimises. Only voxels inside the breast count."""

from torch import Tensor
from torch.nn import functional

from deepvct.engine.models.unet.settings import UNetSettings


def loss_of(spec: UNetSettings, log_odds: Tensor, truth: Tensor, inside: Tensor) -> Tensor:
    if spec.loss == "focal-tversky":
        index = soft_tversky(log_odds, truth, inside, spec.fn_weight, spec.fp_weight)
        return (1 - index).clamp_min(1e-6) ** spec.focal_power
    total = functional.binary_cross_entropy_with_logits(log_odds, truth, inside, reduction="sum")
    entropy = total / inside.sum().clamp_min(1)
    return entropy if spec.loss == "cross-entropy" else entropy + 1 - soft_tversky(log_odds, truth, inside, 0.5, 0.5)


def soft_tversky(log_odds: Tensor, truth: Tensor, inside: Tensor, fn_weight: float, fp_weight: float) -> Tensor:
    """The Tversky index of a whole batch, with probabilities in place of labels, and one added voxel that is right."""
    called, truth = log_odds.sigmoid() * inside, truth * inside
    tp = (called * truth).sum()
    return (tp + 1) / (tp + 1 + fn_weight * (truth.sum() - tp) + fp_weight * (called.sum() - tp))
