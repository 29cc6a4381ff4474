"""A study's trained model: a folder of weights and JSON."""

from dataclasses import dataclass
from pathlib import Path

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import replacing, write_json
from deepvct.engine.learning.domain import Domain
from deepvct.engine.learning.examples import Tensors
from deepvct.engine.learning.models import FORMAT, read_card_data, read_tensors, write_tensors
from deepvct.engine.learning.spec import ModelSpec
from deepvct.engine.spec import Spec, parse
from deepvct.engine.tasks.catalogue import study_of
from deepvct.engine.tasks.spec import TaskSpec
from deepvct.engine.tasks.study import Predict


class StudyCard(Spec):
    """What ``model.json`` says."""

    format: int = FORMAT
    task: TaskSpec
    model: ModelSpec
    pretrained: str | None
    """Where its first weights came from."""
    simulated_cases: int
    own_cases: int
    device: str
    training: Domain | None = None
    """What it learnt on, which a card of format 1 does not say."""
    validation_score: float | None = None
    """Of a network: the task's main metric on the validation cases."""


@dataclass(frozen=True, eq=False)
class StudyModel:
    card: StudyCard
    tensors: Tensors

    def predictor(self, device: str = "cpu") -> Predict:
        return study_of(self.card.task).predictor(self.card.task, self.card.model, self.tensors, device)

    def save(self, folder: Path) -> None:
        with replacing(folder) as partial:
            write_json(partial / "model.json", self.card.model_dump(mode="json"))
            write_tensors(partial / "weights.safetensors", self.tensors)

    @classmethod
    def load(cls, folder: Path) -> "StudyModel":
        if "task" not in (data := read_card_data(folder)):
            raise InputError(f"{folder} holds a model of the density task. Choose one of the task that is meant.")
        return cls(parse(StudyCard, data, str(folder / "model.json")), read_tensors(folder / "weights.safetensors"))
