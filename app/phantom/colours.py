"""The colour of each tissue."""

from collections.abc import Sequence
from itertools import cycle

_BY_ROLE = {
    "skin": ("#d9917a", "#b8604a"),
    "adipose": ("#6b5d33", "#857440"),
    "dense": ("#56B4E9", "#2b7fc0", "#9ad4f5", "#7a6fe0"),
    "ligament": ("#f2f2f2", "#dcdcdc", "#c6c6c6", "#b0b0b0"),
    "lesion": ("#D55E00", "#F0E442"),
    "muscle": ("#9c3b4a",),
    "other": ("#CC79A7", "#D55E00", "#009E73", "#F0E442", "#E69F00"),
}
_SIXTHS = ("#6b5d33", "#6f6d4b", "#6f7f69", "#62929b", "#5aa5c6", "#56B4E9")
"""Of the mixtures of texture, from fat to gland."""


def tissue_colours(tissues: Sequence[tuple[str, str, float]]) -> list[str | None]:
    """For each name, role and share of gland. Air has none."""
    shades = {role: cycle(colours) for role, colours in _BY_ROLE.items()}
    shades |= {"mixture": cycle(_SIXTHS)}
    kinds = ("mixture" if name.endswith("% gland") else role for name, role, _ in tissues)
    return [next(shades[kind]) if kind in shades else None for kind in kinds]
