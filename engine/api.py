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
from deepvct.engine.results.run import Run, is_run
from deepvct.engine.results.store import Store, is_intact
from deepvct.engine.runner.estimate import Plan, plan_trial, require_room
from deepvct.engine.runner.executors.cluster import connect
from deepvct.engine.runner.executors.local import Cluster
from deepvct.engine.runner.inputs import Inputs
from deepvct.engine.runner.lock import check_folder, is_done, lock_run_folder
from deepvct.engine.trial.files import make_trial
from deepvct.engine.trial.idle import check_settings
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.subjects import find_subjects


class FailedCases(DeepVctError):
    """Some cases failed. The results and the report cover the others, and name these."""


def plan(trial: Trial, workers: int | None = None, device: str = "auto") -> Plan:
    """Estimate what a trial will take, and refuse one that could not be run. Nothing is simulated or executed.

    Parameters
    ----------
    trial, workers, device
        As for `run`.

    Returns
    -------
    Plan
        The numbers of ``arms``, ``cases`` and ``trainings``; the ``seconds``, ``memory_gb`` and ``disk_gb``, each good
        to a factor of about 2; and ``remarks``.

    Examples
    --------
    >>> from deepvct import engine
    >>> plan(engine.load_trial("density", changes={"factors.exposure.kvp": [28, 32]}), device="cpu").arms
    2
    """
    check_settings(trial)
    chosen, subjects = choose_device(device), find_subjects(trial)
    planned = plan_trial(trial, subjects, workers, chosen)
    return replace(planned, remarks=planned.remarks + Inputs(trial, subjects).remarks)


def run(
    trial: Trial,
    out: str | Path,
    workers: int | None = None,
    device: str = "auto",
    listener: Listener = ignore,
    models: Mapping[str, Any] | None = None,
    allow_code: bool = False,
    scheduler: str | None = None,
    store: str | Path | None = None,
) -> Run:
    """Run a trial, or go on from where it stopped.

    Parameters
    ----------
    trial
        From `load_trial` or `make_trial`.
    out
        A new or empty folder, or an earlier run's.
    workers
        Processes that simulate; by default as many as cores and memory allow. The results do not depend on it.
    device
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for the GPU if it works.
    listener
        Called with each `progress.Update`.
    models
        More models by name: each a function, a torch module, or settings as in a trial file. In settings, ``function``
        may be the object itself.
    allow_code
        Consent to running the Python files that the trial's models name.
    scheduler
        The address of a Dask scheduler, whose workers then simulate and train. All must see ``out`` at the same path.
    store
        A folder of samples, models and predictions that several runs share. By default the run keeps the one that it
        has, and a new run has its own.

    Returns
    -------
    Run
        The results. If some cases failed, `FailedCases` is raised once the others' results are written.
    """
    if not trial.task.HAS_MODELS:
        raise InputError("This trial makes a data set, and puts no model on trial. Write it with deepvct generate.")
    check_settings(trial := with_models(trial, models or {}))
    objects = {name: model if callable(model) else model.get("function") for name, model in (models or {}).items()}
    objects = {name: model for name, model in objects.items() if callable(model)}
    return _run(trial, Path(out), workers, device, listener, objects, allow_code, scheduler, store)


def _run(
    trial: Trial,
    folder: Path,
    workers: int | None,
    device: str,
    listener: Listener,
    objects: Mapping[str, Any],
    allow_code: bool,
    scheduler: str | None,
    shared_store: str | Path | None,
    keeps_samples: bool = False,
) -> Run:
    # The machine that drives a cluster need not have the GPU that its workers are to use.
    chosen = choose_device("auto" if scheduler and device == "cuda" else device)
    check_folder(folder)
    if (code := trial.code_files()) and not allow_code:
        raise InputError(
            f"This trial runs the code in {', '.join(code)}, which can do all that you can. Nothing was run. "
            "If you trust it, add --allow-code, or allow_code=True."
        )
    store = Run(folder).store if is_run(folder) else Store(folder / "store")
    if not (shared_store or store.folder.is_dir() or store.folder.resolve() == (folder / "store").resolve()):
        raise InputError(
            f"The run's store, {store.folder}, is gone. Run it with --store, naming its new place or a new one."
        )
    store = Store((Path(shared_store).expanduser() if shared_store else store.folder).absolute())
    if shared_store:
        if folder.resolve().is_relative_to(store.folder.resolve()):
            raise InputError(f"The run's folder {folder} lies in the store. Choose a folder beside it.")
        store.check()
    (inputs := Inputs(trial, find_subjects(trial), objects)).require_code()
    if keeps_samples:
        inputs.keep_samples_of(Run(folder))
    is_finished = is_done(trial, inputs.key, folder) and Run(folder).store.folder.resolve() == store.folder.resolve()
    # Running again is the remedy for a damaged item, so a finished run's own items are read.
    damaged = [path for path in Run(folder).stored_items() if not is_intact(path)] if is_finished else []
    if is_finished and not damaged:
        return Run(folder)
    if scheduler:
        connect(scheduler).close()
    from deepvct.engine.report.page import write_report
    from deepvct.engine.runner.predict import try_external_models
    from deepvct.engine.runner.stages import run_stages

    for name, model in trial.models.items():
        if model.saved_folder and model.saved_folder.resolve().is_relative_to((folder / "models").resolve()):
            raise InputError(f"The model '{name}' lies in this run's models/, which is rewritten. Copy it elsewhere.")
    planned = plan_trial(trial, inputs.subjects, workers, chosen)
    if not store.folder.is_dir():  # Nothing is stored yet, so a huge cohort is refused before its cases are named.
        require_room(0 if scheduler else planned.memory_gb * 1e9, planned.disk_gb * 1e9, store.folder)
    try_external_models(inputs, store)
    are_missing = [not store.sample(key).is_dir() for keys in inputs.sample_keys.values() for key in keys.values()]
    disk_bytes = planned.disk_gb * 1e9 * sum(are_missing) / len(are_missing)
    require_room(0 if scheduler else planned.memory_gb * 1e9, disk_bytes, store.folder)

    def report() -> None:
        progress = Progress(listener, "Writing the report", 1)
        with publishing(folder) as staging:
            write_report(Run(folder), staging / "report.html", planned.remarks + inputs.remarks)
        progress.advance()

    with lock_run_folder(trial, inputs.key, folder, store, f"a Dask cluster ({device})" if scheduler else chosen.name):
        for path in damaged:
            discard(path)
        executor = Cluster(scheduler, folder.absolute()) if scheduler else planned.workers
        failures = run_stages(inputs, folder, store, executor, device if scheduler else chosen.kind, listener, report)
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
    target: str | None = None,
) -> Run:
    """Put one more model on trial in a run, whose earlier results move to its history.

    Parameters
    ----------
    folder
        The run's.
    path
        A folder of predictions, a table of scores or densities, an ONNX file, a Python file or a trained model's
        folder. A path that is already on trial there is scored again, with the settings that it has.
    name
        By default the file's.
    device, listener, allow_code
        As for `run`.
    label
        What counts, in predictions of several labels, segments or layers.
    target
        What it looks for, in a task that has several targets.

    Returns
    -------
    Run
        The results of all the run's models.
    """
    trial, source = Run(folder).trial, Path(os.path.normpath(Path(path).expanduser().absolute()))
    same = [taken for taken, model in trial.models.items() if getattr(model, "path", None) == str(source)]
    if target:
        same = [taken for taken in same if trial.models[taken].looks_for == target]
    if name in trial.models and name not in same:
        raise InputError(f"The run already has another model named '{name}'. Choose another name.")
    name = name or next(iter(same), None) or _free_name(source, trial.models)
    settings = trial.models[name].model_dump(mode="json") if name in same else _settings_for(source, trial)
    if label is not None and not (settings["kind"] == "predictions" and source.is_dir()):
        raise InputError(f"A label chooses within a folder of predictions, and {path} is none. Leave it out.")
    if target and not (trial.task.output.targets and settings["kind"] != "trained"):
        raise InputError("A target has no effect with this task and this model. Leave it out.")
    settings |= {key: value for key, value in (("label", label), ("target", target)) if value is not None}
    _require_earlier_models(trial, name, Path(folder), allow_code)
    return _run(
        with_models(trial, {name: settings}),
        Path(folder),
        None,
        device,
        listener,
        {},
        allow_code,
        None,
        None,
        keeps_samples=True,
    )


def _require_earlier_models(trial: Trial, added: str, folder: Path, allow_code: bool) -> None:
    """Refuse to add a model to a run whose other models cannot be scored again beside it."""
    for name, model in trial.entries().items():
        start = f"The run's earlier model '{name}' is scored again beside the new one, but"
        removal = f"Or remove it from {folder / 'trial.yaml'}, and run that."
        if name == added:
            continue
        if model.needs_code and not model.code_file:
            raise InputError(f"{start} it was an object in a script. Give both to engine.run as models. {removal}")
        if missing := [path for path in model.named_files() if not Path(path).exists()]:
            raise InputError(f"{start} {missing[0]} is gone. Put it back. {removal}")
        if model.code_file and not allow_code:
            raise InputError(
                f"{start} that runs {model.code_file}. If you trust it, add --allow-code, or allow_code=True."
            )


def _settings_for(path: Path, trial: Trial) -> dict[str, Any]:
    """Return the model that a path holds. One that lies in an arm's folder of an export is for that arm alone."""
    if path.is_dir():
        kind = "trained" if (path / "model.json").is_file() else "predictions"
    else:
        table = "densities" if "case" in trial.task.output.levels else "predictions"
        kind = {".onnx": "onnx", ".py": "python"}.get(path.suffix.lower(), table)
    arms = [arm for arm, folder in trial.arm_folders().items() if folder in (path.name, path.parent.name)]
    within = trial.arm_levels()[arms[0]] if arms and kind in ("predictions", "densities") else {}
    return {"kind": kind, "path": str(path), "within": within}


def _free_name(path: Path, taken: Iterable[str]) -> str:
    """Return a model's name from its file's: with its folder's if that is taken, and then with a number."""
    plain, with_folder = (
        re.sub(r"[^A-Za-z0-9]+", "-", text)[-40:].strip("-") or "model"
        for text in (path.stem, f"{path.parent.name}-{path.stem}")
    )
    names = chain((plain, with_folder), (f"{with_folder}-{number}" for number in count(2)))
    return next(name for name in names if name.lower() not in {other.lower() for other in taken})


def with_models(trial: Trial, models: Mapping[str, Any]) -> Trial:
    """Return the trial with more models. An object takes the place of the code of a model of its name."""
    data = trial.model_dump(mode="json")
    for name, model in models.items():
        known = trial.models.get(name)
        if not (callable(model) or isinstance(model, Mapping)):
            raise InputError(f"The model '{name}' is {model!r:.60}. Give a function, a torch module or settings.")
        if known and not (known.needs_code if callable(model) else known.kind == trial.task.kind_of_model(model)):
            raise InputError(f"The trial already has a model '{name}' of another kind. Choose another name.")
        if callable(model):
            data["models"][name] = data["models"].get(name, {"kind": "python"}) | {"path": None}
        else:
            data["models"][name] = {key: value for key, value in model.items() if not callable(value)}
    extended = make_trial(data) if models else trial
    for name, model in models.items():
        if (
            isinstance(model, Mapping)
            and callable(model.get("function"))
            and not any(entry.needs_code for entry in extended.entries([name]).values())
        ):
            raise InputError(f"The model '{name}' would not use its function. Set its network to custom.")
    return extended


def open_run(folder: str | Path) -> Run:
    """Open a run, to read its results. Nothing is executed or written.

    Parameters
    ----------
    folder
        The folder that `run` wrote, or one under its history/.

    Returns
    -------
    Run
        Its tables are pandas data frames, such as ``summary`` and ``cases``.
    """
    return Run(folder)
