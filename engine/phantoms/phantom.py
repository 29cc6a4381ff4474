"""The `Phantom` type that every kind of phantom shares, and its tissues, lesions and sheets."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import VACUUM, Material, breast_tissue, mix
from deepvct.engine.volume import Array, Grid, Triple, Volume

Role = Literal["air", "skin", "adipose", "dense", "ligament", "lesion", "muscle", "other"]
PARENCHYMA: tuple[Role, ...] = ("adipose", "dense", "ligament")
OUTSIDE: tuple[Role, ...] = ("air", "muscle")
"""The roles that are imaged, but are not part of the breast."""
COARSE_MM = 0.8


@dataclass(frozen=True)
class Tissue:
    """What one label stands for: its material sets the physics, and its role sets the ground truth."""

    name: str
    material: Material
    role: Role
    fraction: float = 1.0
    """How much of a voxel the named structure fills. The material is that of the whole voxel."""

    @property
    def structure(self) -> str | None:
        """The name of a structure that has no role of its own, if that fills most of the voxel."""
        return self.name if self.name in ("duct", "vessel", "nipple") and self.fraction > 0.5 else None

    @property
    def is_under_skin(self) -> bool:
        return self.role not in (*OUTSIDE, "skin")


AIR = Tissue("air", VACUUM, "air")


@dataclass(frozen=True, eq=False)
class Lesion:
    kind: Literal["mass", "calcifications"]
    shape: str
    radius_mm: float
    centre_mm: Triple
    shares: Volume
    """The fraction that the lesion fills of each of the phantom's voxels in a box around it."""
    before: np.ndarray
    """The labels that those voxels had before the lesion was inserted."""
    region: Volume | None = None
    """The outline that a reader would draw, where that is not ``shares``: a mass's core, or a cluster's hull."""

    @property
    def is_malignant(self) -> bool:
        """Whether a mass's shape is one that is taken for malignant."""
        return self.shape in ("malignant", "spiculated", "ill-defined", "distortion")

    def metadata(self) -> dict[str, Any]:
        """Return the lesion's kind, shape, radius and (z, y, x) centre as plain data."""
        return {"kind": self.kind, "shape": self.shape, "radius_mm": self.radius_mm, "centre_mm": list(self.centre_mm)}

    def metadata_on(self, grid: Grid, planes_before: int = 0) -> dict[str, Any]:
        """Return `metadata` plus the centre's ``index`` in a grid that is stacked after ``planes_before`` planes."""
        index = np.subtract(self.centre_mm, grid.origin_mm) / grid.spacing_mm + np.array([planes_before, 0, 0])
        return self.metadata() | {"index": index.tolist()}

    def box_in(self, grid: Grid) -> tuple[slice, ...]:
        """Return the (z, y, x) slices of the phantom's grid that ``shares`` and ``before`` cover."""
        first = np.rint((self.shares.grid.low_mm - grid.low_mm) / grid.spacing_mm).astype(int)
        return tuple(slice(at, at + count) for at, count in zip(first, self.before.shape, strict=True))


@dataclass(frozen=True, eq=False)
class Sheet:
    """An object too small for the voxels, stored as a thickness map in one horizontal plane at its mid-height."""

    thickness_mm: Volume
    material: Material
    displaced: Material


@dataclass(frozen=True, eq=False)
class Phantom:
    """A (z, y, x) uint8 volume of labels that index ``tissues``, where 0 is air.

    The grid fits tightly around the breast, which rests on z = 0 and meets the chest wall at x = 0.
    """

    labels: Array
    grid: Grid
    tissues: tuple[Tissue, ...]
    lesions: tuple[Lesion, ...] = ()
    sheets: tuple[Sheet, ...] = ()
    gland_labels: tuple[int, ...] = ()
    """The labels that run from fat to gland, if it has such. Lesions' edges are then made of these."""
    lookalikes: tuple[Lesion, ...] = ()
    """Benign findings, which are part of the anatomy."""
    is_cut: bool = False
    """Whether the body goes on beyond both ends of y, so that an image of it should end where the grid does."""

    @property
    def thickness_mm(self) -> float:
        return float(self.grid.size_mm[0])

    def volume(self, device: Device = CPU) -> Volume:
        """Return the labels in main memory, with their grid."""
        return Volume(device.get(self.labels), self.grid)

    def without_lesions(self) -> "Phantom":
        """Return a copy with the labels that it had before its lesions were inserted."""
        labels = self.labels.copy()
        for lesion in self.lesions[::-1]:
            labels[lesion.box_in(self.grid)] = lesion.before
        return replace(self, labels=labels, lesions=())

    def coarse(self, seed: int, device: Device = CPU) -> "Phantom":
        """Return a randomly subsampled copy on voxels of about `COARSE_MM`, which keeps tissue volumes on average."""
        from deepvct.engine.kernels.labels import thin_labels

        shape = np.minimum(self.grid.shape, np.ceil(self.grid.size_mm / COARSE_MM).astype(int))
        grid = self.grid.divided(shape)
        return Phantom(thin_labels(self.labels, grid.shape, seed, device), grid, self.tissues)

    def volumes_ml(self, device: Device = CPU) -> np.ndarray:
        """Return the (tissues,) volumes in mL. This visits every voxel, so call it on a coarse copy."""
        counts = device.xp.bincount(device.put(self.labels).ravel(), minlength=len(self.tissues))
        return device.get(counts) * self.grid.voxel_ml

    def measures(self, device: Device = CPU) -> dict[str, float]:
        """Return the breast's thickness in mm, its volume in mL, and three measures of density from 0 to 1.

        Skin and ligaments count as breast but not as dense, and the gland in ligaments counts as gland. Muscle is not
        breast. The volumetric density is the fraction of gland in what lies under the skin.
        """
        volumes = self.volumes_ml(device)
        breast = volumes @ [tissue.role not in OUTSIDE for tissue in self.tissues]
        gland = volumes @ [tissue.material.gland for tissue in self.tissues]
        under_skin = volumes @ [tissue.is_under_skin for tissue in self.tissues]
        return {
            "thickness_mm": self.thickness_mm,
            "breast_ml": float(breast),
            "dense_share": float(volumes @ [tissue.role == "dense" for tissue in self.tissues] / breast),
            "gland_share": float(gland / breast),
            "volumetric_density": float(gland / (under_skin or breast)),
        }

    def made_uniform(self, device: Device = CPU) -> "Phantom":
        """Return the same breast with its adipose, dense and ligament tissues evenly blended."""
        volumes = self.volumes_ml(device) * [tissue.role in PARENCHYMA for tissue in self.tissues]
        if not volumes.any():
            return self
        blend = mix(zip((tissue.material for tissue in self.tissues), volumes / volumes.sum(), strict=True))
        tissues = (replace(t, material=blend) if t.role in PARENCHYMA else t for t in self.tissues)
        return replace(self, tissues=tuple(tissues))


def seated_grid(shape: tuple[int, ...], spacing_mm: tuple[float, ...]) -> Grid:
    """Return a grid that rests on the support, against the middle of the chest wall."""
    return Grid.from_corner(shape, spacing_mm, (0, -shape[1] * spacing_mm[1] / 2, 0))


def mixed_tissue(name: str, gland: float, role: Role) -> Tissue:
    """Return a mixture of adipose tissue and gland, where ``gland`` is the fraction by volume."""
    return Tissue(name, breast_tissue(gland), role)
