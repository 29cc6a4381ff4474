"""A stored sample as models see it, and as their predictions are scored against it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
from scipy import special

from deepvct.engine.formats.layers import layer_names, read_layer, read_metadata
from deepvct.engine.formats.volumes import World, patient_world
from deepvct.engine.learning.examples import Example, Labelled
from deepvct.engine.learning.models import count_outcomes, in_breast
from deepvct.engine.tasks.task import SCORED, is_mostly
from deepvct.engine.volume import Grid, Volume, resampled, triple


@dataclass(frozen=True)
class Sample:
    """It holds what it has read for as long as it is kept."""

    path: Path

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        return read_metadata(self.path)

    @functools.cached_property
    def image(self) -> Volume:
        return read_layer(self.path, "image")

    @functools.cached_property
    def example(self) -> Example:
        grid = self.image.grid
        source = triple(np.subtract(self.metadata["source_mm"], grid.origin_mm) / grid.spacing_mm)
        return Example(self.image.data, is_mostly(read_layer(self.path, "breast")), grid.spacing_mm, source)

    @property
    def labelled(self) -> Labelled:
        return self.example, read_layer(self.path, "truth").data / np.float32(255)

    @property
    def world(self) -> World:
        return patient_world(self.metadata["phantom"].get("view", "CC"))

    @functools.cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray, Grid]:
        """The truth and the outline as true and false, and the grid on which they are scored."""
        prefix = SCORED * (f"{SCORED}truth" in layer_names(self.path))
        truth, breast = (read_layer(self.path, prefix + name) for name in ("truth", "breast"))
        return is_mostly(truth), is_mostly(breast), truth.grid

    def score(self, log_odds: np.ndarray) -> tuple[Volume, np.ndarray]:
        """From log-odds on the image's grid to those on the scored one, and their histograms in breast and air."""
        truth, inside, grid = self.scored
        if grid != self.image.grid:
            chance = self.on_scored_grid(special.expit(log_odds.astype(np.float32)), self.example.inside)
            log_odds = special.logit(chance.clip(0, 1))
        log_odds = in_breast(log_odds, inside)
        return Volume(log_odds, grid), count_outcomes(log_odds, inside, truth)

    def on_scored_grid(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The outermost planes stand in for what rounding leaves of the slab beyond them."""
        own, more = self.image.grid, ((1, 1), (0, 0), (0, 0))
        wider = Grid((own.shape[0] + 2, *own.shape[1:]), own.spacing_mm, own.origin_mm).moved(
            (-own.spacing_mm[0], 0, 0)
        )
        return resampled(Volume(np.pad(values, more, "edge"), wider), self.scored[2], np.pad(weights, more, "edge"))


class Samples(Sequence[Labelled]):
    """Stored samples, read one at a time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    @overload
    def __getitem__(self, index: int) -> Labelled: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Labelled | Samples":
        return Samples(self._paths[index]) if isinstance(index, slice) else Sample(self._paths[index]).labelled
