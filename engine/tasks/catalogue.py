"""Each kind of task has a module of its name, which holds it as ``TASK``."""

import importlib
from typing import TYPE_CHECKING, Any

from deepvct.engine.tasks.spec import TaskSettings
from deepvct.engine.tasks.task import Labelling, Task

if TYPE_CHECKING:
    from deepvct.engine.tasks.study import Study


def _declared(spec: TaskSettings) -> Any:
    return importlib.import_module(f"deepvct.engine.tasks.{spec.kind.replace('-', '_')}").TASK


def task_of(spec: TaskSettings) -> Task:
    return _declared(spec)


def labelling_of(spec: TaskSettings) -> Labelling:
    assert not spec.IS_STUDY
    return _declared(spec)


def study_of(spec: TaskSettings) -> "Study":
    assert spec.IS_STUDY
    return _declared(spec)
