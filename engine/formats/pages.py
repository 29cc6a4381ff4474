"""Self-contained HTML pages, in which images are embedded and users' text is escaped."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from deepvct import __version__
from deepvct.engine.formats.files import write_text


def write_html(path: Path, template: Path, **values: Any) -> None:
    """Render a Jinja template to ``path``. It may extend ``base.html.j2`` and embed a figure as ``figure | png``."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["png"] = _png
    write_text(path, environment.get_template(template.name).render(version=__version__, **values))


def as_png(figure: Any, dpi: int = 130) -> bytes:
    """Return a matplotlib figure as the bytes of a PNG file."""
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=dpi)
    return stream.getvalue()


def _png(figure: Any) -> str:
    return f"data:image/png;base64,{base64.b64encode(as_png(figure)).decode()}"
