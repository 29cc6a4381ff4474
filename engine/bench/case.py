"""The density study's case: its time, stage by stage, and its memory."""

import functools
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from deepvct.engine.bench.measures import Seconds, peak_bytes, timed
from deepvct.engine.formats.layers import write_layers
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Physics, System, load_system
from deepvct.engine.kernels.device import CudaDevice, Device, choose_device
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.outline import Outline
from deepvct.engine.phantoms.spec import Texture
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.runner.simulate import store_case
from deepvct.engine.stages import Stages
from deepvct.engine.tasks.density.samples import reconstructed_layers
from deepvct.engine.tasks.density.task import Density
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.spec import Arm
from deepvct.engine.volume import Volume


@dataclass(frozen=True)
class Workload:
    """One kind of case, and how often to time it."""

    phantom: PhantomSpec
    system: System
    physics: Physics
    planes: tuple[Reconstruction, ...]
    rounds: int
    textured_voxel_mm: float = 0.2
    cone: tuple[float, int, int] = (0.5, 180, 3)  # The voxel in mm, the views and the rounds of the CT scan.
    empty_cases: int = 20_000

    @classmethod
    def of_paper(cls) -> "Workload":
        planes = tuple(Reconstruction(plane_spacing_mm=spacing, pixels=(256, 97)) for spacing in (0.1, 0.2, 0.5))
        return cls(PhantomSpec(voxel_mm=0.1), load_system("hologic-dimensions"), Physics(), planes, rounds=3)

    @classmethod
    def tiny(cls) -> "Workload":
        """Enough to show that the benchmark runs."""
        system = System(path={"kind": "arc", "views": 5}, detector={"rows": 800, "columns": 200, "pitch_mm": 0.3})
        planes = tuple(Reconstruction(plane_spacing_mm=spacing, pixel_mm=1) for spacing in (1, 2))
        phantom = PhantomSpec(volume_ml=100, voxel_mm=0.4, compartments=60)
        return cls(phantom, system, Physics(photons=20_000), planes, 1, 0.8, (2, 45, 1), 50)

    @property
    def label_shape(self) -> tuple[int, ...]:
        return Outline.of(self.phantom).grid(self.phantom.voxel_mm).shape

    def task(self, folder: Path, index: int, device: str) -> tuple[Any, ...]:
        """The arguments of `store_case`, with an arm for each plane spacing."""
        shared = {"phantom": self.phantom.model_dump(), "system": self.system, "physics": self.physics}
        arms = {
            folder / f"{index}-{k}": Arm(reconstruction=reconstruction, **shared)
            for k, reconstruction in enumerate(self.planes)
        }
        return 0, Density(), Case("train", index), arms, device


def simulate(work: Workload, index: int, device: Device, stages: Stages) -> list[dict[str, Volume]]:
    """Simulate a case in main memory, from its seed to its samples."""
    rng, height_mm = np.random.default_rng(index), work.system.support_height_mm
    phantom = stages.timed("phantom", lambda: make_phantom(work.phantom, rng, device))
    projections = scan(phantom, work.system, rng, physics=work.physics, device=device, stages=stages).projections
    return [
        reconstructed_layers(phantom, projections, height_mm, reconstruction, device, stages)
        for reconstruction in work.planes
    ]


def time_stored(work: Workload, index: int, device: str) -> Seconds:
    """A case as a run makes it, from its seed to its files."""
    with tempfile.TemporaryDirectory() as folder:
        task = work.task(Path(folder), index, device)
        return timed(lambda: store_case(*task))[1]


def time_in_memory(work: Workload, index: int, device: Device) -> Seconds:
    return timed(lambda: simulate(work, index, device, Stages()))[1]


def measure_case(work: Workload, device_kind: str) -> dict[str, Any]:
    """Return median timings over the rounds. The first case loads the kernels and tables, so it is reported apart."""
    device, rounds = choose_device(device_kind), range(1, work.rounds + 1)
    first, *stored = (time_stored(work, index, device_kind) for index in (0, *rounds))
    peak = peak_bytes()
    staged = [_stage_seconds(work, index, device) for index in rounds]
    figures = {
        "labels": list(work.label_shape),
        "plane_spacings_mm": [reconstruction.plane_spacing_mm for reconstruction in work.planes],
        "seconds": median(timing.wall for timing in stored),
        "cpu_seconds": median(timing.cpu for timing in stored),
        "first_seconds": first.wall,
        "seconds_without_writing": median(time_in_memory(work, index, device).wall for index in rounds),
        "peak_memory_gb": peak / 1e9,
        "stage_seconds": {stage: median(stage_seconds[stage] for stage_seconds in staged) for stage in staged[0]},
    }
    if isinstance(device, CudaDevice):
        figures["card_seconds"] = median(_card_seconds(work, index, device) for index in rounds)
    return figures


def measure_texture(work: Workload, device_kind: str) -> dict[str, float]:
    """Time a textured phantom and its views. The first round, which loads the kernels, is left out."""
    device = choose_device(device_kind)
    spec = work.phantom.model_copy(update={"voxel_mm": work.textured_voxel_mm, "texture": Texture()})

    def views(index: int) -> None:
        rng = np.random.default_rng(index)
        scan(make_phantom(spec, rng, device), work.system, rng, physics=work.physics, device=device)

    _, *rounds = (timed(functools.partial(views, index))[1] for index in range(work.rounds + 1))
    return {"seconds": median(timing.wall for timing in rounds), "cpu_seconds": median(timing.cpu for timing in rounds)}


def _card_seconds(work: Workload, index: int, card: CudaDevice) -> float:
    """How long the card is busy with kernels and with copies in and out. PyTorch's profiler sees CuPy's work too."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        simulate(work, index, card, Stages())
    busy = sum(event.self_device_time_total for event in trace.key_averages()) / 1e6
    return busy or math.nan  # Some drivers allow no profiling.


def _stage_seconds(work: Workload, index: int, device: Device) -> dict[str, float]:
    stages = Stages(device.wait)
    samples = simulate(work, index, device, stages)
    with tempfile.TemporaryDirectory() as folder:
        for number, layers in enumerate(samples):
            stages.timed("writing", functools.partial(write_layers, Path(folder, str(number)), layers, {}))
    return stages.seconds
