"""The tasks whose models label voxels: their thresholds, their histograms and their error maps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.display import window
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import Learner
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.tasks.base import (
    CaseScore,
    Evaluation,
    OperatingPoint,
    Prediction,
    Sample,
    Task,
    Validation,
    by_series,
    each_case,
    header,
)
from deepvct.engine.tasks.error_map import ErrorMap
from deepvct.engine.tasks.findings import POOLED_AUC, Findings, Metric, View
from deepvct.engine.tasks.scores import calibration_line, log_odds_of
from deepvct.engine.volume import Grid, Volume

AUC = Metric("auc", "AUC", "Area under the ROC curve of a case's voxels", headline=True)
DICE = Metric("dice", "Dice", "2 TP / (2 TP + FP + FN)", headline=True)
RATES = (
    Metric("tpr", "TPR", "Sensitivity: TP / (TP + FN)"),
    Metric("tnr", "TNR", "Specificity: TN / (TN + FP)"),
    Metric("ppv", "PPV", "TP / (TP + FP)"),
)
_HALF_A_LEVEL = (metrics.LOG_ODDS[1] - metrics.LOG_ODDS[0]) / 2


class Scored(NamedTuple):
    """A sample's truth, as (z, y, x) arrays with its items one above another."""

    classes: np.ndarray
    inside: np.ndarray
    """The voxels that count."""
    grid: Grid


class SegmentationTask(Task):
    """A task of two classes, for which `simulate` is enough.

    Its sample has the layers ``image`` and ``truth``, and perhaps ``outline``, with its items one above another.
    """

    OUTPUT = OutputSpec()
    METRICS: ClassVar[tuple[Metric, ...]] = (AUC, DICE, *RATES, POOLED_AUC)
    RANK_BY = "dice"
    TAKES_SPLITS = True
    EXPORT_FORMATS: ClassVar[tuple[str, ...]] = ("nifti", "tiff", "nnunet")
    TUNES_THRESHOLD: ClassVar[bool] = True
    """Whether a probability is cut where the validation Dice is best. Otherwise it is cut at a half."""
    REVIEW_METRICS: ClassVar[tuple[Metric, ...]] = (DICE, AUC)
    """The columns of the review's list, which follow its threshold."""
    REVIEW_NOTE: ClassVar[str] = ""
    """How those differ from the run's own metrics."""
    SECTIONS: ClassVar[tuple[str, ...]] = ()
    """The names of the sections across z, y and x, unless the volume is a compressed breast."""

    def items(self, sample: Sample) -> int:
        return 1

    def lesions(self, sample: Sample) -> int:
        """Return into how many equal parts the review cuts a sample."""
        return len(sample.metadata["lesions"]) if self.LESION_METRICS else 1

    def inputs(self, sample: Sample) -> ModelInput:
        image, items = sample["image"], self.items(sample)
        outline = sample["outline"].data.reshape(items, -1, *image.data.shape[1:]) > 0 if "outline" in sample else None
        return ModelInput.from_stack(image, items, outline=outline, metadata=header(sample))

    def truth(self, sample: Sample) -> np.ndarray:
        return ModelInput.from_stack(sample["truth"], self.items(sample)).images

    def scored(self, sample: Sample) -> Scored:
        truth = sample["truth"]
        inside = sample["outline"].data > 0 if "outline" in sample else np.ones(truth.data.shape, bool)
        return Scored(truth.data.astype(np.uint8, copy=False), inside, truth.grid)

    def calibrate(self, validation: Validation) -> OperatingPoint:
        point = calibration_line(self, validation, lambda sample: self.truth(sample) > 0.5)
        given = getattr(validation.model, "threshold", None)
        is_tuned = validation.scale == "score" or (self.TUNES_THRESHOLD and validation.scale != "mask")
        if given or not is_tuned or not validation.cases:
            return point | {"threshold": given or 0.5}
        counts = []
        for sample, output in validation.cases:
            prediction = self.postprocess(self.inputs(sample), output, point | {"threshold": 0.5})
            counts.append(self.histograms(sample, self.on_scored_grid(sample, prediction)).sum(axis=(0, 1)))
        return point | self.best_threshold(np.array(counts), validation)

    def best_threshold(self, counts: np.ndarray, validation: Validation) -> OperatingPoint:
        """Return the probability with the best mean Dice over (cases, 2, levels) histograms, and that Dice."""
        level = metrics.best_level(counts, must_separate=not isinstance(validation.model, Learner))
        dice = metrics.overlap_metrics(*metrics.confusion(counts[counts[:, 1].any(axis=1)]))["dice"][:, level]
        mean_dice = float(dice.mean()) if len(dice) else None
        point = {"threshold": float(metrics.PROBABILITIES[level]), "validation_dice": mean_dice}
        return point | ({"validation_score": mean_dice} if self.RANK_BY == "dice" else {})

    def postprocess(self, inputs: ModelInput, output: ModelOutput, point: OperatingPoint) -> Prediction:
        log_odds = log_odds_of(output, point)
        if not self.TUNES_THRESHOLD:
            log_odds = log_odds - _HALF_A_LEVEL  # Rounding down keeps a probability just under a half negative.
        if inputs.outline is not None:
            log_odds = np.where(inputs.outline, log_odds, metrics.CERTAINLY_NOT)
        return Layers({"log_odds": inputs.stacked(metrics.quantise(log_odds))}, {"thresholds": [point["threshold"]]})

    def on_scored_grid(self, sample: Sample, prediction: Prediction) -> Prediction:
        """Return a prediction on the grid of `scored`, which is usually the image's own."""
        return prediction

    def histograms(self, sample: Sample, prediction: Prediction) -> np.ndarray:
        """Return (lesions, classes, 2, levels): the scored voxels' log-odds, for each class against the others."""
        (classes, inside, _), parts = self.scored(sample), self.lesions(sample)
        log_odds = prediction["log_odds"].data.reshape(len(self.output.classes) - 1, parts, -1)
        classes, inside = classes.reshape(parts, -1), inside.reshape(parts, -1)
        return np.array(
            [
                [
                    metrics.histogram(values[part][inside[part]], classes[part][inside[part]] == index)
                    for index, values in enumerate(log_odds, 1)
                ]
                for part in range(parts)
            ]
        )

    def score(self, sample: Sample, prediction: Prediction, point: OperatingPoint) -> CaseScore:
        prediction = self.on_scored_grid(sample, prediction)
        return prediction.updated(Layers({"counts": as_layer(self.histograms(sample, prediction))}))

    def stored_histograms(self, prediction: Prediction) -> np.ndarray:
        """Return what `histograms` gave, from a scored prediction."""
        return prediction["counts"].data.reshape(-1, len(self.output.classes) - 1, 2, metrics.LEVELS)

    def measure(self, counts: np.ndarray, level: np.ndarray | int) -> Mapping[str, np.ndarray]:
        """Return each metric from the (..., 2, levels) histograms of one model in one arm, and a threshold's level."""
        return metrics.overlap_metrics(*confusion_at(counts, level)) | {"auc": metrics.auc(counts)}

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        rows, counts = [], []
        for test in evaluations:
            counts.append(np.array([self.case_histogram(prediction) for _, prediction in test.cases]))
            values = self.measure(counts[-1], metrics.level_at(threshold := test.point["threshold"]))
            names = [metric.name for metric in self.METRICS if metric.name in values]
            for index, (sample, _) in enumerate(test.cases):
                rows.append(
                    test.row(sample, **{name: float(values[name][index]) for name in names}, threshold=threshold)
                )
        summary = pooled_auc_rows(evaluations, POOLED_AUC.name, self.case_histogram)
        return Findings(rows, summary=summary, counts=np.concatenate(counts) if counts else None)

    def case_histogram(self, prediction: Prediction) -> np.ndarray:
        return self.stored_histograms(prediction).sum(axis=(0, 1))

    def error_map(
        self, sample: Sample, prediction: Prediction, class_index: int = 0, lesion: int | None = None
    ) -> ErrorMap:
        """Return one class of a case, or of one of its lesions. Both count from 0, and the background is no class."""
        (classes, inside, grid), parts = self.scored(sample), 1 if lesion is None else self.lesions(sample)
        log_odds = prediction["log_odds"].data.reshape(-1, *classes.shape)[class_index]
        arrays = (self.scored_image(sample), classes == class_index + 1, inside, metrics.levels_of(log_odds))
        image, truth, inside, levels = (np.split(array, parts)[lesion or 0] for array in arrays)
        return ErrorMap(
            self.output.classes[class_index + 1],
            Volume(image, Grid(image.shape, grid.spacing_mm, grid.origin_mm)),
            self.grey_window(sample, image, inside),
            truth,
            inside,
            levels,
            prediction.metadata["thresholds"][class_index],
            has_scale=sample.metadata.get("has_scale", True),
        )

    def scored_image(self, sample: Sample) -> np.ndarray:
        return sample["image"].data

    def grey_window(self, sample: Sample, image: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
        return window(image, inside)

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        return self.error_map(sample, prediction).views()

    def more_views(self, sample: Sample, prediction: Prediction) -> list[View]:
        """Return the pictures that the review offers beside the error map's."""
        return []

    @property
    def needs_masks(self) -> bool:
        return True


def with_labels(prediction: Prediction) -> Prediction:
    """Return a prediction of one class with its ``probability`` and ``labels``, which follow from its log-odds."""
    if "log_odds" not in prediction or "labels" in prediction:
        return prediction
    levels, grid = metrics.levels_of(prediction["log_odds"].data), prediction["log_odds"].grid
    labels = levels >= metrics.level_at(prediction.metadata["thresholds"][0])
    layers = {"probability": metrics.PROBABILITIES.astype(np.float32)[levels], "labels": labels.view(np.uint8)}
    return prediction.updated(Layers({name: Volume(data, grid) for name, data in layers.items()}))


def as_layer(counts: np.ndarray) -> Volume:
    """Return (..., 2, levels) histograms as a volume, which the store can hold."""
    counts = counts.reshape(-1, 2, metrics.LEVELS)
    return Volume(counts, Grid(counts.shape, (1, 1, 1), (0, 0, 0)))


def confusion_at(counts: np.ndarray, level: np.ndarray | int) -> list[np.ndarray]:
    """Return TP, FP, FN and TN of (..., 2, levels) histograms at a threshold's level."""
    places = np.broadcast_to(level, counts.shape[:-2])[..., None]
    return [np.take_along_axis(cell, places, axis=-1)[..., 0] for cell in metrics.confusion(counts)]


def pooled_auc_rows(
    evaluations: Sequence[Evaluation], metric: str, histogram_of: Callable[[Prediction], np.ndarray]
) -> list[dict[str, Any]]:
    """Return a row of the summary for each model in each arm: the AUC of all its splits' voxels together."""
    from deepvct.engine.analysis.intervals import pooled_auc_estimate

    rows = []
    for tests in by_series(evaluations).values():
        sums: dict[int, dict[str, np.ndarray]] = {}
        for test, (sample, prediction) in each_case(tests):
            groups, group = sums.setdefault(test.seed, {}), sample.metadata["group"]
            groups[group] = groups.get(group, 0) + histogram_of(prediction)
        table = np.array([[groups[name] for name in sorted(groups)] for groups in sums.values()])
        rows.append(
            {"arm": tests[0].arm, "model": tests[0].model, "metric": metric, **pooled_auc_estimate(table)._asdict()}
        )
    return rows
