"""A task's views of one case, side by side and linked."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtWidgets import QGridLayout, QLabel, QSizePolicy, QWidget

from deepvct.app.viewers.legends import Legend, scale_bar, viridis
from deepvct.app.viewers.link import Link, Picture, index_at, palette
from deepvct.app.viewers.slices import Facing, SliceView
from deepvct.app.widgets import clear, column, holder, label, row, tick
from deepvct.engine.tasks.findings import View

_FLAT = Facing("", 0, 1, 2)


class ViewGrid(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.link, self._grid, self._legends = Link(self), QGridLayout(), row()
        self.shown: Sequence[View] = ()
        self.slices: list[SliceView] = []
        self._titles: list[QLabel] = []
        self._notes: list[QLabel] = []
        self._cells: list[QWidget] = []
        self.overlay, self.probe = tick("Overlay", True, "Key: O"), label("", "quiet")
        self.probe.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.overlay.toggled.connect(lambda is_on: self.link.set_overlay(is_on, False))
        self.link.moved.connect(self._write_notes)
        self.link.probed.connect(self._probe)
        self._grid.setSpacing(4)
        self.setLayout(column((self._grid, 1), row(self._legends, None, self.overlay), self.probe))

    def display(self, views: Sequence[View], keep: bool = False) -> None:
        """With ``keep`` the cursor and the grey window stay as they are."""
        while len(self.slices) < len(views):
            self._add()
        is_tall = bool(views) and views[0].grey.grid.size_mm[1] > 1.3 * views[0].grey.grid.size_mm[2]
        self.shown, columns = views, 4 if is_tall else 2
        if views and not keep:
            grid = views[0].grey.grid
            self.link.window = (views[0].window[0], views[0].window[1])
            self.link.cursor = np.append(grid.centres_mm(0)[views[0].planes[0]], (grid.low_mm + grid.size_mm / 2)[1:])
        for place, (cell, canvas, title) in enumerate(zip(self._cells, self.slices, self._titles, strict=True)):
            self._grid.removeWidget(cell)
            cell.setVisible(place < len(views))
            if place < len(views):
                view = views[place]
                self._grid.addWidget(cell, *(divmod(place, 2)[::-1] if len(views) == 6 else divmod(place, columns)))
                colours = palette([None, *view.legend.values()], 0.6) if view.legend else viridis()
                canvas.has_scale, canvas.outlines = view.has_scale, view.outlines
                title.setText(view.title)
                canvas.display(Picture(view.grey, view.overlay, colours, not view.legend))
        clear(self._legends)
        self._legends.addWidget(Legend({name: colour for view in views for name, colour in view.legend.items()}))
        if any(view.overlay and not view.legend for view in views):
            self._legends.addWidget(scale_bar("Probability"))
        self._write_notes()

    def _add(self) -> None:
        canvas, title, note = SliceView(self.link, _FLAT, counted="image"), label("", "heading"), label("", "quiet")
        for each in (title, note):
            each.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.slices.append(canvas)
        self._titles.append(title)
        self._notes.append(note)
        self._cells.append(holder(column(title, (canvas, 1), note)))

    def _write_notes(self) -> None:
        for view, canvas, note in zip(self.shown, self.slices, self._notes, strict=False):
            note.setText(view.notes[canvas.index_in(view.grey)] if view.notes else "")

    def _probe(self, point: np.ndarray) -> None:
        said: list[str] = []
        for view in self.shown:
            if (index := index_at(view.grey.grid, point)) is not None:
                said = said or [f"x {point[2]:.1f}, y {point[1]:.1f} mm: {view.grey.data[index]:.4g}"]
                if view.overlay and (value := int(view.overlay.data[index])):
                    said.append(
                        f"{view.title}: {list(view.legend)[value - 1] if view.legend else f'{(value - 1) / 254:.2f}'}"
                    )
        self.probe.setText("    ".join(said))
