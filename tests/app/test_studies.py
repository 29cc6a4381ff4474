import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from deepvct import engine
from deepvct.app.files.acr import AcrDesk
from deepvct.app.files.viewer import ImageViewer
from deepvct.app.window import SCREENS
from driving import activate, choose, click, drag, go, messages, pixels, settle, until, use_tool
from studies import CHANCE, CONSTANT, PERFECT, acr_image, stored_acr_model, stored_run, truth_in, values
from trials import deepvct


def brightness(image):
    return 1 / (1 + np.exp((image.mean() - image) / image.std()))


def opened(new_window, folder):
    window = new_window()
    window.open_path(folder)
    settle(window)
    return window, window.current.page


@pytest.mark.parametrize("task", PERFECT)
def test_every_task_is_reviewed_on_the_one_page(task, new_window, tmp_path):
    """The runs are the release's, which take no time to make."""
    run = engine.open_run(stored_run(task, tmp_path))
    window, review = opened(new_window, run.folder)
    first = review.cases.current
    QTest.keyClick(review.cases.table, Qt.Key.Key_N)
    settle(window)
    place = (review.cases.current, *review.panels.link.cursor)
    assert (place[0] != first) == (review.cases.table.model().rowCount() > 1)
    assert pixels(review.panels.panes[0]).std() > 10
    for box in (review.model, review.other):
        for index in range(box.count()):
            choose(box, box.itemText(index))
            settle(window)
            assert (review.cases.current, *review.panels.link.cursor) == place
    for tab in range(review.charts.count()):
        review.charts.setCurrentIndex(tab)
    for box in (review.charts.analysed, review.charts.listing, review.charts.plotted, review.panels.mode):
        for index in range(box.count()):
            choose(box, box.itemText(index))
            settle(window)
    assert (window.width(), window.height(), messages()) == (1366, 700, [])


@pytest.mark.parametrize(
    "task", ["lesion-ct", *(pytest.param(task, marks=pytest.mark.full) for task in ("risk-map", "lesion-roi"))]
)
def test_a_segmentation_has_its_errors_worst_first_and_a_threshold_that_moves(task, new_window, study_run, tmp_path):
    run = engine.open_run(shutil.copytree(study_run(task).folder, tmp_path / "run"))
    run = engine.run(run.trial, run.folder, 1, "cpu", models={"bright": brightness})
    window, review = opened(new_window, run.folder)
    choose(review.model, "bright")
    settle(window)
    review.cases.table.selectRow(0)
    settle(window)
    review.exports()["cases.csv"](tmp_path / "listed.csv")
    listed = pd.read_csv(tmp_path / "listed.csv")
    assert listed.iloc[:, list(listed).index("threshold") + 1].is_monotonic_increasing
    assert ("lesion" in listed) == (task != "risk-map")
    place, counted = review.cases.current, []
    for threshold in (0.2, 0.8):
        review.charts.roc.dragged.emit(threshold)
        counted.append(
            {
                name: int(text.text().split()[1].replace(",", ""))
                for name, text in review.panels.legend.texts.items()
                if name in ("TP", "FP", "FN")
            }
        )
    low, high = counted
    assert (low["TP"] + low["FN"], low["FP"] > high["FP"]) == (high["TP"] + high["FN"], True)
    click(review, "Largest error")
    settle(window)
    assert any(f"{kind}, p = " in review.panels.probe.text() for kind in ("FP", "FN"))
    assert review.classes.isVisible() == (task == "risk-map")
    if task == "risk-map":
        choose(review.classes, "dense")
        settle(window)
        (truth,) = run.trial.task.truth(run.sample(place))
        assert review.panels.shown[0].error_map.truth.sum() == (truth == 2).sum()
    choose(review.other, review.other.itemText(1))
    choose(review.panels.mode, "In 3D")
    settle(window)
    assert (review.cases.current, len(review.panels.shown), messages()) == (place, 2, [])


@pytest.mark.full
@pytest.mark.parametrize("task", PERFECT)
def test_the_exported_truth_scores_perfectly_in_the_window_and_a_constant_at_chance(
    task, new_window, plain_run, study_run, tmp_path
):
    folder = shutil.copytree((plain_run if task == "density" else study_run(task)).folder, tmp_path / "run")
    window, review = opened(new_window, folder)
    (tmp_path / "constant.py").write_text(CONSTANT[task])
    use_tool(window, "export", out=tmp_path / "out")
    use_tool(window, "add_model", path=truth_in(tmp_path / "out", task), name="truth")
    use_tool(window, "add_model", "Run this code", path=tmp_path / "constant.py")
    summary = engine.open_run(folder).summary
    assert values(summary, "truth", PERFECT[task]) == {metric: {1} for metric in PERFECT[task]}
    assert values(summary, "constant", CHANCE[task]) == {metric: {value} for metric, value in CHANCE[task].items()}
    for name in SCREENS:
        go(window, name)
        settle(window)
        assert (window.width(), window.height(), messages()) == (1366, 700, [])
    for name in ("truth", "constant"):
        choose(review.model, next(title for title, choice in review.results.choices().items() if choice[1] == name))
        settle(window)
        assert (len(review.panels.shown), messages()) == (1, [])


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
    assert [desk.results["images"][0][name] for name in ("verdict", "fibre", "specks", "mass")] == ["pass", 4.5, 3, 3]
    assert "2026-03-02" in (tmp_path / "out" / "readers.csv").read_text()


@pytest.mark.full
def test_a_reader_scores_the_digital_phantoms_18_objects(new_window, tmp_path):
    tifffile.imwrite(image := tmp_path / "2026-03-02.tif", acr_image(140, "acr-digital"))
    engine.acr(image, stored_acr_model(tmp_path, "acr-digital"), tmp_path / "out", device="cpu")
    window = new_window()
    window.open_path(tmp_path / "out")
    until(lambda: window.findChild(AcrDesk))
    desk = window.findChild(AcrDesk)
    activate(desk)
    QTest.keyClicks(desk, "115000111000111115")
    QTest.keyClick(desk, Qt.Key.Key_Return)
    until(lambda: desk.results["images"][0]["scored_by"] == "reader")
    settle(window)
    assert [desk.results["images"][0][name] for name in ("verdict", "fibre", "specks", "mass")] == ["pass", 2.5, 3, 5.5]
