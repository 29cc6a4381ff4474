"""A phantom file that previews show in place of the cohort's phantoms."""

from dataclasses import dataclass
from pathlib import Path

from deepvct.engine.phantoms.label_tables import Label
from deepvct.engine.phantoms.patients import Breast


@dataclass(frozen=True)
class PhantomFile:
    path: Path
    labels: tuple[tuple[int, Label], ...]
    spacing_mm: tuple[float, ...] | None = None
    """For a file that does not state it."""
    breast: Breast | None = None
    """For a patient's scan of both."""
