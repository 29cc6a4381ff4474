"""Make the parts of the manual that come from the program.

    python docs/generate.py                  writes settings.md
    python docs/generate.py --population     also makes the sheet of anatomical breasts
    xvfb-run -s "-screen 0 1920x1080x24" python docs/generate.py --pictures SCRATCH

The last also runs the density demo in the window, in SCRATCH, and takes the screenshots and the templates' pictures.
SCRATCH/plane-spacing and SCRATCH/dose-and-angle must hold finished runs of those templates. --studies SCRATCH takes the
pictures of the six other templates, from their finished runs in SCRATCH, and then of the Start screen.
--quality SCRATCH takes that of the Image quality tab.
"""

import argparse
import functools
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from deepvct import engine, resources
from deepvct.engine import registry
from deepvct.engine.presentation.spec import Presentation
from deepvct.engine.registry import kind_of
from deepvct.engine.spec import Spec
from deepvct.engine.trial.cohort import Cohort
from deepvct.engine.trial.settings import settings_of

DOCS = Path(__file__).parent
_SECTIONS = {"cohort": Cohort, "phantom": engine.PhantomSpec, "system": engine.System, "exposure": engine.Exposure}
_SECTIONS |= {"physics": engine.Physics, "reconstruction": engine.Reconstruction, "presentation": Presentation}
_STUDY_VIEWS = {"risk-map": (0, 1, 2), "lesion-roi": (0, 2), "lesion-ct": (0, 1), "detection": (0, 1)}
_STUDY_VIEWS |= {"acr": (0, 1), "acr-digital": (0, 1)}
_INTRODUCTION = """# Settings

Every key of a [trial file](trial.md). A preset replaces the defaults under `system`. `docs/generate.py` writes this
page from the program.
"""


def settings_page() -> str:
    lines = [_INTRODUCTION]
    groups = {"task": "tasks", "models.NAME": "models"}
    plugins = [(key, registry.load(group, kind)) for key, group in groups.items() for kind in registry.kinds(group)]
    sections = list(_SECTIONS.items())
    sections.insert(2, ("phantom", engine.AnatomicalSpec))
    for key, kind in (*sections, *plugins):
        lines += _tables(key, kind, "##")
    return "\n".join(lines)


def _tables(key: str, kind: type[Spec], level: str) -> Iterator[str]:
    named = f", with `kind: {kind_of(kind)}`" if "kind" in kind.model_fields else ""
    yield f"{level} `{key}`{named}\n"
    if kind.__dict__.get("__doc__"):
        yield " ".join(str(kind.__doc__).split()).replace("``", "`") + "\n"
    yield "| Key | Default | Values | Meaning |\n|---|---|---|---|"
    settings = settings_of(kind, key)
    for each in settings:
        if not each.groups:
            default = "required" if each.field.is_required() else json.dumps(each.field.default).replace('"', "")
            name, values = each.key.rpartition(".")[2], f"{each.limits} {each.unit}".strip()
            yield f"| `{name}` | {default} | {values} | {each.field.description} |"
    yield ""
    for each in settings:
        for group in each.groups:
            yield from _tables(each.key, group, "###")


def _new_window(state: Path) -> Any:
    os.environ["DEEPVCT_STATE"] = str(state)
    from deepvct.app.window import Window

    window = Window()
    window.setGeometry(0, 0, 1366, 768)
    window.show()
    return window


def _shoot(window: Any, name: str, part: Callable[[], Any] | None = None) -> None:
    from deepvct.app.benchmark import pause, wait_until

    for _ in range(2):
        pause(0.6)
        wait_until(lambda: window.is_built and all(helper.is_idle for helper in window.helpers.values()))
    window.statusBar().clearMessage()
    (part() if part else window).grab().save(str(DOCS / "pictures" / f"{name}.png"))


def take_study_pictures(scratch: Path) -> None:
    from matplotlib import style

    from deepvct.app.benchmark import wait_until
    from deepvct.engine.report.views import views_figure

    window = _new_window(scratch / "state")
    for template, places in _STUDY_VIEWS.items():
        window.open_path(scratch / template)
        review, run = window.page("Review"), engine.open_run(scratch / template)
        wait_until(lambda review=review, name=template: review.results and review.results.run.folder.name == name)
        review.page.cases.step(review.page.cases.table.model().rowCount() // 2)
        _shoot(window, template)
        views = run.views(review.page.cases.entry[0], run.cases["model"].iloc[0])
        with style.context("dark_background"):
            figure = views_figure([replace(views[k], planes=views[k].planes[-1:], notes=()) for k in places])
            figure.set_size_inches(5.2, 2.72)
            figure.savefig(resources.catalogue("templates")[template].with_suffix(".png"), dpi=130)
    window.close()
    _shoot(window := _new_window(scratch / "first start"), "start")
    window.close()


def take_quality_picture(scratch: Path) -> None:
    from deepvct.app.benchmark import wait_until

    window = _new_window(scratch / "state")
    window.document.set("system", "hologic-dimensions")
    screen = window.go("Acquisition")
    screen.quality.others[0].setCurrentText("siemens-inspiration")
    screen.tabs.setCurrentWidget(screen.quality)
    wait_until(lambda: screen.quality.is_complete)
    _shoot(window, "quality")
    window.close()


def take_pictures(scratch: Path) -> None:
    from deepvct.app.benchmark import wait_until
    from deepvct.app.review.comparisons import Comparisons

    window = _new_window(scratch / "state")
    shoot = functools.partial(_shoot, window)
    window.document.set_subject(3)
    for name in ("Phantom", "Acquisition"):
        window.go(name)
        shoot(name.lower())
    trial = window.go("Trial")
    trial.folder.setText("runs/dose")
    window.document.set("factors.exposure.mgd_mgy", [0.5, 2])
    window.document.set("factors.system.path.sweep_deg", [15, 30, 50])
    shoot("trial")
    window.document.history.setIndex(0)

    trial.folder.setText(str(scratch / "density"))
    window.run_trial()
    (job,) = window.queue.jobs
    wait_until(lambda: not window.queue.is_busy or any(len(each["loss"]) > 1500 for each in job.curves.values()))
    if window.queue.is_busy:
        window.page("Jobs").table.hideColumn(5)  # The folder, which is this machine's.
        window.page("Jobs").table.horizontalHeader().setStretchLastSection(True)
        job.log[0] = job.log[0].replace(str(scratch), "runs")
        shoot("jobs")
    wait_until(lambda: not window.queue.is_busy)
    review = window.go("Review").page
    wait_until(lambda: review.panels.shown)
    review.cases.step(review.cases.table.model().rowCount() // 2)
    shoot("review")
    _template_picture(review.panels.shown[0].error_map, review.threshold)
    review.charts.setCurrentIndex(1)
    for box, text in ((review.other, "threshold"), (review.panels.mode, "From the nipple")):
        box.setCurrentText(text)
        box.activated.emit(box.currentIndex())
    shoot("compare")
    for template in ("plane-spacing", "dose-and-angle"):
        _study_picture(engine.open_run(scratch / template), template)
    window.open_path(scratch / "dose-and-angle")
    wait_until(lambda: review.results.run.folder.name == "dose-and-angle")
    window.page("Review").compare()
    shoot("comparisons", lambda: window.findChild(Comparisons))
    window.close()


def _study_picture(run: Any, template: str) -> None:
    """From a finished run of a template with factors, its Dice in each arm."""
    from matplotlib import style

    from deepvct.engine.report.figures import arms_figure

    with style.context("dark_background"):
        figure = arms_figure(run, [run.metric("dice")], list(run.summary["arm"].unique()))
        figure.set_size_inches(7.2, 3.77)
        figure.savefig(resources.catalogue("templates")[template].with_suffix(".png"), dpi=117)


def _template_picture(review: Any, threshold: float) -> None:
    """The middle plane's errors, turned a quarter clockwise."""
    import numpy as np
    from matplotlib import colors, image

    from deepvct.engine.tasks.findings import OUTCOME_COLOURS, OUTCOMES

    middle = len(review.truth) // 2
    grey = colors.Normalize(*review.flattened[1], clip=True)(review.flattened[0].data[middle].T)
    found = review.outcomes(threshold)[middle].T
    shades = colors.to_rgba_array([OUTCOME_COLOURS.get(name, "none") for name in OUTCOMES])[found]
    mixed = grey[..., None] * (1 - 0.8 * shades[..., 3:]) + 0.8 * shades[..., :3] * shades[..., 3:]
    framed = np.pad(mixed, ((22, 22), (7, 7), (0, 0))).repeat(3, axis=0).repeat(3, axis=1)
    image.imsave(resources.catalogue("templates")["density"].with_suffix(".png"), framed)


def take_population_pictures() -> None:
    """Save a sheet of the first patients of the template population, and the template's own picture."""
    import numpy as np
    from PIL import Image

    def image_of(case: int, changes: dict[str, Any]) -> list[Any]:
        quick = {"factors": {}, "phantom.lesions_in": "each", "phantom.voxel_mm": 0.25}
        return engine.image_breast(engine.load_trial("population", changes=quick | changes), f"test-{case:04}")

    def fitted(plane: np.ndarray, size: tuple[int, int]) -> Image.Image:
        picture = Image.fromarray((plane[::-1] >> 4).astype(np.uint8))
        picture.thumbnail(size, Image.Resampling.LANCZOS)
        return picture

    sheet, tile = Image.new("L", (1800, 1860)), Image.new("L", (840, 440))
    for case, (row, view) in product(range(6), enumerate(("CC", "MLO"))):
        look = {"phantom.view": view, "presentation.look": "hologic" if case < 4 else "siemens"}
        plane = image_of(case, look | {"presentation.binning": 2})[0].volume.data[0]
        sheet.paste(fitted(plane, (300, 510)), (300 * case, 520 * row))
        if case in (1, 2):
            tile.paste(fitted(plane, (210, 420)), (210 * (2 * case - 2 + row), 10))
    lesions = {"phantom.masses": {"count": 5, "shape": "each", "radius_mm": 6, "density_ratio": 1.02, "apart_mm": 20}}
    lesions["phantom.calcifications"] = {"specks": 20, "speck_mm": 0.3, "radius_mm": 5, "variety": 0.8, "apart_mm": 14}
    tomosynthesis = lesions | {"system": "hologic-dimensions", "presentation.synthetic_2d": True}
    for place, view in enumerate(("MLO", "CC", "CC")):
        planes, synthetic = image_of(6 + place, tomosynthesis | {"phantom.view": view})
        for column, plane in enumerate((planes.volume.data[len(planes.volume.data) // 2], synthetic.volume.data[0])):
            sheet.paste(fitted(plane, (300, 510)), (300 * (2 * place + column), 1040))
    for column, mark in enumerate(planes.marks[:6]):
        z, y, x = mark.first + np.array(mark.mask.shape) // 2
        sheet.paste(
            fitted(np.pad(planes.volume.data[z], 145)[y : y + 290, x : x + 290], (290, 290)), (300 * column, 1565)
        )
    sheet.save(DOCS / "pictures" / "population.jpg", quality=88)
    tile.save(resources.catalogue("templates")["population"].with_suffix(".png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pictures", type=Path, metavar="SCRATCH")
    parser.add_argument("--studies", type=Path, metavar="SCRATCH")
    parser.add_argument("--quality", type=Path, metavar="SCRATCH")
    parser.add_argument("--population", action="store_true")
    asked = parser.parse_args()
    (DOCS / "settings.md").write_text(settings_page(), encoding="utf-8")
    if asked.population:
        take_population_pictures()
    if scratch := asked.pictures or asked.studies or asked.quality:
        os.environ["DEEPVCT_STATE"] = str(scratch.absolute() / "state")
        from deepvct.app.main import make_application

        application = make_application()
        take = take_pictures if asked.pictures else take_study_pictures if asked.studies else take_quality_picture
        take(scratch.absolute())
        application.quit()
