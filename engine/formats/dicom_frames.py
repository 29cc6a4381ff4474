"""The frames of DICOM files: their headers and their values."""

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

_BEFORE_META = 144  # The preamble, DICM, and the element that gives the length of the rest.
PRIVATE_GROUP, PRIVATE_CREATOR, PRIVATE_ELEMENT = 0x0077, "DeepVCT", 0x01
"""Where our own projections keep their exact geometry, as JSON."""
_JPEG_EXTENDED = "1.2.840.10008.1.2.4.51"
_SECONDARY_CAPTURE, _HOLOGIC_GROUP = "1.2.840.10008.5.1.4.1.1.7", 0x7E01
_BARE_STARTS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", *(b"\x08\x00%c\x00" % k for k in (0, 1, 5, 8, 0x12, 0x16)))
"""The elements with which a file begins that has no preamble."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane's header. A file of many frames keeps its values in functional groups."""

    path: Path
    header: Any
    index: int
    groups: tuple[Any, ...]

    def get(self, keyword: str) -> Any:
        for group in self.groups:
            for element in group:
                if element.VR == "SQ" and element.value and element.value[0].get(keyword) not in (None, ""):
                    return element.value[0].get(keyword)
        return None if (value := self.header.get(keyword)) == "" else value

    def numbers(self, keyword: str, count: int) -> np.ndarray | None:
        try:
            values = np.array(self.get(keyword), float).reshape(count)
        except (TypeError, ValueError):
            return None
        return values if np.isfinite(values).all() else None

    def number(self, keyword: str) -> float | None:
        return None if (values := self.numbers(keyword, 1)) is None else float(values[0])

    @property
    def axes(self) -> np.ndarray | None:
        """As `World` has them: along its normal, down its columns and along its rows."""
        if (cosines := self.numbers("ImageOrientationPatient", 6)) is None:
            return None
        return np.column_stack([np.cross(cosines[:3], cosines[3:]), cosines[3:], cosines[:3]])

    @property
    def is_inverted(self) -> bool:
        """Whether its least value is shown as white."""
        return (
            self.header.get("PhotometricInterpretation") == "MONOCHROME1"
            or self.get("PresentationLUTShape") == "INVERSE"
        )

    @property
    def view(self) -> tuple[str, ...]:
        """What differs between the images of one exam."""
        side = self.get("ImageLaterality") or self.get("FrameLaterality") or self.get("Laterality")
        codes = [each.get("CodeValue") for each in self.header.get("ViewCodeSequence") or ()]
        return tuple(map(str, (side, self.get("ViewPosition"), codes, self.header.get("PatientID"))))

    @property
    def own_geometry(self) -> dict[str, Any] | None:
        try:
            value = self.header.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[PRIVATE_ELEMENT].value
        except KeyError:
            return None
        return json.loads(value)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(1024)
    if start[128:132] == b"DICM" or path.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    return start.startswith(_BARE_STARTS) and stem_of(path.name) == path.name and b"1.2." in start


@contextmanager
def reading(source: Path) -> Iterator[None]:
    """pydicom's warnings and errors quote the header, so none is passed on."""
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
    """A deflated file is inflated whole before its header can be read, so it has a limit of its own."""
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
    """In the order of their instance numbers, with remarks on what was skipped."""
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
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if kind is None:
            raise InputError(f"{path} is no whole DICOM file: it has no class and no image. Copy it again.")
        what = f"it is a {kind.name.removesuffix(' Storage')}" if kind.name != kind else "it has no rows of pixels"
        if len(paths) == 1:
            raise InputError(f"{path} is not an image: {what}. Choose a file that holds pixels.")
        remarks.append(f"Skipped {path.name}, which is not an image: {what}.")
    if not headers:
        raise InputError(f"{source} holds no image. {' '.join(remarks[:3])} Choose another folder.")
    if 0 < len(masks := [path for path, each in headers.items() if "SegmentSequence" in each]) < len(headers):
        remarks += [f"Skipped {path.name}, which is a segmentation." for path in masks]
        headers = {path: each for path, each in headers.items() if path not in masks}
    kinds = {(each.get("SeriesInstanceUID"), each.Rows, each.Columns) for each in headers.values()}
    if len(kinds) > 1:
        raise InputError(f"{source} holds {len(kinds)} series or sizes of image. Put each in a folder of its own.")
    frames: list[Frame] = []
    for path, header in sorted(headers.items(), key=lambda pair: int(pair[1].get("InstanceNumber") or 0)):
        if not any(name in header for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise InputError(f"{path} has a header but no pixel data. Export the image again, with its pixels.")
        count, own = int(header.get("NumberOfFrames") or 1), list(header.get("PerFrameFunctionalGroupsSequence") or [])
        check_size(source, (len(frames) + count, header.Rows, header.Columns))
        if own and len(own) != count:
            remarks.append(f"{path.name} describes {len(own)} frames but holds {count}, so their positions are unused.")
            own = []
        shared = header.get("SharedFunctionalGroupsSequence") or []
        frames += [Frame(path, header, k, (*own[k : k + 1], *shared)) for k in range(count)]
    return frames, remarks


def read_values(frames: Sequence[Frame], invert: bool) -> tuple[np.ndarray, float | None]:
    """(frames, rows, columns), and what they were taken from if they were inverted.

    Whole numbers stay whole unless a rescale changes them.
    """
    from pydicom.pixels import apply_modality_lut

    planes, held, stored, white = [], None, np.zeros((0, 0, 0)), None
    for frame in frames:
        header = frame.header
        if held is not header:
            held, stored = header, _stored(frame.path, header).reshape(-1, header.Rows, header.Columns)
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
            import imagecodecs  # pydicom's only decoder for it is under the GPL.

            streams = encaps.generate_frames(header.PixelData, number_of_frames=count)
            return np.stack([imagecodecs.jpeg8_decode(stream) for stream in streams])
        data = pixels.pixel_array(header)
        if header.get("PhotometricInterpretation") == "PALETTE COLOR":
            data = pixels.apply_color_lut(data, header)
    except MemoryError:
        raise
    except Exception:
        how = syntax.name if syntax.name != syntax else "an unknown transfer syntax"
        raise InputError(
            f"The pixels of {path}, in {how}, cannot be decoded. Check that it is whole, or export it uncompressed."
        ) from None
    finally:
        header.pop("PixelData", None)  # A series' headers outlive its bytes.
    if data.size == count * header.Rows * header.Columns:
        return data
    return from_colours(path, Image(data, (), None, "DICOM"), header.get("LossyImageCompression") == "01").data
