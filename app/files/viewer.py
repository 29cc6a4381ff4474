"""Any image that the engine reads, as it is stored."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QDoubleSpinBox, QSizePolicy, QWidget

from deepvct.app import dialogs
from deepvct.app.files.reading import Opened
from deepvct.app.helper import Helper
from deepvct.app.viewers.link import Link, Picture, index_at, palette
from deepvct.app.viewers.slices import Facing, SliceView
from deepvct.app.widgets import button, column, combo, holder, label, refill, row, scrolling, splitter, tick
from deepvct.engine.tasks.findings import OUTCOME_COLOURS
from deepvct.engine.volume import Volume

_SIDES = {"L": "left", "R": "right", "A": "anterior", "P": "posterior", "S": "superior", "I": "inferior"}
_OPPOSITE = dict(zip("LRAPSI", "RLPAIS", strict=True))


class ImageViewer(QDialog):
    wants_phantom = Signal(object)
    wants_prediction = Signal(object)

    def __init__(self, parent: QWidget, path: Path, opened: Opened, helper: Helper) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(path.name)
        self._path, self._helper, self._seed = path, helper, list[int]()
        self._opened, self.link, metadata = opened, Link(self), opened.metadata
        self.link.window = opened.window
        self.link.keep_inside(opened.volume.grid)
        toward = metadata["axes_toward"] or []
        sides = [_SIDES[_OPPOSITE[letter] if k == len(toward) - 2 else letter] for k, letter in enumerate(toward)]
        names, is_volume = ["", "", "", *sides][-3:], len(metadata["shape"]) == 3
        axes = [(0, 1, 2), (1, 0, 2), (2, 0, 1)][: 3 if is_volume else 1]
        self.views = [
            SliceView(
                self.link,
                Facing("", *axis_order, "", names[axis_order[2]], names[axis_order[1]]),
                has_scale=opened.has_scale,
            )
            for axis_order in axes
        ]
        for view in self.views:
            view.display(Picture(opened.volume))
        self.probe = label("", "quiet")
        self.probe.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.link.probed.connect(self._probe)
        self.metadata = label(opened.text, wrap=True)
        self.metadata.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        uses = {"Find its dense tissue…": self.wants_prediction, "Use it as a phantom…": self.wants_phantom}
        actions = [button(text, lambda each=signal: each.emit(path)) for text, signal in uses.items() if is_volume]  # type: ignore[misc]
        across = [(column(*((view, 1) for view in self.views[1:])), 1)] * is_volume
        images = holder(column((row((self.views[0], 1), *across), 1), self.probe))
        self.segments, self.weight = (
            tick("A click segments a lesion", False),
            combo(("gaussian", "cube", "cone"), self._segment),
        )
        self.width_mm = QDoubleSpinBox(minimum=0.5, maximum=100, value=7, suffix=" mm", decimals=1)
        self.width_mm.setKeyboardTracking(False)
        self.width_mm.valueChanged.connect(lambda _: self._segment())
        self.lesion, self._save = label("", wrap=True), button("Save the mask…", self._save_mask)
        self.lesion.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._save.hide()
        self.link.outlines = True
        self.link.clicked.connect(self._clicked)
        self.finished.connect(lambda _: helper.drop("segment"))
        self._mask, self._labels, self.labels = path, dict[str, int | None](), combo((), self._lay_mask)
        self.labels.hide()
        tool = (
            button("Show a mask…", self._choose_mask),
            self.labels,
            self.segments,
            row((self.weight, 1), self.width_mm),
            self.lesion,
            self._save,
        )
        side = scrolling(column(self.metadata, *tool, None, *actions, margin=6), 260)
        self.setLayout(column(splitter("", (images, 860), (side, 300)), margin=8))
        self.resize(1180, 700)

    def _stored(self, index: tuple[int, ...]) -> list[int]:
        """A shown voxel's indices in the file."""
        stored, step = (index[0], self._opened.volume.grid.shape[1] - 1 - index[1], index[2]), self._opened.step
        return np.multiply(stored, (1, step, step))[-len(self._opened.metadata["shape"]) :].tolist()

    def _probe(self, point: np.ndarray) -> None:
        if (index := index_at(self._opened.volume.grid, point)) is not None:
            self.probe.setText(f"{self._stored(index)}   {self._opened.volume.data[index]:.6g}")

    def _clicked(self, point: np.ndarray) -> None:
        if self.segments.isChecked() and (index := index_at(self._opened.volume.grid, point)) is not None:
            self._seed = self._stored(index)
            self._segment()

    def _segment(self) -> None:
        if self._seed:
            arguments = (self._path, self._seed, self.weight.currentText(), self.width_mm.value(), self._opened.step)
            self.labels.hide()
            self._ask("segment", arguments, lambda lesion: self._show_lesion(lesion[0], lesion[1], can_save=True))

    def _ask(self, function: str, arguments: tuple[object, ...], show: Callable[[Any], None]) -> None:
        def fail(message: str, details: str) -> None:
            self._show_lesion(None, message)

        self._helper.ask(
            "segment", f"app.files.reading.{function}", *arguments, on_result=show, on_error=fail, urgency=2
        )

    def _choose_mask(self) -> None:
        def offer(labels: dict[str, int | None]) -> None:
            self._labels, self._seed = labels, []
            refill(self.labels, labels, "")
            self.labels.show()
            self._lay_mask()

        if path := dialogs.file_to_open(self, "Show a mask", "All files (*)"):
            self._mask = path
            self._ask("labels_of", (path,), offer)

    def _lay_mask(self) -> None:
        arguments = (self._path, self._mask, self._labels[self.labels.currentText()], self._opened.step)
        self._ask("lay_mask", arguments, lambda lesion: self._show_lesion(*lesion))

    def _show_lesion(self, mask: np.ndarray | None, text: str, can_save: bool = False) -> None:
        grey = self._opened.volume
        for view in self.views:
            view.display(
                Picture(grey, None if mask is None else Volume(mask, grey.grid), palette([None, OUTCOME_COLOURS["FP"]]))
            )
        self.lesion.setText(text)
        self._save.setVisible(can_save)

    def _save_mask(self) -> None:
        if out := dialogs.file_to_save(self, "Save the mask", "mask.nii"):
            arguments = (self._path, self._seed, out, self.weight.currentText(), self.width_mm.value())
            self._helper.ask("save", "engine.exchange.lesions.segment", *arguments, on_result=lambda _: None)
