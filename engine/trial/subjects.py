"""A cohort that is a folder: its files, their patients, and the split that keeps each patient together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import content_hash, named_images
from deepvct.engine.formats.masks import MaskSet, require_labels
from deepvct.engine.formats.names import match_cases
from deepvct.engine.formats.patients import patient_of_file
from deepvct.engine.formats.tables import Row
from deepvct.engine.phantoms.label_tables import load_labels
from deepvct.engine.trial.case_table import CaseTable, read_case_table
from deepvct.engine.trial.cohort import MAX_CASES, SPLITS, Case, Cohort, Files
from deepvct.engine.trial.spec import Trial

_READER_VERSION = 2
"""It rises when the same files would give another sample."""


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
    """Of the cohort's table, without its patient."""
    remarks: tuple[str, ...] = ()
    """On the cohort's table and its patients."""

    def hashes(self) -> list[object]:
        """Return everything that determines the subject's sample, with content hashes in place of file paths."""
        table = load_labels(self.files.labels) if self.files.of == "phantoms" else {}
        cells = self.row.cells if self.row else {}
        file_hashes = [path and content_hash(path) for path in (self.image, self.mask, self.outline)]
        settings = self.files.model_dump(include={"of", "spacing_mm", "label", "breast"}, exclude_none=True)
        return [_READER_VERSION, settings, sorted(table.items()), self.name, self.group, *file_hashes, cells]


def find_subjects(trial: Trial) -> dict[Case, Subject | None]:
    """Map every case of a cohort to its subject, or to None if its phantom is grown."""
    cohort, seed = trial.cohort, trial.seed
    if (files := cohort.files) is None:
        return dict.fromkeys(cohort.cases())
    folder, is_images = Path(files.folder), files.of == "images"
    needs_masks = is_images and trial.task.needs_masks
    images = named_images(folder / "images" if is_images and (needs_masks or (folder / "images").is_dir()) else folder)
    if not 0 < len(images) <= MAX_CASES:
        raise InputError(f"{folder} holds {len(images):,} {files.of}, but a cohort needs 1 to {MAX_CASES:,}.")
    masks = _paired(images, folder / "masks") if needs_masks or (is_images and (folder / "masks").is_dir()) else {}
    outlines = _paired(images, folder / "outlines") if is_images and (folder / "outlines").is_dir() else {}
    if files.label and (not masks or not trial.task.output.is_binary):
        raise InputError("cohort.files.label has no effect, since no mask of one thing is read. Leave it out.")
    if files.label:
        require_labels(MaskSet(masks.values(), files.label))
    table = read_case_table(files, images, must_group=trial.task.WHOLE_VOLUME)
    patients = dict(table.patients)
    for name, path in images.items():
        patients[name] = patients.get(name) or patient_of_file(name, path)
    numbers = {patient: k for k, patient in enumerate(dict.fromkeys(patients[name] for name in images))}
    splits = _given_splits(table, patients) if table.splits else _drawn_splits(list(numbers), cohort, seed, folder)
    source = f"the column {table.patient_column}" if table.patient_column else "their names or headers"
    said = f"By {source}, the {len(images)} files are of {len(numbers)} patients, who are each kept in one split."
    remarks = (*table.remarks, said) if files.of == "images" or len(numbers) < len(images) else table.remarks
    subjects: dict[Case, Subject | None] = {}
    for split in SPLITS:
        for index, name in enumerate(name for name in images if splits[patients[name]] == split):
            group = f"group-{numbers[patients[name]]:04}"
            subject_fields = (images[name], masks.get(name), outlines.get(name), _anonymous(table, name), remarks)
            subjects[Case(split, index)] = Subject(files, name, group, *subject_fields)
    first = sum(case.split == "train" for case in subjects)
    return subjects | dict.fromkeys(Case("train", first + index) for index in range(files.grown))


def _paired(images: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    files = named_images(folder)
    file_by_case = {case: files[name] for name, case in reversed(match_cases(files, images).items())}
    if missing := [name for name in images if name not in file_by_case]:
        raise InputError(
            f"{folder} has no file for {len(missing)} of the images, such as '{missing[0]}'. "
            "Add each under its image's name, or remove those images."
        )
    return file_by_case


def _anonymous(table: CaseTable, name: str) -> Row | None:
    if (row := table.rows.get(name)) is None:
        return None
    return replace(row, cells={column: cell for column, cell in row.cells.items() if column != table.patient_column})


def _given_splits(table: CaseTable, patients: Mapping[str, str]) -> dict[str, str]:
    splits: dict[str, str] = {}
    for name, split in table.splits.items():
        if splits.setdefault(patients[name], split) != split:
            raise InputError(
                f"{table.rows[name].place}: '{name}' is a {split} case, but its patient also has a "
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
