import pandas as pd
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QImage
from PySide6.QtTest import QTest

from deepvct import engine
from driving import (
    answering,
    click,
    drag,
    field,
    go,
    menu_of,
    messages,
    pixels,
    settle,
    trigger,
    type_into,
    until,
)


def test_a_trial_is_designed_run_cancelled_resumed_reviewed_and_exported(window, tmp_path):
    phantom = go(window, "Phantom")
    type_into(field(window, "phantom.volume_ml").text, "300")
    settle(window)
    assert phantom.preview["measures"]["breast_ml"] == pytest.approx(300, rel=0.03)

    acquisition = go(window, "Acquisition")
    settle(window)
    assert acquisition.preview["exposure"]["mgd_mgy"] > 0
    scene, before = acquisition.scene, acquisition.scene.sources.copy()
    scene.look((1, 0, 0))
    start = scene.pixel_of(before[4])
    drag(scene, start, start + QPointF(10, 0), start + QPointF(25, 0))
    moved = window.document.trial.system.path.xyz_mm
    assert moved[4][1] > before[4][1] + 20
    assert [each[::-1] for each in moved[:4]] == pytest.approx(before[:4], abs=0.01)
    assert window.document.history.count() == 2

    trigger(field(window, "exposure.mgd_mgy").menu, "Vary it")
    trial = go(window, "Trial")
    type_into(trial.factors.rows["exposure.mgd_mgy"].levels, "0,5; 2")
    settle(window)
    assert trial.plan["arm_names"] == ["mgd_mgy=0.5", "mgd_mgy=2"]
    trial.folder.setText(str(folder := tmp_path / "run"))
    click(trial, "Run the trial")

    jobs = window.current
    until(lambda: any(folder.glob("store/samples/[0-9a-f]*")))
    click(jobs, "Cancel")
    until(lambda: not window.queue.is_busy)
    assert jobs.job.state == engine.open_run(folder).state == "cancelled"
    click(jobs, "Resume")
    until(lambda: not window.queue.is_busy)
    assert jobs.job.state == "finished", jobs.job.log
    assert {"loss", "validation loss"} == set(next(iter(jobs.job.curves.values())))

    review, run = window.current.page, engine.open_run(folder)
    settle(window)
    rows = run.cases.query("model == 'unet' and arm == 'mgd_mgy=0.5'").set_index("case")
    assert review.cases.current == rows["dice"].idxmin()
    assert run.trial == window.document.trial
    assert not review.warning.isVisible()

    drawn, counted = pixels(review.panels.panes[2]), review.panels.legend.texts["FP"].text()
    roc = review.charts.roc
    drag(roc.viewport(), QPointF(roc.mapFromScene(roc.getViewBox().mapViewToScene(QPointF(0.1, 0.2)))))
    assert review.threshold > rows["threshold"].iloc[0]
    assert review.panels.legend.texts["FP"].text() != counted
    assert (pixels(review.panels.panes[2]) != drawn).any()
    click(review, "Reset")

    click(review, "Flag this case")
    QTest.keyClicks(review.cases.note, "=edge <b>")
    noted = review.cases.current
    QTest.keyClick(review.cases.table, Qt.Key.Key_Down)
    settle(window)
    assert review.cases.current != noted
    assert run.notes == {noted: {"flagged": True, "note": "=edge <b>"}}

    for name in (f"{review.cases.current}.png", "roc.png", "cases.csv"):
        answering(lambda name=name: trigger(menu_of(window, "Export"), name), tmp_path / name)
    assert QImage(tmp_path / f"{review.cases.current}.png").width() > 500
    assert pd.read_csv(tmp_path / "roc.png.csv")["tpr"].max() == 1
    exported = pd.read_csv(tmp_path / "cases.csv").set_index("case")
    assert exported["dice"].to_dict() == pytest.approx(rows["dice"].to_dict())
    assert exported["note"][noted] == "'=edge <b>"

    go(window, "Trial")
    type_into(field(window, "seed").text, "5")
    assert "Out of date" in go(window, "Review").page.warning.text()
    assert messages() == []
