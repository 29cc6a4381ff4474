"""Messages, questions and the choice of files."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QFileDialog, QMessageBox, QWidget


def show_error(message: str, details: str = "") -> None:
    """Show an error without blocking, unless the same message is already showing."""
    if any(
        isinstance(widget, QMessageBox) and widget.isVisible() and widget.text() == message
        for widget in QApplication.topLevelWidgets()
    ):
        return
    parent = QApplication.activeWindow() or next((w for w in QApplication.topLevelWidgets() if w.isVisible()), None)
    box = _box(parent, QMessageBox.Icon.Warning, message)
    box.setDetailedText(details)
    box.addButton(QMessageBox.StandardButton.Close)
    copy = box.addButton("Copy details", QMessageBox.ButtonRole.ActionRole)
    copy.clicked.connect(lambda: QApplication.clipboard().setText(f"{message}\n\n{details}"))
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setModal(False)
    box.show()


def ask(parent: QWidget, question: str, answers: Sequence[str]) -> str | None:
    """Return the answer that was chosen, or None for Cancel."""
    box = _box(parent, QMessageBox.Icon.Question, question)
    buttons = {box.addButton(answer, QMessageBox.ButtonRole.AcceptRole): answer for answer in answers}
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.exec()
    box.deleteLater()
    return next((answer for button, answer in buttons.items() if button is box.clickedButton()), None)


def consents(parent: QWidget, files: Sequence[str]) -> bool:
    """Whether these Python files may run."""
    question = "This runs Python code, which can do all that you can on this computer:\n\n" + "\n".join(files)
    return not files or ask(parent, question, ["Run this code"]) is not None


def file_to_open(parent: QWidget, title: str, kinds: str) -> Path | None:
    return _path(QFileDialog.getOpenFileName(parent, title, "", f"{kinds};;All files (*)")[0])


def file_to_save(parent: QWidget, title: str, suggestion: str | Path) -> Path | None:
    """A name with no ending gets the suggestion's."""
    dialog = QFileDialog(parent, title, str(suggestion), f"*{Path(suggestion).suffix};;All files (*)")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(suggestion).suffix)
    return _path(dialog.selectedFiles()[0]) if dialog.exec() else None


def folder(parent: QWidget, title: str) -> Path | None:
    return _path(QFileDialog.getExistingDirectory(parent, title))


def _path(name: str) -> Path | None:
    return Path(name) if name else None


def _box(parent: QWidget | None, icon: QMessageBox.Icon, text: str) -> QMessageBox:
    box = QMessageBox(icon, "DeepVCT", text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    return box
