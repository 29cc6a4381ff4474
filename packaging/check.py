"""Set up what the tests need, then check the style, the types, the import rules and the behaviour."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import environment

_PROGRAMS = {"g++": "g++", "Xvfb": "xvfb", "xauth": "xauth", "xdotool": "xdotool", "dciodvfy": "dicom3tools"}
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}
"""Several processes share the cores, so an idle thread that spins takes time from the others."""
_VIRTUAL_SCREEN = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1920x1080x24"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="add the slow tests: clean installs, kills, every network")
    full = ["--full"] * parser.parse_args().full
    _install_system_packages()
    environment.prepare(["app", "cluster", "onnx", "test", *["gpu"] * environment.has_nvidia_driver()])
    python = [str(environment.PYTHON), "-P", "-m"]
    screen = _VIRTUAL_SCREEN if sys.platform == "linux" else []
    # The window's jobs lower their own priority, and would starve beside tests that did not.
    humble = ["nice", "-n", "19"] * bool(shutil.which("nice"))
    shared = ["--numprocesses", "2", "--dist", "worksteal"]
    steps = {
        "Style": [*python, "ruff", "check", "."],
        "Format": [*python, "ruff", "format", "--check", "."],
        "Types": [*python, "mypy"],
        "Import rules": [str(environment.PYTHON.with_name("lint-imports"))],
        "Engine": [*humble, *python, "pytest", "-p", "no:pytest-qt", *shared, *full],
        # torch and Mesa's OpenGL cannot share a process, so the window's tests have their own.
        "Window": [*screen, *python, "pytest", "tests/app", *full],
    }
    # The other steps often wait, so they run beside the engine's tests, which take what they leave of the cores.
    with ThreadPoolExecutor(1) as beside:
        others = {name: beside.submit(_passes, name, command) for name, command in steps.items() if name != "Engine"}
        failed = [] if _passes("Engine", steps["Engine"]) else ["Engine"]
    failed += [name for name, passed in others.items() if not passed.result()]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


def _install_system_packages() -> None:
    if sys.platform != "linux":
        return
    missing = environment.missing_window_packages() + [
        pack for name, pack in _PROGRAMS.items() if not shutil.which(name)
    ]
    if not missing:
        return
    missing += ["libgl1-mesa-dri", "fonts-dejavu-core"]
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"The tests need system packages. On Debian or Ubuntu:\n\n    {environment.install_command(missing)}")
    quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for command in (["update"], ["install", "--yes", "--no-install-recommends", *missing]):
        subprocess.run(["apt-get", "-qq", *command], env=quiet, check=True)


def _passes(name: str, command: list[str]) -> bool:
    started, env = time.monotonic(), os.environ | _NO_SPINNING
    env |= {"PYTHONPATH": str(environment.ROOT / "packaging" / "src")} if name == "Import rules" else {}
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        passed = subprocess.run(command, cwd=environment.ROOT, env=env, stdout=output, stderr=output).returncode == 0
        output.seek(0)
        verdict = f"{'passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s"
        environment.say(f"\n== {name}\n{output.read()}== {name}: {verdict}")
    return passed


if __name__ == "__main__":
    main()
