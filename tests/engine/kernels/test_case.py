import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import small_case as support
from deepvct.engine.kernels.device import CudaDevice
from devices import shrunk

on_processor = functools.cache(support.small_case)


@pytest.mark.parametrize(
    ("tilt_deg", "room"), [(0, 2**40), (4.2, 2**40), (0, 100_000)], ids=["level", "tilted", "slabs"]
)
def test_a_case_on_a_card_agrees_with_the_processor(card: CudaDevice, tilt_deg: float, room: int) -> None:
    expected, found = on_processor(tilt_deg=tilt_deg), support.small_case(shrunk(card, room), tilt_deg)
    assert all(type(array) is np.ndarray for array in found.values())
    assert np.mean(found["labels"] != expected["labels"]) < 2e-5
    assert np.mean(np.abs(found["truth"] - expected["truth"].astype(int)) > 1) < 1e-4  # A tie may round either way.
    np.testing.assert_allclose(found["exposure"], expected["exposure"], rtol=5e-4)
    for name in ("counts", "fbp", "backprojection", "iterative"):
        assert found[name].dtype == np.float32
        assert np.linalg.norm(found[name] - expected[name]) < 5e-4 * np.linalg.norm(expected[name]), name


def test_a_card_filters_a_path_in_two_directions_as_the_processor_does(card: CudaDevice) -> None:
    expected, found = on_processor(path="t")["fbp"], support.small_case(card, path="t")["fbp"]
    assert np.linalg.norm(found - expected) < 5e-4 * np.linalg.norm(expected)


def test_a_card_moves_tilts_and_saturates_as_the_processor_does(card: CudaDevice) -> None:
    expected, found = on_processor(moves=True), support.small_case(card, moves=True)
    assert np.mean(expected["counts"] == expected["counts"].max()) > 0.1
    for name in ("exposure", "counts", "fbp"):
        assert np.linalg.norm(found[name] - expected[name]) < 2e-3 * np.linalg.norm(expected[name]), name


def test_a_card_repeats_a_case_exactly(card: CudaDevice) -> None:
    np.testing.assert_equal(support.small_case(card), support.small_case(card))


def test_the_number_of_threads_changes_nothing_and_the_warm_up_leaves_nothing_to_compile(tmp_path: Path) -> None:
    script = """
import sys, numba, numpy, small_case
from deepvct.engine.kernels import warmup

def signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("deepvct.engine.kernels.")]
    return sum(len(getattr(each, "signatures", ())) for module in modules for each in vars(module).values())

warmup.compile_kernels()
assert warmup.is_compiled()
before = signatures()
numpy.savez(sys.argv[1], **small_case.small_case(tilt_deg=4.2))
assert numba.get_num_threads() == 3 and signatures() == before > 0
"""
    path = os.pathsep.join([str(Path(support.__file__).parent), *sys.path])
    environment = os.environ | {"NUMBA_NUM_THREADS": "3", "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", script, tmp_path / "case.npz"], env=environment, check=True)
    with np.load(tmp_path / "case.npz") as threaded:
        np.testing.assert_equal(dict(threaded), on_processor(tilt_deg=4.2))
