import json

import numpy as np
import pytest
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit

from deepvct import engine
from deepvct.engine.analysis.classification import cross_validate, draw_folds, inner_folds, select
from deepvct.engine.analysis.features import lesion_features
from deepvct.engine.analysis.rgi import Seeded
from deepvct.engine.errors import InputError
from deepvct.engine.formats.volumes import OUR_WORLD, write_volume
from deepvct.engine.volume import Grid, Volume
from trials import deepvct

GROUPS, TRUTH = np.arange(88) // 4, (np.arange(88) < 56).astype(int)


def lump(spacing=(0.8, 0.5, 0.4), flat=False):
    """An ellipsoid in noise, with its mask."""
    shape = np.rint(np.divide(40, spacing)).astype(int) | 1
    shape[0] = 1 if flat else shape[0]
    grid = Grid.from_corner(shape, spacing, -shape * spacing / 2)
    mask = (
        sum(
            (each / radius) ** 2
            for each, radius in zip(np.ix_(*map(grid.centres_mm, range(3))), (5, 7, 6), strict=True)
        )
        < 1
    )
    noise = np.random.default_rng(0).normal(0, 10, mask.shape)
    return Volume(
        (ndimage.gaussian_filter(100.0 * mask, 0.5 / np.array(spacing)) + noise).astype(np.float32), grid
    ), mask


@pytest.fixture
def files(tmp_path):
    image, mask = lump()

    def saved(name, data, corner=(0, 0, 0)):
        write_volume(
            tmp_path / name,
            Volume(data, Grid(data.shape, image.grid.spacing_mm, tuple(np.multiply(corner, image.grid.spacing_mm)))),
            OUR_WORLD,
        )
        return tmp_path / name

    return saved, saved("image.nii.gz", image.data), mask.view(np.uint8)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("weight", ["gaussian", "cube", "cone"])
def test_each_weight_finds_a_lump_from_a_seed_beside_its_middle(weight, flat):
    image, truth = lump(flat=flat)
    found, _ = Seeded(image, np.array([0, 0.6, -0.5])).segment(weight, 9)
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.85


def test_features_of_shape_do_not_depend_on_the_voxels():
    first, second = (
        lesion_features(image.data, mask, image.grid.spacing_mm) for image, mask in (lump(), lump((0.35, 0.6, 0.6)))
    )
    for name in (
        "mean_gray",
        "irregularity",
        "axes_ratio",
        "margin_volume",
        "margin_distance_variation",
    ):
        assert first[name] == pytest.approx(second[name], rel=0.05), name
    # A mask places the radius to about a quarter of its coarsest voxel.
    assert [first["compactness"], second["compactness"]] == pytest.approx([5 * 6 / 7**2] * 2, rel=3 * 0.2 / 7)
    assert (len(first), first["axes_ratio"]) == (23, pytest.approx(5 / 7, rel=0.03))


def test_a_cropped_mask_of_255_is_aligned_by_its_world_coordinates(files):
    saved, image, mask = files
    done = deepvct("features", image, saved("box.nrrd", 255 * mask[15:36, 20:60, 30:70], (15, 20, 30)), "--json")
    assert json.loads(done.stdout)["features"] == pytest.approx(
        engine.features(image, saved("m.nii.gz", mask))["features"]
    )


def test_a_segmentation_is_written_where_the_lump_lies(files, tmp_path):
    _, image, mask = files
    found = engine.segment(image, (25, 40, 50), tmp_path / "found.nii.gz")
    written = engine.read_image(tmp_path / "found.nii.gz").data
    assert 2 * (written & mask).sum() / (found["voxels"] + mask.sum()) > 0.85
    assert engine.features(image, tmp_path / "found.nii.gz")["features"] == pytest.approx(found["features"])


def test_odd_images_seeds_and_masks_give_a_defined_result_or_their_cause(files):
    saved, image, mask = files
    flat, one = saved("flat.nii.gz", np.ones(mask.shape, np.float32)), np.zeros_like(mask)
    one[25, 40, 50] = 1
    assert engine.features(image, saved("one.nii.gz", one))["voxels"] == 1
    found = engine.features(flat, saved("mask.nii.gz", mask))["features"]
    assert (found["gray_variation"], np.isnan(found["radial_gradient_index"])) == (0, True)
    refused = {
        "Nothing at the seed": lambda: engine.segment(flat, (25, 40, 50)),
        "outside the image": lambda: engine.segment(image, (25, 400, 50)),
        "is empty": lambda: engine.features(image, saved("empty.nii.gz", 0 * mask)),
        "Only 56% of the mask": lambda: engine.features(image, saved("half.nii.gz", mask, (25, 0, 0))),
        "wholly outside": lambda: engine.features(image, saved("far.nii.gz", mask, (500, 0, 0))),
    }
    for cause, attempt in refused.items():
        with pytest.raises(InputError, match=cause):
            attempt()


@pytest.mark.parametrize("seed", range(3))
def test_the_selection_is_that_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(TRUTH)
    values = rng.normal(size=(88, 8)) + truth[:, None] * rng.uniform(0, 0.7, 8)
    rule, folds = (
        LinearDiscriminantAnalysis(solver="lsqr", priors=[0.5, 0.5]),
        PredefinedSplit(inner_folds(truth, GROUPS)),
    )
    theirs = SequentialFeatureSelector(rule, tol=1e-3, scoring="roc_auc", cv=folds).fit(values, truth)
    assert sorted(select(values, truth, GROUPS, 7)) == np.flatnonzero(theirs.support_).tolist()


@pytest.mark.full
def test_shuffled_labels_give_chance_unless_the_selection_sees_every_fold():
    rng, aucs = np.random.default_rng(0), []
    values = rng.normal(size=(88, 23)) + rng.normal(size=(88, 1)) + TRUTH[:, None] / 2
    for seed in range(100):
        truth = rng.permutation(TRUTH)
        folds = draw_folds(truth, GROUPS, 10, seed)
        assert (np.ptp(folds.reshape(22, 4), axis=1) == 0).all()
        tables = values, values[:, select(values, truth, GROUPS, 4)]
        aucs.append([roc_auc_score(truth, cross_validate(each, truth, GROUPS, folds, 4).scores) for each in tables])
    honest, leaking = np.mean(aucs, axis=0)
    assert 0.45 < honest < 0.55 < leaking
