"""The lesion-roi task: outline tumours in small slices of a tomosynthesis volume."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from deepvct.engine.analysis.counts import ratio
from deepvct.engine.analysis.intervals import mean_estimate
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.examples import Tensors, TrainingData, resized
from deepvct.engine.learning.spec import Segmenter
from deepvct.engine.tasks.findings import Chart, Findings, Listing, View, as_scale
from deepvct.engine.tasks.spec import LesionRoi
from deepvct.engine.tasks.study import CaseFiles, Evaluation, Predict, SampleSize, Setup, Study
from deepvct.engine.tasks.task import OUTCOME_COLOURS, TRUTH_COLOUR, Metric, outcomes
from deepvct.engine.volume import Grid, Volume, resampled

if TYPE_CHECKING:
    import pandas as pd

    from deepvct.engine.tasks.acquisition import Acquisition

FEWEST_PAIRS = 30
_OVERLAPS = ("f1", "iou", "precision", "recall")
_RADII_MM = (0, 1, 2, 3, 4, np.inf)
_ACROSS_PLANES = 0.75
"""Of how far a tumour may lie off centre within a plane."""


def make_sample(spec: LesionRoi, acquisition: "Acquisition") -> Layers:
    """The slices of one volume after another, as 8 bits. Each volume is scaled between its own extremes."""
    from deepvct.engine.reconstruction.truth import lesion_share
    from deepvct.engine.tasks.acquisition import measures_of

    masses, rng = [each for each in acquisition.phantom.lesions if each.kind == "mass"], acquisition.rng("regions")
    shape, planes = np.array([spec.planes, spec.side, spec.side]), acquisition.reconstruction
    spacing = np.array([planes.plane_spacing_mm, planes.pixel_mm, planes.pixel_mm])
    shifts = rng.uniform(-1, 1, (len(masses), 3)) * spec.off_centre * np.array([_ACROSS_PLANES, 1, 1]) - 0.5
    grids = [
        Grid.from_corner(shape, spacing, mass.centre_mm + shift * shape * spacing)
        for mass, shift in zip(masses, shifts, strict=True)
    ]
    made, wanted = acquisition.scan(), (spec.planes, spec.resized, spec.resized)
    images = np.concatenate([_as_bytes(resized(each.data, wanted)) for each in acquisition.reconstruct(made, grids)])
    truth = np.concatenate([resized(lesion_share(masses, grid), wanted) > 0.5 for grid in grids])
    lesions = [mass.metadata_on(grids[k].divided(wanted), k * spec.planes) for k, mass in enumerate(masses)]
    metadata = {"measures": measures_of(made), "lesions": lesions, "planes": spec.planes}
    metadata["stratum"] = acquisition.stratum
    return _stacked(images, truth, planes.pixel_mm * spec.side / spec.resized, metadata)


def import_sample(spec: LesionRoi, given: CaseFiles) -> Layers:
    """A slice or a stack of them, already cut around its tumour. It is resized whatever its pixels are."""
    from deepvct.engine.formats.placement import placed

    planes, frame = given.image.planes, given.image.frame()
    own = Grid.from_corner(planes.shape, (1, 1, 1), (0, 0, 0))
    wanted = own.divided((len(planes), spec.resized, spec.resized))

    def sized(data: np.ndarray) -> np.ndarray:
        is_larger = min(planes.shape[1:]) > spec.resized
        return resampled(Volume(data, own), wanted) if is_larger else resized(data.astype(np.float32), wanted.shape)

    truth = np.zeros(wanted.shape, bool)
    if given.mask:
        truth = sized(resampled(placed(given.mask, given.image), frame) > 0.5) > 0.5
    images = np.rint(sized(planes)).astype(np.uint8) if planes.dtype == np.uint8 else _as_bytes(sized(planes))
    pixel_mm = (given.image.spacing_mm[-1] or 1) * planes.shape[2] / spec.resized
    metadata = {"lesions": [{"radius_mm": None}], "planes": len(planes), "side_pixels": max(planes.shape[1:])}
    return _stacked(images, truth, pixel_mm, metadata | {"has_scale": given.image.spacing_mm[-1] is not None})


def describe(sample: Layers) -> dict[str, float]:
    """A slice is resized whatever it shows, so its side says whether it was cut as in training."""
    image = sample["image"]
    found = {"values": float(image.data.mean()), "side_pixels": sample.metadata.get("side_pixels", image.grid.shape[2])}
    return found | ({"side_mm": float(image.grid.size_mm[2])} if sample.metadata.get("has_scale", True) else {})


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)


def _stacked(images: np.ndarray, truth: np.ndarray, pixel_mm: float, metadata: dict[str, Any]) -> Layers:
    grid = Grid.from_corner(images.shape, (1, pixel_mm, pixel_mm), (0, 0, 0))
    return Layers({"image": Volume(images, grid), "truth": Volume(truth.view(np.uint8), grid)}, metadata)


def _inputs(sample: Layers) -> np.ndarray:
    """Each slice is seen alone."""
    return (sample["image"].data[:, None] - np.float32(128)) / 64


def fit(spec: LesionRoi, model: Segmenter, training_data: TrainingData[Layers]) -> Tensors:
    from deepvct.engine.learning import segmenter

    return segmenter.fit(model, training_data, lambda sample: (_inputs(sample), sample["truth"].data), 2)


def predictor(spec: LesionRoi, model: Segmenter, tensors: Tensors, device: str) -> Predict:
    from deepvct.engine.learning import segmenter

    chances = segmenter.predictor(model, tensors, device)

    def predict(sample: Layers) -> Layers:
        chance, grid = np.exp(chances(_inputs(sample))[:, 1]), sample["image"].grid
        called, truth = chance >= 0.5, sample["truth"].data > 0
        counts = np.array([each.sum(axis=(1, 2)) for each in (called & truth, called & ~truth, ~called & truth)]).T
        layers = {"labels": Volume(called.view(np.uint8), grid), "probability": Volume(chance.astype(np.float16), grid)}
        return Layers(layers, {"counts": counts.tolist()})

    return predict


def _scores(counts: np.ndarray) -> dict[str, float]:
    """From the TP, FP and FN of each slice."""
    holds = counts[:, 0] + counts[:, 2] > 0
    (tp, fp, fn), each, empty = counts[holds].sum(axis=0), counts[holds].T, counts[~holds, 1]
    found = {
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
        "precision": ratio(tp, tp + fp) if tp + fp or not holds.any() else 0,
        "recall": ratio(tp, tp + fn),
        "f1_slices": ratio((2 * each[0] / (2 * each[0] + each[1] + each[2])).sum(), holds.sum()),
        "false_slices": ratio((empty > 0).sum(), (~holds).sum()),
        "false_pixels": ratio(empty.sum(), (~holds).sum()),
    }
    return {name: float(value) for name, value in found.items()}


def _tumours(test: Evaluation) -> Iterator[dict[str, Any]]:
    for sample, prediction in test.cases:
        volumes = np.reshape(prediction.metadata["counts"], (-1, sample.metadata["planes"], 3))
        for number, (lesion, counts) in enumerate(zip(sample.metadata["lesions"], volumes, strict=True), 1):
            yield test.row(sample, tumour=number, radius_mm=lesion["radius_mm"], **_scores(counts))


def _groups(test: Evaluation) -> Iterator[dict[str, Any]]:
    """A patient's files are pooled, as a phantom's slices are."""
    counts: dict[str, list[list[int]]] = {}
    for sample, prediction in test.cases:
        counts.setdefault(sample.metadata["group"], []).extend(prediction.metadata["counts"])
    return ({"group": group, **test.identity, **_scores(np.array(held))} for group, held in counts.items())


def _by_radius(tumours: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    rows, bands = [], np.digitize(tumours["radius_mm"].astype(float), _RADII_MM) - 1
    for (arm, model, band), held in tumours[bands < len(_RADII_MM) - 1].groupby(
        ["arm", "model", bands[bands < len(_RADII_MM) - 1]]
    ):
        row = {
            "arm": arm,
            "model": model,
            "radius_from_mm": _RADII_MM[band],
            "mean_radius_mm": held["radius_mm"].mean(),
        }
        for name in _OVERLAPS:
            estimate = mean_estimate(held.groupby(["seed", "group"])[name].mean().unstack().to_numpy(), (0, 1))
            row |= {name: estimate.value} | (
                {"f1_low": estimate.ci_low, "f1_high": estimate.ci_high} if name == "f1" else {}
            )
        rows.append(row | {"phantoms": held["group"].nunique()})
    return pd.DataFrame(rows)


def _wilcoxon(cases: "pd.DataFrame") -> "pd.DataFrame":
    """The first model of an arm less each other, on each phantom's mean over the splits and seeds that tested it."""
    import pandas as pd

    from deepvct.engine.analysis.significance import wilcoxon

    rows = []
    for (arm, held), name in ((pair, name) for pair in cases.groupby("arm", sort=False) for name in _OVERLAPS):
        table, (first, *others) = held.groupby(["group", "model"])[name].mean().unstack(), held["model"].unique()
        for other in others:
            differences = (table[first] - table[other]).dropna().to_numpy()
            p_value = wilcoxon(differences) if len(differences) >= FEWEST_PAIRS else np.nan
            found = {
                "median_difference": np.median(differences) if len(differences) else np.nan,
                "pairs": len(differences),
            }
            found |= {"p_value": p_value, "p_bonferroni": np.minimum(p_value * len(others), 1)}
            rows.append({"arm": arm, "metric": name, "model": first, "against": other} | found)
    return pd.DataFrame(rows)


def conclude(spec: LesionRoi, tests: Sequence[Evaluation], seed: int) -> Findings:
    import pandas as pd

    rows = [t.row(sample, **_scores(np.array(found.metadata["counts"]))) for t in tests for sample, found in t.cases]
    groups = [row for test in tests for row in _groups(test)]
    tumours = pd.DataFrame([row for test in tests for row in _tumours(test)])
    by_radius, several = _by_radius(tumours), tumours["arm"].nunique() > 1
    about = (
        "Signed-rank tests of the first model less each other, paired by phantom or patient, and corrected among the "
        f"models. With under {FEWEST_PAIRS} pairs there is no test. They compare these trainings, and take no account "
        "of the luck of a training seed."
    )
    listings = [
        Listing("radius", "By tumour radius", "Means over phantoms of each tumour's own score.", by_radius),
        Listing("wilcoxon", "Wilcoxon tests", about, _wilcoxon(pd.DataFrame(groups))),
        Listing("tumours", "Each tumour", "", tumours, is_shown=False),
    ]
    curves = {
        f"{model} at {arm}" if several else model: (held["mean_radius_mm"].to_numpy(), held["f1"].to_numpy())
        for (arm, model), held in (by_radius.groupby(["arm", "model"]) if len(by_radius) else ())
    }
    methods = (
        f"Around each simulated tumour, and off its centre, {spec.side} × {spec.side} × {spec.planes} voxels were "
        f"reconstructed, scaled to 8 bits and cut into slices of {spec.resized} × {spec.resized} pixels. A pixel's "
        "truth is whether tumour fills most of its voxel. The models see one slice at a time, empty ones too, and "
        "call a pixel from a probability of a half. A phantom's or patient's scores pool the pixels of its slices that "
        "hold tumour, so large tumours weigh more; its empty slices are scored apart."
    )
    chart = Chart("F1 by tumour radius", "Radius, mm", "F1", curves)
    units = groups if len(groups) < len(rows) else []
    return Findings(rows, units, listings=listings, charts=[chart] * bool(curves), methods=[methods])


def views(spec: LesionRoi, sample: Layers, prediction: Layers) -> list[View]:
    image, truth, count = sample["image"], sample["truth"], sample.metadata["planes"]
    errors = outcomes(prediction["labels"].data > 0, truth.data > 0, np.array(True))
    radii = [each["radius_mm"] for each in sample.metadata["lesions"]]
    notes = [
        f"tumour {k + 1}{f', radius {r:.1f} mm' if r else ''}, slice {z + 1}"
        for k, r in enumerate(radii)
        for z in range(count)
    ]
    fullest = truth.data.sum(axis=(1, 2)).reshape(-1, count).argmax(axis=1) + count * np.arange(len(radii))
    shared: dict[str, Any] = {"planes": fullest[:4].tolist(), "notes": notes, "has_scale": radii[0] is not None}
    return [
        View("Slice", image, (0, 255), **shared),
        View("Truth", image, (0, 255), truth, {"tumour": TRUTH_COLOUR}, True, **shared),
        View("Errors", image, (0, 255), Volume(errors, image.grid), OUTCOME_COLOURS, **shared),
        View("Confidence", image, (0, 255), Volume(as_scale(prediction["probability"].data), image.grid), **shared),
    ]


def _check(spec: LesionRoi, setup: Setup) -> None:
    setup.require_lesions("masses", "The lesion-roi task cuts slices around tumours")
    setup.require_class_weights(2)


def _work(spec: LesionRoi, phantom: Mapping[str, Any]) -> SampleSize:
    count = (phantom["masses"] or {}).get("count", 0)
    return SampleSize(seconds=0.1 * count, items=count * spec.planes, pixels=spec.resized**2)


TASK = Study(
    metrics=(
        Metric("f1", "F1", "2 TP / (2 TP + FP + FN), over a phantom's slices that hold tumour", headline=True),
        Metric("iou", "IoU", "TP / (TP + FP + FN), on the same slices", headline=True),
        Metric("precision", "Precision", "TP / (TP + FP), and 0 if nothing is called", headline=True),
        Metric("recall", "Recall", "TP / (TP + FN)", headline=True),
        Metric("f1_slices", "F1 a slice", "The mean of each such slice's own F1, in which small sections weigh alike"),
        Metric("false_slices", "Empty slices marked", "Share of the slices without tumour that have a call", False),
        Metric("false_pixels", "False pixels", "Mean number in a slice without tumour", False, bounds=(0, 512**2)),
    ),
    rank_by="f1",
    make_sample=make_sample,
    import_sample=import_sample,
    fit=fit,
    predictor=predictor,
    conclude=conclude,
    views=views,
    work=_work,
    describe=describe,
    check=_check,
    needs_masks=True,
    is_sliced=True,
)
