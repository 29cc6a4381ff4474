"""The settings of a breast phantom: its outline, compartments, texture and lesions."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from deepvct.engine.registry import Plugin
from deepvct.engine.spec import Spec, Unused, setting
from deepvct.engine.volume import Grid

if TYPE_CHECKING:
    from deepvct.engine.kernels.device import Device
    from deepvct.engine.phantoms.phantom import Phantom

Share = Annotated[float, Field(ge=0, le=1)]
MAX_LESIONS = 200
DENSITY_CLASSES = {
    "fatty": (0.02, 0.045),
    "scattered": (0.045, 0.075),
    "heterogeneous": (0.075, 0.155),
    "dense": (0.155, 0.35),
}
"""The least and the greatest share of gland in Volpara's grades. The two outer limits are our own."""


def density_class(density: float) -> str:
    """Return Volpara's grade for a fraction of gland."""
    return next((name for name, (_, high) in DENSITY_CLASSES.items() if density < high), "dense")


class Shape(Spec):
    """A compartment's semi-axes are s, s × r1 and s × r2, with s and both ratios drawn evenly between these limits."""

    min_speed: float = setting(0.1, "Least growth speed s; slower seeds make smaller compartments", ge=0.01, le=1)
    max_speed: float = setting(1.0, "Greatest growth speed s", ge=0.01, le=1)
    min_ratio: float = setting(1.0, "Least ratio of a compartment's width to its thickness", ge=0.25, le=8)
    max_ratio: float = setting(2.0, "Greatest ratio of a compartment's width to its thickness", ge=0.25, le=8)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min_speed > self.max_speed or self.min_ratio > self.max_ratio:
            raise ValueError("a minimum is above its maximum. Swap them.")
        return self


class Ligaments(Spec):
    """Cooper's ligaments part the compartments. There are four kinds, from the thinnest to the thickest."""

    thinnest_mm: float = setting(0.1, "Thickness of the first kind", "mm", ge=0, le=2)
    thickest_mm: float = setting(0.3, "Thickness of the fourth kind", "mm", ge=0, le=2)
    gland: tuple[Share, Share, Share, Share] = setting((0.3, 0.5, 0.7, 0.75), "Share of gland in each kind, by volume")

    def unused(self) -> Iterator[Unused]:
        if self.thinnest_mm == self.thickest_mm == 0:
            yield Unused("gland", "the ligaments have no thickness")


class Compressed(Spec):
    """A compressed breast, by its measures. The family is our own, and was not fitted to patients."""

    kind: Literal["compressed"] = "compressed"
    thickness_mm: float = setting(50.0, "Between paddle and support", "mm", ge=20, le=90)
    depth_mm: float = setting(90.0, "From the chest wall to the nipple", "mm", ge=50, le=130)
    width_ratio: float = setting(1.9, "Length along the chest wall, over the depth", ge=1.2, le=3)
    bluntness: float = setting(1.8, "Seen from the tube: 2 is an ellipse, and less is more pointed", ge=1.2, le=3)
    skew: float = setting(0.0, "How far the nipple lies from the middle, as a share of a side", ge=-0.3, le=0.3)
    rounding: float = setting(0.8, "Bulge of the free edge, as a share of half the thickness", ge=0, le=1)


class Pendant(Spec):
    """An uncompressed breast that hangs along x, for CT."""

    kind: Literal["pendant"] = "pendant"
    diameter_mm: float = setting(130.0, "At the chest wall", "mm", ge=60, le=200)
    length_mm: float = setting(95.0, "From the chest wall to the nipple", "mm", ge=40, le=160)
    bluntness: float = setting(2.4, "Seen from the side: more is fuller toward the nipple", ge=1.2, le=6)
    ovality: float = setting(1.1, "Width along y over that along z", ge=0.7, le=1.4)


class OutlineFile(Spec):
    """Your own mask. Each row is filled from the chest wall to its last voxel."""

    kind: Literal["file"] = "file"
    path: str = setting("outline.nii.gz", "A volume that is above 0 in the breast", min_length=1)
    voxel_mm: float | None = setting(None, "Side of its voxels, if the file does not state it", "mm", gt=0, le=10)


class Texture(Spec):
    """Fractal Perlin noise over the compartments, as 61 mixtures of 1% to 99% gland.

    They replace adipose_gland and dense_gland. With no density and no class, dense_fraction is the density.
    """

    density: float | None = setting(None, "Share of gland in the tissue under the skin, by volume", ge=0.02, le=0.98)
    density_class: Literal["fatty", "scattered", "heterogeneous", "dense"] | None = setting(
        None, "Draw the density within one of Volpara's grades: 2 to 4.5%, to 7.5%, to 15.5%, or to 35%"
    )
    octaves: int = setting(6, "Layers of noise; those finer than a voxel are left out", ge=1, le=10)
    lacunarity: float = setting(2.0, "Each octave is this many times finer than the last", ge=1.2, le=4)
    persistence: float = setting(1.0, "Each octave's amplitude over that of the last", gt=0, le=1.5)
    largest_mm: float = setting(12.0, "Side of the first octave's cells", "mm", ge=1, le=100)
    stretch: float = setting(1.3, "How much longer the cells are toward the nipple", ge=0.5, le=5)
    amplitude: float = setting(0.77, "Spread of the noise, over that between compartments", ge=0, le=10)
    softness: float = setting(0.37, "Width of the change from fat to gland, over the whole spread", ge=0.02, le=2)

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if self.density is not None and self.density_class is not None:
            raise ValueError("density and density_class both fix the density. Leave one out, or set it to null.")
        return self

    def unused(self) -> Iterator[Unused]:
        if self.amplitude == 0:
            yield Unused("octaves lacunarity persistence largest_mm stretch", "the texture's amplitude is 0")
        if self.octaves == 1:
            yield Unused("lacunarity persistence", "the texture has one octave")


class Lesions(Spec):
    """What masses and clusters share."""

    count: int = setting(1, "How many each phantom has", ge=0, le=MAX_LESIONS)
    weight: float = setting(
        1.0, "Share of a voxel that turns from fat to gland; or with a material of its own, to that", ge=0, le=1
    )
    same_shape: bool = setting(False, "Give every lesion of every phantom one shape, so that it is known exactly")
    placement: Literal["anywhere", "middle"] = setting("anywhere", "At any height, or in the middle plane")
    apart_mm: float = setting(0.0, "Least distance between centres, seen from the tube", "mm", ge=0, le=100)
    margin_mm: float = setting(0.0, "Least distance of a centre from skin and chest wall", "mm", ge=0, le=50)
    most_dense: float = setting(1.0, "Greatest share of dense tissue around a lesion", ge=0, le=1)
    at_mm: tuple[tuple[float, float, float], ...] | None = setting(
        None, "Centres as x, y and height above the support, in place of count and chance", "mm", max_length=MAX_LESIONS
    )
    path: str | None = setting(None, "Your own lesion: a volume that is above 0 within it")
    voxel_mm: float | None = setting(None, "Side of that file's voxels, if it does not state it", "mm", gt=0, le=5)

    @property
    def number(self) -> int:
        return len(self.at_mm) if self.at_mm else self.count

    def unused(self) -> Iterator[Unused]:
        if self.at_mm:
            yield Unused("count placement apart_mm margin_mm most_dense", "at_mm places the lesions")
        elif self.count == 0:
            others = " ".join(name for name in type(self).model_fields if name not in ("count", "at_mm"))
            yield Unused(others, "the count is 0", may_be_set=True)
        if self.path:
            yield Unused("same_shape radius_mm", "path gives the lesion's shape")
        else:
            yield Unused("voxel_mm", "no path names a file")


class Masses(Lesions):
    """They add gland, or with density_ratio are made of a denser gland."""

    shape: Literal[
        "spiculated", "lobulated", "ellipsoidal", "circumscribed", "ill-defined", "distortion", "each", "clinical"
    ] = setting("spiculated", "each takes several in turn; clinical draws benign and malignant shapes")
    radius_mm: float = setting(3.5, "Of a sphere of the core's volume", "mm", ge=0.5, le=20)
    largest_radius_mm: float | None = setting(None, "Draw each radius between that and this", "mm", ge=0.5, le=20)
    density_ratio: float | None = setting(None, "Mass density over that of gland", ge=1, le=2)
    malignant_share: float = setting(0.64, "Of clinical masses", ge=0, le=1)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if (self.largest_radius_mm or self.radius_mm) < self.radius_mm:
            raise ValueError("largest_radius_mm is under radius_mm. Swap them.")
        return self

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.path:
            yield Unused("shape largest_radius_mm malignant_share", "path gives the lesion's shape")
        if self.shape != "clinical":
            yield Unused("malignant_share", "the shape is not clinical")
        if self.count == 1:
            yield Unused("apart_mm", "there is one mass", may_be_set=True)


class Calcifications(Lesions):
    """Clusters of specks."""

    specks: int = setting(5, "In a cluster", ge=1, le=100)
    speck_mm: float = setting(0.2, "Diameter of a speck", "mm", ge=0.05, le=2)
    radius_mm: float = setting(2.5, "Of the ball that holds their centres", "mm", ge=0, le=15)
    material: Literal["calcium-oxalate", "hydroxyapatite"] = setting("calcium-oxalate", "Of the specks")
    variety: float = setting(
        0.0, "From 0, for equal round specks, to 1, for unequal grains and rods along a line", neutral=0, ge=0, le=1
    )

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.path:
            yield Unused("specks speck_mm variety", "path gives the lesion's shape")


class PhantomGenerator(Plugin):
    """A way to grow breasts. A subclass gives its ``kind``, its settings and `generate`.

    The lesions are inserted afterwards, into any generator's phantom. A cohort may draw any of the settings.
    """

    GROUP: ClassVar = "phantoms"
    PLACES_LESIONS: ClassVar[bool] = False
    """Whether `generate` inserts the lesions itself, to follow its anatomy. They then have lifelike shapes."""

    kind: str
    view: Literal["ML", "MLO", "CC"] = setting("ML", "Direction of compression: lateral, oblique or cranio-caudal")
    voxel_mm: float = setting(0.2, "Side of a voxel", "mm", ge=0.1, le=4)
    masses: Masses | None = setting(None, "Masses")
    calcifications: Calcifications | None = setting(None, "Clusters of calcifications")

    def generate(self, rng: np.random.Generator, device: "Device") -> "Phantom":
        """Grow one breast without lesions, on voxels of ``voxel_mm``. All chance must come from ``rng``."""
        raise NotImplementedError(f"{type(self).__name__} has no generate")

    def check(self, is_ct: bool) -> None:
        """Refuse, by an `InputError`, a kind of scanner that its breasts do not suit."""

    def extent(self, points: int) -> tuple[Grid, np.ndarray]:
        """Return the phantom's grid, and about that many evenly spread (z, y, x) points of the breast, in mm."""
        coarse = self.room()
        inside = np.argwhere(coarse.labels) * coarse.grid.spacing_mm + coarse.grid.origin_mm
        shape = np.maximum(np.rint(coarse.grid.size_mm / self.voxel_mm), 1).astype(int)
        return coarse.grid.divided(shape), inside[:: max(1, len(inside) // points)]

    def room(self) -> "Phantom":
        """Return a quick, coarse phantom that shows where lesions have room."""
        from deepvct.engine.kernels.device import CPU

        return self.model_copy(update={"voxel_mm": max(self.voxel_mm, 1.0)}).generate(np.random.default_rng(0), CPU)

    @classmethod
    def describe(cls, settings: Mapping[str, str]) -> str:
        """Return the words that follow a number of cases in a report. ``settings`` are in words, by dotted key."""
        listed = ", ".join(f"{key} {value}" for key, value in settings.items() if key != "kind")
        return f"phantoms of the kind {settings['kind']}, with {listed}."

    @property
    def lesion_groups(self) -> tuple[Masses | Calcifications, ...]:
        return tuple(group for group in (self.masses, self.calcifications) if group)

    @property
    def outline_settings(self) -> tuple[Any, ...]:
        """All that shapes the outline and its grid."""
        return (self.model_dump_json(exclude={"masses", "calcifications"}),)

    @property
    def is_textured(self) -> bool:
        """Whether its labels change from voxel to voxel, which makes it slower to project."""
        return True


class _Compartments(Spec):
    volume_ml: float = setting(700.0, "Volume of the breast, skin included", "mL", ge=50, le=2000)
    compression: float = setting(0.5, "Share of the thickness that compression removes", ge=0, le=0.6)
    flattened: bool = setting(
        True, "Compression flattens the compartments as it does the breast; otherwise they keep their drawn shapes"
    )
    skin_mm: float = setting(1.5, "Thickness of the skin", "mm", ge=0, le=4)
    compartments: int = setting(850, "Number of compartments", ge=1, le=10_000)
    dense_fraction: float = setting(0.2, "Share of the compartments that are dense; not of the volume", ge=0, le=1)
    placement: Literal["uniform", "central"] = setting(
        "uniform", "Where dense compartments lie: anywhere, or around the line from chest wall to nipple"
    )
    adipose_gland: float = setting(0.2, "Share of gland in adipose compartments, by volume", ge=0, le=1)
    dense_gland: float = setting(0.8, "Share of gland in dense compartments, by volume", ge=0, le=1)
    shape: Shape = setting(Shape(), "Shape of the compartments")
    ligaments: Ligaments = setting(Ligaments(), "Ligaments between the compartments")
    outline: Compressed | Pendant | OutlineFile | None = setting(
        None, "In place of the ellipsoid that volume_ml and compression give", discriminator="kind"
    )
    texture: Texture | None = setting(None, "Fine parenchyma")

    @field_validator("outline", mode="before")
    @classmethod
    def _kind_implied(cls, data: Any) -> Any:
        return {"kind": "file" if "path" in data else "compressed", **data} if isinstance(data, Mapping) else data


class CompartmentSettings(PhantomGenerator, _Compartments):
    """The two bases put the compartments' settings ahead of the lesions, in forms and in tables."""

    kind: Literal["compartments"] = setting("compartments", "The generator", neutral="compartments")

    @property
    def outline_settings(self) -> tuple[Any, ...]:
        return self.volume_ml, self.compression, self.view, self.voxel_mm, self.skin_mm, self.outline

    @property
    def is_textured(self) -> bool:
        return self.texture is not None

    def unused(self) -> Iterator[Unused]:
        if self.outline:
            yield Unused("volume_ml compression", "phantom.outline gives the breast's shape")
        if isinstance(self.outline, Pendant | OutlineFile):
            yield Unused("view", "this phantom.outline is the same in every view", may_be_set=True)
        if isinstance(self.outline, Pendant) or (self.outline is None and self.compression == 0):
            yield Unused("flattened", "the breast is not compressed", may_be_set=True)
        if self.texture:
            yield Unused("adipose_gland dense_gland", "phantom.texture gives the shares of gland")
            if self.texture.density or self.texture.density_class:
                name = "density" if self.texture.density else "density_class"
                yield Unused("dense_fraction", f"phantom.texture.{name} fixes the density")
        elif self.dense_fraction in (0, 1):
            absent = "adipose_gland" if self.dense_fraction else "dense_gland"
            yield Unused(f"{absent} placement", f"phantom.dense_fraction is {self.dense_fraction:g}", may_be_set=True)
