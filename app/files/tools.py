"""The commands on a lab's own files, each as a short form whose answers start a job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QDialog, QFormLayout, QLineEdit, QWidget

from deepvct.app import dialogs
from deepvct.app.forms.notation import to_list
from deepvct.app.widgets import button, column, combo, label, row, show_text
from deepvct.engine.errors import InputError


@dataclass(frozen=True)
class Question:
    argument: str
    title: str
    kind: Literal["path", "new file", "new folder", "text", "names", "count", "number", "numbers"] | tuple[str, ...]
    """A tuple holds its choices."""
    hint: str = ""
    """What leaving it empty means. A question with none must be answered."""


@dataclass(frozen=True)
class Tool:
    title: str
    about: str
    questions: tuple[Question, ...]


_SPACING = Question("spacing_mm", "Spacing, mm", "numbers", "as the file states; else one number, or z, y, x")
_LABEL = Question("label", "Label in the mask", "names", "the only one; else numbers, or segments' names")
_PATIENT = Question("patient", "Column of patients", "text", "patient, subject_id or the like; else its name, or none")
_NO_OR_YES = ("refuse", "go on, and mark the output")
_WITH_OR_BLIND = ("with it", "blind: none, and names that say nothing")
_WITHOUT_OR_WITH = ("leave them out", "write them too")
TOOLS = {
    "generate": Tool(
        "Make a data set",
        "The trial's patients as a clinic would show them, with their lesions' masks and boxes. "
        "The folder of an unfinished data set resumes it.",
        (
            Question("out", "Folder to write", "new folder"),
            Question("format", "Format", ("png", "dicom", "nifti")),
            Question("count", "Number of patients", "count", "the cohort's test cases"),
            Question("cases", "Or these patients", "names", "none; else such as test-0007"),
            Question("phantoms", "Label volumes", _WITHOUT_OR_WITH),
            Question("workers", "Workers", "count", "as cores and memory allow"),
            Question("scheduler", "Cluster", "text", "none; else a Dask scheduler's address"),
        ),
    ),
    "predict": Tool(
        "Apply a model to an image",
        "A trained model labels your image: its dense tissue, its risk map or its tumours.",
        (
            Question("model", "Model, or run", "path"),
            Question("image", "Image", "path"),
            Question("out", "Mask to write", "new file"),
            Question("probability", "Probability to write", "new file", "none"),
            Question("outline", "Breast outline", "path", "estimated"),
            _LABEL,
            _SPACING,
            Question("extrapolate", "If it is unlike the training cases", _NO_OR_YES),
        ),
    ),
    "reconstruct_files": Tool(
        "Reconstruct projections",
        "From DICOM, a stack or a folder of views, or a simulated scan's folder.",
        (
            Question("projections", "Projections", "path"),
            Question("out", "Volume to write", "new file"),
            Question("system", "System", "text", "from the headers; else a preset or a file"),
            Question("geometry", "Where they differ, use", ("headers", "system")),
            Question("focus", "Their focus", ("check", "choose", "ignore")),
            Question("thickness_mm", "Thickness, mm", "number", "from the headers"),
            Question("spacing_mm", "Pixel, mm", "number", "from the headers"),
            Question("values", "Values", ("auto", "counts", "line-integrals")),
            Question("flat", "Flat field", "path", "each view's air; else a file or a number"),
            Question("settings", "Settings", "text", "as simulate; else such as method=iterative pixel_mm=0.5"),
        ),
    ),
    "score": Tool(
        "Score masks",
        "Two files, or two folders whose files are paired by name.",
        (
            Question("truth", "Truth", "path"),
            Question("prediction", "Prediction", "path"),
            Question("versus", "Compare with", "path", "nothing"),
            Question("outline", "Score inside", "path", "everywhere"),
            _LABEL,
            Question("threshold", "Threshold", "number", "0.5"),
            Question("fn_weight", "Tversky's FN weight", "number", "0.88"),
            Question("table", "Table of cases", "path", "none"),
            Question("by", "Split Dice by", "text", "nothing; else a column of that table"),
            _PATIENT,
        ),
    ),
    "roc": Tool(
        "ROC analysis of a table",
        "AUCs with DeLong's intervals and paired tests, from a CSV or .xlsx file with a row for each case.",
        (
            Question("table", "Table", "path"),
            Question("truth", "Column of classes", "text"),
            Question("scores", "Columns of scores", "names"),
            Question("positive", "Positive class", "text", "1, yes or the like"),
            _PATIENT,
        ),
    ),
    "features": Tool(
        "Describe a lesion",
        "Its 23 features, from an image and a mask. To segment one, open the image and click on it.",
        (Question("image", "Image", "path"), Question("mask", "Mask", "path"), _LABEL, _SPACING),
    ),
    "acr": Tool(
        "Score ACR phantom images",
        "Each passes, fails, or waits for a reader. Open the results again by opening their folder.",
        (
            Question("images", "Image, or folder", "path"),
            Question("model", "Run of acr or acr-digital", "path"),
            Question("out", "Folder to write", "new folder"),
            Question("scores", "Readers' scores", "path", "none"),
        ),
    ),
    "measure_quality": Tool(
        "Measure your detector",
        "Its MTF, noise power and DQE, from your own linear images, perhaps beside simulated systems.",
        (
            Question("edge", "Edge, or a folder of them", "path", "none"),
            Question("flats", "Flat field, or a folder of them", "path", "none"),
            Question("kerma_ugy", "Their air kerma, µGy", "number", "unknown, which gives no DQE"),
            Question("offset", "Their value without x-rays", "number", "0"),
            Question("photons_per_ugy", "Photons per mm² and µGy", "number", "as W/Rh at 28 kV with 2 mm of Al"),
            _SPACING,
            Question("systems", "Beside", "names", "none; else presets or system files"),
            Question("out", "Folder to write", "new folder"),
        ),
    ),
    "add_model": Tool(
        "Add your own model to a run",
        "A folder of masks, a table of scores or densities, an ONNX file, a Python file or a trained model's folder. "
        "The run's earlier results move to its history.",
        (
            Question("folder", "Run", "path"),
            Question("path", "Model", "path"),
            Question("name", "Name", "text", "its own"),
            Question("target", "In a detection run, its target", "text", "the first; else mass or calcifications"),
            _LABEL,
        ),
    ),
    "export": Tool(
        "Export cases",
        "A run's images, with their truth or blind, or a simulated scan's folder, for other programs.",
        (
            Question("run", "Run", "path"),
            Question("format", "Format", ("nifti", "dicom", "tiff", "nnunet")),
            Question("out", "Folder to write", "new folder"),
            Question("cases", "Cases or splits", "names", "all; else such as test, train-0003"),
            Question("arm", "Arm", "text", "each"),
            Question("resolution", "Resolution", ("training", "full")),
            Question("blind", "Truth", _WITH_OR_BLIND),
        ),
    ),
}
"""By the name of the engine's function."""


class ToolForm(QDialog):
    submitted = Signal(dict)

    def __init__(self, parent: QWidget, tool: Tool, known: Mapping[str, object]) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(tool.title)
        self._tool, self.error, form = tool, label("", "error", wrap=True), QFormLayout()
        self.editors: dict[str, QLineEdit | QComboBox] = {}
        for question in tool.questions:
            if isinstance(question.kind, tuple):
                self.editors[question.argument] = box = combo(question.kind, lambda: None)
                form.addRow(question.title, box)
                continue
            line = QLineEdit(str(known.get(question.argument, "")), placeholderText=question.hint)
            self.editors[question.argument] = line
            form.addRow(question.title, row((line, 1), *self._choosers(question, line)))
        self.error.hide()
        start = button("Start", self._start, "primary")
        actions = row(None, button("Cancel", self.reject), start)
        self.setLayout(column(label(tool.about, "quiet", wrap=True), form, self.error, None, actions, margin=14))
        start.setDefault(True)
        self.resize(680, 0)

    def _choosers(self, question: Question, line: QLineEdit) -> list[QWidget]:
        def chooser(text: str, choose: Callable[[], Path | None]) -> QWidget:
            return button(text, lambda: line.setText(str(choose() or line.text())))

        folder = ("Folder…", lambda: dialogs.folder(self, question.title))
        offers = {
            "path": [("File…", lambda: dialogs.file_to_open(self, question.title, "All files (*)")), folder],
            "new file": [("File…", lambda: dialogs.file_to_save(self, question.title, f"{question.argument}.nii"))],
            "new folder": [folder],
        }
        return [chooser(*offer) for offer in offers.get(str(question.kind), [])]

    def _start(self) -> None:
        try:
            answers = {
                question.argument: _answer(question, self.editors[question.argument])
                for question in self._tool.questions
            }
        except InputError as error:
            show_text(self.error, str(error))
            return
        self.submitted.emit({name: value for name, value in answers.items() if value is not None})
        self.accept()


def _answer(question: Question, editor: QLineEdit | QComboBox) -> Any:
    text = editor.currentText() if isinstance(editor, QComboBox) else editor.text().strip()
    if not text:
        if not question.hint:
            raise InputError(f"'{question.title}' is empty. Fill it in.")
        return None
    if question.kind == "count":
        if not text.isdecimal():
            raise InputError(f"'{question.title}' is '{text}', which is no whole number. Write it like 20.")
        return int(text)
    if question.kind in ("number", "numbers"):
        values = to_list(text)
        if not all(type(number) in (int, float) for number in values) or (
            question.kind == "number" and len(values) != 1
        ):
            raise InputError(f"'{question.title}' is '{text}', which is no number. Write it like 0.5.")
        return values[0] if question.kind == "number" else values
    if question.kind in (_NO_OR_YES, _WITH_OR_BLIND, _WITHOUT_OR_WITH):
        return text == question.kind[1]
    if question.kind == "names":
        return [name.strip() for name in text.split(",") if name.strip()]
    return str(Path(text).expanduser()) if question.kind in ("path", "new file", "new folder") else text
