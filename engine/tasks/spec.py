"""The settings of each task."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from deepvct.engine.spec import Spec, Unused, setting

if TYPE_CHECKING:
    from deepvct.engine.imaging.spec import Exposure
    from deepvct.engine.phantoms.spec import PhantomSpec

_WHOLE_GRID = "reconstruction.slab_mm reconstruction.planes reconstruction.scored_spacing_mm reconstruction.pixels"
Span = tuple[float, float]


class TaskSettings(Spec):
    IS_STUDY: ClassVar = True
    MODELS: ClassVar[Mapping[str, Mapping[str, Any]]]
    """Those of a trial that names none."""
    KINDS: ClassVar[tuple[str, ...]]
    """Of the models that it takes."""
    SCORING: ClassVar[tuple[str, ...]] = ()
    """The settings that shape no sample."""
    SCANNERS: ClassVar[tuple[str, ...]] = ("tomosynthesis",)
    IS_CROSS_VALIDATED: ClassVar = False
    """Whether every case is a test case, so that training and validation cases would go unused."""

    IGNORES: ClassVar = ""
    """The keys of an arm that it never reads, parted by spaces."""
    SIMULATING: ClassVar = ""
    IMPORTING: ClassVar = ""
    """The keys of its own settings that bear only on simulated cases, and only on images from files."""
    IMAGES_USE: ClassVar = ""
    """The keys of an arm that it still reads for a folder of images."""
    ONE_VIEW: ClassVar = False
    """Whether only the central view is simulated."""

    kind: str

    def unused_in(self, exposure: "Exposure", phantom: "PhantomSpec", scanner: str) -> Iterator[Unused]:
        """What has no effect on this task in one simulated arm, by its key in the trial."""
        yield Unused(self.IGNORES, f"the {self.kind} task does not read it")

    def shaping(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(self.SCORING))


class Density(TaskSettings):
    """Find the dense tissue in a tomosynthesis volume, voxel by voxel."""

    IS_STUDY: ClassVar = False
    MODELS: ClassVar = {kind: {"kind": kind} for kind in ("unet", "threshold", "position-prior")}
    KINDS: ClassVar = (*MODELS, "best-of", "trained", "onnx", "python", "predictions", "densities")
    SCORING: ClassVar = ("weights_from", "fn_weight", "fp_weight")
    # The networks straighten the planes along the rays, so they need the source's place.
    IMAGES_USE: ClassVar = (
        f"{_WHOLE_GRID} reconstruction.pixel_mm reconstruction.plane_spacing_mm "
        "system.name system.source_height_mm system.support_height_mm system.path"
    )

    kind: Literal["density"] = "density"
    weights_from: Literal["given", "cohort", "case"] = setting(
        "given", "Tversky's weights: those below, or 1 − p and p for the test cohort's or each case's prevalence p"
    )
    fn_weight: float = setting(0.88, "Weight of false negatives in the Tversky index", ge=0, le=1)
    fp_weight: float = setting(0.12, "Weight of false positives in the Tversky index", ge=0, le=1)

    def unused(self) -> Iterator[Unused]:
        if self.weights_from != "given":
            yield Unused("fn_weight fp_weight", f"task.weights_from is {self.weights_from}")


class RiskMap(TaskSettings):
    """Label each pixel of a scan's central projection by the riskiest tissue on its ray."""

    MODELS: ClassVar = {"unet": {"kind": "segmenter"}, "position-prior": {"kind": "position-prior"}}
    KINDS: ClassVar = ("segmenter", "position-prior")
    SCANNERS: ClassVar = ("tomosynthesis", "mammography")
    IGNORES: ClassVar = "reconstruction"
    SIMULATING: ClassVar = "task.least_mm"
    ONE_VIEW: ClassVar = True

    kind: Literal["risk-map"] = "risk-map"
    pixel_mm: float = setting(0.5, "The projection is binned to about this", "mm", ge=0.05, le=5)
    least_mm: float = setting(0.2, "A ray meets a tissue if it passes through this much of it", "mm", gt=0, le=50)


class LesionRoi(TaskSettings):
    """Outline tumours in small slices of a tomosynthesis volume."""

    MODELS: ClassVar = {"unet": {"kind": "segmenter"}}
    KINDS: ClassVar = ("segmenter",)
    IGNORES: ClassVar = _WHOLE_GRID
    SIMULATING: ClassVar = "task.side task.planes task.off_centre"

    kind: Literal["lesion-roi"] = "lesion-roi"
    side: int = setting(109, "Side of a volume of interest, in the reconstruction's pixels", ge=16, le=512)
    planes: int = setting(10, "Its planes, each of which is a slice", ge=1, le=64)
    resized: int = setting(128, "Side of a slice as the models see it", "pixels", ge=32, le=512)
    off_centre: float = setting(0.2, "How far a tumour may lie from the middle, as a share of each side", ge=0, le=0.5)


class LesionCt(TaskSettings):
    """Segment masses in breast CT, and classify them from their features by cross-validation."""

    MODELS: ClassVar = {"gaussian-7": {"kind": "rgi"}, "true-mask": {"kind": "true-mask"}}
    KINDS: ClassVar = ("rgi", "true-mask")
    SCORING: ClassVar = ("folds", "repeats", "most_features")
    SCANNERS: ClassVar = ("CT",)
    IS_CROSS_VALIDATED: ClassVar = True
    IGNORES: ClassVar = _WHOLE_GRID
    IMPORTING: ClassVar = "task.label"

    kind: Literal["lesion-ct"] = "lesion-ct"
    side_mm: float = setting(
        35.0, "Side of the volume around a seed; also the width of an image with no pixel size", "mm", ge=5, le=100
    )
    label: str = setting("malignant", "For your own images: the table's column that is 1 or yes for malignant")
    folds: int = setting(10, "Of the cross-validation, which keeps a scan's lesions together", ge=2, le=50)
    repeats: int = setting(5, "How many times the folds are drawn, for the out-of-fold AUC", ge=1, le=100)
    most_features: int = setting(4, "The sequential selection stops at this many, or when none helps", ge=1, le=23)


class Acr(TaskSettings):
    """Score the 16 objects of the ACR phantom, and filter the clear passes and fails."""

    MODELS: ClassVar = {"network": {"kind": "classifier"}, "exposure-prior": {"kind": "exposure-prior"}}
    KINDS: ClassVar = ("classifier", "exposure-prior")
    SCORING: ClassVar = ("scores", "search")
    SCANNERS: ClassVar = ("mammography",)
    IGNORES: ClassVar = "phantom reconstruction exposure.mgd_mgy exposure.dose_to system.aec"
    SIMULATING: ClassVar = "task.kvp task.mas task.faulty task.tilt_deg task.with_disc"

    kind: Literal["acr"] = "acr"
    kvp: Span = setting((22, 32), "Each image's whole kVp is drawn between these, unless the exposure gives it", "kV")
    mas: Span = setting((60, 220), "And its mAs", "mAs")
    faulty: float = setting(0.6, "Share of the images with low dose, blur, added noise or no grid", ge=0, le=1)
    tilt_deg: float = setting(4.0, "The phantom is turned by up to this, beside quarter turns", "°", ge=0, le=8)
    with_disc: float = setting(0.5, "Share of the images with the acrylic disc", ge=0, le=1)
    scores: str | None = setting(None, "A CSV file of readers' scores, which replace the model observer's")
    search: bool = setting(True, "Choose the filter's thresholds on the validation images; otherwise take the study's")

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if not (20 <= self.kvp[0] <= self.kvp[1] <= 49 and 0 < self.mas[0] <= self.mas[1]):
            raise ValueError("kvp and mas are each [low, high], with kvp from 20 to 49 and mas above 0. Change them.")
        return self

    def unused_in(self, exposure: "Exposure", phantom: "PhantomSpec", scanner: str) -> Iterator[Unused]:
        yield from super().unused_in(exposure, phantom, scanner)
        for name in ("kvp", "mas"):
            if getattr(exposure, name):
                yield Unused(f"task.{name}", f"exposure.{name} fixes it")


class Detection(TaskSettings):
    """Tell regions that hold a lesion from the same regions without it, by model observers."""

    MODELS: ClassVar = {"hotelling": {"kind": "observer", "seeds": 3}}
    KINDS: ClassVar = ("observer",)
    SCANNERS: ClassVar = ("tomosynthesis", "mammography")
    IGNORES: ClassVar = f"{_WHOLE_GRID} reconstruction.pixel_mm"

    kind: Literal["detection"] = "detection"
    mass_mm: float = setting(14.0, "Side of a region around a mass", "mm", ge=2, le=50)
    cluster_mm: float = setting(7.0, "Side of a region around a cluster", "mm", ge=2, le=50)
    side: int = setting(64, "Side of every region", "pixels", ge=16, le=256)
    planes: int = setting(7, "Planes of a region in a tomosynthesis volume", ge=1, le=31)
    inserted: bool = setting(True, "Switch off for a null trial, in which neither of two regions holds its lesion")

    def unused_in(self, exposure: "Exposure", phantom: "PhantomSpec", scanner: str) -> Iterator[Unused]:
        yield from super().unused_in(exposure, phantom, scanner)
        for key, name in (("task.mass_mm", "masses"), ("task.cluster_mm", "calcifications")):
            if getattr(phantom, name) is None:
                yield Unused(key, f"the phantom has no {name}")
        if scanner == "mammography":
            yield Unused("task.planes", "a mammogram has one plane", may_be_set=True)


def _with_kind(data: Any) -> Any:
    if isinstance(data, str):
        return {"kind": data.lower()}
    return {"kind": "density", **data} if isinstance(data, Mapping) else data


_Kinds = Density | RiskMap | LesionRoi | LesionCt | Acr | Detection
TaskSpec = Annotated[_Kinds, Field(discriminator="kind"), BeforeValidator(_with_kind)]
TASK_KINDS: dict[str, type[TaskSettings]] = {kind.model_fields["kind"].default: kind for kind in get_args(_Kinds)}
