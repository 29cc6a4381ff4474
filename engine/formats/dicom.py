"""Reading DICOM. Of a header only geometry and technique go further, so that no name or identifier can be stored."""

import contextlib
import hashlib
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.inflation import ALWAYS_READ_BYTES, BARE_DEFLATE, check_stream
from deepvct.engine.formats.notes import read_note
from deepvct.engine.formats.volumes import Image, World, as_grey, check_size

_BEFORE_META = 144  # The preamble, DICM, and the element that gives the length of the rest.
PRIVATE_GROUP, PRIVATE_CREATOR, PRIVATE_ELEMENT = 0x0077, "DeepVCT", 0x01
"""Where our own projections keep their exact geometry, as JSON."""
FACTS = {
    "kvp": "KVP",
    "thickness_mm": "BodyPartThickness",
    "source_to_detector_mm": "DistanceSourceToDetector",
    "source_to_pivot_mm": "DistanceSourceToIsocenter",
    "source_to_support_mm": "DistanceSourceToPatient",
}
_JPEG_EXTENDED = "1.2.840.10008.1.2.4.51"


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
    def own_geometry(self) -> dict[str, Any] | None:
        try:
            value = self.header.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[PRIVATE_ELEMENT].value
        except KeyError:
            return None
        return json.loads(value)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM" or path.suffix.lower() == ".dcm"


def read_dicom(paths: Sequence[Path], source: Path) -> Image:
    """One file, or the files of one series. The values are rescaled, and MONOCHROME1 is inverted."""
    with reading(source):
        frames, remarks = read_frames(paths, source)
        frames, gap_mm, world = _in_space(frames, source)
        first, data = frames[0], read_values(frames, invert=True)
        spacing = _pixel_spacing(first, remarks)
        if first.header.get("PhotometricInterpretation") == "MONOCHROME1":
            remarks.append("It is MONOCHROME1, so its values were inverted: brighter is more attenuating.")
        facts = _technique(first)
        if len(frames) == 1:
            return Image(data[0], spacing, world, "DICOM", facts, tuple(remarks))
        return Image(data, (gap_mm, *spacing), world, "DICOM", facts, tuple(remarks))


def _technique(frame: Frame) -> dict[str, Any]:
    """A tomosynthesis volume keeps its technique in its acquisition sequence, and one of ours in its comments."""
    acquisitions = (
        replace(frame, header=each, groups=()) for each in frame.header.get("XRay3DAcquisitionSequence", ())
    )
    facts: dict[str, Any] = {
        name: value
        for source in (*acquisitions, frame)
        for name, keyword in FACTS.items()
        if (value := source.number(keyword)) is not None
    }
    if (model := frame.header.get("ManufacturerModelName")) and model != PRIVATE_CREATOR:
        facts["system"] = str(model)
    if intent := frame.header.get("PresentationIntentType"):
        facts["intent"] = str(intent).lower()
    return facts | read_note(frame.header.get("ImageComments"))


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


def _read(path: Path, **options: Any) -> Any:
    """A deflated file is inflated whole before its header can be read, so it has a limit of its own."""
    import pydicom

    with contextlib.suppress(pydicom.errors.InvalidDicomError):
        meta = pydicom.filereader.read_file_meta_info(path)
        if meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
            check_stream(path, _BEFORE_META + meta.FileMetaInformationGroupLength, ALWAYS_READ_BYTES, BARE_DEFLATE)
    return pydicom.dcmread(path, force=True, **options)


def read_frames(paths: Sequence[Path], source: Path) -> tuple[list[Frame], list[str]]:
    """In the order of their instance numbers, with remarks on what was skipped."""
    headers, remarks = {}, []
    for path in paths:
        with reading(path):
            header = _read(path, defer_size="1 MB")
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


def read_values(frames: Sequence[Frame], invert: bool) -> np.ndarray:
    """(frames, rows, columns). Whole numbers stay whole unless a rescale changes them."""
    planes, held, stored = [], None, np.zeros((0, 0, 0))
    for frame in frames:
        header = frame.header
        if held is not header:
            held, stored = header, _stored(frame.path, header).reshape(-1, header.Rows, header.Columns)
        plane, bits = stored[frame.index], header.get("BitsStored")
        if invert and header.PhotometricInterpretation == "MONOCHROME1":
            plane = plane.dtype.type(2**bits - 1) - plane if plane.dtype.kind == "u" else -1 - plane
        name = "Rescale" if frame.number("RealWorldValueSlope") is None else "RealWorldValue"
        slope, intercept = frame.number(f"{name}Slope") or 1.0, frame.number(f"{name}Intercept") or 0.0
        planes.append(plane if (slope, intercept) == (1, 0) else (plane * slope + intercept).astype(np.float32))
    return np.stack(planes)


def _stored(path: Path, header: Any) -> np.ndarray:
    from pydicom.pixels import pixel_array

    syntax = header.file_meta.get("TransferSyntaxUID")
    try:
        if syntax == _JPEG_EXTENDED and header.BitsStored > 8:
            return _twelve_bit_jpeg(path)
        data = pixel_array(path)
    except MemoryError:
        raise
    except Exception:
        how = syntax.name if syntax and syntax.name != syntax else "an unknown transfer syntax"
        raise InputError(
            f"The pixels of {path}, in {how}, cannot be decoded. Check that it is whole, or export it uncompressed."
        ) from None
    if header.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError(f"{path} is in colour. Export it with grey values.")
    return as_grey(path, data) if header.get("SamplesPerPixel", 1) > 1 else data


def _twelve_bit_jpeg(path: Path) -> np.ndarray:
    """GDCM decodes it, though pydicom does not ask it to."""
    import gdcm

    reader = gdcm.ImageReader()
    reader.SetFileName(str(path))
    reader.Read()
    return np.frombuffer(reader.GetImage().GetBuffer().encode("utf-8", "surrogateescape"), np.uint16)


def _pixel_spacing(frame: Frame, remarks: list[str]) -> tuple[float | None, ...]:
    """Pixel Spacing may be the detector's less a magnification. Further from it, it is a fault."""
    stated, imager = (frame.numbers(keyword, 2) for keyword in ("PixelSpacing", "ImagerPixelSpacing"))
    if imager is not None and (imager > 0).all():
        if stated is None:
            stated = imager
        elif not ((stated > 0.4 * imager) & (stated < 1.01 * imager)).all():
            remarks.append(f"Its Pixel Spacing, {stated[0]:g} mm, contradicts Imager Pixel Spacing, which was used.")
            stated = imager
    return (None, None) if stated is None or not (stated > 0).all() else tuple(stated.tolist())


def _in_space(frames: list[Frame], source: Path) -> tuple[list[Frame], float | None, World | None]:
    """The frames in order along their normal, the distance between them, and their world."""
    cosines = frames[0].numbers("ImageOrientationPatient", 6)
    found = [place for frame in frames if (place := frame.numbers("ImagePositionPatient", 3)) is not None]
    if cosines is None or len(found) < len(frames) or (len(frames) > 1 and not np.ptp(found, axis=0).any()):
        return frames, abs(frames[0].number("SpacingBetweenSlices") or 0) or None, None
    axes = np.column_stack([np.cross(cosines[:3], cosines[3:]), cosines[3:], cosines[:3]])
    order = np.argsort(np.array(found) @ axes[:, 0], kind="stable")
    places = (np.array(found)[order] - found[order[0]]) @ axes
    gaps = np.diff(places[:, 0])
    if len(gaps) and not (gaps.min() > 0 and math.isclose(gaps.min(), gaps.max(), rel_tol=0.05, abs_tol=0.011)):
        raise InputError(
            f"The planes of {source} are {gaps.min():.4g} to {gaps.max():.4g} mm apart, so some are missing or stand "
            "twice. Export the whole series, once."
        )
    if np.abs(places[:, 1:]).max() > 0.05 + 1e-3 * places[-1, 0]:
        raise InputError(f"The planes of {source} are sheared, as by a tilted gantry. Resample them onto a plain grid.")
    return [frames[k] for k in order], float(gaps.mean()) if len(gaps) else None, World(found[order[0]], axes)


def read_patient(paths: Sequence[Path]) -> str | None:
    """What is equal for the files of one patient. It is for grouping them, and never to be stored."""
    for path in filter(is_dicom, paths):
        with reading(path):
            if found := _read(path, stop_before_pixels=True).get("PatientID"):
                return hashlib.sha256(str(found).encode()).hexdigest()
    return None
