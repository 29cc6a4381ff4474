"""RTK (Rit et al. 2014) on the same arrays as our projectors, in turns, on one thread each.

RTK's speed depends on the order of the detector's axes, so each direction gets its faster one: x first for Joseph's
forward projector, and y first for the back-projector. Its times cover its filter alone, on memory that is already
touched. Ours cover the whole call: finding the corners, two materials, the source's blur and allocating the result.
"""

from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from deepvct.engine.bench.case import Workload, time_stored
from deepvct.engine.bench.measures import timed
from deepvct.engine.errors import DeepVctError
from deepvct.engine.imaging.geometry import ProjectionGeometry, on_support, views_of
from deepvct.engine.imaging.projection import fit_basis, project
from deepvct.engine.imaging.spectrum import tube_spectrum
from deepvct.engine.phantoms.generation import make_phantom
from deepvct.engine.reconstruction.operators import back_project
from deepvct.engine.volume import Grid

_MOST_DIFFERENCE = 0.02
"""RTK samples points where we average over areas, so the two differ at sharp edges."""


def compare_with_rtk(work: Workload) -> dict[str, Any]:
    """Return the ratio of RTK's CPU time to ours. Its forward projection of all views is spread over the rounds."""
    import itk

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    system = work.system
    phantom = make_phantom(work.phantom, np.random.default_rng(0))
    grid, views = on_support(phantom.grid, system), views_of(phantom.grid, system)
    weights = fit_basis([tissue.material for tissue in phantom.tissues], tube_spectrum(system.tube, 30)).weights
    volume = weights.sum(axis=1).astype(np.float32)[phantom.labels]

    def forward() -> np.ndarray:
        return project(phantom.labels, grid, weights, views, system.tube, work.physics)

    images, theirs = forward().sum(axis=1), np.empty((len(views), *views.shape), np.float32)
    time_stored(work, 0, "cpu")
    ours, cases, rtk_seconds = [], [], 0.0
    for turn in range(work.rounds):
        share = slice(turn, None, work.rounds)
        ours.append(timed(forward)[1].cpu)
        theirs[share], seconds = joseph(volume, grid, views[share])
        rtk_seconds += seconds
        cases.append(time_stored(work, turn + 1, "cpu").cpu)
    del volume
    finest, *_, widest = (
        reconstruction.grid(phantom.grid).moved((system.support_height_mm, 0, 0)) for reconstruction in work.planes
    )
    backward = _compare_backward(images, views, grid.divided((widest.shape[0], *grid.shape[1:])), work.rounds)
    return {
        "forward_vs_rtk": rtk_seconds / median(ours),
        "backward_vs_rtk": backward["ratio"],
        "case_vs_rtk_forward": rtk_seconds / median(cases),
        "rtk": {
            "case_cpu_seconds": median(cases),
            "forward": comparison(median(ours), rtk_seconds, images, theirs),
            "backward": backward,
            "backward_coarse": _compare_backward(images, views, finest, work.rounds),
        },
    }


def _compare_backward(images: np.ndarray, views: ProjectionGeometry, grid: Grid, rounds: int) -> dict[str, Any]:
    our_seconds, rtk_seconds = [], []
    for _ in range(rounds):
        ours, seconds = timed(lambda: back_project(images, views, grid))
        theirs, their_seconds = _back_projection(images, views, grid)
        our_seconds.append(seconds.cpu)
        rtk_seconds.append(their_seconds)
    theirs /= len(views)
    figures = comparison(median(our_seconds), median(rtk_seconds), ours, theirs)
    return figures | {"voxels": list(grid.shape), "updates_a_second": ours.size * len(views) / median(our_seconds)}


def comparison(our_seconds: float, rtk_seconds: float, ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """The column at the chest wall is left out, since RTK's arrays end at the centres of their outer elements."""
    ours, theirs = ours[..., 1:], theirs[..., 1:]
    squares = [(np.square(a - b).sum(), np.square(b).sum()) for a, b in zip(ours, theirs, strict=True)]
    difference = float(np.sqrt(np.divide(*np.sum(squares, axis=0))))
    if not difference < _MOST_DIFFERENCE:
        raise DeepVctError(
            f"RTK's result differs from ours by {difference:.1%} RMS, so their times cannot be compared. "
            "Run 'deepvct validate', and report this with the version of itk-rtk."
        )
    return {
        "cpu_seconds": our_seconds,
        "rtk_cpu_seconds": rtk_seconds,
        "ratio": rtk_seconds / our_seconds,
        "relative_rms_difference": difference,
    }


def joseph(volume: np.ndarray, grid: Grid, views: ProjectionGeometry) -> tuple[np.ndarray, float]:
    blank = np.full((len(views), *views.shape), 0, np.float32)
    inputs = _detector_image(blank, views), volume_image(volume, grid)
    geometry = rtk_geometry(views.source, views.corner, views.column_step, views.row_step)
    return run_filter(lambda rtk: rtk.JosephForwardProjectionImageFilter[tuple(map(type, inputs))], inputs, geometry)


def _back_projection(images: np.ndarray, views: ProjectionGeometry, grid: Grid) -> tuple[np.ndarray, float]:
    """Exchanging the detector's axes would turn its face away from the source, so x is reversed as well."""
    turned = np.ascontiguousarray(images[..., ::-1].mT)
    inputs = volume_image(np.full(grid.shape, 0, np.float32), grid), _detector_image(turned, views)
    corner = views.corner + views.shape[1] * views.column_step
    geometry = rtk_geometry(views.source, corner, views.row_step, -views.column_step)
    return run_filter(lambda rtk: rtk.BackProjectionImageFilter[tuple(map(type, inputs))], inputs, geometry)


def run_filter(kind: Callable[[Any], Any], inputs: tuple[Any, Any], geometry: Any) -> tuple[np.ndarray, float]:
    import itk

    step = kind(itk.RTK).New()
    for number, image in enumerate(inputs):
        step.SetInput(number, image)
    step.SetGeometry(geometry)
    seconds = timed(step.Update)[1].cpu
    return itk.array_from_image(step.GetOutput()), seconds


def rtk_geometry(source: np.ndarray, corner: np.ndarray, first_axis: np.ndarray, second_axis: np.ndarray) -> Any:
    """Build RTK's geometry from (views, 3) vectors in our axis order, which is the reverse of ITK's."""
    import itk

    geometry = itk.RTK.ThreeDCircularProjectionGeometry.New()
    axes = (axis / np.linalg.norm(axis, axis=1, keepdims=True) for axis in (first_axis, second_axis))
    kinds = 2 * [itk.Point[itk.D, 3]] + 2 * [itk.Vector[itk.D, 3]]
    for vectors in zip(source, corner, *axes, strict=True):
        if not geometry.AddProjection(
            *(kind(vector[::-1].tolist()) for kind, vector in zip(kinds, vectors, strict=True))
        ):
            raise DeepVctError("RTK refused the scanner's geometry. Report this with the version of itk-rtk.")
    return geometry


def _detector_image(images: np.ndarray, views: ProjectionGeometry) -> Any:
    pixel = views.pixel_mm
    return volume_image(images, Grid(images.shape, (1, pixel, pixel), (0, pixel / 2, pixel / 2)))


def volume_image(data: np.ndarray, grid: Grid) -> Any:
    import itk

    image = itk.image_view_from_array(data)
    image.SetSpacing(grid.spacing_mm[::-1])
    image.SetOrigin(grid.origin_mm[::-1])
    return image
