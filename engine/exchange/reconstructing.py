"""Reconstructing somebody's projections. What had to be assumed is said."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.exchange.projection_geometry import Locator
from deepvct.engine.exchange.projection_headers import Hanging, Headers
from deepvct.engine.exchange.projections import Stack, read_flat, read_stack
from deepvct.engine.formats.files import require_new
from deepvct.engine.formats.volumes import check_ending, write_volume
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.spec import System, load_system
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.reconstruction.methods import reconstruct_regions
from deepvct.engine.runner.estimate import require_room, scan_bytes
from deepvct.engine.spec import parse
from deepvct.engine.trial.idle import check_scan_settings
from deepvct.engine.trial.keys import assign
from deepvct.engine.trial.spec import Arm

VALUES = ("auto", "counts", "line-integrals")
GEOMETRIES = ("headers", "system")
FOCUS = ("check", "choose", "ignore")
_LARGEST_INTEGRAL, _USUAL_INTEGRAL = 30, 4.0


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
    focus: str = "check",
) -> dict[str, Any]:
    """Reconstruct projections from files, and write the volume.

    Parameters
    ----------
    projections
        A folder of views, or one file with a stack of them.
    out
        A new file for the volume.
    system, geometry
        The scanner, and whether the files' own ``"headers"`` or the ``"system"`` decide where the two differ.
    settings
        Changes to the `Reconstruction`, which is otherwise that of `simulate`.
    thickness_mm
        The compressed breast's thickness, in place of the files' own.
    flat
        The counts with no object in the beam: a file, or a number.
    values
        ``"counts"``, ``"line-integrals"``, or ``"auto"`` to tell them by their size.
    spacing_mm
        The side of a pixel, in place of the files' own.
    device
        As for `run`.
    focus
        What to do where the images are not in focus with the stated geometry: ``"check"`` refuses them, ``"choose"``
        takes the reading that is in focus, and ``"ignore"`` does not look.

    Returns
    -------
    dict
        The volume's ``file``, its ``shape`` and ``spacing_mm`` in the order (z, y, x), the number of ``views``, the
        ``method``, the ``device`` and ``remarks``.
    """
    out, chosen = Path(out), choose_device(device)
    for name, given, known in (("values", values, VALUES), ("geometry", geometry, GEOMETRIES), ("focus", focus, FOCUS)):
        if given not in known:
            raise InputError(f"'{given}' is no choice of {name}. {suggest(given, known)}")
    if any(length_mm is not None and not 0 < length_mm <= 500 for length_mm in (thickness_mm, spacing_mm)):
        raise InputError("The thickness and the spacing must be above 0, and at most 500 mm. Change them.")
    check_ending(out)
    require_new(out)
    scanner = system if system is None or isinstance(system, System) else load_system(system)
    stack = read_stack(Path(projections))
    remarks = list(stack.remarks)
    counts, air, scale = _counts(stack, flat, values, remarks)
    if (layout := stack.geometry) and geometry == "headers":
        differs = scanner and scanner.model_dump(exclude={"name"}) != layout.system.model_dump(exclude={"name"})
        remarks += [
            f"The geometry that the files record, of '{layout.system.label}', was used, and not the system."
        ] * bool(differs)
        if thickness_mm or spacing_mm:
            raise InputError("The files record their exact geometry. To change it, add --geometry system.")
        hanging = stack.headers.hanging or Hanging()
        made = Projections(
            hanging.apply(counts), hanging.apply(air), layout.views, layout.has_scatter, layout.saturation
        )
    elif scanner and scanner.is_ct:
        raise InputError(
            "CT projections are reconstructed only with the geometry that simulate writes. Give its folder."
        )
    else:
        headers = stack.headers
        if geometry == "system":
            known_mm = layout.box.size_mm[0] if layout else headers.thickness_mm
            headers = Headers(hanging=headers.hanging, world=headers.world, thickness_mm=known_mm)
        locator = Locator(headers, scanner, spacing_mm or stack.pixel_mm, focus)
        made, layout = locator.locate(counts, air, thickness_mm)
        remarks += locator.remarks
    data = {"system": layout.system, "reconstruction": layout.reconstruction.model_dump()}
    asked = {f"reconstruction.{key}": value for key, value in (settings or {}).items()}
    for key, value in asked.items():
        assign(data, key, value)
    check_scan_settings(arm := parse(Arm, data), asked)
    spec = arm.reconstruction
    require_room(scan_bytes(layout.box, layout.views, spec.grid(layout.box), spec), 0, out)
    kvp = layout.kvp or 0
    (volume,) = reconstruct_regions(made, layout.box, layout.system, kvp, spec, [spec.grid(layout.box)], chosen)
    if scale != 1:
        volume.data[...] *= scale
    write_volume(out, volume, layout.world, layout.note(spec.method))
    about = {"file": str(out), "shape": list(volume.grid.shape), "spacing_mm": list(volume.grid.spacing_mm)}
    return about | {"views": len(counts), "method": spec.method, "device": chosen.name, "remarks": remarks}


def _counts(stack: Stack, flat: Any, values: str, remarks: list[str]) -> tuple[np.ndarray, np.ndarray, float]:
    """The counts, their flat field, and the factor by which their line integrals fall short of the files'."""
    given = stack.values
    air = stack.flat if flat is None else read_flat(flat, given.shape)
    if values == "auto" and air is None and not stack.is_linear:
        values = _kind_of_values(given)
        remarks.append(
            f"The values were taken as {values.replace('-', ' ')}, by their size. --values can say otherwise."
        )
    if values == "line-integrals":
        if flat is not None:
            raise InputError("Line integrals need no flat field. Leave out one or the other.")
        top = float(np.nanmax(given))
        scale = top / _USUAL_INTEGRAL if top > _LARGEST_INTEGRAL or (given.dtype.kind != "f" and top) else 1.0
        remarks += ["The line integrals are on a scale of their own, which the volume keeps."] * (scale != 1)
        return np.exp(given.astype(np.float32) / np.float32(-scale)), np.broadcast_to(np.float32(1), given.shape), scale
    if air is None:
        levels = np.array([_air_level(view) for view in given], np.float32)
        if _is_saturated(given[len(given) // 2]):
            raise InputError(
                f"The air in the projections is saturated, at {levels.max():.0f}, so it cannot stand in for a flat "
                "field. Give the true counts with --flat; or that number, for values that are all too low."
            )
        air = np.broadcast_to(levels[:, None, None], given.shape)
        remarks.append(
            f"There is no flat field, so each view's air, about {np.median(levels):.5g}, stands in. "
            "If no air is in view, the values are only relative. See --flat."
        )
    return given, air, 1.0


def _kind_of_values(views: np.ndarray) -> str:
    """Counts are large, and darker in the object. Line integrals are small, and brighter in it."""
    top, is_brighter = np.nanpercentile(views[:, ::4, ::4], 99.9), _object_is_brighter(views[len(views) // 2])
    is_small = views.dtype.kind == "f" and top < _LARGEST_INTEGRAL
    if is_small and top < 1.5:
        raise InputError(
            "The projections' values are under 1.5, so they may be line integrals or shares that passed. "
            "Say which: --values line-integrals, or --values counts --flat 1."
        )
    if is_brighter and not is_small:
        raise InputError(
            "The projections are brighter in the object than in the air, so they may be line integrals on a scale of "
            "their own. Say which: --values line-integrals, or --values counts."
        )
    if is_small and _object_is_brighter(np.nanmax(views[len(views) // 2]) * 1.001 - views[len(views) // 2]):
        raise InputError(
            "The projections' values are as small as line integrals, but darker in the object, as counts are. "
            "Say which: --values line-integrals, or --values counts."
        )
    return "line-integrals" if is_small else "counts"


def _is_saturated(view: np.ndarray) -> bool:
    """Whether much of a view has exactly its greatest value, though the rest is noisy."""
    view = view[::4].astype(np.float32)
    is_top = view == view.max()
    bends = np.diff(view, 2)[~(is_top[:, 2:] | is_top[:, 1:-1] | is_top[:, :-2]) & (view[:, 1:-1] > 0)]
    if is_top.mean() < 0.02 or len(bends) < 0.05 * view.size:
        return False
    # In noise most bends are the opposite of the one before. A smooth shadow's are not.
    return bool(np.median(np.abs(bends)) > 3 and np.mean(bends[1:] * bends[:-1] < 0) > 0.6)


def _air_level(view: np.ndarray) -> float:
    values = view[::2, ::2][np.isfinite(view[::2, ::2])]
    return float(np.median(values[values >= 0.8 * np.percentile(values, 98)]))


def _object_is_brighter(view: np.ndarray) -> bool:
    """Than the air, which lines most of the border. A collimator's blank frame is left out."""
    view = np.nan_to_num(view[:: 1 + len(view) // 512, :: 1 + view.shape[1] // 512].astype(np.float32))
    view = ndimage.median_filter(view, 3)
    if not view.any():
        return False
    whole, view = view.size, view[np.ix_(view.any(axis=1), view.any(axis=0))]
    if view.size < whole / 3 or np.mean(view == 0) > 0.05:
        return bool(view.max() > 0)
    inset = min(2, (min(view.shape) - 1) // 2)
    air = np.median(np.concatenate([view[inset], view[-1 - inset], view[:, inset], view[:, -1 - inset]]))
    return bool(view.max() - air > 3 * (air - view.min()) and view.max() > 1.3 * air)
