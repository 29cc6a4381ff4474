"""One whole scan, from a phantom to its projections and dose."""

from dataclasses import dataclass

import numpy as np

from deepvct.engine.imaging import orbit
from deepvct.engine.imaging.detector import Projections, Response, detect
from deepvct.engine.imaging.exposure import (
    Record,
    automatic_mas,
    check_load,
    choose_kvp,
    incident_beam,
    mas_for_dose,
    scan_beam,
)
from deepvct.engine.imaging.geometry import on_support, views_of
from deepvct.engine.imaging.projection import add_sheets, fit_basis, project, thickest_mm
from deepvct.engine.imaging.scatter import estimate_scatter
from deepvct.engine.imaging.spec import Exposure, Physics, System
from deepvct.engine.imaging.transport import glandular_dose
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.kernels.random import draw_seed
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Array, Volume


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
    stages = stages or Stages()
    coarse_seed, dose_seed, scatter_seed, noise_seed = (draw_seed(rng) // 2 for _ in range(4))
    views = views_of(phantom.grid, system)
    kvp = choose_kvp(system, exposure, phantom.thickness_mm)
    beam = stages.once("spectrum", (system, kvp), lambda: scan_beam(system, kvp, phantom.thickness_mm))

    def cast_shadows() -> tuple[Array, Response]:
        materials = [tissue.material for tissue in phantom.tissues]
        materials += [material for sheet in phantom.sheets for material in (sheet.material, sheet.displaced)]
        basis, placed = fit_basis(materials, beam), on_support(phantom.grid, system)
        tissue_weights, sheet_weights = np.split(basis.weights, [len(phantom.tissues)])
        if system.is_ct:
            thickness = orbit.project_orbit(phantom.labels, placed, tissue_weights, views, system, physics, device)
        else:
            thickness = project(phantom.labels, placed, tissue_weights, views, system.tube, physics, device)
        sheets = [
            Volume(sheet.thickness_mm.data, on_support(sheet.thickness_mm.grid, system)) for sheet in phantom.sheets
        ]
        add_sheets(thickness, sheets, sheet_weights[0::2] - sheet_weights[1::2], views, system.tube, physics, device)
        return thickness, Response.of(beam, system, physics, basis, thickest_mm(thickness, device))

    def find_doses() -> list[float | None]:
        dose = orbit.orbit_dose if system.is_ct else glandular_dose
        return [dose(breast, system, beam, dose_seed, device) for breast in (coarse, coarse.made_uniform(device))]

    find_scatter = orbit.orbit_scatter if system.is_ct else estimate_scatter
    thickness, response = stages.once("projection", (system, kvp, physics), cast_shadows)
    coarse = stages.once("coarse copy", None, lambda: phantom.coarse(coarse_seed, device))
    phantom_dose, uniform_dose = stages.once("dose", (system, kvp), find_doses)
    scatter = stages.once(
        "scatter",
        (system, kvp, physics.scatter, physics.photons, physics.partial_absorption),
        lambda: find_scatter(coarse, system, beam, physics, scatter_seed, device) if physics.scatter else None,
    )

    def expose() -> Scan:
        if exposure.mas is not None:
            control, mas = "manual", exposure.mas
        elif exposure.mgd_mgy is not None:
            control = f"dose to the {exposure.dose_to} breast"
            mas = mas_for_dose(exposure, phantom_dose, uniform_dose)
        elif system.is_ct:
            control = "automatic"
            mas = mas_for_dose(Exposure(mgd_mgy=system.aec.reference_mgy), phantom_dose, uniform_dose)
        else:
            control, mas = "automatic", automatic_mas(thickness, response, views, system, device)
        check_load(mas, system, kvp)
        hvl, kerma = incident_beam(system, kvp, phantom.thickness_mm)
        doses_mgy = phantom_dose and phantom_dose * mas, uniform_dose and uniform_dose * mas
        record = Record(control, kvp, mas, hvl, kerma * mas, *doses_mgy)
        images = detect(thickness, response, scatter, views, mas, system.detector, physics, noise_seed, device)
        return Scan(images, record, coarse.measures(device))

    return stages.once("detector", (system, exposure, physics), expose)
