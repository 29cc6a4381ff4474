"""Plans as plain data, for the helper process to hand to the window."""

from dataclasses import asdict
from typing import Any

from deepvct.engine import api
from deepvct.engine.trial.files import load_trial
from deepvct.engine.trial.spec import Trial


def plan(trial: Trial, workers: int | None, device: str) -> dict[str, Any]:
    return asdict(api.plan(trial, workers, device))


def template_seconds(name: str, scale: str) -> float:
    return api.plan(load_trial(name, scale)).seconds
