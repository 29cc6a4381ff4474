"""The checks as one HTML file, with their plots inside it."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from deepvct.engine.errors import InputError
from deepvct.engine.formats.pages import write_html
from deepvct.engine.validation.checks import HEADINGS, Check, Plot

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")


def write_page(checks: Sequence[Check], path: str | Path) -> None:
    """Write the checks and their plots to one self-contained HTML file. An unwritable path raises `InputError`."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file, such as {path / 'validation.html'}.")
    groups = [(name, list(members)) for name, members in groupby(checks, lambda check: check.group)]
    template = Path(__file__).with_name("page.html.j2")
    try:
        write_html(path, template, headings=HEADINGS, checks=checks, groups=groups, figure=_figure)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def _figure(plot: Plot) -> Figure:
    figure = Figure(figsize=(4.6, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=_COLOURS)
    for curve in plot.curves:
        if curve.marks:
            axes.plot(curve.x, curve.y, "o", color="black", markersize=3.5, label=curve.label)
        else:
            axes.plot(curve.x, curve.y, label=curve.label)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, yscale="log" if plot.log_y else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize="small")
    return figure
