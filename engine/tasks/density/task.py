"""The density task: label the dense tissue in a reconstructed volume."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from scipy import special

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.display import flatten, window
from deepvct.engine.analysis.places import boundary_bands, count_errors
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import SampleSize
from deepvct.engine.models.breast_volume import BreastVolume
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.models.domain import describe_volume
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.spec import Unused, setting
from deepvct.engine.tasks.base import (
    WHOLE_GRID,
    CaseFiles,
    CaseScore,
    Evaluation,
    OperatingPoint,
    Prediction,
    Sample,
    Validation,
    each_case,
    header,
)
from deepvct.engine.tasks.density.charts import CHARTS, draw_chart
from deepvct.engine.tasks.error_map import ErrorMap, outcomes
from deepvct.engine.tasks.findings import POOLED_AUC, Chart, Findings, Listing, Metric, View
from deepvct.engine.tasks.segmentation import (
    AUC,
    DICE,
    RATES,
    Scored,
    SegmentationTask,
    as_layer,
    confusion_at,
    pooled_auc_rows,
)
from deepvct.engine.volume import Grid, Volume, resampled, triple

if TYPE_CHECKING:
    from deepvct.engine.formats.volumes import World
    from deepvct.engine.tasks.acquisition import Acquisition

_DENSITY_ERROR = Metric(
    "vbd_error_pp", "Density error, pp", "|estimated density − prevalence|, in percentage points", False, True, (0, 100)
)
_ERROR_COLUMNS = ["case", "arm", "model", "seed", "by", "from_mm", "voxels", "fp", "fn"]


class Density(SegmentationTask):
    """Find the dense tissue in a tomosynthesis volume, voxel by voxel."""

    OUTPUT = OutputSpec(
        levels=("voxel", "case"),
        classes=("other tissue", "dense tissue"),
        dimensions=3,
        unit="attenuation per mm",
        provides=frozenset({"outline", "source position"}),
    )
    METRICS = (
        AUC,
        DICE,
        Metric("jaccard", "Jaccard", "TP / (TP + FP + FN)"),
        Metric("tversky", "Tversky", "TP / (TP + fn_weight × FN + fp_weight × FP), with the task's weights"),
        *RATES,
        Metric("npv", "NPV", "TN / (TN + FN)"),
        Metric("accuracy", "Accuracy", "Fraction of the voxels that are labelled rightly"),
        Metric("balanced_accuracy", "Balanced accuracy", "Mean of TPR and TNR"),
        Metric("prevalence", "Prevalence", "Fraction of the breast's voxels that are dense", None),
        Metric("vbd_estimate", "Estimated density", "Mean probability over the breast's voxels", None),
        _DENSITY_ERROR,
        Metric(
            "vbd_bias_pp", "Density bias, pp", "The same with its sign: above 0 is too dense", None, False, (-100, 100)
        ),
        Metric("brier", "Brier score", "Mean squared difference of probability and truth", False),
        Metric("calibration_error", "Calibration error", "Mean |probability − fraction dense|, in ten bins", False),
        POOLED_AUC,
        Metric(
            "auc_with_air",
            "Pooled AUC with air",
            "The same with the air around the breast, which every model gets right",
        ),
    )
    REVIEW_METRICS = (DICE, AUC, _DENSITY_ERROR)
    DEFAULT_MODELS: ClassVar = {kind: {"kind": kind} for kind in ("unet", "threshold", "position-prior")}
    SUMMARISING = ("weights_from", "fn_weight", "fp_weight")
    # The networks straighten the planes along the rays, so they need the source's place.
    IMAGES_USE = (
        f"{WHOLE_GRID} reconstruction.pixel_mm reconstruction.plane_spacing_mm "
        "system.name system.source_height_mm system.support_height_mm system.path"
    )
    WHOLE_VOLUME = True
    CHARTS = CHARTS
    EXPORT_FORMATS = ("nifti", "dicom", "tiff", "nnunet")

    kind: Literal["density"] = "density"
    weights_from: Literal["given", "cohort", "case"] = setting(
        "given", "Tversky's weights: those below, or 1 − p and p for the test cohort's or each case's prevalence p"
    )
    fn_weight: float = setting(0.88, "Weight of false negatives in the Tversky index", ge=0, le=1)
    fp_weight: float = setting(0.12, "Weight of false positives in the Tversky index", ge=0, le=1)

    def unused(self) -> Iterator[Unused]:
        if self.weights_from != "given":
            yield Unused("fn_weight fp_weight", f"task.weights_from is {self.weights_from}")

    def simulate(self, acquisition: "Acquisition") -> Sample:
        from deepvct.engine.tasks.acquisition import binned_projections
        from deepvct.engine.tasks.density.samples import reconstructed_layers

        scan, phantom, device = acquisition.scan(), acquisition.phantom, acquisition.device
        settings = (acquisition.system.support_height_mm, acquisition.reconstruction, device, acquisition.stages)
        layers = reconstructed_layers(phantom, scan.projections, *settings)
        if acquisition.is_test:
            layers["projections"] = binned_projections(scan.projections, device)
            layers["boundary"] = self._boundary(Layers(layers))
        lesions = [lesion.metadata_on(layers["image"].grid) for lesion in phantom.lesions]
        return Layers(layers, {"measures": acquisition.measures(scan), "lesions": lesions})

    def import_case(self, files: CaseFiles, reconstruction: Reconstructor) -> Sample:
        from deepvct.engine.tasks.density.samples import imported_sample

        return imported_sample(files, reconstruction)

    def inputs(self, sample: Sample) -> ModelInput:
        metadata = header(sample) | {"source_mm": sample.metadata["source_mm"]}
        return ModelInput.from_stack(sample["image"], outline=_is_mostly(sample["breast"])[None], metadata=metadata)

    def truth(self, sample: Sample) -> np.ndarray:
        return sample["truth"].data[None] / np.float32(255)

    def scored(self, sample: Sample) -> Scored:
        prefix = "scored_" if "scored_truth" in sample else ""
        truth, breast = sample[f"{prefix}truth"], sample[f"{prefix}breast"]
        return Scored(_is_mostly(truth).view(np.uint8), _is_mostly(breast), truth.grid)

    def calibrate(self, validation: Validation) -> OperatingPoint:
        if validation.scale == "value":
            return {"against": getattr(validation.model, "against", "prevalence")}
        point = super().calibrate(validation)
        if validation.training:
            volume = BreastVolume.of(self.inputs(validation.training[0]))
            middle_of_chest_wall = (np.multiply(volume.image.shape, (1, 1, 0)) - 1) / 2
            point["source_mm"] = list(triple((volume.source - middle_of_chest_wall) * volume.spacing_mm))
        return point

    def best_threshold(self, counts: np.ndarray, validation: Validation) -> OperatingPoint:
        errors_pp = self.measure(counts, 0)["vbd_error_pp"]
        return super().best_threshold(counts, validation) | {"density_error_pp": float(errors_pp.mean())}

    def postprocess(self, inputs: ModelInput, output: ModelOutput, point: OperatingPoint) -> Prediction:
        if output.level != "case":
            return super().postprocess(inputs, output, point)
        if not 0 <= (density := float(output.values)) <= 1:
            raise InputError(f"A model gives the density {density:g}. Return a fraction, from 0 to 1.")
        return Layers({}, {"density": density})

    def on_scored_grid(self, sample: Sample, prediction: Prediction) -> Prediction:
        """Probabilities are averaged onto the scored planes."""
        if "scored_truth" not in sample:
            return prediction
        _, inside, grid = self.scored(sample)
        probability = special.expit(prediction["log_odds"].data.astype(np.float32))
        probability = _averaged(Volume(probability, sample["image"].grid), grid, _is_mostly(sample["breast"]))
        log_odds = np.where(inside, special.logit(probability.clip(0, 1)), metrics.CERTAINLY_NOT)
        return prediction.updated(Layers({"log_odds": Volume(metrics.quantise(log_odds), grid)}))

    def score(self, sample: Sample, prediction: Prediction, point: OperatingPoint) -> CaseScore:
        classes, inside, _ = self.scored(sample)
        if "density" in prediction.metadata:
            truths = sample.metadata["measures"] | {"prevalence": float(classes[inside].mean())}
            return Layers({}, {"true_density": truths.get(point["against"])})
        scored = super().score(sample, prediction, point)
        log_odds, truth = scored["log_odds"].data, classes.view(bool)
        errors = outcomes(metrics.levels_of(log_odds) >= metrics.level_at(point["threshold"]), truth, inside)
        air = as_layer(metrics.histogram(log_odds[~inside], truth[~inside]))
        return scored.updated(
            Layers({"air_counts": air}, {"errors": count_errors(errors, inside, self._boundary(sample))})
        )

    def measure(self, counts: np.ndarray, level: np.ndarray | int) -> Mapping[str, np.ndarray]:
        """The cases in ``counts`` are the cohort that Tversky's weights may come from."""
        tp, fp, fn, tn = confusion_at(counts, level)
        values = dict(super().measure(counts, level))
        weights: tuple[Any, Any] = (self.fn_weight, self.fp_weight)
        if self.weights_from != "given":
            by_case = self.weights_from == "case"
            prevalence = values["prevalence"] if by_case else metrics.ratio(np.sum(tp + fn), counts.sum())
            weights = (1 - prevalence, prevalence)
        values |= {"tversky": metrics.tversky(tp, fp, fn, *weights), "brier": metrics.brier(counts)}
        values["calibration_error"] = metrics.calibration_error(counts)
        estimate = metrics.ratio(counts.sum(axis=-2) @ metrics.PROBABILITIES, tp + fp + fn + tn)
        return values | _densities(estimate, values["prevalence"])

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        import pandas as pd

        with_voxels = [test for test in evaluations if "threshold" in test.point]
        findings = super().summarise(with_voxels, seed)
        undefined = {metric.name: np.nan for metric in self.METRICS[:-2]} | {"threshold": np.nan}
        rows, errors = list(findings.cases), []
        for test, (sample, prediction) in each_case(evaluations):
            stored = prediction.metadata
            errors += [
                (sample.metadata["case"], test.arm, test.model, test.seed, *row) for row in stored.get("errors", ())
            ]
            if "density" in stored:
                rows.append(
                    test.row(sample, **undefined | _densities(stored["density"], np.float64(stored["true_density"])))
                )
        counts = np.zeros((len(rows), 2, metrics.LEVELS), int)
        counts[: len(findings.cases)] = findings.counts if with_voxels else 0
        with_air = pooled_auc_rows(
            with_voxels, "auc_with_air", lambda scored: scored["counts"].data[0] + scored["air_counts"].data[0]
        )
        is_simulated = "hvl_mm_al" in evaluations[0].cases[0][0].metadata["measures"]
        methods = (
            f"Only voxels inside the breast's {'true' if is_simulated else 'given or estimated'} outline were scored, "
            "and the models were given it. A probability was cut where its mean Dice on the validation cases was best, "
            "unless a threshold is stated; without validation cases, at a half."
        )
        listing = Listing("errors", "", "", pd.DataFrame(errors, columns=_ERROR_COLUMNS), is_shown=False)
        return Findings(
            rows, summary=[*findings.summary, *with_air], listings=[listing], methods=[methods], counts=counts
        )

    def error_map(
        self, sample: Sample, prediction: Prediction, class_index: int = 0, lesion: int | None = None
    ) -> ErrorMap:
        plain = super().error_map(sample, prediction)
        flat = flatten(plain.image.data, plain.inside, plain.grid)
        flattened = (Volume(flat, plain.grid), window(flat, plain.inside))
        return replace(plain, flattened=flattened, projections=sample.get("projections"))

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        """A model that gives one number has only the image and the truth."""
        if "log_odds" in prediction:
            return super().views(sample, prediction)
        classes, _, grid = self.scored(sample)
        return super().views(sample, Layers({"log_odds": Volume(0 * classes, grid)}, {"thresholds": [0.5]}))[:2]

    def scored_image(self, sample: Sample) -> np.ndarray:
        image, grid = sample["image"], self.scored(sample).grid
        return image.data if grid == image.grid else _averaged(image, grid, np.ones_like(image.data))

    def chart(self, name: str, series: Mapping[str, Any], chosen: Any, run: Any) -> Chart:
        return draw_chart(name, series, chosen, run)

    def describe(self, sample: Sample) -> dict[str, float]:
        return describe_volume(BreastVolume.of(self.inputs(sample)))

    def size(self, phantom: PhantomGenerator) -> SampleSize:
        return SampleSize(seconds=0)

    def export(self, sample: Sample) -> dict[str, Volume]:
        masks = {"masks": sample["truth"], "outlines": sample["breast"]}
        return {"images": sample["image"]} | {
            folder: Volume(_is_mostly(layer).view(np.uint8), layer.grid) for folder, layer in masks.items()
        }

    def world(self, sample: Sample) -> "World":
        from deepvct.engine.formats.volumes import patient_world

        phantom = sample.metadata["phantom"]
        return patient_world(phantom.get("view", "CC"), phantom.get("side", "left"))

    def _boundary(self, sample: Sample) -> Volume:
        classes, _, grid = self.scored(sample)
        return sample["boundary"] if "boundary" in sample else boundary_bands(classes.view(bool), grid)


def _is_mostly(fraction: Volume) -> np.ndarray:
    """Return where a fraction, stored as 0 to 255, is over a half."""
    return fraction.data >= 128


def _densities(estimate: Any, truth: Any) -> dict[str, Any]:
    bias = 100 * (estimate - truth)
    return {"vbd_estimate": estimate, "vbd_error_pp": np.abs(bias), "vbd_bias_pp": bias}


def _averaged(volume: Volume, grid: Grid, weights: np.ndarray) -> np.ndarray:
    """The outermost planes stand in for what rounding leaves of the slab beyond them."""
    source, padding = volume.grid, ((1, 1), (0, 0), (0, 0))
    wider = Grid((source.shape[0] + 2, *source.shape[1:]), source.spacing_mm, source.origin_mm)
    padded = Volume(np.pad(volume.data, padding, "edge"), wider.moved((-source.spacing_mm[0], 0, 0)))
    return resampled(padded, grid, np.pad(weights, padding, "edge"))
