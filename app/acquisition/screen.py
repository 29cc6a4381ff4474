"""The scanner's settings, its scene, and what it makes of the current phantom."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QTabWidget

from deepvct import resources
from deepvct.app import dialogs
from deepvct.app.acquisition.quality import QualityPanel
from deepvct.app.acquisition.sources import Sources
from deepvct.app.document import Document
from deepvct.app.forms.fields import problems_at
from deepvct.app.forms.form import Form, Section
from deepvct.app.helper import Helper
from deepvct.app.viewers.legends import Legend
from deepvct.app.viewers.link import Link, Picture
from deepvct.app.viewers.plots import Plot
from deepvct.app.viewers.scene import COLOURS, Scene
from deepvct.app.viewers.slices import SliceView
from deepvct.app.widgets import (
    Export,
    Part,
    Screen,
    button,
    column,
    combo,
    holder,
    label,
    refill,
    row,
    save_picture,
    scrolling,
    show_text,
    splitter,
    tick,
)
from deepvct.engine.errors import InputError
from deepvct.engine.imaging.spec import Exposure, Physics, System, load_system
from deepvct.engine.presentation.spec import Presentation
from deepvct.engine.trial.files import save_system

_SWEEP_MS, _SETTLE_MS = 180, 300
_GEOMETRY = ("source_height_mm", "support_height_mm", "paddle_tilt_deg", "path")
_LOOKS = {
    "Oblique": ((0.75, -0.55, 0.3), (0, 0, 1)),
    "From the nipple": ((1, 0, 0), (0, 0, 1)),
    "From the side": ((0, -1, 0), (0, 0, 1)),
    "From above": ((0, 0, 1), (0, 1, 0)),
}


class AcquisitionScreen(Screen):
    def __init__(self, document: Document, quick: Helper, slow: Helper) -> None:
        super().__init__()
        self._document, self._quick, self._slow = document, quick, slow
        self._asked: tuple[Any, ...] = ()
        self.preview: dict[str, Any] = {}
        self.scene, self.sources = Scene(), Sources(document)
        self.scene.dropped.connect(self.sources.move_source)
        self.scene.picked.connect(lambda view: self.sources.table.setCurrentCell(view, 0))
        self.sources.table.currentCellChanged.connect(lambda view, *_: self._pick(view))
        self._sweep, self._settle = QTimer(self, interval=_SWEEP_MS), QTimer(self, interval=_SETTLE_MS, singleShot=True)
        self._sweep.timeout.connect(lambda: self._show_view((self.scene.view + 1) % max(len(self.scene.sources), 1)))
        self._settle.timeout.connect(self._ask_scan)
        self.playing = tick("Play the sweep", True)
        self.playing.toggled.connect(self._play)
        self.quality, self.tabs = QualityPanel(document, slow), QTabWidget()
        self.tabs.addTab(splitter("acquisition preview", (self._middle(), 560), (self._results(), 450)), "Preview")
        self.tabs.addTab(self.quality, "Image quality")
        self.tabs.currentChanged.connect(self._refresh)
        self.tabs.currentChanged.connect(self._play)
        self.setLayout(row(splitter("acquisition and tabs", (self._settings(), 350), (self.tabs, 1010))))
        document.changed.connect(self._refresh)
        document.subject_changed.connect(self._refresh)

    def exports(self) -> Mapping[str, Export]:
        if self.quality.isVisible():
            return self.quality.exports()
        scene, images = (functools.partial(save_picture, widget) for widget in (self._figure, self._images))
        return {"scanner.png": scene, "spectrum.png": self.spectrum.export, "preview.png": images}

    def open_system(self, path: Path) -> None:
        self._document.set("system", load_system(path).model_dump(mode="json"))

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()
        self._play()

    def hideEvent(self, event: QHideEvent) -> None:
        self._sweep.stop()

    def _settings(self) -> Any:
        self.preset = combo(
            [], lambda: self._document.set("system", self.preset.currentText()), "Start again from a preset"
        )
        files = (
            button("Open…", self._choose_file, tip="Open a system file"),
            button("Save…", self._save, tip="Save as a system file"),
            button("Exposure table…", self._choose_table, tip="Read your unit's kVp, filter and mAs by thickness"),
        )
        parts: list[Part] = [
            row(label("System", "heading"), (self.preset, 1)),
            row(*files),
            Form(self._document, System, "system", only=_GEOMETRY),
            Section("Source positions", self.sources),
            Section("Exposure", Form(self._document, Exposure, "exposure")),
            Form(self._document, System, "system", without=("name", *_GEOMETRY)),
            Section("Physics", Form(self._document, Physics, "physics"), is_open=False),
            Section("Presentation", Form(self._document, Presentation, "presentation"), is_open=False),
        ]
        layout = column(*parts, None, margin=10)
        layout.setSpacing(4)
        return scrolling(layout, 320)

    def _middle(self) -> Any:
        self._look = combo(_LOOKS, lambda: self.scene.look(*_LOOKS[self._look.currentText()]), letters=12)
        self.remarks = label("", wrap=True)
        names = list(COLOURS)
        legends = (Legend({name: COLOURS[name] for name in part}) for part in (names[:4], names[4:]))
        self._figure = holder(column((self.scene, 1), *legends))
        return holder(column(row(self.playing, None, self._look), (self._figure, 1), self.remarks, margin=8))

    def _results(self) -> Any:
        self.spectrum = Plot("Energy, keV", "Share a keV")
        self.spectrum.setMaximumHeight(220)
        self.metadata, self.error = label("", wrap=True), label("", "error", wrap=True)
        self._status = label("", "quiet", wrap=True)
        self.projection, self.planes = SliceView(Link(self), counted="view"), SliceView(Link(self))
        views = (("Projection", self.projection), ("Reconstruction", self.planes))
        self._images = holder(row(*(column(label(title, "heading"), (view, 1)) for title, view in views)))
        self.error.hide()
        return holder(column((self.spectrum, 2), self.metadata, self.error, (self._images, 5), self._status, margin=8))

    def _choose_file(self) -> None:
        if path := dialogs.file_to_open(self, "Open a system", "System files (*.yaml *.yml)"):
            self.open_system(path)

    def _choose_table(self) -> None:
        from deepvct.engine.imaging.technique_table import read_technique_table

        if path := dialogs.file_to_open(self, "Open an exposure table", "Tables (*.csv *.tsv *.txt *.xlsx)"):
            self._document.set("system.aec.table", read_technique_table(path))

    def _save(self) -> None:
        if not self._document.is_parsed and (problem := problems_at(self._document, "system")):
            raise InputError(f"The system is not valid, so it was not saved. {problem}")
        if path := dialogs.file_to_save(self, "Save the system", "my-system.yaml"):
            save_system(self._document.trial.system, path, overwrite=True)  # The dialog has asked.

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        trial, subject = self._document.trial, self._document.subject
        name = trial.system.name + " (edited)" * bool(trial.system.changes)
        presets = list(resources.catalogue("systems"))
        refill(self.preset, presets if name in presets else [name, *presets], name)
        self.preset.model().item(0).setEnabled(name in presets)  # type: ignore[attr-defined]
        self.sources.refresh()
        wanted = (trial.seed, trial.phantom, subject, trial.system, trial.exposure, trial.physics, trial.reconstruction)
        if wanted != self._asked and not self.quality.isVisible():
            self._asked = wanted
            show = functools.partial(self._show_scene, trial.system)
            self._quick.ask(
                "scene", "app.previews.outline_preview", trial, subject, on_result=show, on_error=self._fail, urgency=1
            )
            self._slow.drop("scan")
            self._status.setText("Simulating a preview…")
            self._settle.start()

    def _show_scene(self, system: System, preview: dict[str, Any]) -> None:
        self.scene.display(system, preview["shares"])
        self.remarks.setText(" ".join(preview["remarks"]) or "The whole breast is in the beam in every view.")

    def _ask_scan(self) -> None:
        arguments = (self._document.trial, self._document.subject)
        self._slow.ask("scan", "app.previews.scan_preview", *arguments, on_result=self._show_scan, on_error=self._fail)

    def _show_scan(self, preview: dict[str, Any]) -> None:
        self.preview, exposure, projections = preview, preview["exposure"], preview["projections"]
        self.spectrum.draw_lines({"At the top of the breast": preview["spectrum"]}, filled=True)
        doses = (exposure[name] for name in ("mgd_mgy", "uniform_mgd_mgy", "standard_mgd_mgy"))
        glandular_dose, uniform, standard = (f"{dose:.2f} mGy" if dose else "undefined" for dose in doses)
        self.metadata.setText(
            f"{exposure['kvp']:g} kVp, {exposure['mas']:.1f} mAs ({exposure['control']})\n"
            f"HVL {exposure['hvl_mm_al']:.3f} mm Al, air kerma {exposure['air_kerma_mgy']:.2f} mGy\n"
            f"Glandular dose {glandular_dose}; if uniform, {uniform}; to the standard breast, {standard}"
        )
        high = float(projections.data[len(projections.data) // 2].max())
        self.projection.link.set_window(0.35 * high * (not self._document.trial.system.is_ct), high)
        self.projection.display(Picture(projections))
        self._show_view(self.scene.view)
        if planes := preview["planes"]:
            self.planes.link.keep_inside(planes.grid)
            self.planes.link.set_window(*preview["window"])
        self.planes.display(planes and Picture(planes))
        show_text(self.error, preview["remark"])
        self._status.setText("Previews are coarser than a run. Tomosynthesis planes have their background taken away.")

    def _fail(self, message: str, details: str) -> None:
        self.preview = {}
        show_text(self.error, message)
        for view in (self.projection, self.planes):
            view.display(None)
        self.spectrum.draw_lines({})
        self.metadata.clear()
        self._status.clear()

    def _play(self) -> None:
        self._sweep.start() if self.playing.isChecked() and self.scene.isVisible() else self._sweep.stop()

    def _pick(self, view: int) -> None:
        if view >= 0:
            self.playing.setChecked(False)
            self._show_view(view)

    def _show_view(self, view: int) -> None:
        self.scene.show_view(view)
        self.projection.link.move(np.array([view, 0, 0]))
