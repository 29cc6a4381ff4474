"""The plots and figures beside the views: ROC curves, boxplots, the task's charts, and tables."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
from PySide6.QtWidgets import QFormLayout, QTabWidget

from deepvct.app.forms.fields import TextEditor
from deepvct.app.helper import Helper
from deepvct.app.review.reading import Results
from deepvct.app.viewers.plots import BoxPlot, Plot, RocPlot
from deepvct.app.widgets import TextTable, button, column, combo, holder, label, refill, row, show_text
from deepvct.engine.formats.tables import write_table
from deepvct.engine.results.comparisons import groups_of
from deepvct.engine.results.review import Curve
from deepvct.engine.tasks.findings import Chart, Metric

_SUMMARY = "Summary"
_ALL = "all cases"


class Charts(QTabWidget):
    def __init__(self, threshold: TextEditor, reset: Callable[[], None], helper: Helper) -> None:
        super().__init__()
        self._helper = helper
        self._results: Results | None = None
        self._chosen, self._columns = ("", ""), [_ALL]
        self._metrics: list[Metric] = []
        self.roc, self.boxes = RocPlot(), BoxPlot()
        self.roc.setMaximumHeight(460)
        self.figures = QFormLayout()
        self.figures.setVerticalSpacing(2)
        self.state = label("", "quiet", wrap=True)
        self.reset = button("Reset", reset, tip="Back to the threshold that was fixed on the validation cases")
        setting = row(label("Threshold"), (threshold, 1), self.reset)
        self.addTab(holder(column((self.roc, 10), setting, self.state, self.figures, None, margin=6)), "ROC")
        self.plotted, self.by = combo([], self._draw_boxes, letters=5), combo([], self._draw_boxes, letters=8)
        self._scope = label("", "quiet", wrap=True)
        self.addTab(
            holder(column(row((self.plotted, 2), label("by"), (self.by, 3)), (self.boxes, 1), self._scope, margin=6)),
            "Boxplots",
        )
        self.analysis, self._about = Plot("", ""), label("", "quiet", wrap=True)
        self.analysis.setMaximumHeight(460)
        self.analysed, self.series = combo([], self._ask_chart, letters=5), combo([], self._ask_chart, letters=5)
        self.answer, choosing = label("", wrap=True), row((self.analysed, 1), (self.series, 1))
        self.addTab(holder(column(self.answer, choosing, (self.analysis, 10), self._about, None, margin=6)), "Findings")
        self.currentChanged.connect(lambda _: self._ask_chart())
        self.listing, self.table = combo([], self._show_table, letters=5), TextTable()
        self._table_about = label("", "quiet", wrap=True)
        self.addTab(holder(column(self.listing, (self.table, 1), self._table_about, margin=6)), "Tables")

    def open(self, results: Results) -> None:
        self._results, self._chosen, self._columns = results, ("", ""), [*results.groupings, _ALL]
        self._metrics = [metric for metric in results.run.findings["metrics"] if metric.name in results.cases]
        main = [metric.title for metric in self._metrics if metric.name == results.run.findings["rank_by"]]
        refill(self.plotted, [metric.title for metric in self._metrics], main[0] if main else "")
        refill(self.by, [name.removeprefix("phantom.") for name in self._columns], "")
        refill(self.analysed, results.charts, "")
        refill(self.series, [f"by {name.removeprefix('phantom.')}" for name in ("model", *results.parameters)], "")
        refill(self.listing, [_SUMMARY, *results.listings], "")
        self.answer.setText(results.answer[0])
        self.analysis.draw_lines({})
        for widget in (self.analysed, self.series, self.analysis, self._about):
            widget.setVisible(bool(results.charts))

    def choose(self, arm: str, model: str, curves: Mapping[str, tuple[Curve, int]]) -> None:
        """Each curve comes with the number of its colour. A model that labels no voxels has none."""
        is_first, self._chosen = not self._chosen[0], (arm, model)
        if curves:
            self.roc.draw(curves)
        if is_first or (not curves and self.currentIndex() == 0):
            self.setCurrentIndex(0 if curves else 2)
        self.setTabVisible(0, bool(curves))
        self._show_table()
        self._draw_boxes()
        self._ask_chart()

    def show_figures(self, figures: Mapping[str, str]) -> None:
        while self.figures.rowCount() > len(figures):
            self.figures.removeRow(0)
        while self.figures.rowCount() < len(figures):
            self.figures.addRow(label("", "quiet"), label())
        for place, texts in enumerate(figures.items()):
            for role, text in zip((QFormLayout.ItemRole.LabelRole, QFormLayout.ItemRole.FieldRole), texts, strict=True):
                self.figures.itemAt(place, role).widget().setText(text)  # type: ignore[union-attr]

    def export_summary(self, path: Path) -> None:
        assert self._results is not None
        write_table(path, self._results.run.summary)

    def _show_table(self) -> None:
        assert self._results is not None
        if (title := self.listing.currentText()) != _SUMMARY:
            about, table = self._results.listings[title]
        else:
            headings, rows = self._results.summary
            names = 2 if headings[0] == "Arm" else 1
            cells = next(cells for cells in rows if cells[:names] == list(self._chosen[-names:]))
            table = (
                ["Metric", "Mean (95% interval)"],
                [list(pair) for pair in zip(headings, cells, strict=True) if pair[1]][names:],
            )
            about = "The run's own results, at its own threshold. Intervals are over cases and seeds."
        self.table.display(*table)
        show_text(self._table_about, about)

    def _ask_chart(self) -> None:
        def show(chart: Chart) -> None:
            self.analysis.draw_chart(chart, models)
            self._about.setText(chart.about)

        if self._results and self._chosen[0] and self.analysis.isVisibleTo(self):
            name, models = self.analysed.currentText(), self._results.models
            self.series.setVisible(name in self._results.run.trial.task.CHARTS)
            asked = (name, *self._chosen, [None, *self._results.parameters][self.series.currentIndex()])
            self._helper.ask("chart", "app.review.reading.analysis", self._results.run.folder, *asked, on_result=show)

    def _draw_boxes(self) -> None:
        """Arms are pooled only along the factor that is plotted: the others stay at the chosen arm's levels."""
        assert self._results is not None
        cases, by = self._results.cases, self._columns[self.by.currentIndex()]
        metric, levels = self._metrics[self.plotted.currentIndex()], self._results.run.arm_levels
        fixed = {key: level for key, level in levels[self._chosen[0]].items() if key != by}
        cases = cases[cases["arm"].isin([arm for arm, its in levels.items() if fixed.items() <= its.items()])]
        groups = groups_of(pd.Series(_ALL, cases.index) if by == _ALL else cases[by])
        self.boxes.set_titles("" if by == _ALL else by, metric.title)
        self.boxes.draw(cases[metric.name], groups, cases["model"], self._results.models)
        self.boxes.table = cases[["case", "arm", "model", "seed", metric.name]].assign(group=groups)
        self._scope.setText(
            f"At {', '.join(f'{key} = {level}' for key, level in fixed.items())}. Click a dot to open its case."
            if fixed
            else "Click a dot to open its case."
        )
