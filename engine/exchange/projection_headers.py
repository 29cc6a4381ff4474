"""What the DICOM headers of projections say of their geometry (PS3.3, C.8.11.7 and C.8.31)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepvct.engine.formats.dicom import technique
from deepvct.engine.formats.dicom_frames import Frame
from deepvct.engine.formats.volumes import World, gantry_world

_TOWARD = {"L": (1, 0, 0), "R": (-1, 0, 0), "P": (0, 1, 0), "A": (0, -1, 0), "H": (0, 0, 1), "F": (0, 0, -1)}
_TO_THE_RIGHT = {"CW": 1, "CC": -1, "CCW": -1}
_VIEW_ANGLES = {"MLO": 45, "ML": 90, "LM": -90, "LMO": -135, "SIO": -45, "ISO": 135, "FB": 180}
"""Where the tube stands for a left breast, in degrees from the vertical toward the patient's right."""
_VIEW_CODES = {
    "399368009": "MLO",
    "R-10226": "MLO",
    "399260004": "ML",
    "R-10224": "ML",
    "399352003": "LM",
    "R-10228": "LM",
}
_MAKERS = {
    "hologic": "hologic-dimensions",
    "lorad": "hologic-dimensions",
    "ge ": "ge-pristina",
    "siemens": "siemens-inspiration",
}
_RELATIVE_WITHIN_DEG = 15


@dataclass(frozen=True)
class Hanging:
    """How stored images are turned so that their first column is the chest wall and their rows run along our y."""

    is_transposed: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    def apply(self, images: np.ndarray) -> np.ndarray:
        images = images.mT if self.is_transposed else images
        return images[..., :: -1 if self.reverses_rows else 1, :: -1 if self.reverses_columns else 1]


@dataclass(frozen=True, eq=False)
class Headers:
    """Each field is None where the headers do not state it. Distances are those of the middle view."""

    angles_deg: np.ndarray | None = None
    """From the detector's normal, toward our +y once the images are hung."""
    forward_deg: np.ndarray | None = None
    """Toward the nipple."""
    states_direction: bool = False
    """Whether the sign of those angles follows from the headers, and is no guess."""
    hanging: Hanging | None = None
    world: World | None = None
    to_detector_mm: float | None = None
    to_patient_mm: float | None = None
    radii_mm: np.ndarray | None = None
    """From each source to the point about which its angle is measured."""
    detector_sweep_deg: float | None = None
    """How far the beam turns against the detector, which is less than the sweep where that tilts."""
    thickness_mm: float | None = None
    maker: str | None = None
    """The preset of the same maker."""
    magnification: float = 1.0
    has_moving_crop: bool = False


def read_headers(frames: Sequence[Frame]) -> Headers:
    def of_views(keyword: str) -> np.ndarray | None:
        values = np.array([frame.number(keyword) for frame in frames], float)
        return None if np.isnan(values).any() else values

    def varying(*keywords: str) -> np.ndarray | None:
        known = (_unwrapped(values) for keyword in keywords if (values := of_views(keyword)) is not None)
        return next((values for values in known if np.ptp(values) > 0), None)

    primary, beam = varying("PositionerPrimaryAngle"), varying("DetectorSecondaryAngle", "DetectorPrimaryAngle")
    angles = next(
        (
            candidate
            for candidate in (primary, varying("XRaySourceIsocenterPrimaryAngle"), beam)
            if candidate is not None
        ),
        None,
    )
    sense = _TO_THE_RIGHT.get(str(frames[0].get("PositionerPrimaryAngleDirection")).upper())
    normal = 0.0 if angles is None else _normal_deg(angles, beam)
    middle = 0 if angles is None else int(np.abs(angles - normal).argmin())
    gantry = normal if primary is not None else frames[0].number("PositionerPrimaryAngle") or 0
    hanging, world, turn, is_sure = _oriented(frames[0], gantry, sense)
    distances, radii = of_views("DistanceSourceToDetector"), of_views("DistanceSourceToIsocenter")
    if radii is None and distances is not None and np.ptp(distances) > 0.05:
        radii = distances
    forward, maker = varying("PositionerSecondaryAngle"), f"{frames[0].get('Manufacturer') or ''} ".lower()
    return Headers(
        angles_deg=None if angles is None else turn * (angles - normal),
        forward_deg=None if forward is None else -forward,
        states_direction=is_sure and primary is not None,
        hanging=hanging,
        world=world,
        to_detector_mm=frames[middle].number("DistanceSourceToDetector") or None,
        to_patient_mm=frames[middle].number("DistanceSourceToPatient") or None,
        radii_mm=radii if radii is not None and (radii > 0).all() else None,
        detector_sweep_deg=None if beam is None or beam is angles else float(np.ptp(beam)),
        thickness_mm=technique(frames[middle]).get("thickness_mm") or None,
        maker=next((preset for name, preset in _MAKERS.items() if maker.startswith(name)), None),
        magnification=frames[middle].number("EstimatedRadiographicMagnificationFactor") or 1.0,
        has_moving_crop=len({str(frame.numbers("FieldOfViewOrigin", 2)) for frame in frames}) > 1,
    )


def _unwrapped(angles: np.ndarray) -> np.ndarray:
    """352.5 beside 7.5 is -7.5."""
    mean = np.degrees(np.angle(np.exp(1j * np.radians(angles)).sum()))
    return mean + (angles - mean + 180) % 360 - 180


def _normal_deg(angles: np.ndarray, beam: np.ndarray | None) -> float:
    """The angle at which the tube faces the detector: where the beam's own angle is 0, or else the sweep's middle."""
    if beam is not None and beam.min() <= 0 <= beam.max():
        order = np.argsort(beam)
        return float(np.interp(0, beam[order], angles[order]))
    return float(angles.min() + angles.max()) / 2


def _oriented(frame: Frame, gantry_deg: float, sense: int | None) -> tuple[Hanging | None, World | None, int, bool]:
    """Return the hanging, the world, the sign that turns the headers' angles toward +y, and whether it is stated."""
    letters = [str(direction).upper() for direction in frame.get("PatientOrientation") or ()]
    if len(letters) != 2 or not all(direction and set(direction) <= set(_TOWARD) for direction in letters):
        return None, None, 1, False
    across, down = (np.sum([_TOWARD[letter] for letter in direction], axis=0) for direction in letters)
    is_transposed = letters[1][0] in "AP"
    if is_transposed == (letters[0][0] in "AP"):
        return None, None, 1, False
    outward, along = (down, across) if is_transposed else (across, down)
    usual, is_sure = _usual_angle(frame), sense is not None
    sense = sense or (-1 if usual * gantry_deg < 0 else 1)
    # Some writers give the angles from the middle of the sweep, whichever way the gantry stands.
    tube_deg = usual if abs(gantry_deg) < _RELATIVE_WITHIN_DEG and usual else _tidied(sense * gantry_deg)
    if abs(gantry_world(tube_deg).axes[:, 1] @ along) < 0.3:
        tube_deg, is_sure = float(np.degrees(np.arctan2(along[2], along[0])) + 90) % 180 - 90, False
    world = gantry_world(tube_deg)
    return Hanging(is_transposed, bool(world.axes[:, 1] @ along < 0), bool(outward[1] > 0)), world, -sense, is_sure


def _usual_angle(frame: Frame) -> float:
    codes = [_VIEW_CODES.get(code_item.get("CodeValue")) for code_item in frame.header.get("ViewCodeSequence") or ()]
    view = next(filter(None, codes), str(frame.get("ViewPosition")).upper())
    return _VIEW_ANGLES.get(view, 0) * {"L": 1, "R": -1}.get(frame.view[0], 0)


def _tidied(angle_deg: float) -> float:
    """A sweep that misses the vertical by a degree does not make the volume oblique."""
    nearest = 90 * round(angle_deg / 90)
    return nearest if abs(angle_deg - nearest) < 2 else round(angle_deg)
