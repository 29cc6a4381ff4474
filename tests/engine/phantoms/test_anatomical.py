"""The anatomical breast: its outline, its map, its structures, its lesions and its population."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, optimize

from deepvct import engine
from deepvct.engine.kernels.device import CPU
from deepvct.engine.phantoms import lifelike
from deepvct.engine.phantoms.anatomical.outline import Outline, Shape
from deepvct.engine.phantoms.anatomical.placing import Placed
from deepvct.engine.phantoms.anatomical.population import draw_breast
from deepvct.engine.phantoms.anatomical.pose import semi_axes_mm
from deepvct.engine.phantoms.spec import DENSITY_CLASSES
from deepvct.engine.volume import Grid, Volume, resampled
from devices import CARDS, device_named, shrunk

POSES = {"CC": {}, "MLO": {"view": "MLO"}, "ML": {"view": "ML"}, "thin": {"thickness_ratio": 0.8}}
POSES["hanging"] = {"hanging": True}
SMALL = {"volume_ml": 260, "density": 0.2}
LESIONS = {"masses": {"count": 3, "shape": "each", "radius_mm": 3.5}, "calcifications": {"specks": 12, "variety": 1}}


def grown(seed=1, device=CPU, **settings):
    spec = engine.AnatomicalSpec(**SMALL | {"voxel_mm": 1} | settings)
    return engine.make_phantom(spec, np.random.default_rng(seed), device)


def placed(seed=1, **settings):
    spec = engine.AnatomicalSpec(**SMALL | settings)
    return Placed.of(draw_breast(spec, np.random.default_rng(seed)), spec)


@functools.cache
def posed(pose):
    return grown(**POSES[pose], **LESIONS)


def gland_of(phantom):
    return np.array([tissue.material.gland for tissue in phantom.tissues], np.float32)[phantom.labels]


def gland_at(phantom, points, blur_mm=1.5):
    indices = (points.T - phantom.grid.origin_mm) / phantom.grid.spacing_mm
    blurred = ndimage.gaussian_filter(gland_of(phantom), blur_mm / np.array(phantom.grid.spacing_mm))
    return ndimage.map_coordinates(blurred, indices.T, order=1)


def points_at_rest(breast, count=3000):
    points = np.random.default_rng(0).uniform((-1, -1, 0), 1, (count, 3))
    return (points[np.linalg.norm(points, axis=1) < 0.85] * semi_axes_mm(breast)).T


def test_our_family_fits_the_measured_outlines(shared_data):
    """Prints the error that the manual gives, with -s."""

    def read(name):
        return np.loadtxt(shared_data / "outlines" / f"{name}.csv", delimiter=",")

    mean, modes, spreads = read("PCAmean"), np.array([read(f"PCA{k}") for k in range(1, 16)]), read("PCA_normal_fit")
    rng, angles, errors = np.random.default_rng(0), np.linspace(-np.pi / 2, np.pi / 2, 256)[::8, None], []
    for thickness in np.linspace(30, 90, 60):
        weights = spreads[:, 0] + spreads[:, 1] * rng.normal(size=15).clip(-2, 2)
        weights[0] = 3.1988 * thickness - 194.0606
        surface = mean + np.tensordot(weights, modes, 1)
        radii, z = 200 * surface[:256:8], surface[256]

        def misses(values, radii=radii, z=z):
            outline = Outline(Shape(*values[:6]), z[-1] + 0.5)
            return outline.body(z, radii * np.sin(angles) - values[6], radii * np.cos(angles)).ravel()

        fit = optimize.least_squares(misses, [90, 90, 0, 0, 0.2, 0.5, 0], x_scale=[9, 9, 0.1, 0.1, 0.1, 0.1, 9])
        errors.append(np.sqrt(np.mean(fit.fun**2)))
    print(f"RMS radial error: mean {np.mean(errors):.2f} mm, worst {max(errors):.2f} mm")
    assert np.mean(errors) < 3


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6), pose=st.sampled_from(list(POSES)), volume_ml=st.floats(80, 3000), is_right=st.booleans()
)
def test_the_map_keeps_volumes_and_has_an_inverse(seed, pose, volume_ml, is_right):
    breast = placed(seed, **POSES[pose], volume_ml=volume_ml, side="right" if is_right else "left")
    points = points_at_rest(breast.breast, 60)
    assert breast.pose.to_rest(*breast.to_outline(*breast.from_rest(points))) == pytest.approx(points, abs=0.02)
    determinants = [np.linalg.det(breast.jacobian(point)) for point in points.T if np.hypot(*point[:2]) > 4]
    assert determinants == pytest.approx([-1 if is_right else 1] * len(determinants), abs=0.01)


@pytest.mark.parametrize("pose", POSES)
def test_every_pose_has_the_volume_the_density_and_the_anatomy_of_the_one_breast(pose):
    phantom, points = posed(pose).without_lesions(), points_at_rest(placed().breast)
    measures = phantom.measures()
    assert (measures["breast_ml"], measures["volumetric_density"]) == (
        pytest.approx(260, 0.03),
        pytest.approx(0.2, abs=0.01),
    )
    here = gland_at(phantom, placed(**POSES[pose]).from_rest(points))
    hanging = placed(hanging=True).from_rest(points)
    assert np.corrcoef(here, gland_at(posed("hanging").without_lesions(), hanging))[0, 1] > 0.9


def test_her_two_breasts_are_alike_but_no_mirror_images_and_another_patient_differs():
    points = points_at_rest(placed().breast)
    left = gland_at(grown(), placed().from_rest(points))
    right = gland_at(grown(side="right"), placed(side="right").from_rest(points))
    assert 0.4 < np.corrcoef(left, right)[0, 1] < 0.9
    assert (
        placed(side="right").from_rest(np.array([0.0, 30, 10]))[1] < 0 < placed().from_rest(np.array([0.0, 30, 10]))[1]
    )


def test_the_anatomy_is_the_same_at_every_voxel_size():
    coarse, fine = grown(voxel_mm=1), grown(voxel_mm=0.4)
    blocks = coarse.grid.divided(np.array(coarse.grid.shape) // 2)
    first, second = (resampled(Volume(gland_of(phantom), phantom.grid), blocks).ravel() for phantom in (coarse, fine))
    assert np.corrcoef(first, second)[0, 1] > 0.96
    assert coarse.thickness_mm == pytest.approx(fine.thickness_mm)


@pytest.mark.parametrize("density", [0.02, 0.06, 0.45, 0.75])
@pytest.mark.parametrize("view", ["CC", "MLO"])
def test_the_density_is_met_within_a_point(density, view):
    phantom = grown(seed=round(100 * density), density=density, view=view, volume_ml=150)
    assert phantom.measures()["volumetric_density"] == pytest.approx(density, abs=0.01)


def test_each_structure_has_its_own_truth_in_its_place():
    phantom = grown(view="MLO", voxel_mm=0.4, skin_mm=2)
    shares = {
        name: engine.tissue_share(phantom, [name], phantom.grid).data > 127
        for name in ("skin", "nipple", "muscle", "dense", "ligament", "duct", "vessel")
    }
    assert all(share.any() for share in shares.values())
    middle = {name: np.argwhere(share).mean(axis=0) / phantom.grid.shape for name, share in shares.items()}
    assert (middle["nipple"][2] > 0.85, middle["muscle"][1] > 0.75, middle["muscle"][2] < 0.25) == (True,) * 3
    assert middle["duct"][2] > middle["vessel"][2]
    assert not engine.tissue_share(posed("CC"), ["muscle"], posed("CC").grid).data.any()
    # Against the support the skin is 2 mm thick, less its pits of fat.
    skin = np.array([tissue.fraction * (tissue.name == "skin") for tissue in phantom.tissues])
    assert 1.6 < 0.4 * skin[phantom.labels[:12, 120:160, 30:60]].sum(axis=0).mean() < 2


def test_the_skin_line_shows_no_staircase():
    """Whole voxels would give the breast's depth in steps of 1 mm, and so second differences of about 0.5 mm."""
    phantom = grown()
    solid = np.array([tissue.fraction if tissue.role in ("air", "skin") else 1 for tissue in phantom.tissues])
    solid[0], rows = 0, phantom.grid.shape[1]
    solid[[k for k, tissue in enumerate(phantom.tissues) if tissue.material.density_g_cm3 > 1]] = 1
    depths = solid[phantom.labels[len(phantom.labels) // 2, rows // 5 : rows // 3]].sum(axis=1)
    assert np.diff(depths, 2).std() < 0.2


@pytest.mark.parametrize("name", CARDS)
def test_a_gpu_grows_the_same_breast_in_one_piece_or_in_slabs(name):
    card, expected = device_named(name), grown(view="MLO", volume_ml=100, voxel_mm=1.3)
    for device in (card, shrunk(card, 40_000)):
        labels = device.get(grown(view="MLO", volume_ml=100, voxel_mm=1.3, device=device).labels)
        assert np.mean(labels != expected.labels) < 0.002


@pytest.mark.parametrize("pose", list(POSES)[1:])
def test_every_pose_has_the_same_lesions_in_the_same_tissue(pose):
    breast, usual = placed(**POSES[pose]), placed()
    for lesion, other in zip(posed(pose).lesions, posed("CC").lesions, strict=True):
        assert (lesion.shape, lesion.radius_mm) == (other.shape, other.radius_mm)
        at_rest = [
            b.pose.to_rest(*b.to_outline(*np.array([k.centre_mm]).T)) for b, k in ((breast, lesion), (usual, other))
        ]
        assert at_rest[0] == pytest.approx(at_rest[1], abs=0.05)
        if lesion.kind == "mass":
            assert lesion.region.data.sum() * lesion.region.grid.voxel_ml == pytest.approx(
                4 / 3 * np.pi * 0.35**3, 0.05
            )


def test_lesions_arise_mostly_in_gland_and_leave_no_trace_when_removed():
    masses = {"count": 30, "shape": "circumscribed", "radius_mm": 1}
    phantom = grown(density=0.1, masses=masses)
    clean = phantom.without_lesions()
    assert [k.centre_mm for k in grown(density=0.4, masses=masses).lesions] == [k.centre_mm for k in phantom.lesions]
    assert np.array_equal(clean.labels, grown(density=0.1).labels)
    assert gland_at(clean, np.array([lesion.centre_mm for lesion in phantom.lesions]).T).mean() > 0.2


def test_one_of_a_patients_breasts_has_her_lesions_and_both_have_look_alikes():
    benign = {"lymph_nodes": 4, "calcifications": 6}
    breasts = [grown(side=side, lesions_in="one", benign=benign, voxel_mm=2, **LESIONS) for side in ("left", "right")]
    assert sorted(len(breast.lesions) for breast in breasts) == [0, 4]
    assert all({finding.shape for finding in breast.lookalikes} == {"lymph node", "scattered"} for breast in breasts)


def ring_fractions(shape, radius_mm):
    """The fractions in a mass's middle plane, on a circle round it."""
    mass = lifelike.draw_lifelike_mass(shape, 5, np.random.default_rng(0)).carried(np.diag([0.5, 1.5, 4 / 3]))
    whole = Grid.from_corner((70, 140, 140), (0.4, 0.2, 0.2), (-14,) * 3)
    plane = mass.shares(whole, mass.region(whole))[34:36].mean(axis=0)
    angles = np.linspace(0, 2 * np.pi, 360)
    return ndimage.map_coordinates(plane, 69.5 + 5 * radius_mm * np.array([np.sin(angles), np.cos(angles)]), order=1)


def test_spicules_show_in_a_plane_and_a_distortion_has_no_core():
    assert ndimage.label(ring_fractions("spiculated", 8.5) > 0.3)[1] >= 3
    assert not ring_fractions("circumscribed", 8.5).any()
    assert ring_fractions("distortion", 3.5).mean() < 0.7 < ring_fractions("ill-defined", 3.5).mean()


def test_varied_specks_keep_their_volume_and_lie_within_their_outline():
    specks, grid = (
        lifelike.draw_varied_specks(20, 0.3, 4, 1, np.random.default_rng(0)),
        Grid((70,) * 3, (0.2,) * 3, (-6.9,) * 3),
    )
    volumes = np.pi * specks.tubes[:, 6] ** 2 * np.linalg.norm(specks.tubes[:, 3:6] - specks.tubes[:, :3], axis=1)
    fractions = specks.shares(grid, region := specks.region(grid))
    assert fractions.sum() * 0.2**3 == pytest.approx(volumes.sum(), 0.06)
    assert volumes.max() > 5 * volumes.min()
    assert (region[fractions > 0].all(), region.mean() < 0.15) == (True, True)


def test_fixing_one_measure_leaves_the_patient_and_a_class_holds_its_densities():
    def draw(seed, **fixed):
        return draw_breast(engine.AnatomicalSpec(**fixed), np.random.default_rng(seed))

    assert draw(3, thickness_mm=30) == draw(3, view="MLO") == draw(3)
    assert draw(3, density=0.3).volume_ml == draw(3).volume_ml
    assert draw(3, usual_thickness_mm=30).volume_ml < draw(3, usual_thickness_mm=80).volume_ml / 2
    for name, (low, high) in list(DENSITY_CLASSES.items())[:3]:
        assert all(low < draw(seed, density_class=name).density < high for seed in range(40))
    assert grown(thickness_mm=33.3, view="MLO").thickness_mm == pytest.approx(33.3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), pose=st.sampled_from(list(POSES)))
def test_the_grid_holds_the_whole_breast(seed, pose):
    breast = placed(seed, **POSES[pose], volume_ml=None)
    (low, high), surface = breast.bounds_mm, breast.pose.outline.surface
    z, y, x = np.ix_(*(np.linspace(low[k], high[k], 60) for k in range(3)))
    assert surface(z, y, high[2:]).max() < 0
    assert pose in ("MLO", "ML") or surface(z, y[:, [0, -1]], x).max() < 0
