"""The density task's samples: a reconstruction, and the fractions of each voxel that are dense and that are breast."""

import numpy as np

from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.placement import placed
from deepvct.engine.formats.volumes import OUR_WORLD, turned
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms.phantom import Phantom, Role
from deepvct.engine.reconstruction.imported import as_reconstructed, near_grid, seat
from deepvct.engine.reconstruction.methods import reconstruct
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.reconstruction.truth import tissue_share
from deepvct.engine.stages import Stages
from deepvct.engine.tasks.base import CaseFiles, Sample
from deepvct.engine.volume import Volume, resampled

_ROLES: dict[str, tuple[Role, ...]] = {
    "truth": ("dense",),
    "breast": ("skin", "adipose", "dense", "ligament", "lesion", "other"),
}


def reconstructed_layers(
    phantom: Phantom,
    projections: Projections,
    support_height_mm: float,
    spec: Reconstructor,
    device: Device,
    stages: Stages,
) -> dict[str, Volume]:
    """Return the image, and the fractions as 0 to 255. Where another grid is scored, they are on that too."""
    layers = {"image": reconstruct(projections, phantom.grid, support_height_mm, spec, device, stages)}
    for grid, prefix in {spec.scored_grid(phantom.grid): "scored_", layers["image"].grid: ""}.items():
        for name, roles in _ROLES.items():
            layers[prefix + name] = tissue_share(phantom, roles, grid, device, stages)
    return layers


def imported_sample(files: CaseFiles, spec: Reconstructor) -> Sample:
    """Lay a user's image on an arm's grid. What its mask marks is breast, whatever an outline says."""
    assert files.mask is not None
    image, seated = files.image, seat(files.image, files.outline)
    stored = image.volume().grid
    marks = Volume(resampled(placed(files.mask, image), stored), stored)
    mask = Volume(turned(marks, image.world or OUR_WORLD, seated.world.axes)[0].data, seated.image.grid)
    breast = Volume(np.maximum(seated.outline.data, mask.data), mask.grid)
    seen, scored = (near_grid(grid, mask.grid) for grid in (spec.grid(seated.box), spec.scored_grid(seated.box)))
    layers = {"image": Volume(as_reconstructed(seated.image, seen), seen)}
    for grid, prefix in {scored: "scored_", seen: ""}.items():
        for name, volume in (("truth", mask), ("breast", breast)):
            layers[prefix + name] = Volume(np.rint(255 * resampled(volume, grid)).astype(np.uint8), grid)
    breast_voxels = float(breast.data.sum(dtype=float))
    measures = {"thickness_mm": seated.box.size_mm[0], "breast_ml": breast_voxels * mask.grid.voxel_ml}
    return Layers(layers, {"measures": measures | {"dense_share": float(mask.data.sum(dtype=float)) / breast_voxels}})
