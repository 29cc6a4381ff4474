"""Plots of where and how models of density err."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from deepvct.engine.analysis import counts as metrics
from deepvct.engine.analysis import places
from deepvct.engine.tasks.findings import Chart

CHARTS = ("Bland-Altman", "Calibration", "Errors by depth", "Errors by boundary")
_FEWEST_IN_A_BIN = 0.001


def draw_chart(name: str, groups: Mapping[str, Any], chosen: Any, run: Any) -> Chart:
    """Draw one of `CHARTS`, with a series for each group of a run's cases."""
    if name == "Bland-Altman":
        return _bland_altman(groups, chosen)
    groups = {label: rows for label, rows in groups.items() if rows["threshold"].notna().all()}
    if name == "Calibration":
        about = "The fraction of voxels that are dense, in each tenth of the probability. The dotted line is perfect."
        return Chart(
            name, "Probability", "Fraction that is dense", dict(_calibration(run, groups)), ((0, 0, 1, 1),), True, about
        )
    place = name.rpartition(" ")[2]
    about = "False positives and negatives as a fraction of the breast's voxels, " + (
        "in bands of depth." if place == "depth" else "by where each band of distance begins."
    )
    return Chart(
        name, places.TITLES[place], "Voxels labelled wrongly, %", dict(_errors(run, groups, place)), about=about
    )


def _bland_altman(groups: Mapping[str, Any], chosen: Any) -> Chart:
    def points(rows: Any) -> tuple[np.ndarray, np.ndarray]:
        means = rows.groupby("case")[["vbd_estimate", "vbd_bias_pp"]].mean().dropna()
        return (100 * means["vbd_estimate"] - means["vbd_bias_pp"] / 2).to_numpy(), means["vbd_bias_pp"].to_numpy()

    (x, y), guides, about = points(chosen), (), "Each test case's density, as the mean over training seeds."
    if len(y) > 1:
        heights = y.mean() + np.array([0, -1.96, 1.96]) * y.std(ddof=1)
        guides = tuple((x.min(), height, x.max(), height) for height in heights)  # type: ignore[assignment]
        about += " For '{}' the bias is {:+.2f} points, and the limits of agreement are {:+.2f} and {:+.2f}.".format(
            chosen["model"].iloc[0], *heights
        )
    series = {name: points(rows) for name, rows in groups.items()}
    return Chart(CHARTS[0], "Mean of estimate and truth, %", "Estimate − truth, points", series, guides, False, about)


def _calibration(run: Any, groups: Mapping[str, Any]) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    for name, rows in groups.items():
        voxels, expected, positives = metrics.reliability(run.counts[rows.index].sum(axis=0))
        kept = voxels > _FEWEST_IN_A_BIN * voxels.sum()
        yield name, (expected[kept] / voxels[kept], positives[kept] / voxels[kept])


def _errors(run: Any, groups: Mapping[str, Any], by: str) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    errors, middle = run.errors[run.errors["by"] == by], places.DEPTH_STEP_MM / 2 * (by == "depth")
    for name, rows in groups.items():
        sums = errors.merge(rows[["case", "arm", "model", "seed"]]).groupby("from_mm")[["voxels", "fp", "fn"]].sum()
        yield name, (sums.index.to_numpy(float) + middle, (100 * (sums["fp"] + sums["fn"]) / sums["voxels"]).to_numpy())
