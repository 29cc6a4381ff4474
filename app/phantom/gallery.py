"""Draws from the cohort, as small pictures."""

import functools
from typing import Any

import numpy as np
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QIcon, QImage, QPixmap
from PySide6.QtWidgets import QListView, QListWidget, QListWidgetItem

from deepvct.app.document import Document
from deepvct.app.helper import Helper
from deepvct.app.phantom.colours import tissue_colours
from deepvct.app.viewers.link import palette
from deepvct.engine.trial.cohort import Case

_DRAWS = 12
_ICON = QSize(128, 56)


class Gallery(QListWidget):
    def __init__(self, document: Document, helper: Helper) -> None:
        super().__init__()
        self._document, self._helper = document, helper
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setWrapping(False)
        self.setIconSize(_ICON)
        self.setGridSize(_ICON + QSize(14, 8 + self.fontMetrics().height()))
        self.setFixedHeight(self.gridSize().height() + self.horizontalScrollBar().sizeHint().height() + 8)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        blank = QPixmap(_ICON)
        blank.fill(Qt.GlobalColor.transparent)
        for case in range(_DRAWS):
            self.addItem(QListWidgetItem(QIcon(blank), f"{case + 1}"))
            self.item(case).setSizeHint(self.gridSize() - QSize(4, 0))
        self.itemClicked.connect(lambda item: document.set_subject(self.row(item)))
        self.itemActivated.connect(lambda item: document.set_subject(self.row(item)))

    def drop(self) -> None:
        for case in range(_DRAWS):
            self._helper.drop(f"draw {case}")

    def refresh(self) -> None:
        for case in range(_DRAWS):
            drawn = functools.partial(self._show, case)
            self._helper.ask(
                f"draw {case}", "app.previews.thumbnail", self._document.trial, case, on_result=drawn, urgency=-1 - case
            )

    def _show(self, case: int, preview: dict[str, Any]) -> None:
        """Turned a quarter clockwise from the view beside it, so that the chest wall is at the top."""
        pixels = np.ascontiguousarray(palette(tissue_colours(preview["tissues"]))[preview["plane"].T])
        image = QImage(pixels.data, pixels.shape[1], pixels.shape[0], QImage.Format.Format_RGBA8888)
        fitted = image.scaled(_ICON * 2, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)
        icon = QIcon(QPixmap(fitted))
        icon.addPixmap(QPixmap(fitted), QIcon.Mode.Selected)
        item = self.item(case)
        item.setIcon(icon)
        item.setText(f"{preview['measures']['dense_share']:.0%} dense")
        item.setToolTip(
            "\n".join([Case("train", case).name, *(f"{key}: {value}" for key, value in preview["drawn"].items())])
        )
