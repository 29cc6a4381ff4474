"""What views show, and the state that linked views share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QColor

from deepvct.engine.volume import Grid, Volume


@dataclass(frozen=True, eq=False)
class Picture:
    """A grey volume, and over it one of small numbers that index ``colours``. Each lies on its own grid."""

    grey: Volume | None = None
    overlay: Volume | None = None
    colours: np.ndarray | None = None
    """(n, 4) RGBA bytes."""
    is_scale: bool = False
    """The overlay's numbers are steps of a scale, not kinds of thing, so it has no outlines."""

    @property
    def grid(self) -> Grid:
        volume = self.grey or self.overlay
        assert volume is not None
        return volume.grid


def palette(names: Sequence[str | None], opacity: float = 1.0) -> np.ndarray:
    """None is clear."""
    rows = [(0, 0, 0, 0) if name is None else (*QColor(name).getRgb()[:3], 255 * opacity) for name in names]  # type: ignore[index]
    return np.array(rows).astype(np.uint8)


def index_at(grid: Grid, point_mm: np.ndarray) -> tuple[int, ...] | None:
    """The voxel that holds a point, or None outside the grid."""
    index = np.floor((point_mm - grid.low_mm) / grid.spacing_mm).astype(int)
    return tuple(index.tolist()) if ((index >= 0) & (index < grid.shape)).all() else None


class Link(QObject):
    """One cursor in mm, one grey window and one zoom for several views."""

    moved = Signal()
    restyled = Signal()
    framed = Signal()
    probed = Signal(object)
    clicked = Signal(object)
    turned = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.cursor = np.zeros(3)
        self.window = (0.0, 1.0)
        self.shows_overlay = True
        self.outlines = False
        self.zoom = 1.0
        self.pan_mm = np.zeros(3)

    def move(self, point_mm: np.ndarray) -> None:
        self.cursor = np.array(point_mm, float)
        self.moved.emit()
        self.probed.emit(self.cursor)

    def keep_inside(self, grid: Grid) -> None:
        """Leave the cursor where it is if the grid holds it, and else put it in the middle."""
        if index_at(grid, self.cursor) is None or not self.cursor.any():
            self.cursor = grid.origin_mm + np.array(grid.shape) // 2 * grid.spacing_mm

    def set_window(self, low: float, high: float) -> None:
        self.window = (float(low), float(max(high, low + 1e-6 * max(abs(low), 1e-3))))
        self.restyled.emit()

    def set_overlay(self, shown: bool, outlines: bool) -> None:
        self.shows_overlay, self.outlines = shown, outlines
        self.restyled.emit()

    def frame(self, zoom: float = 1.0, pan_mm: np.ndarray | None = None) -> None:
        self.zoom, self.pan_mm = float(np.clip(zoom, 0.5, 40)), np.zeros(3) if pan_mm is None else pan_mm
        self.framed.emit()
