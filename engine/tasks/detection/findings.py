"""The statistics of the detection task: each reader's AUC and d′, by density, and files for iMRMC."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis import observers
from deepvct.engine.analysis.intervals import auc_pseudovalues, mean_estimate, pseudovalues
from deepvct.engine.analysis.significance import paired
from deepvct.engine.tasks.base import Evaluation, by_series, each_case
from deepvct.engine.tasks.findings import DIAGONAL, Chart, Findings, Listing, roc_points

STATES = ("absent", "present")


def _target(test: Evaluation) -> str:
    return test.cases[0][1].metadata["lesion"]


def _scores(test: Evaluation) -> pd.DataFrame:
    return pd.DataFrame(
        test.row(sample, density_class=sample.metadata["stratum"] or "all", region=number, truth=truth, score=score)
        for sample, prediction in test.cases
        for truth, state in enumerate(STATES)
        for number, score in enumerate(prediction.metadata[state], 1)
    )


def _units(scores: pd.DataFrame) -> pd.DataFrame:
    """One reader's pseudovalues for each phantom: with them the two-way analysis is Dorfman, Berbaum and Metz's."""
    phantoms = scores.groupby("group")
    moments = [
        observers.moments_of(*(part["score"][part["truth"] == k].to_numpy() for k in (0, 1))) for _, part in phantoms
    ]
    auc = auc_pseudovalues(*(scores[name].to_numpy() for name in ("score", "truth", "group")))
    d_prime = pseudovalues(observers.detectability, np.array([moments]))[0]
    return phantoms[["arm", "model", "seed"]].first().reset_index().assign(auc=auc, d_prime=d_prime)


def _density_groups(strata: pd.Series) -> np.ndarray:
    """Classes stay as they are. Densities of many values are cut into quarters."""
    if not pd.api.types.is_float_dtype(strata):
        return strata.astype(str).to_numpy()
    groups = strata.groupby(
        pd.qcut(strata, 4, labels=False, duplicates="drop").to_numpy() if strata.nunique() > 4 else strata.to_numpy()
    )
    ends = zip(groups.transform("min"), groups.transform("max"), strict=True)
    return np.array([f"{low:.0%}" if low == high else f"{low:.0%} to {high:.0%}" for low, high in ends])


def _by_class(scores: pd.DataFrame) -> Iterator[dict[str, Any]]:
    models = scores["model"].unique()
    if pd.api.types.is_float_dtype(scores["density_class"]):
        scores = pd.concat(
            scores[scores["model"] == model].sort_values("density_class", kind="stable") for model in models
        )
    for (model, name), part in scores.groupby(["model", _density_groups(scores["density_class"])], sort=False):
        aucs = {
            arm: np.array([_units(seed_rows)["auc"] for _, seed_rows in in_arm.groupby("seed")])
            for arm, in_arm in part.groupby("arm", sort=False)
        }
        row = {"model": model, "density_class": name, "phantoms": part["group"].nunique()}
        row |= {arm: mean_estimate(values).value for arm, values in aucs.items()}
        if len(aucs) == 2:
            comparison = paired(*aucs.values())
            row |= {
                "first_less_second": comparison.difference,
                "ci_low": comparison.ci_low,
                "ci_high": comparison.ci_high,
            }
        yield row


def _imrmc(scores: pd.DataFrame) -> str:
    """One model's readers, with the arms as modalities. iMRMC takes the regions as independent cases."""
    numbered = scores.assign(
        number=scores.groupby(["case", "region", "truth"]).ngroup() + 1, arm=scores["arm"].factorize()[0] + 1
    )
    truths = numbered.groupby("number")["truth"].first()
    counts = {
        "N0": (truths == 0).sum(),
        "N1": truths.sum(),
        "NR": scores["seed"].nunique(),
        "NM": scores["arm"].nunique(),
    }
    lines = ["DeepVCT model observers. The arms are numbered in the order of summary.csv."]
    lines += [*(f"{name}: {count}" for name, count in counts.items()), "BEGIN DATA:"]
    lines += [f"-1,{number},0,{truth}" for number, truth in truths.items()]
    lines += [f"{row.seed + 1},{row.number},{row.arm},{row.score:.9g}" for row in numbered.itertuples()]
    return "\n".join([*lines, ""])


def _curve(scores: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the readers' mean true positive rate at each false positive rate."""
    fpr, readers = np.linspace(0, 1, 101), (part for _, part in scores.groupby("seed"))
    pairs = ([reader["score"][reader["truth"] == k].to_numpy() for k in (0, 1)] for reader in readers)
    return roc_points(
        fpr, np.mean([(high > np.quantile(low, 1 - fpr)[:, None]).mean(axis=1) for low, high in pairs], axis=0)
    )


def findings(tests: Sequence[Evaluation]) -> Findings:
    tables, cases = {test: _scores(test) for test in tests}, []
    for test, (sample, prediction) in each_case(tests):
        absent, present = (np.array(prediction.metadata[state]) for state in STATES)
        auc = float((1 + np.sign(present[:, None] - absent).mean()) / 2)
        cases.append(
            test.row(
                sample,
                auc=auc,
                missed=int((present <= test.point["cut"]).sum()),
                false_alarms=int((absent > test.point["cut"]).sum()),
            )
        )
    scores, charts = pd.concat(tables.values()), []
    for lesion in {_target(test): None for test in tests}:
        series = {name: part for name, part in by_series(tests).items() if _target(part[0]) == lesion}
        curves = {name: _curve(pd.concat(tables[test] for test in part)) for name, part in series.items()}
        charts.append(
            Chart(
                f"ROC: {lesion}",
                "False positive rate",
                "True positive rate",
                curves,
                DIAGONAL,
                about="The readers' mean.",
            )
        )
    return Findings(
        cases,
        units=pd.concat(map(_units, tables.values())).to_dict("records"),
        listings=[
            Listing(
                "classes",
                "AUC by density class",
                "With two arms, the first less the second, in pairs.",
                pd.DataFrame(_by_class(scores)),
            ),
            Listing("scores", "", "", scores, is_shown=False),
        ],
        charts=charts,
        files={f"{model}.imrmc": _imrmc(part) for model, part in scores.groupby("model")},
    )
