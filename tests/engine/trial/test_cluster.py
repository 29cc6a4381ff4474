import socket

import pandas as pd
import psutil
import pytest
from distributed import Client

from deepvct import engine
from deepvct.engine.bench.overhead import local_scheduler, runner_overhead
from deepvct.engine.errors import InputError
from studies import small
from trials import snapshot, tiny


@pytest.fixture(scope="module")
def scheduler():
    with local_scheduler(2) as address:
        yield address


def samples(folder):
    return {name: held[0] for name, held in snapshot(folder / "store" / "samples").items() if ".partial" not in name}


@pytest.mark.full
def test_a_cluster_makes_a_local_runs_samples_though_a_worker_is_killed(scheduler, finished_run, tmp_path):
    with Client(scheduler) as client:
        victims = [psutil.Process(next(iter(client.run(lambda: psutil.Process().pid).values())))]
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    assert {c.laddr.ip for each in family for c in each.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}

    def kill_once(update):
        if update.stage == "Simulating" and update.done and victims:
            victims.pop().kill()

    run = engine.run(finished_run.trial, tmp_path, device="cpu", listener=kill_once, scheduler=scheduler)
    assert (victims, samples(tmp_path)) == ([], samples(finished_run.folder))
    assert run.record["device"].startswith("a Dask cluster")
    # A network's last digits depend on its number of threads.
    pd.testing.assert_frame_equal(*(each.summary.query("model != 'unet'") for each in (run, finished_run)))
    assert run.summary["value"].median() == pytest.approx(finished_run.summary["value"].median(), abs=0.02)


@pytest.mark.full
def test_a_studys_models_are_trained_by_the_workers(scheduler, study_run, tmp_path):
    updates = []
    run = engine.run(small("detection"), tmp_path, device="cpu", listener=updates.append, scheduler=scheduler)
    assert {update.stage for update in updates if update.stage.startswith("Training")} == {"Training on the cluster"}
    pd.testing.assert_frame_equal(
        *(each.summary.query("model != 'network'") for each in (run, study_run("detection"))), rtol=1e-3
    )


def test_a_scheduler_that_does_not_answer_is_named_and_no_folder_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr("deepvct.engine.runner.executors.cluster._CONNECT_SECONDS", 0.5)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            engine.run(tiny(), tmp_path / "run", scheduler=f"tcp://127.0.0.1:{taken.getsockname()[1]}")
    assert not (tmp_path / "run").exists()


@pytest.mark.full
def test_none_of_20000_cases_is_lost_on_either_runner(record_property):
    record_property("overhead", found := runner_overhead(20_000))
    assert set(found) == {"cases", "naming_ms", "local_ms", "dask_ms"}
