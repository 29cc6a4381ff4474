"""Statistics on a run's cases: paired comparisons, and a metric split by a parameter of the cohort."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis import significance
from deepvct.engine.analysis.counts import auc
from deepvct.engine.analysis.intervals import Bounds, defined, mean_estimate, phantoms_needed, pseudovalues
from deepvct.engine.tasks.findings import Metric
from deepvct.engine.trial.lineage import Levels

Side = tuple[str, str]
"""An arm and a model."""
FEWEST_SEEDS = 3
POOLED_AUC = "auc_pooled"
_MOST_IN_ALL_PAIRS = 8
_COLUMNS = ["metric", "arm", "model", "other_arm", "other_model", *significance.Paired._fields, "seeds"]


def by_seed_and_group(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The cases of one patient are not independent, so they count as their mean."""
    return rows.groupby(["seed", "group"])[metric].mean().unstack()


def pooled_by_group(rows: pd.DataFrame, counts: np.ndarray) -> np.ndarray:
    """The histograms that one model's rows index, summed for each patient: (seeds, groups, ...)."""
    sums = [counts[indices].sum(axis=0) for indices in rows.groupby(["seed", "group"]).groups.values()]
    return np.reshape(sums, (rows["seed"].nunique(), -1, *counts.shape[1:]))


def compare(
    cases: pd.DataFrame,
    models: pd.DataFrame,
    levels: Levels,
    metric: str,
    detect: float,
    counts: np.ndarray | None = None,
) -> pd.DataFrame:
    """Models within each arm, and each model between arms that differ in one factor. Holm's correction spans all."""
    usable = cases[cases["error"].isna()].groupby(["arm", "model"], sort=False)
    tables = {side: table for side, rows in usable if defined(table := _values(rows, metric, counts)).size}
    tables = _aligned(tables, usable, metric) if metric != POOLED_AUC else tables
    networks, rows = set(models.loc[models["is_network"], "model"]), []
    for first, second in _pairs(list(tables), models, levels):
        both = significance.in_pairs(tables[first], tables[second])
        seeds = min((len(tables[side]) for side in (first, second) if side[1] in networks), default=np.nan)
        needed = np.nan if seeds < FEWEST_SEEDS else phantoms_needed(both[0] - both[1], detect)
        rows.append((metric, *first, *second, *significance.paired(tables[first], tables[second]), seeds, needed))
    table = pd.DataFrame(rows, columns=[*_COLUMNS, "phantoms_needed"])
    too_few = table["seeds"] < FEWEST_SEEDS
    table["p_value"] = table["p_value"].mask(too_few)
    table.insert(table.columns.get_loc("n"), "p_holm", significance.holm(table["p_value"]))
    verdicts = table["p_holm"].map(significance.stars).mask(too_few, "inconclusive")
    return table.assign(detect=detect, verdict=verdicts)


def compare_headlines(
    cases: pd.DataFrame, models: pd.DataFrame, levels: Levels, metrics: Sequence[Metric]
) -> pd.DataFrame:
    compared = [compare(cases, models, levels, metric.name, metric.detectable) for metric in metrics if metric.headline]
    return pd.concat([comparison for comparison in compared if len(comparison)] or compared)


def split(
    cases: pd.DataFrame, metric: str, by: str, bounds: Bounds, counts: np.ndarray | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For each arm and model: the means in the groups of a parameter, and rank tests between those groups.

    The tests' rows are Kruskal-Wallis over all groups, and then Mann-Whitney for each pair, with Holm's correction.
    """
    cases = cases[cases["error"].isna()]
    means, tests = [], []
    for (arm, model), rows in cases.groupby(["arm", "model"], sort=False):
        labels = groups_of(rows[by])
        tables = {name: _values(part, metric, counts) for name, part in rows.groupby(labels, observed=True)}
        means += [(arm, model, name, *mean_estimate(table, bounds)) for name, table in tables.items()]
        # In a test a patient stays in one group, that of the first case, or the groups would not be independent.
        is_first = labels == labels.groupby(rows["group"]).transform("first")
        # The jackknife's values are no sample, so a pooled figure has intervals but no test by rank.
        apart = rows[is_first].groupby(labels[is_first], observed=True) if metric != POOLED_AUC else ()
        values = {name: defined(_values(part, metric, counts)).mean(axis=0) for name, part in apart}
        overall, pairs = significance.kruskal_wallis(list(values.values())), list(combinations(values, 2))
        p_values = [significance.mann_whitney(values[first], values[second]) for first, second in pairs]
        tests.append((arm, model, "Kruskal-Wallis", "all", overall, overall))
        for pair, p_value, adjusted in zip(pairs, p_values, significance.holm(p_values), strict=True):
            tests.append((arm, model, "Mann-Whitney", " against ".join(pair), p_value, adjusted))
    tested = pd.DataFrame(tests, columns=["arm", "model", "test", "groups", "p_value", "p_holm"])
    return (
        pd.DataFrame(means, columns=["arm", "model", "group", "value", "ci_low", "ci_high", "n"]),
        tested.assign(verdict=tested["p_holm"].map(significance.stars)),
    )


def groups_of(values: Any, most: int = 8) -> Any:
    """Return a column as ordered categories.

    These are its own values, its quartiles if it has many values, or its halves if it has a few drawn ones.
    """
    count = values.nunique() if pd.api.types.is_numeric_dtype(values) else 0
    if count > most or (count > 3 and ((values.round(6) - values).abs() > 0).all()):
        quartiles = pd.qcut(values, 4 if count > most else 2, duplicates="drop", precision=12)
        for digits in range(3, 18):
            names = [
                f"{interval.left:.{digits}g} to {interval.right:.{digits}g}" for interval in quartiles.cat.categories
            ]
            if len(set(names)) == len(names):
                return quartiles.cat.rename_categories(names)
    order = sorted(values.dropna().unique()) if pd.api.types.is_numeric_dtype(values) else values.dropna().unique()
    ordered = values.astype(pd.CategoricalDtype(order, ordered=True))
    return ordered.cat.rename_categories(lambda value: f"{value:.12g}" if isinstance(value, float) else str(value))


def _aligned(tables: dict[Side, np.ndarray], cases: Any, metric: str) -> dict[Side, np.ndarray]:
    """On the same groups in the same order, though a side may lack some."""
    groups = sorted(cases.obj["group"].unique())
    return {
        side: by_seed_and_group(cases.get_group(side), metric).reindex(columns=groups).to_numpy() for side in tables
    }


def _values(rows: pd.DataFrame, metric: str, counts: np.ndarray | None) -> np.ndarray:
    """(seeds, patients) values whose mean is the metric."""
    if metric == POOLED_AUC and counts is not None:
        return pseudovalues(auc, pooled_by_group(rows, counts))
    return by_seed_and_group(rows, metric).to_numpy()


def _pairs(sides: Sequence[Side], models: pd.DataFrame, levels: Levels) -> Iterator[tuple[Side, Side]]:
    families: dict[tuple[Any, ...], list[Side]] = {}
    # Models that look for different things are no rivals.
    targets = dict(models.reindex(columns=["model", "target"]).dropna().to_numpy())
    for arm, model in sides:
        families.setdefault(((arm, targets.get(model)),), []).append((arm, model))
    for arm, model in sides:
        for factor in levels[arm]:
            others = (level for key, level in levels[arm].items() if key != factor)
            families.setdefault((model, factor, *others), []).append((arm, model))
    models = models.reindex(columns=["model", "arm", "origin", "source", "source_arm"])
    sources = models.dropna(subset=["source", "source_arm"]).drop_duplicates("model")
    # In its own arm a best-of is the model that it chose, and a test against itself would only weaken the others.
    twins = [{(r.source_arm, r.source), (r.source_arm, r.model)} for r in sources.itertuples() if r.origin == "chosen"]
    for family in families.values():
        pairs = combinations(family, 2) if len(family) <= _MOST_IN_ALL_PAIRS else ((family[0], b) for b in family[1:])
        yield from (pair for pair in pairs if set(pair) not in twins)
    for row in (
        models[models["origin"] == "fine-tuned"]
        .dropna(subset="source_arm")
        .drop_duplicates(["model", "arm"])
        .itertuples()
    ):
        tuned, parent = (row.arm, row.model), (row.source_arm, row.source)
        if tuned in sides and parent in sides and (row.arm, row.source) not in sides:
            yield tuned, parent
