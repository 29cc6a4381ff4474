"""The MTF, NNPS and DQE of a real detector, from the user's own images of an edge and of flat fields."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError
from deepvct.engine.formats import dicom_frames
from deepvct.engine.formats.files import contents
from deepvct.engine.formats.images import Spacing, is_image, read_grey
from deepvct.engine.imaging.components import Tube
from deepvct.engine.imaging.spectrum import tube_spectrum
from deepvct.engine.quality.detector import IEC_AL_MM, IEC_KVP, Curve, noisiness, sharpness
from deepvct.engine.quality.edge import edge_mtfs
from deepvct.engine.quality.measurements import Measurement
from deepvct.engine.quality.noise import noise_power, region_side, relative_noise

_FLAT_MM, _FLAT_PIXELS = 80.0, 512
"""The middle of a flat field is measured: this many mm, or this many pixels if that is more."""
_MOST_UNEVEN, _MOST_APART = 0.05, 0.1
_OUTLIER, _OUTLIER_OF_RANGE = 4.0, 0.1
"""A bad pixel lies this many 95th percentiles from its neighbours, which is 8 SD, and this share of the range."""
_MOST_PLAUSIBLE_DQE = 1.1


class _Linear(NamedTuple):
    planes: np.ndarray
    pixel_mm: float
    source: str
    remarks: list[str]


def measure_images(
    edges: Sequence[Path],
    flats: Sequence[Path],
    spacing_mm: Spacing = None,
    kerma_ugy: float | None = None,
    photons_per_ugy: float | None = None,
    offset: float = 0.0,
) -> Measurement:
    """Return what the images allow to be measured. The arguments are those of `measure_quality`."""
    (edge_files, skipped), (flat_files, more_skipped) = _image_files(edges), _image_files(flats)
    slanted = [_read(file, spacing_mm) for file in edge_files]
    fields = [_middle(_read(file, spacing_mm), offset) for file in flat_files]
    for image in (images := [*slanted, *fields]):
        if not np.isclose(image.pixel_mm, images[0].pixel_mm, rtol=0.005):
            raise InputError(
                f"{image.source} and {images[0].source} have different pixels. Give those of one detector."
            )
    remarks = [f"The values were taken to rise in proportion to the dose, on pixels of {images[0].pixel_mm:g} mm."]
    remarks += [*skipped, *more_skipped, *(remark for image in images for remark in image.remarks)]
    mtfs, found = _mtfs(slanted)
    measured = Measurement(remarks=remarks + found)
    measured |= sharpness(mtfs, images[0].pixel_mm, highest=2) if mtfs else Measurement()
    return measured | _noise(fields, mtfs, kerma_ugy, photons_per_ugy, offset) if fields else measured


def _image_files(paths: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """Return the files, with a folder's images in its place, and a remark on what else the folders hold."""
    files, others = [], []
    for path in paths:
        entries = contents(path) if path.is_dir() else []
        if path.is_dir() and not (images := [entry for entry in entries if entry.is_file() and is_image(entry)]):
            raise InputError(f"{path} holds no image itself. Name the images, or the folder that holds them.")
        files += images if entries else [path]
        others += [entry.name for entry in entries if entry not in images]
    return files, [f"These are no images, and were passed over: {', '.join(others)}."] * bool(others)


def _mtfs(images: Sequence[_Linear]) -> tuple[dict[int, Curve], list[str]]:
    """Return the mean MTF along each axis that an edge crosses, and remarks on each edge."""
    curves, remarks = defaultdict(list), []
    for image in images:
        plane, repairs = _repaired(image.planes[len(image.planes) // 2], image.source)
        remarks += repairs + [f"The middle frame of {image.source} was measured."] * (len(image.planes) > 1)
        try:
            edges = edge_mtfs(plane, image.pixel_mm)
        except InputError as error:
            raise InputError(f"{image.source}: {error}") from None
        for axis, edge in edges.items():
            curves[axis].append(edge[:2])
            direction = ("down the image, which is taken to be along the chest wall", "across the image")[axis]
            remarks.append(
                f"{image.source} has {edge.length_mm:.0f} mm of edge at {edge.slant_deg:.1f}°, for the MTF {direction}."
            )
    means = {axis: np.mean(curves[axis], axis=0) for axis in sorted(curves)}
    return {axis: (per_mm, mtf) for axis, (per_mm, mtf) in means.items()}, remarks


def _noise(
    fields: Sequence[_Linear],
    mtfs: dict[int, Curve],
    kerma_ugy: float | None,
    photons_per_ugy: float | None,
    offset: float,
) -> Measurement:
    for image in fields:
        if region_side(image.planes.shape[1:]) != region_side(fields[0].planes.shape[1:]):
            raise InputError(f"{image.source} and {fields[0].source} differ in size. Crop them alike.")
        if np.abs(image.planes.mean(axis=(1, 2)) / fields[0].planes[0].mean() - 1).max() > _MOST_APART:
            raise InputError(
                f"{image.source} has another exposure than the first flat field. Give those of one exposure."
            )
    planes = [plane for image in fields for plane in image.planes]
    height_mm, width_mm = np.array(planes[0].shape) * fields[0].pixel_mm
    sources, hint = ", ".join(image.source for image in fields), "" if offset else ", which --offset changes"
    remarks = [
        f"The noise is that of the middle {height_mm:.0f} × {width_mm:.0f} mm of {sources}. "
        f"Their mean is {planes[0].mean():.4g} above an offset of {offset:g}{hint}."
    ]
    if mtfs and not kerma_ugy:
        remarks.append("The DQE needs the flat fields' air kerma at the detector. Give it with --kerma-ugy.")
    elif mtfs and photons_per_ugy:
        remarks.append(f"The DQE is for {kerma_ugy:g} µGy, and {photons_per_ugy:,.0f} photons per mm² and µGy.")
    elif mtfs:
        beam = tube_spectrum(Tube(filter="Rh", added_al_mm=IEC_AL_MM), IEC_KVP)
        photons_per_ugy = float(beam.photons.sum() / beam.air_kerma_mgy(1) / 1000)
        remarks.append(
            f"The DQE is for {kerma_ugy:g} µGy. The beam was taken to be W/Rh at 28 kV with 2 mm of aluminium, which "
            f"has {photons_per_ugy:,.0f} photons per mm² and µGy. For another, give --photons-per-ugy."
        )
    spectrum = noise_power(planes, fields[0].pixel_mm)
    measured = noisiness(*spectrum, mtfs, kerma_ugy and photons_per_ugy and kerma_ugy * photons_per_ugy)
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
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise InputError(f"{path} is a JPEG, whose compression changes blur and noise. Export the raw image.")
    if None in (spacing := image.spacing_mm[-2:]):
        raise InputError(f"{path} does not state the size of its pixels. Give it with --spacing-mm.")
    down, across = np.array(spacing, float)
    if not np.isclose(down, across, rtol=0.005):
        raise InputError(f"{path} has pixels of {down:g} × {across:g} mm. Give an image with square ones.")
    is_as_stated = image.stated_spacing_mm in (None, image.spacing_mm)
    pixel_mm = float(image.metadata.get("detector_pixel_mm", across) if is_as_stated else across)
    remarks = [remark for remark in image.remarks if "inverted" not in remark]
    remarks += [f"{path} has only 8 bits, as a screenshot has and a raw image has not."] * (
        image.data.dtype == np.uint8
    )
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
    remarks = list(image.remarks)
    for plane in planes:
        if plane.mean() <= 0:
            raise InputError(f"{image.source} has no signal above the offset of {offset:g}. Check it and --offset.")
        if np.mean(plane == plane.max()) > 0.2:
            raise InputError(f"{image.source} is saturated or constant, so it has no noise. Lower its exposure.")
        plane[:], repairs = _repaired(plane, image.source)
        noise, remarks = relative_noise(plane), remarks + repairs
        unevenness = np.abs(ndimage.uniform_filter(noise, 16))
        if not unevenness.max() < max(_MOST_UNEVEN, noise.std() / 2):
            row, column = np.add(np.unravel_index(unevenness.argmax(), plane.shape), (top, left))
            raise InputError(
                f"{image.source} is not uniform: near row {row}, column {column} it differs by {unevenness.max():.0%}, "
                "as an object, a collimator or several dead lines would make it. Crop it to a uniform part."
            )
    return image._replace(planes=planes, remarks=remarks)


def _repaired(plane: np.ndarray, source: str) -> tuple[np.ndarray, list[str]]:
    """Return an image whose dead and hot pixels and lines have their neighbours' median, and a remark if it had any.

    The IEC allows this. A few such pixels would otherwise outweigh the noise of a million others.
    """
    median = ndimage.median_filter(plane, 3, mode="mirror")
    deviations, (low, high) = np.abs(plane - median), np.quantile(median[::3, ::3], [0.01, 0.99])
    # Where the noise is less than one grey level, most deviations are zero, and a level stands in for the usual one.
    usual = max(np.quantile(deviations[::3, ::3], 0.95), deviations.min(initial=np.inf, where=deviations > 0))
    is_bad = deviations > max(_OUTLIER * usual, _OUTLIER_OF_RANGE * (high - low))
    remark = f"{is_bad.sum():,} outlying pixels of {source}, such as dead ones, were given their neighbours' median."
    return np.where(is_bad, median, plane), [remark] * bool(is_bad.any())
