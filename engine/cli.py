"""The ``deepvct`` command. Each one imports what it needs when it is called, so that help is instant."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import deepvct
from deepvct.engine import console, file_commands
from deepvct.engine.errors import DeepVctError, explain
from deepvct.engine.options import (
    AllowCode,
    Changes,
    DeviceName,
    Json,
    Scale,
    Scheduler,
    Source,
    SpacingText,
    Workers,
    parse_spacing,
)

app = typer.Typer(
    help="Virtual clinical trials of breast-imaging AI. Try: deepvct run density --out runs/density",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(deepvct.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def new(
    template: Annotated[str, typer.Argument(help="A template's name, such as density.")],
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    scale: Scale = None,
    as_json: Json = False,
) -> None:
    """Write a commented trial file to edit."""
    from deepvct.engine.trial.files import new_trial

    new_trial(template, file, scale or "demo")
    console.show_json({"file": str(file)}) if as_json else print(f"Wrote {file}.")


@app.command()
def plan(
    source: Source,
    scale: Scale = None,
    changes: Changes = None,
    workers: Workers = None,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Count a trial's arms and cases, and estimate its time, memory and disk."""
    trial = _load(source, scale, changes)
    from deepvct.engine import api

    planned = api.plan(trial, workers, device)
    console.show_json(dataclasses.asdict(planned)) if as_json else console.show_plan(planned)


@app.command()
def run(
    source: Source,
    out: Annotated[Path, typer.Option(help="A new or empty folder, or an earlier run's to go on with.")],
    scale: Scale = None,
    changes: Changes = None,
    workers: Workers = None,
    device: DeviceName = "auto",
    allow_code: AllowCode = False,
    scheduler: Scheduler = None,
    store: Annotated[
        Path | None, typer.Option(help="A folder of samples and models that several runs share. By default its own.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a trial, or resume it."""
    trial = _load(source, scale, changes)
    from deepvct.engine import api

    try:
        with console.progress_bars() as listener:
            api.run(trial, out, workers, device, listener, allow_code=allow_code, scheduler=scheduler, store=store)
    except api.FailedCases:
        console.show_run(api.open_run(out), as_json)
        raise
    console.show_run(api.open_run(out), as_json)


@app.command()
def generate(
    source: Source,
    out: Annotated[Path, typer.Option(help="A new or empty folder, or an earlier data set's to go on with.")],
    count: Annotated[int | None, typer.Option(help="How many patients. By default, the trial's cohort.test.")] = None,
    format: Annotated[str, typer.Option(help="png, dicom or nifti.")] = "png",
    phantoms: Annotated[bool, typer.Option("--phantoms", help="Write the label volumes too.")] = False,
    case: Annotated[list[str] | None, typer.Option(help="One patient, such as test-0007, in place of --count.")] = None,
    scale: Scale = None,
    changes: Changes = None,
    workers: Workers = None,
    device: DeviceName = "auto",
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Write patients' images as a clinic would show them, with their truth, or resume that."""
    trial = _load(source, scale, changes)
    from deepvct.engine.exchange import data_set

    with console.progress_bars() as listener:
        where = (workers, device, listener, scheduler)
        written = data_set.generate(trial, out, count, format, phantoms, case or (), *where)
    console.show(written, as_json)


@app.command()
def results(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")],
    metric: Annotated[str | None, typer.Option(help="A metric of its task; by default the main one.")] = None,
    by: Annotated[str | None, typer.Option(help="Split by this parameter of the cohort, and test by rank.")] = None,
    detect: Annotated[float | None, typer.Option(help="The difference to size a test cohort for.")] = None,
    as_json: Json = False,
) -> None:
    """Compare a run's models and arms in pairs, or split a metric by a parameter of the cohort."""
    from deepvct.engine.results.run import EDITED, Run

    run = Run(folder)
    if run.has_results and run.is_edited:
        print(EDITED, file=sys.stderr)
    console.show_results(run, run.metric(metric).name, by, detect, as_json)


@app.command()
def simulate(
    phantom: Annotated[Path, typer.Argument(help="A label volume.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    labels: Annotated[str, typer.Option(help="victre, or a CSV or YAML table of labels and their materials.")],
    system: Annotated[str, typer.Option(help="A preset's name, or a system file.")] = "hologic-dimensions",
    kvp: Annotated[float | None, typer.Option(help="By default, the system's for the thickness.")] = None,
    mas: Annotated[float | None, typer.Option(help="For the whole scan. By default, automatic control.")] = None,
    mgd_mgy: Annotated[float | None, typer.Option(help="A mean glandular dose to aim at, in place of --mas.")] = None,
    plane_spacing_mm: Annotated[float | None, typer.Option(help="By default, 1.")] = None,
    method: Annotated[str | None, typer.Option(help="fbp (the default), backprojection or iterative.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Any setting under system, exposure, physics or reconstruction."
        ),
    ] = None,
    spacing: SpacingText = None,
    breast: Annotated[str | None, typer.Option(help="In a patient's scan of both: left, right, or whole.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the noise.")] = 0,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Image one phantom file: its projections, its reconstruction and its dose."""
    from deepvct.engine.trial.files import make_scan_settings, parse_changes

    named = {"exposure.kvp": kvp, "exposure.mas": mas, "exposure.mgd_mgy": mgd_mgy, "reconstruction.method": method}
    named["reconstruction.plane_spacing_mm"] = plane_spacing_mm
    given = {key: value for key, value in named.items() if value is not None}
    arm = make_scan_settings({"system": system} | given | parse_changes(changes or []))
    from deepvct.engine import simulation

    with console.progress_bars() as listener:
        settings = (arm.exposure, arm.physics, arm.reconstruction)
        reading: Any = {"spacing_mm": parse_spacing(spacing), "breast": breast and breast.lower()}
        record = simulation.simulate(phantom, labels, arm.system, out, *settings, seed, device, listener, **reading)
    console.show(record, as_json)


for _command in file_commands.COMMANDS:
    app.command()(_command)


@app.command()
def quality(
    systems: Annotated[list[str] | None, typer.Argument(help="Up to four presets' names or system files.")] = None,
    out: Annotated[Path | None, typer.Option(help="An .html file for the report, or a new folder.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting under system, exposure or physics."),
    ] = None,
    height_mm: Annotated[float, typer.Option(help="Of the simulated edge above the support.")] = 0.0,
    kerma_ugy: Annotated[
        float | None, typer.Option(help="At the detector, in one flat field. In simulation it is 100 by default.")
    ] = None,
    edge: Annotated[list[Path] | None, typer.Option(help="Your own linear images of a slanted edge.")] = None,
    flat: Annotated[list[Path] | None, typer.Option(help="Your own linear flat fields, or a folder of them.")] = None,
    spacing: SpacingText = None,
    offset: Annotated[float, typer.Option(help="The value of your flat fields' pixels without x-rays.")] = 0.0,
    photons_per_ugy: Annotated[
        float | None, typer.Option(help="Of your beam, per mm². By default that of W/Rh at 28 kV with 2 mm of Al.")
    ] = None,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Measure MTF, noise, DQE, depth resolution, CNR, dose and CDMAM, of systems or of your own images."""
    from deepvct import resources
    from deepvct.engine.quality.suite import measure_quality
    from deepvct.engine.trial.files import parse_changes

    # An option takes one value, so the further images of '--flat A B C' arrive among the arguments.
    scanners, edges, flats = list[str](), list(edge or []), list(flat or [])
    for name in systems or []:
        is_system = name.lower() in resources.catalogue("systems") or name.lower().endswith((".yaml", ".yml"))
        if is_system or not (edge or flat):
            scanners.append(name)
        else:
            (flats if flat else edges).append(Path(name))
    with console.progress_bars() as listener:
        images = (edges, flats, parse_spacing(spacing), offset, photons_per_ugy)
        changed = parse_changes(changes or [])
        result = measure_quality(scanners, out, changed, height_mm, kerma_ugy, *images, device, listener)
    console.show_json(result) if as_json else console.show_quality(result)


@app.command()
def validate(
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--group", help="Only beam, dose, scatter, detector, quality, projector, anatomy, ct or statistics."
        ),
    ] = None,
    page: Annotated[Path | None, typer.Option("--out", help="Also write an HTML page, with plots.")] = None,
    device: DeviceName = "cpu",
    as_json: Json = False,
) -> None:
    """Check the physics and the statistics. Exits with 1 if a check fails."""
    from deepvct.engine.formats.files import require_new

    if page is not None:
        require_new(page)
    from deepvct.engine.kernels.device import choose_device
    from deepvct.engine.runner.stages import compile_once
    from deepvct.engine.validation import suite
    from deepvct.engine.validation.page import write_page

    with console.progress_bars() as listener:
        compile_once(choose_device(device), listener)
        checks = suite.validate(listener, choose_device(device), groups or ())
    console.show_checks(checks, as_json)
    if page is not None:
        write_page(checks, page)
    if not all(check.passed for check in checks):
        raise typer.Exit(1)


@app.command()
def bench(device: DeviceName = "auto", as_json: Json = False) -> None:
    """Time each stage of a full-size case; with itk-rtk installed, beside RTK."""
    from deepvct.engine.bench.suite import benchmark
    from deepvct.engine.kernels.device import choose_device

    with console.progress_bars() as listener:
        figures = benchmark(listener, choose_device(device))
    console.show(figures, as_json)


def _load(source: str, scale: str | None, changes: list[str] | None) -> Any:
    from deepvct.engine.trial.files import load_trial, parse_changes

    return load_trial(source, scale, parse_changes(changes or []))


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="deepvct")
    except (DeepVctError, MemoryError, OSError) as error:
        print(f"Error: {explain(error)[0]}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))


if __name__ == "__main__":
    main()
