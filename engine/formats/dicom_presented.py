"""Writing a mammogram For Presentation as DICOM."""

from pathlib import Path

import numpy as np
from pydicom import uid

from deepvct.engine.formats.dicom_out import Study, Technique, code, decimal, exposure_attributes, item, new_image, save

_ORIENTATIONS = {
    ("left", "CC"): ["A", "R"],
    ("right", "CC"): ["P", "L"],
    ("left", "MLO"): ["A", "FR"],
    ("right", "MLO"): ["P", "FL"],
    ("left", "ML"): ["A", "F"],
    ("right", "ML"): ["P", "F"],
}
"""The directions along a row and down a column, for an image that is hung as in a clinic."""


def write_mammogram(
    path: Path, pixels: np.ndarray, pixel_mm: float, study: Study, technique: Technique, series: int, look: str
) -> None:
    """Write (rows, columns) values of 12 bits, which are already hung. With several sources it is a synthetic one."""
    is_synthetic_2d = len(technique.sources_mm) > 1
    description = f"{study.side} {study.view}{' synthetic 2D' if is_synthetic_2d else ''}"
    file = new_image(study, uid.DigitalMammographyXRayImageStorageForPresentation, series, 1, description)
    del file.FrameOfReferenceUID, file.PositionReferenceIndicator  # Each view is compressed anew.
    source_mm = float(technique.sources_mm[:, 0].max())
    file.update(
        item(
            ImageType=["DERIVED", "PRIMARY", "", *(["GENERATED_2D"] if is_synthetic_2d else [])],
            PresentationIntentType="FOR PRESENTATION",
            PatientOrientation=_ORIENTATIONS[study.side, study.view],
            ImageLaterality=study.laterality,
            OrganExposed="BREAST",
            AnatomicRegionSequence=[code("76752008", "Breast")],
            PositionerType="MAMMOGRAPHIC",
            ViewPosition=study.view,
            DistanceSourceToDetector=decimal(source_mm),
            DistanceSourceToPatient=decimal(source_mm - technique.support_height_mm),
            **exposure_attributes(technique, 1),
            AcquisitionDeviceProcessingDescription=f"DeepVCT, {look} look",
            ImagerPixelSpacing=[decimal(pixel_mm)] * 2,
            PixelIntensityRelationship="LOG",
            PixelIntensityRelationshipSign=-1,
            PresentationLUTShape="IDENTITY",
            WindowCenter=2048,
            WindowWidth=4096,
        )
    )
    file.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 12, generate_instance_uid=False)
    save(file, path)
