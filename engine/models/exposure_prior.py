"""The baseline that grades a test phantom's objects by the exposure alone."""

from typing import Literal

import numpy as np
from scipy import special

from deepvct.engine.models.base import Learner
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

_USUAL_KVP, _USUAL_MAS = 28, 140


class ExposurePrior(Learner):
    """A baseline that never sees the image: a logistic regression on an object's place, the kVp and the mAs."""

    READS_IMAGES = False

    kind: Literal["exposure-prior"] = "exposure-prior"

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return output.levels[0] == "item" and bool(output.item_names) and "exposure" in output.provides

    def fit(self, data: TrainingData[Example]) -> Tensors:
        from sklearn.linear_model import LogisticRegression

        output = data.runtime.output
        terms, truths = zip(*((_terms(inputs, output), truth) for inputs, truth in data.train), strict=True)
        # One blank example of each class, so that none is missing from a small cohort.
        blanks = np.zeros((len(output.classes), terms[0].shape[1]))
        regression = LogisticRegression(alpha=0.1, max_iter=1000)
        regression.fit(np.vstack([*terms, blanks]), np.concatenate([*truths, range(len(blanks))]))
        return {"slopes": regression.coef_, "intercepts": regression.intercept_}

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        def predict(inputs: ModelInput) -> ModelOutput:
            logits = _terms(inputs, runtime.output) @ weights["slopes"].T + weights["intercepts"]
            if runtime.output.is_binary:
                return ModelOutput(logits, "log-odds")
            return ModelOutput(special.softmax(logits, axis=1), "probability")

        return predict


def _terms(inputs: ModelInput, output: OutputSpec) -> np.ndarray:
    """Return (items, terms): which object each item is, and the exposure as the operator set it."""
    kvp, mas = inputs.metadata.get("kvp") or _USUAL_KVP, inputs.metadata.get("mas") or _USUAL_MAS
    places = np.array([[item["name"] == name for name in output.item_names] for item in inputs.item_metadata])
    exposure = [(kvp - _USUAL_KVP) / 3, (kvp - _USUAL_KVP) ** 2 / 9, 2 * np.log(mas / _USUAL_MAS)]
    return np.column_stack([places, np.tile(exposure, (len(places), 1))])
