"""report.html: one file that holds a run's results, figures and methods."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure

from deepvct.engine.formats.pages import write_html
from deepvct.engine.report.analyses import CHARTS, chart
from deepvct.engine.report.answer import answer
from deepvct.engine.report.figures import arms_figure, box_figure, case_figure, charts_figure, roc_figure
from deepvct.engine.report.methods import describe
from deepvct.engine.report.study import case_figures, chart_figures, views_figure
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
from deepvct.engine.tasks.catalogue import labelling_of
from deepvct.engine.trial.files import trial_text
from deepvct.engine.trial.folder import Run
from deepvct.engine.trial.review import Review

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
}


def write_report(run: Run, path: Path, remarks: Sequence[str] = ()) -> None:
    metrics, ranking = summary_metrics(run), run.metric()
    failed = run.cohort.dropna(subset="error").drop_duplicates("case")
    warnings = [*remarks, *(f"{row.case} failed, and is left out. {row.error}" for row in failed.itertuples())]
    if run.trial.task.IS_STUDY:
        found = run.findings
        figures, sections = chart_figures(found["charts"]), [("Cases", case_figures(run))]
        sections += [(each.title, iter([(views_figure(each.views), each.about)])) for each in run.sheets()]
        listings = [(title, about, listing_table(run.listing(name))) for name, title, about in found["listings"]]
        warnings += found["warnings"]
    else:
        several, listings = len(_arms(run)) > 1, []
        figures, sections = (
            _overview(run),
            [("Where the models err" + f": {a}" * several, _arm_figures(run, a)) for a in _arms(run)],
        )
    write_html(
        path,
        Path(__file__).with_name("report.html.j2"),
        trial=run.trial,
        record=run.record,
        warnings=warnings,
        headline=headline_table(run),
        answer=answer(run),
        figures=figures,
        listings=listings,
        comparisons=_comparisons(run),
        verdicts=VERDICTS,
        splits=[(by, *split_tables(run, ranking.name, by)) for by in _parameters(run) if run.units is run.cases],
        ranking=ranking.title,
        sections=sections,
        origin=_origin(run),
        details=[summary_table(run, metrics[first : first + 4]) for first in range(0, len(metrics), 4)],
        definitions=(["Metric", "Column", "Meaning"], [[each.title, each.name, each.about] for each in metrics]),
        methods=describe(run),
        exposures=_exposures(run) if set(_EXPOSURES) <= set(run.cohort) else None,
        libraries={name: version(name) for name in ("numpy", "scipy", "torch")},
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
        (
            run.metric(name).title,
            comparison_table(rows[:_MOST_COMPARISONS]),
            len(rows[_MOST_COMPARISONS:]),
        )
        for name, rows in run.comparisons.groupby("metric", sort=False)
    ]


def _overview(run: Run) -> Iterator[tuple[Figure, str]]:
    arms, headlines = _arms(run), [metric for metric in labelling_of(run.trial.task).metrics if metric.headline]
    some = f" Only the first {len(arms)} arms are drawn." * (run.summary["arm"].nunique() > len(arms))
    if len(arms) > 1:
        yield arms_figure(run, headlines, arms), f"Means and 95% intervals in each arm.{some}"
    if run.cases["prediction"].notna().any():
        yield (
            roc_figure(run, arms),
            f"ROC curves of the test cases' voxels together, with 95% bands. Dots mark the thresholds in use.{some}",
        )


def _arm_figures(run: Run, arm: str) -> Iterator[tuple[Figure, str]]:
    task = labelling_of(run.trial.task)
    for column in _parameters(run)[:1]:
        figure = box_figure(run, [metric for metric in task.metrics if metric.headline], column, arm)
        yield figure, f"Each test case's scores, as means over training seeds, by {column}."
    charts = [made for name in CHARTS if (made := chart(run, name, arm)).series]
    yield charts_figure(run, charts), " ".join(f"{each.title}: {each.about}" for each in charts)
    cases, ranking = run.cases[run.cases["arm"] == arm].dropna(subset="prediction"), task.metric(task.rank_by)
    rows = cases[(cases["model"] == next(iter(cases["model"]), None)) & (cases["seed"] == 0)]
    rows = rows.sort_values(ranking.name, ascending=bool(ranking.higher_is_better))
    shown = {len(rows) // 2: "median"} | ({0: "worst"} if arm == _arms(run)[0] else {})
    for place, which in shown.items() if len(rows) else ():
        row = rows.iloc[place]
        yield (
            case_figure(Review.of(run, row["case"], row["model"], arm), task, row["threshold"]),
            f"The {which} case of '{row['model']}': {row['case']}, {ranking.title} {number(row[ranking.name])}. "
            "Its middle plane is seen from the tube; the grey image has its slow background taken away.",
        )


def _exposures(run: Run) -> Table:
    means = run.cohort.groupby("arm", sort=False)[list(_EXPOSURES)].mean().astype(float)
    rows = [[arm, *(number(value, 1 if value > 10 else 2) for value in row)] for arm, *row in means.itertuples()]
    return ["Arm", *_EXPOSURES.values()], rows
