"""What the labels of a phantom file stand for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import field_validator, model_validator

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.documents import read_document
from deepvct.engine.formats.names import plain_name
from deepvct.engine.formats.tables import read_table, write_table
from deepvct.engine.materials import MATERIALS, Material, breast_tissue
from deepvct.engine.spec import Spec, parse, setting

MIXTURE = "mixture"
LEFT_OUT = ("air", "paddle")
"""The materials that are removed from a file, because the scanner supplies the paddle and the support."""

# VICTRE's fat is ICRP adipose tissue, and its gland is the third mammary gland of Woodard and White (1986),
# whose attenuation matches VICTRE's tables only without its trace elements. Its ducts and lobules attenuate as muscle.
VICTRE_MATERIALS = {
    "victre-fat": Material.by_mass(
        0.92, H=11.95, C=63.72, N=0.8, O=23.23, Na=0.05, P=0.016, S=0.073, Cl=0.119, K=0.032
    ),
    "victre-gland": replace(Material.by_mass(1.035, H=10.2, C=15.8, N=3.7, O=69.8), gland=1.0),
    "victre-duct": replace(MATERIALS["muscle"], gland=1.0),
}
_MATERIALS = {**MATERIALS, **VICTRE_MATERIALS}
MATERIAL_NAMES = tuple(dict.fromkeys((*LEFT_OUT, MIXTURE, *_MATERIALS)))
_OTHER_NAMES = {"fat": "adipose", "glandular": "gland", "ligament": "connective", "aluminum": "aluminium"}


class Label(Spec):
    """One label of a phantom file."""

    material: str = setting(..., "A material's name, or 'mixture' for adipose tissue with a share of gland")
    gland: float | None = setting(None, "A mixture's share of gland, by volume", ge=0, le=1)
    density_g_cm3: float | None = setting(None, "In place of the material's usual density", "g/cm³", gt=0, le=23)
    name: str | None = setting(None, "Name in the window; by default the material's", max_length=80)

    @model_validator(mode="before")
    @classmethod
    def _by_name_alone(cls, data: Any) -> Any:
        return {"material": data} if isinstance(data, str) else data

    @field_validator("material")
    @classmethod
    def _known(cls, material: str) -> str:
        name = plain_name(material).replace("_", "-")
        if (name := _OTHER_NAMES.get(name, name)) not in MATERIAL_NAMES:
            raise ValueError(f"there is no material '{material}'. {suggest(name, MATERIAL_NAMES)}")
        return name

    @model_validator(mode="after")
    def _mixtures_have_gland(self) -> Self:
        if (self.material == MIXTURE) != (self.gland is not None):
            raise ValueError("the material 'mixture' needs a share of gland, and no other takes one. Change either.")
        return self

    def as_material(self) -> Material:
        """Return the label's material, at ``density_g_cm3`` if that is set."""
        material = _MATERIALS[self.material] if self.gland is None else breast_tissue(self.gland)
        return material.at_density(self.density_g_cm3 or material.density_g_cm3)


VICTRE: Mapping[int, Label] = {
    0: Label(material="air"),
    1: Label(material="victre-fat", name="fat"),
    2: Label(material="skin"),
    29: Label(material="victre-gland", name="gland"),
    33: Label(material="skin", name="nipple"),
    40: Label(material="muscle"),
    50: Label(material="paddle"),
    88: Label(material="connective", name="ligament"),
    95: Label(material="victre-duct", name="lobule"),
    125: Label(material="victre-duct", name="duct"),
    150: Label(material="blood", density_g_cm3=1.0, name="artery"),
    200: Label(material="victre-gland", density_g_cm3=1.06, name="mass"),
    225: Label(material="blood", density_g_cm3=1.0, name="vein"),
    250: Label(material="calcium-oxalate", density_g_cm3=1.78, name="calcification"),
}


def load_labels(source: str | Path) -> Mapping[int, Label]:
    """Return a label table, by label number.

    ``source`` is ``"victre"``, a YAML file of ``label: material`` lines, or a table with those two columns.
    """
    path = Path(source)
    if str(source).lower() == "victre":
        return VICTRE
    if not path.is_file():
        raise InputError(f"'{source}' is neither 'victre' nor a label table's file. Check the path.")
    entries: list[tuple[str, Any, Any]] = []
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        entries = [(f"{path}, label {label}", label, data) for label, data in read_document(path).items()]
    else:
        file_table = read_table(path, ("label", "material"))
        known = {"label", *map(file_table.columns.key, Label.model_fields)}
        if unknown := [name for name in file_table.columns.formats if name not in known and _is_near(name)]:
            raise InputError(f"{path} has the column '{unknown[0]}'. {suggest(unknown[0], Label.model_fields)}")
        for row in file_table.rows:
            numbers = {name: row.number(name) for name in ("gland", "density_g_cm3")}
            data = {"material": row.text("material") or "", "name": row.text("name"), **numbers}
            entries.append((row.place, row.number("label"), data))
    table: dict[int, Label] = {}
    for place, label, data in entries:
        if not str(label).removesuffix(".0").removeprefix("-").isdecimal():
            raise InputError(f"{place}: a label is a whole number, but this is {label}. Change it.")
        if (number := int(float(label))) in table:
            raise InputError(f"{place}: the label {number} stands twice. Remove one.")
        table[number] = parse(Label, data, place)
    return table


def save_labels(table: Mapping[int, Label], path: str | Path) -> None:
    """Write a label table with one row for each label, in the form that `load_labels` reads."""
    import pandas as pd

    write_table(Path(path), pd.DataFrame([{"label": number, **label.model_dump()} for number, label in table.items()]))


def _is_near(column: str) -> bool:
    """Return whether an unknown column looks like a density or a gland fraction.

    Users may add columns of their own, but ignoring one of these would give a wrong image.
    """
    return "dens" in column or "gland" in column
