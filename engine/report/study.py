"""The figures of a study's report, from the charts and views that its task states."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from deepvct.engine.report.figures import plain
from deepvct.engine.report.tables import case_metric, number
from deepvct.engine.tasks.findings import Chart, View
from deepvct.engine.tasks.task import SERIES_COLOURS
from deepvct.engine.trial.folder import Run

_CHARTS_IN_A_ROW, _VIEWS_IN_A_ROW, _MOST_ARMS = 2, 6, 3


def chart_figures(charts: Sequence[Chart]) -> Iterator[tuple[Figure, str]]:
    for first in range(0, len(charts), _CHARTS_IN_A_ROW):
        some = charts[first : first + _CHARTS_IN_A_ROW]
        figure = Figure((5.0 * len(some), 4.0), layout="constrained")
        for axes, chart in zip(figure.subplots(1, len(some), squeeze=False)[0], some, strict=True):
            for guide in chart.guides:
                axes.plot(guide[::2], guide[1::2], color="0.5", linewidth=0.8, linestyle=":")
            for index, (name, (x, y)) in enumerate(chart.series.items()):
                turn, place = divmod(index, len(SERIES_COLOURS))
                line = ("-", "--", ":")[turn % 3] * chart.is_joined
                mark = "os^"[turn % 3] * (len(x) < 30 or not chart.is_joined)
                axes.plot(x, y, mark + line, color=SERIES_COLOURS[place], label=plain(name), markersize=4)
            axes.set(title=plain(chart.title), xlabel=chart.x_title, ylabel=chart.y_title)
            axes.spines[["top", "right"]].set_visible(False)
            if chart.series:
                axes.legend(frameon=False, fontsize="small")
        yield figure, " ".join(f"{each.title}. {each.about}" for each in some)


def views_figure(views: Sequence[View]) -> Figure:
    """A row for each plane that the views name, or several rows for many views of one plane."""
    cells = [(view, view.planes[k]) for k in range(min(len(each.planes) for each in views)) for view in views]
    columns = min(len(views), _VIEWS_IN_A_ROW)
    rows, size = -(-len(cells) // columns), views[0].grey.grid.size_mm
    side = max(10 / max(columns, 2), 1.7)
    figure = Figure(
        (side * columns + 0.8, rows * (0.9 * side * min(size[1] / size[2], 2) + 0.45) + 0.5), layout="constrained"
    )
    for place, (view, plane) in enumerate(cells, 1):
        axes, grid = figure.add_subplot(rows, columns, place), view.grey.grid
        placing: dict[str, Any] = {
            "origin": "lower",
            "extent": (*grid.edges_mm(2)[[0, -1]], *grid.edges_mm(1)[[0, -1]]),
        }
        axes.imshow(
            view.grey.data[plane].astype(np.float32), cmap="gray", vmin=view.window[0], vmax=view.window[1], **placing
        )
        labels = None if view.overlay is None else view.overlay.data[plane]
        if labels is not None and view.outlines:
            for value, colour in enumerate(view.legend.values(), 1):
                if (labels == value).any():
                    axes.contour(labels == value, [0.5], colors=colour, linewidths=1, **placing)
        elif labels is not None and view.legend:
            colours, shown = ListedColormap(list(view.legend.values())), np.ma.masked_equal(labels, 0)
            axes.imshow(
                shown,
                cmap=colours,
                vmin=0.5,
                vmax=len(view.legend) + 0.5,
                alpha=0.6,
                interpolation="nearest",
                **placing,
            )
        elif labels is not None:
            image = axes.imshow((np.ma.masked_equal(labels, 0) - 1) / 254, cmap="viridis", vmin=0, vmax=1, **placing)
            figure.colorbar(image, ax=axes, shrink=0.6, ticks=[0, 0.5, 1])
        axes.set_title(plain(view.title), fontsize="medium")
        axes.set(xticks=[], yticks=[])
        if view.notes and (view is views[0] or view.notes != views[0].notes):
            axes.set_xlabel(plain(view.notes[plane]), fontsize="small")
    legend = [
        Patch(color=colour, label=name) for name, colour in {k: v for x in views for k, v in x.legend.items()}.items()
    ]
    if legend:
        figure.legend(handles=legend, loc="outside lower center", ncols=min(len(legend), 6), frameon=False)
    return figure


def case_figures(run: Run) -> Iterator[tuple[Figure, str]]:
    """The median case of the first model in each arm, and in the first arm its worst."""
    metric, cases = case_metric(run), run.cases.dropna(subset="prediction")
    for place, (arm, held) in enumerate(list(cases.groupby("arm", sort=False))[:_MOST_ARMS]):
        model = held["model"].iloc[0]
        values = held[(held["model"] == model) & (held["seed"] == 0)].groupby("case")[metric.name].mean()
        values = values.sort_values(ascending=metric.higher_is_better is not False)
        for index, which in ({len(values) // 2: "median"} | ({} if place else {0: "worst"})).items():
            case, where = values.index[index], f" at {arm}" * (cases["arm"].nunique() > 1)
            if views := run.views(case, model, arm):
                size = views[0].grey.grid.size_mm[2]
                yield (
                    views_figure(views),
                    (
                        f"The {which} case of '{model}'{where}: {case}, {metric.title} {number(values.iloc[index])}."
                        + f" The first picture is {size:.3g} mm wide." * views[0].has_scale
                    ),
                )
