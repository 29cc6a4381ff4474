"""What the helper process reads from a run for the review screen."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from deepvct.engine.formats.tables import write_table
from deepvct.engine.report.answer import answer
from deepvct.engine.report.tables import (
    Table,
    comparison_table,
    grouping_columns,
    listing_table,
    split_tables,
    summary_metrics,
    summary_table,
)
from deepvct.engine.results.review import Series, chart, chart_names
from deepvct.engine.results.run import Run
from deepvct.engine.tasks.error_map import ErrorMap
from deepvct.engine.tasks.findings import Chart, Metric, View
from deepvct.engine.tasks.segmentation import SegmentationTask

Choice = tuple[str, str, int]
"""An arm, a model and a training seed."""
Entry = tuple[str, int | None]
"""A case, and one of its lesions if the task lists those."""


@dataclass(frozen=True, eq=False)
class Results:
    """A run's tables. ``stamp`` changes when they are written again."""

    run: Run
    stamp: int
    cases: pd.DataFrame
    summary: Table
    groupings: list[str]
    parameters: list[str]
    answer: list[str]
    metrics: list[Metric]
    """Those that can be compared."""
    charts: list[str]
    listings: dict[str, tuple[str, Table]]
    """The task's own tables by their titles, each with a few words."""
    targets: dict[str, str]
    """What each model looks for, in a task with several targets."""

    @property
    def models(self) -> list[str]:
        return list(self.cases["model"].unique())

    def choices(self) -> dict[str, Choice]:
        """Return each test, by a name for a list."""
        rows = self.cases[["arm", "model", "seed"]].drop_duplicates()
        has_arms, seeds = rows["arm"].nunique() > 1, rows.groupby("model")["seed"].nunique()
        return {
            model + (f", {arm}" if has_arms else "") + (f", seed {seed}" if seeds[model] > 1 else ""): (
                arm,
                model,
                int(seed),
            )
            for arm, model, seed in rows.itertuples(index=False)
        }


@dataclass(frozen=True, eq=False)
class Shown:
    """One model's pictures of one case or lesion."""

    error_map: ErrorMap | None
    views: Sequence[View]
    """The task's own, which follow those of the error map."""


def stamp_of(folder: Path) -> int:
    return (folder / "results" / "cases.csv").stat().st_mtime_ns


def results(folder: Path) -> Results:
    run, light = _opened(folder), Run(folder)
    light.trial, light.findings = run.trial, run.findings
    listings = {title: (about, listing_table(run.listing(name))) for name, title, about in run.findings["listings"]}
    tables = (run.cases, summary_table(run, summary_metrics(run)), grouping_columns(run), run.parameters)
    targets = dict(run.models[["model", "target"]].dropna().to_numpy())
    return Results(light, stamp_of(folder), *tables, answer(run), run.metrics, chart_names(run), listings, targets)


def sample_path(folder: Path, name: str, arm: str) -> Path:
    return _opened(folder).sample_path(name, arm)


def sheet_pictures(folder: Path) -> list[tuple[str, bytes]]:
    from deepvct.engine.formats.pages import as_png
    from deepvct.engine.report.views import views_figure

    sheets = _opened(folder).sheets()
    return [(f"{sheet.title}. {sheet.about}", as_png(views_figure(sheet.views), 100)) for sheet in sheets]


def statistics(folder: Path, metric: str, by: str | None, detect: float | None) -> list[Table]:
    run = _opened(folder)
    return list(split_tables(run, metric, by)) if by else [comparison_table(run.compare(metric, detect))]


def save_statistics(path: Path, folder: Path, metric: str, by: str | None, detect: float | None) -> None:
    run = _opened(folder)
    write_table(path, pd.concat(run.split(metric, by)) if by else run.compare(metric, detect))


def analysis(folder: Path, name: str, arm: str, model: str, by: str | None) -> Chart:
    return chart(_opened(folder), name, arm, model, by)


def series(folder: Path, choice: Choice, class_index: int) -> Series:
    return Series.of(_opened(folder), *choice, class_index)


def case(folder: Path, entry: Entry, class_index: int, *choices: Choice) -> list[Shown]:
    return [_shown(_opened(folder), entry, class_index, choice) for choice in choices]


def largest_error(folder: Path, entry: Entry, class_index: int, choice: Choice, threshold: float) -> np.ndarray | None:
    """Return its (z, y, x) place in mm."""
    errors = _shown(_opened(folder), entry, class_index, choice).error_map
    index = errors and errors.largest_error(threshold)
    return errors.grid.origin_mm + np.multiply(index, errors.grid.spacing_mm) if errors and index else None


def _shown(run: Run, entry: Entry, class_index: int, choice: Choice) -> Shown:
    (name, lesion), (arm, model, seed), task = entry, choice, run.trial.task
    sample, prediction = run.tested(run.row(name, model, arm, seed))
    if isinstance(task, SegmentationTask) and "counts" in prediction:
        return Shown(task.error_map(sample, prediction, class_index, lesion), task.more_views(sample, prediction))
    return Shown(
        None, task.views(sample, prediction) if lesion is None else task.lesion_views(sample, prediction, lesion)
    )


def _opened(folder: Path) -> Run:
    return _opened_at(folder, stamp_of(folder))


@functools.lru_cache(maxsize=1)
def _opened_at(folder: Path, stamp: int) -> Run:
    return Run(folder)
