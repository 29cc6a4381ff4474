"""The positions of the source and the detector in each view.

Vectors are (z, y, x) in mm, from the middle of the detector's chest-wall edge.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.spec import Arc, Exposure, Line, Orbit, Positions, System
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.spec import Spec
from deepvct.engine.volume import Array, Grid

_MARGIN_MM = 3.0
_STEEPEST_DEG = 65.0


@dataclass(frozen=True, eq=False)
class ProjectionGeometry:
    """All that a projector knows of a scan: four (views, 3) vectors in mm, and the detector's (rows, columns)."""

    source: np.ndarray
    corner: np.ndarray
    """The outer corner of the first pixel."""
    row_step: np.ndarray
    column_step: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def level(cls, source: np.ndarray, low_mm: Array, pixel_mm: float, shape: Array) -> "ProjectionGeometry":
        """Return the geometry of a fixed detector at z = 0, whose first corner is at (y, x) ``low_mm``."""
        vectors = np.array([(0, *low_mm), (0, pixel_mm, 0), (0, 0, pixel_mm)], float)
        corner, row_step, column_step = np.repeat(vectors[:, None], len(source), axis=1)
        return cls(source, corner, row_step, column_step, (int(shape[0]), int(shape[1])))

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, chosen: Array) -> "ProjectionGeometry":
        return ProjectionGeometry(
            self.source[chosen], self.corner[chosen], self.row_step[chosen], self.column_step[chosen], self.shape
        )

    @property
    def pixel_mm(self) -> float:
        return float(np.linalg.norm(self.row_step[0]))

    @property
    def is_level(self) -> bool:
        """Whether the detector is horizontal in every view."""
        return not self.row_step[:, 0].any()

    @property
    def is_orbit(self) -> bool:
        """Whether the source ever passes under the detector."""
        return bool((self.source[:, 0] < self.corner[:, 0]).any() and (self.row_step[:, 1] < 0).any())

    @property
    def central(self) -> int:
        """The index of the view whose source is most nearly overhead."""
        return int(np.argmin(np.hypot(self.source[:, 1], self.source[:, 2])))

    @property
    def rays(self) -> np.ndarray:
        """The (views, 3, 3) matrices that map (row, column, 1) to the vector from the source to that point."""
        return np.stack([self.row_step, self.column_step, self.corner - self.source], axis=2)

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        """Project (n, 3) points, and return their (views, n, 2) rows and columns, counted from the corner."""
        homogeneous = np.linalg.solve(self.rays, (points[None] - self.source[:, None]).mT).mT
        return homogeneous[..., :2] / homogeneous[..., 2:]

    def homographies(self, other: "ProjectionGeometry") -> np.ndarray:
        """Return the (views, 3, 3) matrices that map a pixel here to the point on the same ray in ``other``."""
        return np.linalg.solve(other.rays, self.rays)

    def cropped(self, first: Array, shape: Array) -> "ProjectionGeometry":
        """Return the geometry of the ``shape`` pixels that begin at (row, column) ``first``."""
        corner = self.corner + first[0] * self.row_step + first[1] * self.column_step
        return replace(self, corner=corner, shape=(int(shape[0]), int(shape[1])))

    def binned(self, factor: int) -> "ProjectionGeometry":
        """Return the geometry with pixels ``factor`` times as wide. Partial pixels at the far edges are kept."""
        shape = (-(-self.shape[0] // factor), -(-self.shape[1] // factor))
        return replace(self, row_step=self.row_step * factor, column_step=self.column_step * factor, shape=shape)

    def fields(self) -> np.ndarray:
        """Return the rectangle of z = 0 that each beam fills, as (views, 4) low y, low x, high y and high x in mm."""
        rows, columns = self.shape
        rays = self.rays @ np.array([(0, 0, rows, rows), (0, columns, 0, columns), (1, 1, 1, 1)])
        landings = self.source[:, 1:, None] - self.source[:, :1, None] * rays[:, 1:] / rays[:, :1]
        return np.concatenate([landings.min(axis=2), landings.max(axis=2)], axis=1)

    def levelled(self, pixel_mm: float, margin_mm: float = 0.0) -> "ProjectionGeometry":
        """Return the geometry of a level detector that catches all of these views' rays."""
        fields = self.fields()
        low, high = fields[:, :2].min(axis=0) - margin_mm, fields[:, 2:].max(axis=0) + margin_mm
        return ProjectionGeometry.level(self.source, low, pixel_mm, np.ceil((high - low) / pixel_mm - 1e-6))

    def plane_maps(self, grid: Grid) -> np.ndarray:
        """Return where each plane's voxel edges land on a level detector, in pixels.

        The result is (views, planes, 4): y start, y step, x start and x step.
        """
        source, corner = self.source[:, None], self.corner[:, None]
        zoom = (source[..., 0] - corner[..., 0]) / (source[..., 0] - grid.centres_mm(0))
        start = source[..., 1:] + (grid.low_mm[1:] - source[..., 1:]) * zoom[..., None] - corner[..., 1:]
        step = zoom[..., None] * grid.spacing_mm[1:]
        return np.stack([start, step], axis=-1).reshape(*zoom.shape, 4) / self.pixel_mm

    def secants(self, view: int, device: Device = CPU) -> Array:
        """Return the (rows, columns) secants of the angles between each pixel's ray and the detector's normal."""
        down, across = _secant_parts(self, device)
        total = down[view, :, None] + across[view]
        return device.xp.sqrt(total, out=total)

    @functools.cached_property
    def slopes(self) -> list[np.ndarray]:
        """The tangents of the rays' angles to the detector's normal: (views, rows) along y, and (views, columns)."""
        parts = []
        for steps, count in zip((self.row_step, self.column_step), self.shape, strict=True):
            first = ((self.corner - self.source) * steps).sum(axis=1, keepdims=True) / self.pixel_mm
            parts.append((first + (np.arange(count) + 0.5) * self.pixel_mm) / self.source_distances[:, None])
        return parts

    def source_distance(self, view: int) -> float:
        return float(self.source_distances[view])

    @functools.cached_property
    def source_distances(self) -> np.ndarray:
        """The (views,) distances in mm from the source to the detector's plane."""
        normals = np.cross(self.row_step, self.column_step)
        return np.abs(((self.source - self.corner) * normals).sum(axis=1)) / np.linalg.norm(normals, axis=1)


@functools.lru_cache(maxsize=4)
def _secant_parts(views: ProjectionGeometry, device: Device) -> list[Array]:
    """Return (views, rows) and (views, columns) terms that sum to the squared secants.

    They are cached on the device.
    """
    return [device.put(slopes**2 + 0.5, np.float32) for slopes in views.slopes]


def source_positions(system: System) -> np.ndarray:
    """Return the (views, 3) positions of the source in mm, in the order of the scan."""
    path, height = system.path, system.source_height_mm
    if isinstance(path, Orbit):
        return system_views(system).source
    if isinstance(path, Positions):
        return np.array(path.xyz_mm)[:, ::-1].copy()
    spread = np.linspace(-0.5, 0.5, path.views) if path.views > 1 else np.zeros(1)
    if isinstance(path, Arc):
        angles, radius = np.radians(path.sweep_deg) * spread, height - path.pivot_mm
        return np.column_stack([path.pivot_mm + radius * np.cos(angles), radius * np.sin(angles), 0 * angles])
    bar = [(height, path.travel_mm * fraction, 0.0) for fraction in spread]
    if isinstance(path, Line):
        return np.array(bar)
    return np.array(bar + [(height, 0.0, path.stem_mm * k / path.stem_views) for k in range(1, path.stem_views + 1)])


def system_views(system: System) -> ProjectionGeometry:
    """Return the geometry of the whole detector in every view."""
    if isinstance(system.path, Orbit):
        return orbiting(system_views(at_rest(system, 0)), system)
    source, detector = source_positions(system), system.detector
    shape = (detector.rows // detector.binning, detector.columns // detector.binning)
    angles = np.arctan2(source[:, 1], source[:, 0])
    tilts = np.radians(detector.tilt_deg) * angles / (np.ptp(angles) or np.inf)
    row_step = detector.pixel_mm * np.column_stack([-np.sin(tilts), np.cos(tilts), 0 * tilts])
    column_step = np.tile((0, 0, detector.pixel_mm), (len(source), 1))
    return ProjectionGeometry(source, -row_step * shape[0] / 2, row_step, column_step, shape)


def axis_height_mm(system: System) -> float:
    """Return the distance from a CT scanner's detector to its axis of rotation."""
    assert isinstance(system.path, Orbit)
    return system.source_height_mm - system.path.axis_mm


def at_rest(system: System, thickness_mm: float) -> System:
    """Return a CT scanner's first view as a stationary system, whose support centres a breast on the axis."""
    path = Positions(xyz_mm=((0, 0, system.source_height_mm),))
    plates = {name: getattr(system, name).model_copy(update={"thickness_mm": 0.0}) for name in ("paddle", "support")}
    return system.model_copy(
        update={"path": path, "support_height_mm": axis_height_mm(system) - thickness_mm / 2, **plates}
    )


def orbiting(view: ProjectionGeometry, system: System) -> ProjectionGeometry:
    """Return all the views of a CT scan by rotating one about the axis. The source moves from overhead toward +y."""
    assert isinstance(system.path, Orbit)
    angles, axis = (
        2 * np.pi * np.arange(system.path.views) / system.path.views,
        np.array([axis_height_mm(system), 0, 0]),
    )

    def turned(vector: np.ndarray) -> np.ndarray:
        across = complex(vector[0], vector[1]) * np.exp(1j * angles)
        return np.column_stack([across.real, across.imag, np.full(len(angles), vector[2])])

    positions = (turned(points[0] - axis) + axis for points in (view.source, view.corner))
    return ProjectionGeometry(
        next(positions), next(positions), turned(view.row_step[0]), turned(view.column_step[0]), view.shape
    )


def central_view(system: System, exposure: Exposure) -> tuple[System, Exposure]:
    """Return the system and exposure for the most nearly overhead view alone, with its part of the scan's exposure."""
    views = system_views(system)

    def per_view(settings: Spec, *names: str) -> dict[str, float]:
        return {name: value / len(views) for name in names if (value := getattr(settings, name))}

    table = system.aec.table and tuple(
        row.model_copy(update=per_view(row, "mas", "mgd_mgy")) for row in system.aec.table
    )
    aec = system.aec.model_copy(update=per_view(system.aec, "reference_mgy") | {"table": table})
    path = Positions(xyz_mm=(tuple(views.source[views.central, ::-1].tolist()),))
    exposure = exposure.model_copy(update=per_view(exposure, "mas", "mgd_mgy", "patient_motion_mm"))
    return system.model_copy(update={"path": path, "aec": aec}), exposure


def scanner_kind(system: System) -> str:
    """Return ``"CT"``, ``"tomosynthesis"`` or, if the source does not move sideways, ``"mammography"``."""
    if system.is_ct:
        return "CT"
    return "tomosynthesis" if np.ptp(source_positions(system)[:, 1:], axis=0).any() else "mammography"


def lift_mm(system: System, thickness_mm: float) -> float:
    """Return the height of a phantom's underside above the detector of the first view."""
    return axis_height_mm(system) - thickness_mm / 2 if system.is_ct else system.support_height_mm


def travel_directions(source: np.ndarray) -> np.ndarray:
    """Return the path's (views, 2) unit (y, x) directions, each along the step to or from the nearer adjacent view."""
    if len(source) == 1:
        return np.zeros((1, 2))
    steps = np.diff(source[:, 1:], axis=0)
    both = np.stack([np.concatenate([steps[:1], steps]), np.concatenate([steps, steps[-1:]])])
    lengths = np.linalg.norm(both, axis=2)
    lengths[lengths == 0] = np.inf
    nearer, indices = lengths.argmin(axis=0), np.arange(len(source))
    return both[nearer, indices] / lengths[nearer, indices, None]


def on_support(grid: Grid, system: System) -> Grid:
    """Return a phantom's grid in the scanner's frame."""
    return grid.moved((lift_mm(system, grid.size_mm[0]), 0, 0))


def views_of(grid: Grid, system: System) -> ProjectionGeometry:
    """Return the part of the detector that a phantom shades in any view. An impossible layout raises `InputError`."""
    if system.is_ct:
        return _orbit_views(grid, system)
    views, placed = system_views(system), on_support(grid, system)
    _check_layout(views, placed, system)
    corners = np.array(np.meshgrid(*zip(placed.low_mm, placed.high_mm, strict=True))).reshape(3, -1).T
    shadows, margin = views.pixels_of(corners), _MARGIN_MM / views.pixel_mm
    missed = ((shadows.max(axis=1) <= 0) | (shadows.min(axis=1) >= views.shape)).any(axis=1)
    if missed.any():
        raise InputError(
            f"The object is outside the beam in view {missed.argmax() + 1} of '{system.name}'. "
            "Move that source toward the middle, or enlarge the detector."
        )
    first = np.maximum(np.floor(shadows.min(axis=(0, 1)) - margin), 0)
    return views.cropped(first, np.minimum(np.ceil(shadows.max(axis=(0, 1)) + margin), views.shape) - first)


def _orbit_views(grid: Grid, system: System) -> ProjectionGeometry:
    """Crop a CT detector to an object, assumed to extend at most a tenth beyond the ellipse inscribed in its box."""
    assert isinstance(system.path, Orbit)
    radius = min(1.1 * grid.size_mm[:2].max(), np.hypot(*grid.size_mm[:2])) / 2
    if radius >= min(axis_height_mm(system), system.path.axis_mm):
        which = "source" if radius >= system.path.axis_mm else "detector"
        raise InputError(f"The {which} of '{system.name}' would pass through the object. Move it from the axis.")
    view, max_magnification = system_views(at_rest(system, 0)), system.source_height_mm / (system.path.axis_mm - radius)
    half_width = system.source_height_mm * radius / np.sqrt(system.path.axis_mm**2 - radius**2)
    if 2 * half_width / 1.1 > view.shape[0] * view.pixel_mm:
        raise InputError(
            f"The object is wider than the beam of '{system.name}', which CT cannot reconstruct. "
            "Enlarge system.detector.rows, or choose a narrower breast."
        )
    spare = max(int(view.shape[0] / 2 - (half_width + _MARGIN_MM) / view.pixel_mm), 0)
    columns = min(view.shape[1], int((grid.high_mm[2] * max_magnification + _MARGIN_MM) / view.pixel_mm))
    return orbiting(view.cropped((spare, 0), (view.shape[0] - 2 * spare, columns)), system)


def in_beam(points: np.ndarray, system: System) -> np.ndarray:
    """Return a (views, n) mask of whether each of a phantom's (n, 3) points is imaged in each view."""
    views = system_views(system)
    pixels = views.pixels_of(points + np.array([lift_mm(system, points[:, 0].min() + points[:, 0].max()), 0, 0]))
    return np.all((pixels >= -1e-6) & (pixels <= views.shape), axis=2)


def _check_layout(views: ProjectionGeometry, placed: Grid, system: System) -> None:
    top = placed.high_mm[0] + system.paddle.thickness_mm
    for number, source in enumerate(views.source, 1):
        if source[0] <= top:
            raise InputError(
                f"The source of view {number} is {source[0]:.0f} mm above the detector, inside the object or below its "
                f"top at {top:.0f} mm. Raise the source, or narrow the sweep."
            )
        if np.degrees(np.arctan2(np.hypot(*source[1:]), source[0] - placed.low_mm[0])) > _STEEPEST_DEG:
            raise InputError(
                f"The source of view {number} is over {_STEEPEST_DEG:.0f}° from the vertical, which a detector under "
                "the breast cannot image. Narrow the sweep."
            )
    rise = np.abs(views.corner[:, 0]).max()
    if rise > system.support_height_mm:
        raise InputError(
            f"The tilted detector rises {rise:.1f} mm, into the object, which begins at "
            f"{system.support_height_mm:g} mm. Raise system.support_height_mm, or lower system.detector.tilt_deg."
        )
