"""A reader's desk for scored ACR images: the queue, scoring by keyboard, and the trend of each unit."""

from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices, QKeySequence, QShortcut
from PySide6.QtWidgets import QDialog, QTabWidget, QWidget

from deepvct.app.helper import Helper
from deepvct.app.viewers.plots import TimePlot
from deepvct.app.viewers.views import SingleView
from deepvct.app.widgets import TextTable, button, column, combo, holder, label, row, show_text, splitter

_QUEUE, _ALL = "Those that need a reader", "All images"
_TRENDS = {"Fibres": "fibre", "Speck groups": "specks", "Masses": "mass", "SNR": "snr", "CNR": "cnr"}
_KEYS = "0, 5 or 1 scores the marked object 0, 0.5 or 1, and moves on. ← and → choose one. Enter saves all as yours."


class AcrDesk(QDialog):
    def __init__(self, parent: QWidget, folder: Path, results: dict[str, Any], helper: Helper) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(f"ACR scores: {folder.name}")
        self._folder, self._helper, self.results = folder, helper, results
        self._numbers: list[int] = []
        self._drafts: dict[int, list[float]] = {}
        self._drawn: int | None = None
        self.target = 0
        self.table, self.views, self.trend = TextTable(), SingleView(), TimePlot()
        self.shown, self.figure = combo([_QUEUE, _ALL], self._list), combo(_TRENDS, self._draw_trend)
        self.status, self._reason = label("", "heading"), label("", "quiet", wrap=True)
        sheet = button("Printable sheet", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(folder / "sheet.html")))
        sheet.setAutoDefault(False)
        reading = column(self.status, self._reason, (self.views, 1), label(_KEYS, "quiet", wrap=True), margin=6)
        self.tabs = QTabWidget()
        self.tabs.addTab(holder(reading), "Image")
        self.tabs.addTab(holder(column(row(self.figure, None), (self.trend, 1), margin=6)), "Trend")
        listing = holder(column(row((self.shown, 1), sheet), (self.table, 1)))
        remarks = label(" ".join(results["remarks"]), "quiet", wrap=True)
        self.setLayout(column((splitter("", (listing, 470), (self.tabs, 760)), 1), remarks, margin=8))
        self.resize(1240, 760)
        self.table.currentCellChanged.connect(lambda *_: self._show())
        keys = {"0": lambda: self._score(0), "5": lambda: self._score(0.5), "1": lambda: self._score(1)}
        keys |= {
            "Left": lambda: self._move(-1),
            "Right": lambda: self._move(1),
            "Return": self._save,
            "Enter": self._save,
        }
        for key, action in keys.items():
            QShortcut(QKeySequence(key), self, action)
        self.finished.connect(lambda _: helper.drop("acr view"))
        self.shown.setCurrentText(_QUEUE if results["counts"]["needs-reader"] else _ALL)
        self._list()

    @property
    def current(self) -> int | None:
        """The number of the image that is shown."""
        return self._numbers[self.table.currentRow()] if 0 <= self.table.currentRow() < len(self._numbers) else None

    def _scores(self) -> list[float] | None:
        number = self.current
        return None if number is None else self._drafts.get(number, self.results["images"][number]["scores"])

    def _list(self) -> None:
        rows, place = self.results["images"], max(self.table.currentRow(), 0)
        self._numbers = [
            k for k, r in enumerate(rows) if self.shown.currentText() == _ALL or r["verdict"] == "needs-reader"
        ]
        names = ("date", "unit", "verdict", "scored_by")
        cells = [[Path(rows[k]["file"]).name, *(rows[k][name] or "" for name in names)] for k in self._numbers]
        self.table.display(["File", "Date", "Unit", "Verdict", "By"], cells)
        self.table.setCurrentCell(min(place, len(cells) - 1), 0)
        self._show()
        self._draw_trend()

    def _show(self) -> None:
        number, scores = self.current, self._scores()
        self.target = self.target if number == self._drawn else 0
        show_text(self._reason, "" if number is None else self.results["images"][number]["reason"])
        if scores is None:
            self.status.setText("No image needs a reader." if number is None else "This image cannot be scored.")
            self._helper.drop("acr view")
            self.views.display(None)
            return
        self.status.setText(
            f"{self.results['targets'][self.target].replace('_', ' ')}: {scores[self.target]:g}"
            + "    not saved" * (number in self._drafts)
        )
        keep, self._drawn = number == self._drawn and bool(self.views.shown), number
        arguments = (self._folder, number, scores, self.target)
        self._helper.ask(
            "acr view",
            "engine.exchange.acr.scored_view",
            *arguments,
            on_result=lambda view: self.views.display(view, keep),
            urgency=2,
        )

    def _move(self, step: int) -> None:
        self.target = (self.target + step) % len(self.results["targets"])
        self._show()

    def _score(self, score: float) -> None:
        if (scores := self._scores()) is not None and self.current is not None:
            self._drafts[self.current] = [
                score if k == self.target else old_score for k, old_score in enumerate(scores)
            ]
            self._move(1)

    def _save(self) -> None:
        if (scores := self._scores()) is None or (number := self.current) is None:
            return

        def saved(results: dict[str, Any]) -> None:
            self.results = results
            self._drafts.pop(number, None)
            if self.isVisible():
                self._list()

        self._helper.ask(
            f"acr {number}", "engine.exchange.acr.add_reading", self._folder, number, scores, on_result=saved, urgency=3
        )

    def _draw_trend(self) -> None:
        name, series = _TRENDS[self.figure.currentText()], dict[str, list[tuple[float, float]]]()
        for record in sorted((r for r in self.results["images"] if r[name] is not None), key=lambda r: r["date"]):
            series.setdefault(record["unit"], []).append(
                (np.datetime64(record["date"], "s").astype(float), record[name])
            )
        self.trend.set_titles("Date", self.figure.currentText())
        self.trend.draw_lines({unit: tuple(np.transpose(points)) for unit, points in series.items()})
