"""Each study at a size that runs in seconds."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np

from deepvct import engine

_BREAST = {"phantom.voxel_mm": 0.8, "phantom.compartments": 100, "physics.photons": 20_000}
_FLAT = _BREAST | {"phantom.outline": {"thickness_mm": 30, "depth_mm": 55}}
_FEW_VIEWS = {"path": {"views": 5}, "detector": {"binning": 3}}
_SMALL = {
    "risk-map": _FLAT
    | {
        "cohort": {"train": 4, "validation": 1, "test": 3},
        "task.pixel_mm": 1,
        "phantom.masses": {"count": 2, "shape": "ellipsoidal", "placement": "middle", "density_ratio": 1.6},
        "system": {"preset": "ngt", "detector": {"binning": 6}},
        "models.unet": {"kind": "segmenter", "steps": 150, "patch": 48, "width": 8, "class_weights": [1, 1, 2, 2]},
    },
    "lesion-roi": _FLAT
    | {
        "cohort": {"train": 3, "validation": 1, "test": 2},
        "task": {"kind": "lesion-roi", "side": 32, "resized": 32},
        "phantom.masses": {"count": 4, "radius_mm": 1.5, "largest_radius_mm": 3, "density_ratio": 1.5, "apart_mm": 9},
        "system": {"preset": "siemens-inspiration", **_FEW_VIEWS},
        "reconstruction.pixel_mm": 0.3,
        "models": {
            "unet": {"kind": "segmenter", "steps": 120, "width": 8, "loss": "cross-entropy+dice", "averaged": 0.1}
        },
    },
    "lesion-ct": _BREAST
    | {
        "cohort.test": 4,
        "task": {"kind": "lesion-ct", "folds": 4, "repeats": 2, "side_mm": 24},
        "phantom.voxel_mm": 1,
        "phantom.outline": {"kind": "pendant", "diameter_mm": 90, "length_mm": 60},
        "phantom.masses": {
            "count": 4,
            "shape": "clinical",
            "radius_mm": 3,
            "largest_radius_mm": 5,
            "malignant_share": 0.5,
        },
        "system": {"preset": "breast-ct", "path": {"views": 48}, "detector": {"binning": 4}},
        "reconstruction": {"pixel_mm": 1, "plane_spacing_mm": 1, "corrected": False},
        "factors": {},
        "models": {
            "wide": {"kind": "rgi"},
            "cube": {"kind": "rgi", "weight": "cube", "width_mm": 3},
            "true": {"kind": "true-mask"},
        },
    },
    "acr": {
        "cohort": {"train": 8, "validation": 2, "test": 3},
        "physics.photons": 20_000,
        "factors": {},
        "models": {
            "network": {"kind": "classifier", "steps": 25, "width": 4, "batch": 16},
            "prior": {"kind": "exposure-prior"},
        },
    },
    "detection": _FLAT
    | {
        "cohort": {"train": 4, "validation": 1, "test": 4},
        "task": {"kind": "detection", "side": 24, "planes": 3, "mass_mm": 12},
        "phantom.masses": {"count": 6, "shape": "ellipsoidal", "radius_mm": 2.5, "density_ratio": 1.2, "apart_mm": 10},
        "phantom.calcifications": None,
        "factors.system": {
            "flat": {"preset": "hologic-2d", "detector": {"binning": 6}},
            "deep": {"preset": "hologic-dimensions", **_FEW_VIEWS},
        },
        "models": {
            "hotelling": {"kind": "observer", "seeds": 2},
            "gabor": {"kind": "observer", "channels": "gabor", "in_3d": False, "seeds": 1},
            "eye": {"kind": "observer", "method": "npwe", "seeds": 2},
            "network": {"kind": "observer", "method": "network", "steps": 40, "seeds": 1},
        },
    },
}
STUDIES = tuple(_SMALL)
PERFECT = {
    "density": ["auc", "dice"],
    "risk-map": ["auc_adipose", "auc_dense", "auc_lesion", "dice_adipose", "dice_dense", "dice_lesion"],
    "lesion-roi": ["f1", "iou", "precision", "recall"],
    "lesion-ct": ["dice", "dice_3d"],
    "acr": ["binary_auc", "binary_f1", "multiclass_f1", "filtered_fraction", "filter_agreement"],
    "detection": ["auc"],
}
"""The metrics that are 1 for the truth itself."""
CHANCE = {
    "density": {"auc": 0.5, "auc_pooled": 0.5},
    "risk-map": {"auc_adipose": 0.5, "auc_dense": 0.5, "auc_lesion": 0.5},
    "lesion-roi": {"f1": 0},
    "lesion-ct": {"dice": 0, "auc": 0.5},
    "acr": {"binary_auc": 0.5},
    "detection": {"auc": 0.5},
}
"""What a constant probability of 0.3 scores."""
CONSTANT = {
    task: f"def predict(image):\n    return {'0.3' if task in ('acr', 'detection') else '0 * image + 0.3'}\n"
    for task in CHANCE
}


def truth_in(export, task):
    return export / ("truth.csv" if task in ("acr", "detection") else "masks")


def values(summary, model, metrics):
    """In every arm."""
    rows = summary[summary["model"] == model]
    return {metric: set(rows.loc[rows["metric"] == metric, "value"].round(9)) for metric in metrics}


def stored_run(task, folder):
    """A small run as the release wrote it."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "99be0fd" / f"{task}.zip", folder / "run")
    return folder / "run"


def stored_acr_model(folder, phantom):
    """The release's network, which grades any crop of a kind. Its card is changed to name another phantom."""
    (path,) = (stored_run("acr", folder) / "models" / "network").rglob("model.json")
    if phantom != "acr-1999":
        card = json.loads(path.read_text())
        path.write_text(json.dumps(card | {"task": card["task"] | {"phantom": phantom}}))
    return path.parent


def small(template, changes=None):
    return engine.load_trial(template, changes=_SMALL[template.removesuffix("-digital")] | (changes or {}))


def acr_image(mas, phantom="acr-1999"):
    """Raw counts, on 0.07 mm pixels."""
    return _acr_image(mas, phantom)


@functools.cache
def _acr_image(mas, phantom):
    from deepvct.engine.phantoms.acr import acr_phantom, draw_pose, load_layout

    rng, layout = np.random.default_rng(3), load_layout(phantom)
    settings = engine.load_system("hologic-2d"), rng, engine.Exposure(kvp=28, mas=mas), engine.Physics(photons=50_000)
    return engine.scan(acr_phantom(layout, draw_pose(layout, 3, rng), True), *settings).projections.counts[0]
