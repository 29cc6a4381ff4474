"""Taking a folder for a run, without harm to what it holds."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

import deepvct
from deepvct.engine.errors import InputError, explain
from deepvct.engine.formats.files import remove, remove_partials, require_empty, write_json, write_text
from deepvct.engine.formats.ledger import files_under, make_way, move_files, publishing, written_files
from deepvct.engine.registry import versions
from deepvct.engine.results.run import FORMAT, SUMMARY, TRIAL_AS_RUN, Run, is_run, process_mark, update_record
from deepvct.engine.results.store import SCORING_VERSION, SIMULATION_VERSION, Store
from deepvct.engine.trial.files import trial_text
from deepvct.engine.trial.spec import Trial

_ALGORITHMS = {"simulation": SIMULATION_VERSION, "learning": SCORING_VERSION}
_LOCK = ".lock"


def check_folder(folder: Path) -> None:
    """Refuse a folder that holds anything but a run which this version can continue."""
    if not is_run(folder):
        require_empty(folder, but=(_LOCK,))
    elif Run(folder).is_in_history:
        raise InputError(f"{folder} holds earlier results, which never change. Run in {folder.parents[1]} instead.")


def is_done(trial: Trial, inputs: str, folder: Path) -> bool:
    """Whether the folder already holds this trial's whole results. ``inputs`` is the key of the files that it names."""
    if not is_run(folder):
        return False
    run = Run(folder)
    is_whole = all((folder / name).is_file() for name in (SUMMARY, "report.html", *written_files(folder)))
    return run.state == "finished" and is_whole and _holds(run, trial, inputs) and not run.is_edited


@contextmanager
def lock_run_folder(trial: Trial, inputs: str, folder: Path, store: Store, device: str) -> Iterator[None]:
    """Lock the folder and make it this trial's. The record says afterwards how the block ended."""
    check_folder(folder)
    lock = FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is running in {folder}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be written to: {error.strerror}. Choose another folder.") from None
    try:
        _begin(trial, inputs, folder, store, device)
        with store.in_use():
            yield
        update_record(folder, state="finished", ended=_now())
    except KeyboardInterrupt:
        update_record(folder, state="cancelled", ended=_now())
        raise
    except Exception as error:
        update_record(folder, state="failed", ended=_now(), error=explain(error)[0])
        raise
    finally:
        lock.release()


def mark_cancelled(folder: Path) -> None:
    """Record that a run's process was stopped on purpose."""
    if is_run(folder) and Run(folder).state == "interrupted":
        update_record(folder, state="cancelled", ended=_now())


def _holds(run: Run, trial: Trial, inputs: str) -> bool:
    try:
        same_inputs = run.record.get("inputs") == inputs or not run.has_results
        return run.record["algorithms"] == _ALGORITHMS and same_inputs and trial_text(run.trial) == trial_text(trial)
    except InputError:
        return False


def _begin(trial: Trial, inputs: str, folder: Path, store: Store, device: str) -> None:
    remove_partials(folder)
    if any((folder / name).exists() for name in ("trial.yaml", SUMMARY)) and not _holds(Run(folder), trial, inputs):
        _archive(Run(folder), trial, inputs)
    update_record(
        folder,
        format=FORMAT,
        store=_store_places(folder, store),
        plugins=versions(trial.plugins()),
        state="running",
        error=None,
        device=device,
        version=deepvct.__version__,
        algorithms=_ALGORITHMS,
        inputs=inputs,
        process=process_mark(),
        started=_now(),
        ended=None,
    )
    with publishing(folder) as staging:
        write_text(staging / "trial.yaml", trial_text(trial))
    if not (folder / "notes.json").exists():
        write_json(folder / "notes.json", {})


def _store_places(folder: Path, store: Store) -> list[str] | None:
    """Return where a shared store lies, relative to the run and then absolutely. The run's own needs neither."""
    home, shared = folder.resolve(), store.folder.resolve()
    if shared == (home / "store").resolve():
        return None
    return [os.path.relpath(shared, home), str(shared)] if shared.anchor == home.anchor else [str(shared)]


def _archive(run: Run, trial: Trial, inputs: str) -> None:
    """Move the results to the history. The trial is written there last, so a move that was cut short is finished."""
    places = (run.folder / "history" / str(number) for number in count(1))
    place = next(place for place in places if not (place / "trial.yaml").exists())
    place.mkdir(parents=True, exist_ok=True)
    try:
        same_phantoms = (run.trial.seed, run.trial.phantom) == (trial.seed, trial.phantom)
        if trial.cohort.files or run.trial.cohort.files:
            same_phantoms = same_phantoms and run.trial.cohort == trial.cohort and run.record.get("inputs") == inputs
    except InputError:
        same_phantoms = False
    for name in ("run.json", "notes.json"):
        if (run.folder / name).exists():
            make_way(place, name)
            shutil.copyfile(run.folder / name, place / name)
    if not same_phantoms:
        remove(run.folder / "notes.json")
    try:
        text = run.trial_text
    except InputError:
        text = ""
    move_files(run.folder, _result_files(run), place)
    write_text(place / "trial.yaml", text)
    if (path := run.folder / "trial.yaml").is_file() and path.read_bytes() == (place / "trial.yaml").read_bytes():
        path.unlink()


def _result_files(run: Run) -> list[str]:
    """The summary comes first and the trial last. Where no ledger says which files are ours, all are kept together."""
    names = [name for name in written_files(run.folder) if name != "trial.yaml"]
    if run.has_results and SUMMARY not in names:
        names = [f"{part}/{name}" for part in ("results", "models") for name in files_under(run.folder / part)]
        names.append("report.html")
    return sorted(names, key=lambda name: (name != SUMMARY, name == TRIAL_AS_RUN))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
