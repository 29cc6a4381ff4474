"""What was made elsewhere for a run's exported cases: a folder of predictions, or a table of densities."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.images import named_images, read_image
from deepvct.engine.formats.tables import plain_name, read_table
from deepvct.engine.formats.volumes import placed
from deepvct.engine.learning.spec import Densities, Predictions
from deepvct.engine.reconstruction.imported import is_mask
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.samples import Sample
from deepvct.engine.trial.spec import Trial
from deepvct.engine.volume import Volume, resampled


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
    return {name: held[name] for name in wanted}


def read_prediction(path: Path, sample: Sample) -> tuple[np.ndarray, bool]:
    """The values on the sample's grid, and whether the file is a mask. A finer mask gives its share of each voxel."""
    image, grid = read_image(path), sample.image.grid
    volume = placed(image, grid, sample.world)
    if is_mask(volume.data):
        return resampled(Volume(volume.data > 0, volume.grid), grid), True
    ones = np.ones(volume.data.shape, np.float32)
    if (resampled(Volume(ones, volume.grid), grid)[sample.example.inside] < 0.01).any():
        raise InputError(f"{path} covers only a part of its case's breast. Save it on the exported image's grid.")
    finite = np.nan_to_num(volume.data, nan=np.nan, posinf=1e4, neginf=-1e4)
    return resampled(Volume(finite, volume.grid), grid, ones), False


def read_densities(
    spec: Densities, trial: Trial, arms: Sequence[str], cases: Sequence[Case]
) -> dict[str, dict[str, float]]:
    """For each arm, each test case's density as a share."""
    rows = read_table(Path(spec.path), ["case", spec.column, *["arm"] * (len(arms) > 1)])
    names = {plain_name(text): arm for arm, folder in trial.arm_folders().items() for text in (folder, arm) if text}
    numbers = {k: value for k, row in enumerate(rows) if (value := row.number(spec.column)) is not None}
    plain = [k for k in numbers if "%" not in str(rows[k].text(spec.column))]
    in_percent = spec.unit == "percent" or (spec.unit == "auto" and any(numbers[k] > 1 for k in plain))
    scales, found = dict.fromkeys(plain, 100 if in_percent else 1), {arm: dict[str, float]() for arm in arms}
    for k, row in enumerate(rows):
        given = row.text("arm")
        if (arm := arms[0] if given is None and len(arms) == 1 else names.get(plain_name(given or ""))) is None:
            raise InputError(f"{row.place}: there is no arm '{given or ''}'. {suggest(given, trial.arm_folders())}")
        case = row.cells.get("case", "").lower().replace("\\", "/").rpartition("/")[2].partition(".")[0]
        if k not in numbers or arm not in found:
            continue
        if case in found[arm]:
            raise InputError(f"{row.place}: {case} stands twice. Keep one density for each case.")
        found[arm][case] = numbers[k] / scales.get(k, 1)
        if not 0 <= found[arm][case] <= 1:
            raise InputError(f"{row.place}: {row.text(spec.column)} is no density. Give 0 to 1, or 0 to 100%.")
    for arm, held in found.items():
        if missing := [case.name for case in cases if case.split == "test" and case.name not in held]:
            raise InputError(
                f"{spec.path} has no density for {len(missing)} test cases{f' of the arm {arm}' * (len(arms) > 1)}: "
                f"{', '.join(missing[:5])}. Add each."
            )
    return found
