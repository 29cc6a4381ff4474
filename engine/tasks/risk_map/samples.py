"""The risk-map task's samples: one projection, and the riskiest tissue on each of its rays."""

from dataclasses import replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.volumes import Image
from deepvct.engine.imaging.geometry import central_view
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.reconstruction.truth import lesion_paths, tissue_paths
from deepvct.engine.tasks.acquisition import Acquisition
from deepvct.engine.tasks.base import CaseFiles, Sample
from deepvct.engine.volume import Grid, Volume, resampled

_LEAST_AIR_BORDER = 0.45


def simulated_sample(acquisition: Acquisition, pixel_mm: float, least_mm: float) -> Sample:
    """The central view has its part of the scan's dose."""
    system, exposure = central_view(acquisition.system, acquisition.exposure)
    phantom, device = acquisition.phantom, acquisition.device
    scan = replace(acquisition, system=system, exposure=exposure).scan()
    integrals = line_integrals(scan.projections, max(1, round(pixel_mm / system.detector.pixel_mm)), device)
    views = integrals.views
    grid = Grid.from_corner(integrals.values.shape, (1, views.pixel_mm, views.pixel_mm), (-0.5, *views.corner[0, 1:]))
    inside, dense = tissue_paths(phantom, system, views, device)[0] >= least_mm
    in_lesion = lesion_paths(phantom, system, views)[0] >= least_mm
    truth = np.select([in_lesion, dense, inside], [3, 2, 1], 0).astype(np.uint8)[None]
    lesions = []
    for lesion in phantom.lesions:
        centre = views.pixels_of(np.add([lesion.centre_mm], (system.support_height_mm, 0, 0)))[0, 0]
        shadow_mm = grid.low_mm[1:] + centre * views.pixel_mm
        lesions.append(lesion.metadata() | {"shadow_mm": shadow_mm.tolist(), "index": [0, *(centre - 0.5).tolist()]})
    layers = {"image": Volume(device.get(integrals.values), grid), "truth": Volume(truth, grid)}
    return Layers(layers, {"measures": acquisition.measures(scan), "lesions": lesions})


def imported_sample(files: CaseFiles, pixel_mm: float) -> Sample:
    """The image holds line integrals, or anything in proportion to them; a mask holds the four classes."""
    if len(files.image.planes) > 1:
        raise InputError(
            f"{files.image.source} has several planes, but a risk map needs one projection. Save it alone."
        )
    _check_line_integrals(files.image)
    image = files.image.volume()
    grid = image.grid.divided(np.maximum(np.rint(image.grid.size_mm / (1, pixel_mm, pixel_mm)), 1).astype(int))
    layers = {"image": Volume(resampled(image, grid), grid)}
    if files.mask:
        if not np.isin(files.mask.data, range(4)).all():
            raise InputError(f"{files.mask.source} must hold the classes 0 to 3. Save it so.")
        classes = placed(files.mask, files.image)
        fractions = [resampled(Volume(classes.data == k, classes.grid), grid) for k in (1, 2, 3)]
        layers["truth"] = Volume(np.argmax([1 - np.sum(fractions, axis=0), *fractions], axis=0).astype(np.uint8), grid)
    return Layers(layers, {"lesions": []})


def _check_line_integrals(image: Image) -> None:
    """In line integrals the air is near 0, and it lines most of the image's border. In counts it is brightest."""
    plane = image.planes[0].astype(np.float32)
    border, bright = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]]), np.quantile(plane, 0.99)
    if image.metadata.get("intent") == "for processing" or np.mean(np.abs(border) < 0.15 * bright) < _LEAST_AIR_BORDER:
        raise InputError(
            f"{image.source} holds detector counts, or has no air of about 0 around the breast. A risk map needs line "
            "integrals: save −ln(counts / flat field)."
        )
