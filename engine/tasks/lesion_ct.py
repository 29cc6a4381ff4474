"""The lesion-ct task: does a better segmentation of a mass give a better classification of it?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.examples import Tensors
from deepvct.engine.learning.spec import Rgi, TrueMask
from deepvct.engine.tasks.findings import Findings, View
from deepvct.engine.tasks.spec import LesionCt
from deepvct.engine.tasks.study import CaseFiles, Evaluation, Predict, SampleSize, Setup, Study
from deepvct.engine.tasks.task import OUTCOME_COLOURS, TRUTH_COLOUR, Metric
from deepvct.engine.volume import Grid, Volume, resampled

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Row
    from deepvct.engine.tasks.acquisition import Acquisition

_LABELS = {"1": True, "yes": True, "true": True, "malignant": True, "m": True}
_LABELS |= {"0": False, "no": False, "false": False, "benign": False, "b": False}
_SEED_ERROR_MM = 0.5
_MOST_A_SIDE = 160


def make_sample(spec: LesionCt, acquisition: "Acquisition") -> Layers:
    """The volumes around the masses, one above another. A seed misses its mass's centre a little, as a click does."""
    from deepvct.engine.reconstruction.truth import lesion_share
    from deepvct.engine.tasks.acquisition import measures_of

    masses, planes = [each for each in acquisition.phantom.lesions if each.kind == "mass"], acquisition.reconstruction
    spacing = np.array([planes.pixel_mm, planes.pixel_mm, planes.plane_spacing_mm])  # CT's planes lie across its axis.
    shape = np.rint(spec.side_mm / spacing).astype(int) | 1
    seeds = [each.centre_mm for each in masses] + acquisition.rng("seeds").normal(0, _SEED_ERROR_MM, (len(masses), 3))
    grids, made = [Grid.from_corner(shape, spacing, seed - shape * spacing / 2) for seed in seeds], acquisition.scan()
    images = np.concatenate([each.data.clip(-2000, 30_000).round() for each in acquisition.reconstruct(made, grids)])
    truth = np.concatenate([lesion_share([mass], grid) > 0.5 for mass, grid in zip(masses, grids, strict=True)])
    stack = Grid.from_corner(images.shape, spacing, (0, 0, 0))
    lesions = [
        each.metadata_on(grids[k], k * shape[0]) | {"is_malignant": each.shape in ("malignant", "spiculated")}
        for k, each in enumerate(masses)
    ]
    layers = {"image": Volume(images.astype(np.int16), stack), "truth": Volume(truth.view(np.uint8), stack)}
    return Layers(layers, {"measures": measures_of(made), "lesions": lesions, "has_scale": True})


def import_sample(spec: LesionCt, given: CaseFiles) -> Layers:
    """One lesion, in 2D or 3D. Its seed is the middle of its mask, or else of the image."""
    from deepvct.engine.formats.placement import mask_on

    label = _is_malignant(spec, given.row)
    planes, has_scale = given.image.planes, None not in given.image.spacing_mm
    if not has_scale and len(planes) > 1:
        given.image.volume()  # Asks for the spacing.
    image = (
        given.image.volume()
        if has_scale
        else Volume(planes, Grid(planes.shape, (spec.side_mm / planes.shape[2],) * 3, (0, 0, 0)))
    )
    own, layers = image.grid, {}
    mask = mask_on(given.image, given.mask) if given.mask else None
    if mask is not None and not mask.any():
        raise InputError(f"The mask of {given.image.source} is empty within it. Give one that covers the lesion.")
    middle, half = np.subtract(own.shape, 1) // 2, (spec.side_mm / 2 // np.array(own.spacing_mm)).astype(int)
    if mask is None:
        centre, reach = middle, np.minimum(middle, half)
    else:
        centre, reach = np.argwhere(mask).mean(axis=0).round().astype(int), half * np.greater(own.shape, 1)
    spans = zip(centre, reach, own.shape, strict=True)
    box = np.ix_(*(np.arange(at - far, at + far + 1).clip(0, count - 1) for at, far, count in spans))
    cut = Grid.from_corner(2 * reach + 1, own.spacing_mm, (0, 0, 0))
    grid = cut.divided(np.minimum(cut.shape, _MOST_A_SIDE - 1))
    layers["image"] = Volume(resampled(Volume(planes[box], cut), grid), grid)
    if mask is not None:
        layers["truth"] = Volume((resampled(Volume(mask[box], cut), grid) > 0.5).view(np.uint8), grid)
    return Layers(layers, {"lesions": [{"is_malignant": label}], "has_scale": has_scale})


def _is_malignant(spec: LesionCt, row: "Row | None") -> bool:
    text = row and row.text(spec.label)
    if (label := _LABELS.get(str(text).casefold().removesuffix(".0"))) is None:
        place = row.place if row else "The cohort's table"
        raise InputError(f"{place} gives no class for its image. Put 1 or 0 in a column '{spec.label}'.")
    return label


def _regions(sample: Layers, name: str, count: int | None = None) -> list[Volume]:
    whole, count = sample[name], count or len(sample.metadata["lesions"])
    grid = Grid((len(whole.data) // count, *whole.grid.shape[1:]), whole.grid.spacing_mm, whole.grid.origin_mm)
    return [Volume(part, grid) for part in np.split(whole.data, count)]


def _sections(volume: np.ndarray) -> Iterator[np.ndarray]:
    """The three central ones, or a plane itself."""
    return (volume.take(volume.shape[axis] // 2, axis) for axis in range(3 if len(volume) > 1 else 1))


def _dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * (first & second).sum() / total) if (total := first.sum() + second.sum()) else np.nan


def predictor(spec: LesionCt, model: Rgi | TrueMask, tensors: Tensors, device: str) -> Predict:
    from deepvct.engine.analysis.features import FEATURES, lesion_features
    from deepvct.engine.analysis.rgi import Seeded

    def predict(sample: Layers) -> Layers:
        images, masks, lesions = _regions(sample, "image"), [], []
        truths = [each.data > 0 for each in _regions(sample, "truth")] if "truth" in sample else [None] * len(images)
        for image, truth in zip(images, truths, strict=True):
            mask, middle = truth, image.grid.low_mm + image.grid.size_mm / 2
            if isinstance(model, Rgi):
                mask = Seeded(image, middle, spec.side_mm).segment(model.weight, model.width_mm)[0]
            assert mask is not None
            found = (
                lesion_features(image.data, mask, image.grid.spacing_mm)
                if mask.any()
                else dict.fromkeys(FEATURES, np.nan)
            )
            found["dice"] = found["dice_3d"] = np.nan
            if truth is not None:
                sections = [_dice(*pair) for pair in zip(_sections(mask), _sections(truth), strict=True)]
                found |= {"dice": float(np.nan_to_num(sections).mean()), "dice_3d": _dice(mask, truth)}
            masks.append(mask)
            lesions.append(found)
        return Layers(
            {"labels": Volume(np.concatenate(masks).view(np.uint8), sample["image"].grid)}, {"lesions": lesions}
        )

    return predict


def conclude(spec: LesionCt, tests: Sequence[Evaluation], seed: int) -> Findings:
    from deepvct.engine.tasks.lesion_ct_findings import findings

    return findings(spec, tests, seed)


def views(spec: LesionCt, sample: Layers, prediction: Layers) -> list[View]:
    """A plane for each lesion, in each of the three central sections."""
    count, found = len(sample.metadata["lesions"]), []
    images, masks = _regions(sample, "image"), _regions(prediction, "labels", count)
    truths = _regions(sample, "truth") if "truth" in sample else None
    notes = [
        f"{'malignant' if each['is_malignant'] else 'benign'}" + f", Dice {own['dice']:.2f}" * (truths is not None)
        for each, own in zip(sample.metadata["lesions"], prediction.metadata["lesions"], strict=True)
    ]
    grid, titles = images[0].grid, ("Transverse", "Sagittal", "Coronal") if len(images[0].data) > 1 else ("Image",)
    for axis, title in enumerate(titles):
        grey, mask = (
            np.array([each.data.take(grid.shape[axis] // 2, axis) for each in held]) for held in (images, masks)
        )
        flat = Grid.from_corner(grey.shape, (1, *np.delete(grid.spacing_mm, axis)), (0, 0, 0))
        window = (
            (-250.0, 150.0) if "kvp" in sample.metadata["measures"] else (float(grey.min()), float(grey.max()) + 1e-6)
        )
        shared: dict[str, Any] = {
            "planes": range(min(count, 4)),
            "notes": notes,
            "has_scale": sample.metadata["has_scale"],
        }
        found.append(
            View(
                title, Volume(grey, flat), window, Volume(mask, flat), {"found": OUTCOME_COLOURS["FP"]}, True, **shared
            )
        )
        if truths:
            truth = Volume(np.array([each.data.take(grid.shape[axis] // 2, axis) for each in truths]), flat)
            found.append(View("Truth", Volume(grey, flat), window, truth, {"truth": TRUTH_COLOUR}, True, **shared))
    return found


def _check(spec: LesionCt, setup: Setup) -> None:
    setup.require_lesions("masses", "The lesion-ct task segments masses")
    if isinstance(setup.model, TrueMask) and not setup.has_masks:
        raise InputError(f"'{setup.name}' is the true mask. Add a folder masks/, or remove that model.")
    for row in setup.rows:
        _is_malignant(spec, row)


def _work(spec: LesionCt, phantom: Mapping[str, Any]) -> SampleSize:
    return SampleSize(seconds=3, items=(phantom["masses"] or {}).get("count", 0), pixels=(2 * spec.side_mm) ** 3)


_R = (-1, 1)
TASK = Study(
    metrics=(
        Metric("dice", "Dice", "Mean of the three central sections, as in the study", headline=True),
        Metric("dice_3d", "Dice, 3D", "Of the whole lesion"),
        Metric("auc", "AUC", "Of the out-of-fold scores of all lesions, as the mean over the repeats", headline=True),
        Metric(
            "auc_folds", "AUC in folds", "Mean over the first repeat's folds of each one's own AUC, as in the study"
        ),
        Metric(
            "median_pearson_r", "Median r", "Over the folds, of Dice against AUC among the weights", None, bounds=_R
        ),
        Metric("mad_pearson_r", "Its MAD", "Median absolute deviation of those", None),
        Metric("pearson_r", "Pooled r", "Of mean Dice against the out-of-fold AUC, among the weights", None, bounds=_R),
    ),
    rank_by="auc",
    make_sample=make_sample,
    import_sample=import_sample,
    predictor=predictor,
    conclude=conclude,
    views=views,
    work=_work,
    check=_check,
)
