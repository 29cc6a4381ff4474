"""Parsing numbers in tables. The decimal mark is decided for a whole column, never for a single cell."""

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
"""Patterns for numbers with thousands separators, keyed by the decimal mark, which is the other character."""
_HUNDREDS, _PERCENT = _cell(r"[1-9]\d\d"), re.compile(r"(?m)^[-+]?[\d.,]+%$")
_NOT_ZERO_OR_PERCENT = _cell(r"[0.,]*[1-9][\d.,]*(?![\d.,]*%)")


@dataclass(frozen=True)
class NumberFormat:
    decimal_mark: str | None
    """This is None if no cell depends on the choice, as in a column of 0.5 and 0,75."""
    is_percent: bool
    """Whether the heading marks the column as percentages."""
    doubt: tuple[str, str] | None = None
    """A cell that makes the column ambiguous, and the reason."""

    def parse(self, cell: str) -> float:
        """Return a cell's value, with a percentage divided by 100. Raise ValueError if it is not a number."""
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
    """Return whether a cell can be parsed as a number with either decimal mark."""
    try:
        NumberFormat(None, False).parse(cell)
    except ValueError:
        return False
    return True


def number_formats(
    columns: Mapping[str, Sequence[str]], headings: Mapping[str, str], separator: str
) -> dict[str, NumberFormat]:
    """Return the format of each column, by name.

    An ambiguous cell such as 1,234 is resolved by the column's other cells, or else by the other columns.
    """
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
    """Return whether a cell, once normalised, is the text ``tidied`` that `NumberFormat.doubt` quotes."""
    return cell.translate(_TIDY) == tidied


def _is_ambiguous(text: str) -> bool:
    return any(pattern.match(text) for pattern in _AMBIGUOUS.values())


def _decimal_marks(text: str) -> set[str]:
    """Return the decimal marks that at least one cell uses unambiguously."""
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
