"""Making a data set of clinical images from a trial's phantoms and scanner, with no model."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import deepvct
from deepvct.engine.errors import DeepVctError, InputError, suggest
from deepvct.engine.exchange.data_set_images import FORMATS
from deepvct.engine.exchange.data_set_patients import RECORDS, Order, imaged, write_patient
from deepvct.engine.formats.files import read_json, remove_partials, require_empty, write_json, write_text
from deepvct.engine.formats.ledger import publishing
from deepvct.engine.formats.tables import write_table
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.presentation.images import ClinicalImage
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.results.store import digest, sample_key
from deepvct.engine.runner.estimate import plan_trial, require_room
from deepvct.engine.runner.executors.cluster import connect
from deepvct.engine.runner.executors.local import Cluster, run_tasks
from deepvct.engine.runner.stages import FAILURES_THAT_STOP, compile_once
from deepvct.engine.spec import SpecError
from deepvct.engine.tasks.data_set import DataSet
from deepvct.engine.trial.cohort import MAX_CASES, Case, distinct_phantoms
from deepvct.engine.trial.files import trial_text
from deepvct.engine.trial.idle import idle_settings
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.subjects import Subject, find_subjects

_MARKER = "data-set.json"
_PRESENTATION_VERSION = 1
"""Raise it whenever the same settings would give other images, so that no data set mixes the two."""
_FINDING_COLUMNS = ("case", "patient", "side", "view", "lesion", "kind", "shape", "radius_mm")
_BOX_COLUMNS = ("plane", "row", "column", "height", "width", "first_plane", "planes")


def generate(
    trial: Trial,
    out: str | Path,
    count: int | None = None,
    format: str = "png",
    phantoms: bool = False,
    cases: Sequence[str] = (),
    workers: int | None = None,
    device: str = "auto",
    listener: Listener = ignore,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Write patients' images as a clinic would show them, with their truth; or go on from where that stopped.

    Parameters
    ----------
    trial
        Each of its arms gives one image of each patient. Its task and models play no part.
    out
        A new or empty folder, or that of a data set with the same settings.
    count
        How many of its test patients to write, from the first. By default it is ``cohort.test``.
    format
        ``"png"``, ``"dicom"`` or ``"nifti"``.
    phantoms
        Whether to write each image's label volume too.
    cases
        The names of patients to write in place of the first ``count``, such as ``["test-0007"]``.
    workers, device, listener, scheduler
        As for `run`.

    Returns
    -------
    dict
        The ``folder``, its numbers of ``patients``, ``images`` and ``lesions``, and ``remarks``.

    Examples
    --------
    >>> from deepvct import engine
    >>> quick = {"phantom.voxel_mm": 2, "system.detector.binning": 8, "physics.photons": 10_000}
    >>> generate(engine.load_trial("population", changes=quick), "data", count=1, workers=1)["images"]
    4
    """
    folder, format = Path(out).absolute(), format.lower()
    chosen = choose_device("auto" if scheduler and device == "cuda" else device)
    as_given, (trial, subjects) = trial_text(trial), _as_data_set(trial, count, cases)
    _check(trial, format)
    planned = plan_trial(trial, subjects, workers, chosen)
    if scheduler:
        connect(scheduler).close()
    order = _open(trial, folder, format, phantoms)
    try:
        lock = FileLock(folder / RECORDS / "lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another process is writing {folder}. Wait for it, or choose another folder.") from None
    with lock:
        if not (folder / "trial.yaml").exists():
            write_text(folder / "trial.yaml", as_given)
        for part in ("", "images", "masks", "phantoms", RECORDS):
            remove_partials(folder / part)
        missing = {case: names for case in subjects if (names := order.missing(case))}
        disk_bytes = planned.disk_gb * 1e9 * len(missing) / len(subjects)
        require_room(0 if scheduler or not missing else planned.memory_gb * 1e9, disk_bytes, folder)
        if missing and not scheduler:
            compile_once(chosen, listener)
        progress = Progress(listener, "Imaging patients", len(subjects), len(subjects) - len(missing))
        errors: dict[str, str] = {}
        work = ((case, (order, case, names, device, subjects[case])) for case, names in missing.items())
        executor = Cluster(scheduler, folder) if scheduler else min(planned.workers, len(missing))
        for done, (case, error) in enumerate(run_tasks(write_patient, work, executor) if missing else (), 1):
            errors |= {case.name: error} if error else {}
            progress.advance()
            if len(errors) == done == FAILURES_THAT_STOP:
                break
        counts = _write_tables(folder)
    if errors:
        raise DeepVctError(
            f"{len(errors)} of {len(subjects)} patients failed. The tables in {folder} list the images that were made, "
            f"and running again retries the others. {min(errors)}: {errors[min(errors)]}"
        )
    return {"folder": str(out), **counts, "remarks": planned.remarks}


def image_breast(trial: Trial, case: str = "test-0000", device: str = "auto") -> list[ClinicalImage]:
    """Return the images that `generate` would write of one breast, at the trial's own settings, without its factors.

    Parameters
    ----------
    trial, device
        As for `generate`.
    case
        The patient's name.

    Returns
    -------
    list of ClinicalImage
        A mammogram; or planes, and perhaps a synthetic mammogram; or a CT volume. Each has its ``kind``, a ``volume``
        of (z, y, x) values of 12 bits or HU on a ``grid`` in mm, and a mask in ``marks`` for each finding.

    Examples
    --------
    >>> from deepvct import engine
    >>> quick = {"phantom.voxel_mm": 2, "system.detector.binning": 8, "physics.photons": 10_000}
    >>> [image.kind for image in image_breast(engine.load_trial("population", changes=quick))]
    ['mammogram']
    """
    trial, subjects = _as_data_set(trial, None, [case])
    ((patient, subject),) = subjects.items()
    return next(imaged(trial.seed, patient, [trial], choose_device(device), subject))[2]


def _as_data_set(trial: Trial, count: int | None, names: Sequence[str]) -> tuple[Trial, Mapping[Case, Subject | None]]:
    """Return the trial without its task and models, and the patients that are asked for."""
    if trial.task.has_own_phantom or (trial.cohort.files and trial.cohort.files.of == "images"):
        raise InputError("This trial has no breast phantoms to image. Start from the template population.")
    if count is not None and (names or not 1 <= count <= MAX_CASES):
        raise InputError(f"Give a count from 1 to {MAX_CASES:,}, or the names of patients, but not both.")
    problems = idle_settings(trial)
    is_own = isinstance(trial.task, DataSet)
    if problems := {key: text for key, text in problems.items() if is_own or "presentation" not in key + text}:
        raise SpecError("", problems)
    wanted = list(map(Case.named, names)) or [Case("test", index) for index in range(count or trial.cohort.test)]
    subjects: Mapping[Case, Subject | None] = dict.fromkeys(wanted)
    if trial.cohort.files:
        known = find_subjects(trial)
        wanted = wanted if names or count else [case for case in known if case.split == "test"]
        if absent := [case for case in wanted if case not in known]:
            raise InputError(f"The cohort's files have no {absent[0].name}. Ask for fewer, or for other patients.")
        subjects = {case: known[case] for case in wanted}
    return trial.model_copy(update={"task": DataSet(), "models": {}}), subjects


def _check(trial: Trial, format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"There is no format '{format}'. {suggest(format, FORMATS)}")
    arms = trial.arms().values()
    phantoms = [phantom for arm in arms for phantom in distinct_phantoms(arm.phantom)]
    if format != "nifti" and any(arm.system.is_ct for arm in arms):
        raise InputError(f"A CT volume is in HU, which {format} does not hold here. Choose the format nifti.")
    poses = {(arm.phantom.get("hanging"), str(arm.phantom["view"])) for arm in arms}
    if len(poses) > 1 and any(getattr(phantom, "places_by_view", False) for phantom in phantoms):
        raise InputError(
            "A lesion's at_mm, most_dense or middle placement refers to one view, so the views of a breast would show "
            "different lesions. Leave it out, or keep to one view."
        )


def _open(trial: Trial, folder: Path, format: str, with_phantoms: bool) -> Order:
    """Begin a data set in a folder, or find the same one there."""
    files = [subject.hashes() for subject in find_subjects(trial).values() if subject] if trial.cohort.files else []
    arms = [
        (name, sample_key(trial, arm, Case("test", 0)), arm.phantom, arm.presentation, arm.system.name)
        for name, arm in trial.arms().items()
    ]
    key = digest(_PRESENTATION_VERSION, format, arms, files)
    if not (folder / _MARKER).is_file():
        require_empty(folder)
        started = datetime.now().isoformat(timespec="seconds")
        write_json(folder / _MARKER, {"version": deepvct.__version__, "format": format, "key": key, "started": started})
    if (marker := read_json(folder / _MARKER)).get("key") != key:
        cause = "of other settings" if marker.get("format") == format else f"in the format {marker.get('format')}"
        raise InputError(
            f"{folder} holds a data set {cause}. Nothing was changed. "
            "Choose a new folder, or go on in that format with the trial.yaml that it holds."
        )
    (folder / RECORDS).mkdir(exist_ok=True)
    return Order(trial, folder, format, with_phantoms, key, datetime.fromisoformat(marker["started"]))


def _write_tables(folder: Path) -> dict[str, int]:
    """Write the tables of every finished image, those of earlier calls too, and return their counts."""
    import pandas as pd

    records = [read_json(path) for path in sorted((folder / RECORDS).glob("[!.]*.json"))]
    columns = {"cases": None, **dict.fromkeys(("boxes", "benign"), (*_FINDING_COLUMNS, *_BOX_COLUMNS))}
    tables = {name: pd.DataFrame([row for r in records for row in r[name]], columns=columns[name]) for name in columns}
    with publishing(folder) as staging:
        for name, table in tables.items():
            write_table(staging / f"{name}.csv", table)
    lesions = tables["boxes"].drop_duplicates(["patient", "side", "lesion"])
    patients = {row["patient"] for record in records for row in record["cases"]}
    return {"patients": len(patients), "images": len(tables["cases"]), "lesions": len(lesions)}
