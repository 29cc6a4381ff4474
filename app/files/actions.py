"""What the window does with an image or a tool's form."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QMainWindow

from deepvct.app import dialogs
from deepvct.app.files.tools import TOOLS, ToolForm
from deepvct.app.helper import Helper
from deepvct.engine.results.run import Run
from deepvct.engine.trial.spec import Trial


@dataclass(frozen=True)
class FileActions:
    window: QMainWindow
    reader: Helper
    import_phantom: Callable[[Path], None]
    reviewed_run: Callable[[], Path | None]
    add_job: Callable[..., None]
    open_trial: Callable[[], Trial]

    def choose_image(self, is_folder: bool) -> None:
        if is_folder:
            path = dialogs.folder(self.window, "Open a folder of planes")
        else:
            path = dialogs.file_to_open(self.window, "Open an image", "All files (*)")
        if path:
            self.open_image(path, may_import=False)

    def open_image(self, path: Path, may_import: bool = True) -> None:
        """Show an image. A volume of a few labels is taken for a phantom, if it ``may_import``."""

        def show(opened: Any) -> None:
            from deepvct.app.files.viewer import ImageViewer

            self.window.statusBar().clearMessage()
            if may_import and opened.is_phantom:
                self.import_phantom(path)
                return
            viewer = ImageViewer(self.window, path, opened, self.reader)
            viewer.wants_phantom.connect(self.import_phantom)
            viewer.wants_prediction.connect(lambda chosen: self.open_tool("predict", image=chosen))
            viewer.show()

        self.window.statusBar().showMessage(f"Opening {path}…", 10_000)
        self.reader.ask("image", "app.files.reading.open_image", path, on_result=show, urgency=2)

    def open_acr(self, folder: Path) -> None:
        def show(results: dict[str, Any]) -> None:
            from deepvct.app.files.acr import AcrDesk

            AcrDesk(self.window, folder, results, self.reader).show()

        self.reader.ask("acr", "engine.formats.files.read_json", folder / "acr.json", on_result=show, urgency=2)

    def open_tool(self, name: str, trial: Trial | None = None, **known: object) -> None:
        """Show a tool's form. The run under review is offered where a run is asked for.

        A data set is made of ``trial``, or else of the one that is open.
        """
        given = {"trial": (trial or self.open_trial()).model_dump(mode="json")} if name == "generate" else {}
        if folder := self.reviewed_run():
            known = dict.fromkeys(("run", "folder", "model"), folder) | known
        form = ToolForm(self.window, TOOLS[name], known)
        form.submitted.connect(lambda answers: self._start(name, given | answers))
        form.show()

    def _start(self, name: str, arguments: dict[str, Any]) -> None:
        if name == "add_model":
            code = [arguments["path"]] * arguments["path"].lower().endswith(".py")
            if not dialogs.consents(self.window, code := code + Run(arguments["folder"]).trial.code_files()):
                return
            arguments["allow_code"] = bool(code)
        self.add_job("tool", TOOLS[name].title, function=name, arguments=arguments)
