"""Reconstructing somebody's projections. What had to be assumed is said."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.exchange.projections import Geometry, Stack, read_flat, read_stack
from deepvct.engine.formats.files import require_new
from deepvct.engine.formats.volumes import OUR_WORLD, check_ending, shape_text, write_volume
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import source_positions, system_views, views_of
from deepvct.engine.imaging.spec import System, load_system
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.reconstruction.methods import reconstruct_regions
from deepvct.engine.reconstruction.spec import Reconstruction
from deepvct.engine.spec import parse
from deepvct.engine.trial.idle import check_scan_settings
from deepvct.engine.trial.plan import require_room, scan_bytes
from deepvct.engine.trial.spec import Arm

VALUES = ("auto", "counts", "line-integrals")
GEOMETRIES = ("headers", "system")
_LARGEST_INTEGRAL = 30
_SAME_ANGLE_DEG = 0.1


def reconstruct_files(
    projections: str | Path,
    out: str | Path,
    system: str | Path | System | None = None,
    settings: Mapping[str, Any] | None = None,
    thickness_mm: float | None = None,
    flat: str | Path | float | None = None,
    values: str = "auto",
    geometry: str = "headers",
    spacing_mm: float | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Reconstruct a folder or a stack of views, and write the volume. Returns its size, and ``remarks``.

    Parameters
    ----------
    system, geometry
        The scanner, and whether the files' own headers or it decide where the two differ.
    settings
        Changes to the `Reconstruction`, which is otherwise that of `simulate`.
    flat
        The counts with no object in the beam: a file, or a number.
    values
        ``"counts"``, ``"line-integrals"``, or ``"auto"`` to tell them by their size.
    spacing_mm
        The side of a pixel, in place of the files' own.
    """
    out, chosen = Path(out), choose_device(device)
    for name, given, known in (("values", values, VALUES), ("geometry", geometry, GEOMETRIES)):
        if given not in known:
            raise InputError(f"'{given}' is no choice of {name}. {suggest(given, known)}")
    if any(each is not None and not 0 < each <= 500 for each in (thickness_mm, spacing_mm)):
        raise InputError("The thickness and the spacing must be above 0, and at most 500 mm. Change them.")
    check_ending(out)
    require_new(out)
    scanner = system if system is None or isinstance(system, System) else load_system(system)
    stack = read_stack(Path(projections))
    remarks = list(stack.remarks)
    counts, air = _counts(stack, flat, values, remarks)
    if (layout := stack.geometry) and geometry == "headers":
        differs = scanner and scanner.model_dump(exclude={"name"}) != layout.system.model_dump(exclude={"name"})
        remarks += [
            f"The geometry that the files record, of '{layout.system.label}', was used, and not the system."
        ] * bool(differs)
        if thickness_mm or spacing_mm:
            raise InputError("The files record their exact geometry. To change it, add --geometry system.")
    elif scanner and scanner.is_ct:
        raise InputError(
            "CT projections are reconstructed only with the geometry that simulate writes. Give its folder."
        )
    else:
        pixel_mm = spacing_mm or stack.pixel_mm
        layout = _geometry(stack, _system(stack, scanner, geometry, pixel_mm, remarks), thickness_mm)
        lost = np.nan_to_num(counts[layout.views.central] / np.maximum(air[layout.views.central], 1e-30), nan=1) < 0.5
        if lost[:, -1].mean() > lost[:, 0].mean() + 0.2:
            counts, air = counts[..., ::-1], air[..., ::-1]
            remarks.append(
                "The breast touches the last column, so the views were mirrored to put the chest wall first."
            )
    spec = parse(Reconstruction, layout.reconstruction.model_dump() | dict(settings or {}), under="reconstruction")
    asked = [f"reconstruction.{key}" for key in settings or {}]
    check_scan_settings(Arm(system=layout.system, reconstruction=spec), asked)
    require_room(scan_bytes(layout.box, layout.views, spec.grid(layout.box), spec), 0, out)
    made, kvp = Projections(counts, air, layout.views, layout.has_scatter), layout.kvp or 0
    (volume,) = reconstruct_regions(made, layout.box, layout.system, kvp, spec, [spec.grid(layout.box)], chosen)
    write_volume(out, volume, layout.world, layout.note(spec.method))
    about = {"file": str(out), "shape": list(volume.grid.shape), "spacing_mm": list(volume.grid.spacing_mm)}
    return about | {"views": len(counts), "method": spec.method, "device": chosen.name, "remarks": remarks}


def _counts(stack: Stack, flat: Any, values: str, remarks: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The counts and their flat field."""
    given = stack.values
    air = stack.flat if flat is None else read_flat(flat, given.shape)
    if values == "auto" and air is None:
        top = np.nanpercentile(given[:, ::4, ::4], 99.9)
        values = "line-integrals" if given.dtype.kind == "f" and top < _LARGEST_INTEGRAL else "counts"
        if values == "line-integrals" and top < 1.5:
            raise InputError(
                "The projections' values are under 1.5, so they may be line integrals or shares that passed. "
                "Say which: --values line-integrals, or --values counts --flat 1."
            )
        remarks.append(
            f"The values were taken as {values.replace('-', ' ')}, by their size. --values can say otherwise."
        )
    if values == "line-integrals":
        if flat is not None:
            raise InputError("Line integrals need no flat field. Leave out one or the other.")
        return np.exp(-given.astype(np.float32)), np.broadcast_to(np.float32(1), given.shape)
    if air is None:
        levels = np.array([_air_level(view) for view in given], np.float32)
        air = np.broadcast_to(levels[:, None, None], given.shape)
        remarks.append(
            f"There is no flat field, so each view's air, about {np.median(levels):.5g}, stands in. See --flat."
        )
    return given, air


def _air_level(view: np.ndarray) -> float:
    values = view[::2, ::2][np.isfinite(view[::2, ::2])]
    return float(np.median(values[values >= 0.8 * np.percentile(values, 98)]))


def _system(stack: Stack, given: System | None, trusted: str, pixel_mm: float | None, remarks: list[str]) -> System:
    """The scanner, with a detector that is just the images."""
    (count, rows, columns), angles = stack.values.shape, stack.angles_deg if trusted == "headers" else None
    facts = stack.facts if stack.facts and trusted == "headers" else {}
    height, to_support = facts.get("source_to_detector_mm"), facts.get("source_to_support_mm")
    if given is None and (angles is None or not height or not to_support):
        raise InputError("The files do not state the views' angles and the source's distances. Name the --system.")
    base = given or System()
    data, sources, detector = base.model_dump(mode="json"), source_positions(base), base.detector
    if angles is not None:
        angles = np.radians(angles - (angles.min() + angles.max()) / 2)
        height, radius = height or base.source_height_mm, facts.get("source_to_pivot_mm")
        pivot = height - radius if radius else getattr(base.path, "pivot_mm", 0)
        stated = np.column_stack(
            [pivot + (height - pivot) * np.cos(angles), (height - pivot) * np.sin(angles), 0 * angles]
        )
        support = height - to_support if to_support else base.support_height_mm
        tolerance = height * np.radians(_SAME_ANGLE_DEG)
        if not (
            given
            and len(sources) == count
            and np.allclose(stated, sources, atol=tolerance)
            and abs(support - base.support_height_mm) < 1
        ):
            data |= {"path": {"kind": "list", "xyz_mm": stated[:, ::-1].tolist()}, "support_height_mm": support}
            remarks.append(
                f"The headers' geometry was used{f', which contradicts {given.name}' if given else ''}: "
                f"{count} views over "
                f"{np.degrees(np.ptp(angles)):.3g}°, from {height:g} mm above the detector, about a pivot "
                f"{'' if radius else 'assumed to be '}{pivot:g} mm above it."
            )
    elif len(sources) != count:
        raise InputError(
            f"There are {count} views, but '{base.name}' has {len(sources)}. Check the files and the system."
        )
    if pixel_mm is None:
        binning = round(detector.rows / rows)
        if given is None or not binning or (detector.rows // binning, detector.columns // binning) != (rows, columns):
            raise InputError(
                f"The views have {shape_text((rows, columns))} pixels of no stated size, and are not the system's "
                f"whole detector of {detector.rows} x {detector.columns}. Give the size with --spacing-mm."
            )
        pixel_mm = detector.pitch_mm * binning
    elif given and not np.isclose(pixel_mm, detector.pixel_mm, rtol=0.005):
        remarks.append(f"The pixels were taken as {pixel_mm:g} mm, though the system's are {detector.pixel_mm:g} mm.")
    if not given or abs(rows * pixel_mm - detector.rows * detector.pitch_mm) > 2 * pixel_mm:
        remarks.append("The views were taken to be centred on the source's path, and to begin at the chest wall.")
    data["detector"] |= {"rows": rows, "columns": columns, "pitch_mm": pixel_mm, "binning": 1}
    return parse(System, data, "The projections' geometry")


def _geometry(stack: Stack, system: System, thickness_mm: float | None) -> Geometry:
    """What is reconstructed is what the middle view sees at the support."""
    known = stack.geometry.box.size_mm[0] if stack.geometry else (stack.facts or {}).get("thickness_mm")
    if not (thickness_mm := thickness_mm or known):
        raise InputError("The files do not state the breast's thickness. Give it with --thickness-mm.")
    views = system_views(system)
    shrink = 1 - system.support_height_mm / views.source[views.central, 0]
    box = seated_grid((1, 1, 1), (thickness_mm, *(np.array(views.shape) * views.pixel_mm * shrink)))
    views_of(box, system)
    return Geometry(system, views, box, OUR_WORLD, Reconstruction(pixel_mm=views.pixel_mm))
