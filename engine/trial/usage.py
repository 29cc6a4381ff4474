"""Which settings of a trial have no effect, from what each of its parts declares `Unused`."""

from collections.abc import Iterable, Iterator

from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.usage import unused_in_scan
from deepvct.engine.learning.spec import Segmenter
from deepvct.engine.spec import Spec, Unused, unused_within
from deepvct.engine.trial.cohort import distinct_phantoms
from deepvct.engine.trial.keys import is_within, leaves
from deepvct.engine.trial.spec import Arm, Trial

Reasons = dict[str, Unused]
"""By the dotted key of a setting or a group."""
FROM_FILES = "the cases come from cohort.files"


def unused_settings(trial: Trial) -> Reasons:
    """What has no effect in any arm, whether it is set or not. Forms leave these out."""
    reasons = in_all(unused_in_arm(trial, arm) for arm in trial.arms().values())
    for name in trial.models:
        reasons |= unused_in_model(trial, name)
    return reasons


def unused_in_arm(trial: Trial, arm: Arm) -> Reasons:
    task, files = trial.task, trial.cohort.files
    declared = [*unused_within(arm), *unused_within(task, "task"), *unused_within(trial.cohort, "cohort")]
    if trial.cohort.is_images:
        read = task.IMAGES_USE.split()
        keys = [*Arm.model_fields, *dict(leaves(arm.model_dump()))]
        keys = [key for key in keys if not any(is_within(key, each) or is_within(each, key) for each in read)]
        return by_key([*declared, Unused(" ".join([*keys, task.SIMULATING]), FROM_FILES)])
    declared += unused_in_scan(arm.system, arm.exposure, arm.physics, task.ONE_VIEW)
    if not (files and files.of == "images"):
        declared.append(Unused(task.IMPORTING, "the cases are no images from cohort.files"))
    if files and not files.grown:
        grown = (f"phantom.{name}" for name in arm.phantom if name not in ("masses", "calcifications"))
        declared.append(Unused(" ".join(grown), FROM_FILES))
    scanner = scanner_kind(arm.system)
    by_phantom = {
        (*unused_within(phantom, "phantom"), *task.unused_in(arm.exposure, phantom, scanner)): None
        for phantom in distinct_phantoms(arm.phantom)
    }
    return in_all(by_key([*own, *declared]) for own in by_phantom)


def unused_in_model(trial: Trial, name: str) -> Reasons:
    """For a model with a sweep, what has no effect in any of its combinations."""
    under, files = f"models.{name}", trial.cohort.files

    def declared(spec: Spec) -> Iterator[Unused]:
        yield from unused_within(spec, under)
        if not (files and files.grown):
            yield Unused(f"{under}.learns_from", "the cohort is not of both files and grown phantoms")
        if isinstance(spec, Segmenter) and spec.patch >= getattr(trial.task, "resized", float("inf")):
            yield Unused(f"{under}.on_lesions", "a patch holds the whole slice")

    return in_all(by_key(declared(spec)) for spec in trial.entries([name]).values())


def by_key(declared: Iterable[Unused]) -> Reasons:
    """Of two reasons for one key, the stricter stays."""
    ordered = sorted(declared, key=lambda unused: not unused.may_be_set)
    return {key: unused for unused in ordered for key in unused.keys.split()}


def reason_for(key: str, reasons: Reasons) -> Unused | None:
    """The strictest of those that are declared for a key and for the groups above it, the outermost first."""
    parts = key.split(".")
    found = (reasons.get(".".join(parts[:depth])) for depth in range(1, len(parts) + 1))
    return min(filter(None, found), key=lambda unused: unused.may_be_set, default=None)


def in_all(many: Iterable[Reasons]) -> Reasons:
    """What is unused in every one of several arms, phantoms or models."""
    many, shared = list(many), {}
    for key in {key: None for reasons in many for key in reasons}:
        if all(found := [reason_for(key, reasons) for reasons in many]):
            # A reason that each declares for this very key is the real one.
            is_common = len({reasons.get(key) for reasons in many}) == 1
            shared[key] = many[0][key] if is_common else max(filter(None, found), key=lambda unused: unused.may_be_set)
    return shared
