import numpy as np
import pytest

from deepvct.engine.kernels.device import CudaDevice, Device
from deepvct.engine.kernels.labels import blend_planes, label_share, thin_labels
from deepvct.engine.volume import overlaps
from devices import shrunk
from references import area_means


@pytest.mark.parametrize(
    ("cells", "shape"),
    [
        pytest.param((0, 41 / 5, 0, 67 / 8), (5, 8), id="coarse"),
        pytest.param((3.3, 0.37, 1.2, 0.61), (40, 50), id="fine"),
        pytest.param((-7.5, 3.1, -9.2, 4.4), (20, 21), id="beyond every edge"),
    ],
)
@pytest.mark.parametrize("wanted", [range(3, 4), range(2, 6), range(1), range(256)], ids=str)
def test_shares_are_area_means(
    device: Device, rng: np.random.Generator, cells: tuple[float, ...], shape: tuple[int, int], wanted: range
) -> None:
    labels = rng.choice(np.array([0, 1, 2, 3, 5, 6, 255], np.uint8), (3, 41, 67))
    shares = device.get(label_share(labels, wanted, cells, shape, device))
    np.testing.assert_allclose(shares, area_means(np.isin(labels, wanted), cells, shape), atol=2e-5)


@pytest.mark.parametrize(
    "edges",
    [np.linspace(0, 20, 7), np.linspace(2.2, 9, 30), np.linspace(-9, 33, 15)],
    ids=["thicker", "thinner", "beyond the ends"],
)
def test_blended_planes_are_rounded_means(device: Device, rng: np.random.Generator, edges: np.ndarray) -> None:
    planes, weights = rng.random((20, 5, 9)), 255 * overlaps(edges, np.arange(21))
    planes[:, 0] = 1
    found = device.get(blend_planes(planes, edges[0], edges[1] - edges[0], len(edges) - 1, device))
    np.testing.assert_allclose(found, np.tensordot(weights, planes, axes=1), atol=0.5001)


def test_a_thinned_label_comes_from_its_own_cell(device: Device, rng: np.random.Generator) -> None:
    coarse = rng.integers(0, 256, (5, 7, 11), np.uint8)
    fine = coarse.repeat(3, axis=0).repeat(4, axis=1).repeat(5, axis=2)
    np.testing.assert_array_equal(device.get(thin_labels(fine, coarse.shape, 1, device)), coarse)


@pytest.mark.parametrize("axis", range(3))
def test_thinning_keeps_the_volume_of_sheets_that_line_up_with_the_cells(device: Device, axis: int) -> None:
    labels = np.zeros((160, 160, 160), np.uint8)
    labels.swapaxes(0, axis)[3::4] = 1
    independent = 40**3 / 8
    share = device.get(thin_labels(labels, (40, 40, 40), 5, device)).mean()
    assert share == pytest.approx(0.25, abs=4 * np.sqrt(0.25 * 0.75 / independent))


def test_a_card_of_any_size_gives_what_the_processor_does(card: CudaDevice, rng: np.random.Generator) -> None:
    labels, cells = rng.integers(0, 8, (23, 30, 41), np.uint8), (0.5, 3.0, 0.25, 4.0)
    for each in (card, shrunk(card, 5 * 30 * 41)):
        thin = thin_labels(labels, (7, 9, 13), 2**62, each)
        np.testing.assert_array_equal(card.get(thin), thin_labels(labels, (7, 9, 13), 2**62))
        shares = label_share(labels, range(3, 5), cells, (9, 10), each)
        np.testing.assert_allclose(card.get(shares), label_share(labels, range(3, 5), cells, (9, 10)), atol=1e-6)
