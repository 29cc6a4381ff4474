"""A trial's methods in words, generated from its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepvct.engine.imaging.geometry import source_positions
from deepvct.engine.imaging.spec import Arc, Physics
from deepvct.engine.learning.spec import BestOf, Densities, Learner, Outsider, Trained, UNet
from deepvct.engine.trial.folder import Run
from deepvct.engine.trial.keys import is_draw, leaves
from deepvct.engine.trial.spec import Trial, named_levels

_PARTS = ("outline", "texture", "masses", "calcifications")
_METHODS = {
    "fbp": "filtered back-projection",
    "backprojection": "plain back-projection",
    "iterative": "ordered-subset SART",
}


_STATISTICS = (
    "Each metric was found for each test phantom, inside the breast, and then averaged; the cases of one patient count "
    "as their mean. Intervals come from a two-way analysis of variance over phantoms and training seeds, or for pooled "
    "figures its jackknife. Comparisons are paired on the phantoms, and corrected by Holm's method among those of one "
    "metric. One that involves a network trained from fewer than three seeds is inconclusive. The groups of a cohort "
    "parameter were compared by the Kruskal-Wallis and Mann-Whitney tests."
)


_STUDY_STATISTICS = (
    "Unless it is said otherwise, intervals come from a two-way analysis of variance over phantoms or patients and "
    "training seeds: of each one's value, or for a figure of the whole cohort of its jackknife pseudovalue. "
    "Comparisons are paired, and corrected by Holm's method among those of one metric."
)


def describe(run: Run) -> list[str]:
    trial = run.trial
    factors = [_factors(trial)] if trial.factors else []
    if trial.task.IS_STUDY:
        scans = [] if trial.cohort.is_images else [_imaging(trial)]
        return [_cohort(run), *scans, *factors, *run.findings["methods"], _study_models(run), _STUDY_STATISTICS]
    imaging = _grid(trial, "resampled onto") if trial.cohort.is_images else _imaging(trial)
    return [_cohort(run), imaging, *factors, _models(run), _STATISTICS]


def _said(value: Any) -> str:
    if not is_draw(value):
        return f"{value:g}" if isinstance(value, float) else str(value)
    if "between" in value:
        return " to ".join(map(_said, value["between"]))
    *others, last = map(_said, value["one_of"])
    return f"{', '.join(others)} or {last}" if others else last


def _settings(phantom: Mapping[str, Any]) -> str:
    def listed(group: Mapping[str, Any]) -> str:
        said = {
            key: Path(str(value)).name if key.endswith("path") else _said(value)
            for key, value in leaves(group)
            if value is not None
        }
        return ", ".join(f"{key} {text}" for key, text in said.items())

    plain = listed({key: phantom[key] for key in ("view", "voxel_mm", "skin_mm", "compartments", "placement")})
    return "; ".join([plain, *(f"{part} ({listed(phantom[part])})" for part in _PARTS if phantom[part])])


def _study_models(run: Run) -> str:
    sentences = []
    for name, spec in run.trial.entries().items():
        row = run.models[run.models["model"] == name].iloc[0]
        changed = spec.model_dump(exclude={"kind", "weights"}, exclude_defaults=True)
        said = ", ".join(f"{key} {_said(value)}" for key, value in changed.items())
        origin = f" Its pretrained weights: {row['pretrained']}." if isinstance(row["pretrained"], str) else ""
        verb = "was not run, and would be" if row["state"] == "not run" else "is"
        sentences.append(f"'{name}' {verb} of the kind {spec.kind}{f', with {said}' * bool(said)}.{origin}")
    return " ".join(sentences)


def _cohort(run: Run) -> str:
    count = run.cohort.drop_duplicates("case")["split"].value_counts()
    sizes = f"{count.get('train', 0)} training, {count.get('validation', 0)} validation and {count['test']} test"
    dealt = f" They were dealt into those parts {run.trial.cohort.splits} times." * (run.trial.cohort.splits > 1)
    if files := run.trial.cohort.files:
        groups = run.cohort["group"].nunique()
        origin = f"{files.of} from files" + f", but for {files.grown} simulated ones in training" * bool(files.grown)
        return f"The cohort was {sizes} {origin}, in {groups} groups, of which none was in two splits.{dealt}"
    if run.trial.task.kind == "acr":
        return f"The cohort was {sizes} images of the ACR phantom."
    if any(run.trial.phantom[part] for part in _PARTS):
        return f"The cohort was {sizes} compartment phantoms, with {_settings(run.trial.phantom)}.{dealt}"
    said = {key: _said(value) for key, value in run.trial.phantom.items()}
    flat = {"True": ", flattened by the compression", "False": ", in their uncompressed shapes"}.get(
        said["flattened"], ""
    )
    return (
        f"The cohort was {sizes} compartment "
        f"phantoms of {said['volume_ml']} mL, in {said['view']} compression, on {said['voxel_mm']} mm voxels. Each had "
        f"{said['compartments']} compartments, of which a share of {said['dense_fraction']} were dense, with "
        f"{said['placement']} placement{flat}. The share of gland was {said['adipose_gland']} in adipose "
        f"compartments and {said['dense_gland']} in dense ones. Skin and ligaments count as breast, and not as dense."
    )


def _imaging(trial: Trial) -> str:
    system, exposure, spec = trial.system, trial.exposure, trial.reconstruction
    sweep = f" over {system.path.sweep_deg:g}°" if isinstance(system.path, Arc) else " over 360°" * system.is_ct
    control = "each image's own exposure" if trial.task.kind == "acr" else "automatic exposure control"
    if exposure.mas is not None:
        control = f"{exposure.mas:g} mAs"
    elif exposure.mgd_mgy is not None:
        whose = "a uniform breast" if exposure.dose_to == "uniform" else "each phantom"
        control = f"a mean glandular dose of {exposure.mgd_mgy:g} mGy to {whose}"
    off = [name.replace("_", " ") for name in Physics.model_fields if getattr(trial.physics, name) is False]
    which = "The simulated ones" if trial.cohort.files and trial.cohort.files.grown else "They"
    return (
        f"{which} were imaged on '{system.label}': {len(source_positions(system))} views{sweep}, "
        f"a {system.tube.anode} anode with {system.tube.filter_mm:g} mm of {system.tube.filter}, and "
        f"{system.detector.pixel_mm:g} mm pixels of {system.detector.converter}, with {control}. "
        "Scatter, noise and blur were simulated"
        f"{', except for: ' + ', '.join(off) if off else ''}. "
    ) + ("" if trial.task.IS_STUDY else _grid(trial, f"reconstructed by {_METHODS[spec.method]}, on"))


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
        f"{part} was {how} {pixels} and planes {_said({'one_of': spacings})} mm apart. A voxel's truth is the tissue "
        "that fills most of it."
    ) + (
        f" Where an arm names a scored spacing, probabilities were averaged onto planes {_said({'one_of': scored})} mm "
        "apart, and met the truth there."
        if scored
        else ""
    )


def _models(run: Run) -> str:
    outline = "given or estimated" if run.trial.cohort.is_images else "true"
    sentences = [f"Only voxels inside the breast's {outline} outline were scored, and our models were given it."]
    for name, spec in run.trial.models.items():
        rows = run.models[run.models["model"] == name]
        learnt = f"; it learnt on the arm {spec.train_on}" if isinstance(spec, Learner) and spec.train_on else ""
        sentences.append(f"'{name}' is {_model(spec, rows.iloc[0], rows['validation_dice'].notna().all())}{learnt}.")
    return " ".join(sentences)


def _model(spec: Any, row: Any, is_validated: bool) -> str:
    if isinstance(spec, UNet):
        start = f"the weights of '{spec.init_from}' and " if spec.init_from else ""
        return (
            f"the '{spec.network}' U-Net of width {spec.width}, trained for {spec.steps:,} steps of {spec.batch} "
            f"patches by {spec.optimiser.capitalize()} on the {spec.loss} loss, from {start}"
            f"{'one seed' if spec.seeds == 1 else f'{spec.seeds} seeds'}"
        )
    if isinstance(spec, BestOf):
        return f"'{row['source']}' as it learnt on the arm {row['source_arm']}, which had the best validation Dice"
    if isinstance(spec, Trained):
        return f"the model {Path(spec.path).name} from an earlier run, with the threshold that it had there"
    if isinstance(spec, Densities):
        return f"a table of densities, {Path(spec.path).name}, set against each case's {spec.against}"
    if isinstance(spec, Outsider):
        if row["output"] == "mask":
            return f"an outside model ({row['kind']}), whose masks were scored as they are"
        calibrated = " and calibrated by a logistic fit on the validation cases" * (row["output"] == "score")
        threshold = "fixed on the validation cases" if is_validated else f"of {row['threshold']:g}"
        read = f"whose output was read as a {row['output']}{calibrated}"
        return f"an outside model ({row['kind']}), {read}, with a threshold {threshold}"
    said = " ".join(str(type(spec).__doc__).split()).rstrip(".")
    return said[0].lower() + said[1:]


def _factors(trial: Trial) -> str:
    factors = "; ".join(f"{key} ({', '.join(named_levels(levels))})" for key, levels in trial.factors.items())
    return f"These factors replace the values above, in every combination and on the same seeds: {factors}."
