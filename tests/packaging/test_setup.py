import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from deepvct.engine.formats.documents import parse_yaml
from trials import TINY

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def checkout(tmp_path):
    """The set-up scripts in a folder of their own, with the commands that they would run recorded."""
    shutil.copytree(ROOT / "packaging", tmp_path / "packaging", ignore=shutil.ignore_patterns("src"))
    for name in ("pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    spec = importlib.util.spec_from_file_location("environment", tmp_path / "packaging" / "environment.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.commands, module.stop_in_pip = [], False

    def run(command, quiet=False):
        module.commands.append(text := " ".join(map(str, command[1:])))
        if "venv --clear" in text:
            shutil.rmtree(module.VENV, ignore_errors=True)
            module.PYTHON.parent.mkdir(parents=True)
            module.PYTHON.touch()
        if "pip install" in text and module.stop_in_pip:
            raise KeyboardInterrupt
        return module.PYTHON.exists()

    module._succeeds = run
    return module


def test_the_second_start_installs_nothing(checkout):
    checkout.prepare(["app"])
    assert any("-c packaging/constraints.txt -e .[app]" in command for command in checkout.commands)
    checkout.commands.clear()
    checkout.prepare(["app"])
    assert checkout.commands == []


def test_new_pins_or_extras_are_installed_into_the_same_environment(checkout):
    checkout.prepare(["app"])
    checkout.commands.clear()
    checkout.prepare(["test"])
    checkout.CONSTRAINTS.write_text("numpy==2.0\n")
    checkout.prepare(["app"])
    assert sum(".[app,test]" in command for command in checkout.commands) == 2
    assert not any("venv --clear" in command for command in checkout.commands)


def test_an_environment_of_another_python_is_made_anew(checkout):
    checkout.prepare(["app"])
    state = json.loads(checkout._READY.read_text())
    checkout._READY.write_text(json.dumps({"fingerprint": "earlier", "extras": state["extras"], "root": state["root"]}))
    checkout.commands.clear()
    checkout.prepare(["app"])
    assert any("venv --clear" in command for command in checkout.commands)


def test_under_another_python_the_right_one_is_looked_for_and_named_if_it_is_missing(checkout, monkeypatch, tmp_path):
    checkout.VERSION = "3.99"
    with pytest.raises(SystemExit, match=r"needs Python 3\.99"):
        checkout.prepare(["app"])
    (program := tmp_path / "python3.99").write_text("#!/bin/sh\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert checkout._base_python() == [str(program)]


def test_an_interrupted_install_starts_afresh(checkout):
    checkout.stop_in_pip = True
    with pytest.raises(KeyboardInterrupt):
        checkout.prepare(["app"])
    (half := checkout.VENV / "half-written").touch()
    checkout.stop_in_pip = False
    checkout.prepare(["app"])
    assert not half.exists()
    assert "compile_kernels" in checkout.commands[-1]


def test_an_environment_that_another_tool_made_is_never_cleared(checkout):
    (package := checkout.VENV / "lib" / "python3.14" / "site-packages" / "mine-1.0.dist-info").mkdir(parents=True)
    with pytest.raises(SystemExit, match="not made by DeepVCT"):
        checkout.prepare(["app"])
    assert package.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_or_its_libraries_the_launcher_says_what_to_do(checkout):
    launch, env = (
        checkout.ROOT / "packaging" / "launch.py",
        {key: value for key, value in os.environ.items() if "DISPLAY" not in key},
    )
    done = subprocess.run([sys.executable, launch], env=env, capture_output=True, text=True)
    assert (done.returncode, "launch.py run density --out" in done.stderr) == (2, True)
    script = (
        "import ctypes.util as c, launch; c.find_library = lambda n: None if n == 'xcb-cursor' else n; launch.main([])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=launch.parent, env=env | {"DISPLAY": ":0"}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.split("install ")[-1].strip()) == (2, "libxcb-cursor0")
    assert not checkout.VENV.exists()


def test_every_dependency_is_pinned_by_version_alone():
    def plain(name):
        return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", name)[0]).lower()

    lines = [
        line for line in (ROOT / "packaging" / "constraints.txt").read_text().splitlines() if not line.startswith("#")
    ]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [
        *project["dependencies"],
        *(name for extra in project["optional-dependencies"].values() for name in extra),
    ]
    assert set(map(plain, wanted)) <= set(map(plain, lines))


@pytest.fixture
def clone(tmp_path):
    listed = subprocess.run(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    for name in listed.stdout.splitlines():
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "clone" / name, follow_symlinks=False)
    return tmp_path / "clone"


@pytest.mark.full
def test_a_wheel_and_a_git_url_install_and_run_outside_the_checkout_and_the_engine_needs_no_qt(clone, tmp_path):
    def call(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def install(*wanted):
        call(programs / "pip", "install", "-q", "--no-compile", "-c", "constraints.txt", *wanted)

    def run_and_open(out):
        if not (tmp_path / out).exists():
            call(programs / "deepvct", "run", "density", "--out", out, "--device", "cpu", *small)
        if list(tmp_path.glob("env/lib/*/site-packages/PySide6")):
            title = "xdotool search --sync --name '^Installed - DeepVCT$'"
            call(
                "xvfb-run", "-a", "sh", "-c", f"env/bin/deepvct-app {out} & timeout 300 {title}; s=$?; kill $!; exit $s"
            )
            return True
        return False

    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "DEEPVCT_STATE": str(tmp_path / "state")
    }
    programs, settings = tmp_path / "env" / "bin", parse_yaml(TINY, "tiny") | {"name": "Installed"}
    small = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    shutil.copy(clone / "packaging" / "constraints.txt", tmp_path)
    sources = (path for part in ("app", "engine", "resources") for path in (clone / part).rglob("*") if path.is_file())
    sources = {f"deepvct/{path.relative_to(clone).as_posix()}" for path in sources}
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.invalid commit -qm test"):
        call("git", *command.split(), cwd=clone)
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-q", clone)
    (wheel,) = tmp_path.glob("*.whl")
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
    try:
        call(sys.executable, "-m", "venv", "env")
        install(wheel)
        assert not run_and_open("from-wheel")
        install(f"{wheel}[app]")
        assert run_and_open("from-wheel")
        call(programs / "pip", "uninstall", "-qy", "deepvct")
        install(f"git+{clone.as_uri()}")
        assert run_and_open("from-git")
    finally:
        shutil.rmtree(tmp_path / "env", ignore_errors=True)
    assert len({(tmp_path / out / "results" / "summary.csv").read_text() for out in ("from-wheel", "from-git")}) == 1


@pytest.mark.full
def test_a_fresh_clone_sets_itself_up_with_one_command(clone):
    command = [sys.executable, clone / "packaging" / "launch.py", "plan", "density", "--json"]
    try:
        first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    finally:
        shutil.rmtree(clone / ".venv", ignore_errors=True)
    assert (first.returncode, first.stdout[0], "[3/3]" in first.stderr) == (0, "{", True)
    assert (second.returncode, second.stderr) == (0, "")
