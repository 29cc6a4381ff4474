import numpy as np
import pytest
import xraylib

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.converter import ConverterBlur, deposit_moments, fluorescence, stopping_per_mm
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, load_system
from deepvct.engine.imaging.technique import scan_beam
from deepvct.engine.materials import MATERIALS, breast_tissue
from deepvct.engine.phantoms.blocks import slab
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, seated_grid
from deepvct.engine.quality.detector import simulated_mtf
from deepvct.engine.quality.measurements import Conditions, Setup
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.spec import at_neutral
from deepvct.engine.validation.setups import SHARP, changed, overhead
from deepvct.engine.volume import Grid

DETECTOR = {"rows": 400, "columns": 400, "efficiency": 1, "mtf50_per_mm": 9.3}
SYSTEM = changed(overhead(load_system("hologic-dimensions")), detector=DETECTOR)
BLOCK = slab((40, 70, 70), MATERIALS["pmma"], voxel_mm=2)
BARE = at_neutral(SHARP)
KVP, MAS = 30, 4


def only(**effects):
    return BARE.model_copy(update=effects)


def image(physics=BARE, system=SYSTEM, phantom=BLOCK, seed=0):
    return scan(phantom, system, np.random.default_rng(seed), Exposure(kvp=KVP, mas=MAS), physics).projections


def noise(system=SYSTEM, **effects):
    return (image(only(**effects), system).counts - image(BARE, system).counts)[0].astype(float)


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
        ({}, BARE, ("Se", 4.3, 0.2)),
        ({"converter": "CsI", "converter_mm": 0.1}, BARE, ("CsI", 4.51, 0.1)),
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
    clean = image(BARE, system).counts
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
    per_mm, measured = np.array(simulated_mtf(Setup(system, Exposure(), physics, Conditions(height_mm=75)), 0))[:, :101]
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


@pytest.mark.parametrize("converter", ["a-Se", "CsI"])
def test_the_heel_and_oblique_paths_weight_each_rays_spectrum(converter):
    """The far corner of a steep view, behind blocks of which only one is the thickness that the model is exact for."""
    detector = {"rows": 200, "columns": 150, "pitch_mm": 1, "converter": converter, "converter_mm": 0.1}
    system = changed(SYSTEM, path={"views": 2, "sweep_deg": 50}, detector=detector)
    physics, (height, aside) = only(heel_effect=True, oblique_incidence=True), 700 * np.cos(np.radians([25, 115]))
    for pmma_mm in (0, 15, 50):
        labels = np.zeros((50, 1, 1), np.uint8)
        labels[:pmma_mm] = 1
        block = Phantom(labels, seated_grid(labels.shape, (1, 400, 200)), (AIR, Tissue("", MATERIALS["pmma"], "other")))
        with np.errstate(invalid="ignore"):
            counts = image(physics, system, block).counts
        ray = np.array([-height, 20.5 - aside, 140.5])
        secant, beam = np.linalg.norm(ray) / height, scan_beam(system, KVP, 50, has_heel=True)
        photons = beam.photons * beam.heel.factors(ray[2:] / np.linalg.norm(ray))[0]
        for name, mm in {
            "pmma": (2.4 + pmma_mm) * secant,
            "carbon-fibre": secant,
            "air": height * (secant - 1),
        }.items():
            photons = photons * np.exp(-MATERIALS[name].attenuation(beam.kev) * mm)
        stopped = -np.expm1(-stopping_per_mm(system.detector, beam.kev) * 0.1 * secant)
        expected = (photons * stopped) @ beam.kev * 20 * MAS / 2 / height**2 / secant**3
        assert counts[0, 120, 140] == pytest.approx(expected, rel=0.01)


def test_fluorescence_loses_and_moves_the_energy_that_single_photons_do():
    """Photons of 20 keV in 0.2 mm of selenium, whose K x-rays have 11.4 keV and follow 52% of its absorptions."""
    rng, count, kev = np.random.default_rng(0), 400_000, np.array([20.0])
    primary, secondary = stopping_per_mm(SYSTEM.detector, np.array([20.0, 11.38]))
    depths = rng.exponential(1 / primary, count)
    depths = depths[depths < 0.2]
    directions = rng.normal(size=(3, len(depths)))
    flights = directions / np.linalg.norm(directions, axis=0) * rng.exponential(1 / secondary, len(depths))
    line, physics = fluorescence(SYSTEM.detector, Physics(), kev)[0], Physics()
    assert (line.kev, line.emitted[0]) == pytest.approx((11.38, 0.52), rel=0.03)
    emits = rng.random(len(depths)) < line.emitted[0]
    local, moved = 20 - 11.38 * emits, 11.38 * (emits & (np.abs(depths + flights[0] - 0.1) < 0.1))
    mean, square = deposit_moments(kev, SYSTEM.detector, physics)
    assert (mean[0], square[0]) == pytest.approx((np.mean(local + moved), np.mean((local + moved) ** 2)), rel=0.003)
    sharp = SYSTEM.detector.model_copy(update={"mtf50_per_mm": 1e6})
    blur, per_mm = ConverterBlur(kev, np.ones(1), sharp, physics), np.array([1, 3, 7.0])
    spread = local + moved * np.cos(2 * np.pi * per_mm[:, None] * flights[1])
    assert blur.mtf(per_mm) == pytest.approx(spread.mean(axis=1) / mean, abs=0.005)
    oblique = np.abs(np.exp(2j * np.pi * per_mm[:, None] * 0.5 * depths / np.hypot(1, 0.5)).mean(axis=1))
    assert blur.mtf(per_mm, 0.5) / blur.mtf(per_mm) == pytest.approx(oblique, abs=0.015)


def test_photons_under_the_k_edges_of_caesium_iodide_give_no_fluorescence():
    detector, kev = changed(SYSTEM, detector={"converter": "CsI"}).detector, np.array([30.0, 34.5, 50])
    lost = kev - deposit_moments(kev, detector, Physics())[0]
    assert lost[0] == 0 < lost[1] < lost[2]


def test_lag_carries_a_share_of_each_view_into_the_next_and_leaves_a_uniform_block_as_it_is():
    system = changed(SYSTEM, path={"views": 3, "sweep_deg": 0}, detector={"lag": 0.1})
    plain, lagging = image(BARE, system), image(only(lag=True), system)
    assert (lagging.counts / plain.counts)[:, 200, 10] == pytest.approx([1, 1.1, 1.11], rel=1e-5)
    np.testing.assert_allclose(lagging.counts / lagging.flat, plain.counts / plain.flat, rtol=1e-5)


def test_a_fixed_pattern_stays_with_the_detectors_elements_whatever_the_seed_or_the_object():
    system = changed(SYSTEM, detector={"gain_error": 0.02})
    small = slab((40, 20, 20), MATERIALS["pmma"], voxel_mm=2)
    gains = []
    for seed, phantom in enumerate((BLOCK, small)):
        on, off = (
            image(only(quantum_noise=True, fixed_pattern_noise=it), system, phantom, seed) for it in (True, False)
        )
        middle = on.views.shape[0] // 2
        gains.append((on.counts / off.counts)[0, middle - 60 : middle + 60, :120])
    np.testing.assert_allclose(*gains, atol=1e-5)
    assert gains[0].std() == pytest.approx(0.02, rel=0.03)


def test_quantisation_adds_a_twelfth_of_its_step_squared():
    system = changed(SYSTEM, detector={"bits": 9, "saturation_mgy": 1, "noise_electrons": 1e5})
    rounded, exact = (
        image(only(electronic_noise=True, saturation=True, quantisation=on), system) for on in (True, False)
    )
    # NIST's coefficient for air gives 5.79 million photons of 20 keV for each mm² and mGy, of which 98% are stopped.
    step = 5.79e6 * 0.982 * 0.14**2 * 20 * 20 / 2**9
    assert np.median(np.diff(np.unique(rounded.counts))) == pytest.approx(step, rel=0.01)
    assert (rounded.counts - exact.counts).var() == pytest.approx(step**2 / 12, rel=0.03)
    assert rounded.counts.all()


def test_saturated_air_is_clipped_and_still_reads_as_air_but_a_saturated_object_is_refused():
    small, physics = slab((40, 20, 20), MATERIALS["pmma"], voxel_mm=2), only(saturation=True)
    clipped, whole = (image(physics, changed(SYSTEM, detector={"saturation_mgy": mgy}), small) for mgy in (0.1, 100))
    assert (clipped.counts.max(), whole.saturation) == (clipped.saturation, None)
    assert clipped.saturation < 0.5 * whole.counts.max()
    middle = clipped.views.shape[0] // 2
    assert line_integrals(clipped).values[0, middle, [5, -1]] == pytest.approx(
        [line_integrals(whole).values[0, middle, 5], 0]
    )
    with pytest.raises(InputError, match="saturates the detector"):
        image(physics, changed(SYSTEM, detector={"saturation_mgy": 0.001}), small)


def test_a_window_is_a_part_of_the_whole_image():
    window, physics = (
        Grid.from_corner((1, 1, 1), (1, 6, 6), (20, 2, 20)),
        Physics(quantum_noise=False, electronic_noise=False, photons=20_000),
    )
    whole, part = (
        scan(BLOCK, SYSTEM, np.random.default_rng(0), Exposure(mas=4), physics, window=box).projections
        for box in (None, window)
    )
    top, left = np.rint((part.views.corner - whole.views.corner)[0, 1:] / 0.14).astype(int)
    assert part.counts.size < whole.counts.size / 10
    np.testing.assert_allclose(part.counts[0, 10:60, 10:60], whole.counts[0, top:, left:][10:60, 10:60], rtol=1e-3)
