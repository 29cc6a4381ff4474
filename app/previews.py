"""What the helper process computes for the designing screens. The window itself never calls these."""

import functools
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from deepvct.app.subject import PhantomFile
from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import read_image, read_volume
from deepvct.engine.imaging.geometry import in_beam
from deepvct.engine.imaging.spec import Orbit
from deepvct.engine.kernels.device import CPU
from deepvct.engine.phantoms.generation import make_phantom
from deepvct.engine.phantoms.imported import count_labels, import_phantom
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.phantoms.texture import mixtures
from deepvct.engine.trial.cohort import Case, draw_phantom, draws_in
from deepvct.engine.trial.spec import Trial
from deepvct.engine.volume import Grid, Volume

Subject = int | PhantomFile
_LEAST_SHOWN = 0.25
"""The fraction of a voxel that a structure must fill to give it its colour."""
_MOST_VOXELS = 6 * 10**7
_SCAN_MM, _SCAN_PHOTONS, _CT_VIEWS = 0.4, 500_000, 120


def labels_in(path: Path) -> tuple[dict[int, int], bool]:
    """The voxels of each label, and whether the file leaves its spacing open."""
    image = read_image(path)
    return count_labels(image.planes, str(path)), None in image.spacing_mm


def phantom_preview(trial: Trial, subject: Subject, voxel_mm: float) -> dict[str, Any]:
    phantom = _phantom(trial, subject, voxel_mm)
    labels, tissues = _in_few_colours(phantom)
    drawn = {}
    if isinstance(subject, int):
        spec = draw_phantom(trial.phantom, trial.seed, Case("train", subject)).model_dump()
        drawn = {key: spec[key] for key in draws_in(trial.phantom) if isinstance(spec.get(key), int | float | str)}
    return {
        "labels": Volume(labels, phantom.grid),
        "tissues": tissues,
        "measures": phantom.coarse(0).measures(),
        "drawn": drawn,
    }


def _in_few_colours(phantom: Phantom) -> tuple[np.ndarray, list[tuple[str, str, float]]]:
    """The mixtures of texture are gathered into sixths, and each lesion and thin structure is drawn whole."""
    blended, names = {*mixtures(), *(phantom.tissues[label] for label in phantom.gland_labels)}, []
    whole = {tissue.name: tissue for tissue in phantom.tissues if tissue.fraction == 1}
    for tissue in phantom.tissues:
        if tissue.fraction < 1 and tissue not in blended:
            fat_or_air = phantom.tissues[0 if tissue.role == "air" else phantom.gland_labels[0]]
            tissue = whole[tissue.name] if tissue.fraction >= _LEAST_SHOWN else fat_or_air
        sixth = min(int(6 * tissue.material.gland - 1e-6), 5)
        mixed = (f"{sixth / 6:.0%} to {(sixth + 1) / 6:.0%} gland", "dense" if sixth >= 3 else "adipose", 0.0)
        names.append(
            mixed
            if tissue in blended
            else (tissue.name, tissue.role, tissue.material.gland * (tissue.role != "lesion"))
        )
    kinds = {"mass": ("mass", "lesion", 0.0), "calcifications": ("calcification", "lesion", 0.0)}
    findings = (*phantom.lookalikes, *phantom.lesions)
    tissues = list(dict.fromkeys([*names, *(kinds[finding.kind] for finding in findings)]))
    labels = np.array([tissues.index(name) for name in names], np.uint8)[phantom.labels]
    for lesion in findings:
        shown = lesion.shares.data > (0.15 if lesion.kind == "mass" else 0)
        labels[lesion.box_in(phantom.grid)][shown] = tissues.index(kinds[lesion.kind])
    return labels, tissues


def breast_image(trial: Trial, case: str) -> dict[str, Any]:
    """The image that `generate` would write, with a mask of its lesions and look-alikes."""
    from deepvct.engine.exchange.data_set import image_breast
    from deepvct.engine.presentation.enhancement import WHITE

    image = image_breast(trial, case, "cpu")[0]
    lesions = Volume(image.mask(len(image.marks)), image.volume.grid)
    return {"grey": image.volume, "lesions": lesions, "window": (-350.0, 200.0) if image.kind == "ct" else (0, WHITE)}


def thumbnail(trial: Trial, case: int) -> dict[str, Any]:
    preview = phantom_preview(trial, case, 1.0)
    labels = preview.pop("labels").data
    return preview | {"plane": labels[len(labels) // 2]}


def outline_preview(trial: Trial, subject: Subject) -> dict[str, Any]:
    """The smoothed shares of each coarse voxel that are breast and that leave the beam, and a remark about those."""
    from deepvct.engine.runner.estimate import cut_off

    phantom = _phantom(trial, subject, 2.0)
    inside = phantom.labels > 0
    points = np.argwhere(inside) * phantom.grid.spacing_mm + phantom.grid.origin_mm
    cut = np.zeros_like(inside)
    cut[inside] = np.concatenate([~in_beam(part, trial.system).all(axis=0) for part in np.array_split(points, 20)])
    shares = gaussian_filter(np.array([inside, cut], np.float32), (0, 0.8, 0.8, 0.8))
    return {"shares": Volume(shares, phantom.grid), "remarks": cut_off(points[::7], trial.system)}


def scan_preview(trial: Trial, subject: Subject) -> dict[str, Any]:
    """The ordinary chain, on coarser voxels and pixels and with fewer photons for the scatter."""
    from deepvct.engine.analysis.display import flatten, window
    from deepvct.engine.imaging.scan import scan
    from deepvct.engine.imaging.technique import scan_beam
    from deepvct.engine.reconstruction.methods import reconstruct, reconstruct_regions
    from deepvct.engine.tasks.acquisition import binned_projections

    phantom, detector = _phantom(trial, subject, _SCAN_MM * 1.5), trial.system.detector
    binning = max(round(_SCAN_MM / detector.pitch_mm), detector.binning)
    system = trial.system.model_copy(update={"detector": detector.model_copy(update={"binning": binning})})
    if isinstance(path := system.path, Orbit):
        fewer = {"path": path.model_copy(update={"views": min(path.views, _CT_VIEWS)})}
        system = system.model_copy(
            update=fewer
            | {"detector": detector.model_copy(update={"binning": max(round(1.5 / detector.pitch_mm), binning)})}
        )
    physics = trial.physics.model_copy(update={"photons": min(trial.physics.photons, _SCAN_PHOTONS)})
    made = scan(phantom, system, np.random.default_rng(trial.seed), trial.exposure, physics)
    beam = scan_beam(system, made.exposure.kvp, phantom.thickness_mm).through_plate(system.paddle)
    preview = {
        "exposure": asdict(made.exposure),
        "spectrum": (beam.kev, beam.photons / np.trapezoid(beam.photons, beam.kev)),
        "projections": binned_projections(made.projections, CPU),
    }
    coarse = {"pixel_mm": 0.8, "pixels": None, "slab_mm": None, "plane_spacing_mm": 2.0}
    if system.is_ct:
        quick = {"method": "fbp"} if trial.reconstruction.solves_whole_breast else {}
        spec = trial.reconstruction.model_copy(update=coarse | quick | {"pixel_mm": 1.0})
        (planes,) = reconstruct_regions(
            made.projections, phantom.grid, system, made.exposure.kvp, spec, [spec.grid(phantom.grid)]
        )
        return preview | {"planes": planes, "window": (-350.0, 200.0), "remark": ""}
    try:
        planes = reconstruct(
            made.projections, phantom.grid, system.support_height_mm, trial.reconstruction.model_copy(update=coarse)
        )
    except InputError as error:
        return preview | {"planes": None, "remark": str(error)}
    inside = _resampled(phantom, planes.grid) > 0
    flat = flatten(planes.data, inside, planes.grid)
    return preview | {"planes": Volume(flat, planes.grid), "window": window(flat, inside), "remark": ""}


def _phantom(trial: Trial, subject: Subject, voxel_mm: float) -> Phantom:
    """On voxels no finer than ``voxel_mm``."""
    if isinstance(subject, PhantomFile):
        phantom = _imported(subject, subject.path.stat().st_mtime_ns)
        most = np.ceil(phantom.grid.size_mm / max(voxel_mm, np.cbrt(phantom.grid.size_mm.prod() / _MOST_VOXELS)))
        grid = phantom.grid.divided(np.minimum(phantom.grid.shape, most).astype(int))
        return replace(phantom, labels=_resampled(phantom, grid), grid=grid)
    case = Case("train", subject)
    if test_object := trial.task.own_phantom(case.rng(trial.seed, "phantom")):
        grid = test_object.grid.divided(
            np.minimum(test_object.grid.shape, test_object.grid.size_mm // voxel_mm).astype(int)
        )
        return replace(test_object, labels=_resampled(test_object, grid), grid=grid)
    spec = draw_phantom(trial.phantom, trial.seed, case)
    voxel_mm = max(voxel_mm, spec.voxel_mm, round(np.cbrt(spec.extent(1)[0].size_mm.prod() / _MOST_VOXELS), 2))
    return make_phantom(spec.model_copy(update={"voxel_mm": voxel_mm}), case.rng(trial.seed, "phantom"))


@functools.lru_cache(maxsize=1)
def _imported(file: PhantomFile, modified: int) -> Phantom:
    volume, world = read_volume(file.path, file.spacing_mm)
    return import_phantom(volume, world, dict(file.labels), str(file.path), file.breast).phantom


def _resampled(phantom: Phantom, grid: Grid) -> np.ndarray:
    """Resample the labels by taking the label at each voxel's centre."""
    source = phantom.grid
    places = ((grid.centres_mm(axis) - source.low_mm[axis]) // source.spacing_mm[axis] for axis in range(3))
    indices = [
        np.clip(coordinates.astype(int), 0, count - 1) for coordinates, count in zip(places, source.shape, strict=True)
    ]
    return phantom.labels[np.ix_(*indices)]
