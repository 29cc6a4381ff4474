"""Dealing a cohort into training, validation and test cases several times over."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.spec import Trial


def deal(trial: Trial, metadata: Mapping[Case, Mapping[str, Any]]) -> list[dict[Case, str]]:
    """Each case's part in each split. A phantom or patient stays whole, and each stratum is shared evenly.

    The groups stand in a row, by stratum, and evenly spaced ones are taken; each split moves one place on. So five
    splits that each test a fifth test every group once. Phantoms that are grown beside files only ever train.
    """
    own = {case: case.split for case in metadata}
    if trial.cohort.splits == 1:
        return [own]
    moving = {case: held for case, held in metadata.items() if "file" in held or not trial.cohort.files}
    groups = {held["group"]: (str(held.get("stratum")), case.split) for case, held in moving.items()}
    row = sorted(np.random.default_rng(trial.seed).permutation(sorted(groups)).tolist(), key=lambda g: groups[g][0])
    count = {name: sum(split == name for _, split in groups.values()) for name in ("test", "validation")}
    dealt = []
    for turn in range(trial.cohort.splits):
        left, parts = row, dict[str, str]()
        for name, wanted in count.items():
            taken = np.diff((np.arange(len(left) + 1) + turn) * wanted // max(len(left), 1)) > 0
            parts |= {group: name for group, is_taken in zip(left, taken, strict=True) if is_taken}
            left = [group for group in left if group not in parts]
        dealt.append(own | {case: parts.get(held["group"], "train") for case, held in moving.items()})
    return dealt
