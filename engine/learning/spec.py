"""The settings of the models on trial."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from deepvct.engine.spec import Labels, Spec, Unused, setting

Side = Annotated[int, Field(ge=1, le=1024)]
Output = Literal["auto", "mask", "probability", "log-odds", "score"]
_NORMALISE = "Take each image's gain away. Otherwise the model reads absolute values, and needs calibrated images"


class Entry(Spec):
    """What every model on trial has."""

    PLACING: ClassVar = {"within", "train_on", "init_from", "retrain_on", "seeds", "sweep", "learns_from"}
    """The settings that say where a model is trained and tested, and not what it learns there."""

    within: dict[str, Any] = setting({}, "Keep to the arms with these levels: {factor: level}, or a list of levels")


class Learner(Entry):
    train_on: str | None = setting(None, "The one arm to train on, for a test on all; by default each arm has its own")


class Threshold(Learner):
    """A baseline: the best threshold on the smoothed image, with or without its ramp, less the cohort's mean."""

    kind: Literal["threshold"] = "threshold"
    normalise: bool = setting(True, _NORMALISE)


class PositionPrior(Learner):
    """A baseline that never sees the image: how often each place within the outline was positive in training."""

    kind: Literal["position-prior"] = "position-prior"


class Network(Learner):
    """How any network is trained."""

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

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or (1e-2 if self.optimiser == "muon" else 1e-3)


class UNet(Network):
    """A U-Net for volumes, trained on random patches."""

    kind: Literal["unet"] = "unet"
    network: Literal["fast", "paper", "slice"] = setting(
        "fast", "A slim 3D network that learns quickly on a CPU; the density study's; or that in 2D, plane by plane"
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
    normalise: bool = setting(True, _NORMALISE)
    init_from: str | None = setting(None, "Fine-tune: start from the weights of this model, seed by seed")
    retrain_on: Literal["all", "same", "other"] = setting(
        "all", "With init_from: keep to the arms with the levels that its model learnt on, or to the others"
    )

    @property
    def peak_rate(self) -> float:
        """Large steps drive a Tversky loss to call everything positive, where its gradient dies."""
        return self.learning_rate or (2e-2 if self.network == "fast" and self.loss != "focal-tversky" else 2e-3)

    def unused(self) -> Iterator[Unused]:
        if self.loss != "focal-tversky":
            yield Unused("fn_weight fp_weight focal_power", f"the loss is {self.loss}")
        if self.network != "fast":
            yield Unused("normalise", f"the network '{self.network}' always standardises its image")


class StudyNetwork(Network):
    """What the networks of studies share."""

    weights: str | None = setting(
        None, "Pretrained weights: owner/model on the Hugging Face hub, or the path of a safetensors file or its folder"
    )
    learns_from: Literal["all", "simulated", "files"] = setting("all", "In a cohort of both: its training cases")
    sweep: dict[str, Any] = setting({}, "Lists of values for its settings. Each combination is a model: NAME-1, and on")


class Segmenter(StudyNetwork):
    """A network that labels the pixels of 2D images."""

    kind: Literal["segmenter"] = "segmenter"
    network: Literal["unet", "fcn", "deeplabv3", "deeplabv3+"] = setting("unet", "The architecture")
    width: int = setting(16, "U-Net: channels at its first level", ge=2, le=128)
    fold: int = setting(2, "U-Net: work on squares of this many pixels a side; 1 is the studies' network", ge=1, le=4)
    backbone: Literal["resnet50", "resnet101"] = setting("resnet50", "Of FCN and DeepLab")
    frozen_stages: int = setting(4, "With weights: how many of the backbone's five stages stay as they are", ge=0, le=5)
    batch: int = setting(8, "Images in a step", ge=2, le=256)
    patch: int = setting(128, "Learn on squares of at most this side", "pixels", ge=32, le=4096)
    on_lesions: float = setting(0.5, "Share of those squares that are placed on a lesion", ge=0, le=1)
    loss: Literal["cross-entropy", "dice", "cross-entropy+dice"] = setting(
        "cross-entropy", "With two classes the cross-entropy is the binary one. Dice is that of the lesions"
    )
    class_weights: tuple[PositiveFloat, ...] | None = setting(None, "Of the cross-entropy, one for each class")

    @model_validator(mode="after")
    def _has_backbone(self) -> Self:
        if self.weights and self.network == "unet":
            raise ValueError("the U-Net has no backbone to take weights. Leave them out, or choose another network.")
        if self.fold == 3:
            raise ValueError("fold is 1, 2 or 4. Change it.")
        return self

    def unused(self) -> Iterator[Unused]:
        yield Unused("backbone" if self.network == "unet" else "width fold", f"the network is {self.network}")
        if not self.weights:
            yield Unused("frozen_stages", "there are no pretrained weights")
        if self.loss == "dice":
            yield Unused("class_weights", "the loss is dice")


class Classifier(StudyNetwork):
    """A network that grades a crop, one for each kind of object."""

    kind: Literal["classifier"] = "classifier"
    network: Literal["small", "vgg16", "resnet50", "mobilenet"] = setting("small", "The architecture")
    width: int = setting(16, "Of the small network's first layer", ge=2, le=128)
    batch: int = setting(32, "Crops in a step", ge=2, le=256)
    dropout: float = setting(0.2, "Before the last layer", ge=0, le=0.9)
    shared: bool = setting(True, "The binary and the three-class answer share a network; the study had one for each")

    @model_validator(mode="after")
    def _has_backbone(self) -> Self:
        if self.weights and self.network == "small":
            raise ValueError("the small network takes no weights. Leave them out, or choose another network.")
        return self

    def unused(self) -> Iterator[Unused]:
        if self.network != "small":
            yield Unused("width", f"the network is {self.network}")


class ExposurePrior(Learner):
    """A baseline that never sees the image: a logistic regression on an object's place, the kVp and the mAs."""

    kind: Literal["exposure-prior"] = "exposure-prior"


class Rgi(Entry):
    """Segmentation by the radial gradient index, from a seed point (Kupinski and Giger 1998)."""

    kind: Literal["rgi"] = "rgi"
    weight: Literal["gaussian", "cube", "cone"] = setting("gaussian", "What the image is multiplied by")
    width_mm: float = setting(7.0, "The standard deviation of the Gaussian or the cube", "mm", ge=0.5, le=100)

    def unused(self) -> Iterator[Unused]:
        if self.weight == "cone":
            yield Unused("width_mm", "the cone's width follows task.side_mm")


class TrueMask(Entry):
    """The lesion's true outline, which only a simulation can give."""

    kind: Literal["true-mask"] = "true-mask"


class Observer(Learner):
    """A model observer. Each seed is a reader, who learns from a share of the training phantoms that is its own."""

    kind: Literal["observer"] = "observer"
    lesion: Literal["mass", "calcifications"] = setting("mass", "What it looks for")
    method: Literal["hotelling", "npwe", "network"] = setting(
        "hotelling", "Channelised Hotelling; non-prewhitening with an eye filter; or a small network"
    )
    channels: Literal["laguerre-gauss", "gabor"] = setting("laguerre-gauss", "Of the Hotelling observer")
    in_3d: bool = setting(True, "In a volume, read all of a region's planes; otherwise the middle one")
    width_mm: float | None = setting(
        None, "Of the channels, or the eye filter's best period; by default to suit the lesion", "mm", ge=0.05, le=50
    )
    steps: int = setting(300, "Of the network's training", ge=1, le=10**6)
    seeds: int = setting(5, "Readers", ge=1, le=30)

    def unused(self) -> Iterator[Unused]:
        others = {"hotelling": "steps", "npwe": "channels steps", "network": "channels width_mm"}
        yield Unused(others[self.method], f"the method is {self.method}")


class BestOf(Entry):
    """Of other models and the arms that they learnt on, the one with the best validation Dice, tested as it is."""

    kind: Literal["best-of"] = "best-of"
    best_of: tuple[str, ...] = setting(..., "The names of the models to choose from", min_length=1)

    @field_validator("best_of", mode="before")
    @classmethod
    def _one_or_many(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names


class Trained(Entry):
    """A model from an earlier run, with the threshold that it had there."""

    kind: Literal["trained"] = "trained"
    path: str = setting(..., "A folder under a run's models/", min_length=1)


class Outsider(Entry):
    """Somebody's own model, which labels voxels."""

    output: Output = setting(
        "auto", "What it gives. auto takes 0 and one other value as a mask, 0 to 1 as a probability, and else a score"
    )
    threshold: float | None = setting(
        None, "Probability to call positive; by default the best on the validation cases, or else 0.5", gt=0, lt=1
    )

    def unused(self) -> Iterator[Unused]:
        if self.output == "mask":
            yield Unused("threshold", "a mask is scored as it is")


class Onnx(Outsider):
    """Your own network as an ONNX file, which takes (1, 1, z, y, x), or planes as (n, 1, y, x)."""

    kind: Literal["onnx"] = "onnx"
    path: str = setting(..., "The file", min_length=1)


class Python(Outsider):
    """Your own function or torch module. Code that a trial names runs only with your consent."""

    kind: Literal["python"] = "python"
    path: str | None = setting(None, "The Python file; left out for an object that a script passes to engine.run")
    function: str = setting("predict", "Its name in that file", pattern=r"^[^\W\d]\w*$")

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.path is None:
            yield Unused("function", "no path names a file", may_be_set=True)


class Predictions(Outsider):
    """Masks or probabilities that were made elsewhere for the exported cases, each named as its case."""

    kind: Literal["predictions"] = "predictions"
    path: str = setting(..., "Their folder; with several arms it has a folder for each, as the export", min_length=1)
    label: Labels = setting(None, "For files of several labels, segments or layers: the numbers or names that count")


class Densities(Entry):
    """A product that returns one density for each exported case."""

    kind: Literal["densities"] = "densities"
    path: str = setting(..., "A table with the columns case and density, and arm if there are several", min_length=1)
    column: str = setting("density", "The column of densities", min_length=1)
    unit: Literal["auto", "percent", "share"] = setting("auto", "auto goes by a % sign, or else by values over 1")
    against: Literal["prevalence", "dense_share", "gland_share"] = setting(
        "prevalence", "The truth: dense voxels in the scored slab, or dense tissue or gland in the whole phantom"
    )


def kind_named(data: Any) -> Any:
    """The kind that a model's plain data gives, or implies."""
    if not isinstance(data, Mapping):
        return None
    kind = data.get("kind", "best-of" if "best_of" in data else "unet" if "init_from" in data else None)
    return kind.lower() if isinstance(kind, str) else kind


def _with_kind(data: Any) -> Any:
    return {**data, "kind": kind} if (kind := kind_named(data)) else data


_ForDensity = UNet | Threshold | PositionPrior | BestOf | Trained | Onnx | Python | Predictions | Densities
_Kinds = _ForDensity | Segmenter | Classifier | ExposurePrior | Rgi | TrueMask | Observer
ModelSpec = Annotated[_Kinds, Field(discriminator="kind"), BeforeValidator(_with_kind)]
MODEL_KINDS: dict[str, type[Entry]] = {kind.model_fields["kind"].default: kind for kind in get_args(_Kinds)}
