import numpy as np
import pytest
import xraylib
from scipy.ndimage import uniform_filter

from deepvct.engine.imaging.components import Plate
from deepvct.engine.imaging.geometry import ProjectionGeometry, source_positions, system_views
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.scatter import CELL_MM, estimate_scatter
from deepvct.engine.imaging.spec import Exposure, Physics, load_system
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.imaging.technique import scan_beam
from deepvct.engine.imaging.transport import scatter_tally
from deepvct.engine.kernels.device import CPU
from deepvct.engine.materials import MATERIALS, VACUUM
from deepvct.engine.phantoms.blocks import slab
from deepvct.engine.phantoms.generation import PhantomSpec, make_phantom
from deepvct.engine.validation.scatter import central_ratio
from deepvct.engine.validation.setups import NOISELESS, SHARP, changed, coarsened, overhead

NO_PLATES = {"paddle": Plate(thickness_mm=0), "support": Plate(thickness_mm=0)}


def test_a_thin_sheet_scatters_as_its_cross_sections_say():
    """Single scatter of two energies from 0.2 mm of water, 2 mm above the detector, by quadrature over the angle.

    The beam is 1.12 mm square, and each photon leaves all of its energy.
    """
    system = changed(overhead(load_system("hologic-dimensions")), detector={"rows": 8, "columns": 8})
    system = system.model_copy(update=NO_PLATES | {"support_height_mm": 2})
    beam = Spectrum(np.array([20.0, 30.0]), np.array([3.0, 1.0]))
    cells = ProjectionGeometry.level(source_positions(system), (-400, 0), 400, (2, 1))
    sheet, physics = slab((0.2, 10, 10), MATERIALS["water"], 0.2), Physics(photons=4_000_000, partial_absorption=False)
    tally = scatter_tally(sheet, system, beam, cells, physics, seed=0)
    angles, expected = np.linspace(0.01, np.pi / 2 - 0.005, 500), 0
    # The share of directions that land in front of the chest wall, from an even spread over the beam's 1.12 mm.
    starts = np.linspace(0, 1.12, 101)[:, None]
    in_front = 1 - np.arccos(np.minimum(starts / (2.1 * np.tan(angles)), 1)).mean(axis=0) / np.pi
    for kev, photons in zip(beam.kev, beam.photons, strict=True):
        rayleigh = np.array([xraylib.DCS_Rayl_CP("H2O", kev, angle) for angle in angles])
        compton = np.array([xraylib.DCS_Compt_CP("H2O", kev, angle) for angle in angles])
        kev_cm2_g = kev * rayleigh + kev / (1 + kev / 511 * (1 - np.cos(angles))) * compton
        escaping = np.exp(-xraylib.CS_Total_CP("H2O", kev) * 0.01 * (1 + 1 / np.cos(angles)))
        expected += photons * 0.02 * np.trapezoid(kev_cm2_g * escaping * in_front * 2 * np.pi * np.sin(angles), angles)
    assert tally.sum() * 400**2 == pytest.approx(expected * (1.12 / 700) ** 2, rel=0.05, abs=0)


def test_nothing_in_the_beam_gives_no_scatter():
    system = coarsened(load_system("hologic-dimensions")).model_copy(update=NO_PLATES)
    empty, physics = slab((10, 10, 10), VACUUM), Physics(photons=10_000)
    assert not estimate_scatter(empty, system, scan_beam(system, 30, 10), physics, seed=0).kev_per_mm2.any()


def test_a_grid_removes_most_scatter_and_its_share_of_the_primary():
    grid = coarsened(load_system("hologic-2d"))
    bare, block = grid.model_copy(update={"grid": None}), slab((40, 40, 40), MATERIALS["pmma"], voxel_mm=4)
    with_grid, without = (scan(block, each, np.random.default_rng(0), Exposure(mas=9), SHARP) for each in (grid, bare))
    np.testing.assert_allclose(with_grid.projections.counts, 0.72 * without.projections.counts, rtol=1e-5)
    assert 0.1 < central_ratio(grid, 50, CPU) / central_ratio(bare, 50, CPU) < 0.35


def test_a_wider_air_gap_lowers_the_scatter():
    near = coarsened(overhead(load_system("hologic-dimensions")))
    far = near.model_copy(update={"support_height_mm": 150})
    assert central_ratio(far, 50, CPU) < 0.7 * central_ratio(near, 50, CPU)


def estimate_errors(name, photons):
    """The estimate less a plain tally of many photons, over the whole signal, behind the default breast."""
    system = coarsened(load_system(name))
    phantom = make_phantom(PhantomSpec(voxel_mm=2), np.random.default_rng(0))
    total, primary = (
        scan(phantom, system, np.random.default_rng(0), Exposure(kvp=31, mas=1), physics).projections
        for physics in (NOISELESS, NOISELESS.model_copy(update={"scatter": False}))
    )
    views, cells = primary.views, system_views(system).levelled(CELL_MM)
    beam = scan_beam(system, 31, phantom.thickness_mm)
    tally = scatter_tally(phantom, system, beam, cells, Physics(photons=photons), seed=1)
    tally = uniform_filter(tally, (1, 3, 3), mode="nearest") * views.pixel_mm**2 * 20 / len(views)
    places = (
        (views.corner[0, 1 + axis] - cells.corner[0, 1 + axis] + (np.arange(count) + 0.5) * views.pixel_mm) // CELL_MM
        for axis, count in enumerate(views.shape)
    )
    rows, columns = np.ix_(*(place.astype(int) for place in places))
    exact = primary.counts + tally[:, rows, columns]
    shaded = (primary.counts < 0.2 * primary.flat).all(axis=0)
    return ((total.counts - exact) / exact).mean(axis=0)[shaded], np.broadcast_to(columns, shaded.shape)[shaded]


@pytest.mark.parametrize(
    ("name", "at_chest_wall"),
    [
        ("hologic-dimensions", 0.03),
        pytest.param("siemens-inspiration", 0.06, marks=pytest.mark.full),
        pytest.param("ngt-t", 0.04, marks=pytest.mark.full),
        pytest.param("hologic-2d", 0.01, marks=pytest.mark.full),
    ],
)
def test_smoothing_the_scatter_shifts_the_signal_by_a_few_percent_at_most(name, at_chest_wall):
    errors, columns = estimate_errors(name, photons=20_000_000)
    assert np.sqrt(np.mean(errors**2)) < 0.035
    assert abs(errors[columns < 2].mean()) < at_chest_wall
