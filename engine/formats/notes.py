"""The technique of a simulated image, as one line that fits the 79 characters of a NIfTI header's description."""

import re
from collections.abc import Mapping
from typing import Any

TECHNIQUE = ("kvp", "thickness_mm", "method", "fingerprint", "system")
"""The keys that describe how an image was made. ``fingerprint`` stands for all settings of a simulated system."""
_LONGEST = 79
_PATTERN = re.compile(r"DeepVCT (\d+(?:\.\d+)?) kVp (\d+(?:\.\d+)?) mm (\w+) #([0-9a-f]{6}) (.*)")


def technique_note(technique: Mapping[str, Any]) -> str:
    """Return the technique as one line of ASCII, or an empty string unless every key of `TECHNIQUE` has a value."""
    if not all(technique.get(name) for name in TECHNIQUE):
        return ""
    text = "DeepVCT {kvp:.4g} kVp {thickness_mm:.1f} mm {method} #{fingerprint} {system}".format(**technique)
    return re.sub(r"[^ -~]|[=\\]", lambda match: ":" if match[0] == "=" else "?", text)[:_LONGEST]


def read_note(text: object) -> dict[str, Any]:
    """Return the technique that `technique_note` wrote into a header's text, or an empty dictionary."""
    if (match := _PATTERN.search(str(text))) is None:
        return {}
    return dict(zip(TECHNIQUE, (float(match[1]), float(match[2]), *match.groups()[2:]), strict=True))
