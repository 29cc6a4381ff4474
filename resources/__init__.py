"""Files that ship with the program: system presets, layouts of test phantoms, trial templates and icons."""

from pathlib import Path

FOLDER = Path(__file__).parent


def catalogue(kind: str) -> dict[str, Path]:
    """The YAML files of one kind, such as ``"systems"``, by name."""
    return {path.stem: path for path in sorted((FOLDER / kind).glob("*.yaml"))}
