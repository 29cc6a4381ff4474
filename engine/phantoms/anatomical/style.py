"""The constants that make one woman's tissue look unlike another's.

They were first set by eye beside real mammograms. Their usual values were then adjusted to bring the texture of
processed CC images nearer to that of 21 from INbreast (Moreira et al. 2012). Lengths are those at rest.
"""

from dataclasses import dataclass, fields

import numpy as np

_SPREAD = 0.16
"""The standard deviation between patients of each constant's logarithm."""
_WIDE = ("behind_mm", "sideways_fall", "fibres", "strands", "cords")
"""These vary twice as much."""


@dataclass(frozen=True)
class Style:
    large_lobule_mm: float = 18.0
    medium_lobule_mm: float = 9.8
    small_lobule_mm: float = 1.5
    grain_mm: float = 0.11
    """The side of a voxel of the tile of grain."""
    elongation: float = 1.0
    """A factor on how much longer lobules and grain are toward the nipple."""
    large_reach: float = 0.036
    """How far gland reaches from the walls of lobules of that size where the glandularity is 0, in cells."""
    medium_reach: float = 0.094
    small_reach: float = 0.066
    broad_warp_mm: float = 1.1
    fine_warp_mm: float = 0.47
    under_skin_mm: float = 5.0
    """The depth of the fat under the skin, in a breast of the usual size."""
    behind_mm: float = 14.0
    """The same for the fat at the chest wall."""
    vertical_fall: float = 6.0
    """How much the glandularity falls from the gland's axis to the top or the bottom of the breast."""
    sideways_fall: float = 0.8
    broad_patches: float = 0.42
    """The standard deviation of the glandularity on that scale."""
    medium_patches: float = 0.39
    fine_patches: float = 0.14
    fibres: float = 1.0
    """A factor on all the connective tissue in the fat."""
    septa: float = 0.89
    """The thickness of the medium lobules' walls, beside that of Cooper's ligaments."""
    pit_spacing_mm: float = 2.2
    """Of the pits of fat in the skin."""
    pit_radius: float = 0.088
    """In cells, beyond a seed's head start."""
    duct_radius_mm: float = 0.58
    vessels: float = 6.0
    vessel_radius_mm: float = 0.37
    vessel_wiggle: float = 0.2
    strands: float = 204.0
    """How many a breast of the usual size has. So for the cords."""
    strand_radius_mm: float = 0.25
    cords: float = 26.0
    cord_radius_mm: float = 0.54
    # The rest are drawn evenly between the limits in _RANGES.
    outward: float = 0.0
    """Where the gland's axis meets the chest wall, as a fraction of the breast's radius."""
    upward: float = 0.0
    behind_nipple: float = 0.0
    """The glandularity that is added there."""
    grain_floor: float = 0.0
    """The least fraction of gland between lobules. It is high in a fibrous breast, and low in a nodular one."""
    nodules: float = 0.0


_RANGES = {
    "outward": (-0.05, 0.4),
    "upward": (-0.2, 0.05),
    "behind_nipple": (0.4, 1.4),
    "grain_floor": (0.13, 0.73),
    "nodules": (0.0, 0.67),
}


def draw_style(rng: np.random.Generator) -> Style:
    values = {}
    for field in fields(Style):
        if field.name in _RANGES:
            values[field.name] = float(rng.uniform(*_RANGES[field.name]))
        else:
            spread = _SPREAD * (2 if field.name in _WIDE else 1)
            values[field.name] = getattr(Style, field.name) * float(np.exp(spread * np.clip(rng.normal(), -2, 2)))
    return Style(**values)
