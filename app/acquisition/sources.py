"""The source positions, as a table that can be edited."""

import numpy as np
from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from deepvct.app.document import Document
from deepvct.app.forms.fields import problems_at
from deepvct.app.forms.notation import to_text, to_value
from deepvct.app.widgets import button, column, label, row, show_text
from deepvct.engine.imaging.spec import Positions

_KEY = "system.path.xyz_mm"


class Sources(QWidget):
    """Any change makes the path a list of positions."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.table = QTableWidget(0, 3)
        self.table.setHorizontalHeaderLabels(["x, mm", "y, mm", "z, mm"])
        self.table.setToolTip(
            "x runs from the chest wall to the nipple, y along the chest wall, z up from the detector."
        )
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.table.setFixedHeight(8 * (self.fontMetrics().height() + 6))
        self.table.itemChanged.connect(self._typed)
        self.error = label("", "error", wrap=True)
        self.setLayout(
            column(self.table, self.error, row(button("Add", self._add), button("Remove", self._remove), None))
        )

    def refresh(self) -> None:
        positions = self._positions()
        with QSignalBlocker(self.table):
            self.table.setRowCount(len(positions))
            for view, position in enumerate(positions):
                for axis, value in enumerate(position):
                    if item := self.table.item(view, axis):
                        item.setText(to_text(value))
                    else:
                        self.table.setItem(view, axis, QTableWidgetItem(to_text(value)))
        show_text(self.error, problems_at(self._document, _KEY))

    def move_source(self, view: int, zyx_mm: np.ndarray) -> None:
        positions = self._positions()
        positions[view] = zyx_mm[::-1].round(1).tolist()
        self._set(positions)

    def _positions(self) -> list[list[object]]:
        written = self._document.value(_KEY)
        is_table = isinstance(written, list) and all(
            isinstance(position, list) and len(position) == 3 for position in written
        )
        return [list(position) for position in (written if is_table else self._document.new_group(Positions)["xyz_mm"])]

    def _set(self, positions: list[list[object]]) -> None:
        self._document.set("system.path", {"kind": "list", "xyz_mm": positions})

    def _typed(self, item: QTableWidgetItem) -> None:
        positions = self._positions()
        positions[item.row()][item.column()] = to_value(item.text(), False, False)
        self._set(positions)

    def _add(self) -> None:
        """One more step along the path."""
        valid = np.array(self._document.new_group(Positions)["xyz_mm"])
        step = valid[-1] - valid[-2] if len(valid) > 1 else np.array([0, 20, 0])
        self._set([*self._positions(), (valid[-1] + step).round(2).tolist()])

    def _remove(self) -> None:
        if len(positions := self._positions()) > 1:
            del positions[self.table.currentRow()]
            self._set(positions)
