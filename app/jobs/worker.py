"""The process of one job. It reads its request from standard input, and writes an event on each line of its output."""

import inspect
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from deepvct import engine
from deepvct.engine import console
from deepvct.engine.errors import DeepVctError, explain
from deepvct.engine.formats.files import write_json
from deepvct.engine.progress import Listener
from deepvct.engine.runner.executors.local import exit_with, lower_priority
from deepvct.engine.trial.files import parse_changes
from deepvct.engine.trial.idle import without_idle_settings


def _run(request: dict[str, Any], folder: Path, listener: Listener) -> None:
    trial = engine.make_trial(request["trial"])
    run = engine.run(
        trial,
        folder,
        request["workers"],
        request["device"],
        listener,
        allow_code=request["allow_code"],
        scheduler=request.get("scheduler"),
        store=request.get("store"),
    )
    print(f"It ran on {run.record['device']}.")


def _simulate(request: dict[str, Any], folder: Path, listener: Listener) -> None:
    from deepvct.engine.phantoms.label_tables import Label

    # What only a trial reads, or only another of its arms, is left out.
    arm = without_idle_settings(engine.make_trial(request["trial"]))
    labels = {number: Label(**label) for number, label in request["labels"]}
    # The trial's own grid is its models'; a phantom file is reconstructed whole, on the detector's pixels.
    planes = type(arm.reconstruction)(**arm.reconstruction.model_dump(exclude={"pixel_mm", "pixels", "slab_mm"}))
    settings = (
        arm.exposure,
        arm.physics,
        planes,
        request["trial"]["seed"],
        request["device"],
        listener,
        request["spacing_mm"],
        request.get("breast"),
    )
    console.show_figures(engine.simulate(request["phantom"], labels, arm.system, folder, *settings))


def _validate(request: dict[str, Any], folder: Path, listener: Listener) -> None:
    from deepvct.engine.validation.page import write_page

    checks = engine.validate(listener, groups=request.get("groups", ()))
    write_page(checks, folder / "validation.html")
    print(*(f"{check.verdict}: {check.name}: {check.cells()[1]}" for check in checks), sep="\n")
    if failed := sum(not check.passed for check in checks):
        raise DeepVctError(f"{failed} of the checks failed. See {folder / 'validation.html'}.")


def _bench(request: dict[str, Any], folder: Path, listener: Listener) -> None:
    figures = engine.benchmark(listener, engine.choose_device(request["device"]))
    write_json(folder / "benchmark.json", figures)
    console.show_figures(figures)


def _tool(request: dict[str, Any], folder: Path, listener: Listener) -> None:
    """Run an engine function on the user's files, and write its result to the log and to result.json."""
    function, arguments = getattr(engine, request["function"]), request["arguments"]
    if "trial" in arguments:
        arguments["trial"] = engine.make_trial(arguments["trial"])
    if "settings" in arguments:
        arguments["settings"] = parse_changes(arguments["settings"].split())
    offered = {"device": request["device"], "listener": listener}
    result = function(**arguments, **{k: v for k, v in offered.items() if k in inspect.signature(function).parameters})
    if isinstance(result, engine.Run):
        console.show_run(result, False)
        return
    write_json(folder / "result.json", console.without_nan(result))
    console.show_scores(result)


def main() -> None:
    exit_with(int(sys.argv[1]))
    lower_priority(15)
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # All that is printed goes to the log.
    job = json.load(sys.stdin)
    work = {"run": _run, "simulate": _simulate, "validate": _validate, "bench": _bench, "tool": _tool}[job["kind"]]
    try:
        work(
            job["request"],
            Path(job["folder"]),
            lambda update: print(json.dumps({"update": asdict(update)}), file=events),
        )
    except Exception as error:
        print(json.dumps({"error": explain(error)}), file=events)
        sys.exit(1)


if __name__ == "__main__":
    main()
