"""The statistics of the lesion-ct task: cross-validation, and segmentation against classification."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis.classification import cross_validate, draw_folds
from deepvct.engine.analysis.features import FEATURES
from deepvct.engine.analysis.intervals import auc_pseudovalues
from deepvct.engine.analysis.rgi import Seeded
from deepvct.engine.analysis.significance import delong
from deepvct.engine.models.rgi import Rgi
from deepvct.engine.tasks.base import Evaluation
from deepvct.engine.tasks.findings import Chart, Findings, Listing, Sheet
from deepvct.engine.tasks.lesion_ct.settings import LesionCtSettings
from deepvct.engine.volume import Volume

CHOSEN = "chosen-weight"


@dataclass(frozen=True, eq=False)
class _Result:
    lesions: pd.DataFrame
    """A row for each, with its features and its Dice."""
    scores: np.ndarray
    """(repeats, lesions)."""
    chosen: np.ndarray
    """How often each feature was selected, as a share of the folds."""


def findings(spec: LesionCtSettings, tests: Sequence[Evaluation], seed: int) -> Findings:
    tables = {test: _lesions(test) for test in tests}
    truth, groups = (tables[tests[0]][name].to_numpy() for name in ("is_malignant", "group"))
    truth, can_learn = truth.astype(int), len(set(groups)) > 1 and np.bincount(truth, minlength=2).min() >= 3
    seeds = np.random.default_rng(seed).integers(2**31, size=spec.repeats).tolist()
    folds = np.array(
        [draw_folds(truth, groups, spec.folds, fold_seed) if can_learn else 0 * truth for fold_seed in seeds]
    )
    arms: dict[str, dict[str, _Result]] = {}
    for test, table in tables.items():
        if "score" in table:  # The model has classified the lesions itself.
            scores = np.tile(table["score"].to_numpy(float), (spec.repeats, 1))
            arms.setdefault(test.arm, {})[test.model] = _Result(table, scores, np.full(len(FEATURES), np.nan))
            continue
        validations = [
            cross_validate(table[list(FEATURES)].to_numpy(float), truth, groups, repeat_folds, spec.most_features)
            for repeat_folds in folds
        ]
        scores = np.array([validation.scores for validation in validations]) * (1 if can_learn else np.nan)
        arms.setdefault(test.arm, {})[test.model] = _Result(
            table, scores, np.concatenate([validation.chosen for validation in validations]).mean(axis=0)
        )
    weights = list(dict.fromkeys(test.model for test in tests if isinstance(test.spec, Rgi)))
    summary, correlations, points = [], [], {}
    for arm, results in arms.items():
        rgi = {name: results[name] for name in weights if name in results}
        if len(rgi) > 1 and can_learn and next(iter(rgi.values())).lesions["dice"].notna().all():
            arms[arm] = results = {CHOSEN: _chosen(list(rgi.values()), folds)} | results
            each_fold = list(_correlations(list(rgi.values()), truth, folds[0]))
            correlations += [{"arm": arm, "fold": fold, "pearson_r": r} for fold, r in enumerate(each_fold, 1)]
            points[arm] = (
                np.array([r.lesions["dice"].mean() for r in rgi.values()]),
                np.array([_auc(r.scores, truth) for r in rgi.values()]),
            )
            summary += _agreement(arm, np.array(each_fold), points[arm])
        for model, result in results.items():
            in_folds = np.array(
                [_auc(result.scores[:1, folds[0] == k], truth[folds[0] == k]) for k in np.unique(folds[0])]
            )
            summary.append(_plain(arm, model, "auc_folds", in_folds[~np.isnan(in_folds)], np.mean))
    everything = [(arm, model, result) for arm, results in arms.items() for model, result in results.items()]
    lesions = pd.concat(
        [r.lesions.assign(score=r.scores.mean(axis=0), fold=folds[0] + 1) for _, m, r in everything if m != CHOSEN]
    )
    warning = "There are too few scans, or under three lesions of a class, so nothing could be classified."
    return Findings(
        cases=lesions.to_dict("records"),
        units=[row for arm, model, result in everything for row in _units(arm, model, result, truth, groups)],
        summary=summary,
        listings=_listings(arms, weights, correlations),
        charts=_charts(points, arms, weights),
        sheets=list(_panel(spec, tests)),
        answer=[
            f"At {row['arm']}, the median correlation of Dice with AUC among the weights was {row['value']:.2f}."
            for row in summary
            if row["metric"] == "median_pearson_r" and row["n"]
        ],
        methods=[_methods(spec, truth, len(set(groups)), "kvp" in tests[0].cases[0][0].metadata["measures"])],
        warnings=[] if can_learn else [warning],
    )


def _lesions(test: Evaluation) -> pd.DataFrame:
    return pd.DataFrame(
        test.row(
            sample,
            lesion=number,
            is_malignant=true_lesion["is_malignant"],
            radius_mm=true_lesion.get("radius_mm"),
            **measurements,
        )
        for sample, prediction in test.cases
        for number, (true_lesion, measurements) in enumerate(
            zip(sample.metadata["lesions"], prediction.metadata["lesions"], strict=True), 1
        )
    )


def _auc(scores: np.ndarray, truth: np.ndarray) -> float:
    return float(delong(scores, truth == 1)[0].mean())


def _chosen(results: Sequence[_Result], folds: np.ndarray) -> _Result:
    """Choose, in each fold, the weight with the best Dice on the other folds.

    The reported Dice follows the choices of the first repeat.
    """
    dice, best = np.array([result.lesions["dice"] for result in results]), np.zeros_like(folds)
    for repeat, repeat_folds in enumerate(folds):
        for fold in np.unique(repeat_folds):
            best[repeat, repeat_folds == fold] = dice[:, repeat_folds != fold].mean(axis=1).argmax()
    lesions = pd.concat([result.lesions[best[0] == k] for k, result in enumerate(results)]).sort_index()
    return _Result(
        lesions, np.take_along_axis(np.array([result.scores for result in results]), best[None], 0)[0], np.zeros(0)
    )


def _pearson(first: Any, second: Any) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) > 0 and np.ptp(second) > 0 else np.nan


def _correlations(results: Sequence[_Result], truth: np.ndarray, folds: np.ndarray) -> Iterator[float]:
    for in_fold in (folds == fold for fold in np.unique(folds)):
        dice = [result.lesions["dice"][in_fold].mean() for result in results]
        yield _pearson(dice, [_auc(result.scores[:1, in_fold], truth[in_fold]) for result in results])


def _plain(arm: str, model: str, metric: str, values: np.ndarray, statistic: Any) -> dict[str, Any]:
    """A row of the summary that has no interval: folds and weights are not independent."""
    value = float(statistic(values)) if len(values) else np.nan
    return {
        "arm": arm,
        "model": model,
        "metric": metric,
        "value": value,
        "ci_low": np.nan,
        "ci_high": np.nan,
        "n": len(values),
    }


def _agreement(arm: str, each_fold: np.ndarray, points: tuple[np.ndarray, np.ndarray]) -> list[dict[str, Any]]:
    defined = each_fold[~np.isnan(each_fold)]
    return [
        _plain(arm, CHOSEN, "median_pearson_r", defined, np.median),
        _plain(arm, CHOSEN, "mad_pearson_r", defined, lambda r: np.median(np.abs(r - np.median(r)))),
        _plain(arm, CHOSEN, "pearson_r", points[0], lambda dice: _pearson(dice, points[1])),
    ]


def _units(arm: str, model: str, result: _Result, truth: np.ndarray, groups: np.ndarray) -> Iterator[dict[str, Any]]:
    means = result.lesions.groupby("group")[["dice", "dice_3d"]].mean()
    means["auc"] = (
        np.nan
        if np.isnan(result.scores).any()
        else np.mean([auc_pseudovalues(s, truth, groups) for s in result.scores], axis=0)
    )
    return ({"arm": arm, "model": model, "seed": 0, "group": group, **row} for group, row in means.iterrows())


def _frequencies(arms: Mapping[str, Mapping[str, _Result]], weights: Sequence[str]) -> dict[str, np.ndarray]:
    chosen_by_arm = {
        arm: [results[name].chosen for name in weights if name in results] for arm, results in arms.items()
    }
    return {arm: np.mean(chosen, axis=0) for arm, chosen in chosen_by_arm.items() if chosen}


def _listings(
    arms: Mapping[str, Mapping[str, _Result]], weights: Sequence[str], correlations: list[dict]
) -> list[Listing]:
    often = pd.DataFrame({"number": range(1, len(FEATURES) + 1), "feature": FEATURES, **_frequencies(arms, weights)})
    model_rows = [
        {"arm": arm, "model": model, **dict(zip(FEATURES, result.chosen, strict=True))}
        for arm, results in arms.items()
        for model, result in results.items()
        if model != CHOSEN
    ]
    by_fold = (
        pd.DataFrame(correlations).pivot(index="fold", columns="arm", values="pearson_r").reset_index()
        if correlations
        else pd.DataFrame()
    )
    about = (
        "Among the weights, Pearson's r of a fold's mean Dice with its AUC. It is undefined where all AUCs are equal."
    )
    return [
        Listing("correlations", "Correlation in each fold", about, by_fold),
        Listing(
            "selection", "How often each feature was selected", "As a share of all folds, repeats and weights.", often
        ),
        Listing("selection_by_model", "", "", pd.DataFrame(model_rows), is_shown=False),
    ]


def _charts(
    points: Mapping[str, Any], arms: Mapping[str, Mapping[str, _Result]], weights: Sequence[str]
) -> list[Chart]:
    often = {arm: (np.arange(1, len(FEATURES) + 1), share) for arm, share in _frequencies(arms, weights).items()}
    scatter = Chart(
        "Dice against AUC", "Dice", "Out-of-fold AUC", points, is_joined=False, about="A point for each weight."
    )
    return [*([scatter] if points else []), Chart("Selection", "Feature's number", "Share of folds", often)]


def _panel(spec: LesionCtSettings, tests: Sequence[Evaluation]) -> Iterator[Sheet]:
    """Show one lesion's middle section with the weight and the contour of each model, in the first arm."""
    shown = []
    for test in (evaluation for evaluation in tests if evaluation.arm == tests[0].arm):
        view = replace(spec.views(*test.cases[0])[0], title=test.model, planes=(0,))
        if isinstance(test.spec, Rgi):
            grid = view.grey.grid.divided((1, *view.grey.grid.shape[1:]))
            weight = Seeded(Volume(view.grey.data[:1], grid), grid.low_mm + grid.size_mm / 2, 2 * spec.side_mm)
            grey = Volume(weight.weight(test.spec.weight, test.spec.width_mm, spec.side_mm), grid)
            shown.append(replace(view, grey=grey, window=(0, 1), overlay=None, legend={}, notes=("its weight",)))
        shown.append(view)
    yield Sheet(
        "The weights and their contours", f"On the first lesion of {tests[0].cases[0][0].metadata['case']}.", shown[:36]
    )


def _methods(spec: LesionCtSettings, truth: np.ndarray, groups: int, is_simulated: bool) -> str:
    origin = (
        "A simulated lesion is malignant by a model of its shape, and not by pathology. Its seed was its centre, "
        "missed by 0.5 mm RMS on each axis. The volumes are in HU."
        if is_simulated
        else "Each seed was the middle of a mask or else of an image. An image with no pixel size was taken as "
        f"{spec.side_mm:g} mm wide."
    )
    return (
        f"There were {len(truth)} lesions, {truth.sum()} of them malignant, in {groups} scans or patients. {origin} "
        f"Each was segmented within {spec.side_mm:g} mm, and described by 23 features. In each of {spec.folds} folds, "
        f"which keep a scan or patient whole, up to {spec.most_features} features were selected by five inner folds, "
        f"for a linear discriminant. The folds were drawn {spec.repeats} times. '{CHOSEN}' takes, in each fold, the "
        "weight with the best Dice on the other folds. The AUC's interval is over the lesions as they were scored, "
        "and leaves out the luck of training."
    )
