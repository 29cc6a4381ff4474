"""The review of a task that labels voxels: its test cases, worst first, with their errors at any threshold."""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QSizePolicy, QWidget

from deepvct.app.forms.fields import TextEditor
from deepvct.app.forms.notation import to_value
from deepvct.app.helper import Helper
from deepvct.app.review.cases import Cases
from deepvct.app.review.charts import Charts
from deepvct.app.review.panels import Panels
from deepvct.app.review.reading import Choice, Results, Series, Shown
from deepvct.app.widgets import (
    Export,
    button,
    column,
    combo,
    label,
    refill,
    row,
    save_picture,
    splitter,
)
from deepvct.engine.analysis.counts import level_at
from deepvct.engine.report.tables import number
from deepvct.engine.tasks.catalogue import labelling_of

_NOTHING = "nothing"


class LabellingReview(QWidget):
    case_shown = Signal()

    def __init__(self, helper: Helper, *actions: QWidget) -> None:
        super().__init__()
        self._helper = helper
        self.results: Results
        self.threshold = 0.5
        self._choices: dict[str, Choice] = {}
        self._series: dict[Choice, Series] = {}
        self.cases, self.panels = Cases(), Panels()
        self._threshold = TextEditor(self._typed_threshold)
        self.charts = Charts(self._threshold, lambda: self.set_threshold(self._validated(self.chosen[0])), helper)
        self.model, self.other = combo([], self._choose, letters=16), combo([], self._choose, letters=16)
        self.title, self.warning = label("", "heading"), label("", "error", wrap=True)
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.largest = button(
            "Largest error", self._find_error, tip="Move the cursor to the largest false region. Key: E"
        )
        choosing = row(
            (self.title, 3),
            label("Model"),
            (self.model, 2),
            label("beside"),
            (self.other, 2),
            self.largest,
            *actions,
        )
        body = splitter("review", (self.cases, 295), (self.panels, 745), (self.charts, 310))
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
        self.results, self._series, self._choices = results, {}, results.choices()
        task = labelling_of(results.run.trial.task)
        refill(self.model, self._choices, "")
        refill(self.other, [_NOTHING, *self._choices], _NOTHING)
        headlines = (each for each in task.metrics if each.headline)
        self.cases.open(results.run, sorted(headlines, key=lambda each: each.name != task.rank_by))
        self.panels.begin(task)
        self.charts.setTabEnabled(0, bool(self._choices))
        self.charts.open(results)
        self._choose()

    def exports(self) -> Mapping[str, Export]:
        if not self.panels.shown:
            return {}
        arm, model, seed = self.chosen[0]
        return {
            f"{self.cases.current}.png": functools.partial(save_picture, self.panels.figure),
            "roc.png": self.charts.roc.export,
            "boxplots.png": self.charts.boxes.export,
            "cases.csv": functools.partial(
                self.cases.export, arm=arm, model=model, seed=seed, threshold=self.threshold
            ),
            "errors.png": self.charts.analysis.export,
            "summary.csv": self.charts.export_summary,
        }

    def set_threshold(self, threshold: float) -> None:
        self.threshold = threshold
        self.cases.update_values(self._measure())
        self.panels.set_thresholds(self._thresholds())

    @property
    def _folder(self) -> Path:
        return self.results.run.folder

    def _choose(self) -> None:
        self._helper.drop("case")
        if not self._choices:
            self.panels.caption.setText("These models give one number for a case, so there are no voxels to show.")
            self.charts.choose(*self.results.cases[["arm", "model"]].iloc[0])
            return
        self._series = {choice: held for choice, held in self._series.items() if choice in self.chosen}
        for place, choice in enumerate(self.chosen):
            if choice not in self._series:
                got = functools.partial(self._got_series, choice)
                self._helper.ask(
                    f"series {place}", "app.review.reading.series", self._folder, *choice, on_result=got, urgency=2
                )
                return
        models, first = list(self.results.run.trial.models), self.chosen[0]
        colours = [models.index(choice[1]) for choice in self.chosen]
        colours[1:] = [len(models) if colour == colours[0] else colour for colour in colours[1:]]
        names = (self.model.currentText(), self.other.currentText())
        self.charts.roc.draw(
            {
                name: (self._series[choice].curve, colour)
                for name, choice, colour in zip(names, self.chosen, colours, strict=False)
            }
        )
        self.charts.choose(*first[:2])
        self.threshold = self._validated(first)
        self.cases.fill(self._series[first].rows["case"].tolist(), self._measure())
        self._load_case()

    def _got_series(self, choice: Choice, series: Series) -> None:
        self._series[choice] = series
        self._choose()

    def _validated(self, choice: Choice) -> float:
        return self._series[choice].curve.threshold

    def _thresholds(self) -> list[float]:
        return [self.threshold, *(self._validated(choice) for choice in self.chosen[1:] if choice in self._series)]

    def _measure(self) -> Mapping[str, np.ndarray]:
        """Each case's metrics at the threshold, whose means are shown on the way."""
        spec, series = self.results.run.trial.task, self._series[self.chosen[0]]
        task = labelling_of(spec)
        values = task.measure(spec, series.counts, level_at(self.threshold))
        defined = {metric: values[metric.name][~np.isnan(values[metric.name])] for metric in task.metrics}
        shown = {
            m.title: v.mean() if len(v) else np.nan
            for m, v in defined.items()
            if m.headline or m.name in ("tpr", "tnr", "ppv")
        }
        level = level_at(self.threshold)
        figures = {
            "Pooled TPR, at the ring": series.curve.tpr[level],
            "Pooled FPR, at the ring": series.curve.fpr[level],
        }
        figures |= {f"{title}, mean": value for title, value in shown.items()}
        self.charts.show_figures({title: number(value) for title, value in figures.items()})
        is_validated = level == level_at(series.curve.threshold)
        origin = (
            "fixed on the validation cases"
            if is_validated
            else "moved by hand, to explore; the run's results stay as they are"
        )
        self.charts.state.setText(
            f"The curve pools all test voxels; a mean counts each case once. The threshold was {origin}."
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
        if not all(choice in self._series for choice in self.chosen):
            return
        fail = lambda message, _: self._show_case([], message)  # noqa: E731
        arguments = (self._folder, self.cases.current, *self.chosen)
        self._helper.drop("error")
        self._helper.ask(
            "case", "app.review.reading.case", *arguments, on_result=self._show_case, on_error=fail, urgency=1
        )

    def _show_case(self, shown: list[Shown], problem: str = "") -> None:
        names = [self.model.currentText(), self.other.currentText()][: len(shown)]
        self.panels.display(shown, self._thresholds(), names)
        self._write_caption(problem)
        self.case_shown.emit()

    def _write_caption(self, problem: str = "") -> None:
        if self._helper.is_waiting("case"):
            return
        rows = self._series[self.chosen[0]].rows
        drawn = [
            name for name in rows.columns if name == "file" or (name.startswith("phantom.") and name.count(".") == 1)
        ]
        found = rows[rows["case"] == self.cases.current]
        metadata = [
            f"{name.removeprefix('phantom.').replace('_', ' ')} {_short(value)}"
            for name in drawn
            for value in found[name]
        ]
        self.panels.caption.setText(
            problem or "  ·  ".join([self.cases.current, *metadata, f"threshold {self.threshold:.3g}"])
        )

    def _open_row(self, index: int) -> None:
        case = self.results.cases.loc[index]
        if self._choices:
            self.cases.choose(case["case"])
        if (choice := (case["arm"], case["model"], case["seed"])) in self._choices.values():
            self.model.setCurrentIndex(list(self._choices.values()).index(choice))
            self._choose()

    def _find_error(self) -> None:
        def go(point: np.ndarray | None) -> None:
            self.panels.probe.setText("This case has no errors.") if point is None else self.panels.link.move(point)

        if self.panels.shown:
            arguments = (self._folder, self.cases.current, self.chosen[0], self.threshold)
            self._helper.ask("error", "app.review.reading.largest_error", *arguments, on_result=go)


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
