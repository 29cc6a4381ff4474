"""Describing the stored samples that a model learns on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.formats.layers import Layers, read_metadata
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.spec import technique_of
from deepvct.engine.learning.domain import Domain, describe_volume
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.spec import TaskSpec
from deepvct.engine.trial.samples import Sample
from deepvct.engine.trial.spec import Arm

_MOST_CASES = 256


def sample_technique(arm: Arm, metadata: dict[str, Any]) -> dict[str, Any]:
    """That which a user's image stated, or else that of the arm that simulated it."""
    if not _is_simulated(metadata):
        return metadata.get("technique", {})
    measures = metadata["measures"]
    return technique_of(arm.system, measures["kvp"], measures.get("thickness_mm"), arm.reconstruction.method)


def training_domain(task: TaskSpec, arm: Arm, paths: Sequence[Path]) -> Domain:
    """Of a large cohort, evenly spaced cases are read."""
    cases, modalities = [], set()
    for index in np.unique(np.linspace(0, len(paths) - 1, _MOST_CASES).round().astype(int)):
        metadata = read_metadata(path := paths[index])
        look = study_of(task).describe(Layers.open(path)) if task.IS_STUDY else describe_volume(Sample(path).example)
        cases.append(look | sample_technique(arm, metadata))
        modalities.add(scanner_kind(arm.system) if _is_simulated(metadata) else "images from files")
    return Domain.of(" and ".join(sorted(modalities)), cases)


def _is_simulated(metadata: dict[str, Any]) -> bool:
    """Only a simulated scan knows its beam."""
    return "hvl_mm_al" in metadata["measures"]
