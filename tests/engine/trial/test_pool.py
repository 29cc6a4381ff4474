import os
import signal

from deepvct.engine.errors import InputError
from deepvct.engine.runner.executors import local as pool


def test_a_worker_that_is_killed_fails_its_own_task_with_the_signal_and_a_remedy():
    def work(number):
        if number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 2:
            raise InputError("Too thin.")

    errors = dict(pool.run_tasks(work, ((number, (number,)) for number in range(5)), workers=2))
    killed = errors.pop(1)
    assert errors == {0: None, 2: "Too thin.", 3: None, 4: None}
    assert "SIGKILL" in killed
    assert "fewer workers" in killed


def test_workers_share_the_cores_between_them(monkeypatch):
    def work():
        raise InputError(f"{os.environ['NUMBA_NUM_THREADS']} {os.environ['OPENBLAS_NUM_THREADS']}")

    monkeypatch.setattr(pool, "cores", lambda: 7)
    assert dict(pool.run_tasks(work, [("only", ())], workers=2)) == {"only": "3 1"}


def test_the_pool_is_sized_by_memory_as_well_as_by_cores(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 16)
    monkeypatch.setattr(pool, "free_memory_bytes", lambda: 8e9)
    assert [pool.count_workers(100, size) for size in (1e8, 2.5e9, 2e10)] == [16, 3, 1]
    assert pool.count_workers(5, 1e8) == 5
    assert pool.count_workers(100, 1e9, gpu_bytes=4e9) == 2
