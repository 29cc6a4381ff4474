"""The acr task: score the objects of an accreditation phantom, and filter the clear passes and fails."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import special

from deepvct.engine.analysis import acr_scoring as rules
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import SampleSize, Setup
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.phantoms.acr import acr_phantom, draw_pose
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.tasks.acr.images import boxes_view
from deepvct.engine.tasks.acr.readings import read_score_table
from deepvct.engine.tasks.acr.settings import AcrSettings
from deepvct.engine.tasks.base import CaseFiles, Evaluation, OperatingPoint, Prediction, Sample, Validation, header
from deepvct.engine.tasks.findings import Findings, Metric, View
from deepvct.engine.tasks.scores import calibration_line, log_odds_of

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Row
    from deepvct.engine.imaging.scan import Scan
    from deepvct.engine.phantoms.phantom import Phantom
    from deepvct.engine.tasks.acquisition import Acquisition

_NOISE_SD = 8.0
"""The crops are bytes, in eighths of the noise's standard deviation."""
_UNLIKE = 0.2
"""How far a trait may lie beyond those of the training images, as a fraction of their range."""


class Acr(AcrSettings):
    """Score the objects of an ACR phantom, and filter the clear passes and fails."""

    OUTPUT = OutputSpec(
        levels=("item",),
        classes=("score 0", "score 0.5", "score 1"),
        class_values=(0, 0.5, 1),
        unit="eighths of the noise",
        provides=frozenset({"exposure"}),
        item_names=AcrSettings().layout.target_names,
    )
    METRICS = (
        Metric("binary_auc", "Binary AUC", "Of all objects: a score of 0 against 0.5 or 1", headline=True),
        Metric("binary_f1", "Binary F1", "Mean of the two classes' F1, at a probability of a half", headline=True),
        Metric("multiclass_f1", "Three-class F1", "Mean of the three classes' F1, by the likeliest", headline=True),
        Metric("accuracy", "Accuracy", "Fraction of the objects with the right one of the three scores"),
        Metric("filtered_fraction", "Filtered", "Fraction of the images that need no reader", headline=True),
        Metric("filter_agreement", "Agreement", "Fraction of those whose verdict is that of the labels", headline=True),
    )
    RANK_BY = "binary_auc"
    DEFAULT_MODELS: ClassVar = {"network": {"kind": "classifier"}, "exposure-prior": {"kind": "exposure-prior"}}
    SCORING = ("scores", "search")
    SCANNERS = ("mammography",)
    IGNORES = "phantom reconstruction exposure.mgd_mgy exposure.dose_to system.aec system.paddle_tilt_deg"
    SIMULATING = "task.kvp task.mas task.faulty task.tilt_deg task.with_disc"
    EXPORT_FORMATS = ("nifti", "dicom", "tiff")

    @property
    def output(self) -> OutputSpec:
        return replace(self.OUTPUT, item_names=self.layout.target_names)

    def own_phantom(self, rng: np.random.Generator) -> "Phantom":
        return acr_phantom(self.layout, draw_pose(self.layout, self.tilt_deg, rng), rng.random() < self.with_disc)

    def simulate(self, acquisition: "Acquisition") -> Sample:
        from deepvct.engine.tasks.acr.samples import simulated_sample

        return simulated_sample(self, acquisition)

    def import_case(self, files: CaseFiles, reconstruction: Reconstructor) -> Sample:
        from deepvct.engine.tasks.acr.samples import imported_sample

        return imported_sample(files, self.layout)

    def inputs(self, sample: Sample) -> ModelInput:
        """The exposure is as the operator set it, and not as a faulty tube delivered it."""
        metadata = header(sample) | {name: sample.metadata[name] for name in ("is_sure", "traits")}
        objects = [{"name": target.name, "kind": target.kind} for target in self.layout.targets]
        metadata["noise_sd"] = _NOISE_SD
        return ModelInput.from_stack(sample["crops"], len(objects), metadata=metadata, item_metadata=objects)

    def truth(self, sample: Sample) -> np.ndarray:
        return np.rint(2 * self.labels([sample])[0][0]).astype(np.int64)

    def calibrate(self, validation: Validation) -> OperatingPoint:
        """Fix the filter's thresholds, and the range of noise and contrast in which a trained model is trusted."""
        point = calibration_line(self, validation, lambda sample: self.truth(sample) > 0)
        samples, probabilities = [], []
        for sample, output in validation.cases:
            samples.append(Layers({}, sample.metadata))
            probabilities.append(_probabilities(output, point))
        chosen = rules.Rules()
        if self.search and samples:
            chosen = rules.search_rules(np.array(probabilities), self.labels(samples)[0], self.layout)
        point |= {"rules": np.array(chosen).tolist(), "reads_images": validation.model.READS_IMAGES}
        if validation.training and validation.model.READS_IMAGES:
            traits = np.array([s.metadata["traits"] for s in (*validation.training, *samples) if s.metadata["is_sure"]])
            # With no image to go by the range is empty, so every image goes to a reader.
            is_known = len(traits) and np.isfinite(traits).all()
            low, high = (traits.min(axis=0), traits.max(axis=0)) if is_known else (np.ones(3), np.zeros(3))
            point["traits"] = [(low - _UNLIKE * (high - low)).tolist(), (high + _UNLIKE * (high - low)).tolist()]
        return point | {"read_images": self.labels(validation.training)[1]}

    def postprocess(self, inputs: ModelInput, output: ModelOutput, point: OperatingPoint) -> Prediction:
        probabilities, traits, doubt = _probabilities(output, point), np.array(inputs.metadata["traits"]), ""
        if point["reads_images"] and not inputs.metadata["is_sure"]:
            doubt = "Too few of its objects show to tell which way round the phantom lies."
        elif "traits" in point and not ((point["traits"][0] <= traits) & (traits <= point["traits"][1])).all():
            doubt = "Its noise or contrast is unlike that of the images that the model learnt from."
        verdict, by_study = (
            "needs-reader" if doubt else str(rules.verdicts(probabilities, thresholds, self.layout))
            for thresholds in (rules.Rules(*map(tuple, point["rules"])), rules.Rules())
        )
        reason = doubt or ("The lenient and the strict rule disagree." if verdict == "needs-reader" else "")
        scores = (probabilities[:, 1:].argmax(axis=1) / 2).tolist()
        metadata = {"probabilities": probabilities.astype(float).tolist(), "scores": scores}
        return Layers({}, metadata | {"verdict": verdict, "reason": reason, "by_study": by_study})

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        from deepvct.engine.tasks.acr.findings import findings

        return findings(self, evaluations)

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        (known,), read = self.labels([sample])
        truth = "pass" if rules.margin(known, self.layout) >= 0 else "fail"
        return [
            boxes_view(sample, self.layout, known.tolist(), f"{'Reader' if read else 'Model-labelled'}: {truth}"),
            boxes_view(sample, self.layout, prediction.metadata["scores"], f"Model: {prediction.metadata['verdict']}"),
        ]

    def describe_cohort(self) -> tuple[str, str]:
        return f"images of the {self.layout.title}.", "each image's own exposure"

    def check(self, setup: Setup, rows: Sequence["Row | None"]) -> None:
        if self.scores:
            read_score_table(self.scores, self.layout)
        elif any(row is None or self.layout.targets[0].name not in row.cells for row in rows):
            raise InputError("The cohort's images have no scores. Give them in its table, or in task.scores.")

    def size(self, phantom: PhantomGenerator) -> SampleSize:
        return SampleSize(seconds=0.4, items=len(self.layout.targets), shape=(1, 224, 224))

    def export_scan(self, acquisition: "Acquisition") -> "Scan":
        from deepvct.engine.tasks.acr.samples import expose

        return expose(self, acquisition)[0]


def _probabilities(output: ModelOutput, point: OperatingPoint) -> np.ndarray:
    """Return (objects, 4): that each is seen at all, and that it scores 0, 0.5 and 1.

    One channel that holds no scores is the probability that an object is seen, which then counts as whole.
    """
    values = output.values
    if output.scale == "labels":
        values = (values == Acr.OUTPUT.values).astype(float)
    elif values.shape[1] == 1:
        seen = special.expit(log_odds_of(output, point))
        values = np.column_stack([1 - seen, 0 * seen, seen])
    elif output.scale in ("log-odds", "score"):
        values = special.softmax(values, axis=1)
    return np.column_stack([1 - values[:, 0] if output.presence is None else output.presence, values])
