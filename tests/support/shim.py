"""A stand-in for a graphics card: g++ compiles the same CUDA text, and the same launch code runs it.

It is as strict as CuPy about arrays that are in the wrong memory. It cannot find races.
"""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft

from deepvct.engine.kernels.device import THREADS_A_BLOCK, CudaDevice, cuda_source, kernel_signatures

_POISON = 0x7B


class CardArray(np.ndarray):
    """An array in the card's memory, which refuses to compute with one in main memory."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _on_card(getattr(ufunc, method))(*inputs, **options)

    def __setitem__(self, where: Any, values: Any) -> None:
        super().__setitem__(where, _plain(values))


def _plain(value: Any) -> Any:
    if isinstance(value, CardArray):
        return value.view(np.ndarray)
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("An array in main memory was used on the card.")
    return type(value)(map(_plain, value)) if isinstance(value, tuple | list) else value


def _on_card(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*_plain(arguments), **{name: _plain(value) for name, value in options.items()})
        return result.view(CardArray) if isinstance(result, np.ndarray) else result

    return call


class _Module:
    """A module whose functions take and give arrays on the card."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)
        return _on_card(member) if callable(member) and not isinstance(member, type) else member


class _Arrays(_Module):
    """New memory is filled with nonsense, so that a value which no thread writes shows."""

    ndarray = CardArray

    def asarray(self, array: Any, dtype: Any = None) -> CardArray:
        keep = np.asarray if isinstance(array, CardArray) else np.array
        return keep(array, dtype).view(CardArray)

    def empty(self, shape: Any, dtype: Any = float) -> CardArray:
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(_POISON)
        return array.view(CardArray)

    def empty_like(self, array: CardArray) -> CardArray:
        return self.empty(array.shape, array.dtype)


class ShimCard(CudaDevice):
    name = "g++ shim"
    xp = _Arrays(np)

    def __init__(self, volume_bytes: int = 2**40) -> None:
        self.volume_bytes = volume_bytes

    @property
    def fft(self) -> Any:
        return _Module(scipy.fft)

    def get(self, array: Any) -> np.ndarray:
        return np.array(array) if isinstance(array, CardArray) else np.asarray(array)

    def _start(self, source: str, kernel: str, blocks: int, arguments: list[Any]) -> None:
        if not 0 < blocks < 2**31:
            raise ValueError(f"A card cannot start {blocks} blocks of {kernel}.")
        values: list[Any] = []
        for parameter, argument in zip(kernel_signatures(source)[kernel], arguments, strict=True):
            scalar = ctypes.c_double if parameter.type == "double" else ctypes.c_longlong
            values.append(ctypes.c_void_p(argument.ctypes.data) if parameter.is_pointer else scalar(argument))
        _compiled(source)[f"start_{kernel}"](ctypes.c_longlong(blocks), *values)


@functools.cache
def _compiled(source: str) -> ctypes.CDLL:
    lines = [Path(__file__).with_suffix(".h").read_text(encoding="utf-8"), cuda_source(source)]
    for kernel, parameters in kernel_signatures(source).items():
        declared = ", ".join(f"{each.type}{'*' * each.is_pointer} {each.name}" for each in parameters)
        call = f"{kernel}({', '.join(each.name for each in parameters)});"
        lines.append(f'extern "C" void start_{kernel}(i64 grid, {declared})')
        lines.append(f"{{ run_grid(grid, {THREADS_A_BLOCK}, [=] {{ {call} }}); }}")
    # A card faults on a misaligned load, where most processors carry on.
    checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-fno-strict-aliasing"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = str(Path(folder) / f"{source}.so")
        command = ["g++", "-std=c++17", "-O2", "-shared", "-fPIC", *checks, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)
        return ctypes.CDLL(library)
