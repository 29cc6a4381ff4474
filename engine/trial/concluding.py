"""A study's findings, as the files under results/."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from deepvct.engine.analysis.intervals import mean_estimate
from deepvct.engine.formats.bundles import write_bundle
from deepvct.engine.formats.files import write_json, write_text
from deepvct.engine.formats.tables import write_table
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.findings import Findings
from deepvct.engine.tasks.task import Metric
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.comparisons import by_seed_and_group, compare_headlines
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.store import Store
from deepvct.engine.trial.studying import Job, publish_models, tests_of

_TEST = ["arm", "model", "seed", "split"]
_SUMMARY = ["arm", "model", "metric", "value", "ci_low", "ci_high", "n"]


def write_findings(
    trial: Trial, folder: Path, cohort: pd.DataFrame, errors: Mapping[Case, str], jobs: Sequence[Job], store: Store
) -> None:
    """A failed test case keeps its rows, with its error."""
    study, models = study_of(trial.task), pd.DataFrame(publish_models(trial, jobs, store, folder))
    tests = tests_of(jobs, store)
    found = study.conclude(trial.task, tests, trial.seed)
    keys = [(arm, j.training.model, j.training.seed, j.split, j.prediction(arm)) for j in jobs for arm in j.tests]
    cases = pd.DataFrame(found.cases).merge(pd.DataFrame(keys, columns=[*_TEST, "prediction"]), on=_TEST, how="left")
    failed = [{"case": case.name, **test.identity} for test in tests for case in errors if case.split == "test"]
    cases = pd.concat([cases, pd.DataFrame(failed)]) if failed else cases
    about = cohort.drop(columns=[name for name in cohort if name in cases and name not in ("case", "arm")])
    tables = {"cohort": cohort, "models": models, "cases": cases.merge(about, on=["case", "arm"], how="left")}
    if found.units:
        firsts = cohort[cohort["error"].isna()].drop(columns="split").drop_duplicates(["group", "arm"])
        tables["units"] = pd.DataFrame(found.units).merge(firsts, on=["group", "arm"], how="left")
    units = tables.get("units", tables["cases"])
    metrics = [metric for metric in study.metrics if metric.name in units]
    tables["summary"] = _summary(trial, units[units["error"].isna()], metrics, found)
    tables["comparisons"] = compare_headlines(units, models, trial.arm_levels(), metrics)
    listings = [each for each in found.listings if len(each.rows)]
    results = folder / "results"
    for name, table in (tables | {each.name: each.rows for each in listings}).items():
        write_table(results / f"{name}.csv", table)
    for name, text in found.files.items():
        write_text(results / name, text)
    absent = models[models["state"] == "not run"].drop_duplicates("model").itertuples()
    texts: dict[str, Any] = {"answer": found.answer, "methods": found.methods}
    texts["warnings"] = [*found.warnings, *(f"'{row.model}' was not run: {row.pretrained}." for row in absent)]
    texts["listings"] = [[each.name, each.title, each.about] for each in listings if each.is_shown]
    texts["sheets"] = [[each.title, each.about] for each in found.sheets]
    views = (
        (f"{k}-{place}", view.as_layers())
        for k, each in enumerate(found.sheets)
        for place, view in enumerate(each.views)
    )
    if found.sheets:
        write_bundle(results / "sheets.npz", views)
    write_json(results / "findings.json", texts | {"charts": [each.plain() for each in found.charts]})


def _summary(trial: Trial, units: pd.DataFrame, metrics: Sequence[Metric], found: Findings) -> pd.DataFrame:
    """What a study states itself replaces the mean over groups."""
    rows = [
        (arm, model, metric.name, *mean_estimate(by_seed_and_group(held, metric.name).to_numpy(), metric.bounds))
        for (arm, model), held in units.groupby(["arm", "model"], sort=False)
        for metric in metrics
    ]
    rows += [tuple(row[name] for name in _SUMMARY) for row in found.summary]
    table = pd.DataFrame({row[:3]: row for row in rows}.values(), columns=_SUMMARY)
    order = {name: k for names in (trial.arm_levels(), table["model"].unique()) for k, name in enumerate(names)}
    return table.sort_values(["arm", "model"], key=lambda column: column.map(order))
