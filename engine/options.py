"""The arguments and options that several commands share."""

import re
from typing import Annotated

import typer

from deepvct.engine.errors import InputError

Source = Annotated[str, typer.Argument(metavar="TRIAL", help="A trial file, or a template's name, such as density.")]
Scale = Annotated[str | None, typer.Option(help="For a template: demo (the default), desk or paper.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as cohort.test=20.")
]
Workers = Annotated[int | None, typer.Option(help="Processes that simulate. By default, what cores and memory allow.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers all see the folder.")
]
DeviceName = Annotated[str, typer.Option("--device", help="cpu, cuda, or auto for the GPU if it works.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
AllowCode = Annotated[bool, typer.Option("--allow-code", help="Consent to running the Python files that models name.")]
SpacingText = Annotated[
    str | None,
    typer.Option("--spacing-mm", help="For a file that does not state it: one number, or one for each axis."),
]


def parse_spacing(text: str | None) -> list[float] | None:
    if text and re.fullmatch(r"\s*\d+,\d+\s*", text):
        raise InputError(
            f"--spacing-mm is '{text}', which could be one number or two. "
            f"Write {text.replace(',', '.')} or {text.replace(',', 'x')}."
        )
    try:
        return [float(part) for part in text.lower().replace("x", " ").replace(",", " ").split()] if text else None
    except ValueError:
        raise InputError(f"--spacing-mm is '{text}', which is no number. Write it like 0.1, or 1,0.1,0.1.") from None
