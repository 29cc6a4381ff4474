"""The table of test cases or lesions, and the note on the chosen case."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QHeaderView, QPlainTextEdit, QTableView, QWidget

from deepvct.app.review.reading import Entry
from deepvct.app.widgets import as_list, column
from deepvct.engine.formats.tables import write_table
from deepvct.engine.report.tables import number
from deepvct.engine.results.review import Series
from deepvct.engine.results.run import Run
from deepvct.engine.tasks.findings import Metric

_NOTE_MS = 400


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.metrics: Sequence[Metric] = ()
        self.values = np.zeros((0, 0))
        self.order = np.zeros(0, int)
        self.notes: Mapping[str, Mapping[str, Any]] = {}

    def rowCount(self, parent: Any = None) -> int:
        return len(self.order)

    def columnCount(self, parent: Any = None) -> int:
        return 1 + len(self.metrics)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole:
            return self.metrics[section - 1].title.replace(" ", "\n", 1) if section else "Case"
        return self.metrics[section - 1].about if role == Qt.ItemDataRole.ToolTipRole and section else None

    def data(self, index: Any, role: int = 0) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        place = self.order[index.row()]
        if index.column():
            return number(
                self.values[place, index.column() - 1], 3 if self.metrics[index.column() - 1].bounds[1] <= 1 else 2
            )
        note = self.notes.get(_case_of(self.names[place]), {})
        return self.names[place] + " ⚑" * bool(note.get("flagged")) + " ✎" * bool(note.get("note"))

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        """What is undefined comes last, whichever way it is sorted."""
        if column > len(self.metrics) or not self.names:
            return
        self.layoutAboutToBeChanged.emit()
        keys = self.values[:, column - 1] if column > 0 else np.argsort(np.argsort(self.names))
        kept = self.persistentIndexList()
        places = [self.order[index.row()] for index in kept]
        self.order = np.argsort(keys if order == Qt.SortOrder.AscendingOrder else -keys, kind="stable")
        rows = np.argsort(self.order)
        self.changePersistentIndexList(
            kept, [self.index(int(rows[p]), i.column()) for p, i in zip(places, kept, strict=True)]
        )
        self.layoutChanged.emit()


def _case_of(name: str) -> str:
    """A lesion's row is named as its case, with " #" and its number."""
    return name.partition(" #")[0]


class Cases(QWidget):
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._model, self.current = _Model(), ""
        self._run: Run | None = None
        self.table = QTableView()
        self.table.setModel(self._model)
        as_list(self.table)
        self.table.setSortingEnabled(True)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Interactive)
        self.table.horizontalHeader().setStretchLastSection(True)
        self.table.selectionModel().currentRowChanged.connect(self._moved)
        self.flag, self.note = (
            QCheckBox("Flag this case"),
            QPlainTextEdit(placeholderText="A note on this case, kept with the run"),
        )
        self.note.setFixedHeight(4 * self.fontMetrics().height())
        self._pause = QTimer(self, interval=_NOTE_MS, singleShot=True)
        self._pause.timeout.connect(self._write_note)
        self.note.textChanged.connect(self._pause.start)
        self.flag.toggled.connect(lambda _: self._write_note())
        self.setLayout(column(self.table, self.flag, self.note))

    @property
    def entry(self) -> Entry:
        case, _, lesion = self.current.partition(" #")
        return case, int(lesion) - 1 if lesion else None

    def open(self, run: Run) -> None:
        self.flush()
        self._run, self.current = run, ""
        self._model.beginResetModel()
        self._model.names, self._model.order, self._model.metrics, self._model.notes = (
            [],
            np.zeros(0, int),
            (),
            run.notes,
        )
        self._model.endResetModel()

    def fill(self, series: Series, values: Mapping[str, np.ndarray]) -> None:
        """The row that was chosen stays chosen. New metrics sort the rows by the first of them, worst first."""
        rows, metrics = series.rows[["case", "lesion"]].itertuples(index=False), series.metrics
        names, is_new = (
            [case if lesion is None else f"{case} #{lesion + 1}" for case, lesion in rows],
            metrics != self._model.metrics,
        )
        self._model.beginResetModel()
        self._model.names, self._model.order, self._model.metrics = names, np.arange(len(names)), metrics
        self._model.values = np.column_stack([values[metric.name] for metric in metrics])
        self._model.endResetModel()
        if is_new:
            is_error = metrics[0].higher_is_better is False
            self.table.sortByColumn(1, Qt.SortOrder.DescendingOrder if is_error else Qt.SortOrder.AscendingOrder)
            titles = (max(*metric.title.split(" ", 1), "0.000", key=len) for metric in metrics)
            for index, text in enumerate((f"{max(names, key=len)} ⚑ ✎", *titles)):
                self.table.setColumnWidth(index, self.fontMetrics().horizontalAdvance(text) + (16 if index else 6))
        header = self.table.horizontalHeader()
        self._model.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())
        self.choose(self.current)

    def update_values(self, values: Mapping[str, np.ndarray]) -> None:
        """The order stays, so that rows do not jump while the threshold is dragged."""
        self._model.values = np.column_stack([values[metric.name] for metric in self._model.metrics])
        self.table.viewport().update()

    def choose(self, name: str) -> None:
        """Select that row; or else the first of its case; or else the first of all."""
        listed = [self._model.names[place] for place in self._model.order]
        of_case = (place for place, other in enumerate(listed) if _case_of(other) == _case_of(name))
        self.table.selectRow(listed.index(name) if name in listed else next(of_case, 0))

    def step(self, rows: int) -> None:
        if count := self._model.rowCount():
            self.table.selectRow((self.table.currentIndex().row() + rows) % count)

    def flush(self) -> None:
        if self._pause.isActive():
            self._write_note()

    def export(self, path: Path, **constants: object) -> None:
        model, blank = self._model, {"flagged": False, "note": ""}
        table = pd.DataFrame(model.values, columns=[metric.name for metric in model.metrics])
        cases, _, lesions = zip(*(name.partition(" #") for name in model.names), strict=True)
        named: dict[str, object] = {"case": cases} | ({"lesion": lesions} if any(lesions) else {})
        notes = pd.DataFrame([model.notes.get(_case_of(name), blank) for name in model.names])
        write_table(path, pd.concat([pd.DataFrame(named | constants), table, notes], axis=1).iloc[model.order])

    def _moved(self, index: QModelIndex) -> None:
        if not index.isValid() or (name := self._model.names[self._model.order[index.row()]]) == self.current:
            return
        self.flush()
        self.current, note = name, self._model.notes.get(_case_of(name), {})
        with QSignalBlocker(self.note), QSignalBlocker(self.flag):
            self.note.setPlainText(note.get("note", ""))
            self.flag.setChecked(note.get("flagged", False))
        self.chosen.emit(name)

    def _write_note(self) -> None:
        self._pause.stop()
        if self._run and self.current:
            self._run.set_note(self.entry[0], self.note.toPlainText(), self.flag.isChecked())
            self._model.notes = self._run.notes
            self.table.viewport().update()
