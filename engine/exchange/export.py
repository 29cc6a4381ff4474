"""A run's cases, or one simulated scan, in files that other programs read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.exchange.projections import Geometry, read_stack
from deepvct.engine.exchange.study_export import export_study, lesion_rows, write_lesions
from deepvct.engine.formats.files import read_json, require_empty, write_json
from deepvct.engine.formats.images import content_hash, read_image
from deepvct.engine.formats.layers import read_layer
from deepvct.engine.formats.notes import technique_note
from deepvct.engine.formats.tables import write_table
from deepvct.engine.formats.volumes import OUR_WORLD, World, write_volume
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.kernels.device import Device, choose_device
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.density import make_sample
from deepvct.engine.tasks.task import is_mostly
from deepvct.engine.trial.case import acquisitions_of
from deepvct.engine.trial.cohort import SPLITS, Case
from deepvct.engine.trial.domains import sample_technique
from deepvct.engine.trial.folder import Run
from deepvct.engine.trial.plan import require_room
from deepvct.engine.trial.samples import Sample
from deepvct.engine.trial.store import digest, sample_key
from deepvct.engine.trial.subjects import Subject, find_subjects
from deepvct.engine.volume import Grid, Volume

FORMATS = ("nifti", "dicom", "tiff", "nnunet")
RESOLUTIONS = ("training", "full")
_ENDINGS = {"nifti": ".nii.gz", "nnunet": ".nii.gz", "tiff": ".tif", "dicom": ".dcm"}
_FOLDERS = {"image": "images", "truth": "masks", "breast": "outlines"}
_FIRST_DATASET = 501
_REGENERATED_BYTES = 250e6


@dataclass(frozen=True, eq=False)
class _Item:
    """One case in one arm."""

    name: str
    key: str
    group: tuple[str, str]
    """Its patient's name, and a key that no other cohort's patient has."""
    view: str
    world: World
    layers: Mapping[str, Volume]
    scan: tuple[Projections, Geometry, Mapping[str, Any]] | None = None
    """With its exposure."""
    is_synthetic: bool = True
    lesions: Sequence[Mapping[str, Any]] = ()
    note: str = ""
    """The image's technique, for its header."""


def export(
    run: str | Path | Run,
    format: str,
    out: str | Path,
    cases: Sequence[str] = (),
    arm: str | None = None,
    resolution: str = "training",
    device: str = "auto",
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Write cases with their truth into an empty folder. ``run`` may also be a folder that `simulate` wrote.

    Parameters
    ----------
    format
        One of `FORMATS`. DICOM adds the projections, which are simulated again.
    cases
        Names of cases or of splits; by default all.
    resolution
        ``"training"`` for the grid that the models saw, or ``"full"`` for the whole breast on the detector's pixels.
    """
    out, format = Path(out), format.lower()
    for what, given, known in (("format", format, FORMATS), ("resolution", resolution, RESOLUTIONS)):
        if given not in known:
            raise InputError(f"There is no {what} '{given}'. {suggest(given, known)}")
    require_empty(out)
    if not isinstance(run, Run) and (Path(run) / "projections" / "geometry.json").is_file():
        if format == "nnunet":
            raise InputError(f"{run} is one scan, and an nnU-Net data set needs a run's cases. Choose another format.")
        _write(_simulated(Path(run)), format, out)
        return {"folder": str(out), "format": format, "cases": 1, "arms": 1}
    run = run if isinstance(run, Run) else Run(run)
    folders, rows = run.trial.arm_folders(), _chosen(run, cases, arm)
    if run.trial.task.IS_STUDY:
        if study_of(run.trial.task).remake and not run.trial.cohort.files:
            _subjects(run, rows)
        return export_study(run, rows, format, resolution, out, choose_device(device), listener)
    if format == "nnunet":
        if (rows["split"] == "test").all():
            raise InputError("An nnU-Net data set needs training cases. Choose some, or the format nifti.")
        numbered = enumerate(folders.items(), _FIRST_DATASET)
        folders = {name: f"Dataset{k}_{folder}" * (rows["arm"].nunique() > 1) for k, (name, folder) in numbered}
    is_images = run.trial.cohort.is_images
    if is_images and resolution == "full":
        raise InputError("This cohort is a folder of images, whose full resolution is that folder. Leave it out.")
    again = resolution == "full" or (format == "dicom" and not is_images)
    subjects = _subjects(run, rows) if again else {}
    voxels = math.prod(Sample(run.store.sample(rows["sample"].iloc[0])).image.grid.shape)
    require_room(0, len(rows) * (5 * voxels + again * _REGENERATED_BYTES / (1 if resolution == "full" else 4)), out)
    progress, chosen = Progress(listener, "Exporting", len(rows)), choose_device(device if again else "cpu")
    lesions: dict[str, list[dict[str, Any]]] = {name: [] for name in folders}
    for _, held in rows.groupby("case", sort=False):
        for name, item in _items(run, held, subjects, resolution, is_images, chosen):
            _write(item, format, out / folders[name])
            lesions[name] += lesion_rows(item.name, item.lesions)
            progress.advance()
    for name, held in rows.groupby("arm", sort=False):
        write_table(out / folders[name] / "cases.csv", held.drop(columns=["error", "sample", "file"], errors="ignore"))
        write_lesions(out / folders[name], lesions[name])
        if format == "nnunet":
            _describe_dataset(out / folders[name], held)
    failed = run.cohort.dropna(subset="error")["case"].unique().tolist()
    about = {"folder": str(out), "format": format, "cases": rows["case"].nunique(), "arms": rows["arm"].nunique()}
    return about | {"remarks": [f"These cases failed, and have no images: {', '.join(failed)}."] * bool(failed)}


def _chosen(run: Run, cases: Sequence[str], arm: str | None) -> Any:
    rows, cases = run.cohort[run.cohort["error"].isna()], [cases] if isinstance(cases, str) else cases
    if arm is not None and arm not in set(rows["arm"]):
        raise InputError(f"The run has no arm '{arm}'. {suggest(arm, rows['arm'].unique())}")
    for name in cases:
        if name not in {*rows["case"], *rows["split"]}:
            raise InputError(f"The run has no case or split '{name}' with images. Name one such as test, or test-0000.")
    rows = rows if arm is None else rows[rows["arm"] == arm]
    return rows[rows["case"].isin(cases) | rows["split"].isin(cases or SPLITS)]


def _subjects(run: Run, rows: Any) -> dict[Case, Subject | None]:
    """Refuses cases that would come out differently now."""
    subjects, arms = find_subjects(run.trial), run.trial.arms()
    for row in rows.drop_duplicates("case").itertuples():
        subject = subjects.get(case := Case.named(row.case))
        if sample_key(run.trial, arms[row.arm], case, digest(subject.hashes()) if subject else None) != row.sample:
            raise InputError(
                f"{row.case} cannot be simulated again as it was: the simulation or its phantom file has changed. "
                "Run the trial again, or export nifti, tiff or nnunet at training resolution."
            )
    return subjects


def _items(
    run: Run, rows: Any, subjects: Mapping[Case, Subject | None], resolution: str, is_images: bool, device: Device
) -> Iterator[tuple[str, _Item]]:
    """One case in each arm. With ``subjects`` it is scanned again."""
    trial, case = run.trial, Case.named(rows["case"].iloc[0])
    visits = acquisitions_of(trial.seed, trial.task, case, map(trial.arm, rows["arm"]), device, subjects.get(case))
    for row in rows.itertuples():
        sample, scan = Sample(run.store.sample(row.sample)), None
        layers = {name: read_layer(sample.path, name) for name in _FOLDERS}
        lesions = sample.metadata.get("lesions", ())
        if subjects:
            arm = next(visits)
            phantom, made, stages = arm.phantom, arm.scan(), arm.stages
            spec, height_mm = arm.reconstruction, arm.system.support_height_mm
            if resolution == "full":
                whole = dict.fromkeys(("slab_mm", "planes", "pixels", "scored_spacing_mm"))
                spec = spec.model_copy(update=whole | {"pixel_mm": arm.system.detector.pixel_mm})
                layers = make_sample(phantom, made.projections, height_mm, spec, device, stages)
                lesions = [each.metadata_on(layers["image"].grid) for each in phantom.lesions]
            views = made.projections.views
            images = Projections(device.get(made.projections.counts), device.get(made.projections.flat), views)
            scan = (
                images,
                Geometry(arm.system, views, phantom.grid, sample.world, spec, made.exposure.kvp, arm.physics.scatter),
                asdict(made.exposure),
            )
        layers |= {
            name: Volume(is_mostly(layers[name]).view(np.uint8), layers[name].grid) for name in ("truth", "breast")
        }
        group = (row.group, digest(trial.seed, trial.phantom, trial.cohort.files, row.group))
        view = sample.metadata["phantom"].get("view", "CC")
        key = digest(row.sample, resolution)
        note = technique_note(sample_technique(trial.arm(row.arm), sample.metadata))
        yield row.arm, _Item(row.case, key, group, view, sample.world, layers, scan, not is_images, lesions, note)


def _simulated(folder: Path) -> _Item:
    stack, path = read_stack(folder), folder / "reconstruction.nii.gz"
    if stack.geometry is None or stack.flat is None:
        raise InputError(f"{folder} lacks projections/flat.nii. Restore it, or simulate the scan again.")
    key, world, layers = content_hash(folder / "projections"), stack.geometry.world, {}
    if path.is_file():
        layers["image"] = Volume(read_image(path).planes, stack.geometry.reconstruction.grid(stack.geometry.box))
    scan = (
        Projections(stack.values, stack.flat, stack.geometry.views),
        stack.geometry,
        read_json(folder / "exposure.json"),
    )
    return _Item("scan", key, ("phantom", key), "CC", world, layers, scan, note=stack.geometry.note())


def _write(item: _Item, format: str, folder: Path) -> None:
    paths = {layer: folder / _FOLDERS[layer] / f"{item.name}{_ENDINGS[format]}" for layer in _FOLDERS}
    if format == "dicom":
        _write_dicom(item, paths, folder / "projections" / (item.name if "truth" in item.layers else ""))
        return
    if format == "nnunet":
        part = "Ts" if item.name.startswith("test") else "Tr"
        paths = {"image": folder / f"images{part}" / f"{item.name}_0000.nii.gz"}
        paths["truth"] = folder / f"labels{part}" / f"{item.name}.nii.gz"
    for layer in paths.keys() & item.layers.keys():
        write_volume(paths[layer], item.layers[layer], item.world, item.note if layer == "image" else "")
    if item.scan and format != "nnunet":
        made = item.scan[0]
        grid = Grid(made.counts.shape, (1, made.views.pixel_mm, made.views.pixel_mm), (0, 0, 0))
        for name, images in (("projections", made.counts), ("flat-fields", made.flat)):
            write_volume(folder / name / paths["image"].name, Volume(images, grid), OUR_WORLD)


def _write_dicom(item: _Item, paths: Mapping[str, Path], projections: Path) -> None:
    from deepvct.engine.formats import dicom_out

    study = dicom_out.Study(item.key, *item.group, item.view, item.is_synthetic)
    if item.scan and item.scan[1].system.is_ct:
        raise InputError("Our DICOM files are of mammography and tomosynthesis. Export a CT scan as nifti or tiff.")
    if item.scan:
        made, geometry, exposure = item.scan
        system, (passed, views) = geometry.system, _centred(made)
        technique = dicom_out.Technique(
            **{name: exposure[name] for name in ("kvp", "mas", "hvl_mm_al", "air_kerma_mgy", "mgd_mgy")},
            **system.tube.model_dump(include={"anode", "filter", "filter_mm"}),
            thickness_mm=geometry.box.size_mm[0],
            support_height_mm=system.support_height_mm,
            pivot_mm=getattr(system.path, "pivot_mm", 0.0),
            pixel_mm=views.pixel_mm,
            sources_mm=views.source,
            tilts_deg=np.degrees(np.arctan2(-views.row_step[:, 0], views.row_step[:, 1])),
        )
        own = replace(geometry, views=views).plain(rows_reversed=True)
        dicom_out.write_projections(projections, passed, study, technique, own)
    if "image" in item.layers:
        count = len(item.scan[0].views) if item.scan else 0
        planes = dicom_out.write_planes(paths["image"], item.layers["image"], study, item.world, item.note, count)
    for layer in item.layers.keys() & {"truth", "breast"}:
        dicom_out.write_segmentation(paths[layer], item.layers[layer].data, planes, study, layer == "breast")


def _centred(made: Projections) -> tuple[list[np.ndarray], ProjectionGeometry]:
    """Each view over its flat field, with air added until it is centred on the chest wall, as any reader assumes."""
    views, (rows, columns) = made.views, made.views.shape
    above, inner = (
        float(-views.corner[0] @ step[0]) / views.pixel_mm**2 for step in (views.row_step, views.column_step)
    )
    lead, beside = round(rows - 2 * above), max(round(-inner), 0)
    padding = ((max(lead, 0), max(-lead, 0)), (beside, 0))
    passed = (counts / np.maximum(flat, 1e-30) for counts, flat in zip(made.counts, made.flat, strict=True))
    whole = views.cropped((-max(lead, 0), -beside), (rows + abs(lead), columns + beside))
    return [np.pad(image, padding, constant_values=1) for image in passed], whole


def _describe_dataset(folder: Path, rows: Any) -> None:
    """splits_final.json keeps nnU-Net to our own validation cases, once it is copied to the preprocessed folder."""
    names = {split: rows.loc[rows["split"] == split, "case"].tolist() for split in SPLITS}
    about = {"channel_names": {"0": "tomosynthesis"}, "labels": {"background": 0, "dense": 1}, "file_ending": ".nii.gz"}
    write_json(folder / "dataset.json", about | {"numTraining": len(names["train"]) + len(names["validation"])})
    write_json(folder / "splits_final.json", [{"train": names["train"], "val": names["validation"]}])
