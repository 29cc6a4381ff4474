"""What was made elsewhere for a run's exported cases: a folder of predictions, or a table of densities."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.images import named_images
from deepvct.engine.formats.masks import MaskFile, MaskSet, is_mask, require_labels
from deepvct.engine.formats.names import match_cases, plain_name
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.tables import CASE, Row, read_table
from deepvct.engine.formats.volumes import Image
from deepvct.engine.learning.spec import Densities, Predictions
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.samples import Sample
from deepvct.engine.trial.spec import Trial
from deepvct.engine.volume import Grid, Volume, resampled


def prediction_files(spec: Predictions, arm_folder: str, arms: int, cases: Sequence[Case]) -> dict[str, Path]:
    """Every test case needs one. The validation cases need all or none."""
    folder = Path(spec.path)
    folder = folder / arm_folder if arms > 1 or (folder / arm_folder).is_dir() else folder
    held = {name.lower(): path for name, path in named_images(folder).items()}
    wanted = [case.name for case in cases if case.split == "test"]
    if any(case.name in held for case in cases if case.split == "validation"):
        wanted += [case.name for case in cases if case.split == "validation"]
    if missing := [name for name in wanted if name not in held]:
        raise InputError(
            f"{folder} has no prediction for {len(missing)} of {len(wanted)} cases: {', '.join(missing[:5])}. "
            "Add each, named as its exported image."
        )
    require_labels(MaskSet((held[name] for name in wanted), spec.label))
    return {name: held[name] for name in wanted}


def read_prediction(spec: Predictions, path: Path, sample: Sample, pixel_mm: float) -> tuple[np.ndarray, bool]:
    """The values on the sample's grid, and whether the file is a mask. A finer mask gives its share of each voxel.

    ``pixel_mm`` is that of an export at full resolution.
    """
    file, grid = MaskFile(path), sample.image.grid
    if spec.label:
        image = file.chosen(spec.label)
    else:
        image = file.image if spec.output in ("score", "log-odds") and not file.image.layers else file.whole(True)
    exported = _exported_grid(image.planes.shape, grid, pixel_mm, sample.metadata["measures"].get("thickness_mm", 0))
    blank, world = np.broadcast_to(0, exported.shape), sample.world.from_point(np.array(exported.origin_mm))
    volume = placed(image, Image(blank, exported.spacing_mm, world, "sample", source="its exported image"))
    volume = Volume(volume.data, volume.grid.moved(exported.origin_mm))
    if is_mask(volume.data):
        return resampled(Volume(volume.data > 0, volume.grid), grid), True
    ones = np.ones(volume.data.shape, np.float32)
    if (resampled(Volume(ones, volume.grid), grid)[sample.example.inside] < 0.01).any() and not image.is_cropped:
        raise InputError(f"{path} covers only a part of its case's breast. Save it on the exported image's grid.")
    finite = np.nan_to_num(volume.data, nan=np.nan, posinf=1e4, neginf=-1e4)
    return resampled(Volume(finite, volume.grid), grid, None if image.is_cropped else ones), False


def _exported_grid(shape: tuple[int, ...], grid: Grid, pixel_mm: float, thickness_mm: float) -> Grid:
    """That of the export at full resolution, if a prediction has its shape; or else the sample's own."""
    spacing = np.array([grid.spacing_mm[0], pixel_mm, pixel_mm])
    size, middle = np.multiply(shape, spacing), (grid.low_mm + grid.high_mm) / 2
    is_whole = np.abs(size - (thickness_mm, *grid.size_mm[1:])) <= (spacing + grid.spacing_mm) / 2
    if shape == grid.shape or not is_whole.all():
        return grid
    return Grid.from_corner(shape, spacing, (*(middle - size / 2)[:2], grid.low_mm[2]))


def read_densities(
    spec: Densities, trial: Trial, arms: Sequence[str], cases: Sequence[Case]
) -> tuple[dict[str, dict[str, float]], list[str]]:
    """For each arm, each case's density as a share; and remarks on the rows that play no part."""
    table = read_table(Path(spec.path), [CASE, spec.column, *["arm"] * (len(arms) > 1)])
    names = {plain_name(text): arm for arm, folder in trial.arm_folders().items() for text in (folder, arm) if text}
    known, in_arm = match_cases((row.case for row in table.rows), (case.name for case in cases)), dict[str, list[Row]]()
    for row in (row for row in table.rows if row.case in known):
        given = row.text("arm")
        if (arm := arms[0] if given is None and len(arms) == 1 else names.get(plain_name(given or ""))) is None:
            raise InputError(f"{row.place}: there is no arm '{given or ''}'. {suggest(given, trial.arm_folders())}")
        if row.number(spec.column) is not None:
            in_arm.setdefault(arm, []).append(row)
    rows = {arm: table.by_case(set(known.values()), in_arm.get(arm, []))[0] for arm in arms}
    for arm, held in rows.items():
        if missing := [case.name for case in cases if case.split == "test" and case.name not in held]:
            raise InputError(
                f"{spec.path} has no density for {len(missing)} test cases{f' of the arm {arm}' * (len(arms) > 1)}: "
                f"{', '.join(missing[:5])}. Add each."
            )
    shares = _shares(spec, [row for held in rows.values() for row in held.values()])
    unused = table.left_out([row for row in table.rows if row not in shares], "no case of this model, or no density")
    densities = {arm: {case: shares[row] for case, row in held.items()} for arm, held in rows.items()}
    return densities, table.remarks + unused


def _shares(spec: Densities, rows: Sequence[Row]) -> dict[Row, float]:
    """A % sign in the cells or the heading decides the unit. Without one, a value over 1 shows a percentage."""
    values = {row: float(row.number(spec.column) or 0) for row in rows}
    is_marked = any(row.is_percent(spec.column) for row in rows)
    if is_marked and spec.unit == "share":
        raise InputError(f"{spec.path} gives percentages, but the model's unit is share. Leave the unit out.")
    if not is_marked and (spec.unit == "percent" or (spec.unit == "auto" and max(values.values()) > 1)):
        if spec.unit == "auto" and set(values.values()) <= {1, 2, 3, 4}:
            raise InputError(
                f"{spec.path} seems to hold density grades. Give shares, or set unit: percent if they are."
            )
        values = {row: value / 100 for row, value in values.items()}
        over = [row for row, value in values.items() if value > 0.01]
        if spec.unit == "auto" and 2 * len(over) < len(rows):
            raise InputError(
                f"{over[0].place}: {over[0].text(spec.column)} is over 1, but most densities there are not. "
                "Mend it, or put % in the heading if all are percentages."
            )
    for row, value in values.items():
        if not 0 <= value <= 1:
            raise InputError(f"{row.place}: {row.text(spec.column)} is no density. Give 0 to 1, or 0 to 100%.")
    return values
