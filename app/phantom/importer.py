"""Giving a material to each label of a phantom file."""

from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QDialog, QHeaderView, QLineEdit, QTableWidget, QTableWidgetItem, QWidget

from deepvct.app import dialogs
from deepvct.app.forms.notation import to_list, to_text, to_value
from deepvct.app.subject import PhantomFile
from deepvct.app.widgets import button, column, combo, holder, label, row, show_text
from deepvct.engine.errors import InputError
from deepvct.engine.phantoms.label_tables import MATERIAL_NAMES, VICTRE, Label, load_labels, save_labels
from deepvct.engine.phantoms.patients import Breast
from deepvct.engine.spec import parse

_UNCHOSEN = "choose…"
_BREASTS: dict[str, Breast | None] = {
    "(it holds one)": None,
    "the left": "left",
    "the right": "right",
    "all, as it lies": "whole",
}
_MATERIAL, _TYPED = 2, {"gland": 3, "density_g_cm3": 4, "name": 5}
_HEADINGS = ("Label", "Voxels", "Material", "Gland share", "Density, g/cm³", "Name")


class Importer(QDialog):
    def __init__(
        self, parent: QWidget, path: Path, counts: Mapping[int, int], needs_spacing: bool, known: PhantomFile | None
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Labels of {path.name}")
        self._path, self._labels = path, list(counts)
        self.table = QTableWidget(len(counts), len(_HEADINGS))
        self.table.setHorizontalHeaderLabels(_HEADINGS)
        self.table.verticalHeader().hide()
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        for place, (number, voxels) in enumerate(counts.items()):
            for index, text in enumerate((str(number), f"{voxels:,}")):
                self.table.setItem(place, index, item := QTableWidgetItem(text))
                item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            self.table.setCellWidget(place, _MATERIAL, combo((_UNCHOSEN, *MATERIAL_NAMES), self._check))
        self._error, self.use = label("", "error", wrap=True), button("Use this phantom", self.accept, "primary")
        about = (
            "Air and paddles are taken away, and the breast is seated on the support. A mixture needs a gland share."
        )
        tables = [
            button("VICTRE's labels", lambda: self._fill(VICTRE), tip="Those of FDA's VICTRE phantoms"),
            button("Load table…", self._load),
            button("Save table…", self._save),
        ]
        buttons = row(*tables, None, button("Cancel", self.reject), self.use)
        self.spacing = QLineEdit(to_text(known and known.spacing_mm), placeholderText="One number, or z, y, x")
        self.spacing.textChanged.connect(lambda _: self._check())
        self._asking = holder(row(label("The file does not state its voxels' size. In mm:"), self.spacing))
        self._needs_spacing = needs_spacing
        self.breast = combo(tuple(_BREASTS), lambda: None)
        self.breast.setCurrentIndex(list(_BREASTS.values()).index(known.breast if known else None))
        side = row(label("If it is a patient's scan of both breasts, use"), self.breast, None)
        if not needs_spacing:
            self._asking.hide()
        self.setLayout(
            column(label(about, "quiet", wrap=True), self.table, self._asking, side, self._error, buttons, margin=12)
        )
        self.use.setDefault(True)
        self.resize(760, 520)
        usual = VICTRE if {1, 2, 29} <= set(counts) <= set(VICTRE) else {0: Label(material="air")}
        self._fill(dict(known.labels) if known else usual)
        self.table.itemChanged.connect(self._check)

    def chosen(self) -> PhantomFile:
        table = {}
        for place, number in enumerate(self._labels):
            if (material := self._material(place).currentText()) == _UNCHOSEN:
                raise InputError(f"The label {number} has no material yet. Choose one.")
            texts = {name: item.text() if (item := self.table.item(place, at)) else "" for name, at in _TYPED.items()}
            values = {
                name: (text or None) if name == "name" else to_value(text, False, False) for name, text in texts.items()
            }
            table[number] = parse(Label, {"material": material, **values}, f"Label {number}")
        spacing = to_list(self.spacing.text())
        is_valid = len(spacing) in (1, 3) and all(type(size_mm) in (int, float) and size_mm > 0 for size_mm in spacing)
        if self._needs_spacing and not is_valid:
            raise InputError("Give the voxels' size as one number above 0, or as three in the array's order.")
        return PhantomFile(
            self._path, tuple(table.items()), tuple(spacing) or None, _BREASTS[self.breast.currentText()]
        )

    def _material(self, place: int) -> QComboBox:
        box = self.table.cellWidget(place, _MATERIAL)
        assert isinstance(box, QComboBox)
        return box

    def _fill(self, table: Mapping[int, Label]) -> None:
        for place, number in enumerate(self._labels):
            if number in table:
                self._material(place).setCurrentText(table[number].material)
                for name, at in _TYPED.items():
                    self.table.setItem(place, at, QTableWidgetItem(to_text(getattr(table[number], name))))
        self._check()

    def _check(self) -> None:
        try:
            self.chosen()
        except InputError as error:
            show_text(self._error, str(error))
        else:
            show_text(self._error, "")
        self.use.setEnabled(not self._error.text())

    def _load(self) -> None:
        if path := dialogs.file_to_open(
            self, "Load a label table", "Label tables (*.csv *.tsv *.txt *.xlsx *.yaml *.yml)"
        ):
            self._fill(load_labels(path))

    def _save(self) -> None:
        table = dict(self.chosen().labels)
        if path := dialogs.file_to_save(self, "Save the label table", self._path.with_name("labels.csv")):
            save_labels(table, path)
