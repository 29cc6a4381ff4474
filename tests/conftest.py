import functools
import os
from pathlib import Path

import pytest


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
def finished_run(tmp_path_factory):
    """The tiny trial at two doses. Tests that change it work on a copy."""
    from deepvct import engine
    from trials import TINY, deepvct

    folder = tmp_path_factory.mktemp("finished") / "a run, naïve"
    (trial := folder.with_name("tiny.yaml")).write_text(TINY + "factors: {exposure.mgd_mgy: [0.01, 2]}\n")
    done = deepvct("run", trial, "--out", folder, "--workers", 2, "--device", "cpu")
    assert done.returncode == 0, done.stderr
    return engine.open_run(folder)


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """One arm, with enough training cases for a mean image. Tests that change it work on a copy."""
    from deepvct import engine
    from trials import BASELINE, tiny

    changes = {"cohort": {"train": 8, "validation": 2, "test": 4}, "models": BASELINE, "reconstruction.slab_mm": 24}
    return engine.run(tiny(changes), tmp_path_factory.mktemp("plain") / "run", workers=1, device="cpu")


@pytest.fixture(scope="session")
def study_run(tmp_path_factory):
    """Gives the finished small run of a template. Tests that change it work on a copy."""
    from deepvct import engine
    from deepvct.engine.trial.files import trial_text
    from studies import small
    from trials import deepvct

    @functools.cache
    def run(template):
        folder = tmp_path_factory.mktemp(template)
        (folder / "trial.yaml").write_text(trial_text(small(template)), encoding="utf-8")
        done = deepvct("run", folder / "trial.yaml", "--out", folder / "run", "--device", "cpu")
        assert (done.returncode, "Warning" in done.stderr) == (0, False), done.stderr
        return engine.open_run(folder / "run")

    return run
