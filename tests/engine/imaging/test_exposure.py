from dataclasses import asdict, replace

import numpy as np
import pytest

from deepvct import resources
from deepvct.engine.errors import InputError
from deepvct.engine.imaging.components import Plate, Tube
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, load_system
from deepvct.engine.imaging.spectrum import Spectrum, tube_spectrum
from deepvct.engine.imaging.technique import choose_kvp, incident_beam
from deepvct.engine.imaging.transport import glandular_dose
from deepvct.engine.materials import MATERIALS, Material
from deepvct.engine.phantoms.blocks import slab
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.phantoms.standard import PMMA_EQUIVALENTS, standard_breast, standard_tissue
from deepvct.engine.spec import parse
from deepvct.engine.stages import Stages
from deepvct.engine.validation import references
from deepvct.engine.validation.setups import SHARP, changed, coarsened, overhead

SYSTEMS = list(resources.catalogue("systems"))
HOLOGIC = coarsened(load_system("hologic-dimensions"))
BLOCK = slab((40, 40, 30), MATERIALS["pmma"], voxel_mm=2)


def expose(phantom, system=HOLOGIC, physics=SHARP, stages=None, **exposure):
    return scan(phantom, system, np.random.default_rng(0), Exposure(**exposure), physics, stages=stages)


@pytest.fixture(scope="module")
def breast():
    return make_phantom(PhantomSpec(voxel_mm=2, placement="central", adipose_gland=0), np.random.default_rng(0))


def test_one_energy_has_the_kerma_and_hvl_that_nist_s_coefficients_give():
    beam = Spectrum(np.array([20.0]), np.array([1e12]))
    photons_a_cm2, joules = 1e12 / 100**2, 20 * 1.602e-16
    assert beam.air_kerma_mgy(1000) == pytest.approx(photons_a_cm2 * joules * 0.5389 * 1e6, rel=0.01)
    assert beam.hvl_mm_al() == pytest.approx(10 * np.log(2) / (3.441 * 2.699), rel=0.005)


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_size_of_the_field_changes_neither_kerma_nor_signal(name):
    system = coarsened(load_system(name))
    large, small = (
        expose(BLOCK, changed(system, detector={"rows": rows, "columns": 800}), mas=50) for rows in (3200, 1600)
    )
    assert small.exposure.air_kerma_mgy == pytest.approx(large.exposure.air_kerma_mgy)
    assert small.projections.flat.max() == pytest.approx(large.projections.flat.max())


def test_kerma_falls_with_the_square_of_distance_and_the_air_between():
    near = overhead(HOLOGIC)
    far = near.model_copy(update={"source_height_mm": 1325})
    ratio = incident_beam(far, 30, 50)[1] / incident_beam(near, 30, 50)[1]
    at_15_kev, at_20_kev = np.exp(-np.array([1.614, 0.7779]) * 0.001205 * 62.5)
    assert at_15_kev < 4 * ratio < at_20_kev


def test_a_thin_sheet_of_gland_takes_the_dose_that_nist_s_coefficient_gives():
    bare = overhead(HOLOGIC).model_copy(update={"paddle": Plate(thickness_mm=0), "support": Plate(thickness_mm=0)})
    sheet = slab((0.5, 20, 20), MATERIALS["gland"], voxel_mm=0.5)
    dose = np.mean([glandular_dose(sheet, bare, Spectrum(np.array([20.0]), np.array([1e12])), 2 * i) for i in range(4)])
    unscattered = 1e12 / 67.5**2 * 20 * 1.602e-16 * 0.4394 * 1e6 * np.exp(-0.6889 * 1.02 * 0.025)
    assert 1 < dose / unscattered < 1.04


@pytest.mark.parametrize(
    ("whose", "field"), [("own", "mgd_mgy"), ("uniform", "uniform_mgd_mgy"), ("standard", "standard_mgd_mgy")]
)
def test_a_fixed_dose_goes_to_the_breast_that_it_names(breast, whose, field):
    record = expose(breast, mgd_mgy=1.7, dose_to=whose).exposure
    assert getattr(record, field) == pytest.approx(1.7)
    assert whose in record.control
    assert getattr(expose(breast, mas=record.mas / 2).exposure, field) == pytest.approx(0.85)


def test_gland_that_lies_deep_takes_less_dose_than_in_a_uniform_breast(breast):
    record = expose(breast, mas=50).exposure
    assert 0.6 < record.mgd_mgy / record.uniform_mgd_mgy < 0.9


@pytest.mark.parametrize("exposure", [{}, {"mas": 50}, {"mgd_mgy": 2, "kvp": 30}])
def test_a_record_holds_plain_numbers(breast, exposure):
    assert {type(value) for value in asdict(expose(breast, **exposure).exposure).values()} == {str, float}


@pytest.mark.parametrize("name", SYSTEMS)
def test_automatic_exposure_gives_the_reference_breast_its_dose(name):
    system = coarsened(load_system(name))
    record = expose(standard_breast(50), system).exposure
    assert (record.standard_mgd_mgy or record.mgd_mgy) == pytest.approx(system.aec.reference_mgy, rel=0.02)


def test_where_thickness_sets_the_exposure_the_dose_doubles_as_stated_whatever_the_density():
    thin, fatty, dense = (expose(standard_breast(*breast)).exposure for breast in ((30, 0.5), (61, 0), (61, 1)))
    assert fatty.mas == dense.mas
    assert dense.standard_mgd_mgy == pytest.approx(2 * thin.standard_mgd_mgy)


def test_the_standard_tissues_are_those_of_tg_195_and_attenuate_like_their_pmma():
    kev, theirs = np.array([15.0, 20, 30]), Material.by_atoms(0.952, **references.TG195_TISSUE_ATOMS)
    assert standard_tissue(0.2).attenuation(kev) == pytest.approx(theirs.attenuation(kev), rel=0.015)
    for pmma_mm, (thickness_mm, glandularity) in PMMA_EQUIVALENTS.items():
        breast = 10 * standard_tissue(0).attenuation(kev) + (thickness_mm - 10) * standard_tissue(
            glandularity
        ).attenuation(kev)
        assert breast[1] == pytest.approx(pmma_mm * MATERIALS["pmma"].attenuation(kev)[1], rel=0.04)


def test_automatic_exposure_gives_thin_and_thick_blocks_the_same_signal():
    system = changed(HOLOGIC, aec={"doubling_mm": None})
    thin, thick = (expose(slab((mm, 80, 40), MATERIALS["pmma"], voxel_mm=2), system) for mm in (20, 70))
    signals = [each.projections.counts[7, len(each.projections.counts[7]) // 2, 10] for each in (thin, thick)]
    assert signals[0] == pytest.approx(signals[1], rel=0.03)
    assert (thin.exposure.kvp, thick.exposure.kvp) == (26, 35)


def test_voltage_stays_at_the_ends_of_its_table_unless_it_is_given():
    assert [choose_kvp(HOLOGIC, Exposure(), mm) for mm in (5, 45, 150)] == [26, 30, 38]
    assert choose_kvp(HOLOGIC, Exposure(kvp=27.5), 45) == 27.5


def test_a_phantom_without_gland_has_no_dose_to_record_or_to_aim_at():
    assert expose(BLOCK, mas=10).exposure.mgd_mgy is None
    with pytest.raises(InputError, match="no gland"):
        expose(BLOCK, mgd_mgy=2)


def test_exposures_that_cannot_be_made_are_refused():
    with pytest.raises(InputError, match="both fix the exposure"):
        parse(Exposure, {"mas": 10, "mgd_mgy": 2})
    with pytest.raises(InputError, match="up to 50 kV"):
        tube_spectrum(Tube(anode="Mo"), 60)
    with pytest.raises(InputError, match="stops a 28 kV beam"):
        tube_spectrum(Tube(filter="Pb", filter_mm=2), 28)


def test_scans_that_share_their_stages_equal_scans_that_do_not(breast):
    stages, quick = Stages(), Physics(photons=20_000)
    for physics, exposure in [
        (quick, {"mas": 20}),
        (quick, {"mgd_mgy": 1}),
        (quick.model_copy(update={"partial_absorption": False}), {"mgd_mgy": 1}),
        (quick, {"mas": 20, "kvp": 28}),
        (quick, {"mas": 200, "kvp": 28}),
        (quick, {"mas": 200, "kvp": 28, "patient_motion_mm": 3}),
        *((quick.model_copy(update={name: False}), {"mas": 20}) for name in ("heel_effect", "fluorescence")),
        (quick.model_copy(update={"oblique_incidence": False}), {"mas": 20}),
    ]:
        shared, alone = (expose(breast, HOLOGIC, physics, each, **exposure) for each in (stages, None))
        np.testing.assert_array_equal(shared.projections.counts, alone.projections.counts)
        assert shared.exposure == alone.exposure


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda labels: labels[::-1, ::-1].copy()[::-1, ::-1]])
def test_flipped_and_column_major_labels_scan_as_contiguous_ones_do(breast, layout):
    other = replace(breast, labels=layout(breast.labels))
    assert not other.labels.flags.c_contiguous
    first, second = (expose(each, HOLOGIC, Physics(photons=20_000)) for each in (breast, other))
    np.testing.assert_array_equal(first.projections.counts, second.projections.counts)
    assert first.exposure == second.exposure
