"""Models that DeepVCT did not train: their files, what their output means, and their thresholds."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import content_hash
from deepvct.engine.formats.masks import is_mask
from deepvct.engine.learning import foreign
from deepvct.engine.learning.models import best_threshold, read_card
from deepvct.engine.learning.spec import Densities, Onnx, Outsider, Predictions, Python, Trained, UNet
from deepvct.engine.learning.threshold import calibrate
from deepvct.engine.spec import NestedProblems
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.lineage import arms_within, check_start
from deepvct.engine.trial.samples import Sample
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.submissions import prediction_files, read_densities, read_prediction

Labeller = Callable[[Sample], np.ndarray]
"""Gives a value for each voxel of a sample's image."""
_VOXELS_A_CASE, _MOST_CASES = 20_000, 12
_ROUNDING = 1e-4
_KINDS = ("mask", "probability", "score")
"""Each is a special case of the next."""


class Outsiders:
    """Making one checks every file that a trial's models name, and executes none."""

    def __init__(self, trial: Trial, cases: Sequence[Case], objects: Mapping[str, Any]) -> None:
        self._trial, self._objects = trial, objects
        self._loaded: dict[str, foreign.Foreign] = {}
        self._files: dict[tuple[str, str], dict[str, Path]] = {}
        self._calibrations: dict[tuple[Any, ...], dict[str, Any]] = {}
        self.densities: dict[tuple[str, str], dict[str, float]] = {}
        self.remarks: list[str] = []
        self.hashes: dict[str, Any] = {}
        """For each such model, what changes when its files do."""
        for name, spec in trial.models.items():
            arms = arms_within(name, spec, trial.arm_levels())
            if isinstance(spec, Python):
                if spec.path is None and name not in objects:
                    raise InputError(f"The model '{name}' has no path. Give one, or pass the object to engine.run.")
                # What code gives can change with anything that it reads, so its earlier results are never reused.
                self.hashes[name] = [spec.path and content_hash(Path(spec.path)), secrets.token_hex(12)]
            elif isinstance(spec, Predictions):
                for arm in arms:
                    self._files[name, arm] = prediction_files(spec, trial.arm_folders()[arm], len(arms), cases)
                self.hashes[name] = [{k: content_hash(v) for k, v in self._files[name, arm].items()} for arm in arms]
            elif isinstance(spec, Densities):
                densities, remarks = read_densities(spec, trial, arms, cases)
                self.densities |= {(name, arm): held for arm, held in densities.items()}
                self.remarks += remarks
            if isinstance(spec, Trained):
                self._check_trained(name, spec)
            if isinstance(spec, Onnx):
                self._loaded[name] = foreign.from_onnx(name, Path(spec.path))
                self.hashes[name] = [content_hash(path) for path in foreign.onnx_files(Path(spec.path))]
            if isinstance(spec, Trained | Densities):
                self.hashes[name] = content_hash(Path(spec.path))

    def rehearse(self, name: str, arm: str, samples: Mapping[Case, Path]) -> None:
        """Refuse a model that fails on samples which are already stored: on each file, or on one case for code."""
        held = self.calibration(name, arm, {case: path for case, path in samples.items() if case.split == "validation"})
        tests = [path for case, path in samples.items() if case.split == "test"]
        for path in tests if (name, arm) in self._files else tests[:1]:
            self.labeller(name, arm, held)(Sample(path))

    def calibration(self, name: str, arm: str, validation: Mapping[Case, Path]) -> dict[str, Any]:
        """What a model's output is, its threshold and its validation Dice. A score gets a line to log-odds."""
        if (key := (name, arm, *validation.values())) not in self._calibrations:
            self._calibrations[key] = self._calibrate(name, arm, validation)
        return self._calibrations[key]

    def _calibrate(self, name: str, arm: str, validation: Mapping[Case, Path]) -> dict[str, Any]:
        spec, files = self._trial.models[name], self._files.get((name, arm))
        assert isinstance(spec, Outsider)
        paths = [path for case, path in validation.items() if files is None or case.name in files]
        rng, values, truths, kinds = np.random.default_rng(0), [], [], []
        for sample in map(Sample, paths[:_MOST_CASES] if spec.output in ("auto", "score") else []):
            (given, kind), inside = self._raw(name, arm, sample), sample.example.inside
            voxels = rng.choice(np.flatnonzero(inside), _VOXELS_A_CASE)
            values.append(given.take(voxels))
            truths.append(sample.labelled[1].take(voxels) > 0.5)
            kinds.append(kind)
        output = max(kinds, key=_KINDS.index, default="probability") if spec.output == "auto" else spec.output
        found: dict[str, Any] = {"output": output, "line": [1.0, 0.0]}
        if output == "mask":
            return found | {"threshold": spec.threshold or 0.5, "validation_dice": None}
        if output == "score":
            if not paths:
                raise InputError(f"'{name}' gives scores, which are calibrated on validation cases. Give it some.")
            found["line"] = calibrate(np.array(values), np.array(truths))[1].tolist()
            if found["line"][0] <= 0:
                raise InputError(f"The scores of '{name}' fall with dense tissue. Return ones that rise with it.")
        if spec.threshold is not None or not paths:
            return found | {"threshold": spec.threshold or 0.5, "validation_dice": None}
        label = self.labeller(name, arm, found)
        counts = np.array([sample.score(label(sample))[1][0] for sample in map(Sample, paths)])
        threshold, dice = best_threshold(counts, must_separate=True)
        return found | {"threshold": threshold, "validation_dice": dice}

    def labeller(self, name: str, arm: str, calibration: Mapping[str, Any]) -> Labeller:
        """Its values are log-odds."""
        slope, intercept = calibration["line"]

        def label(sample: Sample) -> np.ndarray:
            values, kind = self._raw(name, arm, sample)
            if calibration["output"] not in ("mask", "probability"):
                return slope * values + intercept
            if kind == "score":
                raise InputError(
                    f"'{name}' gives values outside 0 to 1 for {sample.metadata['case']}, so they are no probabilities. "
                    "Set its output to log-odds, or to score."
                )
            return special.logit(values.clip(0, 1))

        return label

    def _raw(self, name: str, arm: str, sample: Sample) -> tuple[np.ndarray, str]:
        """What a model gives for a sample, and which of `_KINDS` that looks like. A mask is returned as 0 to 1."""
        spec, inside, case = self._trial.models[name], sample.example.inside, sample.metadata["case"]
        assert isinstance(spec, Outsider)
        if isinstance(spec, Python) and name not in self._loaded:
            self._loaded[name] = (
                foreign.from_file(name, Path(spec.path), spec.function)
                if spec.path
                else foreign.from_object(name, self._objects[name])
            )
        if isinstance(spec, Predictions):
            pixel_mm = self._trial.arm(arm).system.detector.pixel_mm
            values, gives_mask = read_prediction(spec, self._files[name, arm][case], sample, pixel_mm)
        else:
            values = self._loaded[name](sample.example)
            if gives_mask := spec.output not in ("log-odds", "score") and is_mask(values[inside]):
                values = (values > 0).astype(np.float32)
        if np.isnan(values[inside]).any():
            raise InputError(f"'{name}' gives NaN inside the breast of {case}. Mend its output.")
        if spec.output == "mask" and not gives_mask:
            raise InputError(f"'{name}' gives more values than 0 and one other for {case}. Set its output to auto.")
        kind = "mask" if gives_mask else "probability" if _are_probabilities(values[inside]) else "score"
        return np.where(inside, values, np.float32(0)), kind

    def _check_trained(self, name: str, spec: Trained) -> None:
        card = read_card(Path(spec.path))
        try:
            for child, each in self._trial.models.items():
                if isinstance(each, UNet) and each.init_from == name:
                    check_start(child, each, card.model)
        except NestedProblems as error:
            raise InputError(str(error)) from None


def _are_probabilities(values: np.ndarray) -> bool:
    return bool(((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all())
