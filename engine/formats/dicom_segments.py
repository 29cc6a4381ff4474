"""A reader for DICOM Segmentations, using highdicom. They omit empty planes and store each segment's frames in turn."""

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
    """Return an `Image` that spans the segmentation's first to last plane, with one layer for each segment."""
    import highdicom

    if len({frame.path for frame in frames}) > 1:
        raise InputError(f"{source} holds several DICOM Segmentations. Choose one file.")
    header = frames[0].header
    described = [description for description in header.SegmentSequence if description.SegmentNumber]
    segments = [
        Segment(int(description.SegmentNumber), str(description.SegmentLabel), k)
        for k, description in enumerate(described)
    ]
    options = {"segment_numbers": [segment.number for segment in segments], "combine_segments": False}
    positions = [frame.numbers("ImagePositionPatient", 3) for frame in frames]
    if (axes := frames[0].axes) is None or any(position is None for position in positions):
        planes = _by_source(highdicom.seg.Segmentation.from_dataset(header, copy=False), source, options)
        flat = Image(planes[..., 0], (None,) * (planes.ndim - 1), None, SEGMENTATION)
        return from_layers(flat, list(np.moveaxis(planes, -1, 0)), segments)
    heights = np.sort(np.array(positions) @ axes[:, 0])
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
    layers = [turned(Volume(layer, grid), world, axes) for layer in np.moveaxis(volume.array, -1, 0)]
    first, world = layers[0]
    image = Image(first.data, first.grid.spacing_mm, world, SEGMENTATION, is_cropped=True)
    return from_layers(image, [layer.data for layer, _ in layers], segments)


def _plane_spacing(frame: Frame, gaps: np.ndarray, source: Path) -> float:
    """Return the header's plane spacing in mm if it fits the gaps between planes, or else the widest that does."""
    gaps = gaps[gaps > _SAME_PLANE_MM]
    stated, thickness = (abs(frame.number(name) or 0) for name in ("SpacingBetweenSlices", "SliceThickness"))
    divisors = [gaps.min() / parts for parts in range(1, 200)] if len(gaps) else [1.0]
    for step in filter(None, (stated, thickness, *divisors)):
        if (np.abs(gaps / step - np.maximum(np.rint(gaps / step), 1)) < 0.05).all():
            return float(step)
    raise InputError(f"The planes of {source} lie on no even grid. Export the segmentation as NIfTI or NRRD.")


def _by_source(segmentation: Any, source: Path, options: dict[str, Any]) -> np.ndarray:
    """Return the (rows, columns, segments) masks drawn on an image with no position in space, such as a mammogram."""
    sources = [uids[2] for uids in segmentation.get_source_image_uids()]
    if len(sources) != 1 or int(segmentation.NumberOfFrames) > len(options["segment_numbers"]):
        raise InputError(
            f"{source} marks several images or frames, and does not say where they lie. Export a mask for each, or "
            "one as NIfTI."
        )
    return segmentation.get_pixels_by_source_instance(sources, **options, ignore_spatial_locations=True)[0]
