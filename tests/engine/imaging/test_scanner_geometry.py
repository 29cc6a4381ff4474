import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepvct import resources
from deepvct.engine.errors import InputError
from deepvct.engine.imaging.geometry import in_beam, on_support, source_positions, system_views, views_of
from deepvct.engine.imaging.projection import project
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, Positions, load_system
from deepvct.engine.kernels.device import CPU
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.blocks import slab, with_beads
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.phantom import AIR, Phantom, seated_grid
from deepvct.engine.validation.geometry import chord_errors
from deepvct.engine.validation.setups import SHARP, changed, coarsened


def arc(views, sweep_deg, height, pivot):
    angles = np.radians(np.linspace(-sweep_deg / 2, sweep_deg / 2, views))
    return [(pivot + (height - pivot) * np.cos(angle), (height - pivot) * np.sin(angle), 0) for angle in angles]


def bar(views):
    return [(722, y, 0) for y in np.linspace(-90, 90, views)]


# Written out from the published figures, and not read from the presets: sources, support height, rows, pitch.
BY_HAND = {
    "hologic-dimensions": (arc(15, 15, 700, 0), 25, 2048, 0.14),
    "siemens-inspiration": (arc(25, 50, 650, 47), 17, 3584, 0.085),
    "ge-pristina": (arc(9, 25, 660, 40), 22, 3062, 0.1),
    "ngt": (bar(15), 25, 3584, 0.085),
    "ngt-t": (bar(9) + [(722, 0, 22.5 * k) for k in range(1, 7)], 25, 3584, 0.085),
    "hologic-2d": ([(700, 0, 0)], 25, 3328, 0.07),
    "siemens-2d": ([(650, 0, 0)], 17, 3584, 0.085),
    "ge-2d": ([(660, 0, 0)], 22, 3062, 0.1),
}
BEADS = np.array([(4.0, -14.0, 17.0), (15.0, 6.0, 27.0), (26.0, 15.0, 21.0)])
BLOCK = slab((40, 60, 40), MATERIALS["pmma"], voxel_mm=2)


def test_every_preset_is_checked_by_hand():
    assert set(resources.catalogue("systems")) == {*BY_HAND, "breast-ct"}  # That one in test_ct.py.


@pytest.mark.parametrize(("name", "tilt_deg"), [*((name, 0) for name in BY_HAND), ("hologic-dimensions", 4.2)])
def test_beads_cast_their_shadows_where_hand_geometry_puts_them(name, tilt_deg):
    sources, support_mm, rows, pitch_mm = BY_HAND[name]
    grid = seated_grid((120, 200, 200), (0.25, 0.2, 0.16))
    phantom = with_beads(Phantom(np.zeros(grid.shape, np.uint8), grid, (AIR,)), BEADS, 1.0, MATERIALS["water"])
    system = changed(load_system(name), detector={"tilt_deg": tilt_deg})
    physics = Physics(scatter=False, quantum_noise=False, electronic_noise=False)
    images = scan(phantom, system, np.random.default_rng(0), Exposure(mas=50), physics).projections
    assert len(images.counts) == len(sources)
    for view, tilt in enumerate(np.radians(np.linspace(-tilt_deg / 2, tilt_deg / 2, len(sources)))):
        source, along, normal = (
            np.array(sources[view]),
            [-np.sin(tilt), np.cos(tilt), 0],
            [np.cos(tilt), np.sin(tilt), 0],
        )
        first_row = images.views.corner[view] @ along / pitch_mm + rows / 2
        assert first_row == pytest.approx(round(first_row), abs=1e-6)
        for bead in BEADS + np.array([support_mm, 0, 0]):
            landing = source + (bead - source) * (source @ normal) / ((source - bead) @ normal)
            expected = np.array([landing @ along / pitch_mm + rows / 2 - first_row, landing[2] / pitch_mm])
            reach = round(2 / pitch_mm)
            window = np.ix_(*(np.arange(-reach, reach) + round(place) for place in expected))
            shadow = -np.log(images.counts[view][window] / images.flat[view][window])
            found = [(shadow * (index + 0.5)).sum() / shadow.sum() for index in window]
            assert np.abs(found - expected).max() * pitch_mm < 0.02


@pytest.mark.parametrize("name", BY_HAND)
def test_the_projector_matches_a_sphere_s_chords(name):
    errors = chord_errors(load_system(name), CPU)
    assert abs(errors.mean()) < 0.005
    assert errors.std() < 0.05


@pytest.mark.parametrize("name", BY_HAND)
def test_a_source_inside_the_object_is_refused(name):
    system = load_system(name).model_copy(update={"path": Positions(xyz_mm=((0, 0, 700), (10, 0, 50)))})
    with pytest.raises(InputError, match=r"source of view 2 .* inside the object"):
        views_of(BLOCK.grid, system)


@pytest.mark.parametrize("name", [name for name in BY_HAND if not name.endswith("-2d")])
def test_a_detector_that_tilts_into_the_object_is_refused(name):
    system = changed(load_system(name), detector={"tilt_deg": 10}).model_copy(update={"support_height_mm": 5})
    with pytest.raises(InputError, match=r"detector rises .* into the object"):
        views_of(BLOCK.grid, system)


@pytest.mark.parametrize("name", BY_HAND)
def test_an_object_outside_the_beam_is_refused(name):
    with pytest.raises(InputError, match="object is outside the beam"):
        views_of(BLOCK.grid.moved((0, 400, 0)), load_system(name))


@pytest.mark.parametrize("name", BY_HAND)
def test_in_beam_says_how_much_of_the_largest_breast_each_view_holds(name):
    """A voxel's shadow is larger than it by the square of its magnification, so the shadows add up to what is seen."""
    phantom = make_phantom(PhantomSpec(volume_ml=2000, compression=0.6, voxel_mm=2), np.random.default_rng(0))
    system = coarsened(load_system(name))
    points = np.argwhere(phantom.labels) * 2.0 + phantom.grid.origin_mm
    seen, views = in_beam(points, system), views_of(phantom.grid, system)
    weights = np.array([(0, 0)] + [(1, 0)] * (len(phantom.tissues) - 1), float)
    lengths = project(phantom.labels, on_support(phantom.grid, system), weights, views, system.tube, SHARP)
    for view, source in enumerate(views.source):
        zoom = source[0] / (source[0] - system.support_height_mm - points[seen[view], 0])
        imaged = (lengths[view, 0] / views.secants(view)).sum(dtype=float) * views.pixel_mm**2
        assert imaged == pytest.approx(8 * (zoom**2).sum(), rel=0.002)
    assert seen.all() == (name in ("hologic-dimensions", "ge-pristina", "ngt", "siemens-2d", "ge-2d"))


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.integers(2, 40), st.floats(1, 120), st.floats(0, 200))
def test_an_arc_keeps_its_distance_from_the_pivot_and_spans_its_sweep(views, sweep_deg, pivot_mm):
    system = changed(
        load_system("hologic-dimensions"), path={"views": views, "sweep_deg": sweep_deg, "pivot_mm": pivot_mm}
    )
    arms = source_positions(system) - (pivot_mm, 0, 0)
    assert np.linalg.norm(arms, axis=1) == pytest.approx(np.full(views, 700 - pivot_mm))
    assert np.degrees(np.arccos(arms[0] @ arms[-1] / (700 - pivot_mm) ** 2)) == pytest.approx(sweep_deg)


def test_a_user_s_file_changes_a_preset_and_lists_sources_as_x_y_z(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("preset: ngt\ndetector: {rows: 1001}\npath: {kind: list, xyz_mm: [[1, 2, 600], [3, 4, 650]]}\n")
    system = load_system(path)
    views = system_views(system)
    assert (system.name, views.shape, views.pixel_mm) == ("mine", (1001, 2816), pytest.approx(0.085))
    assert views.source.tolist() == [[600, 2, 1], [650, 4, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("preset: hologic-dimension", "Did you mean 'hologic-dimensions'"),
        ("preset: mine.yaml", "in a circle"),
        ("tube: {filter: Xx}", "tube.filter"),
        ("path: {kind: arc, sweep_deg: 200}", "path.sweep_deg"),
    ],
)
def test_a_bad_system_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_system(tmp_path / "mine.yaml")
