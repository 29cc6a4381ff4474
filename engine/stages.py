"""Sharing work between the arms of one case, and timing it."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Stages:
    """Remembers the latest result of each stage for one phantom, and the time that each stage has taken."""

    def __init__(self, wait: Callable[[], None] = lambda: None) -> None:
        """``wait`` returns when a device has finished, for those who want true timings from a graphics card."""
        self._wait = wait
        self._latest: dict[tuple[str, Hashable], tuple[Any, Any]] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        self.cpu_seconds: dict[str, float] = defaultdict(float)

    def once(self, stage: str, key: Any, make: Callable[[], T], slot: Hashable = None) -> T:
        """Call ``make``, unless the stage last ran with an equal key. Each ``slot`` has a latest result of its own."""
        place = (stage, slot)
        if place not in self._latest or self._latest[place][0] != key:
            self.forget(stage, slot)
            self._latest[place] = (key, self.timed(stage, make))
        return self._latest[place][1]

    def timed(self, stage: str, make: Callable[[], T]) -> T:
        wall, cpu = time.perf_counter(), time.process_time()
        result = make()
        self._wait()
        self.seconds[stage] += time.perf_counter() - wall
        self.cpu_seconds[stage] += time.process_time() - cpu
        return result

    def without(self, *stages: str) -> "Stages":
        """A copy that has still to run these."""
        copy = Stages(self._wait)
        copy._latest = {place: held for place, held in self._latest.items() if place[0] not in stages}
        return copy

    def forget(self, stage: str, slot: Hashable = None) -> None:
        self._latest.pop((stage, slot), None)
