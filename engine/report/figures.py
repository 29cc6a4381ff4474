"""The report's figures. Users' names are drawn as text, never as mathematics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from deepvct.engine.analysis.counts import level_at
from deepvct.engine.report.tables import number
from deepvct.engine.results.comparisons import groups_of
from deepvct.engine.results.review import Curve
from deepvct.engine.results.run import Run
from deepvct.engine.tasks.findings import POOLED_AUC, SERIES_COLOURS, Chart, Metric

_MOST_MARKED_POINTS = 30


def plain(text: object) -> str:
    return str(text).replace("$", r"\$")


def _models(run: Run) -> list[str]:
    return list(dict.fromkeys([*run.models["model"], *run.summary["model"]]))


def colour_of(run: Run, model: str) -> str:
    return SERIES_COLOURS[_models(run).index(model) % len(SERIES_COLOURS)]


def _folded(arm: str) -> str:
    return plain(arm).replace(", ", "\n")


def arms_figure(run: Run, metrics: Sequence[Metric], arms: Sequence[str]) -> Figure:
    """Each model's mean and interval, in a row for each arm."""
    summary = run.summary[run.summary["arm"].isin(arms)]
    most = summary.groupby("arm")["model"].nunique().max()
    figure = Figure((3.0 * len(metrics) + 2.2, (0.25 + 0.13 * most) * len(arms) + 1.3), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], metrics, strict=True):
        for arm, rows in summary[summary["metric"] == metric.name].groupby("arm"):
            for place, row in enumerate(rows.itertuples()):
                at, colour = arms.index(arm) + 0.7 * (place - (len(rows) - 1) / 2) / most, colour_of(run, row.model)
                axes.plot([row.ci_low, row.ci_high], [at, at], color=colour)
                axes.plot(row.value, at, "o", color=colour, markersize=5)
        axes.set(xlabel=metric.title, ylim=(len(arms) - 0.5, -0.5))
        axes.set_yticks(range(len(arms)), [_folded(arm) for arm in arms], fontsize="small")
        axes.set_yticks(np.arange(len(arms) - 1) + 0.5, minor=True)
        axes.tick_params(axis="y", which="both", length=0)
        axes.grid(axis="y", which="minor", color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    _add_models(figure, run, summary["model"].unique())
    return figure


def charts_figure(run: Run, charts: Sequence[Chart]) -> Figure:
    """Draw charts side by side. A series that is a model has that model's colour."""
    figure = Figure((5.0 * len(charts), 4.0), layout="constrained")
    for axes, chart in zip(figure.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
        draw_chart(axes, chart, _models(run))
    return figure


def draw_chart(axes: Axes, chart: Chart, colours: Sequence[str]) -> None:
    """Draw one chart. A series that is named in ``colours`` takes the colour of its place there."""
    for guide in chart.guides:
        axes.plot(guide[::2], guide[1::2], color="0.5", linewidth=0.8, linestyle=":")
    for index, (name, (x, y)) in enumerate(chart.series.items()):
        turn, place = divmod(colours.index(name) if name in colours else index, len(SERIES_COLOURS))
        line = ("-", "--", ":")[turn % 3] if chart.is_joined else ""
        mark = "os^"[turn % 3] if len(x) < _MOST_MARKED_POINTS or not chart.is_joined else ""
        axes.plot(x, y, mark + line, color=SERIES_COLOURS[place], label=plain(name), markersize=4)
    for (name, points), line in zip(chart.limits.items(), ("--", ":"), strict=False):
        axes.plot(*points, line, color="0.4", label=name)
    axes.set(title=plain(chart.title), xlabel=chart.x_title, ylabel=chart.y_title)
    if chart.from_zero:
        axes.set_ylim(0, 1.25 * max(np.max(y) for _, y in chart.series.values()))
    if chart.is_log:
        axes.set(xscale="log", yscale="log")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    if chart.series:
        axes.legend(frameon=False, fontsize="small")


def _add_models(figure: Figure, run: Run, models: Sequence[str]) -> None:
    legend = [Patch(color=colour_of(run, model), label=model) for model in models]
    figure.legend(handles=legend, loc="outside upper center", ncols=min(len(models), 6), frameon=False)


def roc_figure(run: Run, arms: Sequence[str]) -> Figure:
    columns = 2 if len(arms) == 4 else min(len(arms), 3)
    rows = -(-len(arms) // columns)
    figure = Figure((3.9 * columns + 0.6, 4.2 * rows), layout="constrained")
    aucs = run.summary[run.summary["metric"] == POOLED_AUC.name].set_index(["arm", "model"])["value"]
    for place, arm in enumerate(arms, 1):
        axes = figure.add_subplot(rows, columns, place, xlim=(0, 1), ylim=(0, 1), aspect=1)
        axes.plot([0, 1], [0, 1], color="0.75", linewidth=0.8, linestyle=":")
        for model in _models(run):
            if np.isnan(aucs.get((arm, model), np.nan)):
                continue
            tested = run.cases[(run.cases["arm"] == arm) & (run.cases["model"] == model) & run.cases["error"].isna()]
            curve, colour = Curve.of(tested, run.counts, tested["threshold"].iloc[0]), colour_of(run, model)
            axes.fill_between(curve.band_fpr, curve.band_low, curve.band_high, color=colour, alpha=0.18, linewidth=0)
            axes.plot([*curve.fpr, 0], [*curve.tpr, 0], color=colour, label=f"{model}: {number(aucs[arm, model])}")
            axes.plot(curve.fpr[level_at(curve.threshold)], curve.tpr[level_at(curve.threshold)], "o", color=colour)
        axes.set(xlabel="Pooled false positive rate", ylabel="Pooled true positive rate")
        axes.set_title(_folded(arm) if len(arms) > 1 else "")
        if axes.collections:
            axes.legend(title="Pooled AUC", loc="lower right", frameon=False)
    return figure


def box_figure(run: Run, metrics: Sequence[Metric], column: str, arm: str) -> Figure:
    figure = Figure((3.7 * len(metrics), 3.6), layout="constrained")
    cases = run.cases[run.cases["arm"] == arm].groupby(["model", "case"], sort=False, as_index=False)
    cases = cases.agg({column: "first"} | {metric.name: "mean" for metric in metrics})
    groups, models = groups_of(cases[column]), list(cases["model"].unique())
    width = 0.8 / len(models)
    for place, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(1, len(metrics), place, xlabel=plain(column), ylabel=metric.title)
        for index, model in enumerate(models):
            colour, scores = colour_of(run, model), cases[metric.name]
            for slot, group in enumerate(groups.cat.categories):
                values = scores[(cases["model"] == model) & (groups == group)].dropna()
                at, line = slot - 0.4 + (index + 0.5) * width, {"color": colour}
                styles: dict[str, Any] = {f"{part}props": line for part in ("box", "whisker", "median")}
                axes.boxplot(values, positions=[at], widths=0.8 * width, showcaps=False, showfliers=False, **styles)
                axes.plot(np.full(len(values), at), values, ".", color=colour, markersize=4, alpha=0.6)
        labels = [plain(group) for group in groups.cat.categories]
        axes.set_xticks(range(len(labels)), labels, rotation=20 * (max(map(len, labels)) > 8))
        axes.spines[["top", "right"]].set_visible(False)
    _add_models(figure, run, models)
    return figure
