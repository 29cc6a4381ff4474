"""The one way to find whose each row of a table is, or each file."""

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
"""In the order in which they are preferred."""
_SOMEBODY = r"(patient(in|e|en|s)?|paciente|subjects?|subj|participant|person|individual|donor|volunteer|empi)"
_A_PERSON = re.compile(rf"(\w+_)?{_SOMEBODY}({_NUMBER})|{_SOMEBODY}|(anon|hospital|record|nhs){_NUMBER}")
_A_VISIT = re.compile(rf"(case|file|file_?name|study|exam|visit|accession|acc)(_?instance)?({_NUMBER})?|id|name|pat|pt")
_VIEW = re.compile(r"(?<![a-z])([lr]?(cc|mlo|ml|lm)|left|right|[lr](?![a-z0-9])|(slice|plane|frame)[\W_]?\d+)(?![a-z])")
_REPEAT = re.compile(r"(\d.*(?<![a-z])[lr]?(?:cc|mlo|ml|lm))[\W_]?\d$")
_MOST_ROWS_A_VISIT = 12
"""On average. A column of fewer, larger groups is rather a site or a time point."""


def patient_column(rows: Sequence[Row], named: str | None = None, taken: Collection[str] = ()) -> str | None:
    """The column that tells the patients apart, or None where each row stands alone.

    Parameters
    ----------
    named
        The user's own choice. ``"none"`` says that each row is a patient.
    taken
        Columns that are in use for something else.

    A column that only may be the patients' is asked about, if its values repeat.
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
        if fits := [name for name in free if pattern.fullmatch(name)]:
            if len({_grouping(rows, name) for name in fits}) > 1:
                raise InputError(f"In {columns.source}, {' and '.join(fits)} group the rows differently. {remedy}")
            if fits != ["group"] or not _likely(rows, free, within="group"):
                return fits[0]
    if likely := _likely(rows, free):
        raise InputError(f"In {columns.source}, the column {likely} repeats its values, as patients do. {remedy}")
    return None


def patients_of(rows: Sequence[Row], column: str) -> list[str]:
    """What is equal for the rows of one patient, however the name is typed."""
    names = [row.text(column) for row in rows]
    if None in names:
        place = rows[names.index(None)].place
        raise InputError(f"{place} has no {column}. Fill it in, so that a patient's cases stay together.")
    return [folded(str(name)) for name in names]


def patient_of_file(name: str, path: Path) -> str:
    """By its DICOM header; or else by its name without side, view and slice, so that p7_LCC and p7_MLO_2 are one."""
    unrepeated = _REPEAT.sub(r"\1", folded(name))
    return read_patient(files_of(path)) or f"the file {plain_name(_VIEW.sub('', unrepeated)) or name}"


def _grouping(rows: Sequence[Row], column: str) -> tuple[int, ...]:
    numbers: dict[object, int] = {}
    return tuple(numbers.setdefault(folded(row.text(column) or "") or row, len(numbers)) for row in rows)


def _likely(rows: Sequence[Row], columns: Sequence[str], within: str | None = None) -> str | None:
    """A column of patients, perhaps, whose values repeat. One whose groups lie ``within`` another's does no harm."""
    outer = _grouping(rows, within) if within else range(len(rows))
    for name in (name for name in columns if _A_PERSON.fullmatch(name) or _A_VISIT.fullmatch(name)):
        count = len(set(groups := _grouping(rows, name)))
        is_likely = count > 1 and (_A_PERSON.fullmatch(name) or count * _MOST_ROWS_A_VISIT >= len(rows))
        if is_likely and len(set(zip(groups, outer, strict=True))) > count:
            return name
    return None
