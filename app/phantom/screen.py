"""A phantom's settings, beside a preview that follows them."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QIcon, QShowEvent
from PySide6.QtWidgets import QGridLayout, QListWidget, QListWidgetItem, QSizePolicy

from deepvct.app import dialogs
from deepvct.app.document import Document
from deepvct.app.forms.form import PluginForm
from deepvct.app.helper import Helper
from deepvct.app.phantom.colours import tissue_colours
from deepvct.app.phantom.gallery import Gallery
from deepvct.app.phantom.importer import Importer
from deepvct.app.subject import PhantomFile
from deepvct.app.viewers.legends import swatch
from deepvct.app.viewers.link import Link, Picture, index_at, palette
from deepvct.app.viewers.slices import FROM_NIPPLE, FROM_SIDE, FROM_TUBE, SliceView
from deepvct.app.viewers.volumes import VolumeView
from deepvct.app.widgets import (
    Export,
    Screen,
    button,
    column,
    combo,
    holder,
    label,
    row,
    save_picture,
    scrolling,
    show_text,
    splitter,
)

_VOXELS_MM = (1.0, 0.3)
"""Of the first preview, and of the sharp one."""
_SOLID_MS = 400
_SLICES_ONLY = ("skin", "adipose", "ligament")
"""At first the 3D view leaves out the tissues of these roles, which would hide the rest."""
_PLACING = {"moves the cursor": None, "places a mass": "masses", "places a cluster": "calcifications"}
_HINT = "A list such as 0.1, 0.2 or a range such as 0.1 to 0.5 makes the cohort draw the value. ⋮ makes it a factor."
PHANTOM_FILES = "Label volumes (*.mhd *.mha *.nii *.nii.gz *.nrrd *.nhdr *.tif *.tiff *.npy *.npz *.dcm)"


class PhantomScreen(Screen):
    previewed = Signal()
    wants_imaging = Signal()
    wants_breast_images = Signal()

    def __init__(self, document: Document, helper: Helper, slow: Helper) -> None:
        """The sharp preview and the gallery go to ``slow``, so that they never hold up the answer to an edit."""
        super().__init__()
        self._document, self._helper, self._slow = document, helper, slow
        self.preview: dict[str, Any] = {}
        self._is_gallery_stale = False
        self._asked: tuple[Any, ...] = ()
        self._states: dict[str, Qt.CheckState] = {}
        self.link = Link(self)
        self.link.probed.connect(self._probe)
        self.link.clicked.connect(self._place)
        self.placing = combo(_PLACING, lambda: None, "What a click in a slice does. Undo takes a lesion away", 18)
        self.views = [SliceView(self.link, facing) for facing in (FROM_TUBE, FROM_SIDE, FROM_NIPPLE)]
        self.solid = VolumeView(self.link)
        # The 3D view is slow without a graphics card, so it follows once the slices have settled.
        self._solid_picture: Picture | None = None
        self._solid_pause = QTimer(self, singleShot=True, interval=_SOLID_MS)
        self._solid_pause.timeout.connect(lambda: self.solid.display(self._solid_picture))
        self.gallery = Gallery(document, slow)
        self.tissues = QListWidget()
        self.tissues.setFixedWidth(150)
        self.tissues.itemChanged.connect(self._tissue_toggled)
        self.metadata, self.probe, self.error = (
            label("Making the first preview…", "heading"),
            label("", "quiet"),
            label("", "error", wrap=True),
        )
        self.probe.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.error.hide()
        self._file_name = label("", wrap=True)
        actions = (
            button("Labels…", self._edit_labels),
            button("Image it…", self.wants_imaging.emit, tip="With the trial's system, exposure and reconstruction"),
            button("Close", lambda: document.set_subject(0)),
        )
        self._file = holder(row((self._file_name, 1), *actions, margin=6), "banner")
        self.image_button = button(
            "Image this breast", self.wants_breast_images.emit, tip="Its mammogram and its planes, at full resolution"
        )
        self.figure = holder(self._arrange())
        form = column(label(_HINT, "quiet", wrap=True), PluginForm(document, "phantom.kind"), None, margin=10)
        form.addWidget(button("Import a phantom file…", self.choose_file))
        previews = column(
            self._file,
            self.error,
            (self.figure, 1),
            row((self.probe, 1), self.image_button),
            label("Draws from the cohort", "heading"),
            self.gallery,
            margin=8,
        )
        self.setLayout(row(splitter("phantom", (scrolling(form, 330), 360), (holder(previews), 1000))))
        document.changed.connect(self._refresh)
        document.subject_changed.connect(self._refresh)

    def exports(self) -> Mapping[str, Export]:
        return {"phantom.png": functools.partial(save_picture, self.figure)}

    def choose_file(self) -> None:
        if path := dialogs.file_to_open(self, "Import a phantom", PHANTOM_FILES):
            self.import_file(path)

    def import_file(self, path: Path, known: PhantomFile | None = None) -> None:
        def ask_labels(contents: tuple[Mapping[int, int], bool]) -> None:
            importer = Importer(self, path, *contents, known)
            importer.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            importer.accepted.connect(lambda: self._document.set_subject(importer.chosen()))
            importer.open()

        self._helper.ask("labels", "app.previews.labels_in", path, on_result=ask_labels, urgency=2)

    def showEvent(self, event: QShowEvent) -> None:
        if not self._asked:
            self._helper.ask("compiled", "engine.kernels.warmup.is_compiled", on_result=self._say_compiling, urgency=3)
        self._refresh()

    def _arrange(self) -> Any:
        grid = QGridLayout()
        grid.setSpacing(3)
        grid.addWidget(self.views[0], 0, 0, 2, 1)
        grid.addWidget(self.views[1], 1, 1)
        grid.addWidget(self.views[2], 1, 2)
        grid.addWidget(self.solid, 0, 1, 1, 2)
        for index, stretch in enumerate((3, 3, 5)):
            grid.setColumnStretch(index, stretch)
        grid.setRowStretch(0, 3)
        grid.setRowStretch(1, 2)
        legend = column(
            label("Tissues", "heading"),
            self.tissues,
            label("A half tick shows it in the slices only.", "quiet", wrap=True),
        )
        return column(row(self.metadata, None, label("A click"), self.placing), (row((grid, 1), legend), 1))

    def _say_compiling(self, is_compiled: bool) -> None:
        if not is_compiled:
            self.metadata.setText("Compiling the kernels for this processor, once…")

    def _edit_labels(self) -> None:
        if isinstance(file := self._document.subject, PhantomFile):
            self.import_file(file.path, file)

    def _refresh(self) -> None:
        trial, subject = self._document.trial, self._document.subject
        if not self.isVisible() or (wanted := (trial.seed, trial.phantom, subject)) == self._asked:
            return
        if self._asked[:2] != wanted[:2]:
            self._is_gallery_stale = True
            self.gallery.drop()
        self._asked = wanted
        self._file.setVisible(isinstance(subject, PhantomFile))
        self.image_button.setVisible(isinstance(subject, int) and not trial.task.has_own_phantom)
        self.gallery.setCurrentRow(subject if isinstance(subject, int) else -1)
        if isinstance(subject, PhantomFile):
            self._file_name.setText(
                f"Showing {subject.path.name}. Previews use it; the trial's cohort is still the generated one."
            )
        self._ask(0)

    def _ask(self, stage: int) -> None:
        arguments = (self._document.trial, self._document.subject, _VOXELS_MM[stage])
        show, fail = functools.partial(self._show, stage), lambda message, _: show_text(self.error, message)
        self._slow.drop("phantom")
        (self._slow if stage else self._helper).ask(
            "phantom", "app.previews.phantom_preview", *arguments, on_result=show, on_error=fail, urgency=1 - stage
        )

    def _show(self, stage: int, preview: dict[str, Any]) -> None:
        if stage + 1 < len(_VOXELS_MM):
            self._ask(stage + 1)
        if self._is_gallery_stale:  # It waits for the first preview, which then has the cores to itself.
            self._is_gallery_stale = False
            self.gallery.refresh()
        if preview["tissues"] != self.preview.get("tissues"):
            self._list_tissues(preview["tissues"])
        self.preview, measures, grid = preview, preview["measures"], preview["labels"].grid
        self.metadata.setText(
            f"{measures['thickness_mm']:.1f} mm thick    {measures['breast_ml']:.0f} mL    "
            f"{measures['dense_share']:.1%} dense    {measures['gland_share']:.1%} gland"
        )
        self.metadata.setToolTip(
            "Dense: the share of the breast's volume that is dense tissue. Gland: the share that is gland."
        )
        self.error.hide()
        self.link.keep_inside(grid)
        self._paint(in_3d=stage == 0)
        self._probe(self.link.cursor)
        self.previewed.emit()

    def _list_tissues(self, tissues: list[Any]) -> None:
        self.tissues.clear()
        for (name, role, _), colour in list(zip(tissues, tissue_colours(tissues), strict=True))[1:]:
            item = QListWidgetItem(QIcon(swatch(colour or "black")), name)
            item.setFlags(Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsUserCheckable | Qt.ItemFlag.ItemIsUserTristate)
            item.setCheckState(
                self._states.get(
                    name, Qt.CheckState.PartiallyChecked if role in _SLICES_ONLY else Qt.CheckState.Checked
                )
            )
            self.tissues.addItem(item)

    def _tissue_toggled(self, item: QListWidgetItem) -> None:
        self._states[item.text()] = item.checkState()
        self._paint(in_3d=True)

    def _paint(self, in_3d: bool) -> None:
        colours = tissue_colours(self.preview["tissues"])[1:]
        states = [self.tissues.item(index).checkState().value for index in range(self.tissues.count())]

        def picture(least: Qt.CheckState) -> Picture:
            shown = [colour if state >= least.value else None for colour, state in zip(colours, states, strict=True)]
            return Picture(overlay=self.preview["labels"], colours=palette([None, *shown]))

        for view in self.views:
            view.display(picture(Qt.CheckState.PartiallyChecked))
        if in_3d:
            self._solid_picture = picture(Qt.CheckState.Checked)
            self._solid_pause.start()

    def _place(self, point: np.ndarray) -> None:
        if group := _PLACING[self.placing.currentText()]:
            positions_mm = self._document.value(f"phantom.{group}.at_mm")
            self._document.set(
                f"phantom.{group}.at_mm",
                [*(positions_mm if isinstance(positions_mm, list) else []), point[::-1].round(1).tolist()],
            )

    def _probe(self, point: np.ndarray) -> None:
        labels = self.preview["labels"]
        index = index_at(labels.grid, point)
        name, _, gland = self.preview["tissues"][labels.data[index] if index else 0]
        self.probe.setText(
            f"x {point[2]:.1f}, y {point[1]:.1f}, z {point[0]:.1f} mm:  {name}{f', {gland:.0%} gland' if gland else ''}"
            f"      Preview on {min(labels.grid.spacing_mm):.2g} mm voxels"
        )
