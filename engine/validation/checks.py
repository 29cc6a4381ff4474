"""The result of one check, as plain data."""

from collections.abc import Iterable
from dataclasses import dataclass

GROUP_NAMES = ("beam", "dose", "scatter", "detector", "quality", "projector", "anatomy", "ct", "statistics")
"""The parts of the validation that can be run apart."""
HEADINGS = ("Check", "Measured", "Reference", "Tolerance", "Result", "Source")
"""The names of `Check.cells`."""


@dataclass(frozen=True)
class Curve:
    """One labelled series of a plot."""

    label: str
    x: tuple[float, ...]
    y: tuple[float, ...]
    marks: bool = False
    """Whether the points are drawn as separate markers instead of a line."""

    @classmethod
    def of(cls, label: str, x: Iterable[float], y: Iterable[float], marks: bool = False) -> "Curve":
        """Return a curve with the coordinates converted to tuples of plain floats."""
        return cls(label, tuple(map(float, x)), tuple(map(float, y)), marks)


@dataclass(frozen=True)
class Plot:
    x_label: str
    y_label: str
    curves: tuple[Curve, ...]
    log_y: bool = False


@dataclass(frozen=True)
class Check:
    """A measured figure beside its reference. ``reference`` is None where only the tolerance says what is expected."""

    group: str
    name: str
    measured: float
    reference: float | None
    unit: str
    tolerance: str
    source: str
    passed: bool
    judged: bool = True
    """False for a figure that has no limit, and is only reported. It counts as passed."""
    plot: Plot | None = None

    @property
    def verdict(self) -> str:
        """``"pass"``, ``"FAIL"``, or ``"reported"`` for a figure that has no limit."""
        return "reported" if not self.judged else "pass" if self.passed else "FAIL"

    def cells(self) -> tuple[str, ...]:
        """Return the text of this check's table row, in the order of `HEADINGS`."""
        measured = f"{self.measured:.4g} {self.unit}".strip()
        reference = "" if self.reference is None else f"{self.reference:.4g} {self.unit}".strip()
        if self.reference:
            measured += f" ({self.measured / self.reference - 1:+.1%})"
        return self.name, measured, reference, self.tolerance, self.verdict, self.source


@dataclass(frozen=True)
class Group:
    """Makes the checks that share a heading and a source."""

    name: str
    source: str

    def near(
        self, name: str, measured: float, reference: float, fraction: float, unit: str = "", plot: Plot | None = None
    ) -> Check:
        """Return a check that passes if the measurement is within a ``fraction`` of the reference."""
        passed = bool(abs(measured - reference) <= fraction * abs(reference))
        tolerance = f"{100 * fraction:g}%"
        return Check(
            self.name, name, float(measured), float(reference), unit, tolerance, self.source, passed, True, plot
        )

    def within(self, name: str, measured: float, reference: float, difference: float, unit: str = "") -> Check:
        """Return a check that passes if the measurement differs from the reference by no more than ``difference``."""
        passed, tolerance = (
            bool(abs(measured - reference) <= difference),
            f"± {difference:g}{' points' * (unit == '%')}",
        )
        return Check(self.name, name, float(measured), float(reference), unit, tolerance, self.source, passed)

    def between(
        self,
        name: str,
        measured: float,
        low: float | None,
        high: float | None,
        unit: str = "",
        plot: Plot | None = None,
    ) -> Check:
        """Return a check that passes strictly between two limits, one of which may be None."""
        passed = bool((low is None or measured > low) and (high is None or measured < high))
        limits = f"under {high:g}" if low is None else f"over {low:g}" if high is None else f"{low:g} to {high:g}"
        tolerance = f"{limits} {unit}".strip()
        return Check(self.name, name, float(measured), None, unit, tolerance, self.source, passed, True, plot)

    def reported(self, name: str, measured: float, reference: float | None = None, unit: str = "") -> Check:
        """Return a check that only reports a figure, and always counts as passed."""
        return Check(self.name, name, float(measured), reference, unit, "none", self.source, True, judged=False)
