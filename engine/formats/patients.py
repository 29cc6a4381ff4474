"""Identifying the patient of a table row or of a file, in the same way for every command."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.dicom import read_patient
from deepvct.engine.formats.images import files_of
from deepvct.engine.formats.names import folded, plain_name
from deepvct.engine.formats.tables import Row

_PERSON = r"(anon_?)?(patient|subject|participant|person|woman)"
_NUMBER = r"_?(id|uid|no|nr|num|number|code|key|identifier|anon)"
_NAMES = (
    re.compile(rf"{_PERSON}({_NUMBER})?|(pat|pt|subj){_NUMBER}|pid|mrn"),
    re.compile(rf"{_PERSON}s?_?(s_)?name"),
    re.compile("group"),
)
"""Patterns for the name of the patient column, in order of preference."""
_SOMEBODY = r"(patient(in|e|en|s)?|paciente|subjects?|subj|participant|person|individual|donor|volunteer|empi)"
_A_PERSON = re.compile(rf"(\w+_)?{_SOMEBODY}({_NUMBER})|{_SOMEBODY}|(anon|hospital|record|nhs){_NUMBER}")
_A_VISIT = re.compile(rf"(case|file|file_?name|study|exam|visit|accession|acc)(_?instance)?({_NUMBER})?|id|name|pat|pt")
_VIEW = re.compile(r"(?<![a-z])([lr]?(cc|mlo|ml|lm)|left|right|[lr](?![a-z0-9])|(slice|plane|frame)[\W_]?\d+)(?![a-z])")
_REPEAT = re.compile(r"(\d.*(?<![a-z])[lr]?(?:cc|mlo|ml|lm))[\W_]?\d$")
_MOST_ROWS_A_VISIT = 12
"""The limit on a visit's mean number of rows. Fewer, larger groups are more likely to be sites or time points."""


def patient_column(rows: Sequence[Row], named: str | None = None, taken: Collection[str] = ()) -> str | None:
    """Return the key of the column that identifies patients, or None if each row is a separate patient.

    If a column only might identify patients and its values repeat, an `InputError` asks the user to choose.

    Parameters
    ----------
    named
        The column that the user chose. ``"none"`` means that each row is a patient.
    taken
        Columns that are in use for something else.
    """
    if not rows or (named and plain_name(named) == "none"):
        return None
    columns, used = rows[0].columns, {rows[0].columns.key(name) for name in taken}
    if named:
        if named not in columns:
            raise InputError(f"{columns.source} has no column '{named}'. {suggest(named, columns.formats)}")
        return columns.key(named)
    free = [name for name in columns.formats if name not in used]
    remedy = "Name the patients' column with --patient or cohort.files.patient, or give none if each row is a patient."
    for pattern in _NAMES:
        if matches := [name for name in free if pattern.fullmatch(name)]:
            if len({_grouping(rows, name) for name in matches}) > 1:
                raise InputError(f"In {columns.source}, {' and '.join(matches)} group the rows differently. {remedy}")
            if matches != ["group"] or not _likely(rows, free, within="group"):
                return matches[0]
    if likely := _likely(rows, free):
        raise InputError(f"In {columns.source}, the column {likely} repeats its values, as patients do. {remedy}")
    return None


def patients_of(rows: Sequence[Row], column: str) -> list[str]:
    """Return a key for each row that is the same for all rows of one patient, however the name is typed."""
    names = [row.text(column) for row in rows]
    if None in names:
        place = rows[names.index(None)].place
        raise InputError(f"{place} has no {column}. Fill it in, so that a patient's cases stay together.")
    return [folded(str(name)) for name in names]


def patient_of_file(name: str, path: Path) -> str:
    """Return a key for a file's patient, from its DICOM header or else from its name.

    The side, view and slice are removed from the name, so that p7_LCC and p7_MLO_2 belong to one patient.
    """
    unrepeated = _REPEAT.sub(r"\1", folded(name))
    return read_patient(files_of(path)) or f"the file {plain_name(_VIEW.sub('', unrepeated)) or name}"


def _grouping(rows: Sequence[Row], column: str) -> tuple[int, ...]:
    numbers: dict[object, int] = {}
    return tuple(numbers.setdefault(folded(row.text(column) or "") or row, len(numbers)) for row in rows)


def _likely(rows: Sequence[Row], columns: Sequence[str], within: str | None = None) -> str | None:
    """Return a column that may identify patients and has repeated values, or None.

    A column whose groups each lie inside one group of the column ``within`` is harmless, and is skipped.
    """
    outer = _grouping(rows, within) if within else range(len(rows))
    for name in (name for name in columns if _A_PERSON.fullmatch(name) or _A_VISIT.fullmatch(name)):
        count = len(set(groups := _grouping(rows, name)))
        is_likely = count > 1 and (_A_PERSON.fullmatch(name) or count * _MOST_ROWS_A_VISIT >= len(rows))
        if is_likely and len(set(zip(groups, outer, strict=True))) > count:
            return name
    return None
