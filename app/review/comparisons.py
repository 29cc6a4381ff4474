"""A run's answer and its statistics, as the report has them, for any metric."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from deepvct.app import dialogs
from deepvct.app.forms.fields import TextEditor
from deepvct.app.forms.notation import to_value
from deepvct.app.helper import Helper
from deepvct.app.review.reading import Results
from deepvct.app.widgets import TextTable, button, column, combo, label, refill, row, show_text
from deepvct.engine.report.tables import VERDICTS, Table

_PAIRS = "models and arms, in pairs"
_BY_RANK = "Means with 95% intervals. Below are the Mann-Whitney tests, with Holm's correction in each row."


class Comparisons(QDialog):
    def __init__(self, parent: QWidget, results: Results, helper: Helper) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(f"Comparisons: {results.run.trial.name}")
        self._results, self._helper = results, helper
        self._metrics = results.metrics
        self.measure, self.by = (
            combo([], self._ask, letters=14),
            combo([_PAIRS, *results.parameters], self._ask, letters=22),
        )
        refill(
            self.measure,
            [metric.title for metric in self._metrics],
            results.run.trial.task.metric(results.run.findings["rank_by"]).title,
        )
        self.detect = TextEditor(lambda text, gesture: self._ask())
        self.detect.setPlaceholderText("default")
        self.detect.setFixedWidth(80)
        self.tables, self._about = (TextTable(), TextTable()), label("", "quiet", wrap=True)
        choosing = row(
            label("Metric"), self.measure, label("Compare"), self.by, label("Difference to detect"), self.detect, None,
            button("Save as CSV…", self._save),
        )  # fmt: skip
        answer_label = label("\n".join(results.answer), wrap=True)
        self.setLayout(
            column(answer_label, choosing, *((table_view, 1) for table_view in self.tables), self._about, margin=12)
        )
        self.resize(1250, 680)
        self.finished.connect(lambda _: helper.drop("comparisons"))
        self._ask()

    @property
    def _asked(self) -> tuple[Path, str, str | None, float | None]:
        by, detect = self.by.currentText(), to_value(self.detect.text(), False, False)
        is_valid = isinstance(detect, int | float) and detect > 0
        self.detect.display(self.detect.text(), detect is not None and not is_valid)
        metric = self._metrics[self.measure.currentIndex()].name
        return self._results.run.folder, metric, None if by == _PAIRS else by, detect if is_valid else None

    def _ask(self) -> None:
        self._helper.ask("comparisons", "app.review.reading.statistics", *self._asked, on_result=self._show)

    def _show(self, tables: list[Table]) -> None:
        for view, table in zip(self.tables, tables, strict=False):
            view.display(*table)
        self.tables[1].setVisible(len(tables) > 1)
        self.detect.setEnabled(len(tables) == 1)
        show_text(self._about, _BY_RANK if len(tables) > 1 else VERDICTS)

    def _save(self) -> None:
        if path := dialogs.file_to_save(self, "Save the table", "comparisons.csv"):
            self._helper.ask("save", "app.review.reading.save_statistics", path, *self._asked, on_result=lambda _: None)
