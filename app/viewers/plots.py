"""Plots, each of which can be saved as a picture with its numbers beside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyqtgraph as pg
from markupsafe import escape
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor

from deepvct.app.theme import THEME
from deepvct.app.widgets import save_picture
from deepvct.engine.analysis.counts import PROBABILITIES, level_at
from deepvct.engine.formats.ledger import free_name
from deepvct.engine.formats.tables import write_table
from deepvct.engine.results.review import Curve
from deepvct.engine.tasks.findings import SERIES_COLOURS, Chart

pg.setConfigOptions(antialias=True)


def series_colour(index: int, opacity: float = 1.0) -> QColor:
    colour = QColor(SERIES_COLOURS[index % len(SERIES_COLOURS)])
    colour.setAlphaF(opacity)
    return colour


class Plot(pg.PlotWidget):
    def __init__(self, x_title: str, y_title: str, legend_at: tuple[int, int] = (-6, 6)) -> None:
        super().__init__(enableMenu=False)
        self.table = pd.DataFrame()
        self._titles = (x_title, y_title)
        self._legend = self.addLegend(offset=legend_at, verSpacing=-4)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.setMinimumSize(200, 130)
        self.getPlotItem().setContentsMargins(2, 8, 12, 2)
        THEME.changed.connect(self._restyle)
        self._restyle()

    def draw_lines(
        self, lines: Mapping[str, tuple[Any, Any]], filled: bool = False, joined: bool = True, order: Sequence[str] = ()
    ) -> None:
        self.clear()
        for place, (name, (x, y)) in enumerate(lines.items()):
            index = order.index(name) if name in order else place
            style: dict[str, Any] = {"fillLevel": 0, "brush": series_colour(index, 0.3)} if filled else {}
            if len(x) < 30 or not joined:
                style |= {"symbol": "o", "symbolSize": 6, "symbolBrush": series_colour(index), "symbolPen": None}
            pen = pg.mkPen(series_colour(index)) if joined else None
            self.plot(x, y, pen=pen, name=escape(name) if len(lines) > 1 else None, **style)
        rows = [(name, *point) for name, points in lines.items() for point in zip(*points, strict=True)]
        self.table = pd.DataFrame(rows, columns=["series", *self._titles])

    def draw_chart(self, chart: Chart, colours: Sequence[str]) -> None:
        """A series that is named in ``colours`` takes the colour of its place there."""
        self.set_titles(chart.x_title, chart.y_title)
        self.draw_lines(chart.series, joined=chart.is_joined, order=colours)
        self.setLogMode(chart.is_log, chart.is_log)
        if chart.from_zero:
            self.setYRange(0, max(np.max(y) for _, y in chart.series.values()))
        for (name, points), style in zip(
            chart.limits.items(), (Qt.PenStyle.DashLine, Qt.PenStyle.DotLine), strict=False
        ):
            self.plot(*points, pen=pg.mkPen("#808a94", style=style), name=escape(name))
        for guide in chart.guides:
            self.plot(guide[::2], guide[1::2], pen=pg.mkPen("#808a94", style=Qt.PenStyle.DotLine))

    def export(self, path: Path) -> None:
        save_picture(self, path)
        # The dialog asked only about the picture, so a table that stands beside it is left alone.
        table = path.with_name(f"{path.name}.csv")
        write_table(free_name(table) if table.exists() else table, self.table)

    def set_titles(self, x_title: str, y_title: str) -> None:
        self._titles = (x_title, y_title)
        self._restyle()

    def _restyle(self) -> None:
        colours = THEME.colours
        self.setBackground(colours.base)
        for side, title in zip(("bottom", "left"), self._titles, strict=True):
            axis = self.getAxis(side)
            axis.setPen(colours.line)
            axis.setTextPen(colours.quiet)
            # With no range in which to use a prefix, 0.8 is never shown as 800.
            axis.setLabel(escape(title), siPrefixEnableRanges=(), color=colours.quiet)
        self._legend.setLabelTextColor(colours.text)
        veil = self.backgroundBrush().color()
        veil.setAlphaF(0.6)
        self._legend.setBrush(veil)
        for _, name in self._legend.items:
            name.setText(name.text)


class TimePlot(Plot):
    """Its x is in seconds since 1970, and is shown as dates."""

    def __init__(self) -> None:
        super().__init__("Date", "")
        self.setAxisItems({"bottom": pg.DateAxisItem(utcOffset=0)})
        self._restyle()


class RocPlot(Plot):
    """The first curve has the operating point, which can be dragged along it."""

    dragged = Signal(float)

    def __init__(self) -> None:
        super().__init__("Pooled false positive rate", "Pooled true positive rate", legend_at=(-6, -6))
        self.setRange(xRange=(0, 1), yRange=(0, 1), padding=0.02)
        self.setStatusTip("Drag the ring along the curve to move the threshold.")
        self.point = pg.TargetItem(size=14, symbol="o", movable=False, pen=pg.mkPen("#D55E00", width=2.5))
        self._curve: Curve | None = None

    def draw(self, curves: Mapping[str, tuple[Curve, int]]) -> None:
        """Each curve comes with the number of its colour."""
        self.clear()
        self.plot([0, 1], [0, 1], pen=pg.mkPen("#808a94", style=Qt.PenStyle.DotLine))
        tables = []
        for place, (name, (curve, colour)) in enumerate(curves.items()):
            if not (np.isfinite(curve.fpr).all() and np.isfinite(curve.tpr).all()):
                continue
            if np.isfinite(curve.band_low).all():
                edges = (pg.PlotCurveItem(curve.band_fpr, bound) for bound in (curve.band_low, curve.band_high))
                self.addItem(pg.FillBetweenItem(*edges, brush=series_colour(colour, 0.22)))
            pen = pg.mkPen(series_colour(colour), width=1 if place else 2)
            self.plot(*_few_points(curve), pen=pen, name=escape(name))
            band = {end: np.interp(curve.fpr, curve.band_fpr, getattr(curve, f"band_{end}")) for end in ("low", "high")}
            columns = {"threshold": PROBABILITIES, "fpr": curve.fpr, "tpr": curve.tpr}
            tables.append(pd.DataFrame({"series": name, **columns, "tpr_low": band["low"], "tpr_high": band["high"]}))
        first = next(iter(curves.values()))[0]
        self._curve = first if np.isfinite(first.fpr + first.tpr).all() else None
        self.table = pd.concat(tables) if tables else pd.DataFrame()
        if self._curve:
            self.addItem(self.point)

    def show_threshold(self, threshold: float) -> None:
        if self._curve:
            self.point.setPos(self._curve.fpr[level_at(threshold)], self._curve.tpr[level_at(threshold)])

    def mousePressEvent(self, event: Any) -> None:
        self.mouseMoveEvent(event)

    def mouseReleaseEvent(self, event: Any) -> None:
        event.accept()

    def mouseMoveEvent(self, event: Any) -> None:
        if self._curve and event.buttons() & Qt.MouseButton.LeftButton:
            at = self.getViewBox().mapSceneToView(self.mapToScene(event.position().toPoint()))
            nearest = np.hypot(self._curve.fpr - at.x(), self._curve.tpr - at.y()).argmin()
            self.dragged.emit(float(PROBABILITIES[nearest]))


def _few_points(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """As many as the eye can tell apart, since a wide line of thousands is slow to paint."""
    _, kept = np.unique(np.rint((curve.fpr + curve.tpr) * 100), return_index=True)
    return np.append(0, curve.fpr[kept]), np.append(0, curve.tpr[kept])


class BoxPlot(Plot):
    """Quartiles by group and series, with a dot for each row that can be clicked."""

    picked = Signal(int)

    def __init__(self) -> None:
        super().__init__("", "", legend_at=(4, 1))
        self.setStatusTip("Click a dot to open its case.")
        self._legend.setColumnCount(2)
        self.dots = pg.ScatterPlotItem(size=7, pen=None, hoverable=True, hoverSize=11, tip=None)
        self.dots.sigClicked.connect(lambda _, points, __: self.picked.emit(int(points[0].data())))

    def draw(self, values: pd.Series, groups: pd.Series, series: pd.Series, names: Sequence[str]) -> None:
        self.clear()
        width, spots = 0.8 / len(names), []
        for index, name in enumerate(names):
            lines = []
            for slot, group in enumerate(groups.cat.categories):
                if (group_values := values[(series == name) & (groups == group)].dropna()).empty:
                    continue
                at, half = slot - 0.4 + (index + 0.5) * width, 0.4 * width
                least, low, median, high, most = np.quantile(group_values, np.linspace(0, 1, 5))
                lines += [(at - half, y, at + half, y) for y in (low, median, high)]
                lines += [(x, low, x, high) for x in (at - half, at + half)] + [
                    (at, least, at, low),
                    (at, high, at, most),
                ]
                brush = pg.mkBrush(series_colour(index, 0.8))
                spots += [{"pos": (at, value), "data": row, "brush": brush} for row, value in group_values.items()]
            x, y = np.reshape(lines, (-1, 2)).T
            self.plot(x, y, connect="pairs", pen=pg.mkPen(series_colour(index)), name=escape(name))
        self.dots.setData(spots)
        self.addItem(self.dots)
        self.getAxis("bottom").setTicks([list(enumerate(groups.cat.categories))])
        if values.notna().any():
            spread = max(values.max() - values.min(), 1e-3)
            heights = (values.min() - 0.05 * spread, values.max() + 0.2 * spread)
            self.setRange(xRange=(-0.5, len(groups.cat.categories) - 0.5), yRange=heights, padding=0)
