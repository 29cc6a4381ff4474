"""What every reconstruction is, and the settings of our own."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, SerializeAsAny

from deepvct.engine.errors import InputError
from deepvct.engine.registry import Plugin, any_kind
from deepvct.engine.spec import Unused, setting
from deepvct.engine.volume import MAX_VOXELS, Grid

if TYPE_CHECKING:
    from deepvct.engine.imaging.geometry import ProjectionGeometry
    from deepvct.engine.reconstruction.projector import Projector, ScanData

Count = Annotated[int, Field(ge=1, le=8192)]


class Reconstructor(Plugin):
    """A way to make planes from projections. A subclass gives its ``method``, its settings and `reconstruct`."""

    GROUP: ClassVar = "reconstructions"
    KIND_FIELD: ClassVar = "method"

    method: str
    plane_spacing_mm: float = setting(1.0, "Distance between planes", "mm", ge=0.05, le=20)
    slab_mm: float | None = setting(None, "Keep only this much of the thickness, in the middle", "mm", gt=0, le=500)
    planes: int | None = setting(None, "Keep only this many planes, in the middle, whatever slab_mm is", ge=1, le=8192)
    scored_spacing_mm: float | None = setting(
        None, "Score on planes this far apart, so that arms of other spacings share one truth", "mm", ge=0.05, le=20
    )
    pixel_mm: float = setting(0.8, "Side of a pixel in the planes", "mm", ge=0.02, le=10)
    pixels: tuple[Count, Count] | None = setting(
        None, "Pixels along the chest wall and away from it, stretched over the breast, in place of pixel_mm"
    )

    def check(self, geometry: "ProjectionGeometry") -> None:
        """Refuse, by an `InputError`, views that it cannot reconstruct. By default those are the views of CT."""
        if geometry.is_orbit:
            raise InputError(f"The method {self.method} is for tomosynthesis. For CT choose fbp or iterative.")

    def reconstruct(self, scan: "ScanData", grids: Sequence[Grid], projector: "Projector") -> Sequence[np.ndarray]:
        """Return a (z, y, x) array for each grid, in attenuation per mm, or for CT in HU.

        The grids are in the phantom's frame, and may be small parts of ``scan.box``.
        """
        raise NotImplementedError(f"{type(self).__name__} has no reconstruct")

    @property
    def solves_whole_breast(self) -> bool:
        """Whether even a small region takes the time and memory of the whole breast."""
        return False

    def passes(self) -> float:
        """Return its work in back-projections, for the plan."""
        return 1

    @property
    def _slab_mm(self) -> float | None:
        return self.planes * self.plane_spacing_mm if self.planes else self.slab_mm

    def scored_grid(self, box: Grid) -> Grid:
        """The grid on which predictions meet the truth."""
        spacing = self.scored_spacing_mm or self.plane_spacing_mm
        return self.model_copy(update={"plane_spacing_mm": spacing, "slab_mm": self._slab_mm, "planes": None}).grid(box)

    def grid(self, box: Grid) -> Grid:
        """The grid for a phantom's box."""
        thickness, width, depth = box.size_mm
        rows, columns = self.pixels or (max(1, round(width / self.pixel_mm)), max(1, round(depth / self.pixel_mm)))
        spacing = (width / rows, depth / columns) if self.pixels else (self.pixel_mm, self.pixel_mm)
        planes = max(1, round(min(self._slab_mm or thickness, thickness) / self.plane_spacing_mm))
        if planes * rows * columns > MAX_VOXELS:
            raise InputError(
                f"A reconstruction of {planes} x {rows} x {columns} voxels is over the limit of {MAX_VOXELS:,}. "
                "Use larger pixels or a wider plane spacing."
            )
        middle = (box.low_mm + box.high_mm) / 2
        low = (middle[0] - planes * self.plane_spacing_mm / 2, middle[1] - rows * spacing[0] / 2, box.low_mm[2])
        return Grid.from_corner((planes, rows, columns), (self.plane_spacing_mm, *spacing), low)

    def unused(self) -> Iterator[Unused]:
        if self.pixels:
            yield Unused("pixel_mm", "reconstruction.pixels gives the grid")
        if self.planes:
            yield Unused("slab_mm", "reconstruction.planes gives the slab")


class ReconstructionSettings(Reconstructor):
    method: Literal["fbp", "backprojection", "iterative"] = setting(
        "fbp", "Filtered back-projection, which in CT is FDK; plain back-projection; or ordered-subset SART"
    )
    apodisation: float | None = setting(
        1.0, "FBP: where the Hann window ends, as a share of the detector's Nyquist frequency", gt=0, le=10
    )
    slice_filter_mm: float | None = setting(
        None, "FBP: thickness for the slice filter; by default the plane spacing, and 0 for none", "mm", ge=0, le=50
    )
    iterations: int = setting(5, "Iterative: passes through all views", ge=1, le=200)
    subsets: int = setting(5, "Iterative: groups of views that are used in turn", ge=1, le=200)
    total_variation: float = setting(0.0, "Iterative: weight of total-variation smoothing", "1/mm", ge=0, le=0.1)
    edge_weight: float = setting(
        0.0, "Iterative CT: weight of the edge image, where the smooth one has 1", ge=0, le=100
    )
    corrected: bool = setting(True, "CT: correct for scatter and beam hardening")
    mask_air: bool = setting(True, "Set to zero what lies outside the skin line in any view")

    @property
    def solves_whole_breast(self) -> bool:
        return self.method == "iterative"

    def passes(self) -> float:
        return 4 * self.iterations if self.method == "iterative" else 1

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.method != "fbp":
            yield Unused("apodisation slice_filter_mm", f"reconstruction.method is {self.method}")
        if self.method != "iterative":
            yield Unused("iterations subsets total_variation edge_weight", f"reconstruction.method is {self.method}")


AnyReconstructor = Annotated[SerializeAsAny[Reconstructor], any_kind(Reconstructor)]
