import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import system_views
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, Positions, load_system
from deepvct.engine.kernels.device import CPU
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.blocks import slab, with_beads
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.quality.bead import full_width
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.iterative import smooth_total_variation
from deepvct.engine.reconstruction.methods import reconstruct
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.validation.setups import SHARP, changed, coarsened
from deepvct.engine.volume import Grid

METHODS = ("fbp", "backprojection", "iterative")
PRESETS = ("hologic-dimensions", "siemens-inspiration", "ge-pristina", "ngt", "ngt-t")
SYSTEMS = {name: coarsened(load_system(name)) for name in PRESETS}
SYSTEMS["tilting"] = changed(SYSTEMS["hologic-dimensions"], detector={"tilt_deg": 4.2})
HOLOGIC = SYSTEMS["hologic-dimensions"]
BREAST = make_phantom(PhantomSpec(volume_ml=250, voxel_mm=1), np.random.default_rng(0))


def project(phantom, system, physics=SHARP, mas=50):
    return scan(phantom, system, np.random.default_rng(0), Exposure(kvp=30, mas=mas), physics).projections


def planes(images, system, box=BREAST.grid, **settings):
    spec = Reconstruction(**{"pixel_mm": 1.5, "plane_spacing_mm": 2, "iterations": 3} | settings)
    return reconstruct(images, box, system.support_height_mm, spec).data


@functools.lru_cache(maxsize=8)
def breast_images(name):
    return project(BREAST, SYSTEMS[name])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", SYSTEMS)
def test_a_slab_wider_than_the_beam_comes_out_at_its_own_attenuation_in_every_plane(name, method):
    """Its projections are written down from Beer's law, so the projector plays no part."""
    system = changed(SYSTEMS[name], detector={"rows": 1200, "columns": 800})
    views = system_views(system)
    pixels = np.dstack([*(np.indices(views.shape) + 0.5), np.ones(views.shape)])
    rays = np.array([pixels @ matrix.T for matrix in views.rays])
    passed = np.exp(-0.05 * 40 * np.linalg.norm(rays, axis=-1) / -rays[..., 0])
    images = Projections(1000 * passed, np.full_like(passed, 1000), views)
    volume = planes(images, system, seated_grid((40, 200, 130), (1, 1, 1)), method=method, pixel_mm=2)
    # The central view sees this part. Others see some of it.
    np.testing.assert_allclose(volume[:, 30:70, :28], 0.05, rtol=0.005)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", SYSTEMS)
def test_a_scanned_slab_has_the_same_mean_in_every_plane(name, method):
    block = slab((40, 160, 80), MATERIALS["pmma"], voxel_mm=2)
    means = planes(project(block, SYSTEMS[name]), SYSTEMS[name], block.grid, method=method, pixel_mm=2)[:, 25:55, :25]
    assert np.ptp(means.mean(axis=(1, 2))) < 0.01 * means.mean()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", PRESETS)
def test_bad_pixels_and_a_blank_border_leave_no_streak(name, method):
    clean = breast_images(name)
    counts, flat, middle = clean.counts.copy(), clean.flat.copy(), clean.views.shape[0] // 2
    for offset, value in enumerate([0, np.nan, np.inf, 100 * flat.max()]):
        counts[:, middle + 9 * offset, 8 + 3 * offset] = value
    counts[:, middle - 12], flat[:, middle - 20, 9] = 0, 0
    counts[:, :2] = counts[:, -2:] = counts[:, :, -2:] = 0
    spoilt, expected = (
        planes(each, SYSTEMS[name], method=method) for each in (replace(clean, counts=counts, flat=flat), clean)
    )
    assert np.isfinite(spoilt).all()
    assert np.abs(spoilt - expected)[:, 15:-15, :20].max() < 0.02 * expected.max()


@pytest.mark.parametrize("method", METHODS)
def test_a_pixel_stuck_within_the_range_of_real_values_marks_only_its_own_place(method):
    clean = breast_images("hologic-dimensions")
    counts, middle = clean.counts.copy(), clean.views.shape[0] // 2
    counts[:, middle, 10] = clean.flat[:, middle, 10]
    spoilt, expected = (planes(each, HOLOGIC, method=method) for each in (replace(clean, counts=counts), clean))
    change = np.abs(spoilt - expected).max(axis=(0, 2))
    distance_mm = 1.5 * np.abs(np.arange(len(change)) - len(change) / 2)
    assert change[distance_mm > 20].max() < 0.005 * expected.max() < change.max()


def test_pixels_that_read_out_noise_has_made_negative_give_no_spikes():
    system = changed(load_system("hologic-dimensions"), path={"views": 1})
    block = slab((60, 30, 30), MATERIALS["pmma"], voxel_mm=2)
    noisy, clean = project(block, system, Physics(scatter=False), mas=0.1), project(block, system, mas=0.1)
    starved = noisy.counts < 0
    assert starved.sum() > 100
    assert np.abs(line_integrals(noisy).values - line_integrals(clean).values)[starved].mean() < 0.5


def test_a_blank_view_is_refused():
    clean = breast_images("hologic-dimensions")
    counts = clean.counts.copy()
    counts[3] = 0
    with pytest.raises(InputError, match="View 4 has no usable pixel"):
        planes(replace(clean, counts=counts), HOLOGIC)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("system", [coarsened(load_system("hologic-2d")), changed(HOLOGIC, path={"sweep_deg": 0})])
def test_views_from_one_place_are_refused(system, method):
    with pytest.raises(InputError, match="no depth"):
        planes(project(BREAST, system), system, method=method)


def test_an_orbit_of_200_degrees_is_refused():
    angles = np.radians(np.linspace(-100, 100, 21))
    orbit = Positions(xyz_mm=tuple((0, 650 * np.sin(angle), 50 + 650 * np.cos(angle)) for angle in angles))
    with pytest.raises(InputError, match="source of view 1"):
        project(BREAST, HOLOGIC.model_copy(update={"path": orbit}))


def test_a_circular_path_is_refused_by_fbp_and_focused_by_the_other_methods():
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    circle = Positions(xyz_mm=tuple((150 + 150 * np.cos(turn), 150 * np.sin(turn), 700) for turn in turns))
    system = changed(HOLOGIC, detector={"binning": 2}).model_copy(update={"path": circle})
    bead = np.array([[9.0, 3.5, 30.5]])
    block = with_beads(slab((20, 30, 50), MATERIALS["pmma"], voxel_mm=0.5), bead, 1, MATERIALS["aluminium"])
    images = project(block, system)
    with pytest.raises(InputError, match="travels obliquely"):
        planes(images, system, block.grid)
    for method in METHODS[1:]:
        volume = planes(images, system, block.grid, method=method, pixel_mm=1)
        assert np.unravel_index(volume.argmax(), volume.shape) == (4, 18, 30)


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_skin_line_clears_the_air_and_cuts_off_no_breast(name):
    images = project(BREAST, SYSTEMS[name], Physics(photons=200_000))
    volume = planes(images, SYSTEMS[name], method="backprojection", pixel_mm=1, plane_spacing_mm=1)
    assert (volume[BREAST.labels > 0] != 0).mean() > 0.999
    assert (volume[BREAST.labels == 0] == 0).mean() > 0.4
    assert planes(images, SYSTEMS[name], method="backprojection", mask_air=False)[:, 0, -1].all()


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda images: images[::-1, ::-1].copy()[::-1, ::-1]])
@pytest.mark.parametrize("method", METHODS)
def test_flipped_and_column_major_projections_reconstruct_as_contiguous_ones_do(method, layout):
    clean = breast_images("hologic-dimensions")
    other = replace(clean, counts=layout(clean.counts), flat=layout(clean.flat))
    np.testing.assert_array_equal(planes(other, HOLOGIC, method=method), planes(clean, HOLOGIC, method=method))


@pytest.mark.parametrize("method", METHODS)
def test_a_slab_of_planes_is_the_middle_of_the_whole(method):
    images = breast_images("hologic-dimensions")
    whole, middle = (planes(images, HOLOGIC, method=method, slab_mm=mm) for mm in (None, 10))
    first = (len(whole) - len(middle)) // 2
    np.testing.assert_allclose(middle, whole[first : first + 5], atol=1e-5)


def test_a_pattern_finer_than_the_grid_does_not_alias_into_it():
    """Point samples 0.8 mm apart would show a period of 0.72 mm as one of 7.2 mm, at full strength."""
    system = changed(
        load_system("hologic-dimensions"), detector={"rows": 600, "columns": 300}, path={"sweep_deg": 0.01}
    )
    views = system_views(system)

    def strength(period_mm):
        ripple = 0.1 * np.cos(2 * np.pi * np.arange(600) * 0.14 / (period_mm * 700 / 655))
        counts = np.broadcast_to(np.exp(-2 - ripple)[:, None], (15, 600, 300))
        images, box = Projections(counts, np.ones(counts.shape), views), seated_grid((40, 60, 20), (1, 1, 1))
        return planes(images, system, box, method="backprojection", pixel_mm=0.8, slab_mm=2)[0, :, 5].std()

    assert strength(0.72) < 0.01 * strength(7.2)


def test_each_filter_and_total_variation_lower_the_noise():
    system, block = changed(HOLOGIC, detector={"binning": 2}), slab((30, 60, 20), MATERIALS["pmma"], voxel_mm=2)
    noisy, clean = project(block, system, Physics(scatter=False)), project(block, system)

    def noise(**settings):
        first, second = (planes(each, system, block.grid, pixel_mm=0.3, **settings) for each in (noisy, clean))
        return (first - second)[:, 50:150, :50].std()

    plain = noise(apodisation=None, slice_filter_mm=0)
    assert noise(apodisation=1, slice_filter_mm=0) < 0.6 * plain
    assert noise(apodisation=None, slice_filter_mm=10) < 0.8 * plain
    assert noise(method="iterative", total_variation=0.002) < 0.5 * noise(method="iterative")


def test_filtering_and_iterating_narrow_a_bead_in_depth():
    system = changed(HOLOGIC, detector={"binning": 2})
    block = slab((40, 50, 16), MATERIALS["pmma"], voxel_mm=0.25)
    phantom = with_beads(block, np.array([[20.0, 0, 8]]), 1, MATERIALS["aluminium"])
    with_bead, without = project(phantom, system), project(block, system)

    def width(method):
        first, second = (planes(each, system, block.grid, method=method, pixel_mm=0.4) for each in (with_bead, without))
        return full_width(2.0 * np.arange(20), (first - second)[:, 62, 19])

    assert max(width("fbp"), width("iterative")) < 0.9 * width("backprojection")


def test_total_variation_lowers_a_step_as_its_closed_form_says():
    """Two plateaus of n voxels each move toward the other by the weight over n."""
    step = np.repeat(np.float32([0, 1]), 2)[None, :, None] * np.ones((3, 1, 3), np.float32)
    smooth = smooth_total_variation(step, 0.1, Grid(step.shape, (100, 1, 100), (0, 0, 0)), CPU)
    assert smooth[1, :, 1] == pytest.approx([0.05, 0.05, 0.95, 0.95], abs=0.005)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.tuples(*[st.floats(5, 250)] * 3), st.floats(0.05, 5), st.floats(0.3, 5))
def test_the_grid_has_the_spacing_asked_for_and_covers_the_box(size_mm, spacing_mm, pixel_mm):
    box = seated_grid((1, 1, 1), size_mm)
    grid = Reconstruction(plane_spacing_mm=spacing_mm, pixel_mm=pixel_mm).grid(box)
    assert grid.spacing_mm == (spacing_mm, pixel_mm, pixel_mm)
    assert (
        np.abs([grid.low_mm - box.low_mm, grid.high_mm - box.high_mm]) <= np.divide(grid.spacing_mm, 2) + 1e-9
    ).all()


def test_a_grid_too_large_to_hold_is_refused():
    with pytest.raises(InputError, match="over the limit"):
        Reconstruction(plane_spacing_mm=0.05, pixel_mm=0.02).grid(seated_grid((60, 200, 80), (1, 1, 1)))
