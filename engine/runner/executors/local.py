"""Worker processes for independent tasks. Each has a pool to itself, so that a crash is attributed to its task."""

import functools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from pickle import PicklingError
from typing import Any

import psutil

from deepvct.engine import registry
from deepvct.engine.errors import DamagedItem, DeepVctError, InputError, explain
from deepvct.engine.progress import Progress

_MOST_ON_A_GPU = 4
_MEMORY_FRACTION = 0.85


@dataclass(frozen=True)
class Cluster:
    address: str
    folder: Path
    """The run's, which every worker must see."""


Workers = int | Cluster
"""A number of local processes, or a Dask scheduler's workers."""


def cores() -> int:
    """The cores that this process may use, within a container's or a scheduler's limits."""
    import loky

    return loky.cpu_count()


def free_memory_bytes() -> float:
    return _MEMORY_FRACTION * psutil.virtual_memory().available


def count_workers(tasks: int, task_bytes: float, gpu_bytes: float | None = None) -> int:
    """One worker a core, as far as memory allows. A few share a GPU, so that it works while they write."""
    most = min(cores(), tasks, free_memory_bytes() // task_bytes)
    if gpu_bytes is not None:
        most = min(most, _MOST_ON_A_GPU, gpu_bytes // (2 * task_bytes))
    return max(1, int(most))


def run_all(
    work: Callable[..., None], tasks: Sequence[tuple[str, tuple[Any, ...]]], workers: Workers, progress: Progress
) -> None:
    """Tasks of which none may fail. The others still finish, so that what they made is kept."""
    errors = []
    for name, error in run_tasks(work, tasks, min(workers, len(tasks)) if isinstance(workers, int) else workers):
        if error:
            errors.append(f"{name}: {error}")
        progress.advance()
    if errors:
        raise (DamagedItem if DamagedItem.REMEDY in errors[0] else DeepVctError)(errors[0])


def run_tasks[K](
    work: Callable[..., None], tasks: Iterable[tuple[K, tuple[Any, ...]]], workers: Workers, threads: int | None = None
) -> Iterator[tuple[K, str | None]]:
    """Call ``work`` with each task's arguments. Yields each task's name as it ends, with its error or None."""
    # A worker looks up one kind by name: a phantom's, once it has drawn its settings.
    attempt = functools.partial(_attempt, registry.registrations("phantoms"), work)
    if isinstance(workers, Cluster):
        from deepvct.engine.runner.executors.cluster import run_on_cluster

        yield from run_on_cluster(attempt, tasks, workers.address, str(workers.folder))
        return
    from loky import BrokenProcessPool

    threads = threads or max(1, cores() // workers)
    waiting = iter(tasks)
    lanes = [worker(threads) for _ in range(workers)]
    running: dict[Future[str | None], tuple[K, int]] = {}

    def feed(lane: int) -> None:
        if (task := next(waiting, None)) is not None:
            running[lanes[lane].submit(attempt, *task[1])] = (task[0], lane)

    try:
        for lane in range(workers):
            feed(lane)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, lane = running.pop(future)
                try:
                    error = future.result()
                except BrokenProcessPool as death:
                    error, lanes[lane] = _cause_of_death(death), worker(threads)
                except PicklingError as refusal:
                    raise InputError(
                        "A plug-in of this script uses something that cannot be sent to a worker process, such as an "
                        f"open file ({str(refusal.__cause__).strip(chr(34)).strip().splitlines()[-1]}). Make that "
                        "inside its method, or install the plug-in as a package."
                    ) from None
                feed(lane)
                yield name, error
    finally:
        for pool in lanes:
            pool.shutdown(kill_workers=bool(running))


def exit_with(parent_id: int) -> None:
    """End this process when its parent ends, however that happens."""

    def watch() -> None:
        try:
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def lower_priority(niceness: int) -> None:
    """Lower this process's priority, so that a window stays responsive while every core is busy."""
    ours = psutil.Process()
    ours.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", max(niceness, ours.nice())))


def worker(threads: int) -> Any:
    """A pool of one process."""
    from loky import ProcessPoolExecutor

    # Only the kernels are threaded: their results do not depend on the number of threads, as those of BLAS do.
    env = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
    env |= dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    env["OMP_WAIT_POLICY"] = "PASSIVE"  # Threads that spin while they wait starve each other on a busy machine.
    return ProcessPoolExecutor(1, initializer=exit_with, initargs=(os.getpid(),), env=env)


def _attempt(plugins: registry.Registrations, work: Callable[..., None], *arguments: Any) -> str | None:
    registry.adopt(plugins)
    try:
        work(*arguments)
    except (DeepVctError, MemoryError, OSError) as error:
        return explain(error)[0]
    except Exception as error:
        return "\n".join(explain(error))
    return None


def _cause_of_death(error: Exception) -> str:
    signal = re.search(r"SIG[A-Z]+", str(error).rpartition("exit codes")[2])
    return (
        f"Its worker process ended{f' by {signal[0]}' if signal else ''}. The system does that when memory runs out. "
        "Run again with fewer workers, or with larger voxels."
    )
