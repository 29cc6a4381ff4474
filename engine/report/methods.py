"""A trial's methods in words, generated from its settings."""

from pathlib import Path
from typing import Any

from deepvct.engine.imaging.geometry import source_positions
from deepvct.engine.imaging.spec import Arc, Physics
from deepvct.engine.models.base import Learner, Model
from deepvct.engine.results.run import Run
from deepvct.engine.trial.cohort import generator_class
from deepvct.engine.trial.keys import is_draw, leaves
from deepvct.engine.trial.spec import Trial, named_levels

_METHODS = {
    "fbp": "filtered back-projection",
    "backprojection": "plain back-projection",
    "iterative": "ordered-subset SART",
}
_STATISTICS = (
    "Unless it is said otherwise, each metric was found for each test case and then averaged; the cases of one "
    "patient count as their mean. Intervals come from a two-way analysis of variance over phantoms or patients and "
    "training seeds, or for a figure of the whole cohort from its jackknife. Comparisons are paired, and corrected "
    "by Holm's method among those of one metric. One that involves a network trained from fewer than three seeds is "
    "inconclusive. The groups of a cohort parameter were compared by the Kruskal-Wallis and Mann-Whitney tests."
)


def describe(run: Run) -> list[str]:
    """Return the paragraphs of a report's methods."""
    trial = run.trial
    imaging = [] if trial.cohort.is_images else [_imaging(trial)]
    if trial.task.WHOLE_VOLUME:
        method = _METHODS.get(trial.reconstruction.method, f"the method {trial.reconstruction.method}")
        imaging.append(_grid(trial, "resampled onto" if trial.cohort.is_images else f"reconstructed by {method}, on"))
    models = (
        _model(name, spec, run.models[run.models["model"] == name].iloc[0]) for name, spec in trial.entries().items()
    )
    paragraphs = [
        _cohort(run),
        " ".join(imaging),
        _factors(trial),
        *run.findings["methods"],
        " ".join(models),
        _STATISTICS,
    ]
    return list(filter(None, paragraphs))


def _in_words(value: Any) -> str:
    if not is_draw(value):
        return f"{value:g}" if isinstance(value, float) else str(value)
    if "between" in value:
        return " to ".join(map(_in_words, value["between"]))
    *others, last = map(_in_words, value["one_of"])
    return f"{', '.join(others)} or {last}" if others else last


def _cohort(run: Run) -> str:
    count = run.cohort.drop_duplicates("case")["split"].value_counts()
    sizes = f"{count.get('train', 0)} training, {count.get('validation', 0)} validation and {count['test']} test"
    repeated = (
        f" They were assigned to those parts {run.trial.cohort.splits} times." if run.trial.cohort.splits > 1 else ""
    )
    if files := run.trial.cohort.files:
        groups = run.cohort["group"].nunique()
        origin = f"{files.of} from files" + (
            f", but for {files.grown} simulated ones in training" if files.grown else ""
        )
        return f"The cohort was {sizes} {origin}, in {groups} groups, of which none was in two splits.{repeated}"
    if words := run.trial.task.describe_cohort():
        return f"The cohort was {sizes} {words[0]}{repeated}"
    settings = {
        key: Path(str(value)).name if key.endswith("path") else _in_words(value)
        for key, value in leaves(run.trial.phantom)
        if value is not None
    }
    return f"The cohort was {sizes} {generator_class(run.trial.phantom).describe(settings)}{repeated}"


def _imaging(trial: Trial) -> str:
    system, exposure = trial.system, trial.exposure
    sweep = (
        f" over {system.path.sweep_deg:g}°" if isinstance(system.path, Arc) else " over 360°" if system.is_ct else ""
    )
    control = words[1] if (words := trial.task.describe_cohort()) else "automatic exposure control"
    if exposure.mas is not None:
        control = f"{exposure.mas:g} mAs"
    elif exposure.mgd_mgy is not None:
        whose = {"uniform": "a uniform breast", "own": "each phantom", "standard": "Dance's standard breast"}
        control = f"a mean glandular dose of {exposure.mgd_mgy:g} mGy to {whose[exposure.dose_to]}"
    beam = f"a {system.tube.anode} anode with {system.tube.filter_mm:g} mm of {system.tube.filter}"
    beam = "the beams of its exposure table" if system.aec.table else beam
    off = [name.replace("_", " ") for name in Physics.model_fields if getattr(trial.physics, name) is False]
    which = "The simulated ones" if trial.cohort.files and trial.cohort.files.grown else "They"
    return (
        f"{which} were imaged on '{system.label}': {len(source_positions(system))} views{sweep}, "
        f"{beam}, and "
        f"{system.detector.pixel_mm:g} mm pixels of {system.detector.converter}, with {control}. "
        "Scatter, noise and blur were simulated"
        f"{', except for: ' + ', '.join(off) if off else ''}."
    )


def _grid(trial: Trial, how: str) -> str:
    spec, arms = trial.reconstruction, trial.arms().values()
    part = f"A central slab of {spec.planes} planes" if spec.planes else f"The central {spec.slab_mm or 0:g} mm"
    if any(arm.reconstruction.slab_mm != spec.slab_mm or arm.reconstruction.planes != spec.planes for arm in arms):
        part = "Each arm's slab"
    elif not (spec.planes or spec.slab_mm):
        part = "The whole thickness"
    pixels = f"{spec.pixels[0]} × {spec.pixels[1]} pixels" if spec.pixels else f"{spec.pixel_mm:g} mm pixels"
    spacings = sorted({arm.reconstruction.plane_spacing_mm for arm in arms})
    scored = sorted({arm.reconstruction.scored_spacing_mm or 0 for arm in arms} - {0})
    return (
        f"{part} was {how} {pixels} and planes {_in_words({'one_of': spacings})} mm apart. A voxel's truth is the "
        "tissue that fills most of it."
    ) + (
        " Where an arm names a scored spacing, probabilities were averaged onto planes "
        f"{_in_words({'one_of': scored})} mm apart, and met the truth there."
        if scored
        else ""
    )


def _model(name: str, spec: Model, row: Any) -> str:
    sentence = f"'{name}' {'was not run, and would be' if row['state'] == 'not run' else 'is'} {spec.describe(row)}"
    if row["origin"] == "fine-tuned":
        sentence += f", from the weights of '{row['source']}'"
    if spec.seed_count > 1:
        sentence += f", from {spec.seed_count} seeds"
    if isinstance(spec, Learner) and spec.train_on:
        sentence += f"; it learnt on the arm {spec.train_on}"
    return sentence + (f". Its pretrained weights: {row['pretrained']}." if isinstance(row["pretrained"], str) else ".")


def _factors(trial: Trial) -> str:
    factors = "; ".join(f"{key} ({', '.join(named_levels(levels))})" for key, levels in trial.factors.items())
    return factors and f"These factors replace the values above, in every combination and on the same seeds: {factors}."
