"""The marker is red, green and blue balls at +x, +y and +z of a white one: no mirror image can be turned into it."""

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt
from scipy import ndimage

from deepvct import engine
from deepvct.app.viewers.link import Link, Picture, palette
from deepvct.app.viewers.scene import Scene
from deepvct.app.viewers.slices import FROM_NIPPLE, FROM_SIDE, FROM_TUBE, SliceView
from deepvct.app.viewers.volumes import VolumeView
from deepvct.engine.volume import Grid, Volume
from driving import activate, drag, pixels, until

GRID = Grid.from_corner((30, 80, 50), (2, 1, 1.5), (0, -40, 0))
WHITE = np.array([21, -9.5, 24.75])
BALLS = {"red": (0, 0, 30), "lime": (0, 30, 0), "blue": (24, 0, 0)}


def marker():
    places = np.stack(np.meshgrid(*map(GRID.centres_mm, range(3)), indexing="ij"), axis=-1)
    offsets = [(0, 0, 0), *BALLS.values()]
    labels = sum(
        index * (np.linalg.norm(places - WHITE - offset, axis=-1) < 6) for index, offset in enumerate(offsets, 1)
    )
    return Picture(overlay=Volume(labels.astype(np.uint8), GRID), colours=palette([None, "white", *BALLS]))


def where(view, channel):
    """The (right, down) middle of what has this pure colour."""
    image = pixels(view)
    found = (image[..., channel] > 90) & (np.delete(image, channel, axis=2).max(axis=2) < 0.6 * image[..., channel])
    return np.array(ndimage.center_of_mass(found)[::-1]) + 0.5 if found.sum() > 20 else None


def shown(qtbot, view):
    qtbot.addWidget(view)
    view.resize(500, 400)
    view.show()
    activate(view)
    until(lambda: True)
    return view


@pytest.mark.parametrize(("facing", "rightward", "upward"), [(FROM_TUBE, 0, 1), (FROM_SIDE, 0, 2), (FROM_NIPPLE, 1, 2)])
def test_a_slice_is_never_mirrored_and_keeps_its_proportions(qtbot, facing, rightward, upward):
    view = shown(qtbot, SliceView(link := Link(None), facing))
    view.display(marker())
    link.move(WHITE)
    white, lengths = np.array(view.pixel_at(WHITE).toTuple()), np.sum(list(BALLS.values()), axis=1)
    assert where(view, rightward) - white == pytest.approx([lengths[rightward] * view.pixels_a_mm, 0], abs=1.5)
    assert where(view, upward) - white == pytest.approx([0, -lengths[upward] * view.pixels_a_mm], abs=1.5)


@pytest.mark.parametrize(
    ("direction", "up", "rightward", "upward"),
    [((-1, 0, 0), (0, 1, 0), 0, 1), ((0, 1, 0), (1, 0, 0), 0, 2), ((0, 0, -1), (1, 0, 0), 1, 2)],
)
def test_the_3d_view_is_never_mirrored(qtbot, direction, up, rightward, upward):
    view = shown(qtbot, VolumeView(Link(None)))
    view.look(direction, up)
    view.display(marker())
    nearest = 3 - rightward - upward
    right, top = where(view, rightward), where(view, upward)
    assert right[0] > top[0] + 50
    assert top[1] < right[1] - 50
    # The third ball stands before the white one or behind it, as a right-handed frame has it.
    assert (where(view, nearest) is not None) == (sum(direction) < 0)


def test_the_scanner_is_never_mirrored(qtbot):
    scene = shown(qtbot, Scene())
    scene.display(engine.load_system("ngt-t"), Volume(np.zeros((2, *GRID.shape), np.float32), GRID))
    scene.look((0, 0, 1), (0, 1, 0))
    first, middle, last, stem = (scene.pixel_of(scene.sources[view]) for view in (0, 4, 8, 14))
    assert last.y() < middle.y() < first.y()
    assert stem.x() > middle.x() + 20
    until(lambda: True)
    image = pixels(scene)
    for place in (last, stem):
        red, _, blue = image[round(place.y()), round(place.x())]
        assert red > blue + 60


def test_fine_and_coarse_layers_share_their_edges_and_a_click_lands_where_it_was_made(qtbot):
    fine, coarse = (Grid.from_corner((1, side, side), (1, 16 / side, 16 / side), (0, -8, 0)) for side in (160, 20))
    grey, truth = np.zeros(fine.shape, np.float32), np.zeros(coarse.shape, np.uint8)
    grey[:, 96:128, 24:64] = truth[:, 12:16, 3:8] = 1
    view = shown(qtbot, SliceView(link := Link(None)))
    view.display(Picture(Volume(grey, fine), Volume(truth, coarse), palette([None, "red"])))
    covered = pixels(view)
    link.set_overlay(False, False)
    red, white = (covered == (255, 0, 0)).all(axis=2), (pixels(view) == 255).all(axis=2)
    box = ndimage.find_objects(red.astype(int))[0]
    assert white[box].mean() > 0.98
    assert white.sum() == pytest.approx(red.sum(), rel=0.02)
    drag(view.glass, QPointF(box[1].start, box[0].stop))
    assert link.cursor[1:] == pytest.approx((1.6, 2.4), abs=0.06)
    drag(view.glass, QPointF(100, 100), QPointF(160, 100), button=Qt.MouseButton.RightButton)
    assert link.window[0] < 0 < 1 < link.window[1]
