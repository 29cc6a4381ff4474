"""Checks of the confidence intervals and tests, on simulated tables in which the null hypothesis holds."""

import numpy as np

from deepvct.engine.analysis import significance
from deepvct.engine.analysis.intervals import Spread
from deepvct.engine.kernels.device import Device
from deepvct.engine.validation.checks import Check, Group

_TABLES = 2000
_DESIGNS = {
    "12 phantoms and fixed models": (1, 12, 0.0),
    "40 phantoms and 3 seeds, with much training noise": (3, 40, 1.0),
    "12 phantoms and 5 seeds, with no training noise": (5, 12, 0.0),
}
"""The numbers of seeds and of phantoms, and the ratio of the spread between seeds to that between phantoms."""


def coverage(device: Device) -> list[Check]:
    """Check that the 95% paired and DeLong intervals cover a true difference of 0 in 93% to 97% of the tables."""
    group, rng = Group("Statistics", f"{_TABLES:,} simulated tables of null results"), np.random.default_rng(0)
    outcomes = {
        f"Paired interval covers 0: {name}": [_paired_covers(rng, *design) for _ in range(_TABLES)]
        for name, design in _DESIGNS.items()
    }
    outcomes["DeLong's interval covers 0: two equal scores of 120 cases"] = [
        _delong_covers(rng) for _ in range(_TABLES)
    ]
    return [group.between(name, 100 * float(np.mean(covered)), 93, 97, "%") for name, covered in outcomes.items()]


def _paired_covers(rng: np.random.Generator, seeds: int, phantoms: int, seed_spread: float) -> bool:
    """Simulate two equally good models, and return whether the paired interval of their difference covers 0.

    The models share each phantom's difficulty. Each has independent random effects of phantom, seed and their
    interaction.
    """
    spreads = [((1, 1, phantoms), 2), ((2, 1, phantoms), 1), ((2, seeds, 1), seed_spread), ((2, seeds, phantoms), 0.7)]
    first, second = np.sum(
        np.broadcast_arrays(*(rng.normal(0, deviation, shape) for shape, deviation in spreads)), axis=0
    )
    return Spread.of(first - second).reach() > abs((first - second).mean())


def _delong_covers(rng: np.random.Generator) -> bool:
    truth = np.arange(120) < 50
    aucs, covariance = significance.delong(truth + rng.normal(size=120) + rng.normal(size=(2, 120)), truth)
    limits = significance.normal_interval(aucs[0] - aucs[1], np.array([1, -1]) @ covariance @ [1, -1], -1, 1)
    return limits["ci_low"] < 0 < limits["ci_high"]
