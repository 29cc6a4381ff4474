"""Trial files, and the templates that they start from."""

import copy
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from deepvct import resources
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.documents import dump_yaml, editable, parse_yaml, read_document
from deepvct.engine.formats.files import require_new, write_text
from deepvct.engine.imaging.spec import System
from deepvct.engine.imaging.system_files import expand_system
from deepvct.engine.spec import SpecError, parse
from deepvct.engine.trial.cohort import draws_in
from deepvct.engine.trial.idle import REPLACED, idle_settings
from deepvct.engine.trial.keys import assign, discard, is_draw, is_within, look_up
from deepvct.engine.trial.paths import with_whole_paths
from deepvct.engine.trial.spec import Arm, Trial, named_levels
from deepvct.engine.trial.usage import FROM_FILES

SCALES = ("demo", "desk", "paper")


def load_trial(source: str | Path, scale: str | None = None, changes: Mapping[str, Any] | None = None) -> Trial:
    """Read a trial file, or a template by its name.

    Parameters
    ----------
    source
        The file, or the name of a template, such as ``"density"``.
    scale
        For a template: ``"demo"``, which is the default, ``"desk"`` or ``"paper"``.
    changes
        Values to set, by their dotted keys.

    Returns
    -------
    Trial
        Its settings are validated, and cannot be changed.

    Examples
    --------
    >>> load_trial("density", changes={"cohort.test": 20}).cohort.test
    20
    """
    path, templates = Path(source), resources.catalogue("templates")
    if is_template := isinstance(source, str) and source in templates:
        data, folder = parse_yaml(template_text(str(source), scale or "demo"), str(source)), Path()
    elif path.is_file():
        if scale is not None:
            raise InputError(f"{path} is a file, and a scale applies only to a template. Leave the scale out.")
        data, folder = read_document(path), path.parent
    else:
        raise InputError(f"'{source}' is neither a trial file nor a template. {suggest(source, templates)}")
    for key, value in (changes or {}).items():
        assign(data, key, copy.deepcopy(value))
    trial = make_trial(data, folder, str(source))
    while changes and _drop_overridden(data, trial, changes, is_template):
        trial = make_trial(data, folder, str(source))
    return trial


def _drop_overridden(data: dict[str, Any], trial: Trial, changed: Collection[str], is_template: bool) -> bool:
    """Remove the inherited values that the changes override. Returns whether there were any.

    A new factor replaces its setting's value. A template also gives up its plain values where they no longer act, and
    for a cohort of files its draws and factors. All else is somebody's own choice, which the plan refuses.
    """
    if not (is_template or any(key.startswith("factors") for key in changed)):
        return False
    before = copy.deepcopy(data)
    drawn = [f"phantom.{key}" for key in draws_in(trial.phantom)]
    for idle, problem in idle_settings(trial).items():
        key = next((group for group in drawn if is_within(idle, group)), idle)
        if any(is_within(key, changed_key) or is_within(changed_key, key) for changed_key in changed):
            continue
        is_plain = not key.startswith("factors.") and not is_draw(look_up(data, key))
        is_new_factor = REPLACED in problem and any(changed_key.startswith("factors") for changed_key in changed)
        if is_new_factor or (is_template and (is_plain or FROM_FILES in problem)):
            discard(data, key)
    if before.get("factors") and not data.get("factors"):
        for name in trial.models:
            discard(data, f"models.{name}.train_on")
    return data != before


def make_trial(data: Mapping[str, Any], folder: Path = Path(), source: str = "") -> Trial:
    """Make a trial from plain data.

    Parameters
    ----------
    data
        What a trial file would hold.
    folder
        Where its relative paths start. System files become part of the trial.
    source
        A name for the data, which error messages show.

    Returns
    -------
    Trial
        As from `load_trial`.

    Examples
    --------
    >>> data = load_trial("density").model_dump(mode="json")
    >>> make_trial(data | {"seed": 7}).seed
    7
    """
    data, key = dict(data), "system"
    try:
        if "system" in data:
            data["system"] = expand_system(data["system"], folder)
        key, factors = "factors.system", data.get("factors")
        if isinstance(factors, Mapping) and isinstance(given := factors.get("system"), list | Mapping):
            levels = {name: _whole_system(level, folder) for name, level in named_levels(given).items()}
            data["factors"] = {**factors, "system": levels if len(levels) == len(given) else given}
    except InputError as error:
        raise SpecError(source, {key: str(error)}) from None
    return parse(Trial, with_whole_paths(data, folder), source)


def make_scan_settings(changes: Mapping[str, Any]) -> Arm:
    """The settings for imaging a phantom file, from values by their dotted keys."""
    data: dict[str, Any] = {}
    for key, value in changes.items():
        if key.partition(".")[0] == "phantom":
            raise InputError(f"{key} cannot be set, since the phantom comes from its file. Leave it out.")
        assign(data, key, value)
    return parse(Arm, data)


def _whole_system(level: Any, folder: Path) -> Any:
    expanded = expand_system(level, folder)
    return level if expanded is level else parse(System, expanded).model_dump(mode="json")


def parse_changes(settings: Iterable[str]) -> dict[str, Any]:
    """``KEY=VALUE`` texts, whose values are YAML."""
    changes = {}
    for text in settings:
        key, equals, value = text.partition("=")
        if not (key.strip() and equals):
            raise InputError(f"'{text}' sets nothing. Write KEY=VALUE, such as cohort.test=20.")
        changes[key.strip()] = parse_yaml(value, key)
    return changes


def template_text(name: str, scale: str = "demo") -> str:
    """A template as a commented trial file, with the values of one scale written in."""
    templates = resources.catalogue("templates")
    if name not in templates:
        raise InputError(f"There is no template '{name}'. {suggest(name, templates)}")
    if scale not in SCALES:
        raise InputError(f"There is no scale '{scale}'. {suggest(scale, SCALES)}")
    text, _, scales = templates[name].read_text(encoding="utf-8").partition("\n---\n")
    chosen, document = parse_yaml(scales, name)[scale], editable(text)
    for key, value in chosen.get("set", {}).items():
        assign(document, key, value)
    return "".join(f"# {line}\n" for line in chosen["about"].splitlines()) + dump_yaml(document)


def new_trial(template: str, path: str | Path, scale: str = "demo") -> None:
    """Write a template as a commented trial file to edit.

    Parameters
    ----------
    template, scale
        As for `load_trial`.
    path
        A new file.

    Examples
    --------
    >>> new_trial("risk-map", "trial.yaml")
    >>> load_trial("trial.yaml").task.kind
    'risk-map'
    """
    text = template_text(template, scale)
    require_new(Path(path))
    write_text(Path(path), text)


def trial_text(trial: Trial) -> str:
    """Every setting, the defaults too, so that the file means the same to later versions."""
    data = trial.model_dump(mode="json")
    first = ("format", "name", "question", "seed", "task", "cohort")
    return dump_yaml({key: data[key] for key in (*first, *data)})


def save_system(system: System, path: str | Path, overwrite: bool = False) -> None:
    """Write a system file.

    Parameters
    ----------
    system
        The scanner.
    path
        The file, whose name becomes the system's.
    overwrite
        Whether to replace a file that exists, which is otherwise refused.
    """
    if not overwrite:
        require_new(Path(path))
    write_text(Path(path), dump_yaml(system.model_dump(mode="json", exclude={"name"})))
