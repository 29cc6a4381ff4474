"""Applying a trained model to somebody's volume."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import require_new
from deepvct.engine.formats.images import Spacing, read_image
from deepvct.engine.formats.volumes import OUR_WORLD, Image, check_ending, turned, write_volume
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.learning.examples import Example, resized
from deepvct.engine.learning.models import Model, read_card_data
from deepvct.engine.reconstruction.imported import as_reconstructed, near_grid, seat
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.study import Given
from deepvct.engine.tasks.trained import StudyModel
from deepvct.engine.trial.folder import Run, is_run
from deepvct.engine.volume import Grid, Volume, resampled, triple

_SAME_UNITS = 2.0


def predict(
    model: str | Path,
    image: str | Path,
    out: str | Path,
    probability: str | Path | None = None,
    outline: str | Path | None = None,
    spacing_mm: Spacing = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Write the mask of dense tissue, and perhaps its probability, on the image's own voxels. Returns the density.

    ``model`` is a model's folder, or a run for the model with the best validation Dice. Without a mask of the
    breast's ``outline``, that is estimated. A risk-map or lesion-roi model writes its classes instead.
    """
    targets = [Path(each) for each in (out, probability) if each]
    for target in targets:
        check_ending(target)
        require_new(target)
    if len({each.absolute() for each in targets}) < len(targets):
        raise InputError(f"The mask and the probability would both be {out}. Give each a name of its own.")
    folder = best_model(Path(model))
    if "task" in read_card_data(folder):
        return _by_study(folder, read_image(image, spacing_mm), targets, device)
    trained, given = Model.load(folder), read_image(image, spacing_mm)
    card, seated = trained.card, seat(given, read_image(outline) if outline else None)
    whole = card.reconstruction.model_copy(update={"slab_mm": None, "planes": None})
    grid = near_grid(whole.grid(seated.box), seated.image.grid)
    values, inside = as_reconstructed(seated.image, grid), resampled(seated.outline, grid) > 0.5
    remarks = [*given.remarks, *["The breast's outline was estimated from the image."] * (outline is None)]
    if not inside.any() or (typical := float(np.median(values[inside]))) * card.typical_value <= 0:
        raise InputError(f"The breast in {image} is not brighter than 0, as in training. Give attenuation, with air 0.")
    if not 1 / _SAME_UNITS < typical / card.typical_value < _SAME_UNITS:
        values *= card.typical_value / typical
        remarks.append(
            f"Its values are in other units than the training images', and were multiplied by "
            f"{card.typical_value / typical:.3g}. Do not trust the result without fine-tuning on such images."
        )
    side = (grid.low_mm + grid.high_mm * (1, 1, 0)) / (2, 2, 1)
    source = triple((side + card.source_mm - grid.origin_mm) / grid.spacing_mm)
    log_odds = trained.predictor(choose_device(device).kind)(Example(values, inside, grid.spacing_mm, source))
    chance = resampled(Volume(special.expit(log_odds.astype(np.float32)), grid), seated.image.grid, inside)
    chance *= seated.outline.data
    mask, breast = chance >= np.float32(card.threshold * (1 - 1e-6)), int(seated.outline.data.sum())
    for target, data in zip(targets, (mask.view(np.uint8), chance), strict=False):
        write_volume(target, *turned(Volume(data, seated.image.grid), seated.world, (given.world or OUR_WORLD).axes))
    voxel_ml, dense = seated.image.grid.voxel_ml, float(chance.sum(dtype=float))
    return {
        "density": dense / breast,
        "mask_density": int(mask.sum()) / breast,
        "dense_ml": dense * voxel_ml,
        "breast_ml": breast * voxel_ml,
        "threshold": card.threshold,
        "model": str(folder),
        "remarks": remarks,
    }


def _by_study(folder: Path, given: Image, targets: list[Path], device: str) -> dict[str, Any]:
    """The classes and the lesions' probability, stretched back onto the image's own pixels."""
    trained = StudyModel.load(folder)
    task, read = trained.card.task, study_of(trained.card.task).import_sample
    if trained.card.model.kind != "segmenter" or read is None:
        raise InputError(f"{folder} holds no network that labels pixels. For an acr run, use 'deepvct acr'.")
    found, shape = trained.predictor(choose_device(device).kind)(read(task, Given(given))), given.planes.shape
    grid = Grid(shape, triple([1, *(each or 1 for each in given.spacing_mm)][-3:]), (0, 0, 0))
    nearest = np.ix_(
        *(((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip(shape, found["labels"].grid.shape, strict=True))
    )
    labels, chance = found["labels"].data[nearest], resized(found["probability"].data.astype(np.float32), shape)
    for target, data in zip(targets, (labels, chance), strict=False):
        write_volume(target, Volume(data, grid), given.world or OUR_WORLD)
    return {
        "task": task.kind,
        "pixels": np.bincount(labels.ravel()).tolist(),
        "model": str(folder),
        "remarks": list(given.remarks),
    }


def best_model(folder: Path) -> Path:
    """A model's own folder; or of a run, or of one of its models with several trainings, the best on validation."""
    run = next((each for each in (folder, folder.absolute().parent.parent) if is_run(each)), None)
    if run is None or (folder / "model.json").exists():
        return folder
    models = Run(run).models.dropna(subset="folder")
    models = models if run is folder else models[models["model"] == folder.name]
    if models.empty:
        raise InputError(f"{folder} holds no model that was trained there. Choose a folder under a run's models/.")
    if "validation_loss" in models:
        return run / models["folder"][models["validation_loss"].fillna(np.inf).idxmin()]
    return run / models["folder"][models["validation_dice"].fillna(0).idxmax()]
