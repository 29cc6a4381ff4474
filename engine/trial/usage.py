"""Which settings of a trial have no effect, from what each of its parts declares `Unused`."""

from collections.abc import Iterable, Iterator

from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.usage import unused_in_scan
from deepvct.engine.models.base import Model
from deepvct.engine.spec import Unused, unused_within
from deepvct.engine.trial.cohort import distinct_phantoms, generator_class
from deepvct.engine.trial.keys import is_within, leaves
from deepvct.engine.trial.settings import Setting, single_settings
from deepvct.engine.trial.spec import Arm, Trial

Reasons = dict[str, Unused]
"""By the dotted key of a setting or a group."""
FROM_FILES = "the cases come from cohort.files"


def arm_settings(arm: Arm) -> dict[str, Setting]:
    """Return each single setting that a factor could vary, for the arm's own generator and reconstruction."""
    groups = {"phantom": generator_class(arm.phantom)} | {
        name: type(getattr(arm, name)) for name in list(Arm.model_fields)[1:]
    }
    return {setting.key: setting for name, group in groups.items() for setting in single_settings(group, name)}


def unused_settings(trial: Trial) -> Reasons:
    """What has no effect in any arm, whether it is set or not. Forms leave these out."""
    reasons = in_all(unused_in_arm(trial, arm) for arm in trial.arms().values())
    for name in trial.models:
        reasons |= unused_in_model(trial, name)
    return reasons


def unused_in_arm(trial: Trial, arm: Arm) -> Reasons:
    task, files = trial.task, trial.cohort.files
    declared = [*unused_within(arm), *unused_within(task, "task"), *unused_within(trial.cohort, "cohort")]
    if not task.PRESENTS:
        declared.append(Unused("presentation", f"the {task.kind} task does not process its images for presentation"))
    if not task.HAS_MODELS:
        declared.append(Unused("cohort.train cohort.validation", "a data set holds test patients", may_be_set=True))
    if trial.cohort.is_images:
        read = task.IMAGES_USE.split()
        keys = [*Arm.model_fields, *dict(leaves(arm.model_dump()))]
        keys = [key for key in keys if not any(is_within(key, used) or is_within(used, key) for used in read)]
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
    return in_all(by_key([*unused, *declared]) for unused in by_phantom)


def unused_in_model(trial: Trial, name: str) -> Reasons:
    """For a model with a sweep, what has no effect in any of its combinations."""
    under, files = f"models.{name}", trial.cohort.files

    def declared(spec: Model) -> Iterator[Unused]:
        yield from unused_within(spec, under)
        if not (files and files.grown):
            yield Unused(f"{under}.learns_from", "the cohort is not of both files and grown phantoms")
        for unused in spec.unused_for(trial.task.output):
            yield unused._replace(keys=" ".join(f"{under}.{key}" for key in unused.keys.split()))

    return in_all(by_key(declared(spec)) for spec in trial.entries([name]).values())


def by_key(declared: Iterable[Unused]) -> Reasons:
    """Of two reasons for one key, the stricter stays."""
    ordered = sorted(declared, key=lambda unused: not unused.may_be_set)
    return {key: unused for unused in ordered for key in unused.keys.split()}


def reason_for(key: str, reasons: Reasons) -> Unused | None:
    """The strictest of those that are declared for a key and for the groups above it, the outermost first."""
    parts = key.split(".")
    declared = (reasons.get(".".join(parts[:depth])) for depth in range(1, len(parts) + 1))
    return min(filter(None, declared), key=lambda unused: unused.may_be_set, default=None)


def in_all(many: Iterable[Reasons]) -> Reasons:
    """What is unused in every one of several arms, phantoms or models."""
    many, shared = list(many), {}
    for key in {key: None for reasons in many for key in reasons}:
        if all(declared := [reason_for(key, reasons) for reasons in many]):
            # A reason that each declares for this very key is the real one.
            is_common = len({reasons.get(key) for reasons in many}) == 1
            shared[key] = (
                many[0][key] if is_common else max(filter(None, declared), key=lambda unused: unused.may_be_set)
            )
    return shared
