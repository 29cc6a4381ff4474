"""What the window does with an image or a tool's form."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepvct.app import dialogs
from deepvct.app.files.tools import TOOLS, ToolForm
from deepvct.engine.trial.folder import Run

if TYPE_CHECKING:
    from deepvct.app.window import Window


def choose_image(window: "Window", is_folder: bool) -> None:
    title = "Open a folder of planes" if is_folder else "Open an image"
    if path := dialogs.folder(window, title) if is_folder else dialogs.file_to_open(window, title, "All files (*)"):
        open_image(window, path, may_import=False)


def open_image(window: "Window", path: Path, may_import: bool = True) -> None:
    """A volume of a few labels is taken for a phantom, if it ``may_import``."""

    def as_phantom(chosen: Path) -> None:
        window.go("Phantom").import_file(chosen)

    def show(opened: Any) -> None:
        from deepvct.app.files.viewer import ImageViewer

        window.statusBar().clearMessage()
        if may_import and opened.is_phantom:
            as_phantom(path)
            return
        viewer = ImageViewer(window, path, opened, window.helpers["reader"])
        viewer.wants_phantom.connect(as_phantom)
        viewer.wants_prediction.connect(lambda chosen: open_tool(window, "predict", image=chosen))
        viewer.show()

    window.statusBar().showMessage(f"Opening {path}…", 10_000)
    window.helpers["reader"].ask("image", "app.files.reading.open_image", path, on_result=show, urgency=2)


def open_acr(window: "Window", folder: Path) -> None:
    def show(found: dict[str, Any]) -> None:
        from deepvct.app.files.acr import AcrDesk

        AcrDesk(window, folder, found, window.helpers["reader"]).show()

    window.helpers["reader"].ask(
        "acr", "engine.formats.files.read_json", folder / "acr.json", on_result=show, urgency=2
    )


def open_tool(window: "Window", name: str, **known: object) -> None:
    """The run that is under review is offered wherever a run is asked for."""
    if results := window.page("Review").results:
        known = dict.fromkeys(("run", "folder", "model"), results.run.folder) | known
    form = ToolForm(window, TOOLS[name], known)
    form.submitted.connect(functools.partial(_start, window, name))
    form.show()


def _start(window: "Window", name: str, arguments: dict[str, Any]) -> None:
    if name == "add_model":
        code = [arguments["path"]] * arguments["path"].lower().endswith(".py")
        if not dialogs.consents(window, code := code + Run(arguments["folder"]).trial.code_files()):
            return
        arguments["allow_code"] = bool(code)
    window.add_job("tool", TOOLS[name].title, function=name, arguments=arguments)
