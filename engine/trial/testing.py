"""Applying a trial's models to its test cases."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.analysis.counts import LEVELS, level_at, levels_of
from deepvct.engine.analysis.places import count_errors
from deepvct.engine.formats.layers import read_layer, read_metadata, write_layers
from deepvct.engine.progress import Listener, Progress
from deepvct.engine.tasks.task import outcomes
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.fitting import Fit, SampleKeys
from deepvct.engine.trial.lineage import Training
from deepvct.engine.trial.outsiders import Outsiders
from deepvct.engine.trial.samples import Sample
from deepvct.engine.trial.store import Store, digest
from deepvct.engine.volume import Grid, Volume


@dataclass(frozen=True, eq=False)
class Scored:
    """One prediction."""

    case: Case
    arm: str
    training: Training
    key: str | None
    counts: np.ndarray
    """The histograms of its breast and of its air; empty for a product that returns one number."""
    errors: list[Any]
    """See `places.count_errors`."""
    density: tuple[float, float] | None = None
    """That one number, and its truth."""


def predict_tests(
    fits: Mapping[Training, Fit], keys: SampleKeys, outsiders: Outsiders, store: Store, listener: Listener
) -> list[Scored]:
    tests = {arm: {case: key for case, key in held.items() if case.split == "test"} for arm, held in keys.items()}
    progress = Progress(listener, "Predicting", sum(len(tests[arm]) for each in fits for arm in each.tested_on))
    scored = []
    for training, fit in fits.items():
        label = None
        for arm, case, sample_key in ((a, *pair) for a in training.tested_on for pair in tests[a].items()):
            sample, key = Sample(store.sample(sample_key)), digest(fit.key, sample_key)
            if fit.load is None:
                pair = (outsiders.densities[training.model, arm][case.name], _density(sample, training.spec.against))
                scored.append(Scored(case, arm, training, None, np.zeros((2, 2, LEVELS), int), [], pair))
            else:
                if not (path := store.prediction(key)).is_dir():
                    label = label or fit.load()
                    _write_prediction(path, sample, label(sample), fit.threshold or 0.5)
                counts = read_layer(path, "counts").data
                scored.append(Scored(case, arm, training, key, counts, read_metadata(path)["errors"]))
            progress.advance()
    return scored


def _write_prediction(path: Path, sample: Sample, values: np.ndarray, threshold: float) -> None:
    (log_odds, counts), (truth, inside, _) = sample.score(values), sample.scored
    found = outcomes(levels_of(log_odds.data) >= level_at(threshold), truth, inside)
    metadata = {
        "case": sample.metadata["case"],
        "errors": count_errors(found, inside, read_layer(sample.path, "boundary")),
    }
    write_layers(
        path, {"log_odds": log_odds, "counts": Volume(counts, Grid(counts.shape, (1, 1, 1), (0, 0, 0)))}, metadata
    )


def _density(sample: Sample, measure: str) -> float:
    if measure != "prevalence":
        return sample.metadata["measures"].get(measure, np.nan)
    truth, inside, _ = sample.scored
    return float(truth[inside].mean())
