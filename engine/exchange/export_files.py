"""Writing one exported case, in each format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.exchange.projections import Geometry
from deepvct.engine.formats.volumes import OUR_WORLD, World, write_volume
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import ProjectionGeometry
from deepvct.engine.imaging.spec import System
from deepvct.engine.imaging.technique import choose_tube
from deepvct.engine.volume import Grid, Volume

if TYPE_CHECKING:
    from deepvct.engine.formats.dicom_out import Technique

_ENDINGS = {"nifti": ".nii.gz", "nnunet": ".nii.gz", "tiff": ".tif", "dicom": ".dcm"}


@dataclass(frozen=True, eq=False)
class ExportedCase:
    """One case in one arm, or one of its items."""

    name: str
    volumes: Mapping[str, Volume]
    """By their folders, such as "images" and "masks"."""
    world: World
    note: str = ""
    """The image's technique, for its header."""
    is_test: bool = True
    scan: tuple[Projections, Geometry, Mapping[str, Any]] | None = None
    """With its exposure."""
    key: str = ""
    """What its DICOM identifiers derive from."""
    patient: tuple[str, str] = ("", "")
    """A name, and a key that no other cohort's patient has."""
    view: str = "CC"
    is_synthetic: bool = True
    side: str = "left"


def write_case(case: ExportedCase, format: str, folder: Path) -> None:
    paths = {name: folder / name / f"{case.name}{_ENDINGS[format]}" for name in case.volumes}
    if format == "dicom":
        _write_dicom(case, paths, folder / "projections" / ("" if case.name == "scan" else case.name))
        return
    if format == "nnunet":
        part = "Ts" if case.is_test else "Tr"
        paths = {"images": folder / f"images{part}" / f"{case.name}_0000.nii.gz"}
        paths["masks"] = folder / f"labels{part}" / f"{case.name}.nii.gz"
    for name in paths.keys() & case.volumes.keys():
        data, grid = case.volumes[name].data, case.volumes[name].grid
        data = data.astype(np.float32) if data.dtype in (np.float16, np.int8) else data
        write_volume(paths[name], Volume(data, grid), case.world, "" if name in ("masks", "outlines") else case.note)
    if case.scan and format != "nnunet":
        for name, images in (("projections", case.scan[0].counts), ("flat-fields", case.scan[0].flat)):
            write_volume(folder / name / f"{case.name}{_ENDINGS[format]}", on_detector(images, case.scan[0]), OUR_WORLD)


def on_detector(images: np.ndarray, projections: Projections) -> Volume:
    """Return (views, rows, columns) images as a volume with the detector's pixels."""
    return Volume(images, Grid(images.shape, (1, projections.views.pixel_mm, projections.views.pixel_mm), (0, 0, 0)))


def _write_dicom(case: ExportedCase, paths: Mapping[str, Path], projections: Path) -> None:
    from deepvct.engine.formats import dicom_out

    study = dicom_out.Study(case.key, *case.patient, case.view, case.is_synthetic, case.side)
    if case.scan and case.scan[1].system.is_ct:
        raise InputError("Our DICOM files are of mammography and tomosynthesis. Export a CT scan as nifti or tiff.")
    if case.scan:
        projected, geometry, exposure = case.scan
        transmissions, views = _centred(projected)
        technique = technique_for(exposure, geometry.system, geometry.box.size_mm[0], views)
        private = replace(geometry, views=views).plain(rows_reversed=True)
        dicom_out.write_projections(projections, transmissions, study, technique, private)
    if "images" in case.volumes:
        count = len(case.scan[0].views) if case.scan else 0
        planes = dicom_out.write_planes(paths["images"], case.volumes["images"], study, case.world, case.note, count)
    for name in case.volumes.keys() & {"masks", "outlines"}:
        dicom_out.write_segmentation(paths[name], case.volumes[name].data, planes, study, name == "outlines")


def technique_for(
    exposure: Mapping[str, Any], system: System, thickness_mm: float, views: ProjectionGeometry
) -> "Technique":
    """Return what DICOM states of a scan, from its `Record` as plain data."""
    from deepvct.engine.formats.dicom_out import Technique

    return Technique(
        **{name: exposure[name] for name in ("kvp", "mas", "hvl_mm_al", "air_kerma_mgy", "mgd_mgy")},
        **choose_tube(system, thickness_mm).model_dump(include={"anode", "filter", "filter_mm"}),
        thickness_mm=thickness_mm,
        support_height_mm=system.support_height_mm,
        pivot_mm=getattr(system.path, "pivot_mm", 0.0),
        pixel_mm=views.pixel_mm,
        sources_mm=views.source,
        tilts_deg=np.degrees(np.arctan2(-views.row_step[:, 0], views.row_step[:, 1])),
    )


def _centred(projected: Projections) -> tuple[list[np.ndarray], ProjectionGeometry]:
    """Return each view over its flat field, with air added until it is centred on the chest wall, as readers assume."""
    views, (rows, columns) = projected.views, projected.views.shape
    above, inner = (
        float(-views.corner[0] @ step[0]) / views.pixel_mm**2 for step in (views.row_step, views.column_step)
    )
    lead, beside = round(rows - 2 * above), max(round(-inner), 0)
    padding = ((max(lead, 0), max(-lead, 0)), (beside, 0))
    transmissions = (projected.unsaturated(view) / np.maximum(flat, 1e-30) for view, flat in enumerate(projected.flat))
    whole = views.cropped((-max(lead, 0), -beside), (rows + abs(lead), columns + beside))
    return [np.pad(image, padding, constant_values=1) for image in transmissions], whole
