"""Set DeepVCT up if need be, and open its window. With arguments, run ``deepvct ARGUMENTS`` instead."""

import os
import subprocess
import sys
from pathlib import Path

import environment

HEADLESS = """There is no display, so the window cannot open. All that it does can be done without it, for example:

    python3 packaging/launch.py run density --out runs/density

Then open runs/density/report.html in a browser. 'python3 packaging/launch.py --help' lists the commands."""


def main(arguments: list[str]) -> None:
    is_window = not arguments or (len(arguments) == 1 and _is_trial_or_run(Path(arguments[0])))
    if is_window and sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        environment.say(HEADLESS)
        sys.exit(2)
    if is_window and (missing := environment.missing_window_packages()):
        environment.say(
            f"The window needs system libraries. On Debian or Ubuntu:\n\n    {environment.install_command(missing)}"
        )
        sys.exit(2)
    environment.prepare(["app", "cluster", "onnx", *["gpu"] * environment.has_nvidia_driver()])
    command = [
        str(environment.PYTHON),
        "-P",
        "-m",
        "deepvct.app.main" if is_window else "deepvct.engine.cli",
        *arguments,
    ]
    if os.name == "nt":
        sys.exit(subprocess.run(command).returncode)
    os.execv(command[0], command)


def _is_trial_or_run(path: Path) -> bool:
    return (path / "run.json").is_file() or (path.is_file() and path.suffix.lower() in (".yaml", ".yml"))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command to go on.")
