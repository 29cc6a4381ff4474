"""The devices that hold arrays and run kernels: the CPU, or an NVIDIA GPU through CuPy."""

import functools
import importlib
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.volume import Array

THREADS_A_BLOCK = 128
_PAGE_LOCKED_BYTES = range(2**20, 2**27)
_DTYPES = {
    "i64": np.int64,
    "double": np.float64,
    "float": np.float32,
    "int": np.int32,
    "u16": np.uint16,
    "u8": np.uint8,
}


class Parameter(NamedTuple):
    """One parameter of a CUDA kernel. A pointer that is not ``const`` is an output."""

    name: str
    type: str
    is_pointer: bool
    is_output: bool


class Device:
    """The CPU. Array code that is written against ``xp`` and ``fft`` runs on every device."""

    kind = "cpu"
    name = "CPU"
    xp: Any = np

    @property
    def fft(self) -> Any:
        """The module with the interface of `scipy.fft` for this device's arrays."""
        return importlib.import_module("scipy.fft")

    def put(self, array: Array, dtype: Any = None) -> Array:
        """Return the array on this device, in row-major order. It is copied only if necessary."""
        return self.xp.ascontiguousarray(self.xp.asarray(array, dtype))

    def get(self, array: Array) -> np.ndarray:
        """Return the array in main memory, as a NumPy array."""
        return np.asarray(array)

    def wait(self) -> None:
        """Return when all work that was started has finished."""


class CudaDevice(Device):
    """A device that runs the CUDA C kernels.

    A kernel's first parameter is its number of threads. The others are pointers, ``long long`` and ``double``.
    """

    kind = "cuda"
    volume_bytes: int
    """The size of the largest volume kept on the GPU. A larger one stays in main memory and is processed in slabs."""

    def launch(self, source: str, kernel: str, threads: int, *arguments: Any) -> None:
        """Start a kernel of ``source.cu``. Argument types are checked, because the GPU would misread a wrong one."""
        pairs = zip(kernel_signatures(source)[kernel], (threads, *arguments), strict=True)
        packed = [self._pack(parameter, argument) for parameter, argument in pairs]
        self._start(source, kernel, -(-threads // THREADS_A_BLOCK), packed)

    def slabs(self, planes: int, plane_bytes: int) -> Iterator[slice]:
        """Yield slices of consecutive planes, each small enough to fit on the GPU."""
        step = max(1, self.volume_bytes // plane_bytes)
        for first in range(0, planes, step):
            yield slice(first, min(first + step, planes))

    def _pack(self, parameter: Parameter, argument: Any) -> Any:
        if not parameter.is_pointer:
            return np.float64(argument) if parameter.type == "double" else np.int64(operator.index(argument))
        if argument.dtype != _DTYPES[parameter.type]:
            raise TypeError(f"'{parameter.name}' points to {parameter.type}, but was given {argument.dtype}.")
        if parameter.is_output and not (isinstance(argument, self.xp.ndarray) and argument.flags.c_contiguous):
            raise TypeError(f"'{parameter.name}' is written to, so it must be on the card and in row-major order.")
        return self.put(argument)

    def _start(self, source: str, kernel: str, blocks: int, arguments: list[Any]) -> None:
        raise TypeError("A card must say how it starts kernels.")


class CudaCard(CudaDevice):
    """The first NVIDIA GPU that CuPy finds."""

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        self.name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        self.memory_bytes: int = cupy.cuda.Device().mem_info[0]
        self.volume_bytes = self.memory_bytes // 3
        self._modules: dict[str, Any] = {}
        float(cupy.arange(2.0).sum())  # A driver alone is not enough: this needs the compiler too.

    @property
    def fft(self) -> Any:
        return importlib.import_module("cupyx.scipy.fft")

    def get(self, array: Array) -> np.ndarray:
        """Return the array in main memory.

        Copies into page-locked memory are several times faster, but that memory is too scarce for a whole phantom.
        """
        if isinstance(array, self.xp.ndarray) and array.nbytes in _PAGE_LOCKED_BYTES:
            return self.put(array).get(out=importlib.import_module("cupyx").empty_pinned(array.shape, array.dtype))
        return self.xp.asnumpy(array)

    def wait(self) -> None:
        self.xp.cuda.Device().synchronize()

    def _start(self, source: str, kernel: str, blocks: int, arguments: list[Any]) -> None:
        if source not in self._modules:
            self._modules[source] = self.xp.RawModule(code=cuda_source(source))
        self._modules[source].get_function(kernel)((blocks,), (THREADS_A_BLOCK,), tuple(arguments))


CPU = Device()


def cuda_source(name: str) -> str:
    """Return the text of ``name.cu``, preceded by the definitions that all kernels share."""
    folder = Path(__file__).parent
    return "\n".join((folder / file).read_text(encoding="utf-8") for file in ("common.cuh", f"{name}.cu"))


@functools.cache
def kernel_signatures(source: str) -> dict[str, list[Parameter]]:
    """Return the parameters of each kernel in ``source.cu``, by the kernel's name."""
    return {
        kernel: [
            Parameter(name, kind, bool(star), bool(star) and not const)
            for const, kind, star, name in re.findall(r"(const )?(\w+)(\*?) (\w+)", parameters)
        ]
        for kernel, parameters in re.findall(r"^KERNEL (\w+)\(([^)]*)\)", cuda_source(source), re.MULTILINE)
    }


@functools.cache
def choose_device(request: str = "auto") -> Device:
    """Return the device on which to run the simulation.

    Parameters
    ----------
    request : {"auto", "cpu", "cuda"}
        ``"auto"`` chooses the first NVIDIA GPU if it works, and the CPU otherwise.

    Returns
    -------
    Device
        The value for the ``device`` argument of other functions. Its ``kind`` is ``"cpu"`` or ``"cuda"``.

    Raises
    ------
    InputError
        If the request is unknown, or is ``"cuda"`` where no GPU works.

    Examples
    --------
    >>> choose_device("cpu").kind
    'cpu'
    """
    if request not in ("auto", "cpu", "cuda"):
        raise InputError(f"There is no device '{request}'. Choose auto, cpu or cuda.")
    if request == "cpu":
        return CPU
    try:
        return CudaCard()
    except Exception as error:  # CuPy has a different error for each missing piece.
        if request == "auto":
            return CPU
        raise InputError(
            f"The device 'cuda' does not work here ({error}). It needs an NVIDIA card, a driver for CUDA 13 and the "
            "'gpu' extra, which launch.py installs where it finds the driver. Or choose --device cpu."
        ) from error
