"""A run's results as rows of text."""

import math
from collections.abc import Sequence
from typing import Any

from deepvct.engine.results.run import Run
from deepvct.engine.tasks.findings import Metric

Table = tuple[list[str], list[list[str]]]
VERDICTS = (
    "Paired on the test phantoms, with 95% intervals. p has Holm's correction: ns is 0.05 or more, and *, **, *** and "
    "**** are under 0.05, 0.01, 0.005 and 0.001. A network that was trained from fewer than three seeds makes a "
    "comparison inconclusive. The last column gives the test phantoms that would show its difference 4 times in 5."
)


def number(value: float, digits: int = 3) -> str:
    return "undefined" if math.isnan(value) else f"{value:.{digits}f}"


def with_interval(row: Any) -> str:
    """A summary's row as ``value (low to high)``."""
    return _interval(row.value, row.ci_low, row.ci_high, _digits(row.metric))


def summary_metrics(run: Run) -> tuple[Metric, ...]:
    known = set(run.summary["metric"])
    return tuple(metric for metric in run.findings["metrics"] if metric.name in known)


def summary_table(run: Run, metrics: Sequence[Metric]) -> Table:
    """Build the summary table, with a row for each arm and model."""
    several = run.summary["arm"].nunique() > 1
    rows = []
    for (arm, model), model_rows in run.summary.groupby(["arm", "model"], sort=False):
        row_by_metric = {row.metric: row for row in model_rows.itertuples()}
        cells = [
            with_interval(row_by_metric[metric.name]) if metric.name in row_by_metric else "" for metric in metrics
        ]
        if any(cells):
            count = row_by_metric.get(run.findings["rank_by"], model_rows.iloc[0]).n or model_rows["n"].max()
            rows.append([*[arm] * several, model, *cells, f"{count:.0f}"])
    return [*["Arm"] * several, "Model", *(metric.title for metric in metrics), "Cases"], rows


def headline_table(run: Run) -> Table:
    return summary_table(run, [metric for metric in summary_metrics(run) if metric.headline])


def listing_table(rows: Any) -> Table:
    """Any table of results, without a column that names the only arm."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return "" if math.isnan(value) else f"{value:.3f}" if abs(value) >= 0.001 and value % 1 else f"{value:.4g}"

    rows = rows.drop(columns="arm") if "arm" in rows and rows["arm"].nunique() == 1 else rows
    return [str(name).replace("_", " ") for name in rows], [
        list(map(cell, row)) for row in rows.itertuples(index=False)
    ]


def grouping_columns(run: Run) -> list[str]:
    """The factors that vary, and then the cohort's parameters."""
    return [name for name in next(iter(run.arm_levels.values())) if run.cases[name].nunique() > 1] + run.parameters


def comparison_table(comparisons: Any) -> Table:
    """The rows of `Run.compare`."""
    several, rows = len({*comparisons["arm"], *comparisons["other_arm"]}) > 1, []
    for row in comparisons.itertuples():
        first, second = sides_of(row, several)
        difference = _interval(row.difference, row.ci_low, row.ci_high, _digits(row.metric), "+")
        ratio = _interval(row.ratio, row.ratio_low, row.ratio_high, 2)
        needed = "" if math.isnan(row.phantoms_needed) else f"{row.phantoms_needed:,.0f}".replace("inf", "more seeds")
        rows.append([first, second, difference, ratio, p_text(row.p_holm), row.verdict, needed])
    detect = f" for {comparisons['detect'].iloc[0]:g}" if rows else ""
    return ["First", "Second", "Difference", "Ratio", "p", "Verdict", f"Phantoms{detect}"], rows


def sides_of(comparison: Any, with_arms: bool) -> tuple[str, str]:
    """Name the two sides of a comparison. The second is named only by how it differs from the first."""
    first = f"{comparison.model} at {comparison.arm}" if with_arms else comparison.model
    levels = [level for level in comparison.other_arm.split(", ") if level not in comparison.arm.split(", ")]
    model = [comparison.other_model] * (comparison.other_model != comparison.model)
    return first, " ".join([*model, *[f"at {', '.join(levels)}"] * bool(levels)])


def split_tables(run: Run, metric: str, by: str) -> tuple[Table, Table]:
    """Tabulate a metric's mean in each group of a parameter, with Kruskal-Wallis and pairwise Mann-Whitney tests."""
    (means, tests), several = run.split(metric, by), run.cases["arm"].nunique() > 1
    groups = list(means["group"].unique())
    pairs = list(tests.loc[tests["test"] == "Mann-Whitney", "groups"].unique())
    above, below = [], []
    for (arm, model), model_means in means.groupby(["arm", "model"], sort=False):
        names, model_tests = [*[arm] * several, model], tests[(tests["arm"] == arm) & (tests["model"] == model)]
        cells = {r.group: _interval(r.value, r.ci_low, r.ci_high, _digits(metric)) for r in model_means.itertuples()}
        verdicts = {row.groups: f"{p_text(row.p_holm)} {row.verdict}".strip() for row in model_tests.itertuples()}
        above.append([*names, *(cells.get(group, "") for group in groups), verdicts["all"]])
        below.append([*names, *(verdicts.get(pair, "") for pair in pairs)])
    names = [*["Arm"] * several, "Model"]
    return ([*names, *groups, "Kruskal-Wallis p"], above), ([*names, *pairs], below)


def p_text(value: float) -> str:
    return "" if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def _digits(metric: str) -> int:
    return 2 if metric.endswith("_pp") else 3


def _interval(value: float, low: float, high: float, digits: int, sign: str = "") -> str:
    if math.isnan(value):
        return number(value)
    first, *limits = (f"{statistic:{sign}.{digits}f}" for statistic in (value, low, high))
    return first if math.isnan(low) else f"{first} ({' to '.join(limits)})"
