"""Every setting of a specification, as data from which forms and the reference page are made."""

import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from deepvct.engine import registry
from deepvct.engine.spec import Spec
from deepvct.engine.trial.keys import KIND_KEYS

_UNIT_ENDINGS = ("_per_mm", "_mm", "_ml", "_deg", "_mgy", "_electrons")
_WORDS = {
    "kvp": "kVp",
    "mas": "mAs",
    "mgd": "glandular dose",
    "aec": "exposure control",
    "mtf50": "MTF 50%",
    "ev": "energy",
}
_WORDS |= {"fn": "FN", "fp": "FP", "xyz": "positions"}
_LIMITS = {"ge": "from", "gt": "over", "le": "up to", "lt": "under"}


@dataclass(frozen=True, eq=False)
class Setting:
    key: str
    field: FieldInfo

    @property
    def title(self) -> str:
        name = self.key.rpartition(".")[2]
        name = next((name.removesuffix(end) for end in _UNIT_ENDINGS if name.endswith(end)), name)
        first, *others = name.split("_")
        first = _WORDS.get(first, first)
        return " ".join([first.capitalize() if first.islower() else first, *(_WORDS.get(w, w) for w in others)])

    @property
    def unit(self) -> str:
        extra = self.field.json_schema_extra
        return str(extra.get("unit", "")) if isinstance(extra, dict) else ""

    @property
    def types(self) -> tuple[Any, ...]:
        annotation = self.field.annotation
        return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)

    @property
    def is_optional(self) -> bool:
        return type(None) in self.types

    @property
    def choices(self) -> tuple[Any, ...]:
        """All its values, if it has few."""
        if self.key in KIND_KEYS:
            return tuple(registry.kinds(KIND_KEYS[self.key]))
        kind = self.types[0]
        return (True, False) if kind is bool else get_args(kind) if get_origin(kind) is Literal else ()

    @property
    def groups(self) -> list[type[Spec]]:
        """The kinds of group that it can be; none if it is one value."""
        return [kind for kind in self.types if isinstance(kind, type) and issubclass(kind, Spec)]

    @property
    def bounds(self) -> dict[str, float]:
        return {
            word: getattr(constraint, word)
            for constraint in self.field.metadata
            for word in _LIMITS
            if hasattr(constraint, word)
        }

    @property
    def limits(self) -> str:
        if self.choices:
            return ", ".join(
                str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in self.choices
            )
        return " ".join(f"{_LIMITS[word]} {bound:g}" for word, bound in self.bounds.items()).replace(" up to", " to")

    @property
    def help(self) -> str:
        limits = f"\n{self.limits.capitalize()} {self.unit}".rstrip() + "." if self.bounds else ""
        return f"{self.field.description or self.title}.{limits}\nIn the trial file: {self.key}"


def settings_of(kind: type[Spec], under: str = "") -> list[Setting]:
    """A kind is a setting only where it can be changed in place, and there are several to choose from."""
    settings = {name: Setting(f"{under}.{name}".lstrip("."), field) for name, field in kind.model_fields.items()}
    if (naming := settings.pop(getattr(kind, "KIND_FIELD", "kind"), None)) and naming.key in KIND_KEYS:
        return [naming, *settings.values()] if len(naming.choices) > 1 else list(settings.values())
    return list(settings.values())


def single_settings(kind: type[Spec], under: str = "") -> Iterator[Setting]:
    """The settings that are single values, at any depth and of every kind of group."""
    for setting in settings_of(kind, under):
        if not setting.groups:
            yield setting
        for group in setting.groups:
            yield from single_settings(group, setting.key)
