"""Finding the settings of a scan that have no effect, given its other settings."""

from collections.abc import Iterator

from deepvct.engine.imaging.geometry import scanner_kind
from deepvct.engine.imaging.spec import Arc, Exposure, Line, Physics, System, Tee
from deepvct.engine.spec import Unused

_SWITCHES = {
    "electronic_noise": ("detector", "noise_electrons", 0),
    "swank_noise": ("detector", "swank", 1),
    "detector_blur": ("detector", "mtf50_per_mm", None),
    "focal_spot_blur": ("tube", "focal_spot_mm", 0),
    "motion_blur": ("tube", "motion_mm", 0),
}
"""For each physics switch: the component and setting that give the effect's size, and the value that turns it off."""


def unused_in_scan(system: System, exposure: Exposure, physics: Physics, one_view: bool = False) -> Iterator[Unused]:
    """Yield the settings without effect, by their trial keys. With ``one_view``, only the central view is simulated."""
    scanner = scanner_kind(system)
    for switch, (part, name, neutral_value) in _SWITCHES.items():
        if not getattr(physics, switch):
            yield Unused(f"system.{part}.{name}", f"physics.{switch} is off")
        if getattr(getattr(system, part), name) == neutral_value:
            yield Unused(f"physics.{switch}", f"system.{part}.{name} is {neutral_value}", may_be_set=True)
    if not physics.quantum_noise:
        yield Unused("system.detector.swank", "physics.quantum_noise is off")
    if not physics.electronic_noise:
        yield Unused("system.detector.ev_per_electron", "physics.electronic_noise is off", may_be_set=True)
    if not physics.scatter:
        yield Unused("system.grid.ratio", "physics.scatter is off")
    if exposure.mas or exposure.mgd_mgy:
        yield Unused("system.aec.reference_mgy", f"exposure.{'mas' if exposure.mas else 'mgd_mgy'} fixes the exposure")
    # Automatic exposure control also reads the kVp table, for its reference breast.
    if exposure.kvp and (exposure.mas or exposure.mgd_mgy or system.is_ct):
        yield Unused("system.aec.kvp_by_thickness", "exposure.kvp fixes the voltage")
    if one_view or scanner == "mammography":
        yield Unused("system.tube.motion_mm system.detector.tilt_deg", "the image is taken from one place")
        yield Unused("physics.motion_blur", "the image is taken from one place", may_be_set=True)
    if one_view and isinstance(system.path, Arc | Line | Tee) and system.path.views % 2:
        keys = " ".join(f"system.path.{name}" for name in ("sweep_deg", "pivot_mm", "travel_mm", "stem_mm"))
        yield Unused(keys, "only the central view is simulated")
    if scanner == "CT":
        yield Unused("physics.motion_blur physics.pixel_aperture", "CT does not model it", may_be_set=True)
        yield Unused("reconstruction.slice_filter_mm reconstruction.mask_air", "CT does not use it")
    elif scanner == "tomosynthesis":
        yield Unused("reconstruction.edge_weight reconstruction.corrected", "only CT uses it")
    else:
        yield Unused("reconstruction", "a mammogram is not reconstructed")
