"""Writing DICOM: For Processing projections, Breast Tomosynthesis images and segmentations."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from deepvct import __version__
from deepvct.engine.formats.dicom_frames import PRIVATE_CREATOR, PRIVATE_ELEMENT, PRIVATE_GROUP
from deepvct.engine.formats.files import replacing
from deepvct.engine.formats.volumes import World, patient_world, toward, tube_angle_deg
from deepvct.engine.volume import Volume

AIR_VALUE = 40_000
"""The pixel value of a projection where the beam is unattenuated. It leaves headroom for noise."""
_ELEMENTS = {"W": "TUNGSTEN", "Mo": "MOLYBDENUM", "Rh": "RHODIUM", "Al": "ALUMINUM", "Ag": "SILVER", "Cu": "COPPER"}
_VIEWS = {
    "CC": ("399162004", "cranio-caudal"),
    "ML": ("399260004", "medio-lateral"),
    "MLO": ("399368009", "medio-lateral oblique"),
}
_MAKER = {
    "Manufacturer": "DeepVCT",
    "ManufacturerModelName": "DeepVCT",
    "DeviceSerialNumber": "0",
    "SoftwareVersions": __version__,
}
_UNKNOWN = ("PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber", "PositionReferenceIndicator")


@dataclass(frozen=True)
class Study:
    """The DICOM study of one case in one arm."""

    key: str
    """The text from which the study's UIDs are derived."""
    patient: str
    patient_key: str
    view: str
    is_synthetic: bool = True
    side: str = "left"
    time: datetime | None = None
    """When it began, if its files are written over a long time."""

    @property
    def laterality(self) -> str:
        return self.side[0].upper()

    def uid(self, *parts: object) -> str:
        """Return a UID that depends only on the study's key and on ``parts``."""
        return uid.generate_uid(entropy_srcs=[self.key, *map(repr, parts)])


@dataclass(frozen=True)
class Technique:
    kvp: float
    mas: float
    hvl_mm_al: float
    air_kerma_mgy: float
    mgd_mgy: float | None
    thickness_mm: float
    anode: str
    filter: str
    filter_mm: float
    support_height_mm: float
    pivot_mm: float
    pixel_mm: float
    sources_mm: np.ndarray
    """The (views, 3) source positions as (z, y, x), from the middle of the detector's chest-wall edge."""
    tilts_deg: np.ndarray
    """The (views,) angles by which the detector is tilted toward the source."""


def write_projections(
    folder: Path,
    transmissions: Sequence[np.ndarray],
    study: Study,
    technique: Technique,
    private_metadata: Mapping[str, Any],
) -> None:
    """Write each view into ``folder`` as a For Processing mammogram, named view-001.dcm and so on.

    ``transmissions`` holds each view divided by its flat field, as (rows, columns). The rows are reversed, which is how
    a left breast is usually hung. ``private_metadata`` holds what no standard attribute does, such as the
    reconstruction settings.
    """
    t, count, world = technique, len(transmissions), patient_world(study.view, study.side)
    for number, (image, source, tilt_deg) in enumerate(zip(transmissions, t.sources_mm, t.tilts_deg, strict=True), 1):
        file = new_image(study, uid.DigitalMammographyXRayImageStorageForProcessing, 1, number, "projections")
        file.update(
            item(
                ImageType=["DERIVED", "PRIMARY", ""],
                PresentationIntentType="FOR PROCESSING",
                PatientOrientation=["A", toward(-world.axes[:, 1]).replace("I", "F")],
                ImageLaterality=study.laterality,
                OrganExposed="BREAST",
                AnatomicRegionSequence=[code("76752008", "Breast")],
                PositionerType="MAMMOGRAPHIC",
                ViewPosition=study.view,
                **_position(source, tilt_deg, technique, tube_angle_deg(study.view, study.side)),
                **exposure_attributes(t, count),
                ImagerPixelSpacing=[decimal(t.pixel_mm)] * 2,
                PixelIntensityRelationship="LIN",
                PixelIntensityRelationshipSign=1,
                PresentationLUTShape="INVERSE",
            )
        )
        file.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True).add_new(
            PRIVATE_ELEMENT, "UT", json.dumps(private_metadata)
        )
        pixels = np.rint(np.clip(AIR_VALUE * image[::-1], 1, 65535)).astype(np.uint16)
        file.set_pixel_data(pixels, "MONOCHROME1", 16, generate_instance_uid=False)
        save(file, folder / f"view-{number:03}.dcm")


def exposure_attributes(technique: Technique, count: int) -> dict[str, Any]:
    """Return what an image states of its exposure, where it is one of ``count`` that share the scan's."""
    t = technique
    return dict(
        BodyPartThickness=decimal(t.thickness_mm),
        KVP=decimal(t.kvp),
        Exposure=max(1, round(t.mas / count)),
        ExposureInuAs=max(1, round(1000 * t.mas / count)),
        AnodeTargetMaterial=_ELEMENTS[t.anode],
        FilterMaterial=_ELEMENTS.get(t.filter, t.filter.upper()),
        FilterThicknessMinimum=decimal(t.filter_mm),
        FilterThicknessMaximum=decimal(t.filter_mm),
        HalfValueLayer=decimal(t.hvl_mm_al),
        EntranceDoseInmGy=decimal(t.air_kerma_mgy / count),
        **({"OrganDose": decimal(t.mgd_mgy / 100 / count)} if t.mgd_mgy else {}),  # In dGy.
        DetectorType="",
        RescaleIntercept=0,
        RescaleSlope=1,
        RescaleType="US",
    )


def _position(source: np.ndarray, tilt_deg: float, technique: Technique, tube_deg: float) -> dict[str, Any]:
    """Return one view's angles and distances (PS3.3, C.8.11.7). Our +y is counterclockwise as the patient sees it."""
    up, along, forward = source - (technique.pivot_mm, 0, 0)
    radius_mm, distance_mm = float(np.linalg.norm((up, along, forward))), float(np.linalg.norm(source))
    return {
        "PositionerPrimaryAngle": decimal(np.degrees(np.arctan2(along, up)) - tube_deg),
        "PositionerPrimaryAngleDirection": "CC",
        "PositionerSecondaryAngle": decimal(-np.degrees(np.arcsin(forward / radius_mm))),
        "DetectorSecondaryAngle": decimal(np.degrees(np.arctan2(along, source[0])) - tilt_deg),
        "DistanceSourceToDetector": decimal(distance_mm),
        "DistanceSourceToPatient": decimal(distance_mm * (1 - technique.support_height_mm / source[0])),
        "DistanceSourceToIsocenter": radius_mm,
    }


def write_planes(
    path: Path, volume: Volume, study: Study, world: World, note: str = "", views: int = 0, series: int | None = None
) -> Dataset:
    """Write a volume as a Breast Tomosynthesis image, and return its dataset for `write_segmentation`.

    Pixels are stored in 16 bits, with a Real World Value Mapping back to the volume's values. ``views`` is the number
    of the study's projections, which the file references as its source. With a ``series`` of its own, the volume holds
    grey values of 12 bits for presentation, which are stored as they are.
    """
    grid, low = volume.grid, 0.0 if series else float(volume.data.min())
    slope = 1.0 if series else (float(volume.data.max()) - low) / 65535 or 1.0
    image_type = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"]
    presentation = {"PixelPresentation": "MONOCHROME", "VolumetricProperties": "VOLUME"}
    presentation["VolumeBasedCalculationTechnique"] = "TOMOSYNTHESIS"
    mapping = item(LUTExplanation="Reconstructed value", LUTLabel="VALUE", RealWorldValueSlope=slope)
    mapping.RealWorldValueIntercept = low
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", 65535)
    mapping.MeasurementUnitsCodeSequence = [
        code(*(("/mm", "/mm") if study.is_synthetic and not series else ("1", "no units")), "UCUM")
    ]
    pixels = np.ascontiguousarray(volume.data if series else np.rint((volume.data - low) / slope), np.uint16)
    window = np.array([0, 4095]) if series else np.percentile(pixels[len(pixels) // 2], [30, 99.5])
    derivation = ("113072", "Multiplanar reformatting") if views else ("113085", "Spatial resampling")
    purpose = code("121322", "Source image for image processing operation", "DCM")
    shared = {
        "PixelMeasuresSequence": item(
            PixelSpacing=[decimal(step) for step in grid.spacing_mm[1:]],
            SliceThickness=decimal(grid.spacing_mm[0]),
            SpacingBetweenSlices=decimal(grid.spacing_mm[0]),
        ),
        "PlaneOrientationSequence": item(ImageOrientationPatient=[*map(decimal, world.axes[:, [2, 1]].T.ravel())]),
        "FrameAnatomySequence": item(
            FrameLaterality=study.laterality, AnatomicRegionSequence=[code("76752008", "Breast")]
        ),
        "PixelValueTransformationSequence": item(RescaleIntercept=0, RescaleSlope=1, RescaleType="US"),
        "FrameVOILUTSequence": item(WindowCenter=round(window.mean()), WindowWidth=round(np.ptp(window)) + 1),
        "RealWorldValueMappingSequence": mapping,
        "DerivationImageSequence": item(
            DerivationCodeSequence=[code(*derivation, "DCM")],
            SourceImageSequence=[_reference(study, k, PurposeOfReferenceCodeSequence=[purpose]) for k in range(views)],
        ),
    }
    positions = (world.from_point(np.array([z, *grid.origin_mm[1:]])).origin for z in grid.centres_mm(0))
    file = new_image(study, uid.BreastTomosynthesisImageStorage, series or 2, 1, "planes")
    if series:
        file.FrameOfReferenceUID = study.uid("frame", series)  # Each view is compressed anew.
    file.update(
        item(ImageType=image_type, ContentQualification="RESEARCH", PresentationLUTShape="IDENTITY", **presentation)
    )
    if views:
        sources = [_reference(study, k) for k in range(views)]
        file.ReferencedSeriesSequence = [item(SeriesInstanceUID=study.uid(1), ReferencedInstanceSequence=sources)]
    file.SharedFunctionalGroupsSequence = [item(**{name: [group] for name, group in shared.items()})]
    file.PerFrameFunctionalGroupsSequence = [
        item(
            FrameContentSequence=[item(StackID="1", InStackPositionNumber=number)],
            PlanePositionSequence=[item(ImagePositionPatient=[*map(decimal, position)])],
            XRay3DFrameTypeSequence=[item(FrameType=image_type, **presentation)],
        )
        for number, position in enumerate(positions, 1)
    ]
    file.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    file.NumberOfFrames = len(pixels)
    file.ImageComments = f"{file.ImageComments}. {note}".removesuffix(". ")
    save(file, path)
    return file


def write_segmentation(path: Path, mask: np.ndarray, planes: Dataset, study: Study, is_outline: bool) -> None:
    """Write a (z, y, x) mask as a DICOM Segmentation on the frames of ``planes``.

    The segment is the whole breast if ``is_outline`` is set, and the dense tissue otherwise.
    """
    import highdicom
    from pydicom.sr.coding import Code

    property_type = Code("76752008", "SCT", "Breast") if is_outline else Code("DENSE", "99DEEPVCT", "Dense tissue")
    family = Code("113085", "DCM", "Spatial resampling")
    segment = highdicom.seg.SegmentDescription(
        1,
        "Breast" if is_outline else "Dense tissue",
        Code("85756007", "SCT", "Tissue"),
        property_type,
        "AUTOMATIC",
        highdicom.AlgorithmIdentificationSequence("DeepVCT truth", family, __version__),
    )
    with warnings.catch_warnings(action="ignore"):  # highdicom warns about any person name without a given name.
        file = highdicom.seg.Segmentation(
            [planes],
            mask.astype(np.uint8),
            "BINARY",
            [segment],
            study.uid("series", is_outline),
            4 if is_outline else 3,
            study.uid("segmentation", is_outline),
            1,
            "DeepVCT",
            "DeepVCT",
            __version__,
            "0",
            omit_empty_frames=False,
            series_description=f"{_origin(study)} {segment.SegmentLabel.lower()}",
        )
    save(file, path)


def new_image(study: Study, sop_class: uid.UID, series: int, number: int, description: str) -> Dataset:
    now, view = study.time or datetime.now(), code(*_VIEWS[study.view])
    view.ViewModifierCodeSequence = []
    file = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=study.uid(series, number),
        StudyInstanceUID=study.uid(),
        SeriesInstanceUID=study.uid(series),
        FrameOfReferenceUID=study.uid("frame"),
        PatientName=f"{_origin(study)}^{study.patient}",
        PatientID=f"DEEPVCT-{study.patient_key[:12]}",
        StudyID="1",
        StudyDate=f"{now:%Y%m%d}",
        StudyTime=f"{now:%H%M%S}",
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        StudyDescription=f"{_origin(study)} by DeepVCT, not for diagnosis",
        SeriesDescription=f"{_origin(study)} {description}",
        ImageComments="SYNTHETIC: simulated from a digital phantom" if study.is_synthetic else "Resampled for research",
        Modality="MG",
        SeriesNumber=series,
        InstanceNumber=number,
        BodyPartExamined="BREAST",
        ViewCodeSequence=[view],
        BreastImplantPresent="NO",
        BurnedInAnnotation="NO",
        LossyImageCompression="00",
        AcquisitionContextSequence=[],
        **_MAKER,
        **dict.fromkeys(_UNKNOWN, ""),
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return file


def _reference(study: Study, view: int, **attributes: Any) -> Dataset:
    sop_class = uid.DigitalMammographyXRayImageStorageForProcessing
    return item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=study.uid(1, view + 1), **attributes)


def _origin(study: Study) -> str:
    return "SYNTHETIC" if study.is_synthetic else "RESAMPLED"


def item(**values: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def code(value: str, meaning: str, scheme: str = "SCT") -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def decimal(value: float) -> str:
    return format_number_as_ds(float(f"{value + 0.0:.10g}"))


def save(file: Dataset, path: Path) -> None:
    with replacing(path) as partial:
        file.save_as(partial, enforce_file_format=True)
