"""The DICOM reader. It keeps only geometry and technique from a header, so no name or identifier can be stored."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.dicom_frames import (
    PRIVATE_CREATOR,
    Frame,
    is_dicom,
    read_frames,
    read_header,
    read_values,
    reading,
)
from deepvct.engine.formats.dicom_segments import read_segmentation
from deepvct.engine.formats.names import folded
from deepvct.engine.formats.notes import read_note
from deepvct.engine.formats.volumes import Image, World

_METADATA_KEYWORDS = {
    "kvp": "KVP",
    "thickness_mm": "BodyPartThickness",
    "source_to_detector_mm": "DistanceSourceToDetector",
    "source_to_pivot_mm": "DistanceSourceToIsocenter",
    "source_to_support_mm": "DistanceSourceToPatient",
}
_MAS = (
    (1e-3, "ExposureInuAs"),
    (1.0, "ExposureInmAs"),
    (1.0, "Exposure"),
    (1e-6, "XRayTubeCurrent", "ExposureTimeInuS"),
    (1e-3, "XRayTubeCurrentInmA", "ExposureTimeInms"),
    (1e-3, "XRayTubeCurrent", "ExposureTime"),
)
"""Each entry is a factor and the elements that it multiplies to give mAs. The most precise come first."""
_MAGNIFIED = (1.2, 2.5)
_MOST_DRIFT_PIXELS = 0.5


def read_dicom(paths: Sequence[Path], source: Path, has_spacing: bool = False) -> Image:
    """Read one file, or the files of one series, as an `Image`. The values are rescaled, and MONOCHROME1 is inverted.

    ``source`` names the image in messages. ``has_spacing`` means that the user supplies the spacing, so the header's
    pixel spacing may vary between planes.
    """
    with reading(source):
        frames, remarks = read_frames(paths, source)
        if "SegmentSequence" in frames[0].header:
            return read_segmentation(frames, source)
        if len(views := {frame.view for frame in frames}) > 1:
            raise InputError(
                f"{source} holds {len(views)} different views, sides or patients, which are no volume. Choose one file."
            )
        by_number, (frames, gap_mm, world) = frames, _in_space(frames, source)
        if frames != by_number:
            remarks.append(
                "Its planes were sorted by position, not by number. So must those of a mask with no position be."
            )
        first, (data, white) = frames[0], read_values(frames, invert=True)
        spacing, metadata = _pixel_spacing(first, remarks)
        if not has_spacing:
            _check_even_pixels(frames, source)
        if first.is_inverted:
            remarks.append(
                "It is MONOCHROME1 or shown inverted, so its values were inverted: brighter attenuates more."
            )
        image = Image(
            data, (gap_mm, *spacing), world, "DICOM", technique(first) | metadata, tuple(remarks), white=white
        )
        return image if len(frames) > 1 else replace(image, data=data[0], spacing_mm=spacing)


def is_one_image(paths: Sequence[Path]) -> bool:
    """Return whether the files are the planes of one volume. Some vendors put all views of an exam in one series."""
    with reading(paths[0].parent):
        frames = [Frame(path, read_header(path, stop_before_pixels=True), 0, ()) for path in paths]
        frames = [frame for frame in frames if "Rows" in frame.header]
        if len({(frame.get("SeriesInstanceUID"), frame.view) for frame in frames}) != 1:
            return False
        positions = {str((frame.get("ImagePositionPatient"), frame.get("SliceLocation"))) for frame in frames}
        is_sliced = len(positions) > 1 or frames[0].get("SpacingBetweenSlices") or frames[0].get("SliceThickness")
        return bool(is_sliced) and all(int(frame.get("NumberOfFrames") or 1) == 1 for frame in frames)


def technique(frame: Frame) -> dict[str, Any]:
    """Return the acquisition technique in a frame's header, such as kVp, mAs and distances in mm, as metadata.

    A tomosynthesis volume keeps its technique in its acquisition sequence, and one that DeepVCT wrote keeps it in its
    image comments.
    """
    acquisitions = (
        replace(frame, header=acquisition, groups=())
        for acquisition in frame.header.get("XRay3DAcquisitionSequence", ())
    )
    metadata: dict[str, Any] = {}
    for source in (*acquisitions, frame):
        metadata |= {
            name: value for name, keyword in _METADATA_KEYWORDS.items() if (value := source.number(keyword)) is not None
        }
        candidates_mas = (factor * math.prod(source.number(name) or 0 for name in names) for factor, *names in _MAS)
        if mas := next(filter(None, candidates_mas), None):
            metadata["mas"] = round(mas, 6)
    if (model := frame.header.get("ManufacturerModelName")) and model != PRIVATE_CREATOR:
        metadata["system"] = str(model)
    if intent := frame.header.get("PresentationIntentType"):
        metadata["intent"] = str(intent).lower()
    return metadata | read_note(frame.header.get("ImageComments"))


def _pixel_spacing(frame: Frame, remarks: list[str]) -> tuple[tuple[float | None, ...], dict[str, float]]:
    """Return the (row, column) spacing in the breast, in mm, and metadata about any magnification.

    If a magnification was divided out, the metadata holds it and the detector's pixel size. Pixel Spacing may be Imager
    Pixel Spacing divided by a plausible magnification. A value outside that range is treated as an error.
    """
    stated, imager = (frame.numbers(keyword, 2) for keyword in ("PixelSpacing", "ImagerPixelSpacing"))
    if imager is None or not (imager > 0).all():
        return (None, None) if stated is None or not (stated > 0).all() else tuple(stated.tolist()), {}
    if stated is not None and not ((stated > 0.4 * imager) & (stated < 1.01 * imager)).all():
        remarks.append(f"Its Pixel Spacing, {stated[0]:g} mm, contradicts Imager Pixel Spacing, which was used.")
        stated = None
    if stated is None or np.allclose(stated, imager, rtol=1e-3):
        stated = imager / _magnification(frame)
    if np.allclose(stated, imager):
        return tuple(stated.tolist()), {}
    return tuple(stated.tolist()), {
        "detector_pixel_mm": float(imager[1]),
        "magnification": float(imager[1] / stated[1]),
    }


def _magnification(frame: Frame) -> float:
    """Return the header's estimated magnification factor, or else the ratio of its source distances, or else 1.

    Vendors define the distances differently, so their ratio is used only if it indicates a magnification view.
    """
    if (factor := frame.number("EstimatedRadiographicMagnificationFactor")) and 1 <= factor <= _MAGNIFIED[1]:
        return factor
    factor = (frame.number("DistanceSourceToDetector") or 0) / (frame.number("DistanceSourceToPatient") or np.inf)
    return factor if _MAGNIFIED[0] <= factor <= _MAGNIFIED[1] else 1.0


def _check_even_pixels(frames: Sequence[Frame], source: Path) -> None:
    spacings = np.array([spacing for frame in frames if (spacing := frame.numbers("PixelSpacing", 2)) is not None])
    shape = (frames[0].header.Rows, frames[0].header.Columns)
    if len(spacings) and (np.ptp(spacings, axis=0) * shape > _MOST_DRIFT_PIXELS * spacings.max(axis=0)).any():
        low, high = np.sort(spacings[:, np.ptp(spacings, axis=0).argmax()])[[0, -1]]
        raise InputError(
            f"The Pixel Spacing of {source} varies between its planes, from {low:.4g} to {high:.4g} mm. "
            "Resample it onto a plain grid, or give one spacing for all with --spacing-mm Z,Y,X."
        )


def _in_space(frames: list[Frame], source: Path) -> tuple[list[Frame], float | None, World | None]:
    """Return the frames sorted along their normal, the distance between them in mm, and their world coordinates."""
    axes = frames[0].axes
    positions = [position for frame in frames if (position := frame.numbers("ImagePositionPatient", 3)) is not None]
    if axes is None or len(positions) < len(frames) or (len(frames) > 1 and not np.ptp(positions, axis=0).any()):
        return frames, abs(frames[0].number("SpacingBetweenSlices") or 0) or None, None
    if any(
        (frame_axes := frame.axes) is not None and np.abs(frame_axes - axes)[:, 1:].max() > 0.01 for frame in frames
    ):
        raise InputError(f"The planes of {source} are not parallel, as when one is a localiser. Remove the odd ones.")
    order = np.argsort(np.array(positions) @ axes[:, 0], kind="stable")
    offsets = (np.array(positions)[order] - positions[order[0]]) @ axes
    gaps = np.diff(offsets[:, 0])
    if len(gaps) and not (gaps.min() > 0 and math.isclose(gaps.min(), gaps.max(), rel_tol=0.05, abs_tol=0.011)):
        raise InputError(
            f"The planes of {source} are {gaps.min():.4g} to {gaps.max():.4g} mm apart, so some are missing or stand "
            "twice. Export the whole series, once."
        )
    if np.abs(offsets[:, 1:]).max() > 0.05 + 1e-3 * offsets[-1, 0]:
        raise InputError(f"The planes of {source} are sheared, as by a tilted gantry. Resample them onto a plain grid.")
    return [frames[k] for k in order], float(gaps.mean()) if len(gaps) else None, World(positions[order[0]], axes)


def read_patient(paths: Sequence[Path]) -> str | None:
    """Return a hash of the first Patient ID in the files, or None. It is for grouping and must never be stored."""
    for path in filter(is_dicom, paths):
        with reading(path):
            if patient_id := read_header(path, stop_before_pixels=True).get("PatientID"):
                return hashlib.sha256(folded(str(patient_id)).encode()).hexdigest()
    return None
