"""Results as plain data, which the report and the window both draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from deepvct.engine.formats.layers import Layers
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    import pandas as pd

Rows = Sequence[Mapping[str, Any]]
DIAGONAL = ((0, 0, 1, 1),)


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    x_title: str
    y_title: str
    series: Mapping[str, tuple[np.ndarray, np.ndarray]]
    guides: tuple[tuple[float, float, float, float], ...] = ()
    """Dotted lines, each from one (x, y) to another."""
    is_joined: bool = True
    about: str = ""

    def plain(self) -> dict[str, Any]:
        """Points that are undefined are left out."""
        points = {name: np.array(each, float).reshape(2, -1) for name, each in self.series.items()}
        return vars(self) | {
            "series": {name: xy[:, np.isfinite(xy).all(axis=0)].tolist() for name, xy in points.items()}
        }

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> "Chart":
        return cls(**{**data, "series": {name: tuple(np.array(each)) for name, each in data["series"].items()}})


@dataclass(frozen=True, eq=False)
class Listing:
    """A table. It is also results/``name``.csv."""

    name: str
    title: str
    about: str
    rows: "pd.DataFrame"
    is_shown: bool = True
    """False for one that is too long to read."""


@dataclass(frozen=True, eq=False)
class View:
    """A grey image of one case, and small numbers over it: the places in ``legend``, counted from 1, or a scale."""

    title: str
    grey: Volume
    window: tuple[float, float]
    overlay: Volume | None = None
    legend: Mapping[str, str] = field(default_factory=dict)
    """Names and colours. With none, the overlay is a probability as 1 to 255, and 0 is clear."""
    outlines: bool = False
    planes: Sequence[int] = (0,)
    """Those that the report draws. The window opens on the first."""
    notes: Sequence[str] = ()
    """A few words on each plane."""
    has_scale: bool = True

    def as_layers(self) -> Layers:
        volumes = {name: held for name in ("grey", "overlay") if (held := getattr(self, name))}
        return Layers(
            volumes,
            {k: v for k, v in vars(self).items() if k not in volumes} | {"planes": list(self.planes)},
        )

    @classmethod
    def from_layers(cls, layers: Layers) -> "View":
        return cls(**{**layers.metadata, **layers})


@dataclass(frozen=True, eq=False)
class Sheet:
    """Views that belong to no one model, and are drawn together."""

    title: str
    about: str
    views: Sequence[View]


@dataclass(frozen=True, eq=False)
class Findings:
    cases: Rows
    """`Evaluation.row`s. Unless there are ``units``, each metric in them is averaged over groups and compared in pairs."""
    units: Rows = ()
    """A row for each arm, model, seed and group: of its cases pooled, or of a whole cohort's jackknife pseudovalues."""
    summary: Rows = ()
    """More rows for the summary, which bring their own intervals."""
    listings: Sequence[Listing] = ()
    charts: Sequence[Chart] = ()
    sheets: Sequence[Sheet] = ()
    answer: Sequence[str] = ()
    methods: Sequence[str] = ()
    warnings: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """More text files for results/, by name."""


def as_scale(chance: np.ndarray, shown: np.ndarray | bool = True) -> np.ndarray:
    return (np.rint(1 + 254 * chance) * shown).astype(np.uint8)


def roc_points(fpr: np.ndarray, tpr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many points of a curve as the eye can tell apart, from (0, 0) on."""
    x, y = np.append(0, np.sort(fpr)), np.append(0, np.sort(tpr))
    kept = np.unique(np.rint(np.nan_to_num(x + y) * 150), return_index=True)[1]
    return x[kept], y[kept]
