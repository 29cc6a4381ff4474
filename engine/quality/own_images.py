"""The MTF, NNPS and DQE of a real detector, from the user's own images of an edge and of flat fields."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.formats import dicom_frames
from deepvct.engine.formats.files import contents
from deepvct.engine.formats.images import Spacing, read_grey
from deepvct.engine.imaging.components import Tube
from deepvct.engine.imaging.spectrum import tube_spectrum
from deepvct.engine.quality.detector import IEC_AL_MM, IEC_KVP, noisiness, sharpness
from deepvct.engine.quality.edge import edge_mtfs
from deepvct.engine.quality.measurements import Measurement
from deepvct.engine.quality.noise import noise_power, region_side, relative_noise

_FLAT_MM, _FLAT_PIXELS = 100.0, 512
"""The middle of a flat field is measured: this many mm, or this many pixels if that is more."""
_MOST_UNEVEN, _MOST_APART = 0.05, 0.1
_MOST_PLAUSIBLE_DQE = 1.1


class _Linear(NamedTuple):
    planes: np.ndarray
    pixel_mm: float
    source: str
    remarks: list[str]


def measure_images(
    edge: Path | None,
    flats: Sequence[Path],
    spacing_mm: Spacing = None,
    kerma_ugy: float | None = None,
    photons_per_ugy: float | None = None,
    offset: float = 0.0,
) -> Measurement:
    """Return what the images allow to be measured. The arguments are those of `measure_quality`."""
    measured, mtfs, edges = Measurement(), {}, [_read(edge, spacing_mm)] if edge else []
    files = [file for path in flats for file in (contents(path) if path.is_dir() else [path])]
    if flats and not files:
        raise InputError(f"{flats[0]} holds no flat field. Give the images, or a folder of them.")
    for image in edges:
        try:
            mtfs = edge_mtfs(image.planes[len(image.planes) // 2], image.pixel_mm)
        except InputError as error:
            raise InputError(f"{image.source}: {error}") from None
        remarks = image.remarks + [f"The middle frame of {image.source} was measured."] * (len(image.planes) > 1)
        remarks.append("The chest wall is taken to run down the image, as it does in a mammogram.")
        measured = sharpness(mtfs, image.pixel_mm, highest=2) | Measurement(remarks=remarks)
    if not files:
        return measured
    fields = [_middle(_read(file, spacing_mm), offset) for file in files]
    for image in fields:
        if not np.isclose(image.pixel_mm, (first := [*edges, *fields][0]).pixel_mm, rtol=0.005):
            raise InputError(f"{image.source} and {first.source} have different pixels. Give images of one detector.")
        if region_side(image.planes.shape[1:]) != region_side(fields[0].planes.shape[1:]):
            raise InputError(f"{image.source} and {fields[0].source} differ in size. Crop them alike.")
        if np.abs(image.planes.mean(axis=(1, 2)) / fields[0].planes[0].mean() - 1).max() > _MOST_APART:
            raise InputError(
                f"{image.source} has another exposure than the first flat field. Give those of one exposure."
            )
    remarks = [remark for image in fields for remark in image.remarks]
    if edge and not kerma_ugy:
        remarks.append("The DQE needs the flat fields' air kerma at the detector. Give it with --kerma-ugy.")
    elif edge and not photons_per_ugy:
        beam = tube_spectrum(Tube(filter="Rh", added_al_mm=IEC_AL_MM), IEC_KVP)
        photons_per_ugy = float(beam.photons.sum() / beam.air_kerma_mgy(1) / 1000)
        remarks.append(
            f"The beam was taken to be W/Rh at 28 kV with 2 mm of aluminium, which has {photons_per_ugy:,.0f} photons "
            "per mm² and µGy. For another, give --photons-per-ugy."
        )
    spectrum = noise_power([plane for image in fields for plane in image.planes], fields[0].pixel_mm)
    measured |= noisiness(*spectrum, mtfs, kerma_ugy and photons_per_ugy and kerma_ugy * photons_per_ugy)
    if (measured.figures.get("dqe_peak") or 0) > _MOST_PLAUSIBLE_DQE:
        remarks.append("No detector has a DQE over 1. Check the kerma, the --offset, and that the images are linear.")
    return measured | Measurement(remarks=remarks)


def _read(path: Path, spacing_mm: Spacing) -> _Linear:
    """Return an image's values as they are stored, and the size of the detector's own pixels."""
    image = read_grey(path, spacing_mm)
    image.require_finite()
    header = dicom_frames.read_header(path, stop_before_pixels=True) if dicom_frames.is_dicom(path) else {}
    if image.metadata.get("intent") == "for presentation" or header.get("PixelIntensityRelationship") == "LOG":
        raise InputError(f"{path} is processed, so it is not linear in the dose. Export it as For Processing.")
    if None in (spacing := image.spacing_mm[-2:]):
        raise InputError(f"{path} does not state the size of its pixels. Give it with --spacing-mm.")
    down, across = np.array(spacing, float)
    if not np.isclose(down, across, rtol=0.005):
        raise InputError(f"{path} has pixels of {down:g} × {across:g} mm. Give an image with square ones.")
    is_as_stated = image.stated_spacing_mm in (None, image.spacing_mm)
    pixel_mm = float(image.metadata.get("detector_pixel_mm", across) if is_as_stated else across)
    remarks = [remark for remark in image.remarks if "inverted" not in remark]
    if spacing_mm is not None and np.size(spacing_mm) == 1 and not np.isclose(np.ravel(spacing_mm)[0], pixel_mm):
        remarks.append(
            f"{path} states pixels of {pixel_mm:g} mm, which were used. Give the spacing as Y,X to replace them."
        )
    planes = image.planes.astype(np.float32)
    return _Linear(planes if image.white is None else image.white - planes, pixel_mm, str(path), remarks)


def _middle(image: _Linear, offset: float) -> _Linear:
    """Return the middle of a flat field, less the value that it has without x-rays."""
    side = max(round(_FLAT_MM / image.pixel_mm), _FLAT_PIXELS)
    top, left = (max(count - side, 0) // 2 for count in image.planes.shape[1:])
    planes = image.planes[:, top : top + side, left : left + side] - np.float32(offset)
    try:
        region_side(planes.shape[1:])
    except InputError as error:
        raise InputError(f"{image.source}: {error}") from None
    for plane in planes:
        if plane.mean() <= 0:
            raise InputError(
                f"{image.source} has no signal above the offset of {offset:g}. Check the image and --offset."
            )
        if np.mean(plane == plane.max()) > 0.2:
            raise InputError(f"{image.source} is saturated or constant, so it has no noise. Lower its exposure.")
        noise = relative_noise(plane)
        if not np.abs(ndimage.uniform_filter(noise, 16)).max() < max(_MOST_UNEVEN, noise.std() / 2):
            raise InputError(f"{image.source} is not uniform in its middle. Give a flat field, or crop it to one.")
    return image._replace(planes=planes)
