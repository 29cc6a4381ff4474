"""The detection task: tell regions that hold a lesion from the same regions without it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from deepvct.engine.analysis import observers
from deepvct.engine.analysis.intervals import auc_pseudovalues, mean_estimate, pseudovalues
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.examples import Tensors, TrainingData
from deepvct.engine.learning.spec import Classifier, Observer
from deepvct.engine.tasks.findings import DIAGONAL, Chart, Findings, Listing, View, roc_points
from deepvct.engine.tasks.spec import Detection
from deepvct.engine.tasks.study import Evaluation, Predict, SampleSize, Setup, Study, by_series
from deepvct.engine.tasks.task import Metric
from deepvct.engine.volume import Grid, Volume

if TYPE_CHECKING:
    import pandas as pd

    from deepvct.engine.tasks.acquisition import Acquisition

_STATES = ("absent", "present")
_SPECK_MM = 0.4
_FEWEST_PAIRS = 2


def make_sample(spec: Detection, acquisition: "Acquisition") -> Layers:
    """The breast is scanned with its lesions and without, at one exposure and with fresh noise."""
    from deepvct.engine.imaging.geometry import scanner_kind
    from deepvct.engine.tasks.acquisition import measures_of

    lesions, clean = acquisition.phantom.lesions, acquisition.phantom.without_lesions()
    planes, grids = spec.planes if scanner_kind(acquisition.system) == "tomosynthesis" else 1, []
    for each in lesions:
        pixel_mm = (spec.mass_mm if each.kind == "mass" else spec.cluster_mm) / spec.side
        shape, spacing = (
            np.array([planes, spec.side, spec.side]),
            (acquisition.reconstruction.plane_spacing_mm, pixel_mm, pixel_mm),
        )
        grids.append(Grid.from_corner(shape, spacing, each.centre_mm - shape * spacing / 2))
    first = acquisition if spec.inserted else replace(acquisition, phantom=clean)
    made = first.scan()
    found = {"present": first.reconstruct(made, grids)}
    # Lesions change neither dose nor scatter enough to follow the photons again.
    exposure = acquisition.exposure.model_copy(update={"mas": made.exposure.mas, "mgd_mgy": None})
    second = replace(
        acquisition, phantom=clean, exposure=exposure, stages=acquisition.stages.without("projection", "detector")
    )
    found["absent"], layers = second.reconstruct(second.scan("absent"), grids), {}
    for state, kind in ((state, kind) for state in _STATES for kind in {each.kind: None for each in lesions}):
        own = [region for region, each in zip(found[state], lesions, strict=True) if each.kind == kind]
        data = np.concatenate([region.data - region.data.mean() for region in own])
        layers[f"{kind}_{state}"] = Volume(data, Grid.from_corner(data.shape, own[0].grid.spacing_mm, (0, 0, 0)))
    metadata = {"measures": measures_of(made), "planes": planes, "lesions": [each.metadata() for each in lesions]}
    return Layers(layers, metadata | {"stratum": acquisition.stratum})


def _regions(model: Observer, samples: Sequence[Layers], state: str) -> np.ndarray:
    """(regions, planes, side, side)."""
    stack = np.concatenate([each[f"{model.lesion}_{state}"].data for each in samples])
    stack = stack.reshape(-1, samples[0].metadata["planes"], *stack.shape[1:])
    return stack if model.in_3d else stack[:, stack.shape[1] // 2, None]


def _network(model: Observer) -> Classifier:
    return Classifier(width=8, steps=model.steps, flips=model.lesion == "mass")


def fit(spec: Detection, model: Observer, training_data: TrainingData[Layers]) -> Tensors:
    absent, present = (_regions(model, training_data.train, state) for state in _STATES)
    if model.method == "network":
        from deepvct.engine.learning import classifier

        pairs = ((absent, present), [_regions(model, training_data.validation, state) for state in _STATES])
        learn, check = ((np.concatenate(pair), np.repeat([0, 1], len(pair[0]))) for pair in pairs)
        return classifier.fit(_network(model), training_data, learn, check, 2, float(absent.std()) or 1.0)
    radii = [
        each["radius_mm"] for one in training_data.train for each in one.metadata["lesions"] if each["kind"] == "mass"
    ]
    width_mm = model.width_mm or (1.5 * float(np.mean(radii)) if model.lesion == "mass" else _SPECK_MM)
    width, expected = (
        width_mm / training_data.train[0][f"{model.lesion}_absent"].grid.spacing_mm[1],
        (present - absent).mean(axis=0),
    )
    if model.method == "npwe":
        template = observers.non_prewhitening(expected, width * (1 if model.width_mm else 2))
    else:
        channels = (observers.gabor if model.channels == "gabor" else observers.laguerre_gauss)(spec.side, width)
        if model.lesion == "calcifications":
            strongest = expected.max(axis=0)
            channels = observers.on_pattern(channels, strongest * (strongest >= 0.5 * strongest.max()))
        template = observers.hotelling(observers.through_planes(channels, absent.shape[1]), present, absent)
    scores = [np.tensordot(each, template, 3) for each in (absent, present)]
    return {"template": template / (np.std(scores) or 1), "middle": np.array(np.mean(scores) / (np.std(scores) or 1))}


def predictor(spec: Detection, model: Observer, tensors: Tensors, device: str) -> Predict:
    """A score above 0 is a call."""
    if model.method == "network":
        from deepvct.engine.learning import classifier

        network = classifier.predictor(_network(model), tensors, device)

    def scores(regions: np.ndarray) -> np.ndarray:
        return (
            network(regions)[:, 0]
            if model.method == "network"
            else np.tensordot(regions, tensors["template"], 3) - tensors["middle"]
        )

    return lambda sample: Layers(
        {}, {"lesion": model.lesion} | {s: scores(_regions(model, [sample], s)).tolist() for s in _STATES}
    )


def _scores(test: Evaluation) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        test.row(sample, density_class=sample.metadata["stratum"] or "all", region=number, truth=truth, score=score)
        for sample, found in test.cases
        for truth, state in enumerate(_STATES)
        for number, score in enumerate(found.metadata[state], 1)
    )


def _units(scores: "pd.DataFrame") -> "pd.DataFrame":
    """One reader's pseudovalues for each phantom: with them the two-way analysis is Dorfman, Berbaum and Metz's."""
    phantoms = scores.groupby("group")
    moments = [
        observers.moments_of(*(held["score"][held["truth"] == k].to_numpy() for k in (0, 1))) for _, held in phantoms
    ]
    auc = auc_pseudovalues(*(scores[name].to_numpy() for name in ("score", "truth", "group")))
    d_prime = pseudovalues(observers.detectability, np.array([moments]))[0]
    return phantoms[["arm", "model", "seed"]].first().reset_index().assign(auc=auc, d_prime=d_prime)


def _density_groups(strata: "pd.Series") -> np.ndarray:
    """Classes stay as they are. Densities of many values are cut into quarters."""
    import pandas as pd

    if not pd.api.types.is_float_dtype(strata):
        return strata.astype(str).to_numpy()
    groups = strata.groupby(
        pd.qcut(strata, 4, labels=False, duplicates="drop").to_numpy() if strata.nunique() > 4 else strata.to_numpy()
    )
    ends = zip(groups.transform("min"), groups.transform("max"), strict=True)
    return np.array([f"{low:.0%}" if low == high else f"{low:.0%} to {high:.0%}" for low, high in ends])


def _by_class(scores: "pd.DataFrame") -> Iterator[dict[str, Any]]:
    import pandas as pd

    from deepvct.engine.analysis.significance import paired

    models = scores["model"].unique()
    if pd.api.types.is_float_dtype(scores["density_class"]):
        scores = pd.concat(
            scores[scores["model"] == model].sort_values("density_class", kind="stable") for model in models
        )
    for (model, name), held in scores.groupby(["model", _density_groups(scores["density_class"])], sort=False):
        aucs = {
            arm: np.array([_units(each)["auc"] for _, each in own.groupby("seed")])
            for arm, own in held.groupby("arm", sort=False)
        }
        row = {"model": model, "density_class": name, "phantoms": held["group"].nunique()}
        row |= {arm: mean_estimate(values).value for arm, values in aucs.items()}
        if len(aucs) == 2:
            found = paired(*aucs.values())
            row |= {"first_less_second": found.difference, "ci_low": found.ci_low, "ci_high": found.ci_high}
        yield row


def _imrmc(scores: "pd.DataFrame") -> str:
    """One model's readers, with the arms as modalities. iMRMC takes the regions as independent cases."""
    numbered = scores.assign(
        number=scores.groupby(["case", "region", "truth"]).ngroup() + 1, arm=scores["arm"].factorize()[0] + 1
    )
    truths = numbered.groupby("number")["truth"].first()
    counts = {
        "N0": (truths == 0).sum(),
        "N1": truths.sum(),
        "NR": scores["seed"].nunique(),
        "NM": scores["arm"].nunique(),
    }
    lines = ["DeepVCT model observers. The arms are numbered in the order of summary.csv."]
    lines += [*(f"{name}: {count}" for name, count in counts.items()), "BEGIN DATA:"]
    lines += [f"-1,{number},0,{truth}" for number, truth in truths.items()]
    lines += [f"{row.seed + 1},{row.number},{row.arm},{row.score:.9g}" for row in numbered.itertuples()]
    return "\n".join([*lines, ""])


def _curve(scores: "pd.DataFrame") -> tuple[np.ndarray, np.ndarray]:
    """The readers' mean true positive rate at each false positive rate."""
    fpr, readers = np.linspace(0, 1, 101), (held for _, held in scores.groupby("seed"))
    pairs = ([each["score"][each["truth"] == k].to_numpy() for k in (0, 1)] for each in readers)
    return roc_points(
        fpr, np.mean([(high > np.quantile(low, 1 - fpr)[:, None]).mean(axis=1) for low, high in pairs], axis=0)
    )


def conclude(spec: Detection, tests: Sequence[Evaluation], seed: int) -> Findings:
    import pandas as pd

    tables, cases = {test: _scores(test) for test in tests}, []
    for test, (sample, found) in ((each, pair) for each in tests for pair in each.cases):
        absent, present = (np.array(found.metadata[state]) for state in _STATES)
        auc = float((1 + np.sign(present[:, None] - absent).mean()) / 2)
        cases.append(test.row(sample, auc=auc, missed=int((present <= 0).sum()), false_alarms=int((absent > 0).sum())))
    scores, charts = pd.concat(tables.values()), []
    for lesion in {test.spec.lesion: None for test in tests}:
        series = {name: held for name, held in by_series(tests).items() if held[0].spec.lesion == lesion}
        curves = {name: _curve(pd.concat(tables[test] for test in held)) for name, held in series.items()}
        charts.append(
            Chart(
                f"ROC: {lesion}",
                "False positive rate",
                "True positive rate",
                curves,
                DIAGONAL,
                about="The readers' mean.",
            )
        )
    methods = (
        "Each breast was scanned with its lesions and without, at one exposure and with independent noise. At each "
        f"lesion's place {spec.side} × {spec.side} pixels were cut, less their mean: {spec.planes} planes of a volume, "
        "or the line integrals of a mammogram. So the place is known. Each reader learnt from its own training "
        "phantoms, and all read the same test regions. d′ is the difference of the mean scores over their pooled "
        "spread. Readers and phantoms are both random, in Dorfman, Berbaum and Metz's analysis with a phantom's "
        "regions left out together."
    )
    return Findings(
        cases,
        units=pd.concat(map(_units, tables.values())).to_dict("records"),
        listings=[
            Listing(
                "classes",
                "AUC by density class",
                "With two arms, the first less the second, in pairs.",
                pd.DataFrame(_by_class(scores)),
            ),
            Listing("scores", "", "", scores, is_shown=False),
        ],
        charts=charts,
        methods=[methods],
        files={f"{model}.imrmc": _imrmc(held) for model, held in scores.groupby("model")},
    )


def views(spec: Detection, sample: Layers, prediction: Layers) -> list[View]:
    """The middle plane of each region, with the reader's worst first."""
    found, count = [], sample.metadata["planes"]
    for state, error, sign in (("present", "miss", 1), ("absent", "false alarm", -1)):
        whole, scores = sample[f"{prediction.metadata['lesion']}_{state}"], np.array(prediction.metadata[state])
        data, order = whole.data[count // 2 :: count], np.argsort(sign * scores)
        grey, reach = (
            Volume(data[order], Grid.from_corner(data.shape, (1, *whole.grid.spacing_mm[1:]), (0, 0, 0))),
            3.5 * float(data.std()),
        )
        notes = [
            f"region {k + 1}: score {scores[k]:+.2f}, {error if (scores[k] > 0) != (sign > 0) else 'right'}"
            for k in order
        ]
        found.append(
            View(f"Lesion {state}", grey, (-reach, reach + 1e-12), planes=range(min(len(order), 2)), notes=notes)
        )
    return found


def _check(spec: Detection, setup: Setup) -> None:
    model, group = setup.model, "masses" if setup.model.lesion == "mass" else "calcifications"
    setup.require_lesions(group, f"The observer '{setup.name}' looks for {group}")
    if setup.training_cases < model.seeds:
        raise InputError(
            f"'{setup.name}' has {model.seeds} readers, who each need a training phantom of their own, but there are "
            f"{setup.training_cases}. Raise cohort.train, or lower its seeds."
        )
    fewest = min((getattr(phantom, group).number for phantom in setup.phantoms), default=_FEWEST_PAIRS)
    if model.method != "npwe" and setup.training_cases // model.seeds * fewest < _FEWEST_PAIRS:
        raise InputError(
            f"A reader of '{setup.name}' would learn from one pair of regions, which has no spread to estimate. "
            f"Raise cohort.train or phantom.{group}.count, or lower its seeds."
        )
    if model.in_3d and spec.planes > 1 and len(set(setup.scanners)) > 1:
        raise InputError(
            f"'{setup.name}' cannot read both volumes and mammograms in 3D. Set in_3d false, or drop train_on."
        )


def _work(spec: Detection, phantom: Mapping[str, Any]) -> SampleSize:
    count = sum((phantom[kind] or {}).get("count", 0) for kind in ("masses", "calcifications"))
    return SampleSize(scans=1.9, seconds=1.0, items=2 * count, pixels=spec.planes * spec.side**2)


TASK = Study(
    metrics=(
        Metric("auc", "AUC", "Of all test regions, as the mean over readers", headline=True),
        Metric(
            "d_prime", "d′", "Difference of the mean scores, over their pooled spread", headline=True, bounds=(-50, 50)
        ),
    ),
    rank_by="auc",
    make_sample=make_sample,
    fit=fit,
    predictor=predictor,
    conclude=conclude,
    views=views,
    work=_work,
    check=_check,
    export={f"{kind}_{state}": f"{kind}-{state}" for kind in ("mass", "calcifications") for state in _STATES},
)
