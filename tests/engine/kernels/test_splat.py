import numpy as np
import pytest
from scipy.ndimage import correlate

from deepvct.engine.kernels.device import CudaDevice, Device
from deepvct.engine.kernels.splat import MAX_SLAB_PLANES, project_labels
from devices import shrunk
from references import area_means

WEIGHTS = np.array([(0, 0), (1, 0), (0, 2), (0.5, 0.25), (0.125, 2)])


def whole_places(views: int, sheets: int, step: float, rng: np.random.Generator) -> np.ndarray:
    """Maps whose edges land on whole 64ths of a pixel, so that nothing is rounded. Some leave the detector."""
    starts, steps = rng.uniform(-12, 12, (views, sheets, 2)), step * rng.uniform(0.9, 1.1, (views, sheets, 2))
    return np.rint(64 * np.stack([starts, steps], axis=-1).reshape(views, sheets, 4)) / 64


def exact(labels: np.ndarray, maps: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    planes = np.moveaxis(WEIGHTS[labels], 3, 1)
    pixels = np.stack([-maps[..., 0::2] / maps[..., 1::2], 1 / maps[..., 1::2]], axis=-1).reshape(maps.shape)
    return np.array([sum(area_means(*pair, shape) for pair in zip(planes, view, strict=True)) for view in pixels])


def sharp(labels: np.ndarray, maps: np.ndarray, shape: tuple[int, int], device: Device, **options: bool) -> np.ndarray:
    slabs, blur = [slice(0, maps.shape[1])], np.ones((1, len(maps), 2, 1))
    return device.get(project_labels(labels, WEIGHTS, maps, shape, slabs, blur, device=device, **options))


@pytest.mark.parametrize(
    ("size", "step", "shape"),
    [((5, 150, 131), 0.7, (90, 77)), ((3, 16, 64), 3.2, (70, 230)), ((4, 33, 8), 1, (20, 9)), ((9, 1, 1), 30, (9, 9))],
)
def test_pixels_get_the_area_weighted_sum_of_the_planes(
    device: Device, rng: np.random.Generator, size: tuple[int, ...], step: float, shape: tuple[int, int]
) -> None:
    labels, maps = rng.integers(0, 5, size, np.uint8), whole_places(3, size[0], step, rng)
    np.testing.assert_allclose(sharp(labels, maps, shape, device), exact(labels, maps, shape), atol=5e-6)


def test_each_slab_gets_its_own_blur(device: Device, rng: np.random.Generator) -> None:
    labels, maps, shape = rng.integers(0, 5, (7, 90, 50), np.uint8), whole_places(2, 7, 1.1, rng), (85, 45)
    labels[np.broadcast_to(np.arange(50) >= rng.choice([0, 0, 3, 20, 50], 15).repeat(6)[:, None], labels.shape)] = 0
    slabs, blur = [slice(0, 3), slice(3, 7)], rng.random((2, 2, 2, 5)) / 3
    blur = (blur + blur[..., ::-1]) / 2
    expected = np.zeros((2, 2, *shape))
    for slab, slab_taps in zip(slabs, blur, strict=True):
        for view, (images, taps) in enumerate(zip(exact(labels[slab], maps[:, slab], shape), slab_taps, strict=True)):
            expected[view] += correlate(images, np.outer(*taps)[None], mode="nearest")
    found = project_labels(labels, WEIGHTS, maps, shape, slabs, blur, device=device)
    np.testing.assert_allclose(device.get(found), expected, atol=1e-5)


def test_the_blur_reaches_into_the_air_around_separate_shadows(device: Device, rng: np.random.Generator) -> None:
    labels, maps = np.zeros((1, 120, 90), np.uint8), np.array([[(0.5, 1, 0.25, 1)]])
    labels[0, 10, :80] = labels[0, 14:30, :5] = labels[0, 60:62, 40] = labels[0, 110:, :9] = 3
    taps = rng.random(7) / 4
    found = project_labels(labels, WEIGHTS, maps, (115, 90), [slice(0, 1)], np.tile(taps, (1, 1, 2, 1)), device=device)
    expected = correlate(exact(labels, maps, (115, 90)), np.outer(taps, taps)[None, None], mode="nearest")
    np.testing.assert_allclose(device.get(found), expected, atol=1e-6)


def test_a_plane_may_be_projected_as_several_sheets(device: Device, rng: np.random.Generator) -> None:
    labels, maps, shape = rng.integers(0, 5, (4, 20, 25), np.uint8), whole_places(2, 12, 2.5, rng), (50, 60)
    slabs, blur = [slice(0, 4), slice(4, 5), slice(5, 12)], np.ones((3, 2, 2, 1))
    found = project_labels(labels, WEIGHTS, maps, shape, slabs, blur, device=device)
    np.testing.assert_allclose(device.get(found), exact(labels.repeat(3, axis=0), maps, shape), atol=1e-5)


def test_without_an_aperture_a_pixel_samples_its_centre(device: Device, rng: np.random.Generator) -> None:
    labels, (y, x) = rng.integers(0, 5, (1, 30, 30), np.uint8), np.indices((20, 40)) + 0.5
    expected = WEIGHTS[labels[0, ((y + 0.313) / 0.71).astype(int), ((x + 1.107) / 1.43).astype(int)]]
    found = sharp(labels, np.array([[(-0.313, 0.71, -1.107, 1.43)]]), (20, 40), device, aperture=False)
    np.testing.assert_allclose(found[0], np.moveaxis(expected, 2, 0), atol=1e-6)


@pytest.mark.parametrize("label", [1, 2])
def test_the_fullest_slab_overflows_neither_channel(device: Device, label: int) -> None:
    labels = np.full((MAX_SLAB_PLANES, 6, 6), label, np.uint8)
    found = sharp(labels, np.tile((-0.5, 1.0), (1, MAX_SLAB_PLANES, 2)), (4, 4), device)
    np.testing.assert_allclose(found[0].reshape(2, -1).T, np.tile(WEIGHTS[label] * MAX_SLAB_PLANES, (16, 1)), 1e-6)


def test_a_slab_that_could_overflow_is_refused(device: Device) -> None:
    planes = MAX_SLAB_PLANES + 1
    with pytest.raises(ValueError, match="slab"):
        sharp(np.ones((planes, 2, 2), np.uint8), np.ones((1, planes, 4)), (2, 2), device)


def test_labels_larger_than_the_card_give_the_same_shadows(card: CudaDevice, rng: np.random.Generator) -> None:
    labels, maps = rng.integers(0, 5, (9, 30, 30), np.uint8), whole_places(2, 18, 1.3, rng)
    np.testing.assert_array_equal(
        sharp(labels, maps, (30, 30), shrunk(card, 1800)), sharp(labels, maps, (30, 30), card)
    )
