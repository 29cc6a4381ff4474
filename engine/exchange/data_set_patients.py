"""Imaging one patient of a data set in every arm. This is the unit of work that a worker gets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from deepvct.engine.exchange.data_set_images import ImageFiles, write_phantom
from deepvct.engine.exchange.export_files import technique_for
from deepvct.engine.formats.dicom_out import Study
from deepvct.engine.formats.files import read_json, write_json
from deepvct.engine.imaging.scan import Scan
from deepvct.engine.kernels.device import Device, choose_device
from deepvct.engine.phantoms.spec import density_class
from deepvct.engine.presentation.images import ClinicalImage, clinical_images
from deepvct.engine.results.store import digest
from deepvct.engine.runner.simulate import acquisitions_of, sharing_order
from deepvct.engine.tasks.acquisition import Acquisition
from deepvct.engine.tasks.data_set import DataSet
from deepvct.engine.trial.cohort import Case, draw_phantom
from deepvct.engine.trial.spec import Arm, Trial
from deepvct.engine.trial.subjects import Subject

RECORDS = ".records"
_VIEW_FACTORS = ("phantom.side", "phantom.view")


@dataclass(frozen=True)
class Order:
    """What every patient of a data set is given."""

    trial: Trial
    folder: Path
    format: str
    with_phantoms: bool
    key: str
    """The digest of all that shapes its images."""
    started: datetime

    def names(self, case: Case) -> dict[str, str]:
        """Return the name of a patient's image in each arm: her own, the side, the view and any other levels."""
        names = {}
        for name, arm in self.trial.arms().items():
            phantom = draw_phantom(arm.phantom, self.trial.seed, case)
            side, view = _side_and_view(phantom.model_dump())
            names[name] = "-".join([case.name, side[0].upper(), view, *self.other_levels(name)])
        if len({name.lower() for name in names.values()}) < len(names):
            return {arm: f"{name}-{number}" for number, (arm, name) in enumerate(names.items(), 1)}
        return names

    def other_levels(self, arm: str) -> list[str]:
        """Return an arm's levels of the factors other than side and view, in letters that are safe in a file's name."""
        levels = (level for key, level in self.trial.arm_levels()[arm].items() if key not in _VIEW_FACTORS)
        return [re.sub(r"[^A-Za-z0-9]+", "_", level)[:24].strip("_") for level in levels]

    def record(self, name: str) -> Path:
        return self.folder / RECORDS / f"{name}.json"

    def phantom_paths(self, name: str) -> list[Path]:
        return [self.folder / "phantoms" / f"{name}{end}" for end in (".nii.gz", ".csv") if self.with_phantoms]

    def missing(self, case: Case) -> dict[str, str]:
        """Return those of `names` whose files are not all there."""

        def is_whole(name: str) -> bool:
            listed = read_json(self.record(name))["files"] if self.record(name).is_file() else [self.record(name)]
            return all((self.folder / file).exists() for file in listed) and all(
                map(Path.exists, self.phantom_paths(name))
            )

        return {arm: name for arm, name in self.names(case).items() if not is_whole(name)}


def imaged(
    seed: int, case: Case, arms: Sequence[Arm], device: Device, subject: Subject | None
) -> Iterator[tuple[Acquisition, Scan, list[ClinicalImage]]]:
    """Yield a patient's scan and images in each arm. Each side and view has noise of its own."""
    for arm, acquisition in zip(arms, acquisitions_of(seed, DataSet(), case, arms, device, subject), strict=True):
        scan = acquisition.scan("scan {} {}".format(*_side_and_view(acquisition.drawn)))
        settings = (arm.system, arm.reconstruction, arm.presentation, device)
        yield acquisition, scan, clinical_images(acquisition.phantom, scan, *settings)


def write_patient(order: Order, case: Case, names: Mapping[str, str], device: str, subject: Subject | None) -> None:
    """Write a patient's images in some arms. An image's record is written last, and holds its rows of the tables."""
    arms, chosen = order.trial.arms(), choose_device(device)
    in_order = sorted(names, key=lambda arm: sharing_order(arms[arm]))
    results = imaged(order.trial.seed, case, [arms[arm] for arm in in_order], chosen, subject)
    patient = subject.group if subject else case.name
    for arm, (acquisition, scan, images) in zip(in_order, results, strict=True):
        phantom, (side, view) = acquisition.phantom, _side_and_view(acquisition.drawn)
        exam = " ".join([order.key, patient, *order.other_levels(arm)])
        study = Study(exam, patient, digest(order.key, patient), view, side=side, time=order.started)
        technique = technique_for(
            asdict(scan.exposure), acquisition.system, phantom.thickness_mm, scan.projections.views
        )
        labels = chosen.get(phantom.labels)
        clean = replace(phantom, labels=labels).without_lesions() if phantom.lesions else None
        measures = clean.coarse(0).measures() if clean else scan.measures
        record: dict[str, list[Any]] = {"files": [], "cases": [], "boxes": [], "benign": []}
        for number, image in enumerate(images):
            files = ImageFiles(order.folder, names[arm] + "-synthetic" * number, order.format, image, study)
            series = 2 * list(arms).index(arm) + number + 1
            paths = files.write(len(phantom.lesions), technique, series, arms[arm].presentation.look)
            record["files"] += [path.relative_to(order.folder).as_posix() for path in paths]
            shown = sum(mark.mask.size > 0 for mark in image.marks[: len(phantom.lesions)])
            identity = {"case": files.name, "patient": patient, "side": study.laterality, "view": view}
            record["cases"].append(identity | _image_row(image, scan, measures, arms[arm], shown) | {"arm": arm})
            for table, findings in (("boxes", phantom.lesions), ("benign", phantom.lookalikes)):
                marks = image.marks if table == "boxes" else image.marks[len(phantom.lesions) :]
                for index, (finding, mark) in enumerate(zip(findings, marks, strict=False), 1):
                    about: dict[str, Any] = {"lesion": index, "kind": finding.kind, "shape": finding.shape}
                    about["radius_mm"] = round(finding.radius_mm, 2)
                    record[table] += [identity | about | files.box(mark)] if mark.mask.size else []
        if paths := order.phantom_paths(names[arm]):
            write_phantom(paths, phantom, labels)
        write_json(order.record(names[arm]), record)


def _image_row(
    image: ClinicalImage, scan: Scan, measures: Mapping[str, float], arm: Arm, lesions: int
) -> dict[str, Any]:
    grid, exposure, density = image.volume.grid, scan.exposure, round(measures["volumetric_density"], 4)
    return {
        "pixel_mm": round(grid.spacing_mm[1], 6),
        "thickness_mm": round(measures["thickness_mm"], 2),
        "density": density,
        "density_class": density_class(density),
        "mgd_mgy": exposure.mgd_mgy and round(exposure.mgd_mgy, 4),
        "kind": image.kind,
        "plane_spacing_mm": grid.spacing_mm[0] if image.kind in ("planes", "ct") else None,
        "breast_ml": round(measures["breast_ml"], 1),
        "lesions": lesions,
        "system": arm.system.name,
        "kvp": exposure.kvp,
        "mas": round(exposure.mas, 2),
        "look": None if image.kind == "ct" else arm.presentation.look,
    }


def _side_and_view(phantom: Mapping[str, Any]) -> tuple[str, str]:
    """A phantom that has no side is a left breast, and one from a file is taken to be in CC."""
    return phantom.get("side", "left"), "hanging" if phantom.get("hanging") else phantom.get("view", "CC")
