"""What the command line prints. Results go to standard output, and progress to standard error."""

import dataclasses
import json
import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from deepvct.engine.errors import InputError
from deepvct.engine.progress import Listener, Update, duration, gigabytes

if TYPE_CHECKING:
    from deepvct.engine.results.run import Run
    from deepvct.engine.runner.estimate import Plan
    from deepvct.engine.validation.checks import Check

_SECONDS_A_LINE = 15


@contextmanager
def progress_bars() -> Iterator[Listener]:
    """A bar for each stage in a terminal; in a log, a line now and then."""
    if not sys.stderr.isatty():
        yield _lines()
        return
    from rich import console, progress

    name, left = (progress.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[left]}"))
    columns = (name, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), left)
    with progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False) as bars:
        stages: dict[str, progress.TaskID] = {}

        def show(update: Update) -> None:
            if update.stage not in stages:
                stages[update.stage] = bars.add_task(update.stage, left="")
            bars.update(stages[update.stage], total=update.total, completed=update.done, left=update.time_left)

        yield show


def _lines() -> Listener:
    printed: dict[str, float] = {}

    def show(update: Update) -> None:
        if update.done == update.total or time.monotonic() - printed.get(update.stage, -math.inf) > _SECONDS_A_LINE:
            printed[update.stage] = time.monotonic()
            print(update, file=sys.stderr, flush=True)

    return show


def without_nan(data: Any) -> Any:
    """An undefined or infinite number becomes None."""
    return json.loads(json.dumps(data), parse_constant=lambda _: None)


def show_json(data: Any) -> None:
    print(json.dumps(without_nan(data), indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box, console, table, text

    grid = table.Table(*(table.Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        grid.add_row(*map(text.Text, row))
    console.Console(width=None if sys.stdout.isatty() else 200).print(grid)


def show_figures(figures: Mapping[str, Any], indent: str = "") -> None:
    for name, value in figures.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = dict(enumerate(value, 1))
        if isinstance(value, Mapping):
            print(f"{indent}{name}:")
            show_figures(value, indent + "  ")
        elif name == "remarks":
            print(*value, sep="\n", end="\n" * bool(value))
        elif value != []:
            print(f"{indent}{name}: {', '.join(map(_plain, value if isinstance(value, list) else [value]))}")


def _plain(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "undefined"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def show_plan(plan: "Plan") -> None:
    print(f"Arms:    {plan.arms}", *(f"  {name}" for name in plan.arm_names if plan.arms > 1), sep="\n")
    print(f"Cases:   {plan.cases}")
    print(f"Time:    about {duration(plan.seconds)}, on {plan.device} with {plan.workers} workers")
    print(f"Memory:  about {gigabytes(plan.memory_gb)}")
    print(f"Disk:    about {gigabytes(plan.disk_gb)}", *plan.remarks, sep="\n")


def show_run(run: "Run", as_json: bool) -> None:
    from deepvct.engine.report.tables import headline_table

    report = run.folder / "report.html"
    if as_json:
        failed = run.cohort.dropna(subset="error").drop_duplicates("case")[["case", "error"]].to_dict("records")
        about = {"folder": str(run.folder), "state": run.state, "device": run.record["device"], "report": str(report)}
        show_json(about | {"failures": failed, "summary": run.summary.to_dict("records")})
    else:
        show_table(*headline_table(run))
        print(f"Of the test cases, with 95% intervals. It ran on {run.record['device']}. Report: {report}")
    for warning in run.findings["warnings"]:
        print(warning, file=sys.stderr)


def show_results(run: "Run", metric: str, by: str | None, detect: float | None, as_json: bool) -> None:
    from deepvct.engine.report import tables

    if by and detect is not None:
        raise InputError("--detect sizes a paired comparison, and has no effect with --by. Leave one out.")
    if by and as_json:
        groups, tests = run.split(metric, by)
        show_json({"groups": groups.to_dict("records"), "tests": tests.to_dict("records")})
    elif by:
        for table in tables.split_tables(run, metric, by):
            show_table(*table)
    elif as_json:
        show_json({"comparisons": run.compare(metric, detect).to_dict("records")})
    else:
        show_table(*tables.comparison_table(run.compare(metric, detect)))
        print(tables.VERDICTS)


def show_quality(result: Mapping[str, Any]) -> None:
    from deepvct.engine.quality.measurements import OWN_IMAGES, table_of

    results = result["systems"] | ({OWN_IMAGES: result} if "curves" in result else {})
    if (table := table_of(results))[1]:
        show_table(*table)
    if "nnps" in result.get("curves", ()):
        show_table(
            ("Frequency, 1/mm", "NNPS of your images, mm²"),
            (list(map(_plain, point)) for point in zip(*result["curves"]["nnps"], strict=True)),
        )
    for name, measured in results.items():
        for remark in measured["remarks"]:
            print(f"{name}: {remark}")
    print(f"Report: {result['report']}" if result["report"] else "Add --out quality.html for a report with the curves.")


def show_scores(result: Mapping[str, Any]) -> None:
    """What a command on files returns, with its long parts as tables and without the row of each case."""
    if "systems" in result:
        show_quality(result)
        return
    if "images" in result:
        keys = ("file", "verdict", "fibre", "specks", "mass", "snr", "cnr", "reason")
        show_table(
            [key.capitalize() for key in keys],
            (["" if r[k] is None else _plain(r[k]) for k in keys] for r in result["images"]),
        )
        result = {name: value for name, value in result.items() if name != "images"}
    if "intervals" in result:
        rows = ([name, *map(_plain, each.values())] for name, each in result["intervals"].items())
        show_table(("Metric", "Mean", "95% from", "to", "Cases"), rows)
    shown = {"intervals", "cases", "without_prediction", *result["intervals"]} if "intervals" in result else set()
    show_figures({name: value for name, value in result.items() if name not in shown})


def show(figures: Mapping[str, Any], as_json: bool) -> None:
    show_json(figures) if as_json else show_figures(figures)


def show_checks(checks: Sequence["Check"], as_json: bool) -> None:
    from deepvct.engine.validation.checks import HEADINGS

    failed = sum(not check.passed for check in checks)
    if as_json:
        rows = [{key: value for key, value in dataclasses.asdict(check).items() if key != "plot"} for check in checks]
        show_json({"passed": not failed, "checks": rows})
        return
    sources = list(dict.fromkeys(check.source for check in checks))
    groups = [check.group * (k == 0 or check.group != checks[k - 1].group) for k, check in enumerate(checks)]
    cells = [(*check.cells()[:-1], f"[{sources.index(check.source) + 1}]") for check in checks]
    show_table(("Group", *HEADINGS), ((group, *row) for group, row in zip(groups, cells, strict=True)))
    print(*(f"[{number}] {source}" for number, source in enumerate(sources, 1)), sep="\n")
    print(f"\n{failed} of the checks failed." if failed else "\nEvery check passed.")
