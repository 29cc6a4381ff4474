"""The measurements as one HTML file, with their plots inside it."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from deepvct.engine.formats.pages import write_html
from deepvct.engine.quality.measurements import Result, Setup, charts_of, table_of
from deepvct.engine.report.figures import draw_chart
from deepvct.engine.tasks.findings import Chart


def write_page(path: Path, results: Mapping[str, Result], setups: Mapping[str, Setup]) -> None:
    """Write named results side by side. ``setups`` says how those of simulated systems came about."""

    def figure(chart: Chart) -> Figure:
        drawn = Figure((5.0, 3.6), layout="constrained")
        draw_chart(drawn.subplots(), chart, list(results))
        return drawn

    changes = {
        name: {"system": setup.system.label}
        | {f"exposure.{key}": value for key, value in setup.exposure.model_dump(exclude_defaults=True).items()}
        | {f"physics.{key}": value for key, value in setup.physics.model_dump(exclude_defaults=True).items()}
        for name, setup in setups.items()
    }
    values = {"results": results, "setups": setups, "changes": changes, "table": table_of(results)}
    write_html(path, Path(__file__).with_name("page.html.j2"), charts=charts_of(results), figure=figure, **values)
