"""One slice through a volume, in true proportions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, QTimer
from PySide6.QtGui import (
    QColor,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QShowEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QWidget
from scipy import ndimage

from deepvct.app.viewers.canvas import Canvas, place
from deepvct.app.viewers.link import Link, Picture
from deepvct.engine.volume import Volume

CONTROLS = (
    "Click: move the cursor. Wheel or ↑ ↓: next slice. Right drag: window and level. "
    "Ctrl + wheel: zoom. Middle drag: pan. Double click: fit."
)
_MARGIN = 20
_OUTLINE_PIXELS, _OUTLINES_ACROSS = 2, 250


@dataclass(frozen=True)
class Facing:
    """The axis that is looked along, those that run up and to the right, and what lies at the edges."""

    name: str
    across: int
    up: int
    right: int
    left_edge: str = ""
    right_edge: str = ""
    top_edge: str = ""


FROM_TUBE = Facing("From the tube", 0, 1, 2, "chest wall", "nipple")
FROM_SIDE = Facing("From the side", 1, 0, 2, "chest wall", "nipple", "tube side")
FROM_NIPPLE = Facing("From the nipple", 2, 0, 1, "−y", "+y", "tube side")


class SliceView(Canvas):
    def __init__(self, link: Link, facing: Facing = FROM_TUBE, counted: str = "", has_scale: bool = True) -> None:
        """``counted`` names the slices where they are not places, such as the views of a scan."""
        super().__init__(2)
        self.link, self.facing, self.counted, self.has_scale = link, facing, counted, has_scale
        self.outlines = False
        """Whether it draws outlines whatever its link says."""
        self.picture: Picture | None = None
        self._grey = self.model.add_image(np.zeros((2, 2), np.float32), contrast_limits=(0, 1), visible=False)
        self._overlay = self.model.add_image(np.zeros((2, 2, 4), np.uint8), rgb=True, visible=False)
        self._shown: dict[int, tuple[object, ...]] = {}
        self.glass = _Glass(self)
        self.stack.addWidget(self.glass, 0, 0)
        for signal in (link.moved, link.restyled, link.framed):
            signal.connect(self._draw)

    def display(self, picture: Picture | None, facing: Facing | None = None) -> None:
        self.picture, self.facing = picture, facing or self.facing
        self._draw()

    @property
    def pixels_a_mm(self) -> float:
        size = self.picture.grid.size_mm if self.picture else np.ones(3)
        room = np.maximum(np.array([self.height(), self.width()]) - (2 * _MARGIN, _MARGIN), 10)
        return float((room / size[[self.facing.up, self.facing.right]]).min() * self.link.zoom)

    def point_at(self, pixel: QPointF) -> np.ndarray:
        point, middle = self.link.cursor.copy(), self._middle_mm
        point[self.facing.right] = middle[self.facing.right] + (pixel.x() - self.width() / 2) / self.pixels_a_mm
        point[self.facing.up] = middle[self.facing.up] - (pixel.y() - self.height() / 2) / self.pixels_a_mm
        return point

    def pixel_at(self, point_mm: np.ndarray) -> QPointF:
        offset = (point_mm - self._middle_mm) * self.pixels_a_mm
        return QPointF(self.width() / 2 + offset[self.facing.right], self.height() / 2 - offset[self.facing.up])

    def index_in(self, volume: Volume) -> int:
        axis, grid = self.facing.across, volume.grid
        return int(
            np.clip((self.link.cursor[axis] - grid.low_mm[axis]) // grid.spacing_mm[axis], 0, grid.shape[axis] - 1)
        )

    def step(self, slices: int, wrap: bool = False) -> None:
        if self.picture and (volume := self.picture.grey or self.picture.overlay):
            centres, point = volume.grid.centres_mm(self.facing.across), self.link.cursor.copy()
            point[self.facing.across] = centres.take(self.index_in(volume) + slices, mode="wrap" if wrap else "clip")
            self.link.move(point)

    def showEvent(self, event: QShowEvent) -> None:
        QTimer.singleShot(0, self, self._draw)

    def resizeEvent(self, event: QResizeEvent) -> None:
        QTimer.singleShot(0, self, self._draw)

    @property
    def _middle_mm(self) -> np.ndarray:
        grid = self.picture.grid if self.picture else None
        return self.link.pan_mm + ((grid.low_mm + grid.high_mm) / 2 if grid else 0)

    def _draw(self) -> None:
        if not self.isVisible():
            return
        picture = self.picture or Picture()
        self._place(self._grey, picture.grey, None, False)
        overlay = picture.overlay if self.link.shows_overlay or picture.grey is None else None
        self._place(
            self._overlay, overlay, picture.colours, (self.outlines or self.link.outlines) and not picture.is_scale
        )
        if picture.grey and tuple(self._grey.contrast_limits) != self.link.window:
            self._grey.contrast_limits = self.link.window
        self.camera.center = (0, *self._middle_mm[[self.facing.up, self.facing.right]])
        self.camera.zoom = self.pixels_a_mm
        self.glass.update()

    def _place(self, layer: Any, volume: Volume | None, colours: np.ndarray | None, outlines: bool) -> None:
        """Give a layer its slice, unless it has it."""
        state = (
            volume,
            volume and self.index_in(volume),
            self.facing,
            None if colours is None else colours.tobytes(),
            outlines,
        )
        if self._shown.get(id(layer)) == state:
            return
        self._shown[id(layer)] = state
        if volume is not None:
            axes = [self.facing.up, self.facing.right]
            data = volume.data.take(self.index_in(volume), self.facing.across)
            spacing = np.array(volume.grid.spacing_mm)[axes]
            if outlines:
                data, spacing = _outlines(data), spacing / _OUTLINE_PIXELS
            if outlines and colours is not None:
                colours = np.column_stack([colours[:, :3], (colours[:, 3] > 0) * np.uint8(255)])
            layer.data = data.astype(np.float32) if colours is None else colours[data]
            place(layer, spacing, volume.grid.low_mm[axes] + spacing / 2)
        if layer.visible != (volume is not None):
            layer.visible = volume is not None


def _outlines(labels: np.ndarray) -> np.ndarray:
    fine = labels.repeat(_OUTLINE_PIXELS, axis=0).repeat(_OUTLINE_PIXELS, axis=1)
    # A line that is thinner than a pixel of the screen would drop out in places. A pane's width sets the scale, but
    # a stack of a few planes would be filled by lines that thick.
    side = 1 + 2 * max(1, round(min(fine.shape[1], 2 * fine.shape[0]) / _OUTLINES_ACROSS))
    least, most = (
        rank_filter(fine, side, mode="constant") for rank_filter in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    return np.where(least == most, 0, fine)


class _Glass(QWidget):
    """Lies over the canvas: it takes the mouse, and draws the cursor, the edges' names and the scale bar."""

    def __init__(self, view: SliceView) -> None:
        super().__init__()
        self._view, self._last, self._turned = view, QPointF(), 0
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setStatusTip(CONTROLS)

    def paintEvent(self, event: QPaintEvent) -> None:
        view, flag = self._view, Qt.AlignmentFlag
        if not (view.picture and (volume := view.picture.grey or view.picture.overlay)):
            return
        with QPainter(self) as painter:
            font = painter.font()
            font.setPointSizeF(font.pointSizeF() * 0.88)
            painter.setFont(font)
            if not view.counted:
                self._draw_cursor(painter)
            facing, index = view.facing, view.index_in(volume)
            place = f"{index + 1}/{volume.grid.shape[facing.across]}"
            at = f"{'zyx'[facing.across]} {volume.grid.centres_mm(facing.across)[index]:.1f} mm"
            box = QRectF(self.rect()).adjusted(4, 2, -4, -2)
            self._write(
                painter,
                box,
                flag.AlignTop | flag.AlignLeft,
                f"{view.counted} {place}" if view.counted else f"{place}  {at * view.has_scale}",
            )
            self._write(painter, box, flag.AlignTop | flag.AlignRight, facing.top_edge and f"↑ {facing.top_edge}")
            if view.has_scale:
                self._draw_scale(painter, box)
            painter.translate(0, self.height())
            painter.rotate(-90)
            upright = QRectF(0, 0, self.height(), self.width())
            self._write(painter, upright, flag.AlignTop | flag.AlignHCenter, facing.left_edge)
            self._write(painter, upright, flag.AlignBottom | flag.AlignHCenter, facing.right_edge)

    @staticmethod
    def _write(painter: QPainter, box: QRectF, where: Qt.AlignmentFlag, text: str) -> None:
        painter.fillRect(painter.boundingRect(box, where, text), QColor(0, 0, 0, 150))
        painter.setPen(QColor("#c9d2da"))
        painter.drawText(box, where, text)

    def _draw_cursor(self, painter: QPainter) -> None:
        at = self._view.pixel_at(self._view.link.cursor)
        for colour, width in (("black", 3), ("white", 1)):
            painter.setPen(QPen(QColor(colour), width))
            for direction in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
                painter.drawLine(at + direction * 5, at + direction * 11)

    def _draw_scale(self, painter: QPainter, box: QRectF) -> None:
        most = min(self.width() / 3, 120) / self._view.pixels_a_mm
        length = max(step * 10 ** np.floor(np.log10(most / step)) for step in (1, 2, 5))
        bar = QRectF(
            box.right() - length * self._view.pixels_a_mm, box.bottom() - 8, length * self._view.pixels_a_mm, 2
        )
        painter.fillRect(bar, QColor("#c9d2da"))
        beside = box.adjusted(0, 0, -bar.width() - 4, 0)
        self._write(painter, beside, Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignRight, f"{length:g} mm")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._last = event.position()
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        view, link, moved = self._view, self._view.link, event.position() - self._last
        if view.picture is None:
            return
        point, grid = view.point_at(event.position()), view.picture.grid
        if event.buttons() & Qt.MouseButton.LeftButton:
            link.move(np.clip(point, grid.origin_mm, 2 * grid.low_mm + grid.size_mm - grid.origin_mm))
        elif event.buttons() & Qt.MouseButton.RightButton:
            low, high = link.window
            level, half = (low + high) / 2 + (high - low) * moved.y() / 200, (high - low) / 2 * np.exp(moved.x() / 200)
            link.set_window(level - half, level + half)
        elif event.buttons() & Qt.MouseButton.MiddleButton:
            link.frame(link.zoom, link.pan_mm + view.point_at(self._last) - point)
        else:
            link.probed.emit(point)
        self._last = event.position()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self._view.picture:
            self._view.link.clicked.emit(self._view.link.cursor.copy())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._view.link.frame()

    def wheelEvent(self, event: QWheelEvent) -> None:
        view, link = self._view, self._view.link
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            before = view.point_at(event.position())
            link.zoom = float(np.clip(link.zoom * 1.25 ** (event.angleDelta().y() / 120), 0.5, 40))
            link.frame(link.zoom, link.pan_mm + before - view.point_at(event.position()))
        else:
            self._turned += event.angleDelta().y()
            notches = int(self._turned / 120)
            self._turned -= 120 * notches
            view.step(notches)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self._view.step(1 if event.key() == Qt.Key.Key_Up else -1)
        else:
            super().keyPressEvent(event)
