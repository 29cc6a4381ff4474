"""Blocks of PMMA under the system's own exposure: their dose, and the contrast-to-noise ratio of aluminium in them."""

from dataclasses import dataclass, replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.exposure import standard_dose
from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics
from deepvct.engine.imaging.technique import choose_kvp
from deepvct.engine.kernels.device import CPU, Device
from deepvct.engine.materials import MATERIALS, Material
from deepvct.engine.phantoms.phantom import AIR, Phantom, Sheet, Tissue, seated_grid
from deepvct.engine.phantoms.standard import PMMA_EQUIVALENTS
from deepvct.engine.quality.measurements import Measurement, Setup
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import reconstruct_regions
from deepvct.engine.reconstruction.preparation import line_integrals
from deepvct.engine.stages import Stages
from deepvct.engine.volume import Grid, Volume

INSERT_HEIGHT_MM = 20.0
_STANDARD_PMMA_MM = 45
_ALUMINIUM_MM = 0.2
_PHOTONS = 400_000
"""Scatter only scales the contrast here, so a percent of error in it is enough."""


@dataclass(frozen=True, eq=False)
class Block:
    """A block of 240 × 180 mm, with the paddle raised to the thickness of the breast that it stands for."""

    setup: Setup
    phantom: Phantom
    exposure: Exposure
    """The kVp and the mAs that the setup gives the bare block."""
    mgd_mgy: float
    """The dose that they give the equivalent standard breast."""
    device: Device
    stages: Stages

    @classmethod
    def exposed(cls, setup: Setup, pmma_mm: int, device: Device = CPU) -> "Block":
        """Return the block for one of the thicknesses of `PMMA_EQUIVALENTS`."""
        (thickness_mm, glandularity), system = PMMA_EQUIVALENTS[pmma_mm], setup.system
        labels = np.zeros((thickness_mm, 60, 45), np.uint8)
        labels[:pmma_mm] = 1
        phantom = Phantom(
            labels, seated_grid(labels.shape, (1, 4, 4)), (AIR, Tissue("PMMA", MATERIALS["pmma"], "other"))
        )
        kvp = choose_kvp(system, setup.exposure, thickness_mm)
        per_mas = standard_dose(system, setup.physics.heel_effect, kvp, thickness_mm, glandularity, device)
        mas = setup.exposure.mgd_mgy / per_mas if setup.exposure.mgd_mgy else setup.exposure.mas
        physics, window = setup.physics.model_copy(update={"scatter": False}), _region(setup, (2, 2), 1)
        exposure = Exposure(kvp=kvp, mas=mas)
        mas = scan(phantom, system, np.random.default_rng(0), exposure, physics, device, window=window).exposure.mas
        # A test object's small parts need a level detector, and it does not move as a patient does.
        level = system.model_copy(update={"detector": system.detector.model_copy(update={"tilt_deg": 0.0})})
        return cls(setup._replace(system=level), phantom, Exposure(kvp=kvp, mas=mas), per_mas * mas, device, Stages())

    def image(self, size_mm: tuple[float, float], insert: tuple[Volume, Material] | None, has_noise: bool) -> Volume:
        """Return the attenuation in the inserts' plane, over at least (y, x) ``size_mm`` about the reference point.

        It is the mammogram on its own pixels, with a grid in that plane, or else a 1 mm plane of FBP.
        """
        system, physics = self.setup.system, self.setup.physics
        sheets = (Sheet(*insert, MATERIALS["pmma"]),) if insert else ()
        quiet = {} if has_noise else {"quantum_noise": False, "electronic_noise": False}
        physics = Physics(**dict(physics) | quiet | {"photons": min(physics.photons, _PHOTONS)})
        for stage in ("projection", "detector"):
            self.stages.forget(stage)
        region, rng = _region(self.setup, size_mm, system.detector.pixel_mm), np.random.default_rng(1)
        phantom = replace(self.phantom, sheets=sheets)
        images = scan(phantom, system, rng, self.exposure, physics, self.device, self.stages, region).projections
        if scanner_kind(system) == "tomosynthesis":
            method, kvp = Reconstruction(mask_air=False), self.exposure.kvp or 0
            return reconstruct_regions(images, phantom.grid, system, kvp, method, [region], self.device)[0]
        integrals, source = line_integrals(images, 1, self.device), images.views.source[0]
        shrink = 1 - (system.support_height_mm + INSERT_HEIGHT_MM) / source[0]
        low_mm = source[1:] + (integrals.views.corner[0, 1:] - source[1:]) * shrink
        spacing_mm = (1, *[integrals.views.pixel_mm * shrink] * 2)
        grid = Grid.from_corner((1, *integrals.views.shape), spacing_mm, (region.low_mm[0], *low_mm))
        return Volume(self.device.get(integrals.values).mean(axis=0, keepdims=True), grid)


def _region(setup: Setup, size_mm: tuple[float, float], pixel_mm: float) -> Grid:
    """Return a plane of 1 mm at the inserts' height, centred on the reference point."""
    counts = np.ceil(np.divide(size_mm, pixel_mm)).astype(int)
    low_mm = (0, setup.reference_x_mm) - counts * pixel_mm / 2
    return Grid.from_corner((1, *counts), (1, pixel_mm, pixel_mm), (INSERT_HEIGHT_MM - 0.5, *low_mm))


def measure_pmma(setup: Setup, pmma_mm: int, device: Device = CPU) -> Measurement:
    """Return one thickness's points of the curves of dose and CNR, as the European guidelines have them measured."""
    if setup.system.is_ct:
        remark = "CT has no compressed breast, so no CNR or CDMAM. Its dose is the one that it gives every breast."
        dose = None if setup.exposure.mas else setup.exposure.mgd_mgy or setup.system.aec.reference_mgy
        return Measurement({"mgd_mgy": dose}, remarks=[remark])
    try:
        block = Block.exposed(setup, pmma_mm, device)
    except InputError as error:
        return Measurement(remarks=[f"{pmma_mm} mm of PMMA was left out. {error}"])
    figures = {"kvp": block.exposure.kvp, "mas": block.exposure.mas, "mgd_mgy": block.mgd_mgy}
    curves = {"dose": ([pmma_mm], [figures["mgd_mgy"]])}
    if setup.physics.quantum_noise:
        figures["cnr"] = _contrast_to_noise(block)
        curves["cnr"] = [pmma_mm], [figures["cnr"]]
    return Measurement(figures if pmma_mm == _STANDARD_PMMA_MM else {}, dict(curves))


def _contrast_to_noise(block: Block) -> float:
    """Return the CNR of a 10 mm square of aluminium, in 5 mm regions, against one on each side along x.

    The contrast comes from an image without noise, which is what averaging many exposures would give.
    """
    x_mm = block.setup.reference_x_mm
    square = Volume(
        np.full((1, 1, 1), _ALUMINIUM_MM, np.float32),
        Grid.from_corner((1, 1, 1), (1, 10, 10), (INSERT_HEIGHT_MM - 0.5, -5, x_mm - 5)),
    )
    clean, noisy = (block.image((12, 28), (square, MATERIALS["aluminium"]), noise) for noise in (False, True))
    y, x = np.abs(clean.grid.centres_mm(1))[:, None], np.abs(clean.grid.centres_mm(2) - x_mm)
    half = max(2.5, clean.grid.spacing_mm[1])
    inside, beside = (y < half) & (x < half), (y < half) & (np.abs(x - 10) < half)
    noise = (noisy.data - clean.data)[0]
    sigma = np.sqrt((noise[inside].var() + noise[beside].var()) / 2)
    return float((clean.data[0][inside].mean() - clean.data[0][beside].mean()) / sigma)
