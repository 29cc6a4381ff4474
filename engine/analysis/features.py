"""The 23 features of a lesion in Table 2 of the lesion-ct study, in mm and the image's own units.

The margin is the mask's surface, and means over it are weighted by area, so that unequal voxels favour no direction.
A volume of one plane is 2D: areas stand for volumes and lengths for areas. An undefined feature is NaN.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError

FEATURES = (
    *("mean_gray", "region_contrast", "gray_variation", "margin_gray_variation"),
    *("irregularity", "compactness", "axes_ratio", "margin_distance_variation", "relative_margin_distance_variation"),
    *("gradient_direction", "margin_volume"),
    *(
        "radial_gradient",
        "radial_gradient_index",
        "margin_strength_1",
        "margin_strength_2",
        "radial_gradient_variation",
    ),
    *("glcm_energy", "glcm_contrast", "glcm_correlation", "glcm_homogeneity"),
    *("total_curvature", "mean_curvature", "gaussian_curvature"),
)
GREY_LEVELS = 32
_AROUND_MM, _MARGIN_MM = 3.0, 1.0
_SURFACE_BLUR, _CURVATURE_BLUR = 0.8, 1.5
"""The standard deviations of the Gaussian blurs, in voxels of the coarsest axis."""


def lesion_features(image: np.ndarray, mask: np.ndarray, spacing_mm: tuple[float, ...]) -> dict[str, float]:
    """Return the value of each of the `FEATURES` by name, for a (z, y, x) image and the lesion's boolean mask."""
    if not mask.any():
        raise InputError(
            "The mask is empty, so there is no lesion to describe. Give one that is above 0 in the lesion."
        )
    axes = slice(1, 3) if len(image) == 1 else slice(0, 3)
    image, mask, spacing = image.reshape(image.shape[axes]), mask.reshape(image.shape[axes]), np.array(spacing_mm)[axes]
    margins = np.ceil(max(_AROUND_MM, 2 * spacing.max()) / spacing).astype(int)
    tight = ndimage.find_objects(mask.view(np.uint8))[0]
    box = tuple(
        slice(max(part.start - margin, 0), part.stop + margin) for part, margin in zip(tight, margins, strict=True)
    )
    image, mask = image[box].astype(float), mask[box]
    if not np.isfinite(image).all():
        raise InputError("The image holds NaN or infinity at the lesion. Replace those values.")
    around = ndimage.distance_transform_edt(~mask, spacing)
    around = image[(around > 0) & (around <= max(_AROUND_MM, spacing.max()))]
    inside, surface = image[mask], Surface(mask, spacing)
    contrast = inside.mean() - around.mean() if around.size else np.nan
    features = {"mean_gray": inside.mean(), "region_contrast": contrast, "gray_variation": inside.std()}
    features |= _shape(mask, spacing, surface) | _margin(image, spacing, surface, contrast)
    levels = ((image - inside.min()) / (np.ptp(inside) or 1) * GREY_LEVELS).clip(0, GREY_LEVELS - 1).astype(int)
    features |= {f"glcm_{name}": value for name, value in glcm_features(*_even(levels, mask, spacing)).items()}
    for name, values in surface.curvatures().items():
        mean, spread = surface.moments(values)
        features[f"{name}_curvature"] = _ratio(mean, spread)
    return {name: float(features[name]) for name in FEATURES}


class Surface:
    """Points on a mask's smoothed boundary, in voxel coordinates, each with the area that it represents."""

    def __init__(self, mask: np.ndarray, spacing: np.ndarray) -> None:
        from skimage import measure

        self._spacing, self._pad = spacing, np.ceil(3 * _CURVATURE_BLUR * spacing.max() / spacing).astype(int)
        self._solid = np.pad(mask, [(width, width) for width in self._pad]).astype(np.float32)
        field = ndimage.gaussian_filter(self._solid, _SURFACE_BLUR * spacing.max() / spacing)
        # At this level the smoothed shape holds as many voxels as the mask, however small that is.
        level = float(np.sort(field[field > 0])[-int(mask.sum()) - 1 :][:2].mean()) * (1 - 1e-6)
        if mask.ndim == 3:
            points, faces = measure.marching_cubes(field, level)[:2]
            corners = points[faces].astype(float)
            edges = (corners[:, 1:] - corners[:, :1]) * spacing
            self.areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2
        else:
            corners = np.concatenate(
                [np.stack([line[:-1], line[1:]], axis=1) for line in measure.find_contours(field, level)]
            )
            self.areas = np.linalg.norm((corners[:, 1] - corners[:, 0]) * spacing, axis=1)
        self.points = corners.mean(axis=1) - self._pad
        self.offsets_mm = (self.points - ndimage.center_of_mass(mask)) * spacing
        self.distances_mm = np.linalg.norm(self.offsets_mm, axis=1)

    def at(self, values: np.ndarray, pad: np.ndarray | int = 0) -> np.ndarray:
        """Return an array's (points,) values on the surface, interpolated linearly.

        ``pad`` is its padding in voxels.
        """
        return ndimage.map_coordinates(values, (self.points + pad).T, order=1, mode="nearest")

    def moments(self, values: np.ndarray) -> tuple[float, float]:
        """Return the area-weighted mean and standard deviation of (points,) values."""
        mean = np.average(values, weights=self.areas)
        return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=self.areas)))

    def curvatures(self) -> dict[str, np.ndarray]:
        """Return the (points,) total, mean and Gaussian curvatures by name.

        For principal curvatures p1 and p2 these are |p1| + |p2| and (p1 + p2) / 2, per mm, and p1 p2, per mm². In 2D
        the Gaussian curvature is NaN.
        """
        field = ndimage.gaussian_filter(self._solid, _CURVATURE_BLUR * self._spacing.max() / self._spacing)
        slopes = np.gradient(field, *self._spacing)
        first = np.stack([self.at(slope, self._pad) for slope in slopes], axis=1).astype(float)
        second = np.array(
            [[self.at(derivative, self._pad) for derivative in np.gradient(slope, *self._spacing)] for slope in slopes]
        ).T
        size = np.maximum(np.linalg.norm(first, axis=1), 1e-12)[:, None, None]
        tangent = np.eye(field.ndim) - first[:, :, None] * first[:, None] / size**2
        shape = -tangent @ second @ tangent / size
        total = np.trace(shape, axis1=1, axis2=2)
        if field.ndim == 2:
            return {"total": np.abs(total), "mean": total, "gaussian": np.full_like(total, np.nan)}
        gaussian = (total**2 - (shape * shape.mT).sum(axis=(1, 2))) / 2
        return {"total": np.sqrt(total**2 - 4 * np.minimum(gaussian, 0)), "mean": total / 2, "gaussian": gaussian}


def glcm_features(levels: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """Return IBSI's angular second moment, contrast, correlation and inverse difference, with all directions merged.

    ``levels`` holds integer grey levels, and has the shape of ``mask``. The first result is named "energy" and the last
    "homogeneity".
    """
    count, marked = int(levels[mask].max(initial=0)) + 1, np.where(mask, levels, -1)
    pairs = np.zeros(count * count)
    for step in (offset for offset in product((-1, 0, 1), repeat=mask.ndim) if offset > (0,) * mask.ndim):
        first, second = (marked[tuple(slice(max(s * k, 0), min(s * k, 0) or None) for k in step)] for s in (1, -1))
        both = (first >= 0) & (second >= 0)
        pairs += np.bincount(first[both] * count + second[both], minlength=pairs.size)
    if not pairs.any():
        return dict.fromkeys(("energy", "contrast", "correlation", "homogeneity"), np.nan)
    probability, (i, j) = pairs.reshape(count, count), np.indices((count, count))
    probability = (probability + probability.T) / (2 * pairs.sum())
    mean = (probability * i).sum()
    return {
        "energy": (probability**2).sum(),
        "contrast": (probability * (i - j) ** 2).sum(),
        "correlation": _ratio((probability * (i - mean) * (j - mean)).sum(), (probability * (i - mean) ** 2).sum()),
        "homogeneity": (probability / (1 + np.abs(i - j))).sum(),
    }


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if abs(bottom) > 1e-12 * max(abs(top), 1e-6) else np.nan


def _even(levels: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels and the mask subsampled to the coarsest spacing, so that neighbours are equally far apart."""
    steps = spacing.max() / spacing
    box = np.ix_(
        *(np.arange(0, count - 0.5, step).round().astype(int) for count, step in zip(mask.shape, steps, strict=True))
    )
    return levels[box], mask[box]


def _shape(mask: np.ndarray, spacing: np.ndarray, surface: Surface) -> dict[str, float]:
    volume, area, points = mask.sum() * spacing.prod(), surface.areas.sum(), np.argwhere(mask) * spacing
    moments = np.linalg.eigvalsh(np.cov(points.T, bias=True) + np.diag(spacing**2 / 12))
    distance, spread = surface.moments(surface.distances_mm)
    # Voxel steps push the surface's furthest point too far out, while voxel centres lie too far in, so average the two.
    rim, is_solid = np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing - points.mean(axis=0), mask.ndim == 3
    radius = (_enclosing_radius(surface.offsets_mm) + _enclosing_radius(rim)) / 2
    return {
        "irregularity": 2.2 * np.cbrt(volume) / np.sqrt(area) if is_solid else 2 * np.sqrt(np.pi * volume) / area,
        "compactness": min(volume / (np.pi * radius**mask.ndim * (4 / 3 if is_solid else 1)), 1),
        "axes_ratio": np.sqrt(moments[0] / moments[-1]),
        "margin_distance_variation": spread,
        "relative_margin_distance_variation": spread / distance,
        "margin_volume": area * _MARGIN_MM,
    }


def _enclosing_radius(points: np.ndarray) -> float:
    """Return the radius of the smallest ball around (points, axes) coordinates (Bădoiu and Clarkson).

    The centre takes ever smaller steps toward the furthest point.
    """
    centre, squares, radius = np.zeros(points.shape[1]), (points**2).sum(axis=1), np.inf
    for step in range(8, 200):
        furthest = points[(squares - 2 * points @ centre).argmax()] - centre
        centre, radius = centre + furthest / step, min(radius, float(np.linalg.norm(furthest)))
    return radius


def _margin(image: np.ndarray, spacing: np.ndarray, surface: Surface, contrast: float) -> dict[str, float]:
    """Return the margin's features. A radial gradient is positive toward the centre, so a bright ball's index is 1."""
    slopes = [np.gradient(image, step, axis=k) if image.shape[k] > 1 else 0 * image for k, step in enumerate(spacing)]
    gradient = np.stack([surface.at(slope) for slope in slopes], axis=1)
    size = np.linalg.norm(gradient, axis=1)
    inward = -(gradient * surface.offsets_mm).sum(axis=1) / np.maximum(surface.distances_mm, 1e-12)
    angles = np.degrees(np.arccos(np.clip(inward / np.maximum(size, 1e-300), -1, 1)))
    (radial, radial_spread), (strength, strength_spread) = surface.moments(inward), surface.moments(size)
    return {
        "margin_gray_variation": surface.moments(surface.at(image))[1],
        "gradient_direction": surface.moments(angles)[0] if strength else np.nan,
        "radial_gradient": radial,
        "radial_gradient_index": _ratio(radial, strength),
        "margin_strength_1": _ratio(strength, contrast),
        "margin_strength_2": _ratio(strength_spread, contrast),
        "radial_gradient_variation": radial_spread,
    }
