"""Jobs run one after another, each in a process of its own, which can be stopped at once."""

import json
import os
import sys
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QProcess, Signal

from deepvct.app import memory
from deepvct.engine.progress import Update
from deepvct.engine.results.run import Run
from deepvct.engine.runner.lock import check_folder, mark_cancelled
from deepvct.engine.trial.spec import Trial

STOPPED = ("cancelled", "failed", "interrupted")
_MOST_LOG_LINES = 2000


@dataclass(eq=False)
class Job:
    kind: str
    title: str
    folder: Path
    request: dict[str, Any]
    state: str = "waiting"
    update: Update | None = None
    error: tuple[str, str] | None = None
    log: list[str] = field(default_factory=list)
    curves: dict[str, dict[str, dict[int, float]]] = field(default_factory=dict)
    """For each stage and each figure that it reports, the value at each step."""

    def plain(self) -> dict[str, Any]:
        return {"kind": self.kind, "title": self.title, "folder": str(self.folder), "request": self.request}

    def say(self, text: str) -> None:
        self.log += [f"{datetime.now():%H:%M:%S}  {line}" for line in text.splitlines() if line.strip()]
        del self.log[:-_MOST_LOG_LINES]


class Queue(QObject):
    """Jobs that did not finish are there again at the next start, to be resumed."""

    changed = Signal()
    progressed = Signal()
    ended = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.jobs: list[Job] = []
        self.running: Job | None = None
        self.process = QProcess(self)
        self.process.readyReadStandardOutput.connect(self._read_events)
        self.process.readyReadStandardError.connect(self._read_log)
        self.process.finished.connect(self._end)
        for path, jobs in memory.left_behind("jobs").items():
            for saved_job in jobs:
                state = saved_job["state"] if saved_job["state"] in STOPPED else "interrupted"
                self.jobs.append(
                    Job(saved_job["kind"], saved_job["title"], Path(saved_job["folder"]), saved_job["request"], state)
                )
            self._record()
            path.unlink()

    @property
    def is_busy(self) -> bool:
        return self.running is not None

    def new_folder(self, name: str) -> Path:
        return memory.new_folder(name, {job.folder for job in self.jobs})

    def add(self, kind: str, title: str, folder: Path | None, **request: Any) -> Job:
        job = Job(kind, title, (folder or self.new_folder(title)).absolute(), request)
        self.jobs = [
            other_job for other_job in self.jobs if other_job.folder != job.folder or other_job.state not in STOPPED
        ] + [job]
        self._next()
        return job

    def add_run(
        self,
        trial: Trial,
        folder: Path | None,
        device: str = "auto",
        workers: int | None = None,
        allow_code: bool = False,
        scheduler: str | None = None,
        store: str | None = None,
    ) -> Job:
        if folder:
            check_folder(folder)
            memory.settings().setValue("results", str(folder.absolute().parent))
        request = {"trial": trial.model_dump(mode="json"), "device": device, "workers": workers, "scheduler": scheduler}
        return self.add("run", trial.name, folder, **request, allow_code=allow_code, store=store)

    def adopt(self, run: Run) -> Job:
        """List a run that has no results yet, so that it can be resumed."""
        folder = run.folder.absolute()
        job = next((job for job in self.jobs if job.folder == folder), None)
        if job is None:
            request = {
                "trial": run.trial.model_dump(mode="json"),
                "device": "auto",
                "workers": None,
                "allow_code": False,
            }
            job = Job("run", run.trial.name, folder, request, run.state if run.state in STOPPED else "interrupted")
            job.say(run.record.get("error") or "Another process is running it." * (run.state == "running"))
            self.jobs.append(job)
            self._record()
        return job

    def cancel(self, job: Job) -> None:
        if job.state in ("waiting", "running"):
            job.state = "cancelled"
            job.say("Cancelled. What is finished is kept.")
            self.process.kill() if job is self.running else self._record()

    def resume(self, job: Job) -> None:
        if job.state in STOPPED and job is not self.running:
            job.state, job.error = "waiting", None
            self._next()

    def remove(self, job: Job) -> None:
        """From the list; its folder stays."""
        if job is not self.running:
            self.jobs.remove(job)
            self._record()

    def stop(self) -> None:
        for job in self.jobs:
            if job.state in ("waiting", "running"):
                job.state = "interrupted"
        self._record()
        self.process.kill()
        self.process.waitForFinished()

    def _next(self) -> None:
        if self.running is None and (job := next((job for job in self.jobs if job.state == "waiting"), None)):
            self.running, job.state, job.update = job, "running", None
            job.say(f"Started in {job.folder}")
            self.process.start(sys.executable, ["-P", "-u", "-m", "deepvct.app.jobs.worker", str(os.getpid())])
            self.process.write(json.dumps(job.plain()).encode())
            self.process.closeWriteChannel()
        self._record()

    def _record(self) -> None:
        memory.keep("jobs", [job.plain() | {"state": job.state} for job in self.jobs if job.state != "finished"])
        self.changed.emit()

    def _read_events(self) -> None:
        while (job := self.running) and self.process.canReadLine():
            event = json.loads(bytes(self.process.readLine().data()))
            if "error" in event:
                job.error = tuple(event["error"])
                continue
            update = Update(**event["update"])
            if job.update is None or job.update.stage != update.stage:
                job.say(update.stage)
            job.update = update
            for name, value in update.values.items():
                job.curves.setdefault(update.stage, {}).setdefault(name, {})[update.done] = value
        self.progressed.emit()

    def _read_log(self) -> None:
        if self.running:
            self.running.say(bytes(self.process.readAllStandardError().data()).decode(errors="replace"))
            self.progressed.emit()

    def _end(self, code: int, status: QProcess.ExitStatus) -> None:
        self._read_events()
        job, self.running = self.running, None
        assert job is not None
        if job.state == "cancelled":
            mark_cancelled(job.folder)
        elif job.state == "running" and status == QProcess.ExitStatus.CrashExit:
            job.state = "interrupted"
            message = (
                f"Its process was ended by signal {code}, as when memory runs out. Resume it, or use fewer workers."
            )
            job.error = (message, "\n".join(job.log))
        elif job.state == "running":
            job.state = "failed" if code else "finished"
            job.error = job.error or (
                (f"Its process ended with the code {code}. See its log.", "\n".join(job.log)) if code else None
            )
        job.say(job.error[0] if job.error else "Finished." * (job.state == "finished"))
        self._next()
        self.ended.emit(job)
