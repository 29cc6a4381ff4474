"""Which model learns where, from which other, and where it is tested."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from deepvct.engine.errors import suggest
from deepvct.engine.models.base import Learner, Model
from deepvct.engine.models.network import Network
from deepvct.engine.spec import NestedProblems
from deepvct.engine.trial.keys import level_name

Levels = Mapping[str, Mapping[str, str]]
"""For each arm, the name of its level of each factor."""


@dataclass(frozen=True, eq=False)
class Training:
    """One model from one seed. Somebody else's model counts too, though at most its threshold is fitted."""

    model: str
    spec: Model
    arm: str | None
    """Where it learns; None for a model from an earlier run."""
    seed: int
    tested_on: tuple[str, ...]
    parent: "Training | None" = None
    """What it starts from, or what a best-of has chosen."""


Chooser = Callable[[Sequence[Sequence[Training]]], Sequence[Training]]
"""Picks one of several candidates, each a model's trainings in one arm."""


def trainings(
    models: Mapping[str, Model], levels: Levels, choose: Chooser = lambda candidates: candidates[0]
) -> Iterator[Training]:
    """Each comes after all that it depends on, and ``choose`` is called only once its candidates have been yielded."""
    by_model: dict[str, list[list[Training]]] = {}
    for name in _in_order(models):
        spec = models[name]
        arms = arms_within(name, spec, levels)
        if spec.candidates:
            best = choose([seeds for source in spec.candidates for seeds in by_model[source]])
            by_model[name] = [[Training(name, spec, chosen.arm, chosen.seed, arms, chosen) for chosen in best]]
        elif spec.saved_folder:
            by_model[name] = [[Training(name, spec, None, 0, arms)]]
        else:
            by_model[name] = list(_learners(name, spec, arms, levels, by_model))
        yield from (training for seeds in by_model[name] for training in seeds)


def check_lineage(models: Mapping[str, Model], levels: Levels) -> None:
    """Refuse what could not be run, whichever model turns out best."""
    for name, spec in models.items():
        if isinstance(spec, Learner) and spec.train_on is not None and spec.train_on not in levels:
            _refuse(name, "train_on", f"there is no arm '{spec.train_on}'. {suggest(spec.train_on, levels)}")
        key = "best_of" if spec.candidates else "init_from"
        for source in _sources(spec):
            if source not in models:
                _refuse(name, key, f"there is no model '{source}'. {suggest(source, models)}")
            if spec.candidates and not isinstance(models[source], Learner):
                _refuse(name, key, f"'{source}' is not trained in this trial. Name models that are.")
    for name in _in_order(models):
        if isinstance(spec := models[name], Network) and spec.init_from:
            parent = models[spec.init_from]
            for start in [models[source] for source in parent.candidates] or [parent]:
                if not start.saved_folder:
                    check_start(name, spec, start)
        elif isinstance(spec, Network) and spec.retrain_on != "all":
            _refuse(name, "retrain_on", "it applies only with init_from. Add that, or leave this out.")
    for place in (0, -1):
        list(trainings(models, levels, lambda candidates, place=place: candidates[place]))  # type: ignore[misc]


def check_start(name: str, spec: Network, parent: Model) -> None:
    """Refuse to fine-tune from a model whose weights would not fit."""
    if type(parent) is not type(spec):
        _refuse(
            name,
            "init_from",
            f"'{spec.init_from}' may be no {spec.kind}, and so has no weights for one. Name one that is.",
        )
    if differing := [key for key in spec.ARCHITECTURE if getattr(parent, key) != getattr(spec, key)]:
        wanted = " and ".join(f"the {key} {getattr(parent, key)}" for key in differing)
        _refuse(name, "init_from", f"'{spec.init_from}' has {wanted}. Give this model the same.")


def arms_within(name: str, spec: Model, levels: Levels) -> tuple[str, ...]:
    arms = list(levels)
    for factor, written in spec.within.items():
        known = list(dict.fromkeys(of_arm[factor] for of_arm in levels.values() if factor in of_arm))
        if not known:
            factors = next(iter(levels.values()))
            _refuse(name, "within", f"'{factor}' is no factor. {suggest(factor, factors) if factors else 'Remove it.'}")
        wanted = [level_name(level) for level in (written if isinstance(written, list | tuple) else [written])]
        if unknown := [level for level in wanted or ["[]"] if level not in known]:
            _refuse(name, "within", f"{factor} has no level '{unknown[0]}'. {suggest(unknown[0], known)}")
        arms = [arm for arm in arms if levels[arm][factor] in wanted]
    return tuple(arms)


def _learners(
    name: str, spec: Model, arms: tuple[str, ...], levels: Levels, by_model: Mapping[str, list[list[Training]]]
) -> Iterator[list[Training]]:
    train_on, count = getattr(spec, "train_on", None), spec.seed_count
    sources = by_model[spec.init_from] if isinstance(spec, Network) and spec.init_from else []
    learning = list(arms) if train_on is None else [train_on]
    if isinstance(spec, Network) and spec.retrain_on != "all":
        if len(sources) != 1 or (home := sources[0][0].arm) is None:
            _refuse(name, "retrain_on", f"'{spec.init_from}' does not learn on one arm. Name a model that does.")
        free = [factor for factor in levels[arms[0]] if not _is_fixed(factor, arms, levels)]
        same = [arm for arm in learning if all(levels[arm][key] == levels[str(home)][key] for key in free)]
        learning = same if spec.retrain_on == "same" else [arm for arm in learning if arm not in same]
        if not learning:
            _refuse(name, "retrain_on", "it leaves no arm to learn on. Change it, or widen 'within'.")
    for arm in learning:
        parents = next((seeds for seeds in sources if len(sources) == 1 or seeds[0].arm == arm), [])
        if sources and not parents:
            _refuse(name, "init_from", f"that model does not learn on the arm '{arm}'. Give both the same 'within'.")
        if parents and count > len(parents) and not parents[0].spec.saved_folder:
            _refuse(name, "seeds", f"each starts from one of the {len(parents)} of its init_from. Raise those too.")
        tested = (arm,) if train_on is None else arms
        yield [
            Training(name, spec, arm, k, tested, parents[k % len(parents)] if parents else None) for k in range(count)
        ]


def _is_fixed(factor: str, arms: Sequence[str], levels: Levels) -> bool:
    return len({levels[arm][factor] for arm in arms}) == 1


def _sources(spec: Model) -> Sequence[str]:
    return [spec.init_from] if isinstance(spec, Network) and spec.init_from else spec.candidates


def _in_order(models: Mapping[str, Model]) -> list[str]:
    """As they are written, but each after its sources."""
    try:
        TopologicalSorter({name: _sources(spec) for name, spec in models.items()}).prepare()
    except CycleError as error:
        circle = " → ".join(error.args[1])
        raise NestedProblems({"models": f"they start from each other in a circle: {circle}. Break it."}) from None
    order: dict[str, None] = {}

    def visit(name: str) -> None:
        for source in _sources(models[name]):
            if source not in order:
                visit(source)
        order[name] = None

    for name in models:
        visit(name)
    return list(order)


def _refuse(name: str, key: str, problem: str) -> None:
    raise NestedProblems({f"models.{name}.{key}": problem})
