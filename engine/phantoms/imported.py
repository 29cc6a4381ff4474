"""Making a phantom from a user's label volume."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.volumes import World
from deepvct.engine.phantoms.label_tables import LEFT_OUT, Label
from deepvct.engine.phantoms.patients import Breast, find_breast, narrows
from deepvct.engine.phantoms.phantom import AIR, Phantom, Role, Tissue, seated_grid
from deepvct.engine.volume import Volume

MAX_LABELS = 250
_ROLES: Mapping[str, Role] = {
    "skin": "skin",
    "connective": "ligament",
    "adipose": "adipose",
    "victre-fat": "adipose",
    "muscle": "muscle",
}


@dataclass(frozen=True, eq=False)
class Imported:
    phantom: Phantom
    world: World
    """Where the phantom's frame lies in the file's."""
    remarks: tuple[str, ...]
    """Sentences for the user on how the volume was turned or cut."""


def count_labels(data: np.ndarray, source: str) -> dict[int, int]:
    """Return the number of voxels of each label. Fractions or over `MAX_LABELS` values raise `InputError`."""
    counts: dict[int, int] = {}
    for plane in data:
        if data.dtype == np.uint8:
            histogram = np.bincount(plane.ravel())
            values, numbers = np.flatnonzero(histogram), histogram[histogram > 0]
        else:
            values, numbers = np.unique(plane, return_counts=True)
        if not np.isfinite(values).all() or (values != np.rint(values)).any() or len({*counts, *values}) > MAX_LABELS:
            raise InputError(
                f"{source} is no label volume: it holds fractions, or over {MAX_LABELS} different values. "
                "Give a volume whose voxels are whole numbers, one for each tissue."
            )
        for value, number in zip(values.tolist(), numbers.tolist(), strict=True):
            counts[int(value)] = counts.get(int(value), 0) + number
    return dict(sorted(counts.items()))


def import_phantom(
    volume: Volume, world: World, table: Mapping[int, Label], source: str, breast: Breast | None = None
) -> Imported:
    """Return the phantom without air and paddles, seated on the support against the middle of the chest wall.

    ``breast`` chooses the side in a patient's scan that holds both breasts.
    """
    if breast is not None and breast not in get_args(Breast):
        raise InputError(f"'{breast}' is no choice of breast. {suggest(breast, get_args(Breast))}")
    present_labels = list(count_labels(volume.data, source))
    table = {0: Label(material="air"), **table}
    if unknown := [label for label in present_labels if label not in table]:
        plural = "s" if len(unknown) > 1 else ""
        raise InputError(
            f"{source} holds the label{plural} {', '.join(map(str, unknown))}, which the label table "
            "lacks. Give a table with a material for every label."
        )
    solid = [label for label in present_labels if table[label].material not in LEFT_OUT]
    if all(table[label].material == "muscle" for label in solid):
        raise InputError(f"{source} holds only air, muscle and paddles. Check the label table.")
    codes = np.array([solid.index(label) + 1 if label in solid else 0 for label in present_labels], np.uint8)
    labels = np.empty(volume.data.shape, np.uint8)
    for plane, source_plane in zip(labels, volume.data, strict=True):
        plane[:] = codes[np.searchsorted(present_labels, source_plane)]
    volume, remarks = Volume(labels, volume.grid), []
    muscles = [code for code, label in enumerate(solid, 1) if table[label].material == "muscle"]
    if chosen := find_breast(volume, world, muscles, breast, source):
        volume, world, remark = chosen
        labels, remarks = volume.data, [remark]
    columns = np.zeros(labels.shape[1:], np.int64)
    for plane in labels:
        columns += plane > 0
    planes, rows, areas = np.flatnonzero(labels.any(axis=(1, 2))), np.flatnonzero(columns.any(axis=1)), columns.sum(0)
    first = np.array([planes[0], rows[0], np.flatnonzero(areas)[0]])
    last = np.array([planes[-1], rows[-1], np.flatnonzero(areas)[-1]])
    labels = labels[tuple(slice(low, high + 1) for low, high in zip(first, last, strict=True))]
    grid = seated_grid(labels.shape, volume.grid.spacing_mm)
    turned = narrows(areas[::-1])
    if turned:
        labels, first[1:] = labels[:, ::-1, ::-1], last[1:]
        remarks.append("The breast pointed toward -x, so it was scanned turned by 180° about z.")
    world = world.from_point(volume.grid.origin_mm + first * volume.grid.spacing_mm)
    world = World(world.origin, world.axes * ((1, -1, -1) if turned else 1)).from_point(-np.array(grid.origin_mm))
    tissues = (AIR, *(_tissue(table[label]) for label in solid))
    return Imported(Phantom(np.ascontiguousarray(labels), grid, tissues), world, tuple(remarks))


def _tissue(label: Label) -> Tissue:
    material = label.as_material()
    by_gland: Role = "dense" if material.gland >= 0.5 else "other" if label.gland is None else "adipose"
    return Tissue(label.name or label.material, material, _ROLES.get(label.material, by_gland))
