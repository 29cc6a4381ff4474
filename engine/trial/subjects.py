"""A cohort that is a folder: its files, their patients, and the split that keeps each patient together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.dicom import read_patient
from deepvct.engine.formats.images import content_hash, files_of, named_images
from deepvct.engine.formats.tables import Row, plain_name, read_table
from deepvct.engine.phantoms.label_tables import load_labels
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.trial.cohort import MAX_CASES, SPLITS, Case, Cohort, Files
from deepvct.engine.trial.spec import Trial

_PATIENT = ("group", "patient", "patient_id", "patientid")
_BY_NAME = "the file "
_VIEW = re.compile(r"(?<![a-z])([lr]?(cc|mlo|ml|lm)|left|right|[lr](?![a-z0-9])|(slice|plane|frame)[\W_]?\d+)(?![a-z])")
_SPLIT_NAMES = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


@dataclass(frozen=True)
class Subject:
    """The files of one case."""

    files: Files
    name: str
    group: str
    """A number in place of the patient's own identifier."""
    image: Path
    mask: Path | None
    outline: Path | None
    row: Row | None = None
    """Of the cohort's table."""

    def hashes(self) -> list[object]:
        """All that its sample is made from, and nothing of where that lies."""
        table = load_labels(self.files.labels) if self.files.of == "phantoms" else {}
        cells = {name: text for name, text in self.row.cells.items() if name not in _PATIENT} if self.row else {}
        held = [path and content_hash(path) for path in (self.image, self.mask, self.outline)]
        return [self.files.of, self.files.spacing_mm, sorted(table.items()), self.name, self.group, *held, cells]


def patient_of(row: Row) -> str | None:
    """Refuses a row that leaves a column of patients empty."""
    if (column := next((name for name in _PATIENT if name in row.cells), None)) is None:
        return None
    if (patient := row.text(column)) is None:
        raise InputError(f"{row.place} has no {column}. Fill it in, so that a patient's cases stay together.")
    return patient.casefold()


def find_subjects(trial: Trial) -> dict[Case, Subject | None]:
    """Every case of a cohort. One whose phantom is grown has no subject."""
    cohort, seed = trial.cohort, trial.seed
    if (files := cohort.files) is None:
        return dict.fromkeys(cohort.cases())
    folder, is_images = Path(files.folder), files.of == "images"
    needs_masks = is_images and (not trial.task.IS_STUDY or study_of(trial.task).needs_masks)
    images = named_images(folder / "images" if is_images and (needs_masks or (folder / "images").is_dir()) else folder)
    if not 0 < len(images) <= MAX_CASES:
        raise InputError(f"{folder} holds {len(images):,} {files.of}, but a cohort needs 1 to {MAX_CASES:,}.")
    masks = _paired(images, folder / "masks") if needs_masks or (is_images and (folder / "masks").is_dir()) else {}
    outlines = _paired(images, folder / "outlines") if is_images and (folder / "outlines").is_dir() else {}
    rows = _read_rows(folder / files.table, images, is_named=files.table != Files().table)
    patients, given = _read_groups(rows, must_group=not trial.task.IS_STUDY)
    for name, path in images.items():
        patients[name] = patients.get(name) or read_patient(files_of(path)) or f"{_BY_NAME}{_without_view(name)}"
    numbers = {patient: k for k, patient in enumerate(dict.fromkeys(patients[name] for name in images))}
    splits = _given_splits(given, patients, folder) if given else _drawn_splits(list(numbers), cohort, seed, folder)
    found: dict[Case, Subject | None] = {}
    for split in SPLITS:
        for index, name in enumerate(name for name in images if splits[patients[name]] == split):
            group = f"group-{numbers[patients[name]]:04}"
            held = (images[name], masks.get(name), outlines.get(name), rows.get(name))
            found[Case(split, index)] = Subject(files, name, group, *held)
    first = sum(case.split == "train" for case in found)
    return found | dict.fromkeys(Case("train", first + index) for index in range(files.grown))


def _without_view(name: str) -> str:
    """What is left of a file's name without its side, its view and its slice: p7_LCC and p7_RMLO are one patient."""
    return plain_name(_VIEW.sub("", name.casefold())) or name


def _paired(images: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    found = named_images(folder)
    if missing := [name for name in images if name not in found]:
        raise InputError(
            f"{folder} has no file for {len(missing)} of the images, such as '{missing[0]}'. "
            "Add each under its image's name, or remove those images."
        )
    return found


def _read_rows(path: Path, images: Mapping[str, Path], is_named: bool) -> dict[str, Row]:
    """A row for each image, or none at all. The column of names is ``case`` or ``file``."""
    if not (is_named or path.is_file()):
        return {}
    names, rows = {file.name: name for name, file in images.items()} | {name: name for name in images}, {}
    for row in read_table(path, [("case", "file")]):
        text = row.cells.get("case") or row.cells.get("file", "")
        if (name := names.get(text)) is None or name in rows:
            cause = "stands twice. Remove one." if name else f"has no file. {suggest(text, list(images)[:9])}"
            raise InputError(f"{row.place}: the case '{text}' {cause}")
        rows[name] = row
    if missing := [name for name in images if name not in rows]:
        raise InputError(f"{path} has no row for '{missing[0]}'. Add it, or remove the file.")
    return rows


def _read_groups(rows: Mapping[str, Row], must_group: bool) -> tuple[dict[str, str], dict[str, str]]:
    """The patient and the split of each case, as far as the table gives them."""
    patients, splits = {}, {}
    for name, row in rows.items():
        if patient := patient_of(row):
            patients[name] = patient
        elif must_group and "split" not in row.cells:
            raise InputError(f"{row.place} has no value under group, patient or split. Add one of those columns.")
        if (split := row.text("split")) is not None:
            splits[name] = _SPLIT_NAMES.get(split.lower(), split.lower())
            if splits[name] not in SPLITS:
                raise InputError(f"{row.place}: '{split}' is no split. {suggest(split, SPLITS)}")
    if splits and (missing := [name for name in rows if name not in splits]):
        raise InputError(f"{rows[missing[0]].place} has no split for '{missing[0]}'. Add it, or remove the column.")
    return patients, splits


def _given_splits(given: Mapping[str, str], patients: Mapping[str, str], folder: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for name, split in given.items():
        if splits.setdefault(patients[name], split) != split:
            raise InputError(
                f"In {folder / 'cases.csv'}, '{name}' is a {split} case, but its patient also has a "
                f"{splits[patients[name]]} case. Keep each patient in one split."
            )
    return splits


def _drawn_splits(patients: list[str], cohort: Cohort, seed: int, folder: Path) -> dict[str, str]:
    """In the proportions of the cohort's counts, with at least one patient in each split that is asked for."""
    shares = np.array([getattr(cohort, split) for split in SPLITS])
    counts = (shares > 0).astype(int)
    if len(patients) < counts.sum():
        raise InputError(
            f"{folder} holds {len(patients)} patients or phantoms, too few for {counts.sum()} splits. "
            "Add more, or set cohort.train and cohort.validation to 0 to test on all."
        )
    for _ in range(len(patients) - counts.sum()):
        counts[np.argmax(shares / shares.sum() * len(patients) - counts)] += 1
    return dict(zip(patients, np.random.default_rng(seed).permutation(np.repeat(SPLITS, counts)).tolist(), strict=True))
