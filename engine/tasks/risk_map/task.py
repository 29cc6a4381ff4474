"""The risk-map task: from a scan's central projection, the riskiest tissue on each ray."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from scipy import ndimage, special

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import SampleSize
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.spec import setting
from deepvct.engine.tasks.base import (
    CaseFiles,
    CaseScore,
    Evaluation,
    OperatingPoint,
    Prediction,
    Sample,
    Validation,
    by_series,
    header,
)
from deepvct.engine.tasks.findings import DIAGONAL, Chart, Findings, Metric, View, as_scale, roc_points
from deepvct.engine.tasks.risk_map import hotspots
from deepvct.engine.tasks.scores import calibration_line, last_class, log_odds_of
from deepvct.engine.tasks.segmentation import AUC, DICE, Scored, SegmentationTask, pooled_auc_rows
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    from deepvct.engine.tasks.acquisition import Acquisition

CLASSES = {"adipose": "#E69F00", "dense": "#0072B2", "lesion": "#CC79A7"}
"""Classes 1 to 3, with their colours. Class 0 is air and skin."""
_RATES = ("tpr", "tnr", "ppv", "npv")
_MOST_VALIDATION_CASES = 24
_LEAST_PROBABILITY = 1e-7


def _metrics() -> Iterator[Metric]:
    for name in CLASSES:
        yield Metric(
            f"auc_{name}", f"AUC, {name}", "Of a breast's pixels, against the other two classes", headline=True
        )
    for name in CLASSES:
        yield Metric(f"dice_{name}", f"Dice, {name}", "2 TP / (2 TP + FP + FN)", headline=name == "lesion")
    yield Metric("sensitivity", "Lesions found", f"Fraction of them, at {hotspots.FALSE_PEAKS} false peaks an image")
    for name in CLASSES:
        yield Metric(f"prevalence_{name}", f"Prevalence, {name}", "Fraction of the breast's pixels", None)
        yield Metric(f"jaccard_{name}", f"Jaccard, {name}", "TP / (TP + FP + FN)")
        yield Metric(f"auc_pooled_{name}", f"Pooled AUC, {name}", "Of all test breasts' pixels together")
        yield from (Metric(f"{r}_{name}", f"{r.upper()}, {name}", "At the validation curve's corner") for r in _RATES)


class RiskMap(SegmentationTask):
    """Label each pixel of a scan's central projection by the riskiest tissue on its ray."""

    OUTPUT = OutputSpec(classes=("air and skin", *CLASSES), unit="line integrals", provides=frozenset({"outline"}))
    METRICS = tuple(_metrics())
    RANK_BY = "auc_lesion"
    REVIEW_METRICS = (AUC, DICE)
    REVIEW_NOTE = "This Dice cuts one class at the threshold; the run's own takes each pixel's likeliest class."
    DEFAULT_MODELS: ClassVar = {"unet": {"kind": "segmenter"}, "position-prior": {"kind": "position-prior"}}
    SCANNERS = ("tomosynthesis", "mammography")
    IGNORES = "reconstruction"
    SIMULATING = "task.least_mm"
    ONE_VIEW = True

    kind: Literal["risk-map"] = "risk-map"
    pixel_mm: float = setting(0.5, "The projection is binned to about this", "mm", ge=0.05, le=5)
    least_mm: float = setting(0.2, "A ray meets a tissue if it passes through this much of it", "mm", gt=0, le=50)

    def simulate(self, acquisition: "Acquisition") -> Sample:
        from deepvct.engine.tasks.risk_map.samples import simulated_sample

        return simulated_sample(acquisition, self.pixel_mm, self.least_mm)

    def import_case(self, files: CaseFiles, reconstruction: Reconstructor) -> Sample:
        from deepvct.engine.tasks.risk_map.samples import imported_sample

        return imported_sample(files, self.pixel_mm)

    def inputs(self, sample: Sample) -> ModelInput:
        outline = sample["truth"].data[None] > 0 if "truth" in sample else None
        return ModelInput.from_stack(sample["image"], outline=outline, metadata=header(sample))

    def scored(self, sample: Sample) -> Scored:
        return Scored(sample["truth"].data, sample["truth"].data > 0, sample["truth"].grid)

    def calibrate(self, validation: Validation) -> OperatingPoint:
        """Fix the shifts of the classes' odds with the best Dice, and a point on each class's ROC curve."""
        point = calibration_line(self, validation, lambda sample: self.truth(sample) == len(CLASSES))
        if not validation.cases or validation.scale in ("mask", "labels"):
            return point | {"shifts": [0.0] * 4, "thresholds": [0.5] * 3}
        cases = []
        for sample, output in validation.cases[:_MOST_VALIDATION_CASES]:
            truth = sample["truth"].data[0, ::2, ::2]
            cases.append((_log_probabilities(output, point)[:, ::2, ::2][:, truth > 0], truth[truth > 0]))

        def summed_dice(shifts: np.ndarray) -> float:
            labelled = [((logs + shifts[:, None]).argmax(axis=0), truth) for logs, truth in cases]
            return float(
                np.nansum([_overlap(labels == k, truth == k)["dice"] for labels, truth in labelled for k in (1, 2, 3)])
            )

        choices = product(np.arange(-1, 2.1, 0.5), np.arange(-2, 6.1, 0.25))
        shifts = max((np.array([0, adipose, 0, lesion]) for adipose, lesion in choices), key=summed_dice)
        counts = np.sum(
            [
                [metrics.histogram(values, truth == k) for k, values in enumerate(_log_odds(logs), 1)]
                for logs, truth in cases
            ],
            axis=0,
        )
        fpr, tpr = metrics.roc(counts)
        corners = np.nan_to_num(np.hypot(fpr, 1 - tpr), nan=np.inf).argmin(axis=1)
        thresholds = np.where(np.isnan(tpr[:, 0] + fpr[:, 0]), 0.5, metrics.PROBABILITIES[corners])
        return point | {"shifts": shifts.tolist(), "thresholds": thresholds.tolist()}

    def postprocess(self, inputs: ModelInput, output: ModelOutput, point: OperatingPoint) -> Prediction:
        logs, grid = _log_probabilities(output, point), inputs.grid
        if output.values.shape[1] == 1 and inputs.outline is not None:
            logs[1:, ~inputs.outline[0, 0]], logs[0, ~inputs.outline[0, 0]] = np.log(_LEAST_PROBABILITY), 0
        labels, log_odds = (
            (logs + np.reshape(point["shifts"], (4, 1, 1))).argmax(axis=0).astype(np.uint8),
            _log_odds(logs),
        )
        hot = ndimage.gaussian_filter(special.expit(log_odds[2]), hotspots.BLUR_MM / grid.spacing_mm[1])
        layers = {
            "labels": labels[None],
            "probability": hot[None].astype(np.float16),
            "log_odds": metrics.quantise(log_odds),
        }
        metadata = {"peaks": hotspots.find_peaks(hot, labels > 0, grid), "thresholds": point["thresholds"]}
        return Layers({name: Volume(data, grid) for name, data in layers.items()}, metadata)

    def score(self, sample: Sample, prediction: Prediction, point: OperatingPoint) -> CaseScore:
        scored, (classes, inside, _), values = super().score(sample, prediction, point), self.scored(sample), {}
        for k, (name, counts) in enumerate(zip(CLASSES, self.stored_histograms(scored)[0], strict=True)):
            overlap = _overlap(prediction["labels"].data[inside] == k + 1, classes[inside] == k + 1)
            at_corner = self.measure(counts, metrics.level_at(point["thresholds"][k]))
            values[f"auc_{name}"] = float(at_corner["auc"])
            values |= {f"{metric}_{name}": float(overlap[metric]) for metric in ("dice", "jaccard", "prevalence")}
            values |= {f"{metric}_{name}": float(at_corner[metric]) for metric in _RATES}
        return scored.updated(Layers({}, {"metrics": values}))

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        series = {
            name: [case for test in tests for case in test.cases] for name, tests in by_series(evaluations).items()
        }
        summary, charts = [], []
        for k, name in enumerate(CLASSES):
            summary += pooled_auc_rows(evaluations, f"auc_pooled_{name}", lambda scored, k=k: scored["counts"].data[k])  # type: ignore[misc]
            pooled = {
                label: np.sum([scored["counts"].data[k] for _, scored in cases], axis=0)
                for label, cases in series.items()
            }
            curves = {label: roc_points(*metrics.roc(counts)) for label, counts in pooled.items()}
            about = "Of the test breasts' pixels together, this class against the other two."
            charts.append(
                Chart(f"ROC: {name}", "False positive rate", "True positive rate", curves, DIAGONAL, about=about)
            )
        about = f"A peak of the hotspot map finds a lesion if it is within its radius plus {hotspots.HIT_MM:g} mm."
        curves = {label: hotspots.froc(cases) for label, cases in series.items()}
        charts.append(
            Chart("FROC of the hotspots", "False peaks an image", "Fraction of lesions found", curves, about=about)
        )
        methods = (
            "Only the central view was simulated, at its part of the scan's dose, and binned to about "
            f"{self.pixel_mm:g} mm. A pixel's class is the riskiest tissue of which its ray crosses {self.least_mm:g} "
            "mm: lesion, dense, adipose, or else air and skin. Only the first three are scored. The networks see the "
            "image alone; the position prior sees only the true outline. For Dice and Jaccard each pixel takes its "
            "likeliest class, after shifts of the odds that were fixed on the validation cases. TPR, TNR, PPV and "
            "NPV are at the point of the validation cases' pooled ROC curve that is nearest its corner; the study "
            "took that point on its test cases."
        )
        rows = [
            test.row(sample, sensitivity=sensitivity, **scored.metadata["metrics"])
            for test in evaluations
            for (sample, scored), sensitivity in zip(test.cases, hotspots.sensitivities(test.cases), strict=True)
        ]
        return Findings(rows, summary=summary, charts=charts, methods=[methods])

    def grey_window(self, sample: Sample, image: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
        low, high = np.percentile(image[inside] if inside.any() else image, [18, 99.9])
        return float(1.5 * low - 0.5 * high), float(high)

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        image, truth = sample["image"], sample["truth"]
        limits, probability = (
            self.grey_window(sample, image.data, truth.data > 0),
            prediction["probability"].data.astype(np.float32),
        )
        hot = Volume(as_scale(probability / (peak := probability.max() or 1), truth.data > 0), image.grid)
        return [
            View("Projection", image, limits),
            View("True classes", image, limits, truth, CLASSES),
            View("Predicted classes", image, limits, prediction["labels"], CLASSES),
            View("Hotspots", image, limits, hot, notes=[f"1 is a probability of {peak:.2g}"]),
        ]

    def more_views(self, sample: Sample, prediction: Prediction) -> list[View]:
        return self.views(sample, prediction)[1:]

    def describe(self, sample: Sample) -> dict[str, float]:
        """The breast's texture over its median tells line integrals from processed images."""
        values, pixel_mm = sample["image"].data[0], sample["image"].grid.spacing_mm[1]
        if not (shaded := values > 0.2 * np.quantile(values, 0.99)).any():
            raise InputError("The projection shows no breast. Give line integrals, which are above 0 in the breast.")
        level, box = np.median(values[shaded]), ndimage.find_objects(shaded.view(np.uint8))[0]
        texture = ndimage.gaussian_filter(values, 1 / pixel_mm) - ndimage.gaussian_filter(values, 3 / pixel_mm)
        width_mm, depth_mm = ((part.stop - part.start) * pixel_mm for part in box)
        quantities = {"width_mm": width_mm, "depth_mm": depth_mm, "pixel_mm": pixel_mm, "values": level}
        quantities["contrast"] = np.median(np.abs(texture[values >= level])) / level
        return {name: float(value) for name, value in quantities.items()}

    def size(self, phantom: PhantomGenerator) -> SampleSize:
        return SampleSize(scans=1.6, shape=(1, round(180 / self.pixel_mm), round(100 / self.pixel_mm)))


def _log_probabilities(output: ModelOutput, point: OperatingPoint) -> np.ndarray:
    """Return (4, y, x). One channel that holds no labels is about lesions, and does not tell the others apart."""
    values = output.values[0, :, 0]
    if len(values) > 1 and output.scale in ("log-odds", "score"):
        last_class(output)  # This refuses NaN.
        return special.log_softmax(values, axis=0)
    if output.scale == "labels":
        values = values == np.arange(4).reshape(4, 1, 1)
    elif len(values) == 1:
        lesion = special.expit(log_odds_of(output, point)[0, 0])
        values = np.array([0 * lesion, (1 - lesion) / 2, (1 - lesion) / 2, lesion])
    values = np.maximum(values, _LEAST_PROBABILITY)
    return np.log(values / values.sum(axis=0))


def _log_odds(logs: np.ndarray) -> np.ndarray:
    """Return those of each scored class against the others, from the log of each class's probability."""
    return np.array([logs[k] - special.logsumexp(np.delete(logs, k, axis=0), axis=0) for k in (1, 2, 3)])


def _overlap(predicted: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    return metrics.overlap_metrics(*np.bincount((2 * ~predicted + ~truth).ravel(), minlength=4).astype(float))
