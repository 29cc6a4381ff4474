"""The acr task's samples: an image of the phantom at a drawn technique, or from a site's own file."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from deepvct.engine.analysis import acr_scoring as rules
from deepvct.engine.analysis.acr_finding import Found, cut_objects, find_phantom, identify_phantom
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.imaging.scan import Scan
from deepvct.engine.phantoms.acr import Layout, Pose, draw_pose
from deepvct.engine.tasks.acquisition import Acquisition
from deepvct.engine.tasks.acr.images import as_sample
from deepvct.engine.tasks.acr.readings import scores_in
from deepvct.engine.tasks.acr.settings import AcrSettings
from deepvct.engine.tasks.base import CaseFiles, Sample

_FAULTS = {"low dose": 0.45, "added noise": 0.35, "blur": 0.12, "no grid": 0.08}


def expose(spec: AcrSettings, acquisition: Acquisition) -> tuple[Scan, dict[str, Any]]:
    """Return the scan, and the technique that the operator set. A low dose is a tube that gives less than that."""
    rng, system, fixed = acquisition.rng("technique"), acquisition.system, acquisition.exposure
    kvp, mas, severity = (
        float(np.rint(rng.uniform(spec.kvp[0] - 0.5, spec.kvp[1] + 0.5))),
        rng.uniform(*spec.mas),
        rng.random(),
    )
    fault = str(rng.choice(list(_FAULTS), p=list(_FAULTS.values()))) if rng.random() < spec.faulty else "none"
    technique = {"kvp": fixed.kvp or min(max(kvp, spec.kvp[0]), spec.kvp[1]), "mas": fixed.mas or mas}
    changes = {"blur": {"mtf50_per_mm": 2.5 * 0.3**severity}, "added noise": {"noise_electrons": 2e4 * 5**severity}}
    detector = system.detector.model_copy(update=changes.get(fault, {}))
    system = system.model_copy(update={"detector": detector, "grid": None if fault == "no grid" else system.grid})
    delivered = technique["mas"] * (0.5 * 0.15**severity if fault == "low dose" else 1)
    exposure = fixed.model_copy(update=technique | {"mas": delivered, "mgd_mgy": None})
    scan = replace(acquisition, system=system, exposure=exposure).scan()
    return scan, asdict(scan.exposure) | {"mas": technique["mas"], "delivered_mas": delivered, "fault": fault}


def simulated_sample(spec: AcrSettings, acquisition: Acquisition) -> Sample:
    """The observer reads the objects where they truly lie. The models get them as they were found, as in use."""
    layout, (scan, measures) = spec.layout, expose(spec, acquisition)
    pose = draw_pose(layout, spec.tilt_deg, acquisition.rng("phantom"))
    image, views = acquisition.device.get(scan.projections.counts[0]), scan.projections.views
    base, wax, _ = layout.data["layers_mm"]
    places = pose.of(np.array([(0, 0), (1, 0), (0, 1)]))
    pixels = (
        views.pixels_of(np.column_stack([np.full(3, acquisition.system.support_height_mm + base + wax / 2), places]))[0]
        - 0.5
    )
    true = Found(layout, Pose(pixels[0], (pixels[1:] - pixels[0]).T), -1.0, False)
    insert = find_phantom(image, layout, views.pixel_mm)
    sample = as_sample(
        image,
        insert if insert and insert.is_sure else replace(true, step=insert.step if insert else -1.0),
        views.pixel_mm,
    )
    metadata = {
        "measures": measures | sample.metadata["measures"],
        "scores": rules.observe(cut_objects(image, true).crops, layout).tolist(),
    }
    return Layers(sample, sample.metadata | metadata | {"labelled_by": "model"})


def imported_sample(files: CaseFiles, layout: Layout) -> Sample:
    """Its scores are in the cohort's table, or in the task's."""
    image = files.image.planes[0]
    if len(files.image.planes) > 1 or (insert := identify_phantom(image, layout, files.image.spacing_mm[-1])) is None:
        raise InputError(f"{files.image.source} is no single image of a whole ACR phantom. Remove it from the folder.")
    if insert.layout is not layout:
        raise InputError(
            f"{files.image.source} shows the {insert.layout.title}, but the trial is of the {layout.title}. "
            f"Remove it from the folder, or set task.phantom to {insert.layout.name}."
        )
    sample = as_sample(image, insert, files.image.spacing_mm[-1])
    row, measures = files.row, sample.metadata["measures"]
    technique = {name: (row and row.number(name)) or files.image.metadata.get(name) for name in ("kvp", "mas")}
    scores = scores_in(row, layout) if row and layout.targets[0].name in row.cells else None
    return Layers(
        sample, sample.metadata | {"measures": measures | technique, "scores": scores, "labelled_by": "reader"}
    )
