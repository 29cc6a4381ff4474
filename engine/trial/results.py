"""The tables under a run's results/."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis.counts import LEVELS, level_at
from deepvct.engine.analysis.intervals import mean_estimate, pooled_auc_estimate
from deepvct.engine.formats.tables import write_table
from deepvct.engine.tasks.catalogue import labelling_of
from deepvct.engine.tasks.density import densities
from deepvct.engine.trial.cohort import Case, draws_in
from deepvct.engine.trial.comparisons import by_seed_and_group, compare_headlines, pooled_by_group
from deepvct.engine.trial.fitting import Fit
from deepvct.engine.trial.keys import leaves, look_up
from deepvct.engine.trial.lineage import Training
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.testing import Scored

_IDENTITY = ["case", "arm", "model", "seed"]


def write_results(
    trial: Trial,
    folder: Path,
    cohort: pd.DataFrame,
    errors: Mapping[Case, str],
    fits: Mapping[Training, Fit],
    model_folders: Mapping[Training, str],
    scored: Sequence[Scored],
) -> None:
    """A failed case keeps its rows, with its error."""
    models = _models_table(fits, model_folders)
    names = [(each.case.name, each.arm, each.training.model, each.training.seed) for each in scored]
    failed = {(case.name, *rest): None for _, *rest in names for case in errors if case.split == "test"}
    counts = np.array([each.counts for each in scored])
    scores = _scores(trial, pd.DataFrame(names, columns=_IDENTITY), counts, fits, scored)
    cases = pd.concat([scores, pd.DataFrame(list(failed), columns=_IDENTITY)]) if failed else scores
    cases = cases.merge(cohort.drop(columns="split"), on=["case", "arm"], how="left")
    places = [(*name, *row) for name, each in zip(names, scored, strict=True) for row in each.errors]
    tables = {
        "cohort": cohort,
        "cases": cases[[*cases.columns.drop("prediction"), "prediction"]],
        "summary": pd.DataFrame(_summary_rows(trial, cases[: len(scores)], counts)),
        "models": models,
        "comparisons": compare_headlines(cases, models, trial.arm_levels(), labelling_of(trial.task).metrics),
        "errors": pd.DataFrame(places, columns=[*_IDENTITY, "by", "from_mm", "voxels", "fp", "fn"]),
    }
    for name, table in tables.items():
        write_table(folder / f"{name}.csv", table)
    padded = np.concatenate([counts[:, 0], np.zeros((len(failed), 2, LEVELS), counts.dtype)])
    np.savez_compressed(folder / "counts.npz", counts=padded)


def _scores(
    trial: Trial, table: pd.DataFrame, counts: np.ndarray, fits: Mapping[Training, Fit], scored: Sequence[Scored]
) -> pd.DataFrame:
    task = labelling_of(trial.task)
    values = {metric.name: np.full(len(table), np.nan) for metric in task.metrics}
    for rows in table.groupby(_IDENTITY[1:]).indices.values():
        if (threshold := fits[scored[rows[0]].training].threshold) is None:
            found: Mapping[str, np.ndarray] = densities(*np.transpose([scored[row].density for row in rows]))
        else:
            found = task.measure(trial.task, counts[rows, 0], level_at(threshold))
        for name, each in found.items():
            values[name][rows] = each
    thresholds = [fits[each.training].threshold for each in scored]
    return table.assign(**values, threshold=thresholds, prediction=[each.key for each in scored])


def _models_table(fits: Mapping[Training, Fit], folders: Mapping[Training, str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "model": training.model,
            "kind": training.spec.kind,
            "arm": training.arm,
            "seed": training.seed,
            "source": training.parent and training.parent.model,
            "source_arm": training.parent and training.parent.arm,
            "is_network": fit.is_network,
            "output": fit.output,
            "threshold": fit.threshold,
            "validation_dice": fit.validation_dice,
            "folder": folders.get(training),
        }
        for training, fit in fits.items()
    )


def cohort_table(
    trial: Trial, metadata: Iterable[tuple[str, Case, str, Mapping[str, Any]]], errors: Mapping[Case, str]
) -> pd.DataFrame:
    """``metadata`` holds the arm, case, key and facts of each sample."""
    levels = trial.arm_levels()
    drawn = {key: None for arm in trial.arms().values() for key in draws_in(arm.phantom)}

    def row(arm: str, case: Case, **more: Any) -> dict[str, Any]:
        return {"case": case.name, "split": case.split, "arm": arm, **more, **levels[arm]}

    rows = []
    for arm, case, key, held in metadata:
        names = {name: held[name] for name in ("group", "file") if name in held}
        draws = dict(
            pair
            for name in drawn
            if held["phantom"]
            for pair in leaves(look_up(held["phantom"], name), f"phantom.{name}")
        )
        rows.append(row(arm, case, **names, **draws) | held["measures"] | {"error": None, "sample": key})
    rows += [row(arm, case, error=error) for case, error in errors.items() for arm in levels]
    return pd.DataFrame(rows)


def _summary_rows(trial: Trial, cases: pd.DataFrame, counts: np.ndarray) -> Iterator[dict[str, Any]]:
    for arm in trial.arm_levels():
        for model, rows in cases[cases["arm"] == arm].groupby("model", sort=False):
            estimates = {
                metric.name: mean_estimate(by_seed_and_group(rows, metric.name).to_numpy(), metric.bounds)
                for metric in labelling_of(trial.task).metrics
            }
            held = pooled_by_group(rows, counts)
            estimates["auc_pooled"] = pooled_auc_estimate(held[:, :, 0])
            estimates["auc_with_air"] = pooled_auc_estimate(held.sum(axis=2))
            for metric, estimate in estimates.items():
                yield {"arm": arm, "model": model, "metric": metric, **estimate._asdict()}
