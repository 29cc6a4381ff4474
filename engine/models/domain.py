"""What a model learnt on, and how an image differs from that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from deepvct.engine.models.breast_volume import BreastVolume
from deepvct.engine.models.gain import breast_level, central_planes, interior
from deepvct.engine.spec import Spec

Description = Mapping[str, Any]
"""What is known of one image: its technique, as `formats.notes` names it, and any of `QUANTITIES`."""


class Quantity(NamedTuple):
    title: str
    unit: str = ""
    below: float = math.inf
    above: float = math.inf
    """By what factors an image may lie below and above the training range."""
    few_cases: int = 0
    """If it varies with the anatomy, few cases understate its range. With this many, the margins are doubled."""


QUANTITIES = {
    "kvp": Quantity("tube voltage", " kVp", 1.015, 1.015),
    "thickness_mm": Quantity("breast thickness", " mm", 1.08, 1.08),
    "imaged_mm": Quantity("thickness in the planes", " mm", above=2),
    "width_mm": Quantity("length along the chest wall", " mm", 1.08, 1.08, 4),
    "depth_mm": Quantity("distance from chest wall to nipple", " mm", 1.08, 1.08, 4),
    "side_mm": Quantity("side of a slice", " mm", 1.25, 1.25),
    "side_pixels": Quantity("side of a slice of unknown spacing", " pixels", above=2),
    "plane_spacing_mm": Quantity("plane spacing", " mm", above=1.25),
    "pixel_mm": Quantity("pixel spacing", " mm", above=1.25),
    "values": Quantity("typical value in the breast", "", 1.005, 1.005, 18),
    "rise": Quantity("rise from the air to the breast, over the breast's level,", "", 1.02, 1.02, 4),
    "misfit": Quantity("departure from the mean training image", "", above=1.25, few_cases=8),
    "noise": Quantity("noise, over the breast's level,", "", 1.3, 1.3, 4),
    "contrast": Quantity("contrast of the texture, over the breast's level,", "", 1.5, 1.5, 4),
    "depth_detail": Quantity("change of the texture over 3 mm of depth", "", 1.2, 1.2, 4),
}
_DEPTH_STEP_MM, _TEXTURE_MM = 3.0, (0.8, 2.4)


class Domain(Spec):
    """The training and validation cases of a model. What is not known of all of them is left out."""

    modality: str
    cases: int | None = None
    """How many the ranges were measured on."""
    systems: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    """Of the systems' settings, if they were simulated."""
    methods: tuple[str, ...] = ()
    """Of reconstruction."""
    ranges: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    """The least and the greatest of each of `QUANTITIES`."""

    @classmethod
    def of(cls, modality: str, cases: Sequence[Description]) -> "Domain":
        def known(name: str) -> list[Any]:
            values = [case.get(name) for case in cases]
            return [] if None in values else sorted(set(values))

        ranges = {name: (values[0], values[-1]) for name in QUANTITIES if (values := known(name))}
        names = {f"{name}s": known(name) for name in ("system", "fingerprint", "method")}
        return cls.model_validate({"modality": modality, "cases": len(cases), "ranges": ranges, **names})

    def with_range(self, name: str, values: Sequence[float | None]) -> "Domain":
        known = [value for value in values if value is not None]
        return self.model_copy(update={"ranges": self.ranges | {name: (min(known), max(known))}}) if known else self

    def differences(self, image: Description) -> Iterator[str]:
        """A sentence for each way in which an image lies outside."""
        name, known = ("fingerprint", self.fingerprints)
        if not (known and name in image):
            name, known = "system", self.systems
        if known and image.get(name) not in (None, *known):
            learnt_on = " and ".join(f"'{system}'" for system in self.systems)
            yield f"Its system is '{image['system']}', but the model learnt on {learnt_on}."
        if self.methods and image.get("method") not in (None, *self.methods):
            yield f"Its reconstruction is {image['method']}, but the model learnt on {', '.join(self.methods)}."
        for name, (low, high) in self.ranges.items():
            if image.get(name) is not None and not self.holds(name, image[name]):
                quantity, span = QUANTITIES[name], " to ".join(dict.fromkeys((f"{low:.3g}", f"{high:.3g}")))
                yield (
                    f"Its {quantity.title} is {image[name]:.3g}{quantity.unit}, "
                    f"but the model learnt on {span}{quantity.unit}."
                )

    def holds(self, name: str, value: float) -> bool:
        if name not in QUANTITIES or name not in self.ranges:
            return True
        quantity, (low, high) = QUANTITIES[name], self.ranges[name]
        power = 1 + quantity.few_cases / (self.cases or math.inf)
        return low / quantity.below**power <= value <= high * quantity.above**power


def describe_volume(volume: BreastVolume) -> dict[str, float]:
    """Return the size, spacing and appearance of a reconstructed breast. Only ``values`` depends on its gain."""
    spacing_mm, level, inner = np.array(volume.spacing_mm), breast_level(volume), interior(volume)
    box = ndimage.find_objects(volume.inside.astype(np.uint8))[0]
    size_mm = spacing_mm * [part.stop - part.start for part in box]
    planes = central_planes(volume.image, spacing_mm[0])[:: max(1, round(_DEPTH_STEP_MM / spacing_mm[0]))] / level
    fine, coarse = (ndimage.gaussian_filter(planes, (0, *(blur_mm / spacing_mm[1:]))) for blur_mm in _TEXTURE_MM)
    texture = (fine - coarse)[:, inner]
    properties = dict(zip(("imaged_mm", "width_mm", "depth_mm"), size_mm, strict=True))
    properties |= {"plane_spacing_mm": spacing_mm[0], "pixel_mm": spacing_mm[1:].max(), "values": level}
    if (air := volume.image[:, ~volume.inside.any(axis=0)]).size:
        properties["rise"] = 1 - np.median(air) / level
    properties["noise"] = np.median(np.abs(ndimage.correlate1d(planes, [-1, 2, -1], axis=2)[:, inner]))
    properties["contrast"] = np.median(np.abs(texture))
    if len(texture) > 1 and texture.any():
        properties["depth_detail"] = np.sqrt(np.mean(np.diff(texture, axis=0) ** 2) / np.mean(texture**2))
    return {name: float(value) for name, value in properties.items()}
