import subprocess
import sys

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QLabel, QScrollArea

from deepvct.app.window import SCREENS
from deepvct.engine.tasks.findings import OUTCOME_COLOURS
from driving import choose, click, go, menu_of, messages, pixels, settle, trigger, until


@pytest.fixture
def reviewing(new_window, finished_run):
    window = new_window()
    window.open_path(finished_run.folder)
    settle(window)
    return window


def test_a_run_is_examined_in_every_view(reviewing, finished_run):
    review, panels = reviewing.current.page, reviewing.current.page.panels
    choose(review.model, "threshold, mgd_mgy=2")
    choose(review.other, "position-prior, mgd_mgy=0.01")
    settle(reviewing)
    case, compared = review.cases.current, panels.shown

    click(review, "Largest error")
    settle(reviewing)
    assert any(f"{kind}, p = " in panels.probe.text() for kind in ("FP", "FN"))
    assert len({pane.slices.pixel_at(panels.link.cursor).toPoint().y() for pane in panels.panes}) == 1

    def shows_errors():
        colour = QColor(OUTCOME_COLOURS["FP"]).getRgb()[:3]
        return (np.abs(pixels(panels.panes[1]) - colour).max(axis=2) < 45).sum() > 100

    for mode in ("From the side", "From the nipple", "In 3D", "From the tube"):
        choose(panels.mode, mode)
        settle(reviewing)
        assert shows_errors(), mode
    QTest.keyClick(review.cases.table, Qt.Key.Key_O)
    assert not shows_errors()
    choose(panels.mode, "Projections")
    until(lambda: panels.cine.link.cursor[0] == 4)
    until(lambda: panels.cine.link.cursor[0] == 0)

    review.charts.setCurrentIndex(1)
    settle(reviewing)
    boxes = review.charts.boxes
    choose(review.charts.plotted, "Jaccard")
    axis = boxes.getAxis("left")
    assert axis.autoSIPrefixScale * axis.scale == 1
    dot = max(boxes.dots.points(), key=lambda dot: dot.pos().y())
    place = boxes.mapFromScene(boxes.getViewBox().mapViewToScene(dot.pos()))
    QTest.mouseClick(boxes.viewport(), Qt.MouseButton.LeftButton, pos=place)
    settle(reviewing)
    row = finished_run.cases.loc[dot.data()]
    assert (review.cases.current, review.chosen[0]) == (row["case"], (row["arm"], row["model"], 0))
    assert messages() == []
    assert not {"torch", "cupy"} & set(sys.modules)
    for shown, arm in zip(compared, ("mgd_mgy=2", "mgd_mgy=0.01"), strict=True):
        assert np.array_equal(shown.error_map.image.data, finished_run.sample(case, arm)["image"].data)


@pytest.mark.parametrize("theme", ["Dark", "Light"])
def test_nothing_is_clipped_on_a_small_screen(reviewing, theme):
    trigger(menu_of(reviewing, "View"), theme)
    for name in SCREENS:
        screen = go(reviewing, name)
        settle(reviewing)
        assert (reviewing.width(), reviewing.height()) == (1366, 700)
        assert not [area for area in screen.findChildren(QScrollArea) if area.horizontalScrollBar().isVisible()]
        for part in (*screen.findChildren(QAbstractButton), *screen.findChildren(QLabel)):
            if part.isVisible() and part.text() and not (isinstance(part, QLabel) and part.wordWrap()):
                assert part.width() >= part.minimumSizeHint().width(), (name, part.text())


def test_the_program_opens_a_run_under_its_own_name(finished_run):
    with subprocess.Popen([sys.executable, "-P", "-m", "deepvct.app.main", finished_run.folder]) as program:
        try:
            found = subprocess.run(
                ["xdotool", "search", "--sync", "--name", "^Tiny - DeepVCT$"], timeout=120, capture_output=True
            )
        finally:
            program.kill()
    assert found.returncode == 0
