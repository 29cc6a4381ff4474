"""A run folder, as its readers see it."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import psutil

from deepvct.engine.analysis.counts import PROBABILITIES, level_at, levels_of
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.bundles import read_bundle
from deepvct.engine.formats.documents import MAX_BYTES, parse_yaml
from deepvct.engine.formats.files import read_json, read_text, write_json
from deepvct.engine.formats.layers import Layers, layer_names, read_layer
from deepvct.engine.tasks.catalogue import labelling_of, study_of, task_of
from deepvct.engine.tasks.findings import Chart, Sheet, View
from deepvct.engine.tasks.task import POOLED, Metric
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.files import load_trial, make_trial
from deepvct.engine.trial.migration import as_released, released_trial_text
from deepvct.engine.trial.spec import Trial
from deepvct.engine.trial.store import Store
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
KIND = "DeepVCT run"
SUMMARY = "results/summary.csv"
"""It is written last, so it shows that the results are whole."""
TRIAL_AS_RUN = "results/trial.yaml"
EDITED = "trial.yaml has been edited since the run. These results are of results/trial.yaml, until you run it again."
State = Literal["running", "finished", "failed", "cancelled", "interrupted"]
_NAMES = ("case", "group", "file", "arm", "other_arm", "source_arm", "model", "other_model", "source", "metric")
_TEXT_COLUMNS = dict.fromkeys((*_NAMES, "error", "sample", "prediction", "folder"), "str")


class Run:
    """The results of a trial. Opening one executes nothing, and needs no right to write."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.record = read_record(self.folder)
        in_history = self.folder.absolute().parent.name == "history" and not (self.folder / "store").is_dir()
        self.store = Store((self.folder.absolute().parents[1] if in_history else self.folder) / "store")

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, state={self.state!r})"

    @property
    def state(self) -> State:
        """A run whose process has gone, without saying why, was interrupted."""
        if self.record["state"] == "running" and self.record["process"] != process_mark(self.record["process"][0]):
            return "interrupted"
        return self.record["state"]

    @property
    def has_results(self) -> bool:
        return (self.folder / SUMMARY).is_file()

    @functools.cached_property
    def trial_text(self) -> str:
        """The text of `trial`."""
        if (self.folder / TRIAL_AS_RUN).is_file():
            return read_text(self.folder / TRIAL_AS_RUN, MAX_BYTES)
        return (
            released_trial_text(self.folder) if self.has_results else read_text(self.folder / "trial.yaml", MAX_BYTES)
        )

    @functools.cached_property
    def trial(self) -> Trial:
        """The trial that gave the results, even if trial.yaml has been edited since."""
        source = str(self.folder / "trial.yaml")
        if not isinstance(data := parse_yaml(self.trial_text, source), dict):
            raise InputError(f"{source} holds no trial. Restore it from a copy, or run the trial again.")
        is_released = self.record.get("algorithms", {}).get("learning") == 1
        return make_trial(as_released(data) if is_released else data, self.folder, source)

    @property
    def is_edited(self) -> bool:
        """Whether trial.yaml now asks for something else than what gave the results."""
        path = self.folder / "trial.yaml"
        try:
            return read_text(path, MAX_BYTES) != self.trial_text and load_trial(path) != self.trial
        except InputError:
            return True

    @functools.cached_property
    def summary(self) -> "pd.DataFrame":
        """Each metric of each model in each arm, with its 95% interval over the test phantoms."""
        return self._table("summary")

    @functools.cached_property
    def cases(self) -> "pd.DataFrame":
        """A row for each test case, arm, model and training seed."""
        return self._table("cases")

    @functools.cached_property
    def cohort(self) -> "pd.DataFrame":
        """A row for each case of every split in each arm: its phantom, its exposure, and any error."""
        return self._table("cohort")

    @functools.cached_property
    def models(self) -> "pd.DataFrame":
        """A row for each model, arm that it learnt on and seed: its source, threshold, validation Dice and folder."""
        return self._table("models")

    @functools.cached_property
    def comparisons(self) -> "pd.DataFrame":
        """The paired comparisons of the headline metrics."""
        return self._table("comparisons")

    @functools.cached_property
    def errors(self) -> "pd.DataFrame":
        """Each prediction's false positives and negatives, by depth and by distance from a boundary."""
        return self._table("errors")

    @functools.cached_property
    def units(self) -> "pd.DataFrame":
        """What the intervals and comparisons rest on: `cases`, or for a metric of a whole cohort its pseudovalues."""
        return self._table("units") if (self.folder / "results" / "units.csv").is_file() else self.cases

    @functools.cached_property
    def findings(self) -> dict[str, Any]:
        """A study's ``answer``, ``methods`` and ``warnings``, its ``charts``, and the names of its ``listings``."""
        found = read_json(self._result("findings.json"))
        return found | {"charts": [Chart.from_plain(each) for each in found["charts"]]}

    def sheets(self) -> list[Sheet]:
        titles = self.findings["sheets"]
        held = read_bundle(self._result("sheets.npz")) if titles else {}
        return [
            Sheet(title, about, [View.from_layers(each) for name, each in held.items() if name.startswith(f"{k}-")])
            for k, (title, about) in enumerate(titles)
        ]

    def listing(self, name: str) -> "pd.DataFrame":
        """Any table under results/, by its name."""
        return self._table(name)

    def views(self, case: str, model: str, arm: str | None = None, seed: int = 0) -> list[View]:
        """The pictures of one test case."""
        if not self.trial.task.IS_STUDY:
            from deepvct.engine.trial.review import Review

            review, threshold = Review.of(self, case, model, arm, seed), self._threshold(case, model, arm, seed)
            return review.views(labelling_of(self.trial.task), threshold)
        sample = Layers.open(self.sample_path(case, arm))
        return study_of(self.trial.task).views(self.trial.task, sample, self.predicted(case, model, arm, seed))

    def predicted(self, case: str, model: str, arm: str | None = None, seed: int = 0) -> Layers:
        """The layers and facts that a model gave for a test case."""
        if not self.trial.task.IS_STUDY:
            log_odds, threshold = self.prediction(case, model, arm, seed), self._threshold(case, model, arm, seed)
            levels = levels_of(log_odds.data)
            arrays = {"probability": PROBABILITIES.astype(np.float32)[levels], "labels": levels >= level_at(threshold)}
            layers = {name: Volume(data, log_odds.grid) for name, data in arrays.items()}
            return Layers(layers | {"log_odds": log_odds}, {"threshold": threshold})
        row = self._row(self.cases, case=case, model=model, arm=arm, seed=seed)
        return read_bundle(self.store.bundle(row["prediction"]))[case]

    @functools.cached_property
    def parameters(self) -> list[str]:
        """The columns that differ between the test cases of an arm: drawn settings first, and then measures."""
        first = self.cohort.columns.get_loc("arm") + 1
        names = [name for name in self.cohort.columns[first:] if name not in ("group", "file", "error", "sample")]
        varying = [name for name in names if name in self.units and self.units.groupby("arm")[name].nunique().max() > 1]
        return sorted(varying, key=lambda name: (name != "phantom.dense_fraction", not name.startswith("phantom.")))

    def compare(self, metric: str | None = None, detect: float | None = None) -> "pd.DataFrame":
        """Paired comparisons of any metric, each with the test phantoms needed to show a difference of ``detect``."""
        from deepvct.engine.trial.comparisons import compare

        if detect is not None and not detect > 0:
            raise InputError(f"The difference to detect must be above 0, but is {detect}. Change it.")
        chosen, counts = self.metric(metric), None if self.trial.task.IS_STUDY else self.counts
        return compare(
            self.units, self.models, self.trial.arm_levels(), chosen.name, detect or chosen.detectable, counts
        )

    def split(self, metric: str, by: str) -> tuple["pd.DataFrame", "pd.DataFrame"]:
        """A metric's means in the groups of one of `parameters`, and the rank tests between those groups."""
        from deepvct.engine.trial.comparisons import split

        by = f"phantom.{by}" if f"phantom.{by}" in self.parameters else by
        if by not in self.parameters:
            choices = suggest(by, self.parameters) if self.parameters else "Nothing does."
            remedy = "A factor's arms are compared in pairs instead." if by in self.trial.factors else choices
            raise InputError(f"'{by}' does not vary between the test cases of an arm. {remedy}")
        counts = None if self.trial.task.IS_STUDY else self.counts
        return split(self.units, metric, by, self.metric(metric).bounds, counts)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """For each row of `cases`, the histogram of the breast's voxels that `analysis.counts` describes."""
        with np.load(self._result("counts.npz"), allow_pickle=False) as arrays:
            return arrays["counts"]

    def sample(self, case: str, arm: str | None = None) -> dict[str, Volume]:
        """A case's images and truth, by layer. Without ``arm``, those of the first."""
        path = self.sample_path(case, arm)
        return {name: read_layer(path, name) for name in layer_names(path)}

    def sample_path(self, case: str, arm: str | None = None) -> Path:
        return self.store.sample(self._row(self.cohort, case=case, arm=arm)["sample"])

    def prediction(self, case: str, model: str, arm: str | None = None, seed: int = 0) -> Volume:
        """A model's log-odds for each voxel of a test case."""
        if self.trial.task.IS_STUDY:
            raise InputError(f"A {self.trial.task.kind} model's prediction has several layers. Ask for run.predicted.")
        row = self._row(self.cases, case=case, model=model, arm=arm, seed=seed)
        if not isinstance(row["prediction"], str):
            raise InputError(f"'{model}' gives one number for a case, so it has no voxels. See the run's cases.")
        return read_layer(self.store.prediction(row["prediction"]), "log_odds")

    def _threshold(self, case: str, model: str, arm: str | None, seed: int) -> float:
        return float(self._row(self.cases, case=case, model=model, arm=arm, seed=seed)["threshold"])

    @property
    def notes(self) -> dict[str, dict[str, Any]]:
        """For each case that has either, its ``flagged`` and its ``note``."""
        path = self.folder / "notes.json"
        return read_json(path) if path.exists() else {}

    def set_note(self, case: str, note: str = "", flagged: bool = False) -> None:
        if not (self.cohort["case"] == Case.named(case).name).any() or Case.named(case).name != case:
            raise InputError(f"The run in {self.folder} has no case '{case}'. Name one as its tables do.")
        notes = self.notes | {case: {"flagged": flagged, "note": note}}
        write_json(self.folder / "notes.json", {name: held for name, held in notes.items() if any(held.values())})

    @property
    def metrics(self) -> list[Metric]:
        """Those that can be compared."""
        own = [metric for metric in task_of(self.trial.task).metrics if metric.name in self.units]
        return own if self.trial.task.IS_STUDY else [*own, POOLED[0]]

    def metric(self, name: str | None = None) -> Metric:
        """By name; by default that which answers the trial's question."""
        known = {metric.name: metric for metric in self.metrics}
        if (name := name or task_of(self.trial.task).rank_by) not in known:
            raise InputError(f"The cases have no metric '{name}'. {suggest(name, known)}")
        return known[name]

    def _result(self, name: str) -> Path:
        path = self.folder / "results" / name
        if not path.is_file():
            raise InputError(f"The run in {self.folder} is {self.state}, and has no results/{name}. Run it again.")
        return path

    def _table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        path = self._result(f"{name}.csv")
        return pd.read_csv(path, dtype=_TEXT_COLUMNS, keep_default_na=False, na_values=[""])

    def _row(self, table: "pd.DataFrame", **wanted: object) -> Any:
        for column, value in wanted.items():
            if value is not None and not (table[column] == value).any():
                known = suggest(value, map(str, table[column].unique()[:50]))
                raise InputError(f"The run in {self.folder} has no {column} '{value}'. {known}")
            table = table if value is None else table[table[column] == value]
        row = table.iloc[0]
        if isinstance(row["error"], str):
            raise InputError(f"{row['case']} failed, so it has no images. {row['error']}")
        return row


def is_run(folder: Path) -> bool:
    try:
        return read_json(folder / "run.json")["kind"] == KIND
    except (OSError, InputError, KeyError, TypeError):
        return False


def read_record(folder: Path) -> dict[str, Any]:
    if not is_run(folder):
        raise InputError(f"{folder} is no DeepVCT run: it has no run.json of ours. Choose the folder that a run made.")
    record = read_json(folder / "run.json")
    if record["format"] > FORMAT:
        raise InputError(
            f"{folder} has format {record['format']}, but this version reads up to {FORMAT}. Update DeepVCT."
        )
    return record


def update_record(folder: Path, **changes: Any) -> None:
    record = read_record(folder) if is_run(folder) else {"kind": KIND, "format": FORMAT}
    write_json(folder / "run.json", record | changes)


def process_mark(process_id: int | None = None) -> list[int] | None:
    """A process's number and the time from boot to its start, which no later process shares. None once it has ended."""
    try:
        process = psutil.Process(process_id or os.getpid())
        started = round(process.create_time() - psutil.boot_time())
        return None if process.status() == psutil.STATUS_ZOMBIE else [process.pid, started]
    except psutil.Error:
        return None
