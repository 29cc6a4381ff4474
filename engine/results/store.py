"""Results that are named by a hash of all that shaped them, so that none is computed twice."""

import functools
import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import PARTIAL, contents, read_json, remove, remove_partials
from deepvct.engine.formats.images import content_hash, files_of
from deepvct.engine.formats.layers import is_whole
from deepvct.engine.models.card import CARD, WEIGHTS, read_tensors
from deepvct.engine.registry import code_digests
from deepvct.engine.spec import Spec, stored_form
from deepvct.engine.trial.cohort import Case, draw_phantom
from deepvct.engine.trial.spec import Arm, Trial

# Raise one of these whenever a change to the code changes what it makes from the same settings.
SIMULATION_VERSION = 2
TISSUE_VERSION = 2
"""Of textured and imported phantoms alone, so that a change to those leaves other stored samples valid."""
TRAINING_VERSION = 1
"""Of what models learn, and of their operating points."""
SCORING_VERSION = 3
"""Of predictions, their scores and the results."""
_USERS = ".users"
_FOLDERS = ("samples", "models", "checkpoints", "predictions", _USERS)


def digest(*parts: Any) -> str:
    """Return the store's name for plain data and specifications."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=stored_form).encode()).hexdigest()[:24]


def sample_key(trial: Trial, arm: Arm, case: Case, files: str | None = None, simulation: int | None = None) -> str:
    """Return the name of one case's sample in one arm. ``files`` is the digest of the case's own, if it has any.

    ``simulation`` asks for the name that an earlier `SIMULATION_VERSION` gave it.
    """
    simulation = simulation or SIMULATION_VERSION
    phantom, task = draw_phantom(arm.phantom, trial.seed, case), trial.task
    settings = (stored_form(arm.system, ["name"]), arm.exposure, arm.physics, arm.reconstruction)
    named = [*phantom.named_files(), *Spec.named_files(task), *arm.reconstruction.named_files()]
    version = [simulation, TISSUE_VERSION] if phantom.is_textured or files else simulation
    parts = (version, task.shaping(), trial.seed, case.name, phantom, list(map(file_hash, named)), files, *settings)
    return digest(*parts, *code_digests(task, phantom, arm.reconstruction))


def file_hash(path: str) -> str:
    return _hash(path, tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files_of(Path(path))))


@functools.lru_cache(maxsize=64)
def _hash(path: str, state: object) -> str:
    return content_hash(Path(path))


@dataclass(frozen=True)
class Store:
    """A folder of samples, models and predictions. Several runs may use one at the same time."""

    folder: Path

    def sample(self, key: str) -> Path:
        return self.folder / "samples" / f"{key}.zarr"

    def model(self, key: str) -> Path:
        return self.folder / "models" / key

    def checkpoint(self, key: str) -> Path:
        return self.folder / "checkpoints" / f"{key}.safetensors"

    def prediction(self, key: str) -> Path:
        return self.folder / "predictions" / f"{key}.zarr"

    def check(self) -> None:
        """Refuse a folder that holds anything but a store."""
        strangers = [path.name for path in contents(self.folder) if path.name not in _FOLDERS]
        if self.folder.is_file() or strangers:
            cause = f"it holds '{strangers[0]}'" if strangers else "it is a file"
            raise InputError(f"{self.folder} is no store: {cause}. Choose a new folder, or a run's store/.")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Mark it as in use. The first user removes what killed processes left, which no other may be writing."""
        (users := self.folder / _USERS).mkdir(parents=True, exist_ok=True)
        mark = FileLock(users / f"{uuid.uuid4().hex}.run")
        with FileLock(users / "entry"):
            if not [path for path in users.glob("*.run") if _is_held(path)]:
                for name in _FOLDERS:
                    remove_partials(self.folder / name)
            mark.acquire()
        try:
            yield
        finally:
            mark.release()
            remove(Path(mark.lock_file))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Give an empty folder on the store's disk, and remove it afterwards."""
        (folder := self.folder / "checkpoints" / f"{PARTIAL}scratch-{uuid.uuid4().hex[:8]}").mkdir(parents=True)
        try:
            yield folder
        finally:
            remove(folder)


def _is_held(path: Path) -> bool:
    """Return whether a running process holds a lock. One that none holds is removed."""
    try:
        with FileLock(path, timeout=0):
            pass
    except (Timeout, PermissionError):
        return True
    remove(path)
    return False


def is_intact(path: Path) -> bool:
    """Return whether a stored sample, model or prediction reads as it was written."""
    if path.suffix == ".zarr":
        return is_whole(path)
    try:
        read_json(path / CARD)
        read_tensors(path / WEIGHTS)
    except (InputError, OSError):
        return False
    return True
