"""Projections of beads by hand geometry in the patient's own coordinates, written as DICOM PS3.3 C.8.11.7 says.

Nothing of DeepVCT is used. The origin is on the detector, at the middle of its chest-wall edge.
"""

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from dicoms import write_dicom

LETTERS = {"L": (1, 0, 0), "R": (-1, 0, 0), "P": (0, 1, 0), "A": (0, -1, 0), "H": (0, 0, 1), "F": (0, 0, -1)}
PIXEL_MM, SIDES = 0.5, (200, 120)
ANTERIOR = np.array(LETTERS["A"], float)


def toward_the_right(degrees):
    return np.array([-np.sin(np.radians(degrees)), 0, np.cos(np.radians(degrees))])


def place(tube_deg, height, along, forward):
    return height * toward_the_right(tube_deg) + along * toward_the_right(tube_deg + 90) + forward * ANTERIOR


def views(beads, orientation, tube_deg, angles, distance=700, pivot=0, radius=1.5):
    """Counts, with rows and columns as Patient Orientation says. A positive angle is toward the patient's right."""
    wall = toward_the_right(tube_deg + 90)
    steps = []
    for letters in orientation[::-1]:
        wanted = np.sum([LETTERS[each] for each in letters], axis=0)
        line, size = (ANTERIOR, SIDES[1]) if wanted[1] else (wall, SIDES[0])
        steps.append((np.arange(size) - (size - 1) / 2)[:, None] * PIXEL_MM * line * np.sign(line @ wanted))
    pixels = steps[0][:, None] + steps[1] + ANTERIOR * SIDES[1] * PIXEL_MM / 2
    images = []
    for angle in angles:
        source = pivot * toward_the_right(tube_deg) + (distance - pivot) * toward_the_right(tube_deg + angle)
        rays = (pixels - source) / np.linalg.norm(pixels - source, axis=-1, keepdims=True)
        misses = [np.linalg.norm(np.cross(bead - source, rays), axis=-1) for bead in beads]
        images.append(10_000 * np.exp(-0.6 * np.sqrt(np.maximum(radius**2 - np.square(misses), 0)).sum(axis=0)))
    return np.random.default_rng(0).poisson(images).astype(np.uint16)


def item(**values):
    made = Dataset()
    for keyword, value in values.items():
        setattr(made, keyword, value)
    return [made]


def write_views(folder, images, orientation, angles, direction="CW", is_multiframe=False, **header):
    """``angles`` are written as they are given. A header's value of None leaves it out."""
    header = {"DistanceSourceToDetector": 700, "DistanceSourceToPatient": 675, "BodyPartThickness": 40} | header
    header |= {"PatientOrientation": orientation and list(orientation), "PresentationIntentType": "FOR PROCESSING"}
    header = {keyword: value for keyword, value in header.items() if value is not None}
    pixels = {
        "ImagerPixelSpacing": [PIXEL_MM] * 2,
        "PixelIntensityRelationship": "LIN",
        "PixelIntensityRelationshipSign": 1,
    }
    turns = [
        {"PositionerPrimaryAngle": round(float(angle), 4), "PositionerPrimaryAngleDirection": direction}
        for angle in angles
    ]
    if not is_multiframe:
        header["SOPClassUID"] = uid.DigitalMammographyXRayImageStorageForProcessing
        for k, (image, turn) in enumerate(zip(images, turns, strict=True)):
            write_dicom(folder / f"{k}.dcm", image, "MONOCHROME1", 14, InstanceNumber=k + 1, **header, **pixels, **turn)
        return folder
    distances = {keyword: header.pop(keyword) for keyword in list(header) if keyword.startswith("Distance")}
    header["SharedFunctionalGroupsSequence"] = item(FramePixelDataPropertiesSequence=item(**pixels))
    header["PerFrameFunctionalGroupsSequence"] = [
        item(PositionerPositionSequence=item(**turn), XRayGeometrySequence=item(**distances))[0] for turn in turns
    ]
    header["SOPClassUID"] = uid.BreastProjectionXRayImageStorageForProcessing
    return write_dicom(folder / "scan.dcm", images, "MONOCHROME1", 14, **header)
