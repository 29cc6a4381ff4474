"""The models on trial."""

import functools
from itertools import chain, count

from PySide6.QtWidgets import QMenu, QPushButton, QWidget

from deepvct.app.document import Document
from deepvct.app.forms.form import Form, Section
from deepvct.app.widgets import clear, column, label, remover, row, show_text
from deepvct.engine import registry
from deepvct.engine.errors import InputError
from deepvct.engine.models.base import Model
from deepvct.engine.tasks.base import Task
from deepvct.engine.trial.spec import task_class


class Models(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._shown: dict[str, object] = {}
        self.adder = QPushButton("Add a model")
        menu = QMenu(self)
        menu.aboutToShow.connect(self._offer_kinds)
        self.adder.setMenu(menu)
        self._list, self._error = column(), label("", "error", wrap=True)
        self._list.setSpacing(0)
        self.setLayout(column(self._list, self._error, row(self.adder, None)))

    def refresh(self) -> None:
        self.adder.setEnabled(self._task.HAS_MODELS)
        written = self._document.value("models")
        models = written if isinstance(written, dict) else {}
        kinds = {str(name): self._task.kind_of_model(model) for name, model in models.items()}
        if list(kinds.items()) != list(self._shown.items()):
            self._shown = kinds
            clear(self._list)
            for name, kind in kinds.items():
                spec = _model_class(kind)
                about = label(" ".join(str(spec.__doc__).split()) if spec else "", "quiet", wrap=True)
                form = [Form(self._document, spec, f"models.{name}")] if spec else []
                remove = remover(functools.partial(self._document.unset, f"models.{name}"), "Remove this model")
                self._list.addWidget(Section(name, about, *form, is_open=not self._list.count(), beside=remove))
        problems = self._document.problems.items()
        show_text(
            self._error,
            "\n".join(f"{key}: {text}" for key, text in problems if key.startswith("models") and key.count(".") < 2),
        )

    @property
    def _task(self) -> type[Task]:
        return task_class(self._document.value("task")) or type(self._document.trial.task)

    def _offer_kinds(self) -> None:
        self.adder.menu().clear()
        for kind in self._task.model_kinds():
            self.adder.menu().addAction(kind, functools.partial(self._add, kind))

    def _add(self, kind: str) -> None:
        names = chain([kind], (f"{kind}-{number}" for number in count(2)))
        self._document.set(f"models.{next(name for name in names if name not in self._shown)}", {"kind": kind})


def _model_class(kind: object) -> type[Model] | None:
    try:
        return registry.load("models", kind)
    except InputError:
        return None
