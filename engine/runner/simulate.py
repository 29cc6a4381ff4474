"""The unit of simulation: one case, from its seed to its stored samples, in every arm."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from deepvct.engine.formats.layers import Layers, write_layers
from deepvct.engine.imaging.geometry import source_positions
from deepvct.engine.kernels.device import Device, choose_device
from deepvct.engine.phantoms.generation import make_phantom
from deepvct.engine.phantoms.lesions import with_lesions
from deepvct.engine.runner.imported import imported_samples, subject_phantom
from deepvct.engine.stages import Stages
from deepvct.engine.tasks.acquisition import Acquisition
from deepvct.engine.tasks.base import Sample, Task
from deepvct.engine.trial.cohort import Case, draw_phantom
from deepvct.engine.trial.spec import Arm
from deepvct.engine.trial.subjects import Subject


def store_case(
    seed: int, task: Task, case: Case, targets: Mapping[Path, Arm], device: str, subject: Subject | None = None
) -> None:
    """Write each arm's sample at its path. One is written while the next is simulated."""
    paths = sorted(targets, key=lambda path: sharing_order(targets[path]))
    arms = [targets[path] for path in paths]
    if subject and subject.files.of == "images":
        samples = imported_samples(task, subject, arms)
    else:
        samples = simulate_case(seed, task, case, arms, choose_device(device), subject)
    with ThreadPoolExecutor(1) as writer:
        writing = None
        for path, arm, sample in zip(paths, arms, samples, strict=True):
            if writing:
                writing.result()
            writing = writer.submit(write_layers, path, sample, _common_metadata(case, subject, arm) | sample.metadata)
    if writing:
        writing.result()


def simulate_case(
    seed: int, task: Task, case: Case, arms: Iterable[Arm], device: Device, subject: Subject | None = None
) -> Iterator[Sample]:
    """Yield a case's sample in each arm. An arm shares every stage that it can with the one before it."""
    for acquisition in acquisitions_of(seed, task, case, arms, device, subject):
        yield task.simulate(acquisition).updated(Layers({}, {"phantom": acquisition.drawn}))


def acquisitions_of(
    seed: int, task: Task, case: Case, arms: Iterable[Arm], device: Device, subject: Subject | None
) -> Iterator[Acquisition]:
    """Arms that draw the same phantom, one after another, share it. A phantom from a file gets the drawn lesions."""
    previous, rng = None, functools.partial(case.rng, seed)
    for arm in arms:
        if (spec := draw_phantom(arm.phantom, seed, case)) != previous:
            previous, stages, phantom = spec, Stages(), None  # The last phantom's memory is freed first.
        if phantom is None and subject:
            phantom = with_lesions(subject_phantom(subject), spec, rng("phantom"))
        elif phantom is None:
            phantom = task.own_phantom(rng("phantom")) or make_phantom(spec, rng("phantom"), device)
        drawn = {} if subject or task.has_own_phantom else spec.model_dump(mode="json")
        settings = (arm.system, arm.exposure, arm.physics, arm.reconstruction)
        yield Acquisition(phantom, drawn, *settings, rng, device, stages, is_test=case.split == "test")


def _common_metadata(case: Case, subject: Subject | None, arm: Arm) -> dict[str, Any]:
    names = {"group": subject.group, "file": subject.name} if subject else {"group": case.name}
    source_mm = source_positions(arm.system).mean(axis=0) - (arm.system.support_height_mm, 0, 0)
    return {"case": case.name, **names, "source_mm": source_mm.tolist(), "phantom": {}, "measures": {}}


def sharing_order(arm: Arm) -> list[str]:
    """Arms that share the costlier stages come together."""
    return [repr(part) for part in (arm.phantom, arm.system, arm.exposure.kvp, arm.physics, arm.exposure, arm)]
