"""Assigning a cohort to training, validation and test cases several times over."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.spec import Trial


def assign_splits(trial: Trial, metadata: Mapping[Case, Mapping[str, Any]]) -> list[dict[Case, str]]:
    """Each case's part in each split. A phantom or patient stays whole, and each stratum is shared evenly.

    The groups stand in a row, by stratum, and evenly spaced ones are taken; each split moves one place on. So five
    splits that each test a fifth test every group once. Phantoms that are grown beside files only ever train.
    """
    original = {case: case.split for case in metadata}
    if trial.cohort.splits == 1:
        return [original]
    moving = {case: described for case, described in metadata.items() if "file" in described or not trial.cohort.files}
    groups = {described["group"]: (str(described.get("stratum")), case.split) for case, described in moving.items()}
    row = sorted(np.random.default_rng(trial.seed).permutation(sorted(groups)).tolist(), key=lambda g: groups[g][0])
    count = {name: sum(split == name for _, split in groups.values()) for name in ("test", "validation")}
    splits = []
    for turn in range(trial.cohort.splits):
        left, parts = row, dict[str, str]()
        for name, wanted in count.items():
            taken = np.diff((np.arange(len(left) + 1) + turn) * wanted // max(len(left), 1)) > 0
            parts |= {group: name for group, is_taken in zip(left, taken, strict=True) if is_taken}
            left = [group for group in left if group not in parts]
        splits.append(original | {case: parts.get(described["group"], "train") for case, described in moving.items()})
    return splits
