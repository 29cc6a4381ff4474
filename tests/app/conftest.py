import pytest

from deepvct.app import memory
from deepvct.app.main import make_application
from driving import activate, close
from trials import TINY


@pytest.fixture(scope="session")
def qapp():
    return make_application()


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """No test sees or changes the user's settings, or another test's."""
    monkeypatch.setenv("DEEPVCT_STATE", str(tmp_path / "state"))
    memory.settings().setValue("results", str(tmp_path / "runs"))


@pytest.fixture
def new_window(qtbot):
    from deepvct.app.menus import make_window

    made = []

    def make():
        made.append(window := make_window())
        window.setGeometry(0, 0, 1366, 700)
        window.show()
        activate(window)
        return window

    yield make
    for window in made:
        close(window)
        assert all(helper.process is None or helper.process.poll() is not None for helper in window.helpers.values())
        window.deleteLater()


@pytest.fixture
def window(new_window, tmp_path):
    """With the tiny trial open."""
    window = new_window()
    (path := tmp_path / "tiny.yaml").write_text(TINY)
    window.open_path(path)
    return window
