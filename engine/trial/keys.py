"""Dotted keys, such as ``system.path.views``, into a trial's plain data."""

import contextlib
import json
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from deepvct.engine import registry
from deepvct.engine.errors import InputError
from deepvct.engine.imaging.components import MATERIAL_DEFAULTS, material_defaults, settings_of_material
from deepvct.engine.imaging.spec import System, preset_named

DRAWS = ("one_of", "between")
KIND_KEYS = {"phantom.kind": "phantoms", "reconstruction.method": "reconstructions"}
"""The settings of an arm that name a plug-in, each with its group."""


def is_draw(value: Any) -> bool:
    return isinstance(value, Mapping) and any(word in value for word in DRAWS)


def is_within(key: str, group: str) -> bool:
    """Whether a key is that of a group, or of something in it. Everything is within the empty key."""
    return not group or f"{key}.".startswith(f"{group}.")


def split_key(key: str) -> list[str]:
    """A factor's name is itself a dotted key, so it stays whole."""
    return key.split(".", 1) if key.startswith("factors.") else key.split(".")


def look_up(data: Any, key: str, default: Any = None) -> Any:
    for part in split_key(key):
        if not isinstance(data, Mapping) or part not in data:
            return default
        data = data[part]
    return data


def assign(data: MutableMapping[str, Any], key: str, value: Any) -> None:
    """Set one value, and make the groups that lead to it."""
    top, (*groups, last) = data, split_key(key)
    for depth, part in enumerate(groups, 1):
        current = data.get(part)
        if groups[:depth] == ["system"] and isinstance(current, str):
            data[part] = {"preset": current}
        elif current is None:
            data[part] = {}
        elif is_draw(current) and split_key(key)[depth] not in DRAWS:
            raise InputError(f"{key} cannot be set: the cohort draws {'.'.join(groups[:depth])} whole. Set all of it.")
        elif not isinstance(current, MutableMapping):
            raise InputError(f"{key} cannot be set: {'.'.join(groups[:depth])} is one value, not a group. Shorten it.")
        data = data[part]
    if (
        groups[:1] == ["system"]
        and last in MATERIAL_DEFAULTS
        and str(data.get(last, value)).lower() != str(value).lower()
    ):
        _drop_old_material(data, last, preset_named(str(top["system"].get("name"))), groups[-1])
    if key in KIND_KEYS and not is_draw(value):
        _drop_other_kinds_settings(data, KIND_KEYS[key], data.get(last), value)
    data[last] = value


def _drop_other_kinds_settings(settings: MutableMapping[str, Any], group: str, old: Any, new: Any) -> None:
    """Another generator or method keeps the settings that both kinds have."""
    with contextlib.suppress(InputError):  # An unknown kind is refused when the trial is validated.
        before, after = (
            registry.load(group, kind).model_fields for kind in (old or registry.DEFAULT_KINDS[group], new)
        )
        for name in before.keys() - after.keys():
            settings.pop(name, None)


def _drop_old_material(group: MutableMapping[str, Any], name: str, preset: System | None, part: str) -> None:
    """A system that is written out in full holds its material's figures, which must not pass to another material."""
    inherited = [material_defaults(name, group[name]), dict(getattr(preset, part, {}))]
    for key in settings_of_material(name):
        if any(key in source and group.get(key) == source[key] for source in inherited):
            group.pop(key, None)


def discard(data: MutableMapping[str, Any], key: str) -> None:
    *groups, last = split_key(key)
    group = look_up(data, ".".join(groups)) if groups else data
    if isinstance(group, MutableMapping):
        group.pop(last, None)


def leaves(value: Any, under: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key and its value. A draw counts as one value."""
    if isinstance(value, Mapping) and value and not is_draw(value):
        for name, inner in value.items():
            yield from leaves(inner, f"{under}.{name}" if under else str(name))
    else:
        yield under, value


def level_name(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
