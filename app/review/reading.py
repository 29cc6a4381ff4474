"""What the helper process reads from a run for the review screen."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.formats.tables import write_table
from deepvct.engine.report.analyses import chart
from deepvct.engine.report.answer import answer
from deepvct.engine.report.tables import (
    Table,
    case_metric,
    comparison_table,
    grouping_columns,
    listing_table,
    split_tables,
    summary_metrics,
    summary_table,
)
from deepvct.engine.tasks.findings import Chart, View
from deepvct.engine.tasks.task import Metric
from deepvct.engine.trial.folder import Run
from deepvct.engine.trial.review import Curve, Review, window
from deepvct.engine.volume import Volume

Choice = tuple[str, str, int]
"""An arm, a model and a training seed."""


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
    case_metric: Metric
    findings: dict[str, Any]
    """A study's, and its tables by their titles, each with a few words."""
    listings: dict[str, tuple[str, Table]]

    def choices(self) -> dict[str, Choice]:
        """Each test that has pictures, by a name for a list."""
        rows = self.cases.dropna(subset="prediction")
        several, seeds = self.cases["arm"].nunique() > 1, rows.groupby("model")["seed"].nunique()
        return {
            ", ".join([model, *[arm] * several, *[f"seed {seed}"] * int(seeds[model] > 1)]): (arm, model, int(seed))
            for arm, model, seed in rows[["arm", "model", "seed"]].drop_duplicates().itertuples(index=False)
        }


@dataclass(frozen=True, eq=False)
class Series:
    """The test cases of one model in one arm: their rows, their histograms and their pooled curve."""

    rows: pd.DataFrame
    counts: np.ndarray
    curve: Curve


@dataclass(frozen=True, eq=False)
class Shown:
    review: Review
    windows: dict[bool, tuple[float, float]]
    """Grey limits with the background taken away, and without."""
    layers: dict[str, Volume] = field(default_factory=dict)
    """What the views have made from it so far."""


def stamp_of(folder: Path) -> int:
    return (folder / "results" / "cases.csv").stat().st_mtime_ns


def results(folder: Path) -> Results:
    stamp = stamp_of(folder)
    run, light = _opened(folder, stamp), Run(folder)
    light.trial = run.trial
    summary = summary_table(run, summary_metrics(run))
    findings, listings = run.findings if run.trial.task.IS_STUDY else {}, {"Summary": ("With 95% intervals.", summary)}
    listings |= {
        title: (about, listing_table(run.listing(name))) for name, title, about in findings.get("listings", ())
    }
    tables = (run.cases, summary, grouping_columns(run), run.parameters)
    return Results(light, stamp, *tables, answer(run), run.metrics, case_metric(run), findings, listings)


def study_views(folder: Path, name: str, arm: str, model: str, seed: int) -> list[View]:
    return _opened(folder, stamp_of(folder)).views(name, model, arm, seed)


def sample_path(folder: Path, name: str, arm: str) -> Path:
    return _opened(folder, stamp_of(folder)).sample_path(name, arm)


def sheet_pictures(folder: Path) -> list[tuple[str, bytes]]:
    from deepvct.engine.formats.pages import as_png
    from deepvct.engine.report.study import views_figure

    sheets = _opened(folder, stamp_of(folder)).sheets()
    return [(f"{each.title}. {each.about}", as_png(views_figure(each.views), 100)) for each in sheets]


def statistics(folder: Path, metric: str, by: str | None, detect: float | None) -> list[Table]:
    run = _opened(folder, stamp_of(folder))
    return list(split_tables(run, metric, by)) if by else [comparison_table(run.compare(metric, detect))]


def save_statistics(path: Path, folder: Path, metric: str, by: str | None, detect: float | None) -> None:
    run = _opened(folder, stamp_of(folder))
    write_table(path, pd.concat(run.split(metric, by)) if by else run.compare(metric, detect))


def analysis(folder: Path, name: str, arm: str, model: str, by: str | None) -> Chart:
    return chart(_opened(folder, stamp_of(folder)), name, arm, model, by)


def series(folder: Path, arm: str, model: str, seed: int) -> Series:
    run = _opened(folder, stamp_of(folder))
    rows = run.cases[(run.cases["arm"] == arm) & (run.cases["model"] == model) & (run.cases["seed"] == seed)]
    return Series(rows, run.counts[rows.index], Curve.of(run, arm, model, seed))


def case(folder: Path, name: str, *choices: Any) -> list[Shown]:
    """Each choice is an arm, a model and a seed."""
    run = _opened(folder, stamp_of(folder))
    reviews = [Review.of(run, name, model, arm, seed) for arm, model, seed in choices]
    return [
        Shown(each, {True: window(each.flattened, each.inside), False: window(each.image, each.inside)})
        for each in reviews
    ]


def largest_error(folder: Path, name: str, choice: Any, threshold: float) -> np.ndarray | None:
    arm, model, seed = choice
    review = Review.of(_opened(folder, stamp_of(folder)), name, model, arm, seed)
    index = review.largest_error(threshold)
    return None if index is None else review.grid.origin_mm + np.multiply(index, review.grid.spacing_mm)


@functools.lru_cache(maxsize=1)
def _opened(folder: Path, stamp: int) -> Run:
    return Run(folder)
