"""The settings of a scanner's parts: its tube, detector, plates, grid and exposure control."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from deepvct.engine.materials import atomic_number
from deepvct.engine.spec import Spec, Unused, setting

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
