"""Linked views of one case, for one model or for two side by side."""

from collections.abc import Callable, Sequence

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QGridLayout, QSizePolicy, QStackedLayout, QWidget

from deepvct.app.forms.fields import TextEditor
from deepvct.app.forms.notation import to_value
from deepvct.app.review.reading import Shown
from deepvct.app.viewers.legends import Legend, scale_bar, viridis
from deepvct.app.viewers.link import Link, Picture, index_at, palette
from deepvct.app.viewers.slices import FROM_NIPPLE, FROM_SIDE, FROM_TUBE, Facing, SliceView
from deepvct.app.viewers.volumes import VolumeView
from deepvct.app.widgets import column, combo, holder, label, refill, row, tick
from deepvct.engine.analysis.counts import PROBABILITIES
from deepvct.engine.tasks.task import OUTCOME_COLOURS, OUTCOMES, TRUTH_COLOUR, Labelling
from deepvct.engine.volume import Volume

_FACINGS = {facing.name: facing for facing in (FROM_TUBE, FROM_SIDE, FROM_NIPPLE)}
IN_3D, CINE = "In 3D", "Projections"
_SCALE_STEPS = np.rint(1 + 254 * PROBABILITIES).astype(np.uint8)
_CINE_MS = 120
_PANES = 4


class Pane(QWidget):
    """One view, whose title chooses what it shows."""

    def __init__(self, link: Link, changed: Callable[[], None]) -> None:
        super().__init__()
        self.title, self.owner = combo([], changed, letters=4), label("", "quiet")
        self.owner.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.slices = SliceView(link)
        self.solid: VolumeView | None = None
        self._stack = QStackedLayout()
        self._stack.addWidget(self.slices)
        layout = column(self.owner, self.title, (self._stack, 1))
        layout.setSpacing(2)
        self.setLayout(layout)

    def display(self, picture: Picture | None, facing: Facing | None) -> None:
        """With no facing, in 3D."""
        if facing:
            self.slices.display(picture, facing)
        elif self.solid is None:
            self._stack.addWidget(solid := VolumeView(self.slices.link))
            self.solid = solid
        if self.solid:
            self.solid.display(None if facing else picture)
        self._stack.setCurrentWidget(self.slices if facing or not self.solid else self.solid)


class Panels(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.link = Link(self)
        self._task: Labelling | None = None
        self.shown: Sequence[Shown] = ()
        self._owners: Sequence[str] = ()
        self._outcomes: list[np.ndarray] = []
        self.panes = [Pane(self.link, self._draw) for _ in range(_PANES)]
        self.cine = SliceView(Link(self), counted="view")
        self._player = QTimer(self, interval=_CINE_MS)
        self._player.timeout.connect(lambda: self.cine.step(1, wrap=True))
        self.mode = combo([*_FACINGS, IN_3D, CINE], self._arrange, letters=11)
        self.overlay, self.outlines = tick("Overlay", True, "Key: O"), tick("Outlines", False)
        self.flat = tick("Flatten", True, "Take the slow background away, so that the tissue shows")
        self.playing = tick("Play", True)
        for box in (self.overlay, self.outlines):
            box.toggled.connect(lambda _: self.link.set_overlay(self.overlay.isChecked(), self.outlines.isChecked()))
        self.flat.toggled.connect(lambda _: self._refit())
        self.playing.toggled.connect(lambda _: self._play())
        self.level, self.span = TextEditor(self._typed_window), TextEditor(self._typed_window)
        self.legend, self.probe = Legend({"truth": TRUTH_COLOUR, **OUTCOME_COLOURS}), label("", "quiet")
        self.probe.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._grid = QGridLayout()
        self._grid.setSpacing(3)
        self._grid.addWidget(self.cine, 0, 0, _PANES, _PANES)
        self.caption = label("", "heading")
        self.caption.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._key = holder(row(self.legend, None, scale_bar("p")))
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
        self._arrange()

    def begin(self, task: Labelling) -> None:
        """A new run starts in the middle, with a window that fits it."""
        self._task, self._owners, self.link.cursor = task, (), np.zeros(3)
        self.display((), (), ())

    def display(self, shown: Sequence[Shown], thresholds: Sequence[float], owners: Sequence[str]) -> None:
        is_first, self.shown = not self.shown, shown
        if self._task and shown and len(owners) != len(self._owners):
            titles = [panel.title for panel in self._task.panels]
            errors = next(panel.title for panel in self._task.panels if panel.overlay == "outcomes")
            for pane, title in zip(self.panes, titles if len(owners) == 1 else [titles[0], errors] * 2, strict=False):
                refill(pane.title, titles, title)
        self._owners = owners or self._owners
        if shown:
            self.link.keep_inside(shown[0].review.grid)
            self.link.window = (
                shown[0].windows[self.flat.isChecked()] if is_first or not self.flat.isChecked() else self.link.window
            )
            views = shown[0].review.projections
            high = float(views.data[len(views.data) // 2].max()) if views else 1.0
            self.cine.link.window = (0.35 * high, high)
        self.set_thresholds(thresholds)
        self._show_window()

    def set_thresholds(self, thresholds: Sequence[float]) -> None:
        self._outcomes = [
            each.review.outcomes(threshold) for each, threshold in zip(self.shown, thresholds, strict=False)
        ]
        for name in OUTCOME_COLOURS:
            counts = " / ".join(f"{np.count_nonzero(each == OUTCOMES.index(name)):,}" for each in self._outcomes)
            self.legend.texts[name].setText(f"{name} {counts}")
        self._draw()
        self._probe(self.link.cursor)

    def hideEvent(self, event: QHideEvent) -> None:
        self._player.stop()

    def showEvent(self, event: object) -> None:
        self._play()

    def _arrange(self) -> None:
        """Tall views stand side by side, and wide ones above each other."""
        mode = self.mode.currentText()
        columns = _PANES if mode == FROM_TUBE.name else 2
        for place, pane in enumerate(self.panes):
            down, across = divmod(place, columns) if len(self._owners) < 2 or columns > 2 else divmod(place, 2)[::-1]
            self._grid.removeWidget(pane)
            self._grid.addWidget(pane, down * columns, across * _PANES // columns, columns, _PANES // columns)
            pane.setVisible(mode != CINE)
        for widget in (self.cine, self.playing):
            widget.setVisible(mode == CINE)
        for each in (self.overlay, self.outlines, self.flat, self._key):
            each.setVisible(mode != CINE)
        self._play()
        self._draw()
        self._show_window()

    def _play(self) -> None:
        self._player.start() if self.mode.currentText() == CINE and self.playing.isChecked() else self._player.stop()

    def _refit(self) -> None:
        if self.shown:
            self.link.window = self.shown[0].windows[self.flat.isChecked()]
            self._draw()
            self._show_window()

    def _draw(self) -> None:
        mode = self.mode.currentText()
        views = self.shown[0].review.projections if self.shown and mode == CINE else None
        self.cine.display(Picture(views) if views else None)
        for place, pane in enumerate(self.panes):
            which = place * len(self.shown) // _PANES
            pane.owner.setText(self._owners[which] if len(self.shown) > 1 else "")
            pane.owner.setToolTip(pane.owner.text())
            pane.owner.setVisible(len(self.shown) > 1)
            if mode != CINE:
                pane.display(
                    self._picture(which, pane.title.currentIndex()) if self.shown else None, _FACINGS.get(mode)
                )

    def _picture(self, which: int, panel: int) -> Picture:
        assert self._task is not None
        review, overlay = self.shown[which].review, self._task.panels[panel].overlay
        if overlay == "outcomes":
            colours = palette([OUTCOME_COLOURS.get(name) for name in OUTCOMES], 0.85)
            return Picture(self._layer(which, "grey"), Volume(self._outcomes[which], review.grid), colours)
        if overlay == "none":
            return Picture(self._layer(which, "grey"))
        colours = viridis() if overlay == "confidence" else palette([None, TRUTH_COLOUR], 0.7)
        return Picture(self._layer(which, "grey"), self._layer(which, overlay), colours, overlay == "confidence")

    def _layer(self, which: int, name: str) -> Volume:
        """Each is made once for a case, so that views can tell that it has not changed."""
        shown = self.shown[which]
        review, name = shown.review, name if name != "grey" else "flattened" if self.flat.isChecked() else "image"
        if name not in shown.layers:
            made = {
                "truth": lambda: (review.truth & review.inside).view(np.uint8),
                "confidence": lambda: _SCALE_STEPS[review.levels] * review.inside,
            }
            shown.layers[name] = Volume(made[name]() if name in made else getattr(review, name), review.grid)
        return shown.layers[name]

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
        text = f"x {point[2]:.1f}, y {point[1]:.1f}, z {point[0]:.1f} mm" * bool(self.shown)
        for place, (shown, outcomes) in enumerate(zip(self.shown, self._outcomes, strict=True)):
            review, index = shown.review, index_at(shown.review.grid, point)
            if self._task is None or index is None:
                continue
            tissue = self._task.positive if review.truth[index] else self._task.negative
            if place == 0:
                text += f"   {review.image[index]:.4f} /mm   {tissue if review.inside[index] else 'air'}"
            if review.inside[index]:
                text += f"   {OUTCOMES[outcomes[index]]}, p = {PROBABILITIES[review.levels[index]]:.2f}"
        self.probe.setText(text)
