"""Templates to begin from, and recent work to go back to."""

import functools
from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QHideEvent, QPixmap, QShowEvent
from PySide6.QtWidgets import QFrame, QGridLayout, QLabel, QListWidget, QListWidgetItem

from deepvct import resources
from deepvct.app import memory
from deepvct.app.helper import Helper
from deepvct.app.widgets import Screen, button, column, combo, holder, label, row, scrolling
from deepvct.engine.progress import duration
from deepvct.engine.trial.files import SCALES, load_trial

_PICTURE = QSize(420, 220)
_COLUMNS, _FIRST = 2, "density"
_STEPS = (
    "Design phantoms and a scanner, simulate a cohort, train models, and see where they fail against exact truth. "
    "Run a template as it is, or design from it on the Phantom, Acquisition and Trial screens."
)


class TemplateTile(QFrame):
    chosen = Signal(str, str, bool)
    """The template, its scale, and whether to run it at once."""

    def __init__(self, name: str, path: Path, helper: Helper) -> None:
        super().__init__()
        self.setProperty("kind", "card")
        self.setFixedWidth(_PICTURE.width() + 26)
        trial = load_trial(name)
        self._name, self._helper = name, helper
        picture = QLabel(
            alignment=Qt.AlignmentFlag.AlignCenter, scaledContents=True, pixmap=QPixmap(path.with_suffix(".png"))
        )
        picture.setFixedSize(_PICTURE)
        self.scale = combo(
            SCALES, self._show_time, "demo: a first look. desk: a result worth reading. paper: the study's size.", 5
        )
        self.time = label("", "quiet")
        self.design = button("Design", lambda: self.chosen.emit(name, self.scale.currentText(), False))
        self.run = button("Run", lambda: self.chosen.emit(name, self.scale.currentText(), True), "primary")
        parts = (picture, label(trial.name, "heading"), label(trial.question, wrap=True), None)
        self.setLayout(column(*parts, row(self.scale, self.time, None, self.design, self.run), margin=12))

    def showEvent(self, event: QShowEvent) -> None:
        if not self.time.text().startswith("about"):
            self._show_time()

    def hideEvent(self, event: QHideEvent) -> None:
        self._helper.drop(f"time of {self._name}")

    def _show_time(self) -> None:
        def show(seconds: float) -> None:
            self.time.setText(f"about {duration(seconds)}")

        self.time.setText("estimating…")
        asked = ("app.estimates.template_seconds", self._name, self.scale.currentText())
        self._helper.ask(f"time of {self._name}", *asked, on_result=show, urgency=-1)


class StartScreen(Screen):
    wants_template = Signal(str, str, bool)
    wants_path = Signal(object)
    wants_restore = Signal(object, object)
    wants_file, wants_folder = Signal(), Signal()

    def __init__(self, helper: Helper) -> None:
        super().__init__()
        paths = resources.catalogue("templates")
        self.cards = {name: TemplateTile(name, paths[name], helper) for name in dict.fromkeys([_FIRST, *paths])}
        grid = QGridLayout()
        for place, card in enumerate(self.cards.values()):
            card.chosen.connect(self.wants_template)
            grid.addWidget(card, *divmod(place, _COLUMNS))
        grid.setColumnStretch(_COLUMNS, 1)
        self.recent = QListWidget()
        self.recent.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.recent.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.recent.setSpacing(3)
        self.recent.itemClicked.connect(lambda item: self.wants_path.emit(Path(item.toolTip())))
        self.offers = [self._offer(path, content) for path, content in memory.left_behind("trial").items()]
        heading = (label("Virtual clinical trials of breast-imaging AI", "title"), label(_STEPS, "quiet", wrap=True))
        templates = column(*heading, *self.offers, label("Templates", "heading"), grid, None, margin=20)
        templates.setSpacing(12)
        opening = row(button("Open a trial…", self.wants_file.emit), button("Open a run…", self.wants_folder.emit))
        hint = label(
            "Or drop a trial file, a run folder, a phantom or an image anywhere on the window.", "quiet", wrap=True
        )
        side = holder(column(label("Recent", "heading"), self.recent, opening, hint, margin=20))
        side.setFixedWidth(380)
        self.setLayout(row((scrolling(templates), 1), side))

    def showEvent(self, event: QShowEvent) -> None:
        self.recent.clear()
        for path in memory.recent():
            self.recent.addItem(
                item := QListWidgetItem(f"{'Run' if path.is_dir() else 'Trial'}: {path.name}\n{path.parent}")
            )
            item.setToolTip(str(path))
        if not self.recent.count():
            self.recent.addItem(item := QListWidgetItem("Trials and runs that you open appear here."))
            item.setFlags(Qt.ItemFlag.NoItemFlags)

    def _offer(self, kept: Path, unsaved: Mapping[str, str]) -> QFrame:
        def settle(restore: bool) -> None:
            if restore:
                self.wants_restore.emit(unsaved, kept)
            else:
                kept.unlink(missing_ok=True)
            banner.setVisible(kept.exists())

        what = f"Changes to {Path(unsaved['path']).name} were" if unsaved["path"] else "A new trial was"
        choices = (
            button("Restore", functools.partial(settle, True), "primary"),
            button("Discard", functools.partial(settle, False)),
        )
        banner = holder(
            row((label(f"{what} not saved when DeepVCT last ended.", wrap=True), 1), *choices, margin=8), "banner"
        )
        return banner
