"""Results that are named by a hash of all that shaped them, so that none is computed twice."""

import functools
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepvct.engine.errors import InputError
from deepvct.engine.formats.bundles import is_whole_bundle
from deepvct.engine.formats.files import contents, read_json
from deepvct.engine.formats.images import content_hash, files_of
from deepvct.engine.formats.layers import is_whole
from deepvct.engine.learning.models import read_tensors
from deepvct.engine.spec import Spec
from deepvct.engine.trial.cohort import Case, draw_phantom
from deepvct.engine.trial.spec import Arm, Trial

# Raise one of these whenever a change to the code changes what it makes from the same settings.
SIMULATION_VERSION = 1
TISSUE_VERSION = 2
"""Of textured and imported phantoms alone, so that a change to those leaves other stored samples valid."""
LEARNING_VERSION = 2
DENSITY_TRAINING_VERSION = 1
"""The last `LEARNING_VERSION` that changed what the density task's own models learn from the same settings."""
_STORED_NAME = re.compile(r"[0-9a-f]{24}(\.zarr|\.npz|\.safetensors)?")


def digest(*parts: Any) -> str:
    def plain(spec: Spec) -> Any:
        return spec.model_dump(mode="json")

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=plain).encode()).hexdigest()[:24]


def sample_key(trial: Trial, arm: Arm, case: Case, files: str | None = None) -> str:
    """``files`` is the digest of the case's own, if it has any."""
    phantom = draw_phantom(arm.phantom, trial.seed, case)
    settings = (arm.system.model_dump(mode="json", exclude={"name"}), arm.exposure, arm.physics, arm.reconstruction)
    # A file counts by what it holds, and not by where it lies.
    parts = phantom.model_dump(
        mode="json", exclude={name: {"path"} for name in ("outline", "masses", "calcifications")}
    )
    hashes = [file_hash(path) for path in phantom.files()]
    version = [SIMULATION_VERSION, TISSUE_VERSION] if phantom.texture or files else SIMULATION_VERSION
    return digest(version, trial.task.shaping(), trial.seed, case.name, parts, hashes, files, *settings)


def file_hash(path: str) -> str:
    return _hash(path, tuple((each.stat().st_mtime_ns, each.stat().st_size) for each in files_of(Path(path))))


@functools.lru_cache(maxsize=64)
def _hash(path: str, state: object) -> str:
    return content_hash(Path(path))


@dataclass(frozen=True)
class Store:
    folder: Path

    def sample(self, key: str) -> Path:
        return self.folder / "samples" / f"{key}.zarr"

    def model(self, key: str) -> Path:
        return self.folder / "models" / key

    def checkpoint(self, key: str) -> Path:
        return self.folder / "checkpoints" / f"{key}.safetensors"

    def prediction(self, key: str) -> Path:
        return self.folder / "predictions" / f"{key}.zarr"

    def bundle(self, key: str) -> Path:
        """A study's predictions for all the test cases of one arm."""
        return self.folder / "predictions" / f"{key}.npz"

    def damaged(self) -> list[Path]:
        """All that no longer reads as it was written. This reads the whole store."""
        kinds = ("samples", "models", "checkpoints", "predictions")
        stored = (path for kind in kinds for path in contents(self.folder / kind) if _STORED_NAME.fullmatch(path.name))
        return [path for path in stored if not _is_whole(path)]


def _is_whole(path: Path) -> bool:
    if path.suffix in (".zarr", ".npz"):
        return is_whole(path) if path.suffix == ".zarr" else is_whole_bundle(path)
    try:
        if (path / "calibration.json").exists():
            read_json(path / "calibration.json")
        elif path.is_dir():
            read_json(path / "model.json")
            read_tensors(path / "weights.safetensors")
        else:
            read_tensors(path)
    except (InputError, OSError):
        return False
    return True
