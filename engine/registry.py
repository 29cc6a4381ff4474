"""Finding tasks, models, phantom generators and reconstructions by the names that trials give them.

Each is a class that an installed package names in an entry point of the group ``deepvct.tasks``, ``deepvct.models``,
``deepvct.phantoms`` or ``deepvct.reconstructions``, or that a script passes to `register`. Ours are entry points too.
"""

import functools
import hashlib
import importlib.metadata
import inspect
import secrets
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import BeforeValidator

from deepvct.engine.errors import DeepVctError, InputError, suggest
from deepvct.engine.spec import NestedProblems, Spec, SpecError, parse

DEFAULT_KINDS = {"tasks": "density", "phantoms": "compartments", "reconstructions": "fbp"}


class Plugin(Spec):
    """A kind of thing that a trial can name. Its fields are its settings, and its methods are what it does."""

    GROUP: ClassVar[str]
    KIND_FIELD: ClassVar[str] = "kind"
    """The setting that names it, and whose default is its name."""


class Registration(NamedTuple):
    plugin: type[Plugin]
    code_digest: str


Registrations = dict[tuple[str, str], Registration]
"""By group and kind."""
_REGISTERED: Registrations = {}


def register[P: Plugin](plugin: type[P]) -> type[P]:
    """Make a task, model, phantom generator or reconstruction available to the trials of this process.

    Parameters
    ----------
    plugin
        A subclass of `Task`, `Model`, `PhantomGenerator` or `Reconstructor`. In a notebook, results are reused until
        the class is registered again, so register it again after editing a function that it calls.

    Returns
    -------
    type
        The same class, so that this can decorate it.

    Examples
    --------
    >>> from deepvct.engine.plugins import Reconstructor
    >>> @register
    ... class Blank(Reconstructor):
    ...     method: str = "blank"
    >>> "blank" in kinds("reconstructions")
    True
    >>> unregister(Blank)
    """
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin) and hasattr(plugin, "GROUP")):
        raise InputError(f"{plugin!r} is no plug-in. Derive it from Task, Model, PhantomGenerator or Reconstructor.")
    if not isinstance(kind := kind_of(plugin), str):
        raise InputError(f"{plugin.__name__} has no name. Give its field '{plugin.KIND_FIELD}' that name as a default.")
    if kind != kind.lower() or kind in _installed(plugin.GROUP):
        raise InputError(f"'{kind}' is taken, or is not in lower case. Give {plugin.__name__} another name.")
    _REGISTERED[plugin.GROUP, kind] = Registration(plugin, _source_digest(plugin) or secrets.token_hex(12))
    return plugin


def unregister(plugin: type[Plugin]) -> None:
    """Undo `register`."""
    _REGISTERED.pop((plugin.GROUP, kind_of(plugin)), None)


def is_registered(plugin: Plugin) -> bool:
    """Return whether it came by `register`, and so is not installed where other processes would find it."""
    return (plugin.GROUP, kind_of(type(plugin))) in _REGISTERED


def registrations(group: str) -> Registrations:
    """Return what `register` has been given in a group, to hand to `adopt` in a worker process."""
    return {key: registration for key, registration in _REGISTERED.items() if key[0] == group}


def adopt(registered: Registrations) -> None:
    """Take over the registrations of the process that drives a run."""
    _REGISTERED.update(registered)


def kinds(group: str) -> list[str]:
    """Return the names in a group, such as ``"tasks"``, without importing any."""
    return [*_installed(group), *(kind for its_group, kind in _REGISTERED if its_group == group)]


def kind_of(plugin: type[Spec]) -> Any:
    return plugin.model_fields[getattr(plugin, "KIND_FIELD", "kind")].default


def load(group: str, kind: object) -> Any:
    """Return the class of one kind, which is imported if need be."""
    kind = str(kind).lower()
    if (group, kind) in _REGISTERED:
        return _REGISTERED[group, kind].plugin
    if kind not in _installed(group):
        raise InputError(f"unknown kind '{kind}'. {suggest(kind, kinds(group))} A plug-in must be installed first.")
    return _load_installed(group, kind)


def parse_plugin[P: Plugin](base: type[P], data: Any) -> P:
    """Validate plain data as the kind that it names. A bare name stands for that kind with its defaults."""
    if isinstance(data, base):
        return data
    data = {base.KIND_FIELD: data} if isinstance(data, str) else data
    if not isinstance(data, Mapping):
        raise SpecError("", {"": f"should be a group of 'key: value' lines, but is {data!r:.60}. Change it."})
    if (kind := data.get(base.KIND_FIELD, DEFAULT_KINDS.get(base.GROUP))) is None:
        raise SpecError("", {"": f"has no '{base.KIND_FIELD}'. Add one."})
    try:
        plugin = load(base.GROUP, kind)
    except InputError as error:
        raise SpecError("", {base.KIND_FIELD: str(error)}) from None
    return parse(plugin, {**data, base.KIND_FIELD: str(kind).lower()})


def any_kind(base: type[Plugin]) -> BeforeValidator:
    """Return the validator of a field that holds any registered subclass of ``base``."""

    def validate(data: Any) -> Plugin:
        try:
            return parse_plugin(base, data)
        except SpecError as error:
            raise NestedProblems(error.problems) from None

    return BeforeValidator(validate)


def code_digests(*plugins: Plugin) -> list[str]:
    """Return what changes with the code of those that are not ours, so that the store never serves stale results."""
    digests = []
    for plugin in filter(_is_foreign, plugins):
        registration = _REGISTERED.get((plugin.GROUP, kind_of(type(plugin))))
        digests.append(registration.code_digest if registration else _installed_digest(type(plugin)))
    return digests


def versions(plugins: Iterable[Plugin]) -> dict[str, str]:
    """Return the package, version and code digest of those that are not ours, for a run's record."""
    origins = {}
    for plugin in filter(_is_foreign, plugins):
        kind = getattr(plugin, plugin.KIND_FIELD)
        package = next((entry.dist for entry in _installed(plugin.GROUP).get(kind, ())), None)
        origin = f"{package.name} {package.version}" if package else "registered by a script"
        origins[f"{plugin.GROUP}.{kind}"] = f"{origin}, code {code_digests(plugin)[0][:12]}"
    return origins


def _is_foreign(plugin: Plugin) -> bool:
    return not type(plugin).__module__.startswith("deepvct.")


@functools.cache
def _entry_points() -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points()


@functools.cache
def _installed(group: str) -> dict[str, list[importlib.metadata.EntryPoint]]:
    entries: dict[str, list[importlib.metadata.EntryPoint]] = {}
    for entry in _entry_points().select(group=f"deepvct.{group}"):
        entries.setdefault(entry.name, []).append(entry)
    if not entries:
        raise DeepVctError(f"DeepVCT's own {group} are not registered. Install it again, with: pip install -e .")
    return entries


@functools.cache
def _load_installed(group: str, kind: str) -> type[Plugin]:
    entry, *others = _installed(group)[kind]
    if rivals := [other.value for other in others if other.value != entry.value]:
        raise InputError(f"both {entry.value} and {rivals[0]} are installed as '{kind}'. Uninstall one.")
    try:
        plugin = entry.load()
    except Exception as error:  # A plug-in's module may fail in any way.
        raise InputError(f"the plug-in {entry.value} cannot be loaded: {error!r}. Mend or reinstall it.") from error
    if not (isinstance(plugin, type) and getattr(plugin, "GROUP", None) == group):
        raise InputError(f"{entry.value} is installed among the {group}, but is none. Mend its entry point.")
    return plugin


@functools.cache
def _installed_digest(plugin: type[Plugin]) -> str:
    return _source_digest(plugin) or secrets.token_hex(12)


def _source_digest(plugin: type[Plugin]) -> str | None:
    """Return a digest of the Python files of a class's whole package. A class in a notebook has none."""
    top = sys.modules.get(plugin.__module__.partition(".")[0])
    paths = sorted(path for folder in getattr(top, "__path__", ()) for path in Path(folder).rglob("*.py"))
    try:
        sources = [path.read_bytes() for path in paths or [Path(inspect.getfile(plugin))]]
    except (OSError, TypeError):
        return None
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:24]
