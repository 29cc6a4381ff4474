import inspect
import json
import shutil

import numpy as np
import pytest

from deepvct import engine
from deepvct.app.files.tools import TOOLS
from dicoms import PLANTED, write_segmentation, write_series
from driving import (
    answering,
    choose,
    click,
    dialog,
    field,
    go,
    pixels,
    settle,
    type_into,
    until,
    use_tool,
)


def test_a_dicom_folder_opens_unmirrored_with_its_sides_named(new_window, tmp_path):
    voxels = np.zeros((3, 40, 60), np.uint16)
    voxels[:, :10, 40:] = 1000
    window = new_window()
    window.open_path(write_series(tmp_path / "series", voxels, (2, 0.5, 0.5)))
    viewer = dialog(window, "series")
    settle(window)
    shown = pixels(viewer.views[0])
    rows, columns = np.nonzero(shown.min(axis=2) > 250)
    assert np.median(rows) < 0.45 * len(shown)
    assert np.median(columns) > 0.7 * shown.shape[1]
    assert (viewer.views[0].facing.right_edge, viewer.views[0].facing.top_edge) == ("left", "anterior")
    viewer.link.move(np.array([2, 19.5, 25]))
    assert viewer.probe.text() == "[1, 0, 50]   1000"
    assert "spacing mm: 2, 0.5, 0.5" in viewer.metadata.text()
    assert not any(word in viewer.metadata.text() for word in PLANTED)


@pytest.mark.full
def test_a_run_is_exported_given_a_model_and_compared(new_window, plain_run, tmp_path):
    run, window = shutil.copytree(plain_run.folder, tmp_path / "run"), new_window()
    window.open_path(run)
    settle(window)
    use_tool(window, "export", out=tmp_path / "out", cases="test")
    assert json.loads((window.queue.jobs[0].folder / "result.json").read_text())["cases"] == 4
    use_tool(window, "add_model", path=tmp_path / "out/masks", name="perfect")
    click(window.current, "Open results")
    settle(window)
    review = window.current.page
    review.charts.setCurrentIndex(2)
    choose(review.charts.analysed, "Errors by depth")
    settle(window)
    errors = review.charts.analysis.table.groupby("series")["Voxels labelled wrongly, %"].max()
    assert errors["perfect"] == 0 < errors["threshold"]
    click(review, "Comparisons")
    compared = dialog(window, "Comparisons")
    settle(window)
    wanted = engine.open_run(run).compare("dice").iloc[0]
    assert compared.tables[0].item(0, 2).text().startswith(f"{wanted['difference']:+.3f}")
    choose(compared.by, "phantom.dense_fraction")
    settle(window)
    assert compared.tables[0].horizontalHeaderItem(1).text() == "0.2"
    answering(lambda: click(compared, "Save as CSV…"), tmp_path / "split.csv")
    settle(window)
    assert "Kruskal-Wallis" in (tmp_path / "split.csv").read_text()


def test_a_trials_code_runs_only_once_the_user_agrees(window, tmp_path):
    (tmp_path / "mine.py").write_text("def predict(image):\n    return image > 0.06\n")
    screen = go(window, "Trial")
    window.document.set("models", {"mine": {"kind": "python"}})
    settle(window)
    type_into(field(window, "models.mine.path").text, "mine.py")
    settle(window)
    answering(lambda: click(screen, "Run the trial"), "Cancel")
    assert window.queue.jobs == []
    answering(lambda: click(screen, "Run the trial"), "Run this code")
    assert window.queue.jobs[0].request["allow_code"]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    window.document.save(elsewhere / "trial.yaml")
    assert engine.load_trial(elsewhere / "trial.yaml").code_files() == [str(tmp_path / "mine.py")]


@pytest.mark.parametrize("name", TOOLS)
def test_each_tool_asks_for_arguments_that_its_function_has(name):
    parameters = inspect.signature(getattr(engine, name)).parameters
    required = {key for key, each in parameters.items() if each.default is each.empty}
    required -= {"trial"}  # It is the one that is open.
    assert required <= {each.argument for each in TOOLS[name].questions if not each.hint} <= set(parameters)
    assert {each.argument for each in TOOLS[name].questions} <= set(parameters)


def test_a_phantom_that_states_no_spacing_is_asked_for_it(window, tmp_path):
    np.save(path := tmp_path / "block.npy", np.ones((20, 30, 20), np.uint8))
    go(window, "Phantom").import_file(path)
    importer = dialog(window, "Labels of")
    choose(importer.table.cellWidget(0, 2), "adipose")
    assert not importer.use.isEnabled()
    importer.spacing.setText("2, 1, 1")
    click(importer, "Use this phantom")
    settle(window)
    assert window.current.views[0].picture.grid.size_mm.tolist() == [40, 30, 20]


def test_a_segment_is_chosen_by_name_and_shown_where_it_lies(new_window, tmp_path):
    masks = np.zeros((5, 40, 60, 2), np.uint8)
    masks[2, :10, 40:, 0] = masks[1:4, 20:30, 5:15, 1] = 1
    folder = write_series(tmp_path / "series", 1000 * masks.sum(axis=-1, dtype=np.uint16), (2, 0.5, 0.5))
    path = write_segmentation(tmp_path / "seg.dcm", [folder / f"IM{5 - k}" for k in range(5)], masks, ["Cyst", "Mass"])
    window = new_window()
    window.open_path(folder)
    viewer = dialog(window, "series")
    answering(lambda: click(viewer, "Show a mask…"), path)
    until(lambda: "200 voxels" in viewer.lesion.text())
    choose(viewer.labels, "2: Mass")
    until(lambda: "300 voxels" in viewer.lesion.text())
    picture = viewer.views[0].picture
    assert (picture.grey.data[picture.overlay.data > 0] == 1000).all()
