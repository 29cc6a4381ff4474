"""The devices that tests run on. With DEEPVCT_REQUIRE_GPU=1, a missing graphics card fails in place of skipping."""

import copy
import os
import shutil

import pytest

from deepvct.engine.errors import InputError
from deepvct.engine.kernels.device import CPU, CudaDevice, Device, choose_device
from shim import ShimCard

CARDS = ("shim", "cuda")
DEVICES = ("cpu", *CARDS)


def device_named(name: str) -> Device:
    """One of `DEVICES`, or else the test is skipped."""
    if name == "cpu":
        return CPU
    if name == "shim":
        if not shutil.which("g++"):
            pytest.skip("The shim needs g++.")
        return ShimCard()
    try:
        return choose_device("cuda")
    except InputError as error:
        if os.environ.get("DEEPVCT_REQUIRE_GPU") == "1":
            pytest.fail(str(error))
        pytest.skip("There is no working NVIDIA card.")


def shrunk(card: CudaDevice, volume_bytes: int) -> CudaDevice:
    """The same card, with room for less."""
    small = copy.copy(card)
    small.volume_bytes = volume_bytes
    return small
