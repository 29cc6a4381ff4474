"""What a run found, in a few sentences."""

from collections.abc import Iterator
from typing import Any

from deepvct.engine.report.tables import with_interval
from deepvct.engine.tasks.catalogue import task_of
from deepvct.engine.tasks.task import Metric
from deepvct.engine.trial.folder import Run

_MOST_SENTENCES = 8


def answer(run: Run) -> list[str]:
    task = task_of(run.trial.task)
    known = run.summary.dropna(subset="value")
    metrics = [each for each in (task.metric(task.rank_by), *task.metrics) if each.headline]
    if (metric := next((each for each in metrics if each.name in set(known["metric"])), None)) is None:
        return ["No headline metric is defined on these test cases."]
    references = [
        name for name, spec in run.trial.models.items() if spec.kind == "true-mask" and len(run.trial.models) > 1
    ]
    ranked = known[(known["metric"] == metric.name) & ~known["model"].isin(references)].sort_values(
        "value", ascending=not metric.higher_is_better, kind="stable"
    )
    best = next(ranked.itertuples())
    where = f" at {best.arm}" * (run.summary["arm"].nunique() > 1)
    first = f"On {best.n} test cases, the best mean {metric.title} was {with_interval(best)}, by '{best.model}'{where}."
    first += f" As the best of {len(ranked)} on the same cases, that is optimistic." * (len(ranked) > _MOST_SENTENCES)
    compared = run.comparisons[run.comparisons["metric"] == metric.name]
    own = run.findings["answer"] if run.trial.task.IS_STUDY else []
    return [first, *[*own, *_effects(run, compared, metric), *_rivals(compared, best)][:_MOST_SENTENCES]]


def _effects(run: Run, compared: Any, metric: Metric) -> Iterator[str]:
    """For each factor and model, the change from the first level that it was tested at to the last."""
    levels = run.trial.arm_levels()
    for model, rows in compared[compared["model"] == compared["other_model"]].groupby("model", sort=False):
        for factor in run.trial.factors:
            start, end = (rows[side].map(lambda arm, key=factor: levels[arm][key]) for side in ("arm", "other_arm"))
            if (varied := start != end).any():
                first, last = start[varied].iloc[0], end[varied].iloc[-1]
                if not (held := rows[(start == first) & (end == last)]).empty:
                    changes = dict.fromkeys(f"{-each:+.3f}" for each in held["difference"].agg(["max", "min"]))
                    yield (
                        f"With {factor} from {first} to {last}, the {metric.title} of '{model}' changed by "
                        f"{' to '.join(changes)}, {_judged(held)}."
                    )


def _rivals(compared: Any, best: Any) -> Iterator[str]:
    own = compared[(compared["arm"] == best.arm) & (compared["other_arm"] == best.arm)]
    for index, row in own[(own["model"] == best.model) | (own["other_model"] == best.model)].iterrows():
        rival = row["other_model"] if row["model"] == best.model else row["model"]
        yield f"'{best.model}' led '{rival}' there by {abs(row['difference']):.3f}, {_judged(own.loc[[index]])}."


def _judged(rows: Any) -> str:
    if (rows["verdict"] == "inconclusive").any():
        return "which is inconclusive with fewer than three training seeds"
    found = int((rows["p_holm"] < 0.05).sum())
    if len(rows) > 1:
        return f"which is significant in {found} of {len(rows)} comparisons"
    return "which is significant" if found else "which is not significant after Holm's correction"
