import sys

import numpy as np
import psutil
import pytest
import SimpleITK as sitk
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QApplication

from deepvct.app.main import show_errors_in_the_window
from deepvct.app.phantom.importer import Importer
from driving import answering, choose, click, field, go, menu_of, messages, settle, trigger, type_into, until


def drop(window, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    window.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    )


def test_a_job_whose_process_dies_says_so_and_the_queue_goes_on(window, new_window):
    for _ in range(2):
        trigger(menu_of(window, "Run"), "Run the trial")
    first, second = window.queue.jobs
    until(lambda: first.update is not None)
    psutil.Process(window.queue.process.processId()).kill()
    until(lambda: second.state == "running")
    assert (first.state, first.folder != second.folder) == ("interrupted", True)
    (box,) = messages()
    assert "signal 9" in box.text()
    click(box, "Copy details")
    assert "Started in" in QApplication.clipboard().text()
    answering(window.close, "Cancel")
    assert second.state == "running"
    answering(window.close, "Stop it and quit")
    assert second.state == "interrupted"


def test_a_helper_that_dies_is_started_again(window):
    phantom, helper = go(window, "Phantom"), window.helpers["quick"]
    settle(window)
    psutil.Process(helper.process.pid).suspend()
    window.document.set_subject(1)
    until(lambda: not helper._waiting)
    with helper._wake:
        helper.process.kill()
    until(phantom.error.isVisible)
    assert "ended unexpectedly" in phantom.error.text()
    type_into(field(window, "phantom.compression").text, "0")
    settle(window)
    assert phantom.preview["measures"]["thickness_mm"] == 75
    assert not phantom.error.isVisible()


def test_a_wrong_file_is_a_message_and_loses_nothing(window, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    show_errors_in_the_window()
    before = window.document.text
    (tmp_path / "broken.yaml").write_text("seed: [")
    (tmp_path / "notes.txt").write_text("no volume")
    for count, path in enumerate((tmp_path / "broken.yaml", tmp_path, tmp_path / "notes.txt"), 1):
        drop(window, path)
        until(lambda count=count: len(messages()) == count)
        assert any(str(path) in box.text() for box in messages())
    assert window.document.text == before


@pytest.mark.full
def test_a_dropped_phantom_gets_its_materials_and_is_imaged(window, tmp_path):
    labels = np.full((20, 60, 40), 3, np.uint8)
    labels[5:15, 20:40, 10:20] = 9
    sitk.WriteImage(sitk.GetImageFromArray(labels), str(tmp_path / "block.nii.gz"))
    drop(window, tmp_path / "block.nii.gz")
    until(lambda: window.findChild(Importer) is not None)
    importer = window.findChild(Importer)
    assert not importer.use.isEnabled()
    choose(importer.table.cellWidget(0, 2), "adipose")
    choose(importer.table.cellWidget(1, 2), "gland")
    click(importer, "Use this phantom")
    settle(window)
    assert window.current.preview["measures"]["dense_share"] == 2000 / 48000
    click(window.current, "Image it…")
    until(lambda: not window.queue.is_busy)
    (job,) = window.queue.jobs
    assert job.state == "finished", job.log
    assert (job.folder / "reconstruction.nii.gz").is_file()
