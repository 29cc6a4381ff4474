"""The files and folders that a trial names, which lie relative to the trial file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepvct.engine.models.pretrained import is_hub_name
from deepvct.engine.trial.cohort import Files
from deepvct.engine.trial.keys import look_up
from deepvct.engine.trial.spec import named_levels

_PATH_KEYS = re.compile(
    r"cohort\.files\.(folder|labels)|task\.scores|system\.aec\.table|(task|phantom|reconstruction)(\..+)?\.path"
    r"|models\.[^.]+\.(sweep\.)?(path|weights)"
)


def with_whole_paths(data: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A trial's plain data with every path made absolute, also within draws, factors and sweeps."""
    whole = {key: value if key == "factors" else _resolved(value, str(key), folder) for key, value in data.items()}
    if isinstance(files := look_up(whole, "cohort.files"), dict) and "folder" not in files:
        files["folder"] = _resolved(Files().folder, "cohort.files.folder", folder)
    if isinstance(factors := data.get("factors"), Mapping):
        whole["factors"] = {key: _resolved_levels(levels, str(key), folder) for key, levels in factors.items()}
    return whole


def _resolved_levels(levels: Any, key: str, folder: Path) -> Any:
    """A level whose paths change keeps the name that it was written with."""
    if not isinstance(levels, list | tuple | Mapping) or len(named := named_levels(levels)) < len(levels):
        return levels
    resolved = {name: _resolved(level, key, folder) for name, level in named.items()}
    return levels if resolved == named else resolved


def _resolved(value: Any, key: str, folder: Path) -> Any:
    if isinstance(value, Mapping):
        return {
            name: _resolved(inner, key if name == "one_of" else f"{key}.{name}", folder)
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_resolved(inner, key, folder) for inner in value]
    if value in (None, "") or not _PATH_KEYS.fullmatch(key):
        return value
    path = folder / Path(str(value)).expanduser()
    is_builtin = key.endswith("labels") and str(value).lower() == "victre"
    if is_builtin or (key.endswith("weights") and is_hub_name(str(value)) and not path.exists()):
        return value
    return os.path.normpath(path.absolute())
