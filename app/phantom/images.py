"""The previewed breast's own mammogram and planes, at full resolution."""

import functools
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from deepvct.app.helper import Helper
from deepvct.app.viewers.link import Link, Picture, palette
from deepvct.app.viewers.slices import CONTROLS, SliceView
from deepvct.app.widgets import button, column, label, row, tick
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.tasks.findings import OUTCOME_COLOURS
from deepvct.engine.trial.files import load_trial, make_trial
from deepvct.engine.trial.idle import without_idle_settings
from deepvct.engine.trial.spec import Trial

_TITLES = {"mammography": "Mammogram", "tomosynthesis": "Planes", "CT": "CT"}


def trial_for(trial: Trial, scanner: str) -> Trial:
    """Return a data set of the trial's own phantoms, without its factors, on a scanner of one kind.

    If the trial's scanner is of another kind, the population's makes the mammogram, and the default one the planes.
    """
    population = load_trial("population")
    data = {"name": trial.name, "seed": trial.seed, "task": population.task.kind, "phantom": trial.phantom}
    data["presentation"] = {} if scanner == "CT" else trial.presentation.model_dump(exclude={"synthetic_2d"})
    if scanner_kind(trial.system) != scanner:
        return make_trial(
            data | (population.model_dump(mode="json", include={"system"}) if scanner == "mammography" else {})
        )
    own = without_idle_settings(trial).model_dump(
        mode="json", include={"system", "exposure", "physics", "reconstruction"}
    )
    for name in ("slab_mm", "planes", "pixels", *(() if scanner == "CT" else ("pixel_mm",))):
        del own["reconstruction"][name]
    return make_trial(data | own)


class BreastImages(QDialog):
    def __init__(self, parent: QWidget, trial: Trial, case: str, helper: Helper, save: Callable[..., None]) -> None:
        """``save`` opens the form of a data set, given its trial and the answers that are known."""
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(f"The images of {case}")
        self.views: dict[str, SliceView] = {}
        self.captions, self.save_buttons, panes = {}, {}, []
        for urgency, scanner in enumerate(["CT"] if trial.system.is_ct else ["mammography", "tomosynthesis"]):
            variant, title = trial_for(trial, scanner), _TITLES[scanner]
            self.views[scanner], self.captions[scanner] = SliceView(Link(self)), label("Imaging…", "quiet", wrap=True)
            self.views[scanner].outlines = True
            self.save_buttons[scanner] = button(
                "Save…",
                functools.partial(save, variant, cases=case),
                tip="As PNG, DICOM or NIfTI, and with the phantom",
            )
            heading = row(label(f"{title}, on {variant.system.name}", "heading"), None, self.save_buttons[scanner])
            panes.append((column(heading, (self.views[scanner], 1), self.captions[scanner]), 1))
            helper.ask(
                channel := f"image on {scanner}",
                "app.previews.breast_image",
                variant,
                case,
                on_result=functools.partial(self._show, scanner),
                on_error=lambda message, _, scanner=scanner: self.captions[scanner].setText(message),  # type: ignore[misc]
                urgency=3 - urgency,
            )
            self.finished.connect(lambda _, channel=channel: helper.drop(channel))
        self.outlined = tick("Outline the lesions", False)
        self.outlined.toggled.connect(self._outline)
        self._outline(False)
        hint = label(CONTROLS, "quiet", wrap=True)
        self.setLayout(column((row(*panes), 1), row(self.outlined, (hint, 1)), margin=10))
        self.resize(1180, 820)

    def _outline(self, is_shown: bool) -> None:
        for view in self.views.values():
            view.link.set_overlay(is_shown, True)

    def _show(self, scanner: str, image: dict[str, Any]) -> None:
        view, grey = self.views[scanner], image["grey"]
        view.link.window = image["window"]
        view.link.keep_inside(grey.grid)
        view.display(Picture(grey, image["lesions"], palette([None, OUTCOME_COLOURS["FP"]])))
        planes, rows, columns = grey.grid.shape
        stack = f"{planes} planes of " if planes > 1 else ""
        self.captions[scanner].setText(f"{stack}{rows} x {columns} pixels of {grey.grid.spacing_mm[1]:.3g} mm")
