"""The trial that is being edited: its text, with its comments, and what that text means."""

import copy
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from pprint import pformat
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from deepvct.app import memory
from deepvct.app.subject import PhantomFile
from deepvct.engine.errors import InputError
from deepvct.engine.formats.documents import MAX_BYTES, dump_yaml, editable, parse_yaml, read_document
from deepvct.engine.formats.files import read_text, write_text
from deepvct.engine.formats.ledger import make_way
from deepvct.engine.imaging.geometry import source_positions
from deepvct.engine.imaging.spec import Positions
from deepvct.engine.spec import Spec, SpecError, differences
from deepvct.engine.trial.cohort import with_defaults
from deepvct.engine.trial.files import make_trial, template_text
from deepvct.engine.trial.idle import idle_settings
from deepvct.engine.trial.keys import assign, discard, is_draw, look_up
from deepvct.engine.trial.paths import with_whole_paths
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.usage import reason_for, unused_settings

_ABSENT = object()
_SCRIPT = """from deepvct import engine

trial = engine.make_trial(
{}
)
run = engine.run(trial, out="run")
print(run.summary)
"""


class Document(QObject):
    """The text may be invalid, as it is while somebody types. ``trial`` is then the last one that was valid."""

    changed = Signal()
    subject_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.history = QUndoStack(self)
        self.path: Path | None = None
        self.problems: dict[str, str] = {}
        self.is_parsed = True
        """Whether ``trial`` is what the text says, though some of its settings may have no effect."""
        self.subject: int | PhantomFile = 0
        """The phantom that previews show: the number of a training case, or a file."""
        self.trial = Trial()
        self.load(template_text("density"), None)

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    @property
    def is_modified(self) -> bool:
        return self.text != self._saved_text

    def load(self, text: str, path: Path | None, is_saved: bool = True) -> None:
        self.path, self._saved_text = path, text if is_saved else ""
        self._text_on_disk = read_text(path, MAX_BYTES) if path and path.is_file() else ""
        self.trial = Trial()
        self.history.clear()
        self._set_text(text)
        self.set_subject(0)

    def open(self, path: Path) -> None:
        """A trial with wrong values opens, to be mended. A file that is no trial at all does not."""
        if not set(read_document(path)) & (set(Trial.model_fields) - {"name"}):
            raise InputError(f"{path} has none of a trial's keys. A system file is opened on the Acquisition screen.")
        self.load(read_text(path, MAX_BYTES), path.absolute())
        memory.remember(path)

    def save(self, path: Path) -> None:
        if path.parent.absolute() != self.folder.absolute() and self.is_parsed:
            whole = with_whole_paths(self.data, self.folder)
            # A factor's name is itself a dotted key, so its levels are set together.
            changed = {key: value for key, value in differences(self.data, whole) if not key.startswith("factors.")}
            for key, levels in (whole.get("factors") or {}).items():
                if levels != self.data["factors"][key]:
                    changed[f"factors.{key}"] = levels
            for key, value in changed.items():
                self._edit(f"change {key}", functools.partial(assign, key=key, value=value), None)
        if self.path and path.parent != self.folder and self.is_parsed and self._means(path.parent) != self.trial:
            # The system files that it names do not lie beside the new place.
            self.set("system", self._effective["system"])
            if "system" in self.trial.factors:
                self.set("factors.system", self._effective["factors"]["system"])
        if path.absolute() == self.path and path.is_file() and read_text(path, MAX_BYTES) != self._text_on_disk:
            make_way(path.parent, path.name)  # Another program has changed it since it was opened.
        write_text(path, self.text)
        self._text_on_disk = self.text
        self.path, self._saved_text = path.absolute(), self.text
        memory.remember(path)
        self._set_text(self.text)

    def set_subject(self, subject: int | PhantomFile) -> None:
        self.subject = subject
        self.subject_changed.emit()

    def value(self, key: str) -> Any:
        """Return a setting's value as written, or else its value from the preset or the default."""
        group, _, name = key.rpartition(".")
        if sets := self._drawn_sets(group):
            values = [
                value_set.get(
                    name, look_up(with_defaults({"kind": self.trial.phantom["kind"]}), key.removeprefix("phantom."))
                )
                for value_set in sets
            ]
            return values[0] if values.count(values[0]) == len(values) else {"one_of": values}
        written = look_up(self.data, key, _ABSENT)
        return look_up(self._effective, key) if written is _ABSENT else written

    def why_unused(self, key: str) -> str:
        """Why a setting would be refused if it were set, or else nothing."""
        unused = reason_for(key, self._unused)
        return unused.reason if unused and not unused.may_be_set else ""

    def is_written(self, key: str) -> bool:
        return look_up(self.data, key, _ABSENT) is not _ABSENT

    def set(self, key: str, value: Any, gesture: object = None) -> None:
        """Changes that share a ``gesture``, such as the letters of one number, are undone together."""
        group, _, name = key.rpartition(".")
        if sets := self._drawn_sets(group):
            key, value = group, _changed_sets(sets, name, value)

        def change(data: Any) -> None:
            section = key.partition(".")[0]
            if section != key and section in ("models", "task") and not isinstance(data.get(section), Mapping):
                data[section] = copy.deepcopy(self._effective[section])
            assign(data, key, copy.deepcopy(value))

        self._edit(f"change {key}", change, gesture)

    def set_factor(self, key: str, levels: list[Any]) -> None:
        """The levels take the place of the setting's own value."""

        def change(data: Any) -> None:
            assign(data, f"factors.{key}", levels)
            if look_up(data, key) not in levels:
                discard(data, key)

        self._edit(f"vary {key}", change, None)

    def unset(self, key: str) -> None:
        def change(data: Any) -> None:
            if key.startswith("models.") and "models" not in data:
                data["models"] = copy.deepcopy(self._effective["models"])
            discard(data, key)

        self._edit(f"remove {key}", change, None)

    def new_group(self, kind: type[Spec]) -> dict[str, Any]:
        """The settings that a group of another kind starts from. A list of sources starts where they stand now."""
        if kind is Positions:
            return {"kind": "list", "xyz_mm": (source_positions(self.trial.system)[:, ::-1].round(2) + 0).tolist()}
        return kind().model_dump(mode="json")

    def valid_trial(self) -> Trial:
        if self.problems:
            raise SpecError("The trial is not valid", self.problems)
        return self.trial

    def as_python(self) -> str:
        settings = pformat(self.valid_trial().model_dump(mode="json"), width=110, sort_dicts=False)
        return _SCRIPT.format(settings)

    def _drawn_sets(self, group: str) -> list[dict[str, Any]]:
        """Return the sets of values for a group of phantom settings that the cohort draws together."""
        group_value = look_up(self.data, group) if group.startswith("phantom.") else None
        sets = look_up(group_value, "one_of") if is_draw(group_value) else None
        return sets if isinstance(sets, list) and all(isinstance(value_set, dict) for value_set in sets) else []

    def _means(self, folder: Path) -> Trial | None:
        try:
            return make_trial(self.data, folder)
        except InputError:
            return None

    def _edit(self, name: str, change: Callable[[Any], None], gesture: object) -> None:
        data = editable(self.text)
        change(data)
        if (text := dump_yaml(data)) != self.text:
            self.history.push(_Edit(name, self._set_text, self.text, text, gesture))

    def _set_text(self, text: str) -> None:
        self.text, self.data = text, parse_yaml(text, "The trial")
        try:
            self.trial = make_trial(self.data, self.folder)
            self.problems, self.is_parsed = idle_settings(self.trial), True
        except SpecError as error:
            self.problems, self.is_parsed = error.problems, False
        self._unused = unused_settings(self.trial)
        self._effective = self.trial.model_dump(mode="json")
        memory.keep("trial", self.is_modified and {"text": text, "path": self.path and str(self.path)})
        self.changed.emit()


def _changed_sets(sets: list[dict[str, Any]], name: str, value: Any) -> Any:
    """Change one setting in every set of values.

    A single value goes to every set, and a list gives one value to each set. A list of another length splits the
    sets into an independent draw for each setting.
    """
    values = value.get("one_of", []) if is_draw(value) else [value] * len(sets)
    if len(values) == len(sets):
        return {"one_of": [value_set | {name: new} for value_set, new in zip(sets, values, strict=True)]}
    values_by_key = {key: [value_set[key] for value_set in sets if key in value_set] for key in sets[0]}
    return {key: {"one_of": old} if old.count(old[0]) < len(old) else old[0] for key, old in values_by_key.items()} | {
        name: value
    }


class _Edit(QUndoCommand):
    def __init__(self, name: str, apply: Callable[[str], None], before: str, after: str, gesture: object) -> None:
        super().__init__(name)
        self._apply, self._before, self._after, self._gesture = apply, before, after, gesture

    def id(self) -> int:
        return 1

    def redo(self) -> None:
        self._apply(self._after)

    def undo(self) -> None:
        self._apply(self._before)

    def mergeWith(self, other: QUndoCommand) -> bool:
        if not isinstance(other, _Edit) or self._gesture is None or other._gesture is not self._gesture:
            return False
        self._after = other._after
        return True
