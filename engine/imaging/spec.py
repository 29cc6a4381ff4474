"""The settings of a scanner, of an exposure, and of the physics that is simulated."""

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from deepvct import resources
from deepvct.engine.errors import InputError
from deepvct.engine.imaging.components import Aec, AntiScatterGrid, Detector, Plate, Tube
from deepvct.engine.imaging.system_files import LONGEST_NAME, expand_system
from deepvct.engine.spec import Spec, Unused, differences, parse, setting, stored_form

MAX_VIEWS = 200


class Arc(Spec):
    """The source swings along the chest wall, about a pivot."""

    kind: Literal["arc"] = "arc"
    views: int = setting(15, "Number of projections", ge=1, le=MAX_VIEWS)
    sweep_deg: float = setting(15.0, "Angle from the first view to the last", "°", ge=0, le=120)
    pivot_mm: float = setting(0.0, "Height of the pivot above the detector", "mm", ge=0, le=200)

    def unused(self) -> Iterator[Unused]:
        if self.views == 1:
            yield Unused("sweep_deg pivot_mm", "there is one view")
        elif self.sweep_deg == 0:
            yield Unused("pivot_mm", "the sweep is 0")


class Line(Spec):
    """The source travels level, along the chest wall."""

    kind: Literal["line"] = "line"
    views: int = setting(15, "Number of projections", ge=1, le=MAX_VIEWS)
    travel_mm: float = setting(180.0, "Distance from the first view to the last", "mm", ge=0, le=1500)

    def unused(self) -> Iterator[Unused]:
        if self.views == 1:
            yield Unused("travel_mm", "there is one view")


class Tee(Spec):
    """A line along the chest wall, and then a stem from its middle toward the nipple."""

    kind: Literal["t"] = "t"
    views: int = setting(9, "Number of projections on the bar", ge=2, le=MAX_VIEWS // 2)
    travel_mm: float = setting(180.0, "Length of the bar", "mm", gt=0, le=1500)
    stem_views: int = setting(6, "Number of projections on the stem", ge=1, le=MAX_VIEWS // 2)
    stem_mm: float = setting(135.0, "Length of the stem", "mm", gt=0, le=750)


class Positions(Spec):
    """Any list of source positions."""

    kind: Literal["list"] = "list"
    xyz_mm: tuple[tuple[float, float, float], ...] = setting(
        ((0.0, 0.0, 700.0),),
        "Each source: x from the chest wall, y along it, z above the detector",
        "mm",
        min_length=1,
        max_length=MAX_VIEWS,
    )


class Orbit(Spec):
    """Cone-beam CT. Source and detector circle the breast, which hangs along x, in the plane of the chest wall."""

    kind: Literal["orbit"] = "orbit"
    views: int = setting(300, "Number of projections over 360°", ge=8, le=1000)
    axis_mm: float = setting(511.0, "From the source to the axis", "mm", ge=100, le=2000)


class System(Spec):
    """A scanner."""

    name: str = setting("custom", "Name in tables and reports", min_length=1, max_length=LONGEST_NAME)
    source_height_mm: float = setting(700.0, "From the detector to the source overhead", "mm", ge=100, le=3000)
    support_height_mm: float = setting(25.0, "From the detector to the top of the support", "mm", ge=0, le=500)
    path: Arc | Line | Tee | Positions | Orbit = setting(Arc(), "Path of the source", discriminator="kind")
    tube: Tube = setting(Tube(), "X-ray tube")
    detector: Detector = setting(Detector(), "Detector")
    paddle: Plate = setting(Plate(), "Compression paddle")
    paddle_tilt_deg: float = setting(
        0.0, "Slope of the paddle on a breast, down toward the nipple", "°", neutral=0, ge=0, le=10
    )
    support: Plate = setting(Plate(material="carbon-fibre", thickness_mm=1.0), "Breast support")
    grid: AntiScatterGrid | None = setting(None, "Anti-scatter grid")
    aec: Aec = setting(Aec(), "Automatic exposure control")

    @property
    def is_ct(self) -> bool:
        return isinstance(self.path, Orbit)

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that differ from those of the preset with the same name, by their dotted keys."""
        preset = preset_named(self.name)
        return dict(differences(preset.model_dump(mode="json"), self.model_dump(mode="json"))) if preset else {}

    @property
    def fingerprint(self) -> str:
        """A short hash, equal for systems that give the same image at the same exposure, whatever their names."""
        settings = json.dumps(stored_form(self, ("name", "aec")))
        if tubes := [row.fitted_to(self.tube) for row in self.aec.table or ()]:
            settings += "".join(dict.fromkeys(tube.model_dump_json() for tube in tubes if tube != self.tube))
        return hashlib.sha256(settings.encode()).hexdigest()[:6]

    @property
    def label(self) -> str:
        """The name to display, followed by any settings that differ from the preset."""
        changes = ", ".join(f"{key}={json.dumps(value)}".replace('"', "") for key, value in self.changes.items())
        return f"{self.name} with {changes}" if changes else self.name

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, data: Any) -> Any:
        try:
            return expand_system(data)
        except InputError as error:
            raise ValueError(str(error)) from None

    def unused(self) -> Iterator[Unused]:
        if self.is_ct:
            yield Unused("support_height_mm paddle paddle_tilt_deg support", "in CT the breast hangs free, on the axis")
            yield Unused("tube.motion_mm detector.tilt_deg", "neither is modelled in CT")
            yield Unused("aec.doubling_mm aec.table", "in CT every breast gets the reference dose")
        for name in ("anode", "filter", "filter_mm"):
            if self.aec.table and not self.is_ct and all(getattr(row, name) is not None for row in self.aec.table):
                yield Unused(f"tube.{name}", "system.aec.table gives it")


class Exposure(Spec):
    """Give ``mas`` or ``mgd_mgy``; with neither, the system's automatic exposure control chooses."""

    kvp: float | None = setting(None, "Tube voltage; by default the system's for the thickness", "kV", ge=20, le=120)
    mas: float | None = setting(None, "Charge for the whole scan", "mAs", gt=0, le=100_000)
    mgd_mgy: float | None = setting(None, "Mean glandular dose to aim at", "mGy", gt=0, le=1000)
    dose_to: Literal["uniform", "own", "standard"] = setting(
        "uniform",
        "Whose dose that is: a uniform breast of the same outline and gland share, the phantom's own, or Dance's "
        "standard breast of its thickness",
    )
    patient_motion_mm: float = setting(
        0.0, "Drift of the breast during the scan, level and in a random direction", "mm", neutral=0, ge=0, le=10
    )

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if self.mas is not None and self.mgd_mgy is not None:
            raise ValueError("mas and mgd_mgy both fix the exposure. Leave one of them out.")
        return self

    def unused(self) -> Iterator[Unused]:
        if self.mgd_mgy is None:
            yield Unused("dose_to", "exposure.mgd_mgy names no dose")


class Physics(Spec):
    """Each effect can be switched off, and so can be a factor."""

    scatter: bool = setting(True, "Scattered radiation, by Monte Carlo")
    photons: int = setting(
        2_200_000,
        "Photons that the scatter estimate follows in all; more in tomosynthesis above 1.5 mGy",
        ge=10_000,
        le=10**11,
    )
    quantum_noise: bool = setting(True, "Noise from the number of photons and the spread of their energies")
    swank_noise: bool = setting(True, "Extra quantum noise from the converter's gain")
    electronic_noise: bool = setting(True, "Noise from the read-out")
    partial_absorption: bool = setting(True, "The detector misses some photons, more at high energy")
    detector_blur: bool = setting(True, "The converter's MTF, and the noise correlation that goes with it")
    pixel_aperture: bool = setting(True, "A pixel averages over its area; otherwise it samples its centre")
    focal_spot_blur: bool = setting(True, "Blur from the size of the focal spot")
    motion_blur: bool = setting(True, "Blur from the tube's travel during each view")
    heel_effect: bool = setting(True, "The beam weakens and hardens away from the chest wall", neutral=False)
    oblique_incidence: bool = setting(
        True, "Slanted rays cross more of the plates and the converter, and are blurred in it", neutral=False
    )
    fluorescence: bool = setting(True, "The converter's K x-rays escape, or are absorbed nearby", neutral=False)
    lag: bool = setting(True, "Part of each view's signal shows again in the next", neutral=False)
    fixed_pattern_noise: bool = setting(True, "Each element keeps the same error of gain", neutral=False)
    saturation: bool = setting(True, "The signal stops at the top of the detector's range", neutral=False)
    quantisation: bool = setting(True, "The read-out rounds the signal to its bits", neutral=False)
    paddle_tilt: bool = setting(True, "A tilted paddle thins the breast toward the nipple", neutral=False)
    patient_motion: bool = setting(True, "The breast drifts within and between the views", neutral=False)

    def unused(self) -> Iterator[Unused]:
        if not self.scatter:
            yield Unused("photons", "physics.scatter is off")
        if not self.quantum_noise:
            yield Unused("swank_noise fixed_pattern_noise", "physics.quantum_noise is off", may_be_set=True)
        if not self.electronic_noise:
            yield Unused("quantisation", "physics.electronic_noise is off", may_be_set=True)


def technique_of(system: System, kvp: float | None, thickness_mm: float | None, method: str) -> dict[str, Any]:
    """Return the metadata that a simulated image's file records about its acquisition; see `formats.notes`."""
    scanner = {"fingerprint": system.fingerprint, "system": system.label}
    return {"kvp": kvp, "thickness_mm": thickness_mm, "method": method, **scanner}


def load_system(name: str | Path) -> System:
    """Load a scanner from a built-in preset or from a system file.

    Parameters
    ----------
    name : str or pathlib.Path
        A preset's name in any letter case, such as ``"hologic-dimensions"``, or the path of a system file. A file may
        name a ``preset`` and override some of its settings.

    Returns
    -------
    System
        The validated settings. Lengths are in mm and angles in degrees.

    Raises
    ------
    InputError
        If there is no such preset or file, or a setting is invalid.

    Examples
    --------
    >>> system = load_system("hologic-dimensions")
    >>> system.path.views, system.path.sweep_deg
    (15, 15.0)
    """
    return parse(System, expand_system(str(name)), str(name))


@functools.cache
def preset_named(name: str) -> System | None:
    """Return the built-in preset with exactly this name, or None."""
    return load_system(name) if name in resources.catalogue("systems") else None
