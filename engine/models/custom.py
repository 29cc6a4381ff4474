"""The user's own architecture, in the place of ours in a training recipe."""

import copy

from torch import Tensor, nn
from torch.nn import functional

from deepvct.engine.errors import InputError
from deepvct.engine.models.data import Runtime

_MULTIPLE = 16


class CustomNetwork(nn.Module):
    """Maps (batch, inputs, ...) to (batch, outputs, ...) if ``per_voxel``, and otherwise to (batch, outputs).

    Images whose voxels are labelled are padded to multiples of 16, which four levels of pooling need.
    """

    def __init__(self, runtime: Runtime, inputs: int, outputs: int, per_voxel: bool) -> None:
        super().__init__()
        self._name, self._outputs, self._per_voxel = runtime.name, outputs, per_voxel
        if runtime.code is None:
            raise InputError(
                "This model's architecture is the user's own code, which opening a model never runs. "
                "Name that code in a trial, and train it there."
            )
        builder = runtime.code.callable
        try:
            network = copy.deepcopy(builder) if isinstance(builder, nn.Module) else builder(inputs, outputs)
        except Exception as error:
            raise InputError(f"The network '{self._name}' could not be built: {error!r:.400}. Mend it.") from error
        if not (isinstance(network, nn.Module) and any(weight.requires_grad for weight in network.parameters())):
            raise InputError(f"The network '{self._name}' is no torch module with weights to train. Return one.")
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        shape = images.shape[2:]
        if self._per_voxel:
            images = functional.pad(images, [end for size in shape[::-1] for end in (0, -size % _MULTIPLE)])
        try:
            scores = self.network(images.contiguous())
        except Exception as error:
            raise InputError(
                f"The network '{self._name}' failed on {tuple(images.shape)}: {error!r:.400}. Mend it."
            ) from error
        wanted = (len(images), self._outputs, *(images.shape[2:] if self._per_voxel else ()))
        if (returned := tuple(getattr(scores, "shape", ()))) != wanted:
            raise InputError(f"The network '{self._name}' returned the shape {returned}. Return logits of {wanted}.")
        if type(scores.grad_fn).__name__.startswith(("Sigmoid", "Softmax")):
            raise InputError(
                f"The network '{self._name}' ends in a sigmoid or softmax. Remove that, and return logits."
            )
        return scores[(..., *map(slice, shape))] if self._per_voxel else scores
