"""report.html: one file that holds a run's results, figures and methods."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure

from deepvct.engine.formats.pages import write_html
from deepvct.engine.report.answer import answer
from deepvct.engine.report.figures import arms_figure, box_figure, charts_figure, roc_figure
from deepvct.engine.report.methods import describe
from deepvct.engine.report.tables import (
    VERDICTS,
    Table,
    comparison_table,
    headline_table,
    listing_table,
    number,
    split_tables,
    summary_metrics,
    summary_table,
)
from deepvct.engine.report.views import views_figure
from deepvct.engine.results.review import case_metric, chart
from deepvct.engine.results.run import Run
from deepvct.engine.tasks.findings import Chart
from deepvct.engine.trial.files import trial_text

Figures = Iterator[tuple[Figure, str]]
"""Each comes with its caption."""
_CHARTS_IN_A_ROW, _MOST_ARMS_IN_DETAIL = 2, 4
_MOST_ARMS_DRAWN = 12
_MOST_SPLITS = 2
_MOST_COMPARISONS = 200
_EXPOSURES = {
    "kvp": "kVp",
    "mas": "mAs",
    "hvl_mm_al": "HVL, mm Al",
    "air_kerma_mgy": "Air kerma, mGy",
    "mgd_mgy": "Glandular dose, mGy",
    "uniform_mgd_mgy": "To a uniform breast, mGy",
    "standard_mgd_mgy": "To the standard breast, mGy",
}


def write_report(run: Run, path: Path, remarks: Sequence[str] = ()) -> None:
    metrics, ranking = summary_metrics(run), run.metric()
    failed = run.cohort.dropna(subset="error").drop_duplicates("case")
    warnings = [*remarks, *(f"{row.case} failed, and is left out. {row.error}" for row in failed.itertuples())]
    findings, arms = run.findings, _arms(run)[:_MOST_ARMS_IN_DETAIL]
    sections = [
        ("Where the models err" + (f": {arm}" if len(arms) > 1 else ""), _arm_figures(run, arm)) for arm in arms
    ]
    sections += [(sheet.title, iter([(views_figure(sheet.views), sheet.about)])) for sheet in run.sheets()]
    write_html(
        path,
        Path(__file__).with_name("report.html.j2"),
        trial=run.trial,
        record=run.record,
        warnings=[*warnings, *findings["warnings"]],
        headline=headline_table(run),
        answer=answer(run),
        figures=_overview(run),
        listings=[(title, about, listing_table(run.listing(name))) for name, title, about in findings["listings"]],
        comparisons=_comparisons(run),
        verdicts=VERDICTS,
        splits=[(by, *split_tables(run, ranking.name, by)) for by in _parameters(run) if run.units is run.cases],
        ranking=ranking.title,
        sections=sections,
        origin=_origin(run),
        details=[summary_table(run, metrics[first : first + 4]) for first in range(0, len(metrics), 4)],
        definitions=(
            ["Metric", "Column", "Meaning"],
            [[metric.title, metric.name, metric.about] for metric in metrics],
        ),
        methods=describe(run),
        exposures=_exposures(run) if set(_EXPOSURES) <= set(run.cohort) else None,
        libraries={name: version(name) for name in ("numpy", "scipy", "torch")} | run.record["plugins"],
        settings=trial_text(run.trial),
    )


def _origin(run: Run) -> str:
    if not ((files := run.trial.cohort.files) and files.of == "images"):
        return "All images are simulated."
    return "The test images came from files." if files.grown else "The images came from files."


def _arms(run: Run) -> list[str]:
    return list(run.summary["arm"].unique()[:_MOST_ARMS_DRAWN])


def _parameters(run: Run) -> list[str]:
    """The first drawn settings, or else the true density."""
    drawn = [name for name in run.parameters if name.startswith("phantom.")]
    return drawn[:_MOST_SPLITS] or [name for name in run.parameters if name == "dense_share"]


def _comparisons(run: Run) -> list[tuple[str, Table, int]]:
    """For each metric its title, its table, and how many rows that leaves out."""
    return [
        (run.metric(name).title, comparison_table(rows[:_MOST_COMPARISONS]), len(rows[_MOST_COMPARISONS:]))
        for name, rows in run.comparisons.groupby("metric", sort=False)
    ]


def _overview(run: Run) -> Figures:
    arms, headlines = _arms(run), [metric for metric in summary_metrics(run) if metric.headline]
    some = f" Only the first {len(arms)} arms are drawn." if run.summary["arm"].nunique() > len(arms) else ""
    if len(arms) > 1 and headlines:
        yield arms_figure(run, headlines[:4], arms), f"Means and 95% intervals in each arm.{some}"
    if run.has_counts and run.counts.any():
        yield (
            roc_figure(run, arms),
            f"ROC curves of the test cases' voxels together, with 95% bands. Dots mark the thresholds in use.{some}",
        )
    yield from _chart_figures(run, run.findings["charts"])


def _chart_figures(run: Run, charts: Sequence[Chart]) -> Figures:
    for first in range(0, len(charts), _CHARTS_IN_A_ROW):
        row = charts[first : first + _CHARTS_IN_A_ROW]
        yield charts_figure(run, row), " ".join(f"{chart.title}. {chart.about}" for chart in row)


def _arm_figures(run: Run, arm: str) -> Figures:
    """The cases that are shown are the median one of the first model that has pictures, and once its worst."""
    cases = run.cases[(run.cases["arm"] == arm) & run.cases["error"].isna()]
    headlines = [metric for metric in run.metrics if metric.headline and metric.name in cases][:3]
    for column in _parameters(run)[:1] if headlines else ():
        yield (
            box_figure(run, headlines, column, arm),
            f"Each test case's scores, as means over training seeds, by {column}.",
        )
    yield from _chart_figures(run, [drawn for name in run.trial.task.CHARTS if (drawn := chart(run, name, arm)).series])
    metric = case_metric(run, cases)
    model = (cases.dropna(subset=metric.name) if cases[metric.name].notna().any() else cases)["model"].iloc[0]
    values = cases[(cases["model"] == model) & (cases["seed"] == 0)].groupby("case")[metric.name].mean()
    values = values.sort_values(ascending=metric.higher_is_better is not False)
    for index, which in ({len(values) // 2: "median"} | ({0: "worst"} if arm == _arms(run)[0] else {})).items():
        if views := run.views(case := values.index[index], model, arm):
            width = f" The first picture is {views[0].grey.grid.size_mm[2]:.3g} mm wide." if views[0].has_scale else ""
            yield (
                views_figure(views),
                f"The {which} case of '{model}': {case}, {metric.title} {number(values.iloc[index])}.{width}",
            )


def _exposures(run: Run) -> Table:
    means = run.cohort.groupby("arm", sort=False)[list(_EXPOSURES)].mean().astype(float)
    rows = [[arm, *(number(value, 1 if value > 10 else 2) for value in row)] for arm, *row in means.itertuples()]
    return ["Arm", *_EXPOSURES.values()], rows
