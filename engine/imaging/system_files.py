"""Turning a preset's name, a system file or changes to either into the plain settings of a scanner."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepvct import resources
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.documents import read_document
from deepvct.engine.imaging.components import MATERIAL_DEFAULTS, settings_of_material
from deepvct.engine.spec import differences

LONGEST_NAME = 80
_USUAL_MATERIALS = {"filter": "Al", "converter": "a-Se"}
_FIRST_SETTINGS = frozenset(
    ("name", "source_height_mm", "support_height_mm", "path", "tube", "detector", "paddle", "support", "grid", "aec")
)


def expand_system(data: Any, folder: Path = Path()) -> Any:
    """Return the settings for a preset's name or a file's path. Settings beside ``preset:`` override the preset's."""
    return _with_later_settings(_expanded(data, folder))


def _with_later_settings(data: Any) -> Any:
    """A preset that an earlier version wrote out in full is still that preset, so it gets the settings added since."""
    is_earlier = isinstance(data, Mapping) and data.keys() == _FIRST_SETTINGS
    if is_earlier and str(data["name"]) in resources.catalogue("systems"):
        return _overlay(_expanded(data["name"], Path()), data)
    return data


def _expanded(data: Any, folder: Path, depth: int = 0) -> Any:
    if depth > 8:
        raise InputError("The system files name each other as presets in a circle. End the chain at a built-in preset.")
    if isinstance(data, str):
        presets = resources.catalogue("systems")
        path = presets.get(data.lower(), folder / data)
        if not path.is_file():
            raise InputError(f"'{data}' is neither a system preset nor a file. {suggest(data, presets)}")
        return _expanded({"name": path.stem} | read_document(path), path.parent, depth + 1)
    if isinstance(data, Mapping) and isinstance(aec := data.get("aec"), Mapping) and isinstance(aec.get("table"), str):
        from deepvct.engine.imaging.technique_table import read_technique_table

        data = {**data, "aec": {**aec, "table": read_technique_table(folder / Path(aec["table"]).expanduser())}}
    if isinstance(data, Mapping) and "preset" in data:
        changes = dict(data)
        base = _with_later_settings(_expanded(str(changes.pop("preset")), folder, depth + 1))
        changed = _overlay(base, changes)
        if "name" not in changes and base["name"] not in resources.catalogue("systems") and changed != base:
            # Unlike a preset, a user's file is not available for comparison later, so the name lists the changes.
            keys = ", ".join(key for key, _ in differences(base, changed))
            changed["name"] = f"{base['name']} with changed {keys}"[:LONGEST_NAME]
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
