"""A trained model, read from its folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import read_json
from deepvct.engine.models.base import Learner
from deepvct.engine.models.card import CARD, FORMAT, WEIGHTS, ModelCard, read_tensors
from deepvct.engine.models.data import Predictor, Runtime, Tensors
from deepvct.engine.registry import parse_plugin
from deepvct.engine.results.migration import upgraded_card
from deepvct.engine.spec import parse
from deepvct.engine.tasks.base import Prediction, Sample, Task


def read_card(folder: Path) -> ModelCard:
    """Read a card of any format. Its ``format`` stays that of the file."""
    path = folder / CARD
    if not path.is_file():
        raise InputError(f"{folder} is no model: it has no model.json. Choose a folder under a run's models/.")
    data = read_json(path)
    if isinstance(data, dict) and type(data.get("format")) is int:
        if data["format"] > FORMAT:
            raise InputError(
                f"{path} has format {data['format']}, but this version reads up to {FORMAT}. Update DeepVCT."
            )
        data = upgraded_card(folder, data) if data["format"] < FORMAT else data
    return parse(ModelCard, data, str(path))


def read_trained_card(folder: Path) -> ModelCard:
    """Read the card of a model that DeepVCT has trained, and refuse any other."""
    if not isinstance((card := read_card(folder)).model, Learner):
        raise InputError(
            f"{folder / CARD} describes no model that DeepVCT trained. Choose a folder under a run's models/."
        )
    return card


@dataclass(frozen=True, eq=False)
class TrainedModel:
    card: ModelCard
    weights: Tensors

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        return cls(read_trained_card(folder), read_tensors(folder / WEIGHTS))

    @property
    def task(self) -> Task:
        return parse_plugin(Task, self.card.task)

    def predictor(self, device: str = "cpu") -> Predictor:
        return self.card.model.predictor(self.weights, Runtime(self.task.output, device))

    def sample_predictor(self, device: str = "cpu") -> Callable[[Sample], Prediction]:
        """Return a function from a sample, which need not have a truth, to its prediction."""
        task, predict = self.task, self.predictor(device)

        def prediction(sample: Sample) -> Prediction:
            inputs = task.inputs(sample)
            return task.postprocess(inputs, predict(inputs), self.card.operating_point)

        return prediction
