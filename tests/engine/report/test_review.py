import numpy as np
import pytest

from deepvct.engine.analysis.counts import levels_of
from deepvct.engine.analysis.display import flatten
from deepvct.engine.report.views import views_figure
from deepvct.engine.tasks.error_map import ErrorMap
from deepvct.engine.tasks.findings import OUTCOMES
from deepvct.engine.volume import Grid, Volume

GRID = Grid.from_corner((6, 60, 40), (2, 1, 1), (0, -30, 0))


def review_of(truth, called):
    image, inside = Volume(np.zeros(GRID.shape, np.float32), GRID), np.ones(GRID.shape, bool)
    return ErrorMap("dense", image, (0, 1), truth, inside, levels_of(called * 4.0 - 2), 0.5)


def test_the_largest_error_is_found_at_its_middle():
    truth, called = np.zeros((2, *GRID.shape), bool)
    truth[1:4, 40:49, 10:19] = called[0, :3, :3] = True
    review = review_of(truth, called)
    z, y, x = review.largest_error(0.5)
    assert (z, abs(y - 44) < 2, abs(x - 14) < 2) == (2, True, True)
    assert [OUTCOMES[review.outcomes(0.5)[at]] for at in ((2, 44, 14), (0, 0, 0), (5, 5, 5))] == ["FN", "FP", "TN"]
    assert review_of(truth, truth).largest_error(0.5) is None


def test_a_figure_shows_the_plane_as_seen_from_the_tube():
    truth = np.zeros(GRID.shape, bool)
    truth[:, 50:, :5] = True
    axes = views_figure(review_of(truth, truth).views()).axes[1]
    overlay = axes.images[1]
    assert (overlay.origin, tuple(overlay.get_extent())) == ("lower", (0, 40, -30, 30))
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 40), (-30, 30))
    assert np.array_equal(~overlay.get_array().mask, truth[3])


def test_flattening_takes_the_thinning_edge_away_and_leaves_a_lump():
    y, x = np.meshgrid(GRID.centres_mm(1), GRID.centres_mm(2), indexing="ij")
    radius = np.hypot(y, x)
    inside, lump = np.broadcast_to(radius < 29, GRID.shape), np.hypot(y - 5, x - 12) < 2.5
    flat = flatten(np.broadcast_to(1 - radius / 40 + 0.1 * lump, GRID.shape), inside, GRID)[0]
    assert flat[lump].mean() == pytest.approx(0.1, abs=0.035)
    assert flat[inside[0] & ~lump].std() < 0.02
