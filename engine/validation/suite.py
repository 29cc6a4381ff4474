"""All the checks, in the order of their table."""

from collections.abc import Sequence

from deepvct.engine.errors import InputError
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.validation import (
    anatomy,
    beam,
    ct,
    detector,
    dose,
    geometry,
    image_quality,
    measuring,
    observers,
    population,
    scatter,
    statistics,
    tg195,
)
from deepvct.engine.validation.checks import Check

GROUPS = {
    "beam": (beam.attenuation, beam.real_exposures, beam.heel_effect),
    "dose": (tg195.energy_deposited, dose.dance_factors, dose.reported_doses, dose.automatic_exposure),
    "scatter": (scatter.scatter_to_primary, scatter.scatter_bias, scatter.scatter_noise),
    "detector": (detector.flat_field, detector.slanted_edges),
    "quality": (
        measuring.analytic_images,
        image_quality.real_detectors,
        image_quality.lost_sharpness,
        image_quality.contrast_detail,
        image_quality.depth_spread,
    ),
    "projector": (geometry.sphere_chords,),
    "anatomy": (anatomy.power_law, population.distributions, population.images),
    "ct": (ct.water_cylinder, ct.texture_features, ct.shape_features),
    "statistics": (observers.known_signal, statistics.coverage),
}
"""The steps, under the names by which they can be run apart."""


def validate(listener: Listener = ignore, device: Device = CPU, groups: str | Sequence[str] = ()) -> list[Check]:
    """Run the checks of the physics and the statistics against published figures and exact answers.

    Every figure is measured afresh, by running the simulation.

    Parameters
    ----------
    listener : callable, optional
        Called with a progress `Update` at the start and after each step. By default progress is ignored.
    device : Device, optional
        Where to compute, as from `choose_device`. The default is the CPU.
    groups : str or sequence of str, optional
        Run only these of beam, dose, scatter, detector, quality, projector, anatomy, ct and statistics.

    Returns
    -------
    list of Check
        One for each figure, with its ``measured`` and ``reference`` values in its ``unit``, its ``tolerance``, its
        ``source`` and whether it ``passed``. A failed check raises no error.
    """
    chosen = [name.lower() for name in ([groups] if isinstance(groups, str) else groups)]
    if unknown := [name for name in chosen if name not in GROUPS]:
        raise InputError(f"There is no group '{unknown[0]}'. Choose from: {', '.join(GROUPS)}.")
    steps = [step for name, members in GROUPS.items() if name in chosen or not chosen for step in members]
    progress, checks = Progress(listener, "validate", len(steps)), []
    for step in steps:
        checks += step(device)
        progress.advance()
    return checks
