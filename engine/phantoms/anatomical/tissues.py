"""What the labels of an anatomical breast stand for."""

import functools

from deepvct.engine.kernels import anatomy as kernel
from deepvct.engine.materials import MATERIALS, mix
from deepvct.engine.phantoms.label_tables import VICTRE_MATERIALS
from deepvct.engine.phantoms.phantom import AIR, Role, Tissue

# ICRU 44's breast is itself part fat. These two have the contrast that is measured between fat and fibrous tissue.
_MATERIALS = {**MATERIALS, "fat": VICTRE_MATERIALS["victre-fat"], "gland": VICTRE_MATERIALS["victre-gland"]}
FAT = Tissue("fat", _MATERIALS["fat"], "adipose")
_LADDERS: dict[int, tuple[str, str, Role, Tissue]] = {
    kernel.SKIN_IN_AIR: ("skin", "skin", "skin", AIR),
    kernel.NIPPLE_IN_AIR: ("nipple", "skin", "skin", AIR),
    kernel.SKIN_IN_FAT: ("skin", "skin", "skin", FAT),
    kernel.MUSCLE_IN_FAT: ("muscle", "muscle", "muscle", FAT),
    kernel.GLAND: ("gland", "gland", "dense", FAT),
    kernel.LIGAMENT: ("ligament", "gland", "ligament", FAT),
    kernel.DUCT: ("duct", "gland", "dense", FAT),
    kernel.VESSEL: ("vessel", "blood", "other", FAT),
}
"""Each structure's name, material and role, and the tissue that fills the rest of a voxel."""


@functools.cache
def anatomical_tissues() -> tuple[Tissue, ...]:
    """Return the tissue of each label. A voxel has its structure's role if that fills over half of it."""
    tissues = [AIR, FAT]
    for ladder, (name, material, role, rest) in _LADDERS.items():
        for rung in range(1, kernel.RUNGS[ladder] + 1):
            fraction = rung / kernel.RUNGS[ladder]
            blend = mix([(_MATERIALS[material], fraction), (rest.material, 1 - fraction)])
            tissues.append(Tissue(name, blend, role if fraction > 0.5 else rest.role, fraction))
    return tuple(tissues)


def gland_labels() -> tuple[int, ...]:
    """Return the labels from pure fat to pure gland."""
    first = kernel.FIRST_LABELS[kernel.GLAND]
    return (kernel.FAT_LABEL, *range(first, first + kernel.RUNGS[kernel.GLAND]))
