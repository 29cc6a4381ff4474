"""Writing one image of a data set, with its mask, its boxes and its phantom."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.formats import dicom_out
from deepvct.engine.formats.dicom_presented import write_mammogram
from deepvct.engine.formats.files import replacing
from deepvct.engine.formats.tables import write_table
from deepvct.engine.formats.volumes import World, patient_world, write_volume
from deepvct.engine.materials import MATERIALS
from deepvct.engine.phantoms.label_tables import MIXTURE, Label
from deepvct.engine.phantoms.phantom import PARENCHYMA, Phantom, Tissue
from deepvct.engine.presentation.images import ClinicalImage, Mark
from deepvct.engine.volume import Grid, Volume

FORMATS = ("png", "dicom", "nifti")
_MATERIAL_OF_ROLE = {"air": "skin", "skin": "skin", "muscle": "muscle", "other": "blood", "lesion": "calcium-oxalate"}
_MATCHED_KEV = np.array([20.0])


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """One image in one format. A file that exists is left as it is."""

    folder: Path
    name: str
    format: str
    image: ClinicalImage
    study: dicom_out.Study

    @property
    def flipped_axis(self) -> int | None:
        """The axis that is reversed to hang it as in a clinic. NIfTI stays in our frame, like the label volumes."""
        return None if self.format == "nifti" else 2 if self.study.side == "right" else 1

    def write(self, lesions: int, technique: dicom_out.Technique, series: int, look: str) -> list[Path]:
        """Write the image and the mask of its first ``lesions`` marks, and return their paths."""
        volume, world = self.image.volume, patient_world(self.study.view, self.study.side)
        mask = self.image.mask(lesions)
        is_flat = self.image.kind in ("mammogram", "synthetic")
        picture = ".png" if is_flat else ""
        endings = {"png": (picture, picture), "dicom": (".dcm", picture), "nifti": (".nii.gz", ".nii.gz")}[self.format]
        paths = [
            self.folder / kind / f"{self.name}{end}" for kind, end in zip(("images", "masks"), endings, strict=True)
        ]
        if self.flipped_axis:
            volume, world = _flipped(volume, world, self.flipped_axis)
            mask = np.flip(mask, self.flipped_axis) * np.uint8(255)
        for path, data in zip(paths, (volume.data, mask), strict=True):
            if path.exists():
                continue
            if self.format == "nifti":
                write_volume(path, Volume(data, volume.grid))
            elif path.suffix != ".dcm":
                _write_png(path, data if data is mask else data << 4)
            elif is_flat:
                write_mammogram(path, data[0], volume.grid.spacing_mm[1], self.study, technique, series, look)
            else:
                dicom_out.write_planes(path, volume, self.study, world, f"Processed in the {look} look", series=series)
        return paths

    def box(self, mark: Mark) -> dict[str, int]:
        """Return a mark's box in the file's own pixels, by its corner with the lowest indices."""
        first, size = mark.first.copy(), mark.mask.shape
        if axis := self.flipped_axis:
            first[axis] = self.image.volume.grid.shape[axis] - first[axis] - size[axis]
        values = (first[0] + size[0] // 2, first[1], first[2], size[1], size[2], first[0], size[0])
        names = ("plane", "row", "column", "height", "width", "first_plane", "planes")
        return dict(zip(names, map(int, values), strict=True))


def write_phantom(paths: Sequence[Path], phantom: Phantom, labels: np.ndarray) -> None:
    """Write a label volume, and the table that explains it, which `load_phantom` also reads."""
    import pandas as pd

    if not paths[0].exists():
        write_volume(paths[0], Volume(labels, phantom.grid))
    if not paths[1].exists():
        write_table(paths[1], pd.DataFrame(_label_rows(phantom.tissues)))


def _label_rows(tissues: Sequence[Tissue]) -> Iterator[dict[str, Any]]:
    """Each label is given the nearest named material, at the density at which it attenuates as much at 20 keV."""
    for number, tissue in enumerate(tissues):
        if not number:
            label = Label(material="air")
        elif tissue.role in PARENCHYMA or tissue.name == "mass":
            label = Label(material=MIXTURE, gland=round(min(tissue.material.gland, 1), 6))
        else:
            label = Label(material=_MATERIAL_OF_ROLE[tissue.role])
        usual = label.as_material() if number else MATERIALS["air"]
        ratio = tissue.material.attenuation(_MATCHED_KEV)[0] / usual.attenuation(_MATCHED_KEV)[0]
        yield {
            "label": number,
            "name": tissue.name,
            "fraction": round(tissue.fraction, 6),
            "role": tissue.role,
            "material": label.material,
            "gland": label.gland,
            "density_g_cm3": round(ratio * usual.density_g_cm3, 5) or None,
        }


def _flipped(volume: Volume, world: World, axis: int) -> tuple[Volume, World]:
    """Return a volume with one axis reversed, and the world in which its voxels stay where they were."""
    grid, signs = volume.grid, np.where(np.arange(3) == axis, -1, 1)
    first_mm = np.array(grid.origin_mm) + (signs < 0) * (grid.size_mm - grid.spacing_mm)
    flipped = Volume(np.flip(volume.data, axis), Grid(grid.shape, grid.spacing_mm, (0, 0, 0)))
    return flipped, World(world.from_point(first_mm).origin, world.axes * signs)


def _write_png(path: Path, planes: np.ndarray) -> None:
    """Write one plane as a file, or where the path has no ending, each plane into a folder."""
    import imagecodecs

    # Noise leaves little to gain from a slower search.
    quick = {"level": 1, "filter": imagecodecs.PNG.FILTER.SUB, "strategy": imagecodecs.PNG.STRATEGY.RLE}
    with replacing(path) as partial:
        if path.suffix != ".png":
            partial.mkdir()
        for index, plane in enumerate(planes):
            file = partial / f"plane-{index:03}.png" if partial.is_dir() else partial
            file.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(plane), **quick))
