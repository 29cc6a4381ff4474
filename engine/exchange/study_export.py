"""A study's samples, in files that other programs read and that a cohort of files takes back."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.notes import technique_note
from deepvct.engine.formats.tables import write_table
from deepvct.engine.formats.volumes import write_volume
from deepvct.engine.kernels.device import Device
from deepvct.engine.progress import Listener, Progress
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.trial.case import acquisitions_of
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.domains import sample_technique
from deepvct.engine.trial.folder import Run
from deepvct.engine.volume import Grid, Volume

_ENDINGS = {"nifti": ".nii.gz", "tiff": ".tif"}


def export_study(
    run: Run, rows: pd.DataFrame, format: str, resolution: str, out: Path, device: Device, listener: Listener
) -> dict[str, Any]:
    """``rows`` are those of the cohort. Where a sample is a stack of slices, each slice is a file."""
    if format not in _ENDINGS or resolution != "training":
        raise InputError(f"A {run.trial.task.kind} run exports the samples that its models saw. Choose nifti or tiff.")
    study, progress = study_of(run.trial.task), Progress(listener, "Exporting", len(rows))
    for arm, held in rows.groupby("arm", sort=False):
        folder, table, lesions = out / run.trial.arm_folders()[arm], [], []
        settings = run.trial.arm(arm)
        for row in held.drop(columns=["error", "file"], errors="ignore").to_dict("records"):
            sample, names = Layers.open(run.store.sample(row.pop("sample"))), [row["case"]]
            note = technique_note(sample_technique(settings, sample.metadata))
            if study.remake and "file" not in sample.metadata:
                case, trial = Case.named(row["case"]), run.trial
                sample = study.remake(
                    trial.task, next(acquisitions_of(trial.seed, trial.task, case, [settings], device, None))
                )
            for layer in study.export.keys() & sample.keys():
                whole = sample[layer]
                data = whole.data.astype(np.float32) if whole.data.dtype in (np.float16, np.int8) else whole.data
                parts = [Volume(data, whole.grid)]
                if study.is_sliced:
                    grid = Grid((1, *data.shape[1:]), whole.grid.spacing_mm, whole.grid.origin_mm)
                    parts = [Volume(plane[None], grid) for plane in data]
                    names = [f"{row['case']}-{plane:03}" for plane in range(len(data))]
                for name, part in zip(names, parts, strict=True):
                    write_volume(folder / study.export[layer] / f"{name}{_ENDINGS[format]}", part, note=note)
            table += [row | {"case": name} for name in names]
            lesions += lesion_rows(row["case"], sample.metadata.get("lesions", ()))
            progress.advance()
        write_table(folder / "cases.csv", pd.DataFrame(table))
        write_lesions(folder, lesions)
    return {"folder": str(out), "format": format, "cases": rows["case"].nunique(), "arms": rows["arm"].nunique()}


def lesion_rows(case: str, lesions: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each simulated lesion, with the indices from 0 of its centre in the exported image."""
    about = ("kind", "shape", "radius_mm")
    return [
        {"case": case, **{name: each[name] for name in about}}
        | dict(zip(("plane", "row", "column"), each["index"], strict=True))
        for each in lesions
        if "index" in each
    ]


def write_lesions(folder: Path, rows: list[dict[str, Any]]) -> None:
    if rows:
        write_table(folder / "lesions.csv", pd.DataFrame(rows))
