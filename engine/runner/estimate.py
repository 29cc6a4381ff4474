"""What a trial will take, and whether it can be run at all, before any of it is done.

The costs were fitted to runs on two cores of an AMD EPYC with AVX2. They are estimates, good to a factor of about 2.
"""

import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import files_of
from deepvct.engine.imaging.exposure import check_load, estimated_mas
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
from deepvct.engine.imaging.technique import choose_kvp, scan_beam
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.models.base import Cost, Learner, SampleSize
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.presentation.images import presented_grid
from deepvct.engine.reconstruction.methods import check_path
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.runner.executors.local import cores, count_workers, free_memory_bytes
from deepvct.engine.runner.preflight import Subjects, inconclusive, preflight, setups_of
from deepvct.engine.tasks.base import CaseFiles, Task
from deepvct.engine.trial.cohort import distinct_phantoms
from deepvct.engine.trial.spec import Arm, Trial
from deepvct.engine.trial.subjects import Subject
from deepvct.engine.volume import MAX_VOXELS, Grid

_WORKER_BYTES, _TORCH_BYTES = 0.4e9, 1.0e9
_CELL_BYTES = 210
_START_SECONDS = 15.0
_SAMPLE_BYTES_PER_VOXEL, _PREDICTION_BYTES_PER_VOXEL = 3.3, 1.2
_PROJECTION_BYTES = 2e6
"""A test case of a whole volume keeps its projections, to look at."""
_GPU_CORES = {"simulation": 20, "training": 100}
"""How many of these cores one large GPU is worth."""
_Extent = tuple[Grid, np.ndarray]
"""A phantom's box, and some evenly spread points of it."""


@dataclass(frozen=True)
class Plan:
    """What a trial will take."""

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
class _CaseCost:
    """Of one case in one arm."""

    phantom_seconds: float
    scan_seconds: float
    reconstruction_seconds: float
    peak_bytes: float
    size: SampleSize
    remarks: list[str]


def plan_trial(trial: Trial, subjects: Subjects, workers: int | None = None, device: Device = CPU) -> Plan:
    if workers is not None and workers < 1:
        raise InputError(f"A run needs at least one worker, not {workers}. Leave the number out to have it chosen.")
    arms, task, cases = trial.arms(), trial.task, len(subjects)
    largest = _largest(trial, [subject for subject in subjects.values() if subject])
    imported = largest if isinstance(largest, Phantom) else None
    if isinstance(largest, CaseFiles) and trial.cohort.is_images:
        costs = {name: _import_cost(task, arm, largest) for name, arm in arms.items()}
    else:
        costs = {
            name: _simulation_cost(task, name if len(arms) > 1 else "", arm, imported) for name, arm in arms.items()
        }
    setups = setups_of(trial, subjects, {name: cost.size for name, cost in costs.items()})
    preflight(trial, subjects, setups, imported)
    # Arms share the phantoms and the scans whose settings they share.
    phantoms = {repr(arm.phantom): costs[name].phantom_seconds for name, arm in arms.items()}
    scans = {repr((a.phantom, a.system, a.exposure.kvp, a.physics)): costs[n].scan_seconds for n, a in arms.items()}
    case_seconds = sum(phantoms.values()) + sum(scans.values()) + sum(c.reconstruction_seconds for c in costs.values())
    worker_bytes = max(cost.peak_bytes for cost in costs.values())
    workers = min(workers or count_workers(cases, worker_bytes, getattr(device, "memory_bytes", None)), cases)
    on_gpu, splits = device.kind == "cuda", trial.cohort.splits
    models = [
        (training.parent if training.spec.candidates and training.parent else training).spec.cost(setup)
        for training, setup in setups.items()
    ] or [Cost(0)]
    seconds = _START_SECONDS + cases * case_seconds / (_GPU_CORES["simulation"] if on_gpu else cores())
    training_cores = _GPU_CORES["training"] if on_gpu else 0.85 * min(cores(), 16)
    seconds += splits * sum(0.3 + cost.cpu_seconds / training_cores for cost in models)
    memory = max(workers * worker_bytes + _WORKER_BYTES, _TORCH_BYTES + max(cost.memory_bytes for cost in models))
    disk = cases * _SAMPLE_BYTES_PER_VOXEL * sum(cost.size.items * cost.size.voxels for cost in costs.values())
    disk += splits * sum(cost.disk_bytes for cost in models) + max(cost.scratch_bytes for cost in models)
    if "voxel" in task.output.levels:
        disk += (
            splits * _PREDICTION_BYTES_PER_VOXEL * sum(s.tested * s.size.items * s.size.voxels for s in setups.values())
        )
    if task.WHOLE_VOLUME:
        disk += _PROJECTION_BYTES * len(arms) * sum(case.split == "test" for case in subjects)
    remarks = [*inconclusive(trial, subjects), *{remark: None for cost in costs.values() for remark in cost.remarks}]
    remarks += next((subject.remarks for subject in subjects.values() if subject), ())
    figures = (round(seconds), round(memory / 1e9, 2), round(disk / 1e9, 3))
    learners = splits * sum(isinstance(training.spec, Learner) for training in setups)
    return Plan(len(arms), cases, *figures, workers, device.name, list(arms), learners, remarks)


def scan_bytes(box: Grid, views: ProjectionGeometry, grid: Grid, spec: Reconstructor) -> float:
    """Return the most memory that imaging one phantom takes."""
    copies = 12 if spec.solves_whole_breast else 5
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
    """Return a remark if some of a breast's evenly spread points leave the beam."""
    seen = in_beam(points, system)
    if seen.all():
        return []
    return [
        f"On '{label or system.label}', {_percent(1 - seen.all(axis=0).mean())} of the breast is outside the beam in "
        f"some view, and {_percent(1 - seen.any(axis=0).mean())} in every view."
    ]


def _percent(fraction: float) -> str:
    return "under 0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"


def _largest(trial: Trial, subjects: Sequence[Subject]) -> CaseFiles | Phantom | None:
    """Read the largest of a cohort's files."""
    from deepvct.engine.runner.imported import case_files, subject_phantom

    if not subjects:
        return None
    subject = max(subjects, key=lambda subject: sum(path.stat().st_size for path in files_of(subject.image)))
    if subject.files.of != "images":
        return subject_phantom(subject)
    files = case_files(trial.task, subject)
    if not trial.cohort.is_images:
        trial.task.import_case(files, trial.reconstruction)  # In a hybrid cohort nothing else would try it.
    return files


def _import_cost(task: Task, arm: Arm, files: CaseFiles) -> _CaseCost:
    voxels, shape = files.image.data.size, next(iter(task.import_case(files, arm.reconstruction).values())).grid.shape
    return _CaseCost(0.2 + 1e-7 * voxels, 0, 3e-8 * voxels, _WORKER_BYTES + 40 * voxels, SampleSize(shape=shape), [])


def _extents(task: Task, arm: Arm, imported: Phantom | None) -> Iterator[_Extent]:
    """Yield that of each extreme phantom."""
    if imported:
        coarse = imported.coarse(0)
        yield imported.grid, np.argwhere(coarse.labels)[::7] * coarse.grid.spacing_mm + coarse.grid.origin_mm
    elif test_object := task.own_phantom(np.random.default_rng(0)):
        yield test_object.grid, np.array([test_object.grid.low_mm + test_object.grid.size_mm / 2])
    else:
        for spec in {spec.outline_settings: spec for spec in distinct_phantoms(arm.phantom)}.values():
            spec.check(arm.system.is_ct)
            yield spec.extent(400 if arm.system.is_ct else 4000)


def _simulation_cost(task: Task, name: str, arm: Arm, imported: Phantom | None) -> _CaseCost:
    """Return that of the arm's largest phantom. Each outline is checked against the scanner on the way."""
    spec, method = distinct_phantoms(arm.phantom)[0], arm.reconstruction
    size, kind, costs, remarks = task.size(spec), scanner_kind(arm.system), [], dict[float, list[str]]()
    system, exposure = central_view(arm.system, arm.exposure) if task.ONE_VIEW else (arm.system, arm.exposure)
    cells = scatter_cells(system) if arm.physics.scatter else 0
    try:
        if task.has_own_phantom and not system_views(system).is_level:
            raise InputError("This phantom's small objects need a level detector. Set system.detector.tilt_deg to 0.")
        if kind not in task.SCANNERS:
            cause = "has one source position, which holds no depth" if kind == "mammography" else f"is a {kind} scanner"
            raise InputError(
                f"'{system.name}' {cause}. The {task.kind} task needs a {' or '.join(task.SCANNERS)} system."
            )
        for box, points in _extents(task, arm, imported):
            if math.prod(box.shape) > MAX_VOXELS:
                raise InputError(f"A phantom has over {MAX_VOXELS:,} voxels. Raise phantom.voxel_mm.")
            # Most tasks reconstruct only small regions, unless the method iterates over the whole.
            is_whole = task.WHOLE_VOLUME or (method.solves_whole_breast and not system.is_ct)
            views, grid = views_of(box, system), method.grid(box) if is_whole else box.divided((9, 9, 9))
            if task.PRESENTS:
                grid = presented_grid(box, system, method, arm.presentation)
            if kind == "CT":
                method.check(views)
            if kind == "tomosynthesis" and not task.ONE_VIEW:
                check_path(views, method)
            if remark := cut_off(points, system, arm.system.label):
                remarks[1 - in_beam(points, system).mean()] = remark
            needed = max(scan_bytes(box, views, grid, method), _WORKER_BYTES + _CELL_BYTES * cells)
            costs.append((needed, box, views, grid))
        peak, box, views, grid = max(costs, key=lambda cost: cost[0])
        thickest_mm = max(cost[1].size_mm[0] for cost in costs)
        scan_beam(system, kvp := choose_kvp(system, exposure, thickest_mm), thickest_mm)
        check_load(estimated_mas(system, exposure, thickest_mm), system, kvp, thickest_mm)
    except InputError as error:
        raise InputError(f"In the arm '{name}': {error}" if name else str(error)) from None
    voxels, pixels, reconstructed = math.prod(box.shape), len(views) * math.prod(views.shape), math.prod(grid.shape)
    passes = method.passes()
    # Cohorts of varied outlines are mostly smaller than their largest.
    typical = math.prod(np.mean([cost[1].shape for cost in costs], axis=0)) / voxels
    textured = typical * voxels * bool(spec.is_textured or system.is_ct)
    photons = arm.physics.photons * arm.physics.scatter * (3 if textured else 1)
    scan_seconds = 0.3 + 1e-9 * voxels + 3e-8 * pixels * typical + 1.7e-7 * photons + 1e-6 * cells
    scan_seconds += textured * len(views) * (1e-9 if system.is_ct else 6e-9)
    return _CaseCost(
        phantom_seconds=0.1 + 1.8e-9 * voxels + 2.5e-8 * textured,
        scan_seconds=scan_seconds * size.scans,
        reconstruction_seconds=1.5e-8 * pixels * typical
        + 5e-10 * voxels
        + (5e-8 + 4e-9 * len(views) * passes) * reconstructed
        + size.seconds,
        peak_bytes=peak + (12 if system.is_ct else 4) * textured,
        size=replace(size, shape=grid.shape) if task.WHOLE_VOLUME or task.PRESENTS else size,
        remarks=remarks[max(remarks)] if remarks else [],
    )
