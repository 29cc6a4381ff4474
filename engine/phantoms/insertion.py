"""Inserting a lesion into a phantom's labels, with its partial volumes.

A voxel that is partly lesion takes its label from a graded series of mixtures, called a ladder. It gets the one whose
attenuation at 20 keV is nearest to its own.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.materials import MATERIALS, Material, mix
from deepvct.engine.phantoms.lifelike import LifelikeMass, VariedSpecks
from deepvct.engine.phantoms.masses import Drawn, Mass, Specks
from deepvct.engine.phantoms.phantom import PARENCHYMA, Lesion, Phantom, Tissue
from deepvct.engine.phantoms.spec import Calcifications, Lesions, Masses
from deepvct.engine.phantoms.texture import mixtures
from deepvct.engine.volume import Grid, Volume, triple

Shape = Mass | Specks | Drawn | LifelikeMass | VariedSpecks
_KEV = np.array([20.0])
_RUNGS = 40


@dataclass(frozen=True, eq=False)
class Ladder:
    """The labels that a group's lesions are made of."""

    labels: np.ndarray
    material: Material
    fat: Material
    is_additive: bool
    """Whether a lesion's weight is added to the gland fraction, up to pure gland, in place of replacing tissue."""


def with_ladder(phantom: Phantom, group: Lesions) -> tuple[Phantom, Ladder]:
    """Return the phantom with the tissues that a group's lesions need. Calcium's are closer at low fractions.

    A lesion's edge in fat attenuates like dense tissue without being dense tissue, so those mixtures get lesion labels
    too.
    """
    if phantom.gland_labels:
        tissues, blends = phantom.tissues, [phantom.tissues[label] for label in phantom.gland_labels]
        fat, gland = blends[0].material, blends[-1].material
    else:
        tissues = (*phantom.tissues, *(mixture for mixture in mixtures() if mixture not in phantom.tissues))
        blends, fat, gland = list(mixtures()), MATERIALS["adipose"], MATERIALS["gland"]
    fractions = np.arange(1, _RUNGS + 1) / _RUNGS
    if isinstance(group, Calcifications):
        name, material, fractions = "calcification", MATERIALS[group.material], fractions**2
    elif isinstance(group, Masses) and group.density_ratio is not None:
        name, material = "mass", gland.at_density(group.density_ratio * gland.density_g_cm3)
    else:
        labels = np.array([tissues.index(blend) for blend in blends])
        return replace(phantom, tissues=tissues), Ladder(labels, gland, fat, is_additive=True)
    materials = [blend.material for blend in blends if blend.role == "dense"]
    materials += [mix([(material, fraction), (gland, 1 - fraction)]) for fraction in fractions.tolist()]
    rungs = tuple(Tissue(name, rung, "lesion") for rung in materials)
    tissues = tissues if rungs[-1] in tissues else (*tissues, *rungs)
    if len(tissues) > 250:
        raise InputError("This phantom has too many labels to hold lesions as well. Merge some in its label table.")
    first = tissues.index(rungs[0])
    labels = np.array([*(tissues.index(b) for b in blends if b.role != "dense"), *range(first, first + len(rungs))])
    return replace(phantom, tissues=tissues), Ladder(labels, material, fat, is_additive=False)


def insert(
    phantom: Phantom, shape: Shape, centre: np.ndarray, ladder: Ladder, weight: float, metadata: dict[str, Any]
) -> Lesion:
    """Write a lesion into the phantom's labels at a (z, y, x) centre, and return its record."""
    grid = phantom.grid
    first = np.maximum((centre - shape.reach_mm - grid.low_mm) // grid.spacing_mm, 0).astype(int)
    last = np.minimum((centre + shape.reach_mm - grid.low_mm) // grid.spacing_mm + 1, grid.shape).astype(int)
    box_grid = Grid.from_corner(last - first, grid.spacing_mm, grid.low_mm + first * grid.spacing_mm)
    labels, around = phantom.labels[tuple(map(slice, first, last))], box_grid.moved(-centre)
    before, region = labels.copy(), None
    if isinstance(shape, LifelikeMass | VariedSpecks):
        is_under_skin = np.array([tissue.is_under_skin for tissue in phantom.tissues])[before]
        region = shape.region(around)
        fractions = shape.shares(around, region) * is_under_skin
        region *= is_under_skin
    else:
        fractions = shape.shares(around)
    is_distortion = isinstance(shape, LifelikeMass) and shape.is_distortion
    if isinstance(shape, LifelikeMass) and is_distortion:
        labels[:] = shape.pulled(before, around, np.array([tissue.role in PARENCHYMA for tissue in phantom.tissues]))
    per_mm = np.array([tissue.material.attenuation(_KEV)[0] for tissue in phantom.tissues])
    old_labels = labels[touched := fractions * weight > 0]
    full, fat = (substance.attenuation(_KEV)[0] for substance in (ladder.material, ladder.fat))
    gain = full - per_mm[old_labels]
    gain = np.minimum(weight * (full - fat), gain) if ladder.is_additive else weight * gain
    target_per_mm = per_mm[old_labels] + fractions[touched] * gain
    rungs = ladder.labels[np.argsort(per_mm[ladder.labels])]
    nearest = rungs[np.searchsorted((per_mm[rungs[1:]] + per_mm[rungs[:-1]]) / 2, target_per_mm)]
    labels[touched] = np.where(
        np.abs(per_mm[nearest] - target_per_mm) < np.abs(per_mm[old_labels] - target_per_mm), nearest, old_labels
    )
    shares, outlined = Volume(fractions, box_grid), None if region is None else Volume(region, box_grid)
    shares = outlined if outlined and is_distortion else shares
    return Lesion(centre_mm=triple(centre), shares=shares, before=before, region=outlined, **metadata)
