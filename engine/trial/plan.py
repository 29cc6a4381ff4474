"""What a trial will take, and whether it can be run at all, before any of it is done.

The costs were fitted to runs on two cores of an AMD EPYC with AVX2. They are estimates, good to a factor of about 2.
"""

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import files_of
from deepvct.engine.imaging.exposure import check_load, choose_kvp, estimated_mas
from deepvct.engine.imaging.geometry import (
    ProjectionGeometry,
    central_view,
    in_beam,
    scanner_kind,
    system_views,
    views_of,
)
from deepvct.engine.imaging.scatter import scatter_cells
from deepvct.engine.imaging.spec import System
from deepvct.engine.imaging.spectrum import tube_spectrum
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.learning.patches import SCRATCH_BYTES
from deepvct.engine.learning.spec import Densities, Learner, UNet
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.phantoms.shaped import outline_of
from deepvct.engine.reconstruction.ct import check_ct_method
from deepvct.engine.reconstruction.methods import check_path
from deepvct.engine.reconstruction.spec import Reconstruction
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.spec import TaskSpec
from deepvct.engine.tasks.study import SampleSize
from deepvct.engine.trial.cohort import distinct_phantoms
from deepvct.engine.trial.costs import model_costs
from deepvct.engine.trial.lineage import trainings
from deepvct.engine.trial.pool import cores, count_workers, free_memory_bytes
from deepvct.engine.trial.preflight import Subjects, inconclusive, preflight
from deepvct.engine.trial.spec import Arm, Trial
from deepvct.engine.trial.subjects import Subject
from deepvct.engine.volume import MAX_VOXELS, Grid

_WORKER_BYTES, _TORCH_BYTES = 0.4e9, 1.0e9
_CELL_BYTES = 210
_START_SECONDS = 15.0
# CPU seconds for each voxel of a training patch, and its bytes, at a width of 16.
_TRAINING = {"fast": (6e-7, 300), "paper": (2.0e-5, 2500), "slice": (8e-6, 2500)}
# How many of these cores one large card is worth.
_CARD_CORES = {"simulation": 20, "training": 100}
_Extent = tuple[Grid, np.ndarray | None]
"""A file's box, and for a phantom some evenly spread points of it."""


@dataclass(frozen=True)
class Plan:
    arms: int
    cases: int
    """Phantoms, each of which is imaged in every arm."""
    seconds: float
    memory_gb: float
    disk_gb: float
    workers: int
    device: str
    arm_names: list[str]
    trainings: int
    remarks: list[str]


@dataclass(frozen=True)
class _Cost:
    """Of one case in one arm."""

    phantom_seconds: float
    scan_seconds: float
    reconstruction_seconds: float
    peak_bytes: float
    grid: Grid
    scored_shape: tuple[int, ...]
    remarks: list[str]
    work: SampleSize | None = None
    """Of a study."""


def plan_trial(trial: Trial, subjects: Subjects, workers: int | None = None, device: Device = CPU) -> Plan:
    if workers is not None and workers < 1:
        raise InputError(f"A run needs at least one worker, not {workers}. Leave the number out to have it chosen.")
    arms = trial.arms()
    cases, count = len(subjects), Counter(case.split for case in subjects)
    largest, imported = _largest(trial, [each for each in subjects.values() if each])
    costs = {name: _cost(trial.task, name, arm, len(arms) > 1, largest) for name, arm in arms.items()}
    preflight(trial, arms, subjects, imported)
    phantoms = {repr(arm.phantom): costs[name].phantom_seconds for name, arm in arms.items()}
    scans = {repr((a.phantom, a.system, a.exposure.kvp, a.physics)): costs[n].scan_seconds for n, a in arms.items()}
    case_seconds = sum(phantoms.values()) + sum(scans.values()) + sum(c.reconstruction_seconds for c in costs.values())
    worker_bytes = max(cost.peak_bytes for cost in costs.values())
    workers = min(workers or count_workers(cases, worker_bytes, getattr(device, "memory_bytes", None)), cases)
    on_card = device.kind == "cuda"
    seconds = _START_SECONDS + cases * case_seconds / (_CARD_CORES["simulation"] if on_card else cores())
    memory, disk, scratch = workers * worker_bytes + _WORKER_BYTES, 0.0, 0
    wanted = list(trainings(trial.entries(), trial.arm_levels()))
    if work := next(iter(costs.values())).work:
        training_seconds, training_bytes, disk = model_costs(trial, work, count)
        seconds += training_seconds / (_CARD_CORES["training"] if on_card else 0.85 * min(cores(), 16))
        memory = max(memory, _TORCH_BYTES + training_bytes)
    for cost in costs.values():
        disk += cases * 3.3 * (work.items * work.pixels if work else math.prod(cost.grid.shape)) + count[
            "test"
        ] * 2e6 * (not work)
    for training in () if work else wanted:
        spec, shape = training.spec, costs[training.arm or training.tested_on[0]].grid.shape
        tested = count["test"] * sum(math.prod(costs[arm].grid.shape) for arm in training.tested_on)
        tested *= not isinstance(spec, Densities)
        learns = isinstance(spec, Learner)
        predicted = tested + learns * count["validation"] * math.prod(shape)
        seconds += 1e-7 * (predicted + (learns and not training.seed) * count["train"] * math.prod(shape))
        disk += 1.2 * count["test"] * sum(math.prod(costs[arm].scored_shape) for arm in training.tested_on)
        # Somebody else's model is taken to cost what ours does.
        network = spec if learns else training.parent.spec if training.parent else UNet()
        if isinstance(network, UNet):
            pace, size = _TRAINING[network.network]
            voxels = network.batch * math.prod(np.minimum(network.patch, shape).tolist())
            # The validation loss is found ten times, on twelve batches, at a third of a step's cost.
            steps = learns * (network.steps + 4 * min(network.steps, 10))
            effort = (steps * voxels + predicted * (1 if network.flips else 0.4)) * pace
            seconds += (
                effort * (network.width / 16) ** 1.4 / (_CARD_CORES["training"] if on_card else 0.85 * min(cores(), 16))
            )
            held = (16 if network.network == "fast" else 6) * (count["train"] + min(count["validation"], 4))
            scratch = max(scratch, min(SCRATCH_BYTES, learns * held * math.prod(shape)))
            activations = 0 if on_card else learns * voxels * size * network.width / 16
            memory = max(memory, _TORCH_BYTES + 120 * math.prod(shape) + activations)
    remarks = [*inconclusive(trial, subjects), *{remark: None for cost in costs.values() for remark in cost.remarks}]
    remarks += next((subject.remarks for subject in subjects.values() if subject), ())
    figures = (round(seconds), round(memory / 1e9, 2), round((disk + scratch) / 1e9, 3))
    return Plan(
        len(arms),
        cases,
        *figures,
        workers,
        device.name,
        list(arms),
        sum(isinstance(t.spec, Learner) for t in wanted) * trial.cohort.splits,
        remarks,
    )


def scan_bytes(box: Grid, views: ProjectionGeometry, grid: Grid, spec: Reconstruction) -> float:
    """The most memory that imaging one phantom takes."""
    copies = 12 if spec.method == "iterative" else 5
    return (
        _WORKER_BYTES
        + math.prod(box.shape)
        + 24 * len(views) * math.prod(views.shape)
        + 4 * copies * math.prod(grid.shape)
    )


def require_room(memory_bytes: float, disk_bytes: float, folder: Path) -> None:
    if memory_bytes > (free := free_memory_bytes()):
        raise InputError(
            f"This needs about {memory_bytes / 1e9:.1f} GB of memory, but {free / 1e9:.1f} GB are free. "
            "Use fewer workers, larger voxels or smaller training patches."
        )
    existing = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if disk_bytes > (free := shutil.disk_usage(existing).free):
        raise InputError(
            f"This needs about {disk_bytes / 1e9:.1f} GB of disk, but {free / 1e9:.1f} GB are free at {existing}. "
            "Choose another folder, or a smaller cohort."
        )


def cut_off(points: np.ndarray, system: System, label: str = "") -> list[str]:
    """A remark if some of a breast's evenly spread points leave the beam."""
    seen = in_beam(points, system)
    if seen.all():
        return []
    return [
        f"On '{label or system.label}', {_percent(1 - seen.all(axis=0).mean())} of the breast is outside the beam in "
        f"some view, and {_percent(1 - seen.any(axis=0).mean())} in every view."
    ]


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _largest(trial: Trial, subjects: Sequence[Subject]) -> tuple[_Extent | None, Phantom | None]:
    """The extent of the largest file, and the phantom that it holds, if it is one."""
    from deepvct.engine.trial.imported import study_sample, subject_image, subject_phantom

    if not subjects:
        return None, None
    subject = max(subjects, key=lambda each: sum(path.stat().st_size for path in files_of(each.image)))
    if subject.files.of == "images" and trial.task.IS_STUDY:
        grid = next(iter(study_sample(trial.task, subject).values())).grid
        return ((grid, None) if trial.cohort.is_images else None), None
    if subject.files.of == "images":
        return (subject_image(subject)[0].box, None), None
    coarse = (phantom := subject_phantom(subject)).coarse(0)
    return (phantom.grid, np.argwhere(coarse.labels)[::7] * coarse.grid.spacing_mm + coarse.grid.origin_mm), phantom


def _outlines(task: TaskSpec, arm: Arm) -> Iterator[tuple[Grid, np.ndarray]]:
    """Each extreme phantom's box, and some points of it."""
    if task.IS_STUDY and (own := study_of(task).make_phantom):
        grid = own(task, np.random.default_rng(0)).grid
        yield grid, np.array([grid.low_mm + grid.size_mm / 2])
        return
    shapes = {spec.outline_settings: spec for spec in distinct_phantoms(arm.phantom)}
    for spec in shapes.values():
        outline = outline_of(spec)
        points = outline.draw_points(400 if arm.system.is_ct else 4000, np.random.default_rng(0)) + np.array(
            [outline.thickness_mm / 2, 0, 0]
        )
        yield outline.grid(spec.voxel_mm), points


def _cost(task: TaskSpec, name: str, arm: Arm, named: bool, largest: _Extent | None) -> _Cost:
    """Of the arm's largest phantom. Each outline is checked against the scanner on the way."""
    spec = distinct_phantoms(arm.phantom)[0]
    work = study_of(task).work(task, spec.model_dump()) if task.IS_STUDY else None
    if largest and largest[1] is None:
        voxels, grid = math.prod(largest[0].shape), largest[0] if work else arm.reconstruction.grid(largest[0])
        work = work and replace(work, items=1, pixels=voxels)
        return _Cost(0.2 + 1e-7 * voxels, 0, 3e-8 * voxels, _WORKER_BYTES + 40 * voxels, grid, grid.shape, [], work)
    remarks: dict[float, list[str]] = {}
    costs, kind = [], scanner_kind(arm.system)
    system, exposure = central_view(arm.system, arm.exposure) if work and work.one_view else (arm.system, arm.exposure)
    cells = scatter_cells(system) if arm.physics.scatter else 0
    try:
        if task.IS_STUDY and study_of(task).make_phantom and not system_views(system).is_level:
            raise InputError("This phantom's small objects need a level detector. Set system.detector.tilt_deg to 0.")
        if kind not in task.SCANNERS:
            cause = "has one source position, which holds no depth" if kind == "mammography" else f"is a {kind} scanner"
            raise InputError(
                f"'{system.name}' {cause}. The {task.kind} task needs a {' or '.join(task.SCANNERS)} system."
            )
        for box, points in [(largest[0], np.asarray(largest[1]))] if largest else _outlines(task, arm):
            if math.prod(box.shape) > MAX_VOXELS:
                raise InputError(f"A phantom has over {MAX_VOXELS:,} voxels. Raise phantom.voxel_mm.")
            # A study reconstructs only small regions, unless its method iterates over the whole.
            is_whole = not work or (arm.reconstruction.method == "iterative" and not system.is_ct)
            views, grid = views_of(box, system), arm.reconstruction.grid(box) if is_whole else box.divided((9, 9, 9))
            if kind == "CT":
                check_ct_method(arm.reconstruction)
            if kind == "tomosynthesis" and (not work or work.reconstructs):
                check_path(views, arm.reconstruction)
            if found := cut_off(points, system, arm.system.label):
                remarks[1 - in_beam(points, system).mean()] = found
            needed = max(scan_bytes(box, views, grid, arm.reconstruction), _WORKER_BYTES + _CELL_BYTES * cells)
            costs.append((needed, box, views, grid))
        peak, box, views, grid = max(costs, key=lambda cost: cost[0])
        tube_spectrum(system.tube, kvp := choose_kvp(system, exposure, box.size_mm[0]))
        check_load(estimated_mas(system, exposure, max(cost[1].size_mm[0] for cost in costs)), system, kvp)
    except InputError as error:
        raise InputError(f"In the arm '{name}': {error}" if named else str(error)) from None
    voxels, pixels, reconstructed = math.prod(box.shape), len(views) * math.prod(views.shape), math.prod(grid.shape)
    passes = 4 * arm.reconstruction.iterations if arm.reconstruction.method == "iterative" else 1
    # Cohorts of varied outlines are mostly smaller than their largest.
    typical = math.prod(np.mean([cost[1].shape for cost in costs], axis=0)) / voxels if spec.outline else 1
    textured = typical * voxels * bool(spec.texture or system.is_ct)
    photons = arm.physics.photons * arm.physics.scatter * (3 if textured else 1)
    scan_seconds = 0.3 + 1e-9 * voxels + 3e-8 * pixels * typical + 1.7e-7 * photons + 1e-6 * cells
    scan_seconds += textured * len(views) * (1e-9 if system.is_ct else 6e-9)
    return _Cost(
        phantom_seconds=0.1 + 1.8e-9 * voxels + 2.5e-8 * textured,
        scan_seconds=scan_seconds * (work.scans if work else 1),
        reconstruction_seconds=1.5e-8 * pixels * typical
        + 5e-10 * voxels
        + (5e-8 + 4e-9 * len(views) * passes) * reconstructed
        + (work.seconds if work else 0),
        peak_bytes=peak + (12 if system.is_ct else 4) * textured,
        grid=grid,
        scored_shape=grid.shape if work else arm.reconstruction.scored_grid(box).shape,
        remarks=remarks[max(remarks)] if remarks else [],
        work=work,
    )
