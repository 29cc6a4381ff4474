"""The statistics of the lesion-roi task: overlap by phantom and by tumour, and signed-rank tests."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis.counts import ratio
from deepvct.engine.analysis.intervals import mean_estimate
from deepvct.engine.analysis.significance import wilcoxon
from deepvct.engine.tasks.base import Evaluation
from deepvct.engine.tasks.findings import Chart, Findings, Listing

FEWEST_PAIRS = 30
_OVERLAPS = ("f1", "iou", "precision", "recall")
_RADII_MM = (0, 1, 2, 3, 4, np.inf)


def _scores(counts: np.ndarray) -> dict[str, float]:
    """Return the task's metrics from the TP, FP and FN of each slice."""
    holds = counts[:, 0] + counts[:, 2] > 0
    (tp, fp, fn), by_slice, empty = counts[holds].sum(axis=0), counts[holds].T, counts[~holds, 1]
    values = {
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
        "precision": ratio(tp, tp + fp) if tp + fp or not holds.any() else 0,
        "recall": ratio(tp, tp + fn),
        "f1_slices": ratio((2 * by_slice[0] / (2 * by_slice[0] + by_slice[1] + by_slice[2])).sum(), holds.sum()),
        "false_slices": ratio((empty > 0).sum(), (~holds).sum()),
        "false_pixels": ratio(empty.sum(), (~holds).sum()),
    }
    return {name: float(value) for name, value in values.items()}


def _tumours(test: Evaluation) -> Iterator[dict[str, Any]]:
    for sample, prediction in test.cases:
        volumes = np.reshape(prediction.metadata["counts"], (-1, sample.metadata["planes"], 3))
        for number, (lesion, counts) in enumerate(zip(sample.metadata["lesions"], volumes, strict=True), 1):
            yield test.row(sample, tumour=number, radius_mm=lesion["radius_mm"], **_scores(counts))


def _groups(test: Evaluation) -> Iterator[dict[str, Any]]:
    """A patient's files are pooled, as a phantom's slices are."""
    counts: dict[str, list[list[int]]] = {}
    for sample, prediction in test.cases:
        counts.setdefault(sample.metadata["group"], []).extend(prediction.metadata["counts"])
    return ({"group": group, **test.identity, **_scores(np.array(slices))} for group, slices in counts.items())


def _by_radius(tumours: pd.DataFrame) -> pd.DataFrame:
    rows, bands = [], np.digitize(tumours["radius_mm"].astype(float), _RADII_MM) - 1
    for (arm, model, band), part in tumours[bands < len(_RADII_MM) - 1].groupby(
        ["arm", "model", bands[bands < len(_RADII_MM) - 1]]
    ):
        row = {
            "arm": arm,
            "model": model,
            "radius_from_mm": _RADII_MM[band],
            "mean_radius_mm": part["radius_mm"].mean(),
        }
        for name in _OVERLAPS:
            estimate = mean_estimate(part.groupby(["seed", "group"])[name].mean().unstack().to_numpy(), (0, 1))
            row |= {name: estimate.value} | (
                {"f1_low": estimate.ci_low, "f1_high": estimate.ci_high} if name == "f1" else {}
            )
        rows.append(row | {"phantoms": part["group"].nunique()})
    return pd.DataFrame(rows)


def _wilcoxon(cases: pd.DataFrame) -> pd.DataFrame:
    """The first model of an arm less each other, on each phantom's mean over the splits and seeds that tested it."""
    rows = []
    for (arm, part), name in ((pair, name) for pair in cases.groupby("arm", sort=False) for name in _OVERLAPS):
        table, (first, *others) = part.groupby(["group", "model"])[name].mean().unstack(), part["model"].unique()
        for other in others:
            differences = (table[first] - table[other]).dropna().to_numpy()
            p_value = wilcoxon(differences) if len(differences) >= FEWEST_PAIRS else np.nan
            values = {
                "median_difference": np.median(differences) if len(differences) else np.nan,
                "pairs": len(differences),
            }
            values |= {"p_value": p_value, "p_bonferroni": np.minimum(p_value * len(others), 1)}
            rows.append({"arm": arm, "metric": name, "model": first, "against": other} | values)
    return pd.DataFrame(rows)


def findings(tests: Sequence[Evaluation]) -> Findings:
    rows = [
        t.row(sample, **_scores(np.array(prediction.metadata["counts"])))
        for t in tests
        for sample, prediction in t.cases
    ]
    groups = [row for test in tests for row in _groups(test)]
    tumours = pd.DataFrame([row for test in tests for row in _tumours(test)])
    by_radius, several = _by_radius(tumours), tumours["arm"].nunique() > 1
    about = (
        "Signed-rank tests of the first model less each other, paired by phantom or patient, and corrected among the "
        f"models. With under {FEWEST_PAIRS} pairs there is no test. They compare these trainings, and take no account "
        "of the luck of a training seed."
    )
    listings = [
        Listing("radius", "By tumour radius", "Means over phantoms of each tumour's own score.", by_radius),
        Listing("wilcoxon", "Wilcoxon tests", about, _wilcoxon(pd.DataFrame(groups))),
        Listing("tumours", "Each tumour", "", tumours, is_shown=False),
    ]
    curves = {
        f"{model} at {arm}" if several else model: (part["mean_radius_mm"].to_numpy(), part["f1"].to_numpy())
        for (arm, model), part in (by_radius.groupby(["arm", "model"]) if len(by_radius) else ())
    }
    chart = Chart("F1 by tumour radius", "Radius, mm", "F1", curves)
    units = groups if len(groups) < len(rows) else []
    return Findings(rows, units, listings=listings, charts=[chart] if curves else [])
