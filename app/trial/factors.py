"""The factors, with their levels."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QCompleter, QWidget

from deepvct.app.document import Document
from deepvct.app.forms.fields import TextEditor, arm_problem, factor_levels, levels_text, make_factor, problems_at
from deepvct.app.forms.notation import to_list
from deepvct.app.widgets import clear, column, combo, label, refill, remover, row, show_text
from deepvct.engine.trial.usage import arm_settings

_SYSTEM = "system"


class Factors(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.rows: dict[str, Factor] = {}
        self.adder: QComboBox = combo([], self._add)
        self._offered: list[str] = []
        self.adder.setEditable(True)
        self.adder.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.adder.setCurrentIndex(-1)
        if (editor := self.adder.lineEdit()) and (completer := self.adder.completer()):
            editor.setPlaceholderText("Add a factor: choose any setting, or type part of its name")
            completer.setFilterMode(Qt.MatchFlag.MatchContains)
            completer.setCompletionMode(QCompleter.CompletionMode.PopupCompletion)
        self._list, self._error = column(), label("", "error", wrap=True)
        self.setLayout(column(self._list, self._error, self.adder))

    def refresh(self) -> None:
        offered = [_SYSTEM, *(key for key in arm_settings(self._document.trial) if key != "system.name")]
        if offered != self._offered:
            self._offered = offered
            refill(self.adder, offered, "")
            self.adder.setCurrentIndex(-1)
        factors = self._document.data.get("factors")
        keys = [str(key) for key in factors] if isinstance(factors, dict) else []
        if keys != list(self.rows):
            clear(self._list)
            self.rows = {key: Factor(self._document, key) for key in keys}
            for factor in self.rows.values():
                self._list.addWidget(factor)
        for factor in self.rows.values():
            factor.refresh()
        is_placed = any(arm_problem(self._document, key) for key in keys)
        show_text(self._error, "" if is_placed else self._document.problems.get("factors", ""))

    def _add(self) -> None:
        key = self.adder.currentText()
        self.adder.setCurrentIndex(-1)
        if key == _SYSTEM and key not in self.rows:
            self._document.set_factor(key, ["hologic-dimensions", "siemens-inspiration"])
        elif key in self._offered and key not in self.rows:
            make_factor(self._document, arm_settings(self._document.trial)[key])
        if key in self.rows:
            self.rows[key].levels.setFocus()
            self.rows[key].levels.selectAll()


class Factor(QWidget):
    def __init__(self, document: Document, key: str) -> None:
        super().__init__()
        self._document, self._key = document, key
        self.levels = TextEditor(lambda text, gesture: document.set(f"factors.{key}", to_list(text), gesture))
        self.levels.setPlaceholderText("Levels, such as 1, 2, 4")
        self.error, setting = label("", "error", wrap=True), arm_settings(document.trial).get(key)
        self.setToolTip(setting.help if setting else "")
        remove = remover(lambda: document.unset(f"factors.{key}"), "Remove this factor")
        self.setLayout(
            column(
                row(label(key), (self.levels, 1), label(setting.unit if setting else "", "quiet"), remove), self.error
            )
        )

    def refresh(self) -> None:
        levels = factor_levels(self._document, self._key)
        problem = problems_at(self._document, f"factors.{self._key}") or arm_problem(self._document, self._key)
        self.levels.display(levels_text(levels), bool(problem))
        self.levels.setReadOnly(isinstance(levels, dict))
        show_text(self.error, problem)
