"""The same tasks on the workers of a Dask scheduler. They write to a shared folder, and return only an error."""

import functools
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import deepvct
from deepvct.engine.errors import DeepVctError, InputError

_CONNECT_SECONDS = 10
_FEWEST_WAITING, _WAITING_A_THREAD = 256, 8
_KILLED = "It ended each worker that took it, as when memory runs out. Give the workers more, or use larger voxels."
_ONE_AT_A_TIME = threading.Lock()
"""Kernels and torch bring their own threads, and share state within a process."""


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install DeepVCT with the extra 'cluster'.") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one, or give its address as tcp://HOST:PORT."
        ) from None


def run_on_cluster[K](
    attempt: Callable[..., str | None], tasks: Iterable[tuple[K, tuple[Any, ...]]], address: str, folder: str
) -> Iterator[tuple[K, str | None]]:
    """Dask gives a task whose worker has died to another, and gives up on one that ends several."""
    with connect(address) as client:
        from distributed import KilledWorker, as_completed

        waiting, names, running = iter(tasks), {}, as_completed(loop=client.loop)

        def feed(count: int) -> None:
            for name, arguments in islice(waiting, count):
                names[key := f"deepvct-{uuid.uuid4().hex}"] = name
                call = functools.partial(_on_worker, deepvct.__version__, folder, attempt, arguments)
                running.add(client.submit(call, key=key))

        feed(max(_FEWEST_WAITING, _WAITING_A_THREAD * sum(client.nthreads().values())))
        for future in running:
            feed(1)
            try:
                error = future.result()
            except KilledWorker:
                error = _KILLED
            except Exception as cause:  # Dask has many errors for a scheduler that has gone, or a task it cannot load.
                raise DeepVctError(f"The cluster at {address} failed ({cause!s:.300}). Run again to go on.") from None
            yield names.pop(future.key), error


def _on_worker(version: str, folder: str, attempt: Callable[..., str | None], arguments: tuple[Any, ...]) -> str | None:
    """A worker with another version, or without the run's folder, would write what nobody can trust or find."""
    if version != deepvct.__version__:
        raise DeepVctError(f"a worker has DeepVCT {deepvct.__version__}, not {version}; install the same on all")
    if not any(Path(folder, name).is_file() for name in ("run.json", "data-set.json")):
        raise DeepVctError(f"a worker does not see {folder}; put the run in a folder that all share")
    with _ONE_AT_A_TIME:
        return attempt(*arguments)
