"""Cone-beam projection and FDK beside RTK's, on one thread each: a hanging breast on 0.5 mm voxels, in 180 views."""

from statistics import median
from typing import Any

import numpy as np

from deepvct.engine.bench.measures import timed
from deepvct.engine.bench.rtk import comparison, joseph, rtk_geometry, run_filter, volume_image
from deepvct.engine.imaging.geometry import ProjectionGeometry, axis_height_mm, on_support, views_of
from deepvct.engine.imaging.orbit import fans_of
from deepvct.engine.imaging.spec import System
from deepvct.engine.kernels.cone import project_cone
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.spec import Pendant, Texture
from deepvct.engine.reconstruction.ct import fdk
from deepvct.engine.reconstruction.preparation import Integrals
from deepvct.engine.volume import Grid


def compare_cone(with_rtk: bool, voxel_mm: float = 0.5, views: int = 180, rounds: int = 3) -> dict[str, Any]:
    """Return our CPU seconds and, if RTK is used, the ratio of its time to ours. RTK runs once."""
    detector = {"binning": round(4 * voxel_mm)}
    system = System.model_validate({"preset": "breast-ct", "path": {"views": views}, "detector": detector})
    phantom = make_phantom(
        PhantomSpec(voxel_mm=voxel_mm, outline=Pendant(), texture=Texture()), np.random.default_rng(0)
    )
    volume = np.array([tissue.material.density_g_cm3 for tissue in phantom.tissues], np.float32)[phantom.labels]
    grid, seen = on_support(phantom.grid, system), views_of(phantom.grid, system)
    forward = [timed(lambda: project_cone(volume, grid, fans_of(seen), seen.shape)) for _ in range(rounds)]
    images = forward[0][0]
    backward = [timed(lambda: fdk(Integrals(images, seen), [grid], system, None)[0]) for _ in range(rounds)]
    seconds = [median(timing.cpu for _, timing in runs) for runs in (forward, backward)]
    if not with_rtk:
        return {"ct": {"forward": {"cpu_seconds": seconds[0]}, "fdk": {"cpu_seconds": seconds[1]}}}
    import itk

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    theirs, their_seconds = joseph(volume, grid, seen)
    comparisons = {"forward": comparison(seconds[0], their_seconds, images, theirs)}
    theirs, their_seconds = _rtk_fdk(images, seen, grid, system)
    comparisons["fdk"] = comparison(seconds[1], their_seconds, backward[0][0][..., 1:], theirs[..., 1:])
    return {
        "cone_forward_vs_rtk": comparisons["forward"]["ratio"],
        "fdk_vs_rtk": comparisons["fdk"]["ratio"],
        "ct": comparisons,
    }


def _rtk_fdk(images: np.ndarray, views: ProjectionGeometry, grid: Grid, system: System) -> tuple[np.ndarray, float]:
    """RTK turns about its y and filters along its detector's first axis, so its (x, y, z) is our (y, x, z)."""
    swap, axis = [0, 2, 1], np.array([axis_height_mm(system), 0, 0])
    source, corner = ((points - axis)[:, swap] for points in (views.source, views.corner))
    geometry = rtk_geometry(source, corner, views.row_step[:, swap], views.column_step[:, swap])
    rtk_grid = Grid(
        *(tuple(np.array(vector)[swap].tolist()) for vector in (grid.shape, grid.spacing_mm, grid.origin_mm - axis))
    )
    pixel, turned = views.pixel_mm, np.ascontiguousarray(images.mT)
    blank = np.full(rtk_grid.shape, 0, np.float32)
    inputs = (
        volume_image(blank, rtk_grid),
        volume_image(turned, Grid(turned.shape, (1, pixel, pixel), (0, pixel / 2, pixel / 2))),
    )
    volume, seconds = run_filter(lambda rtk: rtk.FDKConeBeamReconstructionFilter[type(inputs[0])], inputs, geometry)
    return volume.mT, seconds
