"""The menu bar."""

import functools

from PySide6.QtGui import QActionGroup, QKeySequence
from PySide6.QtWidgets import QApplication, QMenu, QMessageBox

from deepvct import __version__, resources
from deepvct.app import dialogs, memory
from deepvct.app.desktop import install_desktop_entry
from deepvct.app.files.tools import TOOLS
from deepvct.app.theme import THEME, THEMES
from deepvct.app.widgets import Export
from deepvct.app.window import Window
from deepvct.engine.trial.files import SCALES
from deepvct.engine.validation.checks import GROUP_NAMES

_KEYS = """In a slice: click to move the cursor; wheel or ↑ ↓ for the next slice; right drag for window and level; \
Ctrl + wheel to zoom; middle drag to pan; double click to fit.

On the Review screen: N and P for the next and previous case; O for the overlay; E for the largest error; F to flag.

Ctrl + 1 to 6 change the screen, and Ctrl + R runs the trial."""


def make_window() -> Window:
    """Return the main window with its menu bar."""
    _add_menus(window := Window())
    return window


def _add_menus(window: Window) -> None:
    bar, key, history = window.menuBar(), QKeySequence.StandardKey, window.document.history
    file = bar.addMenu("&File")
    new = file.addMenu("&New from a template")
    for name in resources.catalogue("templates"):
        for scale in SCALES:
            new.addAction(f"{name}, {scale}", functools.partial(window.open_template, name, scale, False))
    file.addAction("&Open a trial…", key.Open, window.choose_trial)
    file.addAction("Open a &run…", QKeySequence("Ctrl+Shift+O"), window.choose_run)
    file.addAction("Open an i&mage…", lambda: window.files.choose_image(False))
    file.addAction("Open a &folder of planes…", lambda: window.files.choose_image(True))
    file.addAction("&Import a phantom file…", lambda: window.go("Phantom").choose_file())
    file.addSeparator()
    file.addAction("&Save", key.Save, lambda: window.save())
    file.addAction("Save &as…", QKeySequence("Ctrl+Shift+S"), lambda: window.save(rename=True))
    exports = file.addMenu("&Export")
    exports.setObjectName("exports")
    exports.aboutToShow.connect(functools.partial(_list_exports, window, exports))
    file.addSeparator()
    file.addAction("&Quit", QKeySequence("Ctrl+Q"), window.close)

    edit = bar.addMenu("&Edit")
    undo, redo = history.createUndoAction(window), history.createRedoAction(window)
    undo.setShortcut(key.Undo)
    redo.setShortcuts([QKeySequence("Ctrl+Shift+Z"), QKeySequence("Ctrl+Y")])
    edit.addActions([undo, redo])
    edit.addSeparator()
    edit.addAction("Copy as &Python", QKeySequence("Ctrl+Shift+C"), functools.partial(_copy_python, window))

    view = bar.addMenu("&View")
    view.addActions(window.tabs.actions())
    view.addSeparator()
    themes = QActionGroup(window)
    for name in THEMES:
        action = themes.addAction(view.addAction(f"{name.capitalize()} theme", functools.partial(_set_theme, name)))
        action.setCheckable(True)
        action.setChecked(name == THEME.name)

    run = bar.addMenu("&Run")
    run.addAction("&Run the trial", QKeySequence("Ctrl+R"), window.run_trial)
    run.addAction("&Validate the physics", lambda: window.add_job("validate", "Validation"))
    groups = run.addMenu("Validate one &group")
    for name in GROUP_NAMES:
        groups.addAction(name, functools.partial(window.add_job, "validate", f"Validation of {name}", groups=[name]))
    run.addAction("&Benchmark", lambda: window.add_job("bench", "Benchmark"))

    tools = bar.addMenu("&Tools")
    for name, tool in TOOLS.items():
        tools.addAction(f"{tool.title}…", functools.partial(window.files.open_tool, name))

    about = bar.addMenu("&Help")
    about.addAction(
        "&Mouse and keys", key.HelpContents, lambda: QMessageBox.information(window, "Mouse and keys", _KEYS)
    )
    about.addAction(
        "Add to the applications menu", lambda: window.statusBar().showMessage(f"Wrote {install_desktop_entry()}")
    )
    text = f"DeepVCT {__version__}\nVirtual clinical trials of breast-imaging AI.\nApache License 2.0."
    about.addAction("&About", lambda: QMessageBox.about(window, "About DeepVCT", text))


def _list_exports(window: Window, menu: QMenu) -> None:
    menu.clear()
    for name, export in window.current.exports().items():
        menu.addAction(f"{name}…", functools.partial(_export, window, name, export))
    if menu.isEmpty():
        menu.addAction("This screen has no figures").setEnabled(False)


def _export(window: Window, name: str, export: Export) -> None:
    if path := dialogs.file_to_save(window, "Export", name):
        export(path)
        window.statusBar().showMessage(f"Wrote {path}")


def _copy_python(window: Window) -> None:
    QApplication.clipboard().setText(window.document.as_python())
    window.statusBar().showMessage("Copied a script that runs this trial.")


def _set_theme(name: str) -> None:
    THEME.apply(name)
    memory.settings().setValue("theme", name)
