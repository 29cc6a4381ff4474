"""Drawing a phantom's lesions, and finding places for them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.phantoms import lifelike
from deepvct.engine.phantoms.insertion import Shape, insert, with_ladder
from deepvct.engine.phantoms.masses import Mass, draw_mass, draw_specks, read_lesion
from deepvct.engine.phantoms.phantom import PARENCHYMA, Phantom
from deepvct.engine.phantoms.spec import Calcifications, Lesions, Masses, PhantomGenerator

_ROOM_MM, _TRIES = 1.0, 4000
# The lobes, the roughness and the groups of spicules of each shape that the studies use.
_SHAPES = {"ellipsoidal": (0.0, 0.0, 0), "lobulated": (0.16, 0.0, 0), "spiculated": (0.16, 1.0, 14)}


class Room(Protocol):
    """Where a breast's lesions can go."""

    largest_radius_mm: float
    """A radius that is drawn from a range is not drawn above this."""

    def place(
        self, shape: Shape, radius_mm: float, group: Lesions, index: int, rng: np.random.Generator
    ) -> tuple[Shape, np.ndarray]:
        """Reserve a place, and return the shape as it lies there and its (z, y, x) centre, or raise `InputError`."""


def with_lesions(
    phantom: Phantom, spec: PhantomGenerator, rng: np.random.Generator, device: Device = CPU, room: Room | None = None
) -> Phantom:
    """Return the phantom with the spec's lesions, if any, inserted into its labels in place, in main memory."""
    if not (groups := spec.lesion_groups):
        return phantom
    phantom, room = replace(phantom, labels=device.get(phantom.labels)), room or _RoomInLabels(phantom, device)
    for group, stream in zip(groups, rng.spawn(len(groups)), strict=True):
        phantom, ladder = with_ladder(phantom, group)
        for index, (shape, metadata) in enumerate(_shapes(group, spec.PLACES_LESIONS, room, stream)):
            shape, centre = room.place(shape, metadata["radius_mm"], group, index, stream.spawn(1)[0])
            lesion = insert(phantom, shape, centre, ladder, group.weight, metadata)
            phantom = replace(phantom, lesions=(*phantom.lesions, lesion))
    return phantom


def check_room(phantom: Phantom, spec: PhantomGenerator, rng: np.random.Generator) -> None:
    """Raise `InputError` if the lesions cannot be placed in a phantom. Nothing is inserted."""
    room = _RoomInLabels(phantom, CPU)
    for group in spec.lesion_groups:
        for index, (shape, metadata) in enumerate(_shapes(group, spec.PLACES_LESIONS, room, rng)):
            room.place(shape, metadata["radius_mm"], group, index, rng)


def room_needed_mm(shape: Shape) -> float:
    """Return the radius about a lesion's centre that must lie under the skin, and clear of other lesions."""
    return shape.room_mm if isinstance(shape, lifelike.LifelikeMass | lifelike.VariedSpecks) else shape.reach_mm


def no_room(group: Lesions, index: int, extent_mm: float) -> InputError:
    name = (
        f"{'Cluster' if isinstance(group, Calcifications) else 'Mass'} {index + 1}, which reaches {extent_mm:.1f} mm,"
    )
    if group.at_mm:
        return InputError(
            f"{name} would lie outside the breast, or touch its skin or another lesion. Move it in at_mm."
        )
    return InputError(f"{name} finds no room. Ask for fewer or smaller lesions, closer together, or a larger breast.")


def _shapes(group: Lesions, is_lifelike: bool, room: Room, rng: np.random.Generator) -> Iterator[tuple[Shape, dict]]:
    from_file = read_lesion(group.path, group.voxel_mm) if group.path else None
    for index in range(group.number):
        rng = np.random.default_rng(0) if group.same_shape else rng
        if isinstance(group, Calcifications):
            specks: Shape
            if not from_file and (is_lifelike or group.variety):
                specks = lifelike.draw_varied_specks(group.specks, group.speck_mm, group.radius_mm, group.variety, rng)
            else:
                specks = from_file or draw_specks(group.specks, group.speck_mm, group.radius_mm, rng)
            yield specks, {"kind": "calcifications", "shape": "cluster", "radius_mm": room_needed_mm(specks)}
        elif from_file:
            yield from_file, {"kind": "mass", "shape": "file", "radius_mm": from_file.radius_mm}
        else:
            assert isinstance(group, Masses)
            if is_lifelike or group.shape not in (*_SHAPES, "each", "clinical"):
                yield _lifelike_mass(group, index, np.inf if group.same_shape else room.largest_radius_mm, rng)
            else:
                yield _mass(group, index, rng)


def _lifelike_mass(group: Masses, index: int, largest_mm: float, rng: np.random.Generator) -> tuple[Shape, dict]:
    every = (*lifelike.BENIGN_SHAPES, *lifelike.MALIGNANT_SHAPES)
    name = {"ellipsoidal": "circumscribed", "each": every[index % len(every)]}.get(group.shape, group.shape)
    if name == "clinical":
        is_malignant = rng.random() < group.malignant_share
        name = (lifelike.MALIGNANT_SHAPES if is_malignant else lifelike.BENIGN_SHAPES)[rng.integers(2)]
    radius_mm = float(rng.uniform(group.radius_mm, max(group.radius_mm, min(group.largest_radius_mm or 0, largest_mm))))
    return lifelike.draw_lifelike_mass(name, radius_mm, rng), {"kind": "mass", "shape": name, "radius_mm": radius_mm}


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


class _RoomInLabels:
    """Finds positions for lesions, from the distance to the skin, the chest wall and the lesions already placed."""

    largest_radius_mm = np.inf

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

    def place(
        self, shape: Shape, radius_mm: float, group: Lesions, index: int, rng: np.random.Generator
    ) -> tuple[Shape, np.ndarray]:
        grid, extent = self._grid, room_needed_mm(shape)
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
            if group.at_mm or (self._is_soft[tuple(cell)] and self._dense_around(cell, radius_mm) <= group.most_dense):
                self._taken.append((centre, extent))
                return shape, centre
        raise no_room(group, index, extent)

    def _dense_around(self, cell: np.ndarray, radius: float) -> float:
        half_width = int(np.ceil((radius + 1) / _ROOM_MM))
        return float(self._is_dense[tuple(slice(max(at - half_width, 0), at + half_width + 1) for at in cell)].mean())
