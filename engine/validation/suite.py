"""All the checks, in the order of their table."""

from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.validation import (
    anatomy,
    beam,
    ct,
    detector,
    geometry,
    observers,
    population,
    scatter,
    statistics,
    tg195,
)
from deepvct.engine.validation.checks import Check

STEPS = (
    beam.attenuation,
    beam.real_exposures,
    beam.automatic_exposure,
    tg195.energy_deposited,
    scatter.scatter_to_primary,
    scatter.scatter_noise,
    detector.flat_field,
    detector.slanted_edges,
    geometry.sphere_chords,
    geometry.depth_spread,
    anatomy.power_law,
    population.distributions,
    population.images,
    ct.water_cylinder,
    ct.texture_features,
    ct.shape_features,
    observers.known_signal,
    statistics.coverage,
)


def validate(listener: Listener = ignore, device: Device = CPU) -> list[Check]:
    """Run the checks of the physics and the statistics against published figures and exact answers.

    Every figure is measured afresh, by running the simulation.

    Parameters
    ----------
    listener : callable, optional
        Called with a progress `Update` at the start and after each step. By default progress is ignored.
    device : Device, optional
        Where to compute, as from `choose_device`. The default is the CPU.

    Returns
    -------
    list of Check
        One for each figure, with its ``measured`` and ``reference`` values in its ``unit``, its ``tolerance``, its
        ``source`` and whether it ``passed``. A failed check raises no error.
    """
    progress, checks = Progress(listener, "validate", len(STEPS)), []
    for step in STEPS:
        checks += step(device)
        progress.advance()
    return checks
