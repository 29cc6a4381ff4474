"""The settings of a scanner's parts: its tube, detector, plates, grid and exposure control."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from deepvct.engine.materials import atomic_number
from deepvct.engine.spec import Spec, Unused, setting

Kvp = Annotated[float, Field(ge=20, le=120)]
Anode = Literal["W", "Mo", "Rh"]
MAX_TECHNIQUES = 200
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


def _an_element(symbol: str) -> str:
    try:
        known = 3 <= atomic_number(symbol.capitalize()) <= 83
    except ValueError:
        known = False
    if not known:
        raise ValueError(f"'{symbol}' is no filter material. Give an element's symbol, such as Al, Rh or Ag.")
    return symbol.capitalize()


class Tube(Spec):
    anode: Anode = setting("W", "Anode material")
    anode_angle_deg: float = setting(16.0, "Angle of the anode's face, within the tube", "°", ge=5, le=45)
    tilt_deg: float = setting(
        6.0, "Tilt of the tube, which adds to that angle at the chest wall", "°", neutral=0, ge=0, le=20
    )
    window_mm: float = setting(0.63, "Thickness of the beryllium window", "mm", ge=0, le=5)
    filter: Annotated[str, AfterValidator(_an_element)] = setting("Al", "Symbol of the filter's element")
    filter_mm: float = setting(
        0.7, "Thickness of the filter; each of Al, Rh, Ag, Mo, Cu and Ti has a default", "mm", ge=0, le=5
    )
    added_al_mm: float = setting(0.0, "Aluminium beside the filter, as for a test", "mm", neutral=0, ge=0, le=20)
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
    mtf50_per_mm: float = setting(
        9.3, "Frequency at which the spread of charge or light alone halves the MTF", "1/mm", ge=0.5, le=100
    )
    efficiency: float = setting(
        1.0, "Share of the photons that the converter stops which add to the signal", neutral=1, ge=0.05, le=1
    )
    lag: float = setting(0.008, "Share of a view's signal that shows again in the next", neutral=0, ge=0, le=0.3)
    gain_error: float = setting(
        0.002, "RMS error of an element's gain that calibration leaves", neutral=0, ge=0, le=0.1
    )
    saturation_mgy: float | None = setting(
        None,
        "Air kerma of 20 keV photons in one view that saturates it; by default its range is set to hold each scan",
        "mGy",
        neutral=None,
        gt=0,
        le=1000,
    )
    bits: int = setting(14, "Bits with which an element's range is digitised", neutral=14, ge=4, le=24)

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


class Technique(Spec):
    """One row of a unit's exposure table. What it leaves out is as the rest of the system has it."""

    thickness_mm: float = setting(..., "Compressed thickness", "mm", ge=15, le=200)
    kvp: Kvp = setting(..., "Tube voltage", "kV")
    anode: Anode | None = setting(None, "Anode material")
    filter: Annotated[str, AfterValidator(_an_element)] | None = setting(None, "Symbol of the filter's element")
    filter_mm: float | None = setting(None, "Thickness of the filter", "mm", ge=0, le=5)
    mas: float | None = setting(None, "Charge for the whole scan", "mAs", gt=0, le=10_000)
    mgd_mgy: float | None = setting(None, "Dose to the standard breast of that thickness", "mGy", gt=0, le=100)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.mas and self.mgd_mgy:
            raise ValueError("mas and mgd_mgy both fix the exposure. Leave one of them out.")
        if self.filter and self.filter_mm is None and not material_defaults("filter", self.filter):
            raise ValueError(f"a filter of {self.filter} has no usual thickness. Give filter_mm.")
        return self

    def fitted_to(self, tube: Tube) -> Tube:
        """Return the tube with this row's anode and filter. Another filter brings its usual thickness."""
        usual = material_defaults("filter", self.filter) if self.filter != tube.filter else {}
        stated = self.model_dump(include={"anode", "filter", "filter_mm"}, exclude_none=True)
        return tube.model_copy(update={**usual, **stated})


class Aec(Spec):
    """Automatic exposure control. By default it gives every breast the detector signal of the standard one of 50 mm.

    In CT it gives every breast the reference dose.
    """

    reference_mgy: float = setting(1.3, "Mean glandular dose to that reference breast", "mGy", gt=0, le=100)
    doubling_mm: float | None = setting(
        None,
        "If given, thickness alone sets the exposure, and this much more doubles the standard breast's dose",
        "mm",
        neutral=None,
        ge=10,
        le=1000,
    )
    kvp_by_thickness: tuple[tuple[float, Kvp], ...] = setting(
        ((20.0, 26.0), (80.0, 38.0)), "Pairs of thickness in mm and kVp; the nearest whole kVp is used", min_length=1
    )
    table: tuple[Technique, ...] | None = setting(
        None,
        "Your unit's kVp, filter and mAs or dose by thickness, as rows or as a CSV file. It replaces the above",
        neutral=None,
        min_length=1,
        max_length=MAX_TECHNIQUES,
    )

    @field_validator("table")
    @classmethod
    def _by_thickness(cls, rows: tuple[Technique, ...] | None) -> tuple[Technique, ...] | None:
        if rows is None:
            return None
        rows = tuple(sorted(set(rows), key=lambda row: row.thickness_mm))
        for row, following in pairwise(rows):
            if row.thickness_mm == following.thickness_mm:
                raise ValueError(f"two rows for {row.thickness_mm:g} mm differ. Remove one.")
            if bool(row.mas or row.mgd_mgy) != bool(following.mas or following.mgd_mgy):
                bare = following if row.mas or row.mgd_mgy else row
                raise ValueError(f"the row for {bare.thickness_mm:g} mm has no mas or mgd_mgy, as others do. Add one.")
        return rows

    @property
    def lists_exposures(self) -> bool:
        """Whether the table gives each thickness its mAs or its dose."""
        return bool(self.table and (self.table[0].mas or self.table[0].mgd_mgy))

    def unused(self) -> Iterator[Unused]:
        if self.table:
            yield Unused("kvp_by_thickness", "system.aec.table gives the voltage")
        if self.lists_exposures:
            yield Unused("reference_mgy doubling_mm", "system.aec.table gives the exposure")
