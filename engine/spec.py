"""The base of every part of a trial's specification, and its error messages."""

import datetime
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from deepvct.engine.errors import InputError, suggest

Labels = Annotated[
    tuple[int | str, ...] | None, BeforeValidator(lambda given: [given] if isinstance(given, int | str) else given)
]
"""Which labels or segments of a mask count: one, or several."""


class Unused(NamedTuple):
    """Settings that have no effect."""

    keys: str
    """Their dotted keys, parted by spaces. A group's key stands for all that is in it."""
    reason: str
    """It follows the words 'has no effect, since'."""
    may_be_set: bool = False
    """Whether a value still says something true, so that only varying it would mislead."""


class Spec(BaseModel):
    """Frozen, validated settings. Unit, limits and help stand on each field, for the forms and the manual."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    def unused(self) -> Iterator["Unused"]:
        """Those of its settings that its other settings leave without effect."""
        return iter(())

    def named_files(self) -> list[str]:
        """Return the files that it names: each setting called ``path``, in it and in its groups."""
        paths = [path] if isinstance(path := getattr(self, "path", None), str) else []
        return paths + [path for _, value in self if isinstance(value, Spec) for path in value.named_files()]

    @model_validator(mode="before")
    @classmethod
    def _read_as_written(cls, data: Any) -> Any:
        """Refuse unknown keys. A choice may be in any letter case, and text that looks like a date stays text."""
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, cls.model_fields)}")
        return {key: _respelt(value, _choices(cls, key)) for key, value in data.items()}


@functools.cache
def _choices(kind: type[Spec], name: str) -> dict[str, str]:
    """The words that a field may hold, by their lower case."""
    annotation = kind.model_fields[name].annotation
    literals = (each for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal)
    return {str(word).lower(): word for literal in literals for word in get_args(literal)}


def _respelt(value: Any, choices: Mapping[str, str]) -> Any:
    if isinstance(value, datetime.date):
        return str(value)
    if isinstance(value, Mapping) and isinstance(value.get("kind"), str):
        return {**value, "kind": value["kind"].lower()}
    return choices.get(value.lower(), value) if isinstance(value, str) else value


def unused_within(spec: Spec, under: str = "") -> Iterator[Unused]:
    """All that a specification and the groups in it declare to have no effect, by whole keys."""
    for unused in spec.unused():
        yield unused._replace(keys=" ".join(f"{under}.{key}".lstrip(".") for key in unused.keys.split()))
    for name, value in spec:
        if isinstance(value, Spec):
            yield from unused_within(value, f"{under}.{name}")


def setting(default: Any, about: str, unit: str = "", neutral: Any = ..., **limits: Any) -> Any:
    """Declare a setting, from which its form field, its line of the manual and its validation follow.

    Parameters
    ----------
    default
        Its value where a trial leaves it out. ``...`` makes it required.
    about, unit
        Its help text, and its unit, such as ``"mm"``.
    neutral
        For a setting that is added later: the value, as JSON has it, at which the code does what it did before. With
        that value it stays out of the store's keys, so earlier results remain valid.
    **limits
        Those of `pydantic.Field`, such as ``ge=0``.

    Returns
    -------
    pydantic.fields.FieldInfo
        The field, to assign in a subclass of `Spec`.

    Examples
    --------
    >>> class Blur(Spec):
    ...     width_mm: float = setting(0.0, "Width of the blur", "mm", neutral=0, ge=0)
    >>> stored_form(Blur()), stored_form(Blur(width_mm=2))
    ({}, {'width_mm': 2.0})
    """
    extra: dict[str, Any] = {"unit": unit} if neutral is ... else {"unit": unit, "neutral": neutral}
    return Field(default, description=about, json_schema_extra=extra, **limits)


def stored_form(spec: Spec, exclude: Iterable[str] = ()) -> dict[str, Any]:
    """Return the plain data by which the store knows a specification.

    Settings at their neutral values are left out, and so are paths, since a file counts by its content. Leaving out
    all defaults would be wrong: a changed default would then reuse results that were made with the old one.
    """
    return _pruned(spec, spec.model_dump(mode="json", exclude=set(exclude)))


def _pruned(spec: Spec, data: dict[str, Any]) -> dict[str, Any]:
    for name, value in spec:
        extra: Any = type(spec).model_fields[name].json_schema_extra or {}
        if name not in data:
            continue
        if data[name] == extra.get("neutral", ...) or (name == "path" and isinstance(value, str | None)):
            del data[name]
        elif isinstance(value, Spec):
            _pruned(value, data[name])
    return data


def at_neutral[S: BaseModel](spec: S) -> S:
    """Return a specification with each setting that was added later at its neutral value, in its groups too."""
    changes = {name: at_neutral(value) for name, value in spec if isinstance(value, Spec)}
    for name, field in type(spec).model_fields.items():
        extra: Any = field.json_schema_extra or {}
        changes |= {name: extra["neutral"]} if "neutral" in extra else {}
    return spec.model_copy(update=changes)


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each dotted key whose value has changed in plain data, with its new value."""
    for name, value in after.items():
        if isinstance(value, Mapping) and isinstance(before.get(name), Mapping):
            yield from ((f"{name}.{key}", inner) for key, inner in differences(before[name], value))
        elif value != before.get(name):
            yield name, value


class SpecError(InputError):
    """Settings that are not valid. ``problems`` holds a message for each dotted key."""

    def __init__(self, source: str, problems: Mapping[str, str]) -> None:
        self.source, self.problems = source, dict(problems)
        super().__init__("\n".join(": ".join(filter(None, (source, *problem))) for problem in problems.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return SpecError, (self.source, self.problems)


def parse[S: BaseModel](kind: type[S], data: Any, source: str = "", under: str = "") -> S:
    """Validate plain data. ``source`` names its file, and ``under`` its key there."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            key = _key(under, problem["loc"], data)
            cause = problem.get("ctx", {}).get("error")
            if isinstance(cause, NestedProblems):
                problems |= {f"{key}.{inner}".strip("."): text for inner, text in cause.problems.items()}
            else:
                problems.setdefault(key, _message(problem))
        raise SpecError(source, problems) from None


class NestedProblems(ValueError):
    """Raised by a validator that parsed something itself, so that the problems keep their own keys."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(str(SpecError("", problems)))
        self.problems = problems


def _key(under: str, location: tuple[int | str, ...], data: Any) -> str:
    """The dotted key as the user wrote it, without the tags that pydantic adds inside unions."""
    parts = [under] if under else []
    tagged = False
    for part in location:
        if part == "[key]" or (not tagged and isinstance(data, Mapping) and data.get("kind") == part):
            tagged = True
            continue
        parts.append(str(part))
        data, tagged = data.get(part) if isinstance(data, Mapping) else None, False
    return ".".join(parts)


def _message(problem: Any) -> str:
    kind, value, text = problem["type"], problem["input"], problem["msg"]
    if kind == "value_error":
        return str(problem["ctx"]["error"])
    if kind == "missing":
        return "is missing. Add it."
    if kind == "union_tag_not_found":
        return "has no 'kind'. Add one."
    if kind == "union_tag_invalid":
        known = [tag.strip(" '") for tag in problem["ctx"]["expected_tags"].split(",")]
        return f"unknown kind '{problem['ctx']['tag']}'. {suggest(problem['ctx']['tag'], known)}"
    if kind in ("model_type", "dict_type", "model_attributes_type"):
        text = "Input should be a group of 'key: value' lines"
    return f"{text.removeprefix('Input ').split(', unable')[0]}, but is {value!r:.60}. Change it."
