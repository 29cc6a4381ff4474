"""What is measured, and under which conditions. A result is plain data, which the report and the window both draw."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.phantoms.standard import PMMA_EQUIVALENTS
from deepvct.engine.spec import Spec, setting
from deepvct.engine.tasks.findings import Chart

MAX_SYSTEMS = 4
REFERENCE_X_MM = 60.0
"""The protocols' reference point lies this far from the chest wall, on the midline."""
EUREF_DIAMETERS_MM = (0.1, 0.25, 0.5, 1.0)
EUREF_LIMITS_UM = {"acceptable": (1.68, 0.352, 0.150, 0.091), "achievable": (1.10, 0.244, 0.103, 0.056)}
AXES = ("y", "x")
OWN_IMAGES = "your images"
STEPS: tuple[str | int, ...] = ("detector", "bead", "cdmam", *PMMA_EQUIVALENTS)
"""The parts of a system's measurement. A number stands for that many mm of PMMA."""

Result = Mapping[str, Any]
"""One system's `FIGURES` by name, with its ``curves`` and its ``remarks``."""


class Conditions(Spec):
    """How the detector is measured."""

    height_mm: float = setting(0.0, "Height of the edge above the support", "mm", ge=0, le=200)
    kerma_ugy: float = setting(100.0, "Air kerma at the detector in one flat field", "µGy", ge=0.1, le=3000)


class Setup(NamedTuple):
    system: System
    exposure: Exposure = Exposure()
    physics: Physics = Physics()
    conditions: Conditions = Conditions()

    @property
    def reference_x_mm(self) -> float:
        """The distance of the test objects from the chest wall, which is less on a small detector."""
        return min(REFERENCE_X_MM, self.system.detector.columns * self.system.detector.pitch_mm / 2.5)

    def for_step(self, step: str | int) -> tuple["Setup", str | int]:
        """Return what decides the result of a step. The conditions bear only on the detector's."""
        return (self if step == "detector" else self._replace(conditions=Conditions())), step


@dataclass(frozen=True, eq=False)
class Measurement:
    figures: dict[str, float | None] = field(default_factory=dict)
    curves: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def __or__(self, other: "Measurement") -> "Measurement":
        """Return both together. The points of a curve that both have are joined."""
        joined = {
            name: tuple(np.hstack([self.curves[name], other.curves[name]]))
            for name in self.curves.keys() & other.curves
        }
        curves: dict[str, Any] = self.curves | other.curves | joined
        return Measurement(self.figures | other.figures, curves, self.remarks + other.remarks)

    def plain(self) -> dict[str, Any]:
        """Return it as a `Result`. A figure that does not apply, or could not be measured, is None."""
        known = {name: float(value) for name, value in self.figures.items() if value is not None and np.isfinite(value)}
        curves = {name: np.array(points, float).tolist() for name, points in self.curves.items()}
        return dict.fromkeys(FIGURES) | known | {"curves": curves, "remarks": list(dict.fromkeys(self.remarks))}


FIGURES = {
    "mtf50_per_mm": "MTF 50%, mean of those measured, /mm",
    "mtf50_y_per_mm": "MTF 50% along the chest wall, /mm",
    "mtf50_x_per_mm": "MTF 50% toward the nipple, /mm",
    "mtf_nyquist": "MTF at the Nyquist frequency",
    "dqe_peak": "Peak DQE",
    "depth_fwhm_mm": "Depth spread of a 1 mm bead, FWHM in mm",
    "plane_mtf50_y_per_mm": "In-plane MTF 50% along the chest wall, /mm",
    "plane_mtf50_x_per_mm": "In-plane MTF 50% toward the nipple, /mm",
    "kvp": "kVp for 45 mm of PMMA",
    "mas": "mAs for it",
    "mgd_mgy": "Glandular dose for it, mGy",
    "cnr": "CNR of 0.2 mm of aluminium in it",
} | {f"threshold_um_at_{mm:g}_mm": f"CDMAM threshold at {mm:g} mm, µm of gold" for mm in EUREF_DIAMETERS_MM}

_FREQUENCY = "Frequency, 1/mm"
CHARTS = {
    "mtf_y": Chart("MTF along the chest wall", _FREQUENCY, "MTF", {}),
    "mtf_x": Chart("MTF toward the nipple", _FREQUENCY, "MTF", {}),
    "nnps": Chart("Noise power", _FREQUENCY, "NNPS, 10⁻⁶ mm²", {}),
    "dqe": Chart("DQE", _FREQUENCY, "DQE", {}),
    "depth_spread": Chart("Depth spread of a bead", "Height above the bead, mm", "Share of the peak", {}),
    "plane_mtf_y": Chart("In-plane MTF along the chest wall", _FREQUENCY, "MTF over its peak", {}),
    "plane_mtf_x": Chart("In-plane MTF toward the nipple", _FREQUENCY, "MTF over its peak", {}),
    "cnr": Chart("Contrast-to-noise ratio", "PMMA, mm", "CNR", {}),
    "dose": Chart("Dose to the equivalent breast", "PMMA, mm", "Glandular dose, mGy", {}),
    "cdmam": Chart(
        "CDMAM contrast-detail curve",
        "Diameter, mm",
        "Threshold, µm of gold",
        {},
        is_log=True,
        limits={f"EUREF {name}": (EUREF_DIAMETERS_MM, um) for name, um in EUREF_LIMITS_UM.items()},
    ),
}


def charts_of(results: Mapping[str, Result]) -> dict[str, Chart]:
    """Return the charts that any of the named results has a curve for, with a series for each such result."""
    charts = {}
    for key, empty in CHARTS.items():
        series = {name: np.array(result["curves"][key]) for name, result in results.items() if key in result["curves"]}
        if key == "cdmam" and all("depth_spread" in results[name]["curves"] for name in series):
            empty = replace(empty, limits={})  # They are for mammograms.
        if series:
            lines = {name: (x, y * (1e6 if key == "nnps" else 1)) for name, (x, y) in series.items()}
            charts[key] = replace(empty, series=lines, from_zero=not empty.is_log)
    return charts


def table_of(results: Mapping[str, Result]) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the figures that any of the named results has."""
    rows = [
        [title, *("" if result[key] is None else f"{result[key]:.3g}" for result in results.values())]
        for key, title in FIGURES.items()
    ]
    return ["Figure", *results], [row for row in rows if any(row[1:])]
