"""Normalising and matching the names of columns, cases and patients, which users write in many ways."""

import re
import unicodedata
from collections.abc import Callable, Iterable

PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".jp2", ".pgm", ".pbm", ".ppm")
PLANE_ENDINGS = (".tif", ".tiff", ".npy", *PICTURE_ENDINGS)
_ENDINGS = (
    *(".nii.gz", ".nii", ".hdr", ".mha", ".mhd", ".seg.nrrd", ".nrrd", ".nhdr", ".npz", ".h5", ".hdf5"),
    *(".dcm", ".dicom", ".ima", *PLANE_ENDINGS),
)
_LOOK_ALIKES = str.maketrans("\u2018’\u2010\u2011–−", "''----", "\u200b\u200e\u200f\ufeff\u00ad")


def folded(text: str) -> str:
    """Return text in a form that ignores letter case, extra whitespace and how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_LOOK_ALIKES).casefold().split())


def plain_name(text: str) -> str:
    """Return the `folded` text with underscores in place of spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", folded(text)).strip("_")


def stem_of(name: str) -> str:
    """Return a file name without its image extension, or unchanged if it has none."""
    return next((name[: -len(end)] for end in _ENDINGS if name.lower().endswith(end)), name)


def _file_stem(text: str) -> str:
    return stem_of(text.replace("\\", "/").rstrip("/").rpartition("/")[2])


def _as_spreadsheets_keep_it(text: str) -> str:
    """Return the folded stem without a number's leading zeros, which spreadsheets drop, or the ".0" that some add."""
    return re.sub(r"^0*(\d+?)(\.0)?$", r"\1", folded(_file_stem(text)))


_READINGS: tuple[Callable[[str], str], ...] = (
    str,
    _file_stem,
    lambda text: folded(_file_stem(text)),
    _as_spreadsheets_keep_it,
)


def match_cases(written: Iterable[str], cases: Iterable[str]) -> dict[str, str]:
    """Return the case that each text in ``written`` refers to, by case name, file name or path, if there is one.

    Looser matches are tried after stricter ones, and count only if they fit exactly one case. The loosest, which
    ignores leading zeros, applies only to cases that are still unmatched. So 007 and 7 stay two cases if both exist.
    """
    texts, unmatched, matches = dict.fromkeys(written), dict.fromkeys(cases), dict[str, str]()
    for reading in _READINGS:
        by_key: dict[str, list[str]] = {}
        for case in unmatched:
            by_key.setdefault(reading(case), []).append(case)
        for text in texts:
            if text not in matches and len(candidates := by_key.get(reading(text), [])) == 1:
                matches[text] = candidates[0]
        if reading is _READINGS[-2]:
            unmatched = dict.fromkeys(unmatched.keys() - matches.values())
    return matches
