"""A run folder, as its readers see it."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import psutil

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.bundles import read_bundle
from deepvct.engine.formats.documents import MAX_BYTES, parse_yaml
from deepvct.engine.formats.files import read_json, read_text, write_json
from deepvct.engine.formats.layers import Layers
from deepvct.engine.results import migration
from deepvct.engine.results.store import Store
from deepvct.engine.tasks.base import Prediction, Sample
from deepvct.engine.tasks.findings import POOLED_AUC, Chart, Metric, Sheet, View
from deepvct.engine.tasks.segmentation import with_labels
from deepvct.engine.trial.cohort import Case
from deepvct.engine.trial.files import load_trial, make_trial
from deepvct.engine.trial.lineage import Levels
from deepvct.engine.trial.spec import Trial
from deepvct.engine.volume import Volume

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
KIND = "DeepVCT run"
SUMMARY = "results/summary.csv"
"""It is written last, so it shows that the results are whole."""
TRIAL_AS_RUN = "results/trial.yaml"
EDITED = "trial.yaml has been edited since the run. These results are of results/trial.yaml, until you run it again."
State = Literal["running", "finished", "failed", "cancelled", "interrupted"]
_NAMES = ("case", "group", "file", "arm", "other_arm", "source_arm", "model", "other_model", "source", "metric")
_TEXT_COLUMNS = dict.fromkeys((*_NAMES, "error", "sample", "prediction", "folder", "stored_model"), "str")


class Run:
    """The results of a trial. Opening one executes nothing, and needs no right to write.

    Its tables, `compare` and `split` need none of the plug-ins that the trial names.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.record = read_record(self.folder)
        self.is_in_history = self.folder.absolute().parent.name == "history" and is_run(
            self.folder.absolute().parents[1]
        )
        home = self.folder.absolute().parents[1] if self.is_in_history else self.folder
        # A shared store is looked for where it lay relative to the run, and then where it lay on the machine.
        places = [Path(os.path.normpath(home.resolve() / place)) for place in self.record.get("store") or ()]
        self.store = Store(
            next((place for place in places if place.is_dir()), places[-1] if places else home / "store")
        )
        self._is_old = self.record["format"] == 1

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
            migration.released_trial_text(self.folder)
            if self.has_results
            else read_text(self.folder / "trial.yaml", MAX_BYTES)
        )

    @functools.cached_property
    def trial(self) -> Trial:
        """The trial that gave the results, even if trial.yaml has been edited since."""
        source = str(self.folder / "trial.yaml")
        if not isinstance(data := parse_yaml(self.trial_text, source), dict):
            raise InputError(f"{source} holds no trial. Restore it from a copy, or run the trial again.")
        is_released = self.record.get("algorithms", {}).get("learning") == 1
        return make_trial(migration.as_released(data) if is_released else data, self.folder, source)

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
        """A row for each model, arm that it learnt on and seed: its source, threshold, validation score and folder."""
        return migration.upgraded_models(self._table("models")) if self._is_old else self._table("models")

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
        """The task's ``answer``, ``methods`` and ``warnings``, its ``charts``, and the names of its ``listings``."""
        if self._is_old:
            task = self.trial.task
            about: dict[str, Any] = {"metrics": task.METRICS, "rank_by": task.RANK_BY, "arms": self.trial.arm_levels()}
            findings = migration.upgraded_findings(self.folder) | about
        else:
            findings = read_json(self._result("findings.json"))
            findings["metrics"] = [Metric(**metric) for metric in findings["metrics"]]
        return findings | {"charts": [Chart.from_plain(chart) for chart in findings["charts"]]}

    @property
    def arm_levels(self) -> Levels:
        """For each arm, the name of its level of each factor."""
        return self.findings["arms"]

    def sheets(self) -> list[Sheet]:
        """Return the figures that belong to no one model."""
        titles = self.findings["sheets"]
        views = read_bundle(self._result("sheets.npz")) if titles else {}
        return [
            Sheet(title, about, [View.from_layers(view) for name, view in views.items() if name.startswith(f"{k}-")])
            for k, (title, about) in enumerate(titles)
        ]

    def listing(self, name: str) -> "pd.DataFrame":
        """Return any table under results/, by its file's ``name`` without the ending."""
        return self._table(name)

    def views(self, case: str, model: str, arm: str | None = None, seed: int = 0) -> list[View]:
        """Return the pictures of one test case, each a grey (z, y, x) volume with an overlay. See `predicted`."""
        return self.trial.task.views(*self.tested(self.row(case, model, arm, seed)))

    def predicted(self, case: str, model: str, arm: str | None = None, seed: int = 0) -> Layers:
        """Return what a model gave for a test case.

        Parameters
        ----------
        case, model, arm, seed
            As in `cases`. Without ``arm``, the first that the model was tested on.

        Returns
        -------
        Layers
            For voxels, the (z, y, x) volumes ``labels``, ``probability`` and ``log_odds``. Scores of items and numbers
            for the case are in its ``metadata``.
        """
        return with_labels(self.tested(self.row(case, model, arm, seed))[1])

    def row(self, case: str, model: str, arm: str | None = None, seed: int = 0) -> "pd.Series":
        """Return the first row of `cases` for a test, and refuse one that the run does not have. See `predicted`."""
        return self._row(self.cases, case=case, model=model, arm=arm, seed=seed)

    def tested(self, row: Any) -> tuple[Sample, Prediction]:
        """Return the sample and the scored prediction of one row of `cases`. Their layers are read when wanted."""
        sample = Layers.open(self.store.sample(row["sample"]))
        if self._is_old:
            return sample, migration.upgraded_prediction(self.store, row, self.trial.task, sample)
        return sample, Layers.open(self.store.prediction(row["prediction"]))

    def stored_items(self) -> list[Path]:
        """Return the samples, models and predictions of the store that these results come from."""
        columns = (self.cohort["sample"], self.models["stored_model"], self.cases["prediction"])
        places = (self.store.sample, self.store.model, self.store.prediction)
        return [place(key) for place, keys in zip(places, columns, strict=True) for key in keys.dropna().unique()]

    @functools.cached_property
    def parameters(self) -> list[str]:
        """The columns that differ between the test cases of an arm: drawn settings first, and then measures."""
        first = self.cohort.columns.get_loc("arm") + 1
        names = [name for name in self.cohort.columns[first:] if name not in ("group", "file", "error", "sample")]
        varying = [name for name in names if name in self.units and self.units.groupby("arm")[name].nunique().max() > 1]
        return sorted(varying, key=lambda name: (name != "phantom.dense_fraction", not name.startswith("phantom.")))

    def compare(self, metric: str | None = None, detect: float | None = None) -> "pd.DataFrame":
        """Compare models and arms in pairs.

        Parameters
        ----------
        metric
            The name of one of `metrics`; by default the task's main one.
        detect
            The difference, in the metric's unit, for which the needed test phantoms are counted.

        Returns
        -------
        pandas.DataFrame
            A row for each pair: the first less the second, its 95% interval, and the p-value with Holm's correction.
        """
        from deepvct.engine.results.comparisons import compare

        if detect is not None and not detect > 0:
            raise InputError(f"The difference to detect must be above 0, but is {detect}. Change it.")
        chosen = self.metric(metric)
        counts = self.counts if chosen.name == POOLED_AUC.name else None
        return compare(self.units, self.models, self.arm_levels, chosen.name, detect or chosen.detectable, counts)

    def split(self, metric: str, by: str) -> tuple["pd.DataFrame", "pd.DataFrame"]:
        """Split a metric by a parameter of the cohort.

        Parameters
        ----------
        metric, by
            The names of one of `metrics` and of one of `parameters`.

        Returns
        -------
        tuple of pandas.DataFrame
            The mean and 95% interval in each group, and the rank tests between the groups.
        """
        from deepvct.engine.results.comparisons import split

        by = f"phantom.{by}" if f"phantom.{by}" in self.parameters else by
        if by not in self.parameters:
            choices = suggest(by, self.parameters) if self.parameters else "Nothing does."
            remedy = (
                "A factor's arms are compared in pairs instead."
                if by in next(iter(self.arm_levels.values()))
                else choices
            )
            raise InputError(f"'{by}' does not vary between the test cases of an arm. {remedy}")
        counts = self.counts if metric == POOLED_AUC.name and self.has_counts else None
        return split(self.units, metric, by, self.metric(metric).bounds, counts)

    @property
    def has_counts(self) -> bool:
        return (self.folder / "results" / "counts.npz").is_file()

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """For each row of `cases`, the histogram of the breast's voxels that `analysis.counts` describes."""
        with np.load(self._result("counts.npz"), allow_pickle=False) as arrays:
            return arrays["counts"]

    def sample(self, case: str, arm: str | None = None) -> dict[str, Volume]:
        """Return a case's images and truth as (z, y, x) volumes, by layer. Without ``arm``, those of the first."""
        return dict(Layers.open(self.sample_path(case, arm)))

    def sample_path(self, case: str, arm: str | None = None) -> Path:
        return self.store.sample(self._row(self.cohort, case=case, arm=arm)["sample"])

    def prediction(self, case: str, model: str, arm: str | None = None, seed: int = 0) -> Volume:
        """Return a model's log-odds for each voxel of a test case, as a (z, y, x) volume. See `predicted`."""
        prediction = self.tested(self.row(case, model, arm, seed))[1]
        if "log_odds" not in prediction:
            raise InputError(
                f"'{model}' gives one number for a case or an item, so it has no voxels. Ask for run.predicted."
            )
        return prediction["log_odds"]

    @property
    def notes(self) -> dict[str, dict[str, Any]]:
        """For each case that has either, its ``flagged`` and its ``note``."""
        path = self.folder / "notes.json"
        return read_json(path) if path.exists() else {}

    def set_note(self, case: str, note: str = "", flagged: bool = False) -> None:
        """Keep a note and a flag on a case, in place of those that it had."""
        if not (self.cohort["case"] == Case.named(case).name).any() or Case.named(case).name != case:
            raise InputError(f"The run in {self.folder} has no case '{case}'. Name one as its tables do.")
        notes = self.notes | {case: {"flagged": flagged, "note": note}}
        write_json(self.folder / "notes.json", {name: kept for name, kept in notes.items() if any(kept.values())})

    @property
    def metrics(self) -> list[Metric]:
        """Those that can be compared."""
        pooled = [POOLED_AUC.name] if self.has_counts else []
        return [metric for metric in self.findings["metrics"] if metric.name in (*self.units, *pooled)]

    def metric(self, name: str | None = None) -> Metric:
        """By name; by default that which answers the trial's question."""
        known = {metric.name: metric for metric in self.metrics}
        if (name := name or self.findings["rank_by"]) not in known:
            raise InputError(f"The cases have no metric '{name}'. {suggest(name, known)}")
        return known[name]

    def _result(self, name: str) -> Path:
        path = self.folder / "results" / name
        if not path.is_file():
            if self.has_results:
                tables = ", ".join(sorted(table.name for table in path.parent.glob("*.csv")))
                raise InputError(f"The run in {self.folder} has no results/{name}. Its tables are {tables}.")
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
