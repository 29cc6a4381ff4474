"""The settings of a reconstruction."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from deepvct.engine.errors import InputError
from deepvct.engine.spec import Spec, Unused, setting
from deepvct.engine.volume import MAX_VOXELS, Grid

Count = Annotated[int, Field(ge=1, le=8192)]


class Reconstruction(Spec):
    """How planes are made from the projections, and on which grid. Values are attenuation per mm, or in CT HU."""

    method: Literal["fbp", "backprojection", "iterative"] = setting(
        "fbp", "Filtered back-projection, which in CT is FDK; plain back-projection; or ordered-subset SART"
    )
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
        if self.method != "fbp":
            yield Unused("apodisation slice_filter_mm", f"reconstruction.method is {self.method}")
        if self.method != "iterative":
            yield Unused("iterations subsets total_variation edge_weight", f"reconstruction.method is {self.method}")
