"""The cost of one breast of the template population."""

import numpy as np

from deepvct.engine.bench.case import Workload
from deepvct.engine.bench.measures import peak_bytes, timed
from deepvct.engine.imaging.scan import scan
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.phantoms.anatomical.generator import AnatomicalSpec
from deepvct.engine.phantoms.generation import make_phantom
from deepvct.engine.presentation.images import clinical_images
from deepvct.engine.trial.files import load_trial

_MEDIAN = {"volume_ml": 660, "usual_thickness_mm": 57, "density": 0.1}


def measure_population(work: Workload, device_kind: str) -> dict[str, float]:
    """Return the median CPU seconds to grow a median breast and to make its processed mammogram, after a first one."""
    coarsening = max(1, round(work.phantom.voxel_mm / 0.2))
    trial = load_trial("population", changes={"system.detector.binning": min(coarsening, 8)})
    spec, device = AnatomicalSpec.model_validate(_MEDIAN | {"voxel_mm": 0.2 * coarsening}), choose_device(device_kind)

    def one(rng: np.random.Generator) -> tuple[float, float]:
        phantom, growing = timed(lambda: make_phantom(spec, rng, device))
        scanned, scanning = timed(lambda: scan(phantom, trial.system, rng, trial.exposure, trial.physics, device))
        settings = (trial.system, trial.reconstruction, trial.presentation, device)
        return growing.cpu, scanning.cpu + timed(lambda: clinical_images(phantom, scanned, *settings))[1].cpu

    seconds = [one(np.random.default_rng(seed)) for seed in range(4)]
    growing, imaging = np.median(seconds[1:], axis=0).tolist()
    return {"grow_cpu_seconds": growing, "mammogram_cpu_seconds": imaging, "peak_gb": peak_bytes() / 1e9}
