"""The detection task: tell regions that hold a lesion from the same regions without it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from scipy import special

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.models.base import SampleSize, Setup
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.spec import Unused, setting
from deepvct.engine.tasks.base import (
    WHOLE_GRID,
    CaseFiles,
    CaseScore,
    Evaluation,
    OperatingPoint,
    Prediction,
    Sample,
    Task,
    Validation,
    header,
)
from deepvct.engine.tasks.findings import Findings, Metric, View
from deepvct.engine.tasks.scores import calibration_line, last_class
from deepvct.engine.volume import Grid, Volume

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Row
    from deepvct.engine.imaging.spec import Exposure
    from deepvct.engine.tasks.acquisition import Acquisition

_STATES = ("absent", "present")
_GROUPS = {"mass": "masses", "calcifications": "calcifications"}


class Detection(Task):
    """Tell regions that hold a lesion from the same regions without it, by model observers."""

    OUTPUT = OutputSpec(
        levels=("item",),
        classes=_STATES,
        dimensions=3,
        unit="the image less the region's mean",
        provides=frozenset({"paired regions"}),
        targets=tuple(_GROUPS),
    )
    METRICS = (
        Metric("auc", "AUC", "Of all test regions, as the mean over readers", headline=True),
        Metric(
            "d_prime", "d′", "Difference of the mean scores, over their pooled spread", headline=True, bounds=(-50, 50)
        ),
    )
    RANK_BY = "auc"
    LESION_METRICS = (
        Metric("margin", "Score margin", "The score with the lesion, less that without it", bounds=(-np.inf, np.inf)),
    )
    DEFAULT_MODELS: ClassVar = {"hotelling": {"kind": "observer", "seeds": 3}}
    SCANNERS = ("tomosynthesis", "mammography")
    IGNORES = f"{WHOLE_GRID} reconstruction.pixel_mm"

    kind: Literal["detection"] = "detection"
    mass_mm: float = setting(14.0, "Side of a region around a mass", "mm", ge=2, le=50)
    cluster_mm: float = setting(7.0, "Side of a region around a cluster", "mm", ge=2, le=50)
    side: int = setting(64, "Side of every region", "pixels", ge=16, le=256)
    planes: int = setting(7, "Planes of a region in a tomosynthesis volume", ge=1, le=31)
    inserted: bool = setting(True, "Switch off for a null trial, in which neither of two regions holds its lesion")

    def unused_in(self, exposure: "Exposure", phantom: PhantomGenerator, scanner: str) -> Iterator[Unused]:
        yield from super().unused_in(exposure, phantom, scanner)
        for key, name in (("task.mass_mm", "masses"), ("task.cluster_mm", "calcifications")):
            if getattr(phantom, name) is None:
                yield Unused(key, f"the phantom has no {name}")
        if scanner == "mammography":
            yield Unused("task.planes", "a mammogram has one plane", may_be_set=True)

    def simulate(self, acquisition: "Acquisition") -> Sample:
        """The breast is scanned with its lesions and without, at one exposure and with fresh noise."""
        from deepvct.engine.imaging.geometry import scanner_kind

        lesions, clean = acquisition.phantom.lesions, acquisition.phantom.without_lesions()
        planes, grids = self.planes if scanner_kind(acquisition.system) == "tomosynthesis" else 1, []
        for lesion in lesions:
            pixel_mm = (self.mass_mm if lesion.kind == "mass" else self.cluster_mm) / self.side
            shape = np.array([planes, self.side, self.side])
            spacing = (acquisition.reconstruction.plane_spacing_mm, pixel_mm, pixel_mm)
            grids.append(Grid.from_corner(shape, spacing, lesion.centre_mm - shape * spacing / 2))
        first = acquisition if self.inserted else replace(acquisition, phantom=clean)
        scan = first.scan()
        regions = {"present": first.reconstruct(scan, grids)}
        # Lesions change neither dose nor scatter enough to follow the photons again.
        exposure = acquisition.exposure.model_copy(update={"mas": scan.exposure.mas, "mgd_mgy": None})
        stages = acquisition.stages.without("projection", "detector")
        second = replace(acquisition, phantom=clean, exposure=exposure, stages=stages)
        regions["absent"], layers = second.reconstruct(second.scan("absent"), grids), {}
        for state, kind in product(_STATES, dict.fromkeys(lesion.kind for lesion in lesions)):
            of_kind = [region for region, lesion in zip(regions[state], lesions, strict=True) if lesion.kind == kind]
            data = np.concatenate([region.data - region.data.mean() for region in of_kind])
            layers[f"{kind}_{state}"] = Volume(
                data, Grid.from_corner(data.shape, of_kind[0].grid.spacing_mm, (0, 0, 0))
            )
        metadata = {"measures": acquisition.measures(scan), "planes": planes, "stratum": acquisition.stratum}
        return Layers(layers, metadata | {"lesions": [lesion.metadata() for lesion in lesions]})

    def import_case(self, files: CaseFiles, reconstruction: Reconstructor) -> Sample:
        raise InputError("The detection task needs each breast with and without lesions. Give phantoms, not images.")

    def targets(self, sample: Sample) -> Sequence[str]:
        return [target for target in _GROUPS if f"{target}_present" in sample]

    def inputs(self, sample: Sample) -> ModelInput:
        """The regions without their lesions come first. Both of a pair state the size that is looked for."""
        target, lesions = sample.metadata["target"], sample.metadata["lesions"]
        absent, present = (sample[f"{target}_{state}"] for state in _STATES)
        sizes = 2 * [{"radius_mm": lesion["radius_mm"]} for lesion in lesions if lesion["kind"] == target]
        stack = Volume(np.concatenate([absent.data, present.data]), absent.grid)
        return ModelInput.from_stack(
            stack, len(sizes), metadata=header(sample) | {"target": target}, item_metadata=sizes
        )

    def truth(self, sample: Sample) -> np.ndarray:
        return np.repeat(
            [0, 1], sum(lesion["kind"] == sample.metadata["target"] for lesion in sample.metadata["lesions"])
        )

    def calibrate(self, validation: Validation) -> OperatingPoint:
        """Scores are kept as they are. The ``cut`` above which one reports a lesion bears on no AUC or d′."""
        probability = getattr(validation.model, "threshold", None) or 0.5
        if validation.scale in ("mask", "probability"):
            return {"cut": probability}
        line = calibration_line(self, validation, lambda sample: self.truth(sample) > 0) if validation.cases else {}
        slope, intercept = line.get("line", (1, 0))
        return {"cut": float(special.logit(probability) - intercept) / slope}

    def postprocess(self, inputs: ModelInput, output: ModelOutput, point: OperatingPoint) -> Prediction:
        return Layers(
            {}, {"lesion": inputs.metadata["target"], "scores": last_class(output).tolist(), "cut": point["cut"]}
        )

    def score(self, sample: Sample, prediction: Prediction, point: OperatingPoint) -> CaseScore:
        return Layers({}, dict(zip(_STATES, np.reshape(prediction.metadata["scores"], (2, -1)).tolist(), strict=True)))

    def summarise(self, evaluations: Sequence[Evaluation], seed: int) -> Findings:
        from deepvct.engine.tasks.detection.findings import findings

        methods = (
            "Each breast was scanned with its lesions and without, at one exposure and with independent noise. At "
            f"each lesion's place {self.side} × {self.side} pixels were cut, less their mean: {self.planes} planes of "
            "a volume, or the line integrals of a mammogram. So the place is known. Each reader learnt from its own "
            "training phantoms, and all read the same test regions. d′ is the difference of the mean scores over "
            "their pooled spread. Readers and phantoms are both random, in Dorfman, Berbaum and Metz's analysis with "
            "a phantom's regions left out together."
        )
        return replace(findings(evaluations), methods=[methods])

    def lesion_values(self, prediction: Prediction) -> Mapping[str, np.ndarray]:
        return {"margin": np.subtract(prediction.metadata["present"], prediction.metadata["absent"])}

    def views(self, sample: Sample, prediction: Prediction) -> list[View]:
        """Each region's middle plane is shown, with the reader's worst first."""
        views, planes = [], sample.metadata["planes"]
        for state, sign in (("present", 1), ("absent", -1)):
            stack = sample[f"{prediction.metadata['lesion']}_{state}"]
            data, order = stack.data[planes // 2 :: planes], np.argsort(sign * np.array(prediction.metadata[state]))
            grey = Volume(data[order], Grid.from_corner(data.shape, (1, *stack.grid.spacing_mm[1:]), (0, 0, 0)))
            notes = [_note(prediction, state, region) for region in order]
            views.append(View(f"Lesion {state}", grey, _window(data), planes=range(min(len(order), 2)), notes=notes))
        return views

    def lesion_views(self, sample: Sample, prediction: Prediction, lesion: int) -> list[View]:
        views, planes = [], sample.metadata["planes"]
        for state in _STATES[::-1]:
            stack = sample[f"{prediction.metadata['lesion']}_{state}"]
            regions = ModelInput.from_stack(stack, len(prediction.metadata[state]))
            grey, notes = Volume(regions.images[lesion], regions.grid), [_note(prediction, state, lesion)] * planes
            views.append(View(f"Lesion {state}", grey, _window(stack.data), planes=(planes // 2,), notes=notes))
        return views

    def check(self, setup: Setup, rows: Sequence["Row | None"]) -> None:
        has_masses = any(phantom.masses and phantom.masses.number for phantom in setup.phantoms)
        group = _GROUPS[setup.target or ("mass" if has_masses else "calcifications")]
        setup.require_lesions(group, f"'{setup.name}' looks for {group}")

    def size(self, phantom: PhantomGenerator) -> SampleSize:
        count = sum(group.number for group in phantom.lesion_groups)
        return SampleSize(scans=1.9, seconds=1.0, items=2 * count, shape=(self.planes, self.side, self.side))

    def export(self, sample: Sample) -> dict[str, Volume]:
        return {name.replace("_", "-"): layer for name, layer in sample.items()}


def _window(data: np.ndarray) -> tuple[float, float]:
    half_width = 3.5 * float(data.std())
    return -half_width, half_width + 1e-12


def _note(prediction: Prediction, state: str, region: int) -> str:
    score = prediction.metadata[state][region]
    is_right = (score > prediction.metadata.get("cut", 0)) == (state == "present")
    outcome = "right" if is_right else "miss" if state == "present" else "false alarm"
    return f"region {region + 1}: score {score:+.3g}, {outcome}"
