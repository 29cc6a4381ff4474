"""Time the window as a user meets it: ``python -m deepvct.app.benchmark RUN``, for a finished run. Prints JSON."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from deepvct.app.main import make_application

_EDITS, _CASES, _JOB_SECONDS = 10, 100, 30
_START = """
import time
from deepvct.app.main import make_application
application = make_application()
from deepvct.app.menus import make_window
window = make_window()
window.show()
window.repaint()
print(time.time())
while not window.is_built:
    application.processEvents()
print(time.time())
window.close()
"""


def wait_until(condition: Callable[[], object]) -> float:
    """Run the window until something holds. Returns the longest that it went without answering."""
    from PySide6.QtCore import QEventLoop, QTimer

    loop, ticks, times = QEventLoop(), QTimer(interval=5), [time.perf_counter()]

    def look() -> None:
        times.append(time.perf_counter())
        if condition():
            loop.quit()

    ticks.timeout.connect(look)
    ticks.start()
    loop.exec()
    ticks.stop()
    return max(later - earlier for earlier, later in pairwise(times))


def pause(seconds: float) -> float:
    end = time.perf_counter() + seconds
    return wait_until(lambda: time.perf_counter() > end)


def _timed(action: Callable[[], object], signal: Any, screen: Any) -> float:
    """From an action until its answer is on the screen."""
    heard: list[bool] = []
    connection, started = signal.connect(lambda: heard.append(True)), time.perf_counter()
    action()
    wait_until(lambda: heard)
    screen.repaint()
    screen.disconnect(connection)
    return time.perf_counter() - started


def _spread(seconds: list[float]) -> dict[str, float]:
    return {"median": round(statistics.median(seconds), 3), "most": round(max(seconds), 3)}


def _start_seconds() -> dict[str, float]:
    for _ in range(2):  # The first warms the disk's cache.
        started = time.time()
        shown, built = map(float, subprocess.check_output([sys.executable, "-P", "-c", _START]).split())
    return {"window": round(shown - started, 2), "every_screen": round(built - started, 2)}


def _resident_mb() -> int:
    ours = psutil.Process()
    return round(sum(process.memory_info().rss for process in (ours, *ours.children())) / 1e6)


def measure(run: Path) -> dict[str, Any]:
    from PySide6.QtTest import QTest

    from deepvct.app.forms.fields import Field
    from deepvct.app.menus import make_window

    figures: dict[str, Any] = {"start_s": _start_seconds()}
    window = make_window()
    window.setGeometry(0, 0, 1366, 740)
    window.show()

    def settle() -> None:
        pause(0.3)
        wait_until(lambda: window.is_built and all(helper.is_idle for helper in window.helpers.values()))

    def edit(volume_ml: int) -> None:
        editor = window.page("Phantom").findChild(Field, "phantom.volume_ml").text
        editor.selectAll()
        QTest.keyClicks(editor, str(volume_ml))

    phantom, previews = window.go("Phantom"), []
    for step in range(_EDITS):
        settle()
        previews.append(_timed(partial(edit, 655 + 10 * step), phantom.previewed, phantom))
    figures["first_preview_s"] = _spread(previews)
    window.document.history.setIndex(0)

    window.open_path(run)
    review, cases, memory = window.page("Review").page, [], {}
    settle()
    for step in range(1, _CASES + 1):
        cases.append(_timed(lambda: review.cases.step(1), review.case_shown, review))
        if step in (10, 50, _CASES):
            memory[f"after_{step}"] = _resident_mb()
    figures |= {"next_case_s": _spread(cases), "memory_mb": memory}

    window.run_trial()
    stalls = {"watching": pause(_JOB_SECONDS)}
    window.go("Review")
    settle()
    stalls["reviewing"] = max(_busy(lambda: review.cases.step(1)) for _ in range(_EDITS))
    window.go("Phantom")
    settle()
    stalls["designing"] = max(_busy(partial(edit, 655 + 10 * step)) for step in range(_EDITS))
    figures["longest_stall_during_a_job_s"] = {name: round(seconds, 3) for name, seconds in stalls.items()}
    window.document.history.setIndex(0)
    window.queue.stop()
    window.close()
    return figures


def _busy(action: Callable[[], object]) -> float:
    from PySide6.QtCore import QTimer

    QTimer.singleShot(0, action)
    return pause(1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEPVCT_STATE"] = scratch
        application = make_application()
        from deepvct.app import memory

        memory.settings().setValue("results", scratch)
        print(json.dumps(measure(run), indent=2))
        application.quit()


if __name__ == "__main__":
    main()
