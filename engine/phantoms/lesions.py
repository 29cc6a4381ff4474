"""Placing lesions in a breast, and inserting them with their partial volumes.

A voxel that is partly lesion takes the label, on a ladder of mixtures, that attenuates most like it at 20 keV.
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
from deepvct.engine.phantoms.spec import Calcifications, Lesions, Masses, PhantomSpec
from deepvct.engine.phantoms.texture import mixtures
from deepvct.engine.volume import Grid, Volume, triple

_KEV = np.array([20.0])
_RUNGS = 40
_ROOM_MM, _TRIES = 1.0, 4000
# The lobes, the roughness and the groups of spicules of each shape.
_SHAPES = {"ellipsoidal": (0.0, 0.0, 0), "lobulated": (0.16, 0.0, 0), "spiculated": (0.16, 1.0, 14)}
_Shape = Mass | Specks | Drawn


def with_lesions(phantom: Phantom, spec: PhantomSpec, rng: np.random.Generator, device: Device = CPU) -> Phantom:
    """The labels are changed in place, and are in main memory afterwards."""
    if not (groups := spec.lesion_groups):
        return phantom
    tissues = (*phantom.tissues, *(each for each in mixtures() if each not in phantom.tissues))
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


def check_room(phantom: Phantom, spec: PhantomSpec, rng: np.random.Generator) -> None:
    """Refuse lesions that cannot be placed in a phantom, without inserting any."""
    room = _Room(phantom, CPU)
    for group in spec.lesion_groups:
        for index, (shape, metadata) in enumerate(_shapes(group, rng)):
            room.place(shape.reach_mm, metadata["radius_mm"], group, index, rng)


def _shapes(group: Lesions, rng: np.random.Generator) -> Iterator[tuple[_Shape, dict]]:
    own = read_lesion(group.path, group.voxel_mm) if group.path else None
    for index in range(group.number):
        rng = np.random.default_rng(0) if group.same_shape else rng
        if isinstance(group, Calcifications):
            specks = own or draw_specks(group.specks, group.speck_mm, group.radius_mm, rng)
            yield specks, {"kind": "calcifications", "shape": "cluster", "radius_mm": specks.reach_mm}
        elif own:
            yield own, {"kind": "mass", "shape": "file", "radius_mm": own.radius_mm}
        else:
            assert isinstance(group, Masses)
            yield _mass(group, index, rng)


def _mass(group: Masses, index: int, rng: np.random.Generator) -> tuple[Mass, dict]:
    low, high, name = group.radius_mm, group.largest_radius_mm or group.radius_mm, str(group.shape)
    if name == "clinical":
        # One hidden grade moves size, lobes, roughness and spicules together, and the two classes overlap on it.
        name = "malignant" if rng.random() < group.malignant_share else "benign"
        grade, own = rng.normal(0.75 if name == "malignant" else -0.75), rng.normal(size=2)
        radius = low + (high - low) / (1 + np.exp(-0.4 * grade - own[0]))
        form = (
            np.clip(0.13 + 0.055 * grade + 0.02 * own[1], 0, 0.3),
            np.clip(0.5 + grade, 0, 2),
            round(7 * max(grade, 0)),
        )
    else:
        name = tuple(_SHAPES)[index % len(_SHAPES)] if name == "each" else name
        radius, form = rng.uniform(low, high), _SHAPES[name]
    return draw_mass(radius, *form, rng), {"kind": "mass", "shape": name, "radius_mm": float(radius)}


def _ladder(group: Lesions) -> tuple[Material, tuple[Tissue, ...]]:
    """What fills a lesion, and its mixtures with gland. Those of calcium are closer together where there is little.

    Its edge in fat attenuates like dense tissue but is none, so those mixtures have labels of the lesion's own.
    """
    gland, shares = MATERIALS["gland"], np.arange(1, _RUNGS + 1) / _RUNGS
    if isinstance(group, Calcifications):
        name, material, shares = "calcification", MATERIALS[group.material], shares**2
    elif isinstance(group, Masses) and group.density_ratio is not None:
        name, material = "mass", gland.at_density(group.density_ratio * gland.density_g_cm3)
    else:
        return gland, ()
    blends = [each.material for each in mixtures() if each.role == "dense"]
    blends += [mix([(material, share), (gland, 1 - share)]) for share in shares.tolist()]
    return material, tuple(Tissue(name, blend, "lesion") for blend in blends)


def _insert(
    phantom: Phantom, shape: _Shape, centre: np.ndarray, material: Material, rungs: int, weight: float, metadata: dict
) -> Lesion:
    grid = phantom.grid
    first = np.maximum((centre - shape.reach_mm - grid.low_mm) // grid.spacing_mm, 0).astype(int)
    last = np.minimum((centre + shape.reach_mm - grid.low_mm) // grid.spacing_mm + 1, grid.shape).astype(int)
    box = tuple(slice(low, high) for low, high in zip(first, last, strict=True))
    own = Grid.from_corner(last - first, grid.spacing_mm, grid.low_mm + first * grid.spacing_mm)
    shares, before = shape.shares(own.moved(-centre)), phantom.labels[box].copy()
    per_mm = np.array([tissue.material.attenuation(_KEV)[0] for tissue in phantom.tissues])
    blended = [phantom.tissues.index(each) for each in mixtures() if not rungs or each.role != "dense"]
    ladder = np.array([*blended, *range(len(per_mm) - rungs, len(per_mm))])
    held = before[touched := shares * weight > 0]
    full, fat = (each.attenuation(_KEV)[0] for each in (material, MATERIALS["adipose"]))
    # With no ladder of its own a lesion is additive: its weight is added to the share of gland, as far as that goes.
    gain = weight * (full - per_mm[held]) if rungs else np.minimum(weight * (full - fat), full - per_mm[held])
    wanted = per_mm[held] + shares[touched] * gain
    ladder = ladder[np.argsort(per_mm[ladder])]
    nearest = ladder[np.searchsorted((per_mm[ladder[1:]] + per_mm[ladder[:-1]]) / 2, wanted)]
    phantom.labels[box][touched] = np.where(
        np.abs(per_mm[nearest] - wanted) < np.abs(per_mm[held] - wanted), nearest, held
    )
    return Lesion(centre_mm=triple(centre), shares=Volume(shares, own), before=before, **metadata)


class _Room:
    """How far each place is from the skin and the chest wall, and from the lesions so far."""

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

    def place(self, reach: float, radius: float, group: Lesions, index: int, rng: np.random.Generator) -> np.ndarray:
        grid = self._grid
        tries = grid.low_mm + rng.random((_TRIES, 3)) * grid.size_mm
        if group.at_mm:
            tries = np.array([group.at_mm[index][::-1]])
        elif group.placement == "middle":
            tries[:, 0] = grid.low_mm[0] + grid.size_mm[0] / 2
        cells = np.clip((tries - grid.low_mm) // grid.spacing_mm, 0, np.subtract(grid.shape, 1)).astype(int)
        fits = self._depth[tuple(cells.T)] >= max(reach + 1.5 * _ROOM_MM, 0 if group.at_mm else group.margin_mm)
        for centre, other in self._taken:
            fits &= np.linalg.norm(tries - centre, axis=1) >= reach + other
            fits &= np.linalg.norm((tries - centre)[:, 1:], axis=1) >= (0 if group.at_mm else group.apart_mm)
        for centre, cell in zip(tries[fits], cells[fits], strict=True):
            if group.at_mm or (self._is_soft[tuple(cell)] and self._dense_around(cell, radius) <= group.most_dense):
                self._taken.append((centre, reach))
                return centre
        name = (
            f"{'Cluster' if isinstance(group, Calcifications) else 'Mass'} {index + 1}, which reaches {reach:.1f} mm,"
        )
        if group.at_mm:
            raise InputError(
                f"{name} would lie outside the breast, or touch its skin or another lesion. Move it in at_mm."
            )
        raise InputError(
            f"{name} finds no room. Ask for fewer or smaller lesions, closer together, or a larger breast."
        )

    def _dense_around(self, cell: np.ndarray, radius: float) -> float:
        reach = int(np.ceil((radius + 1) / _ROOM_MM))
        return float(self._is_dense[tuple(slice(max(at - reach, 0), at + reach + 1) for at in cell)].mean())
