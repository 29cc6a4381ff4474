"""The review of any task: its test cases or lesions, worst first; their pictures; and the run's findings."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QPixmap, QShortcut
from PySide6.QtWidgets import QDialog, QLabel, QSizePolicy, QWidget

from deepvct.app.forms.fields import TextEditor
from deepvct.app.forms.notation import to_value
from deepvct.app.helper import Helper
from deepvct.app.review.cases import Cases
from deepvct.app.review.charts import Charts
from deepvct.app.review.panels import Panels
from deepvct.app.review.reading import Choice, Results, Shown
from deepvct.app.widgets import Export, button, column, combo, label, refill, row, save_picture, scrolling, splitter
from deepvct.engine.analysis.counts import level_at
from deepvct.engine.report.tables import number
from deepvct.engine.results.review import Series
from deepvct.engine.tasks.segmentation import RATES, SegmentationTask

_NOTHING = "nothing"


class ReviewPage(QWidget):
    """Another model, arm, class or threshold keeps the case, the cursor and the views."""

    case_shown = Signal()
    wants_image = Signal(object)

    def __init__(self, helper: Helper, *actions: QWidget) -> None:
        super().__init__()
        self._helper = helper
        self.results: Results
        self.threshold = 0.5
        self._choices: dict[str, Choice] = {}
        self._series: dict[tuple[Choice, int], Series] = {}
        self._listed: tuple[Choice, int] | None = None
        self.cases, self.panels = Cases(), Panels()
        self._threshold = TextEditor(self._typed_threshold)
        self.charts = Charts(self._threshold, lambda: self.set_threshold(self._validated()[0]), helper)
        self.model, self.other = combo([], self._choose, letters=16), combo([], self._choose, letters=16)
        self.classes = combo([], self._choose, "The class whose errors are shown", letters=7)
        self.title, self.warning = label("", "heading"), label("", "error", wrap=True)
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.largest = button(
            "Largest error", self._find_error, tip="Move the cursor to the largest false region. Key: E"
        )
        self._sheets = button("Figure…", lambda: self._ask("sheets", "sheet_pictures", on_result=self._show_sheets))
        self._viewer = button("Open in the viewer", self._open_image, tip="There a click segments a lesion")
        models = (label("Model"), (self.model, 2), label("beside"), (self.other, 2), self.classes)
        choosing = row((self.title, 3), *models, self.largest, self._viewer, self._sheets, *actions)
        body = splitter("review", (self.cases, 295), (self.panels, 725), (self.charts, 330))
        self.setLayout(column(choosing, self.warning, (body, 1), margin=8))
        self.cases.chosen.connect(lambda _: self._load_case())
        self.charts.roc.dragged.connect(self.set_threshold)
        self.charts.boxes.picked.connect(self._open_row)
        keys = {"O": self.panels.overlay.toggle, "E": self._find_error, "F": self.cases.flag.toggle}
        for key, action in (keys | {"N": lambda: self.cases.step(1), "P": lambda: self.cases.step(-1)}).items():
            QShortcut(QKeySequence(key), body, action, context=Qt.ShortcutContext.WindowShortcut)

    @property
    def chosen(self) -> list[Choice]:
        return [
            self._choices[box.currentText()] for box in (self.model, self.other) if box.currentText() in self._choices
        ]

    def open(self, results: Results) -> None:
        self.results, self._series, self._listed, self._choices = results, {}, None, results.choices()
        task = results.run.trial.task
        refill(self.model, self._choices, "")
        refill(self.other, [_NOTHING], _NOTHING)
        refill(self.classes, task.output.classes[1:], task.output.classes[-1])
        self.classes.setVisible(isinstance(task, SegmentationTask) and not task.output.is_binary)
        self.largest.setVisible(isinstance(task, SegmentationTask))
        self._sheets.setVisible(bool(results.run.findings["sheets"]))
        self._viewer.setVisible("seed point" in task.output.provides)
        self.cases.open(results.run)
        self.panels.begin(task)
        self.charts.open(results)
        self._choose()

    def exports(self) -> Mapping[str, Export]:
        if not self.panels.shown:
            return {}
        (arm, model, seed), has_curve = self.chosen[0], self._first.curve is not None
        constants: dict[str, Any] = {"arm": arm, "model": model, "seed": seed} | (
            {"threshold": self.threshold} if has_curve else {}
        )
        return {
            f"{self.cases.current.replace(' #', '-')}.png": functools.partial(save_picture, self.panels.figure),
            **({"roc.png": self.charts.roc.export} if has_curve else {}),
            "boxplots.png": self.charts.boxes.export,
            "cases.csv": functools.partial(self.cases.export, **constants),
            "chart.png": self.charts.analysis.export,
            "summary.csv": self.charts.export_summary,
        }

    def set_threshold(self, threshold: float) -> None:
        self.threshold = threshold
        self.cases.update_values(self._measure())
        self.panels.set_thresholds(self._thresholds())

    @property
    def _class(self) -> int:
        return max(self.classes.currentIndex(), 0)

    @property
    def _first(self) -> Series:
        assert self._listed is not None
        return self._series[self._listed]

    def _ask(self, channel: str, function: str, *arguments: object, **answers: Any) -> None:
        self._helper.ask(channel, f"app.review.reading.{function}", self.results.run.folder, *arguments, **answers)

    def _choose(self) -> None:
        self._helper.drop("case")
        target = self.results.targets.get(self.chosen[0][1])
        rivals = [name for name, choice in self._choices.items() if self.results.targets.get(choice[1]) == target]
        refill(self.other, [_NOTHING, *rivals], self.other.currentText())
        wanted = [(choice, self._class) for choice in self.chosen]
        self._series = {key: series for key, series in self._series.items() if key in (*wanted, self._listed)}
        for place, key in enumerate(wanted):
            if key not in self._series:
                self._ask(
                    f"series {place}", "series", *key, on_result=functools.partial(self._got_series, key), urgency=2
                )
                return
        is_new, self._listed = self._listed != wanted[0], wanted[0]
        colours = [self.results.models.index(choice[1]) for choice in self.chosen]
        colours[1:] = [len(self.results.models) if colour == colours[0] else colour for colour in colours[1:]]
        named = zip((self.model.currentText(), self.other.currentText()), wanted, colours, strict=False)
        curves = {name: (curve, colour) for name, key, colour in named if (curve := self._series[key].curve)}
        self.charts.choose(*self.chosen[0][:2], curves if self._first.curve else {})
        self.largest.setEnabled(self._first.curve is not None)
        self.threshold = self._validated()[0] if is_new else self.threshold
        self.cases.fill(self._first, self._measure())
        self._load_case()

    def _got_series(self, key: tuple[Choice, int], series: Series) -> None:
        self._series[key] = series
        self._choose()

    def _validated(self) -> list[float]:
        """Return the run's own threshold for each chosen model."""
        chosen = (self._series.get((choice, self._class)) for choice in self.chosen)
        return [series.curve.threshold if series and series.curve else 0.5 for series in chosen]

    def _thresholds(self) -> list[float]:
        return [self.threshold, *self._validated()[1:]]

    def _measure(self) -> Mapping[str, np.ndarray]:
        """Return each row's metrics at the threshold, and show their means."""
        task, series, level = self.results.run.trial.task, self._first, level_at(self.threshold)
        if not isinstance(task, SegmentationTask) or series.counts is None or series.curve is None:
            return series.values
        values = task.measure(series.counts, level)
        figures = {
            "Pooled TPR, at the ring": series.curve.tpr[level],
            "Pooled FPR, at the ring": series.curve.fpr[level],
        }
        for metric in (*series.metrics, *RATES):
            defined = values[metric.name][~np.isnan(values[metric.name])]
            figures[f"{metric.title}, mean"] = defined.mean() if len(defined) else np.nan
        self.charts.show_figures({title: number(value) for title, value in figures.items()})
        is_validated = level == level_at(series.curve.threshold)
        origin = (
            "is the run's own" if is_validated else "was moved by hand, to explore; the run's results stay as they are"
        )
        self.charts.state.setText(
            f"The curve pools the test voxels; a mean counts each row once. The threshold {origin}. {task.REVIEW_NOTE}"
        )
        self.charts.reset.setEnabled(not is_validated)
        self.charts.roc.show_threshold(self.threshold)
        self._threshold.display(f"{self.threshold:.3g}")
        self._write_caption()
        return values

    def _typed_threshold(self, text: str, gesture: object) -> None:
        value = to_value(text, False, False)
        if isinstance(value, int | float) and 0 < value < 1:
            self.set_threshold(value)
        else:
            self._threshold.display(text, is_invalid=True)

    def _load_case(self) -> None:
        if self._listed != (self.chosen[0], self._class):
            return
        self._helper.drop("error")
        arguments = (self.cases.entry, self._class, *self.chosen)
        self._ask(
            "case",
            "case",
            *arguments,
            on_result=self._show_case,
            on_error=lambda message, _: self._show_case([], message),
            urgency=1,
        )

    def _show_case(self, shown: list[Shown], problem: str = "") -> None:
        names = [self.model.currentText(), self.other.currentText()][: len(shown)]
        self.panels.display(shown, self._thresholds(), names, self.cases.entry)
        self._write_caption(problem)
        self.case_shown.emit()

    def _write_caption(self, problem: str = "") -> None:
        if self._helper.is_waiting("case"):
            return
        rows = self._first.rows[self._first.rows["case"] == self.cases.entry[0]].head(1)
        drawn = [name for name in rows if name == "file" or (name.startswith("phantom.") and name.count(".") == 1)]
        parts = [
            f"{name.removeprefix('phantom.').replace('_', ' ')} {_short(value)}"
            for name in drawn
            for value in rows[name]
        ]
        parts += [f"threshold {self.threshold:.3g}"] if self._first.curve else []
        self.panels.caption.setText(problem or "  ·  ".join([self.cases.current, *parts]))

    def _open_row(self, index: int) -> None:
        case = self.results.cases.loc[index]
        self.cases.choose(case["case"])
        self.model.setCurrentIndex(list(self._choices.values()).index((case["arm"], case["model"], case["seed"])))
        self._choose()

    def _find_error(self) -> None:
        def go(point: np.ndarray | None) -> None:
            self.panels.probe.setText("This case has no errors.") if point is None else self.panels.link.move(point)

        if self.panels.shown and self.panels.shown[0].error_map:
            self._ask(
                "error", "largest_error", self.cases.entry, self._class, self.chosen[0], self.threshold, on_result=go
            )

    def _open_image(self) -> None:
        self._ask("image", "sample_path", self.cases.entry[0], self.chosen[0][0], on_result=self.wants_image.emit)

    def _show_sheets(self, pictures: Sequence[tuple[str, bytes]]) -> None:
        dialog, parts = QDialog(self), []
        for title, data in pictures:
            (picture := QPixmap()).loadFromData(data)
            parts += [label(title, "heading"), QLabel(pixmap=picture)]
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setLayout(column(scrolling(column(*parts, margin=8))))
        dialog.resize(1180, 720)
        dialog.show()


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
