"""Finding the settings of a scan that have no effect, given its other settings."""

from collections.abc import Iterator
from operator import attrgetter
from types import SimpleNamespace

from deepvct.engine.imaging.geometry import scanner_kind, source_positions
from deepvct.engine.imaging.spec import Arc, Exposure, Line, Physics, System, Tee
from deepvct.engine.spec import Unused

_SWITCHES = {
    "electronic_noise": ("system.detector.noise_electrons", 0),
    "swank_noise": ("system.detector.swank", 1),
    "partial_absorption": ("system.detector.efficiency", ...),
    "detector_blur": ("system.detector.mtf50_per_mm", ...),
    "focal_spot_blur": ("system.tube.focal_spot_mm", 0),
    "motion_blur": ("system.tube.motion_mm", 0),
    "lag": ("system.detector.lag", 0),
    "fixed_pattern_noise": ("system.detector.gain_error", 0),
    "saturation": ("system.detector.saturation_mgy", None),
    "quantisation": ("system.detector.bits", ...),
    "paddle_tilt": ("system.paddle_tilt_deg", 0),
    "patient_motion": ("exposure.patient_motion_mm", 0),
}
"""For each physics switch: the setting that gives the effect's size, and the value that turns it off, if one does."""


def unused_in_scan(system: System, exposure: Exposure, physics: Physics, one_view: bool = False) -> Iterator[Unused]:
    """Yield the settings without effect, by their trial keys. With ``one_view``, only the central view is simulated."""
    scanner, settings = scanner_kind(system), SimpleNamespace(system=system, exposure=exposure)
    for switch, (key, neutral_value) in _SWITCHES.items():
        if not getattr(physics, switch):
            yield Unused(key, f"physics.{switch} is off")
        # The read-out also rounds, so its switch acts even where its noise is 0.
        if attrgetter(key)(settings) == neutral_value and not (switch == "electronic_noise" and physics.quantisation):
            reason = f"{key} is {'not set' if neutral_value is None else neutral_value}"
            yield Unused(f"physics.{switch}", reason, may_be_set=True)
    if not physics.quantum_noise:
        yield Unused("system.detector.swank system.detector.gain_error", "physics.quantum_noise is off")
    if not physics.electronic_noise:
        yield Unused("system.detector.bits", "physics.electronic_noise is off")
        yield Unused("system.detector.ev_per_electron", "physics.electronic_noise is off", may_be_set=True)
    if not physics.scatter:
        yield Unused("system.grid.ratio", "physics.scatter is off")
    if exposure.mas or exposure.mgd_mgy:
        reason = f"exposure.{'mas' if exposure.mas else 'mgd_mgy'} fixes the exposure"
        yield Unused("system.aec.reference_mgy system.aec.doubling_mm", reason)
    # Automatic exposure control also reads the kVp table, for its reference breast.
    if exposure.kvp and (exposure.mas or exposure.mgd_mgy or system.is_ct or system.aec.doubling_mm):
        yield Unused("system.aec.kvp_by_thickness", "exposure.kvp fixes the voltage")
    if one_view or scanner == "mammography":
        yield Unused("system.tube.motion_mm system.detector.tilt_deg", "the image is taken from one place")
        yield Unused("physics.motion_blur", "the image is taken from one place", may_be_set=True)
    if one_view or (not system.is_ct and len(source_positions(system)) == 1):
        yield Unused("system.detector.lag", "there is one view")
        yield Unused("physics.lag", "there is one view", may_be_set=True)
    if one_view and isinstance(system.path, Arc | Line | Tee) and system.path.views % 2:
        keys = " ".join(f"system.path.{name}" for name in ("sweep_deg", "pivot_mm", "travel_mm", "stem_mm"))
        yield Unused(keys, "only the central view is simulated")
    if scanner == "CT":
        yield Unused("physics.motion_blur physics.pixel_aperture", "CT does not model it", may_be_set=True)
        yield Unused("physics.paddle_tilt physics.patient_motion", "CT does not model it", may_be_set=True)
        yield Unused("exposure.patient_motion_mm", "CT does not model it")
        yield Unused("reconstruction.slice_filter_mm reconstruction.mask_air", "CT does not use it")
    elif scanner == "tomosynthesis":
        yield Unused("reconstruction.edge_weight reconstruction.corrected", "only CT uses it")
    else:
        yield Unused("reconstruction", "a mammogram is not reconstructed")
