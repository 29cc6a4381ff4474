"""A folder of masks or probabilities that were made elsewhere for a run's exported cases."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import named_images
from deepvct.engine.formats.masks import Label, MaskFile, MaskSet, is_mask, require_labels
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.volumes import Image
from deepvct.engine.models.data import ModelInput, ModelOutput
from deepvct.engine.models.external.base import CaseAddress, ExportedCohort
from deepvct.engine.models.external.scales import recognised
from deepvct.engine.volume import Grid, Volume, resampled

BLIND_NAME = re.compile(r"item-[0-9a-f]{12}")


class MaskFolder:
    """A file for each case, or for each of its items, under the name that its export had."""

    def __init__(self, name: str, root: Path, arm: str, cohort: ExportedCohort, label: Label, declared: str) -> None:
        self._name, self._output, self._label, self._declared = name, cohort.output, label, declared
        self._folder = _arm_folder(root, arm, cohort)
        self.files = {name.lower(): path for name, path in named_images(self._folder).items()}
        if not any(map(BLIND_NAME.fullmatch, self.files)):
            self._require_cases(cohort)
        require_labels(MaskSet(self.files.values(), label))

    def has(self, address: CaseAddress) -> bool:
        return not self.files.keys().isdisjoint((address.case, *address.items, *address.blind_items))

    def read(self, address: CaseAddress, inputs: ModelInput) -> ModelOutput:
        outlines = np.ones(inputs.images.shape, bool) if inputs.outline is None else inputs.outline
        if address.case in self.files:
            stacked, is_a_mask = self._read(self.files[address.case], inputs.stacked(outlines), address)
            values = stacked.reshape(len(stacked), *inputs.images.shape).swapaxes(0, 1)
        else:
            names = address.items if self.files.keys() & address.items else address.blind_items
            if missing := [name for name in names if name not in self.files]:
                raise InputError(f"{self._folder} has no prediction for {missing[0]}. Add each, named as its image.")
            pairs = zip(names, outlines, strict=True)
            parts, masks = zip(
                *(self._read(self.files[n], Volume(o, inputs.grid), address) for n, o in pairs), strict=True
            )
            if len({part.shape for part in parts}) > 1:
                raise InputError(f"In {self._folder}, only some files have several layers. Save them all alike.")
            values, is_a_mask = np.array(parts), all(masks)
        output = recognised(values, inputs, self._output, self._declared, self._name)
        # A mask on finer voxels has become the fraction of each voxel that it marks.
        return replace(output, scale="mask") if is_a_mask and output.scale == "probability" else output

    def _require_cases(self, cohort: ExportedCohort) -> None:
        """Every test case needs a prediction. The validation cases need all or none."""
        answered = {"-".join(name.split("-")[:2]) for name in self.files}
        wanted = cohort.named("test") + (cohort.named("validation") if answered & {*cohort.named("validation")} else [])
        if missing := [case for case in wanted if case not in answered]:
            raise InputError(
                f"{self._folder} has no prediction for {len(missing)} of {len(wanted)} cases: "
                f"{', '.join(missing[:5])}. Add each, named as its exported image."
            )

    def _read(self, path: Path, outline: Volume, address: CaseAddress) -> tuple[np.ndarray, bool]:
        """Return a file's values on a grid, as (channels, z, y, x), and whether the file is a mask."""
        file, classes = MaskFile(path), self._output.values.tolist()
        numbers = {segment.number for segment in file.segments}
        if not (self._output.is_binary or self._label) and numbers - {1} and numbers <= set(classes):
            foreground = [_on_grid(file.chosen(int(value)), outline, address)[0] for value in classes[1:]]
            channels = np.array([np.clip(1 - np.sum(foreground, axis=0), 0, 1), *foreground])
            return channels if file.image.layers else self._output.values[channels.argmax(axis=0)][None], False
        if self._label:
            image = file.chosen(self._label)
        else:
            image = (
                file.image if self._declared in ("score", "log-odds") and not file.image.layers else file.whole(True)
            )
        values, is_a_mask = _on_grid(image, outline, address)
        return values[None], is_a_mask


def _arm_folder(root: Path, arm: str, cohort: ExportedCohort) -> Path:
    """With several arms each has a folder, as in the export, unless the names are those of a blind one."""
    folder = root / cohort.arm_folders[arm]
    if not folder.is_dir() and (len(cohort.arms) == 1 or any(map(BLIND_NAME.fullmatch, named_images(root)))):
        folder = root
    return folder / "masks" if (folder / "masks").is_dir() else folder


def _on_grid(image: Image, outline: Volume, address: CaseAddress) -> tuple[np.ndarray, bool]:
    grid = outline.grid
    exported = _exported_grid(image.planes.shape, grid, *address.full_resolution) if address.full_resolution else grid
    blank, world = np.broadcast_to(0, exported.shape), address.world.from_point(np.array(exported.origin_mm))
    volume = placed(image, Image(blank, exported.spacing_mm, world, "sample", source="its exported image"))
    volume = Volume(volume.data, volume.grid.moved(exported.origin_mm))
    if is_mask(volume.data):
        return resampled(Volume(volume.data > 0, volume.grid), grid), True
    ones = np.ones(volume.data.shape, np.float32)
    if (resampled(Volume(ones, volume.grid), grid)[outline.data] < 0.01).any() and not image.is_cropped:
        raise InputError(
            f"{image.source} covers only a part of its case's breast. Save it on the exported image's grid."
        )
    finite = np.nan_to_num(volume.data, nan=np.nan, posinf=1e4, neginf=-1e4)
    return resampled(Volume(finite, volume.grid), grid, None if image.is_cropped else ones), False


def _exported_grid(shape: tuple[int, ...], grid: Grid, pixel_mm: float, thickness_mm: float) -> Grid:
    """Return the grid of the export at full resolution if a prediction has its shape, and else the sample's own."""
    spacing = np.array([grid.spacing_mm[0], pixel_mm, pixel_mm])
    size, middle = np.multiply(shape, spacing), (grid.low_mm + grid.high_mm) / 2
    is_whole = np.abs(size - (thickness_mm, *grid.size_mm[1:])) <= (spacing + grid.spacing_mm) / 2
    if shape == grid.shape or not is_whole.all():
        return grid
    return Grid.from_corner(shape, spacing, (*(middle - size / 2)[:2], grid.low_mm[2]))
