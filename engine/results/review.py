"""One model's test cases as the review lists them, and their pooled ROC curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.intervals import roc_band
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.results.comparisons import groups_of, pooled_by_group
from deepvct.engine.results.run import Run
from deepvct.engine.tasks.base import Task
from deepvct.engine.tasks.findings import Chart, Metric
from deepvct.engine.tasks.segmentation import SegmentationTask

_BAND_FPR = np.linspace(0, 1, 101) ** 2


@dataclass(frozen=True, eq=False)
class Curve:
    """A pooled ROC curve, with a point for each level, and its 95% band."""

    fpr: np.ndarray
    tpr: np.ndarray
    band_fpr: np.ndarray
    band_low: np.ndarray
    band_high: np.ndarray
    threshold: float
    """That of the first training."""

    @classmethod
    def of(cls, rows: pd.DataFrame, counts: np.ndarray, threshold: float) -> "Curve":
        """Pool the (..., 2, levels) histograms that rows with a seed and a group index."""
        pooled = pooled_by_group(rows, counts)
        return cls(*metrics.roc(pooled.sum(axis=(0, 1))), _BAND_FPR, *roc_band(pooled, _BAND_FPR), threshold)


@dataclass(frozen=True, eq=False)
class Series:
    """The test cases or lesions of one model from one seed in one arm, for one class."""

    rows: pd.DataFrame
    """Of the run's cases, with the ``lesion`` of each, counted from 0, if the task lists lesions."""
    metrics: Sequence[Metric]
    """The first ranks the rows."""
    values: Mapping[str, np.ndarray]
    """Of each metric for each row, at the run's own threshold."""
    counts: np.ndarray | None = None
    """(rows, 2, levels), if the model labels voxels and their truth is known."""
    curve: Curve | None = None

    @classmethod
    def of(cls, run: Run, arm: str, model: str, seed: int = 0, class_index: int = 0) -> "Series":
        """A case that several splits test stands once, as the first of them predicted it."""
        task, cases = run.trial.task, run.cases
        cases = cases[
            (cases["arm"] == arm) & (cases["model"] == model) & (cases["seed"] == seed) & cases["error"].isna()
        ]
        rows = cases.drop_duplicates("case").assign(lesion=None)
        predictions = [run.tested(row)[1] for _, row in rows.iterrows()]
        if isinstance(task, SegmentationTask) and "counts" in predictions[0]:
            histograms = [task.stored_histograms(prediction)[:, class_index] for prediction in predictions]
            rows, counts = _by_lesion(task, rows, list(map(len, histograms))), np.concatenate(histograms)
            curve = Curve.of(rows, counts, predictions[0].metadata["thresholds"][class_index])
            return cls(
                rows, task.REVIEW_METRICS, task.measure(counts, metrics.level_at(curve.threshold)), counts, curve
            )
        if by_lesion := [values for values in map(task.lesion_values, predictions) if values]:
            columns = {name: [values[name] for values in by_lesion] for name in by_lesion[0]}
            rows = _by_lesion(task, rows, list(map(len, next(iter(columns.values())))))
            return cls(rows, task.LESION_METRICS, {name: np.concatenate(parts) for name, parts in columns.items()})
        metric = case_metric(run, cases)
        means = cases.groupby("case", sort=False)[metric.name].mean().to_numpy(float)
        return cls(rows.reset_index(drop=True), [metric], {metric.name: means})


def _by_lesion(task: Task, rows: pd.DataFrame, lesions: Sequence[int]) -> pd.DataFrame:
    if not task.LESION_METRICS:
        return rows.reset_index(drop=True)
    repeated = rows.loc[rows.index.repeat(lesions)].reset_index(drop=True)
    return repeated.assign(lesion=np.concatenate([np.arange(count) for count in lesions]))


def case_metric(run: Run, cases: pd.DataFrame) -> Metric:
    """Return the first metric that some of these rows of `Run.cases` have a value of, with the main ones ahead."""
    known = [metric for metric in run.findings["metrics"] if metric.name in cases]
    known.sort(key=lambda metric: (metric.name != run.findings["rank_by"], not metric.headline))
    return next((metric for metric in known if cases[metric.name].notna().any()), known[0])


def chart_names(run: Run) -> list[str]:
    """Return the names that `chart` takes for a run."""
    return [*(chart.title for chart in run.findings["charts"]), *run.trial.task.CHARTS]


def chart(run: Run, name: str, arm: str | None = None, model: str | None = None, by: str | None = None) -> Chart:
    """Return the data of one of a run's charts.

    Parameters
    ----------
    run, name
        The run, and the chart's title, such as "Bland-Altman" or "ROC: lesion".
    arm, model, by
        For a chart that is drawn on request: its arm, by default the first. It has a series for each model, or with
        ``by`` for the one ``model`` in each group of that parameter of the cohort.

    Returns
    -------
    Chart
        Its ``series`` hold the x and y of each curve, in the units that its axes' titles give.
    """
    cases = run.cases[run.cases["error"].isna()]
    known = {
        "chart": chart_names(run),
        "arm": cases["arm"].unique(),
        "model": cases["model"].unique(),
        "parameter": run.parameters,
    }
    for (what, choices), asked in zip(known.items(), (name, arm, model, by), strict=True):
        if asked is not None and asked not in list(choices):
            raise InputError(f"The run has no {what} '{asked}'. {suggest(asked, choices)}")
    if name not in run.trial.task.CHARTS:
        return next(chart for chart in run.findings["charts"] if chart.title == name)
    cases = cases[cases["arm"] == (arm or cases["arm"].iloc[0])]
    chosen = cases[cases["model"] == (model or cases["model"].iloc[0])]
    series = chosen.groupby(groups_of(chosen[by]), observed=True) if by else cases.groupby("model", sort=False)
    return run.trial.task.chart(name, dict(iter(series)), chosen, run)
