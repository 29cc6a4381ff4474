"""A trial that runs in seconds, and the command line as a user calls it."""

import subprocess
import sys

from deepvct import engine
from deepvct.engine.formats.documents import parse_yaml
from deepvct.engine.trial.keys import assign

TINY = """\
name: Tiny  # kept as written
cohort: {train: 2, validation: 1, test: 3}
phantom:
  volume_ml: 250
  voxel_mm: 1.0
  compartments: 100  # few, so that they are large
  dense_fraction: {one_of: [0.2, 0.4]}
system:
  preset: hologic-dimensions
  path: {views: 5}
  detector: {binning: 8}
physics: {photons: 20000}
reconstruction: {pixel_mm: 2, plane_spacing_mm: 2}
models:
  unet: {kind: unet, steps: 8, width: 4, patch: [16, 16, 16]}
  threshold: {kind: threshold}
  position-prior: {kind: position-prior}
"""
BASELINE = {"threshold": {"kind": "threshold"}}
COMMAND = [sys.executable, "-P", "-m", "deepvct.engine.cli"]


def tiny(changes=None):
    data = parse_yaml(TINY, "tiny")
    for key, value in (changes or {}).items():
        assign(data, key, value)
    return engine.make_trial(data)


def of_files(files, changes=None):
    """The tiny trial on a folder, without the settings that its files replace."""
    replaced = ("phantom", "system", "physics") if files.get("of") == "images" else ("phantom",)
    return tiny({key: {} for key in replaced} | {"cohort.files": files} | (changes or {}))


def deepvct(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def snapshot(folder):
    """Every file's place, bytes and time of change."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
