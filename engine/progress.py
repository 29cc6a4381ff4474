"""Progress reporting for long-running jobs."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Update:
    """The state of one stage. ``values`` holds quantities worth plotting, such as a loss."""

    stage: str
    done: int
    total: int
    seconds_left: float | None = None
    values: Mapping[str, float] = field(default_factory=dict)

    @property
    def time_left(self) -> str:
        """Text such as "3 min left", which is empty if the time is unknown or the stage has finished."""
        return "" if self.seconds_left is None or self.done == self.total else f"{duration(self.seconds_left)} left"

    def __str__(self) -> str:
        return ", ".join(filter(None, (f"{self.stage}: {self.done} of {self.total}", self.time_left)))


Listener = Callable[[Update], None]


def ignore(update: Update) -> None:
    """Discard an update. This is the listener for a job that nobody watches."""


def duration(seconds: float) -> str:
    """Return a duration as text in seconds, minutes or hours, whichever suits its length."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def gigabytes(amount: float) -> str:
    """Return an amount in GB as text, to two significant figures below 10 and as a whole number from there."""
    return f"{amount:.2g} GB" if amount < 10 else f"{amount:,.0f} GB"


class Progress:
    """Counts the steps of one stage, and estimates the time left from those done since it began."""

    def __init__(self, listener: Listener, stage: str, total: int, done: int = 0) -> None:
        self._listener = listener
        self._stage = stage
        self._total = total
        self._first = self._done = done
        self._started = time.monotonic()
        listener(Update(stage, done, total))

    def advance(self, **values: float) -> None:
        """Count one finished step, and send the listener an update with any ``values`` to plot."""
        self._done += 1
        seconds_per_step = (time.monotonic() - self._started) / (self._done - self._first)
        self._listener(
            Update(self._stage, self._done, self._total, seconds_per_step * (self._total - self._done), values)
        )
