"""Open the DeepVCT window."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from deepvct.engine.errors import explain

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

_NO_DISPLAY = "There is no display, so the window cannot open. Without one, try: deepvct run density --out runs/density"


def make_application() -> "QApplication":
    if sys.platform == "linux" and os.environ.get("DISPLAY"):
        os.environ.setdefault("QT_QPA_PLATFORM", "xcb")  # Then Qt and VTK use the same kind of OpenGL context.
    os.environ["QT_API"] = "pyside6"
    from PySide6.QtCore import Qt
    from PySide6.QtGui import QIcon
    from PySide6.QtWidgets import QApplication

    from deepvct.app.desktop import ICON

    QApplication.setAttribute(Qt.ApplicationAttribute.AA_ShareOpenGLContexts)
    application = QApplication(["DeepVCT"])
    application.setStyle("Fusion")
    application.setWindowIcon(QIcon(str(ICON)))
    application.setDesktopFileName("deepvct")
    return application


def show_errors_in_the_window() -> None:
    """Qt hands an error in any action to this hook, and goes on."""
    from deepvct.app.dialogs import show_error

    sys.excepthook = lambda kind, error, trace: show_error(*explain(error))


def main() -> None:
    parser = argparse.ArgumentParser(prog="deepvct-app", description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a trial file, a run's folder, a phantom or an image")
    path = parser.parse_args().path
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        parser.exit(2, f"{_NO_DISPLAY}\n")
    try:
        application = make_application()
    except ImportError as error:
        parser.exit(2, f"The window cannot load ({error}). Start it with packaging/launch.py, which sets it up.\n")
    from PySide6.QtCore import QTimer

    from deepvct.app.menus import make_window

    show_errors_in_the_window()
    window = make_window()
    window.show()
    if path:
        QTimer.singleShot(0, window, lambda: window.open_path(path))
    sys.exit(application.exec())


if __name__ == "__main__":
    main()
