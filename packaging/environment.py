"""Making the virtual environment that launch.py and check.py use. It needs only the standard library."""

import contextlib
import ctypes.util
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSION = (ROOT / ".python-version").read_text().strip()
"""The newest Python for which every library has a build. h5py, python-gdcm and onnxruntime have none for 3.15."""
CONSTRAINTS = ROOT / "packaging" / "constraints.txt"
_READY, _INSTALLING, _LOCK = VENV / "deepvct-ready.json", VENV / "deepvct-installing", ROOT / ".venv.lock"

# What Qt and OpenGL load, and the Debian or Ubuntu package that holds each.
WINDOW_LIBRARIES = {
    "GL": "libgl1",
    "EGL": "libegl1",
    "GLX_mesa": "libglx-mesa0",
    "glib-2.0": "libglib2.0-0",
    "dbus-1": "libdbus-1-3",
    "fontconfig": "libfontconfig1",
    "X11-xcb": "libx11-xcb1",
    "xkbcommon-x11": "libxkbcommon-x11-0",
    "xcb-cursor": "libxcb-cursor0",
    "xcb-icccm": "libxcb-icccm4",
    "xcb-keysyms": "libxcb-keysyms1",
    "xcb-randr": "libxcb-randr0",
    "xcb-shape": "libxcb-shape0",
    "xcb-xkb": "libxcb-xkb1",
}


def say(text: str) -> None:
    """On standard error, so that a command's JSON stays alone on standard output."""
    print(text, file=sys.stderr, flush=True)


def missing_window_packages() -> list[str]:
    if sys.platform != "linux":
        return []
    wanted = {
        name: package for name, package in WINDOW_LIBRARIES.items() if name != "GLX_mesa" or not has_nvidia_driver()
    }
    return [package for name, package in wanted.items() if ctypes.util.find_library(name) is None]


def install_command(packages: Iterable[str]) -> str:
    return f"sudo apt-get update && sudo apt-get install {' '.join(packages)}"


def has_nvidia_driver() -> bool:
    return (
        shutil.which("nvidia-smi") is not None
        and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    )


def prepare(extras: Iterable[str]) -> None:
    """Return once `VENV` holds the project with these extras, at the pinned versions."""
    wanted = set(extras)
    if _is_ready(wanted):
        return
    with _alone():
        if not _is_ready(wanted):
            _install(wanted | set(_state().get("extras", [])))


def _base_python() -> list[str]:
    """Return the command of the Python that `VENV` is made from, which need not be the one that runs this."""
    if sys.version.startswith(f"{VERSION}."):
        return [sys.executable]
    for name, *options in ([f"python{VERSION}"], ["py", f"-{VERSION}"]):
        program = shutil.which(name)
        if program and subprocess.run([program, *options, "-V"], cwd=ROOT, capture_output=True).returncode == 0:
            return [program, *options]
    sys.exit(
        f"DeepVCT needs Python {VERSION}, the newest that all its libraries are built for, but this is "
        f"{sys.version.split()[0]}. Install it beside this one, as python{VERSION}, and start again."
    )


def _state() -> dict:
    try:
        return json.loads(_READY.read_bytes())
    except (OSError, ValueError):
        return {}


def _fingerprint() -> str:
    """Changes with the requirements, and with the checkout's place, which an environment does not survive."""
    requirements = VERSION.encode() + (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes()
    return hashlib.sha256(requirements + bytes(ROOT)).hexdigest()


def _is_ready(extras: set[str]) -> bool:
    state = _state()
    is_current = state.get("fingerprint") == _fingerprint() and extras <= set(state["extras"])
    return is_current and PYTHON.exists() and not _INSTALLING.exists()


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """Two starts at once take turns. The system drops the lock if its holder is killed."""
    with _LOCK.open("w") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("Waiting for another start of DeepVCT to finish setting up.")
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _install(extras: set[str]) -> None:
    """pip cannot tell a package that it was killed in the middle of, so an interrupted set-up starts afresh."""
    interrupted, moved = _INSTALLING.exists(), _state().get("root", str(ROOT)) != str(ROOT)
    python, is_outdated = _base_python(), bool(_state()) and _state().get("python") != VERSION
    if interrupted:
        say("The last set-up was interrupted. Starting it again; what it downloaded is kept.")
    say(f"[1/3] Setting up {VENV}. The first time downloads about 3 GB, and takes a few minutes.")
    is_usable = not (interrupted or moved or is_outdated) and _succeeds([PYTHON, "-m", "pip", "--version"], quiet=True)
    if not is_usable and _is_somebody_elses():
        sys.exit(f"{VENV} was not made by DeepVCT and has no pip, so it was left as it is. Move it, and start again.")
    if not is_usable and not _succeeds([*python, "-m", "venv", "--clear", VENV]):
        remedy = install_command(["python3-venv"])
        sys.exit(f"Python could not make a virtual environment. On Debian or Ubuntu: {remedy}")
    _INSTALLING.touch()
    say(f"[2/3] Installing DeepVCT with the extras: {', '.join(sorted(extras)) or 'none'}.")
    project = f".[{','.join(sorted(extras))}]" if extras else "."
    pip: list[str | Path] = [
        PYTHON,
        "-m",
        "pip",
        "install",
        "--disable-pip-version-check",
        "-c",
        CONSTRAINTS.relative_to(ROOT),
        "-e",
        project,
    ]
    if not _succeeds(pip):
        sys.exit(
            "The installation failed, as pip says above. Check the network, the free disk space, and that there is "
            "a C++ compiler, which pyjpegls needs. Then try again."
        )
    _INSTALLING.unlink()
    say("[3/3] Compiling the kernels for this processor, once.")
    if not _succeeds(
        [PYTHON, "-P", "-c", "from deepvct.engine.kernels.warmup import compile_kernels; compile_kernels()"]
    ):
        sys.exit(f"The kernels did not compile, as it says above. Remove {VENV} and try again.")
    state = {"fingerprint": _fingerprint(), "extras": sorted(extras), "root": str(ROOT), "python": VERSION}
    _READY.write_text(json.dumps(state))


def _is_somebody_elses() -> bool:
    """Whether the environment holds packages, but no sign that it was set up here."""
    packages = (path.name.partition("-")[0] for path in VENV.glob("**/site-packages/*.dist-info"))
    return not (_READY.exists() or _INSTALLING.exists()) and bool(set(packages) - {"pip", "setuptools"})


def _succeeds(command: list[str | Path], quiet: bool = False) -> bool:
    stream = subprocess.DEVNULL if quiet else sys.stderr
    try:
        return subprocess.run(list(map(str, command)), cwd=ROOT, stdout=stream, stderr=stream).returncode == 0
    except OSError:
        return False
