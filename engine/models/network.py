"""The settings that all networks share. Importing them does not load torch."""

import secrets
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from deepvct.engine.models.base import Learner
from deepvct.engine.spec import Unused, setting

CUSTOM = "custom"
"""The value of ``network`` that stands for the user's own architecture."""


class Network(Learner):
    """How any network is trained."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = ("network", "width")
    """The settings in which a fine-tuned network must agree with the one that it starts from."""

    network: str
    steps: int = setting(1800, "Training steps", ge=1, le=10**7)
    batch: int = setting(8, "Patches or images in a step", ge=1, le=256)
    optimiser: Literal["muon", "adam"] = setting("muon", "Muon learns in fewer steps; the studies used Adam")
    learning_rate: float | None = setting(None, "The step size at its peak; by default one that suits", gt=0, le=1)
    schedule: Literal["one-cycle", "constant"] = setting("one-cycle", "How the step size changes during training")
    flips: bool = setting(True, "Mirror what it learns from, at random")
    validations: int = setting(10, "How many times the validation loss is found", ge=1, le=10**4)
    patience: int | None = setting(
        None, "Stop early, after this many validations with no gain, and keep the best weights", ge=1, le=10**4
    )
    averaged: float = setting(0.0, "Average the weights over this last share of the steps", ge=0, le=1)
    seeds: int = setting(1, "How many times it is trained, each from its own seed", ge=1, le=20)
    init_from: str | None = setting(None, "Fine-tune: start from the weights of this model, seed by seed")
    retrain_on: Literal["all", "same", "other"] = setting(
        "all", "With init_from: keep to the arms with the levels that its model learnt on, or to the others"
    )
    learns_from: Literal["all", "simulated", "files"] = setting(
        "all", "In a cohort of both: its training cases", neutral="all"
    )
    sweep: dict[str, Any] = setting(
        {}, "Lists of values for its settings. Each combination is a model: NAME-1, and on", neutral={}
    )
    path: str | None = setting(None, "For the network custom: the Python file that builds it", min_length=1)
    function: str = setting(
        "build",
        "Its function from the numbers of input and output channels to a torch module",
        neutral="build",
        pattern=r"^[^\W\d]\w*$",
    )

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or (1e-2 if self.optimiser == "muon" else 1e-3)

    @property
    def needs_code(self) -> bool:
        return self.network == CUSTOM

    def fingerprint(self) -> Any:
        """Code may read anything, so a user's network is never taken from the store."""
        return secrets.token_hex(12) if self.needs_code else []

    def unused(self) -> Iterator[Unused]:
        if self.needs_code:
            yield Unused("width", "your own code builds the network")
        else:
            yield Unused("path function", f"the network is {self.network}, and not {CUSTOM}")


class BackboneNetwork(Network):
    """A network that may start from a library's pretrained backbone."""

    weights: str | None = setting(
        None, "Pretrained weights: owner/model on the Hugging Face hub, or the path of a safetensors file or its folder"
    )
