"""The settings of the acr task, and the scores that its images are taken to have."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import model_validator

from deepvct.engine.errors import InputError
from deepvct.engine.phantoms.acr import Layout, PhantomName, load_layout
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.spec import Unused, setting
from deepvct.engine.tasks.base import Sample, Task

if TYPE_CHECKING:
    from deepvct.engine.formats.tables import Table
    from deepvct.engine.imaging.spec import Exposure

Span = tuple[float, float]


class AcrSettings(Task):
    kind: Literal["acr"] = "acr"
    phantom: PhantomName = setting(
        "acr-1999", "The small phantom of 1999, or the digital mammography phantom of 2016", neutral="acr-1999"
    )
    kvp: Span = setting((22, 32), "Each image's whole kVp is drawn between these, unless the exposure gives it", "kV")
    mas: Span = setting((60, 220), "And its mAs", "mAs")
    faulty: float = setting(0.6, "Fraction of the images with low dose, blur, added noise or no grid", ge=0, le=1)
    tilt_deg: float = setting(4.0, "The phantom lies askew by up to this", "°", ge=0, le=8)
    with_disc: float = setting(0.5, "Fraction of the images with the 1999 phantom's acrylic disc", ge=0, le=1)
    scores: str | None = setting(None, "A CSV file of readers' scores, which replace the model observer's")
    search: bool = setting(True, "Choose the filter's thresholds on the validation images; otherwise take the study's")

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if not (20 <= self.kvp[0] <= self.kvp[1] <= 49 and 0 < self.mas[0] <= self.mas[1]):
            raise ValueError("kvp and mas are each [low, high], with kvp from 20 to 49 and mas above 0. Change them.")
        return self

    @property
    def layout(self) -> Layout:
        return load_layout(self.phantom)

    def unused(self) -> Iterator[Unused]:
        yield from super().unused()
        if self.layout.contrast_object != "disc":
            yield Unused("with_disc", f"the {self.layout.title} has no disc")

    def unused_in(self, exposure: "Exposure", phantom: PhantomGenerator, scanner: str) -> Iterator[Unused]:
        yield from super().unused_in(exposure, phantom, scanner)
        for name in ("kvp", "mas"):
            if getattr(exposure, name):
                yield Unused(f"task.{name}", f"exposure.{name} fixes it")

    def named_files(self) -> list[str]:
        return [self.scores] if self.scores else []

    def labels(self, samples: Sequence[Sample]) -> tuple[np.ndarray, int]:
        """Return the (images, objects) scores, and how many of the images have a reader's."""
        scores, read = [], 0
        for metadata in (sample.metadata for sample in samples):
            name = metadata.get("file", metadata["case"])
            readers = self.scores and _readers_scores(self.scores, Path(self.scores).read_bytes(), self.layout, name)
            if not (readers or metadata["scores"]):
                raise InputError(
                    f"The image '{name}' has no scores. Give them in the cohort's table, or in task.scores."
                )
            scores.append(readers or metadata["scores"])
            read += bool(readers) or metadata["labelled_by"] == "reader"
        return np.array(scores), read


@functools.lru_cache(maxsize=8)
def _readers_table(path: str, content: bytes, layout: Layout) -> "Table":
    from deepvct.engine.tasks.acr.readings import read_score_table

    return read_score_table(path, layout)


def _readers_scores(path: str, content: bytes, layout: Layout, image: str) -> list[float] | None:
    from deepvct.engine.tasks.acr.readings import scores_in

    row = _readers_table(path, content, layout).by_case([image])[0].get(image)
    return scores_in(row, layout) if row else None
