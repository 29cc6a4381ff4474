"""The unit of work: one case, from its seed to its stored samples, in every arm."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from deepvct.engine.tasks.acquisition import Acquisition, measures_of

from deepvct.engine.analysis.places import boundary_bands
from deepvct.engine.formats.layers import write_layers
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import source_positions
from deepvct.engine.kernels.device import Device, choose_device
from deepvct.engine.phantoms.compartments import make_phantom
from deepvct.engine.phantoms.lesions import with_lesions
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.stages import Stages
from deepvct.engine.tasks import density
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.spec import TaskSpec
from deepvct.engine.tasks.task import SCORED, is_mostly
from deepvct.engine.trial.cohort import Case, draw_phantom
from deepvct.engine.trial.imported import imported_samples, subject_phantom
from deepvct.engine.trial.spec import Arm
from deepvct.engine.trial.subjects import Subject
from deepvct.engine.volume import Grid, Volume

_PROJECTION_PIXEL_MM = 0.5
Made = tuple[dict[str, Volume], dict[str, Any]]
"""A sample's layers and its facts."""


def store_case(
    seed: int, task: TaskSpec, case: Case, targets: Mapping[Path, Arm], device: str, subject: Subject | None = None
) -> None:
    """Write each arm's sample at its path. One is written while the next is simulated."""
    paths = sorted(targets, key=lambda path: _sharing_order(targets[path]))
    arms = [targets[path] for path in paths]
    if subject and subject.files.of == "images":
        made = imported_samples(task, subject, arms)
    else:
        made = simulate_case(seed, task, case, arms, choose_device(device), subject)
    samples = (_completed(task, case, subject, arm, *each) for arm, each in zip(arms, made, strict=True))
    with ThreadPoolExecutor(1) as writer:
        writing = None
        for path, sample in zip(paths, samples, strict=True):
            if writing:
                writing.result()
            writing = writer.submit(write_layers, path, *sample)
    if writing:
        writing.result()


def simulate_case(
    seed: int, task: TaskSpec, case: Case, arms: Iterable[Arm], device: Device, subject: Subject | None = None
) -> Iterator[Made]:
    """The layers and facts of a case in each arm. An arm shares every stage that it can with the one before it."""
    for acquisition in acquisitions_of(seed, task, case, arms, device, subject):
        if task.IS_STUDY:
            sample = study_of(task).make_sample(task, acquisition)
            yield dict(sample), {"phantom": acquisition.drawn, **sample.metadata}
            continue
        made = acquisition.scan()
        layers = density.make_sample(
            acquisition.phantom,
            made.projections,
            acquisition.system.support_height_mm,
            acquisition.reconstruction,
            device,
            acquisition.stages,
        )
        if case.split == "test":
            layers["projections"] = binned_projections(made.projections, device)
        lesions = [each.metadata_on(layers["image"].grid) for each in acquisition.phantom.lesions]
        yield layers, {"phantom": acquisition.drawn, "measures": measures_of(made), "lesions": lesions}


def acquisitions_of(
    seed: int, task: TaskSpec, case: Case, arms: Iterable[Arm], device: Device, subject: Subject | None
) -> Iterator[Acquisition]:
    """Arms that draw the same phantom, one after another, share it. A phantom from a file gets the drawn lesions."""
    held, rng = None, functools.partial(case.rng, seed)
    for arm in arms:
        if (spec := draw_phantom(arm.phantom, seed, case)) != held:
            held, stages, phantom = spec, Stages(), None
        own = study_of(task).make_phantom if task.IS_STUDY else None
        if phantom is None and subject:
            phantom = with_lesions(subject_phantom(subject), spec, rng("phantom"))
        elif phantom is None:
            phantom = own(task, rng("phantom")) if own else make_phantom(spec, rng("phantom"), device)
        drawn = {} if subject or own else spec.model_dump(mode="json")
        yield Acquisition(
            phantom, drawn, arm.system, arm.exposure, arm.physics, arm.reconstruction, rng, device, stages
        )


def _completed(
    task: TaskSpec, case: Case, subject: Subject | None, arm: Arm, layers: dict[str, Volume], metadata: dict[str, Any]
) -> Made:
    if case.split == "test" and not task.IS_STUDY:
        truth = layers.get(f"{SCORED}truth", layers["truth"])
        layers["boundary"] = boundary_bands(is_mostly(truth), truth.grid)
    names = {"group": subject.group, "file": subject.name} if subject else {"group": case.name}
    source_mm = source_positions(arm.system).mean(axis=0) - (arm.system.support_height_mm, 0, 0)
    return layers, {"case": case.name, **names, "source_mm": source_mm.tolist(), **metadata}


def _sharing_order(arm: Arm) -> list[str]:
    """Arms that share the costlier stages come together."""
    return [repr(each) for each in (arm.phantom, arm.system, arm.exposure.kvp, arm.physics, arm.exposure, arm)]


def binned_projections(projections: Projections, device: Device) -> Volume:
    """Line integrals to look at, (views, y, x), placed where they lie on the detector."""
    if (views := projections.views).is_orbit:
        values = -np.log(np.maximum(device.get(projections.counts) / device.get(projections.flat), 1e-5))
        return Volume(
            values.astype(np.float16), Grid.from_corner(values.shape, (1, views.pixel_mm, views.pixel_mm), (-0.5, 0, 0))
        )
    integrals = line_integrals(projections, max(1, round(_PROJECTION_PIXEL_MM / projections.views.pixel_mm)), device)
    views = integrals.views
    grid = Grid.from_corner(integrals.values.shape, (1, views.pixel_mm, views.pixel_mm), (-0.5, *views.corner[0, 1:]))
    return Volume(device.get(integrals.values).astype(np.float16), grid)
