"""Dance's standard breast, to which dose protocols refer, and the blocks of PMMA that stand for it."""

from dataclasses import replace

import numpy as np

from deepvct.engine.materials import Material, mix
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, seated_grid

SHELL_MM, _RADIUS_MM = 5.0, 80.0
THINNEST_MM = 15.0
_PLANE_MM, _PIXEL_MM = 0.1, 2.5

# The tissues of Hammerstein et al. (1979), as the dose tables have them. Their ash is taken to be phosphorus.
ADIPOSE = Material.by_mass(0.93, H=11.2, C=61.9, N=1.7, O=25.1, P=0.1)
GLAND = replace(Material.by_mass(1.04, H=10.2, C=18.4, N=3.2, O=67.7, P=0.5), gland=1.0)

PMMA_EQUIVALENTS = {
    20: (21, 0.97),
    30: (32, 0.67),
    40: (45, 0.41),
    45: (53, 0.29),
    50: (60, 0.20),
    60: (75, 0.09),
    70: (90, 0.04),
}
"""For mm of PMMA, the thickness in mm and the glandularity of the breast that attenuates alike (Dance et al. 2000)."""


def standard_tissue(glandularity: float) -> Material:
    """Return the tissue within the shell. ``glandularity`` is its share of gland by mass, as dose tables count it."""
    volumes = np.array([(1 - glandularity) / ADIPOSE.density_g_cm3, glandularity / GLAND.density_g_cm3])
    return mix(zip((ADIPOSE, GLAND), volumes / volumes.sum(), strict=True))


def standard_breast(thickness_mm: float, glandularity: float = 0.5) -> Phantom:
    """Return a half cylinder, 160 mm across, with a shell of 5 mm of fat everywhere but at the chest wall."""
    planes, columns = round(thickness_mm / _PLANE_MM), round(_RADIUS_MM / _PIXEL_MM)
    grid = seated_grid((planes, 2 * columns, columns), (thickness_mm / planes, _PIXEL_MM, _PIXEL_MM))
    radius = np.hypot(grid.centres_mm(1)[:, None], grid.centres_mm(2))
    within = np.abs(grid.centres_mm(0) - thickness_mm / 2) < thickness_mm / 2 - SHELL_MM
    labels = (radius < _RADIUS_MM).astype(np.uint8) + (within[:, None, None] & (radius < _RADIUS_MM - SHELL_MM))
    tissues = (AIR, Tissue("shell", ADIPOSE, "skin"), Tissue("tissue", standard_tissue(glandularity), "adipose"))
    return Phantom(labels, grid, tissues)
