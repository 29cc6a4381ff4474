"""Reading a unit's table of kVp, filter and mAs or dose by thickness."""

import re
from pathlib import Path
from typing import Any

from deepvct.engine.errors import InputError
from deepvct.engine.formats.tables import Row, read_table
from deepvct.engine.imaging.components import MAX_TECHNIQUES, Technique
from deepvct.engine.spec import parse

_NUMBERS = {
    "thickness_mm": (
        "thickness_mm",
        "thickness",
        "breast_thickness",
        "breast_thickness_mm",
        "equivalent_breast_thickness",
        "equivalent_thickness",
        "cbt",
    ),
    "kvp": ("kvp", "kv", "tube_voltage", "voltage"),
    "filter_mm": ("filter_mm", "filter_thickness", "filter_thickness_mm"),
    "mas": ("mas", "tube_load", "exposure"),
    "mgd_mgy": ("mgd_mgy", "mgd", "agd_mgy", "agd", "dose_mgy", "dose"),
}
_UNITS = {"thickness_mm": "mm", "kvp": "kvp?", "filter_mm": "mm", "mas": "mas", "mgd_mgy": "mgy"}
_ANODE, _FILTER = ("anode", "target"), ("filter", "target_filter", "anode_filter", "t_f", "a_f")
_SYMBOLS = {"tungsten": "W", "molybdenum": "Mo", "rhodium": "Rh", "silver": "Ag", "copper": "Cu", "titanium": "Ti"}
_SYMBOLS |= {"aluminium": "Al", "aluminum": "Al"}


def read_technique_table(path: Path) -> list[dict[str, Any]]:
    """Return the rows of a CSV file or a workbook as the plain settings of `Technique`.

    Where a row has both mAs and a dose, the mAs counts, since a unit's dose is computed from it.
    """
    table = read_table(path, [_NUMBERS["thickness_mm"], _NUMBERS["kvp"]])
    if not 0 < len(table.rows) <= MAX_TECHNIQUES:
        raise InputError(f"{path} has {len(table.rows)} rows. Give from 1 to {MAX_TECHNIQUES}, one for each thickness.")
    known = {table.columns.key(name) for names in (*_NUMBERS.values(), _ANODE, _FILTER) for name in names}
    for name in table.columns.formats.keys() - known:
        holds_beam = any(_is_material(row.text(name) or "") for row in table.rows)
        if holds_beam or re.search(r"mas\b|mgy|dose|mgd|agd|filter|anode|target", name):
            raise InputError(
                f"{path}: the column '{name}' would be passed over. Name it mas, mgd_mgy, anode, filter or filter_mm, "
                "or remove it."
            )
    rows = [parse(Technique, _settings(row), row.place).model_dump(exclude_none=True) for row in table.rows]
    for name in ("anode", "filter"):
        if 0 < len(blank := [row for row, read in zip(table.rows, rows, strict=True) if name not in read]) < len(rows):
            raise InputError(f"{blank[0].place} has no {name}, though other lines have. Fill it in.")
    return rows


def _is_material(cell: str) -> bool:
    return cell.rpartition("/")[2].strip().lower() in {name.lower() for pair in _SYMBOLS.items() for name in pair}


def _settings(row: Row) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for setting, names in _NUMBERS.items():
        if column := next((name for name in names if name in row.columns), None):
            key = row.columns.key(column)
            if "pmma" in key:
                raise InputError(f"{row.columns.source}: its thicknesses are of PMMA. Give the equivalent breasts'.")
            if key not in names and not re.search(rf"(^|[^a-zµ]){_UNITS[setting]}\W*$", key):
                unit = setting.rpartition("_")[2]
                raise InputError(f"{row.columns.source}: the column '{key}' is not in {unit}. Convert it.")
            settings[setting] = row.number(column)
    anode, beam = (next(filter(None, map(row.text, names)), "") for names in (_ANODE, _FILTER))
    # Reports write the two together, as in W/Rh.
    *anodes, filter_name = (part.strip() for part in beam.split("/"))
    for setting, name in (("anode", anodes[0] if anodes else anode), ("filter", filter_name)):
        settings[setting] = _SYMBOLS.get(name.lower(), name) or None
    if settings.get("mas"):
        settings.pop("mgd_mgy", None)
    return {name: value for name, value in settings.items() if value is not None}
