"""A setting either acts or is refused.

One that has no effect must keep its default. A factor on it would make identical arms, which would be reported as a
finding that it does not matter.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any

from pydantic_core import to_jsonable_python

from deepvct.engine.imaging.components import material_defaults
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.spec import System, preset_named
from deepvct.engine.imaging.usage import unused_in_scan
from deepvct.engine.registry import DEFAULT_KINDS
from deepvct.engine.spec import Spec, SpecError, Unused, parse, unused_within
from deepvct.engine.trial.cohort import distinct_phantoms, draws_in
from deepvct.engine.trial.keys import KIND_KEYS, assign, is_within, leaves, level_name, look_up
from deepvct.engine.trial.spec import Arm, Trial, named_levels
from deepvct.engine.trial.usage import Reasons, by_key, in_all, reason_for, unused_in_arm, unused_in_model

Problems = Iterator[tuple[str, str]]
"""Dotted keys, each with a message that gives the cause and the remedy."""
REPLACED = "replaces it"


def check_settings(trial: Trial) -> None:
    """Refuse a trial in which something is set or varied to no effect."""
    if problems := idle_settings(trial):
        raise SpecError("", problems)


def check_scan_settings(arm: Arm, keys: Iterable[str] = ("",)) -> None:
    """Reject the settings under ``keys`` that have no effect on a single scan outside a trial."""
    keys, problems = list(keys), _set_in_vain(_chosen_in_arm(arm), unused_in_one_scan(arm))
    if relevant_problems := {
        key: text for key, text in problems if any(is_within(key, parent_key) for parent_key in keys)
    }:
        raise SpecError("", relevant_problems)


def without_idle_settings(arm: Arm) -> Arm:
    """An arm's settings for one scan outside a trial. Those that have no effect there are at their defaults."""
    data, chosen = arm.model_dump(include=set(Arm.model_fields) - {"phantom"}), _chosen_in_arm(arm)
    for key, _ in _set_in_vain(chosen, unused_in_one_scan(arm)):
        if not is_within(key, "phantom"):
            assign(data, key, to_jsonable_python(chosen[key]))
    return parse(Arm, data)


def unused_in_one_scan(arm: Arm) -> Reasons:
    unscored = Unused("reconstruction.scored_spacing_mm", "nothing is scored")
    unprocessed = Unused("presentation", "only generate processes images for presentation")
    return by_key([*unused_within(arm), *unused_in_scan(arm.system, arm.exposure, arm.physics), unscored, unprocessed])


def idle_settings(trial: Trial) -> dict[str, str]:
    """For each key that is set or varied to no effect, a message with the cause and the remedy."""
    arms = trial.arms()
    if not trial.cohort.is_images and any(scanner_kind(arm.system) not in trial.task.SCANNERS for arm in arms.values()):
        return {}  # The scanner is the cause, and the plan says so.
    reasons = {name: unused_in_arm(trial, arm) for name, arm in arms.items()}
    chosen = _chosen_in_arm(trial) | dict(_chosen(trial.task, "task")) | dict(_chosen(trial.cohort, "cohort"))
    shared, drawn = in_all(reasons.values()), [f"phantom.{key}" for key in draws_in(trial.phantom)]
    problems = dict(_set_in_vain(chosen, _replaced_by_factors(trial, arms, chosen) | shared, drawn))
    for name in trial.models:
        problems |= _idle_in_model(trial, name)
    return problems | dict(_idle_factors(trial, arms, reasons))


def _set_in_vain(chosen: Mapping[str, Any], reasons: Reasons, varied: Iterable[str] = ()) -> Problems:
    """Yield a problem for each setting that has no effect. A rejected group is reported once, as a whole."""
    refused: list[str] = []
    for key in sorted(chosen):
        unused = reason_for(key, reasons)
        if (
            unused
            and (key in varied or not unused.may_be_set)
            and not any(is_within(key, refused_key) for refused_key in refused)
        ):
            refused.append(key)
            default = "" if isinstance(chosen[key], Spec) else f", or set it to {level_name(chosen[key])}"
            remedy = ", and change the levels there" if unused.reason.endswith(REPLACED) else default
            yield key, f"has no effect, since {unused.reason}. Remove it{remedy}."


def _idle_in_model(trial: Trial, name: str) -> Problems:
    spec, under, reasons = trial.models[name], f"models.{name}", unused_in_model(trial, name)
    for setting, levels in getattr(spec, "sweep", {}).items():
        if unused := reason_for(f"{under}.{setting}", reasons):
            yield f"{under}.sweep", f"{setting} has no effect, since {unused.reason}. Remove it from the sweep."
        elif to_jsonable_python(getattr(spec, setting)) not in to_jsonable_python(levels):
            reasons[f"{under}.{setting}"] = Unused(setting, f"{under}.sweep {REPLACED}")
    yield from _set_in_vain(dict(_chosen(spec, under)), reasons)


def _replaced_by_factors(trial: Trial, arms: Mapping[str, Arm], chosen: Iterable[str]) -> Reasons:
    """Report the trial's values that no arm keeps. A system that is one of its factor's levels counts as kept."""
    trial_data, in_arms = trial.model_dump(mode="json"), [arm.model_dump(mode="json") for arm in arms.values()]
    levels = named_levels(trial.factors.get("system", ())).values()
    is_level = any(level == trial_data["system"] for level in levels)
    reasons = {}
    for factor, key in ((factor, key) for factor in sorted(trial.factors) for key in chosen if is_within(key, factor)):
        value, arm_values = look_up(trial_data, key), [look_up(data, key) for data in in_arms]
        if key == "system":
            is_kept = any(arm_value["name"] == value["name"] for arm_value in arm_values)
        else:
            is_group = isinstance(value, Mapping) and key.removeprefix("phantom.") not in draws_in(trial.phantom)
            is_kept = any(arm_values) if is_group else value in arm_values
        if not (is_kept or (is_level and is_within(key, "system"))):
            reasons[key] = Unused(key, f"factors.{factor} {REPLACED}")
    return reasons


def _idle_factors(trial: Trial, arms: Mapping[str, Arm], reasons: Mapping[str, Reasons]) -> Problems:
    """Those that are unused, that have two levels with the same data, or that set something in vain."""
    levels, shared = trial.arm_levels(), in_all(reasons.values())
    values = {name: dict(leaves(arm.model_dump(mode="json"))) for name, arm in arms.items()}
    acting = {name: _acting(values[name], reasons[name]) for name in arms}
    for factor, given in trial.factors.items():
        members = {level: [name for name in arms if levels[name][factor] == level] for level in named_levels(given)}
        if (unused := reason_for(factor, shared)) and (len(members) > 1 or not unused.may_be_set):
            yield f"factors.{factor}", f"has no effect, since {unused.reason}. Remove this factor."
            continue
        for level, written in named_levels(given).items():
            chosen = _chosen_in_arm(arms[members[level][0]]) if isinstance(written, Mapping) else {}
            chosen = {key: chosen[key] for key, _ in leaves(written, factor) if key in chosen}
            for key, text in _set_in_vain(chosen, in_all(reasons[name] for name in members[level])):
                yield f"factors.{factor}", f"in the level {level}, {key} {text}"
        for first, second in combinations(members, 2):
            if all(acting[one] == acting[other] for one, other in zip(members[first], members[second], strict=True)):
                one, other = members[first][0], members[second][0]
                changed = (key for key, value in values[one].items() if values[other].get(key) != value)
                cause = next(filter(None, (reason_for(key, reasons[one]) for key in changed)), None)
                problem = f"its levels {first} and {second} give the same images"
                problem += f", since {cause.reason}" if cause else ""
                yield f"factors.{factor}", f"{problem}. Remove one, or vary a setting that acts."
                break


def _acting(values: Mapping[str, Any], reasons: Reasons) -> dict[str, Any]:
    """Those of an arm's settings that bear on its data. The compartments' two side views share one outline."""
    kept = {key: value for key, value in values.items() if key != "system.name" and not reason_for(key, reasons)}
    is_lateral = kept.get("phantom.view") == "MLO" and kept.get("phantom.kind") == DEFAULT_KINDS["phantoms"]
    return kept | {"phantom.view": "ML"} if is_lateral else kept


def _chosen_in_arm(arm: Arm) -> dict[str, Any]:
    """The default of each setting that somebody has set to another value, or drawn."""
    chosen = {key: value for phantom in distinct_phantoms(arm.phantom) for key, value in _chosen(phantom, "phantom")}
    for name in ("exposure", "physics", "reconstruction", "presentation"):
        chosen |= _chosen(getattr(arm, name), name)
    for key, group in KIND_KEYS.items():
        if look_up(arm.model_dump(include={key.partition(".")[0]}), key) != DEFAULT_KINDS[group]:
            chosen[key] = DEFAULT_KINDS[group]
    return chosen | dict(_chosen_in_system(arm.system))


def _chosen_in_system(system: System) -> Iterator[tuple[str, Any]]:
    """What a preset, a system file or a material brings was not chosen, and nor is a 0 that says 'there is none'."""
    if system.name != (usual := Arm().system).name and system.fingerprint != usual.fingerprint:
        yield "system", usual
    described = preset_named(system.name) or (System() if system.name == System().name else system)
    brought = {f"system.tube.{key}": value for key, value in material_defaults("filter", system.tube.filter).items()}
    for key, value in material_defaults("converter", system.detector.converter).items():
        brought[f"system.detector.{key}"] = value
    data = {"system": system.model_dump()}
    for key, default in _chosen(system, "system", described):
        if look_up(data, key) not in (0, None, brought.get(key, 0)):
            yield key, default


def _chosen(spec: Spec, under: str, base: Spec | None = None) -> Iterator[tuple[str, Any]]:
    """Each key whose value is not that of ``base``, or else not its default, with the value that it would have."""
    for name, field in type(spec).model_fields.items():
        key, value, default = f"{under}.{name}", getattr(spec, name), getattr(base, name) if base else field.default
        if isinstance(value, Spec):
            is_same_kind = type(default) is type(value)
            if not is_same_kind:
                yield key, default
            yield from _chosen(value, key, default if is_same_kind else None)
        elif value != default and not field.is_required():
            yield key, default
