"""Drawing a task's views of a case."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from deepvct.engine.report.figures import plain
from deepvct.engine.tasks.findings import View

_VIEWS_IN_A_ROW = 6


def views_figure(views: Sequence[View]) -> Figure:
    """Draw a row for each plane that the views name, or several rows for many views of one plane."""
    cells = [(view, view.planes[k]) for k in range(min(len(view.planes) for view in views)) for view in views]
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
