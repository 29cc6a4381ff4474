"""That the benchmark measures what it says. No test here depends on how long anything takes."""

import json
import subprocess
import sys

import numpy as np
import psutil
import pytest

from deepvct.engine.bench import growth, rtk
from deepvct.engine.bench.case import Workload, measure_case
from deepvct.engine.bench.measures import family_bytes, in_fresh_process, peak_bytes
from deepvct.engine.bench.suite import benchmark
from deepvct.engine.errors import DeepVctError
from deepvct.engine.imaging.geometry import system_views
from deepvct.engine.imaging.spec import Physics
from deepvct.engine.progress import Update


def test_the_default_work_is_the_density_studys_case() -> None:
    work = Workload.of_paper()
    assert work.label_shape == (633, 2053, 784)
    assert (work.phantom.compartments, len(system_views(work.system)), work.physics) == (850, 15, Physics())
    assert [each.plane_spacing_mm for each in work.planes] == [0.1, 0.2, 0.5]


def test_every_stage_of_a_case_is_timed() -> None:
    stages = measure_case(Workload.tiny(), "cpu")["stage_seconds"]
    wanted = {"phantom", "projection", "dose", "scatter", "detector", "filter", "back-projection", "truth", "writing"}
    assert wanted <= set(stages)


def test_the_peak_counts_freed_memory_and_not_the_parents() -> None:
    def growth_of_peak() -> tuple[int, int]:
        before = peak_bytes()
        np.ones(300_000_000, np.uint8)
        return before, peak_bytes() - before

    held = np.ones(500_000_000, np.uint8)
    before, added = in_fresh_process(1, growth_of_peak)
    assert before < held.nbytes
    assert added == pytest.approx(300e6, rel=0.1)


def test_a_familys_memory_includes_its_children() -> None:
    alone = family_bytes(psutil.Process())
    script = "held = b'x' * 200_000_000; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        together = family_bytes(psutil.Process())
        child.communicate(b"\n")
    assert together - alone == pytest.approx(200e6, rel=0.2)


@pytest.mark.parametrize(("ends", "rate"), [([9, 11, 13], 0.5), ([9, 10, 11, 12, 13, 14], 1.0)])
def test_the_rate_of_cases_leaves_out_the_workers_start(monkeypatch, ends: list[int], rate: float) -> None:
    monkeypatch.setattr(growth, "run_tasks", lambda work, tasks, workers, threads: ((name, None) for name, _ in tasks))
    monkeypatch.setattr(growth, "perf_counter", iter(ends).__next__)
    assert growth.cases_a_second(Workload.tiny(), len(ends) // 3, "cpu") == pytest.approx(rate)


def test_times_are_not_compared_when_results_differ() -> None:
    ours = np.ones((2, 3, 3))
    assert rtk.comparison(2, 10, ours, ours * 1.001)["ratio"] == 5
    for theirs in (ours * 1.1, ours * np.nan):
        with pytest.raises(DeepVctError, match="cannot be compared"):
            rtk.comparison(2, 10, ours, theirs)


@pytest.mark.full
def test_the_whole_benchmark_gives_plain_json_and_says_what_it_left_out() -> None:
    updates: list[Update] = []
    figures = benchmark(updates.append, work=Workload.tiny())
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures
    assert {
        "case",
        "ct",
        "texture",
        "runner",
        "growth",
        "run_memory",
        "training_voxels_a_second",
        "help_seconds",
    } <= set(figures)
    left_out = " ".join(figures["left_out"])
    for key, name in (("forward_vs_rtk", "RTK"), ("backward_vs_rtk", "RTK"), ("workers", "two workers")):
        assert (key in figures) != (name in left_out)
    assert updates[-1].done == updates[-1].total
