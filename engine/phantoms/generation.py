"""Our own generator of phantoms, and making any generator's phantom with its lesions."""

from collections.abc import Mapping

import numpy as np

from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.phantoms.spec import CompartmentSettings, PhantomGenerator
from deepvct.engine.volume import Grid

_PLAIN = ("view", "voxel_mm", "skin_mm", "compartments", "placement")
_PARTS = ("outline", "texture", "masses", "calcifications")


class PhantomSpec(CompartmentSettings):
    """A breast of adipose and dense compartments (Pokrajac, Maidment and Bakic 2012)."""

    def generate(self, rng: np.random.Generator, device: Device) -> Phantom:
        from deepvct.engine.phantoms.compartments import grow_compartments

        return grow_compartments(self, rng, device)

    def extent(self, points: int) -> tuple[Grid, np.ndarray]:
        from deepvct.engine.phantoms.shaped import outline_of

        outline = outline_of(self)
        from_middle = outline.draw_points(points, np.random.default_rng(0))
        return outline.grid(self.voxel_mm), from_middle + np.array([outline.thickness_mm / 2, 0, 0])

    def room(self) -> Phantom:
        from deepvct.engine.phantoms.shaped import plain_breast

        return plain_breast(self)

    @classmethod
    def describe(cls, settings: Mapping[str, str]) -> str:
        parts = {
            part: ", ".join(
                f"{key.partition('.')[2] or 'drawn from'} {value}"
                for key, value in settings.items()
                if key.partition(".")[0] == part
            )
            for part in _PARTS
        }
        if any(parts.values()):
            plain = ", ".join(f"{key} {settings[key]}" for key in _PLAIN)
            groups = "; ".join(f"{part} ({listed})" for part, listed in parts.items() if listed)
            return f"compartment phantoms, with {plain}; {groups}."
        shapes = {"True": ", flattened by the compression", "False": ", in their uncompressed shapes"}
        return (
            "compartment phantoms of {volume_ml} mL, in {view} compression, on {voxel_mm} mm voxels. Each had "
            "{compartments} compartments, of which a fraction of {dense_fraction} were dense, with {placement} "
            "placement{shapes}. The fraction of gland was {adipose_gland} in adipose compartments and {dense_gland} in "
            "dense ones. Skin and ligaments count as breast, and not as dense."
        ).format_map({**settings, "shapes": shapes.get(settings["flattened"], "")})


def make_phantom(spec: PhantomGenerator, rng: np.random.Generator, device: Device = CPU) -> Phantom:
    """Grow one breast, and insert its lesions.

    Parameters
    ----------
    spec
        A `PhantomSpec`, or a plug-in's generator.
    rng
        The source of all its randomness. The same state gives the same anatomy at every voxel size.
    device
        Where it is grown, from `choose_device`.

    Returns
    -------
    Phantom
        Its ``labels``, (z, y, x) bytes that index its ``tissues``, on a ``grid`` in mm.

    Examples
    --------
    >>> make_phantom(PhantomSpec(voxel_mm=1), np.random.default_rng(0)).grid.shape
    (63, 205, 78)
    """
    from deepvct.engine.phantoms.lesions import with_lesions

    phantom = spec.generate(rng, device)
    return phantom if spec.PLACES_LESIONS else with_lesions(phantom, spec, rng.spawn(1)[0], device)
