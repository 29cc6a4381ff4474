import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.formats.volumes import write_volume
from deepvct.engine.imaging.geometry import views_of
from deepvct.engine.phantoms.generation import PhantomSpec
from deepvct.engine.phantoms.masses import draw_mass, draw_specks
from deepvct.engine.phantoms.shaped import outline_of
from deepvct.engine.phantoms.spec import DENSITY_CLASSES
from deepvct.engine.reconstruction.truth import lesion_paths, lesion_share
from deepvct.engine.volume import Grid, Volume


def grown(seed=0, **changes):
    small = {"voxel_mm": 0.8, "compartments": 150, "view": "CC", "outline": {"thickness_mm": 40, "depth_mm": 60}}
    return engine.make_phantom(PhantomSpec.model_validate(small | changes), np.random.default_rng(seed))


def each_voxel(phantom, value):
    return np.array([value(tissue) for tissue in phantom.tissues])[phantom.labels]


def density(phantom):
    return each_voxel(phantom, lambda t: t.material.gland)[
        each_voxel(phantom, lambda t: t.role not in ("air", "skin"))
    ].mean()


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.floats(20, 90), st.floats(50, 130), st.floats(1.2, 3), st.sampled_from(["CC", "MLO"]))
def test_an_outline_has_the_thickness_and_depth_that_were_asked_for(thickness, depth, bluntness, view):
    outline = outline_of(
        PhantomSpec(view=view, outline={"thickness_mm": thickness, "depth_mm": depth, "bluntness": bluntness})
    )
    grid = outline.grid(1)
    depths = outline.depths(grid, 0)
    assert depths.any(axis=1).sum() == pytest.approx(thickness, abs=1.5)
    assert depths.max() == pytest.approx(depth, abs=2)


def test_a_users_mask_is_the_outline(tmp_path):
    z, y, x = np.indices((20, 40, 30))
    mask = ((y - 19.5) / 20) ** 2 + (x / 30) ** 2 < 1
    write_volume(tmp_path / "m.nii.gz", Volume(mask.view(np.uint8), Grid(z.shape, (2, 2, 2), (0, 0, 0))))
    assert grown(outline={"path": str(tmp_path / "m.nii.gz")}).measures()["breast_ml"] == pytest.approx(
        mask.sum() * 0.008, rel=0.04
    )


@pytest.mark.parametrize("wanted", [0.08, 0.25, 0.45, 0.9])
def test_the_density_is_within_a_point_of_that_asked_for(wanted):
    assert density(grown(texture={"density": wanted}, voxel_mm=0.3)) == pytest.approx(wanted, abs=0.01)


def test_each_density_class_keeps_to_its_range_in_61_mixtures():
    names = set()
    for name, (low, high) in DENSITY_CLASSES.items():
        phantom = grown(texture={"density_class": name})
        assert low - 0.01 < density(phantom) < high + 0.01
        names |= {phantom.tissues[label].name for label in np.unique(phantom.labels)}
    assert sum("% gland" in name for name in names) == 61


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(0.5, 6), st.floats(0.3, 0.8), st.floats(0, 0.2), st.integers(0, 99))
def test_a_mass_keeps_its_volume_on_any_voxels(radius, voxel, lobes, seed):
    mass = draw_mass(radius, lobes, 0, 0, np.random.default_rng(seed))
    count = int(2 * mass.reach_mm / voxel) + 4
    grid = Grid.from_corner((count,) * 3, (voxel,) * 3, (-count * voxel / 2 + 0.1,) * 3)
    assert mass.shares(grid).sum() * voxel**3 == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.03)


def test_specks_smaller_than_a_voxel_keep_their_volume():
    shares = draw_specks(5, 0.15, 2, np.random.default_rng(0)).shares(
        Grid.from_corner((12,) * 3, (0.5,) * 3, (-3,) * 3)
    )
    assert shares.sum() * 0.125 == pytest.approx(5 * np.pi / 6 * 0.15**3, rel=1e-4)


def test_lesions_lie_under_the_skin_apart_and_leave_the_rest_as_it_was():
    lesions = {"masses": {"count": 6, "shape": "each", "radius_mm": 2}, "calcifications": {"count": 3}}
    phantom, plain = grown(texture={}, **lesions), grown(texture={})
    shares = np.array([lesion_share([each], phantom.grid) > 1e-4 for each in phantom.lesions])
    assert (len(shares), shares.sum(axis=0).max()) == (9, 1)
    assert not each_voxel(plain, lambda t: t.role in ("air", "skin"))[shares.any(axis=0)].any()
    assert np.array_equal(phantom.without_lesions().labels, plain.labels)
    assert not np.array_equal(phantom.labels, plain.labels)


def test_a_weight_adds_gland_and_a_ratio_multiplies_its_density():
    mass = {"shape": "ellipsoidal", "radius_mm": 4, "at_mm": [[25, 5, 20]]}
    phantom = grown(texture={}, masses=mass | {"weight": 0.2})
    core = lesion_share(phantom.lesions, phantom.grid) > 0.999
    after, before = (
        each_voxel(each, lambda t: t.material.gland)[core] for each in (phantom, phantom.without_lesions())
    )
    assert after == pytest.approx(np.minimum(before + 0.2, 0.99), abs=0.012)
    grams = each_voxel(grown(texture={}, masses=mass | {"density_ratio": 1.3}), lambda t: t.material.density_g_cm3)
    assert grams[core] == pytest.approx(1.3 * 1.02, rel=0.01)


def test_a_lesions_truth_lies_at_its_place_in_the_planes_and_in_every_view():
    phantom = grown(masses={"shape": "ellipsoidal", "radius_mm": 3, "at_mm": [[25, -12, 14]]})
    planes = engine.Reconstruction(pixel_mm=1.1, plane_spacing_mm=1.7).grid(phantom.grid)
    place = planes.origin_mm + np.multiply(
        ndimage.center_of_mass(lesion_share(phantom.lesions, planes)), planes.spacing_mm
    )
    assert place == pytest.approx([14, -12, 25], abs=0.1)
    system = engine.load_system("ngt")
    views = views_of(phantom.grid, system).binned(4)
    for view, paths in enumerate(lesion_paths(phantom, system, views)):
        source, zoom = np.array([-90 + view * 180 / 14, 0]), 722 / (722 - 25 - 14)
        shadow = views.corner[view, 1:] + np.add(ndimage.center_of_mass(paths), 0.5) * views.pixel_mm
        assert shadow == pytest.approx(source + zoom * ((-12, 25) - source), abs=0.1)
        assert paths.sum() * (views.pixel_mm / zoom) ** 2 == pytest.approx(4 / 3 * np.pi * 27, rel=0.04)


@pytest.mark.parametrize(
    ("kind", "name"), [("masses", "mass_11_size1.00.h5"), ("calcifications", "clustercalc_model.h5")]
)
def test_fdas_lesions_are_inserted_whole(kind, name, shared_data):
    path = shared_data / "victre" / name
    (lesion,) = grown(**{kind: {"path": str(path), "voxel_mm": 0.1}}).lesions
    assert lesion.shares.data.sum() * 0.8**3 == pytest.approx(
        (engine.read_image(path).data > 0).sum() * 0.1**3, rel=1e-3
    )
    with pytest.raises(InputError, match="voxel_mm"):
        grown(**{kind: {"path": str(path)}})


@pytest.mark.parametrize(
    ("masses", "cause"),
    [
        ({"at_mm": [[1, 0, 20]]}, "would lie outside the breast, or touch"),
        ({"at_mm": [[25, 0, 20]] * 2}, "Mass 2"),
        ({"radius_mm": 20}, "no room"),
    ],
)
def test_a_lesion_that_does_not_fit_is_refused(masses, cause):
    with pytest.raises(InputError, match=cause):
        grown(masses=masses)
