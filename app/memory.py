"""What the window remembers between starts: its layout, recent files, and work that was never saved."""

import json
import os
import re
from itertools import count
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings, QStandardPaths

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import read_json, write_json
from deepvct.engine.results.run import process_mark

_MOST_RECENT = 12


def state_folder() -> Path:
    usual = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.GenericDataLocation)) / "DeepVCT"
    return Path(os.environ.get("DEEPVCT_STATE", usual))


def settings() -> QSettings:
    return QSettings(str(state_folder() / "settings.ini"), QSettings.Format.IniFormat)


def recent() -> list[Path]:
    return [path for path in map(Path, json.loads(str(settings().value("recent", "[]")))) if path.exists()]


def remember(path: Path) -> None:
    paths = dict.fromkeys([path.absolute(), *recent()])
    settings().setValue("recent", json.dumps(list(map(str, paths))[:_MOST_RECENT]))


def new_folder(name: str, taken: set[Path]) -> Path:
    """A folder for results that holds nothing yet, beside the last one that was used."""
    parent = Path(str(settings().value("results", str(Path.home() / "DeepVCT"))))
    stem = re.sub(r"\W+", "-", name.lower()).strip("-")[:60] or "run"
    places = (parent / f"{stem}-{number}" for number in count(1))
    return next(place for place in places if not place.exists() and place not in taken)


def keep(kind: str, content: Any) -> None:
    """Keep this process's unsaved ``"trial"`` or its ``"jobs"``, or forget them if there is no content."""
    path = state_folder() / "unfinished" / f"{kind}-{os.getpid()}-{(process_mark() or [0])[-1]}.json"
    if content:
        write_json(path, {"process": process_mark(), "content": content})
    else:
        path.unlink(missing_ok=True)


def left_behind(kind: str) -> dict[Path, Any]:
    """Return the autosaved content of windows that are no longer running, with the newest last."""
    unsaved = {}
    for path in sorted((state_folder() / "unfinished").glob(f"{kind}-*.json"), key=lambda path: path.stat().st_mtime):
        try:
            autosave = read_json(path)
        except InputError:
            continue
        if autosave["process"] != process_mark(autosave["process"][0]):
            unsaved[path] = autosave["content"]
    return unsaved
