"""Linked views of one case or lesion, for one model or for two side by side."""

from collections.abc import Callable, Sequence

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QGridLayout, QSizePolicy, QStackedLayout, QWidget

from deepvct.app.forms.fields import TextEditor
from deepvct.app.forms.notation import to_value
from deepvct.app.review.reading import Entry, Shown
from deepvct.app.viewers.legends import Legend, scale_bar
from deepvct.app.viewers.link import Link, Picture, index_at
from deepvct.app.viewers.slices import FROM_NIPPLE, FROM_SIDE, FROM_TUBE, Facing, SliceView
from deepvct.app.viewers.views import picture_of
from deepvct.app.viewers.volumes import VolumeView
from deepvct.app.widgets import clear, column, combo, holder, label, refill, row, show_text, tick
from deepvct.engine.analysis.counts import PROBABILITIES
from deepvct.engine.tasks.base import Task
from deepvct.engine.tasks.findings import OUTCOME_COLOURS, OUTCOMES, View

IN_3D, CINE = "In 3D", "Projections"
_CINE_MS = 120
_PANES = 4
_CELLS = 12
"""The side of the layout's grid, which one to four panes divide evenly."""
_ERRORS = 2
"""The place of the errors among an error map's views."""


class Pane(QWidget):
    """One view, whose title chooses what it shows."""

    def __init__(self, link: Link, changed: Callable[[], None]) -> None:
        super().__init__()
        self.title, self.owner, self.note = combo([], changed, letters=4), label("", "quiet"), label("", "quiet")
        for text in (self.owner, self.note):
            text.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.slices = SliceView(link)
        self.solid: VolumeView | None = None
        self.view: View | None = None
        self._stack = QStackedLayout()
        self._stack.addWidget(self.slices)
        layout = column(self.owner, self.title, (self._stack, 1), self.note)
        layout.setSpacing(2)
        self.setLayout(layout)
        link.moved.connect(self._write_note)

    def display(self, view: View | None, facing: Facing | None) -> None:
        """With no facing, it is shown in 3D."""
        self.view, picture = view, picture_of(view) if view else None
        if view:
            self.slices.has_scale, self.slices.outlines = view.has_scale, view.outlines
        if facing:
            self.slices.display(picture, facing)
        elif self.solid is None:
            self._stack.addWidget(solid := VolumeView(self.slices.link))
            self.solid = solid
        if self.solid:
            self.solid.display(None if facing else picture)
        self._stack.setCurrentWidget(self.slices if facing or not self.solid else self.solid)
        self._write_note()

    def _write_note(self) -> None:
        notes = self.view.notes if self.view else ()
        show_text(
            self.note, notes[min(self.slices.index_in(self.view.grey), len(notes) - 1)] if self.view and notes else ""
        )


class Panels(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.link = Link(self)
        self.shown: Sequence[Shown] = ()
        self.views: list[list[View]] = []
        """Of each model that is shown."""
        self._facings: dict[str, Facing] = {}
        self._owners: Sequence[str] = ()
        self._thresholds: Sequence[float] = ()
        self._entry: Entry | None = None
        self._layout: object = None
        self._fitted = (0.0, 0.0)
        self.panes = [Pane(self.link, self._draw) for _ in range(_PANES)]
        self.cine = SliceView(Link(self), counted="view")
        self._player = QTimer(self, interval=_CINE_MS)
        self._player.timeout.connect(lambda: self.cine.step(1, wrap=True))
        self.mode = combo([], self._arrange, letters=11)
        self.overlay, self.outlines = tick("Overlay", True, "Key: O"), tick("Outlines", False)
        self.flat = tick("Flatten", True, "Take the slow background away, so that the tissue shows")
        self.playing = tick("Play", True)
        for box in (self.overlay, self.outlines):
            box.toggled.connect(lambda _: self.link.set_overlay(self.overlay.isChecked(), self.outlines.isChecked()))
        self.flat.toggled.connect(lambda _: self._update_views())
        self.playing.toggled.connect(lambda _: self._play())
        self.level, self.span = TextEditor(self._typed_window), TextEditor(self._typed_window)
        self.legend, self.probe = Legend({}), label("", "quiet")
        self.probe.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._grid = QGridLayout()
        self._grid.setSpacing(3)
        self._grid.addWidget(self.cine, 0, 0, _CELLS, _CELLS)
        self.caption = label("", "heading")
        self.caption.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._legends, self._scale = row(self.legend), scale_bar("p")
        self._key = holder(row(self._legends, None, self._scale))
        self.figure = holder(column(self.caption, (self._grid, 1), self._key))
        numbers = [
            part
            for name, editor in (("Level", self.level), ("Width", self.span))
            for part in (label(name, "quiet"), editor)
        ]
        for editor in (self.level, self.span):
            editor.setFixedWidth(70)
        self.setLayout(
            column(
                row(self.mode, self.overlay, self.outlines, self.flat, self.playing, None, *numbers),
                (self.figure, 1),
                self.probe,
            )
        )
        self.link.probed.connect(self._probe)
        for link in (self.link, self.cine.link):
            link.restyled.connect(self._show_window)

    def begin(self, task: Task) -> None:
        """A new run starts in the middle, with a window that fits it. Only a whole breast has named edges."""
        facings: Sequence[Facing] = (FROM_TUBE, FROM_SIDE, FROM_NIPPLE)
        if not task.WHOLE_VOLUME:
            names = getattr(task, "SECTIONS", ()) or [facing.name for facing in facings]
            facings = [
                Facing(name, facing.across, facing.up, facing.right)
                for name, facing in zip(names, facings, strict=True)
            ]
        self._facings = {facing.name: facing for facing in facings}
        self._entry, self._layout, self._fitted, self.link.cursor = None, None, (0.0, 0.0), np.zeros(3)
        refill(self.mode, self._facings, "")
        self.display((), (), (), None)

    def display(
        self, shown: Sequence[Shown], thresholds: Sequence[float], owners: Sequence[str], entry: Entry | None
    ) -> None:
        """The cursor stays where it is, except that another lesion is shown where most of it lies."""
        self.shown, self._owners, self._thresholds = shown, owners, thresholds
        is_new_lesion, self._entry = bool(entry and entry != self._entry and entry[1] is not None), entry
        self._update_views(draw=False)
        if shown and self.views[0]:
            errors, first = shown[0].error_map, self.views[0][0]
            grid = first.grey.grid
            if is_new_lesion or not self.link.cursor.any() or index_at(grid, self.link.cursor) is None:
                plane = errors.truth.sum(axis=(1, 2)).argmax() if errors and is_new_lesion else first.planes[0]
                self.link.cursor = (
                    grid.origin_mm + np.array([plane, *np.floor_divide(grid.shape[1:], 2)]) * grid.spacing_mm
                )
            projections = errors and errors.projections
            high = float(projections.data[len(projections.data) // 2].max()) if projections else 1.0
            self.cine.link.window = (0.35 * high, high)
            modes = list(self._facings)[: 3 if errors and grid.shape[0] > 1 else 1]
            refill(
                self.mode,
                [*modes, *([IN_3D] if errors else []), *([CINE] if projections else [])],
                self.mode.currentText(),
            )
            self._offer_views()
        self._arrange()
        self._probe(self.link.cursor)

    def set_thresholds(self, thresholds: Sequence[float]) -> None:
        self._thresholds = thresholds
        self._update_views()
        self._probe(self.link.cursor)

    def hideEvent(self, event: QHideEvent) -> None:
        self._player.stop()

    def showEvent(self, event: object) -> None:
        self._play()

    def _update_views(self, draw: bool = True) -> None:
        """The grey window stays as the user has it, unless the images are now on another scale."""
        self.views = [
            [*(shown.error_map.views(threshold, self.flat.isChecked()) if shown.error_map else ()), *shown.views]
            for shown, threshold in zip(self.shown, self._thresholds, strict=False)
        ]
        if self.views and self.views[0]:
            (low, high), (old_low, old_high) = self.views[0][0].window, self._fitted
            if min(high, old_high) - max(low, old_low) < 0.5 * (max(high, old_high) - min(low, old_low)):
                self.link.window = self._fitted = (low, high)
        if draw:
            self._draw()
            self._show_window()

    def _offer_views(self) -> None:
        """A pane keeps its choice for as long as the same kinds of view are on offer."""
        layout = [(len(views), shown.error_map is None) for shown, views in zip(self.shown, self.views, strict=True)]
        for place, pane in enumerate(self.panes):
            model = place * len(self.shown) // _PANES
            titles, first = [view.title for view in self.views[model]], place
            if len(self.shown) > 1:
                first = place % 2 * (_ERRORS if self.shown[model].error_map else 1)
            chosen = pane.title.currentIndex() if layout == self._layout else first
            refill(pane.title, titles, "")
            pane.title.setCurrentIndex(min(chosen, len(titles) - 1))
        self._layout = layout

    def _arrange(self) -> None:
        """Tall views stand side by side, and wide ones above each other. Two models then have a column each."""
        mode, views = self.mode.currentText(), self.views[0] if self.views else []
        facing, count = self._facings.get(mode), len(views) if len(self.views) == 1 else _PANES
        size_mm = views[0].grey.grid.size_mm if views else np.ones(3)
        columns = min(count or 1, _PANES if facing and size_mm[facing.up] > 1.3 * size_mm[facing.right] else 2)
        rows = -(-min(count or 1, _PANES) // columns)
        for place, pane in enumerate(self.panes):
            down, across = divmod(place, 2)[::-1] if len(self.views) > 1 and columns == 2 else divmod(place, columns)
            self._grid.removeWidget(pane)
            if is_used := place < count:
                self._grid.addWidget(
                    pane, down * _CELLS // rows, across * _CELLS // columns, _CELLS // rows, _CELLS // columns
                )
            pane.setVisible(is_used and mode != CINE)
        for widget in (self.cine, self.playing):
            widget.setVisible(mode == CINE)
        for part in (self.overlay, self.outlines, self._key):
            part.setVisible(mode != CINE)
        self.flat.setVisible(
            mode != CINE and any(shown.error_map and shown.error_map.flattened for shown in self.shown)
        )
        self.mode.setVisible(self.mode.count() > 1)
        self._play()
        self._draw()
        self._show_window()

    def _play(self) -> None:
        self._player.start() if self.mode.currentText() == CINE and self.playing.isChecked() else self._player.stop()

    def _draw(self) -> None:
        mode, errors = self.mode.currentText(), self.shown[0].error_map if self.shown else None
        self.cine.display(Picture(errors.projections) if errors and errors.projections and mode == CINE else None)
        for place, pane in enumerate(self.panes):
            model = place * len(self.views) // _PANES
            show_text(pane.owner, self._owners[model] if len(self.views) > 1 else "")
            pane.owner.setToolTip(pane.owner.text())
            if mode != CINE:
                views = self.views[model] if self.views else []
                pane.slices.counted = "" if errors else "image"
                pane.display(views[pane.title.currentIndex()] if views else None, self._facings.get(mode))
        self._write_legend([pane.view for pane in self.panes if pane.view and not pane.isHidden()])

    def _write_legend(self, drawn: Sequence[View]) -> None:
        """The errors' entries count their voxels."""
        colours = {name: colour for view in drawn for name, colour in view.legend.items()}
        if list(colours) != list(self.legend.texts):
            clear(self._legends)
            self.legend = Legend(colours)
            self._legends.addWidget(self.legend)
        self._scale.setVisible(any(view.overlay and not view.legend for view in drawn))
        maps = [views[_ERRORS].overlay for shown, views in zip(self.shown, self.views, strict=False) if shown.error_map]
        for name in OUTCOME_COLOURS.keys() & colours.keys():
            counts = " / ".join(
                f"{np.count_nonzero(errors.data == OUTCOMES.index(name)):,}" for errors in maps if errors
            )
            self.legend.texts[name].setText(f"{name} {counts}")

    @property
    def _active_link(self) -> Link:
        return self.cine.link if self.mode.currentText() == CINE else self.link

    def _show_window(self) -> None:
        low, high = self._active_link.window
        self.level.display(f"{(low + high) / 2:.3g}")
        self.span.display(f"{high - low:.3g}")

    def _typed_window(self, text: str, gesture: object) -> None:
        level, width = (to_value(editor.text(), False, False) for editor in (self.level, self.span))
        if (
            isinstance(level, int | float)
            and isinstance(width, int | float)
            and width > 0
            and np.isfinite(level + width)
        ):
            self._active_link.set_window(level - width / 2, level + width / 2)

    def _probe(self, point: np.ndarray) -> None:
        parts = [f"x {point[2]:.1f}, y {point[1]:.1f}, z {point[0]:.1f} mm"] if self.shown else []
        for place, (shown, views) in enumerate(zip(self.shown, self.views, strict=False)):
            errors = shown.error_map
            if not views or (index := index_at(views[0].grey.grid, point)) is None:
                continue
            if place == 0:
                parts.append(f"{(errors.image if errors else views[0].grey).data[index]:.4g}")
            if errors and place == 0:
                parts.append(
                    "not scored"
                    if not errors.inside[index]
                    else errors.name
                    if errors.truth[index]
                    else f"no {errors.name}"
                )
            if errors and errors.inside[index] and (outcomes := views[_ERRORS].overlay):
                parts.append(f"{OUTCOMES[outcomes.data[index]]}, p = {PROBABILITIES[errors.levels[index]]:.2f}")
        self.probe.setText("   ".join(parts))
