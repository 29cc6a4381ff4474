"""An image of an ACR phantom as a sample and as a picture."""

from collections.abc import Sequence

import numpy as np

from deepvct.engine.analysis.acr_contrast import signal_to_noise
from deepvct.engine.analysis.acr_finding import CROP_MM, Found, cut_objects, rectangle_mm, sample_at
from deepvct.engine.analysis.acr_scoring import totals
from deepvct.engine.formats.layers import Layers
from deepvct.engine.phantoms.acr import Layout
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
    layout, cut = located.layout, cut_objects(image, located)
    snr, cnr = signal_to_noise(image if stored is None else stored, layout, located.pose)
    counts, split = np.rint((layout.wax_mm + 4) / picture_mm).astype(int), max(1, round(picture_mm / CROP_MM))
    fine = sample_at(image, located.pose, rectangle_mm(counts * split, picture_mm / split))
    picture = fine.reshape(counts[0], split, counts[1], split).mean(axis=(1, 3))[::-1]
    places = rectangle_mm(counts, picture_mm)[::-1]
    y, x = np.moveaxis(places, -1, 0)
    terms, picture = (
        np.dstack([y**a * x**b for a in range(3) for b in range(3)]),
        np.nan_to_num(picture, posinf=0, neginf=0),
    )
    bare = (np.abs(places) < layout.wax_mm / 2 - 1.5).all(axis=-1)
    bare &= np.abs(picture - np.median(picture[bare])) < 0.5 * abs(located.step)
    for target in layout.targets:
        bare &= np.hypot(y - target.centre_mm[0], x - target.centre_mm[1]) > target.reach_mm
    picture = (
        ((picture - terms @ np.linalg.lstsq(terms[bare], picture[bare])[0]) / located.step)
        .clip(-100, 100)
        .astype(np.float16)
    )
    grid = Grid.from_corner((1, *picture.shape), (1, picture_mm, picture_mm), (0, *(-counts * picture_mm / 2)))
    layers = {
        "image": Volume(picture[None], grid),
        "crops": Volume(cut.crops, Grid(cut.crops.shape, (1, CROP_MM, CROP_MM), (0, 0, 0))),
    }
    measures = {name: None if np.isnan(value) else float(value) for name, value in (("snr", snr), ("cnr", cnr))}
    return Layers(layers, {"measures": measures, "traits": cut.traits, "is_sure": located.is_sure})


def boxes_view(sample: Layers, layout: Layout, scores: Sequence[float], title: str, marked: int | None = None) -> View:
    """A box around each object, in the colour of its score. That of the ``marked`` one is white."""
    image = sample["image"]
    boxes, y, x = np.zeros(image.grid.shape, np.uint8), -image.grid.centres_mm(1)[:, None], image.grid.centres_mm(2)
    for target, score in zip(layout.targets, scores, strict=True):
        boxes[0, np.maximum(np.abs(y - target.centre_mm[0]), np.abs(x - target.centre_mm[1])) < _BOX_MM] = 1 + 2 * score
    if marked is not None:
        boxes[0, np.maximum(np.abs(y - (at := layout.targets[marked].centre_mm)[0]), np.abs(x - at[1])) < _BOX_MM] = 4
    legend = SCORE_COLOURS | ({} if marked is None else {"being scored": "#FFFFFF"})
    values = image.data[boxes > 0].astype(np.float32)
    reach = max(4 * float(np.median(np.abs(values))), 0.04)
    counted = ", ".join(
        f"{kind} {count:g}" for kind, count in zip(layout.needed, totals(np.array(scores), layout), strict=True)
    )
    return View(title, image, (-1.2 * reach, 2.2 * reach), Volume(boxes, image.grid), legend, True, notes=[counted])
