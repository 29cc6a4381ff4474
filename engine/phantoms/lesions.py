"""Placing lesions in a breast, and inserting them with their partial volumes.

A voxel that is partly lesion takes its label from a graded series of mixtures, called a ladder. It gets the one whose
attenuation at 20 keV is nearest to its own.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import MATERIALS, Material, mix
from deepvct.engine.phantoms.masses import Drawn, Mass, Specks, draw_mass, draw_specks, read_lesion
from deepvct.engine.phantoms.phantom import PARENCHYMA, Lesion, Phantom, Tissue
from deepvct.engine.phantoms.spec import Calcifications, Lesions, Masses, PhantomGenerator
from deepvct.engine.phantoms.texture import mixtures
from deepvct.engine.volume import Grid, Volume, triple

_KEV = np.array([20.0])
_RUNGS = 40
_ROOM_MM, _TRIES = 1.0, 4000
# The lobes, the roughness and the groups of spicules of each shape.
_SHAPES = {"ellipsoidal": (0.0, 0.0, 0), "lobulated": (0.16, 0.0, 0), "spiculated": (0.16, 1.0, 14)}
_Shape = Mass | Specks | Drawn


def with_lesions(phantom: Phantom, spec: PhantomGenerator, rng: np.random.Generator, device: Device = CPU) -> Phantom:
    """Return the phantom with the spec's lesions, if any, inserted into its labels in place, in main memory."""
    if not (groups := spec.lesion_groups):
        return phantom
    tissues = (*phantom.tissues, *(mixture for mixture in mixtures() if mixture not in phantom.tissues))
    phantom, room = replace(phantom, labels=device.get(phantom.labels), tissues=tissues), _Room(phantom, device)
    for group, stream in zip(groups, rng.spawn(len(groups)), strict=True):
        material, ladder = _ladder(group)
        if len(phantom.tissues) + len(ladder) > 250:
            raise InputError("This phantom has too many labels to hold lesions as well. Merge some in its label table.")
        phantom = replace(phantom, tissues=(*phantom.tissues, *ladder))
        for index, (shape, metadata) in enumerate(_shapes(group, stream)):
            centre = room.place(shape.reach_mm, metadata["radius_mm"], group, index, stream.spawn(1)[0])
            lesion = _insert(phantom, shape, centre, material, len(ladder), group.weight, metadata)
            phantom = replace(phantom, lesions=(*phantom.lesions, lesion))
    return phantom


def check_room(phantom: Phantom, spec: PhantomGenerator, rng: np.random.Generator) -> None:
    """Raise `InputError` if the lesions cannot be placed in a phantom. Nothing is inserted."""
    room = _Room(phantom, CPU)
    for group in spec.lesion_groups:
        for index, (shape, metadata) in enumerate(_shapes(group, rng)):
            room.place(shape.reach_mm, metadata["radius_mm"], group, index, rng)


def _shapes(group: Lesions, rng: np.random.Generator) -> Iterator[tuple[_Shape, dict]]:
    from_file = read_lesion(group.path, group.voxel_mm) if group.path else None
    for index in range(group.number):
        rng = np.random.default_rng(0) if group.same_shape else rng
        if isinstance(group, Calcifications):
            specks = from_file or draw_specks(group.specks, group.speck_mm, group.radius_mm, rng)
            yield specks, {"kind": "calcifications", "shape": "cluster", "radius_mm": specks.reach_mm}
        elif from_file:
            yield from_file, {"kind": "mass", "shape": "file", "radius_mm": from_file.radius_mm}
        else:
            assert isinstance(group, Masses)
            yield _mass(group, index, rng)


def _mass(group: Masses, index: int, rng: np.random.Generator) -> tuple[Mass, dict]:
    low, high, name = group.radius_mm, group.largest_radius_mm or group.radius_mm, str(group.shape)
    if name == "clinical":
        # One latent grade sets size, lobes, roughness and spicules together, and the two classes overlap on it.
        name = "malignant" if rng.random() < group.malignant_share else "benign"
        grade, noise = rng.normal(0.75 if name == "malignant" else -0.75), rng.normal(size=2)
        radius = low + (high - low) / (1 + np.exp(-0.4 * grade - noise[0]))
        form = (
            np.clip(0.13 + 0.055 * grade + 0.02 * noise[1], 0, 0.3),
            np.clip(0.5 + grade, 0, 2),
            round(7 * max(grade, 0)),
        )
    else:
        name = tuple(_SHAPES)[index % len(_SHAPES)] if name == "each" else name
        radius, form = rng.uniform(low, high), _SHAPES[name]
    return draw_mass(radius, *form, rng), {"kind": "mass", "shape": name, "radius_mm": float(radius)}


def _ladder(group: Lesions) -> tuple[Material, tuple[Tissue, ...]]:
    """Return a lesion's material and its mixtures with gland. Calcium's are spaced more finely at low fractions.

    A lesion's edge in fat attenuates like dense tissue without being dense tissue, so those mixtures get lesion labels
    too.
    """
    gland, fractions = MATERIALS["gland"], np.arange(1, _RUNGS + 1) / _RUNGS
    if isinstance(group, Calcifications):
        name, material, fractions = "calcification", MATERIALS[group.material], fractions**2
    elif isinstance(group, Masses) and group.density_ratio is not None:
        name, material = "mass", gland.at_density(group.density_ratio * gland.density_g_cm3)
    else:
        return gland, ()
    blends = [mixture.material for mixture in mixtures() if mixture.role == "dense"]
    blends += [mix([(material, fraction), (gland, 1 - fraction)]) for fraction in fractions.tolist()]
    return material, tuple(Tissue(name, blend, "lesion") for blend in blends)


def _insert(
    phantom: Phantom, shape: _Shape, centre: np.ndarray, material: Material, rungs: int, weight: float, metadata: dict
) -> Lesion:
    grid = phantom.grid
    first = np.maximum((centre - shape.reach_mm - grid.low_mm) // grid.spacing_mm, 0).astype(int)
    last = np.minimum((centre + shape.reach_mm - grid.low_mm) // grid.spacing_mm + 1, grid.shape).astype(int)
    box = tuple(slice(low, high) for low, high in zip(first, last, strict=True))
    box_grid = Grid.from_corner(last - first, grid.spacing_mm, grid.low_mm + first * grid.spacing_mm)
    fractions, before = shape.shares(box_grid.moved(-centre)), phantom.labels[box].copy()
    per_mm = np.array([tissue.material.attenuation(_KEV)[0] for tissue in phantom.tissues])
    blended = [phantom.tissues.index(mixture) for mixture in mixtures() if not rungs or mixture.role != "dense"]
    ladder = np.array([*blended, *range(len(per_mm) - rungs, len(per_mm))])
    old_labels = before[touched := fractions * weight > 0]
    full, fat = (substance.attenuation(_KEV)[0] for substance in (material, MATERIALS["adipose"]))
    # A lesion without a ladder is additive: its weight is added to the gland fraction, up to pure gland.
    gain = (
        weight * (full - per_mm[old_labels]) if rungs else np.minimum(weight * (full - fat), full - per_mm[old_labels])
    )
    target_per_mm = per_mm[old_labels] + fractions[touched] * gain
    ladder = ladder[np.argsort(per_mm[ladder])]
    nearest = ladder[np.searchsorted((per_mm[ladder[1:]] + per_mm[ladder[:-1]]) / 2, target_per_mm)]
    phantom.labels[box][touched] = np.where(
        np.abs(per_mm[nearest] - target_per_mm) < np.abs(per_mm[old_labels] - target_per_mm), nearest, old_labels
    )
    return Lesion(centre_mm=triple(centre), shares=Volume(fractions, box_grid), before=before, **metadata)


class _Room:
    """Finds positions for lesions, from the distance to the skin, the chest wall and the lesions already placed."""

    def __init__(self, phantom: Phantom, device: Device) -> None:
        self._grid = grid = phantom.grid.divided(np.ceil(phantom.grid.size_mm / _ROOM_MM).astype(int))
        places = (((grid.centres_mm(k) - grid.low_mm[k]) // phantom.grid.spacing_mm[k]).astype(int) for k in range(3))
        labels = device.get(phantom.labels)[np.ix_(*places)]
        roles = np.array([tissue.role for tissue in phantom.tissues])
        # Ducts and vessels lie within the breast, so only air, skin and muscle bound it.
        inside = np.array([tissue.is_under_skin for tissue in phantom.tissues])[labels]
        self._depth = ndimage.distance_transform_edt(np.pad(inside, 1), grid.spacing_mm)[1:-1, 1:-1, 1:-1]
        self._is_dense, self._is_soft = (roles == "dense")[labels], np.isin(roles, PARENCHYMA)[labels]
        self._taken: list[tuple[np.ndarray, float]] = []

    def place(self, extent: float, radius: float, group: Lesions, index: int, rng: np.random.Generator) -> np.ndarray:
        """Reserve and return a (z, y, x) centre for a lesion that extends ``extent`` mm, or raise `InputError`."""
        grid = self._grid
        candidates = grid.low_mm + rng.random((_TRIES, 3)) * grid.size_mm
        if group.at_mm:
            candidates = np.array([group.at_mm[index][::-1]])
        elif group.placement == "middle":
            candidates[:, 0] = grid.low_mm[0] + grid.size_mm[0] / 2
        cells = np.clip((candidates - grid.low_mm) // grid.spacing_mm, 0, np.subtract(grid.shape, 1)).astype(int)
        fits = self._depth[tuple(cells.T)] >= max(extent + 1.5 * _ROOM_MM, 0 if group.at_mm else group.margin_mm)
        for centre, other_extent in self._taken:
            fits &= np.linalg.norm(candidates - centre, axis=1) >= extent + other_extent
            fits &= np.linalg.norm((candidates - centre)[:, 1:], axis=1) >= (0 if group.at_mm else group.apart_mm)
        for centre, cell in zip(candidates[fits], cells[fits], strict=True):
            if group.at_mm or (self._is_soft[tuple(cell)] and self._dense_around(cell, radius) <= group.most_dense):
                self._taken.append((centre, extent))
                return centre
        name = (
            f"{'Cluster' if isinstance(group, Calcifications) else 'Mass'} {index + 1}, which reaches {extent:.1f} mm,"
        )
        if group.at_mm:
            raise InputError(
                f"{name} would lie outside the breast, or touch its skin or another lesion. Move it in at_mm."
            )
        raise InputError(
            f"{name} finds no room. Ask for fewer or smaller lesions, closer together, or a larger breast."
        )

    def _dense_around(self, cell: np.ndarray, radius: float) -> float:
        half_width = int(np.ceil((radius + 1) / _ROOM_MM))
        return float(self._is_dense[tuple(slice(max(at - half_width, 0), at + half_width + 1) for at in cell)].mean())
