import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.interpolate import RegularGridInterpolator

from deepvct.engine.kernels.device import CudaDevice, Device
from deepvct.engine.kernels.images import bin_pixels, convolve, convolve_varying, look_up, warp, white_noise
from deepvct.engine.kernels.random import random_bits


def test_look_up_is_bilinear_and_continues_beyond_the_table(device: Device, rng: np.random.Generator) -> None:
    table, steps, points = rng.random((6, 6, 2)), np.array([0.5, 2.0]), rng.uniform(-1, 6, (13, 29, 2))
    exact = RegularGridInterpolator(steps[:, None] * np.arange(6), table, bounds_error=False, fill_value=None)
    found = device.get(look_up(np.moveaxis(points * steps, 2, 0), table, steps, device))
    np.testing.assert_allclose(np.moveaxis(found, 0, 2), exact(points * steps), atol=5e-6)


@pytest.mark.parametrize(("shape", "reach"), [((131, 45), 3), ((4, 3), 9), ((5, 70), 0), ((1, 1), 1)])
def test_convolve_matches_scipy(device: Device, rng: np.random.Generator, shape: tuple[int, int], reach: int) -> None:
    image, taps = rng.random(shape), rng.normal(size=2 * reach + 1)
    taps = (taps + taps[::-1]) / np.abs(taps).sum()
    expected = ndimage.convolve(image, np.outer(taps, taps), mode="nearest")
    np.testing.assert_allclose(device.get(convolve(image, taps, device)), expected, atol=2e-6)


def test_a_varying_filter_gives_each_row_and_column_its_own_taps(device: Device, rng: np.random.Generator) -> None:
    image, down, across = rng.random((70, 9)), rng.random((3, 70)), rng.random((12, 9))

    def matrix(taps):
        eye = np.eye(taps.shape[1])
        return np.array(
            [ndimage.correlate1d(eye, np.r_[own[:0:-1], own], 0, mode="nearest")[at] for at, own in enumerate(taps.T)]
        )

    found = device.get(convolve_varying(image, down, across, device))
    np.testing.assert_allclose(found, matrix(down) @ image @ matrix(across).T, rtol=1e-5)


@pytest.mark.parametrize("factor", [1, 2, 3, 50])
def test_binning_keeps_the_pixels_left_at_the_edges(device: Device, rng: np.random.Generator, factor: int) -> None:
    image = rng.random((17, 23))
    expected = np.add.reduceat(np.add.reduceat(image, range(0, 17, factor), 0), range(0, 23, factor), 1)
    np.testing.assert_allclose(device.get(bin_pixels(image, factor, device)), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "homography",
    [[(2.2, 0.2, -6), (-0.1, 1.8, -3), (0.004, -0.003, 2)], [(0.3, 0, -1), (0, 0.9, -4), (0, 0, 1)]],
    ids=["perspective", "scale and shift"],
)
def test_warp_matches_scipy(device: Device, rng: np.random.Generator, homography: list[tuple[float, ...]]) -> None:
    image, shape = rng.random((30, 40)), (141, 53)
    places = np.tensordot(homography, [*(np.indices(shape) + 0.5), np.ones(shape)], axes=1)
    expected = ndimage.map_coordinates(image, places[:2] / places[2] - 0.5, order=1, mode="nearest")
    np.testing.assert_allclose(device.get(warp(image, np.array(homography), shape, device)), expected, atol=2e-5)


def test_the_generator_gives_the_published_splitmix64_stream() -> None:
    assert [random_bits(0, index) for index in range(3)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_noise_is_normal_and_white(device: Device) -> None:
    noise, following = (device.get(white_noise((500, 800), seed, device)).astype(float) for seed in (7, 8))
    error = 1 / np.sqrt(noise[0].size)
    for image in noise:
        assert abs(image.mean()) < 4 * error
        assert abs(image.std() - 1) < 4 * error / np.sqrt(2)
        assert stats.kstest(image.ravel(), "norm").pvalue > 1e-3
    for other in (noise[1], following[0], np.roll(noise[0], 1, 0), np.roll(noise[0], 1, 1)):
        assert abs((noise[0] * other).mean()) < 4 * error


def test_noise_is_the_same_on_a_card(card: CudaDevice) -> None:
    np.testing.assert_array_equal(card.get(white_noise((37, 51), 2**62, card)), white_noise((37, 51), 2**62))


def test_a_point_that_is_no_number_gives_none_and_reads_inside_the_table(device: Device) -> None:
    points = np.array([[[np.nan, 1e30, -1e30, 0.5]], [[0.5, 0.5, 0.5, np.nan]]])
    found = device.get(look_up(points, np.ones((3, 3, 2)), np.ones(2), device))
    np.testing.assert_array_equal(found[0, 0], [np.nan, 1, 1, np.nan])
