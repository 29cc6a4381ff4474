"""The geometry of a lab's projections: from their headers and a system, and held against the images' own focus."""

from dataclasses import dataclass, replace

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.exchange.projection_headers import Hanging, Headers
from deepvct.engine.exchange.projections import Geometry
from deepvct.engine.formats.volumes import OUR_WORLD, shape_text
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import source_positions, system_views, views_of
from deepvct.engine.imaging.spec import System, load_system
from deepvct.engine.phantoms.phantom import seated_grid
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.focus import Focus, focus_of_readings
from deepvct.engine.reconstruction.methods import resolves_depth
from deepvct.engine.spec import parse

_SAME_ANGLE_DEG = 0.1
_LEAST_AIR_GAP_MM, _USUAL_SUPPORT_MM = 3.0, (15.0, 27.0)
_SEARCHED_ABOVE_MM, _FOCUS_SLACK_MM = 70.0, 5.0
_CLEARLY_SHARPER, _MAGNIFIED = 2.0, 1.2
_OVERRULE = "--focus choose takes the reading that is in focus, and --focus ignore goes on as they are."


@dataclass(frozen=True)
class Slab:
    """One reading of where the breast lies above the detector."""

    support_mm: float
    thickness_mm: float
    reason: str


class Locator:
    """Works out where each view was taken from, and gathers ``remarks`` on what it had to assume.

    ``focus`` is ``"check"`` to refuse a geometry that the images contradict, ``"choose"`` to mend it, or ``"ignore"``.
    """

    def __init__(self, headers: Headers, system: System | None, pixel_mm: float | None, focus: str) -> None:
        self._headers, self._system, self._pixel_mm, self._focus = headers, system, pixel_mm, focus
        self._maker = load_system(headers.maker) if headers.maker else None
        self.remarks: list[str] = []

    def locate(self, counts: np.ndarray, air: np.ndarray, thickness_mm: float | None) -> tuple[Projections, Geometry]:
        """Return the images in our coordinate frame, ordered along the source's path, and their geometry."""
        if self._headers.has_moving_crop and self._focus != "ignore":
            raise InputError(
                "The Field of View Origin differs between the views, so each is another part of the detector. "
                "Pad them to one field. --focus ignore goes on as they are."
            )
        hanging = self._hanging(counts[len(counts) // 2], air[len(air) // 2])
        counts, air = hanging.apply(counts), hanging.apply(air)
        sources, order = self._sources(len(counts))
        if (order != np.arange(len(order))).any():
            counts, air = counts[order], air[order] if air.strides[0] else air
        system = self._scanner(sources[order], counts.shape[1:])
        if not (thickness_mm := thickness_mm or self._headers.thickness_mm):
            raise InputError("The files do not state the breast's thickness. Give it with --thickness-mm.")
        slabs, views = self._slabs(thickness_mm), system_views(system)
        slab = slabs[0]
        if self._focus != "ignore" and resolves_depth(views):
            top_mm = max(candidate.support_mm + candidate.thickness_mm for candidate in slabs) + _SEARCHED_ABOVE_MM
            focuses = focus_of_readings(Projections(counts, air, views), top_mm)
            if not (focuses[False, False].strength or focuses[False, True].strength):
                # The breast may lie on a magnification table that the headers do not mention.
                focuses = focus_of_readings(Projections(counts, air, views), max(top_mm, 0.6 * sources[:, 0].max()))
            is_reversed = self._is_reversed(focuses)
            slab = self._slab_in_focus(slabs, focuses[False, is_reversed])
            if is_reversed:
                system = _changed(system, path=_path(source_positions(system) * (1, -1, 1)))
        self.remarks.append(f"The breast was taken to begin {slab.support_mm:g} mm above the detector, {slab.reason}.")
        system = _changed(system, support_height_mm=slab.support_mm)
        views = system_views(system)
        # What is reconstructed is what the middle view sees at the support.
        shrink = 1 - slab.support_mm / views.source[views.central, 0]
        box = seated_grid((1, 1, 1), (slab.thickness_mm, *(np.array(views.shape) * views.pixel_mm * shrink)))
        views_of(box, system)
        geometry = Geometry(
            system, views, box, self._headers.world or OUR_WORLD, Reconstruction(pixel_mm=views.pixel_mm)
        )
        return Projections(counts, air, views), geometry

    def _hanging(self, counts: np.ndarray, air: np.ndarray) -> Hanging:
        """Return the orientation that the headers state, or else the one that puts the breast's edge first."""
        stated = self._headers.hanging
        counts, air = ((stated or Hanging()).apply(stack) for stack in (counts, air))
        edges = (np.s_[:, 0], np.s_[:, -1], np.s_[0], np.s_[-1])
        first, last, top, bottom = (np.mean((counts[at] != 0) & (counts[at] < 0.5 * air[at])) for at in edges)
        # A collimator shades an edge from end to end, which a breast does not.
        if stated and self._focus != "ignore" and first < 0.02 and 0.2 < last < 0.98:
            if self._focus == "check":
                raise InputError(
                    "By the headers' Patient Orientation the chest wall is at one edge of the images, but the breast "
                    f"touches the opposite one. {_OVERRULE}"
                )
            self.remarks.append("The breast touches the edge opposite the headers' chest wall, which was taken for it.")
            return replace(stated, reverses_columns=not stated.reverses_columns)
        if stated:
            return stated
        if max(first, last) + 0.2 < max(top, bottom) < 0.98 and abs(top - bottom) > 0.2:
            self.remarks.append("The breast touches the first or last row, so the views were turned to put it first.")
            return Hanging(True, False, bool(bottom > top))
        if is_mirrored := bool(last > first + 0.2 and (last < 0.98 or first < 0.2)):
            self.remarks.append("The breast touches the last column, so the views were mirrored to put it first.")
        return Hanging(reverses_columns=is_mirrored)

    def _sources(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """(views, 3) positions, and the order of the views along their path."""
        headers, given = self._headers, self._system
        if headers.angles_deg is None or not (headers.to_detector_mm or given):
            if given is None:
                raise InputError(
                    "The files do not state the views' angles and the source's distances. Name the --system."
                )
            if len(sources := source_positions(given)) != count:
                raise InputError(
                    f"There are {count} views, but '{given.name}' has {len(sources)}. Check the files and the system."
                )
            return sources, np.arange(count)
        base, angles = given or self._maker or System(), np.radians(headers.angles_deg)
        forward = 0 * angles if headers.forward_deg is None else np.radians(headers.forward_deg)
        height, middle = headers.to_detector_mm or base.source_height_mm, np.abs(angles).argmin()
        if headers.radii_mm is None:
            pivot = getattr(base.path, "pivot_mm", 0) if given or self._maker else 0
            radii = np.full(count, height - pivot)
        else:
            radii, pivot = headers.radii_mm, height - headers.radii_mm[middle]
        directions = [np.cos(angles) * np.cos(forward), np.sin(angles) * np.cos(forward), np.sin(forward)]
        sources = (pivot, 0, 0) + radii[:, None] * np.column_stack(directions)
        order = np.arange(count) if forward.any() else np.argsort(angles, kind="stable")
        known = source_positions(given) if given else np.zeros((0, 3))
        is_same = len(known) == count and np.allclose(sources[order], known, atol=height * np.radians(_SAME_ANGLE_DEG))
        if not is_same:
            self.remarks.append(
                f"The headers' geometry was used{f', which contradicts {given.name}' if given else ''}: {count} views "
                f"over {np.degrees(np.ptp(angles)):.3g}°, from {height:g} mm above the detector, about a pivot "
                f"{'assumed to be ' if headers.radii_mm is None else ''}{pivot:.4g} mm above it."
            )
        return sources, order

    def _scanner(self, sources: np.ndarray, shape: tuple[int, ...]) -> System:
        """With these sources, and a detector that is just the images."""
        given, pixel_mm, (rows, columns) = self._system, self._pixel_mm, shape
        base = given or System()
        detector = base.detector
        if pixel_mm is None:
            binning = round(detector.rows / rows)
            if given is None or not binning or (detector.rows // binning, detector.columns // binning) != shape:
                raise InputError(
                    f"The views have {shape_text(shape)} pixels of no stated size, and are not the system's whole "
                    f"detector of {detector.rows} x {detector.columns}. Give the size with --spacing-mm."
                )
            pixel_mm = detector.pitch_mm * binning
        elif given and not np.isclose(pixel_mm, detector.pixel_mm, rtol=0.005):
            self.remarks.append(
                f"The pixels were taken as {pixel_mm:g} mm, though the system's are {detector.pixel_mm:g} mm."
            )
        if not given or abs(rows * pixel_mm - detector.rows * detector.pitch_mm) > 2 * pixel_mm:
            self.remarks.append(
                "The views were taken to be centred on the source's path, and to begin at the chest wall."
            )
        changes = {"rows": rows, "columns": columns, "pitch_mm": pixel_mm, "binning": 1}
        if (beam_deg := self._headers.detector_sweep_deg) is not None:
            # Some writers give the detector's own turn, which is the smaller, in place of the beam's against it.
            sweep_deg = np.degrees(np.ptp(np.arctan2(sources[:, 1], sources[:, 0])))
            changes["tilt_deg"] = tilt_deg = round(float(np.clip(min(sweep_deg - beam_deg, beam_deg), 0, None)), 2)
            self.remarks += [f"By the headers the detector turns {tilt_deg:.2g}° over the scan."] * bool(tilt_deg)
        is_own_path = np.array_equal(sources, source_positions(base))
        return _changed(
            base, detector=detector.model_dump() | changes, **{} if is_own_path else {"path": _path(sources)}
        )

    def _slabs(self, thickness_mm: float) -> list[Slab]:
        """Each maker's meaning of Distance Source to Patient, the likeliest first."""
        headers, known = self._headers, self._system or self._maker
        slabs = [Slab(known.support_height_mm, thickness_mm, f"as in {known.name}")] if known else []
        if not (headers.to_detector_mm and headers.to_patient_mm):
            return slabs or [_anywhere_usual(thickness_mm)]
        gap = headers.to_detector_mm - headers.to_patient_mm
        as_standard = Slab(max(gap, 0), thickness_mm, "by Distance Source to Patient")
        if gap < _LEAST_AIR_GAP_MM and headers.magnification >= _MAGNIFIED:
            height_mm = headers.to_detector_mm * (1 - 1 / headers.magnification)
            reason = "by the headers' magnification"
            return [
                Slab(round(max(height_mm - part * thickness_mm, 0), 1), thickness_mm, reason) for part in (0.5, 0, 1)
            ]
        if gap < _LEAST_AIR_GAP_MM:
            # GE repeats the detector's distance there.
            return [*(slabs or [_anywhere_usual(thickness_mm)]), as_standard]
        top = "for Distance Source to Patient is that to its top, as Hologic writes it"
        as_hologic = Slab(gap - (headers.thickness_mm or thickness_mm), thickness_mm, top)
        readings = [as_standard, as_hologic] if as_hologic.support_mm >= 0 else [as_standard]
        usual_mm = known.support_height_mm if known else np.mean(_USUAL_SUPPORT_MM)
        # A magnification table is far from every usual height, and there only the maker tells.
        if abs(as_hologic.support_mm - usual_mm) < 8 < abs(gap - usual_mm) or (
            gap > 150 and "hologic" in str(headers.maker)
        ):
            readings.reverse()
        return readings + slabs

    def _is_reversed(self, focuses: dict[tuple[bool, bool], Focus]) -> bool:
        best = max(focuses, key=lambda reading: focuses[reading].strength)
        upright = max(focuses[False, False].strength, focuses[False, True].strength)
        if best[0] and focuses[best].strength > _CLEARLY_SHARPER * upright:
            raise InputError(
                "The views come into focus only if the tube swept along their other axis, away from what was taken for "
                "the chest wall. Mend their Patient Orientation, or turn them so that a column is the chest wall. "
                "--focus ignore goes on as they are."
            )
        is_reversed = focuses[False, True].strength > focuses[False, False].strength
        is_clear = focuses[False, True].strength > _CLEARLY_SHARPER * focuses[False, False].strength
        if is_clear and self._headers.states_direction and self._focus == "check":
            raise InputError(
                "The headers contradict the images, which come into focus only if the tube swept the other way. "
                f"Check Positioner Primary Angle Direction and Patient Orientation. {_OVERRULE}"
            )
        if not upright:
            self.remarks.append("Nothing in the views comes into focus, so their geometry could not be checked.")
        elif is_clear or (is_reversed and not self._headers.states_direction):
            self.remarks.append("The views are in focus with the sweep reversed, so it was.")
            return True
        return False

    def _slab_in_focus(self, slabs: list[Slab], focus: Focus) -> Slab:
        focus_fractions = [
            focus.within(candidate.support_mm - 1, candidate.support_mm + candidate.thickness_mm + 1)
            for candidate in slabs
        ]
        slab = next(
            candidate
            for candidate, share in zip(slabs, focus_fractions, strict=True)
            if share >= 0.75 * max(focus_fractions)
        )
        low, high = slab.support_mm, slab.support_mm + slab.thickness_mm
        if not focus.strength or focus.within(low - _FOCUS_SLACK_MM, high + _FOCUS_SLACK_MM):
            return slab
        if self._focus == "check":
            raise InputError(
                f"The geometry contradicts the images, which come into focus {focus.sharpest_mm:.0f} mm above the "
                f"detector. The breast should lie from {low:g} to {high:g} mm, {slab.reason}. Check the angles, the "
                f"distances, the pixel's size and the thickness. {_OVERRULE}"
            )
        support_mm = max(round(focus.sharpest_mm - slab.thickness_mm / 2), 0)
        return Slab(support_mm, slab.thickness_mm, "to be centred on the focus; its heights may be out of scale")


def _anywhere_usual(thickness_mm: float) -> Slab:
    low, high = _USUAL_SUPPORT_MM
    return Slab(
        low, thickness_mm + high - low, f"or up to {high - low:g} mm higher, for the files do not say. See --system"
    )


def _path(sources: np.ndarray) -> dict[str, object]:
    return {"kind": "list", "xyz_mm": sources[:, ::-1].tolist()}


def _changed(system: System, **changes: object) -> System:
    return parse(System, system.model_dump(mode="json") | changes, "The projections' geometry")
