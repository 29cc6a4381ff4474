"""Monte Carlo transport of photons through boxes of labels, to the detector's plane at z = 0.

Photons fly straight from box to box. Inside a box they take Woodcock steps: each step is drawn for the box's most
attenuating label (the majorant), and ends in a real collision with a probability of the local attenuation over the
majorant. There the photon loses the absorbed fraction of its weight, and the rest is Compton or Rayleigh scattered.
Electrons deposit their energy locally. Russian roulette ends low-weight photons without bias, and does so sooner if
they are not heading for the detector.

Each photon has its own random stream and the tallies are integers, so results do not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np
from numba import get_num_threads, prange

from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import threaded
from deepvct.engine.kernels.photons import TALLY_UNIT, follow
from deepvct.engine.volume import Array

_ISOTROPIC = np.ones((1, 1))


class Scene(NamedTuple):
    """The matter in the beam. Tables have a row per multiple of `photons.KEV_STEP`; positions are (z, y, x) in mm."""

    labels: Array
    """(z, y, x) uint8, which fill the first box."""
    boxes: Array
    """(boxes, 7): low corner, high corner, and the label that fills the box. No two overlap."""
    sections: Array
    """(labels, energies, 4), per mm: photoelectric, Compton, Rayleigh, and keV given to the tissue of interest."""
    majorants: Array
    """(boxes, energies): the greatest attenuation in each box."""
    cosines: Array
    """(labels, energies, 2, quantiles): evenly spaced quantiles of the Compton and Rayleigh angles' cosines."""

    def on(self, device: Device) -> "Scene":
        """Return the scene on a device, with its tables as float32."""
        return Scene(device.put(self.labels), *(device.put(table, np.float32) for table in self[1:]))


class Beam(NamedTuple):
    """Sources, which take turns, each collimated to a rectangle of the detector's plane."""

    sources: Array
    """(views, 3): the (z, y, x) of each source in mm."""
    fields: Array
    """(views, 4): low y, low x, high y and high x, in mm."""
    energies: Array
    """Equally likely photon energies in keV."""
    heel: Array = _ISOTROPIC
    """(energies, directions): the weight of a photon, for even bins of ``energies`` and of its x cosine, -1 to 1."""


class Receptor(NamedTuple):
    """The detector's response to scattered photons, and the layout of their tally."""

    response: Array
    """(energies, cosines): keV absorbed from a photon, for evenly spaced bins of its cosine to the normal."""
    layout: Array
    """Low y, low x and the side of the tally's square cells in mm; then the grid's ratio across y, and across x."""

    def on(self, device: Device) -> "Receptor":
        """Return the receptor on a device, as float32."""
        return Receptor(*(device.put(table, np.float32) for table in self))


def transport(
    scene: Scene, beam: Beam, receptor: Receptor, shape: tuple[int, int], photons: int, seed: int, device: Device = CPU
) -> tuple[float, np.ndarray]:
    """Follow ``photons`` from each source.

    Returns the keV deposited in the tissue of interest by all sources, and the (views, *shape) keV of scatter in the
    detector's cells. Both are for sources that each emit one photon per steradian.
    """
    views = len(beam.sources)
    # Photons are aimed uniformly over the field, so each stands for a solid angle of cos³ times this.
    steradians = np.prod(beam.fields[:, 2:] - beam.fields[:, :2], axis=1) / beam.sources[:, 0] ** 2
    scene, receptor = scene.on(device), receptor.on(device)
    beam = Beam(*(device.put(table, np.float32) for table in beam))
    if isinstance(device, CudaDevice):
        doses, scatter = device.xp.zeros(views, np.int64), device.xp.zeros((views, *shape), np.int64)
        sizes = (*scene.labels.shape, len(scene.boxes), scene.sections.shape[1], scene.cosines.shape[3], views)
        sizes += (len(beam.energies), *beam.heel.shape, receptor.response.shape[1], *shape)
        device.launch("transport", "transport", views * photons, *scene, *beam, *receptor, *sizes, seed, doses, scatter)
    else:
        threads = get_num_threads()
        doses, scatter = np.zeros((threads, views), np.int64), np.zeros((threads, views, *shape), np.int64)
        _transport(*scene, *beam, *receptor, views * photons, seed, doses, scatter)
        doses, scatter = doses.sum(axis=0), scatter.sum(axis=0)
    scale = steradians / (photons * TALLY_UNIT)
    return float(device.get(doses) @ scale), device.get(scatter) * scale[:, None, None]


@threaded
def _transport(
    labels: Array,
    boxes: Array,
    sections: Array,
    majorants: Array,
    cosines: Array,
    sources: Array,
    fields: Array,
    energies: Array,
    heel: Array,
    response: Array,
    layout: Array,
    photons: int,
    seed: int,
    doses: Array,
    scatter: Array,
) -> None:
    threads = len(doses)
    for thread in prange(threads):
        scene = Scene(labels, boxes, sections, majorants, cosines)
        beam, receptor = Beam(sources, fields, energies, heel), Receptor(response, layout)
        first, last = photons * np.int64(thread) // threads, photons * (np.int64(thread) + 1) // threads
        follow(scene, beam, receptor, first, last, seed, (doses[thread], scatter[thread]))
