"""A process that computes previews and reads runs, so that the window never waits and never crashes with them."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QObject, Signal

from deepvct.app.dialogs import show_error

_DIED = "The helper process ended unexpectedly, perhaps for lack of memory. It starts again with the next request."
_QUIET_WHEN_KILLED = "-Wignore:resource_tracker"
"""A helper is ended by a kill. Python then removes its libraries' semaphores, which needs no warning."""


@dataclass(eq=False)
class _Request:
    channel: str
    function: str
    arguments: tuple[Any, ...]
    on_result: Callable[[Any], None]
    on_error: Callable[[str, str], None]
    urgency: int


class Helper(QObject):
    """Requests run one at a time, the most urgent first. On each channel only the newest is answered."""

    _answered = Signal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.process: subprocess.Popen[bytes] | None = None
        self._newest: dict[str, _Request] = {}
        self._waiting: dict[str, _Request] = {}
        self._wake = threading.Condition()
        self._stopped = False
        self._answered.connect(self._deliver)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        return not self._newest

    def is_waiting(self, channel: str) -> bool:
        return channel in self._newest

    def ask(
        self,
        channel: str,
        function: str,
        *arguments: Any,
        on_result: Callable[[Any], None],
        on_error: Callable[[str, str], None] = show_error,
        urgency: int = 0,
    ) -> None:
        """``function`` is a dotted name under ``deepvct``, so that only the helper imports its module."""
        with self._wake:
            request = _Request(channel, function, arguments, on_result, on_error, urgency)
            self._newest[channel] = self._waiting[channel] = request
            self._wake.notify()

    def drop(self, channel: str) -> None:
        with self._wake:
            self._newest.pop(channel, None)
            self._waiting.pop(channel, None)

    def stop(self) -> None:
        with self._wake:
            self._stopped = True
            self._newest.clear()
            self._wake.notify()
            if self.process:
                self.process.kill()
        self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._waiting or self._stopped)
                if self._stopped:
                    self._end_process()
                    return
                request = self._waiting.pop(max(self._waiting.values(), key=lambda each: each.urgency).channel)
                if self.process is None or self.process.poll() is not None:
                    self._end_process()
                    command = [
                        sys.executable,
                        "-P",
                        _QUIET_WHEN_KILLED,
                        "-m",
                        "deepvct.app.helper_process",
                        str(os.getpid()),
                    ]
                    self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._answered.emit(request, self._exchange(self.process, request))

    def _exchange(self, process: subprocess.Popen[bytes], request: _Request) -> tuple[bool, Any]:
        """The pipes join two processes of this program, and carry nothing that was read from a file as it stood."""
        assert process.stdin and process.stdout
        try:
            pickle.dump((request.function, request.arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
            return False, (_DIED, f"{request.function} ended with the code {process.wait()}")

    def _end_process(self) -> None:
        if self.process:
            with contextlib.suppress(OSError), self.process:
                self.process.kill()

    def _deliver(self, request: _Request, answer: tuple[bool, Any]) -> None:
        if self._newest.get(request.channel) is request:
            del self._newest[request.channel]
            succeeded, content = answer
            request.on_result(content) if succeeded else request.on_error(*content)
