"""Sharing work between the arms of one case, and timing it."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any


class Stages:
    """Caches the latest result of each stage for one phantom, and records the time that each stage has taken."""

    def __init__(self, wait: Callable[[], None] = lambda: None) -> None:
        """``wait`` blocks until the device has finished its work, which is needed for accurate timings on a GPU."""
        self._wait = wait
        self._latest: dict[tuple[str, Hashable], tuple[Any, Any]] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        self.cpu_seconds: dict[str, float] = defaultdict(float)

    def once[T](self, stage: str, key: Any, make: Callable[[], T], slot: Hashable = None) -> T:
        """Return the stage's cached result if it last ran with an equal ``key``, or else call ``make`` and cache that.

        Each ``slot`` has its own cached result.
        """
        cache_key = (stage, slot)
        if cache_key not in self._latest or self._latest[cache_key][0] != key:
            self.forget(stage, slot)
            self._latest[cache_key] = (key, self.timed(stage, make))
        return self._latest[cache_key][1]

    def timed[T](self, stage: str, make: Callable[[], T]) -> T:
        """Return the result of ``make``, and add its wall-clock and CPU seconds to the stage's totals."""
        wall, cpu = time.perf_counter(), time.process_time()
        result = make()
        self._wait()
        self.seconds[stage] += time.perf_counter() - wall
        self.cpu_seconds[stage] += time.process_time() - cpu
        return result

    def without(self, *stages: str) -> "Stages":
        """Return a copy without the cached results of these stages, and with no recorded times."""
        copy = Stages(self._wait)
        copy._latest = {cache_key: entry for cache_key, entry in self._latest.items() if cache_key[0] not in stages}
        return copy

    def forget(self, stage: str, slot: Hashable = None) -> None:
        """Drop a stage's cached result, if it has one."""
        self._latest.pop((stage, slot), None)
