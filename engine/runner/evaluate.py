"""From the stored predictions to the files under a run's results/ and models/."""

import functools
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis.intervals import mean_estimate
from deepvct.engine.formats.bundles import write_bundle
from deepvct.engine.formats.files import write_json, write_text
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.tables import write_table
from deepvct.engine.models.card import WEIGHTS, read_tensors
from deepvct.engine.results.comparisons import by_seed_and_group, compare_headlines
from deepvct.engine.results.store import Store
from deepvct.engine.runner.jobs import Job
from deepvct.engine.tasks.base import Evaluation
from deepvct.engine.tasks.findings import Findings, Metric
from deepvct.engine.trial.cohort import Case, draws_in
from deepvct.engine.trial.keys import leaves, look_up
from deepvct.engine.trial.spec import Trial

_TEST = ["arm", "model", "seed", "split"]
_SUMMARY = ["arm", "model", "metric", "value", "ci_low", "ci_high", "n"]
_LARGEST_BOUND = 1e300
"""JSON has no infinity."""


def write_results(
    trial: Trial, folder: Path, cohort: pd.DataFrame, errors: Mapping[Case, str], jobs: Sequence[Job], store: Store
) -> None:
    """Write all but the report into a run's staging folder. A failed test case keeps its rows, with its error."""
    models, evaluations = pd.DataFrame(_publish_models(trial, jobs, folder)), list(_evaluations(jobs, store))
    findings = trial.task.summarise(evaluations, trial.seed)
    keys = [
        {"case": sample.metadata["case"], **test.identity, "prediction": prediction.key}
        for test in evaluations
        for sample, prediction in test.cases
    ]
    cases = pd.DataFrame(findings.cases).merge(pd.DataFrame(keys), on=["case", *_TEST], how="left")
    failed = [{"case": case.name, **test.identity} for test in evaluations for case in errors if case.split == "test"]
    cases = pd.concat([cases, pd.DataFrame(failed)]) if failed else cases
    about = cohort.drop(columns=[name for name in cohort if name in cases and name not in ("case", "arm")])
    tables = {"cohort": cohort, "models": models, "cases": cases.merge(about, on=["case", "arm"], how="left")}
    if findings.units:
        firsts = cohort[cohort["error"].isna()].drop(columns="split").drop_duplicates(["group", "arm"])
        tables["units"] = pd.DataFrame(findings.units).merge(firsts, on=["group", "arm"], how="left")
    units = tables.get("units", tables["cases"])
    metrics = [metric for metric in trial.task.METRICS if metric.name in units]
    tables["summary"] = _summary(trial, units[units["error"].isna()], metrics, findings)
    tables["comparisons"] = compare_headlines(units, models, trial.arm_levels(), metrics)
    for name, table in (
        tables | {listing.name: listing.rows for listing in findings.listings if len(listing.rows.columns)}
    ).items():
        write_table(folder / "results" / f"{name}.csv", table)
    if findings.counts is not None:
        np.savez_compressed(
            folder / "results" / "counts.npz", counts=np.pad(findings.counts, ((0, len(failed)), (0, 0), (0, 0)))
        )
    _write_findings(trial, folder / "results", findings, models)


def _evaluations(jobs: Sequence[Job], store: Store) -> Iterator[Evaluation]:
    sample = functools.cache(lambda key: Layers.open(store.sample(key)))
    for job in (job for job in jobs if job.can_run):
        training, point = job.training, job.card().operating_point
        for arm, keys in job.tests.items():
            cases = [(sample(key), Layers.open(store.prediction(job.prediction_key(key)))) for key in keys.values()]
            yield Evaluation(arm, training.model, job.spec, training.seed, job.split, point, cases)


def _write_findings(trial: Trial, results: Path, findings: Findings, models: pd.DataFrame) -> None:
    """findings.json also holds the metrics and the arms, so that the tables can be read without the task's code."""
    for name, text in findings.files.items():
        write_text(results / name, text)
    if views := [
        (f"{k}-{place}", view.as_layers())
        for k, sheet in enumerate(findings.sheets)
        for place, view in enumerate(sheet.views)
    ]:
        write_bundle(results / "sheets.npz", views)
    absent = models[models["state"] == "not run"].drop_duplicates("model").itertuples()
    bounded = (
        asdict(m) | {"bounds": np.clip(m.bounds, -_LARGEST_BOUND, _LARGEST_BOUND).tolist()} for m in trial.task.METRICS
    )
    contents = {
        "answer": findings.answer,
        "methods": findings.methods,
        "warnings": [*findings.warnings, *(f"'{row.model}' was not run: {row.pretrained}." for row in absent)],
        "listings": [
            [table.name, table.title, table.about] for table in findings.listings if table.is_shown and len(table.rows)
        ],
        "sheets": [[sheet.title, sheet.about] for sheet in findings.sheets],
        "charts": [chart.plain() for chart in findings.charts],
        "metrics": list(bounded),
        "rank_by": trial.task.RANK_BY,
        "arms": trial.arm_levels(),
    }
    write_json(results / "findings.json", contents)


def _summary(trial: Trial, units: pd.DataFrame, metrics: Sequence[Metric], findings: Findings) -> pd.DataFrame:
    """What a task states itself replaces the mean over groups."""
    rows = [
        (
            arm,
            model,
            metric.name,
            *mean_estimate(by_seed_and_group(rows_of_model, metric.name).to_numpy(), metric.bounds),
        )
        for (arm, model), rows_of_model in units.groupby(["arm", "model"], sort=False)
        for metric in metrics
    ]
    rows += [tuple(row[name] for name in _SUMMARY) for row in findings.summary]
    table = pd.DataFrame({row[:3]: row for row in rows}.values(), columns=_SUMMARY)
    order = {name: k for names in (trial.arm_levels(), table["model"].unique()) for k, name in enumerate(names)}
    return table.sort_values(["arm", "model"], key=lambda column: column.map(order))


def _publish_models(trial: Trial, jobs: Sequence[Job], folder: Path) -> Iterator[dict[str, Any]]:
    """Copy each model that was trained here to the run's models/, and yield every job's row of models.csv."""
    trainings = Counter(job.training.model for job in jobs)
    for job in jobs:
        training, parent, place = job.training, job.training.parent, None
        card = job.card() if job.can_run else None
        if job.train and card:
            place = Path("models", training.model)
            if trainings[training.model] > 1:
                name = f"{trial.arm_folders()[str(training.arm)]}-seed-{training.seed}".lstrip("-")
                place /= f"{name}-split-{job.split}" if trial.cohort.splits > 1 else name
            read_tensors(job.folder / WEIGHTS)  # Damaged weights are not handed on.
            shutil.copytree(job.folder, folder / place)
        point = card.operating_point if card else {}
        yield {
            "model": training.model,
            "kind": training.spec.kind,
            "target": job.target,
            "arm": training.arm,
            "seed": training.seed,
            "split": job.split,
            "origin": parent and ("chosen" if training.spec.candidates else "fine-tuned"),
            "source": parent and parent.model,
            "source_arm": parent and parent.arm,
            "is_network": hasattr(job.spec, "seeds"),
            "reads_images": job.spec.READS_IMAGES,
            "uses_truth": job.spec.USES_TRUTH,
            "state": "tested" if card else "not run",
            "pretrained": job.pretrained and job.pretrained.origin,
            **{name: point.get(name) for name in ("output", "threshold", "validation_dice")},
            "validation_loss": card and card.validation_loss,
            "validation_score": card and card.validation_score,
            "folder": place and place.as_posix(),
            "stored_model": job.key if card and not training.spec.saved_folder else None,
        }


def cohort_table(
    trial: Trial, metadata: Iterable[tuple[str, Case, str, Mapping[str, Any]]], errors: Mapping[Case, str]
) -> pd.DataFrame:
    """Return cohort.csv. ``metadata`` holds the arm, case, key and metadata of each sample."""
    levels = trial.arm_levels()
    drawn = {key: None for arm in trial.arms().values() for key in draws_in(arm.phantom)}

    def row(arm: str, case: Case, **more: Any) -> dict[str, Any]:
        return {"case": case.name, "split": case.split, "arm": arm, **more, **levels[arm]}

    rows = []
    for arm, case, key, described in metadata:
        names = {name: described[name] for name in ("group", "file") if name in described}
        draws = dict(
            pair
            for name in drawn
            if described["phantom"]
            for pair in leaves(look_up(described["phantom"], name), f"phantom.{name}")
        )
        rows.append(row(arm, case, **names, **draws) | described["measures"] | {"error": None, "sample": key})
    rows += [row(arm, case, error=error) for case, error in errors.items() for arm in levels]
    return pd.DataFrame(rows)
