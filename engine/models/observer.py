"""Model observers, which score a region for a lesion whose place and look are known."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from deepvct.engine.analysis import observers
from deepvct.engine.errors import InputError
from deepvct.engine.models.base import Cost, Learner, Setup
from deepvct.engine.models.classifier.model import Classifier
from deepvct.engine.models.data import (
    Example,
    ModelInput,
    ModelOutput,
    OutputSpec,
    Predictor,
    Runtime,
    Tensors,
    TrainingData,
)
from deepvct.engine.spec import Unused, setting

_SPECK_MM = 0.4
_FEWEST_PAIRS = 2


class Observer(Learner):
    """A model observer. Each seed is a reader, who learns from a part of the training phantoms that is its own."""

    kind: Literal["observer"] = "observer"
    lesion: Literal["mass", "calcifications"] = setting("mass", "What it looks for")
    method: Literal["hotelling", "npwe", "network"] = setting(
        "hotelling", "Channelised Hotelling; non-prewhitening with an eye filter; or a small network"
    )
    channels: Literal["laguerre-gauss", "gabor"] = setting("laguerre-gauss", "Of the Hotelling observer")
    in_3d: bool = setting(True, "In a volume, read all of a region's planes; otherwise the middle one")
    width_mm: float | None = setting(
        None, "Of the channels, or the eye filter's best period; by default to suit the lesion", "mm", ge=0.05, le=50
    )
    steps: int = setting(300, "Of the network's training", ge=1, le=10**6)
    seeds: int = setting(5, "Readers", ge=1, le=30)

    def unused(self) -> Iterator[Unused]:
        others = {"hotelling": "steps", "npwe": "channels steps", "network": "channels width_mm"}
        yield Unused(others[self.method], f"the method is {self.method}")

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "item" and output.is_binary and "paired regions" in output.provides

    @property
    def looks_for(self) -> str | None:
        return self.lesion

    def training_cases(self, cases: Sequence[str], seed: int) -> Sequence[str]:
        return cases[seed * len(cases) // self.seeds : (seed + 1) * len(cases) // self.seeds]

    def fit(self, data: TrainingData[Example]) -> Tensors:
        absent, present = self._by_class(data.train)
        if self.method == "network":
            from deepvct.engine.models.classifier import fitting

            pairs = ((absent, present), self._by_class(data.validation))
            train, validation = ((np.concatenate(pair), np.repeat([0, 1], len(pair[0]))) for pair in pairs)
            return fitting.fit(self._network, data, train, validation, 2, float(absent.std()) or 1.0)
        width, signal = self._width_mm(data.train) / data.train[0][0].spacing_mm[1], (present - absent).mean(axis=0)
        if self.method == "npwe":
            template = observers.non_prewhitening(signal, width * (1 if self.width_mm else 2))
        else:
            family = observers.gabor if self.channels == "gabor" else observers.laguerre_gauss
            channels = family(signal.shape[-1], width)
            if self.lesion == "calcifications":
                strongest = signal.max(axis=0)
                channels = observers.on_pattern(channels, strongest * (strongest >= 0.5 * strongest.max()))
            template = observers.hotelling(observers.through_planes(channels, len(signal)), present, absent)
        scores = np.array([np.tensordot(regions, template, 3) for regions in (absent, present)])
        return {"template": template / (scores.std() or 1), "middle": np.array(scores.mean() / (scores.std() or 1))}

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        """The scores are centred so that one above 0 reports a lesion."""
        if self.method == "network":
            from deepvct.engine.models.classifier import fitting

            network = fitting.predictor(self._network, weights, runtime)
            return lambda inputs: ModelOutput(network(self._regions(inputs))[:, :1], "log-odds")

        def predict(inputs: ModelInput) -> ModelOutput:
            regions, template = self._regions(inputs), weights["template"]
            if regions.shape[1:] != template.shape:
                raise InputError(
                    f"'{runtime.name}' learnt on regions of {template.shape}, but these are {regions.shape[1:]}. "
                    "Give the task the same side and planes."
                )
            return ModelOutput((np.tensordot(regions, template, 3) - weights["middle"])[:, None], "log-odds")

        return predict

    def check(self, setup: Setup) -> None:
        group = "masses" if self.lesion == "mass" else "calcifications"
        if setup.train < self.seeds:
            raise InputError(
                f"'{setup.name}' has {self.seeds} readers, who each need a training phantom of their own, but there "
                f"are {setup.train}. Raise cohort.train, or lower its seeds."
            )
        fewest = min((getattr(phantom, group).number for phantom in setup.phantoms), default=_FEWEST_PAIRS)
        if self.method != "npwe" and setup.train // self.seeds * fewest < _FEWEST_PAIRS:
            raise InputError(
                f"A reader of '{setup.name}' would learn from one pair of regions, which has no spread to estimate. "
                f"Raise cohort.train or phantom.{group}.count, or lower its seeds."
            )
        if self.in_3d and setup.size.shape[0] > 1 and len(set(setup.scanners)) > 1:
            raise InputError(
                f"'{setup.name}' cannot read both volumes and mammograms in 3D. Set in_3d false, or drop train_on."
            )

    def cost(self, setup: Setup) -> Cost:
        steps, size = self.steps if self.method == "network" and setup.train else 0, setup.size
        regions = (setup.train / self.seeds + setup.validation) * size.items
        return Cost(4e-8 * (32 * steps + 0.3 * setup.tested * size.items) * size.voxels, 8 * regions * size.voxels)

    @property
    def _network(self) -> Classifier:
        return Classifier(width=8, steps=self.steps, flips=self.lesion == "mass")

    def _regions(self, inputs: ModelInput) -> np.ndarray:
        return inputs.images if self.in_3d else inputs.images[:, inputs.images.shape[1] // 2, None]

    def _by_class(self, cases: Sequence[Example]) -> list[np.ndarray]:
        """Return the regions without a lesion, and those with one, each as (regions, planes, side, side)."""
        labelled = [(self._regions(inputs), truth) for inputs, truth in cases]
        return [np.concatenate([regions[truth == value] for regions, truth in labelled]) for value in (0, 1)]

    def _width_mm(self, cases: Sequence[Example]) -> float:
        if self.width_mm or self.lesion != "mass":
            return self.width_mm or _SPECK_MM
        return 1.5 * float(np.mean([item["radius_mm"] for inputs, _ in cases for item in inputs.item_metadata]))
