"""The scanner to scale, with sources that can be dragged. VTK's (x, y, z) is our (z, y, x) read backward."""

from typing import Any

import numpy as np
import vtkmodules.vtkRenderingFreeType
import vtkmodules.vtkRenderingOpenGL2  # noqa: F401
from PySide6.QtCore import QPointF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QOpenGLContext, QPainter, QPaintEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QWidget
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkImageData, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkGlyph3D
from vtkmodules.vtkFiltersSources import vtkCubeSource, vtkSphereSource
from vtkmodules.vtkRenderingCore import (
    vtkActor,
    vtkBillboardTextActor3D,
    vtkPolyDataMapper,
    vtkRenderer,
    vtkRenderWindow,
    vtkWindowToImageFilter,
)

from deepvct.app.theme import THEME
from deepvct.engine.imaging.geometry import lift_mm, system_views
from deepvct.engine.imaging.spec import System
from deepvct.engine.volume import Volume

COLOURS = {"source": "#E69F00", "beam": "#F0E442", "breast": "#CC79A7", "outside the beam": "#D55E00"}
COLOURS |= {"paddle": "#56B4E9", "support": "#8a949e", "detector": "#0072B2"}
_GRAB_PIXELS = 14


class Scene(QWidget):
    """VTK draws off screen and Qt paints the picture, so that it is laid out and saved like any other widget."""

    picked = Signal(int)
    dropped = Signal(int, object)
    """A source's number, and its new (z, y, x)."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(240, 200)
        self.setStatusTip(
            "Drag a source: move it; with Shift, up and down. Drag: turn. Wheel: zoom. Double click: fit."
        )
        self.renderer = vtkRenderer()
        self._window = vtkRenderWindow(off_screen_rendering=True, show_window=False, multi_samples=0)
        self._window.AddRenderer(self.renderer)
        self.renderer.UseFXAAOn()
        self._picture: QImage | None = None
        self._last = QPointF()
        self._pause = QTimer(self, singleShot=True, interval=0)
        self._pause.timeout.connect(self._render)
        self.sources, self.view = np.zeros((0, 3)), 0
        self._held: int | None = None
        self._grip = np.zeros(3)
        self._system: System | None = None
        self._actors = {name: self._actor(COLOURS[name]) for name in COLOURS}
        self._actors |= {"lit": self._actor("#F0E442"), "rays": self._actor("#b9a600")}
        for name, opacity in (("beam", 0.13), ("paddle", 0.25), ("support", 0.45)):
            self._actors[name].GetProperty().SetOpacity(opacity)
        self._actors["beam"].GetProperty().LightingOff()
        self._labels = {name: vtkBillboardTextActor3D() for name in ("chest wall", "nipple side", "+y")}
        for name, actor in self._labels.items():
            actor.SetInput(name)
            actor.GetTextProperty().SetJustificationToCentered()
            self.renderer.AddActor(actor)
        THEME.changed.connect(self._restyle)
        self._restyle()

    def display(self, system: System, shares: Volume) -> None:
        """``shares`` is (2, z, y, x): of each voxel, what is breast, and what leaves the beam in some view."""
        is_first, self._system = self._system is None, system
        self.sources = system_views(system).source.copy()
        side, depth = np.array([system.detector.rows / 2, system.detector.columns]) * system.detector.pitch_mm
        bottom = lift_mm(system, shares.grid.size_mm[0])
        for name, low, plate in (
            ("paddle", bottom + shares.grid.size_mm[0], system.paddle),
            ("support", bottom - system.support.thickness_mm, system.support),
        ):
            box = vtkCubeSource()
            box.SetBounds(0, depth, -side, side, low, low + plate.thickness_mm)
            self._feed(name, box)
            self._actors[name].SetVisibility(not system.is_ct)
        for name, data in zip(("breast", "outside the beam"), shares.data, strict=True):
            self._feed(
                name, _surface(Volume(data, shares.grid.moved((bottom, 0, 0))), 0.5 if name == "breast" else 0.4)
            )
        for actor, place in zip(
            self._labels.values(), [(-30, 0, 150), (depth + 90, 0, 0), (depth / 2, side + 50, 0)], strict=True
        ):
            actor.SetPosition(place)
        self._draw_sources()
        if is_first:
            self.look((0.75, -0.55, 0.3))

    def show_view(self, view: int) -> None:
        self.view = view
        self._draw_sources()

    def look(self, toward_camera: tuple[float, float, float], up: tuple[float, float, float] = (0, 0, 1)) -> None:
        """Both are (x, y, z)."""
        camera = self.renderer.GetActiveCamera()
        camera.SetFocalPoint(0, 0, 0)
        camera.SetPosition(toward_camera)
        camera.SetViewUp(up)
        self._fit()

    def pixel_of(self, point_mm: np.ndarray) -> QPointF:
        self.renderer.SetWorldPoint(*point_mm[::-1], 1)
        self.renderer.WorldToDisplay()
        x, y, _ = np.array(self.renderer.GetDisplayPoint()) / self.devicePixelRatioF()
        return QPointF(x, self.height() - y)

    def release(self) -> None:
        self._window.Finalize()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._window.SetSize(*(self.size() * self.devicePixelRatioF()).toTuple())
        self._window.SetDPI(round(72 * self.devicePixelRatioF()))
        self._fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(THEME.colours.base))
            if self._picture:
                painter.drawImage(self.rect(), self._picture)

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Zoom toward what is under the pointer."""
        camera, factor = self.renderer.GetActiveCamera(), 1.2 ** (event.angleDelta().y() / 120)
        start, direction = (vector[::-1] for vector in self._ray(event.position()))
        target = start + direction * ((camera.GetFocalPoint() - start) @ direction) / (direction @ direction)
        camera.SetPosition(target + (camera.GetPosition() - target) / factor)
        camera.SetFocalPoint(target + (camera.GetFocalPoint() - target) / factor)
        self._redraw()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._fit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        distances = [(self.pixel_of(source) - event.position()).manhattanLength() for source in self.sources]
        if event.button() == Qt.MouseButton.LeftButton and distances and min(distances) < _GRAB_PIXELS:
            self._held = int(np.argmin(distances))
            self._grip = self.sources[self._held].copy()
            self.picked.emit(self._held)
        self._last = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._held is None:
            moved, camera, self._last = event.position() - self._last, self.renderer.GetActiveCamera(), event.position()
            height = np.degrees(np.arcsin(-camera.GetDirectionOfProjection()[2]))
            camera.Elevation(np.clip(height + moved.y() / 2, -85, 85) - height)
            camera.SetViewUp(0, 0, 1)
            camera.Azimuth(-moved.x() / 2)
            self._redraw()
            return
        start, direction = self._ray(event.position())
        source = self.sources[self._held]
        if event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            along = (source - start)[1:] @ direction[1:] / max(direction[1:] @ direction[1:], 1e-9)
            source[0] = start[0] + along * direction[0]
        else:
            # A level plane is seen nearly edge on, so the source keeps its distance and follows the pointer sideways.
            is_steep = abs(direction[0]) > 0.5 * np.linalg.norm(direction)
            along = (
                (source - start)[0] / direction[0]
                if is_steep
                else (source - start) @ direction / (direction @ direction)
            )
            source[1:] = (start + along * direction)[1:]
        self._draw_sources()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        dragged_index, self._held = self._held, None
        if dragged_index is not None and np.linalg.norm(self.sources[dragged_index] - self._grip) > 0.5:
            self.dropped.emit(dragged_index, self.sources[dragged_index].copy())

    def _fit(self) -> None:
        if self._system:
            self.renderer.ResetCamera()
            self.renderer.ResetCameraScreenSpace(0.92)
        self._redraw()

    def _redraw(self) -> None:
        self._pause.start()

    def _render(self) -> None:
        if self._system is None or not self.isVisible():
            return
        if context := QOpenGLContext.currentContext():
            context.doneCurrent()
        self.renderer.ResetCameraClippingRange()
        shot = vtkWindowToImageFilter(input=self._window, read_front_buffer=False)
        shot.Update()
        self._window.ReleaseCurrent()
        width, height, _ = shot.GetOutput().GetDimensions()
        pixels = vtk_to_numpy(shot.GetOutput().GetPointData().GetScalars()).reshape(height, width, 3)[::-1]
        self._picture = QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
        self.update()

    def _ray(self, pixel: QPointF) -> tuple[np.ndarray, np.ndarray]:
        ends, ratio = [], self.devicePixelRatioF()
        for depth in (0, 1):
            self.renderer.SetDisplayPoint(pixel.x() * ratio, (self.height() - pixel.y()) * ratio, depth)
            self.renderer.DisplayToWorld()
            ends.append(np.array(self.renderer.GetWorldPoint()[2::-1]))
        return ends[0], ends[1] - ends[0]

    def _draw_sources(self) -> None:
        if self._system is None:
            return
        views, view = system_views(self._system), min(self.view, len(self.sources) - 1)
        rows, columns = views.shape
        steps = np.array([(0, 0), (rows, 0), (rows, columns), (0, columns)])
        corners = views.corner[view] + steps @ np.array([views.row_step[view], views.column_step[view]])
        cone = np.vstack([corners, self.sources[view]])
        self._feed("source", _balls(self.sources, 5.5))
        self._feed("lit", _balls(self.sources[[view]], 8.5))
        self._feed("detector", _mesh(corners, faces=[(0, 1, 2, 3)]))
        self._feed("beam", _mesh(cone, faces=[(4, k, (k + 1) % 4) for k in range(4)]))
        self._feed("rays", _mesh(cone, lines=[(4, k) for k in range(4)]))
        self._redraw()

    def _actor(self, colour: str) -> Any:
        actor, mapper = vtkActor(), vtkPolyDataMapper()
        mapper.ScalarVisibilityOff()
        mapper.SetInputData(vtkPolyData())
        actor.SetMapper(mapper)
        actor.GetProperty().SetColor(_rgb(colour))
        actor.GetProperty().SetAmbient(0.3)
        self.renderer.AddActor(actor)
        return actor

    def _feed(self, name: str, shape: Any) -> None:
        if not isinstance(shape, vtkPolyData):
            shape.Update()
            shape = shape.GetOutput()
        self._actors[name].GetMapper().SetInputData(shape)

    def _restyle(self) -> None:
        self.renderer.SetBackground(_rgb(THEME.colours.base))
        for actor in self._labels.values():
            actor.GetTextProperty().SetColor(_rgb(THEME.colours.text))
        self._redraw()


def _rgb(colour: str) -> Any:
    return QColor(colour).getRgbF()[:3]  # type: ignore[index]


def _mesh(points: np.ndarray, faces: Any = (), lines: Any = ()) -> Any:
    mesh, places = vtkPolyData(), vtkPoints()
    places.SetData(numpy_to_vtk(np.ascontiguousarray(points[:, ::-1], float), deep=True))
    mesh.SetPoints(places)
    for cells, give in ((faces, mesh.SetPolys), (lines, mesh.SetLines)):
        array = vtkCellArray()
        for cell in cells:
            array.InsertNextCell(len(cell), cell)
        give(array)
    return mesh


def _balls(points: np.ndarray, radius_mm: float) -> Any:
    ball, balls = vtkSphereSource(radius=radius_mm, theta_resolution=12, phi_resolution=12), vtkGlyph3D()
    balls.SetSourceConnection(ball.GetOutputPort())
    balls.SetInputData(_mesh(points))
    return balls


def _surface(shares: Volume, level: float) -> Any:
    padded, image, surface = np.pad(shares.data, 1), vtkImageData(), vtkFlyingEdges3D()
    image.SetDimensions(padded.shape[::-1])
    image.SetSpacing(shares.grid.spacing_mm[::-1])
    image.SetOrigin(np.subtract(shares.grid.origin_mm, shares.grid.spacing_mm)[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(padded.ravel(), deep=True))
    surface.SetInputData(image)
    surface.SetValue(0, level)
    return surface
