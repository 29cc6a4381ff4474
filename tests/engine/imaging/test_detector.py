import numpy as np
import pytest
import xraylib

from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, load_system
from deepvct.engine.imaging.technique import scan_beam
from deepvct.engine.kernels.device import CPU
from deepvct.engine.materials import MATERIALS, breast_tissue
from deepvct.engine.phantoms.blocks import slab
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, seated_grid
from deepvct.engine.validation.detector import edge_mtf
from deepvct.engine.validation.setups import SHARP, changed, overhead

SYSTEM = changed(overhead(load_system("hologic-dimensions")), detector={"rows": 400, "columns": 400})
BLOCK = slab((40, 70, 70), MATERIALS["pmma"], voxel_mm=2)
KVP, MAS = 30, 4


def only(**effects):
    return SHARP.model_copy(update=effects)


def image(physics=SHARP, system=SYSTEM, phantom=BLOCK, seed=0):
    return scan(phantom, system, np.random.default_rng(seed), Exposure(kvp=KVP, mas=MAS), physics).projections


def noise(system=SYSTEM, **effects):
    return (image(only(**effects), system).counts - image(SHARP, system).counts)[0].astype(float)


def photons_by_hand(layers, converter=("Se", 4.3, 0.2)):
    """Energies, and the photons that the pixel under the source absorbs."""
    beam = scan_beam(SYSTEM, KVP, sum(mm for _, mm in layers))
    for material, mm in [(MATERIALS["pmma"], 2.4), *layers, (MATERIALS["carbon-fibre"], 1)]:
        beam = beam.through(material, mm)
    formula, density, mm = converter
    stopping = np.array([xraylib.CS_Photo_CP(formula, kev) + xraylib.CS_Compt_CP(formula, kev) for kev in beam.kev])
    return beam.kev, beam.photons * MAS * (0.14 / 700) ** 2 * (1 - np.exp(-stopping * density * mm / 10))


@pytest.mark.parametrize(
    ("settings", "physics", "converter"),
    [
        ({}, SHARP, ("Se", 4.3, 0.2)),
        ({"converter": "CsI", "converter_mm": 0.1}, SHARP, ("CsI", 4.51, 0.1)),
        ({}, only(partial_absorption=False), ("Se", 4.3, 1000)),
    ],
)
def test_a_pixel_holds_the_electrons_that_beer_s_law_gives(settings, physics, converter):
    kev, photons = photons_by_hand([(MATERIALS["pmma"], 40)], converter)
    counts = image(physics, changed(SYSTEM, detector=settings)).counts
    assert counts[0, 200, 0] == pytest.approx(photons @ kev * 1000 / 50, rel=1e-3)


@pytest.mark.parametrize("calcium", ["calcium-oxalate", "hydroxyapatite"])
def test_two_basis_materials_keep_the_contrast_of_gland_beside_calcium(calcium):
    materials = [breast_tissue(0.2), MATERIALS["skin"], breast_tissue(0.8), MATERIALS[calcium]]
    tissues = (AIR, *(Tissue(str(number), material, "other") for number, material in enumerate(materials)))
    signals = []
    for planes in ([6, 0, 0], [6, 20, 0], [6, 0, 1]):
        column = np.repeat(np.arange(1, 5, dtype=np.uint8), [100 - sum(planes), *planes])
        phantom = Phantom(np.tile(column[:, None, None], (1, 2, 2)), seated_grid((100, 2, 2), (0.5, 2, 2)), tissues)
        counts = image(phantom=phantom).counts[0]
        kev, photons = photons_by_hand(list(zip(materials, np.bincount(column, minlength=5)[1:] / 2, strict=True)))
        signals.append((counts[len(counts) // 2, 0], photons @ kev * 20))
    ours, exact = np.log(signals).T
    assert ours == pytest.approx(exact, abs=0.002)
    assert ours[1:] - ours[0] == pytest.approx(exact[1:] - exact[0], rel=0.01)


def test_the_flat_field_falls_with_the_cube_of_the_cosine():
    flat = image().flat[0]
    assert flat[0, -1] / flat[200, 0] == pytest.approx((700 / np.linalg.norm([700, 27.93, 55.93])) ** 3, rel=1e-5)


@pytest.mark.parametrize(("swank_noise", "factor"), [(True, 0.8), (False, 1)])
def test_quantum_noise_is_that_of_photons_of_many_energies(swank_noise, factor):
    kev, photons = photons_by_hand([(MATERIALS["pmma"], 40)])
    values = noise(changed(SYSTEM, detector={"swank": 0.8}), quantum_noise=True, swank_noise=swank_noise)
    assert values.var() == pytest.approx(photons @ (20 * kev) ** 2 / factor, rel=0.02)


@pytest.mark.parametrize("binning", [1, 2])
def test_binning_sums_signal_and_electronic_variance(binning):
    system = changed(SYSTEM, detector={"binning": binning})
    assert noise(system, electronic_noise=True).std() == pytest.approx(5200 * binning, rel=0.015)
    assert image(system=system).counts.sum(dtype=float) == pytest.approx(image().counts.sum(dtype=float), rel=1e-4)


def test_detector_blur_colours_quantum_noise_as_spreading_each_photon_would():
    """A Lorentzian MTF spreads each photon as exp(-2 pi f50 |x|). Summed over pixels, that gives their covariance."""
    system, fine = changed(SYSTEM, detector={"mtf50_per_mm": 3}), 100
    spread = np.exp(-2 * np.pi * 3 * 0.14 * np.abs(np.arange(-8 * fine, 8 * fine + 1)) / fine)
    caught = np.convolve(spread / spread.sum(), np.ones(fine))
    own, neighbour = caught @ caught / fine, caught[fine:] @ caught[:-fine] / fine
    white, coloured = (noise(system, quantum_noise=True, detector_blur=blur) for blur in (False, True))
    assert coloured.var() / white.var() == pytest.approx(own**2, rel=0.03)
    assert np.mean(coloured[1:] * coloured[:-1]) / coloured.var() == pytest.approx(neighbour / own, abs=0.02)
    assert abs(np.mean(white[1:] * white[:-1]) / white.var()) < 0.01


def test_noise_repeats_with_its_seed_and_is_fresh_in_every_view():
    system, physics = changed(SYSTEM, path={"views": 2, "sweep_deg": 0}), only(quantum_noise=True)
    clean = image(SHARP, system).counts
    first, again, other = (image(physics, system, seed=seed).counts - clean for seed in (0, 0, 2**40))
    np.testing.assert_array_equal(first, again)
    assert np.abs(np.corrcoef(np.concatenate([first, other]).reshape(4, -1)) - np.eye(4)).max() < 0.015


@pytest.mark.parametrize(
    "effects",
    [{"pixel_aperture": False}, {}, {"detector_blur": True}, {"focal_spot_blur": True}, {"motion_blur": True}],
    ids=lambda effects: next(iter(effects), "none"),
)
def test_each_blur_has_its_own_mtf_and_its_own_switch(effects):
    """The edge stands 100 mm up, where the source's blurs are shrunk by 100 / 600."""
    system = changed(SYSTEM, path={"views": 3, "sweep_deg": 1}, tube={"focal_spot_mm": 0.6, "motion_mm": 0.8})
    physics = only(**effects)
    per_mm, measured = edge_mtf(system.model_copy(update={"support_height_mm": 100}), physics, CPU)
    expected = np.sinc(per_mm * 0.14 * physics.pixel_aperture) / (1 + (per_mm / 9.3) ** 2 * physics.detector_blur)
    expected *= np.sinc(per_mm * 0.6 / 6 * physics.focal_spot_blur) * np.sinc(per_mm * 0.8 / 6 * physics.motion_blur)
    assert measured == pytest.approx(expected, abs=0.04)


def test_tube_motion_blurs_along_the_travel_only():
    system = changed(SYSTEM, path={"views": 3, "sweep_deg": 1}, tube={"motion_mm": 8})
    block = slab((2, 10, 10), MATERIALS["pmma"])
    still, moving = (image(only(motion_blur=on), system, block).counts[1] for on in (False, True))
    change = np.abs(moving / still - 1)
    assert change[:, 30].max() > 0.005
    assert change[len(change) // 2].max() < 1e-5
