"""Duct trees, vessels and fibrous strands, as random walks through the breast at rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepvct.engine.kernels import anatomy as kernel
from deepvct.engine.phantoms.anatomical.parenchyma import Parenchyma
from deepvct.engine.phantoms.anatomical.population import Breast, Stream

_STEP_MM = 1.5
_CURVATURE_MEMORY = 0.7
_USUAL_SIZE = 3e5
"""The product of the semi-axes of a breast of 630 mL."""
_BOX_OVER_BREAST = 4.3
"""Strands fill a box that also holds the armpit, and has this many times the breast's volume."""
_BEADING, _CONVERGENCE = 0.18, 0.22
_THINNEST_MM = 0.1
_MOST_TIPS = 3000
_Steering = Callable[[np.ndarray], np.ndarray]
"""From (n, 3) points to the vectors that are added to the headings there at each step."""


@dataclass(frozen=True)
class _Growth:
    steps: int
    wiggle: float
    """The typical turn at each step, in radians."""
    steer: _Steering = np.zeros_like
    fork_mm: float = np.inf
    """The mean length between forks."""
    taper: float = 1.0
    """The factor on the radius at each step."""


def grow_tubes(breast: Breast, parenchyma: Parenchyma) -> np.ndarray:
    """Return (n, 8) segments: their two ends as z, y and x at rest, their radius in mm, and the kernel's ladder."""
    parts = {
        kernel.DUCT: _ducts(parenchyma, breast.rng(Stream.DUCTS)),
        kernel.VESSEL: _vessels(parenchyma, breast.rng(Stream.VESSELS)),
        kernel.GLAND: _cords(parenchyma, breast.rng(Stream.CORDS)),
        kernel.LIGAMENT: _strands(parenchyma, breast.rng(Stream.STRANDS)),
    }
    return np.vstack([np.column_stack([segments, np.full(len(segments), kind)]) for kind, segments in parts.items()])


def _ducts(parenchyma: Parenchyma, rng: np.random.Generator) -> np.ndarray:
    """One tree for each orifice of the nipple, of which nine in ten have 5 to 9 (doi 10.1002/cncr.20559)."""
    axes, count = parenchyma.semi_axes_mm, rng.integers(5, 10)
    turns, spreads = 2.4 * np.arange(count) + rng.uniform(0, 7), np.sqrt((np.arange(count) + 0.5) / count)
    sideways = np.column_stack([np.sin(turns), np.cos(turns), 0 * turns]) * spreads[:, None]
    nipple = axes * (0, 0, 1)

    def steer(points: np.ndarray) -> np.ndarray:
        return 0.12 * _unit(points - nipple - (0, 0, 4)) + _away_from_skin(points, axes, 0.8) * (
            points[:, 2:] < 0.8 * axes[2]
        )

    growth = _Growth(round(0.8 * axes[2] / _STEP_MM), 0.13, steer, fork_mm=0.16 * axes[2], taper=0.995)
    radii = parenchyma.style.duct_radius_mm * rng.uniform(0.7, 1.2, count) * np.cbrt(axes.prod() / _USUAL_SIZE) ** 0.5
    return _walk(nipple + 2 * sideways, _unit(0.75 * sideways - (0, 0, 1)), radii, growth, rng)


def _vessels(parenchyma: Parenchyma, rng: np.random.Generator) -> np.ndarray:
    """They enter round the rim of the chest wall and from the armpit, and run toward the nipple under the skin."""
    axes, count = parenchyma.semi_axes_mm, round(parenchyma.style.vessels)
    turns = 2 * np.pi * (np.arange(count) + rng.random(count)) / count
    starts = np.column_stack([np.sin(turns), np.cos(turns), 0 * turns]) * rng.uniform(0.3, 0.9, (count, 1))
    armpit = np.array([1.15, 1.15, 0.05]) + rng.normal(0, 0.1, (2, 3))
    starts = np.vstack([starts, armpit]) * axes - (0, 0, 3)

    def steer(points: np.ndarray) -> np.ndarray:
        return 0.1 * _toward_nipple(points, axes) + _away_from_skin(points, axes, 0.9) * (
            points[:, 2:] > 0.25 * axes[2]
        )

    growth = _Growth(round(1.3 * axes[2] / _STEP_MM), parenchyma.style.vessel_wiggle, steer, fork_mm=30, taper=0.994)
    radii = parenchyma.style.vessel_radius_mm * np.exp(0.3 * rng.normal(size=len(starts)))
    return _walk(starts, _unit(_toward_nipple(starts, axes) + 0.3 * rng.normal(size=starts.shape)), radii, growth, rng)


def _strands(parenchyma: Parenchyma, rng: np.random.Generator) -> np.ndarray:
    """They fill the breast and the fat round it, point loosely at the nipple, and thin toward both ends."""
    axes = parenchyma.semi_axes_mm
    count = round(parenchyma.style.strands * _BOX_OVER_BREAST * axes.prod() / _USUAL_SIZE)
    starts = rng.uniform((-1.1, -1.1, -0.2), (1.6, 1.6, 1), (count, 3)) * axes
    headings = _unit(_toward_nipple(starts, axes) + 0.53 * rng.normal(size=(count, 3)))
    radii = parenchyma.style.strand_radius_mm * np.exp(0.3 * rng.normal(size=count))
    radii *= min(1, parenchyma.density / 0.04) ** 0.5
    return _spindles(starts, headings, radii, _Growth(12, 0.083), rng)


def _cords(parenchyma: Parenchyma, rng: np.random.Generator) -> np.ndarray:
    """Thicker, beaded strands of gland, which lie in and round its core."""
    axes = parenchyma.semi_axes_mm
    count = round(parenchyma.style.cords * axes.prod() / _USUAL_SIZE * min(1, parenchyma.density / 0.1))
    ball = _unit(rng.normal(size=(4000, 3))) * np.cbrt(rng.random((4000, 1)))
    places = np.column_stack([ball[:, :2], np.abs(ball[:, 2])]) * axes
    weights = np.exp(0.7 * parenchyma.glandularity(places.T, parenchyma.flow(places.T)))
    starts = places[rng.choice(len(places), count, p=weights / weights.sum())]
    headings = _unit(_toward_nipple(starts, axes) + 0.4 * rng.normal(size=(count, 3)))
    radii = parenchyma.style.cord_radius_mm * np.exp(0.3 * rng.normal(size=count).clip(-2, 2))
    growth = _Growth(12, 0.15)
    return _spindles(starts - headings * growth.steps * _STEP_MM / 2, headings, radii, growth, rng)


def _spindles(
    starts: np.ndarray, headings: np.ndarray, radii: np.ndarray, growth: _Growth, rng: np.random.Generator
) -> np.ndarray:
    """Return the segments of walks that do not fork, whose radii vary along them and fall toward both ends."""
    segments = _walk(starts, headings, radii, growth, rng).reshape(growth.steps, len(starts), 7)
    segments[..., 6] *= np.sqrt(np.sin(np.pi * (np.arange(growth.steps)[:, None] + 0.5) / growth.steps))
    segments[..., 6] *= np.exp(_BEADING * rng.normal(size=segments.shape[:2]).clip(-2, 2))
    return segments.reshape(-1, 7)


def _walk(
    points: np.ndarray, headings: np.ndarray, radii: np.ndarray, growth: _Growth, rng: np.random.Generator
) -> np.ndarray:
    """Advance all tips together, and return (n, 7) segments in the order of their steps.

    A tip's curvature changes slowly. At a fork the cubes of the two radii add up to the parent's (Murray's law).
    """
    curvatures, segments = rng.normal(size=points.shape), []
    for _ in range(growth.steps):
        curvatures = _CURVATURE_MEMORY * curvatures + np.sqrt(1 - _CURVATURE_MEMORY**2) * rng.normal(size=points.shape)
        headings = _unit(headings + growth.wiggle * curvatures + growth.steer(points))
        segments.append(np.column_stack([points, points + _STEP_MM * headings, radii]))
        points, radii = points + _STEP_MM * headings, radii * growth.taper
        forks = np.flatnonzero((rng.random(len(points)) < _STEP_MM / growth.fork_mm) & (radii > 1.5 * _THINNEST_MM))
        if len(forks) and len(points) < _MOST_TIPS:
            shares = rng.uniform(0.15, 0.5, len(forks))
            aside = _unit(np.cross(headings[forks], rng.normal(size=(len(forks), 3))))
            points, curvatures = np.vstack([points, points[forks]]), np.vstack([curvatures, -curvatures[forks]])
            headings = np.vstack([headings, _unit(headings[forks] + (1 - shares[:, None]) * aside)])
            radii = np.concatenate([radii, radii[forks] * np.cbrt(shares)])
            headings[forks] -= shares[:, None] * aside
            radii[forks] *= np.cbrt(1 - shares)
    return np.vstack(segments)


def _toward_nipple(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the tissue's direction, which leaves the chest wall nearly straight and bends toward the nipple."""
    return _unit((axes * (0, 0, 1.1) - points) * (_CONVERGENCE, _CONVERGENCE, 1))


def _away_from_skin(points: np.ndarray, axes: np.ndarray, limit: float) -> np.ndarray:
    """Return a push inward for points that are beyond a fraction ``limit`` of the way to the skin."""
    scaled = points / axes
    return -np.clip(3 * (np.linalg.norm(scaled, axis=1, keepdims=True) - limit), 0, 0.3) * _unit(scaled)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt((vectors * vectors).sum(axis=1, keepdims=True))
