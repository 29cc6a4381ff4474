"""A run's cases, or one simulated scan, in files that other programs read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.exchange.export_files import ExportedCase, on_detector, write_case
from deepvct.engine.exchange.projections import Geometry, read_stack
from deepvct.engine.formats.files import read_json, require_empty, write_json
from deepvct.engine.formats.images import content_hash, read_image
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.notes import technique_note
from deepvct.engine.formats.tables import write_table
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.spec import Exposure
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.results.domains import sample_technique
from deepvct.engine.results.migration import FIRST_SIMULATION, as_first_simulated
from deepvct.engine.results.run import Run
from deepvct.engine.results.store import digest, sample_key
from deepvct.engine.runner.estimate import require_room
from deepvct.engine.runner.simulate import acquisitions_of
from deepvct.engine.tasks.acquisition import Acquisition
from deepvct.engine.tasks.base import Sample, for_target
from deepvct.engine.trial.cohort import SPLITS, Case
from deepvct.engine.trial.spec import Arm
from deepvct.engine.trial.subjects import Subject, find_subjects
from deepvct.engine.volume import Volume

_NEW_SCATTER = (
    "DeepVCT 0.1.0 made this run. Its scans were repeated with its physics, exposures and noise, but with today's "
    "estimate of scatter, so they differ from those that its models saw by up to a few percent."
)
FORMATS = ("nifti", "dicom", "tiff", "nnunet")
RESOLUTIONS = ("training", "full")
_FIRST_DATASET = 501
_RESCANNED_BYTES = 250e6
_TOLD_BLIND = ("target", "name", "view", "kvp", "mas", "thickness_mm")
"""What a blind export says of an item."""


def export(
    run: str | Path | Run,
    format: str,
    out: str | Path,
    cases: Sequence[str] = (),
    arm: str | None = None,
    resolution: str = "training",
    device: str = "auto",
    listener: Listener = ignore,
    blind: bool = False,
) -> dict[str, Any]:
    """Write cases into an empty folder, with their truth or blind.

    Parameters
    ----------
    run
        A run or its folder, or a folder that `simulate` wrote.
    format, out
        "nifti", "tiff", "nnunet" or "dicom", which adds the projections; and the folder to write.
    cases, arm
        Names of cases or of splits, by default all; and one arm, by default each in a folder of its own.
    resolution
        "training" for the grid that the models saw, or "full" for the whole breast on the detector's pixels.
    device, listener
        Where projections are simulated again, and what is told of the progress.
    blind
        Write each item under a name that says nothing, with no truth. By default those of the validation and the test
        cases are written, mixed together.

    Returns
    -------
    dict
        The ``folder`` and ``format``, the numbers of ``cases`` and ``arms``, and ``remarks``.
    """
    out, format = Path(out), format.lower()
    for what, asked, known in (("format", format, FORMATS), ("resolution", resolution, RESOLUTIONS)):
        if asked not in known:
            raise InputError(f"There is no {what} '{asked}'. {suggest(asked, known)}")
    require_empty(out)
    if not isinstance(run, Run) and (Path(run) / "projections" / "geometry.json").is_file():
        if format == "nnunet" or blind:
            raise InputError(f"{run} is one scan, and an nnU-Net or a blind data set needs a run's cases. Give a run.")
        write_case(_simulated(Path(run)), format, out)
        return {"folder": str(out), "format": format, "cases": 1, "arms": 1}
    run = run if isinstance(run, Run) else Run(run)
    rows = _chosen(
        run, cases or (("validation", "test") if blind and run.trial.cohort.splits == 1 else ()), arm, bool(cases)
    )
    _check_request(run, rows, format, resolution, blind)
    folders = {name: out / folder for name, folder in run.trial.arm_folders().items()}
    if format == "nnunet":
        numbered = enumerate(run.trial.arm_folders().items(), _FIRST_DATASET)
        folders = {
            name: out / f"Dataset{k}_{folder}" if rows["arm"].nunique() > 1 else out for k, (name, folder) in numbered
        }
    progress = Progress(listener, "Exporting", len(rows))
    remarks = []
    if blind:
        _export_blind(run, rows, format, folders, progress)
    else:
        remarks = _export_with_truth(run, rows, format, resolution, out, folders, device, progress)
    failed = run.cohort.dropna(subset="error")["case"].unique().tolist()
    about = {"folder": str(out), "format": format, "cases": rows["case"].nunique(), "arms": rows["arm"].nunique()}
    return about | {
        "remarks": remarks + [f"These cases failed, and have no images: {', '.join(failed)}."] * bool(failed)
    }


def _chosen(run: Run, cases: Sequence[str], arm: str | None, must_exist: bool) -> pd.DataFrame:
    rows, cases = run.cohort[run.cohort["error"].isna()], [cases] if isinstance(cases, str) else cases
    if arm is not None and arm not in set(rows["arm"]):
        raise InputError(f"The run has no arm '{arm}'. {suggest(arm, rows['arm'].unique())}")
    for name in cases if must_exist else ():
        if name not in {*rows["case"], *rows["split"]}:
            raise InputError(f"The run has no case or split '{name}' with images. Name one such as test, or test-0000.")
    rows = rows if arm is None else rows[rows["arm"] == arm]
    return rows[rows["case"].isin(cases) | rows["split"].isin(cases or SPLITS)]


def _check_request(run: Run, rows: pd.DataFrame, format: str, resolution: str, blind: bool) -> None:
    task = run.trial.task
    if format not in task.EXPORT_FORMATS:
        raise InputError(
            f"The {task.kind} task's samples do not suit {format}. Choose from: {', '.join(task.EXPORT_FORMATS)}."
        )
    if blind and (format == "dicom" or resolution == "full"):
        raise InputError(
            "A blind export holds the items as the models see them. Choose nifti or tiff, at training resolution."
        )
    if resolution == "full" and not task.WHOLE_VOLUME:
        raise InputError(f"A {task.kind} run exports the samples that its models saw. Leave the resolution out.")
    if resolution == "full" and _are_images(run, rows).any():
        raise InputError("This cohort is a folder of images, whose full resolution is that folder. Leave it out.")
    if format == "dicom" and not task.WHOLE_VOLUME and _are_images(run, rows).any():
        raise InputError("These images came from files, so they have no projections. Choose nifti or tiff.")
    if format == "nnunet" and not blind and (rows["split"] == "test").all():
        raise InputError("An nnU-Net data set needs training cases. Choose some, or the format nifti.")


def _are_images(run: Run, rows: pd.DataFrame) -> pd.Series:
    """Return which rows of the cohort are images from files, which were never scanned."""
    files = run.trial.cohort.files
    return rows["file"].notna() if files and files.of == "images" else pd.Series(False, rows.index)


def _export_with_truth(
    run: Run,
    rows: pd.DataFrame,
    format: str,
    resolution: str,
    out: Path,
    folders: Mapping[str, Path],
    device: str,
    progress: Progress,
) -> list[str]:
    """Return remarks."""
    trial, task = run.trial, run.trial.task
    rescanned = ~_are_images(run, rows) & (resolution == "full" or format == "dicom" or task.has_own_phantom)
    subjects, is_first = _unchanged_subjects(run, rows[rescanned]) if rescanned.any() else ({}, False)
    voxels = next(iter(Layers.open(run.store.sample(rows["sample"].iloc[0])).values())).data.size
    require_room(
        0, 5 * voxels * len(rows) + rescanned.sum() * _RESCANNED_BYTES / (1 if resolution == "full" else 16), out
    )
    chosen, arms = choose_device(device if subjects else "cpu"), trial.arms()
    names: dict[Any, list[str]] = {}
    lesions, truths = list[dict[str, Any]](), list[dict[str, Any]]()
    for name, of_case in rows.groupby("case", sort=False):
        case = Case.named(str(name))
        settings = [_as_it_was(arms[row.arm], row) if is_first else arms[row.arm] for row in of_case.itertuples()]
        acquisitions = acquisitions_of(trial.seed, task, case, settings, chosen, subjects.get(case))
        for row in of_case.itertuples():
            sample = Layers.open(run.store.sample(row.sample))
            exported = _exported(run, row, sample, resolution)
            if rescanned[row.Index]:
                exported, sample = _rescanned(run, exported, sample, next(acquisitions), format, resolution)
            parts = _items(run, exported, sample) if task.EXPORTS_ITEMS else [exported]
            for part in parts:
                write_case(part, format, folders[row.arm])
            names[row.Index] = [part.name for part in parts]
            lesions += [{"arm": row.arm, **lesion} for lesion in _lesion_rows(row.case, sample)]
            if "item" in task.output.levels:
                truths += _write_items(run, exported, sample, format, folders[row.arm], row.arm)
            progress.advance()
    files = (
        rows.drop(columns=["error", "sample", "file"], errors="ignore").assign(case=pd.Series(names)).explode("case")
    )
    for arm, table in files.groupby("arm", sort=False):
        write_table(folders[arm] / "cases.csv", table)
        if format == "nnunet":
            _describe_dataset(run, folders[arm], table, scanner_kind(arms[arm].system))
    for arm, table in pd.DataFrame(lesions).groupby("arm") if lesions else ():
        write_table(folders[arm] / "lesions.csv", table.drop(columns="arm"))
    if truths:
        write_table(out / "truth.csv", pd.DataFrame(truths))
    return [_NEW_SCATTER] * is_first


def _as_it_was(arm: Arm, row: Any) -> Arm:
    """Return the settings of a case of the first simulation, whose exposure control chose otherwise than today's."""
    arm = as_first_simulated(arm)
    return arm.model_copy(update={"exposure": Exposure(kvp=row.kvp, mas=row.mas)})


def _export_blind(run: Run, rows: pd.DataFrame, format: str, folders: Mapping[str, Path], progress: Progress) -> None:
    """The files are written in the order of hashes, so that not even their times follow the truth."""
    for arm, of_arm in rows.sort_values("sample").groupby("arm", sort=False):
        table = []
        for row in of_arm.itertuples():
            sample = Layers.open(run.store.sample(row.sample))
            exported = replace(_exported(run, row, sample, "training"), is_test=True)
            for targeted in _each_target(run, sample):
                inputs, names = run.trial.task.inputs(targeted), run.trial.task.address(targeted, 0).blind_items
                for index in np.argsort(names):
                    arrays = {"images": inputs.images[index]}
                    arrays |= {} if inputs.outline is None else {"outlines": inputs.outline[index].view(np.uint8)}
                    volumes = {folder: Volume(data, inputs.grid) for folder, data in arrays.items()}
                    write_case(replace(exported, name=names[index], volumes=volumes), format, folders[arm])
                    known = {**inputs.metadata, **(inputs.item_metadata[index] if inputs.item_metadata else {})}
                    table.append({"item": names[index]} | {name: known[name] for name in _TOLD_BLIND if name in known})
            progress.advance()
        write_table(folders[arm] / "items.csv", pd.DataFrame(table).sort_values("item"))


def _exported(run: Run, row: Any, sample: Sample, resolution: str) -> ExportedCase:
    trial, metadata = run.trial, sample.metadata
    return ExportedCase(
        row.case,
        trial.task.export(sample),
        trial.task.world(sample),
        technique_note(sample_technique(trial.arm(row.arm), metadata)),
        is_test=row.split == "test",
        key=digest(row.sample, resolution),
        patient=(row.group, digest(trial.seed, trial.phantom, trial.cohort.files, row.group)),
        view=metadata["phantom"].get("view", "CC"),
        side=metadata["phantom"].get("side", "left"),
        is_synthetic="hvl_mm_al" in metadata["measures"],
    )


def _rescanned(
    run: Run, exported: ExportedCase, sample: Sample, acquisition: Acquisition, format: str, resolution: str
) -> tuple[ExportedCase, Sample]:
    """Add what a sample does not keep: its projections, its full resolution, or a test object's raw image."""
    task, device, spec = run.trial.task, acquisition.device, acquisition.reconstruction
    scan = task.export_scan(acquisition)
    projections = replace(
        scan.projections, counts=device.get(scan.projections.counts), flat=device.get(scan.projections.flat)
    )
    if task.has_own_phantom and format != "dicom":
        return replace(exported, volumes={"images": on_detector(projections.counts, projections)}), sample
    if resolution == "full":
        whole = dict.fromkeys(("slab_mm", "planes", "pixels", "scored_spacing_mm"))
        spec = spec.model_copy(update=whole | {"pixel_mm": acquisition.system.detector.pixel_mm})
        sample = sample.updated(task.simulate(replace(acquisition, reconstruction=spec, is_test=False)))
    settings = (acquisition.phantom.grid, exported.world, spec, scan.exposure.kvp, acquisition.physics.scatter)
    geometry = Geometry(acquisition.system, projections.views, *settings)
    # The header states the exposure that was set, which a faulty tube did not deliver.
    exposure = asdict(scan.exposure) | {"mas": sample.metadata["measures"]["mas"]}
    volumes = task.export(sample) if task.WHOLE_VOLUME else {}
    return replace(exported, volumes=volumes, scan=(projections, geometry, exposure)), sample


def _each_target(run: Run, sample: Sample) -> list[Sample]:
    return [for_target(sample, target) for target in run.trial.task.targets(sample)] or [sample]


def _items(run: Run, exported: ExportedCase, sample: Sample) -> list[ExportedCase]:
    """Cut each of a case's volumes into its items."""
    names, grid = run.trial.task.address(sample, 0).items, run.trial.task.inputs(sample).grid
    parts = {folder: np.split(volume.data, len(names)) for folder, volume in exported.volumes.items()}
    return [
        replace(exported, name=name, volumes={folder: Volume(arrays[index], grid) for folder, arrays in parts.items()})
        for index, name in enumerate(names)
    ]


def _write_items(
    run: Run, exported: ExportedCase, sample: Sample, format: str, folder: Path, arm: str
) -> Iterator[dict[str, Any]]:
    """Write each item that a model would give a score, and yield its row of truth.csv."""
    task = run.trial.task
    for targeted in _each_target(run, sample):
        inputs, names = task.inputs(targeted), task.address(targeted, 0).items
        for name, image, truth in zip(names, inputs.images, task.item_truth(targeted).tolist(), strict=True):
            if format != "dicom":
                write_case(replace(exported, name=name, volumes={"items": Volume(image, inputs.grid)}), format, folder)
            yield {"item": name, "arm": arm, "score": truth}


def _lesion_rows(case: str, sample: Sample) -> list[dict[str, Any]]:
    """Return each simulated lesion, with the indices from 0 of its centre in the exported image."""
    return [
        {"case": case, **{name: lesion[name] for name in ("kind", "shape", "radius_mm")}}
        | dict(zip(("plane", "row", "column"), lesion["index"], strict=True))
        for lesion in sample.metadata.get("lesions", ())
        if "index" in lesion
    ]


def _unchanged_subjects(run: Run, rows: pd.DataFrame) -> tuple[dict[Case, Subject | None], bool]:
    """Return the cohort's cases, and whether the first simulation made them. Refuse any that has changed otherwise."""
    subjects, arms, is_first = find_subjects(run.trial), run.trial.arms(), False
    for row in rows.drop_duplicates("case").itertuples():
        subject = subjects.get(case := Case.named(row.case))
        files = digest(subject.hashes()) if subject else None
        is_first = row.sample == sample_key(run.trial, as_first_simulated(arms[row.arm]), case, files, FIRST_SIMULATION)
        if not is_first and sample_key(run.trial, arms[row.arm], case, files) != row.sample:
            raise InputError(
                f"{row.case} cannot be simulated again as it was: the simulation or its phantom file has changed. "
                "Run the trial again, or export nifti, tiff or nnunet at training resolution."
            )
    return subjects, is_first


def _simulated(folder: Path) -> ExportedCase:
    stack, path = read_stack(folder), folder / "reconstruction.nii.gz"
    if stack.geometry is None or stack.flat is None:
        raise InputError(f"{folder} lacks projections/flat.nii. Restore it, or simulate the scan again.")
    key, world, layers = content_hash(folder / "projections"), stack.geometry.world, {}
    if path.is_file():
        layers["images"] = Volume(read_image(path).planes, stack.geometry.reconstruction.grid(stack.geometry.box))
    scan = (
        Projections(stack.values, stack.flat, stack.geometry.views, saturation=stack.geometry.saturation),
        replace(stack.geometry, saturation=None),
        read_json(folder / "exposure.json"),
    )
    return ExportedCase("scan", layers, world, stack.geometry.note(), scan=scan, key=key, patient=("phantom", key))


def _describe_dataset(run: Run, folder: Path, rows: pd.DataFrame, modality: str) -> None:
    """splits_final.json keeps nnU-Net to our own validation cases, once it is copied to the preprocessed folder."""
    names = {split: rows.loc[rows["split"] == split, "case"].tolist() for split in SPLITS}
    labels = {"background": 0} | {name.split()[0]: k for k, name in enumerate(run.trial.task.output.classes[1:], 1)}
    about = {"channel_names": {"0": modality}, "labels": labels, "file_ending": ".nii.gz"}
    write_json(folder / "dataset.json", about | {"numTraining": len(names["train"]) + len(names["validation"])})
    write_json(folder / "splits_final.json", [{"train": names["train"], "val": names["validation"]}])
