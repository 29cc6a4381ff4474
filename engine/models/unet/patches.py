"""Random patches of the training cases, in constant memory. A step's batch depends only on the seed and the step."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from deepvct.engine.models.breast_volume import BreastVolume, LabelledVolume
from deepvct.engine.models.unet.settings import UNetSettings

SCRATCH_BYTES = 8 * 2**30
_FEWEST_HELD = 4
_ROUNDS = 4
_TRIES = 4


class Patches:
    """Batches of (patches, channels, z, y, x): the inputs, then the truth, then the outline.

    Prepared cases wait in ``folder``. Where they would not all fit in `SCRATCH_BYTES`, a window moves round them.
    """

    def __init__(
        self,
        spec: UNetSettings,
        cases: Sequence[LabelledVolume],
        prepare: Callable[[BreastVolume, np.ndarray], np.ndarray],
        seed: int,
        folder: Path,
    ) -> None:
        self._spec, self._cases, self._prepare, self._seed, self._folder = spec, cases, prepare, seed, folder
        folder.mkdir(exist_ok=True)
        self._written = {int(path.stem) for path in folder.iterdir()}
        self._held = min(len(cases), max(_FEWEST_HELD, SCRATCH_BYTES // self._case(0).nbytes))

    def batch(self, step: int) -> np.ndarray:
        rng, count = np.random.default_rng([step, self._seed]), len(self._cases)
        first = step * _ROUNDS * count // self._spec.steps
        for index in [index for index in self._written if (index - first) % count >= self._held]:
            (self._folder / f"{index}.npy").unlink()
            self._written.remove(index)
        chosen = [
            self._case((first + place) % count) for place in rng.integers(self._held, size=self._spec.batch).tolist()
        ]
        size = np.min([self._spec.patch, *(case.shape[1:] for case in chosen)], axis=0)
        return np.stack([self._patch(case, size, rng) for case in chosen])

    def _case(self, index: int) -> np.ndarray:
        path = self._folder / f"{index}.npy"
        if index not in self._written:
            np.save(path, self._prepare(*self._cases[index]).astype(np.float16))
            self._written.add(index)
        return np.load(path, mmap_mode="r")

    def _patch(self, case: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Corners are drawn beyond the edges and moved back, or the edges would seldom be seen."""
        room = case.shape[1:] - size
        for _ in range(_TRIES):
            z, y, x = np.clip(rng.integers(-(size // 4), room + size // 4, endpoint=True), 0, room)
            patch = case[:, z : z + size[0], y : y + size[1], x : x + size[2]]
            if rng.random() < patch[-1, ::4, ::4, ::4].mean(dtype=np.float32):
                break
        return np.flip(patch, tuple(np.flatnonzero(rng.random(3) < 0.5 * self._spec.flips) + 1))
