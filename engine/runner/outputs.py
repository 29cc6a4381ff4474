"""Getting one model's outputs: from its predictor, from its files, or for an oracle from the truth."""

import contextlib
import functools
from collections.abc import Iterator

from deepvct.engine.errors import DamagedItem, InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.data import Mapped, ModelInput, ModelOutput, Predictor, Runtime, Tensors, in_shuffled_order
from deepvct.engine.models.external.base import Answers, CaseAddress
from deepvct.engine.models.external.scales import common_scale, on_scale
from deepvct.engine.results.store import Store
from deepvct.engine.runner.inputs import Inputs
from deepvct.engine.runner.jobs import Job, surveyed_cases
from deepvct.engine.tasks.base import OperatingPoint, Prediction, Sample, Task, Validation, for_target


class OutputSource:
    """One job's model, ready to answer. A worker has no ``inputs``, and is given no job that needs them."""

    def __init__(self, task: Task, job: Job, store: Store, device: str, inputs: Inputs | None) -> None:
        self._task, self._job, self._store, self._inputs = task, job, store, inputs
        self.runtime = Runtime(task.output, device, job.name, inputs.code(job.name) if inputs else None)
        self.weights: Tensors = {}
        self._declared = getattr(job.spec, "output", "auto")
        submission = inputs.submissions.get(job.name) if inputs else None
        self._answers: Answers | None = submission.answers[str(job.training.arm)] if submission else None

    def sample(self, key: str) -> Sample:
        return for_target(Layers.open(self._store.sample(key)), self._job.target)

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Return the context in which the user's code, if there is any, finds its own modules."""
        return self.runtime.code.active() if self.runtime.code else contextlib.nullcontext()

    def calibrate(self) -> OperatingPoint:
        """Return the operating point. Its ``output`` is the scale on which the model's outputs are read."""
        job = self._job
        keys = [
            key for key in job.validation if not self._answers or self._answers.has(self._address(self.sample(key)))
        ]

        @functools.lru_cache(maxsize=1)
        def answered(key: str) -> tuple[Sample, ModelOutput]:
            sample = self.sample(key)
            return sample, self._output(sample, self._task.inputs(sample), keep=True)

        if job.spec.IS_EXTERNAL:
            surveyed = surveyed_cases(self._task.output, keys, job.tests[str(job.training.arm)].values())
            scale: str = common_scale((answered(key)[1] for key in surveyed), self._declared)
        else:
            scale = answered(keys[0])[1].scale if keys else ""
        cases = Mapped(lambda key: (answered(key)[0], self._on_scale(*answered(key), scale)), keys)
        validation = Validation(job.name, job.spec, scale, cases, Mapped(self.sample, job.train))
        return self._task.calibrate(validation) | {"output": scale}

    def predict(self, sample: Sample, point: OperatingPoint, keep: bool = False) -> Prediction:
        """Return a sample's prediction, not yet scored. With ``keep`` its output will be asked for again."""
        inputs = self._task.inputs(sample)
        output = self._on_scale(sample, self._output(sample, inputs, keep), point.get("output", ""))
        with self._naming(sample):
            return self._task.postprocess(inputs, output, point)

    def scored(self, sample: Sample, point: OperatingPoint, keep: bool = False) -> Prediction:
        prediction = self.predict(sample, point, keep)
        return prediction.updated(self._task.score(sample, prediction, point))

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return in_shuffled_order(self._job.spec.predictor(self.weights, self.runtime))

    def _output(self, sample: Sample, inputs: ModelInput, keep: bool) -> ModelOutput:
        if self._job.spec.USES_TRUTH:
            truth = self._task.truth(sample)[:, None]
            return (
                ModelOutput(truth > 0.5, "mask")
                if self._task.output.is_binary
                else ModelOutput(self._task.output.values[truth], "labels")
            )
        cache = self._inputs.outputs if self._inputs and self._job.spec.IS_EXTERNAL else None
        if cache and (output := cache.get(self._job.name, sample.key)):
            return output
        with self._naming(sample), self.running():
            output = self._answers.read(self._address(sample), inputs) if self._answers else self._predictor(inputs)
            _check_shape(output, inputs, self._task)
        if cache and keep and not self._answers:
            cache.put(self._job.name, sample.key, output)
        return output

    def _on_scale(self, sample: Sample, output: ModelOutput, scale: str) -> ModelOutput:
        with self._naming(sample):
            return on_scale(output, scale, self._declared, self._job.name) if self._job.spec.IS_EXTERNAL else output  # type: ignore[arg-type]

    def _address(self, sample: Sample) -> CaseAddress:
        return self._task.address(sample, self._job.arm.system.detector.pixel_mm)

    @contextlib.contextmanager
    def _naming(self, sample: Sample) -> Iterator[None]:
        try:
            yield
        except DamagedItem:
            raise
        except InputError as error:
            raise InputError(f"'{self._job.name}' on {sample.metadata['case']}: {error}") from error


def _check_shape(output: ModelOutput, inputs: ModelInput, task: Task) -> None:
    """A plug-in's predictor may return anything."""
    shapes = {"voxel": inputs.grid.shape, "item": ()}
    wanted = [
        () if level == "case" else (len(inputs.images), channels, *shapes[level])
        for level in task.output.levels
        for channels in (1, len(task.output.classes))
    ]
    if not isinstance(output, ModelOutput) or output.values.shape not in wanted:
        returned = output.values.shape if isinstance(output, ModelOutput) else type(output).__name__
        raise InputError(
            f"it returned {returned}. Return a ModelOutput of the shape {' or '.join(map(str, wanted[:2]))}."
        )
