"""One whole scan, from a phantom to its projections and dose."""

from dataclasses import dataclass

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging import orbit
from deepvct.engine.imaging.detector import Projections, detect, saturation_kev_per_mm2
from deepvct.engine.imaging.exposure import (
    Record,
    check_load,
    has_standard_breast,
    mas_by_thickness,
    mas_for_dose,
    reference_signal,
    standard_dose,
    thick_part_signal,
)
from deepvct.engine.imaging.geometry import ProjectionGeometry, on_support, views_of
from deepvct.engine.imaging.movement import Drift, Wedge
from deepvct.engine.imaging.projection import Basis, add_sheets, fit_basis, project, thickest_mm
from deepvct.engine.imaging.response import Response
from deepvct.engine.imaging.scatter import estimate_scatter, scatter_effort
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.imaging.spectrum import Spectrum
from deepvct.engine.imaging.technique import choose_kvp, incident_beam, scan_beam
from deepvct.engine.imaging.transport import glandular_dose
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.random import draw_seed
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Array, Grid, Volume

_SHAPING_SCATTER = ("scatter", "photons", "partial_absorption", "fluorescence", "heel_effect")


@dataclass(frozen=True, eq=False)
class Scan:
    """The projections of one scan, with its exposure and the measures of the phantom."""

    projections: Projections
    exposure: Record
    measures: dict[str, float]
    """The phantom's size and density, measured on the coarse copy that the dose was computed on."""


def scan(
    phantom: Phantom,
    system: System,
    rng: np.random.Generator,
    exposure: Exposure = Exposure(),
    physics: Physics = Physics(),
    device: Device = CPU,
    stages: Stages | None = None,
    window: Grid | None = None,
) -> Scan:
    """Simulate a mammogram, a tomosynthesis scan or a CT scan of a phantom.

    Parameters
    ----------
    phantom : Phantom
        The object to image, with (z, y, x) labels, as from `make_phantom` or `load_phantom`.
    system : System
        The scanner, as from `load_system`.
    rng : numpy.random.Generator
        The source of the seeds for the Monte Carlo transport and the detector's noise.
    exposure : Exposure, optional
        The kVp, and either the mAs or the mean glandular dose in mGy. By default, automatic exposure control chooses.
    physics : Physics, optional
        The physical effects to simulate. By default all are on.
    device : Device, optional
        Where to compute, as from `choose_device`. The default is the CPU.
    stages : Stages, optional
        A cache of intermediate results. Scans of one phantom with equal ``rng`` may pass the same one to share work.
    window : Grid, optional
        A box in the phantom's frame. Only its shadow is imaged, which is quicker; the whole phantom still scatters.

    Returns
    -------
    Scan
        ``projections.counts`` and ``projections.flat`` are (views, rows, columns) float32 electrons on ``device``,
        cropped to the phantom's shadow, and ``projections.views`` is their geometry. ``exposure`` records the kVp, the
        mAs, the HVL in mm of aluminium, and the air kerma and glandular doses in mGy. ``measures`` holds the phantom's
        size and density.

    Raises
    ------
    InputError
        If the system cannot image the phantom, or no tube could deliver the exposure.

    Examples
    --------
    >>> from deepvct import engine
    >>> rng = np.random.default_rng(0)
    >>> phantom = engine.make_phantom(engine.PhantomSpec(voxel_mm=1), rng)
    >>> system = engine.System(path={"kind": "arc", "views": 3}, detector={"binning": 8})
    >>> result = scan(phantom, system, rng, engine.Exposure(mas=50), engine.Physics(scatter=False))
    >>> len(result.projections.counts), result.exposure.kvp
    (3, 35.0)
    """
    stages, thickness_mm = stages or Stages(), phantom.thickness_mm
    coarse_seed, dose_seed, scatter_seed, noise_seed = (draw_seed(rng) // 2 for _ in range(4))
    views, middle_mm = views_of(window or phantom.grid, system), system.support_height_mm + thickness_mm / 2
    drift_mm, tilt_deg = (
        exposure.patient_motion_mm * physics.patient_motion,
        system.paddle_tilt_deg * physics.paddle_tilt,
    )
    drift = Drift.drawn(drift_mm, middle_mm, rng) if drift_mm and not system.is_ct else None
    wedge = None if system.is_ct else Wedge.of(phantom, tilt_deg)
    kvp, has_heel = choose_kvp(system, exposure, thickness_mm), physics.heel_effect
    beam = stages.once("spectrum", (system, kvp, has_heel), lambda: scan_beam(system, kvp, thickness_mm, has_heel))

    def cast_shadows() -> tuple[Array, Response]:
        rays = drift.seen_from_breast(views) if drift else views
        thickness, basis = _project_phantom(phantom, beam, rays, system, physics, device)
        if wedge:
            wedge.stretch_paths(thickness, views, middle_mm, device)
        return thickness, Response(beam, system, physics, basis, thickest_mm(thickness, device), thickness_mm)

    def standard_per_mas(kvp: float, thickness_mm: float) -> float:
        return standard_dose(system, has_heel, kvp, thickness_mm, device=device)

    def find_doses() -> dict[str, float | None]:
        dose = orbit.orbit_dose if system.is_ct else glandular_dose
        return {
            "own": dose(pressed, system, beam, dose_seed, device),
            "uniform": dose(pressed.made_uniform(device), system, beam, dose_seed, device),
            "standard": standard_per_mas(kvp, thickness_mm) if has_standard_breast(system, thickness_mm) else None,
        }

    thickness, response = stages.once("projection", (system, kvp, physics, drift, window), cast_shadows)
    coarse = stages.once("coarse copy", None, lambda: phantom.coarse(coarse_seed, device))
    pressed = wedge.applied_to(coarse, device) if wedge else coarse
    per_mas = stages.once("dose", (system, kvp, has_heel, wedge), find_doses)
    signal = thick_part_signal(thickness, response, views, device)
    if exposure.mas is not None:
        control, mas = "manual", exposure.mas
    elif exposure.mgd_mgy is not None:
        control, mas = f"dose to the {exposure.dose_to} breast", mas_for_dose(exposure, per_mas)
    elif system.is_ct:
        control, mas = "automatic", mas_for_dose(Exposure(mgd_mgy=system.aec.reference_mgy), per_mas)
    else:
        listed = mas_by_thickness(system, kvp, thickness_mm, standard_per_mas)
        control, mas = "automatic", listed or reference_signal(system, physics, standard_per_mas) / signal
    check_load(mas, system, kvp, thickness_mm)
    if signal * mas / len(views) / views.source_distance(views.central) ** 2 > saturation_kev_per_mm2(system, physics):
        raise InputError(
            f"{mas:,.4g} mAs saturates the detector even behind the thick part of the object. Lower the exposure, or "
            "switch physics.saturation off."
        )
    doses_mgy = [dose and dose * mas for dose in (per_mas["own"], per_mas["uniform"], per_mas["standard"])]
    find_scatter = orbit.orbit_scatter if system.is_ct else estimate_scatter
    effort = scatter_effort(system, doses_mgy[1] or doses_mgy[2])
    scatter = stages.once(
        "scatter",
        (system, kvp, wedge, effort, [getattr(physics, name) for name in _SHAPING_SCATTER]),
        lambda: find_scatter(pressed, system, beam, physics, scatter_seed, device, effort) if physics.scatter else None,
    )

    def expose() -> Scan:
        hvl, kerma = incident_beam(system, kvp, thickness_mm)
        images = detect(thickness, response, scatter, views, mas, system, physics, noise_seed, device, drift)
        return Scan(images, Record(control, kvp, mas, hvl, kerma * mas, *doses_mgy), coarse.measures(device))

    return stages.once("detector", (system, exposure, physics, window), expose)


def _project_phantom(
    phantom: Phantom, beam: Spectrum, views: ProjectionGeometry, system: System, physics: Physics, device: Device
) -> tuple[Array, Basis]:
    """Return the (views, 2, rows, columns) mm of two basis materials along each ray, and those materials."""
    materials = [tissue.material for tissue in phantom.tissues]
    materials += [material for sheet in phantom.sheets for material in (sheet.material, sheet.displaced)]
    basis, placed = fit_basis(materials, beam), on_support(phantom.grid, system)
    tissue_weights, sheet_weights = np.split(basis.weights, [len(phantom.tissues)])
    if system.is_ct:
        thickness = orbit.project_orbit(phantom.labels, placed, tissue_weights, views, system, physics, device)
    else:
        thickness = project(phantom.labels, placed, tissue_weights, views, system.tube, physics, device)
    sheets = [Volume(sheet.thickness_mm.data, on_support(sheet.thickness_mm.grid, system)) for sheet in phantom.sheets]
    add_sheets(thickness, sheets, sheet_weights[0::2] - sheet_weights[1::2], views, system.tube, physics, device)
    return thickness, basis
