"""One row of a form: a setting's name, its editor, its unit, its menu and its error."""

from collections.abc import Callable
from typing import Any, get_origin

from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QFocusEvent, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QMenu, QToolButton, QWidget

from deepvct.app.document import Document
from deepvct.app.forms.notation import to_group, to_list, to_text, to_value
from deepvct.app.widgets import column, combo, flat_button, label, refill, row, show_text
from deepvct.engine.trial.keys import is_draw, is_within
from deepvct.engine.trial.settings import Setting
from deepvct.engine.trial.spec import Arm, named_levels

_TYPING_MS = 60
_TITLE_WIDTH, _UNIT_WIDTH = 124, 38


class TextEditor(QLineEdit):
    """Reports its text a moment after each key. All that is typed in one visit is one step to undo."""

    def __init__(self, commit: Callable[[str, object], None]) -> None:
        super().__init__()
        self._commit, self._gesture, self._committing = commit, object(), False
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_MS)
        self._pause.timeout.connect(self._report)
        self.textEdited.connect(lambda _: self._pause.start())
        self.editingFinished.connect(self._finish)
        self.setMinimumWidth(70)

    def display(self, text: str, is_invalid: bool = False) -> None:
        """What is being typed is left as it is."""
        if not (self._committing or self._pause.isActive()) and text != self.text():
            self.setText(text)
            self.setCursorPosition(0)
        if bool(self.property("invalid")) != is_invalid:
            self.setProperty("invalid", is_invalid)
            self.style().polish(self)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Undo belongs to the whole trial, not to this field's letters."""
        if event.matches(QKeySequence.StandardKey.Undo) or event.matches(QKeySequence.StandardKey.Redo):
            event.ignore()
        else:
            super().keyPressEvent(event)

    def event(self, event: Any) -> bool:
        keys = (QKeySequence.StandardKey.Undo, QKeySequence.StandardKey.Redo)
        if event.type() == event.Type.ShortcutOverride and any(map(event.matches, keys)):
            self._finish()
            event.ignore()
            return True
        return super().event(event)

    def focusInEvent(self, event: QFocusEvent) -> None:
        self._gesture = object()
        super().focusInEvent(event)

    def _report(self) -> None:
        self._committing = True
        try:
            self._commit(self.text(), self._gesture)
        finally:
            self._committing = False

    def _finish(self) -> None:
        if self._pause.isActive():
            self._pause.stop()
            self._report()
        self._gesture = object()


def make_factor(document: Document, setting: Setting) -> None:
    """Begin with all the values of a setting that has few, or else with those that it has now."""
    value = document.value(setting.key)
    levels = list(setting.choices) or (list(next(iter(value.values()))) if is_draw(value) else [value])
    document.set_factor(setting.key, levels)


def factor_levels(document: Document, key: str) -> Any:
    factors = document.data.get("factors")
    return factors.get(key) if isinstance(factors, dict) else None


def problems_at(document: Document, key: str) -> str:
    messages = [text for place, text in document.problems.items() if is_within(place, key)]
    return messages[0][:1].upper() + messages[0][1:] if messages else ""


class Field(QWidget):
    """While its setting is a factor, the field holds the levels."""

    def __init__(self, document: Document, setting: Setting) -> None:
        super().__init__()
        self.document, self.setting, self.key = document, setting, setting.key
        self.setObjectName(setting.key)
        self.setToolTip(setting.help)
        self._can_draw = setting.key.startswith("phantom.")
        self._is_list = get_origin(setting.types[0]) is tuple
        self.text = TextEditor(self._typed)
        self.text.setPlaceholderText("not set" if setting.is_optional else setting.limits)
        self.choice: QCheckBox | QComboBox | None = None
        if setting.types[0] is bool:
            self.choice = QCheckBox()
            self.choice.clicked.connect(lambda checked: document.set(self.key, checked))
        elif setting.choices:
            self.choice = combo(setting.choices, self._chosen, letters=5)
        title = label(setting.title)
        title.setFixedWidth(max(_TITLE_WIDTH, title.sizeHint().width()))
        self._unit, self.error = label(setting.unit, "quiet"), label("", "error", wrap=True)
        self._unit.setMinimumWidth(_UNIT_WIDTH)
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._fill_menu)
        more = flat_button("⋮", "more")
        more.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        more.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        more.setMenu(self.menu)
        editors = [(editor, 1) for editor in (self.text, self.choice) if editor]
        self.setLayout(column(row(title, *editors, self._unit, more), self.error))
        self._shown: Any = None
        self.refresh()

    def refresh(self) -> None:
        levels, value = factor_levels(self.document, self.key), self.document.value(self.key)
        if value is None and not (self.setting.is_optional or self.setting.field.is_required()):
            value = self.setting.field.default
        problem = problems_at(self.document, self.key)
        if levels is not None:
            problem = (
                problems_at(self.document, f"factors.{self.key}") or arm_problem(self.document, self.key) or problem
            )
        unused = "" if problem or levels is not None or self.text.hasFocus() else self.document.why_unused(self.key)
        if (state := (repr(levels), repr(value), problem, unused)) == self._shown:
            return
        self._shown = state
        self.setEnabled(not unused)
        self.setToolTip(f"This has no effect, since {unused}." if unused else self.setting.help)
        as_text = self.choice is None or levels is not None or value not in self.setting.choices
        self.text.display(levels_text(levels) if levels is not None else to_text(value), bool(problem))
        self.text.setReadOnly(isinstance(levels, dict))
        self.text.setVisible(as_text or self.text.hasFocus())
        self._unit.setText("factor" if levels is not None else self.setting.unit)
        show_text(self.error, problem)
        if self.choice is not None:
            self.choice.setVisible(self.text.isHidden())
        if isinstance(self.choice, QCheckBox):
            with QSignalBlocker(self.choice):
                self.choice.setChecked(value is True)
        elif self.choice is not None and not as_text:
            refill(self.choice, self.setting.choices, value)

    def _typed(self, text: str, gesture: object) -> None:
        if factor_levels(self.document, self.key) is not None:
            self.document.set(f"factors.{self.key}", to_list(text), gesture)
        elif get_origin(self.setting.types[0]) is dict:
            self.document.set(self.key, to_group(text), gesture)
        elif self.setting.types[0] is str:
            self.document.set(self.key, text or (None if self.setting.is_optional else ""), gesture)
        else:
            value = to_value(text, self._is_list, self._can_draw)
            self.document.set(self.key, "" if value is None and not self.setting.is_optional else value, gesture)

    def _chosen(self) -> None:
        assert isinstance(self.choice, QComboBox)
        self.document.set(self.key, self.choice.currentText())

    def _fill_menu(self) -> None:
        self.menu.clear()
        is_factor = factor_levels(self.document, self.key) is not None
        if is_factor:
            self.menu.addAction("Stop varying it", lambda: self.document.unset(f"factors.{self.key}"))
        elif self.key.partition(".")[0] in Arm.model_fields:
            self.menu.addAction("Vary it as a factor", self._vary)
        if self._can_draw and not (is_factor or self._is_list):
            self.menu.addAction("Draw it from a list", lambda: self._draw("one_of"))
            if not self.setting.choices:
                self.menu.addAction("Draw it from a range", lambda: self._draw("between"))
        reset = self.menu.addAction("Reset it", lambda: self.document.unset(self.key))
        reset.setEnabled(self.document.is_written(self.key))

    def _vary(self) -> None:
        make_factor(self.document, self.setting)
        self._invite(", " * (not self.setting.choices and bool(self.text.text())))

    def _draw(self, word: str) -> None:
        value = self.document.value(self.key)
        values = list(self.setting.choices) or (next(iter(value.values())) if is_draw(value) else [value, value])
        self.document.set(self.key, {word: values if word == "one_of" else [values[0], values[-1]]})
        self._invite("")

    def _invite(self, more: str) -> None:
        self.text.setText(self.text.text() + more)
        self.text.setFocus()


def levels_text(levels: Any) -> str:
    return ", ".join(named_levels(levels)) if isinstance(levels, dict) else to_text(levels)


def arm_problem(document: Document, key: str) -> str:
    """A level that is not valid shows only in the arm that has it."""
    problem = document.problems.get("factors", "")
    return problem[:1].upper() + problem[1:] if f"{key}:" in problem else ""
