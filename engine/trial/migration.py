"""Reading the runs of DeepVCT 0.1.0, which kept no copy of their trial with their results."""

import html
import re
from pathlib import Path
from typing import Any

from deepvct.engine.formats.documents import MAX_BYTES
from deepvct.engine.formats.files import read_text
from deepvct.engine.learning.spec import kind_named


def as_released(data: dict[str, Any]) -> dict[str, Any]:
    """A trial's plain data, with the later settings that make it mean what it meant then."""
    models = data["models"] if isinstance(data.get("models"), dict) else {}
    for model in models.values():
        if kind_named(model) in ("unet", "threshold") and model.get("network", "fast") == "fast":
            model.setdefault("normalise", False)
    return data


def released_trial_text(folder: Path) -> str:
    """The trial that gave a run's results. Its report quotes it, whatever has become of trial.yaml since."""
    report = folder / "report.html"
    page = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    if quoted := re.search(r"<summary>Every setting</summary><pre>(.*?)</pre>", page, re.DOTALL):
        return html.unescape(quoted[1])
    return read_text(folder / "trial.yaml", MAX_BYTES)
