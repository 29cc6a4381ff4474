"""Plots of where and how models err, as data that the report and the window both draw."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis import places
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.tasks.findings import Chart
from deepvct.engine.trial.comparisons import groups_of
from deepvct.engine.trial.folder import Run

CHARTS = ("Bland-Altman", "Calibration", "Errors by depth", "Errors by boundary")
_FEWEST_IN_A_BIN = 0.001


def chart(run: Run, name: str, arm: str | None = None, model: str | None = None, by: str | None = None) -> Chart:
    """One of `CHARTS` in one arm: a series for each model, or for one model in each group of the parameter ``by``."""
    cases = run.cases[run.cases["error"].isna()]
    arm = arm or cases["arm"].iloc[0]
    model = model or cases.loc[cases["arm"] == arm, "model"].head(1).squeeze()
    known = {
        "chart": CHARTS,
        "arm": cases["arm"].unique(),
        "model": cases["model"].unique(),
        "parameter": run.parameters,
    }
    for (what, choices), given in zip(known.items(), (name, arm, model, by), strict=True):
        if given is not None and given not in list(choices):
            raise InputError(f"The run has no {what} '{given}'. {suggest(given, choices)}")
    cases = cases[cases["arm"] == arm]
    own = cases[cases["model"] == model]
    groups = dict(iter(own.groupby(groups_of(own[by]), observed=True) if by else cases.groupby("model", sort=False)))
    if name == "Bland-Altman":
        return _bland_altman(groups, own)
    groups = {label: rows for label, rows in groups.items() if rows["prediction"].notna().all()}
    if name == "Calibration":
        about = "The share of voxels that are dense, in each tenth of the probability. The dotted line is perfect."
        return Chart(
            name, "Probability", "Share that is dense", dict(_calibration(run, groups)), ((0, 0, 1, 1),), True, about
        )
    place = name.rpartition(" ")[2]
    about = "False positives and negatives as a share of the breast's voxels, " + (
        "in bands of depth." if place == "depth" else "by where each band of distance begins."
    )
    return Chart(
        name, places.TITLES[place], "Voxels labelled wrongly, %", dict(_errors(run, groups, place)), about=about
    )


def _bland_altman(groups: Mapping[str, Any], own: Any) -> Chart:
    def points(rows: Any) -> tuple[np.ndarray, np.ndarray]:
        means = rows.groupby("case")[["vbd_estimate", "vbd_bias_pp"]].mean().dropna()
        return (100 * means["vbd_estimate"] - means["vbd_bias_pp"] / 2).to_numpy(), means["vbd_bias_pp"].to_numpy()

    (x, y), guides, about = points(own), (), "Each test case's density, as the mean over training seeds."
    if len(y) > 1:
        heights = y.mean() + np.array([0, -1.96, 1.96]) * y.std(ddof=1)
        guides = tuple((x.min(), height, x.max(), height) for height in heights)  # type: ignore[assignment]
        about += " For '{}' the bias is {:+.2f} points, and the limits of agreement are {:+.2f} and {:+.2f}.".format(
            own["model"].iloc[0], *heights
        )
    series = {name: points(rows) for name, rows in groups.items()}
    return Chart(CHARTS[0], "Mean of estimate and truth, %", "Estimate − truth, points", series, guides, False, about)


def _calibration(run: Run, groups: Mapping[str, Any]) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    for name, rows in groups.items():
        seen, expected, found = metrics.reliability(run.counts[rows.index].sum(axis=0))
        kept = seen > _FEWEST_IN_A_BIN * seen.sum()
        yield name, (expected[kept] / seen[kept], found[kept] / seen[kept])


def _errors(run: Run, groups: Mapping[str, Any], by: str) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    errors, middle = run.errors[run.errors["by"] == by], places.DEPTH_STEP_MM / 2 * (by == "depth")
    for name, rows in groups.items():
        sums = errors.merge(rows[["case", "arm", "model", "seed"]]).groupby("from_mm")[["voxels", "fp", "fn"]].sum()
        yield name, (sums.index.to_numpy(float) + middle, (100 * (sums["fp"] + sums["fn"]) / sums["voxels"]).to_numpy())
