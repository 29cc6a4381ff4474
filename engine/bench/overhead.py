"""What the runner itself takes for a case: naming its sample, and sending it to a worker that does nothing."""

import importlib.util
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepvct.engine.bench.measures import timed
from deepvct.engine.errors import DeepVctError
from deepvct.engine.results.run import update_record
from deepvct.engine.results.store import Store
from deepvct.engine.runner.executors.local import Cluster, Workers, run_tasks
from deepvct.engine.runner.inputs import Inputs
from deepvct.engine.trial.files import make_trial


def runner_overhead(cases: int) -> dict[str, float]:
    """Return the milliseconds per case with two workers, including their start-up. Dask needs the extra 'cluster'."""
    trial = make_trial({"cohort": {"train": cases - 2, "validation": 1, "test": 1}})
    ((name, arm),) = trial.arms().items()
    keys, naming = timed(lambda: Inputs(trial, dict.fromkeys(trial.cohort.cases())).sample_keys[name])
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        update_record(store.folder)

        def sending(workers: Workers) -> float:
            tasks = ((case, (0, trial.task, case, {store.sample(key): arm}, "cpu", None)) for case, key in keys.items())
            errors, seconds = timed(lambda: dict(run_tasks(_nothing, tasks, workers)))
            if errors != dict.fromkeys(keys):
                raise DeepVctError("A case that does nothing failed or was lost. Please report this.")
            return 1000 * seconds.wall / cases

        figures = {"cases": cases, "naming_ms": 1000 * naming.wall / cases, "local_ms": sending(2)}
        if importlib.util.find_spec("distributed"):
            with local_scheduler(2) as address:
                figures["dask_ms"] = sending(Cluster(address, store.folder))
    return figures


@contextmanager
def local_scheduler(workers: int) -> Iterator[str]:
    """The address of a Dask scheduler with worker processes, all of which listen on loopback only."""
    import dask
    from distributed import LocalCluster

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    # Dask would otherwise set this process's environment to one thread, which every later run would inherit.
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": {}}),
        LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, **private) as cluster,
    ):
        yield cluster.scheduler_address


def _nothing(*arguments: object) -> None:
    pass
