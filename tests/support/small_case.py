"""A whole case, from seed to planes and truth, that is small enough for the shim."""

import numpy as np

from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct
from deepvct.engine.reconstruction.truth import tissue_share


def small_case(
    device: Device = CPU, tilt_deg: float = 0.0, path: str = "arc", moves: bool = False
) -> dict[str, np.ndarray]:
    detector = {"rows": 300, "columns": 160, "pitch_mm": 0.7, "tilt_deg": tilt_deg}
    detector |= {"saturation_mgy": 0.2} if moves else {}
    system = System(path={"kind": path, "views": 5}, detector=detector, paddle_tilt_deg=4 * moves)
    rng, exposure = np.random.default_rng(5), Exposure(patient_motion_mm=3 * moves)
    phantom = make_phantom(PhantomSpec(volume_ml=100, voxel_mm=0.7, compartments=60), rng, device)
    result = scan(phantom, system, rng, exposure, physics=Physics(photons=50_000), device=device)
    found = {
        "labels": device.get(phantom.labels),
        "counts": device.get(result.projections.counts),
        "exposure": np.array([result.exposure.mas, result.exposure.mgd_mgy, *result.measures.values()]),
    }
    for spec in (
        Reconstruction(method="fbp", pixel_mm=3.6),
        Reconstruction(method="backprojection", pixel_mm=1),
        Reconstruction(method="iterative", pixel_mm=2, plane_spacing_mm=2, iterations=1, total_variation=1e-3),
    ):
        planes = reconstruct(result.projections, phantom.grid, system.support_height_mm, spec, device)
        found[spec.method] = planes.data
    return found | {"truth": tissue_share(phantom, ("skin", "dense", "ligament"), planes.grid, device).data}
