import subprocess
import sys

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from deepvct import engine, resources
from deepvct.app.forms.notation import to_text, to_value
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.phantoms.generation import PhantomSpec
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.trial.settings import settings_of
from driving import answering, choose, click, field, go, menu_of, settle, trigger, type_into, until
from trials import TINY


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0.5", 0.5),
        ("0,5", 0.5),
        ("1e-3", 0.001),
        ("1,000", "1,000"),
        ("0.1, 0.2,", {"one_of": [0.1, 0.2]}),
        ("1,2,3", {"one_of": [1, 2, 3]}),
        ("0,1; 0,2", {"one_of": [0.1, 0.2]}),
        ("0.1 to 0.5", {"between": [0.1, 0.5]}),
        ("ML, CC", {"one_of": ["ML", "CC"]}),
        ("[", "["),
        ("", None),
    ],
)
def test_values_are_read_as_people_type_them(text, value):
    assert to_value(text, is_list=False, can_draw=True) == value
    assert to_value(to_text(value), is_list=False, can_draw=True) == value


def test_an_error_shows_at_its_field_and_undo_takes_it_back(window):
    go(window, "Phantom")
    volume = field(window, "phantom.volume_ml")
    volume.text.selectAll()
    QTest.keyClicks(volume.text, "-")
    until(volume.error.isVisible)
    QTest.keyClicks(volume.text, "5")
    until(lambda: "50, but is -5" in volume.error.text())
    assert not go(window, "Trial").run.isEnabled()
    go(window, "Phantom")
    QTest.keyClick(volume.text, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert (window.document.text, volume.text.text(), volume.error.isVisible()) == (TINY, "250", False)
    trigger(menu_of(window, "Edit"), "Redo")
    assert volume.text.text() == "-5"


def test_a_saved_trial_keeps_its_comments_and_means_what_the_window_showed(window, tmp_path):
    go(window, "Phantom")
    type_into(field(window, "phantom.compartments").text, "50 to 80")
    choose(field(window, "phantom.view").choice, "CC")
    trial = go(window, "Trial")
    choose(trial.factors.adder, "physics.scatter")
    trigger(trial.models.adder.menu(), "unet")
    type_into(field(window, "models.unet-2.steps").text, "4")
    trigger(menu_of(window, "Edit"), "Copy as Python")
    answering(window.close, "Cancel")
    answering(window.close, "Save")
    text, saved = (tmp_path / "tiny.yaml").read_text(), engine.load_trial(tmp_path / "tiny.yaml")
    assert "# kept as written" in text
    assert "# few, so that they are large" in text
    assert (saved.phantom["compartments"], saved.phantom["view"]) == ({"between": [50, 80]}, "CC")
    assert (list(saved.arms()), saved.models["unet-2"].steps) == (["scatter=true", "scatter=false"], 4)
    exec(QApplication.clipboard().text().partition("run = ")[0], names := {})
    assert names["trial"] == saved


def test_every_setting_has_a_field_and_every_preset_a_scene(window, tmp_path):
    screens = {"Phantom": {"phantom": PhantomSpec}, "Trial": {"reconstruction": Reconstruction}}
    screens["Acquisition"] = {"system": System, "exposure": Exposure, "physics": Physics}
    for screen, sections in screens.items():
        go(window, screen)
        keys = [each.key for name, kind in sections.items() for each in settings_of(kind, name)]
        assert [key for key in keys if field(window, key) is None] == ["system.name"] * (screen == "Acquisition")
    acquisition = window.current
    for name, views in zip(resources.catalogue("systems"), (500, 1, 9, 1, 15, 15, 15, 1, 25), strict=True):
        choose(acquisition.preset, name)
        until(lambda: not window.helpers["quick"].is_waiting("scene"))
        assert len(acquisition.scene.sources) == acquisition.sources.table.rowCount() == views
    choose(field(window, "system.grid").choice, "fitted")
    acquisition.sources.table.item(0, 2).setText("640")
    answering(lambda: click(acquisition, "Save…"), tmp_path / "mine.yaml")
    system = engine.load_system(tmp_path / "mine.yaml")
    assert (system.name, system.grid.ratio, system.path.xyz_mm[0][2], system.tube.filter) == ("mine", 5, 640, "Rh")
    type_into(field(window, "system.support_height_mm").text, "300")
    settle(window)
    assert "outside the beam" in acquisition.remarks.text()


def test_a_group_that_the_cohort_draws_whole_is_edited_set_by_set(new_window):
    window = new_window()
    click(window.current.cards["density"], "Design")
    type_into(field(window, "phantom.shape.max_ratio").text, "3, 5")
    assert [(each["min_speed"], each["max_ratio"]) for each in window.document.trial.phantom["shape"]["one_of"]] == [
        (0.1, 3),
        (0.01, 5),
    ]
    type_into(field(window, "phantom.shape.max_ratio").text, "2 to 4")
    assert window.document.trial.phantom["shape"]["max_ratio"] == {"between": [2, 4]}
    assert window.document.trial.phantom["shape"]["min_speed"] == {"one_of": [0.1, 0.01]}


def test_unsaved_work_is_offered_again_after_a_kill(new_window, tmp_path):
    (path := tmp_path / "tiny.yaml").write_text(TINY)
    script = f"""
import os, pathlib, signal
from deepvct.app.main import make_application
application = make_application()
from deepvct.app.menus import make_window
window = make_window()
window.open_path(pathlib.Path({str(path)!r}))
window.document.set("seed", 77)
window.run_trial()
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-P", "-c", script]).returncode == -9
    window = new_window()
    assert [job.state for job in window.queue.jobs] == ["interrupted"]
    click(window.current, "Restore")
    assert (window.document.trial.seed, window.document.path, window.document.is_modified) == (77, path, True)
    assert path.read_text() == TINY
    settle(window)


def test_a_setting_without_effect_is_greyed_or_refused_and_a_doubt_is_shown(window):
    screen = go(window, "Trial")
    until(lambda: screen.plan)
    assert "models.unet.seeds" in screen.remarks.text()
    iterations = field(window, "reconstruction.iterations")
    assert (iterations.isEnabled(), "method is fbp" in iterations.toolTip()) == (False, True)
    choose(field(window, "reconstruction.method").choice, "iterative")
    type_into(iterations.text, "3")
    choose(field(window, "reconstruction.method").choice, "fbp")
    assert ("no effect" in iterations.error.text(), screen.run.isEnabled()) == (True, False)
    trigger(iterations.menu, "Reset it")
    assert screen.run.isEnabled()
