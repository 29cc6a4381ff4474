"""Tables as spreadsheets save them, and as spreadsheets can safely open them."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import read_text, replacing

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 200 * 10**6
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_MISSING = ("", "na", "n/a", "#n/a", "#nv", "#div/0!", "#value!", "nan", "null", "none", "-")


def plain_name(text: str) -> str:
    """A name without its letter case, and with underscores for its spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


@dataclass(frozen=True)
class Row:
    place: str
    """The file and the line, for messages."""
    cells: dict[str, str]
    """By `plain_name`."""

    def text(self, column: str) -> str | None:
        cell = self.cells.get(plain_name(column), "")
        return None if cell.casefold() in _MISSING else cell

    def number(self, column: str) -> float | None:
        """A decimal comma counts as a point, and a percentage as its hundredth."""
        if (cell := self.text(column)) is None:
            return None
        try:
            return float(cell.replace(",", ".").replace("−", "-").removesuffix("%")) / (100 if cell[-1] == "%" else 1)
        except ValueError:
            raise InputError(f"{self.place}: '{cell}' under {column} is not a number. Write it like 1.25.") from None


def read_table(path: Path, required: Sequence[str | tuple[str, ...]]) -> list[Row]:
    """The rows under the first line that names all ``required`` columns, with any separator and letter case.

    Of a tuple of names, one is enough.
    """
    text = read_text(path, MAX_BYTES)
    choices = [(each,) if isinstance(each, str) else each for each in required]
    try:
        for separator in _SEPARATORS:
            lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            for _, line in zip(range(_HEADER_WITHIN), lines, strict=False):
                header = [plain_name(cell) for cell in line]
                if all(any(plain_name(name) in header for name in names) for names in choices):
                    return _rows(path, header, lines)
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Save it as CSV.") from None
    wanted = ", ".join(" or ".join(names) for names in choices)
    raise InputError(f"{path} has no header line with the columns {wanted}. Add one, or check the names.")


def _rows(path: Path, header: list[str], lines: Any) -> list[Row]:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns named '{twice[0]}'. Rename one.")
    rows = []
    for line in lines:
        cells, place = [cell.strip() for cell in line], f"{path}, line {lines.line_num}"
        is_comment = cells and cells[0].startswith("#") and cells[0].casefold() not in _MISSING
        if not any(cells) or is_comment or [plain_name(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{place} has more cells than the header. Quote a value that holds the separator.")
        rows.append(Row(place, dict(zip(header, cells, strict=False))))
    return rows


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """An undefined number is an empty cell. Text that a spreadsheet would run as a formula gets a leading quote."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell

    with replacing(path) as partial:
        table.map(inert).rename(columns=inert).to_csv(partial, index=False, lineterminator="\n")


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?", text)
