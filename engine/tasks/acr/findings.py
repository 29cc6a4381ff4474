"""The statistics of the acr task: agreement on the objects, and what the filter spares and gets wrong."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis import acr_scoring as rules
from deepvct.engine.analysis.counts import ratio
from deepvct.engine.analysis.intervals import auc_pseudovalues, pseudovalues
from deepvct.engine.analysis.significance import clopper_pearson
from deepvct.engine.phantoms.acr import Layout
from deepvct.engine.tasks.acr.settings import AcrSettings
from deepvct.engine.tasks.base import Evaluation, by_series
from deepvct.engine.tasks.findings import Chart, Findings, Listing

UNCHECKED = (
    "A model that was trained only on simulation has not been checked against readers, and its verdicts are no "
    "accreditation result. To check it, score a site's own images with 'deepvct acr IMAGES --model RUN --scores CSV'."
)


def findings(spec: AcrSettings, tests: Sequence[Evaluation]) -> Findings:
    labels = {test: spec.labels([sample for sample, _ in test.cases]) for test in tests}
    images = {test: pd.DataFrame(_images(test, labels[test][0], spec.layout)) for test in tests}
    summary, filters, objects = [], [], []
    for first, *_ in by_series(tests).values():
        rows, names = images[first], {"arm": first.arm, "model": first.model}
        summary += [
            names | {"metric": metric, **estimate._asdict()}
            for metric, estimate in _proportions(rows, "verdict").items()
        ]
        thresholds_text = ", ".join(f"{threshold:g}" for threshold in np.ravel(first.point["rules"]))
        parts = {"all": rows, "borderline": rows[rows["is_borderline"]]}
        parts |= {f"{verdict}ing": rows[rows["truth"] == verdict] for verdict in ("pass", "fail")}
        filters += [
            names | {"thresholds": thresholds_text, "images": name} | _filtering(subset, "verdict")
            for name, subset in parts.items()
        ]
        filters.append(names | {"thresholds": "the study's", "images": "all"} | _filtering(rows, "by_study"))
        objects += [names | row for row in _by_object(first, labels[first][0], spec.layout)]
    read, count = labels[tests[0]][1], len(tests[0].cases)
    partly = f", and for {read} images a reader" if read else ""
    whose = "the readers" if read == count else f"the model observer{partly}"
    about = "The thresholds are the lenient rule's and then the strict one's. The bound is Clopper-Pearson's, 97.5%."
    listings = [
        Listing("filter", "The filter", about, pd.DataFrame(filters)),
        Listing(
            "objects",
            "Accuracy by object and score",
            "Of the first seed. Counts are in brackets.",
            pd.DataFrame(objects),
        ),
    ]
    return Findings(
        cases=[row for table in images.values() for row in table.to_dict("records")],
        units=[row for test in tests for row in _units(test, labels[test][0])],
        summary=summary,
        listings=listings,
        charts=[
            chart
            for test in tests
            if (test.model, test.seed) == (tests[0].model, 0)
            for chart in _regions(test, images[test])
        ],
        answer=[f"Every figure is agreement with {whose}."],
        methods=[_METHODS.format(objects=len(spec.layout.targets))],
        warnings=[UNCHECKED] if read < count and not tests[0].point["read_images"] else [],
    )


_METHODS = (
    "Each simulated image had its own pose, kVp and mAs, and some a fault: low dose, added noise, blur or no grid. Its "
    "scores are model-labelled: an observer that knows where each part of an object lies compared that part's "
    "signal-to-noise ratio with one threshold, and applied the ACR's rules. Readers' scores replace those where they "
    "were given. The phantom was located in each image as it is in use, and {objects} crops of 224 × 224 were cut. An "
    "image is borderline if one object more or less could change its verdict. The filter's proportions are those of "
    "the first seed, with Clopper-Pearson intervals. The exposure prior knows the kVp and mAs as they were set."
)


def _images(test: Evaluation, known: np.ndarray, layout: Layout) -> Iterator[dict[str, Any]]:
    for (sample, prediction), true_scores in zip(test.cases, known, strict=True):
        metadata, truth = prediction.metadata, "pass" if rules.margin(true_scores, layout) >= 0 else "fail"
        counted = {
            f"{kind}_total": total
            for kind, total in zip(layout.needed, rules.totals(true_scores, layout).tolist(), strict=True)
        }
        yield test.row(
            sample,
            accuracy=float((true_scores == metadata["scores"]).mean()),
            truth=truth,
            **{name: metadata[name] for name in ("verdict", "by_study", "reason")},
            is_borderline=bool(rules.is_borderline(true_scores, layout)),
            **counted,
        )


def _mean_f1(counts: np.ndarray) -> np.ndarray:
    """Return the mean F1 score of a confusion matrix, over the classes that occur in it."""
    f1_by_class = ratio(2 * np.diag(counts), counts.sum(axis=0) + counts.sum(axis=1))
    return ratio(np.nansum(f1_by_class), np.count_nonzero(~np.isnan(f1_by_class)) * np.ones(()))


def _units(test: Evaluation, known: np.ndarray) -> Iterator[dict[str, Any]]:
    probabilities, classes = (
        np.array([prediction.metadata["probabilities"] for _, prediction in test.cases]),
        np.rint(2 * known).astype(int),
    )
    groups, index = np.unique([sample.metadata["group"] for sample, _ in test.cases], return_inverse=True)
    image_index, values = np.broadcast_to(index[:, None], classes.shape), {}
    values["binary_auc"] = auc_pseudovalues(probabilities[..., 0].ravel(), (classes > 0).ravel(), image_index.ravel())
    answers = {
        "binary_f1": (classes > 0, probabilities[..., 0] >= 0.5),
        "multiclass_f1": (classes, probabilities[..., 1:].argmax(axis=-1)),
    }
    for name, (truth, predicted) in answers.items():
        counts = np.zeros((len(groups), 3, 3))
        np.add.at(counts, (image_index, truth.astype(int), np.asarray(predicted, int)), 1)
        values[name] = pseudovalues(_mean_f1, counts[None])[0]
    values["accuracy"] = np.bincount(index, (classes == answers["multiclass_f1"][1]).mean(axis=1)) / np.bincount(index)
    return (
        {**test.identity, "group": group, **{name: unit_values[k] for name, unit_values in values.items()}}
        for k, group in enumerate(groups)
    )


def _proportions(rows: pd.DataFrame, column: str) -> dict[str, Any]:
    decided = rows[rows[column] != "needs-reader"]
    agreeing = int((decided[column] == decided["truth"]).sum())
    return {
        "filtered_fraction": clopper_pearson(len(decided), len(rows)),
        "filter_agreement": clopper_pearson(agreeing, len(decided)),
    }


def _filtering(rows: pd.DataFrame, column: str) -> dict[str, Any]:
    filtered, agreement = _proportions(rows, column).values()
    wrong = round(agreement.n * (1 - agreement.value)) if agreement.n else 0
    return {"count": len(rows), "filtered": filtered.value, "wrong": wrong, "error_rate_at_most": 1 - agreement.ci_low}


def _by_object(test: Evaluation, known: np.ndarray, layout: Layout) -> Iterator[dict[str, Any]]:
    right = known == np.array([prediction.metadata["scores"] for _, prediction in test.cases])
    for kind in layout.needed:
        row: dict[str, Any] = {"object": kind}
        for name, selected in {
            "all": known >= 0,
            **{f"score {score:g}": known == score for score in (0, 0.5, 1)},
        }.items():
            is_correct = right[selected & layout.of_kind(kind)]
            row[name] = f"{is_correct.mean():.3f} ({is_correct.size})" if is_correct.size else ""
        yield row


def _regions(test: Evaluation, rows: pd.DataFrame) -> Iterator[Chart]:
    """Chart the labels' passes and failures against kVp and delivered mAs."""
    measures = pd.DataFrame(sample.metadata["measures"] for sample, _ in test.cases)
    if "fault" in measures:
        plain, series = measures["fault"].isin(["none", "low dose"]), {}
        for truth, is_borderline in product(("pass", "fail"), (False, True)):
            subset = measures[plain & (rows["truth"] == truth) & (rows["is_borderline"] == is_borderline)]
            series[f"{'borderline' if is_borderline else 'clear'} {truth}"] = (
                subset["kvp"].to_numpy(),
                subset["delivered_mas"].to_numpy(),
            )
        about = "The labels' verdicts on the test images that have no fault, or only a low dose."
        yield Chart(
            f"Pass region: {test.arm}".removesuffix(": default"),
            "kVp",
            "Delivered mAs",
            series,
            is_joined=False,
            about=about,
        )
