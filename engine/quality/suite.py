"""All the measurements of image quality, for several systems and for the user's own images."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import require_empty, require_new, write_json
from deepvct.engine.formats.images import Spacing
from deepvct.engine.imaging.spec import System, load_system
from deepvct.engine.kernels.device import CPU, Device, choose_device
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.quality.bead import measure_bead
from deepvct.engine.quality.cdmam import measure_cdmam
from deepvct.engine.quality.detector import measure_detector
from deepvct.engine.quality.measurements import MAX_SYSTEMS, OWN_IMAGES, STEPS, Conditions, Measurement, Setup
from deepvct.engine.quality.own_images import measure_images
from deepvct.engine.quality.pmma import measure_pmma
from deepvct.engine.runner.stages import compile_once
from deepvct.engine.spec import parse
from deepvct.engine.trial.files import make_scan_settings
from deepvct.engine.trial.idle import check_scan_settings

_MEASURES: dict[str, Callable[..., Measurement]] = {
    "detector": measure_detector,
    "bead": measure_bead,
    "cdmam": measure_cdmam,
}
_NOT_FOR_TEST_OBJECTS = ("exposure.dose_to", "exposure.patient_motion_mm", "system.paddle_tilt_deg")

Paths = str | Path | Sequence[str | Path]


def measure_step(step: str | int, setup: Setup, device: Device = CPU) -> Measurement:
    """Make one of `STEPS`. Each takes a few seconds at most."""
    measure = _MEASURES[step] if isinstance(step, str) else functools.partial(measure_pmma, pmma_mm=step)
    return measure(setup, device=device)


def measure_quality(
    systems: str | Path | System | Sequence[str | Path | System] = (),
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    height_mm: float = 0.0,
    kerma_ugy: float | None = None,
    edge: Paths = (),
    flats: Paths = (),
    spacing_mm: Spacing = None,
    offset: float = 0.0,
    photons_per_ugy: float | None = None,
    device: str = "auto",
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Measure the image quality of simulated scanners, of a real detector, or of both side by side.

    Parameters
    ----------
    systems
        Up to four presets' names, system files or `System` objects.
    out
        An .html file for the report, or a new folder for report.html and quality.json.
    settings
        Changes to every system by their dotted keys, under ``system``, ``exposure`` and ``physics``.
    height_mm
        The height of the simulated edge above the support.
    kerma_ugy
        The air kerma at the detector in each flat field. Simulated ones have 100 by default. Yours have no DQE without.
    edge, flats
        Your own images of slanted edges and of flat fields, or folders of them, with values that are linear in
        the dose.
    spacing_mm
        The size of their pixels, as for `read_image`.
    offset
        Their value without x-rays.
    photons_per_ugy
        The photons per mm² and µGy of their beam. By default it is W/Rh at 28 kV with 2 mm of aluminium.
    device, listener
        As for `run`.

    Returns
    -------
    dict
        Under ``systems``, each system's figures by its name, such as ``mtf50_per_mm``, ``dqe_peak``, ``depth_fwhm_mm``
        and ``mgd_mgy``, with its ``curves`` and ``remarks``. Those of your own images stand at the top level. A figure
        that does not apply is None. ``report`` is the report's path, if one was written.

    Raises
    ------
    InputError
        If a setting is invalid or has no effect, or an image cannot be measured.
    """
    systems = [systems] if isinstance(systems, str | Path | System) else list(systems)
    edge_paths, flat_paths = (
        [Path(path) for path in ([given] if isinstance(given, str | Path) else given or ())] for given in (edge, flats)
    )
    _check_request(len(systems), bool(settings or height_mm), bool(edge), bool(flat_paths), spacing_mm, offset)
    if photons_per_ugy is not None and not (edge and flat_paths and kerma_ugy and 0 < photons_per_ugy < 1e6):
        raise InputError(
            "The photons per µGy are a number above 0, for a DQE from an edge, flat fields and their kerma."
        )
    conditions = parse(Conditions, {"height_mm": height_mm} | ({} if kerma_ugy is None else {"kerma_ugy": kerma_ugy}))
    setups = _named([_setup(system, settings or {}, conditions) for system in systems])
    page = None if out is None else _report_path(Path(out))
    own = {}
    if edge or flat_paths:
        images = (edge_paths, flat_paths, spacing_mm, kerma_ugy, photons_per_ugy, offset)
        own = measure_images(*images).plain()
    results = _measure_systems(setups, choose_device(device), listener) if setups else {}
    figures = {**own, "systems": results, "report": page and str(page)}
    if page:
        from deepvct.engine.quality.page import write_page

        write_page(page, results | ({OWN_IMAGES: own} if own else {}), setups)
    if page and page != Path(out or ""):
        write_json(page.with_name("quality.json"), figures)
    return figures


def _check_request(
    systems: int, is_changed: bool, has_edge: bool, has_flats: bool, spacing_mm: Spacing, offset: float
) -> None:
    if not (systems or has_edge or has_flats):
        raise InputError("There is nothing to measure. Name a system, such as hologic-2d, or give --edge or --flat.")
    if systems > MAX_SYSTEMS:
        raise InputError(f"{systems} systems were named, but {MAX_SYSTEMS} fit side by side. Name fewer.")
    if is_changed and not systems:
        raise InputError("Settings and a height have no effect on your own images. Name a system, or leave them out.")
    if spacing_mm is not None and not (has_edge or has_flats):
        raise InputError("A spacing has no effect without your own images. Set system.detector.pitch_mm instead.")
    if offset and not has_flats:
        raise InputError("An offset has no effect without flat fields. Leave it out.")


def _setup(system: str | Path | System, settings: Mapping[str, Any], conditions: Conditions) -> Setup:
    for key in settings:
        if key.partition(".")[0] in System.model_fields:
            raise InputError(f"There is no setting {key}. Write system.{key}.")
        if key.partition(".")[0] not in ("system", "exposure", "physics") or key in ("system", *_NOT_FOR_TEST_OBJECTS):
            raise InputError(f"{key} has no effect on the test objects. Leave it out.")
    scanner = system if isinstance(system, System) else load_system(system)
    arm = make_scan_settings({"system": scanner.model_dump(mode="json"), **settings})
    check_scan_settings(arm, settings)
    return Setup(arm.system, arm.exposure, arm.physics, conditions)


def _named(setups: Sequence[Setup]) -> dict[str, Setup]:
    """Return the setups by their systems' names. Those that share a name are told apart by what they change."""
    names = [setup.system.name for setup in setups]
    named = {
        setup.system.name if names.count(setup.system.name) == 1 else setup.system.label: setup for setup in setups
    }
    if len(named) < len(setups):
        raise InputError(
            f"Two systems are named '{max(names, key=names.count)}'. Leave one out, or give it another name."
        )
    return named


def _report_path(out: Path) -> Path:
    if out.suffix.lower() in (".html", ".htm"):
        require_new(out)
        return out
    if out.suffix and not out.is_dir():
        raise InputError(f"The report is a web page, and {out} would be none. Name an .html file, or a new folder.")
    require_empty(out)
    return out / "report.html"


def _measure_systems(setups: Mapping[str, Setup], device: Device, listener: Listener) -> dict[str, Any]:
    compile_once(device, listener)
    progress, results = Progress(listener, "Measuring", len(setups) * len(STEPS)), {}
    for name, setup in setups.items():
        measured = Measurement()
        for step in STEPS:
            measured |= measure_step(step, setup, device)
            progress.advance()
        results[name] = measured.plain()
    return results
