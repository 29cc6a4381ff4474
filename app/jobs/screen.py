"""The queue, and the curves and the log of the chosen job."""

from collections.abc import Callable, Mapping

import numpy as np
from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHeaderView, QPlainTextEdit, QProgressBar, QTableWidget, QTableWidgetItem

from deepvct.app import dialogs
from deepvct.app.jobs.queue import STOPPED, Job, Queue
from deepvct.app.viewers.plots import Plot
from deepvct.app.widgets import (
    Export,
    Screen,
    as_list,
    button,
    column,
    combo,
    holder,
    label,
    refill,
    row,
    show_text,
    splitter,
)
from deepvct.engine.trial.files import make_trial

_HEADINGS = ("Job", "State", "Stage", "Progress", "Time left", "Folder")
_PROGRESS = _HEADINGS.index("Progress")
_REFRESH_MS = 250
_MOST_POINTS = 40


class JobsScreen(Screen):
    wants_results = Signal(object)

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self._queue = queue
        self._listed: list[Job] = []
        self._drawn: tuple[object, ...] = ()
        self.table = QTableWidget(0, len(_HEADINGS))
        self.table.setHorizontalHeaderLabels(_HEADINGS)
        as_list(self.table)
        for index, width in enumerate((200, 100, 330, 170, 100)):
            self.table.setColumnWidth(index, width)
        self.table.horizontalHeader().setSectionResizeMode(len(_HEADINGS) - 1, QHeaderView.ResizeMode.Stretch)
        self.table.itemSelectionChanged.connect(self._show_job)
        self.results = button("Open results", self._for_job(self.wants_results.emit), "primary")
        self.table.itemDoubleClicked.connect(lambda _: self.results.click())
        self.cancel = button("Cancel", self._for_job(queue.cancel), tip="What is finished is kept")
        self.resume = button("Resume", self._for_job(self._resume))
        self.remove = button("Remove", self._for_job(queue.remove), tip="From this list; its folder stays")
        self._details = button("Details…", self._for_job(lambda job: dialogs.show_error(*(job.error or ("", "")))))
        self._empty = label("No jobs yet. Start one from a template, or on the Trial screen.", "quiet")
        self.error = label("", "error", wrap=True)
        self.stage = combo([], self._show_job, letters=28)
        self.curves = Plot("Step", "Loss")
        self.log = QPlainTextEdit(readOnly=True)
        actions = row(self.results, self.cancel, self.resume, self.remove, self._details, self._empty, None)
        above = holder(column(actions, self.table, self.error))
        plot = holder(column(row(label("Training", "heading"), None, self.stage), (self.curves, 1)))
        below = splitter("job", (plot, 700), (holder(column(label("Log", "heading"), self.log)), 600))
        self.setLayout(column(splitter("jobs", (above, 250), (below, 450), upright=True), margin=10))
        self._pause = QTimer(self, interval=_REFRESH_MS, singleShot=True)
        self._pause.timeout.connect(self._refresh)
        queue.changed.connect(self._refresh)
        queue.progressed.connect(lambda: self._pause.isActive() or self._pause.start())

    @property
    def job(self) -> Job | None:
        return self._listed[self.table.currentRow()] if 0 <= self.table.currentRow() < len(self._listed) else None

    def select(self, job: Job) -> None:
        self._refresh()
        self.table.selectRow(self._listed.index(job))

    def exports(self) -> Mapping[str, Export]:
        return {"training.png": self.curves.export}

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _for_job(self, action: Callable[[Job], object]) -> Callable[[], object]:
        return lambda: self.job and action(self.job)

    def _resume(self, job: Job) -> None:
        """Opening a run gives no consent to its code, so that is asked for here."""
        if job.kind == "run":
            if not dialogs.consents(self, code := make_trial(job.request["trial"]).code_files()):
                return
            job.request["allow_code"] = bool(code)
        self._queue.resume(job)

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        if self._listed != self._queue.jobs:
            self._listed = list(self._queue.jobs)
            self.table.setRowCount(len(self._listed))
            for place in range(len(self._listed)):
                self.table.setCellWidget(place, _PROGRESS, QProgressBar(format="%v of %m"))
                for index in range(len(_HEADINGS)):
                    self.table.setItem(place, index, QTableWidgetItem())
            self.table.selectRow(len(self._listed) - 1)
        for place, job in enumerate(self._listed):
            update, bar = job.update if job.state != "finished" else None, self.table.cellWidget(place, _PROGRESS)
            left = update.time_left.removesuffix(" left") if update and job.state == "running" else ""
            stage = update.stage if update else "Starting" * (job.state == "running")
            for index, text in enumerate((job.title, job.state, stage, "", left, str(job.folder))):
                if item := self.table.item(place, index):
                    item.setText(text)
            assert isinstance(bar, QProgressBar)
            bar.setRange(0, update.total if update else 1)
            bar.setValue(update.done if update else int(job.state == "finished"))
            bar.setTextVisible(update is not None)
        self._show_job()

    def _show_job(self) -> None:
        job = self.job
        state = job.state if job else ""
        self._empty.setVisible(not self._listed)
        self.results.setEnabled(job is not None and (state == "finished" or (job.folder / "results").is_dir()))
        self.cancel.setEnabled(state in ("waiting", "running"))
        self.resume.setEnabled(state in STOPPED and job is not self._queue.running)
        self.remove.setEnabled(job is not None and job is not self._queue.running)
        self._details.setVisible(bool(job and job.error))
        show_text(self.error, job.error[0][:600] if job and job.error else "")
        if (text := "\n".join(job.log if job else [])) != self.log.toPlainText():
            self.log.setPlainText(text)
            self.log.verticalScrollBar().setValue(self.log.verticalScrollBar().maximum())
        stages = job.curves if job else {}
        if list(stages) != [self.stage.itemText(index) for index in range(self.stage.count())]:
            refill(self.stage, stages, next(reversed(stages), ""))
        self.stage.setVisible(bool(stages))
        figures = stages.get(self.stage.currentText(), {})
        if (drawn := (job, self.stage.currentText(), [len(points) for points in figures.values()])) != self._drawn:
            self._drawn = drawn
            self.curves.draw_lines({name: _smoothed(values) for name, values in figures.items()})


def _smoothed(values: Mapping[int, float]) -> tuple[list[float], list[float]]:
    """Means of runs of steps, where there are too many to tell apart."""
    runs = np.array_split(np.array(sorted(values.items())), min(len(values), _MOST_POINTS))
    steps, means = np.transpose([run.mean(axis=0) for run in runs])
    return steps.tolist(), means.tolist()
