import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt

from deepvct.engine.errors import InputError
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.spec import Ligaments
from deepvct.engine.spec import parse


def grow(seed=0, **settings):
    return make_phantom(PhantomSpec(**{"voxel_mm": 1.0} | settings), np.random.default_rng(seed))


def where(phantom, role):
    return np.array([tissue.role == role for tissue in phantom.tissues])[phantom.labels]


def test_the_default_breast_has_the_published_size_and_rests_at_the_chest_wall():
    grid = grow(voxel_mm=0.5).grid
    assert grid.size_mm == pytest.approx([63.3, 205.3, 78.4], abs=0.25)
    assert grid.low_mm == pytest.approx([0, -grid.size_mm[1] / 2, 0])


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.floats(150, 2000), st.floats(0, 0.6), st.sampled_from(["ML", "CC"]))
def test_compression_keeps_the_volume(volume_ml, compression, view):
    phantom = grow(volume_ml=volume_ml, compression=compression, view=view, compartments=3)
    assert phantom.measures()["breast_ml"] == pytest.approx(volume_ml, rel=0.03)


@pytest.mark.parametrize(("view", "skin_mm"), [("ML", 1.5), ("CC", 3.0)])
def test_skin_has_its_thickness_everywhere_but_at_the_chest_wall(view, skin_mm):
    phantom = grow(volume_ml=250, voxel_mm=0.5, view=view, skin_mm=skin_mm, compartments=3)
    labels = np.pad(phantom.labels, ((1, 1), (1, 1), (0, 1)))
    depth, skin = (
        distance_transform_edt(labels > 0, sampling=0.5),
        np.pad(where(phantom, "skin"), ((1, 1), (1, 1), (0, 1))),
    )
    assert depth[skin].max() <= skin_mm + 0.5
    assert depth[(labels > 0) & ~skin].min() >= skin_mm - 0.5
    assert not skin[len(skin) // 2, skin.shape[1] // 2, 0]


@pytest.mark.parametrize("thickness_mm", [0.4, 0.8])
def test_ligaments_have_their_thickness(thickness_mm):
    """Volume over area. On average a surface of area A crosses 1.5 A of the faces between voxels."""
    ligaments = Ligaments(thinnest_mm=thickness_mm, thickest_mm=thickness_mm)
    phantom = grow(volume_ml=100, voxel_mm=0.2, compartments=120, ligaments=ligaments, compression=0)
    middle = [slice(count // 4, 3 * count // 4) for count in phantom.grid.shape[:2]]
    sheets = where(phantom, "ligament")[*middle, :60]
    faces = sum(np.count_nonzero(np.diff(sheets, axis=axis)) for axis in range(3))
    assert 0.2 * sheets.sum() / (faces / 1.5 / 2) == pytest.approx(thickness_mm, rel=0.2)


def test_every_seed_grows_other_anatomy_and_repeats_exactly():
    seeds = [*range(19), 2**40]
    labels = [grow(seed, voxel_mm=2).labels for seed in seeds]
    for seed, first in zip(seeds, labels, strict=True):
        np.testing.assert_array_equal(grow(seed, voxel_mm=2).labels, first)
    assert min((a != b)[a > 1].mean() for a, b in itertools.combinations(labels, 2)) > 0.2


def test_a_seed_gives_the_same_anatomy_at_another_voxel_size():
    coarse, fine = (where(grow(voxel_mm=size), "dense") for size in (1.5, 0.5))
    fine = fine[1::3, 1::3, 1::3][tuple(map(slice, coarse.shape))]
    assert 2 * (coarse & fine).sum() / (coarse.sum() + fine.sum()) > 0.85


def test_a_larger_dense_fraction_adds_to_the_same_compartments():
    none, some, more, every = (grow(dense_fraction=share) for share in (0, 0.2, 0.5, 1))
    assert none.measures()["dense_share"] == 0
    assert where(more, "dense")[where(some, "dense")].all()
    assert more.measures()["dense_share"] > 1.5 * some.measures()["dense_share"] > 0
    assert not where(every, "adipose").any()


def test_central_placement_gathers_dense_tissue_around_mid_height():
    def spread(placement):
        return np.mean([np.nonzero(where(grow(seed, placement=placement), "dense"))[0].std() for seed in range(3)])

    assert spread("central") < 0.8 * spread("uniform")


def test_a_coarse_copy_keeps_the_volume_of_tissues_thinner_than_its_voxels():
    phantom = grow(volume_ml=250, voxel_mm=0.25)
    assert phantom.coarse(seed=1).volumes_ml() == pytest.approx(phantom.volumes_ml(), rel=0.04)


def test_a_uniform_copy_keeps_the_gland_and_the_skin():
    phantom = grow()
    uniform = phantom.made_uniform()
    assert uniform.measures()["gland_share"] == pytest.approx(phantom.measures()["gland_share"])
    assert uniform.tissues[1] == phantom.tissues[1]
    assert len({tissue.material for tissue in uniform.tissues[2:]}) == 1


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"volume_ml": -1}, "volume_ml"), ({"shape": {"min_ratio": 3}}, "shape"), ({"voxl_mm": 1}, "voxel_mm")],
)
def test_bad_settings_are_refused_by_name(settings, named):
    with pytest.raises(InputError, match=named):
        parse(PhantomSpec, settings)
