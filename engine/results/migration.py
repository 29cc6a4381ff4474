"""Reading the runs and models of format 1, which DeepVCT 0.1.0 wrote."""

import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.formats.bundles import read_bundle
from deepvct.engine.formats.documents import MAX_BYTES
from deepvct.engine.formats.files import read_json, read_text
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import implied_kind
from deepvct.engine.models.card import WEIGHTS, lowest_validation_loss, read_tensors
from deepvct.engine.results.store import Store
from deepvct.engine.spec import at_neutral
from deepvct.engine.tasks.base import Prediction, Sample, Task
from deepvct.engine.tasks.segmentation import SegmentationTask, as_layer
from deepvct.engine.trial.spec import Arm
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    import pandas as pd

FIRST_SIMULATION = 1
_TYPICAL_SPREAD = 1.04
"""How far the level of one technique's images moves with the density."""


def as_released(data: dict[str, Any]) -> dict[str, Any]:
    """Return a trial's plain data, with the later settings that make it mean what it meant then."""
    models = data["models"] if isinstance(data.get("models"), dict) else {}
    for model in models.values():
        if implied_kind(model, "unet") in ("unet", "threshold") and model.get("network", "fast") == "fast":
            model.setdefault("normalise", False)
    return data


def as_first_simulated(arm: Arm) -> Arm:
    """Return an arm without the physics and the scanner's settings that came after `FIRST_SIMULATION`."""
    return arm.model_copy(update={name: at_neutral(getattr(arm, name)) for name in ("system", "exposure", "physics")})


def released_trial_text(folder: Path) -> str:
    """Return the trial that gave a run's results. Its report quotes it, whatever has become of trial.yaml since."""
    report = folder / "report.html"
    page = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    if quoted := re.search(r"<summary>Every setting</summary><pre>(.*?)</pre>", page, re.DOTALL):
        return html.unescape(quoted[1])
    return read_text(folder / "trial.yaml", MAX_BYTES)


def upgraded_findings(folder: Path) -> dict[str, Any]:
    """A density run had no findings.json."""
    path, empty = (
        folder / "results" / "findings.json",
        ("answer", "methods", "warnings", "listings", "sheets", "charts"),
    )
    return read_json(path) if path.is_file() else {name: [] for name in empty}


def upgraded_models(models: "pd.DataFrame") -> "pd.DataFrame":
    """Return models.csv with the columns that were added later."""
    origins = models["kind"].map({"best-of": "chosen", "unet": "fine-tuned"}).where(models["source"].notna())
    added = {"origin": origins, "target": None, "state": "tested", "pretrained": None, "output": None}
    added["validation_score"] = models.get("validation_dice", np.nan)
    added["reads_images"] = ~models["kind"].isin(("position-prior", "exposure-prior"))
    added["uses_truth"] = models["kind"] == "true-mask"
    return models.assign(**{name: column for name, column in added.items() if name not in models})


def upgraded_prediction(store: Store, row: Mapping[str, Any], task: Task, sample: Sample) -> Prediction:
    """Return the prediction of a row of cases.csv, with the log-odds and histograms that the review needs.

    A density run kept one for each case. The other tasks kept each test's in one file, and had no threshold.
    """
    if not isinstance(key := row["prediction"], str):
        return Layers()
    path = store.prediction(key)
    prediction = Layers.open(path) if task.kind == "density" else read_bundle(path.with_suffix(".npz"))[row["case"]]
    if not isinstance(task, SegmentationTask):
        return prediction
    thresholds = [float(row.get("threshold", 0.5))] * (len(task.output.classes) - 1)
    layers = {} if "log_odds" in prediction else {"log_odds": lambda: _log_odds(prediction)}
    upgraded = prediction.updated(Layers(layers, {"thresholds": thresholds}))
    counts = {"counts": lambda: as_layer(task.histograms(sample, upgraded))} if "truth" in sample else {}
    return upgraded.updated(Layers(counts))


def _log_odds(prediction: Prediction) -> Volume:
    """The labels decide the sign, which the probability's 16 bits may have rounded away."""
    labels = prediction["labels"]
    log_odds = special.logit(prediction.get("probability", labels).data.astype(np.float32))
    signed = np.where(
        labels.data, np.maximum(log_odds, 0), np.minimum(log_odds, metrics.LOG_ODDS[metrics.LEVELS // 2 - 1])
    )
    return Volume(metrics.quantise(signed), labels.grid)


def upgraded_card(folder: Path, card: dict[str, Any]) -> dict[str, Any]:
    """A density model's card had its operating point among its fields. The other tasks' had it among the weights."""
    card, weights = dict(card), read_tensors(folder / WEIGHTS)
    point: dict[str, Any] = {
        name: card.pop(name)
        for name in ("threshold", "validation_dice", "source_mm", "density_error_pp")
        if name in card
    }
    if "task" not in card:
        card |= {"task": {"kind": "density"}, "validation_score": point.get("validation_dice")}
        card["simulated_cases"] = card.pop("training_cases", 0)
    point |= {name: weights[name].tolist() for name in ("shifts", "rules", "read_images") if name in weights}
    if "shifts" in weights:
        point["thresholds"] = metrics.PROBABILITIES[weights.get("corners", [metrics.level_at(0.5)] * 3)].tolist()
    elif "rules" in weights:
        point["reads_images"] = "slopes" not in weights
        point |= (
            {"traits": np.where(np.isnan(weights["traits"]), [[1], [0]], weights["traits"]).tolist()}
            if point["reads_images"]
            else {}
        )
    else:
        point = {"cut": 0.0} if implied_kind(card.get("model"), None) == "observer" else {"threshold": 0.5} | point
    # A density model of format 1 reads absolute values, and its card has only one case's median value.
    if card.get("format") == 1 and implied_kind(card.get("model"), None) in ("unet", "threshold"):
        card["model"] = card["model"] | {"normalise": False}
    if isinstance(typical := card.pop("typical_value", None), float):
        ranges = {"values": (typical / _TYPICAL_SPREAD, typical * _TYPICAL_SPREAD)}
        card["training"] = {"modality": "tomosynthesis", "ranges": ranges}
    return card | {"operating_point": point, "validation_loss": lowest_validation_loss(weights)}
