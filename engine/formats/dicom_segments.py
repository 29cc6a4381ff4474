"""DICOM Segmentations, through highdicom. They leave out empty planes, and hold each segment's frames in turn."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.channels import check_shape, from_layers
from deepvct.engine.formats.dicom_frames import Frame
from deepvct.engine.formats.volumes import Image, Segment, World, turned
from deepvct.engine.volume import Grid, Volume, triple

SEGMENTATION = "DICOM Segmentation"
_SAME_PLANE_MM = 0.01


def read_segmentation(frames: Sequence[Frame], source: Path) -> Image:
    """From its first plane to its last, with a layer for each segment."""
    import highdicom

    if len({frame.path for frame in frames}) > 1:
        raise InputError(f"{source} holds several DICOM Segmentations. Choose one file.")
    header = frames[0].header
    described = [each for each in header.SegmentSequence if each.SegmentNumber]
    segments = [Segment(int(each.SegmentNumber), str(each.SegmentLabel), k) for k, each in enumerate(described)]
    options = {"segment_numbers": [each.number for each in segments], "combine_segments": False}
    places = [frame.numbers("ImagePositionPatient", 3) for frame in frames]
    if (axes := frames[0].axes) is None or any(place is None for place in places):
        planes = _by_source(highdicom.seg.Segmentation.from_dataset(header, copy=False), source, options)
        flat = Image(planes[..., 0], (None,) * (planes.ndim - 1), None, SEGMENTATION)
        return from_layers(flat, list(np.moveaxis(planes, -1, 0)), segments)
    heights = np.sort(np.array(places) @ axes[:, 0])
    gap_mm = _plane_spacing(frames[0], np.diff(heights), source)
    check_shape(source, (len(segments), round(np.ptp(heights) / gap_mm) + 1, header.Rows, header.Columns))
    for group in (*header.SharedFunctionalGroupsSequence, *header.PerFrameFunctionalGroupsSequence):
        for measures in group.get("PixelMeasuresSequence", ()):
            measures.SpacingBetweenSlices = f"{gap_mm:.9g}"
    volume = highdicom.seg.Segmentation.from_dataset(header, copy=False).get_volume(**options, atol=0.1 * gap_mm)
    grid, world = (
        Grid(volume.spatial_shape, triple(volume.spacing), (0, 0, 0)),
        World(np.array(volume.position), volume.direction),
    )
    layers = [turned(Volume(each, grid), world, axes) for each in np.moveaxis(volume.array, -1, 0)]
    first, world = layers[0]
    image = Image(first.data, first.grid.spacing_mm, world, SEGMENTATION, is_cropped=True)
    return from_layers(image, [layer.data for layer, _ in layers], segments)


def _plane_spacing(frame: Frame, gaps: np.ndarray, source: Path) -> float:
    """The header's, if the planes' positions allow it; or else the widest that they do."""
    gaps = gaps[gaps > _SAME_PLANE_MM]
    stated, thickness = (abs(frame.number(name) or 0) for name in ("SpacingBetweenSlices", "SliceThickness"))
    least = [gaps.min() / parts for parts in range(1, 200)] if len(gaps) else [1.0]
    for step in filter(None, (stated, thickness, *least)):
        if (np.abs(gaps / step - np.maximum(np.rint(gaps / step), 1)) < 0.05).all():
            return float(step)
    raise InputError(f"The planes of {source} lie on no even grid. Export the segmentation as NIfTI or NRRD.")


def _by_source(segmentation: Any, source: Path, options: dict[str, Any]) -> np.ndarray:
    """(rows, columns, segments) of one that was drawn on an image with no place in space, such as a mammogram."""
    sources = [uids[2] for uids in segmentation.get_source_image_uids()]
    if len(sources) != 1 or int(segmentation.NumberOfFrames) > len(options["segment_numbers"]):
        raise InputError(
            f"{source} marks several images or frames, and does not say where they lie. Export a mask for each, or "
            "one as NIfTI."
        )
    return segmentation.get_pixels_by_source_instance(sources, **options, ignore_spatial_locations=True)[0]
