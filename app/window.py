"""The main window: six screens over one trial and one queue of jobs."""

import functools
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PySide6.QtCore import QByteArray, Qt, QTimer, QUrl
from PySide6.QtGui import QActionGroup, QCloseEvent, QDesktopServices, QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtOpenGLWidgets import QOpenGLWidget
from PySide6.QtWidgets import QMainWindow, QProgressBar, QSplitter, QStackedWidget, QToolBar

from deepvct.app import dialogs, memory
from deepvct.app.document import Document
from deepvct.app.files.actions import FileActions
from deepvct.app.helper import Helper
from deepvct.app.jobs.queue import Job, Queue
from deepvct.app.subject import PhantomFile
from deepvct.app.theme import THEME
from deepvct.app.widgets import label
from deepvct.engine.errors import InputError
from deepvct.engine.results.run import Run
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.files import template_text, trial_text

SCREENS = ("Start", "Phantom", "Acquisition", "Trial", "Jobs", "Review")
_BUILD_PAUSE_MS = 30


class Window(QMainWindow):
    """The first screen shows at once. The others, whose libraries are slow to load, are built in the moments after."""

    def __init__(self) -> None:
        super().__init__()
        THEME.apply(str(memory.settings().value("theme", "dark")))
        self.document, self.queue = Document(self), Queue(self)
        # A slow preview must not hold up a quick one, nor either of them the next case.
        self.helpers = {name: Helper(self) for name in ("quick", "slow", "reader")}
        self._screens: dict[str, Any] = {}
        self._pages = QStackedWidget()
        self.setCentralWidget(self._pages)
        QOpenGLWidget(self).hide()  # Qt would else close and reopen the window when the first canvas is added.
        self.setAcceptDrops(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.tabs, bar = QActionGroup(self), QToolBar("Screens", movable=False)
        for number, name in enumerate(SCREENS, 1):
            action = bar.addAction(name, functools.partial(self.go, name))
            action.setCheckable(True)
            action.setShortcut(f"Ctrl+{number}")
            self.tabs.addAction(action)
        self.addToolBar(bar)
        self._activity, self._progress = label("", "quiet"), QProgressBar(textVisible=False)
        self._progress.setFixedSize(120, 10)
        for widget in (self._activity, self._progress):
            self.statusBar().addPermanentWidget(widget)
        self.files = FileActions(
            self,
            self.helpers["reader"],
            lambda path: self.go("Phantom").import_file(path),
            lambda: (results := self.page("Review").results) and results.run.folder,
            self.add_job,
            self.document.valid_trial,
        )
        self.document.changed.connect(self._show_title)
        self.queue.changed.connect(self._show_activity)
        self.queue.progressed.connect(self._show_activity)
        self.queue.ended.connect(self._job_ended)
        self.resize(
            self.screen().availableSize().boundedTo(self.size().scaled(1500, 900, Qt.AspectRatioMode.IgnoreAspectRatio))
        )
        if isinstance(geometry := memory.settings().value("geometry"), QByteArray):
            self.restoreGeometry(geometry)
        self._show_title()
        self._show_activity()
        self.go("Start")

    @property
    def is_built(self) -> bool:
        return len(self._screens) == len(SCREENS)

    @property
    def current(self) -> Any:
        return self._pages.currentWidget()

    def page(self, name: str) -> Any:
        if name not in self._screens:
            self._screens[name] = screen = self._build(name)
            self._pages.addWidget(screen)
            for splitter in screen.findChildren(QSplitter):
                if isinstance(sizes := memory.settings().value(f"splitters/{splitter.objectName()}"), QByteArray):
                    splitter.restoreState(sizes)
        return self._screens[name]

    def go(self, name: str) -> Any:
        self._pages.setCurrentWidget(self.page(name))
        self.tabs.actions()[SCREENS.index(name)].setChecked(True)
        return self.page(name)

    def open_path(self, path: Path) -> None:
        """A run's folder or run.json, a trial, a folder of ACR scores, a phantom, or any image or folder of planes."""
        if not path.exists():
            raise InputError(f"There is no {path}. Check the path.")
        if (path / "run.json").exists() or path.name == "run.json":
            self._open_run(Run(path if path.is_dir() else path.parent))
        elif (path / "acr.json").exists():
            self.files.open_acr(path)
        elif path.suffix.lower() not in (".yaml", ".yml"):
            self.files.open_image(path)
        elif self._may_discard():
            self.document.open(path)
            self.go("Trial")

    def open_template(self, name: str, scale: str, run_now: bool = False) -> None:
        if self._may_discard():
            self.document.load(template_text(name, scale), None)
            if run_now:
                self.run_trial()
            else:
                self.go("Phantom")

    def choose_trial(self) -> None:
        if path := dialogs.file_to_open(self, "Open a trial", "Trials (*.yaml *.yml)"):
            self.open_path(path)

    def choose_run(self) -> None:
        if folder := dialogs.folder(self, "Open a run's folder"):
            self.open_path(folder) if (folder / "acr.json").exists() else self._open_run(Run(folder))

    def save(self, rename: bool = False) -> bool:
        path = self.document.path
        if rename or path is None:
            path = dialogs.file_to_save(self, "Save the trial", path or "trial.yaml")
        if path:
            self.document.save(path)
        return path is not None

    def run_trial(self) -> None:
        self.page("Trial").start()

    def add_job(self, kind: str, title: str, **request: Any) -> None:
        self.go("Jobs").select(
            self.queue.add(kind, title, None, device=self.page("Trial").device.currentText(), **request)
        )

    def showEvent(self, event: QShowEvent) -> None:
        QTimer.singleShot(_BUILD_PAUSE_MS, self, self._build_next)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        path = Path(next(url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()))
        QTimer.singleShot(0, self, lambda: self.open_path(path))

    def closeEvent(self, event: QCloseEvent) -> None:
        event.ignore()
        question = "A job is running. If you quit, it stops, and can be resumed from where it was at the next start."
        if (self.queue.is_busy and not dialogs.ask(self, question, ["Stop it and quit"])) or not self._may_discard():
            return
        if "Review" in self._screens:
            self.page("Review").flush()
        settings = memory.settings()
        settings.setValue("geometry", self.saveGeometry())
        for splitter in self.findChildren(QSplitter):
            if splitter.objectName() and all(splitter.sizes()):
                settings.setValue(f"splitters/{splitter.objectName()}", splitter.saveState())
        memory.keep("trial", None)
        self.queue.ended.disconnect(self._job_ended)
        self.queue.stop()
        for helper in self.helpers.values():
            helper.stop()
        if "Acquisition" in self._screens:
            self.page("Acquisition").scene.release()
        event.accept()

    def _build(self, name: str) -> Any:
        quick, slow, reader = self.helpers.values()
        kind = getattr(importlib.import_module(f"deepvct.app.{name.lower()}.screen"), f"{name}Screen")
        needs = {
            "Start": (slow,),
            "Phantom": (self.document, quick, slow),
            "Acquisition": (self.document, quick, slow),
            "Trial": (self.document, slow, self.queue),
            "Jobs": (self.queue,),
            "Review": (self.document, reader),
        }
        screen = kind(*needs[name])
        answers = {
            "wants_template": self.open_template,
            "wants_path": self.open_path,
            "wants_restore": self._restore,
            "wants_file": self.choose_trial,
            "wants_folder": self.choose_run,
            "wants_imaging": self._image_file,
            "wants_breast_images": self._image_breast,
            "wants_data_set": lambda known: self.files.open_tool("generate", **known),
            "wants_results": self._open_results,
            "started": lambda: self.go("Jobs").select(self.queue.jobs[-1]),
        }
        for signal, answer in answers.items():
            if hasattr(screen, signal):
                getattr(screen, signal).connect(answer)
        return screen

    def _build_next(self) -> None:
        if self.isVisible() and not self.is_built:
            self.page(next(name for name in SCREENS if name not in self._screens))
            QTimer.singleShot(_BUILD_PAUSE_MS, self, self._build_next)

    def _open_run(self, run: Run) -> None:
        """Its trial opens too, unless that would cost unsaved changes."""
        memory.remember(run.folder)
        if not self.document.is_modified and self.document.trial != run.trial:
            self.document.load(trial_text(run.trial), None)
        if run.has_results:
            self.go("Review").open(run.folder)
        else:
            self.go("Jobs").select(self.queue.adopt(run))

    def _open_results(self, job: Job) -> None:
        arguments = job.request.get("arguments", {})
        if job.kind == "run" or "folder" in arguments:
            memory.remember(folder := Path(arguments.get("folder", job.folder)))
            self.go("Review").open(folder)
        elif job.request.get("function") == "acr":
            self.files.open_acr(Path(arguments["out"]))
        elif "out" in arguments and Path(arguments["out"]).is_file():
            self.files.open_image(Path(arguments["out"]), may_import=False)
        else:
            page = job.folder / "validation.html"
            QDesktopServices.openUrl(QUrl.fromLocalFile(page if page.exists() else arguments.get("out", job.folder)))

    def _image_file(self) -> None:
        if isinstance(file := self.document.subject, PhantomFile):
            labels = [(number, tissue.model_dump()) for number, tissue in file.labels]
            trial = self.document.valid_trial().model_dump(mode="json")
            self.add_job(
                "simulate",
                f"Imaging {file.path.name}",
                phantom=str(file.path.absolute()),
                labels=labels,
                trial=trial,
                spacing_mm=file.spacing_mm,
                breast=file.breast,
            )

    def _image_breast(self) -> None:
        from deepvct.app.phantom.images import BreastImages

        if isinstance(index := self.document.subject, int):
            save = functools.partial(self.files.open_tool, "generate")
            BreastImages(
                self, self.document.valid_trial(), Case("train", index).name, self.helpers["slow"], save
            ).show()

    def _restore(self, draft: Mapping[str, str], kept: Path) -> None:
        if self._may_discard():
            self.document.load(draft["text"], Path(draft["path"]) if draft["path"] else None, is_saved=False)
            kept.unlink(missing_ok=True)
            self.go("Trial")

    def _may_discard(self) -> bool:
        if not self.document.is_modified:
            return True
        answer = dialogs.ask(self, "The trial has changes that are not saved.", ["Save", "Discard"])
        return answer == "Discard" or (answer == "Save" and self.save())

    def _job_ended(self, job: Job) -> None:
        if job.error:
            dialogs.show_error(f"'{job.title}' did not finish. {job.error[0][:800]}", job.error[1])
        elif job.state == "finished" and job.kind == "run":
            memory.remember(job.folder)
            self.statusBar().showMessage(f"'{job.title}' has finished. Open its results on the Jobs screen.")
            if self.current is self._screens.get("Jobs") and not self.queue.is_busy:
                self.statusBar().clearMessage()
                self._open_results(job)

    def _show_title(self) -> None:
        name = self.document.path.name if self.document.path else self.document.trial.name
        self.setWindowTitle(f"{name}{' (not saved)' * self.document.is_modified} - DeepVCT")

    def _show_activity(self) -> None:
        job = self.queue.running
        self._activity.setText(f"{job.title[:40]}: {str(job.update or 'starting')[:90]}" if job else "")
        self._progress.setVisible(job is not None)
        if job:
            self._progress.setRange(0, job.update.total if job.update else 1)
            self._progress.setValue(job.update.done if job.update else 0)
