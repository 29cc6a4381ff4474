"""The plots and figures beside the views: ROC curves, boxplots and the summary."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
from PySide6.QtWidgets import QFormLayout, QHeaderView, QTableWidget, QTableWidgetItem, QTabWidget

from deepvct.app.forms.fields import TextEditor
from deepvct.app.helper import Helper
from deepvct.app.review.reading import Results
from deepvct.app.viewers.plots import BoxPlot, Plot, RocPlot
from deepvct.app.widgets import as_list, button, column, combo, holder, label, refill, row
from deepvct.engine.formats.tables import write_table
from deepvct.engine.report.analyses import CHARTS, Chart
from deepvct.engine.tasks.catalogue import labelling_of
from deepvct.engine.trial.comparisons import groups_of

_ALL = "all cases"


class Charts(QTabWidget):
    def __init__(self, threshold: TextEditor, reset: Callable[[], None], helper: Helper) -> None:
        super().__init__()
        self._helper = helper
        self._results: Results | None = None
        self._chosen, self._columns = ("", ""), [_ALL]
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
        self.analysed, self.series = combo(CHARTS, self._ask_chart, letters=5), combo([], self._ask_chart, letters=5)
        choosing = row((self.analysed, 1), label("by"), (self.series, 1))
        self.addTab(holder(column(choosing, (self.analysis, 10), self._about, None, margin=6)), "Errors")
        self.currentChanged.connect(lambda _: self._ask_chart())
        self.summary = QTableWidget(0, 2)
        as_list(self.summary)
        self.summary.setHorizontalHeaderLabels(["Metric", "Mean (95% interval)"])
        self.summary.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.summary.horizontalHeader().setStretchLastSection(True)
        about = label(
            "The run's own results, at the validated threshold. Intervals are over cases and seeds.", "quiet", wrap=True
        )
        self.addTab(holder(column(self.summary, about, margin=6)), "Summary")

    def open(self, results: Results) -> None:
        self._results, task = results, labelling_of(results.run.trial.task)
        refill(self.plotted, [metric.title for metric in task.metrics], task.metric(task.rank_by).title)
        self._chosen, self._columns = ("", ""), [*results.groupings, _ALL]
        refill(self.by, [name.removeprefix("phantom.") for name in self._columns], "")
        refill(self.series, ["model", *(name.removeprefix("phantom.") for name in results.parameters)], "")

    def choose(self, arm: str, model: str) -> None:
        assert self._results is not None
        self._chosen = (arm, model)
        headings, rows = self._results.summary
        names = 1 + (headings[0] == "Arm")
        cells = next(each for each in rows if each[:names] == [arm, model][-names:])
        self.summary.setRowCount(len(headings) - names)
        for place, pair in enumerate(zip(headings[names:], cells[names:], strict=True)):
            for index, text in enumerate(pair):
                self.summary.setItem(place, index, QTableWidgetItem(text))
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

    def _ask_chart(self) -> None:
        def show(chart: Chart) -> None:
            self.analysis.draw_chart(chart, models)
            self._about.setText(chart.about)

        if self._results and self._chosen[0] and self.analysis.isVisibleTo(self):
            by, models = (
                [None, *self._results.parameters][self.series.currentIndex()],
                list(self._results.run.trial.models),
            )
            asked = (self._results.run.folder, self.analysed.currentText(), *self._chosen, by)
            self._helper.ask("chart", "app.review.reading.analysis", *asked, on_result=show)

    def _draw_boxes(self) -> None:
        """Arms are pooled only along the factor that is plotted: the others stay at the chosen arm's levels."""
        assert self._results is not None
        trial, cases, by = self._results.run.trial, self._results.cases, self._columns[self.by.currentIndex()]
        metric, levels = labelling_of(trial.task).metrics[self.plotted.currentIndex()], trial.arm_levels()
        held = {key: level for key, level in levels[self._chosen[0]].items() if key != by}
        cases = cases[cases["arm"].isin([arm for arm, its in levels.items() if held.items() <= its.items()])]
        groups = groups_of(pd.Series(_ALL, cases.index) if by == _ALL else cases[by])
        self.boxes.set_titles(by * (by != _ALL), metric.title)
        self.boxes.draw(cases[metric.name], groups, cases["model"], list(trial.models))
        self.boxes.table = cases[["case", "arm", "model", "seed", metric.name]].assign(group=groups)
        self._scope.setText(
            f"At {', '.join(f'{key} = {level}' for key, level in held.items())}. " * bool(held)
            + "Click a dot to open its case."
        )
