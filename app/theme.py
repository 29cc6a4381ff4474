"""The light and the dark look."""

from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication


@dataclass(frozen=True)
class Colours:
    window: str
    base: str
    raised: str
    line: str
    text: str
    quiet: str
    accent: str
    error: str


THEMES = {
    "dark": Colours("#1f252b", "#161b20", "#2c343c", "#3b454f", "#e4e9ee", "#9aa6b1", "#2b8fd6", "#ff8a5c"),
    "light": Colours("#f1f3f5", "#ffffff", "#e4e8ec", "#c6cdd4", "#1d2329", "#5a646e", "#0072B2", "#b8400a"),
}
_STYLE = """
QLabel[kind="title"] {{ font-size: 22px; font-weight: 600; }}
QLabel[kind="heading"] {{ font-weight: 600; }}
QLabel[kind="quiet"] {{ color: {quiet}; }}
QLabel[kind="error"] {{ color: {error}; }}
QFrame[kind="banner"] {{ background: {raised}; border-left: 3px solid {accent}; }}
QFrame[kind="card"] {{ background: {base}; border: 1px solid {line}; border-radius: 8px; }}
QLineEdit[invalid="true"] {{ border: 1px solid {error}; border-radius: 2px; padding: 1px; }}
QPushButton[kind="primary"] {{ background: {accent}; color: white; border: none; border-radius: 4px;
    padding: 6px 16px; }}
QPushButton[kind="primary"]:disabled {{ background: {raised}; color: {quiet}; }}
QToolButton[kind="section"] {{ border: none; font-weight: 600; padding: 6px 0 2px 0; }}
QToolButton[kind="more"] {{ border: none; color: {quiet}; padding: 0 2px; }}
QToolButton[kind="more"]::menu-indicator {{ image: none; }}
QToolBar {{ background: {base}; border: none; border-bottom: 1px solid {line}; padding: 0 6px; spacing: 0; }}
QToolBar > QToolButton {{ border: none; border-bottom: 2px solid transparent; padding: 6px 14px; color: {quiet}; }}
QToolBar > QToolButton:checked {{ border-bottom: 2px solid {accent}; color: {text}; }}
QToolBar > QToolButton:hover {{ color: {text}; }}
"""


class Theme(QObject):
    changed = Signal()
    name = "dark"

    @property
    def colours(self) -> Colours:
        return THEMES[self.name]

    def apply(self, name: str) -> None:
        self.name = name if name in THEMES else "dark"
        colours, role = self.colours, QPalette.ColorRole
        palette = QPalette(QColor(colours.raised), QColor(colours.window))
        for roles, colour in (
            ((role.Base, role.ToolTipBase), colours.base),
            ((role.AlternateBase,), colours.window),
            ((role.WindowText, role.Text, role.ButtonText, role.ToolTipText), colours.text),
            ((role.PlaceholderText,), colours.quiet),
            ((role.Highlight, role.Link, role.Accent), colours.accent),
            ((role.HighlightedText,), "white"),
        ):
            for colour_role in roles:
                palette.setColor(colour_role, QColor(colour))
        for colour_role in (role.WindowText, role.Text, role.ButtonText):
            palette.setColor(QPalette.ColorGroup.Disabled, colour_role, QColor(colours.quiet))
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.setPalette(palette)
        application.setStyleSheet(_STYLE.format(**vars(colours)))
        self.changed.emit()


THEME = Theme()
