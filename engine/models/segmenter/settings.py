"""The settings of the networks that label pixels."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from deepvct.engine.models.network import CUSTOM, BackboneNetwork
from deepvct.engine.spec import Unused, setting


class SegmenterSettings(BackboneNetwork):
    ARCHITECTURE = ("network", "width", "fold", "backbone")

    kind: Literal["segmenter"] = "segmenter"
    network: Literal["unet", "fcn", "deeplabv3", "deeplabv3+", "custom"] = setting(
        "unet", "The architecture; custom is your own"
    )
    width: int = setting(16, "U-Net: channels at its first level", ge=2, le=128)
    fold: int = setting(2, "U-Net: work on squares of this many pixels a side; 1 is the studies' network", ge=1, le=4)
    backbone: Literal["resnet50", "resnet101"] = setting("resnet50", "Of FCN and DeepLab")
    frozen_stages: int = setting(4, "With weights: how many of the backbone's five stages stay as they are", ge=0, le=5)
    batch: int = setting(8, "Images in a step", ge=2, le=256)
    patch: int = setting(128, "Learn on squares of at most this side", "pixels", ge=32, le=4096)
    on_lesions: float = setting(0.5, "Fraction of those squares that are placed on a lesion", ge=0, le=1)
    loss: Literal["cross-entropy", "dice", "cross-entropy+dice"] = setting(
        "cross-entropy", "With two classes the cross-entropy is the binary one. Dice is that of the lesions"
    )
    class_weights: tuple[PositiveFloat, ...] | None = setting(None, "Of the cross-entropy, one for each class")

    @model_validator(mode="after")
    def _has_backbone(self) -> Self:
        if self.weights and self.network in ("unet", CUSTOM):
            raise ValueError("this network has no backbone to take weights. Leave them out, or choose another network.")
        if self.fold == 3:
            raise ValueError("fold is 1, 2 or 4. Change it.")
        return self

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        unused = {"unet": "backbone", CUSTOM: "backbone fold"}.get(self.network, "width fold")
        yield Unused(unused, f"the network is {self.network}")
        if not self.weights:
            yield Unused("frozen_stages", "there are no pretrained weights")
        if self.loss == "dice":
            yield Unused("class_weights", "the loss is dice")
