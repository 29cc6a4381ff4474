"""Imaging one phantom file."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.exchange.projections import Geometry, write_projections
from deepvct.engine.formats.files import require_empty, write_json
from deepvct.engine.formats.images import Spacing, read_volume
from deepvct.engine.formats.volumes import write_volume
from deepvct.engine.imaging.detector import Projections
from deepvct.engine.imaging.geometry import views_of
from deepvct.engine.imaging.scan import scan
from deepvct.engine.imaging.spec import Exposure, Physics, System, load_system
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.phantoms.imported import Imported, import_phantom
from deepvct.engine.phantoms.label_tables import Label, load_labels
from deepvct.engine.phantoms.patients import Breast
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.reconstruction.built_in import Reconstruction
from deepvct.engine.reconstruction.methods import check_path, reconstruct_regions, resolves_depth
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.runner.estimate import cut_off, require_room, scan_bytes
from deepvct.engine.runner.stages import compile_once
from deepvct.engine.trial.idle import check_scan_settings
from deepvct.engine.trial.spec import Arm


def load_phantom(
    path: str | Path, labels: str | Path | Mapping[int, Label], spacing_mm: Spacing = None, breast: Breast | None = None
) -> Imported:
    """Read a label volume as a phantom, and seat it on the breast support.

    Parameters
    ----------
    path
        Any file or folder that `read_image` accepts.
    labels
        What each label is made of: ``"victre"``, a label table's file, or the table.
    spacing_mm
        As for `read_image`.
    breast
        ``"left"`` or ``"right"`` for a patient's scan of both, or ``"whole"`` to take all of it as it lies.

    Returns
    -------
    Imported
        The ``phantom``, where it lies in the file's ``world``, and ``remarks`` on how it was turned or cut.
    """
    table = labels if isinstance(labels, Mapping) else load_labels(labels)
    return import_phantom(*read_volume(Path(path), spacing_mm), table, str(path), breast)


def simulate(
    phantom: str | Path,
    labels: str | Path | Mapping[int, Label],
    system: str | Path | System,
    out: str | Path,
    exposure: Exposure = Exposure(),
    physics: Physics = Physics(),
    reconstruction: Reconstructor = Reconstruction(),
    seed: int = 0,
    device: str = "auto",
    listener: Listener = ignore,
    spacing_mm: Spacing = None,
    breast: Breast | None = None,
) -> dict[str, Any]:
    """Image a phantom file, and write its projections, reconstruction and exposure.

    Parameters
    ----------
    phantom, labels, spacing_mm, breast
        As for `load_phantom`.
    system
        A preset's name, a system file, or a `System`.
    out
        A new or empty folder.
    exposure, physics, reconstruction
        The settings, as in a trial. Unless ``reconstruction`` names its pixels, they are the detector's.
    seed
        Of the noise.
    device, listener
        As for `run`.

    Returns
    -------
    dict
        What exposure.json holds: ``kvp``, ``mas``, ``mgd_mgy``, ``thickness_mm``, the ``device``, ``remarks`` and more.
    """
    out, chosen = Path(out), choose_device(device)
    system = system if isinstance(system, System) else load_system(system)
    check_scan_settings(Arm(system=system, exposure=exposure, physics=physics, reconstruction=reconstruction))
    require_empty(out)
    imported = load_phantom(phantom, labels, spacing_mm, breast)
    seated, views = imported.phantom, views_of(imported.phantom.grid, system)
    if "pixel_mm" not in reconstruction.model_fields_set:
        reconstruction = reconstruction.model_copy(update={"pixel_mm": system.detector.pixel_mm})
    remarks = list(imported.remarks)
    coarse = seated.coarse(seed)
    remarks += cut_off(np.argwhere(coarse.labels)[::7] * coarse.grid.spacing_mm + coarse.grid.origin_mm, system)
    if (has_depth := resolves_depth(views)) and not system.is_ct:
        check_path(views, reconstruction)
    elif not has_depth:
        remarks.append(f"'{system.name}' has one source position, so there is no reconstruction.")
    require_room(scan_bytes(seated.grid, views, reconstruction.grid(seated.grid), reconstruction), 0, out)
    compile_once(chosen, listener)
    progress = Progress(listener, "Simulating", 3)
    made = scan(seated, system, np.random.default_rng(seed), exposure, physics, chosen)
    progress.advance()
    kvp, grids = made.exposure.kvp, [reconstruction.grid(seated.grid)]
    planes = (
        reconstruct_regions(made.projections, seated.grid, system, kvp, reconstruction, grids, chosen)
        if has_depth
        else []
    )
    progress.advance()
    images = Projections(chosen.get(made.projections.counts), chosen.get(made.projections.flat), views)
    geometry = Geometry(
        system, views, seated.grid, imported.world, reconstruction, kvp, physics.scatter, made.projections.saturation
    )
    write_projections(out / "projections", images, geometry)
    for volume in planes:
        write_volume(out / "reconstruction.nii.gz", volume, imported.world, geometry.note())
    record = asdict(made.exposure) | {"system": system.label, "system_changes": system.changes}
    record |= {"thickness_mm": seated.thickness_mm, "seed": seed}
    record |= {"device": chosen.name, "remarks": remarks}
    write_json(out / "exposure.json", record)
    progress.advance()
    return record
