"""The presets' image quality, as `deepvct quality` measures it, against that of real units."""

import numpy as np

from deepvct.engine.imaging.converter import absorbed_kev
from deepvct.engine.imaging.geometry import source_positions
from deepvct.engine.imaging.spec import Exposure, Physics, load_system
from deepvct.engine.imaging.technique import scan_beam
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import element
from deepvct.engine.quality.bead import measure_bead
from deepvct.engine.quality.cdmam import measure_cdmam
from deepvct.engine.quality.detector import bare_system, measure_detector, simulated_mtf
from deepvct.engine.quality.edge import frequency_at
from deepvct.engine.quality.measurements import EUREF_DIAMETERS_MM, EUREF_LIMITS_UM, Conditions, Setup
from deepvct.engine.quality.pmma import Block
from deepvct.engine.validation import references
from deepvct.engine.validation.checks import Check, Curve, Group, Plot
from deepvct.engine.validation.setups import changed


def real_detectors(device: Device) -> list[Check]:
    """Check Hologic's MTF and DQE, and report them without their calibration, and GE's."""
    group, flat, moving = (
        Group("MTF and DQE", references.OLGAR),
        load_system("hologic-2d"),
        load_system("hologic-dimensions"),
    )
    unfitted = changed(moving, detector={"mtf50_per_mm": flat.detector.mtf50_per_mm, "efficiency": 1})
    in_2d, in_3d, before, ge = (
        measure_detector(Setup(system), device).plain() for system in (flat, moving, unfitted, load_system("ge-2d"))
    )
    published, other = references.OLGAR_MTF_AT_NYQUIST, Group(group.name, references.GHETTI)
    return [
        group.within("hologic-2d, MTF at Nyquist", in_2d["mtf_nyquist"], published["2D"], 0.05),
        group.within("hologic-dimensions, MTF at Nyquist (calibrated)", in_3d["mtf_nyquist"], published["DBT"], 0.05),
        group.reported("The same with the converter of hologic-2d", before["mtf_nyquist"], published["DBT"]),
        group.within("hologic-2d, peak DQE (calibrated)", in_2d["dqe_peak"], references.OLGAR_PEAK_DQE, 0.1),
        group.reported("Peak DQE if every stopped photon counted", before["dqe_peak"], references.OLGAR_PEAK_DQE),
        other.reported("ge-2d, MTF at 2 /mm", np.interp(2, *ge["curves"]["mtf_x"]), references.GHETTI_MTF_AT_2),
        other.reported("ge-2d, peak DQE", ge["dqe_peak"], references.GHETTI_PEAK_DQE),
    ]


def lost_sharpness(device: Device) -> list[Check]:
    """Check the share of MTF50 along the tube's travel that is lost in the first view, and 40 mm above the support."""
    group, siemens = Group("Loss of MTF50", references.MACKENZIE), Setup(load_system("siemens-inspiration"))
    central, (per_mm, first) = frequency_at(*simulated_mtf(siemens, 0, device)), simulated_mtf(siemens, 0, device, 0)
    of_foil, of_steel = (
        100 * (1 - frequency_at(per_mm, mtf) / central) for mtf in (first, first * _steel_edge_mtf(siemens, per_mm))
    )
    published = references.MACKENZIE_FIRST_VIEW_LOSS
    checks = [
        group.within("siemens-inspiration, first view, with a steel edge", of_steel, published, 10, "%"),
        group.reported("The same with an ideal edge", of_foil, published, "%"),
    ]
    for name in ("hologic-dimensions", "siemens-inspiration", "ge-pristina"):
        system = load_system(name)
        low, high = (
            frequency_at(*simulated_mtf(Setup(system, conditions=Conditions(height_mm=mm)), 0, device))
            for mm in (0, 40)
        )
        title, loss = f"{name}, at 40 mm", 100 * (1 - high / low)
        if system.tube.motion_mm:
            checks.append(group.between(f"{title}, with a moving tube", loss, *references.MACKENZIE_MOVING_LOSS, "%"))
        else:
            checks.append(group.reported(f"{title}, with a still tube", loss, references.MACKENZIE_STILL_LOSS, "%"))
    return checks


def _steel_edge_mtf(setup: Setup, per_mm: np.ndarray) -> np.ndarray:
    """Return the blur that a thick edge of steel adds to its own image in the first view.

    A ray at an angle a that clips its corner by d crosses d / sin a of steel, so the line spread is an exponential.
    """
    system, kvp = bare_system(setup)
    beam, (height, aside, _) = scan_beam(system, kvp, 0), source_positions(system)[0]
    signal = beam.photons * absorbed_kev(beam.kev, system, Physics())
    lengths_mm = np.sin(np.arctan2(abs(aside), height)) / element("Fe").attenuation(beam.kev)
    return np.abs(1 / (1 + 2j * np.pi * np.outer(per_mm, lengths_mm)) @ signal) / signal.sum()


def contrast_detail(device: Device) -> list[Check]:
    """Check the CDMAM's thresholds on hologic-2d at its automatic dose, and that they rise as that is halved twice."""
    group, setup = Group("CDMAM", references.EUREF), Setup(load_system("hologic-2d"))
    automatic_mgy = Block.exposed(setup, 50, device).mgd_mgy
    exposures = (Exposure(), *(Exposure(mgd_mgy=automatic_mgy / divisor) for divisor in (2, 4)))
    curves = np.array([measure_cdmam(setup._replace(exposure=each), device).curves["cdmam"] for each in exposures])
    limits = EUREF_LIMITS_UM["acceptable"]
    checks = [
        group.between(f"hologic-2d at {automatic_mgy:.2f} mGy, {mm:g} mm", np.interp(mm, *curves[0]), None, limit, "µm")
        for mm, limit in zip(EUREF_DIAMETERS_MM, limits, strict=True)
    ]
    lines = [Curve.of(f"{automatic_mgy / 2**k:.2f} mGy", *curve) for k, curve in enumerate(curves)]
    lines.append(Curve.of("acceptable", EUREF_DIAMETERS_MM, limits, marks=True))
    plot = Plot("Diameter (mm)", "Threshold (µm of gold)", tuple(lines), log_y=True)
    rise = (curves[1:, 1] / curves[:-1, 1]).min()
    return [*checks, group.between("Least ratio of a threshold to that at twice the dose", rise, 1, None, plot=plot)]


def depth_spread(device: Device) -> list[Check]:
    """Report the FWHM in depth of a bead for a narrow and a wide sweep, and check that the wide sweep's is smaller."""
    group, checks, curves = Group("Depth spread of a bead", references.DEPTH_SPREAD), [], []
    for name, published in references.DEPTH_SPREAD_MM.items():
        measured = measure_bead(Setup(load_system(name)), device).plain()
        curves.append(Curve.of(name, *measured["curves"]["depth_spread"]))
        checks.append(group.reported(f"FWHM in FBP, {name}", measured["depth_fwhm_mm"], published, "mm"))
    plot = Plot("Height above the bead (mm)", "Share of the signal in focus", tuple(curves))
    ratio = checks[1].measured / checks[0].measured
    return [*checks, group.between("FWHM for 50° over that for 15°", ratio, None, 1, plot=plot)]
