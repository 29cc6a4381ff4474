"""The acr task: score the 16 objects of the accreditation phantom, and filter the clear passes and fails."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from deepvct.engine.analysis import acr_scoring as rules
from deepvct.engine.analysis.acr_finding import Found, cut_objects, find_phantom
from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.learning.examples import Tensors, TrainingData, under
from deepvct.engine.learning.spec import Classifier, ExposurePrior
from deepvct.engine.phantoms.acr import Pose, acr_phantom, draw_pose, layout
from deepvct.engine.tasks.acr_images import as_sample, boxes_view, read_scores, scores_in
from deepvct.engine.tasks.findings import Findings, View
from deepvct.engine.tasks.spec import Acr
from deepvct.engine.tasks.study import CaseFiles, Evaluation, Predict, SampleSize, Setup, Study
from deepvct.engine.tasks.task import Metric
from deepvct.engine.volume import Grid, Volume

if TYPE_CHECKING:
    from deepvct.engine.imaging.scan import Scan
    from deepvct.engine.phantoms.phantom import Phantom
    from deepvct.engine.tasks.acquisition import Acquisition

_FAULTS = {"low dose": 0.45, "added noise": 0.35, "blur": 0.12, "no grid": 0.08}
_UNIT = 8.0
_UNLIKE = 0.2
"""How far a trait may lie beyond those of the training images, as a share of their range."""


def make_phantom(spec: Acr, rng: np.random.Generator) -> "Phantom":
    return acr_phantom(draw_pose(spec.tilt_deg, rng), rng.random() < spec.with_disc)


def _expose(spec: Acr, acquisition: "Acquisition") -> tuple["Scan", dict[str, Any]]:
    """The scan, and the technique that the operator set. A low dose is a tube that gives less than that."""
    rng, system, given = acquisition.rng("technique"), acquisition.system, acquisition.exposure
    kvp, mas, severity = (
        float(np.rint(rng.uniform(spec.kvp[0] - 0.5, spec.kvp[1] + 0.5))),
        rng.uniform(*spec.mas),
        rng.random(),
    )
    fault = str(rng.choice(list(_FAULTS), p=list(_FAULTS.values()))) if rng.random() < spec.faulty else "none"
    technique = {"kvp": given.kvp or min(max(kvp, spec.kvp[0]), spec.kvp[1]), "mas": given.mas or mas}
    changes = {"blur": {"mtf50_per_mm": 2.5 * 0.3**severity}, "added noise": {"noise_electrons": 2e4 * 5**severity}}
    detector = system.detector.model_copy(update=changes.get(fault, {}))
    system = system.model_copy(update={"detector": detector, "grid": None if fault == "no grid" else system.grid})
    delivered = technique["mas"] * (0.5 * 0.15**severity if fault == "low dose" else 1)
    exposure = given.model_copy(update=technique | {"mas": delivered, "mgd_mgy": None})
    made = replace(acquisition, system=system, exposure=exposure).scan()
    return made, asdict(made.exposure) | {"mas": technique["mas"], "delivered_mas": delivered, "fault": fault}


def remake(spec: Acr, acquisition: "Acquisition") -> Layers:
    """The raw image at its full size, which a sample does not keep."""
    made = _expose(spec, acquisition)[0].projections
    grid = Grid(made.counts.shape, (1, made.views.pixel_mm, made.views.pixel_mm), (0, 0, 0))
    return Layers({"image": Volume(acquisition.device.get(made.counts), grid)}, {})


def make_sample(spec: Acr, acquisition: "Acquisition") -> Layers:
    """The observer reads the objects where they truly lie. The models get them as they were found, as in use."""
    (made, measures), pose = _expose(spec, acquisition), draw_pose(spec.tilt_deg, acquisition.rng("phantom"))
    image, views = acquisition.device.get(made.projections.counts[0]), made.projections.views
    base, wax, _ = layout().data["layers_mm"]
    places = pose.of(np.array([(0, 0), (1, 0), (0, 1)]))
    pixels = (
        views.pixels_of(np.column_stack([np.full(3, acquisition.system.support_height_mm + base + wax / 2), places]))[0]
        - 0.5
    )
    true = Found(Pose(pixels[0], (pixels[1:] - pixels[0]).T), -1.0, False)
    found = find_phantom(image, views.pixel_mm)
    sample = as_sample(
        image, found if found and found.is_sure else replace(true, step=found.step if found else -1.0), views.pixel_mm
    )
    metadata = {
        "measures": measures | sample.metadata["measures"],
        "scores": rules.observe(cut_objects(image, true).crops).tolist(),
    }
    return Layers(sample, sample.metadata | metadata | {"labelled_by": "model"})


def import_sample(spec: Acr, given: CaseFiles) -> Layers:
    """Its scores are in the cohort's table, or in the task's."""
    image = given.image.planes[0]
    if len(given.image.planes) > 1 or (found := find_phantom(image, given.image.spacing_mm[-1])) is None:
        raise InputError(f"{given.image.source} is no single image of a whole ACR phantom. Remove it from the folder.")
    sample = as_sample(image, found, given.image.spacing_mm[-1])
    row, measures = given.row, sample.metadata["measures"]
    technique = {name: (row and row.number(name)) or given.image.metadata.get(name) for name in ("kvp", "mas")}
    scores = scores_in(row) if row and layout().targets[0].name in row.cells else None
    return Layers(
        sample, sample.metadata | {"measures": measures | technique, "scores": scores, "labelled_by": "reader"}
    )


def labels_of(spec: Acr, samples: Sequence[Layers]) -> tuple[np.ndarray, int]:
    """(images, objects) scores, and how many images have a reader's."""
    names = [each.metadata.get("file", each.metadata["case"]) for each in samples]
    table, scores, read = read_scores(spec.scores, names)[0] if spec.scores else {}, [], 0
    for name, metadata in zip(names, (each.metadata for each in samples), strict=True):
        own = table.get(name)
        if not (own or metadata["scores"]):
            raise InputError(f"The image '{name}' has no scores. Give them in the cohort's table, or in task.scores.")
        scores.append(own or metadata["scores"])
        read += bool(own) or metadata["labelled_by"] == "reader"
    return np.array(scores), read


def _technique(sample: Layers) -> np.ndarray:
    """(objects, terms): each one's place, and the exposure as the operator set it."""
    kvp, mas = (sample.metadata["measures"].get(name) or usual for name, usual in (("kvp", 28), ("mas", 140)))
    places = np.eye(len(layout().targets))
    return np.column_stack(
        [places, np.tile([(kvp - 28) / 3, (kvp - 28) ** 2 / 9, 2 * np.log(mas / 140)], (len(places), 1))]
    )


def fit(spec: Acr, model: Classifier | ExposurePrior, training_data: TrainingData[Layers]) -> Tensors:
    (scores, read), (checked, _) = labels_of(spec, training_data.train), labels_of(spec, training_data.validation)
    classes = [np.rint(2 * each).astype(np.int64) for each in (scores, checked)]
    tensors = (
        _fit_networks(model, training_data, classes)
        if isinstance(model, Classifier)
        else _fit_prior(training_data, classes[0])
    )
    chances = np.array(list(map(_chances(model, tensors, training_data.device), training_data.validation)))
    traits = np.array([each.metadata["traits"] for each in (*training_data.train, *training_data.validation)])
    traits = (
        traits[[each.metadata["is_sure"] for each in (*training_data.train, *training_data.validation)]]
        if len(traits)
        else traits
    )
    low, high = (traits.min(axis=0), traits.max(axis=0)) if len(traits) else np.full((2, 3), np.nan)
    return tensors | {
        "rules": np.array(rules.search_rules(chances, checked) if spec.search else rules.Rules()),
        "traits": np.array([low - _UNLIKE * (high - low), high + _UNLIKE * (high - low)]),
        "read_images": np.array(read),
    }


def _fit_networks(model: Classifier, training_data: TrainingData[Layers], classes: Sequence[np.ndarray]) -> Tensors:
    """One for each kind. A checkpoint holds those that are finished, and the one in training."""
    from deepvct.engine.learning import classifier

    held, tensors = training_data.checkpoint or {}, Tensors()
    for kind in layout().needed:
        own = layout().of_kind(kind)

        def named(some: Tensors, kind: str = kind) -> Tensors:
            return {f"{kind}.{name}": value for name, value in some.items()}

        learn, check = (
            (np.concatenate([each["crops"].data[own, None] for each in cases]), known[:, own].ravel())
            for cases, known in zip((training_data.train, training_data.validation), classes, strict=True)
        )
        if f"{kind}.finished" in held:
            tensors.update(named(under(kind, held)))
            continue
        part = replace(
            training_data,
            stage=f"{training_data.stage}: {kind}",
            checkpoint=under(kind, held),
            save_checkpoint=lambda some, named=named: training_data.save_checkpoint(tensors | named(some)),  # type: ignore[misc]
        )
        tensors.update(named(classifier.fit(model, part, learn, check, 3, _UNIT) | {"finished": np.array(1)}))
    return tensors


def _fit_prior(training_data: TrainingData[Layers], classes: np.ndarray) -> Tensors:
    from sklearn.linear_model import LogisticRegression

    terms = np.concatenate([_technique(each) for each in training_data.train])
    # One blank example of each class, so that none is missing from a small cohort.
    rule = LogisticRegression(C=10, max_iter=1000).fit(np.vstack([terms, 0 * terms[:3]]), np.append(classes, range(3)))
    return {"slopes": rule.coef_, "intercepts": rule.intercept_}


def _chances(model: Classifier | ExposurePrior, tensors: Tensors, device: str) -> Callable[[Layers], np.ndarray]:
    """A function from a sample to what `acr_scoring.scored` takes."""

    def by_exposure(sample: Layers) -> np.ndarray:
        each = special.softmax(_technique(sample) @ tensors["slopes"].T + tensors["intercepts"], axis=1)
        return np.column_stack([1 - each[:, 0], each])

    if isinstance(model, ExposurePrior):
        return by_exposure
    from deepvct.engine.learning import classifier

    networks = {kind: classifier.predictor(model, under(kind, tensors), device) for kind in layout().needed}

    def by_image(sample: Layers) -> np.ndarray:
        crops = sample["crops"].data
        found = np.concatenate([predict(crops[layout().of_kind(kind), None]) for kind, predict in networks.items()])
        return np.column_stack([special.expit(found[:, 0]), found[:, 1:]])

    return by_image


def predictor(spec: Acr, model: Classifier | ExposurePrior, tensors: Tensors, device: str) -> Predict:
    chances_of, own = _chances(model, tensors, device), rules.Rules(*map(tuple, tensors["rules"]))

    def predict(sample: Layers) -> Layers:
        chances, traits, doubt = chances_of(sample), sample.metadata["traits"], ""
        if isinstance(model, Classifier) and not sample.metadata["is_sure"]:
            doubt = "Too few of its objects show to tell which way round the phantom lies."
        elif (
            isinstance(model, Classifier)
            and not ((tensors["traits"][0] <= traits) & (traits <= tensors["traits"][1])).all()
        ):
            doubt = "Its noise or contrast is unlike that of the images that the model learnt from."
        verdict, by_study = (
            "needs-reader" if doubt else str(rules.verdicts(chances, each)) for each in (own, rules.Rules())
        )
        reason = doubt or "The lenient and the strict rule disagree." * (verdict == "needs-reader")
        metadata = {"chances": chances.astype(float).tolist(), "scores": (chances[:, 1:].argmax(axis=1) / 2).tolist()}
        return Layers({}, metadata | {"verdict": verdict, "reason": reason, "by_study": by_study})

    return predict


def conclude(spec: Acr, tests: Sequence[Evaluation], seed: int) -> Findings:
    from deepvct.engine.tasks.acr_findings import findings

    return findings(spec, tests)


def views(spec: Acr, sample: Layers, prediction: Layers) -> list[View]:
    (known,), read = labels_of(spec, [sample])
    truth = "pass" if rules.margin(known) >= 0 else "fail"
    return [
        boxes_view(sample, known.tolist(), f"{'Reader' if read else 'Model-labelled'}: {truth}"),
        boxes_view(sample, prediction.metadata["scores"], f"Model: {prediction.metadata['verdict']}"),
    ]


def _check(spec: Acr, setup: Setup) -> None:
    if spec.scores:
        read_scores(spec.scores, ())
    elif any(row is None or layout().targets[0].name not in row.cells for row in setup.rows):
        raise InputError("The cohort's images have no scores. Give them in its table, or in task.scores.")


def _work(spec: Acr, phantom: Mapping[str, Any]) -> SampleSize:
    return SampleSize(reconstructs=False, seconds=0.4, items=len(layout().targets), pixels=224**2)


TASK = Study(
    metrics=(
        Metric("binary_auc", "Binary AUC", "Of all objects: a score of 0 against 0.5 or 1", headline=True),
        Metric("binary_f1", "Binary F1", "Mean of the two classes' F1, at a probability of a half", headline=True),
        Metric("multiclass_f1", "Three-class F1", "Mean of the three classes' F1, by the likeliest", headline=True),
        Metric("accuracy", "Accuracy", "Share of the objects with the right one of the three scores"),
        Metric("filtered_fraction", "Filtered", "Share of the images that need no reader", headline=True),
        Metric("filter_agreement", "Agreement", "Share of those whose verdict is that of the labels", headline=True),
    ),
    rank_by="binary_auc",
    make_phantom=make_phantom,
    make_sample=make_sample,
    import_sample=import_sample,
    remake=remake,
    fit=fit,
    predictor=predictor,
    conclude=conclude,
    views=views,
    work=_work,
    check=_check,
)
