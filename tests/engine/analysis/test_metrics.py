import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis import places
from deepvct.engine.analysis.intervals import mean_estimate, pooled_auc_estimate, roc_band
from deepvct.engine.tasks.density.task import Density
from deepvct.engine.tasks.error_map import outcomes
from deepvct.engine.volume import Grid

pytestmark = pytest.mark.filterwarnings("error")


def counts_of(negatives, positives):
    truth = np.repeat([False, True], [len(negatives), len(positives)])
    return metrics.histogram(np.concatenate([negatives, positives]), truth)


def binormal(rng, separation, count=2000):
    return counts_of(rng.normal(size=count), rng.normal(separation, size=count))


@settings(deadline=None, derandomize=True, max_examples=50)
@given(*[st.lists(st.floats(-20, 20), min_size=1, max_size=30)] * 2)
def test_auc_is_the_mann_whitney_statistic_and_the_area_under_the_curve(negatives, positives):
    negatives, positives = (metrics.quantise(np.array(each)) for each in (negatives, positives))
    counts = counts_of(negatives, positives)
    wins = (positives[:, None] > negatives).mean() + (positives[:, None] == negatives).mean() / 2
    fpr, tpr = metrics.roc(counts)
    assert metrics.auc(counts) == pytest.approx(wins)
    assert -np.trapezoid([*tpr, 0], [*fpr, 0]) == pytest.approx(wins)


def test_auc_matches_the_binormal_formula():
    assert metrics.auc(binormal(np.random.default_rng(0), 1.5, 10**6)) == pytest.approx(
        stats.norm.cdf(1.5 / 2**0.5), abs=1e-3
    )


def test_degenerate_cases_are_defined_or_nan():
    assert metrics.auc(counts_of([-1, -2], [3])) == 1
    assert metrics.auc(counts_of([0.5] * 3, [0.5] * 4)) == 0.5
    assert np.isnan(metrics.auc(counts_of([1, 2], [])))
    empty = metrics.overlap_metrics(*np.array([0.0, 0, 0, 9]))
    assert np.isnan(empty["dice"])
    assert empty["accuracy"] == 1


def test_overlap_metrics_of_a_small_table():
    found = metrics.overlap_metrics(*np.array([6.0, 2, 4, 8]))
    wanted = {"dice": 12 / 18, "jaccard": 0.5, "tpr": 0.6, "tnr": 0.8, "ppv": 0.75, "npv": 8 / 12, "accuracy": 0.7}
    assert {name: float(value) for name, value in found.items()} == pytest.approx(
        wanted | {"balanced_accuracy": 0.7, "prevalence": 0.5}
    )


def test_every_level_survives_as_a_probability():
    assert [metrics.level_at(each) for each in metrics.PROBABILITIES] == list(range(metrics.LEVELS))


def test_the_best_threshold_lies_between_classes_that_are_apart():
    assert metrics.LOG_ODDS[metrics.best_level(counts_of([-3, 1], [3, 4])[None])] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("phantoms", [4, 12])
def test_intervals_cover_the_mean_95_times_in_100(phantoms):
    rng = np.random.default_rng(phantoms)
    estimates = [mean_estimate(rng.normal(size=(1, phantoms))) for _ in range(400)]
    assert 0.92 < np.mean([each.ci_low < 0 < each.ci_high for each in estimates]) < 0.98


def test_intervals_leave_out_undefined_phantoms_and_need_two():
    assert mean_estimate(np.array([[0.2, np.nan, 0.4]]), (0, 1))[::3] == (pytest.approx(0.3), 2)
    assert np.isnan(mean_estimate(np.array([[0.2]]))[1:3]).all()
    assert mean_estimate(np.array([[np.nan]])).n == 0


def test_training_seeds_that_disagree_widen_the_interval():
    phantoms = np.random.default_rng(0).normal(0.7, 0.01, 20)
    steady, unsteady = (mean_estimate(phantoms + np.array([[-1], [0], [1]]) * noise) for noise in (0, 0.05))
    assert unsteady.ci_high - unsteady.ci_low > 5 * (steady.ci_high - steady.ci_low)


def test_pooled_intervals_follow_the_phantoms_and_not_the_number_of_voxels():
    rng = np.random.default_rng(0)
    counts = np.array([[binormal(rng, separation) for separation in (0.5, 1, 1.5, 2, 2.5)]])
    estimate = pooled_auc_estimate(counts)
    assert estimate == pytest.approx(pooled_auc_estimate(counts * 1000))
    assert estimate.ci_low < estimate.value - 0.05
    low, high = roc_band(counts, np.array([0.2]))
    fpr, tpr = metrics.roc(counts.sum(axis=(0, 1)))
    assert low[0] < np.interp(0.2, fpr[::-1], tpr[::-1]) < high[0]


def test_calibration_of_probabilities_that_are_right_and_of_ones_that_are_too_high():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.05, 0.75, 10**6)
    truth = rng.random(10**6) < chance
    right, high = (metrics.histogram(special.logit(chance + more), truth) for more in (0, 0.2))
    assert metrics.calibration_error(np.array([right, high])) == pytest.approx([0, 0.2], abs=0.002)
    assert metrics.brier(right) == pytest.approx(np.mean((chance - truth) ** 2), abs=1e-4)


def test_tverskys_weights_come_from_the_cohort_or_the_case():
    counts = np.array([counts_of([-1] * 7 + [1], [1, -1]), counts_of([-1] * 4, [1] * 4 + [-1] * 2)])
    found = {
        each: Density(weights_from=each).measure(counts, metrics.level_at(0.5))["tversky"]
        for each in ("cohort", "case")
    }
    assert found["cohort"] == pytest.approx([1 / (1 + 0.6 + 0.4), 4 / (4 + 0.6 * 2)])
    assert found["case"] == pytest.approx([1 / (1 + 0.8 + 0.2), 4 / (4 + 0.4 * 2)])


def test_errors_are_counted_by_depth_and_by_millimetres_from_the_boundary():
    truth, grid = np.zeros((12, 3, 20), bool), Grid((12, 3, 20), (1, 1, 0.5), (0, 0, 0))
    truth[..., :10] = True
    called = truth.copy()
    called[0, :, 10:12], called[11, 0, 0] = True, False
    inside = np.ones_like(truth)
    rows = places.count_errors(outcomes(called, truth, inside), inside, places.boundary_bands(truth, grid))
    assert rows[:3] == [("depth", -6, 240, 6, 0), ("depth", -2, 240, 0, 0), ("depth", 2, 240, 0, 1)]
    assert rows[3:] == [
        ("boundary", 0, 144, 6, 0),
        ("boundary", 1.25, 144, 0, 0),
        ("boundary", 2.5, 360, 0, 0),
        ("boundary", 5, 72, 0, 1),
    ]
