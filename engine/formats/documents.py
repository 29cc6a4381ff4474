"""YAML files that users write: trials, systems and label tables. Reading one never executes code."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import read_text

MAX_BYTES = 250_000
MAX_DEPTH = 20
MAX_VALUES = 100_000


def read_document(path: Path) -> dict[str, Any]:
    """Read a YAML file whose top level is a mapping, and return it as a dictionary of plain values."""
    data = parse_yaml(read_text(path, MAX_BYTES), str(path))
    if not isinstance(data, dict):
        raise InputError(f"{path} holds no 'key: value' lines. Is it the right file?")
    return data


def parse_yaml(text: str, source: str) -> Any:
    """Return YAML text as plain values. Invalid or oversized text raises an `InputError` that names ``source``."""
    try:
        _check_size(text, source)
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{source}{place}: not valid YAML: {cause}. Check its indents, colons and quotes.") from None


def editable(text: str) -> Any:
    """Return text that `parse_yaml` has accepted as data that keeps its comments when it is edited and dumped."""
    return _round_trip().load(text)


def dump_yaml(data: Any) -> str:
    """Return data as YAML text without aliases, keeping any comments that `editable` loaded."""
    stream = io.StringIO()
    _round_trip().dump(data, stream)
    return stream.getvalue()


def _round_trip() -> YAML:
    yaml = YAML(pure=True)
    yaml.width = 120
    yaml.preserve_quotes = True
    yaml.default_flow_style = None
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.ignore_aliases = lambda _: True
    return yaml


def _check_size(text: str, source: str) -> None:
    """Reject too many values or too deep a nesting, counting aliases as expanded but without building them."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.AliasEvent):
            total += MAX_VALUES if event.anchor in dict(opened) else sizes.get(event.anchor, 1)
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[str(anchor)] = total - before
        total += 1
        if total > MAX_VALUES or len(opened) > MAX_DEPTH:
            raise InputError(
                f"{source} is past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting. Simplify it."
            )
