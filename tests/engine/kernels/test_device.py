from pathlib import Path

import numpy as np
import pytest

from deepvct.engine.errors import InputError
from deepvct.engine.kernels import device as module
from deepvct.engine.kernels.device import CPU, CudaDevice, choose_device, cuda_source, kernel_signatures
from shim import ShimCard

SOURCES = sorted(path.stem for path in Path(module.__file__).parent.glob("*.cu"))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_nvrtc_compiles_every_kernel(architecture: str) -> None:
    from cuda.bindings import nvrtc

    assert SOURCES
    for source in SOURCES:
        _, program = nvrtc.nvrtcCreateProgram(cuda_source(source).encode(), f"{source}.cu".encode(), 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={architecture}".encode()])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        nvrtc.nvrtcDestroyProgram(program)
        assert len(kernel_signatures(source)) == cuda_source(source).count("\nKERNEL ")
        assert all(kernel.encode() in code for kernel in kernel_signatures(source))


@pytest.mark.parametrize("source", SOURCES)
def test_kernels_take_only_the_scalars_that_a_card_packs(source: str) -> None:
    for parameters in kernel_signatures(source).values():
        assert parameters[0][1:3] == ("i64", False)
        assert {each.type for each in parameters if not each.is_pointer} <= {"i64", "double"}


def test_arguments_that_a_kernel_would_misread_are_refused(card: CudaDevice) -> None:
    image, out = card.xp.ones((4, 4), np.float32), card.xp.zeros((2, 2), np.float32)
    card.launch("images", "bin_pixels", 4, image, 4, 4, 2, 2, out)
    assert (card.get(out) == 4).all()
    for arguments, message in [
        ((image.astype(np.float64), 4, 4, 2, 2, out), "points to float"),
        ((image, 4, 4, 2.0, 2, out), "integer"),
        ((image, 4, 4, 2, 2, card.get(out)), "on the card"),
        ((image, 4, 4, 2, 2, out.T), "row-major"),
    ]:
        with pytest.raises(TypeError, match=message):
            card.launch("images", "bin_pixels", 4, *arguments)
    with pytest.raises(ValueError, match="shorter"):
        card.launch("images", "bin_pixels", 4, image, 4, 4, 2, 2)


def test_an_array_in_main_memory_does_not_mix_with_one_on_a_card(card: CudaDevice) -> None:
    with pytest.raises(TypeError):
        card.put(np.ones(3)) + np.ones(3)


def test_slabs_cover_the_planes_and_hold_at_least_one() -> None:
    assert list(ShimCard(250).slabs(5, 100)) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert list(ShimCard(50).slabs(2, 100)) == [slice(0, 1), slice(1, 2)]


def test_without_a_card_auto_is_the_processor_and_cuda_is_an_error(monkeypatch: pytest.MonkeyPatch) -> None:
    def fail() -> None:
        raise ImportError("No module named 'cupy'")

    monkeypatch.setattr(module, "CudaCard", fail)
    choose = choose_device.__wrapped__
    assert choose("auto") is CPU
    with pytest.raises(InputError, match=r"cupy.*--device cpu"):
        choose("cuda")
    with pytest.raises(InputError, match="auto, cpu or cuda"):
        choose("gpu")
