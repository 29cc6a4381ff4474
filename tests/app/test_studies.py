import shutil

import numpy as np
import pytest
import tifffile
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from deepvct.app.files.acr import AcrDesk
from deepvct.app.files.viewer import ImageViewer
from deepvct.app.window import SCREENS
from driving import activate, choose, click, drag, go, messages, pixels, settle, until
from studies import STUDIES, acr_image
from trials import deepvct


@pytest.mark.parametrize(
    "template", [pytest.param(each, marks=[pytest.mark.full] * (each != "lesion-ct")) for each in STUDIES]
)
def test_a_study_is_reviewed_and_its_trial_shows_in_every_designer(template, new_window, study_run):
    window, run = new_window(), study_run(template)
    window.open_path(run.folder)
    settle(window)
    review = window.current.study
    first = review.cases.current
    QTest.keyClick(review.cases.table, Qt.Key.Key_N)
    settle(window)
    wanted = run.views(review.cases.current, run.cases["model"].iloc[0])
    assert review.cases.current != first
    assert np.array_equal(review.views.shown[0].grey.data, wanted[0].grey.data)
    assert pixels(review.views).std() > 10
    for box in (review.model, review.chart, review.listing):
        for index in range(box.count()):
            choose(box, box.itemText(index))
    for name in SCREENS:
        go(window, name)
        settle(window)
        assert (window.width(), window.height(), messages()) == (1366, 700, [])


def test_a_click_segments_a_lesion_of_a_scan(new_window, study_run):
    window = new_window()
    window.open_path(study_run("lesion-ct").folder)
    settle(window)
    click(window.current, "Open in the viewer")
    until(lambda: window.findChild(ImageViewer))
    settle(window)
    viewer = window.findChild(ImageViewer)
    click(viewer, "A click segments a lesion")
    grid = viewer._opened.volume.grid
    viewer.link.move(middle := grid.low_mm + grid.size_mm * (1 / 8, 0.5, 0.5))
    drag(viewer.views[0].glass, viewer.views[0].pixel_at(middle))
    settle(window)
    assert "irregularity" in viewer.lesion.text()
    assert (np.abs(pixels(viewer.views[0]) - (213, 94, 0)).max(axis=2) < 45).sum() > 50


def test_a_click_places_a_mass_in_the_phantom(window):
    screen = go(window, "Phantom")
    settle(window)
    choose(screen.placing, "places a mass")
    place = screen.link.cursor.copy()
    drag(screen.views[0].glass, screen.views[0].pixel_at(place))
    settle(window)
    assert window.document.value("phantom.masses.at_mm") == [pytest.approx(place[::-1], abs=0.6)]
    assert messages() == []


@pytest.mark.full
def test_a_reader_scores_the_queue_by_keyboard(new_window, study_run, tmp_path):
    (tmp_path / "site").mkdir()
    noisy = acr_image(140) * np.random.default_rng(0).normal(1, 0.05, acr_image(140).shape).astype(np.float32)
    tifffile.imwrite(tmp_path / "site" / "2026-03-02.tif", noisy)
    shutil.copy(tmp_path / "site" / "2026-03-02.tif", tmp_path / "site" / "2026-04-02.tif")
    assert (
        deepvct("acr", tmp_path / "site", "--model", study_run("acr").folder, "--out", tmp_path / "out").returncode == 0
    )
    window = new_window()
    window.open_path(tmp_path / "out")
    until(lambda: window.findChild(AcrDesk))
    desk = window.findChild(AcrDesk)
    activate(desk)
    assert desk.table.rowCount() == 2
    QTest.keyClicks(desk, "1111501110011100")
    QTest.keyClick(desk, Qt.Key.Key_Return)
    until(lambda: desk.table.rowCount() == 1)
    settle(window)
    assert [desk.found["images"][0][name] for name in ("verdict", "fibre", "specks", "mass")] == ["pass", 4.5, 3, 3]
    assert "2026-03-02" in (tmp_path / "out" / "readers.csv").read_text()
