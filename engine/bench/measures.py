"""Clocks and memory gauges, and a fresh process to read them in."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from deepvct.engine.runner.executors.local import worker


class Seconds(NamedTuple):
    wall: float
    cpu: float
    """Of all threads, the system's time included."""


def timed[T](work: Callable[[], T]) -> tuple[T, Seconds]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, Seconds(time.perf_counter() - wall, time.process_time() - cpu)


def in_fresh_process[T](threads: int, work: Callable[..., T], *arguments: Any) -> T:
    """Call ``work`` in a worker like those of a run, so that no earlier measurement colours it."""
    with worker(threads) as process:
        return process.submit(work, *arguments).result()


def peak_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # There, getrusage also counts the parent that the process was forked from.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def family_bytes(process: psutil.Process) -> int:
    """The memory that a process and its descendants hold now; none if one of them has just ended."""
    try:
        return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    except psutil.NoSuchProcess:
        return 0
