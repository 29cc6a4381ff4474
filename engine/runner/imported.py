"""Reading the files of one case: a phantom to scan, or an image with its mask."""

from collections.abc import Iterable, Iterator

from deepvct.engine.formats.images import read_grey, read_volume
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.masks import MaskFile, read_mask, read_outline
from deepvct.engine.formats.notes import TECHNIQUE
from deepvct.engine.formats.volumes import Image
from deepvct.engine.phantoms.imported import import_phantom
from deepvct.engine.phantoms.label_tables import load_labels
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.tasks.base import CaseFiles, Sample, Task
from deepvct.engine.trial.spec import Arm
from deepvct.engine.trial.subjects import Subject


def subject_phantom(subject: Subject) -> Phantom:
    volume, world = read_volume(subject.image, subject.files.spacing_mm)
    table = load_labels(subject.files.labels)
    return import_phantom(volume, world, table, str(subject.image), subject.files.breast).phantom


def case_files(task: Task, subject: Subject) -> CaseFiles:
    image, mask = read_grey(subject.image, subject.files.spacing_mm), None
    if subject.mask and not task.output.is_binary:
        mask = MaskFile(subject.mask).image
    elif subject.mask:
        mask = read_mask(subject.mask, subject.files.label, may_lack=True)
    return CaseFiles(image, mask, subject.row, read_outline(subject.outline) if subject.outline else None)


def stated_technique(image: Image) -> dict[str, object]:
    return {name: image.metadata[name] for name in TECHNIQUE if name in image.metadata}


def imported_samples(task: Task, subject: Subject, arms: Iterable[Arm]) -> Iterator[Sample]:
    """Yield a user's image as the task's sample in each arm."""
    files = case_files(task, subject)
    for arm in arms:
        sample = task.import_case(files, arm.reconstruction)
        yield sample.updated(Layers({}, {"technique": stated_technique(files.image)}))
