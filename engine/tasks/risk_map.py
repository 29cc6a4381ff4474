"""The risk-map task: from a scan's central projection, the riskiest tissue on each ray."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage, special

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis.intervals import pooled_auc_estimate
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.examples import Tensors, TrainingData, resized
from deepvct.engine.learning.spec import PositionPrior, Segmenter
from deepvct.engine.tasks.findings import DIAGONAL, Chart, Findings, View, as_scale, roc_points
from deepvct.engine.tasks.spec import RiskMap
from deepvct.engine.tasks.study import CaseFiles, Evaluation, Predict, SampleSize, Study, by_series
from deepvct.engine.tasks.task import Metric
from deepvct.engine.volume import Grid, Volume, resampled

if TYPE_CHECKING:
    from deepvct.engine.formats.volumes import Image
    from deepvct.engine.tasks.acquisition import Acquisition

CLASSES = {"adipose": "#E69F00", "dense": "#0072B2", "lesion": "#CC79A7"}
"""Classes 1 to 3, with their colours. Class 0 is air and skin."""
_RATES = ("tpr", "tnr", "ppv", "npv")
_PRIOR_CELLS = (64, 32)
_BACKGROUND_MM, _PEAK_BLUR_MM, _PEAKS_APART_MM, _HIT_MM, _MOST_PEAKS = 8.0, 1.0, 7.0, 1.0, 30
_FALSE_PEAKS = 2
_LEAST_AIR_BORDER = 0.45


def make_sample(spec: RiskMap, acquisition: "Acquisition") -> Layers:
    """The central view has its share of the scan's dose."""
    from deepvct.engine.imaging.geometry import central_view
    from deepvct.engine.reconstruction.preparation import line_integrals
    from deepvct.engine.reconstruction.truth import lesion_paths, tissue_paths
    from deepvct.engine.tasks.acquisition import measures_of

    system, exposure = central_view(acquisition.system, acquisition.exposure)
    phantom, device = acquisition.phantom, acquisition.device
    made = replace(acquisition, system=system, exposure=exposure).scan()
    found = line_integrals(made.projections, max(1, round(spec.pixel_mm / system.detector.pixel_mm)), device)
    views = found.views
    grid = Grid.from_corner(found.values.shape, (1, views.pixel_mm, views.pixel_mm), (-0.5, *views.corner[0, 1:]))
    inside, dense = tissue_paths(phantom, system, views, device)[0] >= spec.least_mm
    lesion = lesion_paths(phantom, system, views)[0] >= spec.least_mm
    truth = np.select([lesion, dense, inside], [3, 2, 1], 0).astype(np.uint8)[None]
    lesions = []
    for each in phantom.lesions:
        centre = views.pixels_of(np.add([each.centre_mm], (system.support_height_mm, 0, 0)))[0, 0]
        shadow_mm = grid.low_mm[1:] + centre * views.pixel_mm
        lesions.append(each.metadata() | {"shadow_mm": shadow_mm.tolist(), "index": [0, *(centre - 0.5).tolist()]})
    layers = {"image": Volume(device.get(found.values), grid), "truth": Volume(truth, grid)}
    return Layers(layers, {"measures": measures_of(made), "lesions": lesions})


def import_sample(spec: RiskMap, given: CaseFiles) -> Layers:
    """The image holds line integrals, or anything in proportion to them; a mask holds the four classes."""
    from deepvct.engine.formats.placement import placed

    if len(given.image.planes) > 1:
        raise InputError(
            f"{given.image.source} has several planes, but a risk map needs one projection. Save it alone."
        )
    _check_line_integrals(given.image)
    image = given.image.volume()
    grid = image.grid.divided(
        np.maximum(np.rint(image.grid.size_mm / (1, spec.pixel_mm, spec.pixel_mm)), 1).astype(int)
    )
    layers = {"image": Volume(resampled(image, grid), grid)}
    if given.mask:
        if not np.isin(given.mask.data, range(4)).all():
            raise InputError(f"{given.mask.source} must hold the classes 0 to 3. Save it so.")
        classes = placed(given.mask, given.image)
        shares = [resampled(Volume(classes.data == k, classes.grid), grid) for k in (1, 2, 3)]
        layers["truth"] = Volume(np.argmax([1 - np.sum(shares, axis=0), *shares], axis=0).astype(np.uint8), grid)
    return Layers(layers, {"lesions": []})


def _check_line_integrals(image: "Image") -> None:
    """In line integrals the air is near 0, and it lines most of the image's border. In counts it is brightest."""
    plane = image.planes[0].astype(np.float32)
    border, bright = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]]), np.quantile(plane, 0.99)
    if image.metadata.get("intent") == "for processing" or np.mean(np.abs(border) < 0.15 * bright) < _LEAST_AIR_BORDER:
        raise InputError(
            f"{image.source} holds detector counts, or has no air of about 0 around the breast. A risk map needs line "
            "integrals: save −ln(counts / flat field)."
        )


def describe(sample: Layers) -> dict[str, float]:
    """The breast's size, and its texture over its median, which tells line integrals from processed images."""
    image = sample["image"]
    values, pixel_mm = image.data[0], image.grid.spacing_mm[1]
    if not (shaded := values > 0.2 * np.quantile(values, 0.99)).any():
        raise InputError("The projection shows no breast. Give line integrals, which are above 0 in the breast.")
    level, box = np.median(values[shaded]), _box(shaded[None])[1:]
    texture = ndimage.gaussian_filter(values, 1 / pixel_mm) - ndimage.gaussian_filter(values, 3 / pixel_mm)
    width_mm, depth_mm = ((part.stop - part.start) * pixel_mm for part in box)
    found = {"width_mm": width_mm, "depth_mm": depth_mm, "pixel_mm": pixel_mm, "values": level}
    found["contrast"] = np.median(np.abs(texture[values >= level])) / level
    return {name: float(value) for name, value in found.items()}


def _inputs(image: Volume) -> np.ndarray:
    """The image over its breast's median, and its detail. Neither depends on the image's units."""
    values = image.data[0]
    shaded = values > 0.2 * np.quantile(values, 0.99)
    values = values / (np.median(values[shaded]) if shaded.any() else 1)
    thick = (values > 0.6).astype(np.float32)
    total, seen = (
        ndimage.gaussian_filter(x, _BACKGROUND_MM / image.grid.spacing_mm[1]) for x in (values * thick, thick)
    )
    detail = np.clip(40 * (values - total / np.maximum(seen, 1e-3)), -6, 6) * thick
    return np.stack([2 * values - 1, np.clip(15 * (values - 1), -4, 4), detail])[None].astype(np.float32)


def fit(spec: RiskMap, model: Segmenter | PositionPrior, training_data: TrainingData[Layers]) -> Tensors:
    """The validation cases then fix the shifts of the classes' odds, and a point on each class's ROC curve."""
    if isinstance(model, Segmenter):
        from deepvct.engine.learning import segmenter

        tensors = segmenter.fit(model, training_data, lambda each: (_inputs(each["image"]), each["truth"].data), 4)
    else:
        seen = np.zeros((4, 1, *_PRIOR_CELLS))
        for truth in (each["truth"].data for each in training_data.train):
            seen += resized((truth[_box(truth)] == np.arange(4).reshape(4, 1, 1, 1)).astype(np.float32), seen.shape[1:])
        tensors = {"prior": ndimage.gaussian_filter(seen, (0, 0, 1, 1)) * np.reshape([0, 1, 1, 1], (4, 1, 1, 1)) + 0.01}
    chances = _chances(model, tensors, training_data.device)
    cases = [(chances(each)[:, ::2, ::2], each["truth"].data[0, ::2, ::2]) for each in training_data.validation[:24]]
    cases = [(logs[:, truth > 0], truth[truth > 0]) for logs, truth in cases]

    def mean_dice(shifts: np.ndarray) -> float:
        called = [((logs + shifts[:, None]).argmax(axis=0), truth) for logs, truth in cases]
        return float(
            np.nansum([_overlap(found == k, truth == k)["dice"] for found, truth in called for k in (1, 2, 3)])
        )

    choices = (
        np.array([0, each[0], 0, each[1]]) for each in product(np.arange(-1, 2.1, 0.5), np.arange(-2, 6.1, 0.25))
    )
    counts = sum(_histograms(_log_odds(logs), truth) for logs, truth in cases)
    fpr, tpr = metrics.roc(np.asarray(counts))
    corners = np.nan_to_num(np.hypot(fpr, 1 - tpr), nan=np.inf).argmin(axis=1)
    corners = np.where(np.isnan(tpr[:, 0] + fpr[:, 0]), metrics.level_at(0.5), corners)
    return tensors | {"shifts": max(choices, key=mean_dice), "corners": corners}


def _log_odds(logs: np.ndarray) -> np.ndarray:
    """Of each scored class against the others, from the log of each class's probability."""
    return np.array([logs[k] - special.logsumexp(np.delete(logs, k, axis=0), axis=0) for k in (1, 2, 3)])


def _histograms(log_odds: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(classes, 2, levels), of the pixels inside the breast."""
    return np.array([metrics.histogram(log_odds[k][truth > 0], truth[truth > 0] == k + 1) for k in range(3)])


def _box(truth: np.ndarray) -> tuple[slice, ...]:
    return next(iter(ndimage.find_objects((truth > 0).view(np.uint8))), (slice(None),) * 3)


def _chances(model: Segmenter | PositionPrior, tensors: Tensors, device: str) -> Any:
    """A function from a sample to the log of each class's probability, (4, rows, columns)."""
    if isinstance(model, Segmenter):
        from deepvct.engine.learning import segmenter

        predict = segmenter.predictor(model, tensors, device)
        return lambda sample: predict(_inputs(sample["image"]))[0]

    def by_place(sample: Layers) -> np.ndarray:
        if "truth" not in sample:
            raise InputError("The position prior needs the true outline. Choose the network's folder.")
        truth = sample["truth"].data
        seen, box = np.ones((4, *truth.shape)), _box(truth)
        seen[(slice(None), *box)] = resized(tensors["prior"], truth[box].shape)
        seen[0][truth == 0] = 1e9
        return np.log(seen / seen.sum(axis=0))[:, 0]

    return by_place


def predictor(spec: RiskMap, model: Segmenter | PositionPrior, tensors: Tensors, device: str) -> Predict:
    chances = _chances(model, tensors, device)

    def predict(sample: Layers) -> Layers:
        logs, grid = chances(sample), sample["image"].grid
        called = (logs + tensors["shifts"][:, None, None]).argmax(axis=0).astype(np.uint8)
        log_odds = _log_odds(logs)
        hot = ndimage.gaussian_filter(special.expit(log_odds[2]), _PEAK_BLUR_MM / grid.spacing_mm[1])
        is_peak = hot == ndimage.maximum_filter(hot, round(_PEAKS_APART_MM / grid.spacing_mm[1]) | 1)
        places = sorted(np.argwhere(is_peak & (called > 0)).tolist(), key=lambda at: -hot[tuple(at)])[:_MOST_PEAKS]
        peaks = [
            [*(np.add(grid.origin_mm[1:], np.multiply(at, grid.spacing_mm[1:]))), float(hot[tuple(at)])]
            for at in places
        ]
        layers = {"labels": Volume(called[None], grid), "probability": Volume(hot[None].astype(np.float16), grid)}
        return Layers(layers | {"log_odds": Volume(metrics.quantise(log_odds), grid)}, {"peaks": peaks})

    return predict


def _overlap(called: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    return metrics.overlap_metrics(*np.bincount((2 * ~called + ~truth).ravel(), minlength=4).astype(float))


def _peaks(sample: Layers, prediction: Layers) -> tuple[list[float], list[float]]:
    """The height of each lesion's best peak, or -1; and the heights of the peaks that lie in no lesion."""
    peaks, lesions = np.reshape(prediction.metadata["peaks"], (-1, 3)), sample.metadata["lesions"]
    hits = [np.hypot(*(peaks[:, :2] - each["shadow_mm"]).T) <= each["radius_mm"] + _HIT_MM for each in lesions]
    false = ~np.any(hits, axis=0) if hits else np.ones(len(peaks), bool)
    return [peaks[hit, 2].max(initial=-1) for hit in hits], peaks[false, 2].tolist()


def _rows(test: Evaluation, counts: np.ndarray) -> Iterator[dict[str, Any]]:
    """``counts`` is (cases, classes, 2, levels)."""
    corners = test.learnt["corners"]
    peaks = [_peaks(*pair) for pair in test.cases]
    false = sorted((height for _, heights in peaks for height in heights), reverse=True)
    lowest = false[allowed] if (allowed := _FALSE_PEAKS * len(peaks)) < len(false) else -1
    for (sample, prediction), own, (found, _) in zip(test.cases, counts, peaks, strict=True):
        truth = sample["truth"].data
        values: dict[str, Any] = {"sensitivity": np.mean(np.greater(found, lowest)) if found else np.nan}
        for k, name in enumerate(CLASSES):
            overlap = _overlap(prediction["labels"].data[truth > 0] == k + 1, truth[truth > 0] == k + 1)
            rates = metrics.overlap_metrics(*(cell[corners[k]] for cell in metrics.confusion(own[k])))
            values[f"auc_{name}"] = metrics.auc(own[k])
            values |= {f"{each}_{name}": overlap[each] for each in ("dice", "jaccard", "prevalence")}
            values |= {f"{each}_{name}": rates[each] for each in _RATES}
        yield test.row(sample, **{name: float(value) for name, value in values.items()})


def _counts(test: Evaluation) -> np.ndarray:
    return np.array([_histograms(found["log_odds"].data, sample["truth"].data[0]) for sample, found in test.cases])


def _by_seed_and_group(tests: Sequence[Evaluation], counts: Mapping[Evaluation, np.ndarray]) -> np.ndarray:
    """(seeds, patients, classes, 2, levels): the histograms of all splits, as the pooled curves have them."""
    sums: dict[int, dict[str, np.ndarray]] = {}
    for test in tests:
        for (sample, _), own in zip(test.cases, counts[test], strict=True):
            groups = sums.setdefault(test.seed, {})
            groups[sample.metadata["group"]] = groups.get(sample.metadata["group"], 0) + own
    return np.array([[groups[name] for name in sorted(groups)] for groups in sums.values()])


def _froc(tests: Sequence[Evaluation]) -> tuple[np.ndarray, np.ndarray]:
    peaks = [_peaks(*pair) for test in tests for pair in test.cases]
    found, false = (np.array([height for each in peaks for height in each[side]]) for side in (0, 1))
    cuts = np.sort(false)[::-1][: 8 * len(peaks) + 1]
    return np.arange(len(cuts)) / len(peaks), metrics.ratio((found > cuts[:, None]).sum(axis=1), np.array(len(found)))


def conclude(spec: RiskMap, tests: Sequence[Evaluation], seed: int) -> Findings:
    counts, series, summary = {test: _counts(test) for test in tests}, by_series(tests), []
    for held, (k, name) in product(series.values(), enumerate(CLASSES)):
        table = _by_seed_and_group(held, counts)[:, :, k]
        row = {"arm": held[0].arm, "model": held[0].model, "metric": f"auc_pooled_{name}"}
        summary.append(row | pooled_auc_estimate(table)._asdict())
    charts = []
    for k, name in enumerate(CLASSES):
        pooled = {label: np.vstack([counts[test][:, k] for test in held]).sum(axis=0) for label, held in series.items()}
        curves = {label: roc_points(*metrics.roc(each)) for label, each in pooled.items()}
        about = "Of the test breasts' pixels together, this class against the other two."
        charts.append(Chart(f"ROC: {name}", "False positive rate", "True positive rate", curves, DIAGONAL, about=about))
    about = f"A peak of the hotspot map finds a lesion if it is within its radius plus {_HIT_MM:g} mm."
    curves = {label: _froc(held) for label, held in series.items()}
    charts.append(Chart("FROC of the hotspots", "False peaks an image", "Share of lesions found", curves, about=about))
    methods = (
        f"Only the central view was simulated, at its share of the scan's dose, and binned to about {spec.pixel_mm:g} "
        f"mm. A pixel's class is the riskiest tissue of which its ray crosses {spec.least_mm:g} mm: lesion, dense, "
        "adipose, or else air and skin. Only the first three are scored. The networks see the image alone; the "
        "position prior sees only the true outline. For Dice and Jaccard each pixel takes its likeliest class, after "
        "shifts of the odds that were fixed on the validation cases. TPR, TNR, PPV and NPV are at the point of the "
        "validation cases' pooled ROC curve that is nearest its corner; the study took that point on its test cases."
    )
    rows = [row for test in tests for row in _rows(test, counts[test])]
    return Findings(rows, summary=summary, charts=charts, methods=[methods])


def views(spec: RiskMap, sample: Layers, prediction: Layers) -> list[View]:
    image, truth = sample["image"], sample["truth"]
    low, high = np.percentile(image.data[truth.data > 0] if truth.data.any() else image.data, [18, 99.9])
    window = (float(1.5 * low - 0.5 * high), float(high))
    chance = prediction["probability"].data.astype(np.float32)
    hot = Volume(as_scale(chance / (peak := chance.max() or 1), truth.data > 0), image.grid)
    return [
        View("Projection", image, window),
        View("Truth", image, window, truth, CLASSES),
        View("Prediction", image, window, prediction["labels"], CLASSES),
        View("Hotspots", image, window, hot, notes=[f"1 is a probability of {peak:.2g}"]),
    ]


def _work(spec: RiskMap, phantom: Mapping[str, Any]) -> SampleSize:
    return SampleSize(scans=1.6, one_view=True, reconstructs=False, pixels=100 * 180 / spec.pixel_mm**2)


def _metrics() -> Iterator[Metric]:
    for name in CLASSES:
        yield Metric(
            f"auc_{name}", f"AUC, {name}", "Of a breast's pixels, against the other two classes", headline=True
        )
    for name in CLASSES:
        yield Metric(f"dice_{name}", f"Dice, {name}", "2 TP / (2 TP + FP + FN)", headline=name == "lesion")
    yield Metric("sensitivity", "Lesions found", f"Share of them, at {_FALSE_PEAKS} false peaks an image")
    for name in CLASSES:
        yield Metric(f"prevalence_{name}", f"Prevalence, {name}", "Share of the breast's pixels", None)
        yield Metric(f"jaccard_{name}", f"Jaccard, {name}", "TP / (TP + FP + FN)")
        yield Metric(f"auc_pooled_{name}", f"Pooled AUC, {name}", "Of all test breasts' pixels together")
        yield from (Metric(f"{r}_{name}", f"{r.upper()}, {name}", "At the validation curve's corner") for r in _RATES)


TASK = Study(
    metrics=tuple(_metrics()),
    rank_by="auc_lesion",
    make_sample=make_sample,
    import_sample=import_sample,
    fit=fit,
    predictor=predictor,
    conclude=conclude,
    views=views,
    work=_work,
    describe=describe,
    check=lambda spec, setup: setup.require_class_weights(1 + len(CLASSES)),
    needs_masks=True,
    has_classes=True,
)
