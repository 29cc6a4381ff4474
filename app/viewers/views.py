"""Showing a task's views."""

from PySide6.QtWidgets import QWidget

from deepvct.app.viewers.legends import Legend, viridis
from deepvct.app.viewers.link import Link, Picture, palette
from deepvct.app.viewers.slices import Facing, SliceView
from deepvct.app.widgets import clear, column, label, row, tick
from deepvct.engine.tasks.findings import View


def picture_of(view: View) -> Picture:
    colours = palette([None, *view.legend.values()], 0.75) if view.legend else viridis()
    return Picture(view.grey, view.overlay, colours, is_scale=not view.legend)


class SingleView(QWidget):
    """One flat view with its title, its note and its legend."""

    def __init__(self) -> None:
        super().__init__()
        self.link, self._legends = Link(self), row()
        self.shown: View | None = None
        self.slices = SliceView(self.link, Facing("", 0, 1, 2), counted="image")
        self._title, self._note, self.overlay = (
            label("", "heading", wrap=True),
            label("", "quiet"),
            tick("Overlay", True),
        )
        self.overlay.toggled.connect(lambda is_on: self.link.set_overlay(is_on, False))
        self.setLayout(column(self._title, (self.slices, 1), self._note, row(self._legends, None, self.overlay)))

    def display(self, view: View | None, keep: bool = False) -> None:
        """With ``keep`` the cursor and the grey window stay as they are."""
        self.shown = view
        if view and not keep:
            self.link.window, self.link.cursor = view.window, (view.grey.grid.low_mm + view.grey.grid.high_mm) / 2
        self.slices.outlines = bool(view and view.outlines)
        self.slices.display(picture_of(view) if view else None)
        self._title.setText(view.title if view else "")
        self._note.setText(view.notes[0] if view and view.notes else "")
        clear(self._legends)
        self._legends.addWidget(Legend(view.legend if view else {}))
