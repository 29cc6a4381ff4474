"""How a breast departs from its phantom during a scan: it drifts, and a tilted paddle makes a wedge of it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import next_fast_len

from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.phantom import PARENCHYMA, Phantom, seated_grid
from deepvct.engine.volume import Array

_LEAST_BLUR_PIXELS = 0.1
_CENTROID = 4 / (3 * np.pi)
"""The distance of a half ellipse's centroid from its straight edge, over its depth."""
_THINNEST = 0.2


@dataclass(frozen=True)
class Drift:
    """A steady, rigid movement of the breast that lasts the whole scan. Half-way, it lies where its phantom does."""

    y_mm: float
    x_mm: float
    height_mm: float
    """The height of the breast's middle above the detector."""

    @classmethod
    def drawn(cls, distance_mm: float, height_mm: float, rng: np.random.Generator) -> "Drift":
        """Return a drift in a random level direction."""
        angle = rng.uniform(0, 2 * np.pi)
        return cls(distance_mm * math.sin(angle), distance_mm * math.cos(angle), height_mm)

    def seen_from_breast(self, views: ProjectionGeometry) -> ProjectionGeometry:
        """Return the views in the breast's own frame, in which the scanner moves the other way."""
        shifts = np.outer((np.arange(len(views)) + 0.5) / len(views) - 0.5, (0, self.y_mm, self.x_mm))
        return replace(views, source=views.source - shifts, corner=views.corner - shifts)

    def blurred(self, image: Array, views: ProjectionGeometry, device: Device) -> Array:
        """Return one view's transmission, averaged over the way that the breast's middle goes during that view."""
        source_mm = views.source_distance(views.central)
        pixels = (
            np.array([self.y_mm, self.x_mm]) * source_mm / (source_mm - self.height_mm) / views.pixel_mm / len(views)
        )
        if np.hypot(*pixels) < _LEAST_BLUR_PIXELS:
            return image
        xp, margin = device.xp, math.ceil(np.abs(pixels).max()) + 8
        shape = [next_fast_len(count + 2 * margin, real=True) for count in image.shape]
        padding = [(margin, padded - count - margin) for padded, count in zip(shape, image.shape, strict=True)]
        down = device.put(np.fft.fftfreq(shape[0]) * pixels[0], np.float32)
        across = device.put(np.fft.rfftfreq(shape[1]) * pixels[1], np.float32)
        spectrum = device.fft.rfft2(xp.pad(image, padding, mode="edge")) * xp.sinc(down[:, None] + across)
        blurred = device.fft.irfft2(spectrum, shape)[margin:, margin:][: image.shape[0], : image.shape[1]]
        return xp.maximum(device.put(blurred, np.float32), np.float32(0))


@dataclass(frozen=True)
class Wedge:
    """A breast under a tilted paddle. Each column of tissue is stretched evenly, and the volume stays the same."""

    per_mm: float
    """The share of the thickness that is lost for each mm toward the nipple."""
    pivot_mm: float
    """The distance from the chest wall at which the thickness is the phantom's."""

    @classmethod
    def of(cls, phantom: Phantom, tilt_deg: float) -> "Wedge | None":
        """Return the wedge, or None if there is no tilt or the phantom is a rigid test object."""
        if not (tilt_deg and any(tissue.role in PARENCHYMA for tissue in phantom.tissues)):
            return None
        return cls(math.tan(math.radians(tilt_deg)) / phantom.thickness_mm, _CENTROID * float(phantom.grid.high_mm[2]))

    def stretch(self, x_mm: np.ndarray) -> np.ndarray:
        """Return the thickness over the phantom's, at distances from the chest wall."""
        return np.maximum(1 - self.per_mm * (x_mm - self.pivot_mm), _THINNEST)

    def stretch_paths(self, thickness: Array, views: ProjectionGeometry, height_mm: float, device: Device) -> None:
        """Stretch (views, 2, rows, columns) thicknesses in place, each by the column that it crosses at a height."""
        x_mm = views.source[:, 2:] + views.slopes[1] * (views.source_distances[:, None] - height_mm)
        thickness *= device.put(self.stretch(x_mm)[:, None, None, :], np.float32)

    def applied_to(self, phantom: Phantom, device: Device) -> Phantom:
        """Return a coarse phantom in the shape of the wedge, for scatter and dose."""
        grid, labels = phantom.grid, device.get(phantom.labels)
        stretch = self.stretch(grid.centres_mm(2))
        planes = ((np.arange(math.ceil(len(labels) * stretch.max()))[:, None] + 0.5) / stretch).astype(int)
        with_air = np.pad(labels, ((0, 1), (0, 0), (0, 0)))
        stretched = np.take_along_axis(with_air, np.minimum(planes, len(labels))[:, None], axis=0)
        return Phantom(device.put(stretched), seated_grid(stretched.shape, grid.spacing_mm), phantom.tissues)
