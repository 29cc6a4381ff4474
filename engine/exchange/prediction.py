"""Applying a trained model to somebody's volume."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from deepvct.engine.analysis.counts import quantise
from deepvct.engine.analysis.resizing import resized
from deepvct.engine.errors import InputError
from deepvct.engine.exchange.model_choice import best_model, domain_of
from deepvct.engine.formats.files import require_new
from deepvct.engine.formats.images import Spacing, read_grey
from deepvct.engine.formats.masks import Label, read_mask
from deepvct.engine.formats.volumes import OUR_WORLD, Image, check_ending, turned, write_volume
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.models.background import background_of, best_mirroring, mirrored, misfit
from deepvct.engine.models.breast_volume import BreastVolume
from deepvct.engine.models.data import ModelInput
from deepvct.engine.models.domain import Description, Domain, describe_volume
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.imported import as_reconstructed, check_scale, near_grid, seat
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.results.trained import TrainedModel
from deepvct.engine.runner.imported import stated_technique
from deepvct.engine.tasks.base import CaseFiles
from deepvct.engine.tasks.scores import log_odds_of
from deepvct.engine.tasks.segmentation import SegmentationTask, with_labels
from deepvct.engine.volume import Volume, resampled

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
    """Apply a trained model to an image, and write its mask on the image's own voxels.

    Parameters
    ----------
    model
        A model's folder, or a run for the model that did best on its validation cases.
    image
        A reconstructed volume for a density model, a projection for a risk map, or slices around a tumour.
    out, probability
        New files for the mask or the classes, and for the probability from 0 to 1.
    outline, label
        For a density model, a mask of the breast, and which of its labels are breast. By default it is estimated.
    spacing_mm
        For a file that does not state it: one number, or (z, y, x).
    device
        "cpu", "cuda" or "auto".
    extrapolate
        Go on though the image is unlike those that the model learnt on, which is otherwise refused. The files' headers
        are then marked.

    Returns
    -------
    dict
        The ``model`` that was used, the differences ``outside_training``, and ``remarks``. A density model adds the
        ``density`` as a fraction and volumes in mL; another the number of ``pixels`` in each class.
    """
    targets = [Path(path) for path in (out, probability) if path]
    for target in targets:
        check_ending(target)
        require_new(target)
    if len({path.absolute() for path in targets}) < len(targets):
        raise InputError(f"The mask and the probability would both be {out}. Give each a name of its own.")
    if label is not None and not outline:
        raise InputError("The label chooses within an outline's file. Give the outline, or leave the label out.")
    folder = best_model(Path(model))
    trained, source_image = TrainedModel.load(folder), read_grey(image, spacing_mm)
    if not trained.card.model.READS_IMAGES:
        raise InputError(f"{folder} holds a prior, which never sees the image. Choose another model.")
    domain, is_volume = domain_of(folder, trained.card), "source_mm" in trained.card.operating_point
    if outline and not is_volume:
        raise InputError(f"Only a density model takes an outline, so {outline} would not be used. Leave it out.")
    if is_volume:
        breast = read_mask(outline, label) if outline else None
        result = _density(trained, domain, source_image, breast, targets, device, extrapolate)
    else:
        result = _classes(trained, domain, source_image, targets, device, extrapolate)
    warning = [_UNTRUSTED] if result["outside_training"] else []
    return result | {"model": str(folder), "remarks": [*source_image.remarks, *result.get("remarks", ()), *warning]}


def _density(
    trained: TrainedModel,
    domain: Domain | None,
    source_image: Image,
    outline: Image | None,
    targets: list[Path],
    device: str,
    extrapolate: bool,
) -> dict[str, Any]:
    card, point, background = trained.card, trained.card.operating_point, background_of(trained.weights)
    around_slab_mm = _thickness_around_slab(domain, source_image)
    seated = seat(source_image, outline, around_slab_mm)
    learnt_on = {
        name: value for name, value in (card.reconstruction or {}).items() if name in Reconstructor.model_fields
    }
    whole = Reconstructor(**learnt_on | {"slab_mm": None, "planes": None})
    grid = near_grid(whole.grid(seated.box), seated.image.grid)
    values, inside = as_reconstructed(seated.image, grid), resampled(seated.outline, grid) > 0.5
    if not inside.any() or np.median(values[inside]) <= 0:
        raise InputError(f"The breast in {source_image.source} is not brighter than 0. Give attenuation, with air 0.")
    metadata = {"source_mm": (grid.low_mm + grid.high_mm * (1, 1, 0)) / (2, 2, 1) + point["source_mm"]}
    volume, native_mm = (
        BreastVolume.of(ModelInput(values[None], grid, inside[None], metadata)),
        seated.image.grid.spacing_mm,
    )
    volume = mirrored(volume, axes := best_mirroring(background, volume))
    description: dict[str, Any] = describe_volume(volume) | {"misfit": misfit(background, volume)}
    description |= {"plane_spacing_mm": native_mm[0], "pixel_mm": max(native_mm[1:])}
    if not around_slab_mm:
        description["thickness_mm"] = description["imaged_mm"]
    is_standardised = not getattr(card.model, "reads_features", True)
    is_absolute = not (is_standardised or getattr(card.model, "normalise", False))
    differences = _differences(domain, description, source_image, is_absolute)
    _refuse(differences, source_image, extrapolate)
    output = trained.predictor(choose_device(device).kind)(
        ModelInput(volume.image[None], grid, volume.inside[None], metadata)
    )
    log_odds = np.flip(quantise(log_odds_of(output, point)[0]), axes)
    probabilities = resampled(Volume(special.expit(log_odds.astype(np.float32)), grid), seated.image.grid, inside)
    probabilities *= seated.outline.data
    mask, breast = probabilities >= np.float32(point["threshold"] * (1 - 1e-6)), int(seated.outline.data.sum())
    for target, data in zip(targets, (mask.view(np.uint8), probabilities), strict=False):
        stored = turned(Volume(data, seated.image.grid), seated.world, (source_image.world or OUR_WORLD).axes)
        write_volume(target, *stored, _MARK if differences else "")
    voxel_ml, dense = seated.image.grid.voxel_ml, float(probabilities.sum(dtype=float))
    remarks = [] if outline else ["The breast's outline was estimated from the image."]
    remarks += ["The breast was read mirrored, to lie as the training ones did."] if axes else []
    return {
        "density": dense / breast,
        "validation_error_pp": point.get("density_error_pp"),
        "mask_density": int(mask.sum()) / breast,
        "dense_ml": dense * voxel_ml,
        "breast_ml": breast * voxel_ml,
        "threshold": point["threshold"],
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


def _classes(
    trained: TrainedModel,
    domain: Domain | None,
    source_image: Image,
    targets: list[Path],
    device: str,
    extrapolate: bool,
) -> dict[str, Any]:
    """Write the classes and the lesions' probability, stretched back onto the image's own pixels."""
    if not isinstance(task := trained.task, SegmentationTask):
        raise InputError(
            f"That model is of the {task.kind} task, and labels no pixels. For an acr run, use 'deepvct acr'."
        )
    if not task.output.side:
        check_scale(source_image.source, source_image.volume().grid)
    sample, shape = task.import_case(CaseFiles(source_image), Reconstruction()), source_image.planes.shape
    description = task.describe(sample)
    if "side_mm" in description:
        del description["side_pixels"]
    if "pixel_mm" in description:
        description["pixel_mm"] = max(source_image.volume().grid.spacing_mm[1:])
    differences = _differences(domain, description, source_image, False)
    _refuse(differences, source_image, extrapolate)
    result = with_labels(trained.sample_predictor(choose_device(device).kind)(sample))
    grid = source_image.frame()
    nearest = np.ix_(
        *(((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip(shape, result["labels"].grid.shape, strict=True))
    )
    labels, probabilities = (
        result["labels"].data[nearest],
        resized(result["probability"].data.astype(np.float32), shape),
    )
    for target, data in zip(targets, (labels, probabilities), strict=False):
        write_volume(target, Volume(data, grid), source_image.world or OUR_WORLD, _MARK if differences else "")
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
