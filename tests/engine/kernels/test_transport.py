"""Photons through made-up matter, for which the answers can be integrated."""

import numpy as np
import pytest

from deepvct.engine.kernels.device import CudaDevice, Device
from deepvct.engine.kernels.photons import ELECTRON_KEV, KEV_STEP
from deepvct.engine.kernels.transport import Beam, Receptor, Scene, transport

KEV = np.arange(0, 121, KEV_STEP)
HEIGHT = 1000.0
SIDE = 0.1
PENCIL_STERADIANS = (SIDE / HEIGHT) ** 2
BOX = (20, -500, -500, 60, 500, 500, 0)


def scene(labels: list[int] | np.ndarray, sections: list[tuple[float, ...]], *boxes: tuple[float, ...]) -> Scene:
    """Isotropic scattering, and sections that do not depend on energy. A list of labels is layers from the bottom."""
    volume = np.array(labels, np.uint8)
    tables = np.repeat(np.array(sections, float)[:, None], len(KEV), axis=1)
    totals = tables[..., :3].sum(axis=2)
    majorants = np.array([totals[np.unique(volume)].max(axis=0), *(totals[int(box[6])] for box in boxes[1:])])
    cosines = np.broadcast_to(np.linspace(1, -1, 9), (len(sections), len(KEV), 2, 9)).copy()
    return Scene(volume[:, None, None] if volume.ndim == 1 else volume, np.array(boxes), tables, majorants, cosines)


def pencil(kev: float = 30.0, y: float = 0.0, x: float = 0.0) -> Beam:
    field = [y - SIDE / 2, x - SIDE / 2, y + SIDE / 2, x + SIDE / 2]
    return Beam(np.array([(HEIGHT, y, x)]), np.array([field]), np.array([kev]))


def receptor(side_mm: float, cells: int = 1, ratios: tuple[float, float] = (0, 0)) -> Receptor:
    """A square about the origin that absorbs all of a photon's energy."""
    return Receptor(np.tile(KEV[:, None], 4), np.array([-side_mm / 2, -side_mm / 2, side_mm / cells, *ratios]))


def test_dose_follows_beer_and_lambert_through_plates_and_layers(device: Device) -> None:
    sections = [(0.01, 0, 0, 2.0), (0.05, 0, 0, 0), (0.2, 0, 0, 0)]
    matter = scene([0, 1], sections, BOX, (70, -9, -9, 73, 9, 9, 2), (5, -9, -9, 9, 9, 9, 2))
    dose, scatter = transport(matter, pencil(), receptor(100), (1, 1), 400_000, 1, device)
    expected = np.exp(-0.2 * 3 - 0.05 * 20) * 2.0 * -np.expm1(-0.01 * 20) / 0.01
    assert dose / PENCIL_STERADIANS == pytest.approx(expected, rel=0.015)
    assert not scatter.any()


@pytest.mark.parametrize(("x", "weight"), [(-300, 2.0), (300, 5.0)])
def test_the_heel_weights_a_photon_by_its_energy_and_its_direction(device: Device, x: float, weight: float) -> None:
    matter = scene([0], [(0.5, 0, 0, 1.0)], BOX)
    beam = pencil(x=x)._replace(sources=np.array([(HEIGHT, 0, 0)]), energies=np.array([1.0, 30]))
    plain, weighted = (
        transport(matter, beam._replace(heel=np.array(heel)), receptor(100), (1, 1), 2000, 1, device)[0]
        for heel in ([[1.0]], [[9.0, 9.0], [2.0, 5.0]])
    )
    assert weighted / plain == pytest.approx(weight, rel=1e-4)  # Photons of 1 keV are not followed.


def test_sections_are_interpolated_between_energies(device: Device) -> None:
    matter = scene([0], [(0.5, 0, 0, 0)], BOX)
    matter.sections[0, 121:, 3] = 1.0
    dose, _ = transport(matter, pencil(30.1), receptor(100), (1, 1), 1000, 1, device)
    assert dose / PENCIL_STERADIANS == pytest.approx(0.4 / 0.5, rel=1e-4)


@pytest.mark.parametrize(("y", "x", "label"), [(-9, -9, 0), (-9, 9, 1), (9, -9, 2), (9, 9, 3)])
def test_a_photon_meets_the_label_at_its_place(device: Device, y: float, x: float, label: int) -> None:
    matter = scene(np.arange(4).reshape(1, 2, 2), [(1, 0, 0, kerma) for kerma in (1, 2, 3, 4)], BOX)
    dose, _ = transport(matter, pencil(y=y, x=x), receptor(100), (1, 1), 100, 1, device)
    assert dose / PENCIL_STERADIANS == pytest.approx(label + 1, rel=1e-4)


def test_a_wide_field_holds_its_solid_angle_of_photons(device: Device) -> None:
    beam = Beam(np.array([(100.0, 0, 0)] * 2), np.array([(-100.0, -100, 100, 100), (0, 0, 100, 100)]), np.array([30.0]))
    dose, _ = transport(scene([0], [(1, 0, 0, 1)], BOX), beam, receptor(100), (1, 1), 100_001, 1, device)
    assert dose == pytest.approx(1.25 * 4 * np.pi / 6, rel=0.005)  # A face of a cube and a quarter of one.


def thread(compton: float, rayleigh: float, photo: float = 0.0) -> Scene:
    """Matter so short and narrow that a photon scatters in it once at most, 50 mm above the detector."""
    return scene([0], [(photo, compton, rayleigh, 0)], (49.5, -0.0006, -0.0006, 50.5, 0.0006, 0.0006, 0))


def needle(kev: float) -> Beam:
    return Beam(np.array([(100.0, 0, 0)]), np.array([(-1e-3, -1e-3, 1e-3, 1e-3)]), np.array([kev]))


def test_isotropic_scatter_fills_each_cell_by_its_solid_angle(device: Device) -> None:
    _, scatter = transport(thread(0, 0.7), needle(30), receptor(200, 4), (4, 4), 1_000_000, 2, device)
    y, x = np.meshgrid(*[np.linspace(-2, 2, 5)] * 2)
    steradians = np.diff(np.diff(np.arctan(x * y / np.sqrt(1 + x * x + y * y)), axis=0), axis=1)
    expected = (2e-3 / 100) ** 2 * 30 * -np.expm1(-0.7) * steradians / (4 * np.pi)
    np.testing.assert_allclose(scatter[0], expected, rtol=0.06)
    assert scatter.sum() == pytest.approx(expected.sum(), rel=0.01)


@pytest.mark.parametrize(("compton", "kev"), [(0.7, 100 / (1 + 100 / ELECTRON_KEV * 0.5)), (0, 100)])
def test_only_compton_scattering_costs_energy(device: Device, compton: float, kev: float) -> None:
    matter = thread(compton, 0.7 - compton)
    matter.cosines[:] = 0.5
    _, scatter = transport(matter, needle(100), receptor(1000), (1, 1), 400_000, 3, device)
    assert scatter.sum() / (2e-3 / 100) ** 2 == pytest.approx(kev * -np.expm1(-0.7), rel=0.008)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_grid_shades_scatter_across_its_strips_only(device: Device, axis: int) -> None:
    ratios = (2.0, 0.0) if axis == 0 else (0.0, 2.0)
    bare, behind = (
        transport(thread(0, 0.7), needle(30), receptor(210, 21, each), (21, 21), 400_000, 4, device)[1][0]
        for each in ((0, 0), ratios)
    )
    # At y, a scattered ray slopes by y / 50 and a primary one by y / 100.
    expected = np.maximum(1 - 2 * np.abs(np.linspace(-100, 100, 21)) * (1 / 50 - 1 / 100), 0)
    np.testing.assert_allclose(behind.sum(axis=1 - axis) / bare.sum(axis=1 - axis), expected, atol=0.06)


def test_many_scatterings_conserve_photons(device: Device) -> None:
    """A point source in the middle of a slab that absorbs nothing sends half its photons out of each face."""
    matter = scene([0], [(0, 0, 1.0, 0)], (1, -500, -500, 41, 500, 500, 0))
    matter.cosines[:] = np.linspace(1, -0.6, 9)
    beam = Beam(np.array([(21.0, 0, 0)]), np.array([(-0.1, -0.1, 0.1, 0.1)]), np.array([30.0]))
    _, scatter = transport(matter, beam, receptor(1000), (1, 1), 10_000, 5, device)
    # The first flight is downward, which moves the source by a transport length: 1 / (1 - 0.2) mm.
    length = 1.25
    assert scatter.sum() / (0.2 / 21) ** 2 / 30 == pytest.approx(0.5 + length / (40 + 1.42 * length), abs=0.02)


@pytest.mark.parametrize("albedo", [0.2, 0.6, 0.9])
def test_a_half_space_absorbs_what_chandrasekhar_found(device: Device, albedo: float) -> None:
    """Of a beam along the normal that is H(1) sqrt(1 - albedo), where H solves an integral equation."""
    cosines, h = (np.arange(500) + 0.5) / 500, np.ones(500)

    def next_h(at: np.ndarray | float) -> np.ndarray:
        return 1 / (np.sqrt(1 - albedo) + albedo / 2 * np.mean(cosines * h / np.add.outer(at, cosines), axis=-1))

    for _ in range(100):
        h = next_h(cosines)
    matter = scene([0], [(1 - albedo, 0, albedo, 1 - albedo)], BOX)
    matter.majorants[:] = 1.5
    dose, _ = transport(matter, pencil(), receptor(100), (1, 1), 200_000, 6, device)
    assert dose / PENCIL_STERADIANS == pytest.approx(next_h(1.0) * np.sqrt(1 - albedo), rel=0.007)


@pytest.mark.parametrize("photo", [0.3, 3.0])
def test_absorption_takes_its_share_of_the_scatter(device: Device, photo: float) -> None:
    matter = thread(0, 0.4, photo)
    matter.cosines[:] = 0.5
    _, scatter = transport(matter, needle(30), receptor(1000), (1, 1), 400_000, 7, device)
    expected = 30 * 0.4 / (0.4 + photo) * -np.expm1(-0.4 - photo)
    assert scatter.sum() / (2e-3 / 100) ** 2 == pytest.approx(expected, rel=0.01)


def test_a_card_follows_the_same_photons(card: CudaDevice, rng: np.random.Generator) -> None:
    sections = [(0, 0, 0, 0), (0.02, 0.02, 0.01, 1), (0.04, 0.03, 0.01, 0), (0.1, 0.05, 0.02, 0)]
    matter = scene(rng.integers(0, 3, (5, 6, 7)), sections, (20, -40, 0, 60, 40, 50, 0), (60, -90, 0, 63, 90, 90, 3))
    beam = Beam(np.array([(600.0, -80, 0), (650, 60, 9)]), np.array([(-60.0, 0, 60, 70)] * 2), rng.uniform(10, 40, 50))
    arguments = (matter, beam, receptor(200, 4, (0.3, 0.1)), (4, 4), 50_001, 2**62)
    (dose, scatter), (card_dose, card_scatter) = transport(*arguments), transport(*arguments, card)
    assert card_dose == pytest.approx(dose, rel=3e-4)
    np.testing.assert_allclose(card_scatter, scatter, atol=scatter.max() / 300)
