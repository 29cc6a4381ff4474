"""The projector against a sphere's exact chords."""

import numpy as np

from deepvct.engine.imaging.geometry import on_support, views_of
from deepvct.engine.imaging.projection import project
from deepvct.engine.imaging.spec import System, load_system
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import MATERIALS, VACUUM
from deepvct.engine.phantoms.blocks import slab, with_beads
from deepvct.engine.validation.checks import Check, Group
from deepvct.engine.validation.setups import SHARP, changed

_SPHERE_MM, _VOXEL_MM = 10.0, 0.1


def sphere_chords(device: Device) -> list[Check]:
    """Check the projector's RMS error on a sphere. The limit is half a voxel, the accuracy of the voxelised surface."""
    group, hologic = Group("Projector", "Exact chords of a 20 mm sphere, drawn on 0.1 mm voxels"), "hologic-dimensions"
    systems = {name: load_system(name) for name in (hologic, "siemens-inspiration", "ngt-t")}
    systems["a detector that tilts 4.2°"] = changed(systems[hologic], detector={"tilt_deg": 4.2})
    return [
        group.between(
            f"RMS error of chords, {name}", np.sqrt(np.mean(chord_errors(system, device) ** 2)), None, 0.05, "mm"
        )
        for name, system in systems.items()
    ]


def chord_errors(system: System, device: Device) -> np.ndarray:
    """Return projected minus exact chords in mm, for all rays within 0.95 radii of an off-centre sphere's centre."""
    centre = np.array([_SPHERE_MM + 1, 1.5, _SPHERE_MM + 3])
    sphere = with_beads(slab((22, 24, 24), VACUUM, _VOXEL_MM), centre[None], _SPHERE_MM, MATERIALS["water"])
    views, weights = views_of(sphere.grid, system), np.array([(0, 0), (0, 0), (1, 0)], float)
    lengths = project(sphere.labels, on_support(sphere.grid, system), weights, views, system.tube, SHARP, device)
    centre[0] += system.support_height_mm
    pixels = np.dstack([*(np.indices(views.shape) + 0.5), np.ones(views.shape)])
    errors = []
    for view, source in enumerate(views.source):
        rays, to_centre = pixels @ views.rays[view].T, centre - source
        miss_squared = to_centre @ to_centre - (rays @ to_centre) ** 2 / (rays**2).sum(axis=2)
        used = miss_squared < (0.95 * _SPHERE_MM) ** 2
        errors.append(device.get(lengths[view, 0])[used] - 2 * np.sqrt(_SPHERE_MM**2 - miss_squared[used]))
    return np.concatenate(errors)
