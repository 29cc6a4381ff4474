"""Scoring somebody's masks against their truth, with the metrics and statistics of a run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.intervals import mean_estimate
from deepvct.engine.errors import InputError
from deepvct.engine.formats.dicom import is_dicom
from deepvct.engine.formats.images import named_images, read_image
from deepvct.engine.formats.names import folded
from deepvct.engine.formats.numbers import is_number
from deepvct.engine.formats.patients import patient_column, patients_of
from deepvct.engine.formats.tables import CASE, Row, read_table
from deepvct.engine.formats.volumes import Image, placed
from deepvct.engine.reconstruction.imported import as_mask, is_mask
from deepvct.engine.spec import parse
from deepvct.engine.tasks.density import TASK, measure
from deepvct.engine.tasks.spec import Density
from deepvct.engine.trial.comparisons import by_seed_and_group, compare_headlines, split
from deepvct.engine.volume import Grid, Volume, lattice_offset, resampled


def score(
    truth: str | Path,
    prediction: str | Path,
    versus: str | Path | None = None,
    outline: str | Path | None = None,
    label: int | None = None,
    threshold: float = 0.5,
    fn_weight: float = 0.88,
    table: str | Path | None = None,
    by: str | None = None,
    patient: str | None = None,
) -> dict[str, Any]:
    """Two files, or two folders whose files are paired by name. An undefined figure is NaN.

    Parameters
    ----------
    prediction
        Masks, or probabilities, which are positive from ``threshold`` up.
    versus
        Other predictions for the same folder, to compare with in pairs.
    outline
        Masks of where to score; by default everywhere.
    label
        The value that is positive, in files of several labels.
    table, by, patient
        A table with the column ``case``; its column to split Dice by; and its column of patients, if that has no
        usual name.
    """
    if not 0 < threshold < 1:
        raise InputError(f"The threshold is a probability between 0 and 1, but is {threshold}. Change it.")
    task = parse(Density, {"fn_weight": fn_weight, "fp_weight": 1 - fn_weight})
    given = {"prediction": Path(prediction)} | ({"versus": Path(versus)} if versus else {})
    if not (is_many := _holds_cases(Path(truth))) and (versus or table or by or patient):
        raise InputError("Comparisons and splits need many cases. Give folders, and not single files.")

    def files_in(path: str | Path) -> Mapping[str, Path]:
        return named_images(Path(path)) if is_many else {"": Path(path)}

    truths, outlines = files_in(truth), files_in(outline) if outline else {}
    files = {model: files_in(path) for model, path in given.items()}
    names = [name for name in truths if all(name in held for held in files.values())]
    if not names:
        raise InputError(f"No file in {prediction} has the name of one in {truth}. Name each pair alike.")
    if outline and (missing := [name for name in names if name not in outlines]):
        raise InputError(f"{outline} has no outline for '{missing[0]}'. Add it.")
    columns, notes = _read_columns(table, by, patient, names)
    rows = []
    for model, name in ((model, name) for model in files for name in names):
        counts = _count(truths[name], files[model][name], outlines.get(name), label, threshold)
        values = measure(task, counts, metrics.level_at(threshold))
        rows.append({"case": name, "model": model} | {each.name: float(values[each.name]) for each in TASK.metrics})
    if not is_many:
        return {each.name: rows[0][each.name] for each in TASK.metrics}
    cases = pd.DataFrame(rows).assign(arm="", seed=0, error=None)
    cases = cases.merge(columns, on="case")
    found = _summarise(cases, by)
    found["without_prediction"] = gaps = [name for name in truths if any(name not in held for held in files.values())]
    found["without_truth"] = [name for name in files["prediction"] if name not in truths]
    remarks = [f"{len(gaps)} of {len(truths)} cases have no prediction, and are left out: {', '.join(gaps[:20])}."]
    return found | {"cases": rows, "remarks": remarks * bool(gaps) + notes}


def _summarise(cases: pd.DataFrame, by: str | None) -> dict[str, Any]:
    first = cases[cases["model"] == "prediction"]
    means = {m.name: mean_estimate(by_seed_and_group(first, m.name).to_numpy(), m.bounds) for m in TASK.metrics}
    found: dict[str, Any] = {name: each.value for name, each in means.items()}
    found["intervals"] = {name: each._asdict() for name, each in means.items()}
    if len(first) < len(cases):
        fixed = pd.DataFrame(columns=["model", "kind", "arm", "source", "source_arm"]).assign(is_network=False)
        table = compare_headlines(cases, fixed, {"": {}}, TASK.metrics)
        found["comparisons"] = table.drop(columns=["arm", "other_arm", "seeds"]).to_dict("records")
    if by:
        groups, tests = (each.drop(columns="arm").to_dict("records") for each in split(cases, "dice", "by", (0, 1)))
        found |= {"groups": groups, "tests": tests}
    return found


def _holds_cases(path: Path) -> bool:
    """A folder holds cases, unless it is the planes of one DICOM series."""
    import pydicom

    if not path.is_dir():
        return False
    files = list(named_images(path).values())
    if len(files) < 2 or not all(each.is_file() and is_dicom(each) for each in files):
        return True
    headers = (pydicom.dcmread(each, force=True, specific_tags=["SeriesInstanceUID"]) for each in files)
    return len({header.get("SeriesInstanceUID") for header in headers}) > 1


def _read_columns(
    path: str | Path | None, by: str | None, patient: str | None, names: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Each case's patient and its value to split by, with remarks on the rows that play no part."""
    if path is None:
        if by or patient:
            raise InputError(f"To use the column '{by or patient}', give the table that has it.")
        return pd.DataFrame({"case": names, "group": names}), []
    table = read_table(Path(path), [CASE, *filter(None, [by])])
    by_case, others = table.by_case(names)
    if missing := [name for name in names if name not in by_case]:
        raise InputError(f"{path} has no row for the case '{missing[0]}'. Add one, named as its file.")
    rows = [by_case[name] for name in names]
    column = patient_column(rows, patient, ["group"] if by and folded(by) == "group" else [])
    columns = pd.DataFrame({"case": names, "group": patients_of(rows, column) if column else names})
    remarks = table.remarks + table.left_out(others, "no scored case, or a repeat")
    if by:
        columns["by"] = values = _levels(rows, by)
        blank = [row for row, value in zip(rows, values, strict=True) if value is None]
        remarks += table.left_out(blank, f"of the split only, for want of a {by}")
    return columns, remarks


def _levels(rows: list[Row], column: str) -> list[Any]:
    """Numbers in the table's own unit if the whole column holds numbers, and otherwise classes."""
    if all(is_number(text) for row in rows if (text := row.text(column))) and any(row.text(column) for row in rows):
        return [(value := row.number(column)) and value * (100 if row.is_percent(column) else 1) for row in rows]
    return [(text := row.category(column)) and folded(text) for row in rows]


def _count(truth: Path, prediction: Path, outline: Path | None, label: int | None, threshold: float) -> np.ndarray:
    """Either file may be cropped to its mask, so they meet on a grid that holds both."""
    known, called = _labelled(read_image(truth), label), _labelled(read_image(prediction), label)
    is_placed = None not in known.spacing_mm
    own = known.volume().grid if is_placed else Grid(known.planes.shape, (1, 1, 1), (0, 0, 0))
    world = known.world if is_placed else None
    first, second = as_mask(replace(known, world=None), own, None), placed(called, own, world)
    if any(lattice_offset(own.edges_mm(k), second.grid.edges_mm(k)) is None for k in range(3)):
        raise InputError(f"The voxels of {prediction} are not those of {truth}. Resample it onto the truth's grid.")
    low, high = np.minimum(own.low_mm, second.grid.low_mm), np.maximum(own.high_mm, second.grid.high_mm)
    grid = Grid.from_corner(np.rint((high - low) / own.spacing_mm), own.spacing_mm, low)
    if is_mask(second.data):
        second = Volume(second.data > 0, second.grid)
    elif not ((second.data >= 0) & (second.data <= 1 + 1e-4)).all():
        raise InputError(
            f"{prediction} is neither a mask nor probabilities from 0 to 1. Name its --label, or rescale it."
        )
    inside = resampled(as_mask(read_image(outline), own, world), grid) > 0.5 if outline else ...
    chance, level = resampled(second, grid)[inside].clip(0, 1), metrics.LOG_ODDS[metrics.level_at(threshold)]
    # No rounding to a step of the histogram may carry a voxel across the threshold.
    log_odds, below = special.logit(chance), metrics.LOG_ODDS[metrics.level_at(threshold) - 1]
    log_odds = np.where(chance >= np.float32(threshold), np.maximum(log_odds, level), np.minimum(log_odds, below))
    return metrics.histogram(log_odds, resampled(first, grid)[inside] > 0.5)


def _labelled(image: Image, label: int | None) -> Image:
    return image if label is None else replace(image, data=(image.data == label).astype(np.uint8))
