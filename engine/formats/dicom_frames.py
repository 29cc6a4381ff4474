"""The headers and pixel values of the frames in DICOM files."""

import contextlib
import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.channels import from_colours
from deepvct.engine.formats.inflation import ALWAYS_READ_BYTES, BARE_DEFLATE, check_stream
from deepvct.engine.formats.names import stem_of
from deepvct.engine.formats.volumes import Image, check_size

_BEFORE_META = 144  # The bytes of the preamble, "DICM" and the file meta group's length element.
PRIVATE_GROUP, PRIVATE_CREATOR, PRIVATE_ELEMENT = 0x0077, "DeepVCT", 0x01
"""The private element in which DeepVCT's projections store their exact geometry, as JSON."""
_JPEG_EXTENDED = "1.2.840.10008.1.2.4.51"
_SECONDARY_CAPTURE, _HOLOGIC_GROUP = "1.2.840.10008.5.1.4.1.1.7", 0x7E01
_BARE_STARTS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", *(b"\x08\x00%c\x00" % k for k in (0, 1, 5, 8, 0x12, 0x16)))
"""The tags with which a file without a preamble may begin."""


@dataclass(frozen=True, eq=False)
class Frame:
    """The header of one plane. A multi-frame file keeps each frame's attributes in functional groups."""

    path: Path
    header: Any
    index: int
    groups: tuple[Any, ...]

    def get(self, keyword: str) -> Any:
        """Return an attribute from the functional groups or else from the header, or None if it is missing or empty."""
        for group in self.groups:
            for element in group:
                if element.VR == "SQ" and element.value and element.value[0].get(keyword) not in (None, ""):
                    return element.value[0].get(keyword)
        return None if (value := self.header.get(keyword)) == "" else value

    def numbers(self, keyword: str, count: int) -> np.ndarray | None:
        """Return an attribute as (count,) floats, or None unless it holds exactly that many finite numbers."""
        try:
            values = np.array(self.get(keyword), float).reshape(count)
        except (TypeError, ValueError):
            return None
        return values if np.isfinite(values).all() else None

    def number(self, keyword: str) -> float | None:
        """Return an attribute as a float, or None unless it holds one finite number."""
        return None if (values := self.numbers(keyword, 1)) is None else float(values[0])

    @property
    def axes(self) -> np.ndarray | None:
        """The (3, 3) `World.axes`, if known: along the frame's normal, down its columns and along its rows."""
        if (cosines := self.numbers("ImageOrientationPatient", 6)) is None:
            return None
        return np.column_stack([np.cross(cosines[:3], cosines[3:]), cosines[3:], cosines[:3]])

    @property
    def is_inverted(self) -> bool:
        """Whether the lowest value is displayed as white."""
        return (
            self.header.get("PhotometricInterpretation") == "MONOCHROME1"
            or self.get("PresentationLUTShape") == "INVERSE"
        )

    @property
    def view(self) -> tuple[str, ...]:
        """The laterality, view and patient, which together tell apart images that are not planes of one volume."""
        side = self.get("ImageLaterality") or self.get("FrameLaterality") or self.get("Laterality")
        codes = [code.get("CodeValue") for code in self.header.get("ViewCodeSequence") or ()]
        return tuple(map(str, (side, self.get("ViewPosition"), codes, self.header.get("PatientID"))))

    @property
    def own_geometry(self) -> dict[str, Any] | None:
        """The geometry that DeepVCT stored in its private element, or None for a file from elsewhere."""
        try:
            value = self.header.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[PRIVATE_ELEMENT].value
        except KeyError:
            return None
        return json.loads(value)


def is_dicom(path: Path) -> bool:
    """Return whether a file is DICOM, judging by its preamble, its extension or its first element."""
    with path.open("rb") as stream:
        start = stream.read(1024)
    if start[128:132] == b"DICM" or path.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    return start.startswith(_BARE_STARTS) and stem_of(path.name) == path.name and b"1.2." in start


@contextmanager
def reading(source: Path) -> Iterator[None]:
    """Suppress pydicom's warnings and replace its errors with an `InputError`, since both can quote the header."""
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"{source} cannot be read as DICOM ({type(error).__name__}). Check that it is whole."
            ) from None


def read_header(path: Path, **options: Any) -> Any:
    """Return a file's pydicom dataset, passing ``options`` to ``dcmread``.

    A deflated file is decompressed in full before its header can be read, so it has its own size limit.
    """
    import pydicom
    from pydicom import uid

    with contextlib.suppress(pydicom.errors.InvalidDicomError):
        meta = pydicom.filereader.read_file_meta_info(path)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            check_stream(path, _BEFORE_META + meta.FileMetaInformationGroupLength, ALWAYS_READ_BYTES, BARE_DEFLATE)
            options.pop("defer_size", None)
    header = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit, is_little = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return header


def read_frames(paths: Sequence[Path], source: Path) -> tuple[list[Frame], list[str]]:
    """Return the frames of one series in order of instance number, and remarks on anything that was skipped."""
    headers, remarks = {}, []
    for path in paths:
        with reading(path):
            header = read_header(path, defer_size="1 MB")
        if header.get("SOPClassUID") == _SECONDARY_CAPTURE and header.group_dataset(_HOLOGIC_GROUP):
            raise InputError(
                f"{path} is Hologic's Secondary Capture, which keeps its tomosynthesis scan in a private format and "
                "shows only a preview. Export it as a Breast Tomosynthesis or a Breast Projection X-Ray image."
            )
        if "Rows" in header:
            headers[path] = header
            continue
        sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if sop_class is None:
            raise InputError(f"{path} is no whole DICOM file: it has no class and no image. Copy it again.")
        reason = (
            f"it is a {sop_class.name.removesuffix(' Storage')}"
            if sop_class.name != sop_class
            else "it has no rows of pixels"
        )
        if len(paths) == 1:
            raise InputError(f"{path} is not an image: {reason}. Choose a file that holds pixels.")
        remarks.append(f"Skipped {path.name}, which is not an image: {reason}.")
    if not headers:
        raise InputError(f"{source} holds no image. {' '.join(remarks[:3])} Choose another folder.")
    if 0 < len(masks := [path for path, header in headers.items() if "SegmentSequence" in header]) < len(headers):
        remarks += [f"Skipped {path.name}, which is a segmentation." for path in masks]
        headers = {path: header for path, header in headers.items() if path not in masks}
    kinds = {(header.get("SeriesInstanceUID"), header.Rows, header.Columns) for header in headers.values()}
    if len(kinds) > 1:
        raise InputError(f"{source} holds {len(kinds)} series or sizes of image. Put each in a folder of its own.")
    frames: list[Frame] = []
    for path, header in sorted(headers.items(), key=lambda pair: int(pair[1].get("InstanceNumber") or 0)):
        if not any(name in header for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise InputError(f"{path} has a header but no pixel data. Export the image again, with its pixels.")
        count, per_frame = (
            int(header.get("NumberOfFrames") or 1),
            list(header.get("PerFrameFunctionalGroupsSequence") or []),
        )
        check_size(source, (len(frames) + count, header.Rows, header.Columns))
        if per_frame and len(per_frame) != count:
            remarks.append(
                f"{path.name} describes {len(per_frame)} frames but holds {count}, so their positions are unused."
            )
            per_frame = []
        shared = header.get("SharedFunctionalGroupsSequence") or []
        frames += [Frame(path, header, k, (*per_frame[k : k + 1], *shared)) for k in range(count)]
    return frames, remarks


def read_values(frames: Sequence[Frame], invert: bool) -> tuple[np.ndarray, float | None]:
    """Return the (frames, rows, columns) pixel values, and the value that they were subtracted from if inverted.

    With ``invert``, frames whose lowest value is displayed as white are inverted. The second result is None if no frame
    was. Integers stay integers unless a rescale changes them.
    """
    from pydicom.pixels import apply_modality_lut

    planes, decoded_header, stored, white = [], None, np.zeros((0, 0, 0)), None
    for frame in frames:
        header = frame.header
        if decoded_header is not header:
            decoded_header, stored = header, _stored(frame.path, header).reshape(-1, header.Rows, header.Columns)
        plane, bits = stored[frame.index], header.get("BitsStored")
        name = "Rescale" if frame.number("RealWorldValueSlope") is None else "RealWorldValue"
        slope, intercept = frame.number(f"{name}Slope") or 1.0, frame.number(f"{name}Intercept") or 0.0
        if name == "Rescale" and (tables := header.get("ModalityLUTSequence")):
            plane = apply_modality_lut(plane.astype(np.int32), header)
            bits, slope, intercept = tables[0].LUTDescriptor[2], 1, 0
        if invert and frame.is_inverted:
            top = 2**bits - 1 if plane.dtype.kind == "u" else -1
            plane, white = plane.dtype.type(top) - plane, top * slope + 2 * intercept
        planes.append(plane if (slope, intercept) == (1, 0) else (plane * slope + intercept).astype(np.float32))
    return np.stack(planes), white


def _stored(path: Path, header: Any) -> np.ndarray:
    from pydicom import encaps, pixels

    syntax, count = header.file_meta.TransferSyntaxUID, int(header.get("NumberOfFrames") or 1)
    try:
        if syntax == _JPEG_EXTENDED and header.BitsStored > 8:
            import imagecodecs  # pydicom's only decoder for this syntax is under the GPL.

            streams = encaps.generate_frames(header.PixelData, number_of_frames=count)
            return np.stack([imagecodecs.jpeg8_decode(stream) for stream in streams])
        data = pixels.pixel_array(header)
        if header.get("PhotometricInterpretation") == "PALETTE COLOR":
            data = pixels.apply_color_lut(data, header)
    except MemoryError:
        raise
    except Exception:
        syntax_name = syntax.name if syntax.name != syntax else "an unknown transfer syntax"
        raise InputError(
            f"The pixels of {path}, in {syntax_name}, cannot be decoded. Check that it is whole, "
            "or export it uncompressed."
        ) from None
    finally:
        header.pop("PixelData", None)  # Free the bytes, since the headers of a series are kept.
    if data.size == count * header.Rows * header.Columns:
        return data
    return from_colours(path, Image(data, (), None, "DICOM"), header.get("LossyImageCompression") == "01").data
