"""Reading tables as spreadsheets save them, and writing tables that spreadsheets can open safely."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import replacing
from deepvct.engine.formats.names import folded, match_cases, plain_name
from deepvct.engine.formats.numbers import NumberFormat, is_number, number_formats, same_cell
from deepvct.engine.formats.sheets import Sheet, read_sheets

if TYPE_CHECKING:
    import pandas as pd

CASE = ("case", "file", "case_id", "filename", "file_name")
"""The accepted names for the column that identifies each case."""
_HEADER_WITHIN = 50
_MISSING = frozenset(("", "na", "n/a", "n.a.", "<na>", "nan", "null"))
_SPREADSHEET_ERRORS = frozenset(("#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#wert!"))
PLACEHOLDERS = frozenset(("none", "-", "—", ".", "?"))
"""In a column of numbers these mean that a value is missing. In a column of classes each may be a class."""
_SUMMARY = re.compile(
    r"(grand )?(totals?|sum|summe|gesamt|mean|mittelwert|average|median|sd|std|stdev|count|min(imum)?|max(imum)?)\s*:?",
    re.IGNORECASE,
)
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$|[\s_]+(in )?(percent|pct|%)$", re.IGNORECASE)
_UNIT_CELL = re.compile(
    r"[(\[]\D[^()\[\]]*[)\]]|%|percent|[mcµu]m[23²³]?|ml|mgy|kvp?|mas|g/cm[3³]|years", re.IGNORECASE
)
_MOST_LISTED = 20

Required = Sequence[str | tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Columns:
    """The column names and number formats that all rows of a table share."""

    source: str
    formats: Mapping[str, NumberFormat]
    """The number format of each column, keyed by its `plain_name`."""
    aliases: Mapping[str, str]
    """The full name of each column, keyed by its name without the unit."""
    faults: Mapping[str, str]
    """The error message for each column that cannot be read at all. It is raised only if the column is used."""
    doubts: Mapping[str, str]
    """The error message for each column that cannot be read as numbers."""

    def key(self, column: str) -> str:
        """Return the key of a column in `Row.cells`. Raise `InputError` if the name is ambiguous."""
        name = column if column in self.formats else plain_name(column)
        if (name := self.aliases.get(name, name)) in self.faults:
            raise InputError(self.faults[name])
        return name

    def __contains__(self, column: str) -> bool:
        return (name := plain_name(column)) in self.formats or name in self.aliases


@dataclass(frozen=True, eq=False)
class Row:
    line: int
    cells: dict[str, str]
    """The text of each cell, keyed by its column's `plain_name`."""
    columns: Columns

    @property
    def place(self) -> str:
        """The file and the line, for messages."""
        return f"{self.columns.source}, line {self.line}"

    def category(self, column: str) -> str | None:
        """Return a cell as a class name, which may be one of the `PLACEHOLDERS`, or None if the value is missing."""
        cell = self.cells.get(self.columns.key(column), "")
        return None if (word := cell.casefold()) in _MISSING or word in _SPREADSHEET_ERRORS else cell

    def text(self, column: str) -> str | None:
        """Return a cell's text, or None if the value is missing or is one of the `PLACEHOLDERS`."""
        return None if (cell := self.category(column)) is None or folded(cell) in PLACEHOLDERS else cell

    def number(self, column: str) -> float | None:
        """Return a cell as a number in its column's format, or None if the value is missing.

        A percentage is divided by 100, even if only the heading has the % sign.
        """
        if (name := self.columns.key(column)) in self.columns.doubts:
            raise InputError(self.columns.doubts[name])
        if (cell := self.category(name)) is None:
            return None
        try:
            return self.columns.formats[name].parse(cell)
        except ValueError:
            if folded(cell) in PLACEHOLDERS:
                return None
            raise InputError(f"{self.place}: '{cell}' under {column} is not a number. Write it like 1.25.") from None

    def is_percent(self, column: str) -> bool:
        """Return whether the cell or its column's heading marks the value as a percentage."""
        name = self.columns.key(column)
        return self.columns.formats[name].is_percent or self.cells.get(name, "").endswith("%")

    @property
    def case(self) -> str:
        """The case's name, as it is written."""
        return next((cell for name in CASE if (cell := self.cells.get(self.columns.key(name)))), "")


@dataclass(frozen=True, eq=False)
class Table:
    columns: Columns
    rows: list[Row]
    remarks: list[str]
    """Remarks on the lines below the header that were left out, or that look like comments but were used."""

    def left_out(self, rows: Collection[Row], why: str) -> list[str]:
        """Return a list with one remark that these rows were left out and why, or an empty list if there are none."""
        return _left_out(self.columns.source, [row.line for row in rows], why)

    def by_case(self, cases: Iterable[str], rows: Sequence[Row] | None = None) -> tuple[dict[str, Row], list[Row]]:
        """Return the row of each case that has one, and the remaining rows.

        Conflicting rows for a case are rejected.
        """
        rows = self.rows if rows is None else rows
        written = [row.case for row in rows]
        matches, row_of_case, others = match_cases(written, cases), dict[str, Row](), []
        for row, text in zip(rows, written, strict=True):
            if (case := matches.get(text)) is None:
                others.append(row)
            elif (first := row_of_case.setdefault(case, row)) is not row:
                if first.cells != row.cells:
                    raise InputError(
                        f"{row.place}: the case '{case}' stands twice, first at line {first.line}. Remove one."
                    )
                others.append(row)
        return row_of_case, others


def read_table(path: Path, required: Required) -> Table:
    """Read a CSV file or an .xlsx workbook as a `Table`, whose header is the first line with all ``required`` columns.

    If an entry of ``required`` is a tuple of names, any one of them is enough.
    """
    choices = [{plain_name(name) for name in ((column,) if isinstance(column, str) else column)} for column in required]
    sheets = read_sheets(path)
    headers = {sheet: header for sheet in sheets if (header := _header(sheet, choices))}
    if not headers:
        wanted = ", ".join(column if isinstance(column, str) else " or ".join(column[:2]) for column in required)
        raise InputError(f"{path} has no header line with the columns {wanted}. Add one, or check the names.")
    if len(names := [f"'{sheet.name}'" for sheet in headers if sheet.name]) > 1:
        raise InputError(f"The sheets {' and '.join(names)} of {path} all fit. Save the one that is meant, alone.")
    # A space is the separator only if nothing else fits, because headings contain spaces.
    sheet = max(headers, key=lambda candidate: (candidate.separator != " ", len(headers[candidate])))
    return _table(f"{path}, sheet {sheet.name}" if sheet.name and len(sheets) > 1 else str(path), sheet, headers[sheet])


def _header(sheet: Sheet, choices: Sequence[set[str]]) -> list[str] | None:
    try:
        for _, cells in islice(sheet.lines, _HEADER_WITHIN):
            cells = [_unquoted(cell) for cell in cells]
            names = {plain_name(text) for cell in cells for text in (cell, _UNIT.sub("", cell))}
            is_other_separator = sheet.separator == " " and re.search(r"[,;\t|]", "".join(cells))
            if all(names & alternatives for alternatives in choices) and not is_other_separator:
                return cells[1:] if sheet.separator == " " and cells[0] == "#" else cells
    except InputError:
        pass  # With the wrong separator, a quote can seem unclosed.
    return None


def _table(source: str, sheet: Sheet, headings: list[str]) -> Table:
    lines, notes = _body(source, sheet, headings)
    units, first = [""] * len(headings), next(iter(lines), 0)
    if lines and all(_UNIT_CELL.fullmatch(cell) or cell in ("", "-") for cell in lines[first]):
        units = lines.pop(first)
        notes.append(first)
    summaries = _summaries(lines)
    lines = {number: cells for number, cells in lines.items() if number not in summaries}
    shared, columns = _columns(source, headings, units, lines, sheet.separator)
    records = zip(lines, zip(*columns.values(), strict=True), strict=True)
    rows = [Row(number, dict(zip(columns, cells, strict=True)), shared) for number, cells in records]
    remarks = _left_out(source, notes, "comments, units or repeated headers")
    remarks += _left_out(source, summaries, "totals or means")
    marked = [str(number) for number, cells in lines.items() if re.match(r"#(?!N/A)", cells[0])]
    if 0 < len(marked) < len(lines):
        listed = ", ".join(marked[:_MOST_LISTED])
        remarks.append(f"In {source}, rows that begin with # hold values, and were used: lines {listed}.")
    return Table(shared, rows, remarks)


def _columns(
    source: str, headings: list[str], units: list[str], lines: Mapping[int, list[str]], separator: str
) -> tuple[Columns, dict[str, Sequence[str]]]:
    """Return the table's `Columns`, and the cells of each named column."""
    names, columns, faults = [plain_name(heading) for heading in headings], dict[str, Sequence[str]](), {}
    by_column = zip(*lines.values(), strict=True) if lines else [()] * len(names)
    for name, cells in zip(names, by_column, strict=True):
        if name and columns.setdefault(name, cells) != cells:
            faults[name] = f"{source} has two columns named '{name}'. Rename one."
    titles = dict(zip(names, headings, strict=True))
    with_units = {name: f"{titles[name]} {unit}" for name, unit in zip(names, units, strict=True)}
    formats, doubts = number_formats(columns, with_units, separator), {}
    for name, doubt in ((name, number_format.doubt) for name, number_format in formats.items() if number_format.doubt):
        number, cell = next(
            pair
            for pair in zip(lines, columns[name], strict=True)
            if any(same_cell(part, doubt[0]) for part in pair[1].split("\n"))
        )
        doubts[name] = f"{source}, line {number}: '{cell}' under {titles[name]} {doubt[1]}."
    aliases: dict[str, str] = {}
    for name in columns:
        if (bare := plain_name(_UNIT.sub("", titles[name]))) not in columns and aliases.setdefault(bare, name) != name:
            faults[bare] = f"{source} has both {titles[aliases[bare]]} and {titles[name]}. Name one in full."
            aliases[bare] = bare
    return Columns(source, formats, aliases, faults, doubts), columns


def _body(source: str, sheet: Sheet, headings: list[str]) -> tuple[dict[int, list[str]], list[int]]:
    """Return each line's cells, one per heading, and the line numbers of comments and repeated headers."""
    lines, notes, width, has_numbers = dict[int, list[str]](), [], len(headings), False
    for number, written in sheet.lines:
        joined = "".join(written)
        cells = list(map(_unquoted if "'" in joined else str.strip, written))
        if not any(cells) or ("--" in joined and not joined.strip("-: ")):
            continue
        if cells == headings or _is_comment(cells):
            notes.append(number)
            continue
        if (
            len(cells) == width + 1
            and sheet.separator in " \t"
            and cells[0] == str(len(lines) + 1)
            and (has_numbers or not lines)
        ):
            cells, has_numbers = cells[1:], True  # R numbers the rows, in a column that has no heading.
        elif has_numbers:
            raise InputError(
                f"{source}, line {number} is not numbered like the rows above. Give each column a heading."
            )
        elif any(cells[width:]) and not sheet.name:
            raise InputError(
                f"{source}, line {number} has more cells than the header. Quote a value that holds the separator."
            )
        if not sheet.name and "\n" in joined and any(_holds_rows(cell, sheet.separator, width) for cell in cells):
            raise InputError(f"{source}, line {number}: a quote opens there, and takes in the next rows. Remove it.")
        lines[number] = cells[:width] + [""] * (width - len(cells))
    return lines, notes


def _unquoted(cell: str) -> str:
    """Return a cell without surrounding spaces, or the leading quote that stops a spreadsheet from evaluating it."""
    cell = cell.strip()
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _is_comment(cells: list[str]) -> bool:
    """Return whether a row is a comment. A row whose first cell is "#3" or "# 3" is data if it has other cells."""
    if not cells[0].startswith("#") or cells[0].casefold() in _SPREADSHEET_ERRORS:
        return False
    return not any(cells[1:]) or (cells[0].startswith(("# ", "##")) and not cells[0][2:].isdecimal())


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    inner = (line.split(separator) for line in cell.split("\n")[1:])
    return any(len(parts) >= width and any(map(is_number, parts)) for parts in inner)


def _summaries(lines: Mapping[int, list[str]]) -> set[int]:
    """Return the numbers of the lines that begin with a word such as Total. A word that repeats is a class instead."""
    first = {number: next(filter(None, cells), "") for number, cells in lines.items()}
    words = {number: cell.casefold() for number, cell in first.items() if _SUMMARY.fullmatch(cell)}
    counts = Counter(words.values())
    has_range = {"min", "max"} <= {word[:3] for word in counts}  # Alone, either may be a name.
    return {
        number for number, word in words.items() if counts[word] == 1 and (has_range or word[:3] not in ("min", "max"))
    }


def _left_out(source: str, lines: Collection[int], why: str) -> list[str]:
    if not lines:
        return []
    listed = ", ".join(map(str, sorted(lines)[:_MOST_LISTED])) + (" and more" if len(lines) > _MOST_LISTED else "")
    counted = "1 row was" if len(lines) == 1 else f"{len(lines):,} rows were"
    return [f"In {source}, {counted} left out ({why}): line{'s' if len(lines) > 1 else ''} {listed}."]


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Write a table as CSV. NaN becomes an empty cell, and text that would run as a formula gets a leading quote."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell

    with replacing(path) as partial:
        table.map(inert).rename(columns=inert).to_csv(partial, index=False, lineterminator="\n")


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?", text)
