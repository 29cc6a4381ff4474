"""A cohort's table: each case's row, patient and split."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.files import contents
from deepvct.engine.formats.names import folded
from deepvct.engine.formats.patients import patient_column, patients_of
from deepvct.engine.formats.sheets import TABLE_ENDINGS
from deepvct.engine.formats.tables import CASE, Row, read_table
from deepvct.engine.trial.cohort import SPLITS, Files

_SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_SPLIT_NAMES = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


@dataclass(frozen=True, eq=False)
class CaseTable:
    """Each mapping is by the case's name. It is empty where the table, or its column, is absent."""

    rows: Mapping[str, Row] = field(default_factory=dict)
    patients: Mapping[str, str] = field(default_factory=dict)
    splits: Mapping[str, str] = field(default_factory=dict)
    patient_column: str | None = None
    remarks: tuple[str, ...] = ()


def read_case_table(files: Files, cases: Collection[str], must_group: bool) -> CaseTable:
    """Every case needs a row. With ``must_group`` a table must give patients or splits, or it would do nothing."""
    if (path := _find(files)) is None:
        if files.patient:
            raise InputError(f"cohort.files.patient names a column, but {files.folder} has no table. Add cases.csv.")
        return CaseTable()
    table = read_table(path, [CASE])
    rows, others = table.by_case(cases)
    if missing := [name for name in cases if name not in rows]:
        hint = f" Line {others[0].line} has '{others[0].case}', which has no file." if others else ""
        raise InputError(f"{path} has no row for '{missing[0]}'.{hint} Add or mend the row, or remove the file.")
    column, splits = patient_column(list(rows.values()), files.patient), _splits(rows)
    if must_group and not (column or splits or files.patient):
        raise InputError(
            f"{path} has no value under group, patient or split. Add one of those columns, or name the "
            "patients' with cohort.files.patient; none says that each case is one."
        )
    if column or files.patient:
        patients = dict(zip(rows, patients_of(list(rows.values()), column) if column else rows, strict=True))
    else:
        patients = {}
    remarks = table.remarks + table.left_out(others, "no file of that name, or a repeat")
    return CaseTable(rows, patients, splits, column, tuple(remarks))


def _find(files: Files) -> Path | None:
    """The table that is named; or else cases, in any letter case and format. No other is passed over in silence."""
    folder, is_named = Path(files.folder), files.table != Files().table
    if (folder / files.table).is_file():
        return folder / files.table
    tables = [path for path in contents(folder) if path.suffix.lower() in TABLE_ENDINGS and path.name[0] not in ".~"]
    if is_named:
        return next((path for path in tables if folded(path.name) == folded(files.table)), folder / files.table)
    fits = [path for path in tables if folded(path.name).partition(".")[0] == "cases"]
    if len(fits) == 1:
        return fits[0]
    if likely := fits or list(filter(_groups_cases, tables)):
        raise InputError(
            f"{folder} holds {' and '.join(path.name for path in likely)}, which may give the cases' patients or "
            "splits. Name the table with cohort.files.table, or move it out of the folder."
        )
    return None


def _groups_cases(path: Path) -> bool:
    try:
        table = read_table(path, [CASE])
    except InputError:
        return False
    return "split" in table.columns or patient_column(table.rows) is not None


def _splits(rows: Mapping[str, Row]) -> dict[str, str]:
    for column in _SPLIT_COLUMNS:
        written = {name: folded(text) for name, row in rows.items() if (text := row.text(column))}
        splits = {name: _SPLIT_NAMES.get(text, text) for name, text in written.items()}
        if not splits or (column != "split" and not set(splits.values()) & set(SPLITS)):
            continue
        for name, row in rows.items():
            if name not in splits:
                raise InputError(f"{row.place} has no split for '{name}'. Add it, or remove the column.")
            if splits[name] not in SPLITS:
                raise InputError(f"{row.place}: '{written[name]}' is no split. {suggest(written[name], SPLITS)}")
        return splits
    return {}
