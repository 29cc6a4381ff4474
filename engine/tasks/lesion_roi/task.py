"""The lesion-roi task: outline tumours in small slices of a tomosynthesis volume."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from deepvct.engine.analysis.resizing import resized
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import SampleSize, Setup
from deepvct.engine.models.data import OutputSpec
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.spec import setting
from deepvct.engine.tasks.base import WHOLE_GRID, CaseFiles, CaseScore, Evaluation, OperatingPoint, Prediction, Sample
from deepvct.engine.tasks.findings import Findings, Metric, View
from deepvct.engine.tasks.segmentation import AUC, SegmentationTask, with_labels
from deepvct.engine.volume import Grid, Volume, resampled

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Row
    from deepvct.engine.tasks.acquisition import Acquisition

_ACROSS_PLANES = 0.75
"""Of how far a tumour may lie off centre within a plane."""
_F1 = Metric("dice", "F1", "2 TP / (2 TP + FP + FN), over a tumour's slices", headline=True)


class LesionRoi(SegmentationTask):
    """Outline tumours in small slices of a tomosynthesis volume."""

    OUTPUT = OutputSpec(classes=("background", "tumour"), unit="grey levels from 0 to 255")
    METRICS = (
        Metric("f1", "F1", "2 TP / (2 TP + FP + FN), over a phantom's slices that hold tumour", headline=True),
        Metric("iou", "IoU", "TP / (TP + FP + FN), on the same slices", headline=True),
        Metric("precision", "Precision", "TP / (TP + FP), and 0 if nothing is called", headline=True),
        Metric("recall", "Recall", "TP / (TP + FN)", headline=True),
        Metric("f1_slices", "F1 a slice", "The mean of each such slice's own F1, in which small sections weigh alike"),
        Metric("false_slices", "Empty slices marked", "Fraction of the slices without tumour that have a call", False),
        Metric("false_pixels", "False pixels", "Mean number in a slice without tumour", False, bounds=(0, 512**2)),
    )
    RANK_BY = "f1"
    LESION_METRICS = REVIEW_METRICS = (_F1, AUC)
    REVIEW_NOTE = "The curve and the list count only the slices that hold tumour."
    TUNES_THRESHOLD = False
    DEFAULT_MODELS: ClassVar = {"unet": {"kind": "segmenter"}}
    IGNORES = WHOLE_GRID
    SIMULATING = "task.side task.planes task.off_centre"
    EXPORTS_ITEMS = True

    kind: Literal["lesion-roi"] = "lesion-roi"
    side: int = setting(109, "Side of a volume of interest, in the reconstruction's pixels", ge=16, le=512)
    planes: int = setting(10, "Its planes, each of which is a slice", ge=1, le=64)
    resized: int = setting(128, "Side of a slice as the models see it", "pixels", ge=32, le=512)
    off_centre: float = setting(
        0.2, "How far a tumour may lie from the middle, as a fraction of each side", ge=0, le=0.5
    )

    @property
    def output(self) -> OutputSpec:
        return replace(self.OUTPUT, side=self.resized)

    def simulate(self, acquisition: "Acquisition") -> Sample:
        """The slices of one volume follow those of another, as 8 bits. Each is scaled between its own extremes."""
        from deepvct.engine.reconstruction.truth import lesion_share

        masses = [lesion for lesion in acquisition.phantom.lesions if lesion.kind == "mass"]
        shape, planes = np.array([self.planes, self.side, self.side]), acquisition.reconstruction
        spacing = np.array([planes.plane_spacing_mm, planes.pixel_mm, planes.pixel_mm])
        shifts = acquisition.rng("regions").uniform(-1, 1, (len(masses), 3))
        shifts = shifts * self.off_centre * np.array([_ACROSS_PLANES, 1, 1]) - 0.5
        grids = [
            Grid.from_corner(shape, spacing, mass.centre_mm + shift * shape * spacing)
            for mass, shift in zip(masses, shifts, strict=True)
        ]
        scan, wanted = acquisition.scan(), (self.planes, self.resized, self.resized)
        images = [_as_bytes(resized(region.data, wanted)) for region in acquisition.reconstruct(scan, grids)]
        truth = np.concatenate([resized(lesion_share(masses, grid), wanted) > 0.5 for grid in grids])
        lesions = [mass.metadata_on(grids[k].divided(wanted), k * self.planes) for k, mass in enumerate(masses)]
        metadata = {"measures": acquisition.measures(scan), "lesions": lesions, "planes": self.planes}
        metadata["stratum"] = acquisition.stratum
        return _stacked(np.concatenate(images), truth, planes.pixel_mm * self.side / self.resized, metadata)

    def import_case(self, files: CaseFiles, reconstruction: Reconstructor) -> Sample:
        """A slice or a stack of them, already cut around its tumour. It is resized whatever its pixels are."""
        from deepvct.engine.formats.placement import placed

        planes, frame = files.image.planes, files.image.frame()
        source = Grid.from_corner(planes.shape, (1, 1, 1), (0, 0, 0))
        wanted = source.divided((len(planes), self.resized, self.resized))

        def sized(data: np.ndarray) -> np.ndarray:
            is_larger = min(planes.shape[1:]) > self.resized
            return (
                resampled(Volume(data, source), wanted) if is_larger else resized(data.astype(np.float32), wanted.shape)
            )

        truth = np.zeros(wanted.shape, bool)
        if files.mask:
            truth = sized(resampled(placed(files.mask, files.image), frame) > 0.5) > 0.5
        images = np.rint(sized(planes)).astype(np.uint8) if planes.dtype == np.uint8 else _as_bytes(sized(planes))
        pixel_mm = (files.image.spacing_mm[-1] or 1) * planes.shape[2] / self.resized
        metadata = {"lesions": [{"radius_mm": None}], "planes": len(planes), "side_pixels": max(planes.shape[1:])}
        return _stacked(images, truth, pixel_mm, metadata | {"has_scale": files.image.spacing_mm[-1] is not None})

    def items(self, sample: Sample) -> int:
        """Each slice is seen alone."""
        return len(sample.metadata["lesions"]) * sample.metadata["planes"]

    def histograms(self, sample: Sample, prediction: Prediction) -> np.ndarray:
        """Only the slices that hold tumour count, as in the task's F1."""
        truth = sample["truth"]
        holds_tumour = np.broadcast_to(truth.data.any(axis=(1, 2), keepdims=True), truth.data.shape)
        return super().histograms(sample.updated(Layers({"outline": Volume(holds_tumour, truth.grid)})), prediction)

    def score(self, sample: Sample, prediction: Prediction, point: OperatingPoint) -> CaseScore:
        """The metadata's ``counts`` are the TP, FP and FN of each slice."""
        predicted, truth = with_labels(prediction)["labels"].data > 0, sample["truth"].data > 0
        counts = np.array(
            [cell.sum(axis=(1, 2)) for cell in (predicted & truth, predicted & ~truth, ~predicted & truth)]
        )
        return super().score(sample, prediction, point).updated(Layers({}, {"counts": counts.T.tolist()}))

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        from deepvct.engine.tasks.lesion_roi.findings import findings

        methods = (
            f"Around each simulated tumour, and off its centre, {self.side} × {self.side} × {self.planes} voxels were "
            f"reconstructed, scaled to 8 bits and cut into slices of {self.resized} × {self.resized} pixels. A "
            "pixel's truth is whether tumour fills most of its voxel. The models see one slice at a time, empty ones "
            "too, and call a pixel from a probability of a half. A phantom's or patient's scores pool the pixels of "
            "its slices that hold tumour, so large tumours weigh more; its empty slices are scored apart."
        )
        return replace(findings(evaluations), methods=[methods])

    def grey_window(self, sample: Sample, image: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
        return 0, 255

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        """The report draws the fullest slice of each of the first tumours."""
        planes, radii = sample.metadata["planes"], [lesion["radius_mm"] for lesion in sample.metadata["lesions"]]
        notes = [
            f"tumour {number}{f', radius {radius:.1f} mm' if radius else ''}, slice {plane + 1}"
            for number, radius in enumerate(radii, 1)
            for plane in range(planes)
        ]
        fullest = sample["truth"].data.sum(axis=(1, 2)).reshape(-1, planes).argmax(axis=1) + planes * np.arange(
            len(radii)
        )
        return self.error_map(sample, prediction).views(planes=fullest[:4].tolist(), notes=notes)

    def describe(self, sample: Sample) -> dict[str, float]:
        """A slice is resized whatever it shows, so its side says whether it was cut as in training."""
        image = sample["image"]
        quantities = {
            "values": float(image.data.mean()),
            "side_pixels": sample.metadata.get("side_pixels", image.grid.shape[2]),
        }
        return quantities | (
            {"side_mm": float(image.grid.size_mm[2])} if sample.metadata.get("has_scale", True) else {}
        )

    def check(self, setup: Setup, rows: Sequence["Row | None"]) -> None:
        setup.require_lesions("masses", "The lesion-roi task cuts slices around tumours")

    def size(self, phantom: PhantomGenerator) -> SampleSize:
        count = phantom.masses.number if phantom.masses else 0
        return SampleSize(seconds=0.1 * count, items=count * self.planes, shape=(1, self.resized, self.resized))


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)


def _stacked(images: np.ndarray, truth: np.ndarray, pixel_mm: float, metadata: dict[str, Any]) -> Layers:
    grid = Grid.from_corner(images.shape, (1, pixel_mm, pixel_mm), (0, 0, 0))
    return Layers({"image": Volume(images, grid), "truth": Volume(truth.view(np.uint8), grid)}, metadata)
