"""Opening a run for review, and saying when its results are out of date."""

from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices, QShowEvent
from PySide6.QtWidgets import QStackedLayout, QWidget

from deepvct.app.document import Document
from deepvct.app.helper import Helper
from deepvct.app.review.comparisons import Comparisons
from deepvct.app.review.page import ReviewPage
from deepvct.app.review.reading import Results, stamp_of
from deepvct.app.widgets import Export, Screen, button, column, holder, label, row, show_text
from deepvct.engine.results.run import EDITED


class ReviewScreen(Screen):
    case_shown = Signal()
    wants_folder = Signal()
    wants_path = Signal(object)

    def __init__(self, document: Document, helper: Helper) -> None:
        super().__init__()
        self._document, self._helper = document, helper
        self.results: Results | None = None
        self.page = ReviewPage(helper, *self._actions())
        self._waiting = label("No run is open. Run a trial, or open a run's folder.", "quiet")
        opening = row(None, self._waiting, button("Open a run…", self.wants_folder.emit), None)
        self._pages = QStackedLayout(self)
        self._pages.addWidget(holder(column(None, opening, None)))
        self._pages.addWidget(self.page)
        self.page.case_shown.connect(self.case_shown)
        self.page.wants_image.connect(self.wants_path)

    def open(self, folder: Path) -> None:
        self._waiting.setText(f"Opening {folder}…")
        for channel in ("series 0", "series 1", "case", "error"):
            self._helper.drop(channel)
        self._helper.ask("results", "app.review.reading.results", folder.absolute(), on_result=self._opened, urgency=3)

    def flush(self) -> None:
        """Save a note that is still being typed."""
        self.page.cases.flush()

    def exports(self) -> Mapping[str, Export]:
        return self.page.exports()

    def compare(self) -> None:
        if self.results:
            Comparisons(self, self.results, self._helper).show()

    def showEvent(self, event: QShowEvent) -> None:
        self._check_date()

    def _actions(self) -> tuple[QWidget, QWidget]:
        def show_report() -> None:
            if self.results:
                QDesktopServices.openUrl(QUrl.fromLocalFile(self.results.run.folder / "report.html"))

        return button("Comparisons", self.compare), button("Report", show_report)

    def _opened(self, results: Results) -> None:
        self.results, run = results, results.run
        self._pages.setCurrentWidget(self.page)
        self.page.title.setText(f"{run.trial.name}  ·  {run.folder.name}  ·  ran on {run.record['device']}")
        self.page.title.setToolTip(str(run.folder))
        self.page.open(results)
        self._check_date()

    def _check_date(self) -> None:
        """Results never change; they are marked when the trial has moved on from them."""
        if self.results is None:
            return
        run = self.results.run
        if run.has_results and stamp_of(run.folder) != self.results.stamp:
            self.open(run.folder)
        failed = self.results.cases.dropna(subset="error")["case"].nunique()
        remarks = (
            [f"{failed} test cases failed, and are left out of the results; the report says why."] if failed else []
        )
        if run.is_edited:
            remarks.append(EDITED)
        if self._document.trial != run.trial:
            remarks.append("Out of date: the trial being edited differs from the one that gave these results.")
        show_text(self.page.warning, " ".join([*remarks, *run.findings["warnings"]]))
