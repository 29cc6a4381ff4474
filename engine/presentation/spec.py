"""The settings of the processing for presentation, and the looks that it offers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from deepvct.engine.spec import Spec, setting

SCALES_MM = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
"""The sizes of detail at which a look states its gains."""


@dataclass(frozen=True)
class Look:
    """How one maker's images appear. These were set by eye beside real ones, and are not the makers' algorithms."""

    gains: tuple[float, ...]
    """For a mammogram, at each of `SCALES_MM`."""
    plane_gains: tuple[float, ...]
    """The same for planes, whose filter has already raised the fine detail."""
    power: float
    """Strong detail is compressed by this power, so that faint detail shows beside it."""
    fat_grey: float
    """From 0 for black to 1 for white."""
    pivot: float
    """Where on the sigmoid window fat lies, from 0 to 1. Under a half, dense tissue has more contrast than fat."""
    contrast: float
    """The log-odds of grey by which the densest tissue lies above fat."""
    skin: float
    """How much of the skin's own shadow is kept as a line."""
    rim: float
    """The log-odds of grey by which the breast darkens toward the skin."""


LOOKS: Mapping[str, Look] = {
    "hologic": Look((2.2, 3.0, 2.6, 1.7, 1.0, 0.7), (0.25, 0.55, 1.0, 1.45, 0.9, 0.25), 0.9, 0.22, 0.24, 2.5, 0.4, 0.3),
    "siemens": Look((1.7, 2.2, 1.9, 1.4, 1.0, 0.85), (0.2, 0.45, 0.9, 1.5, 1.3, 0.4), 0.85, 0.45, 0.42, 1.6, 0.2, 0.45),
}


class Presentation(Spec):
    """How `generate` processes its images."""

    look: Literal["hologic", "siemens"] = setting(
        "hologic", "Dark fat with strong detail, like Hologic's images; or grey fat, like Siemens'"
    )
    binning: int = setting(1, "Detector pixels a side that make one pixel of the image", ge=1, le=16)
    synthetic_2d: bool = setting(False, "Also make a synthetic mammogram from the planes of tomosynthesis")
