"""The cells of a CSV file or of a workbook's sheets, as text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import read_bytes

MAX_BYTES = 200 * 10**6
TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = ",;\t| "
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_END = "\0"


@dataclass(frozen=True, eq=False)
class Sheet:
    """One way to split a file into cells: a workbook's sheet, or a text file with one of the possible separators."""

    name: str
    """The sheet's title, which is empty for a text file."""
    separator: str
    lines: Iterator[tuple[int, list[str]]]
    """Each row's cells, with the number of the line at which it begins."""


def read_sheets(path: Path) -> list[Sheet]:
    """Return a `Sheet` for each sheet of an .xlsx workbook, or for each possible separator of a text file."""
    content = read_bytes(path, MAX_BYTES)
    if content.startswith(_OLD_EXCEL):
        raise InputError(f"{path} is an Excel 97 workbook, or has a password. Save it as plain .xlsx or as CSV.")
    return _workbook(path, content) if content.startswith(b"PK\x03\x04") else _text(path, content)


def _text(path: Path, content: bytes) -> list[Sheet]:
    from charset_normalizer import from_bytes

    # With so small a sample, charset_normalizer takes the first encoding that fits and does not judge the table as
    # prose.
    decoded = from_bytes(content, 1, 1, 100.0, _ENCODINGS, preemptive_behaviour=False).best()
    if decoded is None or _END in (text := str(decoded)):
        raise InputError(
            f"{path} is no text in UTF-8, Windows-1252, or UTF-16 with its byte order mark. Save it as CSV in UTF-8."
        )
    return [Sheet("", separator, _lines(path, text, separator)) for separator in _SEPARATORS]


def _lines(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells. A sentinel line is appended, which only an unclosed quote can absorb."""
    stream = io.StringIO(f"{text}\n{_END}", newline=None)
    reader, number = csv.reader(stream, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a quote opens there, and is never closed")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number} cannot be read: {error}. Close or remove any quote there.") from None


def _workbook(path: Path, content: bytes) -> list[Sheet]:
    """Return a workbook's sheets. Formulas give the values that were saved with them, and are never evaluated."""
    import openpyxl

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} expands past the limit of {MAX_BYTES:,} bytes. Save its table alone, as CSV.")
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles and extensions that it skips.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            return [
                Sheet(sheet.title, ",", iter(_rows(sheet, archive.read(sheet._worksheet_path))))
                for sheet in book.worksheets
            ]
    except InputError:
        raise
    except Exception:  # openpyxl raises many kinds of error on a damaged file.
        raise InputError(f"{path} is no whole .xlsx workbook. Save it again as .xlsx, or as CSV.") from None


def _rows(sheet: Any, xml: bytes) -> list[tuple[int, list[str]]]:
    """Return each row's number and cells, repeating a vertically merged cell in every row that it spans.

    openpyxl's read-only mode does not list merged cells, so they are found in the sheet's XML.
    """
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()
    rows = {number: [_cell_text(cell) for cell in row] for number, row in enumerate(sheet.iter_rows(), 1) if row}
    for merged in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
        column, first, _, last = range_boundaries(merged.decode())
        for number in range(first + 1, min(last, first + len(rows)) + 1):
            if min(len(rows.get(first, ())), len(rows.get(number, ()))) >= column:
                rows[number][column - 1] = rows[first][column - 1]
    return list(rows.items())


def _cell_text(cell: Any) -> str:
    """Return a cell as text. Decimals cannot be mistaken for thousands, and a displayed % sign is kept."""
    if type(value := cell.value) not in (int, float):
        return "" if value is None else str(value)
    is_percent = "%" in cell.number_format and not any(escaped in cell.number_format for escaped in ('%"', "\\%"))
    text = f"{value * 100:.15g}" if is_percent else repr(value).removesuffix(".0")
    return text + ("0" if len(text.partition(".")[2]) == 3 and "e" not in text else "") + ("%" if is_percent else "")
