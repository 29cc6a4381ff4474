"""Values as people type them into a field: ``0.2``, a list ``0.1, 0.2``, or a range ``0.1 to 0.5``."""

import json
import re
from typing import Any

from deepvct.engine.errors import InputError
from deepvct.engine.formats.documents import parse_yaml
from deepvct.engine.trial.keys import is_draw


def to_text(value: Any) -> str:
    if is_draw(value) and len(value) == 1 and isinstance(values := next(iter(value.values())), list):
        return (" to " if "between" in value else ", ").join(map(_item, values))
    if isinstance(value, list | tuple):
        return ", ".join(map(_item, value))
    return "" if value is None else _item(value)


def to_list(text: str) -> list[Any]:
    """A comma between two digits is a decimal one. What cannot be understood stays text, for the trial to refuse."""
    text = re.sub(r"(?<![\w.,])(\d+),(\d+)(?![\w.]|,\d)", _decimal, text.strip().rstrip(",;").replace(";", ", "))
    try:
        return parse_yaml(f"[{text}]", "")
    except InputError:
        return [text]


def to_group(text: str) -> Any:
    """``key: value`` pairs, with or without their braces."""
    try:
        return parse_yaml(text if text.strip().startswith("{") else f"{{{text}}}", "")
    except InputError:
        return text


def to_value(text: str, is_list: bool, can_draw: bool) -> Any:
    if can_draw and len(ends := re.split(r"\s+to\s+|\s*–\s*", text.strip())) == 2:
        return {"between": [to_value(end, False, False) for end in ends]}
    values = to_list(text)
    if len(values) <= 1 and not (is_list and values):
        return values[0] if values else None
    return values if is_list else {"one_of": values} if can_draw else text


def _decimal(match: re.Match[str]) -> str:
    """1,000 may be a thousand or one, so it stays text."""
    return f"'{match[0]}'" if len(match[2]) == 3 and match[1] != "0" else f"{match[1]}.{match[2]}"


def _item(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, list | tuple):
        return f"[{to_text(value)}]"
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
