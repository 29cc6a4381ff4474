"""Tables of readers' scores, with a row for each image and a column for each object."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from deepvct.engine.errors import InputError
from deepvct.engine.formats.names import match_cases
from deepvct.engine.formats.tables import CASE, Row, Table, read_table, write_table
from deepvct.engine.phantoms.acr import Layout, other_layouts


def scores_in(row: Row, layout: Layout) -> list[float]:
    """Return a row's score of each of the phantom's objects."""
    _refuse_other_phantom(row, layout)
    scores = {name: row.number(name) for name in layout.target_names}
    if wrong := [name for name, score in scores.items() if score not in (0, 0.5, 1)]:
        raise InputError(f"{row.place}: {wrong[0]} must be 0, 0.5 or 1. Change it.")
    return [float(score or 0) for score in scores.values()]


def read_score_table(path: str | Path, layout: Layout) -> Table:
    """Read a table that has a column for each of the phantom's objects. One of another phantom is refused."""
    try:
        table = read_table(Path(path), [CASE, *layout.target_names])
    except InputError:
        for other in other_layouts(layout):
            if _has_columns(Path(path), other):
                raise _wrong_phantom(str(path), other, layout) from None
        raise
    if not table.rows:
        raise InputError(f"{path} has a header but no scores. Add a row for each image.")
    for row in table.rows:
        _refuse_other_phantom(row, layout)
    return table


def read_scores(path: str | Path, layout: Layout, images: Iterable[str]) -> tuple[dict[str, list[float]], list[str]]:
    """Return the scores of those ``images`` that have a row, and remarks on the other rows."""
    table = read_score_table(path, layout)
    rows, others = table.by_case(images := list(images))
    for row in others:
        if len(alike := [image for image in images if match_cases([row.case], [image])]) > 1:
            raise InputError(
                f"Several images are named '{row.case}', so {row.place} fits more than one. Write it like {alike[0]}."
            )
    remarks = table.remarks + table.left_out(others, f"not among the images, such as '{others and others[0].case}'")
    return {name: scores_in(row, layout) for name, row in rows.items()}, remarks


def write_scores(path: Path, layout: Layout, scores: Mapping[str, Sequence[float]]) -> None:
    """Write each file's scores as a table that `read_scores` reads."""
    import pandas as pd

    rows = [(name, *image_scores) for name, image_scores in scores.items()]
    write_table(path, pd.DataFrame(rows, columns=["file", *layout.target_names]))


def _has_columns(path: Path, layout: Layout) -> bool:
    with contextlib.suppress(InputError):
        read_table(path, [CASE, *layout.target_names])
        return True
    return False


def _refuse_other_phantom(row: Row, layout: Layout) -> None:
    """The phantoms share most of their objects' names, so a row for one could pass for a row for the other."""
    own = set(layout.target_names)
    for other in other_layouts(layout):
        theirs = set(other.target_names)
        scored = {name for name in own | theirs if row.text(name) is not None}
        if scored - own or (scored == theirs and not all(name in row.columns for name in own)):
            raise _wrong_phantom(row.place, other, layout)


def _wrong_phantom(place: str, scored: Layout, expected: Layout) -> InputError:
    return InputError(
        f"{place} has scores for the {len(scored.targets)} objects of the {scored.title}, but the "
        f"{len(expected.targets)} of the {expected.title} are being scored. "
        f"Give that phantom's scores, or use the template {scored.data['template']}."
    )
