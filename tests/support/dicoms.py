"""DICOM files written by pydicom alone, with a name and an identifier planted in them."""

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

PLANTED = ("Quenneville", "ZX9-481516")


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=12, syntax=None, **values):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.SOPClassUID, file.SeriesInstanceUID = uid.CTImageStorage, "1.2.3"
    file.PatientName, file.PatientID = f"{PLANTED[0]}^Ada", PLANTED[1]
    file.SeriesDescription = file.ImageComments = " ".join(PLANTED)
    file.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits)
    for keyword, value in values.items():
        setattr(file, keyword, value)
    if syntax:
        file.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, volume, spacing=(2.0, 0.5, 0.25), skip=None, axes=(1, 0, 0, 0, 1, 0), **values):
    """The files' names and instance numbers run against their positions."""
    for k, plane in enumerate(volume):
        if k != skip:
            write_dicom(
                folder / f"IM{len(volume) - k}",
                plane,
                InstanceNumber=len(volume) - k,
                ImagePositionPatient=(np.cross(axes[:3], axes[3:]) * spacing[0] * k + (10, 20, 30)).round(6).tolist(),
                ImageOrientationPatient=list(axes),
                PixelSpacing=list(spacing[1:]),
                **values,
            )
    return folder


def write_segmentation(path, sources, masks, names, kind="BINARY", **options):
    """By highdicom, from (planes, rows, columns, segments) on the files ``sources``, in their order."""
    import highdicom
    import pydicom
    from pydicom.sr.codedict import codes

    images = [pydicom.dcmread(each) for each in sources]
    for image in images:
        image.StudyInstanceUID, image.Modality = "1.2.5", "CT"
        for keyword in ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"):
            setattr(image, keyword, "")
        if "ImagePositionPatient" in image:
            image.FrameOfReferenceUID, image.SliceThickness = "1.2.6", image.get("SliceThickness", 2)
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    file = highdicom.seg.Segmentation(
        images, masks, kind, segments, "1.2.7", 1, uid.generate_uid(), 1, *"abcd", **options
    )
    file.save_as(path)
    return path
