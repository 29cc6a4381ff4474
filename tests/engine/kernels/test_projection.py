"""The projector in a scanner's geometry, against ray tracing and against chords."""

import numpy as np
import pytest

from deepvct.engine.imaging.geometry import ProjectionGeometry, views_of
from deepvct.engine.imaging.projection import fit_basis, project
from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.kernels.compartments import DENSE, label_compartments
from deepvct.engine.kernels.device import Device
from deepvct.engine.kernels.siddon import trace
from deepvct.engine.materials import MATERIALS, VACUUM, breast_tissue
from deepvct.engine.volume import Grid
from references import random_seeds

UNBLURRED = Physics(focal_spot_blur=False, motion_blur=False)
SYSTEMS = {
    "narrow arc": System(path={"kind": "arc", "views": 3, "sweep_deg": 15}),
    "wide arc": System(path={"kind": "arc", "views": 3, "sweep_deg": 50}, detector={"pitch_mm": 0.085, "rows": 3584}),
    "tee": System(path={"kind": "t", "views": 2, "stem_views": 1}),
    "tilted": System(path={"kind": "arc", "views": 3, "sweep_deg": 15}, detector={"tilt_deg": 4.2}),
}


def points_in(views: ProjectionGeometry, view: int, pixels: np.ndarray, side: int) -> np.ndarray:
    """(pixels, side², 3) points, spread evenly over each of (pixels, 2) rows and columns."""
    places = pixels[:, None] + (np.indices((side, side)).reshape(2, -1).T + 0.5) / side
    return views.corner[view] + places @ np.array([views.row_step[view], views.column_step[view]])


@pytest.mark.parametrize("voxel_mm", [0.1, 0.4, 2.0])
@pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)
def test_thickness_is_within_a_fiftieth_of_a_millimetre_of_an_oversampled_siddon(
    device: Device, rng: np.random.Generator, system: System, voxel_mm: float
) -> None:
    shape = tuple(round(size / voxel_mm) for size in (30, 16, 12))
    z, y = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    depth = np.rint(shape[2] * np.sqrt(np.maximum(1 - z**8 - y**2, 0)))
    labels = label_compartments(random_seeds(12, shape, 10 / voxel_mm, rng), (0.5, 1), depth, depth, shape[2])
    weights = np.column_stack([np.arange(8) > 0, np.arange(8) == DENSE]).astype(float)
    seated = Grid.from_corner(shape, (voxel_mm,) * 3, (0, 30, 20))
    views, grid = views_of(seated, system), seated.moved((system.support_height_mm, 0, 0))
    found = device.get(project(device.put(labels), grid, weights, views, system.tube, UNBLURRED, device))
    for view, channel in np.ndindex(found.shape[:2]):
        pixels = rng.choice(np.argwhere(found[view, 0] > 0), 250)
        rays = trace(labels, weights[:, channel], grid, views.source[view], points_in(views, view, pixels, 10))
        assert rays.max() > 3
        assert np.sqrt(np.mean((found[view, channel][tuple(pixels.T)] - rays.mean(axis=1)) ** 2)) < 0.02


@pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)
def test_a_sphere_casts_its_chords(device: Device, system: System) -> None:
    centre, radius = np.array([60.0, -37, 45]), 6.0
    grid = Grid.from_corner((124,) * 3, (0.1,) * 3, centre - 6.2)
    z, y, x = np.ix_(*(grid.centres_mm(axis) - centre[axis] for axis in range(3)))
    labels = (z**2 + y**2 + x**2 < radius**2).astype(np.uint8)
    views = views_of(grid.moved((-system.support_height_mm, 0, 0)), system)
    found = device.get(project(labels, grid, np.array([(0, 0), (1.0, 0)]), views, system.tube, UNBLURRED, device))
    for view, source in enumerate(views.source):
        rays = points_in(views, view, np.indices(views.shape).reshape(2, -1).T, 1)[:, 0] - source
        misses = np.linalg.norm(np.cross(centre - source, rays), axis=1) / np.linalg.norm(rays, axis=1)
        chords, thickness = 2 * np.sqrt(np.maximum(radius**2 - misses**2, 0)), found[view, 0].ravel()
        assert np.sqrt(np.mean((thickness - chords)[chords > radius] ** 2)) < 0.05  # Half a voxel.
        assert thickness.sum() == pytest.approx(chords.sum(), rel=1e-3)
        assert not found[view, 1].any()


def test_a_calcification_among_the_labels_does_not_coarsen_the_tissues() -> None:
    tissues = [breast_tissue(gland) for gland in np.linspace(0, 1, 12)]
    beam, system = Spectrum(np.array([18.0, 20, 22]), np.ones(3)), System(path={"kind": "arc", "views": 1})
    basis = fit_basis([VACUUM, *tissues, MATERIALS["hydroxyapatite"]], beam)
    grid, views = (
        Grid.from_corner((1, 1, 1), (50, 9, 9), (25, -4, -4)),
        ProjectionGeometry.level(np.array([(700.0, 0, 0)]), (0, 0), 0.1, (1, 1)),
    )
    for label, tissue in enumerate(tissues, 1):
        thickness = project(np.full((1, 1, 1), label, np.uint8), grid, basis.weights, views, system.tube, UNBLURRED)
        assert thickness.ravel() @ basis.attenuation[:, 1] == pytest.approx(50 * tissue.attenuation(beam.kev)[1], 5e-4)
