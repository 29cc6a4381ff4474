"""A form for any part of the trial, built from its specification."""

from collections.abc import Collection
from typing import Any

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from deepvct.app.document import Document
from deepvct.app.forms.fields import Field
from deepvct.app.widgets import clear, column, combo, flat_button, label, refill, row, show_text
from deepvct.engine import registry
from deepvct.engine.errors import InputError
from deepvct.engine.registry import kind_of
from deepvct.engine.spec import Spec
from deepvct.engine.trial.keys import KIND_KEYS, is_within
from deepvct.engine.trial.settings import Setting, settings_of

_NONE = "none"


class Form(QWidget):
    """It follows the document while it can be seen."""

    def __init__(
        self,
        document: Document,
        kind: type[Spec],
        under: str,
        only: Collection[str] = (),
        without: Collection[str] = (),
    ) -> None:
        super().__init__()
        self._document, self._under = document, under
        keys = {setting.key.rpartition(".")[2]: setting for setting in settings_of(kind, under)}
        chosen = [keys[name] for name in only or keys if name not in without]
        self._parts = [Group(document, s) if s.groups else Field(document, s) for s in sorted(chosen, key=_is_group)]
        self._error = label("", "error", wrap=True)
        layout = column(self._error, *self._parts)
        layout.setSpacing(3)
        self.setLayout(layout)
        document.changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if self.isVisible():
            problem = self._document.problems.get(self._under, "") if self._under else ""
            show_text(self._error, problem[:1].upper() + problem[1:])
            for part in self._parts:
                part.refresh()


class PluginForm(QWidget):
    """The form of whichever generator or method the setting ``key`` names."""

    def __init__(self, document: Document, key: str) -> None:
        super().__init__()
        self._document, self._key, self._shown, self._contents = document, key, None, column()
        self.setLayout(self._contents)
        document.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        group, kind = KIND_KEYS[self._key], self._document.value(self._key)
        try:
            plugin = registry.load(group, kind)
        except InputError:  # The default kind's form shows that error.
            plugin = self._shown or registry.load(group, registry.DEFAULT_KINDS[group])
        if plugin is not self._shown:
            self._shown = plugin
            clear(self._contents)
            self._contents.addWidget(Form(self._document, plugin, self._key.partition(".")[0]))


def _is_group(setting: Setting) -> bool:
    return bool(setting.groups)


class Section(QWidget):
    """A heading that folds what is under it away."""

    def __init__(self, title: str, *contents: QWidget, is_open: bool = True, beside: QWidget | None = None) -> None:
        super().__init__()
        self.toggle = flat_button(title.replace("&", "&&"), "section")
        self.toggle.setCheckable(True)
        self.toggle.setChecked(is_open)
        self._title, self.body = self.toggle.text(), QWidget()
        self.contents = column(*contents)
        self.body.setLayout(self.contents)
        layout = column(row(self.toggle, None, *([beside] if beside else [])), self.body)
        layout.setSpacing(3)
        self.setLayout(layout)
        self.toggle.toggled.connect(self._fold)
        self._fold(is_open)

    def _fold(self, is_open: bool) -> None:
        self.toggle.setText(f"{'▾' if is_open else '▸'} {self._title}")
        self.body.setVisible(is_open)


class Group(Section):
    """Settings that belong together. Where there are several kinds of them, or may be none, that is a choice."""

    def __init__(self, document: Document, setting: Setting) -> None:
        self._kinds: dict[str, Any] = {"fitted" if setting.key.startswith("system") else "given": setting.groups[0]}
        """Each is a class, or the group of plug-ins in which that is to be found."""
        if issubclass(setting.groups[0], registry.Plugin):
            self._kinds = dict.fromkeys(registry.kinds(setting.groups[0].GROUP), setting.groups[0].GROUP)
        elif len(setting.groups) > 1:
            self._kinds = {kind_of(group): group for group in setting.groups}
        if setting.is_optional:
            self._kinds[_NONE] = None
        self.choice: QComboBox | None = combo(self._kinds, self._chosen, letters=6) if len(self._kinds) > 1 else None
        super().__init__(
            setting.title,
            is_open=setting.key.startswith("phantom") or len(self._kinds.keys() - {_NONE}) > 1,
            beside=self.choice,
        )
        self._document, self._key, self._shown = document, setting.key, ""
        self.setObjectName(setting.key)
        self.toggle.setToolTip(setting.help)
        self.refresh()

    def refresh(self) -> None:
        kind = self._document.value(f"{self._key}.kind")
        name = kind if isinstance(kind, str) and kind in self._kinds else next(iter(self._kinds))
        if _NONE in self._kinds and self._document.value(self._key) is None:
            name = _NONE
        if name != self._shown:
            self._shown = name
            clear(self.contents)
            if group := self._group(name):
                self.contents.addWidget(Form(self._document, group, self._key, without=("xyz_mm",)))
            if self.choice:
                refill(self.choice, self._kinds, name)
        if not self.toggle.isChecked() and any(is_within(key, self._key) for key in self._document.problems):
            self.toggle.setChecked(True)

    def _group(self, name: str) -> type[Spec] | None:
        return registry.load(group, name) if isinstance(group := self._kinds[name], str) else group

    def _chosen(self) -> None:
        assert self.choice is not None
        if (name := self.choice.currentText()) != self._shown:
            group = self._group(name)
            self._document.set(self._key, self._document.new_group(group) if group else None)
            self.toggle.setChecked(True)
