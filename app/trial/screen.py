"""The cohort, the factors and the models, with what a run will take."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFormLayout, QLineEdit, QListWidget, QSpinBox

from deepvct.app import dialogs
from deepvct.app.document import Document
from deepvct.app.forms.form import Form, PluginForm, Section
from deepvct.app.helper import Helper
from deepvct.app.jobs.queue import Queue
from deepvct.app.trial.factors import Factors
from deepvct.app.trial.models import Models
from deepvct.app.widgets import Screen, button, column, combo, holder, label, row, scrolling, show_text, splitter
from deepvct.engine.progress import duration, gigabytes
from deepvct.engine.trial.cohort import Cohort
from deepvct.engine.trial.spec import Trial

_SETTLE_MS = 200


class TrialScreen(Screen):
    started = Signal()
    wants_data_set = Signal(object)

    def __init__(self, document: Document, helper: Helper, queue: Queue) -> None:
        super().__init__()
        self._document, self._helper, self._queue = document, helper, queue
        self.plan: Any = None
        self._settle = QTimer(self, interval=_SETTLE_MS, singleShot=True)
        self._settle.timeout.connect(self._ask_plan)
        self.factors, self.models = Factors(document), Models(document)
        settings = column(
            Section("Trial", Form(document, Trial, "", only=("name", "question", "seed"))),
            Section("Cohort", Form(document, Cohort, "cohort")),
            Section("Reconstruction", PluginForm(document, "reconstruction.method")),
            Form(document, Trial, "", only=("task",)),
            None,
            margin=10,
        )
        hint = label("Each combination of levels is an arm. All arms share their phantoms.", "quiet", wrap=True)
        design = column(Section("Factors", hint, self.factors), Section("Models", self.models), None, margin=10)
        self.setLayout(
            row(
                splitter(
                    "trial", (scrolling(settings, 330), 420), (scrolling(design, 380), 520), (self._launcher(), 400)
                )
            )
        )
        document.changed.connect(self._refresh)

    def start(self) -> None:
        """Queue the trial as it stands. With no folder given, it gets a new one."""
        folder = Path(self.folder.text()).expanduser() if self.folder.text().strip() else None
        trial = self._document.valid_trial()
        if not trial.task.HAS_MODELS:
            folder = folder or self._queue.new_folder(trial.name)
            self.wants_data_set.emit(
                {"out": folder, "workers": self.workers.value() or "", "scheduler": self.scheduler.text()}
            )
        elif dialogs.consents(self, code := trial.code_files()):
            self._queue.add_run(
                trial,
                folder,
                self.device.currentText(),
                self.workers.value() or None,
                bool(code),
                self.scheduler.text().strip() or None,
                str(Path(self.store.text().strip()).expanduser().absolute()) if self.store.text().strip() else None,
            )
            self.started.emit()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _launcher(self) -> Any:
        self.estimates = {name: label() for name in ("Phantoms", "Trainings", "Time", "Memory", "Disk")}
        self.arms, self._arms_title = QListWidget(), label("Arms", "heading")
        self.remarks, self.error = label("", "quiet", wrap=True), label("", "error", wrap=True)
        self.folder = QLineEdit()
        self.folder.setToolTip(
            "A new or empty folder. An earlier run's folder resumes it, and reuses what it has computed."
        )
        self.device = combo(("auto", "cpu", "cuda"), self._refresh, "auto takes the graphics card if it works")
        self.workers = QSpinBox(maximum=1024)
        self.workers.setSpecialValueText("auto")
        self.workers.valueChanged.connect(lambda _: self._refresh())
        self.scheduler = QLineEdit(placeholderText="none: run on this computer")
        self.scheduler.setToolTip(
            "A Dask scheduler's address, such as tcp://HOST:8786. Its workers must all see the folder."
        )
        self.store = QLineEdit(placeholderText="none: the run has its own")
        self.store.setToolTip("A folder of samples and models that several runs share, so that none is made twice.")
        self.run = button("Run the trial", self.start, "primary")
        figures, options = QFormLayout(), QFormLayout()
        for name, value in self.estimates.items():
            figures.addRow(label(name, "quiet"), value)
        options.addRow("Folder", row((self.folder, 1), button("Choose…", self._choose_folder)))
        options.addRow("Device", row((self.device, 1), label("Workers"), (self.workers, 1)))
        options.addRow("Store", self.store)
        options.addRow("Cluster", self.scheduler)
        parts = (
            label("Plan", "heading"),
            figures,
            self._arms_title,
            (self.arms, 1),
            self.remarks,
            self.error,
            options,
            self.run,
        )
        return holder(column(*parts, margin=12))

    def _choose_folder(self) -> None:
        if folder := dialogs.folder(self, "Choose a folder for the run"):
            self.folder.setText(str(folder))

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        self.run.setText("Run the trial" if self._document.trial.task.HAS_MODELS else "Make the data set…")
        self.factors.refresh()
        self.models.refresh()
        self.folder.setPlaceholderText(str(self._queue.new_folder(self._document.trial.name)))
        self._helper.drop("plan")
        self._settle.stop()
        if problems := self._document.problems:
            self._fail("\n".join(": ".join(filter(None, problem)) for problem in list(problems.items())[:4]), "")
            return
        self.plan, names = None, list(self._document.trial.arm_levels())
        self.arms.clear()
        self.arms.addItems(names)
        self._arms_title.setText(f"{len(names)} arms" if len(names) > 1 else "One arm")
        for value in self.estimates.values():
            value.setText("…")
        self.error.hide()
        self.run.setEnabled(True)
        self._settle.start()

    def _ask_plan(self) -> None:
        arguments = (self._document.trial, self.workers.value() or None, self.device.currentText())
        self._helper.ask(
            "plan", "app.estimates.plan", *arguments, on_result=self._show_plan, on_error=self._fail, urgency=1
        )

    def _show_plan(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        time = f"about {duration(plan['seconds'])}, on {plan['device']}"
        texts = (
            f"{plan['cases']:,}",
            str(plan["trainings"]),
            time,
            f"about {gigabytes(plan['memory_gb'])}",
            f"about {gigabytes(plan['disk_gb'])}",
        )
        for value, text in zip(self.estimates.values(), texts, strict=True):
            value.setText(text)
        show_text(self.remarks, "\n".join(plan["remarks"][:3]))

    def _fail(self, message: str, details: str) -> None:
        self.plan = None
        for value in self.estimates.values():
            value.setText("–")
        self.remarks.hide()
        show_text(self.error, message)
        self.run.setEnabled(False)
