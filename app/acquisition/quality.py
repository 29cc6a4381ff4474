"""The image quality of the trial's system beside that of others, measured anew after each edit."""

import functools
import operator
from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QDoubleSpinBox, QGridLayout, QTableWidget, QTableWidgetItem, QWidget

from deepvct import resources
from deepvct.app import dialogs
from deepvct.app.document import Document
from deepvct.app.helper import Helper
from deepvct.app.viewers.plots import Plot
from deepvct.app.widgets import Export, as_list, button, column, combo, label, refill, row, scrolling, show_text
from deepvct.engine.imaging.spec import System, load_system
from deepvct.engine.quality.measurements import (
    CHARTS,
    MAX_SYSTEMS,
    STEPS,
    Conditions,
    Measurement,
    Result,
    Setup,
    charts_of,
    table_of,
)

_SETTLE_MS, _COLUMNS, _PLOT_HEIGHT = 400, 2, 230
_NONE, _FILE = "none", "A system file…"
_MOST_KEPT = 400


class QualityPanel(QWidget):
    """Each step is asked for alone, so that an edit never waits long, and what an edit leaves alike is kept."""

    def __init__(self, document: Document, helper: Helper) -> None:
        super().__init__()
        self._document, self._helper = document, helper
        self._files: dict[str, System] = {}
        self._measured: dict[tuple[Setup, str | int], Measurement] = {}
        self._setups: dict[str, Setup] = {}
        self.results: dict[str, Result] = {}
        self._settle = QTimer(self, interval=_SETTLE_MS, singleShot=True)
        self._settle.timeout.connect(self._start)
        self.others = [
            combo([], functools.partial(self._choose, place), "A system to compare with")
            for place in range(MAX_SYSTEMS - 1)
        ]
        for box in self.others:
            refill(box, self._choices())
        self.edge_height, self.kerma = self._number("height_mm", " mm"), self._number("kerma_ugy", " µGy")
        self.report = button("Save the report…", self._choose_report)
        self.status, self.remarks = label("", "quiet", wrap=True), label("", wrap=True)
        self.table = QTableWidget()
        as_list(self.table)
        self.plots = {key: Plot(chart.x_title, chart.y_title) for key, chart in CHARTS.items()}
        self._titles, self._grid = {key: label(chart.title, "heading") for key, chart in CHARTS.items()}, QGridLayout()
        for plot in self.plots.values():
            plot.setFixedHeight(_PLOT_HEIGHT)
        compared = row(label("Beside"), *((box, 1) for box in self.others))
        conditions = row(label("Edge's height"), self.edge_height, label("Kerma"), self.kerma, None, self.report)
        results = scrolling(column(self._grid, self.table, self.remarks, None, margin=4))
        self.setLayout(column(compared, conditions, self.status, (results, 1), margin=8))
        document.changed.connect(self._edited)

    @property
    def is_complete(self) -> bool:
        return bool(self._setups) and not self._settle.isActive() and self._next() is None

    def exports(self) -> Mapping[str, Export]:
        charts = {f"{key.replace('_', '-')}.png": self.plots[key].export for key in charts_of(self.results)}
        return charts | ({"image-quality.html": self.save_report} if self.is_complete else {})

    def save_report(self, path: Path) -> None:
        arguments = ("engine.quality.page.write_page", path, self.results, self._setups)
        self._helper.ask(
            "quality report", *arguments, on_result=lambda _: self.status.setText(f"Saved {path}."), urgency=1
        )

    def showEvent(self, event: QShowEvent) -> None:
        self._start()

    def hideEvent(self, event: QHideEvent) -> None:
        self._settle.stop()
        self._helper.drop("quality")

    def _number(self, name: str, unit: str) -> QDoubleSpinBox:
        field, box = Conditions.model_fields[name], QDoubleSpinBox(decimals=1, suffix=unit)
        box.setKeyboardTracking(False)
        box.setRange(field.metadata[0].ge, field.metadata[1].le)
        box.setValue(field.default)
        box.setToolTip(f"{field.description}.")
        box.valueChanged.connect(self._edited)
        return box

    def _choices(self) -> list[str]:
        return [_NONE, *resources.catalogue("systems"), *self._files, _FILE]

    def _choose(self, place: int) -> None:
        if (box := self.others[place]).currentText() == _FILE:
            refill(box, self._choices(), _NONE)
            if path := dialogs.file_to_open(self, "Open a system", "System files (*.yaml *.yml)"):
                self._files[path.name] = load_system(path)
                refill(box, self._choices(), path.name)
        self._start()

    def _choose_report(self) -> None:
        if path := dialogs.file_to_save(self, "Save the report", "image-quality.html"):
            self.save_report(path)

    def _edited(self) -> None:
        if self.isVisible():
            self._settle.start()

    def _start(self) -> None:
        trial = self._document.trial
        systems = {trial.system.name + " (edited)" * bool(trial.system.changes): trial.system}
        for name in (box.currentText() for box in self.others if box.currentText() != _NONE):
            systems.setdefault(name, self._files.get(name) or load_system(name))
        conditions = Conditions(height_mm=self.edge_height.value(), kerma_ugy=self.kerma.value())
        self._setups = {
            name: Setup(system, trial.exposure, trial.physics, conditions) for name, system in systems.items()
        }
        self._go_on()

    def _next(self) -> tuple[Setup, str | int] | None:
        wanted = (setup.for_step(step) for step in STEPS for setup in self._setups.values())
        return next((key for key in wanted if key not in self._measured), None)

    def _go_on(self) -> None:
        self._draw()
        if (key := self._next()) is None:
            self._helper.drop("quality")
            return

        def keep(measurement: Measurement) -> None:
            self._measured[key] = measurement
            if len(self._measured) > _MOST_KEPT:
                del self._measured[next(iter(self._measured))]
            self._go_on()

        def fail(message: str, details: str) -> None:
            keep(Measurement(remarks=[message]))

        self._helper.ask("quality", "engine.quality.suite.measure_step", key[1], key[0], on_result=keep, on_error=fail)

    def _draw(self) -> None:
        done = {
            name: [self._measured[part] for part in map(setup.for_step, STEPS) if part in self._measured]
            for name, setup in self._setups.items()
        }
        self.results = {
            name: functools.reduce(operator.or_, parts, Measurement()).plain() for name, parts in done.items()
        }
        count, total = sum(map(len, done.values())), len(STEPS) * len(done)
        self.report.setEnabled(count == total)
        note = "Measured on simulated images of test objects, with the trial's exposure and physics."
        self.status.setText(note if count == total else f"Measuring: {count} of {total} steps…")
        charts = charts_of(self.results)
        for key, plot in self.plots.items():
            for widget in (self._titles[key], plot):
                self._grid.removeWidget(widget)
                widget.hide()
        for place, (key, chart) in enumerate(charts.items()):
            line, side = divmod(place, _COLUMNS)
            self._grid.addWidget(self._titles[key], 2 * line, side)
            self._grid.addWidget(self.plots[key], 2 * line + 1, side)
            for widget in (self._titles[key], self.plots[key]):
                widget.show()
            self.plots[key].draw_chart(chart, list(self.results))
        self._fill_table(*table_of(self.results))
        remarks = (f"{name}: {remark}" for name, result in self.results.items() for remark in result["remarks"])
        show_text(self.remarks, "\n".join(remarks))

    def _fill_table(self, headings: list[str], rows: list[list[str]]) -> None:
        self.table.setColumnCount(len(headings))
        self.table.setRowCount(len(rows))
        self.table.setHorizontalHeaderLabels(headings)
        for line, cells in enumerate(rows):
            for place, text in enumerate(cells):
                self.table.setItem(line, place, QTableWidgetItem(text))
        self.table.resizeColumnsToContents()
        self.table.setFixedHeight(self.table.horizontalHeader().height() + self.table.verticalHeader().length() + 20)
