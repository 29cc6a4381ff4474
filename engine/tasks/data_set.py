"""The task of a trial that only makes images."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from deepvct.engine.models.data import OutputSpec
from deepvct.engine.spec import Unused
from deepvct.engine.tasks.base import Task

if TYPE_CHECKING:
    from deepvct.engine.imaging.spec import Exposure
    from deepvct.engine.phantoms.spec import PhantomGenerator


class DataSet(Task):
    """No model is on trial. `generate` writes the test patients' images as a clinic would show them."""

    OUTPUT = OutputSpec()
    METRICS = ()
    RANK_BY = ""
    SCANNERS = ("mammography", "tomosynthesis", "CT")
    IGNORES = "reconstruction.slab_mm reconstruction.planes reconstruction.scored_spacing_mm reconstruction.pixels"
    HAS_MODELS = False
    PRESENTS = True

    kind: Literal["data-set"] = "data-set"

    def unused_in(self, exposure: "Exposure", phantom: "PhantomGenerator", scanner: str) -> Iterator[Unused]:
        yield Unused(self.IGNORES, "a data set shows the whole breast")
        if scanner == "CT":
            yield Unused("presentation", "a CT volume is written in HU")
        else:
            yield Unused("reconstruction.pixel_mm", "the planes have the detector's pixels, times presentation.binning")
        if scanner == "mammography":
            yield Unused("presentation.synthetic_2d", "a mammogram has no planes")
