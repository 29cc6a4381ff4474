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
from deepvct.engine.reconstruction.methods import check_path, reconstruct_regions, resolves_depth
from deepvct.engine.reconstruction.spec import Reconstruction
from deepvct.engine.trial.idle import check_scan_settings
from deepvct.engine.trial.plan import cut_off, require_room, scan_bytes
from deepvct.engine.trial.runner import compile_once
from deepvct.engine.trial.spec import Arm


def load_phantom(
    path: str | Path, labels: str | Path | Mapping[int, Label], spacing_mm: Spacing = None, breast: Breast | None = None
) -> Imported:
    """Read a label volume. ``labels`` is ``"victre"``, a label table's file, or the table.

    ``breast`` is ``"left"`` or ``"right"`` for a patient's scan of both, or ``"whole"`` to take all of it as it lies.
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
    reconstruction: Reconstruction = Reconstruction(),
    seed: int = 0,
    device: str = "auto",
    listener: Listener = ignore,
    spacing_mm: Spacing = None,
    breast: Breast | None = None,
) -> dict[str, Any]:
    """Write a phantom file's projections, reconstruction and exposure into an empty folder.

    Unless ``reconstruction`` names its pixels, they are the detector's. Returns the exposure, with the device and
    any ``remarks`` for the user.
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
    geometry = Geometry(system, views, seated.grid, imported.world, reconstruction, kvp, physics.scatter)
    write_projections(out / "projections", images, geometry)
    for volume in planes:
        write_volume(out / "reconstruction.nii.gz", volume, imported.world, geometry.note())
    record = asdict(made.exposure) | {"system": system.label, "system_changes": system.changes}
    record |= {"thickness_mm": seated.thickness_mm, "seed": seed}
    record |= {"device": chosen.name, "remarks": remarks}
    write_json(out / "exposure.json", record)
    progress.advance()
    return record
