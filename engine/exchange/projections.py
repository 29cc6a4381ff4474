"""Projections as files: those that `simulate` writes, and a lab's own."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.exchange.projection_headers import Hanging, Headers, read_headers
from deepvct.engine.formats import dicom_frames as dicom
from deepvct.engine.formats.files import read_json, write_json
from deepvct.engine.formats.images import files_of, read_image
from deepvct.engine.formats.notes import technique_note
from deepvct.engine.formats.volumes import World, shape_text, write_volume
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.spec import System, technique_of
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.registry import parse_plugin
from deepvct.engine.spec import parse
from deepvct.engine.volume import Grid, Volume

FORMAT = 2
"""In format 2 the rows may be stored in reverse, as they are in DICOM."""
_VECTORS = ("source", "corner", "row_step", "column_step")


@dataclass(frozen=True, eq=False)
class Geometry:
    """All that is needed to reconstruct projections, and to place the result in a world."""

    system: System
    views: ProjectionGeometry
    box: Grid
    world: World
    reconstruction: Reconstructor
    kvp: float | None = None
    has_scatter: bool = True
    """CT's corrections need these two."""
    saturation: float | None = None
    """As in `Projections`, for files that hold electrons."""

    def note(self, method: str | None = None) -> str:
        """The technique of a reconstruction of these projections, for its file's header."""
        return technique_note(
            technique_of(self.system, self.kvp, self.box.size_mm[0], method or self.reconstruction.method)
        )

    def plain(self, rows_reversed: bool = False) -> dict[str, Any]:
        return {
            **({"format": FORMAT, "rows_reversed": True} if rows_reversed else {"format": 1}),
            "system": self.system.model_dump(mode="json"),
            "views": {f"{name}_zyx_mm": getattr(self.views, name).tolist() for name in _VECTORS},
            "object": {"low_zyx_mm": self.box.low_mm.tolist(), "size_zyx_mm": self.box.size_mm.tolist()},
            "world": self.world.plain(),
            "reconstruction": self.reconstruction.model_dump(mode="json"),
            "beam": {"kvp": self.kvp, "has_scatter": self.has_scatter, "saturation": self.saturation},
        }

    @classmethod
    def from_plain(cls, data: Any, shape: tuple[int, ...], source: Path) -> "Geometry":
        """``shape`` is that of the projections."""
        try:
            if data["format"] > FORMAT:
                raise InputError(
                    f"{source} has format {data['format']}, but this version reads up to {FORMAT}. Update DeepVCT."
                )
            first, *others = (np.array(data["views"][f"{name}_zyx_mm"], float).reshape(-1, 3) for name in _VECTORS)
            views = ProjectionGeometry(first, others[0], others[1], others[2], (shape[1], shape[2]))
            box = Grid.from_corner((1, 1, 1), data["object"]["size_zyx_mm"], data["object"]["low_zyx_mm"])
            system, spec = parse(System, data["system"], str(source)), data["reconstruction"]
            world, spec = World.from_plain(data["world"]), parse_plugin(Reconstructor, spec)
            made = cls(system, views, box, world, spec, **data.get("beam", {}))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The geometry in {source} is damaged ({error!r}). Write the projections again.") from None
        if len(views) != shape[0]:
            raise InputError(f"{source} holds {shape[0]} views, but its geometry has {len(views)}. Copy all of them.")
        return made


@dataclass(frozen=True, eq=False)
class Stack:
    """Projections as they were stored, and what their files say of them."""

    values: np.ndarray
    pixel_mm: float | None
    geometry: Geometry | None = None
    flat: np.ndarray | None = None
    headers: Headers = field(default_factory=Headers)
    is_linear: bool = False
    """Whether the files say that their values follow the x-ray intensity."""
    remarks: tuple[str, ...] = ()


def write_projections(folder: Path, projections: Projections, geometry: Geometry) -> None:
    """The images are in main memory, in electrons."""
    views = projections.views
    grid = Grid((len(views), *views.shape), (1, views.pixel_mm, views.pixel_mm), (0, 0, 0))
    for name, images in (("counts", projections.counts), ("flat", projections.flat)):
        write_volume(folder / f"{name}.nii", Volume(images, grid))
    write_json(folder / "geometry.json", geometry.plain())


def read_stack(path: Path) -> Stack:
    path = path / "projections" if (path / "projections").is_dir() else path
    if (path / "geometry.json").is_file():
        counts = read_image(path / "counts.nii").planes
        flat = read_image(path / "flat.nii").planes if (path / "flat.nii").exists() else None
        geometry = Geometry.from_plain(read_json(path / "geometry.json"), counts.shape, path)
        return Stack(counts, geometry.views.pixel_mm, geometry, flat, Headers(hanging=Hanging()), True)
    if series := [file for file in files_of(path) if dicom.is_dicom(file)]:
        with dicom.reading(path):
            return _from_dicom(series, path)
    image = read_image(path)
    return Stack(image.planes, _square(image.spacing_mm[-2:], path), remarks=image.remarks)


def read_flat(flat: str | Path | float, shape: tuple[int, ...]) -> np.ndarray:
    """One number, one image, or an image for each view."""
    if not Path(str(flat)).exists():
        try:
            values = np.array(float(flat), np.float32)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise InputError(f"The flat field '{flat}' is neither a number nor a file. Check the path.") from None
    elif (values := read_stack(Path(str(flat))).values).shape not in (shape, (1, *shape[1:])):
        raise InputError(
            f"The flat field has {shape_text(values.shape)} values, but the projections {shape_text(shape)}. "
            "Give one image of their size, or one for each view."
        )
    if not np.nanmax(values) > 0:
        raise InputError(f"The flat field '{flat}' has no value above 0. Give the counts with no object in the beam.")
    return np.broadcast_to(values, shape)


def _from_dicom(paths: list[Path], source: Path) -> Stack:
    from deepvct.engine.formats.dicom_out import AIR_VALUE

    frames, remarks = dicom.read_frames(paths, source)
    if len({frame.view for frame in frames}) > 1:
        raise InputError(f"{source} holds the projections of several views or sides. Put each in a folder of its own.")
    first = frames[0]
    if first.get("PresentationIntentType") == "FOR PRESENTATION" or first.get("ImagePositionPatient"):
        raise InputError(
            f"{source} holds processed or reconstructed images, whose values do not follow the x-ray intensity. "
            "Export the For Processing projections."
        )
    if (
        first.get("PixelIntensityRelationship") not in ("LIN", None)
        or first.get("PixelIntensityRelationshipSign") == -1
    ):
        raise InputError(
            f"By their Pixel Intensity Relationship, the values in {source} do not rise in proportion to the x-ray "
            "intensity. Export linear For Processing projections, or save their line integrals as TIFF."
        )
    values = dicom.read_values(frames, invert=False)[0]
    if stored_geometry := first.own_geometry:
        geometry, flat = Geometry.from_plain(stored_geometry, values.shape, source), np.float32(AIR_VALUE)
        headers = Headers(hanging=Hanging(reverses_rows=bool(stored_geometry.get("rows_reversed"))))
        return Stack(
            values,
            geometry.views.pixel_mm,
            geometry,
            np.broadcast_to(flat, values.shape),
            headers,
            True,
            tuple(remarks),
        )
    spacing = next(
        (
            pixel_spacing
            for name in ("ImagerPixelSpacing", "PixelSpacing")
            if (pixel_spacing := first.numbers(name, 2)) is not None
        ),
        [None],
    )
    is_linear = first.get("PixelIntensityRelationship") == "LIN"
    return Stack(values, _square(spacing, source), None, None, read_headers(frames), is_linear, tuple(remarks))


def _square(spacing: Any, source: Path) -> float | None:
    if spacing[0] and not np.isclose(spacing[0], spacing[-1], rtol=1e-3):
        raise InputError(f"The pixels of {source} are not square, as a detector's are. Give the views as its planes.")
    return spacing[0] and float(spacing[0])
