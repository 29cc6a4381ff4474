"""The order of the planes in a folder, from the numbers in their names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError

_SIGNS = (r"(?:(?<![a-z\d])-)?", r"(?:(?<!\d)[-+])?")
_NUMBERS = [re.compile(sign + digits) for sign in _SIGNS for digits in (r"\d+", r"\d+(?:[.,]\d+)?")]
"""A hyphen or a point in a name may be part of a number or may separate two, so each interpretation is tried."""
_EVEN = 0.02


def in_plane_order(folder: Path, files: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """Return the files sorted by the numbers in their names, and any remarks.

    The numbers may be negative or have decimals. A gap in an otherwise even sequence is rejected.
    """
    readings = [numbers for pattern in _NUMBERS if (numbers := _varying(pattern, files)) is not None]
    if not readings:
        raise InputError(
            f"{folder} holds images whose names differ by more than a number, from {files[0].name} to "
            f"{files[-1].name}, so their order is not known. Keep the numbered planes alone in it."
        )
    numbers = min(readings, key=lambda reading: (not _is_even(reading), reading.shape[1]))
    order = np.lexsort(numbers.T[::-1]) if len(files) > 1 else [0]
    ordered = [files[k] for k in order]
    if _is_even(numbers):
        return ordered, []
    steps = np.diff(numbers[order, 0])
    if numbers.shape[1] > 1 and len(np.unique(numbers[:, 1:], axis=0)) < 0.75 * len(files):
        raise InputError(
            f"The names in {folder} hold two counts, from {ordered[0].name} to {ordered[-1].name}, as if of several "
            "volumes. Put each in a folder of its own."
        )
    if steps.min() > 0 and (is_least := np.isclose(steps, steps.min(), rtol=_EVEN)).mean() > 0.5:
        gap = int(np.argmin(is_least))
        raise InputError(
            f"In {folder}, a plane seems to be missing between {ordered[gap].name} and {ordered[gap + 1].name}, "
            "which would misplace all after it. Add it, or number the files evenly."
        )
    return ordered, ["The files' numbers are not evenly spaced. Check that none is missing."]


def _varying(pattern: re.Pattern[str], files: Sequence[Path]) -> np.ndarray | None:
    """Return the (files, numbers) that vary between names, or None if anything else varies or two names tie."""
    names = [path.stem.lower() for path in files]
    if len({pattern.sub("#", name) for name in names}) > 1:
        return None
    numbers = np.array([[float(number.replace(",", ".")) for number in pattern.findall(name)] for name in names])
    numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
    return numbers if len({tuple(row) for row in numbers}) == len(files) else None


def _is_even(numbers: np.ndarray) -> bool:
    """Return whether the first number alone orders the files, in steps that are equal apart from rounding."""
    if not numbers.size:
        return True
    steps = np.diff(np.sort(numbers[:, 0]))
    return bool(steps.min() > 0 and steps.max() < 1.5 * steps.min())
