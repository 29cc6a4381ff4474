import functools
import os
from pathlib import Path

import pytest
from filelock import FileLock


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        for item in items:
            if item.get_closest_marker("full"):
                item.add_marker(pytest.mark.skip(reason="runs with --full"))


@pytest.fixture(scope="session")
def shared_data():
    """Public reference files, which lie beside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"the reference files are not at {folder}")
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a named run, which the first of the tests' processes to ask for it makes in the folder that it is given."""
    from deepvct import engine

    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    def run(name, make, folder_name="run"):
        folder, done = shared / name / folder_name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not done.exists():
                folder.parent.mkdir(exist_ok=True)
                make(folder)
                done.touch()
        return engine.open_run(folder)

    return run


@pytest.fixture(scope="session")
def finished_run(made_once):
    """The tiny trial at two doses. Tests that change it work on a copy."""
    from trials import TINY, deepvct

    def make(folder):
        (trial := folder.with_name("tiny.yaml")).write_text(TINY + "factors: {exposure.mgd_mgy: [0.01, 2]}\n")
        done = deepvct("run", trial, "--out", folder, "--workers", 2, "--device", "cpu")
        assert done.returncode == 0, done.stderr

    return made_once("finished", make, "a run, naïve")


@pytest.fixture(scope="session")
def plain_run(made_once):
    """One arm, with enough training cases for a mean image. Tests that change it work on a copy."""
    from deepvct import engine
    from trials import BASELINE, tiny

    changes = {"cohort": {"train": 8, "validation": 2, "test": 4}, "models": BASELINE, "reconstruction.slab_mm": 24}
    return made_once("plain", lambda folder: engine.run(tiny(changes), folder, workers=1, device="cpu"))


@pytest.fixture(scope="session")
def study_run(made_once):
    """Gives the finished small run of a template. Tests that change it work on a copy."""
    from deepvct.engine.trial.files import trial_text
    from studies import small
    from trials import deepvct

    def make(template, folder):
        (trial := folder.with_name("trial.yaml")).write_text(trial_text(small(template)), encoding="utf-8")
        done = deepvct("run", trial, "--out", folder, "--device", "cpu")
        assert (done.returncode, "Warning" in done.stderr) == (0, False), done.stderr

    return functools.cache(lambda template: made_once(f"study-{template}", functools.partial(make, template)))
