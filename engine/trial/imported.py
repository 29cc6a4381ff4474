"""Reading the files of one case: a phantom to scan, or an image and its mask to lay on each arm's grid."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import read_grey, read_volume
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.masks import MaskFile, read_mask, read_outline
from deepvct.engine.formats.notes import TECHNIQUE
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.volumes import OUR_WORLD, Image, turned
from deepvct.engine.phantoms.imported import import_phantom
from deepvct.engine.phantoms.label_tables import load_labels
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.reconstruction.imported import Seated, as_reconstructed, near_grid, seat
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.spec import TaskSpec
from deepvct.engine.tasks.study import CaseFiles
from deepvct.engine.tasks.task import SCORED
from deepvct.engine.trial.spec import Arm
from deepvct.engine.trial.subjects import Subject
from deepvct.engine.volume import Volume, resampled


def subject_phantom(subject: Subject) -> Phantom:
    volume, world = read_volume(subject.image, subject.files.spacing_mm)
    table = load_labels(subject.files.labels)
    return import_phantom(volume, world, table, str(subject.image), subject.files.breast).phantom


def subject_image(subject: Subject) -> tuple[Seated, Volume, dict[str, Any]]:
    """The image, its mask in the same frame, and the technique that its file states."""
    image = read_grey(subject.image, subject.files.spacing_mm)
    seated, stored = seat(image, read_outline(subject.outline) if subject.outline else None), image.volume().grid
    marks = read_mask(str(subject.mask), subject.files.label, may_lack=True)
    mask = Volume(resampled(placed(marks, image), stored), stored)
    seated_mask = Volume(turned(mask, image.world or OUR_WORLD, seated.world.axes)[0].data, seated.image.grid)
    return seated, seated_mask, stated_technique(image)


def study_sample(task: TaskSpec, subject: Subject) -> Layers:
    if (read := study_of(task).import_sample) is None:
        raise InputError(f"The {task.kind} task needs each breast with and without lesions. Give phantoms, not images.")
    image, mask = read_grey(subject.image, subject.files.spacing_mm), None
    if subject.mask and study_of(task).has_classes:
        mask = MaskFile(subject.mask).image
    elif subject.mask:
        mask = read_mask(subject.mask, subject.files.label, may_lack=True)
    sample = read(task, CaseFiles(image, mask, subject.row))
    return Layers(sample, sample.metadata | {"technique": stated_technique(image)})


def stated_technique(image: Image) -> dict[str, Any]:
    return {name: image.metadata[name] for name in TECHNIQUE if name in image.metadata}


def imported_samples(
    task: TaskSpec, subject: Subject, arms: Iterable[Arm]
) -> Iterator[tuple[dict[str, Volume], dict[str, Any]]]:
    """For density, a user's image on each arm's grid. What its mask marks is breast, whatever an outline says."""
    if task.IS_STUDY:
        sample = study_sample(task, subject)
        yield from ((dict(sample), {"phantom": {}, "measures": {}, **sample.metadata}) for _ in arms)
        return
    seated, mask, technique = subject_image(subject)
    breast = Volume(np.maximum(seated.outline.data, mask.data), mask.grid)
    for arm in arms:
        spec = arm.reconstruction
        own, scored = (near_grid(each, mask.grid) for each in (spec.grid(seated.box), spec.scored_grid(seated.box)))
        layers = {"image": Volume(as_reconstructed(seated.image, own), own)}
        for grid, prefix in {scored: SCORED, own: ""}.items():
            for name, volume in (("truth", mask), ("breast", breast)):
                layers[prefix + name] = Volume(np.rint(255 * resampled(volume, grid)).astype(np.uint8), grid)
        measures = {
            "thickness_mm": seated.box.size_mm[0],
            "breast_ml": float(breast.data.sum(dtype=float)) * mask.grid.voxel_ml,
        }
        measures["dense_share"] = float(mask.data.sum(dtype=float) / breast.data.sum(dtype=float))
        yield layers, {"phantom": {}, "measures": measures, "technique": technique}
