"""The settings of a scanner, of an exposure, and of the physics that is simulated."""

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from deepvct import resources
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.documents import read_document
from deepvct.engine.materials import atomic_number
from deepvct.engine.spec import Spec, Unused, differences, parse, setting

MAX_VIEWS = 200
_LONGEST_NAME = 80
_USUAL_MATERIALS = {"filter": "Al", "converter": "a-Se"}
Kvp = Annotated[float, Field(ge=20, le=120)]
PlateMaterial = Literal["pmma", "polycarbonate", "carbon-fibre"]
MATERIAL_DEFAULTS: Mapping[str, Mapping[str, Mapping[str, float]]] = {
    "filter": {
        symbol: {"filter_mm": thickness_mm}
        for symbol, thickness_mm in {"Al": 0.7, "Rh": 0.05, "Ag": 0.05, "Mo": 0.03, "Cu": 0.2, "Ti": 1.0}.items()
    },
    "converter": {
        "a-Se": {
            "converter_mm": 0.2,
            "ev_per_electron": 50,
            "swank": 0.99,
            "noise_electrons": 5200,
            "mtf50_per_mm": 9.3,
        },
        "CsI": {
            "converter_mm": 0.1,
            "ev_per_electron": 150,
            "swank": 0.95,
            "noise_electrons": 2000,
            "mtf50_per_mm": 4.3,
        },
    },
}
"""For each setting that names a material, the defaults that each material gives to the neighbouring settings."""


def material_defaults(setting_name: str, material: Any) -> Mapping[str, float]:
    """Return the defaults that a ``"filter"`` or ``"converter"`` material brings. An unknown material has none."""
    known = MATERIAL_DEFAULTS[setting_name]
    return next((defaults for name, defaults in known.items() if name.lower() == str(material).lower()), {})


def settings_of_material(setting_name: str) -> list[str]:
    """Return the names of the settings whose defaults depend on the ``"filter"`` or ``"converter"`` material."""
    return list(next(iter(MATERIAL_DEFAULTS[setting_name].values())))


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


class Tube(Spec):
    anode: Literal["W", "Mo", "Rh"] = setting("W", "Anode material")
    anode_angle_deg: float = setting(16.0, "Angle between the anode's face and the central ray", "°", ge=5, le=45)
    window_mm: float = setting(0.63, "Thickness of the beryllium window", "mm", ge=0, le=5)
    filter: str = setting("Al", "Symbol of the filter's element")
    filter_mm: float = setting(
        0.7, "Thickness of the filter; each of Al, Rh, Ag, Mo, Cu and Ti has a default", "mm", ge=0, le=5
    )
    focal_spot_mm: float = setting(0.3, "Side of the square focal spot", "mm", ge=0, le=2)
    motion_mm: float = setting(0.0, "Travel of the source during one view; 0 for step and shoot", "mm", ge=0, le=10)

    @model_validator(mode="before")
    @classmethod
    def _with_filters_thickness(cls, data: Any) -> Any:
        return {**material_defaults("filter", data.get("filter")), **data} if isinstance(data, Mapping) else data

    @model_validator(mode="after")
    def _has_thickness(self) -> Self:
        if "filter_mm" not in self.model_fields_set and not material_defaults("filter", self.filter):
            raise ValueError(f"a filter of {self.filter} has no usual thickness. Give filter_mm.")
        return self

    @field_validator("filter")
    @classmethod
    def _an_element(cls, symbol: str) -> str:
        try:
            known = 3 <= atomic_number(symbol.capitalize()) <= 83
        except ValueError:
            known = False
        if not known:
            raise ValueError(f"'{symbol}' is no filter material. Give an element's symbol, such as Al, Rh or Ag.")
        return symbol.capitalize()

    def unused(self) -> Iterator[Unused]:
        if self.filter_mm == 0:
            yield Unused("filter", "filter_mm is 0")


class Detector(Spec):
    rows: int = setting(2048, "Elements along the chest wall", ge=8, le=8192)
    columns: int = setting(1664, "Elements from the chest wall outward", ge=8, le=8192)
    pitch_mm: float = setting(0.14, "Side of an element", "mm", ge=0.02, le=5)
    binning: int = setting(1, "Elements a side that are summed into a pixel", ge=1, le=8)
    tilt_deg: float = setting(0.0, "Turn of the detector over the scan, following the source", "°", ge=0, le=15)
    converter: Literal["a-Se", "CsI"] = setting(
        "a-Se", "Material that absorbs the x-rays; it brings defaults for the next five"
    )
    converter_mm: float = setting(0.2, "Thickness of the converter", "mm", ge=0.01, le=2)
    ev_per_electron: float = setting(50.0, "Absorbed energy that yields one electron of signal", "eV", ge=1, le=1000)
    swank: float = setting(0.99, "Swank factor for photons of one energy", ge=0.3, le=1)
    noise_electrons: float = setting(5200.0, "Electronic noise of an element, RMS", "e", ge=0, le=1e6)
    mtf50_per_mm: float = setting(9.3, "Frequency at which the converter's own MTF is a half", "1/mm", ge=0.5, le=100)

    @model_validator(mode="before")
    @classmethod
    def _with_converters_figures(cls, data: Any) -> Any:
        return {**material_defaults("converter", data.get("converter")), **data} if isinstance(data, Mapping) else data

    @property
    def pixel_mm(self) -> float:
        """The side of a pixel after binning."""
        return self.pitch_mm * self.binning


class Plate(Spec):
    material: PlateMaterial = setting("pmma", "Material of the plate")
    thickness_mm: float = setting(2.4, "Thickness of the plate", "mm", ge=0, le=10)

    def unused(self) -> Iterator[Unused]:
        if self.thickness_mm == 0:
            yield Unused("material", "the plate has no thickness")


class AntiScatterGrid(Spec):
    """A focused grid of opaque strips, which run along the tube's travel; for one view, away from the chest wall."""

    ratio: float = setting(5.0, "Height of the strips over the gap between them", ge=1, le=20)
    primary_transmission: float = setting(0.72, "Share of the primary beam that passes", gt=0, le=1)


class Aec(Spec):
    """Automatic exposure control. It gives every breast the detector signal of a 50 mm one that is half gland.

    In CT it gives every breast the reference dose.
    """

    reference_mgy: float = setting(1.3, "Mean glandular dose to that reference breast", "mGy", gt=0, le=100)
    kvp_by_thickness: tuple[tuple[float, Kvp], ...] = setting(
        ((20.0, 26.0), (80.0, 38.0)), "Pairs of thickness in mm and kVp; the nearest whole kVp is used", min_length=1
    )


class System(Spec):
    """A scanner."""

    name: str = setting("custom", "Name in tables and reports", min_length=1, max_length=_LONGEST_NAME)
    source_height_mm: float = setting(700.0, "From the detector to the source overhead", "mm", ge=100, le=3000)
    support_height_mm: float = setting(25.0, "From the detector to the top of the support", "mm", ge=0, le=500)
    path: Arc | Line | Tee | Positions | Orbit = setting(Arc(), "Path of the source", discriminator="kind")
    tube: Tube = setting(Tube(), "X-ray tube")
    detector: Detector = setting(Detector(), "Detector")
    paddle: Plate = setting(Plate(), "Compression paddle")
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
        settings = self.model_dump_json(exclude={"name", "aec"})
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
            yield Unused("support_height_mm paddle support", "in CT the breast hangs free, on the axis")
            yield Unused("tube.motion_mm detector.tilt_deg", "neither is modelled in CT")


class Exposure(Spec):
    """Give ``mas`` or ``mgd_mgy``; with neither, the system's automatic exposure control chooses."""

    kvp: float | None = setting(None, "Tube voltage; by default the system's for the thickness", "kV", ge=20, le=120)
    mas: float | None = setting(None, "Charge for the whole scan", "mAs", gt=0, le=100_000)
    mgd_mgy: float | None = setting(None, "Mean glandular dose to aim at", "mGy", gt=0, le=1000)
    dose_to: Literal["uniform", "own"] = setting(
        "uniform", "Whose dose that is: a uniform breast of the same outline and gland share, or the phantom's own"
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
    photons: int = setting(2_200_000, "Photons that the scatter estimate follows, over all views", ge=10_000, le=10**11)
    quantum_noise: bool = setting(True, "Noise from the number of photons and the spread of their energies")
    swank_noise: bool = setting(True, "Extra quantum noise from the converter's gain")
    electronic_noise: bool = setting(True, "Noise from the read-out")
    partial_absorption: bool = setting(True, "The converter misses some photons, more at high energy")
    detector_blur: bool = setting(True, "The converter's MTF, and the noise correlation that goes with it")
    pixel_aperture: bool = setting(True, "A pixel averages over its area; otherwise it samples its centre")
    focal_spot_blur: bool = setting(True, "Blur from the size of the focal spot")
    motion_blur: bool = setting(True, "Blur from the tube's travel during each view")

    def unused(self) -> Iterator[Unused]:
        if not self.scatter:
            yield Unused("photons", "physics.scatter is off")
        if not self.quantum_noise:
            yield Unused("swank_noise", "physics.quantum_noise is off", may_be_set=True)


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


def expand_system(data: Any, folder: Path = Path(), depth: int = 0) -> Any:
    """Return the settings for a preset's name or a file's path. Settings beside ``preset:`` override the preset's."""
    if depth > 8:
        raise InputError("The system files name each other as presets in a circle. End the chain at a built-in preset.")
    if isinstance(data, str):
        presets = resources.catalogue("systems")
        path = presets.get(data.lower(), folder / data)
        if not path.is_file():
            raise InputError(f"'{data}' is neither a system preset nor a file. {suggest(data, presets)}")
        return expand_system({"name": path.stem} | read_document(path), path.parent, depth + 1)
    if isinstance(data, Mapping) and "preset" in data:
        changes = dict(data)
        base = expand_system(str(changes.pop("preset")), folder, depth + 1)
        changed = _overlay(base, changes)
        if "name" not in changes and base["name"] not in resources.catalogue("systems") and changed != base:
            # Unlike a preset, a user's file is not available for comparison later, so the name lists the changes.
            keys = ", ".join(key for key, _ in differences(base, changed))
            changed["name"] = f"{base['name']} with changed {keys}"[:_LONGEST_NAME]
        return changed
    return data


def _overlay(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    if changes.get("kind", base.get("kind")) != base.get("kind"):
        return changes
    for name in MATERIAL_DEFAULTS.keys() & changes.keys():
        if str(changes[name]).lower() != str(base.get(name, _USUAL_MATERIALS[name])).lower():
            base = {key: value for key, value in base.items() if key not in settings_of_material(name)}
    return dict(base) | {key: _overlay(base.get(key), value) for key, value in changes.items()}
