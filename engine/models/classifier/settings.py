"""The settings of the networks that grade small images."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import model_validator

from deepvct.engine.models.network import CUSTOM, BackboneNetwork
from deepvct.engine.spec import Unused, setting


class ClassifierSettings(BackboneNetwork):
    ARCHITECTURE = ("network", "width", "shared")

    kind: Literal["classifier"] = "classifier"
    network: Literal["small", "vgg16", "resnet50", "mobilenet", "custom"] = setting(
        "small", "The architecture; custom is your own"
    )
    width: int = setting(16, "Of the small network's first layer", ge=2, le=128)
    batch: int = setting(32, "Crops in a step", ge=2, le=256)
    dropout: float = setting(0.2, "Before the last layer", ge=0, le=0.9)
    shared: bool = setting(True, "The binary and the three-class answer share a network; the study had one for each")

    @model_validator(mode="after")
    def _has_backbone(self) -> Self:
        if self.weights and self.network in ("small", CUSTOM):
            raise ValueError("this network takes no weights. Leave them out, or choose another network.")
        return self

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.needs_code:
            yield Unused("dropout shared", "your own code builds the network")
        elif self.network != "small":
            yield Unused("width", f"the network is {self.network}")
