"""The settings of the U-Net for volumes."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from deepvct.engine.models.network import CUSTOM, Network
from deepvct.engine.spec import Unused, setting

Side = Annotated[int, Field(ge=1, le=1024)]
NORMALISE = "Take each image's gain away. Otherwise the model reads absolute values, and needs calibrated images"


class UNetSettings(Network):
    ARCHITECTURE = ("network", "width", "features")

    kind: Literal["unet"] = "unet"
    network: Literal["fast", "paper", "slice", "custom"] = setting(
        "fast", "A slim 3D network that learns quickly on a CPU; the density study's; that in 2D; or your own"
    )
    width: int = setting(16, "Scales the number of channels at every level", ge=2, le=128)
    batch: int = setting(2, "Patches in a step", ge=1, le=256)
    patch: tuple[Side, Side, Side] = setting((40, 48, 48), "Planes, rows and columns of a patch", "voxels")
    loss: Literal["cross-entropy", "focal-tversky", "cross-entropy+dice"] = setting(
        "cross-entropy", "What training minimises, inside the breast"
    )
    fn_weight: float = setting(0.88, "Focal Tversky: weight of false negatives", ge=0, le=1)
    fp_weight: float = setting(0.12, "Focal Tversky: weight of false positives", ge=0, le=1)
    focal_power: float = setting(0.75, "Focal Tversky: the loss is (1 − Tversky) to this power", gt=0, le=4)
    normalise: bool = setting(True, NORMALISE, neutral=False)
    features: bool = setting(
        False, "Give your own network the fast one's six input channels, and not the standardised image", neutral=False
    )

    @property
    def reads_features(self) -> bool:
        return self.network == "fast" or (self.network == CUSTOM and self.features)

    @property
    def peak_rate(self) -> float:
        """Large steps drive a Tversky loss to call everything positive, where its gradient dies."""
        return self.learning_rate or (2e-2 if self.network == "fast" and self.loss != "focal-tversky" else 2e-3)

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.loss != "focal-tversky":
            yield Unused("fn_weight fp_weight focal_power", f"the loss is {self.loss}")
        if self.network != CUSTOM:
            yield Unused("features", f"the network '{self.network}' has its own inputs")
        if not self.reads_features:
            yield Unused("normalise", f"the network '{self.network}' always standardises its image")
