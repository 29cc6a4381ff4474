"""How cost grows with voxels, views, workers and the size of the cohort."""

import math
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from time import perf_counter, sleep
from typing import Any

import psutil

from deepvct.engine.bench.case import Workload, time_in_memory
from deepvct.engine.bench.measures import family_bytes
from deepvct.engine.errors import DeepVctError
from deepvct.engine.formats.files import write_json
from deepvct.engine.imaging.spec import System
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.runner.executors.local import run_tasks
from deepvct.engine.runner.simulate import store_case

COMMAND = (sys.executable, "-P", "-m", "deepvct.engine.cli")
_GAUGE_SECONDS = 0.02


def with_voxels_and_views(work: Workload, device_kind: str) -> dict[str, Any]:
    """Time a case in memory at several voxel sizes and view counts, changing one at a time."""
    device = choose_device(device_kind)

    def seconds(changed: Workload) -> float:
        return min(time_in_memory(changed, index, device).wall for index in range(2))

    phantoms = (work.phantom.model_copy(update={"voxel_mm": work.phantom.voxel_mm * scale}) for scale in (4, 2, 1))
    sizes = [replace(work, phantom=phantom) for phantom in phantoms]
    settings = work.system.model_dump()
    counts = [round(settings["path"]["views"] * share) for share in (0.6, 1, 2)]
    systems = (System.model_validate(settings | {"path": settings["path"] | {"views": count}}) for count in counts)
    return {
        "voxels": [
            {
                "voxel_mm": workload.phantom.voxel_mm,
                "voxels": math.prod(workload.label_shape),
                "seconds": seconds(workload),
            }
            for workload in sizes
        ],
        "views": [
            {"views": count, "seconds": seconds(replace(work, system=system))}
            for count, system in zip(counts, systems, strict=True)
        ],
    }


def cases_a_second(work: Workload, workers: int, device_kind: str) -> float:
    """Stored by workers of one thread each, from when every worker has made its first case."""
    ends = []
    with tempfile.TemporaryDirectory() as folder:
        tasks = [(index, work.task(Path(folder), index, device_kind)) for index in range(workers * (work.rounds + 2))]
        for _, error in run_tasks(store_case, tasks, workers, threads=1):
            if error is not None:
                raise DeepVctError(f"A case of the benchmark failed. {error}")
            ends.append(perf_counter())
    # Workers do not end together, so the clock runs from the mean of their first ends to the mean of their last.
    return (len(ends) - workers) * workers / (sum(ends[-workers:]) - sum(ends[:workers]))


def peak_of_run(work: Workload, cases: int, device_kind: str) -> float:
    """The GB that ``deepvct run`` and one worker hold at most, for a cohort of coarse phantoms."""
    trial = {
        "cohort": {"train": cases // 2, "validation": cases // 4, "test": cases // 4},
        "phantom": work.phantom.model_dump(mode="json") | {"voxel_mm": 4 * work.phantom.voxel_mm},
        "system": work.system.model_dump(mode="json"),
        "physics": work.physics.model_dump(mode="json"),
        "reconstruction": work.planes[-1].model_dump(mode="json"),
        "models": {"unet": {"kind": "unet", "steps": 10 * work.rounds}, "threshold": {"kind": "threshold"}},
    }
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        write_json(Path(folder, "trial.yaml"), trial)
        options = ["--out", f"{folder}/run", "--workers", "1", "--device", device_kind]
        with psutil.Popen(
            [*COMMAND, "run", f"{folder}/trial.yaml", *options], stdout=subprocess.DEVNULL, stderr=log
        ) as run:
            peak = 0
            while run.poll() is None:
                peak = max(peak, family_bytes(run))
                sleep(_GAUGE_SECONDS)
        if run.returncode:
            log.seek(0)
            raise DeepVctError(f"The benchmark's run failed. {log.read()[-500:]}")
    return peak / 1e9
