"""Planning and running a trial: what the window, the command line and scripts all call."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from deepvct.engine.errors import DeepVctError, InputError
from deepvct.engine.formats.files import discard
from deepvct.engine.formats.ledger import publishing
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.trial.claim import check_folder, is_done, lock_run_folder
from deepvct.engine.trial.cluster import connect
from deepvct.engine.trial.files import make_trial
from deepvct.engine.trial.folder import Run, is_run
from deepvct.engine.trial.idle import check_settings
from deepvct.engine.trial.plan import Plan, plan_trial, require_room
from deepvct.engine.trial.pool import Cluster
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.store import Store
from deepvct.engine.trial.subjects import find_subjects


class FailedCases(DeepVctError):
    """Some cases failed. The results and the report cover the others, and name these."""


def plan(trial: Trial, workers: int | None = None, device: str = "auto") -> Plan:
    """Count a trial's arms and cases, and estimate its time, memory and disk. Refuses one that cannot be run."""
    from deepvct.engine.trial.inputs import Inputs

    check_settings(trial)
    chosen, subjects = choose_device(device), find_subjects(trial)
    planned = plan_trial(trial, subjects, workers, chosen)
    return replace(planned, remarks=planned.remarks + Inputs.check(trial, subjects))


def run(
    trial: Trial,
    out: str | Path,
    workers: int | None = None,
    device: str = "auto",
    listener: Listener = ignore,
    models: Mapping[str, Any] | None = None,
    allow_code: bool = False,
    scheduler: str | None = None,
) -> Run:
    """Run a trial in the folder ``out``, or go on from where it stopped there.

    Parameters
    ----------
    workers
        Processes that simulate; by default as many as cores and memory allow. The results do not depend on it.
    device
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for the graphics card if it works.
    listener
        Called with each `progress.Update`.
    models
        More models by name: each a function, a torch module, or settings as in a trial file.
    allow_code
        Consent to running the Python files that the trial's models name.
    scheduler
        The address of a Dask scheduler, whose workers then simulate and train. All must see ``out`` at the same path.
    """
    objects = {name: model for name, model in (models or {}).items() if callable(model)}
    check_settings(trial := with_models(trial, models or {}))
    return _run(trial, Path(out), workers, device, listener, objects, allow_code, scheduler)


def _run(
    trial: Trial,
    folder: Path,
    workers: int | None,
    device: str,
    listener: Listener,
    objects: Mapping[str, Any],
    allow_code: bool,
    scheduler: str | None,
) -> Run:
    from deepvct.engine.trial.inputs import Inputs

    # The machine that drives a cluster need not have the card that its workers are to use.
    chosen = choose_device("auto" if scheduler and device == "cuda" else device)
    check_folder(folder)
    if (code := trial.code_files()) and not allow_code:
        raise InputError(
            f"This trial runs the code in {', '.join(code)}, which can do all that you can. Nothing was run. "
            "If you trust it, add --allow-code, or allow_code=True."
        )
    inputs = Inputs.of(trial, objects)
    damaged = Store(folder / "store").damaged()
    if not damaged and is_done(trial, inputs.key, folder):
        return Run(folder)
    if scheduler:
        connect(scheduler).close()
    from deepvct.engine.report.page import write_report
    from deepvct.engine.trial.runner import run_stages

    inputs.rehearse(trial, folder, damaged)
    planned = plan_trial(trial, inputs.subjects, workers, chosen)
    stored = sum(path.stat().st_size for path in (folder / "store").rglob("*")) if is_run(folder) else 0
    require_room(0 if scheduler else planned.memory_gb * 1e9, planned.disk_gb * 1e9 - stored, folder)
    with lock_run_folder(trial, inputs.key, folder, f"a Dask cluster ({device})" if scheduler else chosen.name):
        for path in damaged:
            discard(path)
        crew = Cluster(scheduler, folder.absolute()) if scheduler else planned.workers
        failures = run_stages(trial, inputs, folder, crew, device if scheduler else chosen.kind, listener)
        progress = Progress(listener, "Writing the report", 1)
        with publishing(folder) as staging:
            write_report(Run(folder), staging / "report.html", planned.remarks + inputs.outsiders.remarks)
        progress.advance()
        if failures:
            raise FailedCases(
                f"{len(failures)} of {planned.cases} cases failed. The results in {folder} cover the others, and "
                f"running again retries these. {failures[0].case}: {failures[0].error}"
            )
    return Run(folder)


def add_model(
    folder: str | Path,
    path: str | Path,
    name: str | None = None,
    device: str = "auto",
    listener: Listener = ignore,
    allow_code: bool = False,
    label: int | str | Sequence[int | str] | None = None,
) -> Run:
    """Put one more model on trial in a run, whose earlier results move to its history.

    ``path`` is a folder of predictions, a table of densities, an ONNX file, a Python file or a trained model's folder.
    A path that is already on trial there is scored again, with the settings that it has. ``label`` chooses in
    predictions of several labels, segments or layers.
    """
    path, trial = Path(path), Run(folder).trial
    if path.is_dir():
        kind = "trained" if (path / "model.json").is_file() else "predictions"
    else:
        kind = {".onnx": "onnx", ".py": "python"}.get(path.suffix.lower(), "densities")
    source = os.path.normpath(path.expanduser().absolute())
    same = [held for held, spec in trial.models.items() if getattr(spec, "path", None) == source]
    if name in trial.models and name not in same:
        raise InputError(f"The run already has another model named '{name}'. Choose another name.")
    name = name or next(iter(same), None) or _free_name(Path(source), trial.models)
    settings = trial.models[name].model_dump(mode="json") if name in same else {"kind": kind, "path": source}
    if label is not None and kind != "predictions":
        raise InputError(f"A label chooses within a folder of predictions, and {path} is none. Leave it out.")
    settings |= {} if label is None else {"label": label}
    return _run(with_models(trial, {name: settings}), Path(folder), None, device, listener, {}, allow_code, None)


def _free_name(path: Path, taken: Iterable[str]) -> str:
    """A model's name from its file's: with its folder's if that is taken, and then with a number."""
    own, with_folder = (
        re.sub(r"[^A-Za-z0-9]+", "-", text)[-40:].strip("-") or "model"
        for text in (path.stem, f"{path.parent.name}-{path.stem}")
    )
    names = chain((own, with_folder), (f"{with_folder}-{number}" for number in count(2)))
    return next(name for name in names if name.lower() not in {each.lower() for each in taken})


def with_models(trial: Trial, models: Mapping[str, Any]) -> Trial:
    """The trial with more models. An object takes the place, and the settings, of a Python model of its name."""
    data = trial.model_dump(mode="json")
    for name, model in models.items():
        held = data["models"].get(name)
        if held and (held["kind"] != ("python" if callable(model) else model.get("kind"))):
            raise InputError(f"The trial already has a model '{name}' of another kind. Choose another name.")
        data["models"][name] = (held or {}) | {"kind": "python", "path": None} if callable(model) else dict(model)
    return make_trial(data) if models else trial


def open_run(folder: str | Path) -> Run:
    """Open a run's folder, to read its results."""
    return Run(folder)
