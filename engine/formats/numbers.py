"""How the numbers in a table's column are written. That is decided for the whole column, never for one cell."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_TIDY = str.maketrans("−–", "--", " \u00a0\u2009\u202f'’")
_PLAIN, _WIDE = re.compile(r"-?\d+(\.\d+)?"), re.compile("[\\uff01-\\uff5e]")
_SPACED = re.compile(r"[-+−–]?\s*\d{1,3}([\s'’]\d{3})+([.,]\d*)?\s*%?|[-+−–]?\s*[^\s'’]+\s*%?")


def _cell(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?m)^[-+]?(?:{pattern})(?:[eE][-+]?\d+)?%?$")


_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS = {mark: re.compile(rf"(?m)^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}%?$") for mark in ".,"}
_WITH_DECIMAL_MARK = {mark: _cell(rf"\d*[{mark}]\d+|\d+[{mark}]") for mark in ".,"}
_GROUPED = {
    mark: re.compile(rf"(?m)^[-+]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?%?$")
    for mark, other in _OTHER_MARK.items()
}
"""By the decimal mark, which is the one that does not group the thousands."""
_HUNDREDS, _PERCENT = _cell(r"[1-9]\d\d"), re.compile(r"(?m)^[-+]?[\d.,]+%$")
_NOT_ZERO_OR_PERCENT = _cell(r"[0.,]*[1-9][\d.,]*(?![\d.,]*%)")


@dataclass(frozen=True)
class NumberFormat:
    decimal_mark: str | None
    """None where no cell needs it decided, as in a column of 0.5 and 0,75."""
    is_percent: bool
    """Whether the heading says so."""
    doubt: tuple[str, str] | None = None
    """A cell that makes the column ambiguous, and why."""

    def parse(self, cell: str) -> float:
        """A percentage gives its hundredth. Raises ValueError for what is no number."""
        if self.decimal_mark != "," and not self.is_percent and _PLAIN.fullmatch(cell):
            return float(cell)
        text = unicodedata.normalize("NFKC", cell).translate(_TIDY) if _WIDE.search(cell) else cell.translate(_TIDY)
        if "_" in text or (text != cell and not _SPACED.fullmatch(cell)):
            raise ValueError(cell)
        for mark, other in _OTHER_MARK.items():
            if other in text and _GROUPED[mark].match(text) and (self.decimal_mark == mark or not _is_ambiguous(text)):
                text = text.replace(other, "")
                break
        value = float(text.removesuffix("%").replace(",", "."))
        return value / 100 if self.is_percent or text.endswith("%") else value


def is_number(cell: str) -> bool:
    try:
        NumberFormat(None, False).parse(cell)
    except ValueError:
        return False
    return True


def number_formats(
    columns: Mapping[str, Sequence[str]], headings: Mapping[str, str], separator: str
) -> dict[str, NumberFormat]:
    """Each column's format. 1,234 is settled by the column's other cells, or else by the other columns."""
    texts = {name: "\n".join(cells).translate(_TIDY) for name, cells in columns.items()}
    marks = {name: _decimal_marks(text) for name, text in texts.items()}
    in_table = set().union(*marks.values())
    formats = {}
    for name, text in texts.items():
        is_percent, mark, doubt = bool(re.search(r"%|percent|\bpct\b|_pct", headings[name].lower())), None, None
        ambiguous = _AMBIGUOUS["."].search(text) or _AMBIGUOUS[","].search(text)
        if ambiguous and (mark := _settled_mark(text, marks[name], in_table, separator)) is None:
            doubt = (ambiguous[0], "could be a decimal or be in thousands. Save the table as .xlsx, which tells which")
        if not is_percent and _PERCENT.search(text) and (bare := _NOT_ZERO_OR_PERCENT.search(text)):
            doubt = (bare[0], "has no % sign, though others there have one. Give the sign to all or to none")
        formats[name] = NumberFormat(mark, is_percent, doubt)
    return formats


def same_cell(cell: str, tidied: str) -> bool:
    """Whether a cell is the one that a `NumberFormat` doubts."""
    return cell.translate(_TIDY) == tidied


def _is_ambiguous(text: str) -> bool:
    return any(pattern.match(text) for pattern in _AMBIGUOUS.values())


def _decimal_marks(text: str) -> set[str]:
    """The marks that some cell can only be read with."""
    return {
        mark
        for mark in ".,"
        for pattern, needed in ((_WITH_DECIMAL_MARK[mark], mark), (_GROUPED[mark], _OTHER_MARK[mark]))
        if needed in text and any(not _is_ambiguous(cell[0]) for cell in pattern.finditer(text))
    }


def _settled_mark(text: str, in_column: set[str], in_table: set[str], separator: str) -> str | None:
    seen = [mark for mark, pattern in _AMBIGUOUS.items() if pattern.search(text)]
    if in_column:
        return next(iter(in_column)) if len(in_column) == 1 else None
    if seen == ["."] and separator == ",":
        # Another column's 3,5 may be a list, so alone it does not turn a point into a thousands separator.
        return None if in_table == {","} else "."
    if len(in_table) == 1:
        return next(iter(in_table))
    if len(seen) > 1 or _HUNDREDS.search(text):
        return None
    return seen[0] if seen == ["."] or separator == ";" else None
