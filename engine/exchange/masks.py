"""Scoring somebody's masks against their truth, with the metrics and statistics of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.intervals import mean_estimate
from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import holds_cases, named_images
from deepvct.engine.formats.masks import Label, MaskSet, as_binary, check_numbers, read_outline, require_labels
from deepvct.engine.formats.names import folded, match_cases
from deepvct.engine.formats.numbers import is_number
from deepvct.engine.formats.patients import patient_column, patient_of_file, patients_of
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.tables import CASE, Row, read_table
from deepvct.engine.formats.volumes import Image, check_size
from deepvct.engine.results.comparisons import by_seed_and_group, compare_headlines, split
from deepvct.engine.spec import parse
from deepvct.engine.tasks.density.task import Density
from deepvct.engine.volume import Grid, Volume, lattice_offset, resampled

_METRICS = [metric for metric in Density.METRICS if not metric.name.startswith("auc_")]
"""Those of one case, and not the pooled ones."""


def score(
    truth: str | Path,
    prediction: str | Path,
    versus: str | Path | None = None,
    outline: str | Path | None = None,
    label: Label = None,
    threshold: float = 0.5,
    fn_weight: float = 0.88,
    table: str | Path | None = None,
    by: str | None = None,
    patient: str | None = None,
) -> dict[str, Any]:
    """Score predicted masks against true ones.

    Parameters
    ----------
    truth
        A mask's file, or a folder of them.
    prediction
        The same for the masks or probabilities to score. Files in folders are paired by name.
    versus
        Other predictions for the same folder, to compare with in pairs.
    outline
        Masks of where to score; by default everywhere.
    label
        What is positive in files of several labels, segments or layers: a number or a name, or several. Where one
        side holds plain masks, they are taken as that label's.
    threshold
        The least probability that is positive.
    fn_weight
        The weight of false negatives in the Tversky index. False positives weigh 1 less this.
    table, by, patient
        A table with the column ``case``; its column to split Dice by; and its column of patients, if that has no
        usual name.

    Returns
    -------
    dict
        Each metric, such as ``dice``; an undefined one is NaN. For folders these are means over patients, with
        ``intervals``, a row in ``cases`` for each file, and ``remarks``.

    Examples
    --------
    >>> np.save("truth.npy", np.tril(np.ones((4, 4), np.uint8)))
    >>> np.save("guess.npy", np.triu(np.ones((4, 4), np.uint8)))
    >>> round(score("truth.npy", "guess.npy")["dice"], 6)
    0.4
    """
    if not 0 < threshold < 1:
        raise InputError(f"The threshold is a probability between 0 and 1, but is {threshold}. Change it.")
    task = parse(Density, {"fn_weight": fn_weight, "fp_weight": 1 - fn_weight})
    given = {"prediction": Path(prediction)} | ({"versus": Path(versus)} if versus else {})
    if not (is_many := holds_cases(Path(truth)) and not Path(prediction).is_file()) and (
        versus or table or by or patient
    ):
        raise InputError("Comparisons and splits need many cases. Give folders, and not single files.")

    truths = named_images(Path(truth)) if is_many else {"": Path(truth)}

    def files_in(path: str | Path) -> Mapping[str, Path]:
        """Return the files at a path, keyed by the name of the matching truth case where there is one."""
        named_files = named_images(Path(path)) if is_many else {"": Path(path)}
        matches = match_cases(named_files, truths)
        return {
            name if matches.get(name, name) in named_files else matches[name]: file
            for name, file in named_files.items()
        }

    outlines, files = files_in(outline) if outline else {}, {model: files_in(path) for model, path in given.items()}
    names = [name for name in truths if all(name in side_files for side_files in files.values())]
    if not names:
        raise InputError(f"No file in {prediction} has the name of one in {truth}. Name each pair alike.")
    if outline and (missing := [name for name in names if name not in outlines]):
        raise InputError(f"{outline} has no outline for '{missing[0]}'. Add it.")
    columns, notes = _read_columns(table, by, patient, {name: truths[name] for name in names})
    sets = {
        side: MaskSet((side_files[name] for name in names), label)
        for side, side_files in {"truth": truths, **files}.items()
    }
    require_labels(*sets.values())
    notes += [
        f"{masks.paths[0].parent if is_many else masks.paths[0]} holds plain masks, which were taken as that label's."
        for masks in sets.values()
        if masks.label and not any(map(masks.has, masks.label)) and masks.is_plain
    ]
    rows = []
    for model, name in ((model, name) for model in files for name in names):
        known, inside = as_binary(sets["truth"].read(truths[name])), read_outline(outlines[name]) if outline else None
        if label is not None:
            check_numbers(sets["truth"].open(truths[name]), sets[model].open(files[model][name]), label)
        counts = _count(known, sets[model].read(files[model][name]), inside, threshold)
        values = task.measure(counts, metrics.level_at(threshold))
        rows.append({"case": name, "model": model} | {metric.name: float(values[metric.name]) for metric in _METRICS})
    if not is_many:
        return {metric.name: rows[0][metric.name] for metric in _METRICS} | ({"remarks": notes} if notes else {})
    cases = pd.DataFrame(rows).assign(arm="", seed=0, error=None)
    cases = cases.merge(columns, on="case")
    summary = _summarise(cases, by)
    summary["without_prediction"] = gaps = [
        name for name in truths if any(name not in side_files for side_files in files.values())
    ]
    summary["without_truth"] = [name for name in files["prediction"] if name not in truths]
    remarks = [f"{len(gaps)} of {len(truths)} cases have no prediction, and are left out: {', '.join(gaps[:20])}."]
    return summary | {"cases": rows, "remarks": remarks * bool(gaps) + notes}


def _summarise(cases: pd.DataFrame, by: str | None) -> dict[str, Any]:
    first = cases[cases["model"] == "prediction"]
    means = {m.name: mean_estimate(by_seed_and_group(first, m.name).to_numpy(), m.bounds) for m in _METRICS}
    summary: dict[str, Any] = {name: estimate.value for name, estimate in means.items()}
    summary["intervals"] = {name: estimate._asdict() for name, estimate in means.items()}
    if len(first) < len(cases):
        fixed = pd.DataFrame(columns=["model"]).assign(is_network=False)
        table = compare_headlines(cases, fixed, {"": {}}, _METRICS)
        summary["comparisons"] = table.drop(columns=["arm", "other_arm", "seeds"]).to_dict("records")
    if by:
        groups, tests = (
            group_table.drop(columns="arm").to_dict("records") for group_table in split(cases, "dice", "by", (0, 1))
        )
        summary |= {"groups": groups, "tests": tests}
    return summary


def _read_columns(
    path: str | Path | None, by: str | None, patient: str | None, files: Mapping[str, Path]
) -> tuple[pd.DataFrame, list[str]]:
    """Each case's patient and its value to split by, with remarks on the rows that play no part."""
    names = list(files)
    if path is None:
        if by or patient:
            raise InputError(f"To use the column '{by or patient}', give the table that has it.")
        return _by_files(files)
    table = read_table(Path(path), [CASE, *filter(None, [by])])
    by_case, others = table.by_case(names)
    if missing := [name for name in names if name not in by_case]:
        raise InputError(f"{path} has no row for the case '{missing[0]}'. Add one, named as its file.")
    rows = [by_case[name] for name in names]
    column = patient_column(rows, patient, ["group"] if by and folded(by) == "group" else [])
    if column or patient:
        columns = pd.DataFrame({"case": names, "group": patients_of(rows, column) if column else names})
        remarks = list[str]()
    else:
        columns, remarks = _by_files(files)
    remarks += table.remarks + table.left_out(others, "no scored case, or a repeat")
    if by:
        columns["by"] = values = _levels(rows, by)
        blank = [row for row, value in zip(rows, values, strict=True) if value is None]
        remarks += table.left_out(blank, f"of the split only, for want of a {by}")
    return columns, remarks


def _by_files(files: Mapping[str, Path]) -> tuple[pd.DataFrame, list[str]]:
    """The patients as a cohort finds them without a table. One patient alone gives no interval, so her cases do."""
    patients = [patient_of_file(name, path) for name, path in files.items()] if len(files) > 1 else list(files)
    count, remarks = len(set(patients)), []
    if count == 1 < len(files):
        patients, remarks = (
            list(files),
            ["All the cases seem to be one patient's, and the intervals hold for her alone."],
        )
    elif count < len(files):
        remarks = [f"By their names or headers the {len(files)} cases are of {count} patients. See --table."]
    return pd.DataFrame({"case": list(files), "group": patients}), remarks


def _levels(rows: list[Row], column: str) -> list[Any]:
    """Numbers in the table's own unit if the whole column holds numbers, and otherwise classes."""
    if all(is_number(text) for row in rows if (text := row.text(column))) and any(row.text(column) for row in rows):
        return [(value := row.number(column)) and value * (100 if row.is_percent(column) else 1) for row in rows]
    return [(text := row.category(column)) and folded(text) for row in rows]


def _count(truth: Image, prediction: Image, outline: Image | None, threshold: float) -> np.ndarray:
    """Count on a grid that covers both files, since either may be cropped to its mask."""
    # A segmentation says less of its grid than a whole image does.
    base = prediction if truth.is_cropped and (not prediction.is_cropped or len(truth.planes) == 1) else truth
    base_grid = base.frame()
    first, second = (
        Volume(mask.planes, base_grid) if mask is base else placed(mask, base) for mask in (truth, prediction)
    )
    if any(lattice_offset(first.grid.edges_mm(k), second.grid.edges_mm(k)) is None for k in range(3)):
        raise InputError(
            f"The voxels of {prediction.source} are not those of {truth.source}. Resample it onto the truth's grid."
        )
    low = np.minimum(first.grid.low_mm, second.grid.low_mm)
    shape = np.rint((np.maximum(first.grid.high_mm, second.grid.high_mm) - low) / base_grid.spacing_mm).astype(int)
    check_size(f"{prediction.source} with {truth.source}", shape.tolist())
    grid = Grid.from_corner(shape, base_grid.spacing_mm, low)
    inside = resampled(placed(outline, base), grid) > 0.5 if outline else None
    # On one lattice, a volume of the grid's shape is on that grid already.
    known, given = (
        volume.data if volume.grid.shape == grid.shape else resampled(volume, grid) for volume in (first, second)
    )
    planes = (np.s_[k] if inside is None else np.s_[k, inside[k]] for k in range(grid.shape[0]))
    return np.sum([_histogram(known[plane] > 0.5, given[plane], threshold) for plane in planes], axis=0)


def _histogram(truth: np.ndarray, probability: np.ndarray, threshold: float) -> np.ndarray:
    """Most voxels have a probability of 0, and are only counted."""
    is_marked, level = probability > 0, metrics.level_at(threshold)
    marked = probability[is_marked].astype(np.float32).clip(0, 1)
    # No rounding to a step of the histogram may carry a voxel across the threshold.
    log_odds, (below, above) = special.logit(marked), metrics.LOG_ODDS[[level - 1, level]].astype(np.float32)
    log_odds = np.where(marked >= np.float32(threshold), np.maximum(log_odds, above), np.minimum(log_odds, below))
    counts = metrics.histogram(log_odds, truth[is_marked])
    positives = np.count_nonzero(truth)
    counts[:, 0] += np.subtract((truth.size - positives, positives), counts.sum(axis=1))
    return counts
