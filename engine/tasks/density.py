"""The density task: label the dense tissue in a reconstructed volume."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.tasks.spec import Density
from deepvct.engine.tasks.task import SCORED, Labelling, Metric, Panel
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    from deepvct.engine.imaging.detector import Projections
    from deepvct.engine.kernels.device import Device
    from deepvct.engine.phantoms.phantom import Phantom, Role
    from deepvct.engine.reconstruction.spec import Reconstruction
    from deepvct.engine.stages import Stages

_ROLES: dict[str, tuple["Role", ...]] = {
    "truth": ("dense",),
    "breast": ("skin", "adipose", "dense", "ligament", "lesion", "other"),
}


def make_sample(
    phantom: "Phantom",
    projections: "Projections",
    support_height_mm: float,
    spec: "Reconstruction",
    device: "Device",
    stages: "Stages",
) -> dict[str, Volume]:
    """The image, and the shares of each voxel that are dense and that are breast, as 0 to 255."""
    from deepvct.engine.reconstruction.methods import reconstruct
    from deepvct.engine.reconstruction.truth import tissue_share

    layers = {"image": reconstruct(projections, phantom.grid, support_height_mm, spec, device, stages)}
    for grid, prefix in {spec.scored_grid(phantom.grid): SCORED, layers["image"].grid: ""}.items():
        for name, roles in _ROLES.items():
            layers[prefix + name] = tissue_share(phantom, roles, grid, device, stages)
    return layers


def measure(spec: Density, counts: np.ndarray, level: np.ndarray | int) -> Mapping[str, np.ndarray]:
    """``counts`` holds the cases of one model in one arm, which are the cohort that Tversky's weights may come from."""
    at = np.broadcast_to(level, counts.shape[:-2])[..., None]
    tp, fp, fn, tn = (np.take_along_axis(cell, at, axis=-1)[..., 0] for cell in metrics.confusion(counts))
    found = metrics.overlap_metrics(tp, fp, fn, tn)
    estimate = metrics.ratio(counts.sum(axis=-2) @ metrics.PROBABILITIES, tp + fp + fn + tn)
    fn_weight: np.ndarray | float = spec.fn_weight
    fp_weight: np.ndarray | float = spec.fp_weight
    if spec.weights_from != "given":
        share = found["prevalence"] if spec.weights_from == "case" else metrics.ratio(np.sum(tp + fn), counts.sum())
        fn_weight, fp_weight = 1 - share, share
    tversky = metrics.tversky(tp, fp, fn, fn_weight, fp_weight)
    calibration = {"brier": metrics.brier(counts), "calibration_error": metrics.calibration_error(counts)}
    return (
        found
        | {"auc": metrics.auc(counts), "tversky": tversky}
        | calibration
        | densities(estimate, found["prevalence"])
    )


def densities(estimate: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    bias = 100 * (estimate - truth)
    return {"vbd_estimate": estimate, "vbd_error_pp": np.abs(bias), "vbd_bias_pp": bias}


TASK = Labelling(
    positive="dense tissue",
    negative="other tissue",
    metrics=(
        Metric("auc", "AUC", "Area under the ROC curve of a phantom's voxels", headline=True),
        Metric("dice", "Dice", "2 TP / (2 TP + FP + FN)", headline=True),
        Metric("jaccard", "Jaccard", "TP / (TP + FP + FN)"),
        Metric("tversky", "Tversky", "TP / (TP + fn_weight × FN + fp_weight × FP), with the task's weights"),
        Metric("tpr", "TPR", "Sensitivity: TP / (TP + FN)"),
        Metric("tnr", "TNR", "Specificity: TN / (TN + FP)"),
        Metric("ppv", "PPV", "TP / (TP + FP)"),
        Metric("npv", "NPV", "TN / (TN + FN)"),
        Metric("accuracy", "Accuracy", "Share of the voxels that are labelled rightly"),
        Metric("balanced_accuracy", "Balanced accuracy", "Mean of TPR and TNR"),
        Metric("prevalence", "Prevalence", "Share of the breast's voxels that are dense", None),
        Metric("vbd_estimate", "Estimated density", "Mean probability over the breast's voxels", None),
        Metric(
            "vbd_error_pp",
            "Density error, pp",
            "|estimated density − prevalence|, in percentage points",
            False,
            True,
            (0, 100),
        ),
        Metric(
            "vbd_bias_pp", "Density bias, pp", "The same with its sign: above 0 is too dense", None, False, (-100, 100)
        ),
        Metric("brier", "Brier score", "Mean squared difference of probability and truth", False),
        Metric("calibration_error", "Calibration error", "Mean |probability − share dense|, in ten bins", False),
    ),
    panels=(
        Panel("Reconstruction", "none"),
        Panel("Truth", "truth"),
        Panel("Errors", "outcomes"),
        Panel("Confidence", "confidence"),
    ),
    rank_by="dice",
    measure=measure,
)
