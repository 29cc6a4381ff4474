"""The technique of a simulated image, as one line that fits the 79 characters of a NIfTI header's description."""

import re
from collections.abc import Mapping
from typing import Any

TECHNIQUE = ("kvp", "thickness_mm", "method", "fingerprint", "system")
"""What is known of how an image was made. ``fingerprint`` stands for all the settings of a simulated system."""
_LONGEST = 79
_PATTERN = re.compile(r"DeepVCT (\d+(?:\.\d+)?) kVp (\d+(?:\.\d+)?) mm (\w+) #([0-9a-f]{6}) (.*)")


def technique_note(technique: Mapping[str, Any]) -> str:
    """It is empty unless the whole technique is known."""
    if not all(technique.get(name) for name in TECHNIQUE):
        return ""
    text = "DeepVCT {kvp:.4g} kVp {thickness_mm:.1f} mm {method} #{fingerprint} {system}".format(**technique)
    return re.sub(r"[^ -~]|[=\\]", lambda found: ":" if found[0] == "=" else "?", text)[:_LONGEST]


def read_note(text: object) -> dict[str, Any]:
    """The technique in a header's text, if DeepVCT wrote one there."""
    if (found := _PATTERN.search(str(text))) is None:
        return {}
    return dict(zip(TECHNIQUE, (float(found[1]), float(found[2]), *found.groups()[2:]), strict=True))
