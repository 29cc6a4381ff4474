"""Systems and settings that several checks share."""

from typing import Any

from deepvct.engine.imaging.spec import Physics, System
from deepvct.engine.spec import parse

NOISELESS = Physics(quantum_noise=False, electronic_noise=False)
SHARP = Physics(
    scatter=False,
    quantum_noise=False,
    electronic_noise=False,
    detector_blur=False,
    focal_spot_blur=False,
    motion_blur=False,
)


def changed(system: System, **parts: dict[str, Any]) -> System:
    """Return a system with some settings of its parts replaced, as in ``changed(system, detector={"binning": 2})``."""
    settings = system.model_dump()
    return parse(System, settings | {part: settings[part] | changes for part, changes in parts.items()})


def coarsened(system: System) -> System:
    """Return the system with its pixels binned 8 × 8, for figures that do not depend on pixel size."""
    return changed(system, detector={"binning": 8})


def overhead(system: System) -> System:
    """Return the system with only its central view."""
    return changed(system, path={"views": 1})
