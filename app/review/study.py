"""The review of a study: its cases with the task's own views, and its charts and tables."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QPixmap, QShortcut
from PySide6.QtWidgets import QDialog, QLabel, QSizePolicy, QTabWidget, QWidget

from deepvct.app.helper import Helper
from deepvct.app.review.cases import Cases
from deepvct.app.review.reading import Choice, Results
from deepvct.app.viewers.plots import Plot
from deepvct.app.viewers.views import ViewGrid
from deepvct.app.widgets import (
    Export,
    TextTable,
    button,
    column,
    combo,
    holder,
    label,
    refill,
    row,
    save_picture,
    scrolling,
    show_text,
    splitter,
)
from deepvct.engine.tasks.findings import View


class StudyReview(QWidget):
    wants_image = Signal(object)
    case_shown = Signal()

    def __init__(self, helper: Helper, *actions: QWidget) -> None:
        super().__init__()
        self._helper = helper
        self._results: Results
        self._choices: dict[str, Choice] = {}
        self.cases, self.views = Cases(), ViewGrid()
        self.model = combo([], self._choose, letters=26)
        self.title, self.warning, self._problem = (
            label("", "heading"),
            label("", "error", wrap=True),
            label("", "error", wrap=True),
        )
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.answer, self.plot, self.table = label("", wrap=True), Plot("", "", legend_at=(-6, -6)), TextTable()
        self.chart, self.listing = combo([], self._draw_chart), combo([], self._show_listing)
        self._chart_about, self._listing_about = label("", "quiet", wrap=True), label("", "quiet", wrap=True)
        self._sheets = button("Figure…", lambda: self._ask("sheets", "sheet_pictures", on_result=self._show_sheets))
        self._viewer = button("Open in the viewer", self._open_image, tip="There a click segments a lesion")
        self.tabs = QTabWidget()
        charts = column(self.answer, self.chart, (self.plot, 1), self._chart_about, margin=6)
        self.tabs.addTab(holder(charts), "Findings")
        self.tabs.addTab(holder(column(self.listing, (self.table, 1), self._listing_about, margin=6)), "Tables")
        middle = holder(column(self._problem, (self.views, 1)))
        body = splitter("study", (self.cases, 230), (middle, 720), (self.tabs, 400))
        top = row((self.title, 3), label("Model"), (self.model, 2), self._viewer, self._sheets, *actions)
        self.setLayout(column(top, self.warning, (body, 1), margin=8))
        self.cases.chosen.connect(lambda _: self._load_case())
        keys = {"O": self.views.overlay.toggle, "F": self.cases.flag.toggle}
        for key, action in (keys | {"N": lambda: self.cases.step(1), "P": lambda: self.cases.step(-1)}).items():
            QShortcut(QKeySequence(key), body, action, context=Qt.ShortcutContext.WindowShortcut)

    def open(self, results: Results) -> None:
        self._results, self._choices = results, results.choices()
        refill(self.model, self._choices, "")
        refill(self.chart, [each.title for each in results.findings["charts"]], "")
        refill(self.listing, results.listings, "")
        self.answer.setText(" ".join(results.answer[:3]))
        self._sheets.setVisible(bool(results.findings["sheets"]))
        self._viewer.setVisible(results.run.trial.task.kind == "lesion-ct")
        self.cases.open(results.run, [results.case_metric])
        self._draw_chart()
        self._show_listing()
        self._choose()

    def exports(self) -> Mapping[str, Export]:
        return {f"{self.cases.current}.png": functools.partial(save_picture, self.views), "chart.png": self.plot.export}

    def _ask(self, channel: str, function: str, *arguments: object, **answers: object) -> None:
        self._helper.ask(channel, f"app.review.reading.{function}", self._results.run.folder, *arguments, **answers)  # type: ignore[arg-type]

    def _choose(self) -> None:
        (arm, model, seed), rows, name = (
            self._choices[self.model.currentText()],
            self._results.cases,
            self._results.case_metric.name,
        )
        rows = rows[(rows["arm"] == arm) & (rows["model"] == model) & (rows["seed"] == seed) & rows["error"].isna()]
        values = rows.groupby("case")[name].mean()
        self.cases.fill(values.index.tolist(), {name: values.to_numpy(float)})
        self._load_case()

    def _load_case(self) -> None:
        fail = lambda message, _: self._show_case([], message)  # noqa: E731
        choice = self._choices[self.model.currentText()]
        self._ask(
            "case", "study_views", self.cases.current, *choice, on_result=self._show_case, on_error=fail, urgency=1
        )

    def _show_case(self, views: Sequence[View], problem: str = "") -> None:
        self.views.display(views)
        show_text(self._problem, problem)
        self.case_shown.emit()

    def _draw_chart(self) -> None:
        charts = self._results.findings["charts"]
        self.plot.draw_chart(charts[self.chart.currentIndex()], ()) if charts else self.plot.draw_lines({})
        show_text(self._chart_about, charts[self.chart.currentIndex()].about if charts else "")

    def _show_listing(self) -> None:
        about, table = self._results.listings[self.listing.currentText()]
        self.table.display(*table)
        show_text(self._listing_about, about)

    def _open_image(self) -> None:
        def show(path: Path) -> None:
            self.wants_image.emit(path)

        self._ask(
            "image", "sample_path", self.cases.current, self._choices[self.model.currentText()][0], on_result=show
        )

    def _show_sheets(self, pictures: Sequence[tuple[str, bytes]]) -> None:
        dialog, parts = QDialog(self), []
        for title, data in pictures:
            (picture := QPixmap()).loadFromData(data)
            parts += [label(title, "heading"), QLabel(pixmap=picture)]
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setLayout(column(scrolling(column(*parts, margin=8))))
        dialog.resize(1180, 720)
        dialog.show()
