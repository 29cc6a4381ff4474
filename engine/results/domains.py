"""Describing the stored samples that a model learns on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.formats.layers import Layers
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.spec import technique_of
from deepvct.engine.models.domain import Domain
from deepvct.engine.tasks.base import Task
from deepvct.engine.trial.spec import Arm

_MOST_CASES = 256


def sample_technique(arm: Arm, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the technique that a user's image stated, or else that of the arm that simulated it."""
    if not _is_simulated(metadata):
        return metadata.get("technique", {})
    measures = metadata["measures"]
    return technique_of(arm.system, measures["kvp"], measures.get("thickness_mm"), arm.reconstruction.method)


def training_domain(task: Task, arm: Arm, paths: Sequence[Path]) -> Domain:
    """Return what samples look like. Of a large cohort, evenly spaced cases are read."""
    cases, modalities = [], set()
    for index in np.unique(np.linspace(0, len(paths) - 1, _MOST_CASES).round().astype(int)):
        sample = Layers.open(paths[index])
        cases.append(task.describe(sample) | sample_technique(arm, sample.metadata))
        is_scanned = _is_simulated(sample.metadata) or "file" not in sample.metadata
        modalities.add(scanner_kind(arm.system) if is_scanned else "images from files")
    return Domain.of(" and ".join(sorted(modalities)), cases)


def _is_simulated(metadata: Mapping[str, Any]) -> bool:
    """Only a simulated scan knows its beam."""
    return "hvl_mm_al" in metadata["measures"]
