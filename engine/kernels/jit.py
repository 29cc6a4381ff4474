"""Decorators that compile the CPU kernels once, into a cache on disk.

Python calls the `serial` and `threaded` functions. The others are compiled into those, which saves building a wrapper
and a cache entry for each.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

Decorator = Callable[[Any], Any]

# Fused multiply-adds and reciprocals are allowed. Infinities and NaNs keep their meaning.
_ARITHMETIC = {"error_model": "numpy", "fastmath": {"contract", "nsz", "arcp"}}
_INNER = {"no_cfunc_wrapper": True, **_ARITHMETIC}
_SHARED = [
    Path(__file__).with_name(f"{name}.py")
    for name in ("across", "jit", "lanes", "lobules", "photons", "random", "tiles")
]


def cache_indexes(folder: Path) -> list[Path]:
    """Return the paths of numba's index files in a folder, one for each kernel cached by this version of Python."""
    return sorted(folder.glob(f"*.py{sys.version_info.major}{sys.version_info.minor}*.nbi"))


@functools.cache
def _drop_stale(folder: Path) -> None:
    """Delete outdated cache indexes. Numba notices changes to a kernel's file, but not to the files that it calls."""
    changed = max(path.stat().st_mtime for path in _SHARED)
    for index in cache_indexes(folder):
        with contextlib.suppress(FileNotFoundError):  # Another worker may have just deleted it.
            if index.stat().st_mtime < changed < time.time():
                index.unlink()


def _cached(function: Any, **options: Any) -> Any:
    kernel = numba.njit(cache=True, nogil=True, **_ARITHMETIC, **options)(function)
    if not numba.config.DISABLE_JIT:
        _drop_stale(Path(kernel.stats.cache_path))
    return kernel


serial: Decorator = _cached
threaded: Decorator = functools.partial(_cached, parallel={"numpy": False, "setitem": False, "prange": True})
helper: Decorator = register_jitable(**_INNER)
inline: Decorator = register_jitable(forceinline=True, **_INNER)
borrowing: Decorator = register_jitable(_nrt=False, **_INNER)
"""For a function that allocates no array. It skips the atomic reference counting of its array arguments."""
weightless: Decorator = register_jitable(forceinline=True, _nrt=False, **_INNER)
"""Both `inline` and `borrowing`."""
