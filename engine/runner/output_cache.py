"""Keeping the outputs of a user's model, so that it is called only once for each item."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepvct.engine.models.data import ModelOutput

_MOST_BYTES_IN_MEMORY = 2**29


class OutputCache:
    """What does not fit in memory waits in a temporary folder, which goes when this does."""

    def __init__(self) -> None:
        self._outputs: dict[tuple[str, str], ModelOutput] = {}
        self._bytes = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def get(self, model: str, sample_key: str) -> ModelOutput | None:
        return self._outputs.get((model, sample_key))

    def put(self, model: str, sample_key: str, output: ModelOutput) -> None:
        self._bytes += output.values.nbytes
        if self._bytes > _MOST_BYTES_IN_MEMORY and output.level == "voxel":
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="deepvct-", ignore_cleanup_errors=True)
            np.save(path := Path(self._folder.name, f"{len(self._outputs)}.npy"), output.values)
            output = replace(output, values=np.load(path, mmap_mode="r"))
        self._outputs[model, sample_key] = output
