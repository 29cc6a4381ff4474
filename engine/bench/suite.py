"""The whole benchmark. docs/performance.md says what each figure means."""

import importlib.util
import math
import platform
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import deepvct
from deepvct.engine.bench import growth
from deepvct.engine.bench.case import Workload, measure_case, measure_texture
from deepvct.engine.bench.cone import compare_cone
from deepvct.engine.bench.measures import in_fresh_process, timed
from deepvct.engine.bench.overhead import runner_overhead
from deepvct.engine.bench.population import measure_population
from deepvct.engine.bench.rtk import compare_with_rtk
from deepvct.engine.bench.training import training_voxels_a_second
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.warmup import compile_kernels, is_compiled
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.runner.executors.local import cores, free_memory_bytes

Figures = dict[str, Any]


def benchmark(listener: Listener = ignore, device: Device = CPU, work: Workload | None = None) -> Figures:
    """Time the simulation, the training and the runner.

    Parameters
    ----------
    listener
        As for `run`.
    device
        From `choose_device`. The comparison with RTK is on the processor, whatever the device.
    work
        What to time; by default the density study's case.

    Returns
    -------
    dict
        Plain values, whose keys docs/performance.md explains. ``left_out`` says what could not be measured here.
    """
    work, kind = work or Workload.of_paper(), device.kind
    parts: dict[str, Callable[[], Figures | str]] = {
        "Timing the case": lambda: {"case": in_fresh_process(cores(), measure_case, work, kind)},
        "Timing RTK": lambda: _beside_rtk(work),
        "Timing CT": lambda: in_fresh_process(1, compare_cone, _has_rtk(), *work.cone),
        "Timing texture": lambda: {"texture": in_fresh_process(cores(), measure_texture, work, kind)},
        "Timing the population": lambda: {"population": in_fresh_process(1, measure_population, work, kind)},
        "Timing other sizes": lambda: {"growth": in_fresh_process(cores(), growth.with_voxels_and_views, work, kind)},
        "Timing two workers": lambda: _workers(work, kind),
        "Measuring a run's memory": lambda: _run_memory(work, kind),
        "Timing training": lambda: {
            "training_voxels_a_second": in_fresh_process(cores(), training_voxels_a_second, work, kind)
        },
        "Timing the runner": lambda: {"runner": runner_overhead(work.empty_cases)},
        "Timing the command's start": lambda: {"help_seconds": median(_time_help() for _ in range(5))},
    }
    if not is_compiled():
        progress = Progress(listener, "Compiling the kernels, once", 1)
        compile_kernels()
        progress.advance()
    figures: Figures = {
        "version": deepvct.__version__,
        "processor": _processor(),
        "cores": cores(),
        "device": device.name,
    }
    left_out = []
    for stage, measure in parts.items():
        progress = Progress(listener, stage, 1)
        if isinstance(outcome := measure(), str):
            left_out.append(outcome)
        else:
            figures |= outcome
        progress.advance()
    return figures | {"left_out": left_out}


def _has_rtk() -> bool:
    itk = importlib.util.find_spec("itk")
    return bool(
        itk and any(Path(location, "RTKPython.py").is_file() for location in itk.submodule_search_locations or ())
    )


def _beside_rtk(work: Workload) -> Figures | str:
    if not _has_rtk():
        return "RTK, which is not installed: add the 'bench' extra"
    # RTK's copy of the phantom has four bytes a voxel. The labels, a case and the back-projections take as much again.
    if (needed := 8 * math.prod(work.label_shape)) > free_memory_bytes():
        return f"RTK, which needs {needed / 1e9:.0f} GB of free memory"
    return in_fresh_process(1, compare_with_rtk, work)


def _workers(work: Workload, kind: str) -> Figures | str:
    if cores() < 2 or 4 * math.prod(work.label_shape) > free_memory_bytes():
        return "two workers, which need two cores and the memory for two cases"
    one, two = (growth.cases_a_second(work, workers, kind) for workers in (1, 2))
    return {"workers": {"one_cases_a_second": one, "two_cases_a_second": two, "two_over_one": two / one}}


def _run_memory(work: Workload, kind: str) -> Figures:
    few, many = (growth.peak_of_run(work, cases, kind) for cases in (4, 40))
    return {"run_memory": {"gb_for_4_cases": few, "gb_for_40_cases": many, "ratio": many / few}}


def _time_help() -> float:
    return timed(lambda: subprocess.run([*growth.COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True))[1].wall


def _processor() -> str:
    from llvmlite.binding import get_host_cpu_name

    return f"{platform.machine()} ({get_host_cpu_name()})"
