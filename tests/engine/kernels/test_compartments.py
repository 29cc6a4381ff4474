import numpy as np
import pytest

from deepvct.engine.kernels.compartments import ADIPOSE, AIR, DENSE, LIGAMENT, SKIN, label_compartments, seed_table
from deepvct.engine.kernels.device import CudaDevice, Device
from devices import shrunk
from references import compartment_labels, random_seeds


def solid(seeds: np.ndarray, half: tuple[float, float], shape: tuple[int, ...], device: Device) -> np.ndarray:
    depth = np.full(shape[:2], shape[2])
    return device.get(label_compartments(seeds, half, depth, depth, shape[2], device))


@pytest.mark.parametrize(
    ("shape", "count", "size", "half"),
    [
        pytest.param((70, 75, 131), 12, 40, (0.5, 1.5), id="few seeds to a leaf"),
        pytest.param((21, 37, 45), 60, 8, (0.12, 0.4), id="several"),
        pytest.param((9, 17, 20), 400, 2, (0.05, 0.1), id="more than a leaf's list holds"),
        pytest.param((33, 40, 50), 10, 20, (6.0, 2.0), id="thick ligaments in falling order"),
        pytest.param((20, 30, 40), 10, 20, (0.0, 0.0), id="no ligaments"),
        pytest.param((1, 3, 2), 1, 5, (1.0, 1.0), id="one seed"),
    ],
)
def test_labels_match_a_comparison_of_every_seed(
    device: Device, rng: np.random.Generator, shape: tuple[int, ...], count: int, size: float, half: tuple[float, float]
) -> None:
    seeds = random_seeds(count, shape, size, rng)
    expected = compartment_labels(seeds, half, np.indices(shape).reshape(3, -1).T).reshape(shape)
    # Single precision may tip a voxel that lies on a border.
    assert np.count_nonzero(solid(seeds, half, shape, device) != expected) <= expected.size // 20_000


def test_two_round_seeds_are_parted_by_a_flat_ligament_of_the_right_thickness(device: Device) -> None:
    centres, rounds = np.array([(5, 5, 10.5), (5, 5, 30.5)]), np.tile(np.eye(3) / 100, (2, 1, 1))
    labels = solid(seed_table(centres, rounds, np.zeros(2), np.array([ADIPOSE, DENSE])), (1, 4), (9, 9, 40), device)
    assert (labels == [ADIPOSE] * 19 + [LIGAMENT + 1] * 4 + [DENSE] * 17).all()


def test_skin_and_air_follow_the_depth_of_each_row(device: Device, rng: np.random.Generator) -> None:
    shape = (19, 70, 83)
    seeds, x = random_seeds(9, shape, 20, rng), np.arange(shape[2])
    inner, outer = np.sort(rng.integers(0, shape[2] + 1, (2, *shape[:2], 1)), axis=0)
    inner[:, 64:] = 0
    labels = label_compartments(seeds, (0.5, 1.5), inner[..., 0], outer[..., 0], shape[2], device)
    expected = np.where(x < inner, solid(seeds, (0.5, 1.5), shape, device), np.where(x < outer, SKIN, AIR))
    np.testing.assert_array_equal(device.get(labels), expected)


def test_a_phantom_larger_than_the_card_is_made_in_slabs(card: CudaDevice, rng: np.random.Generator) -> None:
    shape = (45, 30, 37)
    seeds, depth = random_seeds(20, shape, 12, rng), rng.integers(20, 38, shape[:2])
    whole = label_compartments(seeds, (0.5, 1.5), depth - 3, depth, shape[2], card)
    parts = label_compartments(seeds, (0.5, 1.5), depth - 3, depth, shape[2], shrunk(card, 11 * 30 * 37))
    assert type(parts) is np.ndarray
    np.testing.assert_array_equal(parts, card.get(whole))
