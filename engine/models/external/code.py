"""Somebody's Python function, torch module or ONNX file, as a model on trial."""

import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from deepvct.engine.formats.images import content_hash
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec, Predictor, Runtime, Tensors
from deepvct.engine.models.external import calling
from deepvct.engine.models.external.base import AGAINST, ExternalModel, Truth
from deepvct.engine.models.external.scales import recognised
from deepvct.engine.spec import Unused, setting


class CalledModel(ExternalModel):
    """An external model that DeepVCT calls, item by item."""

    against: Truth = setting("prevalence", AGAINST)

    def unused_for(self, output: OutputSpec) -> Iterator[Unused]:
        yield from super().unused_for(output)
        if "case" not in output.levels:
            yield Unused("against", "this task takes no number for a case")

    def _predictor(self, call: calling.ItemCall, runtime: Runtime) -> Predictor:
        def predict(inputs: ModelInput) -> ModelOutput:
            values = calling.item_by_item(call, inputs, runtime)
            return recognised(values, inputs, runtime.output, self.output, runtime.name)

        return predict


class Python(CalledModel):
    """Your own function or torch module. Code that a trial names runs only with your consent."""

    kind: Literal["python"] = "python"
    path: str | None = setting(None, "The Python file; left out for an object that a script passes to engine.run")
    function: str = setting("predict", "Its name in that file", pattern=r"^[^\W\d]\w*$")

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.path is None:
            yield Unused("function", "no path names a file", may_be_set=True)

    @property
    def needs_code(self) -> bool:
        return True

    def fingerprint(self) -> Any:
        """What code gives can change with anything that it reads, so its earlier results are never reused."""
        return [super().fingerprint(), secrets.token_hex(12)]

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        assert runtime.code is not None
        return self._predictor(calling.object_call(runtime.code.callable), runtime)


class Onnx(CalledModel):
    """Your own network as an ONNX file, which takes (1, 1, z, y, x), or planes as (n, 1, y, x)."""

    kind: Literal["onnx"] = "onnx"
    path: str = setting(..., "The file", min_length=1)

    def fingerprint(self) -> Any:
        calling.onnx_call(Path(self.path).name, Path(self.path))  # This refuses a file that cannot be run.
        return [content_hash(path) for path in calling.onnx_files(Path(self.path))]

    def predictor(self, weights: Tensors, runtime: Runtime) -> Predictor:
        return self._predictor(calling.onnx_call(runtime.name, Path(self.path)), runtime)
