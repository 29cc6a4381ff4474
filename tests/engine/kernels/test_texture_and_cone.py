import numpy as np
import pytest
from scipy import ndimage

from deepvct.engine.imaging.geometry import on_support, views_of
from deepvct.engine.imaging.orbit import fans_of
from deepvct.engine.imaging.spec import load_system
from deepvct.engine.kernels import texture
from deepvct.engine.kernels.cone import back_project_cone, project_cone
from deepvct.engine.kernels.flood import join_levels
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.validation.setups import changed
from devices import shrunk

SAME = np.tile(np.arange(texture.LEVELS, dtype=np.uint8), (3, 1))
CT = changed(load_system("breast-ct"), path={"views": 13}, detector={"binning": 3})
BOX = seated_grid((60, 50, 80), (0.8, 1.0, 0.7))
GRID, VIEWS = on_support(BOX, CT), views_of(BOX, CT)


def test_one_octave_has_its_stated_spread_and_is_zero_at_its_nodes(device):
    def levels(pace, start):
        labels, octave = device.put(np.ones((40, 40, 40), np.uint8)), np.array([[*[pace] * 3, *[start] * 3, 80]])
        return device.get(texture.relabel(labels, np.full((2, 2, 2), 128.5), octave, 5, SAME, device)).astype(float)

    assert levels(0.37, 0.2).std() == pytest.approx(80 * texture.SPREAD, rel=0.05)
    assert (levels(0.25, 0)[::4, ::4, ::4] == 128).all()


def test_a_card_of_any_size_makes_the_processors_texture(card, rng):
    labels, field = rng.integers(3, size=(9, 14, 23), dtype=np.uint8), rng.uniform(90, 160, (3, 4, 5))
    octaves = np.column_stack([rng.uniform(0.1, 0.9, (3, 6)), [60, 40, 20]])
    wanted = texture.relabel(labels, field, octaves, 77, SAME).astype(int)
    for each, held in ((card, card.put(labels)), (shrunk(card, 2000), labels)):
        assert np.abs(each.get(texture.relabel(held, field, octaves, 77, SAME, each)) - wanted).max() <= 1
    assert not wanted[labels == 0].any()


def test_a_gaussian_blob_casts_its_analytic_line_integrals(device):
    centre, sigma = np.add(GRID.low_mm, (20, 30, 33)), 4.0
    squares = sum(each**2 for each in np.ix_(*(GRID.centres_mm(k) - centre[k] for k in range(3))))
    found = device.get(project_cone(np.exp(-squares / (2 * sigma**2)), GRID, fans_of(VIEWS), VIEWS.shape, device))
    rows, columns = np.indices(VIEWS.shape)[..., None] + 0.5
    for view, source in enumerate(VIEWS.source):
        rays = VIEWS.corner[view] + rows * VIEWS.row_step[view] + columns * VIEWS.column_step[view] - source
        away = np.linalg.norm(np.cross(rays, centre - source), axis=-1) / np.linalg.norm(rays, axis=-1)
        peak = np.sqrt(2 * np.pi) * sigma
        assert np.abs(found[view] - peak * np.exp(-(away**2) / (2 * sigma**2))).max() < 0.03 * peak


def test_each_voxel_sums_the_images_at_its_shadows(device, rng):
    images = ndimage.gaussian_filter(rng.normal(size=(len(VIEWS), *VIEWS.shape)), (0, 4, 4))
    cells = rng.integers(5, 45, (300, 3))
    shadows = VIEWS.pixels_of(GRID.origin_mm + cells * GRID.spacing_mm) - 0.5
    wanted = sum(ndimage.map_coordinates(image, at.T, order=1) for image, at in zip(images, shadows, strict=True))
    found = device.get(back_project_cone(images, GRID, fans_of(VIEWS), False, device))[tuple(cells.T)]
    assert np.abs(found - wanted).max() < 0.08 * wanted.std()


def test_a_voxel_joins_the_seed_at_the_thresholds_that_labelling_finds(rng):
    levels = np.pad(rng.integers(9, size=(5, 8, 9), dtype=np.uint8), 1)
    levels[3, 4, 4] = 8
    joined = join_levels(levels, int(np.ravel_multi_index((3, 4, 4), levels.shape)))
    for level in range(1, 9):
        parts = ndimage.label(levels >= level)[0]
        assert np.array_equal(joined >= level, parts == parts[3, 4, 4])
