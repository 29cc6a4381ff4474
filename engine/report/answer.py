"""What a run found, in a few sentences."""

from collections.abc import Iterator
from typing import Any

from deepvct.engine.report.tables import with_interval
from deepvct.engine.results.run import Run
from deepvct.engine.tasks.findings import Metric

_MOST_SENTENCES = 8


def answer(run: Run) -> list[str]:
    """Return the best model by the main metric, the task's own sentences, and the effects of factors and rivals."""
    known = run.summary.dropna(subset="value")
    metrics = [metric for metric in run.findings["metrics"] if metric.headline and metric.name in set(known["metric"])]
    if (metric := max(metrics, key=lambda metric: metric.name == run.findings["rank_by"], default=None)) is None:
        return ["No headline metric is defined on these test cases."]
    references = [] if run.models["uses_truth"].all() else run.models.loc[run.models["uses_truth"], "model"]
    ranked = known[(known["metric"] == metric.name) & ~known["model"].isin(references)].sort_values(
        "value", ascending=not metric.higher_is_better, kind="stable"
    )
    # Models that look for different lesions are no rivals, so each lesion has its own best.
    targets = run.models.reindex(columns=["model", "target"]).drop_duplicates("model").set_index("model")["target"]
    families = dict(list(ranked.groupby(ranked["model"].map(targets).astype(object).fillna(""), sort=False)))
    firsts = [_best(run, rows, metric, str(target) * (len(families) > 1)) for target, rows in families.items()]
    compared = run.comparisons[run.comparisons["metric"] == metric.name]
    rivals = [sentence for rows in families.values() for sentence in _rivals(compared, next(rows.itertuples()), metric)]
    return [*firsts, *[*run.findings["answer"], *_effects(run, compared, metric), *rivals][:_MOST_SENTENCES]]


def _best(run: Run, ranked: Any, metric: Metric, lesion: str) -> str:
    best = next(ranked.itertuples())
    what = f"the best mean {metric.title}" + f" for the {lesion}" * bool(lesion)
    where = f" at {best.arm}" * (run.summary["arm"].nunique() > 1)
    optimism = f" As the best of {len(ranked)} on the same cases, that is optimistic." * (len(ranked) > _MOST_SENTENCES)
    return f"On {best.n} test cases, {what} was {with_interval(best)}, by '{best.model}'{where}.{optimism}"


def _effects(run: Run, compared: Any, metric: Metric) -> Iterator[str]:
    """Describe, for each factor and model, the metric at the first tested level minus that at the last."""
    levels = run.arm_levels
    for model, rows in compared[compared["model"] == compared["other_model"]].groupby("model", sort=False):
        for factor in next(iter(levels.values())):
            start, end = (rows[side].map(lambda arm, key=factor: levels[arm][key]) for side in ("arm", "other_arm"))
            if (varied := start != end).any():
                first, last = start[varied].iloc[0], end[varied].iloc[-1]
                if not (contrasts := rows[(start == first) & (end == last)]).empty:
                    changes = dict.fromkeys(
                        f"{difference:+.3f}" for difference in contrasts["difference"].agg(["min", "max"])
                    )
                    yield (
                        f"For '{model}', the {metric.title} with {factor} at {first} less that at {last} was "
                        f"{' to '.join(changes)}, {_judged(contrasts)}."
                    )


def _rivals(compared: Any, best: Any, metric: Metric) -> Iterator[str]:
    within_arm = compared[(compared["arm"] == best.arm) & (compared["other_arm"] == best.arm)]
    for index, row in within_arm[
        (within_arm["model"] == best.model) | (within_arm["other_model"] == best.model)
    ].iterrows():
        where = f" at {best.arm}" * (len({*compared["arm"], *compared["other_arm"]}) > 1)
        yield (
            f"The {metric.title} of '{row['model']}' less that of '{row['other_model']}'{where} was "
            f"{row['difference']:+.3f}, {_judged(within_arm.loc[[index]])}."
        )


def _judged(rows: Any) -> str:
    if (rows["verdict"] == "inconclusive").any():
        return "which is inconclusive with fewer than three training seeds"
    significant_count = int((rows["p_holm"] < 0.05).sum())
    if len(rows) > 1:
        return f"which is significant in {significant_count} of {len(rows)} comparisons"
    return "which is significant" if significant_count else "which is not significant after Holm's correction"
