"""The image quality panel, and the other ways into measuring a scanner."""

import json

import numpy as np
import pytest
from scipy import special

from driving import answering, choose, click, field, go, type_into, until, use_tool


def open_panel(window):
    screen = go(window, "Acquisition")
    screen.tabs.setCurrentWidget(screen.quality)
    return screen.quality


def figure(panel, name):
    return next(iter(panel.results.values()))[name]


def test_the_curves_follow_an_edit_and_a_second_system_stands_beside_them(window):
    panel = open_panel(window)
    until(lambda: figure(panel, "mtf50_per_mm"))
    coarse = figure(panel, "mtf50_per_mm")
    assert coarse == pytest.approx(0.6 / 1.12, rel=0.05)  # The trial's pixels are so large that they alone blur.
    window.document.set("system.detector.binning", 4)
    until(lambda: (figure(panel, "mtf50_per_mm") or 0) > 1.8 * coarse)
    choose(panel.others[0], "ge-2d")
    until(lambda: panel.results["ge-2d"]["dqe_peak"])
    assert list(panel.plots["dqe"].table["series"].unique()) == ["hologic-dimensions (edited)", "ge-2d"]
    assert (panel.plots["dqe"].isVisible(), panel.table.columnCount()) == (True, 3)


def test_a_units_exposure_table_sets_the_previews_technique(window, tmp_path):
    (path := tmp_path / "unit.csv").write_text("Thickness (mm);kV;Target/filter;mAs\n20;27;W/Ag;50\n")
    screen = go(window, "Acquisition")
    answering(lambda: click(screen, "Exposure table…"), path)
    until(lambda: screen.preview and screen.preview["exposure"]["kvp"] == 27)
    assert window.document.trial.system.aec.table[0].filter == "Ag"


@pytest.mark.full
def test_the_finished_panel_saves_its_report(window, tmp_path):
    panel = open_panel(window)
    type_into(field(window, "exposure.mgd_mgy").text, "2")
    until(lambda: panel.is_complete and figure(panel, "mgd_mgy") == pytest.approx(2))
    answering(lambda: click(panel, "Save the report…"), tmp_path / "quality.html")
    until((tmp_path / "quality.html").is_file)
    assert "exposure.mgd_mgy is 2" in (tmp_path / "quality.html").read_text(encoding="utf-8")


@pytest.mark.full
def test_the_tool_measures_the_users_edge(window, tmp_path):
    y, x = np.indices((200, 200)) - 100
    np.save(tmp_path / "edge.npy", special.ndtr(x + 0.04 * y))
    use_tool(window, "measure_quality", edge=tmp_path / "edge.npy", spacing_mm="0,1", out=tmp_path / "out")
    assert json.loads((tmp_path / "out" / "quality.json").read_text())["mtf50_per_mm"] == pytest.approx(1.874, rel=0.01)
