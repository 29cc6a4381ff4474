"""An image of the ACR phantom as a sample and as a picture, and tables of readers' scores."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from deepvct.engine.analysis.acr_finding import CROP_MM, Found, cut_objects, sample_at, signal_to_noise, square_mm
from deepvct.engine.analysis.acr_scoring import totals
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.tables import CASE, Row, Table, read_table, write_table
from deepvct.engine.phantoms.acr import layout
from deepvct.engine.tasks.findings import View
from deepvct.engine.volume import Grid, Volume

SCORE_COLOURS = {"score 0": "#D55E00", "score 0.5": "#F0E442", "score 1": "#56B4E9"}
_PICTURE_MM, _BOX_MM = 0.24, 8.8


def as_sample(
    image: np.ndarray,
    located: Found,
    pixel_mm: float | None,
    stored: np.ndarray | None = None,
    picture_mm: float = _PICTURE_MM,
) -> Layers:
    """Its layer ``image`` is the insert: upright, flattened, bright where it attenuates, and its first row last."""
    cut, (snr, cnr) = cut_objects(image, located), signal_to_noise(image if stored is None else stored, located.pose)
    count, split = round((layout().wax_mm + 4) / picture_mm), max(1, round(picture_mm / CROP_MM))
    fine = sample_at(image, located.pose, square_mm(count * split, picture_mm / split))
    picture = fine.reshape(count, split, count, split).mean(axis=(1, 3))[::-1]
    y, x = np.moveaxis(square_mm(count, picture_mm)[::-1], -1, 0)
    terms, picture = (
        np.dstack([y**a * x**b for a in range(3) for b in range(3)]),
        np.nan_to_num(picture, posinf=0, neginf=0),
    )
    bare = np.maximum(np.abs(y), np.abs(x)) < layout().wax_mm / 2 - 1.5
    bare &= np.abs(picture - np.median(picture[bare])) < 0.5 * abs(located.step)
    for target in layout().targets:
        bare &= np.hypot(y - target.centre_mm[0], x - target.centre_mm[1]) > target.reach_mm
    picture = (
        ((picture - terms @ np.linalg.lstsq(terms[bare], picture[bare])[0]) / located.step)
        .clip(-100, 100)
        .astype(np.float16)
    )
    grid = Grid.from_corner((1, count, count), (1, picture_mm, picture_mm), (0, *[-count * picture_mm / 2] * 2))
    layers = {
        "image": Volume(picture[None], grid),
        "crops": Volume(cut.crops, Grid(cut.crops.shape, (1, CROP_MM, CROP_MM), (0, 0, 0))),
    }
    measures = {name: None if np.isnan(value) else float(value) for name, value in (("snr", snr), ("cnr", cnr))}
    return Layers(layers, {"measures": measures, "traits": cut.traits, "is_sure": located.is_sure})


def boxes_view(sample: Layers, scores: Sequence[float], title: str, marked: int | None = None) -> View:
    """A box around each object, in the colour of its score. That of the ``marked`` one is white."""
    image = sample["image"]
    boxes, y, x = np.zeros(image.grid.shape, np.uint8), -image.grid.centres_mm(1)[:, None], image.grid.centres_mm(2)
    for target, score in zip(layout().targets, scores, strict=True):
        boxes[0, np.maximum(np.abs(y - target.centre_mm[0]), np.abs(x - target.centre_mm[1])) < _BOX_MM] = 1 + 2 * score
    if marked is not None:
        boxes[0, np.maximum(np.abs(y - (at := layout().targets[marked].centre_mm)[0]), np.abs(x - at[1])) < _BOX_MM] = 4
    legend = SCORE_COLOURS | ({} if marked is None else {"being scored": "#FFFFFF"})
    values = image.data[boxes > 0].astype(np.float32)
    reach = max(4 * float(np.median(np.abs(values))), 0.04)
    counted = ", ".join(
        f"{kind} {count:g}" for kind, count in zip(layout().needed, totals(np.array(scores)), strict=True)
    )
    return View(title, image, (-1.2 * reach, 2.2 * reach), Volume(boxes, image.grid), legend, True, notes=[counted])


def scores_in(row: Row) -> list[float]:
    scores = {target.name: row.number(target.name) for target in layout().targets}
    if wrong := [name for name, score in scores.items() if score not in (0, 0.5, 1)]:
        raise InputError(f"{row.place}: {wrong[0]} must be 0, 0.5 or 1. Change it.")
    return [float(score or 0) for score in scores.values()]


def read_score_table(path: str | Path) -> Table:
    table = read_table(Path(path), [CASE, *(target.name for target in layout().targets)])
    if not table.rows:
        raise InputError(f"{path} has a header but no scores. Add a row for each image.")
    return table


def read_scores(path: str | Path, images: Iterable[str]) -> tuple[dict[str, list[float]], list[str]]:
    """Return the scores of those ``images`` that have a row, and remarks on the other rows."""
    table = read_score_table(path)
    rows, others = table.by_case(images)
    remarks = table.remarks + table.left_out(others, f"not among the images, such as '{others and others[0].case}'")
    return {name: scores_in(row) for name, row in rows.items()}, remarks


def write_scores(path: Path, scores: Mapping[str, Sequence[float]]) -> None:
    import pandas as pd

    rows = [(name, *model_scores) for name, model_scores in scores.items()]
    write_table(path, pd.DataFrame(rows, columns=["file", *(target.name for target in layout().targets)]))
