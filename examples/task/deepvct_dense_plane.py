"""An example of a DeepVCT task."""

from typing import ClassVar, Literal

from deepvct.engine.plugins import (
    Acquisition,
    Grid,
    Layers,
    OutputSpec,
    Sample,
    SegmentationTask,
    Volume,
    setting,
    tissue_share,
)

_BREAST = ("skin", "adipose", "dense", "ligament", "lesion")


class DensePlane(SegmentationTask):
    """Find the dense tissue in one plane of a tomosynthesis scan."""

    OUTPUT = OutputSpec(classes=("other tissue", "dense tissue"), provides=frozenset({"outline"}))
    DEFAULT_MODELS: ClassVar = {"unet": {"kind": "segmenter", "steps": 300}, "prior": {"kind": "position-prior"}}
    IGNORES = "reconstruction.slab_mm reconstruction.planes reconstruction.scored_spacing_mm"

    kind: Literal["dense-plane"] = "dense-plane"
    height: float = setting(0.5, "Of the plane, as a fraction of the breast's thickness", ge=0, le=1)

    def simulate(self, acquisition: Acquisition) -> Sample:
        phantom, scan = acquisition.phantom, acquisition.scan()
        whole = acquisition.reconstruction.grid(phantom.grid)
        grid = Grid((1, *whole.shape[1:]), whole.spacing_mm, (self.height * phantom.thickness_mm, *whole.origin_mm[1:]))
        layers = {"image": acquisition.reconstruct(scan, [grid])[0]}
        for name, roles in (("truth", ("dense",)), ("outline", _BREAST)):
            fraction = tissue_share(phantom, roles, grid, acquisition.device)  # From 0 to 255.
            layers[name] = Volume((fraction.data >= 128).astype("uint8"), grid)
        return Layers(layers, {"measures": acquisition.measures(scan)})
