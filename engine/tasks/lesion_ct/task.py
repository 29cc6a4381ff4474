"""The lesion-ct task: does a better segmentation of a mass give a better classification of it?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import SampleSize, Setup
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.tasks.base import (
    WHOLE_GRID,
    CaseFiles,
    CaseScore,
    Evaluation,
    OperatingPoint,
    Prediction,
    Sample,
    Validation,
)
from deepvct.engine.tasks.findings import OUTCOME_COLOURS, TRUTH_COLOUR, Findings, Metric, View
from deepvct.engine.tasks.lesion_ct.settings import LesionCtSettings
from deepvct.engine.tasks.scores import last_class
from deepvct.engine.tasks.segmentation import with_labels
from deepvct.engine.volume import Grid, Volume, resampled

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Row
    from deepvct.engine.tasks.acquisition import Acquisition

_LABELS = {"1": True, "yes": True, "true": True, "malignant": True, "m": True}
_LABELS |= {"0": False, "no": False, "false": False, "benign": False, "b": False}
_SEED_ERROR_MM = 0.5
_MOST_A_SIDE = 160
_CORRELATION = (-1, 1)
_DICE_3D = Metric("dice", "Dice, 3D", "Of the whole lesion", headline=True)


class LesionCt(LesionCtSettings):
    """Segment masses in breast CT, and classify them from their features by cross-validation."""

    OUTPUT = OutputSpec(
        levels=("voxel", "item"),
        classes=("background", "lesion"),
        dimensions=3,
        unit="HU",
        provides=frozenset({"seed point"}),
    )
    METRICS = (
        Metric("dice", "Dice", "Mean of the three central sections, as in the study", headline=True),
        Metric("dice_3d", "Dice, 3D", "Of the whole lesion"),
        Metric("auc", "AUC", "Of the out-of-fold scores of all lesions, as the mean over the repeats", headline=True),
        Metric(
            "auc_folds", "AUC in folds", "Mean over the first repeat's folds of each one's own AUC, as in the study"
        ),
        Metric(
            "median_pearson_r",
            "Median r",
            "Over the folds, of Dice against AUC among the weights",
            None,
            bounds=_CORRELATION,
        ),
        Metric("mad_pearson_r", "Its MAD", "Median absolute deviation of those", None),
        Metric(
            "pearson_r",
            "Pooled r",
            "Of mean Dice against the out-of-fold AUC, among the weights",
            None,
            bounds=_CORRELATION,
        ),
    )
    RANK_BY = "auc"
    LESION_METRICS = REVIEW_METRICS = (_DICE_3D,)
    REVIEW_NOTE = "This curve is of voxels. The run's AUC is that of the lesions' classification."
    SECTIONS = ("Transverse", "Sagittal", "Coronal")
    TUNES_THRESHOLD = False
    DEFAULT_MODELS: ClassVar = {"gaussian-7": {"kind": "rgi"}, "true-mask": {"kind": "true-mask"}}
    SUMMARISING = ("folds", "repeats", "most_features")
    SCANNERS = ("CT",)
    IS_CROSS_VALIDATED = True
    TAKES_SPLITS = False
    IGNORES = WHOLE_GRID
    IMPORTING = "task.label"
    EXPORT_FORMATS = ("nifti", "tiff")

    def simulate(self, acquisition: "Acquisition") -> Sample:
        """The volumes lie one above another. A seed misses its mass's centre a little, as a click does."""
        from deepvct.engine.reconstruction.truth import lesion_share

        masses, planes = (
            [mass for mass in acquisition.phantom.lesions if mass.kind == "mass"],
            acquisition.reconstruction,
        )
        spacing = np.array([planes.pixel_mm, planes.pixel_mm, planes.plane_spacing_mm])  # CT's planes lie across x.
        shape = np.rint(self.side_mm / spacing).astype(int) | 1
        seeds = [mass.centre_mm for mass in masses] + acquisition.rng("seeds").normal(
            0, _SEED_ERROR_MM, (len(masses), 3)
        )
        grids, scan = (
            [Grid.from_corner(shape, spacing, seed - shape * spacing / 2) for seed in seeds],
            acquisition.scan(),
        )
        images = np.concatenate(
            [region.data.clip(-2000, 30_000).round() for region in acquisition.reconstruct(scan, grids)]
        )
        truth = np.concatenate([lesion_share([mass], grid) > 0.5 for mass, grid in zip(masses, grids, strict=True)])
        stack = Grid.from_corner(images.shape, spacing, (0, 0, 0))
        lesions = [
            mass.metadata_on(grids[k], k * shape[0]) | {"is_malignant": mass.is_malignant}
            for k, mass in enumerate(masses)
        ]
        layers = {"image": Volume(images.astype(np.int16), stack), "truth": Volume(truth.view(np.uint8), stack)}
        return Layers(layers, {"measures": acquisition.measures(scan), "lesions": lesions, "has_scale": True})

    def import_case(self, files: CaseFiles, reconstruction: Reconstructor) -> Sample:
        """One lesion, in 2D or 3D. Its seed is the middle of its mask, or else of the image."""
        from deepvct.engine.formats.placement import mask_on

        label = self._is_malignant(files.row)
        planes, has_scale = files.image.planes, None not in files.image.spacing_mm
        if not has_scale and len(planes) > 1:
            files.image.volume()  # Asks for the spacing.
        image = (
            files.image.volume()
            if has_scale
            else Volume(planes, Grid(planes.shape, (self.side_mm / planes.shape[2],) * 3, (0, 0, 0)))
        )
        source, layers = image.grid, {}
        mask = mask_on(files.image, files.mask) if files.mask else None
        if mask is not None and not mask.any():
            raise InputError(f"The mask of {files.image.source} is empty within it. Give one that covers the lesion.")
        middle, half = np.subtract(source.shape, 1) // 2, (self.side_mm / 2 // np.array(source.spacing_mm)).astype(int)
        if mask is None:
            centre, half_width = middle, np.minimum(middle, half)
        else:
            centre, half_width = np.argwhere(mask).mean(axis=0).round().astype(int), half * np.greater(source.shape, 1)
        spans = zip(centre, half_width, source.shape, strict=True)
        box = np.ix_(*(np.arange(at - far, at + far + 1).clip(0, count - 1) for at, far, count in spans))
        cut = Grid.from_corner(2 * half_width + 1, source.spacing_mm, (0, 0, 0))
        grid = cut.divided(np.minimum(cut.shape, _MOST_A_SIDE - 1))
        layers["image"] = Volume(resampled(Volume(planes[box], cut), grid), grid)
        if mask is not None:
            layers["truth"] = Volume((resampled(Volume(mask[box], cut), grid) > 0.5).view(np.uint8), grid)
        return Layers(layers, {"lesions": [{"is_malignant": label}], "has_scale": has_scale})

    def items(self, sample: Sample) -> int:
        return len(sample.metadata["lesions"])

    def inputs(self, sample: Sample) -> ModelInput:
        inputs = super().inputs(sample)
        return replace(inputs, metadata={**inputs.metadata, "side_mm": self.side_mm})

    def item_truth(self, sample: Sample) -> np.ndarray:
        return np.array([lesion["is_malignant"] for lesion in sample.metadata["lesions"]], int)

    def calibrate(self, validation: Validation) -> OperatingPoint:
        """There are no validation cases. Scores of malignancy only rank, so they need none."""
        return {"threshold": getattr(validation.model, "threshold", None) or 0.5}

    def postprocess(self, inputs: ModelInput, output: ModelOutput, point: OperatingPoint) -> Prediction:
        if output.level == "item":
            return Layers({}, {"scores": last_class(output).tolist()})
        if output.scale == "score":
            raise InputError(
                "A model gives scores for voxels, but this task has no validation cases to calibrate them on. "
                "Return a mask or probabilities, or set its output to log-odds."
            )
        return super().postprocess(inputs, output, point)

    def score(self, sample: Sample, prediction: Prediction, point: OperatingPoint) -> CaseScore:
        """The metadata's ``lesions`` hold each one's features and Dice, or the score that the model gave it."""
        from deepvct.engine.analysis.features import FEATURES, lesion_features

        undefined, inputs = dict.fromkeys((*FEATURES, "dice", "dice_3d"), np.nan), self.inputs(sample)
        if "log_odds" not in prediction:
            return Layers({}, {"lesions": [undefined | {"score": score} for score in prediction.metadata["scores"]]})
        masks, lesions = with_labels(prediction)["labels"].data.reshape(inputs.images.shape) > 0, []
        truths = self.truth(sample) > 0 if "truth" in sample else None
        for index, (image, mask) in enumerate(zip(inputs.images, masks, strict=True)):
            has_margin = mask.any() and not mask.all()
            values = undefined | (lesion_features(image, mask, inputs.spacing_mm) if has_margin else {})
            if truths is not None:
                sections = [_dice(*pair) for pair in zip(_sections(mask), _sections(truths[index]), strict=True)]
                values |= {"dice": float(np.nan_to_num(sections).mean()), "dice_3d": _dice(mask, truths[index])}
            lesions.append(values)
        described = Layers({}, {"lesions": lesions})
        return described if truths is None else super().score(sample, prediction, point).updated(described)

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        from deepvct.engine.tasks.lesion_ct.findings import findings

        return findings(self, evaluations, seed)

    def grey_window(self, sample: Sample, image: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
        is_in_hu = "kvp" in sample.metadata["measures"]
        return (-250.0, 150.0) if is_in_hu else (float(image.min()), float(image.max()) + 1e-6)

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        """There is a plane for each lesion, in each of the three central sections."""
        inputs, labelled, views = self.inputs(sample), with_labels(prediction), []
        masks = {"found": labelled.get("labels"), "truth": sample.get("truth")}
        notes = [
            ("malignant" if lesion["is_malignant"] else "benign")
            + ("" if np.isnan(scores["dice"]) else f", Dice {scores['dice']:.2f}")
            for lesion, scores in zip(sample.metadata["lesions"], prediction.metadata["lesions"], strict=True)
        ]
        common: dict[str, Any] = {
            "planes": range(min(len(notes), 4)),
            "notes": notes,
            "has_scale": sample.metadata["has_scale"],
        }
        for axis, title in enumerate(self.SECTIONS if inputs.grid.shape[0] > 1 else ("Image",)):
            grey = _central_sections(sample["image"], inputs, axis)
            limits = self.grey_window(sample, grey.data, grey.data)
            for name, heading, colour in (("found", title, OUTCOME_COLOURS["FP"]), ("truth", "Truth", TRUTH_COLOUR)):
                if (mask := masks[name]) or name == "found":
                    overlay = mask and _central_sections(mask, inputs, axis)
                    views.append(View(heading, grey, limits, overlay, {name: colour} if mask else {}, True, **common))
        return views

    def check(self, setup: Setup, rows: Sequence["Row | None"]) -> None:
        setup.require_lesions("masses", "The lesion-ct task segments masses")
        for row in rows:
            self._is_malignant(row)

    def size(self, phantom: PhantomGenerator) -> SampleSize:
        return SampleSize(
            seconds=3, items=phantom.masses.number if phantom.masses else 0, shape=(round(2 * self.side_mm),) * 3
        )

    @property
    def needs_masks(self) -> bool:
        return False

    def _is_malignant(self, row: "Row | None") -> bool:
        text = row and row.text(self.label)
        if (label := _LABELS.get(str(text).casefold().removesuffix(".0"))) is None:
            place = row.place if row else "The cohort's table"
            raise InputError(f"{place} gives no class for its image. Put 1 or 0 in a column '{self.label}'.")
        return label


def _central_sections(stack: Volume, inputs: ModelInput, axis: int) -> Volume:
    """Return the central section of each lesion's volume across one axis, one above another."""
    sections = stack.data.reshape(inputs.images.shape).take(inputs.grid.shape[axis] // 2, axis + 1)
    return Volume(sections, Grid.from_corner(sections.shape, (1, *np.delete(inputs.spacing_mm, axis)), (0, 0, 0)))


def _sections(volume: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the three central sections, or a plane itself."""
    return (volume.take(volume.shape[axis] // 2, axis) for axis in range(3 if len(volume) > 1 else 1))


def _dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * (first & second).sum() / total) if (total := first.sum() + second.sum()) else np.nan
