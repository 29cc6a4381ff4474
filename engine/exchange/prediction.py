"""Applying a trained model to somebody's volume."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from deepvct.engine.errors import InputError
from deepvct.engine.exchange.model_choice import best_model, domain_of
from deepvct.engine.formats.files import require_new
from deepvct.engine.formats.images import Spacing, read_grey
from deepvct.engine.formats.masks import Label, read_mask
from deepvct.engine.formats.volumes import OUR_WORLD, Image, check_ending, turned, write_volume
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.learning.background import best_mirroring, mirrored, misfit
from deepvct.engine.learning.domain import Description, Domain, describe_volume
from deepvct.engine.learning.examples import Example, resized
from deepvct.engine.learning.models import Model, read_card_data
from deepvct.engine.learning.spec import PositionPrior, UNet
from deepvct.engine.reconstruction.imported import as_reconstructed, check_scale, near_grid, seat
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.study import CaseFiles
from deepvct.engine.tasks.trained import StudyModel
from deepvct.engine.trial.imported import stated_technique
from deepvct.engine.volume import Volume, resampled, triple

_MARK = "DeepVCT: extrapolated beyond what the model learnt on"
_UNTRUSTED = "Do not trust this result: the image is unlike those that the model learnt on."
_UNRECORDED = "The model's card is of format 1, and only its run says what it learnt on."
_ABSOLUTE = (
    "This model reads absolute values, so an error of 1% in the image's gain moves its density by about 10 points."
)


def predict(
    model: str | Path,
    image: str | Path,
    out: str | Path,
    probability: str | Path | None = None,
    outline: str | Path | None = None,
    spacing_mm: Spacing = None,
    device: str = "auto",
    extrapolate: bool = False,
    label: Label = None,
) -> dict[str, Any]:
    """Write the mask of dense tissue, and perhaps its probability, on the image's own voxels. Returns the density.

    A risk-map or lesion-roi model writes its classes instead.

    Parameters
    ----------
    model
        A model's folder, or a run for the model that did best on its validation cases.
    outline, label
        For a density model, a mask of the breast, and which of its labels are breast. By default it is estimated.
    extrapolate
        Go on though the image is unlike those that the model learnt on, which is otherwise refused. The result lists
        the differences under ``outside_training``, and the files' headers are marked.
    """
    targets = [Path(each) for each in (out, probability) if each]
    for target in targets:
        check_ending(target)
        require_new(target)
    if len({each.absolute() for each in targets}) < len(targets):
        raise InputError(f"The mask and the probability would both be {out}. Give each a name of its own.")
    if label is not None and not outline:
        raise InputError("The label chooses within an outline's file. Give the outline, or leave the label out.")
    folder = best_model(Path(model))
    is_study, given = "task" in read_card_data(folder), read_grey(image, spacing_mm)
    if is_study and outline:
        raise InputError(f"Only a density model takes an outline, so {outline} would not be used. Leave it out.")
    if is_study:
        found = _by_study(folder, given, targets, device, extrapolate)
    else:
        found = _density(folder, given, read_mask(outline, label) if outline else None, targets, device, extrapolate)
    warning = [_UNTRUSTED] * bool(found["outside_training"])
    return found | {"model": str(folder), "remarks": [*given.remarks, *found.get("remarks", ()), *warning]}


def _density(
    folder: Path, given: Image, outline: Image | None, targets: list[Path], device: str, extrapolate: bool
) -> dict[str, Any]:
    trained = Model.load(folder)
    card, domain = trained.card, domain_of(folder, trained.card.training)
    if isinstance(card.model, PositionPrior):
        raise InputError(f"{folder} holds the position prior, which never sees the image. Choose another model.")
    around_slab_mm = _thickness_around_slab(domain, given)
    seated = seat(given, outline, around_slab_mm)
    whole = card.reconstruction.model_copy(update={"slab_mm": None, "planes": None})
    grid = near_grid(whole.grid(seated.box), seated.image.grid)
    values, inside = as_reconstructed(seated.image, grid), resampled(seated.outline, grid) > 0.5
    if not inside.any() or np.median(values[inside]) <= 0:
        raise InputError(f"The breast in {given.source} is not brighter than 0. Give attenuation, with air 0.")
    side = (grid.low_mm + grid.high_mm * (1, 1, 0)) / (2, 2, 1)
    source = triple((side + card.source_mm - grid.origin_mm) / grid.spacing_mm)
    example, own_mm = Example(values, inside, grid.spacing_mm, source), seated.image.grid.spacing_mm
    example = mirrored(example, axes := best_mirroring(trained.tensors, example))
    description: dict[str, Any] = describe_volume(example) | {"misfit": misfit(trained.tensors, example)}
    description |= {"plane_spacing_mm": own_mm[0], "pixel_mm": max(own_mm[1:])}
    if not around_slab_mm:
        description["thickness_mm"] = description["imaged_mm"]
    is_standardised = isinstance(card.model, UNet) and card.model.network != "fast"
    is_absolute = not (is_standardised or getattr(card.model, "normalise", False))
    differences = _differences(domain, description, given, is_absolute)
    _refuse(differences, given, extrapolate)
    log_odds = np.flip(trained.predictor(choose_device(device).kind)(example), axes)
    chance = resampled(Volume(special.expit(log_odds.astype(np.float32)), grid), seated.image.grid, inside)
    chance *= seated.outline.data
    mask, breast = chance >= np.float32(card.threshold * (1 - 1e-6)), int(seated.outline.data.sum())
    for target, data in zip(targets, (mask.view(np.uint8), chance), strict=False):
        stored = turned(Volume(data, seated.image.grid), seated.world, (given.world or OUR_WORLD).axes)
        write_volume(target, *stored, _MARK if differences else "")
    voxel_ml, dense = seated.image.grid.voxel_ml, float(chance.sum(dtype=float))
    remarks = [] if outline else ["The breast's outline was estimated from the image."]
    remarks += ["The breast was read mirrored, to lie as the training ones did."] * bool(axes)
    return {
        "density": dense / breast,
        "validation_error_pp": card.density_error_pp,
        "mask_density": int(mask.sum()) / breast,
        "dense_ml": dense * voxel_ml,
        "breast_ml": breast * voxel_ml,
        "threshold": card.threshold,
        "outside_training": differences,
        "remarks": [*remarks, _ABSOLUTE] if is_absolute else remarks,
    }


def _thickness_around_slab(domain: Domain | None, image: Image) -> float | None:
    """The training breasts' thickness, if the image is just as thick as the slabs that were cut from them."""
    if domain is None or not {"imaged_mm", "thickness_mm"} <= set(domain.ranges):
        return None
    thinnest_mm, (_, slab_mm) = image.volume().grid.size_mm.min(), domain.ranges["imaged_mm"]
    is_slab = np.isclose(thinnest_mm, slab_mm, rtol=0.02) and not domain.holds("thickness_mm", thinnest_mm)
    return float(np.mean(domain.ranges["thickness_mm"])) if is_slab else None


def _by_study(folder: Path, given: Image, targets: list[Path], device: str, extrapolate: bool) -> dict[str, Any]:
    """The classes and the lesions' probability, stretched back onto the image's own pixels."""
    trained = StudyModel.load(folder)
    task, study = trained.card.task, study_of(trained.card.task)
    if trained.card.model.kind != "segmenter" or study.import_sample is None:
        raise InputError(f"{folder} holds no network that labels pixels. For an acr run, use 'deepvct acr'.")
    if not study.is_sliced:
        check_scale(given.source, given.volume().grid)
    sample, shape = study.import_sample(task, CaseFiles(given)), given.planes.shape
    description = study.describe(sample)
    if "side_mm" in description:
        del description["side_pixels"]
    if "pixel_mm" in description:
        description["pixel_mm"] = max(given.volume().grid.spacing_mm[1:])
    differences = _differences(domain_of(folder, trained.card.training), description, given, False)
    _refuse(differences, given, extrapolate)
    found = trained.predictor(choose_device(device).kind)(sample)
    grid = given.frame()
    nearest = np.ix_(
        *(((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip(shape, found["labels"].grid.shape, strict=True))
    )
    labels, chance = found["labels"].data[nearest], resized(found["probability"].data.astype(np.float32), shape)
    for target, data in zip(targets, (labels, chance), strict=False):
        write_volume(target, Volume(data, grid), given.world or OUR_WORLD, _MARK if differences else "")
    return {"task": task.kind, "pixels": np.bincount(labels.ravel()).tolist(), "outside_training": differences}


def _differences(domain: Domain | None, description: Description, image: Image, is_absolute: bool) -> list[str]:
    """How an image differs from what a model learnt on. What its file states counts before what was measured."""
    known = {name: value for name, value in description.items() if is_absolute or name != "values"}
    return list(domain.differences(known | stated_technique(image))) if domain else [_UNRECORDED]


def _refuse(differences: list[str], image: Image, extrapolate: bool) -> None:
    if differences and not extrapolate:
        listed = "".join(f"\n- {difference}" for difference in differences)
        raise InputError(
            f"{image.source} is unlike what the model learnt on, so its answer could be far out.{listed}\n"
            "If its spacing is right, train on such images. "
            "--extrapolate, or extrapolate=True, goes on and marks the output."
        )
